//! `canwarren fleet list`: each vehicle and its health.

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::anyhow;
use serde_json::Value;
use tracing::info;

use crate::cli::flags::connection::{ConnectionFlags, reversible_template};
use crate::cli::output::screen::printable;
use crate::cli::status::write_table;
use crate::fleet::{self, PRESENCE_QUEUE, Vehicle};

/// For what a vehicle has not told.
const UNKNOWN: &str = "-";

/// Show each vehicle: online or last seen, its version, rules, buses, faults, alerts, backlog and data used
///
/// An MQTT broker retains each vehicle's last state. Over AMQP it is kept in the durable queue canwarren.presence,
/// which this command and `unpack` both make.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  canwarren fleet list amqps://store@fleet.example.com/vehicles --password-file secret
  canwarren fleet list mqtt://127.0.0.1 --json")]
pub struct Args {
    /// The fleet's broker (amqp, amqps, mqtt or mqtts)
    #[arg(env = "CANWARREN_URL", hide_env_values = true)]
    url: String,
    /// Print a line of JSON for each vehicle
    #[arg(long)]
    json: bool,
    /// AMQP: the exchange that the vehicles publish to [default: amq.topic]
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// The vehicles' `topic_template`, if they have one
    #[arg(long, value_name = "TEMPLATE")]
    topic_template: Option<String>,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> anyhow::Result<()> {
    let endpoint = args.connection.endpoint(args.url, args.exchange)?;
    let template = reversible_template(args.topic_template, &endpoint)?;
    let now_s = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64();
    let vehicles = fleet::list_vehicles(&endpoint, &template, now_s).await;
    let vehicles = vehicles.map_err(|failure| {
        let lacks_rights = failure.to_string().contains("ACCESS_REFUSED - access to");
        let advice =
            format!("; the user needs configure, write and read on {PRESENCE_QUEUE}, and read on the exchange");
        anyhow!("cannot list the vehicles at {endpoint}: {failure}{}", if lacks_rights { &advice } else { "" })
    })?;
    match (vehicles.is_empty(), endpoint.is_mqtt()) {
        (true, true) => info!("the broker retains no vehicle's presence that this user may read"),
        (true, false) => info!(
            "no vehicle has reported since the queue {PRESENCE_QUEUE} was made; one that is online does within 5 minutes"
        ),
        (false, _) => {}
    }
    let out = &mut io::stdout().lock();
    if args.json {
        for vehicle in &vehicles {
            // JSON leaves some control characters as they are.
            writeln!(out, "{}", printable(&serde_json::to_string(vehicle)?))?;
        }
        return Ok(());
    }
    let headings =
        ["VEHICLE", "STATE", "LAST SEEN", "VERSION", "RULES", "BUSES", "FAULTS", "ALERTS", ">BACKLOG", ">DATA"];
    write_table(out, headings, vehicles.iter().map(|vehicle| row(vehicle, now_s)))?;
    let problems = vehicles.iter().flat_map(|vehicle| {
        let problems = vehicle.state.get("problems").and_then(Value::as_array).into_iter().flatten();
        // A refusal goes on to quote the rules, which `--json` has.
        problems
            .map(text)
            .chain(vehicle.state.get("rules").into_iter().flat_map(problems_of_rules))
            .map(|it| [&*vehicle.name, it.lines().next().unwrap_or_default()].map(str::to_owned))
    });
    Ok(write_table(out, ["VEHICLE", "PROBLEM"], problems)?)
}

fn problems_of_rules(rules: &Value) -> impl Iterator<Item = String> {
    let refusal = rules.get("refused").map(|it| match it["serial"].as_u64() {
        Some(serial @ 1..) => format!("rules {serial} are refused: {}", text(&it["cause"])),
        _ => format!("an order is refused: {}", text(&it["cause"])),
    });
    let warning =
        rules.get("warning").map(|it| format!("rules {} have a warning: {}", text(&rules["serial"]), text(it)));
    refusal.into_iter().chain(warning)
}

fn row(vehicle: &Vehicle, now_s: f64) -> [String; 10] {
    let told = |member: &str| vehicle.state.get(member).map_or_else(|| UNKNOWN.to_owned(), text);
    let state = vehicle.online.map_or("unknown", |online| if online { "online" } else { "offline" }).to_owned();
    let seen = vehicle.last_seen.map_or_else(|| UNKNOWN.to_owned(), |seen_s| format!("{} ago", age(now_s - seen_s)));
    let rules = match vehicle.state.get("rules") {
        Some(rules) if rules["serial"].is_null() => "none".to_owned(),
        Some(rules) => format!("{} {}", text(&rules["serial"]), text(&rules["digest"])),
        None => UNKNOWN.to_owned(),
    };
    let figure = |member: &str| vehicle.state.get(member).and_then(Value::as_f64);
    let data = match (figure("used_mb"), figure("monthly_mb")) {
        (Some(used), Some(cap)) => format!("{used:.1} of {cap} MB"),
        (Some(used), None) => format!("{used:.1} MB"),
        (None, _) => UNKNOWN.to_owned(),
    };
    let [version, buses, faults, alerts, backlog] = ["version", "buses", "faults", "alerts", "backlog"].map(told);
    [vehicle.name.clone(), state, seen, version, rules, buses, faults, alerts, backlog, data]
}

fn text(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::String(text) => return text.clone(),
        Value::Array(items) => items.iter().map(text).collect(),
        Value::Object(members) => members.iter().map(|(name, value)| format!("{name} {}", text(value))).collect(),
        other => return other.to_string(),
    };
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}

/// In the largest unit of which it has at least two.
fn age(seconds: f64) -> String {
    let seconds = Duration::try_from_secs_f64(seconds).unwrap_or_default().as_secs();
    let mut units = [(86_400, "days"), (3600, "h"), (60, "min")].into_iter();
    let (length, unit) = units.find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{} {unit}", seconds / length)
}
