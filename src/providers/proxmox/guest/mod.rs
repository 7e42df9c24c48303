//! What VMs and containers share: one spec, one comparison, one order of steps.

pub mod addressing;
mod backup;
mod belongings;
mod binding;
mod capacity;
mod cicustom;
mod create;
mod device;
mod effect;
mod ejection;
pub mod execute;
mod ha;
mod import;
mod kind;
mod machine;
pub mod manifest;
mod migrate;
mod options;
mod outside;
mod pending;
mod privileges;
pub mod raw_lines;
mod read;
mod rebuild;
mod replication;
pub mod requirements;
pub mod resolve;
mod root_keys;
pub mod scratch;
mod sizing;
pub mod smbios;
mod target_storage;
mod undo;
mod update;
pub mod work;
mod write;

pub use crate::provider::cloud_init::PASSWORD;
pub use belongings::Belongings;
pub use binding::{THROTTLES, binding, escaped};
pub use create::{Source, create};
pub use device::{Device, Group};
pub use effect::{incomplete, shrinks};
pub use import::describe_guests;
pub use kind::{GuestKind, Technology};
pub use migrate::migrate;
pub use outside::lacks_outside_settings;
pub use privileges::{needs_by_version, needs_of_listed, needs_of_work};
pub use read::{medium, read};

use super::execute::Operation;
use super::file::UsedFile;
use super::names::VolumeSize;
use super::section::Declared;
use super::vm::Seed;
use crate::base::document::{Problem, Scalar};
use crate::base::secret::Secret;
use crate::base::value::{Mac, Size};
use crate::plan::{Obstacle, Step, Value};
use crate::provider::ssh_keys::SshKey;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The field for the drive that carries cloud-init data, which is added where a template has none.
pub const CLOUD_INIT_DRIVE: &str = "cloudInit.drive";
pub const FIRST_BOOT: &str = "firstBoot";
/// The value of a field under `cdroms` for a drive with nothing in it.
pub const EMPTY_DRIVE: &str = "empty";
/// The fields that Proxmox takes when it creates a container, and does not show afterwards.
const UNSEEN: [&str; 3] = ["osTemplate", "password", ROOT_KEYS];
/// The field for the SSH keys of a container's root.
pub const ROOT_KEYS: &str = "sshKeys";

/// By field: why it cannot be set, such as a bridge that is not there.
pub type Unmet = BTreeMap<String, Problem>;

pub type Next = Result<Step<Operation>, Obstacle>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GuestType {
    Vm,
    Container,
}

impl GuestType {
    pub fn pick<T>(self, for_vm: T, for_container: T) -> T {
        if self == Self::Vm { for_vm } else { for_container }
    }

    /// Its part in the API's paths.
    pub fn path(self) -> &'static str {
        self.pick("qemu", "lxc")
    }
}

#[derive(Clone)]
pub struct GuestSpec {
    pub guest_type: GuestType,
    pub vmid: u32,
    /// Where it is created.
    pub host: Option<String>,
    /// Where it may be.
    pub hosts: Vec<String>,
    pub source: Source,
    /// Every declared field.
    pub values: BTreeMap<String, Value>,
    /// By the form in which it is compared: a tag or an SSH key as the manifest writes it, where that differs.
    pub spellings: BTreeMap<String, String>,
    pub password: Option<Secret>,
    /// By slot: what a new NIC gets.
    pub macs: BTreeMap<String, Mac>,
    /// By field: the declared files that it names.
    pub files: BTreeMap<String, UsedFile>,
    pub cloud_init_storage: Option<String>,
    pub seed: Option<Seed>,
    pub first_boot: Vec<String>,
    /// For a container: the hosts on which trueup can run commands.
    pub hosts_with_ssh: Vec<String>,
    /// Whether DNS wants an address that only the running guest knows.
    pub publishes_lease: bool,
    pub firewall: Option<Arc<Declared>>,
    pub replication: Vec<replication::Job>,
    /// It has former values in place of the declared ones, to which what the survey has found in the way does not apply.
    pub is_taken_back: bool,
    /// Its host was chosen for it, and holds even if HA would otherwise decide.
    pub is_placed: bool,
    /// Why it stays on a host that it should leave.
    pub cannot_move: Option<String>,
}

impl GuestSpec {
    pub fn text(&self, key: &str) -> Option<&str> {
        if let Some(Value::Text(text)) = self.values.get(key) { Some(text) } else { None }
    }

    /// As the manifest writes them.
    pub fn root_keys(&self) -> Vec<&str> {
        let keys = if let Some(Value::Set(keys)) = self.values.get(ROOT_KEYS) { &keys[..] } else { &[] };
        keys.iter().map(|key| self.spellings.get(key).unwrap_or(key).as_str()).collect()
    }

    pub fn spell_keys(&mut self, keys: &[SshKey]) {
        for key in keys {
            self.spell(key.to_string(), key.as_written());
        }
    }

    fn spell(&mut self, compared: String, written: &str) {
        if compared != written {
            self.spellings.insert(compared, written.to_owned());
        }
    }

    /// Its name in Proxmox.
    pub fn name(&self) -> &str {
        self.text(self.guest_type.pick("name", "hostname")).unwrap_or_default()
    }

    pub fn devices(&self) -> impl Iterator<Item = Device<'_>> {
        self.values.keys().filter_map(|key| Device::parse(key)).filter(|device| device.setting.is_empty())
    }

    pub fn volumes(&self) -> impl Iterator<Item = Device<'_>> {
        self.devices().filter(|device| device.group.holds_data())
    }

    pub fn declares_slot(&self, slot: &str) -> bool {
        self.devices().any(|device| device.slot == slot) || self.values.contains_key(&format!("cdroms.{slot}"))
    }

    /// By field: the declared files that the guest needs whenever it starts.
    pub fn mounted_files(&self) -> impl Iterator<Item = (&String, &UsedFile)> {
        self.files.iter().filter(|(field, _)| *field == "hookScript" || field.starts_with("cdroms."))
    }

    /// Where a volume is put when it is made.
    pub fn storage_of(&self, volume: &Device) -> Option<&str> {
        self.text(&volume.key("storage")).or_else(|| self.clone_storage())
    }

    /// The declared format of the volume in a slot.
    pub fn format_of(&self, slot: &str) -> Option<&str> {
        self.text(&self.volumes().find(|volume| volume.slot == slot)?.key("format"))
    }

    /// The field that names what its boot disk is made from, if that is a file.
    pub fn image_field(&self) -> Option<&str> {
        let keys = || self.values.keys().map(String::as_str);
        let ordered = self.text("bootOrder").into_iter().flat_map(|order| order.split(", "));
        let mut images = ordered.filter_map(|slot| keys().find(|key| *key == format!("disks.{slot}.image")));
        let any =
            || keys().find(|key| *key == "osTemplate" || Device::parse(key).is_some_and(|key| key.setting == "image"));
        match self.source {
            Source::Nothing => images.next().or_else(any),
            _ => images.next(),
        }
    }

    /// What its boot disk is made from.
    pub fn origin(&self) -> Option<String> {
        match (self.image_field(), &self.source) {
            (Some(field), _) => self.text(field).map(String::from),
            (None, Source::Clone(source)) => Some(source.from.to_ascii_lowercase()),
            (None, Source::Nothing) => None,
        }
    }

    pub fn clone_storage(&self) -> Option<&str> {
        if let Source::Clone(clone) = &self.source { Some(&clone.storage.as_ref()?.0) } else { None }
    }
}

pub fn size(value: Option<&Value>) -> Option<Size> {
    if let Some(Value::Text(text)) = value { VolumeSize::parse(text).ok().map(|size| size.0) } else { None }
}
