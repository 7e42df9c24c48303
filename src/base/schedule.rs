//! Crontab lines with their ordinary meaning.
//!
//! The `cron` crate wants seconds, numbers weekdays from 1, requires both day fields to match, and stumbles when
//! clocks change. This module gives it only what it gets right.

use crate::base::document::{Problem, Scalar, scalar};
use chrono::{DateTime, Duration, NaiveDateTime, TimeZone as _, Timelike, Utc};
use chrono_tz::Tz;
use cron::Schedule;
use std::collections::BTreeSet;
use std::fmt;

#[derive(Clone, Copy, Debug, Default)]
pub struct TimeZone(Tz);

impl Scalar for TimeZone {
    const FORMAT: &'static str = "time-zone";

    fn parse(text: &str) -> Result<Self, Problem> {
        let known = chrono_tz::TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(text.trim()));
        known
            .copied()
            .map(Self)
            .ok_or_else(|| Problem::new(format!("`{text}` is not a time zone")).hint("write it as in `Europe/Berlin`"))
    }
}

impl fmt::Display for TimeZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}

#[derive(Clone, Debug)]
pub struct Crontab {
    line: String,
    /// Two when both day fields are given, since then either may match.
    schedules: Vec<Schedule>,
    /// A line with a wildcard minute or hour follows real time when clocks change; a fixed time fires once.
    repeats: bool,
}

impl Scalar for Crontab {
    const FORMAT: &'static str = "crontab";

    fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |why: &str| Problem::new(format!("`{text}` is not a crontab line")).hint(why);
        let usage = "write minute, hour, day of month, month and weekday, as in `*/5 * * * *`";
        let line = match text.trim() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            line => line,
        };
        let [minute, hour, day, month, weekday] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(invalid(usage));
        };
        let weekdays = weekdays(weekday).ok_or_else(|| invalid("weekdays are 0 to 7 or SUN to SAT"))?;
        let either_day = !day.starts_with('*') && !weekday.starts_with('*');
        let days = if either_day { vec![(day, "*"), ("*", &weekdays)] } else { vec![(day, weekdays.as_str())] };
        let schedules =
            days.iter().map(|(day, weekdays)| format!("0 {minute} {hour} {day} {month} {weekdays}").parse());
        let crontab = Self {
            line: text.trim().to_owned(),
            schedules: schedules.collect::<Result<_, _>>().map_err(|_| invalid(usage))?,
            repeats: minute.starts_with('*') || hour.starts_with('*'),
        };
        if crontab.next_wall_time(DateTime::UNIX_EPOCH.naive_utc()).is_none() {
            return Err(invalid("this schedule never comes due, since that month has no such day"));
        }
        Ok(crontab)
    }
}

/// The weekday field as the `cron` crate numbers it.
fn weekdays(field: &str) -> Option<String> {
    let day = |word: &str| {
        let named =
            ["sun", "mon", "tue", "wed", "thu", "fri", "sat"].iter().position(|name| name.eq_ignore_ascii_case(word));
        named.or_else(|| word.parse().ok().filter(|number| *number <= 7))
    };
    let mut days = BTreeSet::new();
    for item in field.split(',') {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (0, 7),
            Some((first, last)) => (day(first)?, day(last)?),
            None => (day(range)?, if item.contains('/') { 7 } else { day(range)? }),
        };
        let last = if last == 0 && first > 0 { 7 } else { last };
        let step = step.parse().ok().filter(|step| *step > 0 && first <= last)?;
        days.extend((first..=last).step_by(step).map(|number| (number % 7 + 1).to_string()));
    }
    Some(days.into_iter().collect::<Vec<_>>().join(","))
}

impl Crontab {
    /// The first time that it fires strictly after `now`.
    pub fn next_after(&self, now: DateTime<Utc>, TimeZone(zone): TimeZone) -> Option<DateTime<Utc>> {
        let minutes = |count| Duration::minutes(count);
        if self.repeats {
            // Real minutes for longer than any change of the clocks, so that a repeated hour fires again.
            let start = now.with_second(0)?.with_nanosecond(0)?;
            let matches = |time: &DateTime<Utc>| {
                self.schedules
                    .iter()
                    .any(|schedule| schedule.includes(time.with_timezone(&zone).naive_local().and_utc()))
            };
            if let Some(soon) = (1..=26 * 60).map(|count| start + minutes(count)).find(matches) {
                return Some(soon);
            }
        }
        let mut wall = now.with_timezone(&zone).naive_local();
        loop {
            wall = self.next_wall_time(wall)?;
            let first_valid =
                (0..=26 * 60).find_map(|count| zone.from_local_datetime(&(wall + minutes(count))).earliest())?;
            if first_valid > now {
                return Some(first_valid.to_utc());
            }
        }
    }

    fn next_wall_time(&self, after: NaiveDateTime) -> Option<NaiveDateTime> {
        self.schedules
            .iter()
            .filter_map(|schedule| schedule.after(&after.and_utc()).next())
            .min()
            .map(|time| time.naive_utc())
    }
}

impl fmt::Display for Crontab {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

scalar!(TimeZone, Crontab);

#[cfg(test)]
mod tests {
    use super::*;

    fn next(line: &str, zone: &str, now: &str) -> String {
        let next = Crontab::parse(line).unwrap().next_after(now.parse().unwrap(), TimeZone::parse(zone).unwrap());
        next.unwrap().format("%a %F %R").to_string()
    }

    #[test]
    fn weekdays_count_as_in_a_crontab() {
        let friday_noon = "2026-12-25T12:00:00Z";
        assert_eq!(next("0 3 * * 1-5", "UTC", friday_noon), "Mon 2026-12-28 03:00");
        assert_eq!(next("0 3 * * SAT-SUN", "UTC", friday_noon), "Sat 2026-12-26 03:00");
        for sunday in ["0", "7", "sun"] {
            assert_eq!(next(&format!("0 3 * * {sunday}"), "UTC", friday_noon), "Sun 2026-12-27 03:00");
        }
    }

    #[test]
    fn either_day_field_may_match() {
        assert_eq!(next("0 3 1 * MON", "UTC", "2026-12-25T12:00:00Z"), "Mon 2026-12-28 03:00");
        assert_eq!(next("0 3 1 * MON", "UTC", "2026-12-29T12:00:00Z"), "Fri 2027-01-01 03:00");
    }

    #[test]
    fn a_fixed_time_fires_once_when_clocks_change() {
        assert_eq!(next("30 2 * * *", "Europe/Berlin", "2026-03-28T12:00:00Z"), "Sun 2026-03-29 01:00");
        assert_eq!(next("30 2 * * *", "Europe/Berlin", "2026-10-24T12:00:00Z"), "Sun 2026-10-25 00:30");
        assert_eq!(next("30 2 * * *", "Europe/Berlin", "2026-10-25T01:10:00Z"), "Mon 2026-10-26 01:30");
    }

    #[test]
    fn a_wildcard_keeps_firing_through_the_repeated_hour() {
        assert_eq!(next("*/30 * * * *", "Europe/Berlin", "2026-10-25T00:45:00Z"), "Sun 2026-10-25 01:00");
    }

    #[test]
    fn lines_that_are_wrong_or_never_fire_are_refused() {
        for line in
            ["* * * *", "0 * * * * *", "@reboot", "0 3 30 2 *", "61 * * * *", "* * * * 8", "* * * * */0", "*/0 * * * *"]
        {
            assert!(Crontab::parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn a_fuzzed_line_that_is_taken_fires_again() {
        let now = "2026-03-29T00:30:00Z".parse().unwrap();
        let zone = TimeZone::parse("Europe/Berlin").unwrap();
        crate::base::fuzz::text(600, &["*/5 2 1,15 jan-mar MON-fri", "30 2 * * 0,6/2", "@daily"], |text| {
            let Ok(crontab) = Crontab::parse(text) else { return false };
            assert!(crontab.next_after(now, zone).is_some_and(|next| next > now));
            true
        });
    }
}
