//! Compressed images, shared disks, and hardware beyond the usual.

use super::{blank_image, domain, has, lab, pool, sha256, stopped};
use crate::support::http::{Server, respond};
use crate::support::{manifest, packed};
use serde_json::json;
use sha2::{Digest, Sha256};

#[test]
#[ignore = "needs libvirt, gzip, bzip2, xz and zstd"]
fn a_compressed_image_arrives_as_it_was_before_it_was_packed() {
    let lab = lab();
    let original = blank_image(&lab, "good.qcow2", &["8M"]);
    let image = std::fs::read(&original).unwrap();
    let served = image.clone();
    let mirror = Server::start(false, move |request| {
        Some(respond(200, packed(&served, request.uri().path().rsplit('.').next().unwrap())))
    });
    let endings = ["gz", "bz2", "xz", "zst"];
    let volume = |ending: &str| {
        let sum = hex::encode(Sha256::digest(packed(&image, ending)));
        let source = format!("{{url: '{}/image.qcow2.{ending}', sha256: '{sum}'}}", mirror.url);
        manifest("LibvirtVolume", ending, &format!("pool: store, source: {source}"))
    };
    lab.declare(pool() + &endings.map(volume).concat());
    lab.converge();
    let names = lab.kvm().list("vol-list store");
    assert_eq!(names.len(), 4);
    for name in names {
        assert_eq!(sha256(&lab.kvm().file(&format!("/var/lib/libvirt/store/{name}"))), sha256(&original));
    }
}

#[test]
#[ignore = "needs libvirt"]
fn two_running_guests_share_a_raw_volume_only_if_both_say_so() {
    let lab = lab();
    let volume = |format: &str| {
        pool() + &manifest("LibvirtVolume", "quorum", &format!("pool: store, size: 1MiB, format: {format}"))
    };
    let guest = |name: &str, shares: bool| {
        domain(name, &format!("memory: 32MiB, disks: {{sda: {{ref: quorum, cache: none, shareable: {shares}}}}}"))
    };
    lab.declare(volume("raw") + &guest("a", true) + &guest("b", false));
    lab.plan().exits(2).says("is used twice");
    lab.declare(volume("raw") + &guest("a", true) + &stopped("b", "disks: {vda: {pool: store, base: quorum}}"));
    lab.plan().exits(2).says("is used twice");
    lab.declare(volume("qcow2") + &guest("a", true) + &guest("b", true));
    lab.plan().exits(2).says("corrupt");
    lab.declare(volume("raw") + &guest("a", true));
    lab.converge();
    lab.declare(volume("raw") + &guest("a", true) + &guest("b", true));
    lab.converge();
    assert_eq!(lab.kvm().list("list --name"), ["a", "b"]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_guest_runs_with_them_and_a_change_waits_for_its_restart() {
    let lab = lab();
    let disks = "disks: {hda: {pool: store, size: 1MiB, wwn: '0x5000c500a1b2c3d4'}, sda: {pool: store, size: 1MiB, bus: sata, cache: unsafe}}";
    let cpu = "cpu: {cores: 2, topology: {sockets: 2, cores: 2}}";
    lab.declare(
        pool()
            + &domain("vm", &format!("machine: pc, memory: 64MiB, maxMemory: 128MiB, video: virtio, {cpu}, {disks}")),
    );
    lab.converge();
    has(&lab.kvm().virsh("dumpxml vm"), &["current='2'>4</vcpu>", "sockets='2'", "bus='ide'", ">131072</memory>"]);
    lab.edit("main.yaml", "cache: unsafe", "cache: writeback");
    lab.edit("main.yaml", "maxMemory: 128MiB", "maxMemory: 256MiB");
    lab.apply().exits(1).says("restart");
    has(
        &lab.kvm().virsh("dumpxml --inactive vm"),
        &["cache='writeback'", ">262144</memory>", ">65536</currentMemory>"],
    );
    lab.kvm().virsh("destroy vm; start vm");
    lab.converge();
}

#[test]
#[ignore = "needs libvirt"]
fn what_libvirt_would_refuse_is_refused_at_its_line() {
    let lab = lab();
    let disk = |slot: &str, more: &str| format!("disks: {{{slot}: {{pool: store, size: 1MiB, {more}}}}}");
    for (keys, message) in [
        ("cpu: {cores: 5, topology: {sockets: 2, cores: 2}}".into(), "more than the 4 of `topology`"),
        ("cpu: {maxCores: 3, topology: {sockets: 2}}".into(), "`topology` makes 2 processors"),
        ("memory: 2GiB, maxMemory: 1GiB".into(), "more than this"),
        ("pciDevices: ['03:00.0']".into(), "add `rawDevices` to `allow`"),
        ("nics: {net0: {bridge: br0, portGroup: one}}".into(), "only a network has port groups"),
        (disk("vda", "bus: sata"), "always on virtio"),
        (disk("vda", "wwn: '0x5000c500a1b2c3d4'"), "no world-wide name"),
        (disk("vda", "io: native"), "`cache: none`"),
        (disk("vda", "shareable: true"), "destroyed with it"),
        (disk("hda", ""), "q35 does not have"),
    ] {
        lab.declare(pool() + &stopped("vm", &keys));
        lab.apply_without_writes().exits(2).says(message).says("main.yaml:");
    }
}

#[test]
#[ignore = "needs libvirt and swtpm"]
fn import_takes_them_lists_the_rest_and_adoption_changes_nothing() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.configure(|config| config["providers"]["kvm"]["allow"] = json!(["rawDevices"]));
    kvm.virsh("pool-define-as theirs dir --target /var/lib/libvirt/theirs; pool-build theirs; pool-start theirs; vol-create-as theirs disk 1M");
    kvm.virsh_with(
        "define",
        "<domain type='qemu'><name>tuned</name><memory>262144</memory><currentMemory>131072</currentMemory>
         <vcpu current='2'>4</vcpu><os><type machine='pc'>hvm</type></os><cpu><topology sockets='2' cores='1' threads='2'/></cpu>
         <devices>
           <disk type='file'><driver name='qemu' type='raw' cache='none' io='native'/><source file='/var/lib/libvirt/theirs/disk'/>
             <target dev='hda' bus='ide'/><serial>one</serial><iotune><total_iops_sec>9</total_iops_sec></iotune></disk>
           <interface type='bridge'><source bridge='br0'/><model type='virtio'/><mtu size='9000'/></interface>
           <video><model type='qxl'/></video><tpm><backend type='emulator' version='2.0'/></tpm><vsock/>
           <hostdev type='pci' mode='subsystem'><source><address bus='3' slot='0' function='1'/></source></hostdev>
         </devices></domain>",
    );
    let imported = lab.run(&["import", "--name", "tuned"]).exits(0);
    let taken = [
        "maxMemory: 256MiB",
        "maxCores: 4",
        "threads: 2",
        "hda:",
        "io: native",
        "serial: one",
        "mtu: 9000",
        "qxl",
        "v2.0",
        "0000:03:00.1",
    ];
    has(&std::fs::read_to_string(lab.dir().join("kvm/tuned.yaml")).unwrap(), &taken);
    has(&imported.all(), &["<iotune> of hda", "<vsock>"]);
    let without_mark = || {
        regex::Regex::new(r"(?s)\s*<metadata>.*</metadata>")
            .unwrap()
            .replace(&kvm.virsh("dumpxml tuned"), "")
            .into_owned()
    };
    let before = without_mark();
    lab.converge();
    assert_eq!(without_mark(), before);
}
