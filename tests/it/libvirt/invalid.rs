//! Manifests that are refused before any host is asked.

use super::{domain, network, pool};
use crate::support::lab::Project;
use crate::support::manifest;

#[test]
fn each_fault_is_reported_with_its_cause() {
    let vm = |spec: &str| domain("vm", spec);
    let lan = |spec: &str| manifest("LibvirtNetwork", "other", spec);
    let volume = |spec: &str| manifest("LibvirtVolume", "image", &format!("pool: store, {spec}"));
    let checksum = "ab".repeat(32);
    let disk = "disks: {vda: {pool: store, size: 1GiB}}";
    let project = Project::new();
    for (faulty, message) in [
        (manifest("LibvirtPool", "other", ""), "has no `path`"),
        (manifest("LibvirtPool", "other", "path: /var/lib/libvirt/../../etc"), "use no `..`"),
        (
            manifest("LibvirtPool", "other", "path: /var/lib/libvirt/store/"),
            "the folder /var/lib/libvirt/store is declared twice",
        ),
        (manifest("LibvirtPool", "other", "existing: true, autostart: true"), "never changed"),
        (manifest("LibvirtPool", "a/b", "path: /var/lib/libvirt/b"), "cannot be a name in libvirt"),
        (volume(""), "neither `source` nor `size`"),
        (volume("name: ../x, size: 1GiB"), "cannot be a name in libvirt"),
        (volume("source: {url: 'https://images.example.test/a'}"), "needs one checksum"),
        (volume("source: {url: 'https://images.example.test/a', sha256: abc}"), "64 hex digits"),
        (volume(&format!("source: {{url: 'file:///etc/shadow', sha256: {checksum}}}")), "not an HTTP or HTTPS URL"),
        (lan("existing: true, dhcp: true"), "never changed, so it takes no `dhcp`"),
        (lan("dhcp: true"), "has no `cidr`"),
        (lan("cidr: 198.51.100.0/24"), "the subnet 198.51.100.0/24 is declared twice"),
        (lan("cidr: '2001:db8::/64'"), "put it under `cidr6`"),
        (lan("cidr: 203.0.113.0/31"), "at least four addresses"),
        (lan("mode: bridge"), "names no `bridge`"),
        (lan("mode: bridge, bridge: br0, dhcp: true"), "takes no `dhcp`"),
        (lan("cidr: 203.0.113.0/24, dhcpRange: {start: 203.0.113.9, end: 203.0.113.5}"), "ends before it starts"),
        (
            lan("cidr: 203.0.113.0/24, reservations: {a: {mac: '02:00:5E:10:00:01', address: 203.0.113.1}}"),
            "other than the host's",
        ),
        (vm("disks: {vda: {pool: stroe, size: 1GiB}}"), "did you mean `store`?"),
        (vm("disks: {vda: {pool: store}}"), "a `size` or a `base`"),
        (vm("disks: {vdz: {pool: store, size: 1GiB}}"), "vdz is for the cloud-init seed"),
        (vm("disks: {vda: {ref: data, size: 1GiB}}"), "`size` cannot stand beside `ref`"),
        (vm("disks: {vda: {ref: data}, vdb: {pool: store, base: data}}"), "is a writable disk, and is used twice"),
        (vm("disks: {sda: {pool: store, size: 1GiB}}, cdroms: {sda: {ref: data}}"), "the slot sda is a disk's"),
        (vm("nics: {net0: {}}"), "neither a `network` nor a `bridge`"),
        (vm("nics: {net0: {bridge: br0, waitForLease: true}}"), "would wait for ever"),
        (vm("bootOrder: [vda]"), "no device `vda`"),
        (vm("cloudInit: {user: a}"), "no pool is named for the cloud-init seed"),
        (vm(&format!("{disk}, cloudInit: {{user: a, userData: b}}")), "`user` cannot stand beside `userData`"),
        (vm("description: \"a\\u0001\""), "cannot store the character"),
        (vm("description: {secret: node-password}"), "a secret cannot be used here"),
        (
            manifest("LibvirtNetwork", "far", "provider: b, mode: isolated")
                + &vm("provider: a, nics: {net0: {network: far}}"),
            "this resource is on provider `b`, but is needed on provider `a`",
        ),
    ] {
        project
            .declare(pool() + &network("") + &manifest("LibvirtVolume", "data", "pool: store, size: 1GiB") + &faulty);
        project.run(&["validate"]).exits(2).says(message).says("main.yaml:");
    }
}
