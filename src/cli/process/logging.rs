//! The log, on standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, OnceLock};

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber, warn};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::limits::MAX_WAITING_LOG_LINES;

pub fn start(level: LevelFilter) {
    start_with(level, BoxMakeWriter::new(io::stderr));
}

/// For a gateway, whose bus must not wait for a slow disk or a paused terminal. Dropping the guard writes what is left.
pub fn start_on_own_thread(level: LevelFilter) -> WorkerGuard {
    let lost = Arc::new(OnceLock::new());
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LOG_LINES)
        .thread_name("stderr")
        .finish(QueuedStderr { lost: Arc::clone(&lost), reported: 0 });
    lost.get_or_init(|| queue.error_counter());
    start_with(level, BoxMakeWriter::new(queue));
    guard
}

fn start_with(level: LevelFilter, writer: BoxMakeWriter) {
    let log = tracing_subscriber::fmt()
        .with_writer(writer)
        .with_ansi(io::stderr().is_terminal())
        .with_max_level(level)
        .log_internal_errors(false);
    if goes_to_journal() { log.event_format(JournalLines).init() } else { log.with_target(false).without_time().init() }
}

/// Writes the queued lines to standard error, and logs how many were dropped because the queue was full.
struct QueuedStderr {
    /// It is set later, because the queue that has the counter is built from this writer.
    lost: Arc<OnceLock<ErrorCounter>>,
    reported: usize,
}

impl Write for QueuedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write(line)
    }

    /// This is called each time that the queue has been emptied.
    fn flush(&mut self) -> io::Result<()> {
        let lost = self.lost.get().map_or(0, ErrorCounter::dropped_lines);
        if lost > self.reported {
            warn!("{} lines of the log were lost, because standard error was too slow", lost - self.reported);
            self.reported = lost;
        }
        Ok(())
    }
}

/// Whether standard error is systemd's journal. `JOURNAL_STREAM` is compared with the open file, because shells inherit
/// the variable from a terminal that systemd started.
fn goes_to_journal() -> bool {
    let stream = nix::sys::stat::fstat(io::stderr()).map(|file| format!("{}:{}", file.st_dev, file.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

/// Starts each line with its syslog priority, which is what `journalctl -p warning` goes by.
struct JournalLines;

impl<S, F> FormatEvent<S, F> for JournalLines
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<S, F>, mut out: Writer, event: &Event) -> std::fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        text.lines().try_for_each(|line| writeln!(out, "<{priority}>{line}"))
    }
}
