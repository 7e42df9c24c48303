//! What guests stand on is not taken from under them.

use super::{by_hand, lines};
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::json;

fn storage(more: &str) -> String {
    manifest("ProxmoxStorage", "data", &format!("type: dir, path: /srv/data, {more}"))
}

#[test]
fn a_storage_that_holds_anyones_volume_is_neither_removed_nor_cut_off() {
    let lab = Lab::new();
    lab.declare(storage("content: images"));
    lab.converge();
    let config = json!({"name": "theirs", "scsi0": "data:700/vm-700-disk-0.raw,size=1G"});
    lab.cause("guests", json!([{"vmid": 700, "host": "pve1", "type": "qemu", "config": config}]));
    let before = lines(&lab, "storages.data");
    for more in ["content: iso", "content: images, enabled: false", "content: images, hosts: pve2"] {
        lab.declare(storage(more));
        lab.apply().exits(1).says("after this change, the storage would no longer be available to guest 700");
    }
    lab.declare("");
    lab.apply().exits(1).says("orphan");
    lab.policy("destroy: [ProxmoxStorage/data]");
    lab.apply().exits(1).says("it is still needed by guest 700");
    // No configuration names the volume any more.
    lab.edit_guest(700, json!({"scsi0": null}));
    lab.apply().exits(2).says("it still holds data:700/vm-700-disk-0.raw");
    assert_eq!(lines(&lab, "storages.data"), before);
}

#[test]
fn a_password_is_sent_again_only_when_it_changes_and_is_never_printed() {
    let lab = Lab::new();
    lab.declare(manifest(
        "ProxmoxStorage",
        "nas",
        "type: cifs, server: 192.0.2.5, share: vms, username: pve, password: {secret: nas}",
    ));
    for password in ["first-hunter2", "second-hunter2"] {
        lab.configure(|config| config["secrets"]["nas"] = json!(password));
        lab.converge().omits("hunter2");
        lab.run(&["render"]).omits("hunter2");
        assert_eq!(lines(&lab, "storages.nas.password="), [password]);
        lab.apply_without_writes().exits(0);
    }
}

#[test]
fn a_pool_mapping_or_vnet_goes_only_after_the_last_guest_has_left_it() {
    let lab = Lab::new();
    let objects = manifest("ProxmoxPool", "web", "")
        + &manifest("ProxmoxMapping", "stick", "type: usb, devices: {host: pve1, id: '1d6b:0002'}")
        + &manifest("ProxmoxSdnZone", "lab", "type: simple")
        + &manifest("ProxmoxVnet", "net", "zone: lab");
    let user = vm("db", 204, "power: stopped, pool: web, usb: {usb0: {mapping: stick}}, nics: {net0: {bridge: net}}");
    lab.declare(objects + &user);
    lab.converge();
    let before = lines(&lab, "");
    lab.declare(&user);
    lab.apply().exits(1).says("it is still needed by guest 204").says("it is still needed by vnet net");
    assert_eq!(lines(&lab, ""), before);

    by_hand(&lab, "PUT /access/acl", json!({"path": "/pool/web", "users": "trueup@pve", "roles": "Administrator"}));
    lab.declare(vm("db", 204, "power: stopped, nics: {net0: {bridge: vmbr0}}"));
    lab.apply().exits(1).says("the permission of trueup@pve on /pool/web");
    assert_eq!([lines(&lab, "sdn"), lines(&lab, "usbMappings.stick"), lines(&lab, "pools.")].concat(), ["web="]);
}
