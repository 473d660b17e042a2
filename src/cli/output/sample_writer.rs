//! Writes what `decode` gives, in the format that was asked for.

use std::io::{self, Write};
use std::time::Duration;

use foldhash::HashSet;
use tracing::warn;

use super::Format;
use super::destination::Destination;
use crate::clock::Date;
use crate::message::line::write_line;
use crate::message::{Event, Sample};
use crate::signals::{Dictionary, LastTime};
use crate::table::{self, Columns, Table, WideTable};

/// Small enough to stay in the processor's cache.
const WRITE_BYTES: usize = 60 << 10;

/// A sink cannot fail, so a fault of the output is kept until [`SampleWriter::flush`] is called.
pub struct SampleWriter {
    layout: Layout,
    /// JSON that is yet to be written.
    lines: Vec<u8>,
    last_time: LastTime,
    failure: Option<io::Error>,
    events_left_out: HashSet<String>,
}

enum Layout {
    Lines(table::Output),
    Rows(Box<dyn Table>),
    Wide(Box<WideTable>),
}

impl SampleWriter {
    /// With an `interval` it is CSV with a column for each series.
    pub fn new(destination: &Destination, format: Format, interval: Option<Duration>) -> io::Result<SampleWriter> {
        let out = destination.writer()?;
        let layout = match (interval, format) {
            (Some(interval), _) => Layout::Wide(WideTable::new(out, interval, destination.scratch_file()?).into()),
            (None, format) => match format.table(destination.writer()?, Columns::OfLog)? {
                Some(table) => Layout::Rows(table),
                None => Layout::Lines(out),
            },
        };
        let (lines, last_time, events_left_out) = Default::default();
        Ok(SampleWriter { layout, lines, last_time, failure: None, events_left_out })
    }

    /// Only a table that carries values forward needs to hear of a signal that falls silent.
    pub fn wants_stale(&self) -> bool {
        matches!(self.layout, Layout::Wide(_))
    }

    /// Takes the next frame's time. False if [`SampleWriter::flush`] must be called before that frame.
    #[inline]
    pub fn reach(&mut self, time_us: i64) -> bool {
        if let Layout::Wide(table) = &mut self.layout
            && let Err(error) = table.reach(time_us)
        {
            self.failure.get_or_insert(error);
        }
        self.lines.len() < WRITE_BYTES && self.failure.is_none()
    }

    #[inline(always)]
    pub fn write_sample(&mut self, dictionary: &Dictionary, sample: &Sample, date: Date) {
        match &mut self.layout {
            Layout::Lines(_) => dictionary.write_next_json_line(sample, date, &mut self.last_time, &mut self.lines),
            Layout::Rows(table) => {
                if let Err(error) = table.push_sample(dictionary.get(sample.signal), sample, date) {
                    self.failure.get_or_insert(error);
                }
            }
            Layout::Wide(table) => table.set(dictionary.get(sample.signal), sample),
        }
    }

    pub fn write_event(&mut self, event: &Event) {
        if let Layout::Lines(_) = self.layout {
            // Writing to a `Vec` cannot fail.
            _ = write_line(&[("topic", &event.topic)], &event.json, &mut self.lines);
        } else if self.events_left_out.insert(event.topic.to_string()) {
            warn!("{} is left out, since a table holds only samples; --format json gives events too", event.topic);
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        match &mut self.layout {
            Layout::Lines(out) => out.write_all(&self.lines).map(|()| self.lines.clear()),
            Layout::Rows(table) => table.flush(),
            Layout::Wide(_) => Ok(()),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        match self.layout {
            Layout::Lines(_) => Ok(()),
            Layout::Rows(table) => table.finish(),
            Layout::Wide(table) => table.finish(),
        }
    }
}
