//! The NoCloud seed: its three files, and what a domain's definition remembers of them.
//!
//! It is a FAT image on a read-only virtio disk, which every machine type takes and every cloud kernel can read.

use super::addressing;
use super::definition::Definition;
use super::observe::LiveDomain;
use super::spec::DomainSpec;
use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::base::value::Mac;
use crate::plan::Value;
use crate::provider::cloud_init::{Network, object};
use crate::providers::libvirt::marks;
use crate::providers::libvirt::names::is_derived;
use crate::providers::libvirt::xml::Element;
use serde_json::json;
use uuid::Uuid;

pub const LABEL: [u8; 11] = *b"CIDATA     ";
pub const SLOT: &str = "vdz";
const SERIAL: &str = "trueup-seed";
const ENTRY: &str = "seed";
/// cloud-localds, virt-install and Terraform make seeds of well under a MiB, and FAT images have a few. Installers and
/// data disks are nearly always larger.
const LARGEST_FOREIGN_SEED: u64 = 16 << 20;
/// Words that cloud-init's YAML 1.1 reads as something other than text.
const YAML_WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

#[derive(Clone)]
pub struct SeedSpec {
    pub pool: String,
    pub hostname: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub ssh_keys: Vec<String>,
    pub upgrade: Option<bool>,
    pub instance_id: Option<String>,
    pub network: Network,
    pub user_data: Option<Secret>,
    pub meta_data: Option<Secret>,
    pub network_config: Option<Secret>,
}

/// Whether a key's value lives in the seed.
pub fn holds(key: &str) -> bool {
    key == "hostname" || key.starts_with("cloudInit.") || addressing::is_key(key)
}

impl SeedSpec {
    /// `mac_of` gives the MAC that the NIC in a slot really has. `suffix` is added to the instance id.
    pub fn files(
        &self,
        uuid: Uuid,
        suffix: Option<&str>,
        mac_of: impl Fn(&str) -> Option<Mac>,
    ) -> Vec<(&'static str, Secret)> {
        let or_made =
            |given: &Option<Secret>, make: &dyn Fn() -> String| given.clone().unwrap_or_else(|| Secret::new(make()));
        let mut files = vec![
            ("meta-data", or_made(&self.meta_data, &|| self.default_meta_data(uuid, suffix))),
            ("user-data", or_made(&self.user_data, &|| self.default_user_data())),
        ];
        // An empty configuration would switch off cloud-init's own fallback to DHCP.
        if self.network_config.is_some() || !self.network.links.is_empty() {
            files.push(("network-config", or_made(&self.network_config, &|| self.network.config(&mac_of))));
        }
        files
    }

    fn default_meta_data(&self, uuid: Uuid, suffix: Option<&str>) -> String {
        let is_plain = self.hostname.starts_with(char::is_alphabetic) && !YAML_WORDS.contains(&self.hostname.as_str());
        let hostname = if is_plain { self.hostname.clone() } else { json!(self.hostname).to_string() };
        let mut instance = self.instance_id.clone().unwrap_or_else(|| uuid.to_string());
        if let Some(suffix) = suffix {
            instance = format!("{instance}-{suffix}");
        }
        format!("instance-id: {}\nlocal-hostname: {hostname}\n", json!(instance))
    }

    /// As JSON, which is YAML in which no text can turn into anything else.
    fn default_user_data(&self) -> String {
        let keys = [
            ("manage_etc_hosts", Some(json!(true))),
            ("user", self.user.as_ref().map(|name| json!({"name": name}))),
            ("password", self.password.as_ref().map(|password| json!(password.expose()))),
            ("chpasswd", self.password.as_ref().map(|_| json!({"expire": false}))),
            ("ssh_authorized_keys", (!self.ssh_keys.is_empty()).then(|| json!(self.ssh_keys))),
            ("package_upgrade", self.upgrade.map(|upgrade| json!(upgrade))),
        ];
        format!("#cloud-config\n{:#}\n", object(keys))
    }
}

fn is_seed(disk: &Element) -> bool {
    disk.name == "disk" && disk.text_at("serial").is_some_and(|serial| serial == SERIAL)
}

/// Whether an adopted guest may be given its first seed. Of two, cloud-init reads whichever its devices' names put
/// first. libvirt does not tell a volume's label, so a small CD or raw disk is taken for a seed.
pub fn check_none_other(live: &LiveDomain) -> Result<(), Problem> {
    let stored = &live.definitions.stored;
    if is_derived(live.reference().uuid) || stored.seed_file().is_some() {
        return Ok(());
    }
    for disk in stored.xml.all("devices/disk") {
        let (Some(slot), Some(file)) = (disk.get("target", "dev"), stored.file_of(disk)) else { continue };
        let is_raw = disk.attribute("device") == Some("cdrom") || disk.get("driver", "type") == Some("raw");
        let capacity = live.drives.get(slot).and_then(|drive| drive.capacity);
        if is_raw && capacity.is_some_and(|bytes| bytes <= LARGEST_FOREIGN_SEED) && live.own_volume(file).is_none() {
            let problem = Problem::new(format!(
                "{file} in {slot} may be its earlier cloud-init seed, which the guest could read in place of the new one"
            ));
            return Err(problem.hint(format!(
                "take it out of the manifest, or run `virsh detach-disk {} {slot} --config`; if it is no seed, put it \
                 back afterwards",
                live.reference().name
            )));
        }
    }
    Ok(())
}

impl Definition {
    pub fn seed_file(&self) -> Option<&str> {
        self.file_of(self.devices().find(|disk| is_seed(disk))?)
    }

    pub fn remembers_seed(&self) -> bool {
        marks::entries(&self.xml, ENTRY).next().is_some()
    }

    /// A write-only value is remembered only as being there.
    pub fn seed_value(&self, key: &str) -> Option<Value> {
        let entry = marks::entries(&self.xml, ENTRY).find(|entry| entry.attribute("key") == Some(key))?;
        Some(match entry.attribute("value") {
            Some(text) => Value::text(text),
            None if entry.elements().next().is_some() => Value::set(entry.elements().map(Element::text)),
            None => Value::Present,
        })
    }

    /// Swaps the disk and what is remembered of it in one edit. With no file, the domain has no seed afterwards.
    pub fn set_seed(&mut self, spec: &DomainSpec, file: Option<&str>) {
        let entry = |(key, value): (&String, &Value)| {
            let entry = Element::new(ENTRY).with("key", key);
            match value {
                Value::Text(text) => entry.with("value", text),
                Value::Set(items) => {
                    items.iter().map(|item| Element::new("item").with_text(item)).fold(entry, Element::with_child)
                }
                _ => entry,
            }
        };
        marks::set_entries(&mut self.xml, ENTRY, spec.values.iter().filter(|(key, _)| holds(key)).map(entry));
        let devices = self.xml.ensure("devices");
        let Some(file) = file else {
            devices.remove_where(is_seed);
            return;
        };
        let make = || {
            let mut disk = Element::new("disk").with("type", "file").with("device", "disk");
            disk.ensure("driver").set("name", "qemu").set("type", "raw");
            disk.ensure("target").set("dev", SLOT).set("bus", "virtio");
            disk.with_child(Element::new("readonly")).with_child(Element::new("serial").with_text(SERIAL))
        };
        devices.ensure_where(is_seed, make).ensure("source").set("file", file);
    }
}
