//! The network configuration that is made for a VM with its own `userData`.

use super::seed_file;
use crate::support::lab::Lab;
use crate::support::vm;
use serde_json::{Value, json};

fn guest(name: &str, cloud_init: &str, more: &str) -> String {
    let nic = "nics: {net0: {bridge: vmbr0, address: 192.0.2.5/24}}";
    let data = format!("cloudInit: {{storage: shared, userData: \"#cloud-config\\n{{}}\", {cloud_init}}}");
    vm(name, 201, &format!("name: db, {nic}, {data}, {more}"))
}

fn first_nic(lab: &Lab) -> Value {
    serde_json::from_str::<Value>(&seed_file(lab, "db", "network-config")).unwrap()["ethernets"]["eth0"].clone()
}

#[test]
#[ignore = "needs bsdtar"]
fn it_has_the_hosts_resolver_unless_the_manifest_names_one() {
    let lab = Lab::new();
    lab.declare(guest("db", "", ""));
    lab.converge();
    assert_eq!(first_nic(&lab)["nameservers"], json!({"addresses": ["192.0.2.53"], "search": ["sim.test"]}));
    let instance = seed_file(&lab, "db", "meta-data");
    lab.declare(guest("db", "nameservers: [198.51.100.53]", ""));
    lab.converge().says("as for a new instance");
    assert_eq!(first_nic(&lab)["nameservers"]["addresses"], json!(["198.51.100.53"]));
    assert_ne!(seed_file(&lab, "db", "meta-data"), instance);
}

#[test]
#[ignore = "needs bsdtar"]
fn it_follows_the_mac_that_the_nic_really_has() {
    let lab = Lab::new();
    lab.declare(guest("db", "", ""));
    lab.converge();
    let instance = seed_file(&lab, "db", "meta-data");
    lab.declare(guest("renamed", "", "lifecycle: {renamedFrom: db}"));
    lab.converge().omits("networkConfig");
    assert_eq!(seed_file(&lab, "db", "meta-data"), instance);

    lab.edit_guest(201, json!({"net0": "virtio=02:00:5E:10:00:09,bridge=vmbr0"}));
    lab.converge().says("networkConfig");
    assert_eq!(first_nic(&lab)["match"]["macaddress"], "02:00:5e:10:00:09");
    assert_ne!(seed_file(&lab, "db", "meta-data"), instance);
}
