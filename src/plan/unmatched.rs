//! Entries under `destroy`, `release` and `recreate` that match nothing.

use super::consent::{Consent, Named};
use super::planner::Planner;
use super::rollout::CLUSTER;
use super::{Address, AnyKind, Entry, Listed, State, cluster_consent};
use crate::base::document::{Diagnostic, Problem};
use std::collections::HashSet;

impl Planner<'_> {
    /// Notes that something is there which this list could name with this short name.
    pub(super) fn note_candidate(&self, consent: Consent, short: &str) {
        self.candidates.borrow_mut().insert((consent, short.to_owned()));
    }

    fn has_candidate(&self, consent: Consent, short: &str) -> bool {
        self.candidates.borrow().contains(&(consent, short.to_owned()))
    }

    /// To be called once every kind has been planned.
    pub(super) fn review_unmatched(&mut self) {
        let unmatched: Vec<_> = self.consents.unmatched().collect();
        let has_orphans = self.entries.iter().any(|entry| entry.state == State::Orphaned);
        let missing = self.entries.iter().filter(|entry| entry.state == State::Missing);
        let missing: HashSet<String> = missing.map(|entry| entry.id.clone()).collect();
        for (consent, listed) in unmatched {
            let (kind, named) = match cluster_consent::parse(&listed.name) {
                Some(named) => (self.kind_of_nodes(), named),
                None => {
                    let kind =
                        self.kinds.iter().copied().find(|kind| listed.name.split('/').next() == Some(kind.name()));
                    (kind, Named::parse(&listed.name, |key| kind.is_some_and(|kind| kind.is_part(key))))
                }
            };
            let has_acted =
                consent.counters().is_some_and(|counters| named.uses < self.memory.spent(counters.acted, &named.short));
            if has_acted || kind.is_some_and(|kind| self.spend_if_late(kind, consent, &named)) {
                continue;
            }
            // No warning is needed here: the missing guest's own entry says what to do, or the register's warning does.
            let is_missing = consent == Consent::Recreate && missing.contains(&listed.name);
            if is_missing || kind.is_some_and(|kind| self.is_register_unseen(kind)) {
                continue;
            }
            if let Some(entry) = kind.and_then(|kind| self.perhaps_unseen(kind, listed)) {
                self.entries.push(entry);
                continue;
            }
            let hint = self.advice(consent, &named, has_orphans);
            if let Some(kind) = kind {
                self.spend_unmatched(kind, consent, &named);
            }
            self.warnings.push(warning(consent, listed, hint));
        }
    }

    /// Never "did you mean": the orphan next in line is as close as a misspelling, and these lists lose data.
    fn advice(&self, consent: Consent, named: &Named, has_orphans: bool) -> &'static str {
        let mut cluster_names = self.desired.clusters.iter().flat_map(|cluster| &cluster.names);
        if consent == Consent::Recreate {
            "list the name that the plan prints for what is missing, or remove the entry"
        } else if cluster_names.any(|name| named.id == format!("{CLUSTER}/{name}")) && !has_orphans {
            "that cluster is still declared; remove this entry, or first take its nodes out of the manifests"
        } else if named.uses < consent.uses(self.memory, &named.short) {
            "it matched none when it was first applied, and so is used up; remove it, and list any orphan that you \
             mean under the name that the plan prints"
        } else if has_orphans {
            "compare it with the orphans in the plan, or remove the entry"
        } else {
            "correct the name, or remove the entry"
        }
    }

    /// Then nobody can tell which names have been used, and so which of them would match.
    fn is_register_unseen(&self, kind: &dyn AnyKind) -> bool {
        self.world.partly_unseen(kind).is_none()
            && self.memory.places_of(kind.provider_type()).any(|place| place.check_seen().is_err())
    }

    /// An entry that is older than the register has most likely done its work.
    fn spend_if_late(&self, kind: &dyn AnyKind, consent: Consent, named: &Named) -> bool {
        let late = self.memory.places_of(kind.provider_type()).find(|place| place.is_late && place.is_writable());
        match (late, consent.counters()) {
            (Some(place), Some(counters)) if kind.holds_data() && !self.has_candidate(consent, &named.short) => {
                place.count(counters.acted, &named.short, named.uses.saturating_add(1));
                true
            }
            _ => false,
        }
    }

    /// Left as it is, the entry would act on whatever comes to bear the name, as soon as a revert brings it back.
    fn spend_unmatched(&self, kind: &dyn AnyKind, consent: Consent, named: &Named) {
        let Some(counters) = consent.counters() else { return };
        let is_undecided = self.uncompared.borrow().contains(&named.id);
        let is_spent = named.uses < consent.uses(self.memory, &named.short);
        if !kind.holds_data() || is_undecided || is_spent {
            return;
        }
        let mut places = self.memory.places_of(kind.provider_type()).chain(self.memory.keepers());
        let Some(place) = places.find(|place| place.is_made() && place.is_writable()) else { return };
        let next = named.uses.saturating_add(1);
        if self.has_candidate(consent, &named.short) {
            // It is merely mistyped, and must not use up the name that the plan has printed.
            place.count(counters.ahead, &named.short, next);
        } else {
            place.count(counters.unmatched, &named.short, next.max(self.memory.spent(counters.ahead, &named.short)));
        }
    }

    fn perhaps_unseen(&self, kind: &dyn AnyKind, listed: &Listed) -> Option<Entry> {
        let provider = self.world.partly_unseen(kind)?;
        let address = Address { provider: provider.clone(), kind: kind.name(), key: listed.name.as_str().into() };
        let mut entry = Entry { origin: Some(listed.span), ..Entry::new(listed.name.clone(), address) };
        let message = format!(
            "it is listed in trueup.yaml, but was not found; it may be one of the objects that could not be read on \
             `{provider}`"
        );
        let hint = "trueup cannot read what is locked, hidden from its credentials or on a dead host; \
                    if the entry has done its work, remove it";
        entry.stop(State::Unknown, Problem::new(message).hint(hint));
        Some(entry)
    }
}

fn warning(consent: Consent, listed: &Listed, hint: &str) -> Diagnostic {
    let message = match consent {
        Consent::Recreate => format!("`{}` names nothing that is missing", listed.name),
        Consent::Destroy | Consent::Release => format!("`{}` matches no orphan", listed.name),
    };
    Diagnostic::warning(listed.span, Problem::new(message).hint(hint))
}
