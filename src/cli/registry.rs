//! The lists of everything that trueup knows. `docs/dev/architecture.md` says how to add a kind.

use crate::manifest::{AnyManifest, Registry, Written};
use crate::plan::{AnyKind, Planned};
use crate::provider::config::{Configured, ProviderType};
use crate::provider::{Builtins, guest};
use crate::providers::proxmox::{SectionKind, SectionManifest, datacenter};
use crate::providers::{kubernetes, libvirt, powerdns, proxmox};

pub static BUILTINS: Builtins = Builtins {
    registry: Registry {
        manifests: MANIFESTS,
        objects: OBJECTS,
        publisher: powerdns::publish,
        guest_layout: guest::LAYOUT,
    },
    provider_types: PROVIDER_TYPES,
    importers: &[&proxmox::Estate, &libvirt::Host, &powerdns::Zones],
};

pub static MANIFESTS: &[&dyn AnyManifest] = &[
    &Written::<proxmox::ClusterManifest>::KIND,
    &Written::<proxmox::FileManifest>::KIND,
    &Written::<proxmox::VmManifest>::KIND,
    &Written::<proxmox::ContainerManifest>::KIND,
    &Written::<SectionManifest<datacenter::Pool>>::KIND,
    &Written::<SectionManifest<datacenter::Role>>::KIND,
    &Written::<SectionManifest<datacenter::Group>>::KIND,
    &Written::<SectionManifest<datacenter::User>>::KIND,
    &Written::<SectionManifest<datacenter::Firewall>>::KIND,
    &Written::<SectionManifest<datacenter::SecurityGroup>>::KIND,
    &Written::<SectionManifest<datacenter::IpSet>>::KIND,
    &Written::<SectionManifest<datacenter::BackupJob>>::KIND,
    &Written::<SectionManifest<datacenter::HaRule>>::KIND,
    &Written::<SectionManifest<datacenter::Storage>>::KIND,
    &Written::<SectionManifest<datacenter::Mapping>>::KIND,
    &Written::<SectionManifest<datacenter::SdnZone>>::KIND,
    &Written::<SectionManifest<datacenter::Vnet>>::KIND,
    &Written::<libvirt::PoolManifest>::KIND,
    &Written::<libvirt::VolumeManifest>::KIND,
    &Written::<libvirt::NetworkManifest>::KIND,
    &Written::<libvirt::DomainManifest>::KIND,
    &Written::<powerdns::ZoneManifest>::KIND,
    &Written::<powerdns::RecordsManifest>::KIND,
    &Written::<powerdns::KeyManifest>::KIND,
];

pub static OBJECTS: &[&dyn AnyKind] = &[
    &Planned::<proxmox::HostCluster>::KIND,
    &Planned::<SectionKind<datacenter::Role>>::KIND,
    &Planned::<SectionKind<datacenter::Group>>::KIND,
    &Planned::<SectionKind<datacenter::User>>::KIND,
    &Planned::<SectionKind<datacenter::Pool>>::KIND,
    &Planned::<SectionKind<datacenter::Storage>>::KIND,
    &Planned::<SectionKind<datacenter::Mapping>>::KIND,
    &Planned::<SectionKind<datacenter::SdnZone>>::KIND,
    &Planned::<SectionKind<datacenter::Vnet>>::KIND,
    &Planned::<SectionKind<datacenter::Alias>>::KIND,
    &Planned::<SectionKind<datacenter::IpSet>>::KIND,
    &Planned::<SectionKind<datacenter::SecurityGroup>>::KIND,
    &Planned::<SectionKind<datacenter::Firewall>>::KIND,
    &Planned::<proxmox::File>::KIND,
    &Planned::<proxmox::Vm>::KIND,
    &Planned::<proxmox::Container>::KIND,
    &Planned::<SectionKind<datacenter::HaRule>>::KIND,
    &Planned::<SectionKind<datacenter::BackupJob>>::KIND,
    &Planned::<libvirt::Pool>::KIND,
    &Planned::<libvirt::Volume>::KIND,
    &Planned::<libvirt::Network>::KIND,
    &Planned::<libvirt::Domain>::KIND,
    &Planned::<powerdns::Zone>::KIND,
    &Planned::<powerdns::Record>::KIND,
    &Planned::<powerdns::TsigKey>::KIND,
];

static PROVIDER_TYPES: &[&dyn ProviderType] = &[
    &Configured::<proxmox::Config>::TYPE,
    &Configured::<libvirt::Config>::TYPE,
    &Configured::<powerdns::Config>::TYPE,
    &Configured::<kubernetes::Config>::TYPE,
];
