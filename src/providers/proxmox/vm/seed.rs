//! Custom cloud-init data, as a NoCloud image that is uploaded through the API and put in a CD drive.
//!
//! The file is ours because it is in a drive of our guest and is named after that guest. Its content cannot be read
//! back, so the guest's mark has the fingerprints.

use super::super::api::{Loose, Params};
use super::super::client::Proxmox;
use super::super::guest::{EMPTY_DRIVE, GuestSpec, medium};
use super::super::inventory::{LiveGuest, Volume};
use super::super::names::FileId;
use super::iso;
use crate::base::document::Scalar;
use crate::base::mark::Fingerprint;
use crate::base::secret::Secret;
use crate::base::value::{Domain, Ip, Mac};
use crate::net::Error;
use crate::plan::View;
use crate::provider::cloud_init::Network;
use serde::Deserialize;
use std::collections::BTreeMap;

const PREFIX: &str = "trueup-seed-";
pub const NETWORK_CONFIG: &str = "cloudInit.networkConfig";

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
    /// By slot. That configuration knows each NIC by its MAC.
    macs: BTreeMap<String, Mac>,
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
        Self { file, files, instance, network, macs: BTreeMap::new() }
    }

    pub fn has_own_meta_data(&self) -> bool {
        self.instance.is_none()
    }

    /// cloud-init configures the network only for a new instance. So where trueup makes both files, the instance id
    /// follows the network configuration, as it does on Proxmox's own drive.
    pub fn follows_network(&self) -> bool {
        self.instance.is_some() && self.network.is_some()
    }

    /// `None` unless it is made from the NICs. The host's resolver is no part of it yet.
    pub fn network_config(&self, macs: &BTreeMap<String, Mac>) -> Option<String> {
        Some(self.network.as_ref()?.config(&|slot| macs.get(slot).copied()))
    }

    /// The seed for a guest with these MACs. `suffix` makes it another instance's.
    pub fn for_guest(&self, macs: BTreeMap<String, Mac>, suffix: Option<&str>) -> Self {
        let of_network = self.network_config(&macs).map(|config| Fingerprint::of(config).to_string());
        let mut seed = Self { macs, ..self.clone() };
        if let Some((instance, suffix)) = self.instance.as_ref().zip(of_network.as_deref().or(suffix)) {
            let renewed = Instance { id: format!("{}-{suffix}", instance.id), hostname: instance.hostname.clone() };
            seed.replace_file("meta-data", renewed.meta_data());
        }
        seed
    }

    fn replace_file(&mut self, name: &str, text: String) {
        if let Some((_, content)) = self.files.iter_mut().find(|(known, _)| *known == name) {
            *content = Secret::new(text);
        }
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

    fn image(&self) -> Vec<u8> {
        let files: Vec<_> = self.files.iter().map(|(name, text)| (*name, text.expose().as_bytes())).collect();
        iso::image("cidata", &files)
    }
}

/// A host's `/etc/resolv.conf`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct HostResolver {
    dns1: Loose,
    dns2: Loose,
    dns3: Loose,
    search: Loose,
}

impl Proxmox {
    /// As with Proxmox's own drive, a guest whose manifest names no resolver gets its host's.
    pub(in super::super) async fn upload_seed(&self, host: &str, seed: &Seed) -> Result<(), Error> {
        let mut seed = seed.clone();
        if let Some(network) = &mut seed.network
            && (network.nameservers.is_empty() || network.search_domains.is_empty())
        {
            let of_host: HostResolver = self.api.get(&["nodes", host, "dns"], &Params::new()).await?;
            if network.nameservers.is_empty() {
                let servers = [of_host.dns1, of_host.dns2, of_host.dns3];
                network.nameservers = servers.iter().filter_map(|server| Ip::parse(&server.0).ok()).collect();
            }
            if network.search_domains.is_empty() {
                network.search_domains.extend(Domain::parse(&of_host.search.0));
            }
        }
        if let Some(config) = seed.network_config(&seed.macs) {
            seed.replace_file("network-config", config);
        }
        self.upload(host, &seed.file, &seed.image()).await
    }
}
