//! Custom cloud-init data, as a NoCloud image that is uploaded through the API and put in a CD drive.
//!
//! The file is ours because it is in a drive of our guest and is named after that guest. Its content cannot be read
//! back, so the guest's mark has the fingerprints.

use super::super::guest::{EMPTY_DRIVE, GuestSpec, medium};
use super::super::inventory::{LiveGuest, Volume};
use super::super::names::FileId;
use super::iso;
use crate::base::mark::Fingerprint;
use crate::base::secret::Secret;
use crate::base::value::Mac;
use crate::plan::View;
use crate::provider::cloud_init::Network;

const PREFIX: &str = "trueup-seed-";

/// Each key under `cloudInit`, with the file that it becomes.
pub const FILES: [(&str, &str); 4] = [
    ("metaData", "meta-data"),
    ("networkConfig", "network-config"),
    ("userData", "user-data"),
    ("vendorData", "vendor-data"),
];

#[derive(Clone)]
pub struct Seed {
    pub file: FileId,
    files: Vec<(&'static str, Secret)>,
    /// `None` if the manifest has a `metaData` of its own.
    instance: Option<Instance>,
    /// Set if the network configuration is made from the NICs.
    network: Option<Network>,
}

/// What a generated `meta-data` says.
#[derive(Clone)]
pub struct Instance {
    pub id: String,
    pub hostname: String,
}

impl Instance {
    pub fn meta_data(&self) -> String {
        format!("instance-id: {}\nlocal-hostname: \"{}\"\n", self.id, self.hostname)
    }
}

impl Seed {
    pub fn new(
        storage: &str,
        project: &str,
        vmid: u32,
        files: Vec<(&'static str, Secret)>,
        instance: Option<Instance>,
        network: Option<Network>,
    ) -> Self {
        // Two clusters may share a storage, and have a vmid in common.
        let file = FileId(format!("{storage}:iso/{PREFIX}{vmid}-{}.iso", Fingerprint::of(project)));
        Self { file, files, instance, network }
    }

    pub fn has_own_meta_data(&self) -> bool {
        self.instance.is_none()
    }

    /// The same seed for another instance, so that cloud-init configures the network again.
    pub fn with_instance_suffix(&self, suffix: Option<&str>) -> Self {
        let mut seed = self.clone();
        if let Some((instance, suffix)) = self.instance.as_ref().zip(suffix) {
            let renewed = Instance { id: format!("{}-{suffix}", instance.id), hostname: instance.hostname.clone() };
            for (_, text) in seed.files.iter_mut().filter(|(name, _)| *name == "meta-data") {
                *text = Secret::new(renewed.meta_data());
            }
        }
        seed
    }

    /// `mac_of` gives the MAC that the NIC in a slot will really have.
    pub fn with_macs(mut self, mac_of: &dyn Fn(&str) -> Option<Mac>) -> Self {
        if let Some(network) = &self.network {
            for (_, text) in self.files.iter_mut().filter(|(name, _)| *name == "network-config") {
                *text = Secret::new(network.config(mac_of));
            }
        }
        self
    }

    /// Whether a field's value lives in the seed.
    pub fn holds(key: &str) -> bool {
        key.strip_prefix("cloudInit.").is_some_and(|key| FILES.iter().any(|(known, _)| *known == key))
    }

    /// Whether a volume id names a seed, of whichever guest.
    pub fn is_file(id: &str) -> bool {
        id.contains(&format!(":iso/{PREFIX}"))
    }

    pub fn attached(live: &LiveGuest, view: View) -> Option<Volume> {
        let name = format!(":iso/{PREFIX}{}-", live.vmid);
        live.volumes(view).into_iter().find(|volume| volume.id.contains(&name))
    }

    /// A drive that can take the seed: the one with cloud-init data of any kind, or else an empty one. A drive that
    /// the manifest declares is not taken, although it too is empty just after a migration.
    pub fn drive(spec: &GuestSpec, live: &LiveGuest) -> Option<String> {
        let has_data = |volume: &Volume| volume.is_cloud_init() || Self::is_file(&volume.id);
        let is_empty =
            |slot: &&str| live.value(slot).and_then(|stored| medium(slot, stored)).as_deref() == Some(EMPTY_DRIVE);
        let with_data = live.volumes(View::Configured).into_iter().filter(has_data).map(|volume| volume.slot);
        with_data.chain(live.keys().filter(is_empty).map(str::to_owned)).find(|slot| !spec.declares_slot(slot))
    }

    pub fn image(&self) -> Vec<u8> {
        let files: Vec<_> = self.files.iter().map(|(name, text)| (*name, text.expose().as_bytes())).collect();
        iso::image("cidata", &files)
    }
}
