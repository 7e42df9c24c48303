//! One commit of the made-up repository.

use super::guest::{DATA, Guest, KIND};
use super::judge::ConsentId;
use crate::base::document::Span;
use crate::plan::rollout::{Cluster, GuestRules, Place, RolloutRules};
use crate::plan::{Address, Desired, Field, Listed, Policy, Resource, Rules, Value};
use std::sync::Arc;
use std::time::Duration;

/// The first two guests stand alone, and the others are the nodes of one group.
pub const SLOTS: usize = 4;
const FIRST_NODE: usize = 2;

pub fn is_node(slot: usize) -> bool {
    slot >= FIRST_NODE
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub name: String,
    pub renamed_from: Option<String>,
    pub id: String,
    /// A node has its group's instead.
    pub generation: u32,
    pub adopt: Option<u32>,
    pub has_data_disk: bool,
}

impl Declared {
    pub fn resource(&self) -> String {
        format!("{KIND}/{}", self.name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Revision {
    pub guests: [Option<Declared>; SLOTS],
    pub group_generation: u32,
    pub destroy: Vec<(String, ConsentId)>,
    pub recreate: Vec<String>,
    pub release: Vec<String>,
    /// Stands for a closed window: a consent is seen, but cannot act yet.
    pub holds_deletions: bool,
}

impl Revision {
    pub fn declared(&self) -> impl Iterator<Item = (usize, &Declared)> {
        self.guests.iter().enumerate().filter_map(|(slot, declared)| Some((slot, declared.as_ref()?)))
    }

    pub fn generation_of(&self, slot: usize) -> u32 {
        if is_node(slot) {
            self.group_generation
        } else {
            self.guests[slot].as_ref().map_or(0, |guest| guest.generation)
        }
    }

    pub fn desired(&self) -> Arc<Desired> {
        let listed = |name: &String| Listed { name: name.clone(), span: Span::default() };
        let policy = Policy {
            destroy: self.destroy.iter().map(|(name, _)| listed(name)).collect(),
            recreate: self.recreate.iter().map(listed).collect(),
            release: self.release.iter().map(listed).collect(),
            max_deletes: if self.holds_deletions { 0 } else { 100 },
            ..Policy::default()
        };
        let mut desired = Desired::new("lab".into(), Vec::new(), policy);
        let rollout = Arc::new(RolloutRules { soak: Duration::ZERO, ..RolloutRules::default() });
        let place = Arc::new(Place {
            cluster: "lab".into(),
            group: "nodes".into(),
            position: 0,
            is_spread_strictly: false,
            rules: rollout.clone(),
        });
        for (slot, declared) in self.declared() {
            let guest = GuestRules {
                generation: self.generation_of(slot),
                has_own_generation: false,
                is_disposable: false,
                restarts: None,
                hostname: declared.name.clone(),
                address: None,
                should_run: true,
                source: None,
                place: is_node(slot).then(|| place.clone()),
                ..GuestRules::default()
            };
            let renamed_from = declared.renamed_from.iter().map(|name| format!("{KIND}/{name}")).collect();
            let rules = Rules { adopt: declared.adopt, renamed_from, ..Rules::default() };
            let fields = declared.has_data_disk.then(|| Field::new(DATA, Value::Present)).into_iter().collect();
            let address = Address::of::<Guest<false>>(&"host".into(), &declared.id);
            let resource = Resource::new::<Guest<false>>(declared.name.clone(), address, (), fields);
            desired.add(Resource { guest: Some(guest.into()), rules: rules.into(), ..resource });
        }
        desired.clusters.push(Cluster {
            names: vec!["lab".into()],
            groups: vec![(place, Vec::new())],
            rules: rollout,
            bootstrap: Vec::new(),
            backup: None,
        });
        Arc::new(desired)
    }
}
