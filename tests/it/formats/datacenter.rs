//! The datacenter's manifests, and the marks that its objects have in the project's mapping.

use crate::support::action::{Action, read};
use crate::support::lab::Lab;
use serde_json::json;

#[test]
fn the_frozen_marks_own_what_the_frozen_manifests_declare() {
    let lab = Lab::new();
    lab.copy("tests/formats/manifests/v1-datacenter");
    lab.converge();
    let plan_of = |id: &str| {
        let plan = lab.run(&["plan", "-o", "json"]).json();
        plan["resources"].as_array().unwrap().iter().find(|found| found["id"] == id).unwrap()["state"].clone()
    };
    lab.cause("mappings/usb/trueup-lab", json!({}));
    assert_eq!(plan_of("ProxmoxPool/web"), "conflict");

    read::<Vec<Action>>("tests/formats/marks/v2/proxmox-sections.yaml").iter().for_each(|action| action.perform(&lab));
    lab.apply().exits(0).omits("adopt");
    lab.write("datacenter.yaml", "");
    assert_eq!(plan_of("ProxmoxStorage/tank"), "orphaned");
    assert_eq!(plan_of("ProxmoxMapping/stick"), "pending");
}
