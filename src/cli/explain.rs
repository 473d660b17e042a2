//! `canwarren explain`: why a topic is silent.

use std::io::{self, Write};

use console::style;

use super::output::screen::printable;
use super::status::GatewayFlags;
use crate::http::explain::{Cause, Explanation};

/// Follow a topic through a running gateway, and name the stage at which it stops
#[derive(clap::Args)]
#[command(after_help = "Example:
  canwarren explain car.tyre.front_left")]
pub struct Args {
    /// One topic, not a pattern
    topic: String,
    /// Follow only the series on this bus
    #[arg(long, value_name = "NAME")]
    bus: Option<String>,
    /// Follow only the series from this source address
    #[arg(long, value_name = "N")]
    source: Option<u8>,
    #[command(flatten)]
    gateway: GatewayFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let source = args.source.map(|source| source.to_string());
    let query = [("topic", Some(&args.topic)), ("bus", args.bus.as_ref()), ("source", source.as_ref())];
    let given = query.iter().filter_map(|&(name, value)| Some((name, value?.as_str())));
    args.gateway.show("/api/explain", &Vec::from_iter(given), write_explanation)
}

fn write_explanation(explanation: &Explanation, out: &mut dyn Write) -> io::Result<()> {
    let verdict = match explanation.cause {
        None => "nothing stands in its way".into(),
        Some(Cause::PageNeverSent) => "multiplexer page never sent".into(),
        Some(cause) => cause.to_string().replace('_', " "),
    };
    writeln!(out, "{}: {}\n", printable(&explanation.topic), style(verdict).bold())?;
    for step in &explanation.steps {
        let mark = match step.cause {
            None => style("ok  ").green(),
            Some(Cause::Thinned) => style("note").yellow(),
            Some(_) => style("STOP").red(),
        };
        writeln!(out, "  {mark}  {:<7}  {}", step.stage, printable(&step.finding))?;
        if let Some(advice) = &step.advice {
            writeln!(out, "{:17}{}", "", printable(advice))?;
        }
    }
    Ok(())
}
