//! A VM's disks: their keys, and the fields that those give.

use super::super::file::{Content, FileRef};
use super::super::guest::resolve::{Draft, pointer};
use super::super::guest::{THROTTLES, escaped};
use super::super::names::{Identifier, MountPath};
use super::super::permission::Permission;
use super::super::properties::family;
use crate::base::document::{Problem, choices};
use crate::base::value::Size;
use crate::manifest::{Claim, Resolver};
use crate::plan::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, json};

const MAX_ESCAPED_SERIAL: usize = 60;

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Disk {
    /// The size, with a unit. A disk grows in place and never shrinks.
    pub size: Option<Size>,
    /// The storage that holds it. Changing it moves the disk.
    pub storage: Option<Identifier>,
    /// A disk image to fill it from, such as a cloud image. Set only when the disk is created.
    pub image: Option<FileRef>,
    /// Its format, where the storage offers a choice. Changing it converts the disk.
    pub format: Option<DiskFormat>,
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct HostDisk {
    /// The disk on the host, best under `/dev/disk/by-id`, since other names change.
    host_path: MountPath,
    #[serde(flatten)]
    settings: Settings,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Settings {
    /// Pass the guest's TRIM requests to the storage.
    discard: Option<bool>,
    /// Show it to the guest as a solid-state drive. Not on `virtio`.
    ssd: Option<bool>,
    /// Give it an I/O thread of its own. Only on `scsi` and `virtio`.
    io_thread: Option<bool>,
    /// The host's cache mode.
    cache: Option<Cache>,
    /// Include it in backups.
    backup: Option<bool>,
    /// Include it in replication.
    replicate: Option<bool>,
    /// How the host does its I/O. `native` needs a `cache` of `none` or `directsync`. Default: Proxmox chooses.
    aio: Option<Aio>,
    /// The serial number that the guest sees. Most guests see only its first 20 bytes.
    #[schemars(extend("pattern" = "^\\S(.*\\S)?$", "patternErrorMessage" = "write it on one line, with no blanks around it"))]
    serial: Option<String>,
    /// The world-wide name that the guest sees, in quotes, as in "0x5000c500a1b2c3d4". Not on `virtio`.
    #[schemars(extend("pattern" = "^0x[0-9a-fA-F]{16}$", "patternErrorMessage" = "write `0x` and 16 hex digits, in quotes"))]
    wwn: Option<String>,
    /// Limits on its speed. A limit of 0 is none.
    #[serde(default)]
    throttle: Throttle,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Throttle {
    /// Megabytes a second, for reading and writing together.
    #[schemars(range(min = 0))]
    mbps: Option<Number>,
    /// Megabytes a second, for reading.
    #[schemars(range(min = 0))]
    mbps_read: Option<Number>,
    /// Megabytes a second, for writing.
    #[schemars(range(min = 0))]
    mbps_write: Option<Number>,
    /// What `mbps` may rise to for a moment.
    #[schemars(range(min = 0))]
    mbps_burst: Option<Number>,
    /// What `mbpsRead` may rise to for a moment.
    #[schemars(range(min = 0))]
    mbps_read_burst: Option<Number>,
    /// What `mbpsWrite` may rise to for a moment.
    #[schemars(range(min = 0))]
    mbps_write_burst: Option<Number>,
    /// Operations a second, for reading and writing together.
    iops: Option<u32>,
    /// Operations a second, for reading.
    iops_read: Option<u32>,
    /// Operations a second, for writing.
    iops_write: Option<u32>,
    /// What `iops` may rise to for a moment.
    iops_burst: Option<u32>,
    /// What `iopsRead` may rise to for a moment.
    iops_read_burst: Option<u32>,
    /// What `iopsWrite` may rise to for a moment.
    iops_write_burst: Option<u32>,
}

choices! {
    DiskFormat { Raw = "raw", Qcow2 = "qcow2", Vmdk = "vmdk" }
    Cache { None = "none", Through = "writethrough", Back = "writeback", Unsafe = "unsafe", Direct = "directsync" }
    Aio { Native = "native", Threads = "threads", IoUring = "io_uring" }
}

impl Disk {
    /// `is_new` unless it may come from a template or exist already.
    pub fn add_fields(&self, resolver: &mut Resolver, slot: &str, is_new: bool, draft: &mut Draft) {
        let field = format!("disks.{slot}");
        if is_new && (self.storage.is_none() || self.size.is_none() && self.image.is_none()) {
            let problem = Problem::new(format!("the new disk {slot} needs `size` and `storage`")).hint(
                "add both; they can be left out only for a disk that comes from a template, and `size` also for \
                 a disk with an `image`",
            );
            resolver.missing(&pointer(&field), problem);
        }
        draft.volume(&field, self.storage.as_ref(), self.size);
        draft.fields.text(format!("{field}.format"), self.format);
        if let Some(image) = &self.image {
            draft.file(resolver, &format!("{field}.image"), image, Content::Import);
        }
        self.settings.add_fields(resolver, &field, slot, draft);
    }
}

impl HostDisk {
    pub fn add_fields(&self, resolver: &mut Resolver, slot: &str, draft: &mut Draft) {
        let field = format!("hostDisks.{slot}");
        let path = format!("{field}.hostPath");
        Permission::RawDevices.require(resolver, &draft.provider, &pointer(&field));
        if !self.host_path.0.starts_with("/dev/") {
            let problem = Problem::new(format!("{} is not a device", self.host_path));
            resolver.error(&pointer(&path), problem.hint("name the disk as in `/dev/disk/by-id/ata-...`"));
        }
        let host = format!("{} {}", draft.provider, draft.spec.hosts.join(" "));
        let claim = Claim::new(host, format!("the host's disk {}", self.host_path));
        resolver.warn_if_repeated(&pointer(&path), claim, "two guests that write to one disk destroy its data");
        draft.fields.add(&field, Some(Value::Present));
        draft.fields.text(path, Some(&self.host_path));
        self.settings.add_fields(resolver, &field, slot, draft);
    }
}

impl Settings {
    fn add_fields(&self, resolver: &mut Resolver, disk: &str, slot: &str, draft: &mut Draft) {
        let key = |setting: &str| format!("{disk}.{setting}");
        let mut offered = |setting: &str, value: Option<String>, buses: &[&str]| {
            if value.is_some() && !buses.contains(&family(slot)) {
                let problem =
                    Problem::new(format!("Proxmox has no `{setting}` on {} disks, so it is left out", family(slot)));
                resolver.warn(&pointer(&key(setting)), problem.hint("remove it, or use a `scsi` slot"));
                return None;
            }
            value
        };
        let text = |flag: Option<bool>| flag.map(|flag| flag.to_string());
        draft.fields.text(key("discard"), self.discard);
        draft.fields.text(key("ssd"), offered("ssd", text(self.ssd), &["ide", "sata", "scsi"]));
        draft.fields.text(key("ioThread"), offered("ioThread", text(self.io_thread), &["scsi", "virtio"]));
        draft.fields.text(key("cache"), self.cache);
        draft.fields.text(key("backup"), self.backup);
        draft.fields.text(key("replicate"), self.replicate);
        draft.fields.text(key("aio"), self.aio);
        draft.fields.text(key("serial"), self.serial.as_ref());
        draft.fields.text(key("wwn"), offered("wwn", self.wwn.clone(), &["ide", "sata", "scsi"]));
        let is_cached = self.cache.is_some_and(|cache| ![Cache::None, Cache::Direct].contains(&cache));
        if self.aio == Some(Aio::Native) && is_cached {
            let problem =
                Problem::new("Proxmox takes `aio: native` with this `cache`, but the VM may not start with it");
            resolver.warn(&pointer(&key("aio")), problem.hint("use `cache: none` or `directsync`, or another `aio`"));
        }
        if self.serial.as_deref().is_some_and(|serial| escaped(serial).len() > MAX_ESCAPED_SERIAL) {
            let problem = Problem::new("the serial number is too long for Proxmox")
                .hint(format!("keep it to {MAX_ESCAPED_SERIAL} letters and digits; any other byte counts as three"));
            resolver.error(&pointer(&key("serial")), problem);
        }
        self.throttle.add_fields(resolver, &key("throttle"), draft);
    }
}

impl Throttle {
    fn add_fields(&self, resolver: &mut Resolver, throttle: &str, draft: &mut Draft) {
        let limits = json!(self);
        let limit_on = |name: &str| limits[name].as_f64().filter(|limit| *limit > 0.0);
        for (name, _) in &THROTTLES {
            let field = format!("{throttle}.{name}");
            draft.number(&field, limits[name].as_number());
            let Some(limit) = limit_on(name) else { continue };
            let (steady, total) = (name.trim_end_matches("Burst"), &name[..4]);
            let hint = "correct or remove one of them";
            if limit_on(steady).is_none() {
                let problem = Problem::new(format!("`{name}` needs a limit under `{steady}` beside it"));
                resolver.error(&pointer(&field), problem.hint(hint));
            } else if steady != total && limit_on(total).is_some() {
                let problem =
                    Problem::new(format!("`{name}` cannot stand beside `{total}`, which covers reading and writing"));
                resolver.error(&pointer(&field), problem.hint(hint));
            } else if limit_on(steady) > Some(limit) {
                let problem = Problem::new(format!("`{name}` is below `{steady}`, and the VM may not start with that"));
                resolver.warn(&pointer(&field), problem.hint(hint));
            }
        }
    }
}
