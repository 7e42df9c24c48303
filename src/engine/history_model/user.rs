//! What people do, in Git and on the server.

use super::Story;
use super::guest::DATA;
use super::judge::Breach;
use super::revision::{Declared, Revision, SLOTS, is_node};
use super::server::{Flavour, Machine};
use crate::base::mark::Stamp;
use crate::plan::{Entry, Plan, State};

/// The word that follows `lead` in an entry's hint, as a person would copy it.
fn printed_after(entry: &Entry, lead: &str) -> Option<String> {
    let (_, rest) = entry.problem.as_ref()?.hint.as_ref()?.split_once(lead)?;
    Some(rest.split('`').next()?.to_owned())
}

impl Story {
    pub(super) fn head(&self) -> Revision {
        self.commits.last().cloned().unwrap_or_default()
    }

    fn commit(&mut self, what: &str, revision: Revision) {
        self.log.push(format!("commit: {what}: {revision:?}"));
        self.commits.push(revision);
    }

    fn earlier_commit(&mut self) -> Revision {
        // Most reverts and checkouts go back only a little.
        let reach = if self.rng.bool() { 4 } else { self.commits.len() };
        let first = self.commits.len().saturating_sub(reach);
        self.commits[self.rng.usize(first..self.commits.len())].clone()
    }

    fn any_machine(&mut self) -> Option<Machine> {
        let machines: Vec<Machine> = self.server.state().machines.values().cloned().collect();
        self.rng.choice(machines)
    }

    /// A pass that may well be killed.
    async fn stormy_pass(&mut self, revision: &Revision, has_new_consent: bool) -> Option<Plan> {
        let writes = (self.rng.u8(..3) == 0).then(|| self.rng.u32(..12));
        self.pass(revision, writes, has_new_consent).await
    }

    pub(super) async fn happen(&mut self) {
        let slot = self.rng.usize(..SLOTS);
        match self.rng.u8(..32) {
            0..=3 => self.declare_guest(slot),
            4..=7 => self.edit_guest(slot),
            8..=12 => {
                let earlier = self.earlier_commit();
                self.commit("a revert or a force-push", earlier);
            }
            13..=14 => {
                let stale = self.earlier_commit();
                self.log.push(format!("a stale checkout is applied: {stale:?}"));
                self.stormy_pass(&stale, false).await;
                return;
            }
            15..=21 => return self.give_consent().await,
            22..=23 => return self.raise_generation(slot).await,
            _ => {
                self.meddle();
                if self.rng.bool() {
                    return;
                }
            }
        }
        self.stormy_pass(&self.head(), false).await;
    }

    /// Entries that name the guest have to go when it is declared again, as `validate` insists.
    pub(super) fn declare_guest(&mut self, slot: usize) {
        let mut revision = self.head();
        if revision.guests[slot].is_some() {
            return self.edit_guest(slot);
        }
        let declared = Declared {
            name: format!("g{slot}"),
            renamed_from: None,
            id: format!("{slot}{}", self.rng.u8(..4) / 3),
            generation: 0,
            adopt: None,
            has_data_disk: self.rng.bool(),
        };
        revision.destroy.retain(|(name, _)| !name.starts_with(&declared.resource()) || name.contains('+'));
        revision.release.retain(|name| !name.starts_with(&declared.resource()));
        revision.guests[slot] = Some(declared);
        self.commit("declare a guest", revision);
    }

    fn edit_guest(&mut self, slot: usize) {
        let mut revision = self.head();
        let Some(guest) = &mut revision.guests[slot] else { return self.declare_guest(slot) };
        let what = match self.rng.u8(..8) {
            0..=2 => {
                revision.guests[slot] = None;
                "take a guest out"
            }
            3..=5 => {
                guest.has_data_disk = !guest.has_data_disk;
                revision.destroy.retain(|(name, _)| !name.starts_with(&guest.resource()) || name.contains('+'));
                "add or take out a disk"
            }
            6 => {
                let name = format!("{}r", guest.name);
                guest.renamed_from = Some(std::mem::replace(&mut guest.name, name));
                "rename a guest"
            }
            _ => {
                guest.generation = 0;
                revision.group_generation = 0;
                "drop the generation"
            }
        };
        self.commit(what, revision);
    }

    /// Something done on the server by hand.
    fn meddle(&mut self) {
        let (choice, machine, now) = (self.rng.u8(..13), self.any_machine(), self.engine.now().timestamp());
        let backup = self.rng.choice(self.backups.iter()).cloned();
        let free_id = format!("{}0", self.rng.usize(..SLOTS));
        let state = &mut *self.server.state();
        let what = match (choice, machine, backup) {
            (0..=3, Some(machine), _) => {
                let notes = machine.stamp.mark().into_iter().flat_map(|mark| mark.notes.keys());
                let has_ticket = notes.into_iter().any(|note| note.starts_with("destroying") || note == "rebuilding");
                if state.flavour == Flavour::Domain && has_ticket {
                    return;
                }
                self.backups.push(machine.clone());
                format!("{} is backed up", machine.id)
            }
            (4..=6, _, Some(backup)) => {
                let name = backup.stamp.mark().map(|mark| mark.resource.clone()).unwrap_or_default();
                state.judge.no_longer_lost(&backup.id, &name);
                state.put_back(backup.clone(), now);
                format!("{} is restored", backup.id)
            }
            // The description stays current. The disks are those of some earlier time.
            (7, Some(mut machine), _) if state.flavour != Flavour::Domain => {
                machine.disks.insert(DATA.to_owned());
                state.put_back(machine.clone(), now);
                format!("{} is rolled back", machine.id)
            }
            (8..=9, Some(machine), _) => {
                state.machines.remove(&machine.id);
                state.judge.deleted_by_hand(&machine, &state.machines);
                format!("{} is deleted", machine.id)
            }
            (10, Some(machine), _) => {
                state.machines.insert(machine.id.clone(), Machine { stamp: Stamp::Unmarked, ..machine.clone() });
                format!("the mark of {} is wiped", machine.id)
            }
            (11, Some(mut machine), _) if machine.disks.contains(DATA) => {
                machine.disks.remove(DATA);
                state.machines.insert(machine.id.clone(), machine.clone());
                format!("the second disk of {} is deleted", machine.id)
            }
            _ if !state.machines.contains_key(&free_id) => {
                let object = state.judge.new_object();
                state.add(&free_id, Stamp::Unmarked, object);
                format!("a stranger takes {free_id}")
            }
            _ => return,
        };
        self.log.push(what);
    }

    /// Commits a consent. Returns the plan that is left if nothing was put in its way.
    async fn commit_consent(&mut self, what: &str, mut revision: Revision) -> Option<Plan> {
        revision.holds_deletions = self.rng.u8(..6) == 0;
        self.commit(what, revision.clone());
        let plan = self.stormy_pass(&revision, true).await;
        if revision.holds_deletions {
            self.commit("allow deletions again", Revision { holds_deletions: false, ..revision });
            return None;
        }
        plan
    }

    fn expect(&mut self, has_worked: bool) {
        if !has_worked {
            self.server.state().judge.breaches.push(Breach::FreshConsentIgnored);
        }
    }

    /// Reads the plan, and does what one of its entries suggests.
    async fn give_consent(&mut self) {
        let mut revision = self.head();
        let Some(plan) = self.pass(&revision, None, false).await else { return };
        let is_open = |entry: &&Entry| match entry.state {
            State::Orphaned | State::Missing => true,
            State::Conflict => printed_after(entry, "`lifecycle.adopt: ").is_some(),
            _ => false,
        };
        let open: Vec<&Entry> = plan.entries.iter().filter(is_open).collect();
        let Some(entry) = self.rng.choice(open) else { return };
        let id = entry.address.key.to_string();
        let is_marked = |story: &Self| story.server.state().machines.get(&id).is_some_and(|m| m.stamp.mark().is_some());
        let part = entry.id.ends_with("/disks/data").then_some(DATA);
        match entry.state {
            State::Orphaned if part.is_none() && self.rng.u8(..4) == 0 => {
                revision.release.push(entry.id.clone());
                let is_adopted_again = revision.declared().any(|(_, guest)| guest.id == id && guest.adopt.is_some());
                if self.commit_consent("release an orphan", revision).await.is_some() {
                    self.expect(!is_marked(self) || is_adopted_again);
                }
            }
            State::Orphaned => {
                self.server.state().judge.gives_up_disk(&id);
                let object = self.server.state().machines[&id].object;
                let consent = self.server.state().judge.consent_to_destroy(&id, object, part);
                revision.destroy.push((entry.id.clone(), consent));
                if let Some(plan) = self.commit_consent("destroy an orphan", revision).await {
                    let is_used = self.server.state().judge.is_used(consent);
                    self.expect(is_used || waits_for_other_nodes(&plan, &id));
                }
            }
            State::Missing if part.is_some() => {
                revision.recreate.push(entry.id.clone());
                self.server.state().judge.gives_up_disk(&id);
                if self.commit_consent("recreate a missing disk", revision).await.is_some() {
                    let has_disk = self.server.state().machines[&id].disks.contains(DATA);
                    self.expect(has_disk);
                }
            }
            State::Missing => {
                revision.recreate.push(entry.id.clone());
                self.server.state().judge.no_longer_lost(&id, entry.owner.as_deref().unwrap());
                if let Some(plan) = self.commit_consent("recreate a missing guest", revision).await {
                    self.expect(is_marked(self) || has_orphaned_namesake(&plan, entry));
                }
            }
            _ => {
                let value = printed_after(entry, "`lifecycle.adopt: ").unwrap();
                let guest = revision.guests.iter_mut().flatten().find(|guest| guest.id == id).unwrap();
                guest.adopt = Some(if value == "true" { 1 } else { value.parse().unwrap() });
                let (slot, value) = (id[..1].parse().unwrap(), guest.adopt.unwrap());
                let object = self.server.state().machines[&id].object;
                self.server.state().judge.consent_to_adopt(slot, value, object);
                if self.commit_consent("adopt a guest", revision).await.is_some() {
                    self.expect(is_marked(self));
                }
            }
        }
    }

    async fn raise_generation(&mut self, slot: usize) {
        let mut revision = self.head();
        let Some(plan) = self.pass(&revision, None, false).await else { return };
        let next = 1 + self.commits.iter().map(|commit| commit.generation_of(slot)).max().unwrap_or(0);
        let Some(guest) = &mut revision.guests[slot] else { return };
        let id = guest.id.clone();
        if is_node(slot) {
            revision.group_generation = next;
        } else {
            guest.generation = next;
        }
        let name = revision.guests[slot].as_ref().unwrap().resource();
        let is_well = plan.entries.iter().any(|entry| entry.id == name && entry.state == State::InSync);
        if let Some(plan) = self.commit_consent("raise a generation", revision).await {
            let has_rebuilt = self.server.state().judge.has_rebuilt(slot, next);
            self.expect(has_rebuilt || !is_well || waits_for_other_nodes(&plan, &id));
        }
    }
}

/// A group that lacks a node cannot spare another.
fn waits_for_other_nodes(plan: &Plan, id: &str) -> bool {
    let is_waiting =
        |entry: &Entry| *entry.address.key == *id && entry.state == State::Waiting && entry.member.is_some();
    plan.entries.iter().any(is_waiting) && plan.rollouts.iter().any(|rollout| rollout.state.is_stuck())
}

/// No guest is created while an orphan at another id has its name.
fn has_orphaned_namesake(plan: &Plan, missing: &Entry) -> bool {
    let is_twin = |entry: &Entry| entry.state == State::Orphaned && entry.address.key[..1] == missing.address.key[..1];
    plan.entries.iter().any(is_twin)
}
