//! `virsh domrename` makes no twin.

use super::{has, lab, network, pool, stopped};

const DEVICES: &str = "disks: {vda: {pool: store, size: 1MiB}}, nics: {net0: {network: lan}}, cloudInit: {user: a}";

#[test]
#[ignore = "needs libvirt"]
fn a_domain_that_is_renamed_by_hand_stays_the_projects_with_its_disks() {
    let lab = lab();
    let kvm = lab.kvm();
    let host = pool() + &network("");
    // A mark has a short name as it is, and only the fingerprint of a long one.
    let both = |more: &str| {
        host.clone() + &stopped("vm", &format!("{DEVICES}, {more}")) + &stopped("a-much-longer-name", more)
    };
    lab.declare(both(""));
    lab.converge();
    let disk = kvm.disk("vm", "vda");
    kvm.virsh("domrename vm first; domrename a-much-longer-name other");
    lab.converge();
    kvm.virsh("domrename first second");
    lab.declare(both("memory: 64MiB").replace("user: a", "user: b"));
    lab.converge().says("second in libvirt");
    assert_eq!(kvm.list("list --all --name"), ["other", "second"]);
    assert_eq!([kvm.info("dominfo second", "Max memory"), kvm.info("dominfo other", "Max memory")], ["65536 KiB"; 2]);
    assert_eq!(kvm.disk("second", "vda"), disk);
    has(&kvm.seed("second", "user-data"), &["\"b\""]);

    // Someone else's domain may have the name that was given up.
    kvm.virsh_with(
        "define",
        "<domain type='qemu'><name>vm</name><memory>32768</memory><os><type>hvm</type></os></domain>",
    );
    lab.declare(both("memory: 128MiB"));
    lab.converge();
    assert_eq!(
        [kvm.info("dominfo second", "Max memory"), kvm.info("dominfo vm", "Max memory")],
        ["131072 KiB", "32768 KiB"]
    );

    lab.declare(&host);
    lab.policy("destroy: [LibvirtDomain/vm, LibvirtDomain/a-much-longer-name]");
    lab.converge();
    assert_eq!(kvm.virsh("list --all --name; vol-list store"), "vm");
}

#[test]
#[ignore = "needs libvirt"]
fn a_renamed_domain_that_cannot_be_told_by_its_mark_is_a_conflict() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(pool() + &stopped("vm", "disks: {vda: {pool: store, size: 1MiB}}"));
    lab.converge();
    let copy = kvm.virsh("dumpxml vm").replace(&format!("<uuid>{}</uuid>", kvm.virsh("domuuid vm")), "");
    kvm.virsh("domrename vm old");
    kvm.virsh_with("define", &copy);
    lab.apply_without_writes().exits(2).says("both carry its ownership mark");

    kvm.virsh("undefine vm; metadata old urn:trueup --remove --config");
    lab.apply_without_writes().exits(2).says("virsh domrename old vm");
}
