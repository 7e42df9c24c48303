//! Guests that really boot.

use super::{bootable, domain, has, image, image_path, lab, lacks, network, pool, sha256};
use crate::support::dns::Backend;
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::libvirt::guest_image;
use crate::support::table::{self, row};
use crate::support::{eventually, manifest, until, zone};
use serde_json::json;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const BOOT_DISK: &str = "vda: {pool: store, base: base}";

/// The tiny guest. It misbehaves as its user data tells it to.
fn guest(name: &str, user_data: &str, more: &str) -> String {
    domain(name, &format!("memory: 192MiB, disks: {{{BOOT_DISK}}}, cloudInit: {{userData: '{user_data}'}}, {more}"))
}

#[track_caller]
fn publishes_lease(lab: &Lab, network: &str, name: &str) -> String {
    let address = lab.kvm().lease(network, name).expect("the guest read its name from the seed");
    assert_eq!(lab.dns.dig(&format!("{name}.kvm.test"), "A"), [format!("3600 A {address}")]);
    address
}

#[test]
#[ignore = "needs libvirt and PowerDNS"]
fn the_example_boots_is_served_by_powerdns_follows_a_new_lease_and_is_torn_down() {
    let lab = Lab::start(Backend::SQLITE, &[]).with_libvirt(&[]);
    let kvm = lab.kvm();
    let file = guest_image("tiny-guest");
    let (bytes, fetches) = (std::fs::read(&file).unwrap(), Arc::new(AtomicUsize::new(0)));
    let counter = fetches.clone();
    let mirror = Server::start(false, move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        Some(respond(200, bytes.clone()))
    });
    lab.copy("example-repo/libvirt");
    lab.edit("host.yaml", "https://images.example.com", &mirror.url);
    lab.edit("host.yaml", &"ba5e".repeat(16), &sha256(&file));
    lab.edit("cluster.yaml", "type: kvm", "type: qemu");
    lab.edit("cluster.yaml", "memory: 2GiB", "memory: 192MiB");
    lab.edit("cluster.yaml", "memory: 4GiB", "memory: 256MiB");
    lab.edit("cluster.yaml", "cores: 2", "cores: 1");

    lab.converge();
    assert_eq!(fetches.load(Ordering::Relaxed), 1);
    assert_eq!(kvm.list("list --name"), ["k8s-cp-1", "k8s-worker-1"]);
    has(&kvm.seed("k8s-worker-1", "user-data"), &["hostname: k8s-worker-1", "ROLE=worker"]);
    let first = publishes_lease(&lab, "k8s-net", "k8s-cp-1");
    publishes_lease(&lab, "k8s-net", "k8s-worker-1");

    // A reservation goes into the running network, and the guest takes it at its next start.
    let mac = kvm.virsh("domiflist k8s-cp-1").split_whitespace().last().unwrap().to_owned();
    let reserved = if first == "198.51.100.2" { "198.51.100.3" } else { "198.51.100.2" };
    lab.edit(
        "host.yaml",
        "dhcp: true",
        &format!("dhcp: true\n  reservations: {{k8s-cp-1: {{mac: '{mac}', address: {reserved}}}}}"),
    );
    lab.converge().omits("restart");
    kvm.virsh("destroy k8s-cp-1; start k8s-cp-1");
    until("the reserved address", || kvm.lease("k8s-net", "k8s-cp-1").as_deref() == Some(reserved));
    lab.converge().says("DnsRecord/k8s-cp-1.kvm.test/A");
    assert_eq!(publishes_lease(&lab, "k8s-net", "k8s-cp-1"), reserved);

    lab.write("cluster.yaml", "");
    lab.apply_without_writes()
        .exits(1)
        .says("it keeps running")
        .says("its 10 GiB disk vda")
        .says("its cloud-init seed");
    publishes_lease(&lab, "k8s-net", "k8s-worker-1");
    lab.edit("trueup.yaml", "destroy: []", "destroy: [LibvirtDomain/k8s-cp-1, LibvirtDomain/k8s-worker-1]");
    lab.converge();
    assert_eq!([kvm.ending("k8s-cp-1"), kvm.ending("k8s-worker-1")], ["shutdown"; 2]);
    assert_eq!(kvm.virsh("list --all"), "");
    assert!(matches!(&kvm.list("vol-list k8s")[..], [base] if base.starts_with("base-image-")));
    assert_eq!(lab.dns.dig("k8s-cp-1.kvm.test", "A"), [""; 0]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_running_guest_takes_what_libvirt_can_change_live_and_is_never_restarted() {
    let lab = lab();
    let kvm = lab.kvm();
    let [one, two] = ["one", "two"].map(|name| {
        let file = image_path(&lab, &format!("{name}.iso"));
        std::fs::write(&file, name.repeat(2048)).unwrap();
        image(name, &file, "")
    });
    let other = manifest("LibvirtNetwork", "other", "mode: isolated");
    let host = bootable(&lab, "tiny-guest") + &network("") + &other + &one + &two;
    let vm = |disks: &str, more: &str| {
        host.clone()
            + &domain(
                "vm",
                &format!(
                    "memory: 192MiB, cpu: {{mode: host-model}}, disks: {{{disks}}}, cloudInit: {{userData: first}}, {more}"
                ),
            )
    };
    let on_lan = "cdroms: {sdb: {ref: one}}, nics: {net0: {network: lan, waitForLease: true}}";
    let live = |lab: &Lab| lab.kvm().virsh("dumpxml vm");
    let grown = "vda: {pool: store, base: base, size: 1GiB}";
    let rows = vec![
        row("it boots on q35 and reads its seed", vm(BOOT_DISK, on_lan), |lab| {
            has(&live(lab), &["pc-q35-"]);
            assert!(lab.kvm().lease("lan", "vm").is_some());
        }),
        row("its disk grows in place", vm(grown, on_lan), |lab| {
            assert_eq!(lab.kvm().info("domblkinfo vm vda", "Capacity"), "1073741824");
        }),
        row(
            "devices are plugged in",
            vm(
                &format!("{grown}, vdb: {{pool: store, size: 1MiB}}, sda: {{pool: store, size: 1MiB}}"),
                "description: live, cdroms: {sdb: {ref: one}, sdc: {ref: one}}, nics: {net0: {network: lan}, net1: {network: lan}}",
            ),
            |lab| has(&live(lab), &["dev='vdb'", "dev='sda'", "dev='sdc'", "ua-net1", "<description>live<"]),
        ),
        row(
            "a NIC moves to another network, the CD is changed and disks are destroyed",
            vm(
                grown,
                "cdroms: {sdb: {ref: two}, sdc: {ref: one}}, nics: {net0: {network: lan}, net1: {network: other}}",
            ),
            |lab| {
                has(&live(lab), &["network='other'", "/two-"]);
                lacks(&(live(lab) + &lab.kvm().virsh("vol-list store")), &["vm-vdb", "vm-sda", "<description"]);
            },
        )
        .with_policy("destroy: [LibvirtDomain/vm/disks/vdb, LibvirtDomain/vm/disks/sda]"),
        row("devices are pulled out", vm(grown, on_lan), |lab| lacks(&live(lab), &["ua-net1", "dev='sdc'"])),
    ];
    table::run(&lab, rows);
    let identity =
        || [kvm.virsh("domuuid vm"), kvm.virsh("domiflist --inactive vm"), kvm.disk("vm", "vda").display().to_string()];
    let before = identity();

    lab.edit("main.yaml", "size: 1GiB", "size: 512MiB");
    lab.apply_without_writes().exits(2).says("has 1 GiB and cannot shrink to 512 MiB");
    lab.edit("main.yaml", "size: 512MiB", "size: 1GiB");

    lab.edit("main.yaml", "userData: first", "userData: second");
    lab.converge().says("the guest is not restarted").says("cloudInit.instanceId");
    assert_eq!(kvm.seed("vm", "user-data"), "second");

    lab.edit("main.yaml", "memory: 192MiB", "memory: 256MiB");
    lab.edit("main.yaml", "dhcp: true", "dhcp: true, domain: lan.test");
    lab.apply().exits(1).says("192 MiB -> 256 MiB").says("stop the guests on the network");
    lab.apply_without_writes().exits(1).says("restart");
    assert_eq!([kvm.virsh("domid vm"), kvm.info("dominfo vm", "Max memory")], ["1", "196608 KiB"]);
    lacks(&kvm.virsh("net-dumpxml lan"), &["lan.test"]);

    lab.edit("main.yaml", "memory:", "power: stopped, memory:");
    lab.apply();
    assert_eq!(kvm.ending("vm"), "shutdown");
    lab.edit("main.yaml", "power: stopped", "power: running");
    lab.converge();
    has(&kvm.virsh("net-dumpxml lan"), &["lan.test"]);
    assert_eq!(kvm.info("dominfo vm", "Max memory"), "262144 KiB");
    assert_eq!(identity(), before);
}

#[test]
#[ignore = "needs libvirt"]
fn a_guest_without_a_lease_holds_back_only_its_own_records_and_a_late_agent_is_waited_for() {
    let lab = lab();
    let kvm = lab.kvm();
    let published = "dns: {zone: kvm.test}, nics: {net0: {network: lan}}";
    let with_agent = "dns: {zone: kvm.test}, agent: {enabled: true}, nics: {net0: {network: dark, waitForLease: true}}, lifecycle: {stopOnDestroy: true}";
    let host = bootable(&lab, "tiny-guest")
        + &network("")
        + &manifest("LibvirtNetwork", "dark", "mode: isolated")
        + &zone("kvm.test", "");
    lab.declare(host.clone() + &guest("asked", "take-no-lease", with_agent));
    lab.converge();
    assert_eq!(lab.dns.dig("asked.kvm.test", "A"), ["3600 A 203.0.113.7"]);

    lab.policy("destroy: [LibvirtDomain/asked]");
    lab.declare(
        host.clone() + &guest("good", "", published) + &guest("mute", "take-no-lease ignore-power-button", published),
    );
    lab.configure(|config| config["providers"]["kvm"]["leaseTimeout"] = json!("1s"));
    lab.apply().exits(1);
    assert_eq!(kvm.ending("asked"), "destroyed");
    eventually("a lease", || kvm.lease("lan", "good"));
    lab.apply().exits(1).says("the address of LibvirtDomain/mute is not known: it has not taken a DHCP lease");
    publishes_lease(&lab, "lan", "good");
    assert_eq!(lab.dns.dig("mute.kvm.test", "A"), [""; 0]);

    lab.policy("destroy: [LibvirtDomain/mute]");
    lab.declare(host + &guest("good", "", published));
    lab.configure(|config| config["providers"]["kvm"]["shutdownTimeout"] = json!("1s"));
    lab.apply().exits(2).says("has ignored the power button for 1s");
    assert_eq!(kvm.virsh("domstate mute"), "running");
    assert!(kvm.disk("mute", "vda").exists());
}

#[test]
#[ignore = "needs libvirt"]
fn a_shutdown_is_asked_for_until_a_guest_that_is_still_booting_hears_it() {
    let lab = lab();
    let host = bootable(&lab, "tiny-guest");
    lab.declare(host.clone() + &guest("vm", "", "machine: pc"));
    lab.converge();
    // Undefined, it would vanish as it stops and leave its volumes behind.
    lab.kvm().virsh("undefine vm");
    lab.declare(host);
    lab.policy("destroy: [LibvirtDomain/vm]");
    lab.converge();
    assert_eq!(lab.kvm().ending("vm"), "shutdown");
    lacks(&lab.kvm().virsh("list --all; vol-list store"), &["vm"]);
}

#[test]
#[ignore = "needs libvirt"]
fn what_libvirt_adds_to_a_uefi_guest_is_no_drift_and_goes_with_it() {
    let lab = lab();
    let spec = "bios: ovmf, memory: 128MiB, graphics: vnc, lifecycle: {stopOnDestroy: true}";
    lab.declare(manifest("LibvirtDomain", "vm", spec));
    lab.apply().exits(2).says("enable KVM on the host, or set `type: qemu`");
    lab.declare(domain("vm", spec));
    lab.converge();
    lab.declare(pool() + &domain("vm", &format!("{spec}, disks: {{sda: {{pool: store, size: 1MiB}}}}")));
    lab.converge();
    has(&lab.kvm().virsh("dumpxml vm"), &["dev='sda'", "virtio-scsi"]);
    let variables = lab.kvm().file("qemu/nvram/vm_VARS.fd");
    assert!(variables.exists());
    lab.kvm().virsh("destroy vm");
    lab.plan().exits(0);
    lab.declare(pool());
    lab.policy("destroy: [LibvirtDomain/vm]");
    lab.converge();
    assert!(!variables.exists());
}

#[test]
#[ignore = "needs libvirt"]
fn a_domain_and_a_network_that_fail_to_start_are_resumed_and_not_in_conflict() {
    let lab = lab();
    // libvirt tells neither that the subnet is in use nor that the interface is no bridge.
    for line in
        ["link add wire type veth peer name taken", "address add 198.51.100.1/24 dev taken", "link set taken up"]
    {
        super::on_host(&lab, &format!("ip {line}"));
    }
    lab.declare(network("") + &domain("vm", "memory: 64MiB, nics: {net0: {bridge: wire}}"));
    for _ in 0..2 {
        lab.apply().exits(2).says("LibvirtNetwork/lan").says("could not start").says("bridge wire").omits("adopt");
    }
    let uuids = lab.kvm().virsh("domuuid vm; net-uuid lan");
    super::on_host(&lab, "ip link delete wire");
    super::on_host(&lab, "ip link add wire type bridge");
    lab.converge();
    assert_eq!(lab.kvm().virsh("domuuid vm; net-uuid lan"), uuids);
    assert_eq!([lab.kvm().virsh("domstate vm"), lab.kvm().info("net-info lan", "Active")], ["running", "yes"]);
}
