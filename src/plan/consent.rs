//! Matches orphans against the `destroy` and `release` lists.

use super::{Entry, Listed, Policy, State};
use crate::document::{Diagnostic, Problem};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Destroy,
    Release,
}

/// The names under which an object or a part may be listed: the short one, then the one with its key.
pub fn spellings(id: &str, key: &str, part: Option<&str>) -> [String; 2] {
    let part = part.map(|part| format!("/{}", part.replace('.', "/"))).unwrap_or_default();
    [format!("{id}{part}"), format!("{id}@{key}{part}")]
}

/// How an orphan must be named.
pub struct Naming<'a> {
    pub id: &'a str,
    pub key: &'a str,
    pub part: Option<&'a str>,
    /// Another object answers to the same `Kind/name`.
    pub ambiguous: bool,
    /// Its present instance, if it was restored since it was marked.
    pub restored: Option<String>,
}

impl Naming<'_> {
    /// Every name that counts, the one to print first.
    pub fn names(&self) -> Vec<String> {
        let key = self.restored.as_ref().map_or(self.key.to_owned(), |instance| format!("{}+{instance}", self.key));
        let [short, exact] = spellings(self.id, &key, self.part);
        if self.ambiguous || self.restored.is_some() { vec![exact] } else { vec![short, exact] }
    }
}

pub struct Consents<'a> {
    policy: &'a Policy,
    /// Each with whether it has matched anything.
    given: HashMap<&'a str, (Consent, AtomicBool)>,
}

impl<'a> Consents<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let destroy = policy.destroy.iter().map(|listed| (listed.name.as_str(), Consent::Destroy));
        let release = policy.release.iter().map(|listed| (listed.name.as_str(), Consent::Release));
        let given = destroy.chain(release).map(|(name, consent)| (name, (consent, AtomicBool::new(false))));
        Self { policy, given: given.collect() }
    }

    /// Releasing wins where both are listed, since it loses nothing.
    pub fn find(&self, names: &[String]) -> Option<Consent> {
        let found: Vec<_> = names.iter().filter_map(|name| self.given.get(name.as_str())).collect();
        found.iter().for_each(|(_, is_used)| is_used.store(true, Relaxed));
        found.iter().map(|(consent, _)| *consent).max_by_key(|consent| *consent == Consent::Release)
    }

    /// Whether any spelling of this `Kind/name` and key is to be released.
    pub fn releases(&self, id: &str, key: &str) -> bool {
        if self.policy.release.is_empty() {
            return false;
        }
        let restored = format!("{id}@{key}+");
        let listed = self.policy.release.iter().map(|listed| listed.name.clone());
        let whole = listed.filter(|name| name.strip_prefix(&restored).is_some_and(|rest| !rest.contains('/')));
        self.find(&whole.chain(spellings(id, key, None)).collect::<Vec<_>>()) == Some(Consent::Release)
    }

    pub fn unmatched(&self) -> impl Iterator<Item = &'a Listed> {
        self.policy
            .destroy
            .iter()
            .chain(&self.policy.release)
            .filter(|listed| self.given.get(listed.name.as_str()).is_some_and(|(_, is_used)| !is_used.load(Relaxed)))
    }
}

pub fn spent(listed: &Listed, entries: &[Entry]) -> Diagnostic {
    // Never "did you mean": the orphan next in line is as close as a misspelling, and this list destroys.
    let hint = if entries.iter().any(|entry| entry.state == State::Orphaned) {
        "compare it with the orphans in the plan; if it has done its work, remove it before restoring any backup"
    } else {
        "if it has done its work, remove the entry, and do so before restoring a backup of that object"
    };
    Diagnostic::warning(listed.span, Problem::new(format!("`{}` matches no orphan", listed.name)).hint(hint))
}
