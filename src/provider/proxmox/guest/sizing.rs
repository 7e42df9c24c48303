//! Whether a VM's memory and cores agree with the settings that divide them up.
//!
//! Proxmox stores a `numaN` or `vcpus` that no longer fits without a word, and the VM then fails at its next start.

use super::super::inventory::LiveGuest;
use super::super::properties::{Properties, family, is_true};
use super::binding::binding;
use super::{GuestSpec, GuestType};
use crate::document::Problem;
use std::collections::BTreeMap;

/// The keys of the configuration that matter here, with their values.
type Sizes = BTreeMap<String, String>;

fn is_size(key: &str) -> bool {
    ["memory", "balloon", "cores", "sockets", "vcpus", "numa"].contains(&family(key))
}

fn present(live: &LiveGuest) -> Sizes {
    let keys = live.keys().filter(|key| is_size(key) && live.guest_type == GuestType::Vm);
    keys.filter_map(|key| Some((key.to_owned(), live.value(key)?.to_owned()))).collect()
}

/// With every declared field set, and those that have left the manifest undone.
fn declared(spec: &GuestSpec, live: &LiveGuest) -> Sizes {
    let mut sizes = present(live);
    let marked = live.stamp.mark().into_iter().flat_map(|mark| mark.keys.keys());
    let removed = marked.filter(|field| !spec.values.contains_key(*field));
    for field in removed.chain(spec.values.keys()) {
        let Some(binding) = binding(GuestType::Vm, field).filter(|binding| is_size(&binding.key)) else { continue };
        match binding.write(sizes.get(&binding.key).map(String::as_str), spec.values.get(field)) {
            Some(value) => sizes.insert(binding.key, value),
            // Ballooning that is merely on leaves its minimum as it is.
            None if spec.values.contains_key(field) && number(&sizes, &binding.key) != Some(0) => None,
            None => sizes.remove(&binding.key),
        };
    }
    sizes
}

fn number(sizes: &Sizes, key: &str) -> Option<u64> {
    sizes.get(key)?.parse().ok()
}

fn cpu_count(sizes: &Sizes) -> u64 {
    number(sizes, "cores").unwrap_or(1).saturating_mul(number(sizes, "sockets").unwrap_or(1))
}

fn misfit(sizes: &Sizes) -> Option<Problem> {
    let cpus = cpu_count(sizes);
    let memory = Properties::parse("memory", sizes.get("memory").map_or("512", String::as_str));
    let memory: u64 = memory.get("current")?.parse().ok()?;
    let refuse = |message: String, key: &str| {
        Some(
            Problem::new(message)
                .hint(format!("declare a fitting `{key}` along with the change, or remove it in Proxmox")),
        )
    };
    if let Some(vcpus) = number(sizes, "vcpus").filter(|vcpus| *vcpus > cpus) {
        return refuse(format!("its `vcpus` is {vcpus}, and its sockets and cores make only {cpus}"), "options.vcpus");
    }
    if let Some(minimum) = number(sizes, "balloon").filter(|minimum| *minimum > memory) {
        return refuse(
            format!("its `balloon` of {minimum} MiB is more than {memory} MiB of memory"),
            "balloon.minimum",
        );
    }
    // Without `numa`, Proxmox ignores the nodes.
    if !sizes.get("numa").is_some_and(|flag| is_true(flag)) {
        return None;
    }
    let mut total = None;
    for (key, node) in sizes.iter().filter(|(key, _)| family(key) == "numa" && *key != "numa") {
        let node = Properties::parse(key, node);
        let listed = node.get("cpus").into_iter().flat_map(|list| list.split([';', '-']));
        if let Some(last) = listed.filter_map(|cpu| cpu.parse::<u64>().ok()).max().filter(|last| *last >= cpus) {
            let message = format!("its `{key}` names CPU {last}, and its sockets and cores make only {cpus}");
            return refuse(message, &format!("options.{key}"));
        }
        let own: u64 = node.get("memory")?.parse().ok()?;
        total = Some(own.saturating_add(total.unwrap_or(0)));
    }
    let total = total.filter(|total| *total != memory)?;
    refuse(format!("its NUMA nodes add up to {total} MiB, and must equal its {memory} MiB of memory"), "options.numaN")
}

/// Why a change to this field must stay undone. All such fields are held together, since they fit only as a whole.
pub fn hold(spec: &GuestSpec, live: &LiveGuest, field: &str) -> Option<String> {
    if live.guest_type != GuestType::Vm || !is_size(&binding(GuestType::Vm, field)?.key) {
        return None;
    }
    misfit(&declared(spec, live)).map(|problem| format!("the VM could not start with this, since {problem}"))
}

/// What is wrong already, and is not mended by the manifest.
pub fn lasting_misfit(spec: &GuestSpec, live: &LiveGuest) -> Option<Problem> {
    let problem = misfit(&present(live))?;
    misfit(&declared(spec, live)).map(|_| problem)
}

/// For a change of sockets or cores: that the guest will not get them all.
pub fn unused_cpus(spec: &GuestSpec, live: &LiveGuest) -> Option<String> {
    let sizes = declared(spec, live);
    let (vcpus, cpus) = (number(&sizes, "vcpus")?, cpu_count(&sizes));
    (vcpus < cpus).then(|| format!("its `vcpus` lets the guest use only {vcpus} of these {cpus} CPUs"))
}
