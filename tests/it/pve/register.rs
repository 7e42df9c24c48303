//! The USB mapping that holds a project's registers, and the move of the files' register out of a pool's comment.

use super::{api, file, places, set, writes_to};
use crate::support::action::{Action, read};
use crate::support::lab::Lab;
use crate::support::manifest;
use serde_json::{Value, json};

const POOL: &str = "trueup-files-lab";

fn iso(name: &str) -> String {
    file(name, &format!("content: iso, storage: shared, fileName: {name}.iso, url: 'https://images.test/{name}.iso'"))
}

fn entries(lab: &Lab) -> Vec<String> {
    serde_json::from_value(lab.state()["usbMappings"]["trueup-lab"]["map"].take()).unwrap_or_default()
}

fn has_files_section(lab: &Lab) -> bool {
    entries(lab).iter().any(|entry| entry.contains("trueup-files:v2:"))
}

fn has_pool(lab: &Lab) -> bool {
    lab.state()["pools"].get(POOL).is_some()
}

/// Gives the token all that files take, and these rights on the project's mapping.
fn grant(lab: &Lab, on_mapping: &[&str]) {
    let acl = json!({"/": ["Sys.*", "VM.*", "Datastore.*", "Pool.*"], "/mapping/usb/trueup-lab": on_mapping});
    set(lab, "token", lab.cause("tokens", json!({"id": "ops@pve!files", "acl": acl}))["token"].take());
}

/// Two files, one of them an orphan, in the pool's comment; and then an empty mapping that the token may write.
fn ready_to_move() -> Lab {
    let lab = Lab::new();
    grant(&lab, &[]);
    lab.declare(iso("kept") + &iso("orphan"));
    lab.apply();
    assert!(has_pool(&lab) && entries(&lab).is_empty());
    lab.declare(iso("kept"));
    lab.cause("mappings/usb/trueup-lab", json!({}));
    grant(&lab, &["Mapping.Modify"]);
    lab
}

#[test]
fn the_files_move_to_the_mapping_whichever_request_fails() {
    let faults = [
        json!({"method": "PUT", "path": "^/cluster/mapping/usb/", "action": "status", "status": 403}),
        json!({"method": "PUT", "path": "^/cluster/mapping/usb/", "action": "drop"}),
        json!({"method": "DELETE|PUT", "path": "^/pools", "action": "status", "status": 503}),
        json!({"method": "DELETE", "path": "^/pools", "action": "drop"}),
    ];
    for fault in faults {
        let lab = ready_to_move();
        for method in fault["method"].as_str().unwrap().split('|') {
            let mut fault = fault.clone();
            fault["method"] = json!(method);
            lab.cause("faults", fault);
        }
        lab.apply();
        lab.control("DELETE", "faults", Value::Null);
        lab.plan().says("ProxmoxFile/orphan").omits("conflict").omits("two ownership marks");
        lab.apply().exits(1).says("ProxmoxFile/orphan");
        assert!(has_files_section(&lab) && !has_pool(&lab), "{fault}");
        lab.policy("destroy: [ProxmoxFile/orphan]");
        lab.converge();
        assert_eq!((places(&lab, "kept.iso").len(), places(&lab, "orphan.iso").len()), (1, 0), "{fault}");
        assert_eq!(writes_to(&lab, "download-url").len(), 2, "{fault}");
    }
}

#[test]
fn the_plan_prints_the_lines_that_doctor_does() {
    let lab = Lab::new();
    grant(&lab, &[]);
    lab.declare(iso("boot"));
    let commands = |output: String| {
        let lines =
            output.lines().map(str::trim).filter(|line| line.starts_with("pveum ") || line.starts_with("pvesh "));
        lines.map(String::from).collect::<Vec<_>>()
    };
    let advised = commands(lab.run(&["doctor"]).exits(2).all());
    assert_eq!(advised.len(), 5, "{advised:?}");
    let plan = lab.plan().all();
    assert!(advised.iter().all(|command| plan.contains(command)), "{advised:?}\n{plan}");
}

#[test]
fn a_pool_that_holds_a_guest_stays_and_gives_up_its_records() {
    let lab = ready_to_move();
    api(&lab, "PUT", "/pools", json!({"poolid": POOL, "vms": "9000"}));
    lab.apply().exits(1);
    assert!(has_files_section(&lab));
    assert_eq!(api(&lab, "GET", "/pools", Value::Null)[0]["comment"], "{}");
}

#[test]
fn both_stored_formats_are_read() {
    let alpine = file("alpine", "content: vztmpl, storage: shared, url: 'https://images.test/alpine.tar.xz'");
    for sample in ["v1/proxmox", "v2/proxmox-files"] {
        let lab = Lab::new();
        let actions: Vec<Action> = read(format!("tests/formats/marks/{sample}.yaml"));
        actions.iter().for_each(|action| action.perform(&lab));
        lab.plan().exits(1).says("ProxmoxFile/alpine");
        lab.declare(&alpine);
        lab.apply().omits("ProxmoxFile/alpine  ");
        assert!(has_files_section(&lab) && !has_pool(&lab), "{sample}");
        assert_eq!(writes_to(&lab, "download-url").len(), 0, "{sample}");
    }
}

#[test]
fn without_the_mapping_the_pool_is_bounded_and_outlives_its_last_file() {
    let lab = Lab::new();
    grant(&lab, &[]);
    lab.declare(iso("first"));
    lab.apply();
    lab.declare("");
    lab.policy("release: [ProxmoxFile/first]");
    lab.apply();
    assert_eq!(api(&lab, "GET", "/pools", Value::Null)[0]["comment"], "{}");

    for pool in ["wordy", "wordier"] {
        api(&lab, "POST", "/pools", json!({"poolid": pool, "comment": "x".repeat(270_000)}));
    }
    lab.policy("");
    lab.declare(iso("second"));
    lab.apply().exits(2).says("has outgrown the comment");
}

#[test]
fn another_projects_file_is_theirs_in_either_store() {
    for on_mapping in [&[][..], &["Mapping.Modify"]] {
        let lab = Lab::new();
        lab.cause("mappings/usb/trueup-lab", json!({}));
        grant(&lab, on_mapping);
        lab.declare(iso("boot"));
        lab.apply();
        assert_eq!(has_pool(&lab), on_mapping.is_empty());
        set(&lab, "token", lab.sim["hosts"]["pve1"]["token"].clone());
        lab.write("trueup.yaml", manifest("Project", "other", ""));
        lab.edit("main.yaml", "content:", "lifecycle: {adopt: true}, content:");
        lab.plan().exits(2).says("it belongs to ProxmoxFile/boot of project `lab`");
    }
}

#[test]
fn a_renamed_project_takes_its_files_along() {
    let lab = Lab::new();
    lab.declare(iso("boot"));
    lab.converge();
    lab.write("trueup.yaml", manifest("Project", "lab.test", "lifecycle: {renamedFrom: lab}"));
    lab.converge();
    assert!(!has_files_section(&lab));
    lab.control("DELETE", "mappings/usb/trueup-lab", Value::Null);
    lab.write("trueup.yaml", manifest("Project", "lab.test", ""));
    lab.apply_without_writes().exits(0);
}

#[test]
fn a_mapping_of_devices_is_never_overwritten() {
    let lab = Lab::new();
    let device = "node=pve1,id=1d6b:0002";
    lab.cause("mappings/usb/trueup-lab", json!({"map": [device]}));
    lab.declare(iso("boot"));
    lab.run(&["doctor"]).exits(2).says("the USB mapping trueup-lab maps devices");
    lab.apply();
    assert_eq!((entries(&lab), places(&lab, "boot.iso")), (vec![device.to_owned()], vec!["shared".to_owned()]));
}

#[test]
fn a_write_that_another_mappings_change_overtakes_is_sent_again_unseen() {
    let lab = Lab::new();
    lab.cause("mappings/usb/trueup-lab", json!({}));
    let message =
        "update hardware mapping failed: detected modified configuration - file changed by other user? Try again.";
    let fault =
        json!({"method": "PUT", "path": "^/cluster/mapping/usb/", "times": 3, "action": "status", "message": message});
    lab.cause("faults", fault);
    lab.declare(iso("boot"));
    lab.converge().omits("failed");
    assert!(writes_to(&lab, "/trueup-lab").iter().all(|write| write["params"]["digest"].is_string()));
}

#[test]
fn the_mapping_does_not_grow_when_all_of_them_together_are_near_the_limit() {
    let lab = Lab::new();
    let entry = format!("node=trueup,id=0000:0000,description={}", "x".repeat(4000));
    for id in ["big", "bigger"] {
        lab.cause(&format!("mappings/usb/{id}"), json!({"map": vec![&entry; 100]}));
    }
    lab.declare(iso("boot"));
    lab.apply_without_writes().exits(2).says("all USB mappings together would pass 768 KiB");
}
