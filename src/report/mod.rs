//! Plans, faults and status as text, Markdown and JSON. Nothing here does any I/O.

mod diff;
pub mod faults;
pub mod markdown;
mod model;
pub mod status;
pub mod text;

pub use model::{Report, ResourceReport, Verdict, applied_summary};

/// Of every JSON output. Keys are only ever added.
pub const FORMAT_VERSION: u32 = 1;

/// Keeps what users and servers wrote from steering a terminal.
fn printable(text: &str) -> String {
    let is_steering = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_steering(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
