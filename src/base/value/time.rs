//! Lengths of time.

use crate::base::document::{Problem, Scalar, scalar};
use std::fmt;
use std::time::Duration;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// humantime panics where a sum passes 2^64 seconds, which no text within these limits can.
const MAX_DIGITS: usize = 11;
const MAX_LENGTH: usize = 64;

fn duration(text: &str) -> Option<Duration> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace());
    let is_short = |number: &str| number.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS;
    if text.trim().len() > MAX_LENGTH || !numbers.all(is_short) {
        return None;
    }
    // In lower case, since to humantime `5M` is five months.
    humantime::parse_duration(&text.to_ascii_lowercase()).ok()
}

/// A length of time with a unit, such as `30s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval(pub Duration);

impl Interval {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl From<Interval> for Duration {
    fn from(interval: Interval) -> Self {
        interval.0
    }
}

impl Scalar for Interval {
    const FORMAT: &'static str = "interval";

    fn parse(text: &str) -> Result<Self, Problem> {
        match duration(text) {
            Some(duration) if !duration.is_zero() && duration <= YEAR => Ok(Self(duration)),
            _ => Err(Problem::new(format!("`{text}` is not a length of time between 1ms and a year"))
                .hint("write a number and a unit, as in `500ms`, `30s`, `10m` or `1h`")),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// An [`Interval`] that may be none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause(pub Duration);

impl Scalar for Pause {
    const FORMAT: &'static str = "pause";

    fn parse(text: &str) -> Result<Self, Problem> {
        if text.trim() == "0" || duration(text).is_some_and(|time| time.is_zero()) {
            return Ok(Self(Duration::ZERO));
        }
        Interval::parse(text).map(|interval| Self(interval.0))
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Interval(self.0).fmt(f)
    }
}

/// A DNS time in seconds, which may be written with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ttl(pub u32);

impl Scalar for Ttl {
    const FORMAT: &'static str = "ttl";
    const NUMERIC: bool = true;

    fn parse(text: &str) -> Result<Self, Problem> {
        let with_unit = || duration(text).filter(|time| time.subsec_nanos() == 0).map(|time| time.as_secs());
        let seconds = text.trim().parse::<u64>().ok().or_else(with_unit);
        seconds.filter(|seconds| *seconds <= i32::MAX as u64).map(|seconds| Self(seconds as u32)).ok_or_else(|| {
            Problem::new(format!("`{text}` is not a time to live"))
                .hint("write whole seconds up to 2147483647, or a unit, as in `5m`, `1h` or `1d`")
        })
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(Interval, Pause, Ttl);
