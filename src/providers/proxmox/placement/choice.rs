//! Chooses among the hosts that could take a guest, and keeps count of what the choices so far add to each.

use super::super::inventory::Inventory;
use super::wishes::{Reason, Wish, declared, group_key, group_of};
use crate::plan::Desired;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

pub struct Load<'a> {
    free_memory: BTreeMap<String, u64>,
    /// By cluster, group and host.
    nodes: HashMap<((&'a str, &'a str), String), usize>,
}

impl<'a> Load<'a> {
    /// Counts every guest where it is or is to be created, but for those that are still to be given a host.
    pub fn new(desired: &'a Desired, provider: &str, inventory: &'a Inventory, wishes: &[Wish]) -> Self {
        let undecided: HashSet<u32> = wishes.iter().map(|wish| wish.spec.vmid).collect();
        let mut load = Self { free_memory: inventory.free_memory.clone(), nodes: HashMap::new() };
        for guest in declared(desired, provider, inventory).iter().filter(|guest| !undecided.contains(&guest.spec.vmid))
        {
            if let Some(host) = guest.host(inventory) {
                load.add(group_key(guest.resource), host, if guest.is_new() { guest.memory(inventory) } else { 0 });
            }
        }
        load
    }

    fn add(&mut self, group: Option<(&'a str, &'a str)>, host: &str, memory: u64) {
        if let Some(free) = self.free_memory.get_mut(host) {
            *free = free.saturating_sub(memory);
        }
        if let Some(group) = group {
            *self.nodes.entry((group, host.to_owned())).or_default() += 1;
        }
    }

    /// Of the hosts with room, the one with the fewest nodes of the guest's group, and then with the most memory free.
    pub fn choose<'h>(&mut self, wish: &Wish<'a>, hosts: &[&'h str]) -> Option<&'h str> {
        let group = group_key(wish.resource);
        let free = |host: &str| self.free_memory.get(host).copied().unwrap_or(u64::MAX);
        let peers =
            |host: &str| group.and_then(|group| self.nodes.get(&(group, host.to_owned()))).copied().unwrap_or(0);
        let is_strict = group_of(wish.resource).is_some_and(|place| place.is_spread_strictly);
        let is_usual = |host: &str| wish.spec.host.as_deref() == Some(host);
        let rank = |host: &&'h str| {
            let is_shared = is_strict && peers(host) > 0;
            (is_shared, free(host) < wish.memory, peers(host), Reverse(free(host)), !is_usual(host))
        };
        let may_go_to = |host: &&'h str| match wish.reason {
            // The manifest leaves it no choice but to move, and the plan warns of the shortage.
            Reason::Moved => true,
            Reason::Spread => free(host) >= wish.memory && peers(host) == 0,
            Reason::Maintenance | Reason::Return | Reason::New => free(host) >= wish.memory,
        };
        let chosen = hosts.iter().copied().filter(may_go_to).min_by_key(rank)?;
        self.add(group, chosen, wish.memory);
        Some(chosen)
    }
}
