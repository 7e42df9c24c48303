//! Rules that make chosen requests go wrong.

use regex::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Answers with the rule's status and does nothing.
    Status,
    /// Does nothing and never answers.
    Hang,
    /// Acts, then closes the connection.
    Drop,
    /// Acts, then answers 596, as when forwarding times out.
    Timeout,
    /// Acts and never answers.
    HangAfter,
    FailTask,
    /// Ends the task without any cleaning up.
    KillTask,
    WarnTask,
}

#[derive(Clone)]
pub struct Action {
    pub effect: Effect,
    pub status: u16,
    pub message: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    method: Option<String>,
    path: String,
    action: Effect,
    status: Option<u16>,
    message: Option<String>,
    #[serde(default)]
    skip: u64,
    /// No limit if absent.
    times: Option<u64>,
    #[serde(skip_deserializing)]
    matched: u64,
    #[serde(skip_deserializing)]
    applied: u64,
}

#[derive(Default)]
pub struct Faults(Vec<(Regex, Rule)>);

impl Faults {
    pub fn add(&mut self, rule: Rule) -> Result<(), regex::Error> {
        self.0.push((Regex::new(&rule.path)?, rule));
        Ok(())
    }

    pub fn rules(&self) -> Vec<&Rule> {
        self.0.iter().map(|(_, rule)| rule).collect()
    }

    /// The action of the first rule that is due.
    pub fn trigger(&mut self, method: &str, path: &str) -> Option<Action> {
        self.0.iter_mut().find_map(|(pattern, rule)| {
            if rule.method.as_ref().is_some_and(|wanted| !wanted.eq_ignore_ascii_case(method))
                || !pattern.is_match(path)
            {
                return None;
            }
            rule.matched += 1;
            if rule.matched <= rule.skip || rule.times.is_some_and(|times| rule.applied >= times) {
                return None;
            }
            rule.applied += 1;
            let message = rule.message.clone().unwrap_or_else(|| "simulated failure".to_owned());
            Some(Action { effect: rule.action, status: rule.status.unwrap_or(500), message })
        })
    }
}
