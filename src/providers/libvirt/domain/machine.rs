//! Domains, as rollouts see them.

use super::execute::Action;
use super::kind::{check_no_snapshot, check_pools_run};
use super::observe::LiveDomain;
use super::spec::{Class, DeviceKey, DomainSpec, Medium};
use super::update::base_file;
use super::{Domain, addressing, devices, links, seed, settings};
use crate::base::document::Problem;
use crate::base::mark::Fingerprint;
use crate::base::mark::Mark;
use crate::plan::rollout::{Aspect, Backups, KEPT_NOTE, Machine, Marks, REPLACED_NOTE, Replacement, Undo, Vitals};
use crate::plan::{Address, Kind, Need, Next, Observation, Obstacle, Scene, StaticAddress};
use crate::provider::guest;
use crate::providers::libvirt::rpc::PoolRef;
use crate::providers::libvirt::volume::{NewVolume, VolumeFile};
use crate::providers::libvirt::{Volume, pool};

pub struct LibvirtMachine;

impl DomainSpec {
    /// The first disk in its boot order, or else in the lowest slot.
    pub fn boot_slot(&self) -> Option<&str> {
        let is_disk = |slot: &&str| self.values.contains_key(&format!("disks.{slot}"));
        let ordered = self.text(settings::BOOT_ORDER).into_iter().flat_map(|order| order.split(", "));
        ordered.chain(self.drives.keys().map(String::as_str)).find(is_disk)
    }
}

/// A boot disk that can be made anew.
struct BootDisk<'a> {
    slot: &'a str,
    pool: PoolRef,
    path: String,
    volume: NewVolume,
    /// What must go first.
    old: Vec<VolumeFile>,
    /// The path of a disk that stays for a rollback.
    kept: Option<String>,
}

impl<'a> BootDisk<'a> {
    fn of(scene: &Scene<Domain>, spec: &'a DomainSpec, live: &LiveDomain, keeps_old: bool) -> Result<Self, Obstacle> {
        let hold = |message: String, hint: &str| Obstacle::Held(Problem::new(message).hint(hint));
        let slot = spec.boot_slot().ok_or_else(|| hold("it has no declared disk".into(), "declare its boot disk"))?;
        let stored = &live.definitions.stored;
        let attached = stored.device(Class::Disk, slot).and_then(|disk| stored.file_of(disk));
        let is_own = |path: &str| live.stem.part_of(path) == Some(slot);
        let (Some(Medium::Own { pool, format, size, base }), true) =
            (spec.drives.get(slot), attached.is_some_and(is_own))
        else {
            let hint = "trueup replaces only a disk that it made; put a new disk with a `base` first in `bootOrder`";
            return Err(hold(format!("it boots from {slot}, which was not made for it"), hint));
        };
        let has_base = |medium: &Medium| matches!(medium, Medium::Own { base: Some(_), .. });
        let has_installer = spec.values.keys().any(|key| key.starts_with("cdroms."))
            || spec.text(settings::BOOT_ORDER).is_some_and(|order| order.contains("net"));
        if base.is_none() && spec.drives.values().any(has_base) {
            return Err(hold(format!("it boots from {slot}, which is not the disk with a `base`"), "set `bootOrder`"));
        } else if base.is_none() && (!has_installer || size.is_none()) {
            let hint = "give it a `base`, or a `size` and a CD to install from";
            return Err(hold(format!("the manifest does not say what the new {slot} is to be made from"), hint));
        }
        if let Some(base) = base
            && !matches!(Volume::find(scene.inventory, &base.key()), Observation::Present(found) if found.file.is_some())
        {
            return Err(Obstacle::After(Need::in_place(&Address::of::<Volume>(scene.provider, &base.key())).into()));
        }
        check_pools_run(scene.inventory, live)?;
        let kept = if keeps_old { attached } else { live.kept_disk() };
        let name = live.stem.name_beside(slot, *format, kept);
        let goes = |file: &&VolumeFile| {
            let path = Some(file.path.as_str());
            path != kept && (path == attached || file.reference.name == name)
        };
        let old: Vec<_> = live.own_volumes.iter().map(|(_, file)| file).filter(goes).cloned().collect();
        check_no_snapshot(live, &old)?;
        if !old.is_empty() {
            scene.inventory.check_domains_known()?;
        }
        let others = scene.inventory.domains.present().map(|(_, other)| other).filter(|other| other.key != live.key);
        if let Some(user) = others.into_iter().find(|other| other.files().any(|file| Some(file) == attached)) {
            return Err(hold(format!("the domain {} uses its disk {slot}", user.reference().name), "detach it there"));
        }
        let pool = pool::usable(scene.inventory, pool)?;
        let base = base.as_ref().map(|base| base_file(scene.inventory, slot, base, *size)).transpose()?;
        let volume = NewVolume { name, format: *format, size: *size, base };
        Ok(Self {
            slot,
            pool: pool.reference.clone(),
            path: pool.path_of(&volume.name),
            volume,
            old,
            kept: kept.map(String::from),
        })
    }
}

impl Machine<Domain> for LibvirtMachine {
    fn sizes(&self, spec: &DomainSpec, live: &LiveDomain) -> Vec<(String, String)> {
        let mut sizes = guest::sizes::<Domain>(spec, live);
        for (class, slot, _) in live.definitions.stored.slots() {
            if let Some(capacity) =
                live.drives.get(&slot).and_then(|drive| drive.capacity).filter(|_| class == Class::Disk)
            {
                sizes.push((format!("disks.{slot}.size"), crate::base::value::Size(capacity).to_string()));
            }
        }
        sizes
    }

    fn vitals(&self, live: &LiveDomain) -> Vitals {
        let stored = &live.definitions.stored;
        let in_force = live.definitions.with_old_addresses().unwrap_or(stored);
        let of_nic = |slot: &String| {
            guest::own_addresses(in_force.seed_value(&format!("nics.{slot}.address")).as_ref(), live.addresses_of(slot))
        };
        let by_nic: Vec<_> = stored.nics().iter().map(of_nic).collect();
        Vitals {
            is_running: live.is_running(),
            host: None,
            address: by_nic.first().and_then(|addresses| addresses.first().copied()),
            addresses: by_nic.concat(),
            agent_answers: live.definitions.running.as_ref().is_some_and(|running| running.is_agent_connected()),
        }
    }

    fn why_no_address(&self, scene: &Scene<Domain>, live: &LiveDomain) -> (String, Option<std::time::Duration>) {
        guest::why_no_address::<Domain>(
            scene.inventory,
            live,
            live.definitions.stored.nics().first().map(String::as_str),
        )
    }

    fn undo(&self) -> Option<&'static dyn Undo<Domain>> {
        Some(&Self)
    }

    fn backups(&self) -> Option<&'static dyn Backups<Domain>> {
        Some(&Self)
    }

    fn aspect(&self, key: &str) -> Aspect {
        guest::aspect(key)
    }

    fn was_to_stop(&self, mark: &Mark) -> bool {
        guest::was_to_stop(mark)
    }

    /// All its write-only values lie in the seed, which also names each NIC by its MAC.
    fn writes_along(&self, changed: &str, _: &str) -> bool {
        let is_mac = |key: DeviceKey| key.class == Class::Nic && ["", "mac"].contains(&key.setting);
        seed::holds(changed) || DeviceKey::parse(changed).is_some_and(is_mac)
    }

    fn declared_addresses(&self, spec: &DomainSpec) -> Vec<StaticAddress> {
        addressing::declared(spec)
    }

    fn addresses_in_use(&self, live: &LiveDomain) -> Vec<StaticAddress> {
        addressing::in_use(live)
    }

    /// A detached disk whose volume is still there is attached again.
    fn lost_disk(&self, spec: &DomainSpec, live: &LiveDomain, part: &str) -> Option<String> {
        let slot = part.strip_prefix("disks.")?;
        let is_attached = live.definitions.stored.device(Class::Disk, slot).is_some();
        let is_shared = matches!(spec.drives.get(slot), Some(Medium::Shared(_)));
        let has_volume = live.own_volumes.iter().any(|(own, _)| own == slot);
        (!is_attached && !is_shared && !has_volume).then(|| "attach it again".to_owned())
    }

    fn has_boot_disk(&self, live: &LiveDomain) -> bool {
        let is_old_one_attached =
            live.kept_disk().is_some_and(|kept| live.definitions.stored.slot_of_file(kept).is_some());
        is_old_one_attached || live.stamp.mark().is_none_or(|mark| mark.note(REPLACED_NOTE).is_none())
    }

    /// A guest that could not be started again is not stopped.
    fn shut_down(&self, scene: &Scene<Domain>, live: &LiveDomain) -> Next<Domain> {
        // One that is leaving need not start again.
        if let Some(spec) = scene.desired.spec::<Domain>(scene.provider, &live.key) {
            links::check_declared(scene, spec)?;
        }
        live.step("shut down", Action::ShutDown)
    }

    fn start(&self, _: &Scene<Domain>, live: &LiveDomain) -> Next<Domain> {
        live.step("start", Action::Start)
    }

    fn replacement(
        &self,
        scene: &Scene<Domain>,
        spec: &DomainSpec,
        live: &LiveDomain,
    ) -> Result<Replacement, Obstacle> {
        let slot = BootDisk::of(scene, spec, live, false)?.slot;
        let field = format!("disks.{slot}");
        Ok(Replacement { loss: Domain::DATA.loss(live, Some(&field)), fields: vec![field] })
    }

    fn rebuild(&self, scene: &Scene<Domain>, spec: &DomainSpec, live: &LiveDomain, marks: &Marks) -> Next<Domain> {
        let BootDisk { slot, pool, path, volume, old, kept } = BootDisk::of(scene, spec, live, marks.keeps_old)?;
        let mut stored = live.definitions.stored.clone();
        let size = volume.size.map_or(0, |size| size.0);
        let base = volume.base.as_ref().map_or("", |(path, _)| path);
        // The two disks have one name, so only the mark can say that a file of that name is already the new one.
        let recipe = format!("{} {path} {size} {base}", marks.done.generation);
        let recipe = Fingerprint::of(recipe).to_string();
        if marks.present.note(REPLACED_NOTE) != Some(&recipe) {
            let mut emptied = marks.present.clone();
            emptied.notes.insert(REPLACED_NOTE.into(), recipe);
            emptied.notes.extend(kept.map(|path| (KEPT_NOTE.into(), path)));
            live.embed(&mut stored.xml, Some(&emptied));
            let summary = format!("{} the old {slot}", if marks.keeps_old { "keep" } else { "delete" });
            return live.step(summary, Action::Rebuild { old, new: None, definition: stored.xml });
        }
        let format = volume.format;
        let new = live.own_volume(&path).is_none().then_some((pool, volume));
        if let Some(disk) = stored.device_mut(Class::Disk, slot) {
            devices::set_file(disk, &path, format);
        }
        live.embed(&mut stored.xml, Some(&marks.done));
        live.step(format!("make the new {slot}"), Action::Rebuild { old: Vec::new(), new, definition: stored.xml })
    }
}
