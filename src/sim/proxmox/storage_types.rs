//! The types of storage that are simulated, and what the definition of each may hold.

use super::error::{Outcome, failure};
use super::sections::Keys;

pub struct StorageType {
    pub name: &'static str,
    pub keys: Keys,
    /// The content types that it can hold.
    pub content: &'static str,
    pub default_content: &'static str,
    pub is_always_shared: bool,
}

/// The keys that every storage with files has, and then `$own`.
macro_rules! file_keys {
    ($own:literal) => {
        concat!(
            "bwlimit content content-dirs create-base-path create-subdirs disable format max-protected-backups ",
            "maxfiles mkdir nodes preallocation prune-backups snapshot-as-volume-chain ",
            $own
        )
    };
}

const TYPES: &[StorageType] = &[
    StorageType {
        name: "dir",
        keys: Keys {
            required: "path",
            optional: file_keys!("is_mountpoint shared"),
            fixed: "path snapshot-as-volume-chain",
        },
        content: "backup images import iso none rootdir snippets vztmpl",
        default_content: "images,rootdir",
        is_always_shared: false,
    },
    StorageType {
        name: "nfs",
        keys: Keys {
            required: "export path server",
            optional: file_keys!("options"),
            fixed: "export path server snapshot-as-volume-chain",
        },
        content: "backup images import iso rootdir snippets vztmpl",
        default_content: "images",
        is_always_shared: true,
    },
    StorageType {
        name: "cifs",
        keys: Keys {
            required: "path server share",
            optional: file_keys!("domain options password smbversion subdir username"),
            fixed: "path server share snapshot-as-volume-chain",
        },
        content: "backup images import iso rootdir snippets vztmpl",
        default_content: "images",
        is_always_shared: true,
    },
    StorageType {
        name: "lvm",
        keys: Keys {
            required: "vgname",
            optional: "base bwlimit content disable nodes saferemove saferemove_throughput shared \
                snapshot-as-volume-chain tagged_only",
            fixed: "base vgname",
        },
        content: "images rootdir",
        default_content: "images",
        is_always_shared: false,
    },
    StorageType {
        name: "lvmthin",
        keys: Keys { required: "thinpool vgname", optional: "bwlimit content disable nodes", fixed: "thinpool vgname" },
        content: "images rootdir",
        default_content: "images,rootdir",
        is_always_shared: false,
    },
    StorageType {
        name: "zfspool",
        keys: Keys {
            required: "pool",
            optional: "blocksize bwlimit content disable mountpoint nodes sparse",
            fixed: "pool",
        },
        content: "images rootdir",
        default_content: "images,rootdir",
        is_always_shared: false,
    },
    StorageType {
        name: "rbd",
        keys: Keys {
            required: "",
            optional: "bwlimit content data-pool disable keyring krbd monhost namespace nodes pool username",
            fixed: "",
        },
        content: "images rootdir",
        default_content: "images",
        is_always_shared: true,
    },
    StorageType {
        name: "pbs",
        keys: Keys {
            required: "datastore server",
            optional: "content disable encryption-key fingerprint master-pubkey max-protected-backups maxfiles \
                namespace nodes password port prune-backups username",
            fixed: "datastore server",
        },
        content: "backup none",
        default_content: "backup",
        is_always_shared: true,
    },
];

impl StorageType {
    pub fn named(name: &str) -> Outcome<&'static Self> {
        let found = TYPES.iter().find(|kind| kind.name == name);
        found.ok_or_else(|| failure!("the simulator has no storage of type '{name}'"))
    }
}
