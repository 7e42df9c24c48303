//! Objects without data, such as records, take their marks with them when they are deleted by hand. The register keeps
//! a fingerprint of each one's key, so that such a deletion shows as drift.

use super::planner::Planner;
use super::register::Amendment;
use super::vanished::{deleted_by_hand, show_as_drift};
use super::{Action, Address, DriftPolicy, Entry, Kind, Obstacle, State};
use crate::base::mark::Fingerprint;
use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

/// So many fit a register with room to spare. Of a larger zone, those with the lowest fingerprints are kept, which stay
/// the same from pass to pass. Any other that is deleted by hand looks like a new one.
const MAX_REMEMBERED: usize = 40_000;

fn fingerprint(address: &Address) -> u32 {
    Fingerprint::of(&*address.key).into()
}

impl Planner<'_> {
    /// For the entry of a declared object without data that the server does not have.
    pub(super) fn notice_deletion<K: Kind>(&self, entry: &mut Entry) {
        let Some(place) = self.memory.place_of::<K>(&entry.address) else { return };
        let is_reported_only = self.desired.policy.drift == DriftPolicy::Report;
        if entry.action != Action::Create {
            return;
        }
        if let Err(obstacle) = place.check_seen() {
            // Only the register can tell a new object from one that was deleted by hand. Both are created, so that
            // matters only if drift is merely reported.
            if is_reported_only {
                entry.obstruct(obstacle);
            }
        } else if self.remembers::<K>(&entry.address) {
            show_as_drift(entry);
            if is_reported_only && entry.state == State::Pending {
                let hint =
                    "to have it made again, set `drift: correct`, or take it out of the manifests and put it back";
                entry.obstruct(Obstacle::Held(deleted_by_hand().hint(hint)));
            }
        }
    }

    /// Whether the project had an object at this address when the register was last written.
    pub(super) fn remembers<K: Kind>(&self, address: &Address) -> bool {
        let place = self.memory.place_of::<K>(address);
        place.is_some_and(|place| place.register.records_of(K::NAME).binary_search(&fingerprint(address)).is_ok())
    }

    /// To be called once the kind's declared objects have been planned.
    pub(super) fn remember_made<K: Kind>(&self) {
        let mut declared = HashSet::new();
        let mut existing: HashMap<&Address, Vec<u32>> = HashMap::default();
        for entry in self.entries.iter().filter(|entry| entry.declared && entry.address.kind == K::NAME) {
            let fingerprint = fingerprint(&entry.address);
            declared.insert(fingerprint);
            if entry.exists
                && let Some(place) = self.memory.place_of::<K>(&entry.address)
            {
                existing.entry(&place.address).or_default().push(fingerprint);
            }
        }
        let marked = LazyCell::new(|| self.marked::<K>());
        for place in self.memory.places_of(K::PROVIDER) {
            let mut made = existing.remove(&place.address).unwrap_or_default();
            let remembered = place.register.records_of(K::NAME);
            // One that stays with an orphan, or whose guest cannot be read, is still the project's.
            let is_kept = |fingerprint: &&u32| declared.contains(*fingerprint) || marked.contains(*fingerprint);
            made.extend(remembered.iter().filter(is_kept));
            made.sort_unstable();
            made.dedup();
            made.truncate(MAX_REMEMBERED);
            if made != remembered {
                place.amend(Amendment::Records(K::NAME, made));
            }
        }
    }

    /// The fingerprints of the objects that have the project's mark.
    fn marked<K: Kind>(&self) -> HashSet<u32> {
        let inventories = self.world.providers_of(K::PROVIDER).flat_map(|name| self.world.inventory::<K>(name));
        let own = inventories.flat_map(K::all).filter(|(_, live)| self.desired.owns(K::stamp(live)));
        own.map(|(key, _)| Fingerprint::of(key).into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::register::{MAX_REGISTER_BYTES, Packing};

    #[test]
    fn all_that_is_remembered_fits_a_register() {
        let mut made: Vec<u32> = (0..MAX_REMEMBERED).map(|number| Fingerprint::of(number.to_string()).into()).collect();
        made.sort_unstable();
        assert!(Packing { name: "test", version: 1 }.pack(&made).len() < MAX_REGISTER_BYTES * 3 / 4);
    }
}
