//! When a user or a token stops working.

use super::super::super::section::Parameter;
use crate::base::document::{Problem, Scalar, scalar};
use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat, Utc};
use std::fmt;

/// `None` is never.
#[derive(Clone, Copy)]
pub struct Expiry(Option<DateTime<Utc>>);

impl Scalar for Expiry {
    const FORMAT: &'static str = "expiry";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("never") {
            return Ok(Self(None));
        }
        let day = text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN).and_utc());
        let time = day.or_else(|_| text.parse::<DateTime<Utc>>()).ok().filter(|time| time.timestamp() > 0);
        time.map(|time| Self(DateTime::from_timestamp(time.timestamp(), 0))).ok_or_else(|| {
            Problem::new(format!("`{text}` is not a date"))
                .hint("write it as in `2027-06-30`, `2027-06-30T18:00:00Z` or `never`")
        })
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            None => f.write_str("never"),
            Some(time) if time.time() == NaiveTime::MIN => time.date_naive().fmt(f),
            Some(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::Secs, true)),
        }
    }
}

scalar!(Expiry);

impl Parameter for Expiry {
    fn send(&self) -> String {
        self.0.map_or(0, |time| time.timestamp()).to_string()
    }

    fn receive(stored: &str) -> Option<Self> {
        match stored.parse().ok()? {
            0 => Some(Self(None)),
            seconds => Some(Self(Some(DateTime::from_timestamp(seconds, 0)?))),
        }
    }
}
