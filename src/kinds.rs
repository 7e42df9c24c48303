//! The lists of everything that trueup knows. `docs/dev/architecture.md` says how to add a kind.

use crate::config::{Configured, ProviderType};
use crate::import::Importer;
use crate::manifest::{AnyManifest, Written};
use crate::plan::{AnyKind, Planned};
use crate::provider::{kubernetes, libvirt, powerdns, proxmox};

/// What a manifest may declare, besides `Project` and `Cluster`.
pub static MANIFESTS: &[&dyn AnyManifest] = &[
    &Written::<proxmox::ClusterManifest>::KIND,
    &Written::<proxmox::FileManifest>::KIND,
    &Written::<proxmox::VmManifest>::KIND,
    &Written::<proxmox::ContainerManifest>::KIND,
    &Written::<libvirt::PoolManifest>::KIND,
    &Written::<libvirt::VolumeManifest>::KIND,
    &Written::<libvirt::NetworkManifest>::KIND,
    &Written::<libvirt::DomainManifest>::KIND,
    &Written::<powerdns::ZoneManifest>::KIND,
    &Written::<powerdns::RecordsManifest>::KIND,
];

/// What servers hold, in the order that plans show it.
pub static OBJECTS: &[&dyn AnyKind] = &[
    &Planned::<proxmox::HostCluster>::KIND,
    &Planned::<proxmox::File>::KIND,
    &Planned::<proxmox::Vm>::KIND,
    &Planned::<proxmox::Container>::KIND,
    &Planned::<libvirt::Pool>::KIND,
    &Planned::<libvirt::Volume>::KIND,
    &Planned::<libvirt::Network>::KIND,
    &Planned::<libvirt::Domain>::KIND,
    &Planned::<powerdns::Zone>::KIND,
    &Planned::<powerdns::Record>::KIND,
];

pub static PROVIDERS: &[&dyn ProviderType] = &[
    &Configured::<proxmox::Config>::TYPE,
    &Configured::<libvirt::Config>::TYPE,
    &Configured::<powerdns::Config>::TYPE,
    &Configured::<kubernetes::Config>::TYPE,
];

pub static IMPORTERS: &[&dyn Importer] = &[&proxmox::Guests, &libvirt::Host, &powerdns::Zones];
