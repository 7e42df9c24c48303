//! From a domain's manifest to its fields.

use super::hardware::{self, PciAddress};
use super::manifest::{CloudInit, CpuMode, Disk, DiskFormat, DomainManifest, Nic, Topology, TpmVersion};
use super::seed::SeedSpec;
use super::spec::{DEFINED, DomainSpec, Medium, ON_BOOT, POWER, STATE, WAIT_FOR_LEASE};
use super::{Domain, limits, sizes};
use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::base::value::{Mac, Name, NicAddress};
use crate::manifest::{Claim, Manifest, Resolver, Text};
use crate::plan::{Address, Field, Fields, Kind, Need, Value};
use crate::provider::cloud_init::{Link, Network};
use crate::provider::guest::{self, Addressing, Power, Traits};
use crate::providers::libvirt::NetworkManifest;
use crate::providers::libvirt::names::{claim_address, hosted_name};
use crate::providers::libvirt::network::refer_to_network;
use crate::providers::libvirt::pool::refer_to_pool;
use crate::providers::libvirt::volume::{Format, VolumeId, refer_to_volume};
use crate::providers::libvirt::xml::forbidden_character;
use std::collections::BTreeMap;

/// A domain on its way from manifest to resource.
struct Draft<'a, 'm, 'r> {
    written: &'a DomainManifest,
    resolver: &'a mut Resolver<'m, 'r>,
    address: Address,
    fields: Fields,
    needed: Vec<Address>,
    drives: BTreeMap<String, Medium>,
    macs: BTreeMap<String, Mac>,
}

impl Manifest for DomainManifest {
    const KIND: &'static str = Domain::NAME;
    const GUEST: bool = true;

    fn resolve(&self, resolver: &mut Resolver) {
        let name = hosted_name(self.name.as_ref(), resolver.name());
        let address = claim_address::<Domain>(resolver, self.provider.as_deref(), &name);
        let hostname = self.hostname.as_ref().unwrap_or(resolver.name());
        limits::check(self, &address.provider, resolver);
        let (fields, needed, drives, macs) = Default::default();
        let mut draft = Draft { written: self, resolver, address, fields, needed, drives, macs };
        draft.general();
        for (slot, disk) in &self.disks {
            draft.disk(slot, disk);
        }
        draft.cdroms();
        for (slot, nic) in &self.nics {
            draft.nic(slot, nic);
        }
        draft.boot_order();
        let seed = draft.seed(hostname);
        draft.power();
        draft.fields.0.push(Field::new(STATE, Value::text(DEFINED)));

        let Draft { address, fields, needed, drives, macs, .. } = draft;
        if seed.is_some() || self.dns.is_some() {
            guest::check_host_name(resolver, "/hostname", &hostname.0);
        }
        let values = fields.0.iter().map(|field| (field.key.to_string(), field.value.clone())).collect();
        let spec = DomainSpec { name, is_name_fixed: self.name.is_some(), values, drives, macs, seed };
        let source = spec.boot_slot().and_then(|slot| match spec.drives.get(slot)? {
            Medium::Own { base, .. } => base.as_ref().map(VolumeId::key),
            Medium::Shared(_) => None,
        });
        let addresses = guest::first_slot(spec.macs.keys())
            .and_then(|slot| spec.values.get(&format!("nics.{slot}.address")))
            .cloned();
        let mut resource = resolver.resource::<Domain>(address.clone(), spec, fields.0);
        resource.needs.extend(needed.iter().flat_map(Need::in_place));
        let should_run = self.power != Some(Power::Stopped);
        let traits = Traits {
            hostname: hostname.to_string(),
            addresses: addresses.as_ref(),
            should_run,
            source,
            rollout: self.rollout.as_ref(),
        };
        self.lifecycle.apply_to(resolver, &mut resource, traits);
        resolver.declare(resource);
        if let Some(dns) = &self.dns {
            let addresses = self.nics.get(dns.nic()).map(Nic::addresses).unwrap_or_default();
            guest::publish::<Domain>(resolver, dns, &address, &hostname.0, &addresses);
        }
    }
}

impl Nic {
    /// IPv4 first.
    fn addresses(&self) -> Vec<NicAddress> {
        let mut addresses = if self.address.is_empty() { vec![NicAddress::Dhcp] } else { self.address.0.clone() };
        addresses.sort_by_key(|address| !address.is_ipv4());
        addresses
    }
}

impl Draft<'_, '_, '_> {
    /// An existing device need not say what it is made from.
    fn lacks(&mut self, pointer: &str, message: String, hint: &str) {
        if !self.written.lifecycle.common.adopts() {
            self.resolver.missing(pointer, Problem::new(message).hint(hint));
        }
    }

    /// Reports each of `others` that is set, since `key` takes their place.
    fn exclude(&mut self, parent: &str, key: &str, others: &[(&str, bool)], hint: &str) {
        for (other, _) in others.iter().filter(|(_, is_set)| *is_set) {
            self.resolver.error(
                &format!("{parent}/{other}"),
                Problem::new(format!("`{other}` cannot stand beside `{key}`")).hint(hint),
            );
        }
    }

    fn pool(&mut self, pointer: &str, name: &Name) -> Option<String> {
        let pool = refer_to_pool(self.resolver, pointer, name, &self.address)?;
        let name = pool.key.to_string();
        self.needed.push(pool);
        Some(name)
    }

    fn volume(&mut self, pointer: &str, name: &Name, shared_for: Option<&'static str>) -> Option<VolumeId> {
        let (address, id) = refer_to_volume(self.resolver, pointer, name, &self.address)?;
        self.needed.push(address);
        let claim = Claim { shared_for, ..Claim::new("", format!("LibvirtVolume/{name}")) };
        self.resolver.claim_or(pointer, claim, |volume| {
            Problem::new(format!("{volume} is a writable disk, and is used twice"))
                .hint("use it as `base` to give each guest its own copy, or make it `shareable` for all of them")
        });
        Some(id)
    }

    fn general(&mut self) {
        let DomainManifest { cpu, .. } = self.written;
        let description =
            self.written.description.as_ref().and_then(|text| self.resolver.plain_text("/description", text));
        if let Some(character) = description.as_deref().and_then(forbidden_character) {
            let problem = Problem::new(format!("libvirt cannot store the character {}", character.escape_unicode()));
            self.resolver.error("/description", problem.hint("remove it from the description"));
        }
        if cpu.mode.is_some() {
            self.exclude("/cpu", "mode", &[("type", cpu.model.is_some())], "keep one");
        }
        let model = cpu
            .model
            .as_ref()
            .map(|model| if model.0 == "host" { CpuMode::Passthrough.to_string() } else { model.to_string() });
        let fields = &mut self.fields;
        fields.text("type", self.written.virtualisation);
        fields.text("description", description.as_deref().map(str::trim));
        fields.text(ON_BOOT, self.written.on_boot);
        fields.text(sizes::CORES, cpu.cores.map(u64::from).or(cpu.topology.as_ref().map(Topology::total)));
        fields.text(sizes::MAX_CORES, cpu.max_cores);
        for (key, level) in sizes::TOPOLOGY.into_iter().zip(cpu.topology.iter().flat_map(Topology::levels)) {
            fields.text(key, Some(level));
        }
        fields.text("cpu.mode", cpu.mode);
        fields.text("cpu.type", model);
        fields.text("memory", self.written.memory);
        fields.text(sizes::MAX_MEMORY, self.written.max_memory);
        fields.text("machine", self.written.machine.as_ref());
        fields.text("bios", self.written.bios);
        fields.add("consoles", self.written.consoles.as_ref().map(Value::set));
        fields.text("graphics", self.written.graphics);
        fields.text(hardware::VIDEO, self.written.video);
        fields.text(hardware::TPM, self.written.tpm.as_ref().map(|tpm| tpm.version.unwrap_or(TpmVersion::Two)));
        let pci_devices = self.written.pci_devices.as_ref().map(|all| Value::set(all.iter().map(PciAddress::in_full)));
        fields.add(hardware::PCI_DEVICES, pci_devices);
        fields.text("agent.enabled", self.written.agent.enabled);
    }

    fn disk(&mut self, slot: &str, disk: &Disk) {
        let pointer = format!("/disks/{slot}");
        let key = |setting| format!("disks.{slot}.{setting}");
        self.fields.add(format!("disks.{slot}"), Some(Value::Present));
        if let Some(name) = &disk.volume {
            let own = [
                ("pool", disk.pool.is_some()),
                ("base", disk.base.is_some()),
                ("size", disk.size.is_some()),
                ("format", disk.format.is_some()),
            ];
            self.exclude(&pointer, "ref", &own, "set that key on the LibvirtVolume instead");
            let is_shared = disk.shareable == Some(true);
            let volume = self.volume(&format!("{pointer}/ref"), name, is_shared.then_some("writing"));
            if is_shared && volume.as_ref().is_some_and(|volume| volume.format == Format::Qcow2) {
                let problem = Problem::new("two writers would corrupt a qcow2 file");
                self.resolver.error(&format!("{pointer}/shareable"), problem.hint("share a volume of `format: raw`"));
            }
            self.fields.text(key("ref"), volume.as_ref().map(VolumeId::key));
            if let Some(volume) = volume {
                self.drives.insert(slot.to_owned(), Medium::Shared(volume));
            }
        } else {
            if disk.pool.is_none() || disk.size.is_none() && disk.base.is_none() {
                let hint = "write it as in `{pool: images, size: 20GiB}`, or attach a LibvirtVolume with `ref`";
                self.lacks(&pointer, format!("the new disk {slot} needs a `pool`, and a `size` or a `base`"), hint);
            }
            let is_raw = disk.format == Some(DiskFormat::Raw);
            if is_raw {
                self.exclude(
                    &pointer,
                    "format: raw",
                    &[("base", disk.base.is_some())],
                    "only a qcow2 disk can be an overlay",
                );
            }
            let pool = disk.pool.as_ref().and_then(|name| self.pool(&format!("{pointer}/pool"), name));
            let base =
                disk.base.as_ref().and_then(|name| self.volume(&format!("{pointer}/base"), name, Some("reading")));
            self.fields.text(key("pool"), pool.as_ref());
            if let Some(name) = &disk.base {
                self.fields.0.push(Field::new(key("base"), Value::text(name)).initial());
            }
            self.fields.text(key("size"), disk.size);
            self.fields.text(key("format"), disk.format);
            let format = if is_raw { Format::Raw } else { Format::Qcow2 };
            if let Some(pool) = pool {
                self.drives.insert(slot.to_owned(), Medium::Own { pool, format, size: disk.size, base });
            }
        }
        self.fields.text(key("discard"), disk.discard);
        self.fields.text(key("bus"), disk.bus);
        self.fields.text(key("cache"), disk.cache);
        self.fields.text(key("io"), disk.io);
        self.fields.text(key("serial"), disk.serial.as_ref());
        self.fields.text(key("wwn"), disk.wwn.as_deref().map(str::to_lowercase));
        self.fields.text(key("shareable"), disk.shareable);
    }

    fn cdroms(&mut self) {
        for (slot, cdrom) in &self.written.cdroms {
            let pointer = format!("/cdroms/{slot}");
            if self.written.disks.contains_key(slot) {
                self.resolver.error(
                    &pointer,
                    Problem::new(format!("the slot {slot} is a disk's")).hint("give the CD drive another"),
                );
            }
            let volume = self.volume(&format!("{pointer}/ref"), &cdrom.volume, Some("reading"));
            self.fields.add(format!("cdroms.{slot}"), Some(Value::Present));
            self.fields.text(format!("cdroms.{slot}.ref"), volume.as_ref().map(VolumeId::key));
            self.fields.text(format!("cdroms.{slot}.bus"), cdrom.bus);
            if let Some(volume) = volume {
                self.drives.insert(slot.clone(), Medium::Shared(volume));
            }
        }
    }

    fn nic(&mut self, slot: &str, nic: &Nic) {
        let pointer = format!("/nics/{slot}");
        let key = |setting| format!("nics.{slot}.{setting}");
        if nic.network.is_some() {
            self.exclude(&pointer, "network", &[("bridge", nic.bridge.is_some())], "keep one");
        } else if nic.bridge.is_none() {
            self.lacks(
                &pointer,
                format!("the new NIC {slot} has neither a `network` nor a `bridge`"),
                "name a LibvirtNetwork under `network`, or a `bridge`",
            );
        }
        let network = nic
            .network
            .as_ref()
            .and_then(|name| refer_to_network(self.resolver, &format!("{pointer}/network"), name, &self.address));
        let scope = nic.network.as_ref().map(|name| format!("LibvirtNetwork/{name}")).unwrap_or_default();
        Addressing {
            addresses: &nic.address.0,
            gateways: &nic.gateway.0,
            mac: nic.mac,
            network: scope,
            bridge: nic.bridge.as_ref().map(ToString::to_string),
        }
        .check(self.resolver, &pointer);
        let mac = nic.mac.unwrap_or_else(|| Mac::derived(self.resolver.project(), self.resolver.name().as_str(), slot));
        self.macs.insert(slot.to_owned(), mac);
        self.fields.add(format!("nics.{slot}"), Some(Value::Present));
        self.fields.text(key("network"), network.as_ref().map(|network| &network.key));
        self.fields.text(key("bridge"), nic.bridge.as_ref());
        self.fields.text(key("portGroup"), nic.port_group.as_ref());
        self.fields.text(key("mtu"), nic.mtu);
        self.fields.text(key("model"), nic.model);
        self.fields.text(key("mac"), nic.mac);
        self.needed.extend(network);
    }

    fn boot_order(&mut self) {
        let DomainManifest { disks, cdroms, nics, boot_order, .. } = self.written;
        let order = boot_order.as_deref().unwrap_or_default();
        let slots = || disks.keys().chain(cdroms.keys()).chain(nics.keys());
        guest::check_boot_order(self.resolver, order, |slot| slots().any(|known| known == slot));
        self.fields.list("bootOrder", order);
    }

    /// Seed files are write-only: a plan cannot show the old text, which may have held a secret.
    fn seed_file(&mut self, key: &str, text: Option<&Text>) -> Option<Secret> {
        let content = self.resolver.content(&format!("/cloudInit/{key}"), text?)?;
        let field = format!("cloudInit.{key}");
        self.fields.add(&field, Some(self.resolver.write_only(&field, &content)));
        Some(content.text)
    }

    fn check_seed_keys(&mut self) {
        let written = &self.written.cloud_init;
        let for_user = [
            ("user", written.shorthand.user.is_some()),
            ("password", written.shorthand.password.is_some()),
            ("sshKeys", !written.shorthand.ssh_keys.is_empty()),
            ("upgrade", written.shorthand.upgrade.is_some()),
        ];
        let for_network = [
            ("nameservers", !written.shorthand.nameservers.is_empty()),
            ("searchDomains", !written.shorthand.search_domains.is_empty()),
        ];
        for (file, text, shorthand) in [
            ("userData", &written.user_data, &for_user[..]),
            ("networkConfig", &written.network_config, &for_network),
            ("metaData", &written.meta_data, &[("instanceId", written.instance_id.is_some())]),
        ] {
            if text.is_some() {
                self.exclude(
                    "/cloudInit",
                    file,
                    shorthand,
                    "that key gives the whole file, so put this setting into that file",
                );
            }
        }
    }

    fn seed(&mut self, hostname: &Name) -> Option<SeedSpec> {
        self.check_seed_keys();
        let written: &CloudInit = &self.written.cloud_init;
        let before = self.fields.0.len();
        let (password, ssh_keys) = written.shorthand.add_fields(self.resolver, &mut self.fields);
        self.fields.text("cloudInit.instanceId", written.instance_id.as_ref());
        let user_data = self.seed_file("userData", written.user_data.as_ref());
        let meta_data = self.seed_file("metaData", written.meta_data.as_ref());
        let network_config = self.seed_file("networkConfig", written.network_config.as_ref());
        let has_static_address =
            self.written.nics.values().flat_map(|nic| &nic.address.0).any(|address| address.fixed().is_some());
        if self.fields.0.len() == before && !has_static_address {
            return None;
        }

        self.fields.text("hostname", Some(hostname));
        let mut links = BTreeMap::new();
        for (slot, nic) in &self.written.nics {
            let mut link = Link { addresses: nic.addresses(), gateways: nic.gateway.0.clone() };
            link.gateways.sort();
            self.fields.list(format!("nics.{slot}.address"), &link.addresses);
            self.fields.list(format!("nics.{slot}.gateway"), &link.gateways);
            links.insert(slot.clone(), link);
        }
        let pool = match &written.pool {
            Some(name) => self.pool("/cloudInit/pool", name),
            None => {
                self.written.disks.keys().find_map(|slot| self.drives.get(slot)).map(|medium| medium.pool().to_owned())
            }
        };
        if written.pool.is_none()
            && self.written.disks.values().all(|disk| disk.pool.is_none() && disk.volume.is_none())
        {
            self.resolver.missing(
                "/cloudInit",
                Problem::new("no pool is named for the cloud-init seed").hint("name one under `cloudInit.pool`"),
            );
        }
        Some(SeedSpec {
            pool: pool?,
            hostname: hostname.to_string(),
            user: written.shorthand.user.as_ref().map(ToString::to_string),
            password,
            ssh_keys: ssh_keys.iter().map(ToString::to_string).collect(),
            upgrade: written.shorthand.upgrade,
            instance_id: written.instance_id.as_ref().map(ToString::to_string),
            network: Network {
                links,
                nameservers: written.shorthand.nameservers.clone(),
                search_domains: written.shorthand.search_domains.clone(),
            },
            user_data,
            meta_data,
            network_config,
        })
    }

    /// These come last, since they are done last.
    fn power(&mut self) {
        let power = self.written.power.unwrap_or(Power::Running);
        let field = Field::new(POWER, Value::text(power));
        self.fields.0.push(if self.written.power.is_some() { field } else { field.initial() });
        for (slot, nic) in self.written.nics.iter().filter(|(_, nic)| nic.wait_for_lease == Some(true)) {
            let network = nic.network.as_ref().map(|name| self.resolver.get::<NetworkManifest>(name));
            let is_leased = network.is_some_and(|network| network.is_none_or(NetworkManifest::may_lease));
            if self.written.agent.enabled != Some(true) && !(is_leased && nic.addresses().contains(&NicAddress::Dhcp)) {
                let problem = Problem::new(format!("libvirt leases no address to {slot}, so this would wait for ever"))
                    .hint("use DHCP on a network with `dhcp: true`, set `agent.enabled`, or remove the key");
                self.resolver.missing(&format!("/nics/{slot}/{WAIT_FOR_LEASE}"), problem);
            }
            if power == Power::Running {
                self.fields.0.push(Field::new(format!("nics.{slot}.{WAIT_FOR_LEASE}"), Value::text(true)).initial());
            }
        }
    }
}
