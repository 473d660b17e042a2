//! `canwarren status`: a running gateway at a glance.

use std::io::{self, Write};

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use console::{Alignment, measure_text_width, pad_str};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::output::screen::printable;
use crate::broker::{DEFAULT_VHOST, QueueStatus};
use crate::config::Address;
use crate::http::client;
use crate::http::status::{BusReport, PollReport, Report, RequestReport, Uplink, named};
use crate::wire::url::Url;

const QUEUES_SHOWN: usize = 30;
const IDS_SHOWN: usize = 8;

/// Show a running gateway's buses, alerts, queues and uplinks
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    gateway: GatewayFlags,
}

/// The flags that `explain` shares.
#[derive(clap::Args)]
pub struct GatewayFlags {
    /// The gateway's HTTP listener, as http://user:pass@host:port
    #[arg(long, env = "CANWARREN_HTTP_URL", hide_env_values = true, default_value = "http://127.0.0.1:8080")]
    url: String,
    /// The address that the gateway was given with --http, in place of the URL's host and port
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl GatewayFlags {
    /// Asks the gateway, and prints its answer as JSON or by `write`.
    #[tokio::main(flavor = "current_thread")]
    pub async fn show<T: Serialize + DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        write: impl FnOnce(&T, &mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let body = client::get(&self.url()?, path, query)
            .await
            .map_err(|error| anyhow!("{}", printable(&format!("{error:#}"))))?;
        let answer = serde_json::from_slice(&body)
            .ok()
            .context("the answer is not that of this version of canwarren; is another program on that port?")?;
        let mut out = io::stdout().lock();
        Ok(if self.json { writeln!(out, "{}", serde_json::to_string(&answer)?) } else { write(&answer, &mut out) }?)
    }

    fn url(&self) -> anyhow::Result<Url> {
        const EXAMPLE: &str = "http://user:pass@host:port";
        let mut url = Url::parse(&self.url, EXAMPLE).map_err(|why| anyhow!("--url {why}"))?;
        ensure!(
            url.scheme != "https",
            "this command does not speak TLS; run it on the gateway's machine, or through a tunnel"
        );
        ensure!(url.scheme == "http", "--url must look like {EXAMPLE}");
        if let Some(Address(address)) = self.http {
            let address = address.context("this command needs the gateway's HTTP listener, so --http cannot be off")?;
            url.host = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
            url.port = Some(address.port());
        }
        Ok(url)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    args.gateway.show("/api/status", &[], write_report)
}

fn write_report(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let Report { connections, .. } = report;
    let health = if report.problems.is_empty() { "is healthy" } else { "needs attention" };
    let (memory, disk) = (ByteSize(report.message_bytes), ByteSize(report.disk_bytes));
    writeln!(out, "canwarren {} {health}", printable(&report.version))?;
    for problem in &report.problems {
        writeln!(out, "  ! {}", printable(problem))?;
    }
    writeln!(out, "Connections: {connections}   Messages in memory: {memory}   Journal: {disk}")?;
    if let Some(recorder) = &report.recorder {
        let (used, quota) = (ByteSize(recorder.bytes), ByteSize(recorder.quota_bytes));
        writeln!(out, "Recorder: {used} of {quota}, {}", if recorder.is_on_disk { "on disk" } else { "in memory" })?;
        if recorder.given_up_bytes > 0 {
            writeln!(out, "  {} were deleted early, as the disk was nearly full", ByteSize(recorder.given_up_bytes))?;
        }
    }
    writeln!(out, "Dropped: {}", printable(&causes(named(&report.dropped))))?;

    write_table(
        out,
        ["BUS", "STATE", ">LOAD", ">FRAMES", ">ERRORS", "DROPPED", "UNKNOWN IDS"],
        report.buses.iter().map(bus_row),
    )?;
    for bus in report.buses.iter().filter(|bus| bus.broken_transfers > 0) {
        writeln!(
            out,
            "Long messages lost on {} to a missing, repeated or late frame: {}",
            printable(&bus.name),
            bus.broken_transfers
        )?;
    }
    for (bus, poll) in report.buses.iter().filter_map(|bus| Some((&bus.name, bus.poll.as_ref()?))) {
        write_poll(bus, poll, out)?;
    }
    write_table(out, ["ALERT", "SIGNAL", "BUS", "RAISED BY"], report.alerts.iter().map(alert_row))?;
    let queues = report.queues.iter().take(QUEUES_SHOWN).map(queue_row);
    write_table(out, ["QUEUE", "KEPT", ">CONSUMERS", ">READY", ">UNACKED", ">DELIVERED", "DROPPED"], queues)?;
    if report.queue_count > QUEUES_SHOWN {
        writeln!(out, "… and {} more; --json lists them all", report.queue_count - QUEUES_SHOWN)?;
    }
    write_table(out, ["UPLINK", "URL", ">BACKLOG", ">SENT", "LINK"], report.uplinks.iter().map(uplink_row))?;
    writeln!(out, "\nIf a topic is silent, `canwarren explain TOPIC` says why.")
}

fn write_poll(
    bus: &str,
    PollReport { when, reason, sent_frames, requests, .. }: &PollReport,
    out: &mut dyn Write,
) -> io::Result<()> {
    let state = reason.as_ref().map_or("is being polled".into(), |reason| format!("is not being polled, as {reason}"));
    writeln!(out, "\n{}", printable(&format!("{bus} {state}. When: {when}   Frames sent: {sent_frames}")))?;
    let row = |RequestReport { request, every_s, topics, detail, .. }: &RequestReport| {
        let purpose = match &topics[..] {
            [] => "what is supported".into(),
            [only] => only.clone(),
            [first, rest @ ..] => format!("{first} and {} more", rest.len()),
        };
        [request.clone(), format!("{every_s} s"), purpose, detail.clone()]
    };
    write_table(out, ["REQUEST", ">EVERY", "FOR", "STATE"], requests.iter().map(row))
}

fn bus_row(bus: &BusReport) -> [String; 7] {
    let mut unknown = bus.unknown_ids.iter().take(IDS_SHOWN).cloned().collect::<Vec<_>>().join(" ");
    match bus.unknown_id_count {
        0 => unknown += "none",
        1..=IDS_SHOWN => {}
        count => unknown += &format!(" and {} more", count - IDS_SHOWN),
    }
    let load = bus.load_percent.map_or("-".into(), |load| format!("{load}%"));
    let (frames, errors) = (bus.frames.to_string(), bus.bus_errors.to_string());
    [bus.name.clone(), bus.state.replace('_', " "), load, frames, errors, causes(named(&bus.dropped)), unknown]
}

fn alert_row(alert: &Map<String, Value>) -> [String; 4] {
    let text = |name: &str| match alert.get(name) {
        Some(Value::String(text)) => text.clone(),
        other => other.map(Value::to_string).unwrap_or_default(),
    };
    if alert.contains_key("when") {
        return [text("topic"), String::new(), String::new(), text("when")];
    }
    [text("topic"), text("signal"), text("bus"), format!("{} {}", text("value"), text("unit"))]
}

fn queue_row(queue: &QueueStatus) -> [String; 7] {
    let name =
        if queue.vhost == DEFAULT_VHOST { queue.name.clone() } else { format!("{} in {}", queue.name, queue.vhost) };
    let [consumers, ready, unacked, delivered] =
        [queue.consumers as u64, queue.ready, queue.unacked, queue.delivered].map(|count| count.to_string());
    let kept = if queue.durable { "on disk" } else { "in memory" };
    [name, kept.into(), consumers, ready, unacked, delivered, causes(queue.drops())]
}

fn uplink_row(uplink: &Uplink) -> [String; 5] {
    let problem = uplink.problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
    let link = format!("{}{problem}", if uplink.online { "online" } else { "offline" });
    [uplink.name.clone(), uplink.url.clone(), uplink.backlog.to_string(), ByteSize(uplink.sent_bytes).to_string(), link]
}

/// Such as `12 queue_full, 3 expired`.
fn causes<'a>(counts: impl Iterator<Item = (&'a str, u64)>) -> String {
    let listed: Vec<_> =
        counts.filter(|&(_, count)| count > 0).map(|(cause, count)| format!("{count} {cause}")).collect();
    if listed.is_empty() { "none".into() } else { listed.join(", ") }
}

/// A heading that starts with `>` aligns its column to the right. A table with no rows is left out.
pub fn write_table<const N: usize>(
    out: &mut dyn Write,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = vec![headings.map(|heading| heading.trim_start_matches('>').to_owned())];
    table.extend(rows.map(|row| row.map(|cell| printable(&cell).into_owned())));
    if table.len() == 1 {
        return Ok(());
    }
    let widths: [usize; N] =
        std::array::from_fn(|at| table.iter().map(|row| measure_text_width(&row[at])).max().unwrap_or(0));
    writeln!(out)?;
    for row in &table {
        let side = |at: usize| if headings[at].starts_with('>') { Alignment::Right } else { Alignment::Left };
        let cells: Vec<_> = (0..N).map(|at| pad_str(&row[at], widths[at], side(at), None)).collect();
        writeln!(out, "{}", cells.join("  ").trim_end())?;
    }
    Ok(())
}
