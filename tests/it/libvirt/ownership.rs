//! Whose things are, and what happens when others change them or trueup is cut off.

use super::{domain, has, lab, network, pool, sha256, stopped};
use crate::support::manifest;
use serde_json::json;

const THEIR_DOMAIN: &str = "<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>vm</name><memory unit='MiB'>64</memory><os><type machine='pc'>hvm</type></os>
  <metadata><app:note xmlns:app='urn:app' app:owner='ops'>keep &amp; hold</app:note></metadata>
  <devices>
    <disk type='volume'><driver name='qemu' type='qcow2' cache='unsafe'/><source pool='store' volume='data'/><target dev='vda'/></disk>
    <interface type='network'><source network='lan'/><bandwidth><inbound average='1000'/></bandwidth></interface>
    <graphics type='vnc' passwd='sesame'/><watchdog model='i6300esb'/>
  </devices>
  <qemu:commandline><qemu:env name='A' value='b'/></qemu:commandline>
</domain>";

#[test]
#[ignore = "needs libvirt"]
fn what_was_made_by_hand_is_a_conflict_until_adopted_and_keeps_all_that_is_not_managed() {
    let lab = lab();
    let kvm = lab.kvm();
    kvm.virsh("pool-define-as store dir --target /var/lib/libvirt/store; pool-start store --build; vol-create-as store data 8M --format qcow2");
    kvm.virsh_with("net-define", "<network><name>lan</name><forward/><mtu size='1400'/><ip address='198.51.100.1' netmask='255.255.255.0'/></network>");
    kvm.virsh("net-start lan");
    kvm.virsh_with("define", THEIR_DOMAIN);
    let dump = || kvm.virsh("dumpxml --security-info vm; net-dumpxml --inactive lan");
    let before = dump();
    let declared = |lifecycle: &str, memory: &str| {
        manifest("LibvirtPool", "store", &format!("path: /var/lib/libvirt/store, {lifecycle}"))
            + &manifest("LibvirtVolume", "data", &format!("pool: store, size: 8MiB, {lifecycle}"))
            + &manifest("LibvirtNetwork", "lan", &format!("cidr: 198.51.100.0/24, {lifecycle}"))
            + &domain(
                "vm",
                &format!(
                    "memory: {memory}, disks: {{vda: {{ref: data}}}}, nics: {{net0: {{network: lan}}}}, cloudInit: {{user: a}}, {lifecycle}"
                ),
            )
    };
    lab.declare(declared("", "64MiB"));
    assert_eq!(lab.apply_without_writes().exits(2).stdout.matches("trueup did not create it").count(), 4);

    lab.declare(declared("lifecycle: {adopt: true}", "64MiB"));
    lab.converge().says("4 adopted");
    lab.declare(declared("", "128MiB"));
    lab.converge();
    lab.declare("");
    lab.policy("release: [LibvirtPool/store, LibvirtVolume/data, LibvirtNetwork/lan, LibvirtDomain/vm]");
    lab.converge();
    let without_empty_metadata = dump()
        .lines()
        .filter(|line| !line.trim().is_empty() && line.trim() != "<metadata/>")
        .collect::<Vec<_>>()
        .join("\n");
    let expected: Vec<&str> = before.lines().filter(|line| !line.trim().is_empty()).collect();
    assert_eq!(without_empty_metadata, expected.join("\n").replace(">65536<", ">131072<"));
    assert_eq!(kvm.records(), [""; 0]);
}

#[test]
#[ignore = "needs libvirt"]
fn hand_edits_are_drift_and_no_lost_disk_is_passed_off_as_the_old_one() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(
        pool()
            + &network("")
            + &stopped("vm", "memory: 64MiB, disks: {vda: {pool: store, size: 8MiB}}, cloudInit: {user: a}"),
    );
    lab.converge();
    let disk = kvm.disk("vm", "vda");
    assert!(
        std::process::Command::new("qemu-io").args(["-c", "write -q -P 7 0 4k"]).arg(&disk).status().unwrap().success()
    );
    let data = sha256(&disk);

    std::fs::remove_file(kvm.disk("vm", "vdz")).unwrap();
    kvm.virsh("setmaxmem vm 128M --config; detach-disk vm vda --config; pool-destroy store");
    kvm.virsh("net-update lan delete ip-dhcp-range \"<range start='198.51.100.2' end='198.51.100.254'/>\" --live");
    lab.converge().says("drift");
    assert_eq!(kvm.info("dominfo vm", "Max memory"), "65536 KiB");
    has(&kvm.virsh("net-dumpxml lan"), &["<range"]);
    has(&kvm.seed("vm", "user-data"), &["\"a\""]);
    assert_eq!(sha256(&kvm.disk("vm", "vda")), data);

    kvm.virsh("undefine vm");
    lab.converge();
    assert_eq!(sha256(&kvm.disk("vm", "vda")), data);

    std::fs::remove_file(&disk).unwrap();
    lab.apply_without_writes().exits(1).says("is gone");
}

#[test]
#[ignore = "needs libvirt"]
fn each_kind_can_be_put_on_hold_with_virsh() {
    let lab = lab();
    let declared = |size: &str, more: &str| {
        pool()
            + &network(more)
            + &manifest("LibvirtVolume", "data", &format!("pool: store, size: {size}"))
            + &stopped("vm", &format!("memory: {size}"))
    };
    let group = |verb: &str| format!("net-update lan {verb} portgroup \"<portgroup name='trueup-hold'/>\" --config");
    lab.declare(declared("64MiB", ""));
    lab.converge();
    lab.kvm()
        .virsh(&format!("desc vm --title --config trueup-hold; vol-create-as store trueup-hold 0; {}", group("add")));
    lab.declare(declared("128MiB", "domain: lan.test"));
    lab.apply_without_writes()
        .exits(1)
        .says("from its title")
        .says("its port group")
        .says("the volume store/trueup-hold");
    lab.kvm().virsh(&format!("desc vm --title --config web; vol-delete --pool store trueup-hold; {}", group("delete")));
    lab.converge().says("3 changed");
}

#[test]
#[ignore = "needs libvirt"]
fn copies_and_namesakes_inherit_nothing() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(
        pool()
            + &stopped("vm", "disks: {vda: {pool: store, size: 8MiB}}")
            + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB"),
    );
    lab.converge();
    let (disk, uuid) = (kvm.disk("vm", "vda"), kvm.virsh("domuuid vm"));
    let backup = disk.with_extension("qcow2.bak");
    std::fs::copy(&disk, &backup).unwrap();
    kvm.virsh_with(
        "define",
        &kvm.virsh("dumpxml vm").replace("<name>vm<", "<name>copy<").replace(&format!("<uuid>{uuid}</uuid>"), ""),
    );
    kvm.virsh("vol-delete --pool store data");

    lab.declare("");
    lab.plan().exits(1).omits("copy").says("its ownership mark, which is all that is left");
    lab.policy("destroy: [LibvirtDomain/vm, LibvirtVolume/data, LibvirtPool/store]");
    lab.apply().exits(2).says("the domain copy still uses");
    assert!(disk.exists());
    kvm.virsh("undefine copy; vol-create-as store data 1M");
    lab.apply().exits(2).says("the pool still holds").says("data").says(".bak");
    assert!(!disk.exists() && backup.exists() && kvm.file("store/data").exists());

    kvm.virsh("pool-destroy store; pool-undefine store; pool-define-as store dir --target /var/lib/libvirt/store");
    lab.apply_without_writes().exits(0).says("Nothing to do");
}

#[test]
#[ignore = "needs libvirt"]
fn a_renamed_guest_is_the_same_domain() {
    let lab = lab();
    let spec = "disks: {vda: {pool: store, size: 8MiB}}, nics: {net0: {network: lan, address: 198.51.100.9/24}}, dns: {zone: kvm.test}";
    let host = pool() + &network("") + &crate::support::zone("kvm.test", "");
    lab.declare(host.clone() + &stopped("old", spec));
    lab.converge();
    let identity = || lab.kvm().virsh("list --all --uuid; domiflist old");
    let before = identity();

    lab.declare(host.clone() + &stopped("new", spec));
    lab.apply_without_writes().exits(1).says("lifecycle.renamedFrom: old");
    lab.declare(host.clone() + &stopped("new", &format!("{spec}, lifecycle: {{renamedFrom: old}}")));
    lab.converge().says("renamed from LibvirtDomain/old");
    lab.declare(host.clone() + &stopped("new", spec));
    lab.plan().exits(0);
    assert_eq!(identity(), before);
    assert_eq!([lab.dns.dig("old.kvm.test", "A").len(), lab.dns.dig("new.kvm.test", "A").len()], [0, 1]);

    lab.declare(&host);
    lab.apply_without_writes().exits(1).says("LibvirtDomain/new");
    lab.policy("destroy: [LibvirtDomain/new]");
    lab.converge();
    assert_eq!(lab.kvm().virsh("list --all; vol-list store"), "");
}

#[test]
#[ignore = "needs libvirt"]
fn pools_stay_where_the_host_permits_and_existing_pools_and_networks_are_only_used() {
    let lab = lab();
    let kvm = lab.kvm();
    let elsewhere = lab.root.path().join("elsewhere");
    lab.declare(manifest("LibvirtPool", "store", &format!("path: {}", elsewhere.display())));
    lab.apply_without_writes().exits(2).says("`allowPaths`");

    lab.declare(
        manifest("LibvirtPool", "store", "existing: true")
            + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB"),
    );
    lab.apply_without_writes().exits(2).says("the host has no pool named store");
    kvm.virsh(&format!("pool-define-as store dir --target {}", elsewhere.display()));
    lab.apply_without_writes().exits(2).says("virsh pool-start store");
    kvm.virsh("pool-start store --build");
    lab.apply_without_writes().exits(2).says("`allowPaths`");
    lab.configure(|config| config["providers"]["kvm"]["allowPaths"] = json!([elsewhere]));
    lab.converge();
    assert!(elsewhere.join("data").exists());

    kvm.virsh_with("net-define", "<network><name>default</name></network>");
    let theirs = kvm.virsh("net-dumpxml default");
    lab.write(
        "vm.yaml",
        manifest("LibvirtNetwork", "default", "existing: true") + &stopped("vm", "nics: {net0: {network: default}}"),
    );
    lab.converge();
    has(&kvm.virsh("domiflist vm"), &["default"]);
    assert_eq!(kvm.virsh("net-dumpxml default"), theirs);

    lab.declare("");
    lab.policy("destroy: [LibvirtVolume/data]");
    lab.converge();
    assert_eq!([kvm.info("pool-info store", "Autostart"), kvm.virsh("vol-list store")], ["no", ""]);
    assert_eq!(kvm.records(), [""; 0]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_mark_that_has_outlived_its_pool_is_an_orphan_until_it_is_listed() {
    let lab = lab();
    for verb in ["destroy", "release"] {
        lab.policy("");
        lab.declare(pool());
        lab.converge();
        lab.kvm().virsh("pool-destroy store; pool-undefine store");
        lab.plan().exits(1).says("+ LibvirtPool/store");
        lab.declare("");
        lab.apply_without_writes().exits(1).says("LibvirtPool/store").says("the pool itself is gone");
        lab.policy(&format!("{verb}: [LibvirtPool/store]"));
        lab.converge().says("remove the ownership mark");
        assert_eq!(lab.kvm().records(), [""; 0]);
    }
    lab.policy("");
    lab.declare(pool());
    lab.converge();
    lab.kvm().virsh("pool-destroy store; pool-undefine store");
    lab.declare(manifest("LibvirtPool", "store", "name: other, path: /var/lib/libvirt/other"));
    lab.apply().exits(1).says("1 created").says("LibvirtPool/store@store");
}

#[test]
#[ignore = "needs libvirt"]
fn an_adopted_guest_gets_no_seed_beside_the_one_that_it_came_with() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(pool());
    lab.converge();
    kvm.virsh("vol-create-as store init.iso 366K; vol-create-as store installer.iso 64M");
    let cdrom = |file: &str, slot: &str| {
        format!(
            "<disk device='cdrom'><source file='/var/lib/libvirt/store/{file}'/><target dev='{slot}' bus='sata'/></disk>"
        )
    };
    let devices = cdrom("init.iso", "sda") + &cdrom("installer.iso", "sdb");
    let os = "<os><type machine='q35'>hvm</type></os>";
    kvm.virsh_with(
        "define",
        &format!("<domain type='qemu'><name>vm</name><memory>65536</memory>{os}<devices>{devices}</devices></domain>"),
    );
    lab.declare(pool() + &stopped("vm", "cloudInit: {pool: store, user: first}, lifecycle: {adopt: true}"));
    lab.converge();

    lab.edit("main.yaml", "first", "second");
    lab.apply_without_writes().exits(1).says("init.iso in sda may be its earlier cloud-init seed");
    kvm.virsh("detach-disk vm sda --config");
    lab.converge();
    assert!(kvm.seed("vm", "user-data").contains("second"));
}
