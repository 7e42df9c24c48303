//! What the register on a libvirt host makes of objects that were removed by hand.

use super::{blank_image, has, image, lab, network, pool, sha256, stopped};
use crate::support::lab::Lab;
use crate::support::manifest;
use crate::support::process::succeed;
use std::path::Path;
use std::process::Command;

const TWO_DISKS: &str = "disks: {vda: {pool: store, size: 1MiB}, vdb: {pool: store, size: 1MiB}}";

/// Writes to a disk as its guest would, and gives its checksum.
fn fill(disk: &Path) -> String {
    succeed(Command::new("qemu-io").args(["-c", "write -q -P 7 0 4k"]).arg(disk));
    sha256(disk)
}

#[track_caller]
fn is_missing(lab: &Lab, id: &str) -> String {
    let before = lab.kvm().virsh("pool-refresh store; list --all; vol-list store");
    let text = lab.apply().exits(1).all();
    assert_eq!(lab.kvm().virsh("list --all; vol-list store"), before);
    let plan = lab.run(&["plan", "-o", "json"]).json();
    let entry =
        plan["resources"].as_array().unwrap().iter().find(|entry| entry["id"].as_str().unwrap().starts_with(id));
    assert_eq!(entry.unwrap()["state"], "missing", "{text}");
    text
}

#[test]
#[ignore = "needs libvirt"]
fn an_imported_domain_that_was_undefined_is_missing_and_its_disks_are_named() {
    let lab = lab();
    let kvm = lab.kvm();
    kvm.virsh("pool-define-as store dir --target /var/lib/libvirt/store; pool-start store --build");
    kvm.virsh("vol-create-as store root 8M --format qcow2");
    let theirs = "<domain type='qemu'><name>db</name><memory>32768</memory><os><type>hvm</type></os><devices>
        <disk><driver type='qcow2'/><source file='/var/lib/libvirt/store/root'/><target dev='vda'/></disk></devices></domain>";
    kvm.virsh_with("define", theirs);
    lab.run(&["import", "--name", "db"]).exits(0);
    lab.converge();
    kvm.virsh("metadata db urn:trueup --remove --config");
    lab.converge();
    let dump = kvm.virsh("dumpxml db");
    has(&dump, &["trueup:v1"]);

    kvm.virsh("undefine db");
    for policy in ["", "drift: report"] {
        lab.policy(policy);
        has(&is_missing(&lab, "LibvirtDomain/db"), &["its disk vda is still there: /var/lib/libvirt/store/root"]);
    }
    // The register outlasts the daemon, and `adopt` does not fit another domain of that name.
    ["stop", "start"].into_iter().for_each(|command| kvm.daemon(command));
    kvm.virsh_with("define", theirs);
    lab.apply().exits(2);
    assert!(!kvm.virsh("dumpxml db").contains("trueup:v1"));

    kvm.virsh("undefine db");
    kvm.virsh_with("define", &dump);
    lab.apply().exits(0).says("restored");
}

#[test]
#[ignore = "needs libvirt"]
fn a_domain_whose_disks_survive_is_defined_again_as_it_was() {
    let lab = lab();
    let kvm = lab.kvm();
    let vm = |name: &str, disks: &str, more: &str| {
        let spec = format!("disks: {{{disks}}}, nics: {{net0: {{network: lan}}}}, cloudInit: {{user: a}}, {more}");
        let data = manifest("LibvirtVolume", "data", "pool: store, size: 1MiB");
        lab.declare(pool() + &network("") + &data + &stopped(name, &spec));
    };
    let kept = "vda: {pool: store, size: 1MiB}, vdd: {ref: data}";
    vm("old", &format!("{kept}, vdb: {{pool: store, size: 1MiB}}, sda: {{pool: store, size: 1MiB, format: raw}}"), "");
    lab.converge();
    let data = fill(&kvm.disk("old", "vda"));
    // The released and the orphaned disk stay attached.
    lab.policy("release: [LibvirtDomain/old/disks/vdb]");
    vm("old", kept, "");
    lab.apply().exits(1);
    lab.policy("");
    let identity = || {
        (
            kvm.virsh("list --all --name --uuid; domiflist old"),
            ["vda", "vdb", "vdd", "sda"].map(|slot| kvm.disk("old", slot)),
        )
    };
    let before = identity();

    // First it is renamed while it is gone, then it has been renamed, and then so has its project.
    for (more, project, policy) in [
        ("lifecycle: {renamedFrom: old}", "lab", ""),
        ("", "lab", ""),
        ("", "next", "lifecycle: {renamedFrom: lab}"),
        ("", "next", ""),
    ] {
        kvm.virsh("undefine old");
        lab.write("trueup.yaml", manifest("Project", project, policy));
        vm("new", kept, more);
        lab.apply().exits(1).says("define again on its old disks");
        lab.plan().exits(1).says("LibvirtDomain/new/disks/sda").omits("disks/vdb");
        assert_eq!(identity(), before);
    }
    assert_eq!(sha256(&kvm.disk("old", "vda")), data);

    lab.declare(pool() + &network("") + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB"));
    lab.write("trueup.yaml", manifest("Project", "next", "destroy: [LibvirtDomain/new]"));
    lab.converge();
    assert_eq!(before.1.map(|file| file.exists()), [false, true, true, false]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_domain_that_has_lost_a_disk_is_missing_until_it_is_listed_once() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(pool() + &stopped("vm", TWO_DISKS));
    lab.converge();
    let [first, second] = ["vda", "vdb"].map(|slot| kvm.disk("vm", slot));
    let data = fill(&first);

    // Its pool has gone with it, so at first nothing can be said of its disks.
    kvm.virsh("undefine vm; pool-destroy store; pool-undefine store");
    lab.plan().exits(1).omits("missing");
    lab.converge();

    kvm.virsh("undefine vm");
    std::fs::remove_file(&second).unwrap();
    has(&is_missing(&lab, "LibvirtDomain/vm"), &["its disk vda is still there", "its disk vdb is gone"]);
    lab.policy("recreate: [LibvirtDomain/vm]");
    lab.converge().says("keeping the old vda");
    assert_eq!(sha256(&kvm.disk("vm", "vda")), data);

    kvm.virsh("detach-disk vm vdb --config");
    std::fs::remove_file(&second).unwrap();
    lab.apply().exits(1);
    kvm.virsh("undefine vm");
    has(&is_missing(&lab, "LibvirtDomain/vm"), &["LibvirtDomain/vm@vm+1"]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_domain_is_not_defined_again_below_its_snapshot() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(pool() + &stopped("seen", TWO_DISKS) + &stopped("unseen", TWO_DISKS));
    lab.converge();
    kvm.virsh("snapshot-create-as seen snap --disk-only --no-metadata");
    lab.converge();
    kvm.virsh("snapshot-create-as unseen snap --disk-only --no-metadata; undefine seen; undefine unseen");
    lab.apply().exits(2).says("trueup did not make the disk vda").says("the overlay /var/lib/libvirt/store/unseen-vd");
    assert_eq!(kvm.virsh("list --all"), "");
}

#[test]
#[ignore = "needs libvirt"]
fn a_volume_with_data_is_missing_whatever_became_of_its_pool() {
    let lab = lab();
    let kvm = lab.kvm();
    let file = blank_image(&lab, "base", &["8M"]);
    // An adopted pool has a UUID that trueup could not derive.
    kvm.virsh("pool-define-as store dir --target /var/lib/libvirt/store; pool-start store --build");
    let host = manifest("LibvirtPool", "store", "path: /var/lib/libvirt/store, lifecycle: {adopt: true}")
        + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB")
        + &image("base", &file, "name: base");
    lab.declare(&host);
    lab.converge();
    kvm.virsh("vol-delete --pool store base; pool-destroy store; pool-undefine store");
    lab.plan().exits(1).omits("missing");
    lab.converge();
    assert_eq!(kvm.list("vol-list store"), ["base", "data"]);

    kvm.virsh("vol-delete --pool store data");
    is_missing(&lab, "LibvirtVolume/data");
    // An old checkout, in which it is an orphan, does not make trueup forget it.
    lab.declare(host.replace(&manifest("LibvirtVolume", "data", "pool: store, size: 1MiB"), ""));
    lab.apply().exits(1);
    lab.declare(&host);
    is_missing(&lab, "LibvirtVolume/data");
    lab.policy("recreate: [LibvirtVolume/data]");
    lab.converge();
    kvm.virsh("vol-delete --pool store data; pool-destroy store; pool-undefine store");
    lab.apply().exits(1).says("LibvirtVolume/data@store/data+1");
    assert_eq!(kvm.list("vol-list store"), ["base"]);

    // Defined by hand, the pool has another UUID, so the volume's mark no longer counts.
    kvm.virsh("pool-destroy store; pool-undefine store; pool-define-as store dir --target /var/lib/libvirt/store; pool-start store");
    lab.declare(
        manifest("LibvirtPool", "store", "existing: true")
            + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB"),
    );
    is_missing(&lab, "LibvirtVolume/data");
}

#[test]
#[ignore = "needs libvirt"]
fn an_image_that_a_guest_writes_to_is_not_fetched_again() {
    let lab = lab();
    let file = blank_image(&lab, "base", &["8M"]);
    lab.declare(pool() + &image("root", &file, "name: root") + &stopped("vm", "disks: {vda: {ref: root}}"));
    lab.converge();
    lab.kvm().virsh("vol-delete --pool store root");
    is_missing(&lab, "LibvirtVolume/root");

    // Without the register, its record still tells.
    let register = lab.kvm().secrets_with("register for the project lab").remove(0);
    lab.kvm().virsh(&format!("secret-undefine {register}"));
    is_missing(&lab, "LibvirtVolume/root");
    lab.policy("recreate: [LibvirtVolume/root]");
    lab.apply().exits(0);
    assert_eq!(sha256(&lab.kvm().file("store/root")), sha256(&file));
}

#[test]
#[ignore = "needs libvirt"]
fn a_network_is_made_again_unless_drift_is_only_reported() {
    let lab = lab();
    lab.declare(network(""));
    lab.converge();
    lab.kvm().virsh("net-destroy lan; net-undefine lan");
    lab.policy("drift: report");
    lab.apply().exits(1).says("deleted outside Git");
    assert_eq!(lab.kvm().virsh("net-list --all"), "");
    lab.policy("");
    lab.converge();
}

#[test]
#[ignore = "needs libvirt"]
fn a_damaged_register_is_unknown_and_not_absent() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(pool() + &stopped("vm", TWO_DISKS));
    lab.converge();
    let register = kvm.secrets_with("register for the project lab").remove(0);
    let xml = kvm.virsh(&format!("secret-dumpxml {register}"));
    kvm.virsh_with("secret-define", &xml.replace("trueup-register:v1:", "trueup-register:v1:A"));
    kvm.virsh("undefine vm");
    lab.apply_without_writes().exits(2).says(&format!("the libvirt secret {register} is damaged"));
    kvm.virsh_with("secret-define", &xml);
    lab.converge();
}
