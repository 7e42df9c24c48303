//! What cannot be read holds back only what depends on it.

use super::{lab, network, pool, stopped};
use crate::support::libvirt::Ailment;
use crate::support::until;
use serde_json::json;

#[test]
#[ignore = "needs libvirt"]
fn a_domain_that_cannot_be_read_is_the_only_one_that_is_unknown() {
    let lab = lab();
    let kvm = lab.kvm();
    kvm.virsh_with(
        "define",
        "<domain type='qemu'><name>theirs</name><memory>32768</memory><os><type>hvm</type></os></domain>",
    );
    let vm = |name: &str, size: &str| {
        stopped(
            name,
            &format!("memory: {size}, disks: {{vda: {{pool: store, size: {size}}}}}, cloudInit: {{user: u{size}}}"),
        )
    };
    let declare = |size: &str| lab.declare(pool() + &network("") + &vm("one", size) + &vm("two", size));
    let memory = |name: &str| kvm.info(&format!("dominfo {name}"), "Max memory");
    kvm.spoil_domain(Some(("theirs", Ailment::Refuses)));
    declare("64MiB");
    lab.converge().says("the domain theirs cannot be read");

    kvm.spoil_domain(Some(("one", Ailment::Refuses)));
    declare("128MiB");
    lab.apply().exits(2).says("out of order");
    assert_eq!([memory("one"), memory("two")], ["65536 KiB", "131072 KiB"]);

    // It may be using the other's disk.
    lab.declare(pool() + &network("") + &vm("one", "128MiB"));
    lab.policy("destroy: [LibvirtDomain/two]");
    lab.apply().exits(2).says("may be using what would be deleted");
    assert!(kvm.disk("two", "vda").exists());

    lab.policy("");
    declare("128MiB");
    kvm.spoil_domain(Some(("theirs", Ailment::Hangs)));
    lab.configure(|config| config["providers"]["kvm"]["timeout"] = json!("2s"));
    lab.plan().exits(1).says("~ LibvirtDomain/one").says("the domain theirs cannot be read");

    // Under another name it is still not taken for absent.
    kvm.virsh("domrename one renamed");
    kvm.spoil_domain(Some(("renamed", Ailment::Refuses)));
    lab.plan().exits(2).says("it has the name renamed in libvirt, and cannot be read");
}

#[test]
#[ignore = "needs libvirt"]
fn a_connection_that_has_lost_its_link_to_a_modular_daemon_is_replaced() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(pool() + &stopped("vm", "memory: 64MiB"));
    let watching = lab.spawn(&["apply", "--yes", "--watch"]);
    watching.wait_for("2 created");
    kvm.break_storage_links();
    lab.declare(pool() + &stopped("vm", "memory: 128MiB"));
    until("the change", || kvm.info("dominfo vm", "Max memory") == "131072 KiB");
}
