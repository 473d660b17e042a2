//! `canwarren decode`: a log to JSON lines or a table, through the gateway's own pipeline.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use tracing::{info, warn};

use super::flags::signals::SignalFlags;
use super::flags::time_range::parse_span;
use super::log_input::LogFlags;
use super::output::sample_writer::SampleWriter;
use super::output::{CANNOT_WRITE, Format, OutputFlags};
use crate::clock::Moment;
use crate::config;
use crate::limits::table::MIN_ROW_INTERVAL;
use crate::message::{Event, Sample, SignalId};
use crate::pipeline::{Pipeline, Playback, Sink};
use crate::signals::watch::AlertRule;
use crate::signals::{Catalogue, Counters, Dictionary};
use crate::source::log::LogClock;
use crate::topic::{self, Patterns};

/// Decode a log, and print one JSON line for each sample
#[derive(clap::Args)]
#[command(after_help = "Example:\n  candump -L can0 | canwarren decode --dbc car.dbc -")]
pub struct Args {
    #[command(flatten)]
    signals: SignalFlags,
    /// Print only what matches this pattern, such as 'car.tyre.#' or 'alert.#'; may be repeated [default: every sample]
    #[arg(long, value_name = "PATTERN")]
    topic: Vec<String>,
    #[command(flatten)]
    output: OutputFlags,
    /// CSV: give each signal a column, and write a row at this interval, such as 100ms
    #[arg(long, value_name = "TIME", value_parser = parse_span)]
    interval: Option<Duration>,
    #[command(flatten)]
    log: LogFlags,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(interval) = args.interval {
        ensure!(args.output.format() == Format::Csv, "--interval is for CSV; add --format csv");
        ensure!(interval >= MIN_ROW_INTERVAL, "--interval must be at least {MIN_ROW_INTERVAL:?}");
    }
    let config = args.signals.load_config()?;
    let mut catalogue = args.signals.catalogue_of(&config)?;
    // Without a pattern no alert would be printed, so none is run.
    let alerts = if args.topic.is_empty() { Vec::new() } else { config::alerts(&config, &mut catalogue)? };
    check_patterns(&args.topic, &catalogue, &alerts)?;
    let mut log = args.log.open()?;
    let signal_files = config::signals::files(&config, &args.signals.flags());
    let other_inputs = signal_files.iter().chain(&args.signals.config).map(PathBuf::as_path);
    let destination = args.output.open(args.log.paths().chain(other_inputs))?;
    let writer = SampleWriter::new(&destination, args.output.format(), args.interval).context(CANNOT_WRITE)?;
    let mut printer = Printer::new(&args.topic, writer);
    if destination.is_terminal() {
        log.hide_progress();
    }
    let batches = log.batches(catalogue.lone_interface())?;
    let mut pipeline = Pipeline::new(catalogue, alerts, &mut printer);
    let (mut playback, mut clock) = (Playback::default(), LogClock::default());
    for batch in batches {
        playback.load(batch?);
        while playback.has_frames() {
            pipeline.play(&mut playback, &mut printer, |printer, time_us| {
                printer.writer.reach(time_us).then(|| clock.advance(time_us))
            });
            printer.writer.flush().context(CANNOT_WRITE)?;
        }
    }
    pipeline.expire_transfers(Moment::NEVER);
    pipeline.finish_dbc_check();
    sum_up(pipeline.catalogue());
    printer.writer.finish().and_then(|()| destination.keep()).context(CANNOT_WRITE)
}

/// A pattern that can match nothing gets a warning. If all are like that, it is an error.
fn check_patterns(patterns: &[String], catalogue: &Catalogue, alerts: &[AlertRule]) -> anyhow::Result<()> {
    let mut complaints = Vec::new();
    for pattern in patterns {
        topic::check_pattern(pattern).map_err(|cause| anyhow!(cause))?;
        let mut matcher: Patterns<()> = [pattern.as_str()].into_iter().collect();
        let matches_alert = alerts.iter().any(|alert| matcher.matches(&alert.routing_key()));
        let matches_event = catalogue.event_topics().iter().any(|topic| matcher.matches(topic));
        if !matches_alert && !matches_event && !catalogue.topics().any(|known| matcher.matches(known.topic)) {
            let hint = nearest_pattern(pattern, catalogue).map(|near| format!("; the nearest is {near:?}"));
            complaints.push(format!("--topic {pattern:?} matches no signal or alert{}", hint.unwrap_or_default()));
        }
    }
    let can_match = patterns.is_empty() || complaints.len() < patterns.len();
    ensure!(can_match, "{}. `canwarren topics` lists the topics", complaints.join(". "));
    complaints.iter().for_each(|complaint| warn!("{complaint}"));
    Ok(())
}

/// The topics of the message or signal that the DBC calls `pattern`, or else what is spelled most like it.
fn nearest_pattern(pattern: &str, catalogue: &Catalogue) -> Option<String> {
    let with_siblings = |topic: &str| format!("{}.#", topic.rsplit_once('.').map_or(topic, |(parent, _)| parent));
    let of_message = catalogue.topics().find(|known| known.message.eq_ignore_ascii_case(pattern));
    let of_signal = catalogue.topics().find(|known| known.signal.eq_ignore_ascii_case(pattern));
    let by_name = of_message.map(|known| with_siblings(known.topic)).or(of_signal.map(|known| known.topic.to_owned()));
    by_name.or_else(|| {
        let candidates = catalogue.topics().flat_map(|known| [known.topic.to_owned(), with_siblings(known.topic)]);
        topic::nearest(pattern, Vec::from_iter(candidates).iter().map(String::as_str)).map(str::to_owned)
    })
}

/// The sink that passes on what the patterns choose.
struct Printer {
    dictionary: Dictionary,
    patterns: Patterns<()>,
    prints_events: bool,
    /// By signal id. The pipeline also brings the samples that only an alert needs.
    is_printed: Vec<bool>,
    writer: SampleWriter,
}

impl Printer {
    fn new(patterns: &[String], writer: SampleWriter) -> Printer {
        Printer {
            dictionary: Dictionary::default(),
            patterns: patterns.iter().map(String::as_str).chain(patterns.is_empty().then_some("#")).collect(),
            prints_events: !patterns.is_empty(),
            is_printed: Vec::new(),
            writer,
        }
    }
}

impl Sink for Printer {
    fn dictionary(&self) -> &Dictionary {
        &self.dictionary
    }

    fn dictionary_mut(&mut self) -> &mut Dictionary {
        &mut self.dictionary
    }

    fn wants(&mut self, signal: SignalId) -> bool {
        self.is_printed.resize(self.is_printed.len().max(signal.index() + 1), false);
        self.is_printed[signal.index()] = self.patterns.matches(&self.dictionary.get(signal).topic);
        self.is_printed[signal.index()]
    }

    #[inline]
    fn take_sample(&mut self, sample: Sample) {
        if self.is_printed.get(sample.signal.index()) == Some(&true) {
            let date = self.date(&sample);
            self.writer.write_sample(&self.dictionary, &sample, date);
        }
    }

    fn wants_stale(&self) -> bool {
        self.writer.wants_stale()
    }

    fn take_stale(&mut self, sample: Sample) {
        if self.wants_stale() {
            self.take_sample(sample);
        }
    }

    fn take_event(&mut self, event: Event) {
        if self.prints_events && self.patterns.matches(&event.topic) {
            self.writer.write_event(&event);
        }
    }
}

/// Says what was not decoded, and why.
fn sum_up(catalogue: &Catalogue) {
    for (bus, Counters { frames, unknown_frames, short_frames, multi_packet_frames, broken_transfers, .. }) in
        catalogue.counters()
    {
        let files = catalogue.decoded_with(bus);
        // The catalogue has already warned of a bus that has nothing to decode it with.
        if files == "DBC" && catalogue.expectations().any(|(name, dbc_files)| name == bus && dbc_files.is_empty()) {
            continue;
        }
        if unknown_frames == frames {
            warn!(
                "{bus}: no frame of {frames} has an id that the {files} knows; is it the right {files} for this bus?"
            );
            continue;
        }
        if *broken_transfers > 0 {
            info!("{bus}: long messages left out, as a frame was missing, repeated or late: {broken_transfers}");
        }
        for (count, what) in [
            (unknown_frames, &*format!("have an id that the {files} does not know")),
            (short_frames, "are shorter than the DBC says"),
            (multi_packet_frames, "are pieces of messages over 8 bytes, in a protocol that is not put together"),
        ] {
            if *count > 0 {
                info!("{bus}: {count} of {frames} frames {what}");
            }
        }
    }
}
