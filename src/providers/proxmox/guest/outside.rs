//! Reads the settings of guests that Proxmox keeps outside their configuration: the firewall, replication, and
//! raw `lxc.*` lines.
//!
//! They cost requests of their own, so they are read only where something depends on them.

use super::super::client::Proxmox;
use super::super::datacenter::firewall;
use super::super::inventory::{LiveGuest, Sight};
use super::super::section::{Datacenter, Reader, Row};
use super::super::{Container, Vm};
use super::{GuestSpec, GuestType, raw_lines, replication};
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::Obstacle;
use crate::provider::Scope;
use futures_util::{StreamExt, stream};
use std::collections::{BTreeMap, HashMap};

const READS_IN_HAND: usize = 128;

pub fn lacks_outside_settings(spec: &GuestSpec, live: &LiveGuest) -> bool {
    spec.firewall.is_some() && live.firewall.is_none()
        || spec.values.contains_key(replication::FIELD) && live.replication.is_none()
        || spec.values.contains_key(raw_lines::FIELD) && live.raw_lines.is_none()
}

/// Whether the guest has such a field in its manifest, or in its mark and so still to be undone.
fn manages(scope: &Scope<'_>, guest: &LiveGuest, is_such: impl Fn(&str) -> bool) -> bool {
    let (desired, vmid) = (scope.desired, &guest.vmid);
    let spec = guest
        .guest_type
        .pick(desired.spec::<Vm>(scope.provider, vmid), desired.spec::<Container>(scope.provider, vmid));
    let Some(spec) = spec else { return false };
    let marked = desired.own_mark(&guest.stamp).into_iter().flat_map(|mark| mark.keys.keys());
    spec.values.keys().chain(marked).any(|field| is_such(field))
}

fn unreadable(guest: &LiveGuest, what: &str, error: &Error) -> Sight {
    let obstacle = Obstacle::Unknown(Problem::new(format!("its {what} could not be read: {error}")));
    Sight::Unreadable { obstacle, name: guest.listed_name.clone() }
}

impl Proxmox {
    pub(in super::super) async fn add_outside_settings(
        &self,
        scope: &Scope<'_>,
        datacenter: &Datacenter,
        sights: &mut BTreeMap<String, Sight>,
    ) {
        // Anyone's rules may name the set or group that is about to be deleted.
        let wants_all =
            scope.desired.is_import_trial || datacenter.leaving.iter().any(|kind| firewall::KINDS.contains(kind));
        let reads = sights.values_mut().map(|sight| async move {
            self.add_firewall(scope, sight, wants_all).await;
            self.add_raw_lines(scope, sight).await;
        });
        stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(READS_IN_HAND).count().await;
        self.add_replication(scope, sights).await;
    }

    async fn add_firewall(&self, scope: &Scope<'_>, sight: &mut Sight, wants_all: bool) {
        let Sight::Guest(guest) = sight else { return };
        let is_managed = manages(scope, guest, firewall::guest::holds);
        if !is_managed && !wants_all {
            return;
        }
        let path = ["nodes", &guest.host, guest.guest_type.path(), &guest.vmid];
        match firewall::guest::observe(&Reader::new(self), path).await {
            Err(error) if is_managed => *sight = unreadable(guest, "firewall", &error),
            seen => guest.firewall = Some(seen),
        }
    }

    async fn add_raw_lines(&self, scope: &Scope<'_>, sight: &mut Sight) {
        let Sight::Guest(guest) = sight else { return };
        let is_wanted = scope.desired.is_import_trial || manages(scope, guest, |field| field == raw_lines::FIELD);
        if guest.guest_type == GuestType::Container && is_wanted {
            match self.read_raw_lines(["nodes", &guest.host, guest.guest_type.path(), &guest.vmid]).await {
                Ok(lines) => guest.raw_lines = Some(lines),
                Err(error) => *sight = unreadable(guest, "raw `lxc.*` lines", &error),
            }
        }
    }

    async fn add_replication(&self, scope: &Scope<'_>, sights: &mut BTreeMap<String, Sight>) {
        let is_managed = |guest: &LiveGuest| manages(scope, guest, replication::holds);
        let is_wanted = |sight: &&mut Sight| matches!(sight, Sight::Guest(guest) if scope.desired.is_import_trial || is_managed(guest));
        let wanted: Vec<&mut Sight> = sights.values_mut().filter(is_wanted).collect();
        if wanted.is_empty() {
            return;
        }
        let mut jobs = Reader::new(self).rows(&replication::JOBS).await.map(|rows| {
            let mut by_guest: HashMap<String, Vec<Row>> = HashMap::new();
            for row in rows {
                by_guest.entry(row.text("guest")).or_default().push(row);
            }
            by_guest
        });
        for sight in wanted {
            let Sight::Guest(guest) = sight else { continue };
            match &mut jobs {
                Ok(jobs) => guest.replication = Some(jobs.remove(&guest.vmid).unwrap_or_default()),
                Err(error) if is_managed(guest) => *sight = unreadable(guest, "replication jobs", error),
                Err(_) => {}
            }
        }
    }
}
