//! Which guests need a host, and which hosts come into question for each.

use super::super::guest::work::{manages, spec_of};
use super::super::guest::{GuestSpec, Source, read, size};
use super::super::inventory::{Inventory, LiveGuest, Sight};
use super::super::vm::find_template;
use super::{HOME_NOTE, Placement, Placements, allows};
use crate::plan::rollout::Place;
use crate::plan::{Desired, Resource, View};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// The host that it is on, or would be created on, is in maintenance.
    Maintenance,
    Return,
    /// It is on none of its hosts.
    Moved,
    /// It shares a host with another node of a group that is spread strictly.
    Spread,
    /// The host that it would be created on has no room for it.
    New,
}

pub struct Wish<'a> {
    pub resource: &'a Resource,
    pub spec: &'a GuestSpec,
    pub live: Option<&'a LiveGuest>,
    pub reason: Reason,
    pub hosts: Vec<String>,
    pub home: Option<String>,
    /// In bytes. A guest that is to stay stopped needs none.
    pub memory: u64,
}

/// A declared guest that exists and is the project's, or is known not to exist. Templates stay where they are.
pub struct Declared<'a> {
    pub resource: &'a Resource,
    pub spec: &'a GuestSpec,
    pub live: Option<&'a LiveGuest>,
}

pub fn group_of(resource: &Resource) -> Option<&Place> {
    resource.guest.as_ref()?.place.as_deref()
}

pub fn group_key(resource: &Resource) -> Option<(&str, &str)> {
    group_of(resource).map(|place| (place.cluster.as_str(), place.group.as_str()))
}

pub fn declared<'a>(desired: &'a Desired, provider: &str, inventory: &'a Inventory) -> Vec<Declared<'a>> {
    let mut found = Vec::new();
    for resource in desired.resources().iter().filter(|resource| *resource.address.provider == *provider) {
        let Some(spec) = spec_of(resource).filter(|spec| spec.text("template") != Some("true")) else { continue };
        match inventory.guests.get(&*resource.address.key) {
            Some(Sight::Free) => found.push(Declared { resource, spec, live: None }),
            Some(Sight::Guest(live)) if desired.owns(&live.stamp) && !live.flag("template") => {
                found.push(Declared { resource, spec, live: Some(live) });
            }
            _ => {}
        }
    }
    found
}

impl<'a> Declared<'a> {
    /// Whether it has yet to be given its first host.
    pub fn is_new(&self) -> bool {
        self.live.is_none_or(|live| live.is_being_created() && !live.running)
    }

    fn template(&self, inventory: &'a Inventory) -> Option<&'a LiveGuest> {
        let Source::Clone(source) = &self.spec.source else { return None };
        find_template(inventory, &source.from, self.spec.host.as_deref()).ok()
    }

    /// Where it is, or where its manifest alone would put it.
    pub fn host(&self, inventory: &'a Inventory) -> Option<&'a str> {
        let present = self.live.map(|live| live.host.as_str());
        if !self.is_new() {
            return present;
        }
        let of_template = || Some(self.template(inventory)?.host.as_str());
        self.spec.host.as_deref().or(present).or_else(of_template).or_else(|| inventory.first_online_host())
    }

    pub fn memory(&self, inventory: &'a Inventory) -> u64 {
        let runs = if self.is_new() {
            self.spec.text("power") == Some("running")
        } else {
            self.live.is_some_and(|it| it.running)
        };
        if !runs {
            return 0;
        }
        let inherited =
            || size(read(self.spec, self.live.or_else(|| self.template(inventory))?, "memory", View::InForce).as_ref());
        size(self.spec.values.get("memory")).or_else(inherited).map_or(0, |size| size.0)
    }

    fn may_be_moved(&self) -> bool {
        let is_ignored = self.spec.values.contains_key("host") && !manages(self.resource, "host");
        self.is_new() || !is_ignored && !self.resource.rules.ignore.iter().any(|key| key == "host")
    }
}

struct Finder<'a> {
    desired: &'a Desired,
    inventory: &'a Inventory,
    /// The hosts that are online and not in maintenance.
    open: Vec<String>,
    wishes: Vec<Wish<'a>>,
    /// Those that need no choice.
    settled: Placements,
    /// As the new guests so far would leave it.
    free_memory: BTreeMap<String, u64>,
}

pub fn find<'a>(desired: &'a Desired, provider: &str, inventory: &'a Inventory) -> (Vec<Wish<'a>>, Placements) {
    let is_open = |(host, online): &(&String, &bool)| **online && !desired.policy.is_in_maintenance(host);
    let mut finder = Finder {
        desired,
        inventory,
        open: inventory.hosts.iter().filter(is_open).map(|(host, _)| host.clone()).collect(),
        wishes: Vec::new(),
        settled: Placements::new(),
        free_memory: inventory.free_memory.clone(),
    };
    let guests = declared(desired, provider, inventory);
    let mut strict_groups: BTreeMap<_, Vec<&Declared>> = BTreeMap::new();
    for guest in guests.iter().filter(|guest| guest.may_be_moved()) {
        let earlier = finder.wishes.len() + finder.settled.len();
        match guest.live {
            Some(live) if !guest.is_new() => finder.consider_present(guest, live),
            _ => finder.consider_new(guest),
        }
        let stays = finder.wishes.len() + finder.settled.len() == earlier;
        if stays && group_of(guest.resource).is_some_and(|place| place.is_spread_strictly) {
            strict_groups.entry(group_key(guest.resource)).or_default().push(guest);
        }
    }
    for nodes in strict_groups.values() {
        finder.consider_spread(nodes);
    }
    finder.wishes.sort_by_key(|wish| wish.reason);
    (finder.wishes, finder.settled)
}

impl<'a> Finder<'a> {
    fn is_closed(&self, host: &str) -> bool {
        self.desired.policy.is_in_maintenance(host)
    }

    fn open_for(&self, spec: &GuestSpec) -> Vec<String> {
        self.open.iter().filter(|host| allows(spec, host)).cloned().collect()
    }

    fn wish(&mut self, guest: &Declared<'a>, reason: Reason, hosts: Vec<String>, home: Option<&str>) {
        let Declared { resource, spec, live } = *guest;
        let memory = guest.memory(self.inventory);
        self.wishes.push(Wish { resource, spec, live, reason, hosts, home: home.map(String::from), memory });
    }

    /// A guest that has no other host of its own may go to any, or its host could never be emptied.
    fn evacuate(&mut self, guest: &Declared<'a>, home: &str) {
        let own = self.open_for(guest.spec);
        let hosts = if own.is_empty() { self.open.clone() } else { own };
        self.wish(guest, Reason::Maintenance, hosts, Some(home));
    }

    fn stay(&mut self, live: &LiveGuest, home: &str) {
        self.settled.insert(live.vmid.clone(), Placement::On { host: live.host.clone(), home: Some(home.to_owned()) });
    }

    fn consider_present(&mut self, guest: &Declared<'a>, live: &'a LiveGuest) {
        let spec = guest.spec;
        let noted = live.stamp.mark().and_then(|mark| mark.note(HOME_NOTE));
        let home = noted.filter(|home| allows(spec, home) && self.inventory.hosts.contains_key(*home));
        let is_misplaced = read(spec, live, "host", View::Configured).as_ref() != spec.values.get("host");
        let own_hosts = self.open_for(spec);
        match (home, spec.host.as_deref()) {
            _ if self.is_closed(&live.host) && !(is_misplaced && home.is_none() && !own_hosts.is_empty()) => {
                self.evacuate(guest, home.unwrap_or(&live.host));
            }
            (Some(home), _) if home == live.host => {}
            (Some(home), _) if self.open.iter().any(|host| host == home) => {
                self.wish(guest, Reason::Return, vec![home.to_owned()], Some(home));
            }
            (Some(home), _) => self.stay(live, home),
            (None, Some(declared)) if is_misplaced && own_hosts.is_empty() && self.is_closed(declared) => {
                self.stay(live, declared);
            }
            _ if is_misplaced && spec.hosts.len() > 1 => self.wish(guest, Reason::Moved, own_hosts, None),
            _ => {}
        }
    }

    fn consider_new(&mut self, guest: &Declared<'a>) {
        let Some(usual) = guest.host(self.inventory) else { return };
        if self.is_closed(usual) {
            return self.evacuate(guest, usual);
        }
        let memory = guest.memory(self.inventory);
        let has_room = |host: &str| self.free_memory.get(host).is_none_or(|free| *free >= memory);
        let others = if has_room(usual) { Vec::new() } else { self.open_for(guest.spec) };
        let roomier = others.iter().find(|host| has_room(host)).cloned();
        if let Some(free) = self.free_memory.get_mut(roomier.as_deref().unwrap_or(usual)) {
            *free = free.saturating_sub(memory);
        }
        if roomier.is_some() {
            self.wish(guest, Reason::New, others, None);
        }
    }

    /// `nodes` are those of one group that have no other reason to move.
    fn consider_spread(&mut self, nodes: &[&Declared<'a>]) {
        let inventory = self.inventory;
        let key = group_key(nodes[0].resource);
        let members = self.desired.resources().iter().filter(|resource| group_key(resource) == key);
        let is_unseen =
            |node: &Resource| matches!(inventory.guests.get(&*node.address.key), Some(Sight::Unreadable { .. }));
        // Any host that seems to have none of the group may have the node that cannot be seen.
        if members.into_iter().any(is_unseen) {
            return;
        }
        // Of the nodes that share a host, one that exists stays, and of those the one that was meant for it.
        let mut nodes = nodes.to_vec();
        nodes.sort_by_key(|node| {
            (node.is_new(), node.spec.hosts.len() > 1, node.host(inventory) != node.spec.host.as_deref())
        });
        let mut taken: Vec<&str> = Vec::new();
        let mut surplus = Vec::new();
        for node in nodes {
            match node.host(inventory) {
                Some(host) if !taken.contains(&host) => taken.push(host),
                _ => surplus.push(node),
            }
        }
        for node in surplus {
            let mut free = self.open_for(node.spec);
            free.retain(|host| !taken.contains(&host.as_str()));
            if !free.is_empty() && !node.spec.hosts.is_empty() {
                self.wish(node, Reason::Spread, free, None);
            }
        }
    }
}
