//! The rules on a VM's processor and machine type, which Proxmox checks in code and not by schema.

use crate::sim::proxmox::call::Call;
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter};
use crate::sim::proxmox::guest::memory_mib;
use crate::sim::proxmox::properties::{Properties, among, family};
use crate::sim::proxmox::schema::Pattern;
use crate::sim::proxmox::site::Site;

const CPU_MODELS: &str = "486 Broadwell Cascadelake-Server ClearwaterForest Conroe Cooperlake DiamondRapids EPYC \
    EPYC-Genoa EPYC-Milan EPYC-Rome EPYC-Turin GraniteRapids Haswell Icelake-Client Icelake-Server IvyBridge \
    KnightsMill Nehalem Opteron_G1 Opteron_G2 Opteron_G3 Opteron_G4 Opteron_G5 Penryn SandyBridge SapphireRapids \
    SierraForest Skylake-Client Skylake-Server Westmere athlon core2duo coreduo host kvm32 kvm64 max pentium pentium2 \
    pentium3 phenom qemu32 qemu64 x86-64-v2 x86-64-v2-AES x86-64-v3 x86-64-v4";
/// Any model is accepted with any of these endings, though QEMU has only some of the combinations.
static CPU_VARIANT: Pattern = Pattern::new("(-noTSX)?(-IBRS|-IBPB)?|-v[2-7]");

pub fn check_cpu(site: &Site, call: &Call, value: &str) -> Outcome {
    let cpu = Properties::read(value, "cputype");
    let model = cpu.text("cputype");
    ensure_parameter!(!model.is_empty(), "cpu", "invalid format - CPU is missing cputype\n");
    if let Some(name) = model.strip_prefix("custom-") {
        ensure_parameter!(
            site.cpu_models.contains(name),
            "cpu",
            "invalid format - Custom cputype '{name}' not found\n"
        );
        if call.version() > 8 {
            site.require(&call.caller, &format!("/mapping/cpu/{name}"), "Mapping.Use")?;
        }
        return Ok(());
    }
    let mut endings = CPU_MODELS.split_whitespace().filter_map(|known| model.strip_prefix(known));
    ensure_parameter!(
        endings.any(|ending| CPU_VARIANT.matches(ending)),
        "cpu",
        "invalid format - Built-in cputype '{model}' is not defined (missing 'custom-' prefix?)\n"
    );
    Ok(())
}

pub fn check_machine(value: &str) -> Outcome {
    let machine = Properties::read(value, "type");
    ensure!(
        machine.text("viommu") != "intel" || machine.text("type").contains("q35"),
        "to use Intel vIOMMU please set the machine type to q35"
    );
    Ok(())
}

/// Nothing compares `vcpus` and the NUMA nodes with the VM's size until it starts.
pub fn check_topology(config: &Properties) -> Outcome {
    const QEMU_REFUSES: &str = "start failed: QEMU exited with code 1";
    let count = |key| config.number::<u64>(key).unwrap_or(1);
    let cpus = count("sockets").saturating_mul(count("cores"));
    ensure!(count("vcpus") <= cpus, "{QEMU_REFUSES}");
    if !config.flag("numa") {
        return Ok(());
    }
    let mut total = 0_u64;
    for (_, node) in config.iter().filter(|(key, _)| *key != "numa" && family(key) == "numa") {
        let node = Properties::read(node, "cpus");
        let mut listed = node.text("cpus").split([';', '-']).filter_map(|cpu| cpu.parse::<u64>().ok());
        ensure!(listed.all(|cpu| cpu < cpus), "{QEMU_REFUSES}");
        total = total.saturating_add(node.number("memory").unwrap_or(0));
    }
    ensure!(
        total == 0 || total == memory_mib(config.get("memory")),
        "total memory for NUMA nodes must be equal to vm static memory"
    );
    Ok(())
}

pub fn qemu_version(call: &Call) -> &'static str {
    if call.version() == 8 { "9.2" } else { "10.1" }
}

/// Windows takes a new machine version for new hardware, so its VMs are pinned to the present one.
pub fn pinned_machine(call: &Call, ostype: &str, machine: &str) -> Option<String> {
    let mut machine = Properties::read(machine, "type");
    let chipset = machine.get("type").unwrap_or("pc");
    if !ostype.starts_with('w') || !among(chipset, "pc q35") {
        return None;
    }
    let chipset = if chipset == "q35" { "q35" } else { "i440fx" };
    machine.set("type", format!("pc-{chipset}-{}", qemu_version(call)));
    Some(machine.print("type", &[]))
}
