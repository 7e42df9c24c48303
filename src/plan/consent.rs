//! The names under `destroy`, `release` and `recreate`: how an object must be named, and what an entry names.

use super::register::{Counter, Memory, Place};
use super::{Listed, Policy};
use std::cell::Cell;
use std::collections::HashMap;

/// The lists in `trueup.yaml`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Consent {
    Destroy,
    Release,
    Recreate,
}

/// Where the uses of one list's names are counted.
#[derive(Clone, Copy)]
pub struct Counters {
    pub acted: Counter,
    pub unmatched: Counter,
    pub ahead: Counter,
}

impl Consent {
    /// Releasing an object that is there loses nothing, so it may be repeated.
    pub fn counters(self) -> Option<Counters> {
        let (acted, unmatched, ahead) = match self {
            Self::Destroy => (Counter::Destroy, Counter::DestroyUnmatched, Counter::DestroyAhead),
            Self::Recreate => (Counter::Recreate, Counter::RecreateUnmatched, Counter::RecreateAhead),
            Self::Release => return None,
        };
        Some(Counters { acted, unmatched, ahead })
    }

    /// How often a short name has been used in this list.
    pub fn uses(self, memory: &Memory, name: &str) -> u32 {
        let Some(counters) = self.counters() else { return 0 };
        memory.spent(counters.acted, name).max(memory.spent(counters.unmatched, name))
    }

    /// Counts the entry with this number as used, and with it every higher one that has been listed by mistake.
    pub fn spend(self, memory: &Memory, place: &Place, name: &str, number: u32) {
        let Some(counters) = self.counters() else { return };
        place.count(counters.acted, name, number.saturating_add(1));
        place.count(counters.unmatched, name, memory.spent(counters.ahead, name));
    }
}

fn path_of(part: Option<&str>) -> String {
    part.map(|part| format!("/{}", part.replace('.', "/"))).unwrap_or_default()
}

/// The names under which an object or a part may be listed: the short one, then the one with its key.
pub fn spellings(id: &str, key: &str, part: Option<&str>) -> [String; 2] {
    let part = path_of(part);
    [format!("{id}{part}"), format!("{id}@{key}{part}")]
}

/// How an object or a part must be named.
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
    /// The name whose uses are counted, however an entry spells it.
    pub fn short(&self) -> String {
        format!("{}{}", self.id, path_of(self.part))
    }

    /// Every name that counts once the short one has been used this often, the one to print first.
    pub fn names(&self, uses: u32) -> Vec<String> {
        let suffix = if uses > 0 { Some(uses.to_string()) } else { self.restored.clone() };
        let key = suffix.as_ref().map_or(self.key.to_owned(), |suffix| format!("{}+{suffix}", self.key));
        let [short, exact] = spellings(self.id, &key, self.part);
        if self.ambiguous || suffix.is_some() { vec![exact] } else { vec![short, exact] }
    }

    pub fn printed(&self, uses: u32) -> String {
        self.names(uses).swap_remove(0)
    }
}

/// An entry of a list, taken apart.
#[derive(Debug, PartialEq, Eq)]
pub struct Named {
    /// `Kind/name`.
    pub id: String,
    /// As [`Naming::short`] gives it.
    pub short: String,
    /// How often it says that the name has been used before.
    pub uses: u32,
}

impl Named {
    /// A key can hold slashes too, so only the kind can say where a part begins.
    pub fn parse(name: &str, is_part: impl Fn(&str) -> bool) -> Self {
        let after_kind = name.find('/').map_or(0, |slash| slash + 1);
        let mut slashes = name.match_indices('/').map(|(at, _)| at).filter(|at| *at >= after_kind);
        let part_start = slashes.find(|at| is_part(&name[at + 1..].replace('/', ".")));
        let (whole, part) = name.split_at(part_start.unwrap_or(name.len()));
        let (id, key) = whole.split_once('@').unwrap_or((whole, ""));
        // Eight characters are an instance, even if all of them are digits.
        let suffix = key.rsplit_once('+').map(|(_, suffix)| suffix).filter(|suffix| suffix.len() < 8);
        let uses = suffix.and_then(|suffix| suffix.parse().ok()).unwrap_or(0);
        Self { id: id.to_owned(), short: format!("{id}{part}"), uses }
    }
}

pub struct Consents<'a> {
    policy: &'a Policy,
    /// For each list, its entries, each with whether it has matched anything.
    given: HashMap<Consent, HashMap<&'a str, Cell<bool>>>,
    /// The entries under `destroy` and `release`, by their `Kind/name`.
    mentioned: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Consents<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        let mut consents = Self { policy, given: HashMap::new(), mentioned: HashMap::new() };
        for (consent, listed) in lists(policy) {
            consents.given.entry(consent).or_default().insert(&listed.name, Cell::new(false));
            if consent != Consent::Recreate {
                let id = listed.name.split_once('@').map_or(listed.name.as_str(), |(id, _)| id);
                consents.mentioned.entry(id).or_default().push(&listed.name);
            }
        }
        consents
    }

    /// Whether the list has any of these names.
    pub fn has(&self, consent: Consent, names: &[String]) -> bool {
        let Some(list) = self.given.get(&consent) else { return false };
        let mut is_found = false;
        for has_matched in names.iter().filter_map(|name| list.get(name.as_str())) {
            has_matched.set(true);
            is_found = true;
        }
        is_found
    }

    /// Whether some spelling of this `Kind/name`, as a whole, is under `destroy` or `release`.
    pub fn mentions(&self, id: &str) -> bool {
        self.mentioned.contains_key(id)
    }

    /// Whether any spelling of this `Kind/name` and key is to be released.
    pub fn releases(&self, id: &str, key: &str) -> bool {
        let Some(listed) = self.mentioned.get(id) else { return false };
        let with_suffix = format!("{id}@{key}+");
        let listed = listed.iter().map(|name| (*name).to_owned());
        let whole = listed.filter(|name| name.strip_prefix(&with_suffix).is_some_and(|rest| !rest.contains('/')));
        self.has(Consent::Release, &whole.chain(spellings(id, key, None)).collect::<Vec<_>>())
    }

    pub fn unmatched(&self) -> impl Iterator<Item = (Consent, &'a Listed)> {
        lists(self.policy).filter(|(consent, listed)| !self.given[consent][listed.name.as_str()].get())
    }
}

fn lists(policy: &Policy) -> impl Iterator<Item = (Consent, &Listed)> {
    let lists = [
        (Consent::Destroy, &policy.destroy),
        (Consent::Release, &policy.release),
        (Consent::Recreate, &policy.recreate),
    ];
    lists.into_iter().flat_map(|(consent, list)| list.iter().map(move |listed| (consent, listed)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_printed_name_reads_back_as_its_short_name_and_its_uses() {
        let is_part = |key: &str| key == "dnssec" || key.starts_with("disks.") || key.starts_with("hosts.");
        let objects = [
            ("ProxmoxVM/db", "204", None),
            ("ProxmoxVM/db", "204", Some("disks.scsi1")),
            ("ProxmoxVM/dnssec", "204", None),
            ("ProxmoxFile/x", "local:iso/c++.iso", Some("hosts.pve2")),
            ("LibvirtVolume/base", "k8s/base.qcow2", None),
            ("DnsZone/lab.test", "lab.test", Some("dnssec")),
        ];
        for (id, key, part) in objects {
            for (restored, uses) in [(None, 0), (None, 3), (Some("12345678"), 0), (Some("1a2b3c4d"), 2)] {
                let naming = Naming { id, key, part, ambiguous: false, restored: restored.map(String::from) };
                for name in naming.names(uses) {
                    assert_eq!(Named::parse(&name, is_part), Named { id: id.into(), short: naming.short(), uses });
                }
            }
        }
    }
}
