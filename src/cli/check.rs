//! `canwarren check`: all that `run` checks before it starts.

use std::io::{self, Write};

use super::output::screen::printable;
use super::run::SettingsFlags;
use crate::frame::j1939::ADDRESS_CLAIMED;
use crate::signals::{Question, Request};
use crate::{poll, source};

/// Check a configuration and the files that it names, without starting anything
#[derive(clap::Args)]
#[command(after_help = "Example:\n  canwarren check --config /etc/canwarren/canwarren.toml")]
pub struct Args {
    /// The configuration file, the same as --config
    #[arg(value_name = "FILE", conflicts_with = "config", required_unless_present_any = ["config", "dbc", "profile"])]
    file: Option<std::path::PathBuf>,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    args.settings.signals.config = args.file.or(args.settings.signals.config);
    let settings = args.settings.load(false)?;
    settings.interfaces.iter().try_for_each(|name| source::check_name(name))?;
    let counts = [
        ("buses", settings.interfaces.len()),
        ("topics", settings.catalogue.topics().map(|known| known.topic).collect::<foldhash::HashSet<_>>().len()),
        ("queues", settings.broker.queues.len()),
        ("uplinks", settings.uplinks.len()),
        ("alerts", settings.alerts.len()),
        ("captures", settings.captures.len()),
        ("users", settings.broker.access.users.len()),
    ];
    let summary = counts.map(|(what, count)| format!("{what}: {count}")).join(", ");
    let mut out = std::io::stdout().lock();
    writeln!(out, "The configuration is valid ({summary}).")?;
    Ok(settings.polls.iter().try_for_each(|poll| write_requests(poll, &mut out))?)
}

/// Everything that a `[bus.poll]` could transmit, and what it leaves out.
fn write_requests(
    poll::Settings { interface, when, requests }: &poll::Settings,
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "\nOn {interface}, while `{}` is true, the gateway may send these requests:", printable(when))?;
    let (asked, withheld): (Vec<_>, Vec<_>) = requests.iter().partition(|request| request.withheld.is_none());
    let purpose = |request: &Request| match &request.topics[..] {
        [] => "which values are supported".to_owned(),
        topics @ [_, _, _, _, _, ..] => format!("{} and {} more", topics[..3].join(", "), topics.len() - 3),
        topics => topics.join(", "),
    };
    for request in &asked {
        writeln!(
            out,
            "  {}, every {}: {}",
            request.question,
            humantime::format_duration(request.period),
            purpose(request)
        )?;
    }
    if asked.iter().any(|request| matches!(request.question, Question::Pgn(_))) {
        writeln!(out, "  {} and an address claim, for a J1939 address of its own", Question::Pgn(ADDRESS_CLAIMED))?;
    }
    writeln!(out, "  {}", if asked.is_empty() { "none" } else { "flow control for their answers" })?;
    for (request, why) in withheld.iter().filter_map(|request| Some((request, request.withheld.as_ref()?))) {
        writeln!(out, "It never sends {} ({}), as {why}.", request.question, purpose(request))?;
    }
    Ok(())
}
