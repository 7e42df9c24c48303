//! The layers of `src/`. `docs/dev/architecture.md` says what each is for.

use regex::Regex;
use std::path::{Path, PathBuf};

/// A module imports only from the rows above its own.
const ROWS: &[&[&str]] = &[
    &["base"],
    &["net"],
    &["plan"],
    &["manifest"],
    &["provider"],
    &["providers"],
    &["config"],
    &["git", "election"],
    &["engine"],
    &["report"],
    &["text_cache"],
    &["daemon"],
    &["cli"],
];

/// What the rows alone would allow: a layer, and one that it must not import.
const FORBIDDEN: &[(&str, &str)] = &[("plan", "net")];

/// Only the command line, which has the registry, may name these.
const PLUGGED_IN: [&str; 2] = ["providers", "sim"];

/// `from` and `to` are paths of modules, such as `providers::proxmox::vm`.
fn may_import(from: &[&str], to: &[&str]) -> bool {
    let row = |layer: &str| ROWS.iter().position(|row| row.contains(&layer));
    match (from, to) {
        (["main"], _) => true,
        (["providers", own, ..], ["providers", other, ..]) => own == other,
        ([own, ..], [other, ..]) if own == other => true,
        ([own, ..], [other, ..]) if PLUGGED_IN.contains(other) => *own == "cli",
        ([own, ..], [other, ..]) => {
            let is_above = row(other).zip(row(own)).is_some_and(|(other, own)| other < own);
            is_above && !FORBIDDEN.contains(&(own, other))
        }
        _ => false,
    }
}

/// The start of each path in a module's text that leaves the module: at most two names, counted from the crate's root.
fn imports(module: &[&str], text: &str) -> Vec<Vec<String>> {
    let path = Regex::new(r"\b(crate::|(?:super::)+)((?:\w+::)?)(\w+|\{[^;]*)").unwrap();
    let name = Regex::new(r"[{,]\s*(\w+)").unwrap();
    let mut found = Vec::new();
    for parts in path.captures_iter(text) {
        let kept = if &parts[1] == "crate::" { 0 } else { module.len() - parts[1].matches("super").count() };
        let mut start: Vec<String> = module[..kept].iter().map(ToString::to_string).collect();
        start.extend(parts[2].strip_suffix("::").map(String::from));
        let mut ends: Vec<&str> = name.captures_iter(&parts[3]).map(|end| end.get(1).unwrap().as_str()).collect();
        if ends.is_empty() {
            ends.push(&parts[3]);
        }
        found.extend(ends.iter().map(|end| start.iter().cloned().chain([end.to_string()]).take(2).collect()));
    }
    found
}

fn source_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in crate::support::action::files(folder) {
        if path.is_dir() {
            files.extend(source_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

fn breaches(module: &[&str], text: &str) -> Vec<String> {
    // A test may use whatever it needs, such as the registry.
    let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let mut breaches = Vec::new();
    for target in imports(module, product) {
        if !may_import(module, &target.iter().map(String::as_str).collect::<Vec<_>>()) {
            breaches.push(format!("{} imports {}", module.join("::"), target.join("::")));
        }
    }
    breaches
}

#[test]
fn every_module_imports_only_from_the_layers_above_its_own() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = source_files(&root);
    assert!(files.len() > 100);
    let mut found = Vec::new();
    for file in files.iter().filter(|file| !file.ends_with("fuzz.rs")) {
        let name = file.strip_prefix(&root).unwrap().with_extension("");
        let module: Vec<&str> = name.iter().map(|part| part.to_str().unwrap()).filter(|part| *part != "mod").collect();
        found.extend(breaches(&module, &std::fs::read_to_string(file).unwrap()));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_breach_is_found_however_it_is_spelt() {
    let table: [(&[&str], &str, &str); 7] = [
        (&["plan", "order"], "use crate::engine::Pass;", "engine::Pass"),
        (&["plan", "order"], "use crate::{base, net};", "net"),
        (&["base", "mark"], "let plan = super::super::plan::plan();", "plan::plan"),
        (&["providers", "libvirt", "xml"], "use crate::providers::{libvirt, proxmox};", "providers::proxmox"),
        (&["engine"], "use crate::providers::powerdns::Zone;", "providers::powerdns"),
        (&["sim", "net"], "use crate::base::mark::Mark;", "base::mark"),
        (&["git"], "use crate::election::Lease;", "election::Lease"),
    ];
    for (module, text, target) in table {
        assert_eq!(breaches(module, text), [format!("{} imports {target}", module.join("::"))]);
    }
}
