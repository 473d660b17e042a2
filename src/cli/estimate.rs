//! `canwarren estimate`: what each uplink would use in a month, by playing a recording through the broker.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};

use super::flags::signals::{SignalFlags, log_warnings};
use super::log_input::LogInput;
use super::output::screen::printable;
use crate::broker::{self, Broker, ConfiguredQueue};
use crate::clock::{Boot, Moment, Timebase};
use crate::config::{Overrides, Settings};
use crate::limits::broker::DEFAULT_QUEUE_SAMPLES;
use crate::local::Core;
use crate::pipeline::Playback;
use crate::source::Car;
use crate::source::log::LogClock;
use crate::store::Recovered;
use crate::uplink::Estimate;

const DAYS_A_MONTH: f64 = 30.0;
/// The length of the made-up drive, if no log gives one.
const DRIVE_WITHOUT_LOG: Duration = Duration::from_secs(3600);
const TYPICAL_RECORDING: Duration = Duration::from_secs(300);

/// Say how many MB a month each uplink would use, and which topics cost most
///
/// It counts both directions, with TLS and TCP/IP, as a carrier does. Nothing is sent anywhere.
/// With `[gnss]`, it also counts the position of a made-up drive, with one fix a second.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  canwarren estimate --config canwarren.toml --hours-a-day 8 drive.log")]
pub struct Args {
    #[command(flatten)]
    signals: SignalFlags,
    /// How long the vehicle runs each day
    #[arg(long, value_name = "HOURS", default_value_t = 24.0)]
    hours_a_day: f64,
    /// How many topics to list for each uplink
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// A typical drive, as one or more logs, or - for standard input; leave it out to count only the position
    log: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    ensure!(args.hours_a_day > 0.0 && args.hours_a_day <= 24.0, "--hours-a-day must be above 0, and at most 24");
    let overrides = Overrides { signals: args.signals.flags(), data_dir: Some(PathBuf::new()), ..Overrides::default() };
    let mut settings = args.signals.load_config()?.settings(&overrides)?;
    ensure!(!settings.uplinks.is_empty(), "there is nothing to estimate: pass --config FILE with an [[uplink]]");
    log_warnings(&mut settings.catalogue);
    ensure!(!args.log.is_empty() || settings.gpsd.is_some(), "name a log of a typical drive");
    if settings.gpsd.is_some() {
        tracing::info!("the position is that of a made-up drive, with one fix a second");
    }
    if !settings.broker.input_topics.is_empty() {
        tracing::warn!("inputs are not counted, since a log does not hold them");
    }
    if !settings.captures.is_empty() {
        tracing::warn!("captures are not counted; each takes about 1 to 3 kB for a second of a car's bus");
    }
    let (estimates, recorded) = play(settings, (!args.log.is_empty()).then(|| LogInput::open(&args.log)).transpose()?)?;
    ensure!(recorded >= Duration::from_secs(1), "the recording is shorter than a second; a few minutes would do");
    if recorded < TYPICAL_RECORDING {
        tracing::warn!("a recording this short overstates the cost, since each signal's first value always passes");
    }

    let month = Duration::from_secs_f64(DAYS_A_MONTH * args.hours_a_day * 3600.0);
    let mut out = std::io::stdout().lock();
    writeln!(out, "From {recorded:.0?} of recording, at {} hours a day for {DAYS_A_MONTH} days:", args.hours_a_day)?;
    for estimate in estimates {
        report(estimate, month, month.div_duration_f64(recorded), args.top, &mut out)?;
    }
    Ok(())
}

/// Also returns the length of the recording.
fn play(settings: Settings, log: Option<LogInput>) -> anyhow::Result<(Vec<Estimate>, Duration)> {
    let batches = log.map(|log| log.batches(settings.catalogue.lone_interface())).transpose()?;
    let has_gnss = settings.gpsd.is_some();
    let queues = settings.uplinks.iter().flat_map(|uplink| uplink.queues());
    let queues = queues.map(|queue| ConfiguredQueue { durable: false, ..queue }).collect();
    let (start, id) = (Moment::default(), String::new());
    let boot = Boot { timebase: Timebase(1), id, began: start, began_unix_us: 0, misdated: false };
    let in_memory = broker::Settings { queues, queue_samples: DEFAULT_QUEUE_SAMPLES, ..settings.broker };
    let broker = Broker::new(in_memory, Recovered::default(), boot, start, 0);
    let mut core = Core::new(settings.catalogue, settings.alerts, broker);
    let estimates = settings.uplinks.iter().map(|uplink| Estimate::new(Arc::clone(uplink), &mut core.broker));
    let mut estimates = estimates.collect::<Result<Vec<_>, _>>().map_err(|refusal| anyhow!(refusal.text))?;

    let mut deliver = |broker: &mut Broker| {
        broker.handle_timers();
        estimates.iter_mut().for_each(|estimate| estimate.observe(broker));
    };
    let (mut playback, mut clock) = (Playback::default(), LogClock::default());
    let mut fixes = (0..).step_by(1_000_000).map(Moment).zip(Car::fixes(0)).take_while(|_| has_gnss).peekable();
    let mut end = if batches.is_none() { start + DRIVE_WITHOUT_LOG } else { start };
    let mut batches = batches.into_iter().flatten();
    loop {
        while let Some((at, fix)) = fixes.next_if(|(at, _)| *at <= end) {
            deliver(&mut core.broker);
            core.broker.begin_turn(at);
            core.take_fix(&fix, core.broker.uptime_us());
        }
        if !playback.has_frames() {
            let Some(batch) = batches.next() else { break };
            playback.load(batch?);
        }
        core.play(&mut playback, |broker, time_us| {
            // What the frame before brought is sent at that frame's time.
            deliver(broker);
            end = clock.advance(time_us);
            let is_next = fixes.peek().is_none_or(|(at, _)| end < *at);
            if is_next {
                broker.begin_turn(end);
            }
            is_next
        });
    }
    deliver(&mut core.broker);
    core.broker.flush_thinning();
    estimates.iter_mut().for_each(|estimate| estimate.finish(&mut core.broker));
    Ok((estimates, core.broker.now() - start))
}

fn report(
    mut estimate: Estimate,
    month: Duration,
    scale: f64,
    top: usize,
    out: &mut impl Write,
) -> std::io::Result<()> {
    let upkeep_mb = (estimate.upkeep_bytes as f64 * scale + estimate.standing_bytes(month) as f64) / 1e6;
    let mut rows: Vec<_> = estimate.topics.iter().map(|(topic, bytes)| (topic.clone(), bytes * scale / 1e6)).collect();
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    let others = rows.split_off(top.min(rows.len()));
    if !others.is_empty() {
        rows.push((format!("({} other topics)", others.len()), others.iter().map(|(_, mb)| mb).sum()));
    }
    rows.push(("(heartbeats and presence)".into(), upkeep_mb));

    let (uplink, total_mb) = (&estimate.settings, rows.iter().map(|(_, mb)| mb).sum::<f64>());
    writeln!(out, "\nUplink {} ({}, to {}): {total_mb:.1} MB a month", uplink.name, uplink.format, uplink.endpoint)?;
    if let Some(cap_mb) = uplink.monthly_bytes.map(|bytes| bytes as f64 / 1e6).filter(|&cap_mb| cap_mb < total_mb) {
        writeln!(out, "  Its `monthly_mb` of {cap_mb} would last {:.1} days.", DAYS_A_MONTH * cap_mb / total_mb)?;
    }
    for (topic, mb) in rows {
        writeln!(out, "  {mb:>10.1} MB  {:>5.1}%  {}", 100.0 * mb / total_mb, printable(&topic))?;
    }
    Ok(())
}
