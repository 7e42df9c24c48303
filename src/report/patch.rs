//! A patch that keeps hand edits, and the account of it.

use super::drift;
use crate::base::words::printable;
use crate::engine::capture::Patch;
use similar::TextDiff;
use std::time::Duration;

/// As `git apply` and `patch -p1` take it in the project's root.
pub fn unified(patch: &Patch) -> String {
    let of_file = |file: &crate::engine::capture::ChangedFile| {
        let diff = TextDiff::configure().timeout(Duration::from_secs(5)).diff_lines(&file.before, &file.after);
        diff.unified_diff().header(&format!("a/{}", file.path), &format!("b/{}", file.path)).to_string()
    };
    patch.files.iter().map(of_file).collect()
}

/// A line for each hand edit.
pub fn account(patch: &Patch) -> String {
    let kept =
        patch.kept.iter().map(|edit| format!("kept {} {}: {}", edit.resource, edit.key, drift::value(&edit.found)));
    let skipped = patch.skipped.iter().map(|edit| format!("not kept {} {}: {}", edit.resource, edit.key, edit.reason));
    kept.chain(skipped).map(|line| printable(&line) + "\n").collect()
}
