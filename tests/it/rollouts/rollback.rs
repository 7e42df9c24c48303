//! `onFailure: rollback`.

use super::{Power, QUICK, Services, TOO_LITTLE, add_bad_template, boot_disks, cluster, memories, volumes_of};
use crate::support::action::delete_by_hand;
use crate::support::forge::{Forge, Product};
use crate::support::lab::Lab;
use crate::support::{manifest, until};
use serde_json::{Value, json};

fn with_rollback() -> (Lab, Services) {
    let lab = Lab::new();
    let services = Services::start(&lab, 3);
    let rollout = format!("{QUICK}, timeout: 2s, onFailure: rollback, {}", services.check());
    lab.declare(cluster(3, "memory: 1GiB, lifecycle: {generation: 1}", &rollout, ""));
    lab.converge();
    (lab, services)
}

/// The first node gets a size that works, and the second one that does not.
fn break_the_second_node(lab: &Lab) {
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.edit("main.yaml", "hosts:", &format!("nodes: {{lab-cp-2: {{spec: {{{TOO_LITTLE}}}}}}}, hosts:"));
}

fn rollout(lab: &Lab) -> Value {
    lab.run(&["plan", "-o", "json"]).exits(2).json()["rollouts"][0].take()
}

#[track_caller]
fn no_record_is_left(lab: &Lab) {
    for vmid in [201, 202, 203] {
        let mark = lab.setting(vmid, "description");
        assert!(
            ["was.", "undo", "halted", "tried", "kept", "changed"].iter().all(|note| !mark.contains(note)),
            "{mark}"
        );
    }
}

#[test]
fn the_failed_node_goes_back_and_then_those_before_it_and_the_change_is_not_tried_again() {
    let (lab, _services) = with_rollback();
    let (before, mut power) = (std::fs::read(lab.dir().join("main.yaml")).unwrap(), Power::of(&lab));
    break_the_second_node(&lab);
    let told =
        lab.apply().exits(2).says("it failed with the change, and was rolled back").says("it answered 503").all();
    let until_put_back = told.split("(rollback)").next().unwrap();
    assert!(!until_put_back.contains("lab-cp-2 is returning to service"), "{told}");
    assert_eq!(power.events(), "-201 +201 -202 +202 -202 +202 -201 +201");
    assert_eq!(memories(&lab), ["1024", "1024", "1024"]);

    let found = rollout(&lab);
    assert_eq!([&found["state"], &found["rollback"]["failed"]], ["rolledBack", "ProxmoxVM/lab-cp-2"]);
    assert_eq!(found["rollback"]["back"].as_array().unwrap().len(), 2, "{found}");
    std::fs::remove_dir_all(lab.root.path().join("cache")).unwrap();
    lab.apply_without_writes().exits(2);
    lab.policy("drift: enforce");
    lab.apply_without_writes().exits(2);

    lab.declare(before);
    lab.converge().says("trueup only brings its own marks and register up to date");
    lab.converge().omits("up to date");
    assert_eq!(power.events(), "");
    no_record_is_left(&lab);
}

#[test]
fn a_fix_is_rolled_out_and_a_rollout_that_passes_leaves_no_record() {
    let (lab, _services) = with_rollback();
    break_the_second_node(&lab);
    lab.apply().exits(2);
    lab.edit("main.yaml", TOO_LITTLE, "memory: 3GiB");
    lab.converge();
    assert_eq!(memories(&lab), ["2048", "3072", "2048"]);
    no_record_is_left(&lab);
}

#[test]
fn a_key_that_was_not_declared_before_gets_its_value_back() {
    let (lab, _services) = with_rollback();
    lab.edit("main.yaml", "memory: 1GiB", &format!("{TOO_LITTLE}, cpu: {{cores: 4, type: host}}"));
    lab.apply().exits(2);
    assert_eq!(["memory", "cores", "cpu"].map(|key| lab.setting(201, key)), ["1024", "1", "kvm64"]);
    assert_eq!(rollout(&lab)["state"], "rolledBack");
    lab.edit("main.yaml", &format!("{TOO_LITTLE}, cpu: {{cores: 4, type: host}}"), "memory: 1GiB");
    let mut power = Power::of(&lab);
    lab.converge();
    assert_eq!(power.events(), "");
}

#[test]
fn a_node_that_cannot_start_with_the_change_is_started_without_it() {
    let (lab, _services) = with_rollback();
    let fault =
        json!({"path": "/status/start$", "action": "fail-task", "message": "cannot allocate memory", "times": 1});
    lab.cause("faults", fault);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 60GiB");
    lab.apply().exits(2).says("cannot allocate memory");
    assert_eq!((memories(&lab), lab.guest(201)["running"].take()), (["1024"; 3].map(String::from), json!(true)));
    assert_eq!(rollout(&lab)["state"], "rolledBack");
}

#[test]
fn a_bad_image_is_exchanged_for_the_old_boot_disk() {
    let (lab, _services) = with_rollback();
    add_bad_template(&lab);
    let (disks, volumes) = (boot_disks(&lab), [201, 202].map(|vmid| volumes_of(&lab, vmid)));
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.edit("main.yaml", "hosts:", "nodes: {lab-cp-2: {spec: {clone: {from: bad}}}}, hosts:");
    lab.plan().exits(1).says("the old disk is kept for a rollback");
    lab.apply().exits(2).says("was rolled back");
    assert_eq!((boot_disks(&lab), [201, 202].map(|vmid| volumes_of(&lab, vmid))), (disks.clone(), volumes));
    assert_eq!(rollout(&lab)["state"], "rolledBack");
    lab.apply_without_writes().exits(2).says("the change has failed on lab-cp-2").omits("this destroys");

    lab.edit("main.yaml", "generation: 2", "generation: 1");
    lab.edit("main.yaml", "from: bad", "from: debian-12-cloud");
    lab.apply().exits(0);
    assert_eq!(boot_disks(&lab), disks);

    lab.edit("main.yaml", "generation: 1", "generation: 3");
    lab.converge();
    assert!(boot_disks(&lab).iter().all(|disk| !disks.contains(disk)));
    assert_eq!([201, 202].map(|vmid| volumes_of(&lab, vmid)), volumes);
    no_record_is_left(&lab);
}

#[test]
fn the_old_boot_disks_are_kept_while_a_node_that_has_yet_to_pass_is_missing() {
    let (lab, _services) = with_rollback();
    let before = volumes_of(&lab, 201);
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.cause("faults", json!({"method": "PUT", "path": "/qemu/203/config$", "action": "status", "status": 500}));
    lab.apply().exits(2);
    lab.control("DELETE", "faults", Value::Null);
    delete_by_hand(&lab, 203);
    lab.apply().exits(1).says("1 missing");
    assert_eq!(volumes_of(&lab, 201), before + 1);
}

#[test]
fn a_rollback_that_fails_halts_and_says_where_each_node_stands() {
    let (lab, services) = with_rollback();
    break_the_second_node(&lab);
    lab.cause("hold", json!({"type": "qmshutdown", "phase": "start"}));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    until("the first turn", || lab.state()["tasks"].as_array().unwrap().iter().any(|task| task["held"] == true));
    lab.cause("release", json!({"type": "qmshutdown"}));
    until("the second turn", || lab.setting(202, "memory") == "64");
    services.set_sick(&[202]);
    assert_eq!(apply.exit_code(), Some(2));
    assert_eq!(memories(&lab), ["2048", "1024", "1024"]);
    let found = rollout(&lab);
    assert_eq!(found["state"], "halted");
    let stands = ["back", "changed", "untouched"].map(|key| found["rollback"][key].clone());
    assert_eq!(stands, [json!(["lab-cp-2"]), json!(["lab-cp-1"]), json!(["lab-cp-3"])]);

    services.set_sick(&[]);
    lab.apply().exits(2);
    assert_eq!((memories(&lab), rollout(&lab)["state"].take()), (["1024"; 3].map(String::from), json!("rolledBack")));
}

#[test]
fn what_cannot_be_undone_is_said_beforehand_and_halts() {
    let (lab, _services) = with_rollback();
    lab.edit("main.yaml", "memory: 1GiB", TOO_LITTLE);
    lab.edit("main.yaml", "127.0.0.11/8", "127.0.0.11/9");
    lab.plan().exits(1).says("a rollback cannot undo the change to `nics.net0.address`");
    lab.apply().exits(2).says("halted at lab-cp-1");
    assert_eq!(memories(&lab), ["64", "1024", "1024"]);
}

#[test]
fn containers_and_a_lone_guest_are_checked_hooked_and_rolled_back_alike() {
    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": "shared:vztmpl/a.tar.xz", "size": 1024}));
    let control = lab.sim["control"].as_str().unwrap().trim_end_matches('/').trim_end_matches("/sim").to_owned();
    let is_flat = r#"! curl -s --noproxy '*' "$0/sim/guests/$TRUEUP_NODE_ID" | grep -q nesting=1"#;
    lab.configure(|config| {
        config["commands"]["works"] = json!({"run": ["sh", "-c", is_flat, control]});
        config["commands"]["note"] = json!({"run": ["sh", "-c", "echo $TRUEUP_NODE_NAME >>log"]});
    });
    let root = "osTemplate: {volume: 'shared:vztmpl/a.tar.xz'}, rootfs: {storage: shared, size: 1GiB}";
    let rollout = format!("{QUICK}, timeout: 1s, onFailure: rollback, health: [{{command: works}}], before: [note]");
    let spec = format!("vmid: 400, host: pve1, {root}, features: {{nesting: false}}, rollout: {{{rollout}}}");
    lab.declare(manifest("ProxmoxContainer", "ct", &spec));
    lab.converge();
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "nesting: false", "nesting: true");
    lab.apply().exits(2).says("was rolled back").says("the check `command works`");
    assert_eq!(power.events(), "-400 +400 -400 +400");
    assert!(!lab.setting(400, "features").contains("nesting=1"));
    assert!(std::fs::read_to_string(lab.root.path().join("log")).unwrap().starts_with("ct\n"));
    lab.apply_without_writes().exits(2);
}

#[test]
fn a_daemon_that_is_replaced_midway_finishes_the_rollback_and_proposes_the_revert_once() {
    for product in [Product::GitHub, Product::GitLab] {
        let (lab, _services) = with_rollback();
        let forge = Forge::of(&lab, product);
        break_the_second_node(&lab);
        let bad = forge.origin.commit();
        lab.write("README.md", "A later commit, which is not to blame.");
        forge.origin.commit();
        let (mut power, mut events) = (Power::of(&lab), Vec::new());
        let daemon = lab.spawn(&["run"]);
        until("the rollback to begin", || {
            events.extend(power.events().split(' ').map(String::from));
            events.iter().filter(|event| *event == "-202").count() == 2
        });
        drop(daemon);
        std::fs::remove_dir_all(lab.root.path().join("cache")).unwrap();

        let daemon = lab.spawn(&["run"]);
        forge.origin.await_status(|status| status["rollouts"][0]["state"] == "rolledBack");
        assert_eq!(memories(&lab), ["1024", "1024", "1024"]);
        until("the pull request", || !forge.data().pulls.is_empty());
        let text = forge.data().pulls[0].text.clone();
        assert!(text.contains(&bad[..7]) && text.contains("lab-cp-2") && text.contains("503"), "{text}");
        drop(daemon);
        lab.run(&["run", "--once"]).exits(2);
        assert_eq!(forge.data().pulls.len(), 1);

        let _daemon = lab.spawn(&["run"]);
        power.events();
        forge.origin.await_in_sync(&forge.merge(1));
        assert_eq!(power.events(), "");
        assert!(lab.dir().join("README.md").exists());
    }
}
