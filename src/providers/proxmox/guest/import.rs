//! Describes guests as manifests, by reading the bindings the other way round.

use super::super::datacenter::firewall;
use super::super::inventory::{Inventory, LiveGuest, Sight, Volume};
use super::super::properties::{Properties, family, is_drive};
use super::super::vm::Seed;
use super::super::{Container, Vm};
use super::binding::{Binding, Codec, THROTTLES, binding, ip_config};
use super::{Device, EMPTY_DRIVE, GuestType, PASSWORD, cicustom, medium, options, raw_lines, replication, smbios};
use crate::plan::{Address, Kind, Value, View};
use crate::provider::import;
use crate::provider::import::{Draft, Findings, Traits, slug};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

/// In the order that they are written. A guest has those that its type has a binding for.
const SETTINGS: &str = "tags onBoot startup.order startup.up startup.down protection template osType bios machine \
    cpu.cores cpu.sockets cpu.type cpu.flags cpu.numa cpu.limit memory swap balloon.enabled balloon.minimum agent.enabled agent.trim \
    scsiController bootOrder nameservers searchDomains features.nesting features.keyctl features.fuse features.mknod \
    features.mount smbios.serial smbios.manufacturer smbios.product smbios.version smbios.sku smbios.family";
const CLOUD_INIT: &str =
    "cloudInit.user cloudInit.sshKeys cloudInit.nameservers cloudInit.searchDomains cloudInit.upgrade";
const DEVICE_SETTINGS: &str = "name hostPath path storage size discard ssd ioThread cache backup replicate aio serial wwn \
    mode uid gid readOnly type \
    preEnrolledKeys version mapping pcie romBar primaryGpu mdev usb3 model bridge mac vlan mtu queues rate firewall address gateway";
const NUMBERS: [&str; 8] = ["cores", "sockets", "order", "vlan", "mtu", "queues", "uid", "gid"];
/// What a suspended guest or a snapshot leaves in the configuration.
const RUNTIME_KEYS: [&str; 5] = ["vmstate", "runningmachine", "runningcpu", "running-nets-host-mtu", "snaptime"];
/// Defaults that tools tend to spell out.
const USUAL_OPTIONS: &str = "acpi=1 arch=amd64 cmode=tty console=1 kvm=1 tablet=1 tty=2 hotplug=network,disk,usb";
/// Proxmox takes 8192 characters, and a mark seldom needs a thousand.
const LONGEST_NOTES: usize = 7000;

pub fn describe_guests(provider: &Arc<str>, inventory: &Inventory, findings: &mut Findings) {
    let mut guests: Vec<_> = inventory.guests.iter().collect();
    guests.sort_by_key(|(vmid, _)| vmid.parse::<u32>().ok());
    for (vmid, sight) in guests {
        let subject = format!("guest {vmid} on provider `{provider}`");
        let traits = |name| Traits { vmid: vmid.parse().ok(), ..Traits::named(name) };
        match sight {
            Sight::Unreadable { obstacle, name } if findings.may_select(traits(name)) => {
                findings.obstructed(subject, obstacle)
            }
            Sight::Guest(live) => {
                let address =
                    live.guest_type.pick(Address::of::<Vm>(provider, vmid), Address::of::<Container>(provider, vmid));
                let name = live.value(name_key(live)).unwrap_or_default();
                let tags = live.value("tags").unwrap_or_default().split([';', ',', ' ']).map(String::from).collect();
                let traits = Traits { tags, pools: live.pool.iter().cloned().collect(), ..traits(name) };
                if findings.selects(traits) && findings.is_free(&address, &subject, &live.stamp) {
                    match why_not(live) {
                        Some(reason) => findings.leave_out(&subject, reason),
                        None => {
                            let draft = Describer::describe(live, provider, findings);
                            findings.add(address, draft);
                        }
                    }
                }
            }
            _ => {}
        }
    }
}

fn why_not(live: &LiveGuest) -> Option<&'static str> {
    if live.guest_type == GuestType::Container && live.flag("template") {
        return Some("a manifest cannot express a container that is a template");
    }
    (live.description.chars().count() > LONGEST_NOTES).then_some("its notes leave no room for a mark; shorten them")
}

fn name_key(live: &LiveGuest) -> &'static str {
    live.guest_type.pick("name", "hostname")
}

/// A field's value as a manifest has it.
fn written(field: &str, codec: Codec, value: Value) -> Option<serde_json::Value> {
    let text = match value {
        Value::Text(text) => text,
        Value::Set(items) => return Some(json!(items)),
        _ => return None,
    };
    Some(match codec {
        Codec::Flag | Codec::Switch | Codec::Ballooning | Codec::Discard => json!(text == "true"),
        Codec::Number | Codec::Limit => serde_json::Value::Number(text.parse().ok()?),
        Codec::Mebibytes | Codec::DriveSize => json!(import::size(text)),
        Codec::ByFamily if !text.contains(", ") => json!(text),
        Codec::List(_) | Codec::ByFamily => json!(text.split(", ").collect::<Vec<_>>()),
        _ if field.rsplit('.').next().is_some_and(|last| NUMBERS.contains(&last)) => json!(text.parse::<u32>().ok()?),
        _ => json!(text),
    })
}

struct Describer<'a> {
    live: &'a LiveGuest,
    draft: Draft,
    /// The keys of the configuration that are still to be accounted for.
    rest: BTreeSet<&'a str>,
    has_cloud_init: bool,
}

impl<'a> Describer<'a> {
    fn describe(live: &'a LiveGuest, provider: &str, findings: &mut Findings) -> Draft {
        let name = live.value(name_key(live)).unwrap_or_default();
        let unnamed = format!("{}-{}", live.guest_type.pick("vm", "ct"), live.vmid);
        let wanted = if name.is_empty() { unnamed } else { slug(&name.replace('_', "-")) };
        let mut draft = findings.draft(live.guest_type.pick(Vm::NAME, Container::NAME), provider, &wanted, &live.vmid);
        draft.essential = &["unprivileged"];
        let has_cloud_init = live.volumes(View::Configured).iter().any(Volume::is_cloud_init);
        let mut describer = Self { live, draft, rest: live.keys().collect(), has_cloud_init };
        describer.identity(name);
        describer.settings(SETTINGS);
        describer.devices();
        describer.cloud_init();
        describer.options();
        describer.outside_settings();
        describer.draft
    }

    fn identity(&mut self, name: &str) {
        let Self { live, draft, rest, .. } = self;
        draft.set("vmid", live.vmid.parse::<u32>().unwrap_or_default());
        // Manifests have names in lower case, and Proxmox tells cases apart in a VM's.
        let normal = live.guest_type.pick(name.to_owned(), name.to_ascii_lowercase());
        if name.is_empty() || normal.contains(|c: char| c.is_ascii_uppercase() || c == '_') {
            draft.ignored.push(name_key(live));
        } else if normal != draft.name {
            draft.set(name_key(live), normal);
        }
        if !live.is_ha_managed() {
            draft.set("host", &*live.host);
        }
        if live.ha_state.is_some() {
            draft.set("ha", true);
        }
        if let Some(pool) = &live.pool {
            draft.set("pool", &**pool);
        }
        if !live.description.is_empty() {
            draft.set("description", &*live.description);
        }
        if live.guest_type == GuestType::Container && !live.flag("unprivileged") {
            draft.set("unprivileged", false);
        }
        if let Some(script) = live.value("hookscript") {
            draft.set("hookScript.volume", script);
        }
        rest.retain(|key| ![name_key(live), "unprivileged", "hookscript"].contains(key));
    }

    fn bound(&self, fields: impl Iterator<Item = String>) -> Vec<(String, Binding)> {
        fields.filter_map(|field| binding(self.live.guest_type, &field).map(|binding| (field, binding))).collect()
    }

    /// The properties in a key's value that none of the bindings covers.
    fn uncovered(&self, key: &str, bound: &[(String, Binding)]) -> Vec<String> {
        let own: Vec<&Binding> =
            bound.iter().map(|(_, binding)| binding).filter(|binding| binding.key == key).collect();
        let is_covered = |name: &&str| {
            key == smbios::KEY && smbios::NOT_IMPORTED.contains(name)
                || own.iter().any(|binding| binding.properties.is_empty() || binding.properties.contains(name))
        };
        self.live.properties(key).names().filter(|name| !is_covered(name)).map(String::from).collect()
    }

    /// The field's value, unless that is the default. It is `Some(None)` if the spec cannot take it.
    fn read(&self, field: &str, binding: &Binding) -> Option<Option<serde_json::Value>> {
        let value = binding.read(self.live.value(&binding.key))?;
        // Where trueup's default for something new is not what Proxmox takes silence for.
        let default = match Device::parse(field).map(|device| (device.slot, device.setting)) {
            Some((_, "type")) => Some(Value::text("4m")),
            Some((_, "version")) => Some(Value::text("v2.0")),
            Some((_, "model")) => Some(Value::text("virtio")),
            Some((slot, "name")) => Some(Value::text(slot.replace("net", "eth"))),
            None if field == "template" => Some(Value::text(false)),
            None if field == "balloon.minimum" => Some(Value::text(crate::base::value::Size(0))),
            _ => binding.default(),
        };
        let is_blank = matches!(&value, Value::Text(text) if text.is_empty());
        (!is_blank && Some(&value) != default.as_ref()).then(|| written(field, binding.codec, value))
    }

    /// A key that says more than the spec can is left for `options`, if it may stand there.
    fn settings(&mut self, fields: &str) {
        let bound = self.bound(fields.split(' ').map(String::from));
        for own in bound.chunk_by(|(_, one), (_, other)| one.key == other.key) {
            let key = &own[0].1.key;
            let values: Vec<_> =
                own.iter().filter_map(|(field, binding)| Some((field, self.read(field, binding)?))).collect();
            let extra = self.uncovered(key, own);
            let is_whole = extra.is_empty() && values.iter().all(|(_, value)| value.is_some());
            if !is_whole && self.may_be_option(key) {
                continue;
            }
            self.rest.remove(key.as_str());
            self.omit_properties(key, &extra);
            for (field, value) in values {
                if let Some(value) = value {
                    self.draft.set(field, value);
                }
            }
        }
    }

    fn may_be_option(&self, key: &str) -> bool {
        options::check(self.live.guest_type, key, self.live.value(key).unwrap_or_default(), std::iter::empty()).is_ok()
    }

    fn omit_properties(&mut self, key: &str, names: &[String]) {
        let properties = self.live.properties(key);
        let pairs: Vec<_> =
            names.iter().map(|name| format!("{name}={}", properties.get(name).unwrap_or_default())).collect();
        if !pairs.is_empty() {
            self.draft.omit(key, format!("a manifest cannot express `{}`", pairs.join(",")));
        }
    }

    fn devices(&mut self) {
        let mut slots: Vec<&str> = self.rest.iter().copied().collect();
        slots.sort_by_key(|slot| (family(slot) == "net", *slot != "rootfs", family(slot), slot.len()));
        for slot in slots {
            let stored = self.live.value(slot).unwrap_or_default();
            let properties = Properties::parse(slot, stored);
            match family(slot) {
                _ if is_drive(slot) => self.drive(slot, &properties),
                "net" => self.device(slot, format!("nics.{slot}")),
                "hostpci" if properties.get("mapping").is_some() => self.device(slot, format!("pci.{slot}")),
                "usb" if properties.get("mapping").is_some() => self.device(slot, format!("usb.{slot}")),
                "dev" => self.device(slot, format!("devices.{slot}")),
                "serial" if stored == "socket" => self.draft.set(&format!("serials.{slot}"), stored),
                _ => continue,
            }
            self.rest.remove(slot);
        }
    }

    fn drive(&mut self, slot: &str, drive: &Properties) {
        let (live, id) = (self.live, drive.get("file").unwrap_or_default());
        let volume = Volume {
            slot: slot.to_owned(),
            id: id.to_owned(),
            size: None,
            is_cdrom: drive.get("media") == Some("cdrom"),
        };
        let is_seed = || Seed::attached(live, View::Configured).is_some_and(|seed| seed.slot == slot);
        match (family(slot), medium(slot, live.value(slot).unwrap_or_default())) {
            _ if volume.is_cloud_init() => {}
            (_, Some(_)) if is_seed() => self.draft.omit(slot, "cloud-init data cannot be read back"),
            (_, Some(medium)) if medium == EMPTY_DRIVE => self.draft.set(&format!("cdroms.{slot}"), medium),
            (_, Some(medium)) => self.draft.set(&format!("cdroms.{slot}.volume"), medium),
            ("unused", _) => self.draft.omit(slot, format!("{id} is detached")),
            ("mp", _) if id.starts_with('/') => self.device(slot, format!("bindMounts.{slot}")),
            ("rootfs", _) => self.device(slot, slot.to_owned()),
            _ if id.starts_with('/') => self.device(slot, format!("hostDisks.{slot}")),
            // A CSI driver moves such volumes from guest to guest.
            _ if volume.owner().is_some_and(|owner| owner != live.vmid) => {
                self.draft.omit(slot, format!("{id} belongs to another guest"))
            }
            ("mp", _) => self.device(slot, format!("mounts.{slot}")),
            ("efidisk", _) => self.device(slot, "efiDisk".into()),
            ("tpmstate", _) => self.device(slot, "tpm".into()),
            _ => self.device(slot, format!("disks.{slot}")),
        }
    }

    fn device(&mut self, slot: &str, device: String) {
        let is_vm = self.live.guest_type == GuestType::Vm;
        let has_volume = Device::parse(&device).is_some_and(|device| device.group.holds_data());
        let applies = |setting: &&str| match *setting {
            "size" => has_volume && !["efiDisk", "tpm"].contains(&&*device),
            "storage" => has_volume,
            "address" | "gateway" => !is_vm || self.has_cloud_init,
            _ => true,
        };
        let settings = DEVICE_SETTINGS.split(' ').filter(applies).map(|setting| format!("{device}.{setting}"));
        let bound = self.bound(settings.chain(THROTTLES.iter().map(|(name, _)| format!("{device}.throttle.{name}"))));
        self.draft.set(&device, json!({}));
        for (field, binding) in &bound {
            if let Some(value) = self.read(field, binding).flatten() {
                self.draft.set(field, value);
            }
            self.rest.remove(binding.key.as_str());
        }
        let mut extra = self.uncovered(slot, &bound);
        extra.retain(|name| !["size", "type", "media", "format"].contains(&name.as_str()));
        self.omit_properties(slot, &extra);
    }

    fn cloud_init(&mut self) {
        if self.rest.remove("cipassword") {
            self.draft.omit(PASSWORD, "a password cannot be read back");
        }
        if self.has_cloud_init {
            let snippets = self.live.properties(cicustom::KEY);
            for (field, binding) in self.bound(CLOUD_INIT.split(' ').map(String::from)) {
                if cicustom::part_for(&field).is_none_or(|part| snippets.get(part).is_none()) {
                    self.settings(&field);
                } else if self.rest.remove(binding.key.as_str()) {
                    self.draft.omit(binding.key, "it has no effect, since `cicustom` names a snippet in its place");
                }
            }
            return;
        }
        // Declaring any of these would add a drive.
        let keys = self.bound(CLOUD_INIT.split(' ').map(String::from)).into_iter().map(|(_, binding)| binding.key);
        let addresses = self.live.keys().filter(|key| family(key) == "net").map(ip_config);
        for key in keys.chain(addresses).filter(|key| self.rest.remove(key.as_str())) {
            self.draft.omit(key, "it has no effect, since the guest has no cloud-init drive");
        }
    }

    fn outside_settings(&mut self) {
        match &self.live.firewall {
            Some(Ok(stored)) => {
                for (key, value) in firewall::guest::describe(stored) {
                    self.draft.set(&format!("firewall.{key}"), value);
                }
            }
            Some(Err(error)) => self.draft.omit("firewall", format!("it could not be read: {error}")),
            None => {}
        }
        if let Some(lines) = self.live.raw_lines.as_ref().filter(|lines| !lines.is_empty()) {
            self.draft.set(raw_lines::FIELD, format!("{lines}\n"));
        }
        if let Some(jobs) = replication::describe(self.live) {
            self.draft.set(replication::FIELD, jobs);
        }
    }

    fn options(&mut self) {
        for key in std::mem::take(&mut self.rest) {
            let value = self.live.value(key).unwrap_or_default();
            let is_usual = USUAL_OPTIONS.split(' ').any(|pair| pair.split_once('=') == Some((key, value)));
            match key {
                _ if is_usual || RUNTIME_KEYS.contains(&key) || options::NOT_SETTINGS.contains(&key) => {}
                "env" => self.draft.omit(key, "it may hold secrets"),
                _ => {
                    let number = value.parse::<u32>().ok().filter(|number| number.to_string() == value);
                    self.draft.set(&format!("options.{key}"), number.map_or(json!(value), |number| json!(number)));
                }
            }
        }
    }
}
