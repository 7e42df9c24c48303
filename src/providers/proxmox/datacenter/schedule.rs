//! When a job runs, in Proxmox's form of systemd's calendar events.

use super::super::section::Parameter;
use crate::base::document::checked_text;
use std::ops::RangeInclusive;

const MAX_LENGTH: usize = 128;
const WORDS: &str = "minutely hourly daily weekly monthly quarterly semiannually semi-annually yearly annually";
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

checked_text! {
    Schedule, "proxmox-schedule", "a schedule that Proxmox takes",
    "write it as in `02:30`, `sat 03:00`, `mon..fri 8..17:00`, `*/15` or `daily`; it is not cron's form",
    |text| is_schedule(text).then(|| text.split_whitespace().collect::<Vec<_>>().join(" "));
}

impl Parameter for Schedule {}

fn is_schedule(text: &str) -> bool {
    let lowered = text.to_ascii_lowercase();
    let mut parts: Vec<&str> = lowered.split_whitespace().collect();
    parts.pop_if(|last| *last == "utc");
    if let [word] = parts[..]
        && WORDS.split(' ').any(|known| known == word)
    {
        return true;
    }
    let mut rest = parts.iter().peekable();
    rest.next_if(|part| are_weekdays(part));
    rest.next_if(|part| is_date(part));
    rest.next_if(|part| is_time(part));
    !parts.is_empty() && rest.next().is_none() && text.len() <= MAX_LENGTH
}

fn are_weekdays(text: &str) -> bool {
    let is_day = |word: &str| DAYS.iter().any(|day| *day == word || day[..3] == *word);
    text.split(',').all(|range| range.splitn(2, "..").all(is_day))
}

fn is_date(text: &str) -> bool {
    match text.split('-').collect::<Vec<_>>()[..] {
        [month, day] => are_numbers(month, 1..=12) && are_numbers(day, 1..=31),
        [year, month, day] => are_numbers(year, 0..=2199) && are_numbers(month, 1..=12) && are_numbers(day, 1..=31),
        _ => false,
    }
}

fn is_time(text: &str) -> bool {
    match text.split(':').collect::<Vec<_>>()[..] {
        [minute] => are_numbers(minute, 0..=59),
        [hour, minute] => are_numbers(hour, 0..=23) && are_numbers(minute, 0..=59),
        [hour, minute, second] => {
            are_numbers(hour, 0..=23) && are_numbers(minute, 0..=59) && are_numbers(second, 0..=59)
        }
        _ => false,
    }
}

/// As in `*`, `5`, `8..17`, `*/15` or `0,30`.
fn are_numbers(text: &str, allowed: RangeInclusive<u32>) -> bool {
    let is_allowed = |number: &str| number.parse().is_ok_and(|number| allowed.contains(&number));
    text.split(',').all(|item| {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        step.parse::<u32>().is_ok_and(|step| step > 0) && (range == "*" || range.splitn(2, "..").all(is_allowed))
    })
}

#[cfg(test)]
mod tests {
    use super::is_schedule;

    #[test]
    fn calendar_events_are_taken_and_cron_lines_are_not() {
        let good = ["02:30", "2,22:30", "*/15", "Sat 03:00", "mon..fri 8..17:0/15", "sun *-1..7 15:00", "daily UTC"];
        for text in good {
            assert!(is_schedule(text), "{text}");
        }
        for text in ["", "utc", "0 2 * * *", "25:00", "2.30", "@daily", "03:00 sat", "*/0", "mon-fri 02:00", "2am"] {
            assert!(!is_schedule(text), "{text}");
        }
    }
}
