//! Reading a ring, from another thread of the gateway or from another process, while it is being written.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::backlog::Batch;
use super::chunks::ChunkReader;
use super::format;
use super::segment::{self, Segment};
use super::time::{Clock, Span};
use super::writer::{OpenDisk, Shared};
use super::{Chunk, ClockId, Export, FOLDER_NAME, Select, Stretch};
use crate::clock::Date;
use crate::source::log::SEGMENT_MAGIC;
use crate::store::{Disk, Folder};

/// [`Recording::spans`] joins those that are less than this apart.
const LEAST_PAUSE_US: i64 = 10_000_000;

/// A ring's frames and notes. Its calls may wait for the disk, so they are not for the broker's thread.
#[derive(Clone)]
pub struct Recording {
    origin: Origin,
    left_out: Vec<ClockId>,
}

#[derive(Clone)]
enum Origin {
    /// A writer in this process, whose unwritten frames can be read too.
    Writer(Arc<Shared>),
    /// A folder, with its segments as they were when it was opened.
    Folder(OpenDisk, Arc<[Segment]>),
}

/// The chunks of a stretch, in the order in which they were recorded.
pub struct Reading {
    /// With the segments that are still to be read. `None` for a capture file.
    files: Option<(Box<dyn Disk>, VecDeque<Segment>)>,
    unwritten: VecDeque<Arc<Batch>>,
    chunks: ChunkReader,
    failure: Option<io::Error>,
}

impl Recording {
    /// Opens a data folder, or the recorder's folder within one. What is recorded later is not seen.
    pub fn open(folder: &Path) -> io::Result<Recording> {
        let within = folder.join(FOLDER_NAME);
        let folder = if within.try_exists()? { within } else { folder.to_owned() };
        Recording::of_disk(Arc::new(move || Box::new(Folder::new(&folder))))
    }

    pub(super) fn of_disk(open_disk: OpenDisk) -> io::Result<Recording> {
        let segments = segment::survey(&mut *open_disk())?.into_iter().map(|(segment, _)| segment).collect();
        Ok(Recording { origin: Origin::Folder(open_disk, segments), left_out: Vec::new() })
    }

    pub(super) fn of_writer(shared: Arc<Shared>) -> Recording {
        Recording { origin: Origin::Writer(shared), left_out: Vec::new() }
    }

    /// The first and last Unix time of each stretch that it holds, in the order recorded. It reads no file, so a silence
    /// within one segment does not show.
    pub fn spans(&self) -> Vec<(i64, i64)> {
        let mut spans: Vec<(i64, i64)> = Vec::new();
        for (_, Span { first_us, last_us }) in self.pieces(Stretch::ALL) {
            match spans.last_mut() {
                Some((from, to)) if (*from..to.saturating_add(LEAST_PAUSE_US)).contains(&first_us) => {
                    *to = last_us.max(*to)
                }
                _ => spans.push((first_us, last_us)),
            }
        }
        spans
    }

    /// Leaves out each misdated boot that has the same dates as something else in a stretch. Of several misdated ones,
    /// the last stays. `present` is a boot that stays in any case, with its Unix times. Returns whether any was left out.
    pub fn keep_boots_apart(&mut self, stretch: Stretch, present: Option<(ClockId, i64, i64)>) -> bool {
        let mut boots: Vec<(Clock, Span)> = Vec::new();
        for (clock, span) in self.pieces(stretch) {
            match boots.last_mut() {
                Some((last, whole)) if last.id == clock.id => *whole = whole.join(span),
                _ => boots.push((clock, span)),
            }
        }
        boots.reverse();
        boots.sort_by_key(|(clock, _)| clock.misdated);
        let present = present.map(|(id, first_us, last_us)| (id, true, Span { first_us, last_us }));
        let mut kept = Vec::from_iter(present);
        for (Clock { id, misdated, .. }, span) in boots {
            let is_present = present.is_some_and(|(present, ..)| present == id);
            if !is_present && kept.iter().any(|it| it.0 != id && (misdated || it.1) && it.2.overlaps(span)) {
                self.left_out.push(id);
            } else {
                kept.push((id, misdated, span));
            }
        }
        !self.left_out.is_empty()
    }

    /// The clock and the Unix times of each segment and unwritten batch in a stretch, in the order recorded.
    fn pieces(&self, stretch: Stretch) -> impl Iterator<Item = (Clock, Span)> {
        let Reading { files, unwritten, chunks, .. } = self.read(stretch, Select::Notes);
        let written = files.into_iter().flat_map(|(_, segments)| segments).map(|it| (it.clock, it.span));
        written.chain(unwritten.into_iter().map(|batch| (batch.clock, batch.span()))).filter_map(
            move |(clock, span)| {
                let clock = chunks.mended(clock);
                chunks.wants(clock, span).then(|| (clock, clock.unix_span(span)))
            },
        )
    }

    /// The date of a time on a [`Stretch`]'s clock, as far as that is known now. `None` if the clock is not in the ring.
    pub fn date(&self, clock: ClockId, time_us: i64) -> Option<Date> {
        let clock = self.read(Stretch::unix(0, 0), Select::Notes).chunks.clock(clock)?;
        Some(Date { unix_us: clock.unix_us(time_us), misdated: clock.misdated })
    }

    /// Reads what there is now. It opens only the segments that the stretch touches.
    pub fn read(&self, stretch: Stretch, select: Select) -> Reading {
        let (open_disk, segments, mut unwritten) = match &self.origin {
            Origin::Folder(open_disk, segments) => (open_disk, Some(Arc::clone(segments)), VecDeque::new()),
            Origin::Writer(shared) => {
                let mut state = shared.lock_when(|state| state.segments.is_some());
                (&shared.open_disk, state.segments.clone(), state.backlog.batches().clone())
            }
        };
        let failure = segments.is_none().then(|| io::Error::new(ErrorKind::TimedOut, "the disk does not answer"));
        let segments = segments.unwrap_or_default();
        let clocks = segments.iter().map(|segment| segment.clock).chain(unwritten.iter().map(|batch| batch.clock));
        let mut chunks = ChunkReader::new(stretch, select, clocks);
        if let (Some(clock), Some(oldest)) = (stretch.clock, segments.first().filter(|it| it.id.number() > 1)) {
            let is_start_deleted = oldest.clock.id == clock && stretch.from_us < oldest.span.first_us;
            chunks.gaps += u64::from(is_start_deleted || chunks.clock(clock).is_none());
        }
        unwritten.retain(|batch| !self.left_out.contains(&batch.clock.id));
        let is_wanted = |it: &&Segment| chunks.wants(it.clock, it.span) && !self.left_out.contains(&it.clock.id);
        let wanted = segments.iter().filter(is_wanted).copied().collect();
        Reading { files: Some((open_disk(), wanted)), unwritten, chunks, failure }
    }

    /// Returns once all that can be read now is synced, or the disk has failed.
    pub fn sync(&self) {
        if let Origin::Writer(shared) = &self.origin {
            shared.flush();
        }
    }

    /// The frames of a stretch as capture files of at most `part_bytes`, each of which carries `header_json`.
    pub fn export(&self, stretch: Stretch, header_json: &[u8], part_bytes: usize) -> Export {
        Export::new(self.read(stretch, Select::All), header_json, part_bytes)
    }
}

impl Reading {
    pub(super) fn of_loaded(chunks: ChunkReader) -> Reading {
        Reading { files: None, unwritten: VecDeque::new(), chunks, failure: None }
    }

    /// How many places so far lack frames, which were dropped, damaged, or deleted before they could be read.
    pub fn gaps(&self) -> u64 {
        self.chunks.gaps
    }

    fn next_chunk(&mut self) -> io::Result<Option<Chunk>> {
        self.failure.take().map_or(Ok(()), Err)?;
        loop {
            if let Some(chunk) = self.chunks.next_chunk() {
                return Ok(Some(chunk));
            }
            let Some((disk, segment)) = self.files.as_mut().and_then(|(disk, left)| Some((disk, left.pop_front()?)))
            else {
                let mut batches = std::iter::from_fn(|| self.unwritten.pop_front());
                return Ok(batches.find_map(|batch| self.chunks.chunk_of(&batch)));
            };
            let Some(contents) = segment.load(&mut **disk)? else {
                self.chunks.gaps += 1;
                continue;
            };
            let records = format::records(SEGMENT_MAGIC, segment.id, &contents.bytes)?;
            let mut records: Vec<_> = records.collect();
            // The end of a segment that is not closed may be a write that is still going on.
            records.pop_if(|last| last.is_none() && !segment.is_closed);
            self.chunks.load(records.into_iter(), Some((segment.clock, segment.span)));
        }
    }
}

impl Iterator for Reading {
    type Item = io::Result<Chunk>;

    fn next(&mut self) -> Option<io::Result<Chunk>> {
        self.next_chunk().transpose()
    }
}
