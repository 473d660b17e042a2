//! `--from` and `--to`, which choose a part of a recording by its times.

use crate::clock::duration;
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

/// A number of seconds from here up, which is the year 2001, is a Unix time.
const LEAST_UNIX_SECONDS: u64 = 1_000_000_000;

#[derive(Clone, Default, clap::Args)]
pub struct TimeRange {
    /// Leave out what comes before this time: a span from the start, such as 90s; a span before now, such as -10m; or a UTC date, such as 2027-01-02T08:00:00
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<Bound>,
    /// Leave out what comes at or after this time, which is written as for --from
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<Bound>,
    /// The first time that was asked about.
    #[arg(skip)]
    start_us: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    AfterStart(i64),
    Unix(i64),
}

impl TimeRange {
    pub fn new(from: Option<Bound>, to: Option<Bound>) -> TimeRange {
        TimeRange { from, to, ..TimeRange::default() }
    }

    /// Fails if the range can hold nothing.
    pub fn check(&self) -> anyhow::Result<()> {
        if let (Some(Bound::AfterStart(from)), Some(Bound::AfterStart(to)))
        | (Some(Bound::Unix(from)), Some(Bound::Unix(to))) = (self.from, self.to)
        {
            anyhow::ensure!(from < to, "--from must be earlier than --to");
        }
        Ok(())
    }

    /// The range's Unix times, for a recording that can seek. `first_us` finds its first time, if that is needed.
    pub fn unix_us<E>(&mut self, first_us: impl FnOnce() -> Result<i64, E>) -> Result<(i64, i64), E> {
        if self.start_us.is_none() && [self.from, self.to].iter().any(|it| matches!(it, Some(Bound::AfterStart(_)))) {
            self.start_us = Some(first_us()?);
        }
        let place = |bound: Bound| bound.unix_us(self.start_us.unwrap_or(0));
        Ok((self.from.map_or(i64::MIN, place), self.to.map_or(i64::MAX, place)))
    }

    /// Takes each of a recording's times in turn. Spans count from the first.
    #[inline]
    pub fn contains(&mut self, time_us: i64) -> bool {
        let start_us = *self.start_us.get_or_insert(time_us);
        let place = |bound: Bound| bound.unix_us(start_us);
        self.from.is_none_or(|from| place(from) <= time_us) && self.to.is_none_or(|to| time_us < place(to))
    }
}

impl Bound {
    fn unix_us(self, start_us: i64) -> i64 {
        match self {
            Bound::AfterStart(span_us) => start_us.saturating_add(span_us),
            Bound::Unix(unix_us) => unix_us,
        }
    }
}

impl FromStr for Bound {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Bound, Self::Err> {
        let micros = |span: Duration| ((span.as_nanos() + 500) / 1000).try_into().unwrap_or(i64::MAX);
        match (date(text).or_else(|| before_now(text)), parse_span(text).ok()) {
            (Some(date), _) => Ok(Bound::Unix(micros(date))),
            (_, Some(span)) if span.as_secs() >= LEAST_UNIX_SECONDS => Ok(Bound::Unix(micros(span))),
            (_, Some(span)) => Ok(Bound::AfterStart(micros(span))),
            _ => Err("write a span such as 90s or 2m30s, a span before now such as -10m, a UTC date such as \
                      2027-01-02T08:00:00, or a Unix time"),
        }
    }
}

/// A duration, in which a bare number is seconds.
pub fn parse_span(text: &str) -> Result<Duration, humantime::DurationError> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.map_or_else(|| duration::parse(text), Ok)
}

/// The time since 1970 of `-10m`, `10m ago` or `now`.
fn before_now(text: &str) -> Option<Duration> {
    let span = if text == "now" { "0" } else { text.strip_prefix('-').or(text.strip_suffix("ago"))? };
    Some(UNIX_EPOCH.elapsed().ok()?.saturating_sub(parse_span(span.trim()).ok()?))
}

/// The time since 1970 of a date, which is in UTC unless it ends in an offset such as `+01:00`.
fn date(text: &str) -> Option<Duration> {
    let day_length = "2027-01-02".len();
    let Some(sign_at) = text.get(day_length..)?.find(['+', '-']) else { return utc_date(text) };
    let (local, offset) = text.split_at(day_length + sign_at);
    let (local, span) = (utc_date(local)?, utc_date(&format!("1970-01-01T{}", &offset[1..]))?);
    if offset.starts_with('+') { local.checked_sub(span) } else { local.checked_add(span) }
}

/// A date may leave out its seconds, its minutes too, or its whole time of day.
fn utc_date(text: &str) -> Option<Duration> {
    // After a fraction of a second, humantime takes any offset for zero.
    if !text.is_ascii() || text.contains('+') {
        return None;
    }
    ["", ":00", ":00:00", "T00:00:00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok()?.duration_since(UNIX_EPOCH).ok())
}
