//! The combinations of keys that libvirt or QEMU would refuse, found while the manifest is read.

use super::devices::usual_bus;
use super::manifest::{Cache, Disk, DomainManifest, Io, Topology};
use crate::base::document::Problem;
use crate::manifest::Resolver;
use crate::providers::libvirt::client::Libvirt;
use crate::providers::libvirt::config::Permission;

const MOST_VCPUS: u64 = 4096;

impl Topology {
    pub fn levels(&self) -> [u32; 3] {
        [self.sockets, self.cores, self.threads].map(|level| level.unwrap_or(1))
    }

    pub fn total(&self) -> u64 {
        self.levels().into_iter().map(u64::from).product()
    }
}

pub fn check(written: &DomainManifest, provider: &str, resolver: &mut Resolver) {
    check_sizes(written, resolver);
    for (slot, disk) in &written.disks {
        check_disk(slot, disk, resolver);
    }
    check_ide(written, resolver);
    for (slot, _) in written.nics.iter().filter(|(_, nic)| nic.port_group.is_some() && nic.network.is_none()) {
        let problem = Problem::new("only a network has port groups").hint("name it under `network`");
        resolver.error(&format!("/nics/{slot}/portGroup"), problem);
    }
    let is_forbidden =
        resolver.client::<Libvirt>(provider).is_some_and(|libvirt| !libvirt.settings.allows(Permission::RawDevices));
    if is_forbidden && written.pci_devices.as_ref().is_some_and(|devices| !devices.is_empty()) {
        let hint = format!("add `rawDevices` to `allow` of provider `{provider}` in the host configuration");
        resolver.error("/pciDevices", Problem::new("this hands one of the host's own devices to the guest").hint(hint));
    }
}

fn check_sizes(written: &DomainManifest, resolver: &mut Resolver) {
    let cpu = &written.cpu;
    let laid_out = cpu.topology.as_ref().map(Topology::total);
    let maximum = cpu.max_cores.map(u64::from);
    match (laid_out, maximum) {
        (Some(total), _) if total > MOST_VCPUS => {
            let problem = Problem::new(format!("this makes {total} processors"));
            resolver.error("/cpu/topology", problem.hint(format!("stay within {MOST_VCPUS}")));
        }
        (Some(total), Some(maximum)) if total != maximum => {
            let problem = Problem::new(format!("`topology` makes {total} processors, and `maxCores` is {maximum}"));
            resolver.error("/cpu/maxCores", problem.hint("leave `maxCores` out, since `topology` gives the maximum"));
        }
        _ => {}
    }
    if let Some((cores, maximum)) = cpu.cores.zip(laid_out.or(maximum))
        && u64::from(cores) > maximum
    {
        let key = if laid_out.is_some() { "topology" } else { "maxCores" };
        let problem = Problem::new(format!("{cores} processors are more than the {maximum} of `{key}`"));
        resolver.error("/cpu/cores", problem.hint(format!("lower `cores`, or raise `{key}`")));
    }
    if let Some((memory, maximum)) = written.memory.zip(written.max_memory)
        && memory.0 > maximum.0
    {
        let problem = Problem::new(format!("`memory` is {memory}, more than this"));
        resolver.error("/maxMemory", problem.hint("raise it, or leave it out"));
    }
}

fn check_disk(slot: &str, disk: &Disk, resolver: &mut Resolver) {
    let mut refuse = |key: &str, message: String, hint: &str| {
        resolver.error(&format!("/disks/{slot}/{key}"), Problem::new(message).hint(hint));
    };
    let usual = usual_bus(slot);
    if disk.bus.is_some() && usual != "scsi" {
        refuse("bus", format!("the slot {slot} is always on {usual}"), "use a slot from `sda` up, or leave `bus` out");
    }
    let bus = disk.bus.map_or(usual.to_owned(), |bus| bus.to_string());
    if disk.wwn.is_some() && !["scsi", "ide"].contains(&bus.as_str()) {
        refuse("wwn", format!("libvirt gives no world-wide name to a disk on {bus}"), "use SCSI, or `serial` instead");
    }
    if disk.io == Some(Io::Native) && !matches!(disk.cache, Some(Cache::None | Cache::Direct)) {
        refuse("io", "`native` bypasses the host's cache".into(), "set `cache: none` or `directsync` beside it");
    }
    if disk.shareable == Some(true) && disk.volume.is_none() {
        let message = "a guest's own disk is destroyed with it, so others cannot share it".into();
        refuse("shareable", message, "declare a raw LibvirtVolume, and attach it with `ref`");
    }
}

fn check_ide(written: &DomainManifest, resolver: &mut Resolver) {
    let is_q35 = match &written.machine {
        Some(machine) => machine.0.contains("q35"),
        None => !written.lifecycle.common.adopts(),
    };
    let disks = written.disks.keys().map(|slot| ("disks", slot));
    let cdroms = written.cdroms.keys().map(|slot| ("cdroms", slot));
    for (key, slot) in disks.chain(cdroms).filter(|(_, slot)| usual_bus(slot) == "ide") {
        if is_q35 {
            let problem = Problem::new(format!("the slot {slot} is on IDE, which the machine q35 does not have"));
            resolver.error(&format!("/{key}/{slot}"), problem.hint("set `machine: pc`, or use a slot from `sda` up"));
        }
        if written.cdroms.get(slot).is_some_and(|cdrom| cdrom.bus.is_some()) {
            let problem = Problem::new(format!("the slot {slot} is always on ide"));
            resolver
                .error(&format!("/cdroms/{slot}/bus"), problem.hint("use a slot from `sda` up, or leave `bus` out"));
        }
    }
}
