//! What libvirt would accept and then fail on is said in the plan.

use super::{domain, lab, network, on_host, pool, stopped};
use crate::support::manifest;

#[test]
#[ignore = "needs libvirt"]
fn a_guest_that_could_not_start_is_not_created() {
    let lab = lab();
    let kvm = lab.kvm();
    let vm = |nic: &str| domain("vm", &format!("memory: 32MiB, nics: {{net0: {{{nic}}}}}"));
    let on_theirs = manifest("LibvirtNetwork", "theirs", "existing: true") + &vm("network: theirs");
    lab.declare(vm("bridge: br0"));
    lab.plan().exits(2).says("the host has no bridge named br0");
    lab.declare(stopped("vm", "nics: {net0: {bridge: br0}}"));
    lab.plan().exits(1).says("LibvirtDomain/vm could not be started");
    lab.declare(&on_theirs);
    lab.plan().exits(2).says("the host has no network named theirs");
    kvm.virsh_with("net-define", "<network><name>theirs</name><forward mode='bridge'/><bridge name='br1'/></network>");
    lab.plan().exits(2).says("virsh net-start theirs");
    kvm.virsh("net-start theirs");
    lab.plan().exits(2).says("the host has no bridge named br1");

    on_host(&lab, "ip link add br1 type bridge");
    lab.declare(network("bridge: br1"));
    lab.plan().exits(2).says("already has an interface named br1");

    // A bridge that a declared network makes is waited for.
    lab.declare(network("bridge: lan0") + &vm("bridge: lan0"));
    lab.plan().exits(1);
    lab.converge();
    lab.declare(network("bridge: lan0") + &vm("bridge: br0"));
    lab.apply_without_writes().exits(2).says("the host has no bridge named br0");
}

#[test]
#[ignore = "needs libvirt"]
fn the_disks_of_a_pool_that_was_undefined_are_neither_moved_nor_left_behind() {
    let lab = lab();
    let kvm = lab.kvm();
    let vm = stopped("vm", "disks: {vda: {pool: store, size: 1MiB}}, cloudInit: {user: a}");
    lab.declare(pool() + &vm);
    lab.converge();
    let disk = kvm.disk("vm", "vda");
    kvm.virsh("pool-destroy store; pool-undefine store");
    lab.plan().exits(1).says("LibvirtPool/store").omits("LibvirtDomain/vm");
    lab.converge();

    kvm.virsh("pool-destroy store; pool-undefine store");
    lab.declare(manifest("LibvirtPool", "store", "existing: true") + &vm);
    lab.plan().exits(1).says("is in no pool").omits("cannot move");
    lab.declare("");
    lab.policy("destroy: [LibvirtDomain/vm]");
    lab.apply().exits(1).says("define a pool for that folder again");
    assert_eq!(kvm.disk("vm", "vda"), disk);
}
