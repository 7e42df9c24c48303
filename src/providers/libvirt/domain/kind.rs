//! Domains, as the planner sees them.

use super::execute::{Action, Operation};
use super::observe::{LiveDomain, set_released};
use super::spec::{Class, DEFINED, DeviceKey, DomainSpec, Medium, ON_BOOT, POWER, STATE, WAIT_FOR_LEASE};
use super::{addressing, creation, definition, devices, effect, links, seed, settings, sizes, storage, traces, update};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp, storing};
use crate::base::value::Size;
use crate::manifest::Lease;
use crate::plan::register::Traces;
use crate::plan::rollout::Machine;
use crate::plan::{
    Address, Aftermath, Change, Data, Effect, HOLD, Hold, Identities, Identity, Kind, Next, Observation, Obstacle,
    Scene, Step, Update, Value, View,
};
use crate::provider::guest::{self, Guest, Power};
use crate::providers::libvirt::inventory::Inventory;
use crate::providers::libvirt::names::{is_derived, short};
use crate::providers::libvirt::volume::{VolumeFile, read_size};
use crate::providers::libvirt::{PROVIDER, client, marks};
use std::collections::BTreeSet;

pub struct Domain;

impl LiveDomain {
    pub(super) fn step(&self, summary: impl Into<String>, action: Action) -> Next<Domain> {
        let operation =
            Operation { name: self.reference().name.clone(), seen: Some(self.definitions.stored.xml.clone()), action };
        Ok(Step::new(summary, client::Operation::Domain(Box::new(operation))))
    }

    fn read_seed(&self, spec: &DomainSpec, key: &str) -> Option<Value> {
        let stored = &self.definitions.stored;
        let has_file =
            self.drives.get(seed::SLOT).is_some_and(|drive| drive.capacity.is_some()) && stored.seed_file().is_some();
        if stored.remembers_seed() {
            if !has_file && spec.values.contains_key(key) {
                return None;
            }
            return stored.seed_value(key);
        }
        // A guest that was adopted got its first boot from elsewhere. It gets a seed of ours when a value changes.
        let was_adopted = has_file || !is_derived(self.reference().uuid);
        spec.values.get(key).filter(|value| was_adopted && marks::vouches_for(&self.stamp, key, value)).cloned()
    }

    fn read_device(&self, spec: &DomainSpec, key: DeviceKey, view: View) -> Option<Value> {
        let (definition, device) = match &self.definitions.running {
            Some(running) if view == View::InForce => (running, self.definitions.running_device(key.class, key.slot)?),
            _ => (&self.definitions.stored, self.definitions.stored.device(key.class, key.slot)?),
        };
        let declared = spec.values.get(&key.sibling(key.setting));
        let drive = self.drives.get(key.slot);
        match (key.setting, spec.drives.get(key.slot)) {
            ("", Some(Medium::Own { .. })) if view == View::Configured => drive?.capacity.map(|_| Value::Present),
            ("", _) => Some(Value::Present),
            ("base", _) => declared.cloned(),
            // The file of a running guest is the stored one, or an overlay of it.
            ("format", _) => declared.and_then(|declared| self.read_format(key.slot, declared)),
            ("pool", _) => declared.and(drive).map(|drive| Value::text(drive.pool.as_deref().unwrap_or("none"))),
            // A file that is gone is reported once, for the disk itself.
            ("size", _) => match drive?.capacity {
                Some(capacity) => Some(read_size(spec.size(key.slot)?, capacity)),
                None => declared.cloned(),
            },
            ("ref", medium) => {
                let path = definition.file_of(device)?;
                // An external snapshot puts an overlay on the volume, which is still the disk.
                if let Some(Medium::Shared(volume)) = medium
                    && self.own_volume(path).is_none()
                    && self.backing_files(definition, device).any(|below| self.volume_key(key, below) == volume.key())
                {
                    return declared.cloned();
                }
                // A volume that has left the manifest stays attached, which is wrong if the disk should be its own.
                let is_misplaced = matches!(medium, Some(Medium::Own { .. })) && self.own_volume(path).is_none();
                (declared.is_some() || is_misplaced).then(|| Value::text(self.volume_key(key, path)))
            }
            (WAIT_FOR_LEASE, _) => {
                let has_lease = self.addresses_of(key.slot).any(|address| guest::is_reachable(&address));
                if has_lease && self.is_running() { declared.cloned() } else { None }
            }
            // A running NIC shows its network's MTU and default port group as its own.
            ("mtu" | "portGroup", _) if view == View::InForce && declared.is_none() => None,
            ("network", _) if view == View::InForce && self.is_unplugged(key.slot) => {
                declared.and(device.get("source", "network")).map(|name| Value::text(format!("{name} (unplugged)")))
            }
            _ => devices::read(device, spec, key),
        }
    }

    /// The overlay of an external snapshot is qcow2 whatever the disk below it is, and counts as that disk.
    fn read_format(&self, slot: &str, declared: &Value) -> Option<Value> {
        let stored = &self.definitions.stored;
        let disk = stored.device(Class::Disk, slot)?;
        let mut files = stored.file_of(disk).into_iter().chain(self.backing_files(stored, disk));
        if let Some((_, format)) = files.find_map(|file| self.stem.recognise(file)) {
            return Some(Value::text(format.driver()));
        }
        // Of an adopted disk with a backing file, nothing says whether it is a snapshot.
        if self.backing_files(stored, disk).next().is_some() {
            return Some(declared.clone());
        }
        Some(Value::text(disk.get("driver", "type").unwrap_or("raw")))
    }

    /// `pool/name` for a file in the same pool as the drive's stored one, and otherwise its path.
    fn volume_key(&self, key: DeviceKey, path: &str) -> String {
        let stored = &self.definitions.stored;
        let in_pool = || {
            let (folder, _) = stored.file_of(stored.device(key.class, key.slot)?)?.rsplit_once('/')?;
            Some(format!("{}{}", self.drives.get(key.slot)?.pool.as_ref()?, path.strip_prefix(folder)?))
        };
        in_pool().unwrap_or_else(|| path.to_owned())
    }

    /// A disk is released when it leaves both the manifest and the mark but stays attached, until it is declared again.
    fn released_by(&self, mark: &Mark, spec: &DomainSpec) -> BTreeSet<String> {
        let marked = self.stamp.mark().into_iter().flat_map(|old| old.keys.keys());
        let dropped = marked.filter(|key| {
            Domain::DATA.is_part(key) && !mark.keys.contains_key(*key) && !spec.values.contains_key(*key)
        });
        let slots = dropped.filter_map(|key| Some(DeviceKey::parse(key)?.slot));
        let attached = slots.filter(|slot| self.definitions.stored.device(Class::Disk, slot).is_some());
        let is_taken_back = |slot: &String| matches!(spec.drives.get(slot), Some(Medium::Own { .. }));
        attached.map(String::from).chain(self.released_slots()).filter(|slot| !is_taken_back(slot)).collect()
    }

    /// What goes with the domain, or with the disk in one slot.
    pub(super) fn doomed_volumes(&self, slot: Option<&str>) -> impl Iterator<Item = &(String, VolumeFile)> {
        let stored = &self.definitions.stored;
        let attached = slot.map(|slot| stored.device(Class::Disk, slot).and_then(|disk| stored.file_of(disk)));
        self.own_volumes.iter().filter(move |(_, file)| attached.is_none_or(|path| path == Some(&file.path)))
    }
}

/// The volumes in a pool that is stopped or undefined cannot be listed, so they would be left behind.
pub(super) fn check_pools_run(inventory: &Inventory, live: &LiveDomain) -> Result<(), Obstacle> {
    let holds_a_disk = |name: &str| live.drives.values().any(|drive| drive.pool.as_deref() == Some(name));
    if let Some((name, _)) =
        inventory.pools.present().find(|(name, pool)| !pool.service.is_active && holds_a_disk(name))
    {
        let problem = Problem::new(format!("its disks are in the pool {name}, which is not running"));
        return Err(Obstacle::Held(problem.hint(format!("run `virsh pool-start {name}`"))));
    }
    for file in live.definitions.stored.files() {
        let Some(part) = live.stem.part_of(file) else { continue };
        let exists = live.drives.get(part).is_some_and(|drive| drive.capacity.is_some());
        let is_released = live.released_slots().any(|slot| slot == part);
        if exists && !is_released && !inventory.pools.present().any(|(_, pool)| pool.holds(file)) {
            let problem = Problem::new(format!("its disk {part}, {file}, is in no pool"));
            return Err(Obstacle::Held(problem.hint("define a pool for that folder again")));
        }
    }
    Ok(())
}

/// An external snapshot's overlay is not trueup's to delete, and is worthless without the disk below it.
pub(super) fn check_no_snapshot(live: &LiveDomain, doomed: &[VolumeFile]) -> Result<(), Obstacle> {
    let stored = &live.definitions.stored;
    let is_doomed = |path: &str| doomed.iter().any(|file| file.path == path);
    for disk in stored.xml.all("devices/disk") {
        let (Some(slot), Some(overlay)) = (disk.get("target", "dev"), stored.file_of(disk)) else { continue };
        let exists = live.drives.get(slot).is_some_and(|drive| drive.capacity.is_some());
        if exists && !is_doomed(overlay) && live.backing_files(stored, disk).any(is_doomed) {
            let problem = Problem::new(format!("the snapshot overlay {overlay} depends on its disk {slot}"));
            return Err(Obstacle::Held(
                problem.hint("trueup did not make that file; once you have deleted it, the guest can be destroyed"),
            ));
        }
    }
    Ok(())
}

impl Kind for Domain {
    const NAME: &'static str = "LibvirtDomain";
    const PROVIDER: &'static str = PROVIDER;
    const MACHINE: Option<&'static dyn Machine<Self>> = Some(&super::machine::LibvirtMachine);
    const DATA: &'static dyn Data<Self> = &Self;
    const IDENTITIES: &'static dyn Identities<Self> = &Self;
    type Spec = DomainSpec;
    type Live = LiveDomain;
    type Inventory = Inventory;
    type Operation = client::Operation;

    fn find<'a>(inventory: &'a Inventory, key: &str) -> Observation<&'a LiveDomain> {
        inventory.domains.find(key)
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveDomain)> {
        inventory.domains.present()
    }

    fn stamp(live: &LiveDomain) -> &Stamp {
        &live.stamp
    }

    /// In the title, which no manifest manages.
    fn hold(inventory: &Inventory, key: &str) -> Option<Hold> {
        let Observation::Present(live) = inventory.domains.find(key) else { return None };
        let mut titles = live.definitions.both().filter_map(|definition| definition.xml.text_at("title"));
        titles.any(|title| Hold::is_in(&title)).then(|| Hold::by(format!("`{HOLD}` from its title")))
    }

    fn read(spec: &DomainSpec, live: &LiveDomain, key: &str, view: View) -> Option<Value> {
        if view == View::InForce
            && addressing::is_key(key)
            && let Some(running) = live.definitions.with_old_addresses()
        {
            return running.seed_value(key);
        }
        if seed::holds(key) {
            return live.read_seed(spec, key);
        }
        match (key, DeviceKey::parse(key)) {
            (_, Some(device)) => live.read_device(spec, device, view),
            (POWER, _) => spec
                .values
                .get(key)
                .map(|_| Value::text(if live.is_running() { Power::Running } else { Power::Stopped })),
            (STATE, _) => Some(Value::text(if live.is_transient { "transient" } else { DEFINED })),
            (ON_BOOT, _) => Some(Value::text(live.autostarts)),
            (sizes::MEMORY, _) if view == View::InForce => sizes::memory_in_force(&live.definitions, spec),
            _ => {
                // The boot order has no effect on a guest that is running.
                let reads_running = view == View::InForce && key != settings::BOOT_ORDER;
                let running = if reads_running { live.definitions.running.as_ref() } else { None };
                settings::read(running.unwrap_or(&live.definitions.stored), spec, key)
            }
        }
    }

    fn default(spec: &DomainSpec, key: &str) -> Option<Value> {
        match DeviceKey::parse(key) {
            Some(device) => devices::default(device),
            None if key == ON_BOOT => Some(Value::text(false)),
            None => settings::default(spec, key),
        }
    }

    /// Devices are not tried again: a guest that did not take one when it was stored would be asked on every pass.
    fn needs_restart(_: &DomainSpec, live: &LiveDomain, key: &str) -> bool {
        match DeviceKey::parse(key) {
            Some(device) => !(device.setting == "network" && live.is_unplugged(device.slot)),
            None => key != "description",
        }
    }

    fn effect(spec: &DomainSpec, live: &LiveDomain, change: &Change) -> Effect {
        effect::effect(spec, live, change)
    }

    fn create(scene: &Scene<Self>, spec: &DomainSpec, mark: &Mark) -> Next<Self> {
        creation::create(scene, spec, mark)
    }

    fn update(scene: &Scene<Self>, spec: &DomainSpec, live: &LiveDomain, update: &Update) -> Next<Self> {
        update::next(scene, spec, live, update)
    }

    fn write_mark(scene: &Scene<Self>, live: &LiveDomain, mark: Option<&Mark>) -> Next<Self> {
        let mut definition = live.definitions.stored.xml.clone();
        let declared = scene.desired.at(&Address::of::<Self>(scene.provider, &live.key));
        if let (Some(mark), Some(spec)) = (mark, declared.and_then(|resource| resource.spec::<Self>())) {
            set_released(&mut definition, live.released_by(mark, spec));
        }
        live.embed(&mut definition, mark);
        live.step(storing(mark), Action::Define(definition))
    }

    fn is_mark_incomplete(live: &LiveDomain) -> bool {
        live.is_mark_outdated
    }

    fn destroy(scene: &Scene<Self>, live: &LiveDomain, part: Option<&str>) -> Next<Self> {
        check_pools_run(scene.inventory, live)?;
        let slot = part.and_then(DeviceKey::parse).map(|key| key.slot);
        let files: Vec<_> = live.doomed_volumes(slot).map(|(_, file)| file.clone()).collect();
        check_no_snapshot(live, &files)?;
        if !files.is_empty() {
            scene.inventory.check_domains_known()?;
        }
        let cuts_power = guest::cuts_power(&live.stamp);
        match slot {
            Some(slot) => {
                let mut without = live.definitions.stored.clone();
                without.remove_device(Class::Disk, slot);
                live.step(
                    format!("destroy the disk {slot}"),
                    Action::DestroyDisk { slot: slot.to_owned(), files, without: without.xml },
                )
            }
            None if live.is_running() && cuts_power => live.step("cut the power", Action::PowerOff),
            None if live.is_running() => live.step("shut down", Action::ShutDown),
            None => live.step("destroy the guest", Action::Destroy(files)),
        }
    }

    fn whereabouts(spec: Option<&DomainSpec>, live: Option<&LiveDomain>) -> Option<String> {
        let renamed = live.filter(|live| live.key != live.reference().name).map(|live| &live.reference().name);
        renamed
            .or(spec.filter(|spec| spec.is_name_fixed).map(|spec| &spec.name))
            .map(|name| format!("{name} in libvirt"))
    }

    fn warnings(scene: &Scene<Self>) -> Vec<(String, Problem)> {
        links::faults(scene)
    }
}

impl Data<Self> for Domain {
    fn loss(&self, live: &LiveDomain, part: Option<&str>) -> String {
        let slot = part.and_then(DeviceKey::parse).map(|key| key.slot);
        let describe = |(part, file): &(String, VolumeFile)| {
            let place = format!("{}/{}", file.reference.pool, file.reference.name);
            let size = Size(live.drives.get(part).and_then(|drive| drive.capacity).unwrap_or(file.apparent_capacity));
            if storage::is_seed(part) {
                format!("its cloud-init seed ({place})")
            } else {
                format!("its {size} disk {part} ({place})")
            }
        };
        let things =
            slot.is_none().then(|| "the guest".to_owned()).into_iter().chain(live.doomed_volumes(slot).map(describe));
        let stored = &live.definitions.stored;
        let disks = stored
            .slots()
            .into_iter()
            .filter(|(class, found, _)| *class == Class::Disk && slot.is_none_or(|slot| slot == found));
        let files = disks.filter_map(|(class, slot, _)| stored.file_of(stored.device(class, &slot)?));
        let kept: Vec<&str> = files.filter(|path| live.own_volume(path).is_none()).collect();
        let lost = guest::in_words(things.collect()).unwrap_or_else(|| "its place in the guest".to_owned());
        if kept.is_empty() { lost } else { format!("{lost} (but not {})", kept.join(", ")) }
    }

    fn is_part(&self, key: &str) -> bool {
        DeviceKey::parse(key).is_some_and(|key| key.class == Class::Disk && key.setting.is_empty())
    }

    fn as_orphan(&self, live: &LiveDomain) -> &'static str {
        if live.is_running() { "it keeps running" } else { "it stays, stopped" }
    }

    fn instance(&self, live: &LiveDomain) -> Option<String> {
        Some(short(live.reference().uuid))
    }

    fn traces(&self, _: &Inventory, live: &LiveDomain) -> Traces {
        traces::of(live)
    }

    fn aftermath(&self, scene: &Scene<Self>, spec: &DomainSpec, traces: &Traces, mark: &Mark) -> Aftermath<Self> {
        creation::aftermath(scene, spec, traces, mark)
    }
}

impl Identities<Self> for Domain {
    fn declared(&self, spec: &DomainSpec) -> Vec<Identity> {
        let addresses = spec
            .macs
            .keys()
            .filter_map(|slot| spec.values.get(&format!("nics.{slot}.address")))
            .flat_map(guest::address_identities);
        addresses.chain(spec.macs.values().copied().map(Identity::Mac)).collect()
    }

    fn in_use(&self, live: &LiveDomain) -> Vec<Identity> {
        let stored = &live.definitions.stored;
        let addresses = live.definitions.both().flat_map(|definition| {
            let slots = definition.slots().into_iter();
            slots.filter_map(|(_, slot, _)| definition.seed_value(&format!("nics.{slot}.address")))
        });
        let addresses = addresses.flat_map(|value| guest::address_identities(&value));
        addresses.chain(stored.xml.all("devices/interface").filter_map(definition::mac_of).map(Identity::Mac)).collect()
    }
}

impl Guest for Domain {
    fn lease(inventory: &Inventory, live: &LiveDomain, slot: &str) -> Lease {
        let network = live.definitions.running_device(Class::Nic, slot).and_then(|nic| nic.get("source", "network"));
        let is_leased = network.is_some_and(
            |name| matches!(inventory.networks.find(name), Observation::Present(network) if network.leases()),
        );
        let patience = Some(inventory.settings.lease_timeout);
        let (why_not, patience) = match &live.definitions.running {
            None => ("it is stopped", None),
            Some(_) if is_leased => ("it has not taken a DHCP lease", patience),
            Some(running) if running.has_agent() => ("its guest agent has reported none", patience),
            Some(_) => ("libvirt is not its DHCP server; set `agent.enabled`, or give it a static address", None),
        };
        Lease { addresses: live.addresses_of(slot).collect(), why_not: why_not.into(), patience }
    }
}
