//! From a VM's manifest to its fields.

use super::super::file::Content;
use super::super::guest::resolve::Draft;
use super::super::guest::{EMPTY_DRIVE, Source, Technology, smbios};
use super::manifest::{Medium, Smbios, VmManifest};
use super::{Qemu, Vm};
use crate::base::document::Problem;
use crate::base::value::Name;
use crate::manifest::{Claim, Manifest, Resolver};
use crate::plan::{Address, Need, Value};
use crate::provider::guest::{self, NicModel, Power};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

impl Manifest for VmManifest {
    const KIND: &'static str = Qemu::KIND;
    const GUEST: bool = true;
    const HAS_ID: bool = true;
    const HOSTNAME_KEYS: &'static [&'static str] = &["hostname", "name"];

    fn resolve(&self, resolver: &mut Resolver) {
        let mut draft = Draft::new::<Qemu, Self>(resolver, &self.common);
        let name = self.name_in_proxmox(resolver.name());
        guest::check_host_name(resolver, if self.name.is_some() { "/name" } else { "/hostname" }, &name.0);
        draft.fields.text("name", Some(name));
        draft.common_fields(resolver);
        self.clone_source(resolver, &mut draft);
        self.machine_fields(resolver, &mut draft);
        self.boot_fields(resolver, &mut draft);
        for (slot, disk) in &self.disks {
            disk.add_fields(resolver, slot, self.is_new(), &mut draft);
        }
        for (slot, disk) in &self.host_disks {
            if self.disks.contains_key(slot) || self.cdroms.contains_key(slot) {
                let problem = Problem::new(format!("{slot} is another drive's slot too")).hint("give each its own");
                resolver.error(&format!("/hostDisks/{slot}"), problem);
            }
            disk.add_fields(resolver, slot, &mut draft);
        }
        self.smbios_fields(resolver, &mut draft);
        self.device_fields(resolver, &mut draft);
        for (slot, nic) in &self.nics {
            draft.nic(resolver, slot, &nic.link, self.is_new());
            draft.fields.text(format!("nics.{slot}.model"), nic.model);
            draft.fields.text(format!("nics.{slot}.queues"), nic.queues);
            if nic.queues.is_some() && nic.model.is_some_and(|model| model != NicModel::Virtio) {
                let problem = Problem::new("`queues` has no effect on a card that is not `virtio`");
                resolver.warn(&format!("/nics/{slot}/queues"), problem.hint("remove it, or use `model: virtio`"));
            }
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
        let declared = templates.find(&draft.provider, &source.from, draft.spec.host.as_deref());
        if let Some(DeclaredTemplate { name, vmid, .. }) = resolver.check("/clone/from", declared).flatten() {
            resolver.refer::<Self>("/clone/from", name);
            source.from = vmid.to_string();
            draft.needs.extend(Need::in_place(&Address::of::<Vm>(&draft.provider, &source.from)));
        }
        draft.spec.source = Source::Clone(source);
    }

    fn machine_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        draft.number("cpu.limit", self.cpu.limit.as_ref());
        let mut features = BTreeSet::new();
        for (index, flag) in self.cpu.flags.iter().enumerate() {
            let feature = flag.0.trim_start_matches(['+', '-']);
            if !features.insert(feature) {
                let problem = Problem::new(format!("the flag `{feature}` is listed twice")).hint("keep one of them");
                resolver.warn(&format!("/cpu/flags/{index}"), problem);
            }
        }
        let fields = &mut draft.fields;
        fields.text("osType", self.os_type);
        fields.text("machine", self.machine.as_ref());
        fields.text("cpu.cores", self.cpu.cores);
        fields.text("cpu.sockets", self.cpu.sockets);
        fields.text("cpu.type", self.cpu.model.as_ref());
        fields.text("cpu.numa", self.cpu.numa);
        fields.list("cpu.flags", &self.cpu.flags);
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

    fn smbios_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        let Smbios { uuid, serial, manufacturer, product, version, sku, family } = &self.smbios;
        if let Some(uuid) = uuid.as_deref().map(str::to_ascii_lowercase) {
            let claim = Claim::new(&*draft.provider, format!("the UUID {uuid}"));
            resolver.claim("/smbios/uuid", claim, "give each VM its own, or leave `uuid` out");
            draft.fields.text("smbios.uuid", Some(uuid));
        }
        let texts = [
            ("serial", serial),
            ("manufacturer", manufacturer),
            ("product", product),
            ("version", version),
            ("sku", sku),
            ("family", family),
        ];
        let mut texts: Vec<_> = texts.into_iter().filter_map(|(key, text)| Some((key, text.as_ref()?))).collect();
        texts.retain(|(_, text)| !text.is_empty());
        if !texts.is_empty() && !smbios::has_room_for(&texts) {
            let problem = Problem::new("the texts under `smbios` are too long for Proxmox");
            resolver.error("/smbios", problem.hint("keep them to about 300 bytes together"));
        }
        for (key, text) in texts {
            draft.fields.text(format!("smbios.{key}"), Some(text));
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
                .chain(self.host_disks.keys())
                .chain(self.cdroms.keys())
                .chain(self.nics.keys())
                .chain(self.pci.keys())
                .chain(self.usb.keys())
        };
        guest::check_boot_order(resolver, order, |slot| {
            !self.is_new() || slots().chain(self.common.options.keys()).any(|declared| declared == slot)
        });
        if self.is_new() && order.is_empty() && self.disks.is_empty() && !self.host_disks.is_empty() {
            let problem = Problem::new("Proxmox does not boot from a disk of the host unless it is told to");
            resolver.warn("/hostDisks", problem.hint("list its slot under `bootOrder`"));
        }
        draft.fields.list("bootOrder", order);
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
}

#[derive(Clone)]
struct DeclaredTemplate {
    name: Name,
    vmid: u32,
    host: Option<String>,
}

/// By provider, and by each word that `clone.from` may call a template.
struct DeclaredTemplates(HashMap<(Arc<str>, String), Vec<DeclaredTemplate>>);

impl DeclaredTemplates {
    fn of(resolver: &Resolver) -> Self {
        let mut templates: HashMap<_, Vec<_>> = HashMap::new();
        for (name, vm) in resolver.all::<VmManifest>().filter(|(_, vm)| vm.template == Some(true)) {
            let Ok(provider) = resolver.find_provider::<Vm>(vm.common.provider.as_deref()) else { continue };
            let (vmid, host) =
                (vm.common.id::<VmManifest>(resolver, name), vm.common.host.as_ref().map(ToString::to_string));
            let template = DeclaredTemplate { name: name.clone(), vmid, host };
            for word in BTreeSet::from([name.to_string(), vm.name_in_proxmox(name).to_string(), vmid.to_string()]) {
                templates.entry((provider.clone(), word)).or_default().push(template.clone());
            }
        }
        Self(templates)
    }

    /// Of several with one name, it is the one on the guest's host, or else the one whose manifest has that name.
    fn find(&self, provider: &Arc<str>, from: &str, host: Option<&str>) -> Result<Option<&DeclaredTemplate>, Problem> {
        let from = from.to_ascii_lowercase();
        let named = self.0.get(&(provider.clone(), from.clone())).map_or(&[][..], Vec::as_slice);
        let [one, other, ..] = named else { return Ok(named.first()) };
        let local = named.iter().find(|template| host.is_some() && template.host.as_deref() == host);
        local.or_else(|| named.iter().find(|template| template.name.as_str() == from)).map(Some).ok_or_else(|| {
            Problem::new(format!(
                "the templates {} and {} are both named `{from}`, and neither is on the guest's host",
                one.name, other.name
            ))
            .hint("name one of their manifests, or give the guest a `host` that has one")
        })
    }
}
