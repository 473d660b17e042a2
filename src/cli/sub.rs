//! `canwarren sub`: prints what a gateway, or any RabbitMQ or MQTT broker, publishes.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};

use super::flags::connection::{ConnectionFlags, check_patterns};
use super::output::screen::{Reading, Screen, printable};
use crate::capture;
use crate::client::{self, Client, Delivery, Login, Subscription};
use crate::limits::broker::HANDSHAKE_TIME;
use crate::message::line::write_line;
use crate::recorder::part_label;
use crate::signals::watch::Thinning;

const REDRAW: Duration = Duration::from_millis(100);
/// More topics than any screen shows.
const MAX_ROWS: usize = 20_000;

/// Subscribe to topics, and print what arrives
#[derive(clap::Args)]
#[command(after_help = "Examples:
  canwarren sub 'car.tyre.#'
  canwarren sub 'car.#' --watch
  canwarren sub 'car.*.speed' 'alert.#' --json --min-interval 1s")]
pub struct Args {
    /// A topic, in which * stands for one word and # for any number
    #[arg(required = true, value_name = "PATTERN")]
    patterns: Vec<String>,
    /// The broker, as amqp[s]://user:pass@host:port/vhost or mqtt[s]://user:pass@host:port
    #[arg(long, env = "CANWARREN_URL", hide_env_values = true, default_value = "amqp://127.0.0.1:5672")]
    url: String,
    /// Print a line of JSON for each message
    #[arg(long)]
    json: bool,
    /// Show a row for each topic, and update it in place
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    /// Exit after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten, next_help_heading = "Thinning")]
    thinning: Thinning,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(mut args: Args) -> anyhow::Result<()> {
    super::process::unix_signals::exit_on_stop()?;
    args.thinning.validate().map_err(|cause| anyhow!(cause))?;
    ensure!(!args.watch || std::io::stdout().is_terminal(), "--watch needs a terminal");
    let mut endpoint = args.connection.endpoint(args.url, None)?;
    check_patterns(&args.patterns, &endpoint)?;
    ensure!(!endpoint.is_mqtt() || !args.thinning.thins(), "MQTT has no thinning; use an amqp:// or amqps:// URL");
    // A reader that stalls, such as a pager, would make us miss heartbeats.
    (endpoint.heartbeat, endpoint.timeout) = (Duration::ZERO, HANDSHAKE_TIME);
    args.thinning.current |= args.watch;
    let subscription =
        Subscription { patterns: args.patterns.clone(), arguments: args.thinning.to_arguments(), ..Default::default() };
    let client_id = format!("canwarren-sub-{:08x}", fastrand::u32(..));
    let broker = format!("{}:{}", endpoint.host, endpoint.port);
    let login = Login { client_id, will: None, subscription: Some(subscription) };
    let mut subscriber = Client::connect(&endpoint, &login).await.map_err(|error| match error {
        client::Error::Refused(_) | client::Error::Mqtt(..) | client::Error::Tls(_) => {
            anyhow!("cannot subscribe at {broker}: {error}")
        }
        _ => anyhow!("cannot subscribe at {broker}: {error}; is a gateway running there? --url names another"),
    })?;
    tracing::info!("subscribed at {broker}");
    if let Some(pattern) = args.patterns.iter().find(|pattern| pattern.contains('/')) {
        tracing::warn!("a slash is no separator here; if nothing arrives, try {:?}", pattern.replace('/', "."));
    }

    let (mut left, mut out, mut table) = (args.count.unwrap_or(u64::MAX), Vec::new(), Table::default());
    let mut redraw = tokio::time::interval(REDRAW);
    redraw.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let mut print_arrivals = || {
            while left > 0
                && let Some(Delivery { key: topic, body, .. }) = subscriber.next_delivery()?
            {
                left -= 1;
                // A capture is not text, so what it says of itself is shown instead.
                let description = topic.starts_with(capture::PREFIX).then(|| describe_part(body)).flatten();
                let body = description.as_deref().unwrap_or(body);
                if args.json {
                    write_line(&[("topic", topic)], body, &mut out)?;
                } else if args.watch {
                    table.update(topic, body);
                } else {
                    writeln!(out, "{}", printable(&row(topic, body)))?;
                }
            }
            anyhow::Ok(())
        };
        let arrived = print_arrivals();
        std::io::stdout().write_all(&std::mem::take(&mut out))?;
        arrived?;
        if left == 0 {
            return if args.watch { Ok(table.draw()?) } else { Ok(()) };
        }
        tokio::select! {
            exchanged = subscriber.exchange() => exchanged?,
            _ = redraw.tick(), if args.watch => table.draw()?,
        }
    }
}

fn describe_part(part: &[u8]) -> Option<Vec<u8>> {
    #[derive(serde::Serialize)]
    struct Described {
        #[serde(flatten)]
        header: capture::Header,
        part: u32,
        last: bool,
    }
    let label = part_label(part)?;
    let header = serde_json::from_slice(&label.header_json).ok()?;
    serde_json::to_vec(&Described { header, part: label.number, last: label.is_last }).ok()
}

fn row(topic: &str, body: &[u8]) -> String {
    match serde_json::from_slice::<Reading>(body) {
        Ok(reading) => format!("{}  {topic:<36} {:<20} {}", reading.ts, reading.value(), reading.origin()),
        Err(_) => format!("{topic}  {}", String::from_utf8_lossy(body)),
    }
}

/// The last value of each series, by topic and origin.
#[derive(Default)]
struct Table {
    rows: BTreeMap<(String, String), (String, Instant)>,
    screen: Screen,
}

impl Table {
    fn update(&mut self, topic: &str, body: &[u8]) {
        let (value, origin) = match serde_json::from_slice::<Reading>(body) {
            Ok(reading) => (reading.value(), reading.origin()),
            Err(_) => (String::from_utf8_lossy(&body[..body.len().min(200)]).into_owned(), String::new()),
        };
        self.rows.insert((topic.to_owned(), origin), (value, Instant::now()));
        if self.rows.len() > MAX_ROWS {
            self.rows.pop_last();
        }
    }

    fn draw(&mut self) -> std::io::Result<()> {
        let width = self.rows.keys().map(|(topic, _)| topic.len()).max().unwrap_or(5);
        let rows = self.rows.iter().map(|((topic, origin), (value, at))| {
            format!("{topic:<width$}  {:>6.1} s  {origin:<6}  {value}", at.elapsed().as_secs_f32())
        });
        let heading = format!("{:<width$}  {:>8}  {:<6}  VALUE", "TOPIC", "AGE", "BUS");
        self.screen.draw(&std::iter::once(heading).chain(rows).collect::<Vec<_>>())
    }
}
