//! `canwarren fleet fetch`: a past stretch of a vehicle's recorder, as a file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use tempfile::TempDir;
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::ordering::{Exit, OrderFlags, quoted};
use crate::capture;
use crate::cli::flags::connection::unplaced;
use crate::cli::flags::time_range::Bound;
use crate::clock::Date;
use crate::config::{self, Source};
use crate::fleet::{CaptureFolder, Reply};
use crate::order::{self, Fetch, Outcome, Task};
use crate::recorder::{CAPTURE_EXTENSION, part_label};

/// A stretch is worth a warning if it lacks more than this at either end.
const NOTABLE_GAP_US: i64 = 1_000_000;

/// Ask a vehicle's recorder for the frames of a past stretch, and write them to a file
///
/// The file is a log for `decode`, `convert` and `scan`. Sending it counts against the vehicle's monthly cap.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  canwarren fleet fetch mqtt://127.0.0.1 --vehicle van-17 --key minisign.key --from '5m ago' --to now --size
  canwarren fleet fetch mqtt://127.0.0.1 --vehicle van-17 --key minisign.key --from 2027-01-02T08:00 --to 2027-01-02T08:05

Exit status: 0 on success, 3 if the vehicle refuses, 4 if it has yet to answer or to finish, and 1 for other failures.")]
pub struct Args {
    #[command(flatten)]
    order: OrderFlags,
    /// The vehicle to ask
    #[arg(long, value_name = "NAME")]
    vehicle: String,
    /// The start: a UTC date such as 2027-01-02T08:00:00, a Unix time, or a span before now, such as -10m or '10m ago'
    #[arg(long, value_name = "TIME", value_parser = unix_us, allow_hyphen_values = true)]
    from: i64,
    /// The end, written as for --from, or `now`
    #[arg(long, value_name = "TIME", value_parser = unix_us, allow_hyphen_values = true)]
    to: i64,
    /// Only tell how many bytes it would take
    #[arg(long, conflicts_with = "output")]
    size: bool,
    /// The file to write, which must not exist [default: VEHICLE_FROM_TO.cwr]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn unix_us(text: &str) -> anyhow::Result<i64> {
    match text.parse() {
        Ok(Bound::Unix(unix_us)) => Ok(unix_us),
        _ => anyhow::bail!("write a UTC date such as 2027-01-02T08:00:00, a Unix time, '10m ago' or now"),
    }
}

fn date(unix_us: i64) -> String {
    Date { unix_us, misdated: false }.to_rfc3339()
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Args { order, vehicle, from, to, size, output }: Args) -> anyhow::Result<()> {
    ensure!(from < to, "--from must be earlier than --to");
    let vehicle = config::word(&Source::default(), &unplaced(vehicle)).context("--vehicle")?;
    let usual_name = format!("{vehicle}_{}_{}.{CAPTURE_EXTENSION}", date(from), date(to)).replace(':', "-");
    // The file is checked first, since the frames are paid for once they are asked for.
    let mut download = (!size).then(|| Download::to(output.unwrap_or(usual_name.into()))).transpose()?;
    let (wait, topic) = (order.wait, capture::topic(capture::FETCH));
    let mut orders =
        order.sign(std::slice::from_ref(&vehicle), Task::Fetch(Fetch { from_us: from, to_us: to, size_only: size }))?;
    let request = order::short_digest(&orders.signed[0].message);
    if let Some((_, cause)) = orders.hold_back().await.first() {
        error!("{vehicle}: not sent: {cause}");
        Exit::Refused.now();
    }
    let mut sent = orders.send((!size).then_some(&topic)).await?;

    let mut deadline = Instant::now() + wait;
    let exit = loop {
        let is_answered = sent.unanswered().next().is_none();
        if is_answered && download.as_ref().is_none_or(|it| it.is_whole) {
            break None;
        }
        // The parts that have come are paid for, so a failure must not lose them.
        let reply = sent.next(deadline).await.inspect_err(|cause| warn!("cannot wait any longer: {cause}"));
        match reply.unwrap_or_default() {
            Some(Reply::Answer { outcome: Outcome::Found { bytes, from_us, to_us, .. }, .. }) => {
                let (found, stretch) =
                    (ByteSize(bytes).display().si(), format!("from {} to {}", date(from_us), date(to_us)));
                if from_us.saturating_sub(from) > NOTABLE_GAP_US || to.saturating_sub(to_us) > NOTABLE_GAP_US {
                    warn!("{vehicle} has only the frames {stretch}; the rest is gone, or was never recorded");
                }
                match size {
                    true => writeln!(io::stdout(), "{vehicle}: {bytes} bytes ({found}), {stretch}")?,
                    false => info!("{vehicle} is sending {found}"),
                }
                deadline = Instant::now() + wait;
            }
            Some(Reply::Answer { outcome: Outcome::Refused { cause }, .. }) => {
                error!("{vehicle}: refused: {}", quoted(&cause));
                break Some(Exit::Refused);
            }
            Some(Reply::Message(part)) if answers(&part, &request) => {
                download.iter_mut().try_for_each(|it| it.add(&vehicle, &topic, &part))?;
                deadline = Instant::now() + wait;
            }
            Some(_) => {}
            None if download.as_ref().is_some_and(|it| it.is_whole) => break None,
            None => {
                let state = match orders.follow_up(&Vec::from_iter(sent.unanswered().map(str::to_owned))).await {
                    Ok(mut states) => states.pop().map(|(_, state)| state),
                    Err(cause) => Some(format!("no answer yet, and {cause:#}")),
                };
                let state = state.unwrap_or("it has yet to send all of it, as behind a backlog or past its cap".into());
                let advice = if size { "" } else { ". `canwarren unpack` keeps what comes later" };
                error!("{vehicle}: {state}{advice}; --wait gives it longer");
                break Some(Exit::Unanswered);
            }
        }
    };
    sent.close().await;
    download.into_iter().try_for_each(Download::finish)?;
    exit.map_or(Ok(()), |exit| exit.now())
}

/// Whether it is a part of the capture that this request has set off.
fn answers(part: &[u8], request: &str) -> bool {
    let header = part_label(part).and_then(|label| serde_json::from_slice::<capture::Header>(&label.header_json).ok());
    header.is_some_and(|header| header.request.as_deref() == Some(request))
}

/// The parts gather in a folder beside the file, which appears only once it is whole.
struct Download {
    path: PathBuf,
    /// It is made for the first part, so an interrupted wait leaves nothing behind.
    parts: Option<TempDir>,
    is_whole: bool,
}

impl Download {
    fn to(path: PathBuf) -> anyhow::Result<Download> {
        ensure!(!path.exists(), "{} exists already; name another file with --output", path.display());
        folder_beside(&path)?.close()?;
        Ok(Download { path, parts: None, is_whole: false })
    }

    fn add(&mut self, vehicle: &str, topic: &str, part: &[u8]) -> anyhow::Result<()> {
        let parts = match &mut self.parts {
            _ if self.is_whole => return Ok(()),
            Some(parts) => parts,
            none => none.insert(folder_beside(&self.path)?),
        };
        if let Some(whole) = CaptureFolder::new(parts.path().into()).write(vehicle, topic, part)?.whole {
            std::fs::rename(whole, &self.path).with_context(|| format!("cannot write {}", self.path.display()))?;
            self.is_whole = true;
        }
        Ok(())
    }

    fn finish(self) -> io::Result<()> {
        if self.is_whole {
            writeln!(io::stdout(), "{}", self.path.display())?;
        } else if let Some(parts) = self.parts {
            info!("the parts that have come are in {}, and each reads as a log", parts.keep().display());
        }
        Ok(())
    }
}

fn folder_beside(path: &Path) -> anyhow::Result<TempDir> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    TempDir::with_prefix_in("fetch-", folder).with_context(|| format!("cannot write {}", path.display()))
}
