//! `canwarren convert`: any log to candump's form or to ASC.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use tracing::{info, warn};

use super::log_input::LogFlags;
use super::output::destination::Destination;
use super::output::{CANNOT_WRITE, choose_format};
use crate::source::log::{AscWriter, write_candump};

/// Print a log in candump's form, or as Vector ASC
#[derive(clap::Args)]
#[command(after_help = "Examples:
  canwarren convert 00000001.MF4 00000002.MF4 > drive.log
  canwarren convert --from 2m --to 3m drive.log --output minute.asc")]
pub struct Args {
    /// The format to write [default: by the ending of --output, or else candump]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file, which appears only once it is whole [default: standard output]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Candump,
    Asc,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let format = choose_format(args.format, args.output.as_deref(), Format::Candump)?;
    let mut log = args.log.open()?;
    let destination = Destination::open(args.output.as_deref(), args.log.paths())?;
    let mut out = destination.writer().context(CANNOT_WRITE)?;
    if destination.is_terminal() {
        log.hide_progress();
    }
    let mut asc = matches!(format, Format::Asc).then(AscWriter::default);
    let (mut lines, mut announced) = (Vec::new(), 0);
    while let Some((entries, buses)) = log.next_entries()? {
        match &mut asc {
            None => entries.iter().for_each(|entry| write_candump(entry, buses, &mut lines)),
            Some(asc) => {
                entries.iter().for_each(|entry| asc.write(entry, buses, &mut lines));
                for (bus, channel) in buses.iter().zip(asc.channels()).skip(announced) {
                    info!("{bus} becomes channel {channel}");
                    announced += 1;
                }
            }
        }
        out.write_all(&lines).context(CANNOT_WRITE)?;
        lines.clear();
    }
    asc.iter_mut().for_each(|asc| asc.finish(&mut lines));
    if let Some(early @ 1..) = asc.map(|asc| asc.early_lines()) {
        warn!(
            "{early} frames are older than the log's first, so their times in the ASC are negative, and python-can \
             leaves such frames out. Name the files oldest first, or convert each on its own"
        );
    }
    out.write_all(&lines).and_then(|()| destination.keep()).context(CANNOT_WRITE)
}
