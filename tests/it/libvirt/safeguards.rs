//! What guests and people do behind trueup's back must cost no data, and must not go unsaid.

use super::{blank_image, domain, has, image, lab, lacks, network, pool, sha256, stopped};
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::manifest;
use crate::support::process::succeed;

fn data(more: &str) -> String {
    pool() + &manifest("LibvirtVolume", "data", &format!("pool: store, {more}"))
}

/// Made behind libvirt's back. The paths are below `/var/lib/libvirt`.
fn overlay(lab: &Lab, path: &str, base: &str) {
    let [path, base] = [path, base].map(|path| format!("/var/lib/libvirt/{path}"));
    succeed(
        &mut lab.kvm().inside(&["qemu-img", "create", "-f", "qcow2", "-u", "-F", "qcow2", "-b", &base, &path, "8M"]),
    );
}

#[test]
#[ignore = "needs libvirt"]
fn a_raw_volume_with_a_qcow2_header_is_never_attached_as_qcow2() {
    let lab = lab();
    lab.declare(data("format: raw, size: 8MiB"));
    lab.converge();
    overlay(&lab, "store/data", "private");
    let vm = stopped("vm", "disks: {vda: {ref: data}}");
    lab.declare(data("format: qcow2, size: 8MiB") + &vm);
    lab.apply_without_writes().exits(2).says("format cannot change");
    lab.declare(data("format: qcow2, size: 8MiB, lifecycle: {ignore: [format]}") + &vm);
    lab.apply_without_writes().says("`format` cannot be ignored");

    lab.declare(pool());
    lab.policy("release: [LibvirtVolume/data]");
    lab.converge();
    lab.policy("");
    lab.declare(data("lifecycle: {adopt: true}") + &vm);
    lab.apply().exits(2).says("names the backing file /var/lib/libvirt/private");
    assert_eq!(lab.kvm().virsh("list --all"), "");
}

#[test]
#[ignore = "needs libvirt"]
fn an_image_with_overlays_is_neither_written_to_nor_deleted() {
    let lab = lab();
    let host = pool() + &image("base", &blank_image(&lab, "base", &["8M"]), "name: base");
    lab.declare(host.clone() + &stopped("old", "disks: {vda: {pool: store, base: base}}"));
    lab.converge();
    lab.declare(host.clone() + &stopped("vm", "disks: {vda: {ref: base}}"));
    lab.apply_without_writes().exits(2).says("the domain old still uses");
    lab.kvm().virsh("undefine old");
    lab.apply().exits(2).says("the overlay /var/lib/libvirt/store/old-vda");
    assert_eq!(lab.kvm().virsh("domblklist vm"), "");

    let left = lab.kvm().list("vol-list store").pop().unwrap();
    lab.kvm().virsh(&format!("vol-delete --pool store {left}"));
    lab.kvm().virsh("pool-define-as theirs dir --target /var/lib/libvirt/theirs; pool-start theirs --build");
    overlay(&lab, "theirs/unlisted", "store/base");
    lab.declare(pool());
    lab.policy("destroy: [LibvirtVolume/base, LibvirtDomain/vm]");
    lab.apply().exits(2).says("the overlay /var/lib/libvirt/theirs/unlisted still uses");
    assert!(lab.kvm().file("store/base").exists());
}

#[test]
#[ignore = "needs libvirt"]
fn a_snapshot_is_no_drift_and_holds_back_destruction_and_no_disk_is_swapped_back() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(data("size: 8MiB") + &stopped("vm", "disks: {vda: {pool: store, size: 8MiB}, vdb: {ref: data}}"));
    lab.converge();
    kvm.virsh("snapshot-create-as vm snap --disk-only --no-metadata");
    let snapshot = kvm.disk("vm", "vda");
    lab.apply_without_writes().exits(0);
    assert_eq!(kvm.disk("vm", "vdb"), kvm.file("store/data.snap"));

    kvm.virsh("vol-create-as store other 8M --format qcow2; detach-disk vm vdb --config");
    kvm.virsh("attach-disk vm /var/lib/libvirt/store/other vdb --subdriver qcow2 --config");
    lab.apply_without_writes().exits(1).says("was given another file outside Git");

    lab.declare(data("size: 8MiB"));
    lab.policy("destroy: [LibvirtDomain/vm]");
    lab.apply_without_writes().exits(1).says("the snapshot overlay /var/lib/libvirt/store/vm-vda");
    std::fs::remove_file(snapshot).unwrap();
    lab.converge();
    assert_eq!(kvm.list("vol-list store"), ["data", "data.snap", "other"]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_deleted_data_volume_is_made_anew_only_when_asked_for() {
    let lab = lab();
    lab.declare(data("size: 1MiB"));
    lab.converge();
    lab.kvm().virsh("vol-delete --pool store data");
    lab.apply().exits(1).says("store/data, is gone").says("under `recreate`");
    assert!(!lab.kvm().file("store/data").exists());

    lab.write("trueup.yaml", manifest("Project", "other", ""));
    lab.declare(
        manifest("LibvirtPool", "store", "existing: true")
            + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB"),
    );
    lab.apply_without_writes().exits(2).says("though its file is gone");

    lab.declare(pool());
    lab.policy("destroy: [LibvirtVolume/data]");
    lab.converge();
    lab.policy("");
    lab.declare(data("size: 1MiB"));
    lab.converge();
    assert!(lab.kvm().file("store/data").exists());
}

#[test]
#[ignore = "needs libvirt"]
fn a_released_disk_outlives_its_guest_unless_it_is_declared_again() {
    let lab = lab();
    let vm = |slots: &[&str]| {
        let disks: Vec<_> = slots.iter().map(|slot| format!("{slot}: {{pool: store, size: 1MiB}}")).collect();
        pool() + &stopped("vm", &format!("disks: {{{}}}", disks.join(", ")))
    };
    lab.declare(vm(&["vda", "vdb", "vdc"]));
    lab.converge();
    let files = ["vda", "vdb", "vdc"].map(|slot| lab.kvm().disk("vm", slot));
    lab.declare(vm(&["vda"]));
    lab.policy("release: [LibvirtDomain/vm/disks/vdb, LibvirtDomain/vm/disks/vdc]");
    lab.converge();
    lab.policy("");
    lab.declare(vm(&["vda", "vdc"]));
    lab.converge();
    lab.declare(pool());
    lab.policy("destroy: [LibvirtDomain/vm]");
    lab.converge().says("but not /var/lib/libvirt/store/vm-vdb");
    assert_eq!(files.map(|file| file.exists()), [false, true, false]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_file_that_takes_the_name_during_a_download_is_not_claimed() {
    let lab = lab();
    let file = blank_image(&lab, "base", &["8M"]);
    let (bytes, theirs) = (std::fs::read(&file).unwrap(), lab.kvm().file("store/data"));
    let mirror = Server::start(false, move |_| {
        std::fs::write(&theirs, "theirs").unwrap();
        Some(respond(200, bytes.clone()))
    });
    lab.declare(data(&format!("name: data, source: {{url: '{}/base', sha256: '{}'}}", mirror.url, sha256(&file))));
    lab.apply().exits(2);
    lab.apply_without_writes().exits(2).says("trueup did not create it");
    assert_eq!(std::fs::read(lab.kvm().file("store/data")).unwrap(), b"theirs");
}

#[test]
#[ignore = "needs libvirt"]
fn seeds_stay_while_a_clone_or_a_saved_guest_has_them() {
    let lab = lab();
    let kvm = lab.kvm();
    let seed_for = |user: &str| {
        let spec = format!("memory: 64MiB, disks: {{vda: {{pool: store, size: 1MiB}}}}, cloudInit: {{user: {user}}}");
        lab.declare(pool() + &domain("vm", &spec));
        lab.converge();
        let file = kvm.disk("vm", "vdz");
        (sha256(&file), file)
    };
    let saved = seed_for("a");
    kvm.virsh("managedsave vm");
    let cloned = seed_for("b");
    let uuid = format!("<uuid>{}</uuid>", kvm.virsh("domuuid vm"));
    kvm.virsh_with("define", &kvm.virsh("dumpxml vm").replace("<name>vm<", "<name>copy<").replace(&uuid, ""));
    let (_, spent) = seed_for("c");
    seed_for("d");
    assert!(!spent.exists());
    for (checksum, file) in [saved, cloned] {
        assert_eq!(sha256(&file), checksum);
    }
}

#[test]
#[ignore = "needs libvirt"]
fn a_reservation_takes_a_mac_only_from_one_of_ours() {
    let lab = lab();
    let reserve = |name: &str, last: u8| {
        lab.declare(network(&format!(
            "reservations: {{{name}: {{mac: '02:00:5E:10:00:0{last}', address: 198.51.100.9}}}}"
        )))
    };
    reserve("db", 1);
    lab.converge();
    reserve("app", 1);
    lab.converge();
    lab.kvm().virsh(
        "net-update lan add ip-dhcp-host \"<host mac='02:00:5e:10:00:02' name='printer' ip='198.51.100.8'/>\" --live --config",
    );
    reserve("app", 2);
    lab.apply_without_writes().exits(2).says("is reserved for printer");
    has(&lab.kvm().virsh("net-dumpxml lan"), &["'printer'", "'app'"]);
    lacks(&lab.kvm().virsh("net-dumpxml lan"), &["'db'"]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_running_guest_that_was_undefined_or_unplugged_is_put_back() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(network("") + &domain("vm", "memory: 64MiB, nics: {net0: {network: lan}}"));
    lab.converge();
    let id = kvm.virsh("domid vm");
    kvm.virsh("undefine vm");
    lab.converge().says("transient");
    assert_eq!([kvm.info("dominfo vm", "Persistent"), kvm.virsh("domid vm")], ["yes", &id]);

    kvm.virsh("net-destroy lan");
    lab.converge().says("lan (unplugged)");
    has(&super::on_host(&lab, "ip link show master virbr0"), &["vnet"]);

    kvm.virsh("net-destroy lan; net-start lan");
    lab.policy("drift: report");
    lab.apply().exits(1).says("lan (unplugged)");
    lacks(&super::on_host(&lab, "ip link show master virbr0"), &["vnet"]);
    lab.policy("");
    lab.converge();
    has(&super::on_host(&lab, "ip link show master virbr0"), &["vnet"]);
    assert_eq!(kvm.virsh("domid vm"), id);
}

#[test]
#[ignore = "needs libvirt"]
fn a_stopped_pool_that_is_on_hold_stays_stopped() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(data("size: 1MiB"));
    lab.converge();
    kvm.virsh("vol-create-as store trueup-hold 0; pool-autostart store --disable; pool-destroy store");
    lab.declare(data("size: 2MiB").replace("libvirt/store", "libvirt/store, autostart: true"));
    lab.apply().exits(1).says("on hold");
    lab.apply_without_writes().exits(1).says("after `virsh pool-start store`");
    assert_eq!([kvm.info("pool-info store", "State"), kvm.info("pool-info store", "Autostart")], ["inactive", "no"]);

    kvm.virsh("pool-start store");
    lab.apply_without_writes().exits(1).says("on hold");
    assert_eq!(kvm.info("vol-info --bytes --pool store data", "Capacity"), "1048576 bytes");
    kvm.virsh("vol-delete --pool store trueup-hold");
    lab.converge();
    kvm.virsh("pool-destroy store");
    lab.converge();

    std::fs::write(kvm.file("store/trueup-hold"), "").unwrap();
    lab.declare(data("size: 3MiB"));
    lab.apply_without_writes().exits(1).says("on hold");
}

#[test]
#[ignore = "needs libvirt"]
fn a_file_that_takes_the_name_after_trueup_was_killed_is_not_claimed() {
    let lab = lab();
    let kvm = lab.kvm();
    let file = blank_image(&lab, "base", &["8M"]);
    let mut declared = pool();
    lab.declare(&declared);
    lab.converge();
    let blank = manifest("LibvirtVolume", "blank", "pool: store, size: 1MiB");
    for (name, volume) in [("blank", blank), ("base", image("base", &file, "name: base"))] {
        declared += &volume;
        lab.declare(&declared);
        // The first write is the volume's mark, and the second would make its file.
        kvm.cut_after(Some(1));
        let applying = lab.spawn(&["apply", "--yes"]);
        crate::support::until("the mark", || !kvm.secrets_with(&format!("volume store/{name}")).is_empty());
        drop(applying);
        kvm.cut_after(None);
        let theirs = kvm.file(&format!("store/{name}"));
        assert!(!theirs.exists());
        std::fs::write(&theirs, "theirs").unwrap();
        lab.apply().exits(2).says("trueup did not create it");
        assert_eq!(std::fs::read(&theirs).unwrap(), b"theirs");
        std::fs::remove_file(&theirs).unwrap();
        lab.converge();
    }
}

#[test]
#[ignore = "needs libvirt"]
fn a_released_disk_is_not_destroyed_with_a_later_guest_of_the_same_name() {
    let lab = lab();
    let vm = |disks: &str| pool() + &stopped("vm", &format!("disks: {{vda: {{pool: store, size: 1MiB}}, {disks}}}"));
    lab.declare(vm("vdb: {pool: store, size: 1MiB}"));
    lab.converge();
    let released = lab.kvm().disk("vm", "vdb");
    for (declared, policy) in
        [(vm(""), "release: [LibvirtDomain/vm/disks/vdb]"), (pool(), "destroy: [LibvirtDomain/vm]"), (vm(""), "")]
    {
        lab.declare(declared);
        lab.policy(policy);
        lab.converge();
    }
    lab.declare(pool());
    lab.plan().exits(1).says("vm-vda").omits("vm-vdb");
    assert!(released.exists());
}

#[test]
#[ignore = "needs libvirt"]
fn a_disk_in_another_format_is_a_conflict_but_a_snapshots_overlay_is_not() {
    let lab = lab();
    lab.declare(pool() + &stopped("vm", "disks: {vda: {pool: store, size: 1MiB, format: raw}}"));
    lab.converge();
    lab.edit("main.yaml", "raw", "qcow2");
    lab.apply_without_writes().exits(2).says("the format of the disk vda cannot change");
    lab.edit("main.yaml", "qcow2", "raw");
    lab.kvm().virsh("snapshot-create-as vm before --disk-only; pool-refresh store");
    lab.apply_without_writes().exits(0);
}
