//! Reports in Markdown. Whatever users and servers wrote stands in a fence or a code span that it cannot close.

use super::text::{self, Line, Tone};
use super::{Report, ResourceReport, applied_summary, clip, within};
use crate::base::document::Faults;
use crate::base::faults;
use crate::base::words::printable;

fn backticks(at_least: usize, around: &str) -> String {
    let longest = around.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(at_least.max(longest + 1))
}

pub fn fenced(language: &str, body: &str) -> String {
    let fence = backticks(3, body);
    format!("{fence}{language}\n{}\n{fence}\n", body.trim_end())
}

/// Safe in a table cell too.
pub fn code(text: &str) -> String {
    let text = printable(text).replace('|', "\\|");
    let ticks = backticks(1, &text);
    let space = if text.contains('`') { " " } else { "" };
    format!("{ticks}{space}{text}{space}{ticks}")
}

pub(super) fn diff(lines: &[Line]) -> String {
    diff_within(lines, usize::MAX)
}

/// Cut off after about this many bytes. No line may take more than a small part of them, and so neither can the fence.
pub(super) fn diff_within(lines: &[Line], budget: usize) -> String {
    // A diff is coloured by the first column.
    let render =
        |line: &Line| match (line.tone, line.text.strip_prefix("    ").and_then(|rest| rest.split_at_checked(1))) {
            (Tone::Added | Tone::Removed, Some((sign, rest))) => format!("{sign}    {rest}"),
            _ => format!("{}{}", line.text, line.padded_margin()),
        };
    if lines.is_empty() {
        return String::new();
    }
    let fit = |line: &Line| {
        // A part of a command could do something else than the whole. Only backticks lengthen the fence.
        if line.tone == Tone::Command && !line.text.contains("``") {
            return render(line);
        }
        clip(&render(line), budget / 32)
    };
    let lines = lines.iter().map(fit).collect();
    format!("\n{}", fenced("diff", &within(lines, budget)))
}

pub fn faults(faults: &Faults) -> String {
    if faults.0.is_empty() {
        String::new()
    } else {
        format!("\n**{}**\n\n{}", faults::tally(faults), fenced("text", &faults::plain(faults)))
    }
}

pub fn plan(report: &Report) -> String {
    format!("**{}**\n{}{}", report.summary, diff(&text::plan_lines(report)), faults(&report.warnings))
}

pub fn applied(applied: &[ResourceReport]) -> String {
    format!("**Applied: {}.**\n{}", applied_summary(applied), diff(&text::resource_lines(applied.iter())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_close_its_fence_or_span() {
        assert_eq!(fenced("", "a\n````\n@all"), "`````\na\n````\n@all\n`````\n");
        assert_eq!(code("a`|\nb"), "`` a`\\|\\nb ``");
    }
}
