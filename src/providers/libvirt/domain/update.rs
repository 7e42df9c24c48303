//! The next step for a domain that differs: its definition first, then autostart, power and leases.

use super::definition::{Definition, mac_of};
use super::effect::can_hot_plug;
use super::execute::{Action, LiveEdit, NewSeed, Redefinition};
use super::observe::LiveDomain;
use super::spec::{Class, DeviceKey, DomainSpec, Medium, ON_BOOT, POWER, WAIT_FOR_LEASE};
use super::{Domain, addressing, devices, links, seed, settings, sizes, storage};
use crate::base::document::Problem;
use crate::base::value::Size;
use crate::plan::{Next, Observation, Obstacle, Scene, Update};
use crate::providers::libvirt::inventory::Inventory;
use crate::providers::libvirt::pool;
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::volume::{Format, NewVolume, VolumeFile, VolumeId};
use crate::providers::libvirt::xml::Element;
use std::collections::BTreeMap;

pub fn next(scene: &Scene<Domain>, spec: &DomainSpec, live: &LiveDomain, update: &Update) -> Next<Domain> {
    let inventory = scene.inventory;
    let keys = || update.changes.iter().map(|change| change.key.as_str());
    let is_lease = |key: &str| key.ends_with(WAIT_FOR_LEASE);
    let defined: Vec<&str> = keys().filter(|key| ![POWER, ON_BOOT].contains(key) && !is_lease(key)).collect();
    if !live.is_running() && keys().any(|key| key == POWER) {
        links::check_declared(scene, spec)?;
    }
    if !defined.is_empty() {
        let editor = Editor {
            scene,
            inventory,
            spec,
            live,
            stored: live.definitions.stored.clone(),
            work: Redefinition::default(),
        };
        let (mut stored, work) = editor.edit(&defined)?;
        live.embed(&mut stored.xml, Some(update.mark));
        return live.step(format!("set {}", summary(&defined)), Action::Redefine(stored.xml, work));
    }
    match keys().next().and_then(DeviceKey::parse) {
        _ if keys().any(|key| key == ON_BOOT) => live.step("set autostart", Action::Autostart(!live.autostarts)),
        _ if keys().any(|key| key == POWER) && live.is_running() => live.step("shut down", Action::ShutDown),
        Some(nic) if keys().all(is_lease) => {
            Err(Obstacle::busy(format!("{} has no address yet", nic.slot), inventory.settings.lease_timeout))
        }
        _ => {
            links::check_defined(scene, &live.definitions.stored)?;
            live.step("start", Action::Start)
        }
    }
}

/// Leaves out the settings of a device that is named itself.
fn summary(keys: &[&str]) -> String {
    let is_implied = |key: &str| {
        DeviceKey::parse(key).is_some_and(|key| !key.setting.is_empty() && keys.contains(&key.sibling("").as_str()))
    };
    keys.iter().copied().filter(|key| !is_implied(key)).collect::<Vec<_>>().join(", ")
}

/// Finds out before a domain is defined whether its volumes could be made.
pub fn check_storage(inventory: &Inventory, spec: &DomainSpec) -> Result<(), Obstacle> {
    spec.pools().try_for_each(|name| pool::usable(inventory, name).map(drop))?;
    for (slot, medium) in &spec.drives {
        match medium {
            Medium::Own { size, base: Some(base), .. } => _ = base_file(inventory, slot, base, *size)?,
            Medium::Shared(volume) if spec.values.contains_key(&format!("disks.{slot}")) => {
                check_writable(inventory, None, &shared_file(inventory, volume)?.path, spec.shares(slot))?
            }
            _ => {}
        }
    }
    Ok(())
}

fn shared_file<'a>(inventory: &'a Inventory, volume: &VolumeId) -> Result<&'a VolumeFile, Obstacle> {
    let missing = || Problem::new(format!("the volume {} does not exist", volume.key()));
    let live = inventory.volumes.require(&volume.key(), missing)?;
    let file = live.file.as_ref().ok_or_else(|| Obstacle::Conflict(missing()))?;
    if live.driver() != Some(volume.format.driver()) {
        let problem = Problem::new(format!("the volume {} is not in the format {}", volume.key(), volume.format));
        return Err(Obstacle::Conflict(problem.hint("put its `format` back")));
    }
    // A guest may have written that header into a raw disk, to be handed a file of the host.
    if volume.format == Format::Qcow2
        && let Some(backing) = &file.backing
    {
        let problem =
            Problem::new(format!("the volume {} names the backing file {}", volume.key(), backing.escape_debug()));
        return Err(Obstacle::Conflict(problem.hint("if you trust it, flatten it with `qemu-img convert`")));
    }
    Ok(file)
}

/// Writing to a file corrupts its overlays, and the disk of any other guest that has it, unless both share it.
fn check_writable(
    inventory: &Inventory,
    writer: Option<&LiveDomain>,
    path: &str,
    is_shared: bool,
) -> Result<(), Obstacle> {
    let needs_it = |domain: &&LiveDomain| {
        let stored = &domain.definitions.stored;
        let disks = || stored.xml.all("devices/disk");
        let is_writer = writer.is_some_and(|writer| writer.key == domain.key);
        let shares_it = |disk: &Element| disk.find("shareable").is_some() && stored.file_of(disk) == Some(path);
        if is_writer || is_shared && disks().any(shares_it) {
            disks().flat_map(|disk| domain.backing_files(stored, disk)).any(|file| file == path)
        } else {
            domain.files().any(|file| file == path)
        }
    };
    let Some(user) = inventory.domains.present().map(|(_, domain)| domain).find(needs_it) else { return Ok(()) };
    let problem = Problem::new(format!(
        "the domain {} still uses {path}, so it cannot be attached for writing",
        user.reference().name
    ));
    Err(Obstacle::Conflict(problem.hint("use it as a `base`, or remove the disk that uses it")))
}

/// libvirt would make an overlay that is smaller than its base, and the guest would find its file system cut short.
pub(super) fn base_file(
    inventory: &Inventory,
    slot: &str,
    base: &VolumeId,
    size: Option<Size>,
) -> Result<(String, Format), Obstacle> {
    let file = shared_file(inventory, base)?;
    let least = Size(file.capacity(base.format));
    match size.filter(|size| *size < least) {
        Some(size) => Err(Obstacle::Conflict(
            Problem::new(format!("the disk {slot} has {size}, less than its base's {least}"))
                .hint("raise its `size`, or leave that out"),
        )),
        None => Ok((file.path.clone(), base.format)),
    }
}

/// The NIC, plugged straight into its network's bridge. libvirt does nothing when a NIC is given the network that it
/// names already, so one that was unplugged takes this way round.
fn on_bridge_of_network(inventory: &Inventory, nic: &Element) -> Option<Element> {
    let Observation::Present(network) = inventory.networks.find(nic.get("source", "network")?) else { return None };
    let bridge = network.running.as_ref()?.get("bridge", "name")?;
    let mut nic = nic.clone();
    nic.set("type", "bridge").remove("source").ensure("source").set("bridge", bridge);
    Some(nic)
}

struct Editor<'a> {
    scene: &'a Scene<'a, Domain>,
    inventory: &'a Inventory,
    spec: &'a DomainSpec,
    live: &'a LiveDomain,
    stored: Definition,
    work: Redefinition,
}

impl Editor<'_> {
    fn edit(mut self, keys: &[&str]) -> Result<(Definition, Redefinition), Obstacle> {
        let mut by_device: BTreeMap<(Class, &str), Vec<&str>> = BTreeMap::new();
        for key in keys.iter().filter(|key| !seed::holds(key)) {
            match DeviceKey::parse(key) {
                Some(key) => by_device.entry((key.class, key.slot)).or_default().push(key.setting),
                None => self.write_setting(key)?,
            }
        }
        if keys.contains(&sizes::MEMORY) {
            sizes::note_memory_in_force(&mut self.stored.xml, &self.live.definitions, self.spec);
        }
        for ((class, slot), settings) in &by_device {
            self.edit_device(DeviceKey { class: *class, slot, setting: "" }, settings)?;
        }
        self.stored.add_missing_controller();
        if keys.contains(&settings::BOOT_ORDER) {
            self.write_setting(settings::BOOT_ORDER)?;
        }
        if keys.contains(&"description") && self.live.is_running() {
            self.work.live.push(LiveEdit::Describe(self.stored.xml.text_at("description")));
        }
        if keys.iter().any(|key| addressing::readdresses(self.spec, self.live, key)) {
            addressing::renew(&mut self.stored, self.spec, self.live, keys);
        }
        // The seed names each NIC by its MAC.
        let moves_macs = by_device.iter().any(|((class, _), settings)| {
            *class == Class::Nic && settings.iter().any(|setting| ["", "mac"].contains(setting))
        });
        if keys.iter().any(|key| seed::holds(key)) || moves_macs && self.stored.remembers_seed() {
            self.replace_seed()?;
        }
        Ok((self.stored, self.work))
    }

    /// The plan has shown the side effects already.
    fn write_setting(&mut self, key: &str) -> Result<(), Obstacle> {
        settings::write(&mut self.stored, self.spec, key, &mut SideEffects::default()).map_err(Obstacle::Held)
    }

    fn edit_device(&mut self, key: DeviceKey, settings: &[&str]) -> Result<(), Obstacle> {
        let DeviceKey { class, slot, .. } = key;
        if !self.spec.values.contains_key(&key.sibling("")) {
            self.stored.remove_device(class, slot);
        } else if let Some(mut device) = self.stored.device(class, slot).cloned() {
            for setting in settings {
                match (*setting, self.spec.drives.get(slot)) {
                    ("ref", Some(Medium::Shared(volume))) => self.attach(&mut device, key, volume)?,
                    ("size", _) => self.grow(key, &device)?,
                    _ => devices::write(
                        &mut device,
                        self.spec,
                        DeviceKey { setting, ..key },
                        &mut SideEffects::default(),
                    ),
                }
            }
            self.stored.replace_device(class, slot, device);
        } else {
            let device = self.new_device(key)?;
            self.stored.add_device(device);
        }
        self.follow_live(key, settings)
    }

    fn attach(&mut self, drive: &mut Element, key: DeviceKey, volume: &VolumeId) -> Result<(), Obstacle> {
        let path = &shared_file(self.inventory, volume)?.path;
        if key.class == Class::Disk {
            let is_shared = self.spec.shares(key.slot);
            check_writable(self.inventory, Some(self.live), path, is_shared)?;
            if !is_shared {
                self.work.written_to.push(path.clone());
            }
        }
        devices::set_file(drive, path, volume.format);
        Ok(())
    }

    fn grow(&mut self, key: DeviceKey, disk: &Element) -> Result<(), Obstacle> {
        let size = self.spec.size(key.slot);
        let pool = self.live.drives.get(key.slot).and_then(|drive| drive.pool.as_deref());
        let (Some(size), Some(pool), Some(path)) = (size, pool, self.stored.file_of(disk)) else {
            let problem = Problem::new(format!("the disk {} is in no pool, so it cannot be grown", key.slot));
            return Err(Obstacle::Conflict(problem.hint("grow it by hand, or leave its `size` out")));
        };
        pool::usable(self.inventory, pool)?;
        self.work.growths.push((path.to_owned(), size));
        Ok(())
    }

    fn new_device(&mut self, key: DeviceKey) -> Result<Element, Obstacle> {
        let DeviceKey { class, slot, .. } = key;
        let mut device = devices::new_device(self.spec, class, slot);
        match self.spec.drives.get(slot) {
            None if device.find("source").is_some() => {}
            Some(Medium::Shared(volume)) => self.attach(&mut device, key, volume)?,
            Some(Medium::Own { pool, format, size, base }) if size.is_some() || base.is_some() => {
                let pool = pool::usable(self.inventory, pool)?;
                // A volume that is there keeps its format. If another is declared, the next plan says so.
                let is_it = |(part, file): &&(String, VolumeFile)| {
                    part == slot && pool.holds(&file.path) && self.live.kept_disk() != Some(&file.path)
                };
                let old = self.live.own_volumes.iter().find(is_it).map(|(_, file)| &file.reference.name);
                let format = &old.and_then(|name| self.live.stem.recognise(name)).map_or(*format, |(_, format)| format);
                let name = old.cloned().unwrap_or_else(|| self.live.stem.volume_name(slot, *format));
                devices::set_file(&mut device, &pool.path_of(&name), *format);
                // One that is there was made by an interrupted run, or holds the data of a disk that was detached.
                if self.live.own_volume(&pool.path_of(&name)).is_none() {
                    let base = base.as_ref().map(|base| base_file(self.inventory, slot, base, *size)).transpose()?;
                    self.work
                        .volumes
                        .push((pool.reference.clone(), NewVolume { name, format: *format, size: *size, base }));
                } else {
                    self.work.written_to.push(pool.path_of(&name));
                }
            }
            _ => {
                let lacking = if class == Class::Nic {
                    "a `network` or a `bridge`"
                } else {
                    "a `pool`, and a `size` or a `base`"
                };
                return Err(Obstacle::Conflict(
                    Problem::new(format!("{slot} does not exist yet")).hint(format!("give it {lacking}")),
                ));
            }
        }
        Ok(device)
    }

    /// Does to the running guest as much of the edit as libvirt can.
    fn follow_live(&mut self, key: DeviceKey, settings: &[&str]) -> Result<(), Obstacle> {
        let Some(running) = &self.live.definitions.running else { return Ok(()) };
        let is_replugged =
            |setting: &&str| ["network", "bridge"].contains(setting) || key.class == Class::Cdrom && *setting == "ref";
        if key.class == Class::Nic
            && settings.iter().any(is_replugged)
            && let Some(nic) = self.stored.device(key.class, key.slot)
        {
            links::check_nic(self.scene, nic)?;
        }
        match (self.live.definitions.running_device(key.class, key.slot), self.stored.device(key.class, key.slot)) {
            (None, Some(wanted)) if can_hot_plug(wanted) => {
                let controller = LiveEdit::Attach(devices::scsi_controller());
                let has_controller =
                    running.devices().any(devices::is_scsi_controller) || self.work.live.contains(&controller);
                if wanted.get("target", "bus") == Some("scsi") && !has_controller {
                    self.work.live.push(controller);
                }
                let mut device = wanted.clone();
                device.remove("address").remove("boot");
                self.work.live.push(LiveEdit::Attach(device));
            }
            (Some(present), None) if can_hot_plug(present) => self.work.live.push(LiveEdit::Detach(present.clone())),
            (Some(present), Some(wanted)) if settings.iter().any(is_replugged) => {
                if self.live.is_unplugged(key.slot) {
                    self.work.live.extend(on_bridge_of_network(self.inventory, present).map(LiveEdit::Reattach));
                }
                // Everything but the source stays as it runs, or libvirt would refuse the lot.
                let mut device = present.clone();
                device
                    .set("type", wanted.attribute("type").unwrap_or_default())
                    .remove("source")
                    .remove("backingStore");
                for source in wanted.all("source") {
                    device.push(source.clone());
                }
                if let Some(format) = wanted.get("driver", "type") {
                    device.ensure("driver").set("type", format);
                }
                self.work.live.push(LiveEdit::Update(device));
            }
            _ => {}
        }
        Ok(())
    }

    /// A seed is uploaded under a name that nothing refers to, so one that is referred to is whole.
    fn replace_seed(&mut self) -> Result<(), Obstacle> {
        let mut path = None;
        if let Some(seed) = &self.spec.seed {
            let pool = pool::usable(self.inventory, &seed.pool)?;
            let in_use: Vec<&str> = self.inventory.domains.present().flat_map(|(_, domain)| domain.files()).collect();
            let is_free = |name: &String| !in_use.contains(&&*pool.path_of(name));
            let name = self.live.stem.seed_names().find(is_free).ok_or_else(|| {
                Obstacle::Conflict(
                    Problem::new("every file name for its cloud-init seed is in use by another domain")
                        .hint("detach one of those seeds from the domain that was cloned from this one"),
                )
            })?;
            let suffix = addressing::instance_suffix(&self.stored, self.spec);
            let files = seed.files(self.live.reference().uuid, suffix.as_deref(), |slot| {
                mac_of(self.stored.device(Class::Nic, slot)?)
            });
            path = Some(pool.path_of(&name));
            self.work.seed = Some(NewSeed { pool: pool.reference.clone(), name, files });
        }
        self.stored.set_seed(self.spec, path.as_deref());
        let is_spent =
            |(part, file): &&(String, VolumeFile)| storage::is_seed(part) && path.as_ref() != Some(&file.path);
        self.work.spent_seeds = self.live.own_volumes.iter().filter(is_spent).map(|(_, file)| file.clone()).collect();
        Ok(())
    }
}
