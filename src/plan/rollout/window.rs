//! The times at which disruptive steps may start.

use crate::base::document::Problem;
use crate::base::schedule::{Crontab, TimeZone};
use crate::base::value::Interval;
use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// A crontab line that says when it opens, such as `0 2 * * SAT`.
    schedule: Crontab,
    /// How long it stays open, such as `4h`.
    duration: Interval,
    /// The time zone of `schedule`, such as `Europe/Berlin`. Default: `UTC`.
    time_zone: Option<TimeZone>,
}

/// No window is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed {
    pub until: Option<DateTime<Utc>>,
}

impl Closed {
    /// Without windows it is never closed.
    pub fn at(windows: &[Window], now: DateTime<Utc>) -> Option<Self> {
        let opening = |window: &Window, after| window.schedule.next_after(after, window.time_zone.unwrap_or_default());
        let is_open = |window| opening(window, now - window.duration.0).is_some_and(|opened| opened <= now);
        let until = || windows.iter().filter_map(|window| opening(window, now)).min();
        (!windows.is_empty() && !windows.iter().any(is_open)).then(|| Self { until: until() })
    }

    pub fn reason(self) -> String {
        match self.until {
            Some(until) => format!("the next window opens at {}", until.format("%Y-%m-%d %H:%M UTC")),
            None => "no window will open again".to_owned(),
        }
    }

    pub fn problem(self) -> Problem {
        Problem::new(self.reason())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn until(windows: serde_json::Value, now: &str) -> Option<String> {
        let windows: Vec<Window> = serde_json::from_value(windows).unwrap();
        Closed::at(&windows, now.parse().unwrap()).map(|closed| closed.until.unwrap().to_rfc3339())
    }

    #[test]
    fn a_window_is_open_from_its_start_until_just_before_its_end() {
        let saturday = || json!([{"schedule": "0 22 * * SAT", "duration": "4h", "timeZone": "Europe/Berlin"}]);
        assert_eq!(until(saturday(), "2026-07-04T19:59:59Z").unwrap(), "2026-07-04T20:00:00+00:00");
        assert_eq!(until(saturday(), "2026-07-04T20:00:00Z"), None);
        assert_eq!(until(saturday(), "2026-07-04T23:59:59Z"), None);
        assert_eq!(until(saturday(), "2026-07-05T00:00:00Z").unwrap(), "2026-07-11T20:00:00+00:00");
        assert_eq!(until(saturday(), "2026-10-25T12:00:00Z").unwrap(), "2026-10-31T21:00:00+00:00");
    }

    #[test]
    fn any_open_window_will_do_and_the_earliest_is_named() {
        let two = || json!([{"schedule": "0 9 * * *", "duration": "1h"}, {"schedule": "0 3 * * *", "duration": "1h"}]);
        assert_eq!(until(two(), "2026-07-04T03:30:00Z"), None);
        assert_eq!(until(two(), "2026-07-04T12:00:00Z").unwrap(), "2026-07-05T03:00:00+00:00");
        assert_eq!(until(json!([]), "2026-07-04T12:00:00Z"), None);
    }
}
