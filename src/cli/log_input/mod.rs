//! A log named on the command line: opens its files in turn, shows progress, and reports what in them is not a frame.

mod recorded;
mod span;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use tracing::{info, warn};

use self::recorded::AnyReader;
use self::span::Span;
use crate::cli::flags::time_range::TimeRange;
use crate::gateway::ReplayBatch;
use crate::limits::can::MAX_NAMED_BAD_LINES;
use crate::recorder::Recording;
use crate::source::log::{Batch, Buses, Entry, Flaw, Place, Reader, Rewindable};

/// A job that is over sooner shows no bar.
const PROGRESS_AFTER: Duration = Duration::from_millis(500);

const FORMATS: &str = "candump's, ASC, BLF, TRC, MF4, SavvyCAN's CSV and captures";

/// The arguments that name a log, and choose a part of it.
#[derive(clap::Args)]
pub struct LogFlags {
    /// A log, a capture, a data folder with a recording, or - for standard input; several files are read in order, as one log
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    range: TimeRange,
}

impl LogFlags {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.logs.iter().map(PathBuf::as_path)
    }

    pub fn open(&self) -> anyhow::Result<LogInput> {
        LogInput::open(&self.logs)?.within(&self.range)
    }
}

pub struct LogInput {
    waiting: VecDeque<LogFile>,
    open_file: Option<OpenFile>,
    buses: Buses,
    range: TimeRange,
    /// Whether any frame so far was in the range. `None` before the first frame.
    any_chosen: Option<bool>,
    span: Span,
    entries: Vec<Entry>,
    progress: ProgressBar,
    /// `None` once the bar is shown, or if it never will be.
    show_progress_at: Option<Instant>,
}

struct LogFile {
    path: PathBuf,
    name: String,
    bytes: u64,
    /// Only what cannot be opened twice is kept open, since a logger's files may be more than a process can hold open.
    pipe: Option<Rewindable>,
    /// What it holds, if it is a data folder.
    recording: Option<Recording>,
}

/// The file that is being read.
struct OpenFile {
    name: String,
    reader: AnyReader<'static>,
    /// Shares its position with the reader's file. `None` for a data folder.
    file: Option<File>,
    /// The size of the files before it.
    bytes_before: u64,
    frames: u64,
    bus_errors: u64,
    flaws: u64,
    /// What to call the things that had flaws.
    flawed_parts: &'static str,
    cut_at: Option<Place>,
    /// Warnings wait for a file's first frame, so that a file that is no log gets just one error. A pipe's do not.
    warnings: Vec<String>,
    first_flaw: Option<(Place, Flaw)>,
    is_pipe: bool,
}

impl LogInput {
    /// `-` is standard input. A file that cannot be opened is an error now, and not when its turn comes.
    pub fn open(paths: &[PathBuf]) -> anyhow::Result<LogInput> {
        let waiting = paths.iter().map(|path| LogFile::check(path)).collect::<anyhow::Result<VecDeque<_>>>()?;
        let bytes = waiting.iter().map(|file| file.bytes).sum();
        let progress = ProgressBar::with_draw_target(Some(bytes), ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template("{wide_bar} {percent}% of {total_bytes}, {eta} left")?)
            .with_finish(ProgressFinish::AndClear);
        Ok(LogInput {
            waiting,
            open_file: None,
            buses: Buses::default(),
            range: TimeRange::default(),
            any_chosen: None,
            span: Span::default(),
            entries: Vec::new(),
            progress,
            show_progress_at: (bytes > 0 && io::stderr().is_terminal()).then(|| Instant::now() + PROGRESS_AFTER),
        })
    }

    /// Leaves out what is not in the range.
    pub fn within(self, range: &TimeRange) -> anyhow::Result<LogInput> {
        range.check()?;
        Ok(LogInput { range: range.clone(), ..self })
    }

    /// For a command whose own output goes to the terminal, where a bar would be drawn through it.
    pub fn hide_progress(&mut self) {
        self.show_progress_at = None;
    }

    /// The log's frames in batches, none of them empty. A batch never waits for more than a pipe has brought.
    ///
    /// `lone_interface` is the configured bus that another may stand in for. To tell, the log is first read ahead.
    pub fn batches(
        mut self,
        lone_interface: Option<&str>,
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Batch>> + use<>> {
        let has_one_bus = lone_interface.map_or(Ok(false), |configured| self.has_one_bus_other_than(configured))?;
        Ok(std::iter::from_fn(move || self.next_batch(has_one_bus).transpose()))
    }

    /// As [`LogInput::batches`], with the error frames and flags that a recorder keeps too.
    pub fn replay_batches(
        mut self,
        lone_interface: Option<&str>,
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<ReplayBatch>> + use<>> {
        let has_one_bus = lone_interface.map_or(Ok(false), |configured| self.has_one_bus_other_than(configured))?;
        let mut next = move || {
            let decoded = self.next_entries()?.map(|(entries, buses)| batch_of(entries, buses, has_one_bus));
            let room = Vec::with_capacity(self.entries.capacity());
            Ok(decoded.map(|decoded| ReplayBatch { decoded, entries: std::mem::replace(&mut self.entries, room) }))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }

    /// The next frames and bus errors, and the names of their buses. On a pipe this may take any time.
    pub fn next_entries(&mut self) -> anyhow::Result<Option<(&[Entry], &[String])>> {
        if self.show_progress_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.progress.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.entries.clear();
        if self.open_file.is_none() {
            let begin = |file| OpenFile::begin(file, &mut self.range, self.progress.position());
            self.open_file = self.waiting.pop_front().map(begin).transpose()?;
        }
        let Some(open_file) = &mut self.open_file else {
            self.progress.finish_and_clear();
            if self.any_chosen.take() == Some(false) {
                let span = self.span.describe().map(|span| format!("; it runs {span}")).unwrap_or_default();
                warn!("no frame of the log lies between --from and --to{span}");
            }
            return Ok(None);
        };
        let unix_now_us = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64);
        let has_more = open_file.reader.read(&mut self.buses, &mut self.entries, unix_now_us);
        let has_more = has_more.with_context(|| format!("cannot read {}", open_file.name))?;
        let position = open_file.file.as_mut().and_then(|file| file.stream_position().ok());
        self.progress.set_position(open_file.bytes_before + position.unwrap_or(0));
        if let Some(earlier) =
            self.span.take(&self.entries, &open_file.name, open_file.frames + open_file.bus_errors == 0)
        {
            let name = &open_file.name;
            open_file.warnings.push(format!(
                "{name} starts before {earlier} ends, so the log's time steps back; are the files in the right order?"
            ));
        }
        self.entries.retain(|entry| {
            open_file.count(entry);
            entry.time_us().is_some_and(|time_us| self.range.contains(time_us))
        });
        if !open_file.warnings.is_empty() && (open_file.is_log() || open_file.is_pipe) {
            self.progress.suspend(|| open_file.warnings.drain(..).for_each(|warning| warn!("{warning}")));
        }
        let has_frames = open_file.frames > 0 || open_file.file.is_none();
        self.any_chosen = self.any_chosen.max(has_frames.then_some(!self.entries.is_empty()));
        if let Some(open_file) = self.open_file.take_if(|_| !has_more) {
            self.progress.suspend(|| open_file.sum_up())?;
        }
        Ok(Some((&self.entries, self.buses.names())))
    }

    fn next_batch(&mut self, has_one_bus: bool) -> anyhow::Result<Option<Batch>> {
        while let Some((entries, buses)) = self.next_entries()? {
            let batch = batch_of(entries, buses, has_one_bus);
            if !batch.frames.is_empty() {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// Whether the log has just one bus, and that is not `configured`. False too if a pipe is too long to tell.
    fn has_one_bus_other_than(&mut self, configured: &str) -> anyhow::Result<bool> {
        let (mut buses, mut range) = (Buses::default(), self.range.clone());
        for file in &mut self.waiting {
            let mut says_wait = file.pipe.is_some() && file.bytes == 0;
            let may_have_one = file.look_ahead(&mut range, |mut reader| {
                loop {
                    let has_more = reader.read_buses(&mut buses)?;
                    match buses.names() {
                        [_, _, ..] => return Ok(false),
                        [bus] if bus == configured => return Ok(false),
                        [bus] if std::mem::take(&mut says_wait) => info!(
                            "{bus} has no [[bus]]; reading on to see whether {configured} follows. \
                             To decode at once, pass --dbc"
                        ),
                        _ => {}
                    }
                    if !has_more {
                        return Ok(true);
                    }
                }
            });
            if may_have_one.with_context(|| format!("cannot read {}", file.name))? != Some(true) {
                return Ok(false);
            }
        }
        Ok(!buses.names().is_empty())
    }
}

fn batch_of(entries: &[Entry], buses: &[String], has_one_bus: bool) -> Batch {
    let mut frames = Vec::with_capacity(entries.len());
    frames.extend(entries.iter().filter_map(|entry| if let Entry::Frame(it, _) = entry { Some(*it) } else { None }));
    Batch { buses: buses.to_vec(), has_one_bus, frames }
}

impl LogFile {
    fn check(path: &Path) -> anyhow::Result<LogFile> {
        let (name, file) = match path == "-" {
            true => ("standard input".to_owned(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
            false => (path.display().to_string(), File::open(path)),
        };
        let file = file.with_context(|| format!("cannot read {name}"))?;
        let metadata = file.metadata().with_context(|| format!("cannot read {name}"))?;
        if metadata.is_dir() {
            let recording = Some(recorded::open_folder(path)?);
            return Ok(LogFile { path: path.to_owned(), name, bytes: 0, pipe: None, recording });
        }
        let pipe = (path == "-" || !metadata.is_file()).then(|| Rewindable::new(file));
        Ok(LogFile { path: path.to_owned(), name, bytes: metadata.len(), pipe, recording: None })
    }

    fn look_ahead(
        &mut self,
        range: &mut TimeRange,
        look: impl FnOnce(AnyReader<'_>) -> io::Result<bool>,
    ) -> io::Result<Option<bool>> {
        match (&self.recording, &mut self.pipe) {
            (Some(recording), _) => look(AnyReader::of_folder(recording, range)?).map(Some),
            (_, Some(pipe)) => pipe.look_ahead(|reader| look(AnyReader::of_file(reader)?)),
            _ => look(AnyReader::of_file(Reader::of_file(File::open(&self.path)?)?)?).map(Some),
        }
    }
}

impl OpenFile {
    fn begin(file: LogFile, range: &mut TimeRange, bytes_before: u64) -> anyhow::Result<OpenFile> {
        let LogFile { path, name, pipe, recording, .. } = file;
        let is_pipe = pipe.is_some();
        let opened = match recording {
            Some(recording) => AnyReader::of_folder(&recording, range).map(|reader| (None, reader)),
            None => pipe
                .map_or_else(|| File::open(path).map(Rewindable::new), Ok)
                .and_then(|input| Ok((Some(input.file().try_clone()?), AnyReader::of_file(input.into_reader()?)?))),
        };
        let (file, reader) = opened.with_context(|| format!("cannot read {name}"))?;
        Ok(OpenFile {
            name,
            reader,
            file,
            bytes_before,
            frames: 0,
            bus_errors: 0,
            flaws: 0,
            flawed_parts: "",
            cut_at: None,
            warnings: Vec::new(),
            first_flaw: None,
            is_pipe,
        })
    }

    #[inline]
    fn count(&mut self, entry: &Entry) {
        match *entry {
            Entry::Frame(..) => self.frames += 1,
            Entry::BusError(_) => self.bus_errors += 1,
            Entry::Flaw(place, flaw) => self.report(place, flaw),
        }
    }

    #[cold]
    fn report(&mut self, place: Place, flaw: Flaw) {
        if flaw == Flaw::CutShort {
            self.cut_at = Some(place);
            return;
        }
        self.flaws += 1;
        self.flawed_parts = if let Place::Line(_) = place { "lines" } else { "parts" };
        self.first_flaw.get_or_insert((place, flaw));
        let OpenFile { name, flaws, flawed_parts, .. } = &*self;
        let warning = match place {
            _ if *flaws > MAX_NAMED_BAD_LINES + 1 => return,
            _ if *flaws > MAX_NAMED_BAD_LINES => format!("{name}: further bad {flawed_parts} are only counted"),
            Place::Line(number) => format!("{name}:{number}: line skipped: {flaw}"),
            Place::AfterFrames(count) => format!("{name}: part skipped after {count} frames: {flaw}"),
            Place::BeforeUnread { frames, unread_bytes } => {
                format!(
                    "{name}: after {frames} frames, {flaw}; at least {unread_bytes} bytes of records are left unread"
                )
            }
        };
        self.warnings.push(warning);
    }

    /// Whether anything so far shows that the file is a log.
    fn is_log(&self) -> bool {
        self.frames + self.bus_errors > 0 || matches!(self.reader, AnyReader::Recorded(_))
    }

    fn sum_up(&self) -> anyhow::Result<()> {
        let OpenFile { name, frames, bus_errors, flaws, flawed_parts, .. } = self;
        if let Some(first_flaw) = self.first_flaw.filter(|_| !self.is_log()) {
            // Text of no known format is tried as candump's, so this flaw says nothing about it.
            let cause = match first_flaw {
                (_, Flaw::Shape) => String::new(),
                (Place::Line(number), flaw) => format!(" ({name}:{number}: {flaw})"),
                (_, flaw) => format!(" ({flaw})"),
            };
            bail!("{name} holds no CAN frames{cause}; the formats that are read are {FORMATS}");
        }
        match self.cut_at {
            Some(Place::Line(number)) => {
                warn!("{name}:{number}: the file is cut short; whole frames read: {frames}")
            }
            Some(_) => warn!("{name}: the file is cut short; whole frames read: {frames}"),
            None => {}
        }
        if *bus_errors > 0 {
            info!("{name}: bus errors, which carry no data: {bus_errors}");
        }
        if *flaws > 0 {
            warn!("{name}: bad {flawed_parts} skipped: {flaws}");
        } else if frames + bus_errors == 0 && self.file.is_some() {
            warn!("{name} holds no CAN frames");
        }
        Ok(())
    }
}
