//! Faults in the manifests or the host configuration, each with its line.

use super::words::{count, printable};
use crate::base::document::{Excerpt, Fault, Faults, Severity};
use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

/// With colours, which the output stream strips where they are not wanted.
pub fn styled(faults: &Faults) -> String {
    render(faults, &Renderer::styled())
}

pub fn plain(faults: &Faults) -> String {
    render(faults, &Renderer::plain())
}

pub fn tally(faults: &Faults) -> String {
    let parts = [(faults.errors(), "error"), (faults.0.len() - faults.errors(), "warning")];
    parts
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, noun)| count(*number, noun))
        .collect::<Vec<_>>()
        .join(" and ")
}

/// The first error on one line, as in `dns.yaml:7: unknown key`.
pub fn first(faults: &Faults) -> String {
    let Some(fault) = faults.0.iter().find(|fault| fault.severity == Severity::Error) else { return String::new() };
    let place = fault.at.as_ref().map(|at| format!("{}:{}: ", at.place.file, at.place.line));
    format!("{}{}", place.unwrap_or_default(), fault.problem.message)
}

fn render(faults: &Faults, renderer: &Renderer) -> String {
    faults
        .0
        .iter()
        .map(|fault| renderer.render(&[group(fault)]) + if fault.at.is_some() { "\n\n" } else { "\n" })
        .collect()
}

fn group(fault: &Fault) -> Group<'_> {
    let level = if fault.severity == Severity::Error { Level::ERROR } else { Level::WARNING };
    let mut group = Group::with_title(level.primary_title(printable(&fault.problem.message)));
    for (excerpt, label) in [(&fault.at, None), (&fault.first, Some("the other place"))] {
        let Some(Excerpt { place, source }) = excerpt else { continue };
        let Some(line) = source else {
            group = group.element(Origin::path(printable(&place.file)).line(place.line).char_column(place.column));
            continue;
        };
        let annotation = AnnotationKind::Primary.span(token(line, place.column)).label(label);
        group = group
            .element(Snippet::source(line).line_start(place.line).path(printable(&place.file)).annotation(annotation));
    }
    let line_by_line = |hint: &String| hint.lines().map(printable).collect::<Vec<_>>().join("\n");
    group.elements(fault.problem.hint.iter().map(|hint| Level::HELP.message(line_by_line(hint))))
}

/// The bytes of the word or quoted string that starts at a column.
fn token(line: &str, column: usize) -> std::ops::Range<usize> {
    let start = line.char_indices().nth(column.saturating_sub(1)).map_or(line.len(), |(at, _)| at);
    let rest = &line[start..];
    let length = match rest.chars().next() {
        Some(quote @ ('"' | '\'')) => rest[1..].find(quote).map_or(rest.len(), |at| at + 2),
        _ => rest[..rest.find([' ', ',', ']', '}']).unwrap_or(rest.len())].trim_end_matches(':').len(),
    };
    start..start + length
}
