//! Rebuilds that would use the wrong source, or lose what no manifest gives back.

use super::{api, bare_vm, container, file, set};
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::{Value, json};

#[test]
fn a_template_whose_image_has_changed_rebuilds_nothing() {
    let lab = Lab::new();
    let image =
        |name: &str| file(name, &format!("content: import, storage: shared, url: 'https://images.test/{name}.qcow2'"));
    let template = |name: &str, vmid: u32, keys: &str| {
        manifest("ProxmoxVM", name, &format!("vmid: {vmid}, host: pve1, template: true, {keys}"))
    };
    let from_image = |name: &str| format!("disks: {{scsi0: {{storage: shared, image: {{ref: {name}}}}}}}");
    let declare = |base: &str, clone: &str, generation: u32| {
        lab.declare(
            image("old")
                + &image("new")
                + &template("base", 8000, &from_image(base))
                + &template("derived", 8001, "clone: {from: base}")
                + &template("fresh", 8002, &from_image("new"))
                + &bare_vm(&format!("clone: {{from: {clone}}}, lifecycle: {{generation: {generation}}}")),
        );
    };
    declare("old", "base", 0);
    lab.converge();
    let disk = lab.guest(204)["disks"]["scsi0"].take();
    declare("new", "base", 0);
    lab.plan().exits(0).says("which its clones get too").says("a template is never rebuilt");
    for source in ["base", "derived"] {
        declare("new", source, 1);
        lab.apply().exits(1).says("the template ProxmoxVM/base was built from shared:import/old-");
        assert_eq!((&lab.guest(204)["disks"]["scsi0"], &lab.guest(204)["boots"]), (&disk, &json!(1)));
    }
    declare("new", "fresh", 1);
    lab.plan().exits(1).says("a copy of the template fresh (8002)");
    lab.converge();
    assert!(lab.guest(204)["disks"]["scsi0"]["origin"].as_str().unwrap().contains("8002"));
}

#[test]
fn a_container_is_not_rebuilt_while_it_has_what_no_manifest_gives_back() {
    let lab = Lab::new();
    let keys = "nics: {net0: {bridge: vmbr0, address: dhcp}}, features: {nesting: true}";
    lab.declare(container(keys));
    lab.converge();
    let root = lab.guest(400)["disks"]["rootfs"].take();
    lab.declare(container(&format!("{keys}, lifecycle: {{generation: 1}}")));
    let is_held_for = |what: &str| {
        lab.apply().exits(1).says("it cannot be rebuilt").says(what);
        assert_eq!((&lab.guest(400)["disks"]["rootfs"], &lab.guest(400)["boots"]), (&root, &json!(1)));
    };

    let firewall = |below: &str| format!("/nodes/pve1/lxc/400/firewall/{below}");
    api(&lab, "POST", &firewall("rules"), json!({"type": "in", "action": "DROP", "enable": 1}));
    is_held_for("would lose its firewall rules;");
    api(&lab, "DELETE", &firewall("rules/0"), Value::Null);
    api(&lab, "PUT", &firewall("options"), json!({"enable": 1}));
    is_held_for("would lose its firewall options;");
    api(&lab, "PUT", &firewall("options"), json!({"enable": 0}));

    lab.cause("users", json!({"id": "kim@pve", "password": "kim's password"}));
    let mut entry = json!({"path": "/vms/400", "roles": "PVEVMUser", "users": "kim@pve"});
    api(&lab, "PUT", "/access/acl", entry.clone());
    is_held_for("would lose the permissions of kim@pve;");
    let admin = lab.sim["hosts"]["pve1"]["token"].clone();
    let acl = json!({"/": ["VM.Audit", "VM.Config.*", "Sys.Audit", "Datastore.*", "Mapping.*"], "/access": []});
    set(&lab, "token", lab.cause("tokens", json!({"id": "ops@pve!few", "acl": acl}))["token"].take());
    is_held_for("cannot see who has permissions on it");
    set(&lab, "token", admin);
    entry["delete"] = json!(1);
    api(&lab, "PUT", "/access/acl", entry);

    let nic = lab.setting(400, "net0");
    lab.edit_guest(400, json!({"cores": "2", "onboot": "0", "net0": format!("{nic},rate=5")}));
    is_held_for("would lose `cores` and `rate` of `net0`;");
    lab.edit_guest(400, json!({"net0": nic}));
    lab.declare(container(&format!("{keys}, cpu: {{cores: 2}}, lifecycle: {{generation: 1}}")));
    lab.plan().exits(1).says("a new container from shared:vztmpl/alpine-");
    lab.converge().says("1 rebuilt");
    assert_eq!(lab.setting(400, "cores"), "2");
}
