//! The table of transitions, for what needs no running guest.

use super::{KEY, blank_image, has, image, image_path, lab, lacks, network, pool, sha256, stopped};
use crate::support::lab::Lab;
use crate::support::manifest;
use crate::support::table::{self, row};

fn capacity(lab: &Lab, volume: &str) -> String {
    lab.kvm().info(&format!("vol-info --bytes --pool store {volume}"), "Capacity")
}

#[test]
#[ignore = "needs libvirt"]
fn pools_and_volumes() {
    let lab = lab();
    let file = blank_image(&lab, "a.qcow2", &["8M"]);
    let data = |more: &str| pool() + &manifest("LibvirtVolume", "data", &format!("pool: store, {more}"));
    let autostart = |lab: &Lab| lab.kvm().info("pool-info store", "Autostart");
    let rows = vec![
        row("a pool", manifest("LibvirtPool", "store", "path: /var/lib/libvirt//store/, autostart: false"), |lab| {
            assert_eq!([lab.kvm().info("pool-info store", "State"), autostart(lab)], ["running", "no"]);
            assert!(lab.kvm().file("store").is_dir());
        }),
        row("autostart returns to its default", pool(), |lab| assert_eq!(autostart(lab), "yes")),
        row("a size that libvirt rounds up is no drift", data("size: 1000001B"), |lab| {
            assert_eq!(capacity(lab, "data"), "1000448 bytes")
        }),
        row("it grows", data("size: 1GiB"), |lab| assert_eq!(capacity(lab, "data"), "1073741824 bytes")),
        row(
            "an image, grown after its upload",
            pool() + &image("base", &file, "name: base.qcow2, size: 16MiB"),
            |lab| {
                assert_eq!(lab.kvm().list("vol-list store"), ["base.qcow2"]);
                assert_eq!(capacity(lab, "base.qcow2"), "16777216 bytes");
            },
        )
        .with_policy("destroy: [LibvirtVolume/data]"),
        row("a raw volume", data("format: raw, size: 3MiB"), |lab| {
            assert_eq!(lab.kvm().file("store/data").metadata().unwrap().len(), 3 << 20);
        })
        .with_policy("destroy: [LibvirtVolume/base]"),
        row("nothing", String::new(), |lab| {
            assert_eq!(lab.kvm().virsh("pool-list --all"), "");
            assert_eq!(lab.kvm().records(), [""; 0]);
            assert!(!lab.kvm().file("store").exists());
        })
        .with_policy("destroy: [LibvirtPool/store, LibvirtVolume/data@store/data+1]"),
    ];
    table::run(&lab, rows);
}

#[test]
#[ignore = "needs libvirt"]
fn networks() {
    let lab = lab();
    let lan = |spec: &str| manifest("LibvirtNetwork", "lan", spec);
    let shows = |present: &'static [&'static str], absent: &'static [&'static str]| {
        move |lab: &Lab| {
            for xml in [lab.kvm().virsh("net-dumpxml lan"), lab.kvm().virsh("net-dumpxml --inactive lan")] {
                has(&xml, present);
                lacks(&xml, absent);
            }
            assert_eq!(lab.kvm().info("net-info lan", "Active"), "yes");
        }
    };
    let rows = vec![
        row(
            "NAT with DHCP",
            network(""),
            shows(
                &["mode='nat'", "address='198.51.100.1' prefix='24'", "start='198.51.100.2' end='198.51.100.254'"],
                &[],
            ),
        ),
        row(
            "a range and a reservation",
            network(
                "dhcpRange: {start: 198.51.100.100, end: 198.51.100.150}, reservations: {db: {mac: '02:00:5E:10:00:AA', address: 198.51.100.9}}",
            ),
            shows(
                &["start='198.51.100.100' end='198.51.100.150'", "mac='02:00:5e:10:00:aa' name='db' ip='198.51.100.9'"],
                &[".254"],
            ),
        ),
        row(
            "the reservation moves and the range returns to its default",
            network("reservations: {db: {mac: '02:00:5E:10:00:AA', address: 198.51.100.10}}"),
            shows(&["end='198.51.100.254'", "ip='198.51.100.10'"], &["ip='198.51.100.9'"]),
        ),
        row(
            "routed, in another subnet, with IPv6 and a DNS domain",
            lan(
                "mode: route, cidr: 203.0.113.254/24, cidr6: '2001:db8:1::/64', dhcp: true, domain: Lan.Test, bridge: lan0",
            ),
            shows(
                &[
                    "mode='route'",
                    "start='203.0.113.1' end='203.0.113.253'",
                    "2001:db8:1::1",
                    "name='lan.test'",
                    "name='lan0'",
                ],
                &["198.51", "<host"],
            ),
        ),
        row(
            "isolated, with no DHCP",
            lan("mode: isolated, cidr: 203.0.113.0/24"),
            shows(&["203.0.113.1"], &["<forward", "<dhcp", "<domain", "2001"]),
        ),
        row("bridged", lan("mode: bridge, bridge: br0"), shows(&["mode='bridge'", "name='br0'"], &["<ip"])),
        row("NAT again", network(""), shows(&["mode='nat'", "name='virbr", "<range"], &["'br0'"])),
        row("nothing", String::new(), |lab| assert_eq!(lab.kvm().virsh("net-list --all"), ""))
            .with_policy("destroy: [LibvirtNetwork/lan]"),
    ];
    assert!(lab.kvm().inside(&["ip", "link", "add", "br0", "type", "bridge"]).status().unwrap().success());
    table::run(&lab, rows);
}

#[test]
#[ignore = "needs libvirt"]
fn domains() {
    let lab = lab();
    let (base, iso) = (blank_image(&lab, "a.qcow2", &["8M"]), image_path(&lab, "tools.iso"));
    std::fs::write(&iso, [0; 4096]).unwrap();
    let host = pool()
        + &network("")
        + &image("base", &base, "")
        + &image("tools", &iso, "")
        + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB");
    let vm = |more: &str| host.clone() + &stopped("vm", more);
    let xml = |lab: &Lab| lab.kvm().virsh("dumpxml vm");
    let shows = |present: &'static [&'static str], absent: &'static [&'static str]| {
        move |lab: &Lab| {
            has(&xml(lab), present);
            lacks(&xml(lab), absent);
        }
    };
    let defaults = || {
        shows(
            &["pc-q35-", ">1048576</memory>", ">1</vcpu>", ">qemu64<", "<serial type='pty'>", "<boot dev='hd'/>"],
            &["<description", "efi", "<graphics", "guest_agent", "type='virtio' port", "<boot order"],
        )
    };
    let vda = "vda: {pool: store, base: base, size: 1GiB}";
    let rows = vec![
        row("the defaults", vm(""), defaults()),
        row(
            "every setting",
            vm(r#"description: "a <b> & 'c'\n\té", memory: 500MB, cpu: {cores: 2, mode: host-model}, bios: ovmf, consoles: [virtio], graphics: vnc, agent: {enabled: true}, onBoot: true"#),
            |lab| {
                shows(&[">512000</memory>", ">2</vcpu>", "host-model", "firmware='efi'", "type='vnc'", "guest_agent", "type='virtio' port"], &["<serial"])(lab);
                assert_eq!(lab.kvm().virsh("desc vm"), "a <b> & 'c'\n\té");
                assert_eq!(lab.kvm().info("dominfo vm", "Autostart"), "enable");
            },
        ),
        row(
            "another machine and processor",
            vm("machine: pc, cpu: {type: Nehalem}, consoles: [virtio, serial], graphics: spice"),
            shows(&["pc-i440fx-", ">Nehalem<", "type='spice'", "<serial", "type='virtio' port"], &["pcie", "efi"]),
        ),
        row("one version of a machine", vm("machine: pc-q35-6.2"), shows(&["'pc-q35-6.2'"], &[])),
        row(
            "every device",
            vm(&format!(
                "disks: {{{vda}, vdb: {{ref: data}}, sda: {{pool: store, size: 2MiB, format: raw, discard: true}}}}, cdroms: {{sdb: {{ref: tools}}}},
                 nics: {{net0: {{network: lan}}, net1: {{bridge: br0, model: e1000, mac: '02:00:5E:10:00:01'}}}}, bootOrder: [sdb, vda]"
            )),
            |lab| {
                // By path, which AppArmor understands, and on a controller that cloud kernels drive.
                shows(&["model='virtio-scsi'", "discard='unmap'", "<source bridge='br0'/>", "e1000", "<boot order='2'/>"], &["type='volume'", "<boot dev"])(lab);
                let overlay = lab.kvm().disk("vm", "vda");
                has(&lab.kvm().virsh(&format!("vol-dumpxml --pool store {}", overlay.file_name().unwrap().display())), &["<backingStore>", "/base-"]);
                assert_eq!(lab.kvm().disk("vm", "vdb"), lab.kvm().file("store/data"));
                assert_eq!(sha256(&lab.kvm().disk("vm", "sdb")), sha256(&iso));
            },
        ),
        row(
            "removing a NIC shifts no other, and a disk goes only by name",
            vm(&format!("disks: {{{vda}}}, cdroms: {{sdb: {{ref: tools, bus: sata}}}}, nics: {{net1: {{network: lan}}}}")),
            |lab| {
                shows(&["02:00:5e:10:00:01", "<source network='lan'/>", "dev='sdb' bus='sata'"], &["br0", "e1000", "ua-net0", "'vdb'", "'sda'"])(lab);
                assert_eq!(lab.kvm().list("vol-list store").iter().filter(|name| name.starts_with("vm-")).count(), 1);
                assert!(lab.kvm().file("store/data").exists());
            },
        )
        .with_policy("destroy: [LibvirtDomain/vm/disks/sda, LibvirtDomain/vm/disks/vdb]"),
        row(
            "a seed from the shorthand",
            vm(&format!(
                "disks: {{{vda}}}, nics: {{net1: {{network: lan, address: 198.51.100.7/24, gateway: 198.51.100.1}}}}, hostname: 'no',
                 cloudInit: {{user: kube, password: {{secret: node-password}}, sshKeys: [{KEY}], nameservers: [192.0.2.53]}}"
            )),
            |lab| {
                has(&lab.kvm().seed("vm", "meta-data"), &["local-hostname: \"no\"", &lab.kvm().virsh("domuuid vm")]);
                has(&lab.kvm().seed("vm", "user-data"), &["#cloud-config\n", "kube", KEY, "\"password\""]);
                has(&lab.kvm().seed("vm", "network-config"), &["02:00:5e:10:00:01", "198.51.100.7/24", "192.0.2.53"]);
            },
        ),
        row("a shorter seed of whole files", vm(&format!("disks: {{{vda}}}, cloudInit: {{userData: u, metaData: m, networkConfig: n}}")), |lab| {
            assert_eq!(["user-data", "meta-data", "network-config"].map(|name| lab.kvm().seed("vm", name)), ["u", "m", "n"]);
            assert_eq!(lab.kvm().list("vol-list store").iter().filter(|name| name.contains("-seed")).count(), 1);
        }),
        row("the defaults again", vm(""), |lab| {
            defaults()(lab);
            lacks(&(xml(lab) + &lab.kvm().virsh("vol-list store")), &["<disk", "<interface", "vm-"]);
            assert_eq!(lab.kvm().info("dominfo vm", "Autostart"), "disable");
        })
        .with_policy("destroy: [LibvirtDomain/vm/disks/vda]"),
    ];
    table::run(&lab, rows);
}
