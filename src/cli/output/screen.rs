//! Text for people: a message as a row, and rows that update in place.

use std::borrow::Cow;
use std::io::{self, Write};

use console::Term;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Replaces control characters, so that text from a DBC file or a client cannot send commands to the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) { text.replace(char::is_control, "\u{fffd}").into() } else { text.into() }
}

/// A sample's JSON body. Numbers stay text, so that they stay exact.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reading<'a> {
    pub ts: &'a RawValue,
    #[serde(borrow)]
    value: &'a RawValue,
    label: Option<Cow<'a, str>>,
    unit: Option<Cow<'a, str>>,
    quality: Option<&'a str>,
    statistic: Option<&'a str>,
    clock: Option<&'a str>,
    bus: Cow<'a, str>,
    source: Option<u8>,
}

impl Reading<'_> {
    /// Such as `231.5 kPa` or `3 Drive (stale)`.
    pub fn value(&self) -> String {
        let number = Some(self.value.get()).filter(|&value| value != "null");
        let words = [self.statistic, number, self.unit.as_deref().filter(|_| number.is_some()), self.label.as_deref()];
        let notes =
            [self.quality.map(|quality| quality.replace('_', " ")), self.clock.map(|clock| format!("clock {clock}"))];
        let words = words
            .into_iter()
            .flatten()
            .map(str::to_owned)
            .chain(notes.into_iter().flatten().map(|note| format!("({note})")));
        words.collect::<Vec<_>>().join(" ")
    }

    /// Such as `can0` or `can1 source 3`.
    pub fn origin(&self) -> String {
        self.source.map_or_else(|| self.bus.to_string(), |source| format!("{} source {source}", self.bus))
    }
}

/// Draws rows on standard output, overwriting the rows that it drew before.
#[derive(Default)]
pub struct Screen {
    drawn_rows: usize,
}

impl Screen {
    /// Cuts the rows to the terminal's size, since what scrolls away cannot be drawn over.
    pub fn draw(&mut self, rows: &[String]) -> io::Result<()> {
        let (height, width) = Term::stdout().size();
        let room = usize::from(height).saturating_sub(1).max(2);
        let more = (rows.len() > room).then(|| format!("… and {} more", rows.len() - room + 1));
        let shown: Vec<_> = rows.iter().take(room - usize::from(more.is_some())).chain(&more).collect();
        let mut text = "\x1b[A".repeat(std::mem::replace(&mut self.drawn_rows, shown.len()));
        for row in shown {
            text += &format!(
                "\r{}\x1b[K\n",
                console::truncate_str(&printable(row), usize::from(width).saturating_sub(1), "…")
            );
        }
        write!(io::stdout(), "{text}\x1b[J")?;
        io::stdout().flush()
    }
}
