//! Each value of `adopt` takes over one object.

use super::{delete_by_hand, planned};
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::json;

fn declare(lab: &Lab, adopt: &str) {
    let spec = format!("vmid: 204, host: pve1, memory: 1GiB, lifecycle: {{adopt: {adopt}}}");
    lab.declare(manifest("ProxmoxVM", "db", &spec));
}

fn add_vm(lab: &Lab, name: &str, uuid: u8) {
    let smbios = format!("uuid=00000000-0000-4000-8000-0000000000{uuid:02}");
    let config = json!({"name": name, "memory": "1024", "smbios1": smbios});
    lab.cause("guests", json!([{"vmid": 204, "host": "pve1", "config": config}]));
}

fn adopted() -> Lab {
    let lab = Lab::new();
    add_vm(&lab, "db", 1);
    declare(&lab, "true");
    lab.converge().says("1 adopted");
    lab
}

#[test]
fn a_stranger_that_takes_the_id_is_a_conflict_until_adopt_is_raised() {
    let lab = adopted();
    delete_by_hand(&lab, 204);
    assert_eq!(planned(&lab, "ProxmoxVM/db")["state"], "missing");
    add_vm(&lab, "theirs", 2);
    let before = lab.proxmox_writes();
    lab.apply().exits(2).says("`lifecycle.adopt: 2`");
    assert_eq!(lab.proxmox_writes(), before);

    declare(&lab, "2");
    lab.converge();
    assert_eq!(lab.setting(204, "name"), "db");
    delete_by_hand(&lab, 204);
    add_vm(&lab, "another", 3);
    lab.apply().exits(2).says("`lifecycle.adopt: 3`");
}

#[test]
fn the_same_guest_is_marked_again_after_losing_its_mark_or_a_reverted_release() {
    let lab = adopted();
    lab.edit_guest(204, json!({"description": null}));
    lab.converge().says("1 adopted");

    lab.declare("");
    lab.policy("release: [ProxmoxVM/db]");
    lab.converge();
    lab.policy("");
    declare(&lab, "true");
    lab.converge().says("1 adopted");
}

#[test]
fn a_guest_that_trueup_created_uses_up_its_adopt_too() {
    let lab = Lab::new();
    declare(&lab, "true");
    lab.converge();
    delete_by_hand(&lab, 204);
    add_vm(&lab, "theirs", 2);
    lab.apply().exits(2).says("`lifecycle.adopt: 2`");
    assert_eq!(lab.setting(204, "name"), "theirs");
}

#[test]
fn a_wrong_value_is_refused_with_its_place() {
    let lab = Lab::new();
    for wrong in ["-1", "1.5", "again"] {
        declare(&lab, wrong);
        lab.run(&["validate"]).exits(2).says("main.yaml:5").says("adopt");
    }
}
