//! `Cluster/NAME` under `destroy`, which stands for all the nodes of that cluster that are orphans when it is first seen.
//!
//! It is used once like any other entry. The write that counts it binds each of those nodes' own consent, and notes beside
//! that which use of the cluster's name it came from. A node that becomes an orphan later has no such note.

use super::consent::{Consent, Named};
use super::planner::Planner;
use super::register::Tracker;
use super::rollout::{CLUSTER, CLUSTER_NOTE};
use super::{AnyKind, Kind};
use crate::base::mark::Mark;

/// What the list says of the cluster of one orphaned node.
pub struct ClusterConsent {
    /// `Cluster/NAME`.
    pub short: String,
    /// How often that had been used before the entry that covers this node, if there is one.
    pub given: Option<u32>,
    /// The entry that would cover it, where the plan should say that.
    pub advice: Option<String>,
}

fn spelling(short: &str, uses: u32) -> String {
    if uses == 0 { short.to_owned() } else { format!("{short}+{uses}") }
}

/// `None` for an entry that names no cluster.
pub fn parse(entry: &str) -> Option<Named> {
    entry.strip_prefix(CLUSTER)?.strip_prefix('/')?;
    let numbered = entry.rsplit_once('+').and_then(|(short, uses)| Some((short, uses.parse().ok()?)));
    let (short, uses) = numbered.unwrap_or((entry, 0));
    Some(Named { id: short.to_owned(), short: short.to_owned(), uses })
}

impl super::Listed {
    /// Whether it names, in any use, the cluster of the node with this mark.
    pub fn names_cluster_of(&self, mark: &Mark) -> bool {
        parse(&self.name)
            .zip(mark.note(CLUSTER_NOTE))
            .is_some_and(|(named, cluster)| named.id == format!("{CLUSTER}/{cluster}"))
    }
}

impl<'a> Planner<'a> {
    /// `None` for a guest that is no node.
    pub(super) fn cluster_consent<K: Kind>(&self, mark: &Mark, tracker: &Tracker<K>) -> Option<ClusterConsent> {
        let cluster = mark.note(CLUSTER_NOTE)?;
        let short = format!("{CLUSTER}/{cluster}");
        self.note_candidate(Consent::Destroy, &short);
        let uses = Consent::Destroy.uses(self.memory, &short);
        let mut numbers = tracker.bound_through_cluster().into_iter().chain([uses]);
        let given = numbers.find(|number| self.consents.has(Consent::Destroy, &[spelling(&short, *number)]));
        let has_left = self.desired.clusters.iter().all(|known| known.names.iter().all(|name| name != cluster));
        let advice = (has_left || uses > 0).then(|| spelling(&short, uses));
        Some(ClusterConsent { short, given, advice })
    }

    /// The kind by which to judge a cluster's entry that matches nothing: one that may hide its nodes, or else one whose
    /// register can count it.
    pub(super) fn kind_of_nodes(&self) -> Option<&'a dyn AnyKind> {
        let guests = || self.kinds.iter().copied().filter(|kind| kind.is_guest());
        let places = |kind: &dyn AnyKind| self.memory.places_of(kind.provider_type());
        let may_hide = |kind: &&dyn AnyKind| {
            self.world.partly_unseen(*kind).is_some() || places(*kind).any(|place| place.check_seen().is_err())
        };
        let has_register = |kind: &&dyn AnyKind| places(*kind).any(|place| place.is_made() || place.is_late);
        guests().find(may_hide).or_else(|| guests().find(has_register)).or_else(|| guests().next())
    }
}
