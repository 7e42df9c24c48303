//! From a VM's manifest to its fields.

use super::super::description;
use super::super::properties::family;
use super::manifest::{CloudInit, Disk, Nic, VmManifest};
use super::{CLOUD_INIT_DRIVE, PASSWORD, Vm, VmSpec};
use crate::document::Problem;
use crate::manifest::{Claim, Manifest, Resolver};
use crate::plan::{Address, Field, Fields, HOLD, Hold, Kind, Value};
use crate::provider::guest::{self, Addressing, Power, STOP_ON_DESTROY_NOTE};
use crate::value::{Mac, Size};

/// Proxmox takes 8192 characters, and the mark needs its share.
const MAX_DESCRIPTION: usize = 4096;

impl Manifest for VmManifest {
    const KIND: &'static str = Vm::NAME;
    const GUEST: bool = true;

    fn resolve(&self, resolver: &mut Resolver) {
        let provider = resolver.provider::<Vm>("/provider", self.provider.as_deref());
        let address = Address::of::<Vm>(&provider, &self.vmid.to_string());
        resolver.claim("/vmid", Claim::new(&*provider, format!("the vmid {}", self.vmid)), "give each guest its own");
        self.check_clone(resolver);
        let name = self.name.as_ref().or(self.hostname.as_ref()).unwrap_or(resolver.name());
        guest::check_host_name(resolver, if self.name.is_some() { "/name" } else { "/hostname" }, &name.0);
        let (host, hosts) = self.placement(resolver);

        let mut fields = Fields::default();
        fields.text("name", Some(name));
        fields.text("host", (!hosts.is_empty()).then(|| hosts.join(" or ")));
        self.general_fields(resolver, &mut fields);
        for (slot, disk) in &self.disks {
            self.disk_fields(resolver, slot, disk, &mut fields);
        }
        let derived = |slot: &String| Mac::derived(resolver.project(), resolver.name().as_str(), slot);
        let macs: std::collections::BTreeMap<_, _> =
            self.nics.iter().map(|(slot, nic)| (slot.clone(), nic.mac.unwrap_or_else(|| derived(slot)))).collect();
        for (slot, nic) in &self.nics {
            self.nic_fields(resolver, slot, nic, macs[slot], &mut fields);
        }
        let password = self.cloud_init_fields(resolver, &mut fields);
        let power = Field::new("power", Value::text(self.power.unwrap_or(Power::Running)));
        fields.0.push(if self.power.is_some() { power } else { power.initial() });

        let published =
            self.dns.as_ref().and_then(|dns| self.nics.get(dns.nic())).map_or(&[][..], |nic| &nic.address.0);
        let spec = VmSpec {
            vmid: self.vmid,
            host,
            hosts,
            clone: self.clone.clone(),
            values: fields.0.iter().map(|field| (field.key.to_string(), field.value.clone())).collect(),
            password,
            disk_formats: self.disks.iter().filter_map(|(slot, disk)| Some((slot.clone(), disk.format?))).collect(),
            macs,
            cloud_init_storage: self.cloud_init.storage.as_ref().map(ToString::to_string),
            publishes_lease: published.iter().any(|address| address.fixed().is_none()),
        };
        let mut resource = resolver.resource::<Vm>(address.clone(), spec, fields.0);
        if self.lifecycle.stop_on_destroy == Some(true) {
            resource.notes.insert(STOP_ON_DESTROY_NOTE.into(), "1".into());
        }
        resolver.declare(resource);
        if let Some(dns) = &self.dns {
            dns.publish::<Vm>(resolver, &address, &self.hostname.as_ref().unwrap_or(name).0, published);
        }
    }
}

impl VmManifest {
    fn check_clone(&self, resolver: &mut Resolver) {
        let Some(clone) = self.clone.as_ref().filter(|clone| clone.full == Some(false)) else { return };
        for (key, _) in [("storage", clone.storage.is_some()), ("format", clone.format.is_some())]
            .into_iter()
            .filter(|(_, is_set)| *is_set)
        {
            let problem = Problem::new(format!("a linked clone stays with its template, so it takes no `{key}`"));
            resolver.error(&format!("/clone/{key}"), problem.hint(format!("set `full: true`, or remove `{key}`")));
        }
    }

    /// Where it is created, and where it may be.
    fn placement(&self, resolver: &mut Resolver) -> (Option<String>, Vec<String>) {
        if let Some(host) = self.host.as_ref().filter(|host| !self.hosts.is_empty() && !self.hosts.contains(host)) {
            resolver.error(
                "/host",
                Problem::new(format!("`{host}` is not among `hosts`"))
                    .hint("add it there, or remove one of the two keys"),
            );
        }
        let mut hosts: Vec<String> = self.hosts.iter().chain(&self.host).map(ToString::to_string).collect();
        hosts.sort();
        hosts.dedup();
        let spread = || hosts.get((self.vmid as usize).checked_rem(hosts.len())?).cloned();
        (self.host.as_ref().map(ToString::to_string).or_else(spread), hosts)
    }

    fn general_fields(&self, resolver: &mut Resolver, fields: &mut Fields) {
        let text = self
            .description
            .as_ref()
            .and_then(|text| resolver.plain_text("/description", text))
            .map(|text| description::tidy(&text));
        if text.as_ref().is_some_and(|text| description::mark_start(text).is_some()) {
            resolver.error(
                "/description",
                Problem::new("the description holds an ownership mark").hint("remove it; trueup adds its own"),
            );
        } else if text.as_ref().is_some_and(|text| text.chars().count() > MAX_DESCRIPTION) {
            resolver.error(
                "/description",
                Problem::new("the description is too long").hint(format!("keep it to {MAX_DESCRIPTION} characters")),
            );
        }
        fields.text("description", text);
        if self.tags.iter().flatten().any(|tag| Hold::is_in(&tag.to_string())) {
            let problem = Problem::new(format!("`{HOLD}` is for emergencies, and is set by hand on the guest"));
            resolver.error("/tags", problem.hint("remove it; `lifecycle.ignore` leaves keys alone for good"));
        }
        fields.add("tags", self.tags.as_ref().map(Value::set));
        fields.text("onBoot", self.on_boot);
        fields.text("protection", self.protection);
        fields.text("osType", self.os_type);
        fields.text("cpu.cores", self.cpu.cores);
        fields.text("cpu.sockets", self.cpu.sockets);
        fields.text("cpu.type", self.cpu.model.as_ref());
        fields.text("memory", self.memory);
        fields.text("agent.enabled", self.agent.enabled);
        fields.text("agent.trim", self.agent.trim);
        fields.text("scsiController", self.scsi_controller);
        let boot_order = self.boot_order.as_deref().unwrap_or_default();
        for (index, slot) in boot_order.iter().enumerate() {
            if self.clone.is_none()
                && !self.lifecycle.common.adopts()
                && !self.disks.contains_key(&slot.0)
                && !self.nics.contains_key(&slot.0)
            {
                resolver.missing(
                    &format!("/bootOrder/{index}"),
                    Problem::new(format!("the guest has no device `{slot}`"))
                        .hint("name slots of its `disks` and `nics`"),
                );
            }
        }
        fields.list("bootOrder", boot_order);
    }

    fn disk_fields(&self, resolver: &mut Resolver, slot: &str, disk: &Disk, fields: &mut Fields) {
        let key = |setting: &str| format!("disks.{slot}.{setting}");
        if self.clone.is_none() && !self.lifecycle.common.adopts() && (disk.size.is_none() || disk.storage.is_none()) {
            let problem = Problem::new(format!("the new disk {slot} needs `size` and `storage`"))
                .hint("only a clone's disks can take them from a template");
            resolver.missing(&format!("/disks/{slot}"), problem);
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
        fields.add(format!("disks.{slot}"), Some(Value::Present));
        fields.text(key("storage"), disk.storage.as_ref());
        fields.text(key("size"), disk.size.map(|size| Size::from_mib(size.0.div_ceil(1 << 20))));
        fields.text(key("discard"), disk.discard);
        fields.text(key("ssd"), offered("ssd", disk.ssd, &["ide", "sata", "scsi"]));
        fields.text(key("ioThread"), offered("ioThread", disk.io_thread, &["scsi", "virtio"]));
        fields.text(key("cache"), disk.cache);
        fields.text(key("backup"), disk.backup);
    }

    fn nic_fields(&self, resolver: &mut Resolver, slot: &str, nic: &Nic, mac: Mac, fields: &mut Fields) {
        let key = |setting: &str| format!("nics.{slot}.{setting}");
        let pointer = format!("/nics/{slot}");
        if self.clone.is_none() && !self.lifecycle.common.adopts() && nic.bridge.is_none() {
            resolver.missing(
                &pointer,
                Problem::new(format!("the new NIC {slot} needs a `bridge`")).hint("write it as in `bridge: vmbr0`"),
            );
        }
        let network = nic.vlan.map(|vlan| format!("VLAN {vlan}")).unwrap_or_default();
        Addressing { addresses: &nic.address.0, gateways: &nic.gateway.0, mac: nic.mac, network }
            .check(resolver, &pointer);
        fields.add(format!("nics.{slot}"), Some(Value::Present));
        fields.text(key("bridge"), nic.bridge.as_ref());
        fields.text(key("model"), nic.model);
        let field = Field::new(key("mac"), Value::text(mac));
        fields.0.push(if nic.mac.is_some() { field } else { field.initial() });
        fields.text(key("vlan"), nic.vlan);
        fields.text(key("mtu"), nic.mtu);
        fields.text(key("firewall"), nic.firewall);
        let (mut addresses, mut gateways) = (nic.address.0.clone(), nic.gateway.0.clone());
        addresses.sort_by_key(|address| !address.is_ipv4());
        gateways.sort();
        fields.list(key("address"), &addresses);
        fields.list(key("gateway"), &gateways);
    }

    fn cloud_init_fields(&self, resolver: &mut Resolver, fields: &mut Fields) -> Option<crate::secret::Secret> {
        let CloudInit { user, password, ssh_keys, nameservers, search_domains, upgrade, storage: _ } = &self.cloud_init;
        let (password, hidden) =
            password.as_ref().and_then(|password| resolver.password("/cloudInit/password", password)).unzip();
        let before = fields.0.len();
        fields.text("cloudInit.user", user.as_ref());
        fields.add(PASSWORD, hidden);
        fields.add("cloudInit.sshKeys", (!ssh_keys.is_empty()).then(|| Value::set(ssh_keys)));
        fields.list("cloudInit.nameservers", nameservers);
        fields.list("cloudInit.searchDomains", search_domains);
        fields.text("cloudInit.upgrade", *upgrade);
        // A guest without cloud-init gets its address from DHCP anyway, and says so only for the sake of DNS.
        let has_static_address =
            self.nics.values().flat_map(|nic| &nic.address.0).any(|address| address.fixed().is_some());
        if fields.0.len() > before || has_static_address {
            fields.add(CLOUD_INIT_DRIVE, Some(Value::Present));
        }
        password
    }
}
