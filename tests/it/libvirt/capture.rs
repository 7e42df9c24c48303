//! `capture` with the fields that do not print as the spec takes them.

use super::{lab, network, pool, stopped};
use crate::support::manifest;

const RANGE: &str = "dhcpRange: {start: 198.51.100.100, end: 198.51.100.150}";
const DELETE_RANGE: &str = "net-update --live --config lan delete ip-dhcp-range";
const RANGE_XML: &str = "<range start='198.51.100.100' end='198.51.100.150'/>";

#[test]
#[ignore = "needs libvirt"]
fn what_cannot_be_expressed_is_named_and_left() {
    let lab = lab();
    let volume = |name| manifest("LibvirtVolume", name, "pool: store, size: 1MiB");
    let reservation = "reservations: {db: {mac: '52:54:00:00:00:01', address: 198.51.100.10}}";
    let manifests = network(&format!("{RANGE}, {reservation}"))
        + &pool()
        + &volume("one")
        + &volume("two")
        + &stopped("db", "disks: {vda: {ref: one}}");
    lab.declare(&manifests);
    lab.converge();
    let kvm = lab.kvm();
    kvm.virsh_with(DELETE_RANGE, RANGE_XML);
    kvm.virsh_with("net-update --live --config lan add ip-dhcp-range", &RANGE_XML.replace("150", "160"));
    kvm.virsh_with(
        "net-update --live --config lan modify ip-dhcp-host",
        "<host mac='52:54:00:00:00:01' name='db' ip='198.51.100.11'/>",
    );
    let xml = kvm.virsh("dumpxml db").replace("volume='one", "volume='two").replace("store/one", "store/two");
    kvm.virsh_with("define", &xml);
    lab.run(&["capture", "--write"])
        .exits(1)
        .says("not kept LibvirtNetwork/lan dhcpRange")
        .says("not kept LibvirtNetwork/lan reservations.db")
        .says("not kept LibvirtDomain/db disks.vda.ref");
    assert_eq!(std::fs::read_to_string(lab.dir().join("main.yaml")).unwrap(), manifests);
}

#[test]
#[ignore = "needs libvirt"]
fn a_range_that_was_removed_leaves_no_difference() {
    let lab = lab();
    lab.declare(network(RANGE));
    lab.converge();
    lab.kvm().virsh_with(DELETE_RANGE, RANGE_XML);
    lab.run(&["capture", "--write"]).exits(0);
    lab.plan().exits(0);
}
