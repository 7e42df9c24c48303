//! Plans, faults and status as text, Markdown and JSON. Nothing here does any I/O.

pub mod activity;
pub mod checkup;
mod diff;
pub mod drift;
mod hint;
pub mod history;
pub mod impact;
pub mod import;
pub mod inventory;
pub mod markdown;
mod model;
pub mod news;
pub mod overview;
pub mod page;
pub mod patch;
pub mod redacted;
pub mod review;
pub mod rollout;
pub mod status;
#[cfg(test)]
mod tests;
pub mod text;

pub use model::{Report, ResourceReport, Verdict, applied_entries_summary, applied_summary};
pub use rollout::maintenance_lines;

use crate::base::words::count;

/// Of every JSON output. Keys are only ever added.
pub const FORMAT_VERSION: u32 = 1;

fn clip(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

/// As many of the lines as fit in about this many bytes, and the number of the rest.
fn within(mut lines: Vec<String>, budget: usize) -> String {
    let mut used = 0;
    let fitting = lines.iter().take_while(|line| {
        used += line.len() + 1;
        used <= budget
    });
    let fitting = fitting.count();
    let rest = lines.split_off(fitting).len();
    if rest > 0 {
        lines.push(format!("... and {}", count(rest, "more line")));
    }
    lines.join("\n")
}
