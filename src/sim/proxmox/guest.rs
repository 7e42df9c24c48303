//! A virtual machine or container: its configuration file, and what only the simulator can see of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha1::{Digest, Sha1};

use super::error::{Outcome, ensure};
use super::properties::{MIB, Properties, among, family, parse_size};
use super::schema::{self, Table};
use super::site::{HostName, Site};
use super::snapshot::Snapshot;

pub const PASSWORD_MASK: &str = "**********";
/// Calls differ in how they word a stale digest.
pub const STALE_DIGEST: &str = "checksum mismatch (file change by other user?)";
pub const MODIFIED: &str = "detected modified configuration - file changed by other user? Try again.";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    #[serde(rename = "qemu")]
    Vm,
    #[serde(rename = "lxc")]
    Container,
}

impl Kind {
    /// Whichever of two spellings belongs to this kind.
    pub fn pick<T>(self, vm: T, container: T) -> T {
        if self == Self::Vm { vm } else { container }
    }

    pub fn label(self) -> &'static str {
        self.pick("VM", "CT")
    }

    pub fn options(self) -> &'static Table {
        if self == Self::Vm { &schema::vm::OPTIONS } else { &schema::container::OPTIONS }
    }

    /// The key under which a drive or mount point names its volume.
    pub fn volume_key(self) -> &'static str {
        self.pick("file", "volume")
    }

    pub fn print_volume(self, volume: &Properties) -> String {
        volume.print(self.volume_key(), &["mp"])
    }

    pub fn config_path(self, host: &str, vmid: u32) -> String {
        format!("nodes/{host}/{}/{vmid}.conf", self.pick("qemu-server", "lxc"))
    }
}

/// Whether the key is a drive or a mount point.
pub fn is_attached_volume(key: &str) -> bool {
    matches!(family(key), "ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate" | "rootfs" | "mp")
}

pub fn is_volume(key: &str) -> bool {
    is_attached_volume(key) || family(key) == "unused"
}

/// The volume id at the head of a stored drive or mount point.
pub fn volume_of(value: &str) -> &str {
    value.split(',').next().unwrap_or_default()
}

pub fn is_cloud_init_key(key: &str) -> bool {
    among(family(key), "cicustom cipassword citype ciupgrade ciuser ipconfig nameserver searchdomain sshkeys")
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Guest {
    pub vmid: u32,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub host: HostName,
    pub running: bool,
    pub config: Properties,
    pub pending: Properties,
    /// Keys whose removal waits for a restart, and whether it was forced.
    pub pending_deletes: BTreeMap<String, bool>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub snapshots: BTreeMap<String, Snapshot>,
    pub pool: Option<String>,
    /// The password as it was last sent.
    pub password: Option<String>,
    /// The keys that a container was created with.
    pub ssh_keys: Option<String>,
    pub os_template: Option<String>,
    pub boots: u32,
    /// Boots that cloud-init took for those of a new instance.
    pub first_boots: u32,
    pub migrations: u32,
    /// What was run inside a container.
    pub commands: Vec<Value>,
    /// A container's `lxc.*` lines, which no call of the API can set.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub raw_lines: Vec<(String, String)>,
    pub ignores_shutdown: bool,
    pub agent_silent: bool,
    pub refuses_unplug: bool,
    /// Whether the host keeps the file lock for a while after a shutdown.
    #[serde(skip)]
    pub slow_cleanup: bool,
    #[serde(skip)]
    pub started: i64,
    #[serde(skip)]
    pub pid: u32,
    /// The settings that the cloud-init drive was last built from.
    #[serde(skip)]
    pub cloud_init_drive: Properties,
    /// Those that the guest last read from it.
    #[serde(rename = "bootedWith")]
    pub booted_instance: Option<Properties>,
}

impl Guest {
    pub fn new(vmid: u32, kind: Kind, host: HostName, config: Properties) -> Self {
        Self { vmid, kind, host, config, ..Self::default() }
    }

    pub fn digest(&self) -> String {
        let mut hash = Sha1::new();
        let deletes = self.pending_deletes.keys().map(|key| ("delete", key.as_str()));
        for (key, value) in self.config.iter().chain([("[PENDING]", "")]).chain(self.pending.iter()).chain(deletes) {
            hash.update(format!("{key}: {value}\n"));
        }
        for (name, snapshot) in &self.snapshots {
            hash.update(format!("[{name}]\n#{}\n", snapshot.description));
        }
        hex::encode(hash.finalize())
    }

    pub fn check_lock(&self) -> Outcome {
        ensure!(!self.config.has("lock"), "{} is locked ({})", self.kind.label(), self.config.text("lock"));
        Ok(())
    }

    pub fn check_protection(&self, refusal: &str) -> Outcome {
        ensure!(!self.config.flag("protection"), "{refusal} - protection mode enabled");
        Ok(())
    }

    pub fn check_digest(&self, sent: Option<&str>, refusal: &str) -> Outcome {
        ensure!(sent.is_none_or(|digest| digest.is_empty() || digest == self.digest()), "{refusal}");
        Ok(())
    }

    pub fn is_template(&self) -> bool {
        self.config.flag("template")
    }

    pub fn status(&self) -> &'static str {
        if self.running { "running" } else { "stopped" }
    }

    pub fn name(&self) -> String {
        match self.config.get(self.kind.pick("name", "hostname")) {
            Some(name) => name.to_owned(),
            None => format!("{}{}", self.kind.pick("VM ", "CT"), self.vmid),
        }
    }

    pub fn memory(&self) -> u64 {
        memory_mib(self.config.get("memory")).saturating_mul(MIB)
    }

    pub fn cpus(&self) -> u64 {
        let count = |key| self.config.number::<u64>(key).unwrap_or(1);
        count("cores").saturating_mul(count("sockets"))
    }

    pub fn boot_disk_size(&self) -> u64 {
        let mut disks = self.config.iter().filter(|(key, value)| {
            matches!(family(key), "rootfs" | "ide" | "sata" | "scsi" | "virtio") && !value.contains("media=cdrom")
        });
        disks.next().and_then(|(_, value)| parse_size(Properties::read(value, "file").text("size"))).unwrap_or(0)
    }

    /// Stores a value the way it reads back from the file.
    pub fn store(&mut self, key: &str, value: &str) {
        let value = if key == "description" { value.trim_end() } else { value };
        match (key, self.kind) {
            _ if value.is_empty() => {
                self.config.remove(key);
            }
            ("description", Kind::Container) => self.config.set(key, format!("{value}\n")),
            _ => self.config.set(key, value),
        }
        if is_attached_volume(key) {
            self.config.0.retain(|slot, unused| family(slot) != "unused" || unused != volume_of(value));
        }
    }

    /// Replaces the whole configuration, as the end of a create task does.
    pub fn store_all(&mut self, config: &Properties) {
        self.config = Properties::default();
        for (key, value) in config.iter() {
            self.store(key, value);
        }
    }

    pub fn add_unused(&mut self, volume: &str) {
        if self.config.slots("unused").all(|(_, unused)| unused != volume) {
            let free = (0..256).map(|index| format!("unused{index}")).find(|slot| !self.config.has(slot));
            if let Some(slot) = free {
                self.config.0.insert(slot, volume.to_owned());
            }
        }
    }

    /// The keys that wait to be deleted, then those that wait to be set.
    pub fn pending_keys(&self) -> Vec<String> {
        self.pending_deletes.keys().chain(self.pending.0.keys()).cloned().collect()
    }

    /// Forgets pending changes that would change nothing.
    pub fn prune_pending(&mut self) {
        self.pending.0.retain(|key, value| self.config.get(key) != Some(value));
        self.pending_deletes.retain(|key, _| self.config.has(key));
    }

    /// The configuration as it will be after a restart.
    pub fn merged(&self) -> Properties {
        self.config
            .iter()
            .chain(self.pending.iter())
            .filter(|(key, _)| !self.pending_deletes.contains_key(*key))
            .collect()
    }

    pub fn volumes(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.config.iter().chain(self.pending.iter());
        entries.filter(|(key, _)| is_volume(key)).map(|(key, value)| (key, volume_of(value)))
    }

    pub fn has_local_volumes(&self, site: &Site) -> bool {
        self.volumes().any(|(_, volid)| site.storage_of(volid).is_ok_and(|storage| !storage.shared))
    }

    /// A value in the JSON type that the API gives it.
    pub fn typed(&self, key: &str, value: &str) -> Value {
        let kind = self.kind.options().rule(key, schema::NEWEST).map(|rule| rule.kind);
        match (kind, value.parse::<i64>()) {
            _ if key == "cipassword" => PASSWORD_MASK.into(),
            (Some(schema::Kind::Integer | schema::Kind::Boolean), Ok(number)) => number.into(),
            _ => value.into(),
        }
    }

    /// What the cloud-init drive would hold if it were built now.
    pub fn cloud_init_settings(&self) -> Properties {
        let mut settings = self.config.filtered(|key| key == "name" || is_cloud_init_key(key));
        for (slot, nic) in self.config.slots("net") {
            settings.set(slot, mac_of(nic));
        }
        settings
    }
}

/// The weight that cgroup v2 can give at most.
pub fn capped_cpu_units(value: &str) -> String {
    value.parse::<u64>().map_or_else(|_| value.to_owned(), |units| units.min(10_000).to_string())
}

pub fn memory_mib(value: Option<&str>) -> u64 {
    value.and_then(|value| Properties::read(value, "current").number("current")).unwrap_or(512)
}

/// The MAC of a stored NIC of either kind of guest.
pub fn mac_of(nic: &str) -> &str {
    let after_model = || nic.split(',').next()?.split_once('=').map(|(_, mac)| mac);
    nic.split(',').find_map(|part| part.strip_prefix("hwaddr=")).or_else(after_model).unwrap_or_default()
}
