//! Follows the worked example of each guide on the simulators, from top to bottom.
//!
//! A block that is fenced as `yaml file=NAME` is written to that file of the project. In a block that is fenced as
//! `console`, each `$ trueup` line is run, and must print the lines below it, in that order. `...` stands for any text.

use super::docs;
use crate::register::{back_up, restore};
use crate::support::action::delete_by_hand;
use crate::support::git::Origin;
use crate::support::lab::Lab;
use crate::support::vm;
use regex::Regex;
use serde_json::json;

fn follow(page: &str) {
    follow_with(page, |_, _| {});
}

/// `meanwhile` is given each heading and each command as the reader reaches it, and does what happens there outside trueup.
fn follow_with(page: &str, mut meanwhile: impl FnMut(&Lab, &str)) {
    let (lab, text) = (Lab::new(), std::fs::read_to_string(docs().join(page)).unwrap());
    let pattern = Regex::new(r"(?ms)^```(yaml file=(\S+)|console)\n(.*?)^```$|^##+ ([^\n]+)").unwrap();
    let mut commands = 0;
    for block in pattern.captures_iter(&text) {
        if let Some(heading) = block.get(4) {
            meanwhile(&lab, heading.as_str());
            continue;
        }
        if let Some(file) = block.get(2) {
            lab.write(file.as_str(), &block[3]);
            continue;
        }
        for exchange in format!("\n{}", &block[3]).split("\n$ ").skip(1) {
            let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            let arguments = command.strip_prefix("trueup ").unwrap_or_else(|| panic!("`{command}` cannot be run"));
            meanwhile(&lab, command);
            check(command, &lab.run(&arguments.split(' ').collect::<Vec<_>>()).all(), shown);
            commands += 1;
        }
    }
    assert!(commands > 0, "{page} has no worked example");
}

fn check(command: &str, printed: &str, shown: &str) {
    assert!(!shown.trim().is_empty(), "the guide does not show what `{command}` prints");
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let all = squeezed(printed);
    let mut rest = all.as_str();
    for piece in shown.lines().flat_map(|line| line.split("...")).map(squeezed) {
        let found = rest.split_once(&piece);
        (_, rest) = found.unwrap_or_else(|| panic!("`{command}` did not print `{piece}` there:\n{printed}"));
    }
}

#[test]
fn review_and_merge() {
    follow("review-and-merge.md");
}

#[test]
fn upgrade_a_cluster() {
    follow("upgrade-a-cluster.md");
}

#[test]
fn patch_a_host() {
    follow("patch-a-host.md");
}

#[test]
fn retire_a_cluster() {
    follow("retire-a-cluster.md");
}

#[test]
fn come_from_terraform() {
    follow("come-from-terraform.md");
}

#[test]
fn getting_started() {
    follow_with("getting-started.md", |lab, heading| match heading {
        "1. Start a project" => std::fs::remove_file(lab.dir().join("trueup.yaml")).unwrap(),
        "6. Run from Git" => drop(Origin::of(lab)),
        _ => {}
    });
}

#[test]
fn run_in_production() {
    follow_with("run-in-production.md", |lab, heading| {
        if heading == "3. Write the host configuration" {
            Origin::of(lab);
        }
    });
}

#[test]
fn restore_a_guest() {
    follow_with("restore-a-guest.md", |lab, heading| match heading {
        "1. See what is missing" => {
            lab.edit("db.yaml", "8GiB", "4GiB");
            lab.converge();
            back_up(lab, 204);
            lab.edit("db.yaml", "4GiB", "8GiB");
            delete_by_hand(lab, 204);
        }
        "2. Restore it under the same id" => restore(lab, 204),
        // The servers are as they were at the backup, and Git has moved on.
        "After restoring a whole server" => {
            lab.declare(vm("old", 205, ""));
            lab.converge();
            lab.declare(vm("new", 206, ""));
            lab.policy("destroy: [ProxmoxVM/old]");
            lab.edit("db.yaml", "power: running", "power: running\n  lifecycle: {generation: 1}");
        }
        _ => {}
    });
}

#[test]
fn the_readme() {
    follow_with("../README.md", |lab, reached| {
        if reached == "trueup plan" {
            lab.edit("web.yaml", "memory: 8GiB", "memory: 4GiB");
            lab.converge();
            lab.edit("web.yaml", "memory: 4GiB", "memory: 8GiB");
            lab.edit_guest(201, json!({"onboot": "0"}));
        }
    });
}
