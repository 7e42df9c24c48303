//! From a VM's manifest to its fields.

use super::super::file::Content;
use super::super::guest::resolve::Draft;
use super::super::guest::{CLOUD_INIT_DRIVE, EMPTY_DRIVE, Source, Technology};
use super::super::properties::family;
use super::manifest::{CloudInit, Disk, Medium, VmManifest};
use super::seed::{FILES, Instance, Seed};
use super::{Qemu, Vm};
use crate::base::document::Problem;
use crate::base::value::Name;
use crate::manifest::{self, Manifest, Resolver};
use crate::plan::{Address, Need, Value};
use crate::provider::guest::{self, Power};
use std::collections::HashMap;
use std::sync::Arc;

impl Manifest for VmManifest {
    const KIND: &'static str = Qemu::KIND;
    const GUEST: bool = true;

    fn resolve(&self, resolver: &mut Resolver) {
        let mut draft = Draft::new::<Qemu>(resolver, &self.common);
        let name = self.name_in_proxmox(resolver.name());
        guest::check_host_name(resolver, if self.name.is_some() { "/name" } else { "/hostname" }, &name.0);
        draft.fields.text("name", Some(name));
        draft.common_fields(resolver);
        self.clone_source(resolver, &mut draft);
        self.machine_fields(resolver, &mut draft);
        self.boot_fields(resolver, &mut draft);
        for (slot, disk) in &self.disks {
            self.disk_fields(resolver, slot, disk, &mut draft);
        }
        self.device_fields(resolver, &mut draft);
        for (slot, nic) in &self.nics {
            draft.nic(resolver, slot, &nic.link, self.is_new());
            draft.fields.text(format!("nics.{slot}.model"), nic.model);
        }
        let hostname = self.hostname.as_ref().unwrap_or(name);
        self.cloud_init_fields(resolver, hostname, &mut draft);
        let is_template = self.template == Some(true);
        let running = [("power", self.common.power == Some(Power::Running)), ("ha", self.common.ha == Some(true))];
        for (key, _) in running.into_iter().filter(|(_, runs)| *runs && is_template) {
            resolver.error(
                &format!("/{key}"),
                Problem::new("a template cannot run").hint(format!("remove `{key}` or `template`")),
            );
        }
        draft.fields.text("template", self.template);
        draft.declare::<Qemu>(resolver, hostname, !is_template);
    }
}

impl VmManifest {
    fn name_in_proxmox<'a>(&'a self, own: &'a Name) -> &'a Name {
        self.name.as_ref().or(self.hostname.as_ref()).unwrap_or(own)
    }

    /// Whether it has nothing but what the manifest gives it.
    fn is_new(&self) -> bool {
        self.clone.is_none() && !self.common.lifecycle.common.adopts()
    }

    fn clone_source(&self, resolver: &mut Resolver, draft: &mut Draft) {
        let Some(mut source) = self.clone.clone() else { return };
        let of_full_clones = [("storage", source.storage.is_some()), ("format", source.format.is_some())];
        for (key, _) in of_full_clones.into_iter().filter(|(_, is_set)| *is_set && source.full == Some(false)) {
            let problem = Problem::new(format!("a linked clone stays with its template, so it takes no `{key}`"));
            resolver.error(&format!("/clone/{key}"), problem.hint(format!("set `full: true`, or remove `{key}`")));
        }
        source.from = source.from.trim().to_owned();
        let templates = resolver.index(|| DeclaredTemplates::of(resolver));
        if let Some((name, vmid)) = templates.0.get(&(draft.provider.clone(), source.from.to_ascii_lowercase())) {
            resolver.refer::<Self>("/clone/from", name);
            source.from = vmid.to_string();
            draft.needs.extend(Need::in_place(&Address::of::<Vm>(&draft.provider, &source.from)));
        }
        draft.spec.source = Source::Clone(source);
    }

    fn machine_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        let fields = &mut draft.fields;
        fields.text("osType", self.os_type);
        fields.text("machine", self.machine.as_ref());
        fields.text("cpu.cores", self.cpu.cores);
        fields.text("cpu.sockets", self.cpu.sockets);
        fields.text("cpu.type", self.cpu.model.as_ref());
        fields.text("cpu.numa", self.cpu.numa);
        fields.text("cpu.limit", self.cpu.limit);
        if self.balloon.minimum.is_none() {
            fields.text("balloon.enabled", self.balloon.enabled);
        }
        fields.text("balloon.minimum", self.balloon.minimum);
        fields.text("agent.enabled", self.agent.enabled);
        fields.text("agent.trim", self.agent.trim);
        fields.text("scsiController", self.scsi_controller);
        let Some(minimum) = self.balloon.minimum else { return };
        if self.balloon.enabled == Some(false) {
            resolver.error(
                "/balloon/minimum",
                Problem::new("ballooning is off, so it has no minimum").hint("remove one of the two keys"),
            );
        } else if let Some(memory) = self.common.memory.filter(|memory| *memory < minimum) {
            resolver.error(
                "/balloon/minimum",
                Problem::new(format!("the minimum is more than the guest's {memory}"))
                    .hint("lower it, or raise `memory`"),
            );
        }
    }

    fn boot_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        draft.fields.text("bios", self.bios);
        if let Some(efi) = &self.efi_disk {
            draft.volume("efiDisk", Some(&efi.storage), None);
            draft.with_default("efiDisk.type".into(), efi.size, "4m");
            draft.fields.text("efiDisk.preEnrolledKeys", efi.pre_enrolled_keys);
            draft.fields.text("efiDisk.format", efi.format);
        } else if self.bios == Some(super::manifest::Bios::Ovmf) && self.is_new() {
            let problem = Problem::new("without an EFI disk, the firmware forgets its boot entries at each stop");
            resolver.warn("/bios", problem.hint("add `efiDisk: {storage: ...}`"));
        }
        if let Some(tpm) = &self.tpm {
            draft.volume("tpm", Some(&tpm.storage), None);
            draft.with_default("tpm.version".into(), tpm.version, "v2.0");
        }
        let order = self.boot_order.as_deref().unwrap_or_default();
        let slots = || {
            self.disks
                .keys()
                .chain(self.cdroms.keys())
                .chain(self.nics.keys())
                .chain(self.pci.keys())
                .chain(self.usb.keys())
        };
        guest::check_boot_order(resolver, order, |slot| {
            !self.is_new() || slots().chain(self.common.options.keys()).any(|declared| declared == slot)
        });
        draft.fields.list("bootOrder", order);
    }

    fn disk_fields(&self, resolver: &mut Resolver, slot: &str, disk: &Disk, draft: &mut Draft) {
        let key = |setting: &str| format!("disks.{slot}.{setting}");
        if self.is_new() && (disk.storage.is_none() || disk.size.is_none() && disk.image.is_none()) {
            let problem = Problem::new(format!("the new disk {slot} needs `size` and `storage`")).hint(
                "only a clone's disks can take them from a template, and an imported disk its size from its `image`",
            );
            resolver.missing(&format!("/disks/{slot}"), problem);
        }
        draft.volume(&format!("disks.{slot}"), disk.storage.as_ref(), disk.size);
        draft.fields.text(key("format"), disk.format);
        if let Some(image) = &disk.image {
            draft.file(resolver, &key("image"), image, Content::Import);
        }
        let mut offered = |setting: &str, value: Option<bool>, buses: &[&str]| {
            if value.is_some() && !buses.contains(&family(slot)) {
                let problem =
                    Problem::new(format!("Proxmox has no `{setting}` on {} disks, so it is left out", family(slot)));
                resolver.warn(&format!("/disks/{slot}/{setting}"), problem.hint("remove it, or use a `scsi` slot"));
                return None;
            }
            value
        };
        draft.fields.text(key("discard"), disk.discard);
        draft.fields.text(key("ssd"), offered("ssd", disk.ssd, &["ide", "sata", "scsi"]));
        draft.fields.text(key("ioThread"), offered("ioThread", disk.io_thread, &["scsi", "virtio"]));
        draft.fields.text(key("cache"), disk.cache);
        draft.fields.text(key("backup"), disk.backup);
    }

    fn device_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        for (slot, medium) in &self.cdroms {
            if self.disks.contains_key(slot) {
                resolver.error(
                    &format!("/cdroms/{slot}"),
                    Problem::new(format!("{slot} is a disk's slot too")).hint("give each its own"),
                );
            }
            match medium {
                Medium::File(file) => draft.file(resolver, &format!("cdroms.{slot}"), file, Content::Iso),
                Medium::Empty(_) => draft.fields.text(format!("cdroms.{slot}"), Some(EMPTY_DRIVE)),
            }
        }
        let fields = &mut draft.fields;
        for (slot, backend) in &self.serials {
            fields.text(format!("serials.{slot}"), Some(backend));
        }
        for (slot, device) in &self.pci {
            fields.add(format!("pci.{slot}"), Some(Value::Present));
            fields.text(format!("pci.{slot}.mapping"), Some(&device.mapping));
            fields.text(format!("pci.{slot}.pcie"), device.pcie);
            fields.text(format!("pci.{slot}.romBar"), device.rom_bar);
            fields.text(format!("pci.{slot}.primaryGpu"), device.primary_gpu);
            fields.text(format!("pci.{slot}.mdev"), device.mdev.as_ref());
        }
        for (slot, device) in &self.usb {
            fields.add(format!("usb.{slot}"), Some(Value::Present));
            fields.text(format!("usb.{slot}.mapping"), Some(&device.mapping));
            fields.text(format!("usb.{slot}.usb3"), device.usb3);
        }
    }

    fn cloud_init_fields(&self, resolver: &mut Resolver, hostname: &Name, draft: &mut Draft) {
        let CloudInit { shorthand, storage, .. } = &self.cloud_init;
        let fields = &mut draft.fields;
        let before = fields.0.len();
        draft.spec.password = shorthand.add_fields(resolver, fields);
        draft.spec.spell_keys(&shorthand.ssh_keys);
        draft.spec.cloud_init_storage = storage.as_ref().map(ToString::to_string);
        // A guest without cloud-init gets its address from DHCP anyway, and says so only for the sake of DNS.
        let has_static_address =
            self.nics.values().flat_map(|nic| &nic.link.address.0).any(|address| address.fixed().is_some());
        if self.cloud_init.files().iter().all(Option::is_none) {
            if fields.0.len() > before || has_static_address {
                fields.add(CLOUD_INIT_DRIVE, Some(Value::Present));
            }
            return;
        }
        for field in &fields.0[before..] {
            let problem = Problem::new(format!(
                "`{}` has no effect, since custom data replaces all that Proxmox would generate",
                field.key
            ));
            resolver.error(
                &format!("/{}", field.key.replace('.', "/")),
                problem.hint("say it in `userData` or `networkConfig` instead"),
            );
        }
        if has_static_address && self.cloud_init.network_config.is_none() {
            let problem =
                Problem::new("with custom data, a static address reaches the guest only through `networkConfig`");
            resolver
                .missing("/cloudInit", problem.hint("add one; as a template it can take the addresses from `nics`"));
        }
        self.seed_fields(resolver, hostname, draft);
    }

    fn seed_fields(&self, resolver: &mut Resolver, hostname: &Name, draft: &mut Draft) {
        let vmid = self.common.vmid;
        let instance = Instance { id: format!("trueup-{vmid}"), hostname: hostname.to_string() };
        let mut files = Vec::new();
        for ((key, file), text) in FILES.into_iter().zip(self.cloud_init.files()) {
            // cloud-init ignores a seed that lacks either of these.
            let content = match (text, key) {
                (Some(text), _) => resolver.content(&format!("/cloudInit/{key}"), text),
                (None, "metaData") => Some(manifest::Content::public(instance.meta_data())),
                (None, "userData") => Some(manifest::Content::public("#cloud-config\n{}\n".to_owned())),
                (None, _) => None,
            };
            let Some(content) = content else { continue };
            let field = format!("cloudInit.{key}");
            draft.fields.add(&field, Some(resolver.write_only(&field, &content)));
            files.push((file, content.text));
        }
        let storage = draft.spec.cloud_init_storage.as_deref().unwrap_or("local");
        let instance = self.cloud_init.meta_data.is_none().then_some(instance);
        draft.spec.seed = Some(Seed::new(storage, resolver.project(), vmid, files, instance));
    }
}

/// By provider, and by each word that `clone.from` may call a template: its manifest's name, and its vmid.
struct DeclaredTemplates(HashMap<(Arc<str>, String), (Name, u32)>);

impl DeclaredTemplates {
    fn of(resolver: &Resolver) -> Self {
        let mut templates = HashMap::new();
        for (name, vm) in resolver.all::<VmManifest>().filter(|(_, vm)| vm.template == Some(true)) {
            let Ok(provider) = resolver.find_provider::<Vm>(vm.common.provider.as_deref()) else { continue };
            for word in [name.to_string(), vm.name_in_proxmox(name).to_string(), vm.common.vmid.to_string()] {
                templates
                    .entry((provider.clone(), word.to_ascii_lowercase()))
                    .or_insert((name.clone(), vm.common.vmid));
            }
        }
        Self(templates)
    }
}
