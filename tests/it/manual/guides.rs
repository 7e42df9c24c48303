//! Follows the worked example of each guide on the simulators, from top to bottom.
//!
//! A block that is fenced as `yaml file=NAME` is written to that file of the project. In a block that is fenced as
//! `console`, each `$ trueup` line is run, and must print the lines below it, in that order. `...` stands for any text.

use super::docs;
use crate::support::lab::Lab;
use regex::Regex;

fn follow(page: &str) {
    let (lab, text) = (Lab::new(), std::fs::read_to_string(docs().join(page)).unwrap());
    let mut commands = 0;
    for block in Regex::new(r"(?ms)^```(yaml file=(\S+)|console)\n(.*?)^```$").unwrap().captures_iter(&text) {
        if let Some(file) = block.get(2) {
            lab.write(file.as_str(), &block[3]);
            continue;
        }
        for exchange in format!("\n{}", &block[3]).split("\n$ ").skip(1) {
            let (command, shown) = exchange.split_once('\n').unwrap_or((exchange, ""));
            let arguments = command.strip_prefix("trueup ").unwrap_or_else(|| panic!("`{command}` cannot be run"));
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
