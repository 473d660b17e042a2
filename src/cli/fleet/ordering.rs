//! What `fleet push` and `fleet fetch` share: the broker, the signing key, the serial and the exit status.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, anyhow, bail, ensure};
use minisign::{KeyAlgorithm, SecretKey, SecretKeyBox};
use tracing::warn;

use super::{silence, waiting};
use crate::cli::flags::connection::{ConnectionFlags, reversible_template};
use crate::cli::output::screen::printable;
use crate::client::{Endpoint, TopicTemplate};
use crate::clock::duration;
use crate::config::read_at_most;
use crate::fleet::{SentOrders, SignedOrder};
use crate::limits::uplink::{MAX_ORDER_BYTES, MAX_PASSWORD_BYTES};
use crate::order::{self, Format, Order, Task};

pub const URL_VARIABLE: &str = "CANWARREN_URL";
/// A serial may be this far ahead of the time, as one from another computer's clock can be.
const SERIAL_LEAD: Duration = Duration::from_secs(24 * 3600);

/// The exit statuses beside 0, 1 for any other failure, and 2 for a slip in the command line.
#[derive(Clone, Copy)]
pub enum Exit {
    Refused = 3,
    Unanswered = 4,
}

impl Exit {
    pub fn now(self) -> ! {
        std::process::exit(self as i32)
    }
}

#[derive(clap::Args)]
#[command(mut_arg("key", |tls_key| tls_key.long("certificate-key")))]
pub struct OrderFlags {
    /// The fleet's broker (amqp, amqps, mqtt or mqtts), by the protocol that the vehicles use
    #[arg(env = URL_VARIABLE, hide_env_values = true)]
    pub url: String,
    /// The secret key from `minisign -G`. Its password, if it has one, is asked for or read from standard input
    #[arg(long = "key", value_name = "FILE")]
    signing_key: PathBuf,
    /// A number above that of every earlier order of this kind [default: the Unix time in milliseconds]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    serial: Option<u64>,
    /// Send it even if its serial is ahead of the clock, or it would replace an order that should not be lost
    #[arg(long)]
    force: bool,
    /// How long to wait for the vehicle
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration::parse)]
    pub wait: Duration,
    /// AMQP: the exchange that the vehicles publish to [default: amq.topic]
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// The vehicles' `topic_template`, if they have one
    #[arg(long, value_name = "TEMPLATE")]
    topic_template: Option<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

/// Orders that are signed and not yet sent.
pub struct Orders {
    /// What each vehicle's has, apart from its name.
    pub order: Order,
    pub signed: Vec<SignedOrder>,
    key: order::PublicKey,
    force: bool,
    endpoint: Endpoint,
    template: TopicTemplate,
}

impl OrderFlags {
    /// Each vehicle gets an order of its own, which stays small and names no other vehicle.
    pub fn sign(self, vehicles: &[String], task: Task) -> anyhow::Result<Orders> {
        let endpoint = self.connection.endpoint(self.url, self.exchange)?;
        let template = reversible_template(self.topic_template, &endpoint)?;
        let now = unix_time()?;
        let serial = self.serial.unwrap_or(now.as_millis() as u64);
        ensure!(
            self.force || Duration::from_millis(serial) < now + SERIAL_LEAD,
            "--serial {serial} is ahead of the Unix time in milliseconds, {}, so every later order would need a higher \
             --serial. If you mean that, add --force",
            now.as_millis()
        );
        let key = read_key(&self.signing_key)?;
        let mut order = Order { format: Format::First, vehicles: Vec::new(), serial, task };
        let mut signed = Vec::new();
        for vehicle in vehicles {
            order.vehicles = vec![vehicle.clone()];
            let message = order::sign(&order, &key)?;
            let [size, limit] = [message.len(), MAX_ORDER_BYTES].map(|bytes| bytesize::ByteSize(bytes as u64));
            ensure!(size <= limit, "with their DBC files the rules take {size}, which is over the limit of {limit}");
            signed.push(SignedOrder { vehicle: vehicle.clone(), topic: order.task.topic(), message });
        }
        let key = order::PublicKey::from_base64(&minisign::PublicKey::from_secret_key(&key)?.to_base64())?;
        Ok(Orders { order, signed, key, force: self.force, endpoint, template })
    }
}

impl Orders {
    /// Takes out each order that would replace one which should not be lost, and gives its vehicle and the cause.
    pub async fn hold_back(&mut self) -> Vec<(String, String)> {
        if self.force {
            return Vec::new();
        }
        let mut held = Vec::new();
        for (vehicle, message) in self.retained().await.unwrap_or_default() {
            if let Some(what) = waiting::worth_keeping(order::verify(&message, &self.key, &vehicle), &self.order) {
                self.signed.retain(|it| it.vehicle != vehicle);
                held.push((
                    vehicle,
                    format!("{what} waits for it at the broker, and would be lost; --force replaces it"),
                ));
            }
        }
        held
    }

    /// For each of these vehicles, says why it may not have answered, and what has become of its order.
    ///
    /// By MQTT, a vehicle that clears its topic after one order can clear the next with it. That one is sent again.
    pub async fn follow_up(mut self, unanswered: &[String]) -> anyhow::Result<Vec<(String, String)>> {
        if unanswered.is_empty() {
            return Ok(Vec::new());
        }
        self.signed.retain(|it| unanswered.contains(&it.vehicle));
        let (retained, known) =
            tokio::join!(self.retained(), silence::KnownVehicles::read(&self.endpoint, &self.template));
        let describe = |SignedOrder { vehicle, message, .. }: &SignedOrder| {
            let fate = match retained.as_ref().and_then(|retained| retained.get(vehicle)) {
                Some(other) if other != message => "another order has replaced this one at the broker",
                _ => "the order waits for it at the broker",
            };
            (vehicle.clone(), format!("{}; {fate}", known.describe(vehicle)))
        };
        let states = self.signed.iter().map(describe).collect();
        self.signed.retain(|it| retained.as_ref().is_some_and(|retained| !retained.contains_key(&it.vehicle)));
        if !self.signed.is_empty() {
            self.send(None).await?.close().await;
        }
        Ok(states)
    }

    /// By vehicle, what waits where its order goes. `None` by AMQP, whose queues lose no order to another.
    async fn retained(&self) -> Option<BTreeMap<String, Vec<u8>>> {
        if !self.endpoint.is_mqtt() {
            return None;
        }
        let read = waiting::read(&self.endpoint, &self.template, &self.signed).await;
        read.inspect_err(|cause| warn!("cannot see which orders wait at {}: {cause}", self.endpoint)).ok()
    }

    pub async fn send(&self, other_topic: Option<&str>) -> anyhow::Result<SentOrders> {
        let sent = SentOrders::send(&self.endpoint, self.template.clone(), &self.signed, other_topic).await;
        sent.with_context(|| format!("cannot send the order to {}", self.endpoint))
    }
}

pub fn unix_time() -> anyhow::Result<Duration> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?)
}

/// A vehicle's words, fit for a terminal. Later lines are indented, so that none can pass for another's answer.
pub fn quoted(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n  ")
}

fn read_key(path: &Path) -> anyhow::Result<SecretKey> {
    let bytes = read_at_most(path, MAX_PASSWORD_BYTES)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
    let fault = |cause: minisign::PError| anyhow!("cannot use {} as minisign's secret key: {cause}", path.display());
    if order::PublicKey::decode(&text).is_ok() {
        bail!("{} is the public key; --key takes the secret one, such as minisign.key", path.display());
    }
    let boxed = SecretKeyBox::from(text);
    let key = match boxed.clone().into_unencrypted_secret_key() {
        // The crate has no other way to say that a key has a password.
        Err(cause) if cause.to_string().contains("might be encrypted") => boxed.into_secret_key(Some(ask_password()?)),
        other => other,
    };
    let key = key.map_err(fault)?;
    ensure!(key.algorithm() == KeyAlgorithm::Ed25519, "{} is not an Ed25519 key, which vehicles need", path.display());
    Ok(key)
}

fn ask_password() -> anyhow::Result<String> {
    match io::stdin().is_terminal() {
        true => Ok(rpassword::prompt_password("The key's password: ")?),
        false => io::stdin().lines().next().transpose()?.context("the key has a password; give it on standard input"),
    }
}
