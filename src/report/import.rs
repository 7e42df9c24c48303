//! What an import wrote, and what it left out.

use crate::base::words::{count, printable};
use crate::engine::import::Import;
use crate::provider::import::Omission;

const MAX_RESOURCES_SHOWN: usize = 4;

fn section<'a>(heading: &str, omissions: impl Iterator<Item = &'a Omission>) -> Vec<String> {
    let line = |Omission { subject, key, reason, .. }: &Omission| match key {
        Some(key) => format!("    {subject} {key}: {reason}"),
        None => format!("    {subject}: {reason}"),
    };
    let lines: Vec<String> = omissions.map(line).collect();
    if lines.is_empty() { lines } else { [vec![heading.to_owned()], lines, vec![String::new()]].concat() }
}

/// `starter` is the project's own file, if that is new too.
pub fn text(import: &Import, starter: Option<&str>) -> String {
    let project = [format!("Project/{}", import.project)];
    let files = import.files.iter().map(|file| (&*file.path, &file.resources[..]));
    let files: Vec<_> = starter.map(|path| (path, &project[..])).into_iter().chain(files).collect();
    let width = files.iter().map(|(path, _)| path.len()).max().unwrap_or(0);
    let file = |(path, resources): &(&str, &[String])| match resources.len() {
        ..=MAX_RESOURCES_SHOWN => format!("+ {path:width$}  {}", resources.join(", ")),
        many => format!("+ {path:width$}  {} and {} more", resources[0], many - 1),
    };
    let mut lines: Vec<String> = files.iter().map(file).collect();
    if !lines.is_empty() {
        lines.push(String::new());
    }

    let read = || import.omissions.iter().filter(|omission| !omission.is_unread);
    lines.extend(section("Not in the manifests, and left as it is:", read().filter(|omission| omission.key.is_some())));
    lines.extend(section("Not imported:", read().filter(|omission| omission.key.is_none())));
    lines.extend(section("Could not be read:", import.omissions.iter().filter(|omission| omission.is_unread)));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

pub fn summary(import: &Import, is_written: bool) -> String {
    let resources: usize = import.files.iter().map(|file| file.resources.len()).sum();
    let done = match (resources, is_written) {
        (0, _) => "Found nothing to import".to_owned(),
        (_, true) => format!("Imported {}", count(resources, "resource")),
        (_, false) => format!("Would import {}", count(resources, "resource")),
    };
    match import.already_declared {
        0 => format!("{done}."),
        declared => format!("{done}; the project declares {declared} already."),
    }
}
