//! A data folder or a capture file, read as a log.

use std::io;
use std::path::Path;

use anyhow::{Context, ensure};
use tracing::warn;

use crate::cli::flags::time_range::TimeRange;
use crate::clock::DISORDER_US;
use crate::recorder::{Chunk, Reading, Recording, Select, Stretch};
use crate::source::log::{Buses, Entry, Flaw, Place, Reader};

/// Reads one file or folder of a log.
pub enum AnyReader<'a> {
    Log(Reader<'a>),
    Recorded(Box<Recorded>),
}

pub struct Recorded {
    reading: Reading,
    frames: u64,
    gaps: u64,
    was_misdated: bool,
    latest_us: i64,
    went_back: bool,
}

/// Fails unless the folder holds a recording.
pub fn open_folder(path: &Path) -> anyhow::Result<Recording> {
    let name = path.display();
    let recording = Recording::open(path).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        !recording.spans().is_empty(),
        "{name} is a folder that holds no recording. A gateway records into its data folder only with [recorder] in \
         its configuration. If this is a folder of logs, name the logs in it"
    );
    Ok(recording)
}

impl<'a> AnyReader<'a> {
    pub fn of_file(mut reader: Reader<'a>) -> io::Result<AnyReader<'a>> {
        match reader.capture() {
            Some(capture) => Reading::of_capture(capture).map(AnyReader::of_reading),
            None => Ok(AnyReader::Log(reader)),
        }
    }

    /// Goes straight to the range. If this is the log's first file, the range's spans count from its first frame.
    pub fn of_folder(recording: &Recording, range: &mut TimeRange) -> io::Result<AnyReader<'a>> {
        let first_us = || {
            let first_frame = |chunk: io::Result<Chunk>| {
                chunk.map(|chunk| chunk.frames.first().map(|frame| frame.time_us)).transpose()
            };
            recording.read(Stretch::ALL, Select::All).find_map(first_frame).unwrap_or(Ok(0))
        };
        let (from_us, to_us) = range.unix_us(first_us)?;
        Ok(AnyReader::of_reading(recording.read(Stretch::unix(from_us, to_us), Select::All)))
    }

    fn of_reading(reading: Reading) -> AnyReader<'a> {
        AnyReader::Recorded(Box::new(Recorded {
            reading,
            frames: 0,
            gaps: 0,
            was_misdated: false,
            latest_us: i64::MIN,
            went_back: false,
        }))
    }

    /// As [`Reader::read`].
    pub fn read(
        &mut self,
        buses: &mut Buses,
        entries: &mut Vec<Entry>,
        unix_now_us: impl FnOnce() -> i64,
    ) -> io::Result<bool> {
        match self {
            AnyReader::Log(reader) => reader.read(buses, entries, unix_now_us),
            AnyReader::Recorded(recorded) => recorded.read(buses, entries),
        }
    }

    /// Reads on only to learn the buses. A recording also names those that were silent, so that a stretch in which just
    /// one of them speaks is not taken for a log of one bus. False when the file is over.
    pub fn read_buses(&mut self, buses: &mut Buses) -> io::Result<bool> {
        let AnyReader::Recorded(recorded) = self else { return self.read(buses, &mut Vec::new(), || 0) };
        let Some(chunk) = recorded.reading.next().transpose()? else { return Ok(false) };
        chunk.buses.iter().filter(|name| !name.is_empty()).for_each(|name| _ = buses.recorded(name));
        Ok(true)
    }
}

impl Recorded {
    fn read(&mut self, buses: &mut Buses, entries: &mut Vec<Entry>) -> io::Result<bool> {
        let chunk = self.reading.next().transpose()?;
        let place = Place::AfterFrames(self.frames);
        let gaps = std::mem::replace(&mut self.gaps, self.reading.gaps())..self.gaps;
        entries.extend(gaps.map(|_| Entry::Flaw(place, Flaw::RecordingGap)));
        let Some(chunk) = chunk else { return Ok(false) };
        if chunk.misdated && !std::mem::replace(&mut self.was_misdated, true) {
            warn!("some frames were recorded while the clock was not set, so their dates are wrong");
        }
        if let (Some(first), Some(last)) = (chunk.frames.first(), chunk.frames.last())
            && first.time_us < std::mem::replace(&mut self.latest_us, last.time_us).saturating_sub(DISORDER_US)
            && !std::mem::replace(&mut self.went_back, true)
        {
            warn!("the recording goes back in time, as after a log was replayed into it twice or the clock was wrong");
        }
        let mut numbers = vec![None; chunk.buses.len()];
        entries.extend(chunk.frames.iter().map(|raw| {
            let at = usize::from(raw.bus);
            let bus = *numbers[at].get_or_insert_with(|| buses.recorded(&chunk.buses[at]));
            let entry = bus.and_then(|bus| Entry::of_raw(raw, bus).ok_or(Flaw::Damaged));
            entry.unwrap_or_else(|flaw| Entry::Flaw(place, flaw))
        }));
        self.frames += chunk.frames.len() as u64;
        Ok(true)
    }
}
