//! `canwarren topics`: what would be published.

use std::io::{BufWriter, Write};

use serde::Serialize;

use super::flags::signals::SignalFlags;
use crate::dbc;
use crate::signals::Topic;

/// List the topics that DBC files and a configuration give
#[derive(clap::Args)]
#[command(after_help = "Example:\n  canwarren topics --dbc car.dbc | grep -i pressure")]
pub struct Args {
    #[command(flatten)]
    signals: SignalFlags,
    /// Print one JSON line for each topic
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    topic: &'a str,
    message: &'a str,
    signal: &'a str,
    /// `None` for a series that no frame brings.
    id: Option<u32>,
    extended: bool,
    unit: &'a str,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let catalogue = args.signals.catalogue()?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    if args.json {
        for Topic { topic, message, signal, id, unit } in catalogue.topics() {
            let extended = matches!(id, Some(embedded_can::Id::Extended(_)));
            let line = Line { topic, message, signal, id: id.map(crate::frame::raw_id), extended, unit };
            writeln!(out, "{}", serde_json::to_string(&line)?)?;
        }
    } else {
        let cells = |Topic { topic, message, signal, id, unit }| {
            let origin = match id {
                Some(_) => format!("{message}.{signal}"),
                None if signal.is_empty() => format!("({message})"),
                None => format!("= {signal}"),
            };
            [topic, unit, &id.map(dbc::id_text).unwrap_or_default(), &origin]
                .map(|cell| cell.replace(char::is_control, " "))
        };
        let heading = ["TOPIC", "UNIT", "ID", "SIGNAL"].map(String::from);
        let rows: Vec<_> = [heading].into_iter().chain(catalogue.topics().map(cells)).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(64);
        let [topic_width, unit_width, id_width] = [0, 1, 2].map(width);
        for [topic, unit, id, signal] in &rows {
            writeln!(out, "{topic:topic_width$}  {unit:unit_width$}  {id:id_width$}  {signal}")?;
        }
    }
    Ok(out.flush()?)
}
