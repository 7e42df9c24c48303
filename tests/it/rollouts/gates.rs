//! Health checks, hooks, the budget, and halts.

use super::{Power, QUICK, TOO_LITTLE, cluster, memories, with_checked_cluster, with_cluster};
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::until;
use serde_json::{Value, json};

#[test]
fn a_failed_check_halts_the_rollout_until_a_revert_mends_the_node() {
    let (lab, services) = with_checked_cluster();
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "memory: 1GiB", &format!("{TOO_LITTLE}, tags: [new]"));
    let check = format!("fails the check `http {}/readyz`: it answered 503", services.port);
    lab.apply()
        .exits(2)
        .says("lab-cp-1: it did not become healthy within 1s")
        .says(&check)
        .says("halted at lab-cp-1")
        .says("The rollout of Cluster/lab has failed.");
    assert_eq!(power.events(), "-201 +201");
    for vmid in [202, 203] {
        assert_eq!((lab.guest(vmid)["pending"].take(), lab.setting(vmid, "tags")), (json!({}), "new".into()));
    }

    // A process that knows nothing finds the halt, and so would one with a wider budget.
    lab.apply_without_writes().exits(2).says("halted at lab-cp-1");
    lab.edit("main.yaml", QUICK, &format!("{QUICK}, maxUnavailable: 3"));
    lab.apply_without_writes().exits(2);
    assert_eq!(lab.run(&["plan", "-o", "json"]).exits(2).json()["rollouts"][0]["state"], "halted");

    lab.edit("main.yaml", TOO_LITTLE, "memory: 1GiB");
    lab.converge();
    assert_eq!((power.events(), memories(&lab)), ("-201 +201".into(), ["1024", "1024", "1024"].map(String::from)));
}

#[test]
fn a_halted_rollout_goes_on_when_its_node_recovers() {
    let (lab, services) = with_checked_cluster();
    let mut power = Power::of(&lab);
    services.set_sick(&[202]);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.plan().exits(1).says("wave 1  lab-cp-2");
    lab.apply().exits(2).says("halted at lab-cp-2");
    assert_eq!(power.events(), "-202 +202");
    services.set_sick(&[]);
    lab.converge();
    assert_eq!(power.events(), "-201 +201 -203 +203");
}

#[test]
fn a_node_that_is_down_and_needs_no_change_uses_up_the_budget() {
    let (lab, services) = with_checked_cluster();
    lab.edit("main.yaml", "hosts:", "nodes: {lab-cp-1: {spec: {memory: 2GiB}}}, hosts:");
    let waits = |why: &str| lab.apply_without_writes().says(&format!("the rollout waits for lab-cp-3, which {why}"));
    services.set_sick(&[203]);
    waits("fails the check").exits(1);
    services.set_sick(&[]);
    lab.cause("guests/203", json!({"running": false}));
    waits("is stopped").exits(1);
    lab.cause("guests/203", json!({"running": true}));
    lab.cause("hosts/pve3", json!({"up": false}));
    waits("cannot be seen").exits(2);
    lab.cause("hosts/pve3", json!({"up": true}));
    lab.converge();
}

#[test]
fn a_check_that_fails_everywhere_costs_one_node() {
    let lab = with_cluster(3, &format!("{QUICK}, timeout: 1s, health: [{{tcp: 1}}]"));
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.apply().exits(2).says("fails the check `tcp 1`: connection refused");
    lab.apply().exits(2);
    assert_eq!(power.events(), "-201 +201");
}

#[test]
fn a_node_that_falls_ill_during_a_drain_keeps_the_drained_one_running_and_is_mended_first() {
    let (lab, services) = with_checked_cluster();
    let gate = lab.root.path().join("go");
    let wait = ["sh", "-c", "touch waiting; until [ -e go ]; do sleep 0.1; done"];
    lab.configure(|config| config["commands"] = json!({"wait": {"run": wait}}));
    lab.edit("main.yaml", "timeout: 1s", "before: [wait]");
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    let (mut power, mut apply) = (Power::of(&lab), lab.spawn(&["apply", "--yes"]));
    until("the hook", || lab.root.path().join("waiting").exists());
    services.set_sick(&[203]);
    // Longer than a verdict is trusted.
    std::thread::sleep(std::time::Duration::from_millis(2500));
    std::fs::write(gate, "").unwrap();
    apply.wait_for("lab-cp-3 is not healthy yet");
    assert_eq!(power.events(), "-203 +203");
    services.set_sick(&[]);
    assert_eq!((apply.exit_code(), power.events()), (Some(0), "-201 +201 -202 +202".into()));
}

#[test]
fn a_guest_that_will_not_stop_or_start_halts_the_rollout_and_is_never_cut_off() {
    let lab = with_cluster(2, QUICK);
    lab.cause("guests/201", json!({"ignoresShutdown": true}));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.apply().exits(2).says("did not shut down").says("halted at lab-cp-1");
    assert_eq!([201, 202].map(|vmid| lab.guest(vmid)["running"].take()), [true, true]);

    lab.cause("guests/201", json!({"ignoresShutdown": false}));
    lab.cause("faults", json!({"path": "/status/start$", "action": "fail-task", "message": "cannot allocate memory"}));
    lab.apply().exits(2).says("cannot allocate memory").says("halted at lab-cp-1");
    lab.plan().exits(2).says("could not start").says("cannot allocate memory").says("halted at lab-cp-1");
    lab.control("DELETE", "faults", Value::Null);
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "memory: 2GiB", "memory: 1GiB");
    lab.converge();
    assert_eq!((power.events(), lab.setting(201, "memory")), ("+201".into(), "1024".into()));
}

#[test]
fn a_grown_disk_is_named_and_does_not_keep_a_revert_from_mending_the_node() {
    let (lab, _services) = with_checked_cluster();
    lab.edit("main.yaml", "memory: 1GiB", "disks: {scsi0: {size: 4GiB}}, memory: 1GiB");
    lab.converge();
    lab.edit("main.yaml", "4GiB}}, memory: 1GiB", &format!("8GiB}}}}, {TOO_LITTLE}"));
    lab.apply().exits(2).says("a revert will not undo its growth");
    lab.edit("main.yaml", &format!("8GiB}}}}, {TOO_LITTLE}"), "4GiB}}, memory: 1GiB");
    lab.apply().exits(2).says("has 8 GiB and cannot shrink to 4 GiB");
    assert_eq!(memories(&lab), ["1024", "1024", "1024"]);
    lab.edit("main.yaml", "4GiB", "8GiB");
    lab.converge();
}

#[test]
fn suspending_brings_back_the_node_in_its_turn_and_begins_no_other() {
    let lab = with_cluster(2, QUICK);
    lab.cause("faults", json!({"path": "/status/start$", "action": "fail-task", "times": 1}));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.apply().exits(2);
    let mut power = Power::of(&lab);
    lab.policy("suspend: true");
    lab.apply().exits(1).says("suspended");
    assert_eq!(power.events(), "+201");
}

#[test]
fn commands_get_the_nodes_values_as_arguments_and_environment_and_nothing_of_the_daemons() {
    let lab = Lab::new();
    let script = r#"echo "$0 $1 $TRUEUP_NODE_ID $TRUEUP_NODE_HOST $TOKEN $TRUEUP_CONFIG" >>log; echo "$TOKEN"; [ ! -e "fail-$0" ]"#;
    std::fs::write(lab.root.path().join("token"), "s3cr3t-value").unwrap();
    let command = |name: &str| json!({"run": ["sh", "-c", script, name, "{name};{address} $(id)"], "env": {"TOKEN": {"file": "token"}}});
    lab.configure(|config| config["commands"] = json!({"pre": command("pre"), "post": command("post")}));
    lab.declare(cluster(2, "memory: 1GiB", &format!("{QUICK}, before: pre, after: [post]"), ""));
    lab.converge();
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");

    std::fs::write(lab.root.path().join("fail-pre"), "").unwrap();
    lab.apply().exits(2).says("the hook `pre` failed: it exited with 1").says("(secret)").omits("s3cr3t-value");
    assert_eq!(power.events(), "");
    ["fail-pre", "log"].into_iter().for_each(|file| std::fs::remove_file(lab.root.path().join(file)).unwrap());
    lab.converge();
    let expected = [("pre", 1), ("post", 1), ("pre", 2), ("post", 2)]
        .map(|(hook, n)| format!("{hook} lab-cp-{n};127.0.0.1{n} $(id) 20{n} pve{n} s3cr3t-value \n"));
    assert_eq!(std::fs::read_to_string(lab.root.path().join("log")).unwrap(), expected.concat());

    lab.configure(|config| config["commands"]["pre"]["run"] = json!(["{host}", "{adress}"]));
    lab.plan()
        .exits(2)
        .says("a placeholder in the program's name would let a manifest choose what is run")
        .says("did you mean `address`?");
}

#[test]
fn what_a_command_has_started_ends_at_its_timeout_and_when_trueup_is_killed() {
    for (timeout, is_killed) in [("1s", false), ("10m", true)] {
        let lab = Lab::new();
        let script = "sleep 600 & echo $! >starting; mv starting child; wait";
        lab.configure(|config| config["commands"] = json!({"pre": {"run": ["sh", "-c", script], "timeout": timeout}}));
        lab.declare(cluster(1, "memory: 1GiB", &format!("{QUICK}, before: pre"), ""));
        lab.converge();
        lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
        let apply = lab.spawn(&["apply", "--yes"]);
        let file = lab.root.path().join("child");
        until("the command's child", || file.exists());
        let status = format!("/proc/{}/status", std::fs::read_to_string(file).unwrap().trim());
        let is_running = || std::fs::read_to_string(&status).is_ok_and(|status| !status.contains("zombie"));
        if is_killed {
            assert!(is_running());
            drop(apply);
        } else {
            apply.wait_for("it did not finish within 1s");
        }
        until("the child to end", || !is_running());
    }
}

#[test]
fn the_agent_and_https_are_checks() {
    let lab = Lab::new();
    let server =
        Server::start(true, |request| Some(respond(if request.uri() == "/livez?x=1" { 401 } else { 200 }, "")));
    let https =
        format!("{{https: {{port: {}, path: '/livez?x=1', status: 401}}}}", server.url.rsplit(':').next().unwrap());
    let rollout = format!("{QUICK}, timeout: 1s, health: [{https}, {{agent: true}}]");
    lab.declare(cluster(1, "memory: 1GiB", &rollout, "").replace("127.0.0.11", "127.0.0.1"));
    lab.converge();
    lab.cause("guests/201", json!({"agentSilent": true}));
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.apply().exits(2).says("fails the check `agent`");
    lab.cause("guests/201", json!({"agentSilent": false}));
    lab.edit("main.yaml", ", status: 401", "");
    lab.apply().exits(2).says("it answered 401");
    lab.edit("main.yaml", "x=1'", "x=1', status: [200, 401]");
    lab.converge();
}

#[test]
fn a_wrong_check_stops_no_running_node_while_another_is_certainly_down() {
    let lab = with_cluster(3, QUICK);
    lab.cause("guests/203", json!({"running": false}));
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.edit("main.yaml", QUICK, "timeout: 1s, health: [{tcp: 1}]");
    lab.apply().exits(1).says("the rollout waits for lab-cp-3");
    assert_eq!(power.events(), "");
}

#[test]
fn a_revert_mends_a_node_whose_last_hook_fails_on_the_change() {
    let lab = with_cluster(2, &format!("{QUICK}, after: []"));
    let gate = lab.root.path().join("works");
    lab.configure(|config| config["commands"] = json!({"verify": {"run": ["test", "-e", "works"]}}));
    lab.edit("main.yaml", "after: []", "after: [verify]");
    lab.edit("main.yaml", "memory: 1GiB", TOO_LITTLE);
    lab.apply().exits(2).says("the hook `verify` failed");
    lab.edit("main.yaml", TOO_LITTLE, "memory: 1GiB");
    lab.apply().exits(2);
    assert_eq!(lab.setting(201, "memory"), "1024");
    std::fs::write(gate, "").unwrap();
    lab.converge();
    assert_eq!(lab.guest(202)["boots"], 1);
}

#[test]
fn a_new_vlan_reaches_one_node_at_a_time_and_a_new_nic_all_at_once() {
    let lab = with_cluster(2, &format!("{QUICK}, timeout: 1s, health: [{{tcp: 1}}]"));
    let mut power = Power::of(&lab);
    lab.edit("main.yaml", "net0: {bridge: vmbr0}", "net0: {bridge: vmbr0, vlan: 99}, net1: {bridge: vmbr0}");
    lab.apply().exits(2).says("rewire").says("halted at lab-cp-1");
    assert_eq!([201, 202].map(|vmid| lab.setting(vmid, "net0").contains("tag=99")), [true, false]);
    assert!(lab.setting(202, "net1").contains("vmbr0") && power.events().is_empty());
}

#[test]
fn a_later_group_waits_while_an_earlier_one_is_down() {
    let lab = Lab::new();
    let workers = "{name: worker, count: 1, first: {vmid: 211}, spec: {memory: 2GiB}}";
    lab.declare(cluster(3, "", &format!("{QUICK}, timeout: 1s"), workers));
    lab.converge();
    lab.edit("main.yaml", "2GiB", "3GiB");
    [201, 202].into_iter().for_each(|vmid| drop(lab.cause(&format!("guests/{vmid}"), json!({"running": false}))));
    lab.apply_without_writes().exits(1).says("the rollout waits for lab-cp-1 (and 1 more), which is stopped");
    lab.cause("guests/201", json!({"running": true}));
    lab.converge();
}

#[test]
fn a_turn_that_has_disturbed_nothing_is_given_up_when_the_window_closes() {
    let lab = with_cluster(1, &format!("{QUICK}, before: []"));
    lab.configure(|config| config["commands"] = json!({"ask": {"run": ["test", "-e", "yes"]}}));
    lab.edit("main.yaml", "before: []", "before: [ask]");
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.apply().exits(2);
    std::fs::write(lab.root.path().join("yes"), "").unwrap();
    let later = (chrono::Utc::now() + chrono::TimeDelta::days(3)).format("%M %H %d %m *");
    lab.policy(&format!("windows: {{schedule: '{later}', duration: 1h}}"));
    lab.apply().exits(1).says("the next window opens");
    assert_eq!(lab.guest(201)["boots"], 1);
}
