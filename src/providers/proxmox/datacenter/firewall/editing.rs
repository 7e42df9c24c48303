//! Turns one list of rules into another, so that at every moment each packet gets the verdict of one of the two.
//!
//! The first rule that matches decides. So the new rules are put in above the old ones that they replace, from the top
//! down: a packet that matches one of them gets its new verdict, and any other still gets its old one. Then the policy
//! changes, which counts only for what neither list matches. Then the old rules go, from the bottom up: a packet that
//! still matches one of them gets its old verdict, and any other its new one.

use super::super::super::client::Proxmox;
use super::super::super::section::{Call, Procedure, Reader};
use super::rule::Rule;
use crate::net::Error;
use async_trait::async_trait;
use reqwest::Method;

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Insert(usize, Rule),
    Remove(usize),
}

impl Move {
    fn apply(&self, rules: &mut Vec<Rule>) {
        match self {
            Self::Insert(position, rule) => rules.insert(*position, rule.clone()),
            Self::Remove(position) => drop(rules.remove(*position)),
        }
    }
}

/// The moves before the policy changes, and those after.
pub fn moves(old: &[Rule], new: &[Rule]) -> (Vec<Move>, Vec<Move>) {
    // A rule that is turned off decides nothing, so it can go at once. An insertion that was cut off leaves one.
    let is_stray = |rule: &Rule| !rule.is_enabled && !new.contains(rule);
    let strays = old.iter().enumerate().rev().filter(|(_, rule)| is_stray(rule));
    let mut opening: Vec<Move> = strays.map(|(position, _)| Move::Remove(position)).collect();
    let old: Vec<&Rule> = old.iter().filter(|rule| !is_stray(rule)).collect();

    let top = old.iter().zip(new).take_while(|(old, new)| **old == *new).count();
    let bottom = old[top..].iter().rev().zip(new[top..].iter().rev()).take_while(|(old, new)| **old == *new).count();
    let (added, removed) = (top..new.len() - bottom, top..old.len() - bottom);
    opening.extend(added.clone().map(|position| Move::Insert(position, new[position].clone())));
    let closing = removed.rev().map(|position| Move::Remove(position + added.len())).collect();
    (opening, closing)
}

/// Rules have no ids, only positions. So the list is read before each call, and must be as expected.
pub struct ListEdit {
    /// Where the API has the list.
    pub path: Vec<String>,
    pub start: Vec<Rule>,
    pub moves: Vec<Move>,
}

impl ListEdit {
    pub fn end(&self) -> Vec<Rule> {
        let mut rules = self.start.clone();
        for next in &self.moves {
            next.apply(&mut rules);
        }
        rules
    }

    /// Gives the rules and their digest.
    async fn read(&self, proxmox: &Proxmox) -> Result<(Vec<Rule>, String), Error> {
        let path: Vec<&str> = self.path.iter().map(String::as_str).collect();
        let rows = Reader::new(proxmox).rows(&path).await?;
        Ok((rows.iter().map(Rule::of).collect(), rows.first().map(|row| row.text("digest")).unwrap_or_default()))
    }

    /// Gives the list's digest.
    async fn check(&self, proxmox: &Proxmox, expected: &[Rule]) -> Result<String, Error> {
        let (rules, digest) = self.read(proxmox).await?;
        if rules == expected { Ok(digest) } else { Err(changed_meanwhile()) }
    }

    fn call(&self, method: Method, position: usize, digest: String) -> Call {
        Call::new(method, &self.path).below(position).with("digest", digest)
    }

    /// Proxmox adds a rule only at the top, and drops what it does not like of it without a word. So a rule is added
    /// turned off, read back, moved, and only then turned on.
    async fn insert(&self, proxmox: &Proxmox, before: &[Rule], position: usize, rule: &Rule) -> Result<(), Error> {
        Call { form: rule.form(), ..Call::new(Method::POST, &self.path) }.with("enable", 0).send(proxmox).await?;
        let (mut rules, mut digest) = self.read(proxmox).await?;
        let Some((stored, _)) = rules.split_first().filter(|(top, rest)| !top.is_enabled && *rest == before) else {
            return Err(changed_meanwhile());
        };
        if stored.form() != rule.form() {
            self.call(Method::DELETE, 0, digest).send(proxmox).await?;
            let (sent, stored) = (rule.line(), stored.line());
            return Err(Error::Rejected(format!("Proxmox stored the rule {sent} as {stored}, so it was taken out")));
        }
        if position > 0 {
            // It lands before the rule that has this position now.
            self.call(Method::PUT, 0, digest).with("moveto", position + 1).send(proxmox).await?;
            rules[..=position].rotate_left(1);
            digest = self.check(proxmox, &rules).await?;
        }
        if rule.is_enabled {
            self.call(Method::PUT, position, digest).with("enable", 1).send(proxmox).await?;
        }
        Ok(())
    }
}

fn changed_meanwhile() -> Error {
    Error::Conflict("the firewall's rules changed meanwhile".into())
}

#[async_trait]
impl Procedure for ListEdit {
    async fn perform(&self, proxmox: &Proxmox) -> Result<(), Error> {
        let mut rules = self.start.clone();
        for next in &self.moves {
            let digest = self.check(proxmox, &rules).await?;
            match next {
                Move::Insert(position, rule) => self.insert(proxmox, &rules, *position, rule).await?,
                Move::Remove(position) => self.call(Method::DELETE, *position, digest).send(proxmox).await?,
            }
            next.apply(&mut rules);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::fuzz;
    use serde_json::json;

    const PORTS: std::ops::Range<u16> = 1..7;

    fn random_rules(rng: &mut fastrand::Rng) -> Vec<Rule> {
        let rule = |rng: &mut fastrand::Rng| {
            let first = rng.u16(PORTS);
            let row = json!({
                "type": "in", "action": if rng.bool() { "ACCEPT" } else { "DROP" }, "proto": "tcp",
                "dport": format!("{first}:{}", first + rng.u16(..3)), "enable": u8::from(rng.u8(..6) > 0),
            });
            Rule::of(&serde_json::from_value(row).unwrap())
        };
        (0..rng.usize(..6)).map(|_| rule(rng)).collect()
    }

    fn accepts(rules: &[Rule], policy: bool, port: u16) -> bool {
        let matches = |rule: &&Rule| {
            let (first, last) = rule.get("dport").unwrap().split_once(':').unwrap();
            rule.is_enabled && (first.parse().unwrap()..=last.parse().unwrap()).contains(&port)
        };
        rules.iter().find(matches).map_or(policy, |rule| rule.get("action") == Some("ACCEPT"))
    }

    #[test]
    fn no_fuzzed_edit_passes_a_moment_that_is_more_open_or_more_closed_than_both_ends() {
        fuzz::property(3000, |rng| {
            let (top, bottom) = (random_rules(rng), random_rules(rng));
            let old = [top.clone(), random_rules(rng), bottom.clone()].concat();
            let new = [top, random_rules(rng), bottom].concat();
            let (old_policy, new_policy) = (rng.bool(), rng.bool());
            let check = |rules: &[Rule], policy: bool| {
                for port in PORTS {
                    let ends = [accepts(&old, old_policy, port), accepts(&new, new_policy, port)];
                    assert!(ends.contains(&accepts(rules, policy, port)), "port {port} in {rules:?}");
                }
            };
            let (opening, closing) = moves(&old, &new);
            let mut rules = old.clone();
            for (moves, policy) in [(opening, old_policy), (closing, new_policy)] {
                check(&rules, policy);
                for next in moves {
                    next.apply(&mut rules);
                    check(&rules, policy);
                }
            }
            assert_eq!(rules, new);
        });
    }
}
