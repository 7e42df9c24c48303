//! A guest's description: people's text, and the ownership mark in an HTML comment that the web interface hides.

use crate::base::document::Problem;
use crate::base::mark::{Mark, PREFIX, Stamp};

const MAX_CHARACTERS: usize = 8192;
const OPEN: &str = "<!-- ";
const CLOSE: &str = "-->";

/// Separates the text from the marks, wherever in it they stand.
pub fn split(description: &str, vmid: &str) -> (String, Stamp) {
    let (mut text, mut marks, mut rest) = (String::new(), Vec::new(), description);
    while let Some(start) = mark_start(rest) {
        let line = rest[start..].lines().next().unwrap_or_default();
        let mark = line.split(CLOSE).next().unwrap_or(line);
        marks.push(mark);
        text.push_str(rest[..start].strip_suffix(OPEN).unwrap_or(&rest[..start]));
        rest = &rest[start + mark.len()..];
        rest = rest.strip_prefix(CLOSE).unwrap_or(rest);
    }
    (tidy(&(text + rest)), Stamp::read(marks, vmid))
}

pub fn mark_start(text: &str) -> Option<usize> {
    text.match_indices(PREFIX)
        .map(|(at, _)| at)
        .find(|at| text[at + PREFIX.len()..].starts_with(|c: char| c.is_ascii_digit()))
}

/// As Proxmox stores it.
pub fn tidy(text: &str) -> String {
    text.trim().lines().map(|line| line.trim_end_matches('\r')).collect::<Vec<_>>().join("\n")
}

pub fn join(text: &str, mark: Option<&Mark>) -> String {
    let mark = mark.map(|mark| format!("{OPEN}{mark} {CLOSE}")).unwrap_or_default();
    format!("{text}\n\n{mark}").trim().to_owned()
}

/// `whole` is a description with its mark, which must leave `spare` characters free.
pub fn check_room(whole: &str, spare: usize) -> Result<(), Problem> {
    let excess = (whole.chars().count() + spare).saturating_sub(MAX_CHARACTERS);
    if excess == 0 {
        return Ok(());
    }
    let problem = Problem::new("its notes in Proxmox leave too little room for the ownership mark");
    Err(problem.hint(format!("shorten them by {excess} characters; Proxmox takes {MAX_CHARACTERS} in all")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_around_a_mark_is_kept() {
        let mark = Mark::new("lab", "ProxmoxVM/db".into(), "204");
        let edited = join("Before", Some(&mark)) + "after";
        assert_eq!(split(&edited, "204"), ("Before\n\nafter".into(), Stamp::Marked(mark)));
    }

    #[test]
    fn a_mark_that_was_cut_short_is_unreadable() {
        assert!(matches!(split("<!-- trueup:v1 lab Proxm", "204").1, Stamp::Unreadable(_)));
    }
}
