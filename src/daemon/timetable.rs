//! When the daemon surveys the servers of its own accord.

use crate::base::schedule::{Crontab, TimeZone};
use crate::config::GitConfig;
use chrono::{DateTime, Utc};
use std::time::Duration;
use tokio::time::Instant;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
/// Surveys in between may keep other people's objects as they were. One of those could have been given our mark.
const SWEEP_EVERY: Duration = Duration::from_secs(3600);

enum Cadence {
    Interval(Duration),
    Schedule(Box<Crontab>, TimeZone),
}

pub struct Timetable {
    cadence: Cadence,
    next_survey: Instant,
    /// When the last survey began that read other people's objects too.
    swept_at: Option<Instant>,
}

/// The moment at which the wall clock will show `time`, or the present if it has.
pub fn instant_of(time: DateTime<Utc>, now: DateTime<Utc>) -> Instant {
    Instant::now() + (time - now).to_std().unwrap_or_default()
}

impl Timetable {
    /// The first survey is due at once.
    pub fn new(source: &GitConfig) -> Self {
        Self::of(match &source.schedule {
            Some(schedule) => Cadence::Schedule(Box::new(schedule.clone()), source.time_zone.unwrap_or_default()),
            None => Cadence::Interval(source.interval.map_or(DEFAULT_INTERVAL, |interval| interval.0)),
        })
    }

    fn of(cadence: Cadence) -> Self {
        Self { cadence, next_survey: Instant::now(), swept_at: None }
    }

    pub fn next_survey(&self) -> Instant {
        self.next_survey
    }

    pub fn survey_at_once(&mut self) {
        self.next_survey = Instant::now();
    }

    /// Counts the interval from `now`, or takes the schedule's first time after it.
    pub fn schedule_survey(&mut self, now: DateTime<Utc>) {
        self.next_survey = match &self.cadence {
            Cadence::Interval(interval) => Instant::now() + *interval,
            Cadence::Schedule(schedule, zone) => {
                instant_of(schedule.next_after(now, *zone).unwrap_or(now + DEFAULT_INTERVAL), now)
            }
        };
    }

    pub fn is_sweep_due(&self) -> bool {
        self.swept_at.is_none_or(|at| at.elapsed() >= SWEEP_EVERY)
    }

    pub fn note_sweep(&mut self, began: Instant) {
        self.swept_at = Some(began);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::document::Scalar;
    use tokio::time::sleep_until;

    /// The first surveys from 09:20 UTC on a winter's day, each with whether it sweeps.
    async fn surveys(cadence: Cadence) -> Vec<(String, bool)> {
        let (start, began) = ("2026-01-05T09:20:00Z".parse::<DateTime<Utc>>().unwrap(), Instant::now());
        let mut timetable = Timetable::of(cadence);
        let mut found = Vec::new();
        for _ in 0..4 {
            sleep_until(timetable.next_survey()).await;
            let now = start + began.elapsed();
            found.push((now.format("%d %H:%M").to_string(), timetable.is_sweep_due()));
            if timetable.is_sweep_due() {
                timetable.note_sweep(Instant::now());
            }
            timetable.schedule_survey(now);
        }
        found
    }

    #[tokio::test(start_paused = true)]
    async fn it_surveys_at_the_start_and_then_when_due_and_sweeps_once_an_hour() {
        let times = |expected: [(&str, bool); 4]| expected.map(|(time, sweeps)| (time.to_owned(), sweeps));
        assert_eq!(
            surveys(Cadence::Interval(Duration::from_secs(25 * 60))).await,
            times([("05 09:20", true), ("05 09:45", false), ("05 10:10", false), ("05 10:35", true)])
        );
        let (schedule, zone) = (Crontab::parse("0,30 11 * * *").unwrap(), TimeZone::parse("Europe/Berlin").unwrap());
        assert_eq!(
            surveys(Cadence::Schedule(Box::new(schedule), zone)).await,
            times([("05 09:20", true), ("05 10:00", false), ("05 10:30", true), ("06 10:00", true)])
        );
    }
}
