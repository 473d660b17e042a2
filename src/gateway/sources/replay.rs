//! A log, played at its own pace or a multiple of it. It waits rather than lose a subscriber's sample, or a
//! frame for the recorder.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;

use super::{FRAMES_PER_TURN, Intake, Source};
use crate::clock::{DISORDER_US, Timebase};
use crate::frame::raw::RawFrame;
use crate::gateway::captures;
use crate::local::{Core, Wakeup};
use crate::pipeline::Playback;
use crate::recorder::Recorder;
use crate::signals::BusId;
use crate::source::log::{Batch, Entry};
use crate::source::{Pacer, Speed};

/// A turn also ends once its frames have put this many samples into queues. With more, the replay runs ahead of
/// hundreds of subscribers, whose queues then all grow in the same turn.
const SAMPLES_PER_TURN: u64 = 2048;

/// How often a replay that has ended looks whether it has been delivered.
const DELIVERY_POLL: Duration = Duration::from_millis(20);

/// How often it looks whether the recorder has caught up. It also waits for captures, whose frames it would push out.
const RECORDER_POLL: Duration = Duration::from_millis(2);

/// How late a pipe's frames may be for a capture.
const PIPE_PATIENCE: Duration = Duration::from_secs(1);

/// Some of a log.
pub struct ReplayBatch {
    pub decoded: Batch,
    /// The same frames with their flags, and the error frames between them.
    pub entries: Vec<Entry>,
}

pub struct Replay {
    /// From the thread that reads the log.
    pub batches: mpsc::Receiver<ReplayBatch>,
    pub speed: Speed,
    /// It starts once there are this many.
    pub consumers: usize,
    /// Is told once the subscribers and uplinks have taken the whole log.
    pub delivered: Option<oneshot::Sender<()>>,
}

/// Why a turn ended.
enum Pause {
    LetOthersRun,
    UntilRoom,
    UntilDue(Duration),
}

impl Source for Replay {
    async fn run(mut self, intake: Intake) {
        let (wakeup, start, mut pacer) = (Wakeup::default(), Instant::now(), Pacer::new(self.speed));
        intake.core.turn(|core| {
            core.broker.begin_replay(self.consumers, wakeup.waker());
            core.recorder.begin_replay();
        });
        let (mut playback, mut played, mut buses) = (Playback::default(), 0, Vec::new());
        while let Some(ReplayBatch { decoded, entries }) = self.next_batch(&intake).await {
            played += decoded.frames.len();
            let (mut new_buses, mut unrecorded) = (decoded.buses[buses.len()..].to_vec(), &entries[..]);
            let has_error_frames = entries.len() > decoded.frames.len();
            playback.load(decoded);
            while intake.core.turn(|core| core.recorder.is_behind() || core.captures.next_ended().is_some()) {
                tokio::time::sleep(RECORDER_POLL).await;
            }
            while !unrecorded.is_empty() {
                let pause = intake.turn(|core| {
                    let (frames, pause) = play_turn(core, &mut playback, &mut pacer, start);
                    buses.extend(new_buses.drain(..).map(|name| core.bus(&name)));
                    let count = if has_error_frames { entries_before(unrecorded, frames) } else { frames };
                    record(&mut core.recorder, unrecorded.split_off(..count).unwrap_or_default(), &buses);
                    pause
                });
                match pause {
                    Pause::LetOthersRun => yield_now().await,
                    Pause::UntilRoom => wakeup.wait().await,
                    Pause::UntilDue(delay) => tokio::time::sleep(delay).await,
                }
            }
        }
        intake.core.turn(|core| core.pipeline.finish_dbc_check());
        intake.core.turn(|core| core.broker.flush_thinning());
        intake.core.turn(Core::end_captures);
        captures::published(&intake.core).await;
        tracing::info!("the replay has ended after {played} frames");
        if let Some(delivered) = self.delivered {
            while intake.core.is_any_sending() || !intake.core.turn(|core| is_delivered(core)) {
                tokio::time::sleep(DELIVERY_POLL).await;
            }
            delivered.send(()).ok();
        }
    }
}

impl Replay {
    /// A log that comes through a pipe may pause, and its time with it. Real time then ends the open captures.
    async fn next_batch(&mut self, intake: &Intake) -> Option<ReplayBatch> {
        if let Some(left) = intake.core.turn(|core| core.captures.log_time_left()) {
            match tokio::time::timeout(left + PIPE_PATIENCE, self.batches.recv()).await {
                Ok(batch) => return batch,
                Err(_) => intake.core.turn(Core::end_captures),
            }
        }
        self.batches.recv().await
    }
}

fn is_delivered(Core { broker, health, .. }: &Core) -> bool {
    let mut uplink_queues = health.uplinks.values().flat_map(|uplink| &uplink.queues);
    broker.replay_is_delivered() && uplink_queues.all(|queue| broker.depth_of(queue) == 0)
}

/// Also returns how many frames it has played.
fn play_turn(core: &mut Core, playback: &mut Playback, pacer: &mut Pacer, start: Instant) -> (usize, Pause) {
    let (mut frames, most_samples, mut pause) = (0, core.broker.samples_offered() + SAMPLES_PER_TURN, None);
    let mut last_us = i64::MIN;
    core.play(playback, |broker, time_us| {
        // The recorder gets a turn's frames at its end, and must have them before the log steps back in time.
        let steps_back = time_us < std::mem::replace(&mut last_us, time_us).saturating_sub(DISORDER_US);
        pause = if steps_back || frames >= FRAMES_PER_TURN || broker.samples_offered() >= most_samples {
            Some(Pause::LetOthersRun)
        } else if !broker.replay_may_go_on() {
            Some(Pause::UntilRoom)
        } else {
            Some(pacer.delay(time_us, || start.elapsed())).filter(|delay| !delay.is_zero()).map(Pause::UntilDue)
        };
        frames += usize::from(pause.is_none());
        pause.is_none()
    });
    (frames, pause.unwrap_or(Pause::LetOthersRun))
}

/// How many entries come before the frame with this number, since error frames lie between the others.
fn entries_before(entries: &[Entry], frame: usize) -> usize {
    let mut places = entries.iter().enumerate().filter(|(_, entry)| matches!(entry, Entry::Frame(..)));
    places.nth(frame).map_or(entries.len(), |(at, _)| at)
}

fn record(recorder: &mut Recorder, entries: &[Entry], buses: &[Option<BusId>]) {
    if !recorder.is_on() {
        return;
    }
    for raw in entries.iter().filter_map(|entry| entry.to_raw()) {
        if let Some(Some(bus)) = buses.get(usize::from(raw.bus)) {
            recorder.take_frame(RawFrame { bus: bus.index() as u8, ..raw }, Timebase::UNIX);
        }
    }
}
