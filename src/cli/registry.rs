//! The lists of everything that trueup knows. `docs/dev/architecture.md` says how to add a kind.

use crate::manifest::{AnyManifest, Registry, Written};
use crate::plan::{AnyKind, Planned};
use crate::provider::config::{Configured, ProviderType};
use crate::provider::{Builtins, guest};
use crate::providers::{kubernetes, libvirt, powerdns, proxmox};

pub static BUILTINS: Builtins = Builtins {
    registry: Registry {
        manifests: MANIFESTS,
        objects: OBJECTS,
        publisher: powerdns::publish,
        guest_layout: guest::LAYOUT,
    },
    provider_types: PROVIDER_TYPES,
    importers: &[&proxmox::Guests, &libvirt::Host, &powerdns::Zones],
};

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

static PROVIDER_TYPES: &[&dyn ProviderType] = &[
    &Configured::<proxmox::Config>::TYPE,
    &Configured::<libvirt::Config>::TYPE,
    &Configured::<powerdns::Config>::TYPE,
    &Configured::<kubernetes::Config>::TYPE,
];
