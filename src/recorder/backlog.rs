//! The frames and notes that are not yet in the ring, in order, and within a bound on memory.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Note;
use super::time::{Clock, Span};
use crate::frame::raw::RawFrame;
use crate::limits::recorder::{BATCH_BYTES, MAX_UNWRITTEN_BYTES};

/// Frames and notes with one clock and one list of buses.
#[derive(Default)]
pub struct Batch {
    pub clock: Clock,
    pub buses: Arc<[String]>,
    pub frames: Vec<RawFrame>,
    pub notes: Vec<(i64, Note)>,
    /// When frames were lost, if any were.
    pub lost: Option<Span>,
    memory_bytes: usize,
}

impl Batch {
    pub fn new(clock: Clock, buses: Arc<[String]>) -> Batch {
        Batch { clock, buses, ..Batch::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty() && self.notes.is_empty() && self.lost.is_none()
    }

    pub fn frames_span(&self) -> Span {
        Span::of(self.frames.iter().map(|frame| frame.time_us))
    }

    pub fn span(&self) -> Span {
        let notes = Span::of(self.notes.iter().map(|(time_us, _)| *time_us));
        self.frames_span().join(notes).join(self.lost.unwrap_or(Span::EMPTY))
    }

    pub fn add_lost(&mut self, span: Span) {
        self.lost = Some(self.lost.map_or(span, |lost| lost.join(span)));
    }

    fn is_like(&self, other: &Batch) -> bool {
        self.clock == other.clock && Arc::ptr_eq(&self.buses, &other.buses)
    }
}

#[derive(Default)]
pub struct Backlog {
    /// These no longer change, so the writer and readers can use them without a lock.
    sealed: VecDeque<Arc<Batch>>,
    /// How many of the oldest the writer is working on.
    writing: usize,
    open: Batch,
    memory_bytes: usize,
}

impl Backlog {
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Moves a batch's frames and notes here, and leaves it empty for reuse.
    pub fn add(&mut self, new: &mut Batch) {
        if !self.open.is_like(new) || self.open.memory_bytes >= BATCH_BYTES {
            self.seal();
            self.open = Batch::new(new.clock, Arc::clone(&new.buses));
        }
        let notes_bytes: usize = new.notes.iter().map(|(_, note)| note.memory_bytes()).sum();
        let bytes = size_of_val(&new.frames[..]) + notes_bytes;
        self.memory_bytes += bytes;
        self.open.memory_bytes += bytes;
        self.open.frames.append(&mut new.frames);
        self.open.notes.append(&mut new.notes);
        new.lost.take().into_iter().for_each(|span| self.open.add_lost(span));
    }

    /// Tells readers and the ring how a clock stands now.
    pub fn add_clock(&mut self, clock: Clock) {
        self.seal();
        self.sealed.push_back(Arc::new(Batch::new(clock, Arc::default())));
    }

    /// Takes out the oldest batch that can still be held back, if there are too many. It leaves a mark in its place.
    pub fn drop_excess(&mut self) -> Option<Arc<Batch>> {
        if self.memory_bytes <= MAX_UNWRITTEN_BYTES {
            return None;
        }
        let oldest = (self.writing..self.sealed.len()).find(|&at| self.sealed[at].memory_bytes > 0)?;
        let dropped = Arc::clone(&self.sealed[oldest]);
        self.memory_bytes -= dropped.memory_bytes;
        let mut mark = Batch { lost: Some(dropped.span()), ..Batch::new(dropped.clock, Arc::clone(&dropped.buses)) };
        // It joins the mark before it, so that a failure of any length leaves only one.
        let before = (self.writing..oldest).next_back().filter(|&at| self.sealed[at].clock == mark.clock);
        before.and_then(|at| self.sealed[at].lost).into_iter().for_each(|span| mark.add_lost(span));
        self.sealed[oldest] = Arc::new(mark);
        before.and_then(|at| self.sealed.remove(at));
        Some(dropped)
    }

    /// All that it holds, oldest first.
    pub fn batches(&mut self) -> &VecDeque<Arc<Batch>> {
        self.seal();
        &self.sealed
    }

    pub fn holds(&self, batch: &Arc<Batch>) -> bool {
        self.sealed.iter().any(|held| Arc::ptr_eq(held, batch))
    }

    /// The oldest batches that can share a write: at least one, if there is any that is sealed.
    pub fn begin_write(&mut self, most_bytes: usize) -> Vec<Arc<Batch>> {
        let mut bytes = 0;
        let fits = |(at, batch): &(usize, &Arc<Batch>)| {
            bytes += batch.memory_bytes;
            *at == 0 || bytes <= most_bytes && batch.is_like(&self.sealed[0])
        };
        let batches: Vec<_> = self.sealed.iter().enumerate().take_while(fits).map(|(_, it)| Arc::clone(it)).collect();
        self.writing = batches.len();
        batches
    }

    pub fn end_write(&mut self, is_written: bool) {
        let count = std::mem::take(&mut self.writing);
        if is_written {
            self.sealed.drain(..count).for_each(|batch| self.memory_bytes -= batch.memory_bytes);
        }
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            let next = Batch::new(self.open.clock, Arc::clone(&self.open.buses));
            self.sealed.push_back(Arc::new(std::mem::replace(&mut self.open, next)));
        }
    }
}
