//! A raised `generation` rebuilds each guest once.

use super::{back_up, cluster, container, data, generation, planned, restore, with};
use crate::support::lab::Lab;
use crate::support::{manifest, until, vm};
use serde_json::{Value, json};

/// Applies these manifests, and gives those of the guests whose boot disk that replaced.
#[track_caller]
fn rebuilt(lab: &Lab, manifests: String, vmids: &[u32]) -> Vec<u32> {
    let before: Vec<_> = vmids.iter().map(|vmid| (*vmid, data(lab, *vmid))).collect();
    lab.declare(manifests);
    lab.converge();
    before.into_iter().filter(|(vmid, old)| data(lab, *vmid) != *old).map(|(vmid, _)| vmid).collect()
}

#[test]
fn a_container_that_is_restored_after_its_rebuild_is_kept_and_reported() {
    let declared = |number| container("ct", 400, &generation(number));
    let lab = with(declared(0));
    back_up(&lab, 400);
    assert_eq!(rebuilt(&lab, declared(1), &[400]), [400]);
    assert!(planned(&lab, "ProxmoxContainer/ct")["restored"].is_null());

    restore(&lab, 400);
    lab.plan().says("it was restored from a backup, so it is not rebuilt");
    assert_eq!(rebuilt(&lab, declared(1), &[400]), [0; 0]);
    assert!(planned(&lab, "ProxmoxContainer/ct")["restored"]["noticed"].is_string());
    assert_eq!(rebuilt(&lab, declared(2), &[400]), [400]);
}

#[test]
fn a_restore_within_a_generation_is_reported_and_takes_back_a_raise_that_was_waiting() {
    for (declared, id) in [(container as fn(&str, u32, &str) -> String, "ProxmoxContainer/a"), (vm, "ProxmoxVM/a")] {
        let lab = with(declared("a", 400, ""));
        back_up(&lab, 400);
        lab.declare(declared("a", 400, &generation(1)));
        lab.policy("maxDeletes: 0");
        lab.apply().exits(1);
        restore(&lab, 400);
        lab.policy("");
        assert!(planned(&lab, id)["restored"].is_object());
        assert_eq!(rebuilt(&lab, declared("a", 400, &generation(1)), &[400]), [0; 0]);
    }
}

#[test]
fn a_node_that_is_added_while_the_generation_is_dropped_is_not_rebuilt_when_it_is_put_back() {
    let lab = with(cluster(1, &generation(3)));
    lab.declare(cluster(2, ""));
    lab.converge().says("`lifecycle.generation: 4`");
    assert_eq!(rebuilt(&lab, cluster(2, &generation(3)), &[201, 202]), [0; 0]);
    lab.plan().omits("warning");
    assert_eq!(rebuilt(&lab, cluster(2, &generation(4)), &[201, 202]), [201, 202]);
}

#[test]
fn a_new_guest_is_not_rebuilt_by_the_generation_of_one_that_had_its_name() {
    let lab = with(vm("db", 204, &generation(3)));
    lab.declare("");
    lab.policy("destroy: [ProxmoxVM/db]");
    lab.converge();
    lab.policy("");
    lab.declare(vm("db", 204, ""));
    lab.converge();
    assert_eq!(rebuilt(&lab, vm("db", 204, &generation(3)), &[204]), [0; 0]);
}

#[test]
fn one_node_can_go_ahead_of_its_group_or_stay_behind_it() {
    let declared = |of_group: u32, of_first: Option<u32>| {
        let own = of_first.map(|number| format!("spec: {{{}}}", generation(number))).unwrap_or_default();
        let group = format!("{{name: cp, nodes: {{a: {{vmid: 201, {own}}}, b: {{vmid: 202}}}}}}");
        let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}}}";
        let spec = format!("template: {template}, rollout: {{soak: 0s}}, groups: [{group}], {}", generation(of_group));
        manifest("Cluster", "lab", &spec)
    };
    let lab = with(declared(0, None));
    assert_eq!(rebuilt(&lab, declared(0, Some(1)), &[201, 202]), [201]);
    assert_eq!(rebuilt(&lab, declared(1, None), &[201, 202]), [202]);
    assert_eq!(rebuilt(&lab, declared(2, Some(1)), &[201, 202]), [202]);
    assert_eq!(rebuilt(&lab, declared(2, None), &[201, 202]), [201]);
}

#[test]
fn a_container_that_trueup_destroyed_in_its_rebuild_is_not_missing() {
    let lab = with(container("ct", 400, ""));
    lab.declare(container("ct", 400, &generation(1)));
    lab.cause("faults", json!({"method": "DELETE", "path": "/lxc/400$", "action": "hang-after"}));
    let killed = lab.spawn(&["apply", "--yes"]);
    until("the container to go", || lab.guest(400).is_null());
    drop(killed);
    lab.control("DELETE", "faults", Value::Null);
    lab.converge().omits("missing");
    assert_eq!(lab.guest(400)["running"], true);
    assert!(planned(&lab, "ProxmoxContainer/ct")["restored"].is_null());
}

#[test]
fn restoring_the_node_that_halted_a_rebuild_does_not_let_it_go_on_to_the_next() {
    let lab = with(cluster(2, ""));
    back_up(&lab, 201);
    lab.declare(cluster(2, &generation(1)));
    lab.cause("faults", json!({"method": "POST", "path": "/201/status/start$", "action": "fail-task"}));
    lab.apply().exits(2);
    lab.control("DELETE", "faults", Value::Null);

    restore(&lab, 201);
    assert_eq!(rebuilt(&lab, cluster(2, &generation(1)), &[201, 202]), [0; 0]);
    lab.plan().says("to rebuild, set `lifecycle.generation: 2`").omits("otherwise");
    assert_eq!(rebuilt(&lab, cluster(2, &generation(2)), &[201, 202]), [201, 202]);
}

#[test]
fn a_container_loses_nothing_while_the_tasks_that_tell_of_a_restore_cannot_be_read() {
    let lab = with(container("a", 400, "") + &container("b", 401, ""));
    let before = [400, 401].map(|vmid| data(&lab, vmid));
    lab.declare(container("a", 400, &generation(1)));
    lab.policy("destroy: [ProxmoxContainer/b]");
    lab.cause("faults", json!({"method": "GET", "path": "/pve1/tasks$", "action": "status"}));
    lab.apply().exits(2).says("the tasks of pve1");
    assert_eq!([400, 401].map(|vmid| data(&lab, vmid)), before);

    lab.control("DELETE", "faults", Value::Null);
    lab.converge().says("1 rebuilt").says("1 destroyed");
}

#[test]
fn a_generation_that_was_declared_while_its_guest_could_not_be_created_does_not_rebuild_it_later() {
    let lab = with(vm("other", 205, ""));
    lab.declare(vm("other", 205, "") + &vm("db", 204, &generation(1)).replace("debian-12-cloud", "absent"));
    lab.apply().exits(2);
    lab.declare(vm("other", 205, "") + &vm("db", 204, ""));
    lab.converge();
    assert_eq!(rebuilt(&lab, vm("other", 205, "") + &vm("db", 204, &generation(1)), &[204]), [0; 0]);
}

#[test]
fn a_released_guest_that_is_restored_with_its_mark_is_not_rebuilt() {
    let lab = with(vm("db", 204, ""));
    back_up(&lab, 204);
    lab.declare("");
    lab.policy("release: [ProxmoxVM/db]");
    lab.converge();
    restore(&lab, 204);
    let restored = data(&lab, 204);

    lab.policy("");
    lab.declare(vm("db", 204, &generation(1)));
    lab.apply().exits(0).says("set `lifecycle.generation: 2`");
    assert_eq!(data(&lab, 204), restored);
}

#[test]
fn a_rebuild_that_failed_after_the_swap_names_the_disk_that_it_has_yet_to_destroy() {
    // On another host than its template, so that the rebuild makes a scratch guest.
    let cluster = |more: &str| cluster(1, more).replace("pve2", "pve1");
    let lab = with(cluster(""));
    let former = lab.setting(201, "scsi0").split(',').next().unwrap().to_owned();
    let scratch_removal = json!({"method": "DELETE", "path": "/qemu/9000[0-9]+$", "action": "fail-task"});
    lab.cause("faults", scratch_removal);
    lab.declare(cluster(&generation(1)));
    lab.apply().exits(2).omits("1 rebuilt");
    lab.plan().says(&format!("this destroys its former boot disk ({former})"));
}
