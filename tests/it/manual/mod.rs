//! The manual is true: its guides run, its reference is current, and its links lead somewhere.

mod guides;
mod reference;

use regex::Regex;
use std::path::{Path, PathBuf};

const MAX_PAGES: usize = 16;

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")
}

fn pages_in(folder: &str) -> Vec<PathBuf> {
    let mut pages = crate::support::action::files(folder);
    pages.retain(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages
}

/// As GitHub makes them of headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let headings = prose.filter(|line| line.starts_with('#')).map(|line| line.trim_start_matches('#').trim());
    let is_kept = |character: &char| character.is_alphanumeric() || "-_".contains(*character);
    headings.map(|heading| heading.to_lowercase().replace(' ', "-").chars().filter(is_kept).collect()).collect()
}

#[test]
fn there_are_few_pages_and_each_link_leads_to_a_file_and_a_heading() {
    assert!(pages_in("docs").len() <= MAX_PAGES);
    let link = Regex::new(r"\]\(([^)#: ]*)(?:#([^) ]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in ["", "docs", "docs/dev", "docs/reference"].into_iter().flat_map(pages_in) {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: regex::Match| anchors(&target).iter().any(|own| own == anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
