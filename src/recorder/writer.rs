//! The thread that packs frames and waits on the disk, and the state that it shares with the others.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::backlog::Backlog;
use super::ring::{Quotas, Ring};
use super::segment::Segment;
use crate::limits::recorder::{MAX_DISK_WAIT, WRITE_THRESHOLD_BYTES};
use crate::store::{Disk, FIRST_RETRY, LONGEST_RETRY};

/// Gives the writer, and each reader, a way of its own to the ring's folder.
pub type OpenDisk = Arc<dyn Fn() -> Box<dyn Disk> + Send + Sync>;

pub struct Shared {
    pub open_disk: OpenDisk,
    state: Mutex<State>,
    changed: Condvar,
}

pub struct State {
    pub backlog: Backlog,
    /// The ring as of the last write. `None` until the writer has looked at the folder.
    pub segments: Option<Arc<[Segment]>>,
    pub quotas: Quotas,
    pub given_up_bytes: u64,
    /// When the writer is next to write. Nothing wakes it while this is `None`.
    due: Option<Instant>,
    writing_since: Option<Instant>,
    failure: Option<String>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    NoThreadYet,
    Running,
    Stopping,
    Stopped,
}

impl State {
    /// Why the disk takes no writes at present.
    pub fn failure(&self) -> Option<String> {
        self.failure.clone().or_else(|| self.is_frozen().then(|| "it does not answer".to_owned()))
    }

    fn is_frozen(&self) -> bool {
        self.writing_since.is_some_and(|since| since.elapsed() > MAX_DISK_WAIT)
    }

    pub fn has_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }
}

impl Shared {
    pub fn new(open_disk: OpenDisk, quotas: Quotas, segments: Option<Arc<[Segment]>>) -> Arc<Shared> {
        let (backlog, phase) = (Backlog::default(), Phase::NoThreadYet);
        let state = State {
            backlog,
            segments,
            quotas,
            given_up_bytes: 0,
            due: None,
            writing_since: None,
            failure: None,
            phase,
        };
        Arc::new(Shared { open_disk, state: Mutex::new(state), changed: Condvar::new() })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks once `is_ready`, unless the writer is stuck on the disk or has no thread.
    pub fn lock_when(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        while !is_ready(&state) && !state.is_frozen() && matches!(state.phase, Phase::Running | Phase::Stopping) {
            state = self.changed.wait_timeout(state, MAX_DISK_WAIT / 10).unwrap_or_else(PoisonError::into_inner).0;
        }
        state
    }

    /// Has the backlog written after `delay`, unless a write is planned already and the delay is not zero.
    pub fn write_within(self: &Arc<Shared>, state: &mut State, delay: Duration) {
        if state.due.is_some() && (!delay.is_zero() || state.failure.is_some()) {
            return;
        }
        let due = Instant::now() + delay;
        if state.due.is_some_and(|planned| planned <= due) {
            return;
        }
        state.due = Some(due);
        self.changed.notify_all();
        if state.phase == Phase::NoThreadYet {
            let shared = Arc::clone(self);
            match std::thread::Builder::new().name("recorder".into()).spawn(move || shared.run()) {
                Ok(_) => state.phase = Phase::Running,
                Err(error) => (state.failure, state.due) = (Some(format!("no thread can start: {error}")), None),
            }
        }
    }

    /// Has the backlog written now, and waits for that, unless the disk fails.
    pub fn flush(self: &Arc<Shared>) {
        let mut state = self.lock();
        let Some(newest) = state.backlog.batches().back().cloned() else { return };
        self.write_within(&mut state, Duration::ZERO);
        drop(state);
        drop(self.lock_when(|state| !state.backlog.holds(&newest) || state.failure.is_some()));
    }

    /// The writer tries once more to write the backlog, and ends.
    pub fn begin_stop(&self) {
        let mut state = self.lock();
        state.phase = if state.phase == Phase::Running { Phase::Stopping } else { Phase::Stopped };
        self.changed.notify_all();
    }

    fn run(&self) {
        let quotas = self.lock().quotas;
        let (mut ring, mut pause) = (Ring::new((self.open_disk)(), quotas), FIRST_RETRY);
        loop {
            let is_last = self.wait_until_due();
            let failure = self.write_backlog(&mut ring).err().map(|error| error.to_string());
            if is_last {
                self.lock().writing_since = Some(Instant::now());
                // A segment that stays open is closed by the next start.
                ring.close().ok();
                break;
            }
            let mut state = self.lock();
            if failure.is_some() {
                state.due = Some(Instant::now() + pause);
            }
            pause = if failure.is_some() { (pause * 2).min(LONGEST_RETRY) } else { FIRST_RETRY };
            let before = std::mem::replace(&mut state.failure, failure.clone());
            drop(state);
            match (before, failure) {
                (None, Some(why)) => tracing::warn!("the recorder's disk takes no writes: {why}; trying again"),
                (Some(_), None) => tracing::info!("the recorder's disk takes writes again"),
                _ => {}
            }
        }
        drop(ring);
        self.lock().phase = Phase::Stopped;
        self.changed.notify_all();
    }

    /// True if the write that is due is the last.
    fn wait_until_due(&self) -> bool {
        let mut state = self.lock();
        while state.phase != Phase::Stopping {
            let delay = state.due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            if delay.is_zero() {
                break;
            }
            state = self.changed.wait_timeout(state, delay).unwrap_or_else(PoisonError::into_inner).0;
        }
        state.due = None;
        state.phase == Phase::Stopping
    }

    /// Writes what the backlog holds now. What comes meanwhile has a deadline of its own.
    fn write_backlog(&self, ring: &mut Ring) -> io::Result<()> {
        let mut left = self.lock().backlog.batches().len();
        loop {
            let mut state = self.lock();
            (ring.quotas, state.writing_since) = (state.quotas, Some(Instant::now()));
            // Even frames that do not pack at all must fit a small quota.
            let most_bytes = (ring.quotas.own_bytes / 4).min(2 * WRITE_THRESHOLD_BYTES as u64) as usize;
            let batches = state.backlog.begin_write(most_bytes);
            drop(state);

            let outcome = ring.write(&batches);
            let segments = ring.segments();

            let mut state = self.lock();
            state.backlog.end_write(outcome.is_ok());
            (state.writing_since, state.given_up_bytes) = (None, ring.given_up_bytes);
            state.segments = Some(segments);
            self.changed.notify_all();
            left = left.saturating_sub(batches.len().max(1));
            if left == 0 || outcome.is_err() || batches.is_empty() {
                return outcome;
            }
        }
    }
}
