//! The schedules of backup and replication jobs: `[weekdays] [date] [time] [UTC]`, or one word such as `daily`.

use crate::sim::proxmox::properties::among;

const WORDS: &str = "minutely hourly daily weekly monthly quarterly semiannually semi-annually yearly annually";
const WEEKDAYS: &str = "mon tue wed thu fri sat sun monday tuesday wednesday thursday friday saturday sunday";

pub fn is_calendar_event(text: &str) -> bool {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    if among(text, WORDS) {
        return true;
    }
    let mut parts = text.split_whitespace().peekable();
    let is_empty = parts.peek().is_none();
    let forms: [fn(&str) -> bool; 3] = [is_weekdays, is_date, is_time];
    for fits in forms {
        parts.next_if(|part| fits(part));
    }
    !is_empty && parts.next().is_none()
}

fn is_weekdays(text: &str) -> bool {
    text.split(',').flat_map(|range| range.splitn(2, "..")).all(|day| among(&day.to_lowercase(), WEEKDAYS))
}

fn is_date(text: &str) -> bool {
    match text.split('-').collect::<Vec<_>>()[..] {
        [month, day] => is_field(month, 12) && is_field(day, 31),
        [year, month, day] => is_field(year, 2200) && is_field(month, 12) && is_field(day, 31),
        _ => false,
    }
}

/// A lone field is the minutes.
fn is_time(text: &str) -> bool {
    match text.split(':').collect::<Vec<_>>()[..] {
        [minute] => is_field(minute, 59),
        [hour, minute] => is_field(hour, 23) && is_field(minute, 59),
        [hour, minute, second] => is_field(hour, 23) && is_field(minute, 59) && is_field(second, 59),
        _ => false,
    }
}

/// A list of `*`, values and ranges, each of which may repeat with `/step`.
fn is_field(text: &str, highest: u32) -> bool {
    let is_value = |value: &str| value.parse().is_ok_and(|value: u32| value <= highest);
    text.split(',').all(|item| {
        let (start, step) = item.split_once('/').unwrap_or((item, "1"));
        is_value(step) && (start == "*" || start.splitn(2, "..").all(is_value))
    })
}
