//! What the hosts hold when the simulator starts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use indexmap::IndexMap;

use super::HOSTS;
use super::access::{Rights, all_privileges};
use super::accounts::Accounts;
use super::certificates::Authority;
use super::firewall::Firewall;
use super::guest::{Guest, Kind};
use super::ha_manager::Manager;
use super::mappings::MappingFile;
use super::properties::{GIB, MIB, Properties, random_mac, random_uuid};
use super::replication::Replication;
use super::sdn::Sdn;
use super::site::{Host, HostName, Member, Membership, Site, World};
use super::statistics::Statistics;
use super::storage::{LOCAL, SHARED};
use super::storage_types::StorageType;
use super::volume::{Volume, Volumes};
use crate::sim::Options;

const TOKEN: &str = "trueup@pve!sim";

pub fn world(options: &Options) -> io::Result<World> {
    if options.standalone {
        let sites = HOSTS.iter().map(|host| site(options, &[host])).collect::<io::Result<_>>()?;
        return Ok(World { sites });
    }
    let mut cluster = site(options, &HOSTS)?;
    let members = cluster.hosts.iter().zip(1..).map(|((name, host), id)| {
        let links = Properties::from_iter([("link0", &host.address)]);
        ((*name).to_owned(), Member { id, address: host.address.clone(), links })
    });
    cluster.membership = Some(Membership { name: "lab".to_owned(), members: members.collect() });
    add_template(&mut cluster);
    cluster.collect_statistics_now();
    Ok(World { sites: vec![cluster] })
}

fn site(options: &Options, names: &[HostName]) -> io::Result<Site> {
    let mut site = Site {
        dir: options.dir.clone(),
        authority: Authority::new()?,
        hosts: BTreeMap::new(),
        membership: None,
        quorum_lost: false,
        accounts: Accounts::new(options.pve),
        guests: BTreeMap::new(),
        shared_volumes: Volumes::new(),
        pools: BTreeMap::new(),
        ha_resources: BTreeMap::new(),
        pooled_ids: BTreeMap::new(),
        pooled_storages: BTreeSet::new(),
        ha_groups: BTreeMap::new(),
        ha_rules: IndexMap::new(),
        ha_manager: Manager::default(),
        backup_jobs: BTreeMap::new(),
        replication: Replication::default(),
        sdn: Sdn::default(),
        options: Properties::default(),
        cpu_models: BTreeSet::new(),
        downloads: HashMap::new(),
        pci_mappings: MappingFile::default(),
        usb_mappings: MappingFile::default(),
        dir_mappings: MappingFile::default(),
        statistics: Statistics::default(),
        history: BTreeMap::new(),
        forced: BTreeMap::new(),
        firewalls: BTreeMap::new(),
        cluster_firewall: Firewall::default(),
        storages: BTreeMap::new(),
        leases: HashMap::new(),
    };
    site.map_devices(&["pci/gpu", "usb/dongle"]);
    site.accounts.add_token(TOKEN, Rights::from([("/".to_owned(), all_privileges(options.pve))]));
    for (name, octet) in HOSTS.into_iter().zip(101..).filter(|(name, _)| names.contains(name)) {
        let host = Host {
            address: format!("192.0.2.{octet}"),
            identity: site.authority.issue(name)?,
            down_since: None,
            memory: 64 * GIB,
            bridges: BTreeSet::from(["vmbr0".to_owned()]),
            mtus: BTreeMap::new(),
            volumes: Volumes::new(),
        };
        site.hosts.insert(name, host);
    }
    add_storages(&mut site)?;
    site.collect_statistics_now();
    Ok(site)
}

fn add_storages(site: &mut Site) -> io::Result<()> {
    let definitions = [
        (LOCAL.id, LOCAL.plugin, vec![("content", LOCAL.content)]),
        ("local-lvm", "lvmthin", vec![("thinpool", "data"), ("vgname", "pve")]),
        (SHARED.id, SHARED.plugin, vec![("content", SHARED.content), ("export", "/shared"), ("server", "192.0.2.10")]),
    ];
    for (id, plugin, settings) in definitions {
        let kind = StorageType::named(plugin).map_err(io::Error::other)?;
        site.define_storage(id, kind, Properties::from_iter(settings), Properties::default())?;
    }
    Ok(())
}

fn add_template(site: &mut Site) {
    let disk = "shared:9000/base-9000-disk-0.qcow2";
    let cloud_init = "shared:9000/vm-9000-cloudinit.qcow2";
    site.shared_volumes.insert(disk.to_owned(), Volume::new("images", "qcow2", 3 * GIB));
    site.shared_volumes.insert(cloud_init.to_owned(), Volume::new("images", "qcow2", 4 * MIB));
    let config = Properties::from_iter([
        ("agent", "enabled=1"),
        ("boot", "order=scsi0"),
        ("cores", "1"),
        ("ide2", &format!("{cloud_init},media=cdrom")),
        ("memory", "2048"),
        ("meta", "creation-qemu=9.2.0,ctime=1750000000"),
        ("name", "debian-12-cloud"),
        ("net0", &format!("virtio={},bridge=vmbr0", random_mac())),
        ("ostype", "l26"),
        ("scsi0", &format!("{disk},size=3G")),
        ("scsihw", "virtio-scsi-single"),
        ("serial0", "socket"),
        ("smbios1", &format!("uuid={}", random_uuid())),
        ("template", "1"),
        ("vga", "serial0"),
        ("vmgenid", &random_uuid()),
    ]);
    site.put_guest(Guest::new(9000, Kind::Vm, "pve2", config));
}
