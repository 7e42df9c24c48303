//! `ProxmoxStorage`: a storage's definition. What is on it is never touched.

use super::super::client::Proxmox;
use super::super::inventory::LiveGuest;
use super::super::names::{HostName, MountPath};
use super::super::permission::Permission;
use super::super::section::{
    Behaviour, Declaration, Edit, Enabled, Import, Leaving, LiveObject, Names, Number, Parameter, Procedure, Reader,
    SecretSetting, Section, Setting, Subject, Surroundings, Table, Upkeep, Written,
};
use super::retention::Retention;
use super::{BackupJob, access, check_keys_of_type, kinds};
use crate::base::document::{OneOrMany, Problem, checked_text, choices};
use crate::base::words::some_of;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::{Obstacle, View};
use crate::provider::import::Draft;
use async_trait::async_trait;

pub struct Storage;

choices! {
    StorageType {
        Directory = "dir", Nfs = "nfs", Cifs = "cifs", Lvm = "lvm", LvmThin = "lvmthin", Zfs = "zfspool", Rbd = "rbd",
        BackupServer = "pbs"
    }
    StorageContent {
        Images = "images", RootDir = "rootdir", Iso = "iso", Templates = "vztmpl", Backup = "backup",
        Snippets = "snippets", Import = "import"
    }
}

checked_text! {
    /// A server's name or address, or a name that a storage's own software gives to something.
    Word, "storage-word", "one word", "use no spaces, commas or semicolons",
    |text| (!text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control() || ",;".contains(c)))
        .then(|| text.to_owned());

    /// A share's name or mount options, in which spaces or commas may occur.
    Phrase, "storage-phrase", "one line of text", "write it on one line",
    |text| (!text.is_empty() && !text.contains(char::is_control)).then(|| text.to_owned());

    /// NFS 4 can export the root itself.
    Export, "nfs-export", "an absolute path", "start it with `/`",
    |text| {
        let path = text.strip_prefix('/').filter(|path| !path.contains(char::is_control))?;
        Some(format!("/{}", path.trim_end_matches('/')))
    };

    CertificateFingerprint, "storage-fingerprint", "a SHA-256 fingerprint", "write its 32 bytes with colons between them",
    |text| {
        let bytes = hex::decode(text.replace(':', "")).ok().filter(|bytes| bytes.len() == 32)?;
        Some(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
    };
}

impl Parameter for StorageType {}
impl Parameter for StorageContent {}
impl Parameter for MountPath {}
impl Parameter for Word {}
impl Parameter for Phrase {}
impl Parameter for Export {}
impl Parameter for CertificateFingerprint {}

const FOR_EVERY_TYPE: &str = "type content hosts enabled";
const FILES: &str = "images rootdir iso vztmpl backup snippets import";
const VOLUMES: &str = "images rootdir";

/// What one type of storage takes, each as words with spaces between them.
struct Profile {
    required: &'static str,
    optional: &'static str,
    content: &'static str,
}

impl Profile {
    fn of(storage_type: StorageType) -> Self {
        let (required, optional, content) = match storage_type {
            StorageType::Directory => ("path", "shared isMountPoint keep", FILES),
            StorageType::Nfs => ("server export", "mountOptions keep", FILES),
            StorageType::Cifs => {
                ("server share", "subdirectory username password domain smbVersion mountOptions keep", FILES)
            }
            StorageType::Lvm => ("volumeGroup", "shared", VOLUMES),
            StorageType::LvmThin => ("volumeGroup thinPool", "", VOLUMES),
            StorageType::Zfs => ("pool", "sparse blockSize", VOLUMES),
            StorageType::Rbd => ("", "pool namespace monitors username keyring krbd", VOLUMES),
            StorageType::BackupServer => {
                ("server datastore username", "password namespace port fingerprint encryptionKey keep", "backup")
            }
        };
        Self { required, optional, content }
    }

    fn keys(&self) -> impl Iterator<Item = &'static str> {
        [self.required, self.optional, FOR_EVERY_TYPE].into_iter().flat_map(str::split_whitespace)
    }
}

impl Section for Storage {
    const TABLE: &'static Table = &Table {
        kind: kinds::STORAGE,
        noun: "storage",
        about: "The definition of a storage. The folder, export, volume group or pool behind it must exist.",
        file: "storages",
        path: &["storage"],
        id_parameter: "storage",
        names: Some(Names {
            pattern: "[A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9]",
            hint: "two or more letters, digits, `-`, `_` and dots, from a letter to a letter or digit",
        }),
        // Proxmox would let some of the fixed ones change, which would hide all that the storage holds.
        keys: &[
            &Setting::<StorageType>::new("type", "type", "The type of storage.").required().fixed(),
            &Setting::<MountPath>::new("path", "path", "dir: the folder on each host.").fixed(),
            &Setting::<Word>::new("server", "server", "nfs, cifs, pbs: the server's name or address.").fixed(),
            &Setting::<Export>::new("export", "export", "nfs: the exported path.").fixed(),
            &Setting::<Phrase>::new("share", "share", "cifs: the share.").fixed(),
            &Setting::<MountPath>::new("subdirectory", "subdir", "cifs: the folder in the share.").fixed(),
            &Setting::<Word>::new("volumeGroup", "vgname", "lvm, lvmthin: the volume group.").fixed(),
            &Setting::<Word>::new("thinPool", "thinpool", "lvmthin: the thin pool.").fixed(),
            &Setting::<Word>::new("pool", "pool", "zfspool, rbd: the ZFS dataset or the Ceph pool.").fixed(),
            &Setting::<Word>::new("datastore", "datastore", "pbs: the datastore.").fixed(),
            &Setting::<Word>::new("namespace", "namespace", "rbd, pbs: the namespace.").fixed(),
            &Setting::<OneOrMany<StorageContent>>::new("content", "content", "What it may hold.").stays(),
            &Setting::<OneOrMany<HostName>>::new("hosts", "nodes", "The hosts that have it. Default: all."),
            &Setting::<Enabled>::new("enabled", "disable", "Whether it is in use. Default: true.").unset_means("0"),
            &Setting::<bool>::new("shared", "shared", "dir, lvm: every host sees the same data.").unset_means("0"),
            &Setting::<bool>::new("isMountPoint", "is_mountpoint", "dir: use it only while it is mounted.")
                .unset_means("0"),
            &Setting::<Retention>::new("keep", "prune-backups", "Which backups are kept. Default: all."),
            &Setting::<Phrase>::new("mountOptions", "options", "nfs, cifs: the mount options, as in `vers=4.2,soft`."),
            &Setting::<Word>::new("smbVersion", "smbversion", "cifs: the protocol's version, as in \"3.11\"."),
            &Setting::<Word>::new("domain", "domain", "cifs: the user's domain."),
            &Setting::<bool>::new("sparse", "sparse", "zfspool: reserve no space for volumes.").unset_means("0"),
            &Setting::<Word>::new("blockSize", "blocksize", "zfspool: the block size of new volumes, as in `16k`."),
            &Setting::<OneOrMany<Word>>::new(
                "monitors",
                "monhost",
                "rbd: the addresses of the monitors of an external Ceph cluster.",
            ),
            &Setting::<bool>::new("krbd", "krbd", "rbd: use the kernel's driver for VMs too.").unset_means("0"),
            &Setting::<Number<1, 65535>>::new("port", "port", "pbs: the server's port.").unset_means("8007"),
            &Setting::<CertificateFingerprint>::new(
                "fingerprint",
                "fingerprint",
                "pbs: the fingerprint of the server's certificate.",
            ),
            &Setting::<Phrase>::new("username", "username", "cifs, rbd, pbs: who logs in."),
            &SecretSetting {
                name: "password",
                parameter: "password",
                about: "cifs, pbs: the password, or the token's secret.",
                upkeep: Upkeep::Replaced,
            },
            &SecretSetting {
                name: "keyring",
                parameter: "keyring",
                about: "rbd: the keyring for an external Ceph cluster.",
                upkeep: Upkeep::Replaced,
            },
            &SecretSetting {
                name: "encryptionKey",
                parameter: "encryption-key",
                about: "pbs: the key file with which backups are encrypted. It is never replaced.",
                upkeep: Upkeep::Permanent,
            },
        ],
        leaving: Leaving::Orphaned { loss: "its definition with any password or encryption key, but none of its data" },
        permission: Some(Permission::Storage),
        seen_with: Some(("/storage/{id}", &["Datastore.Audit", "Datastore.AllocateSpace"])),
        managed_with: &[("/storage", "Datastore.Allocate")],
        also_reads: &[kinds::ROLE, kinds::BACKUP_JOB],
        has_digest: true,
        behaviour: &Storage,
        ..Table::USUAL
    };
}

fn has_volume_on(guest: &LiveGuest, storage: &str) -> bool {
    let mut volumes = [View::Configured, View::InForce].into_iter().flat_map(|view| guest.volumes(view));
    volumes.any(|volume| volume.storage() == Some(storage))
}

fn has_disk_on(guest: &LiveGuest, storage: &str) -> bool {
    guest.volumes(View::Configured).iter().any(|volume| !volume.is_cdrom && volume.storage() == Some(storage))
}

/// Fails if a storage is known not to be there, or not to take this content.
pub fn check_takes(around: &Surroundings, name: &str, content: &str) -> Result<(), Obstacle> {
    let storages = &around.inventory.storages;
    let problem = match around.declared(kinds::STORAGE, name).map(|spec| spec.declared.items("content")) {
        Some(declared) if declared.is_empty() || declared.iter().any(|item| item == content) => None,
        Some(_) => Some(
            Problem::new(format!("the storage {name} does not take the content `{content}`"))
                .hint("add that to its `content`"),
        ),
        None if !storages.is_empty() && storages.keys().all(|(_, other)| other != name) => Some(
            Problem::new(format!("no host shows a storage {name}"))
                .hint("check its name, declare it, or grant Datastore.Audit on it"),
        ),
        None => around.inventory.content_problem(name, content),
    };
    problem.map_or(Ok(()), |problem| Err(Obstacle::Conflict(problem)))
}

/// Whether a guest would no longer start after this edit.
fn is_cut_off(guest: &LiveGuest, storage: &str, edit: &Edit) -> bool {
    let lacks = |parameter: &str, item: &str| {
        edit.new_value(parameter).is_some_and(|list| !list.is_empty() && list.split(',').all(|other| other != item))
    };
    let loses_storage = edit.new_value("disable") == Some("1") || lacks("nodes", &guest.host);
    loses_storage && has_volume_on(guest, storage)
        || lacks("content", guest.guest_type.pick("images", "rootdir")) && has_disk_on(guest, storage)
}

impl Behaviour for Storage {
    fn check(&self, _: &str, written: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(storage_type) = declaration.declared.text("type").and_then(StorageType::receive) else { return };
        let profile = Profile::of(storage_type);
        let what = format!("a storage of `type: {storage_type}`");
        check_keys_of_type(&what, written, profile.required, &[profile.optional, FOR_EVERY_TYPE].join(" "), resolver);
        // Proxmox would drop it without a word.
        for content in declaration.declared.items("content") {
            if profile.content.split(' ').all(|taken| taken != content) {
                let problem = Problem::new(format!("{what} cannot hold `{content}`"));
                resolver.error("/content", problem.hint(format!("it can hold {}", profile.content.replace(' ', ", "))));
            }
        }
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], edit: &mut Edit) -> Result<(), Obstacle> {
        around.check_hosts(subject.declared.items("hosts").iter().map(String::as_str))?;
        let cut_off = around.inventory.live_guests().filter(|guest| is_cut_off(guest, subject.id, edit));
        let cut_off: Vec<String> = cut_off.map(|guest| format!("guest {}", guest.vmid)).collect();
        if subject.is_new || cut_off.is_empty() {
            return Ok(());
        }
        // Held rather than waiting, so that a guest which needs the storage may still be moved.
        let problem = Problem::new(format!(
            "after this change, the storage would no longer be available to {}",
            some_of(&cut_off, 5)
        ));
        Err(Obstacle::Held(problem.hint("move their volumes first")))
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        let id = subject.id;
        let mut users = around.guests_that(|guest| has_volume_on(guest, id))?;
        let jobs = around.all_of(BackupJob::TABLE)?.filter(|job| job.stored().row.text("storage") == id);
        users.extend(jobs.map(|job| format!("backup job {}", job.id)));
        let files = around.inventory.files.iter().filter(|(_, seen)| matches!(seen, Ok(Some(_))));
        let files = files.filter(|(file, _)| file.split(':').next() == Some(id));
        users.extend(files.map(|(file, _)| format!("the file {file}")));
        users.extend(access::permissions_on(around, &format!("/storage/{id}"))?);
        Ok(users)
    }

    fn remove(&self, _: &Table, subject: &Subject, around: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        let hosts = around.inventory.storages.keys().filter(|(_, name)| name == subject.id);
        let hosts = hosts.map(|(host, _)| host.clone()).collect();
        edit.checks.push(Box::new(HoldsNoVolume { storage: subject.id.to_owned(), hosts }));
        edit.delete_object();
        Ok(())
    }

    fn import(&self, live: &LiveObject, _: &Surroundings) -> Import {
        match StorageType::receive(&live.stored().row.text("type")) {
            Some(_) => Import::Wanted,
            None => Import::LeftOut("a manifest cannot express its type"),
        }
    }

    /// Proxmox lists a `path` and `shared` for some types that take neither.
    fn complete_draft(&self, live: &LiveObject, _: &Surroundings, draft: &mut Draft) {
        let Some(profile) = StorageType::receive(&live.stored().row.text("type")).map(Profile::of) else { return };
        let Some(spec) = draft.spec.as_object_mut() else { return };
        spec.retain(|key, _| ["provider", "name"].contains(&key.as_str()) || profile.keys().any(|own| own == key));
        if spec.get("isMountPoint").is_some_and(|value| value.is_string()) {
            spec.shift_remove("isMountPoint");
            draft.omit("isMountPoint", "it names another folder as the mount point");
        }
        if live.stored().row.get("username").is_some() {
            draft.omit(
                if live.stored().row.text("type") == "rbd" { "keyring" } else { "password" },
                "it cannot be read back",
            );
        }
    }
}

/// Finds the volumes that no configuration shows: those of snapshots, and of guests that cannot be seen.
struct HoldsNoVolume {
    storage: String,
    hosts: Vec<String>,
}

#[async_trait]
impl Procedure for HoldsNoVolume {
    async fn perform(&self, proxmox: &Proxmox) -> Result<(), Error> {
        let reader = Reader::new(proxmox);
        for host in &self.hosts {
            let rows = match reader.rows(&["nodes", host, "storage", &self.storage, "content"]).await {
                Ok(rows) => rows,
                // A storage whose server has gone must be removable, as long as every guest has been seen.
                Err(Error::Rejected(_)) if reader.has_any("/vms", &["VM.Audit"]).await? => continue,
                Err(error) => return Err(error),
            };
            let volumes = rows.iter().filter(|row| ["images", "rootdir"].contains(&row.text("content").as_str()));
            let volumes: Vec<String> = volumes.map(|row| row.text("volid")).collect();
            if !volumes.is_empty() {
                let volumes = some_of(&volumes, 3);
                return Err(Error::Rejected(format!("it still holds {volumes} on {host}; move or delete them first")));
            }
        }
        Ok(())
    }
}
