//! A guest or a disk that has vanished is not replaced by an empty one.

use super::{back_up, cluster, container, delete_by_hand, planned, restore, with};
use crate::support::lab::Lab;
use crate::support::{vm, zone};
use serde_json::json;

const PUBLISHED: &str = "nics: {net0: {bridge: vmbr0, address: 192.0.2.4/24}}, dns: {zone: lab.test}";

fn with_missing_db() -> Lab {
    let lab = with(vm("db", 204, ""));
    delete_by_hand(&lab, 204);
    lab
}

#[track_caller]
fn stays_away(lab: &Lab, why: &str) {
    lab.apply().exits(1).says(why);
    assert_eq!(lab.state()["guests"].as_object().unwrap().len(), 1, "there is more than the template");
}

#[test]
fn it_is_reported_and_keeps_its_records_until_it_is_restored() {
    let lab = with(vm("db", 204, PUBLISHED) + &zone("lab.test", ""));
    back_up(&lab, 204);
    delete_by_hand(&lab, 204);
    stays_away(&lab, "1 missing");
    assert_eq!(planned(&lab, "ProxmoxVM/db")["state"], "missing");
    assert_eq!(lab.dns.api.values("lab.test", "db.lab.test", "A"), ["192.0.2.4"]);

    restore(&lab, 204);
    lab.converge().says("restored");
}

#[test]
fn an_entry_under_recreate_acts_once() {
    let lab = with_missing_db();
    lab.policy("recreate: [ProxmoxVM/db]");
    lab.converge().says("without its data").says("1 created");
    lab.plan().omits("warning").omits("restored");

    delete_by_hand(&lab, 204);
    stays_away(&lab, "list `ProxmoxVM/db@204+1` under `recreate`");
    lab.policy("recreate: [ProxmoxVM/db@204+1]");
    lab.converge();
}

#[test]
fn an_entry_under_recreate_does_not_lie_in_wait() {
    let lab = with(vm("db", 204, ""));
    lab.policy("recreate: [ProxmoxVM/db]");
    lab.apply().exits(0).says("names nothing that is missing");
    delete_by_hand(&lab, 204);
    stays_away(&lab, "ProxmoxVM/db@204+1");
}

#[test]
fn taking_it_out_ends_the_report_but_a_revert_brings_no_empty_guest() {
    let lab = with_missing_db();
    lab.declare("");
    lab.converge();
    lab.declare(vm("db", 204, ""));
    stays_away(&lab, "1 missing");
}

#[test]
fn it_is_known_under_a_new_name_or_id_until_it_is_released() {
    let lab = with_missing_db();
    for changed in [vm("store", 204, "lifecycle: {renamedFrom: db}"), vm("db", 305, "")] {
        lab.declare(changed);
        stays_away(&lab, "1 missing");
    }
    lab.declare(vm("web", 204, ""));
    stays_away(&lab, "list `ProxmoxVM/db@204` under `release`");
    lab.policy("release: [ProxmoxVM/db@204]");
    lab.converge();
}

#[test]
fn one_that_holds_nothing_is_made_again_unless_drift_is_only_reported() {
    let lab = with(vm("cache", 204, "lifecycle: {whenMissing: recreate}"));
    delete_by_hand(&lab, 204);
    lab.policy("drift: report");
    stays_away(&lab, "`drift: report`");
    lab.policy("");
    lab.converge().omits("restored");
}

#[test]
fn a_missing_node_counts_against_the_budget() {
    let lab = with(cluster(2, ""));
    delete_by_hand(&lab, 202);
    lab.edit("main.yaml", "memory: 1GiB", "memory: 2GiB");
    lab.apply().exits(1).says("lab-cp-2, which is missing");
    assert_eq!(lab.guest(201)["boots"], 1);
}

const WITH_DISK: &str = "disks: {scsi1: {storage: shared, size: 8GiB}}";

#[test]
fn a_disk_that_a_backup_lacks_is_missing_until_it_is_recreated_once() {
    let lab = with(vm("db", 204, ""));
    back_up(&lab, 204);
    lab.declare(vm("db", 204, WITH_DISK));
    lab.converge();
    let has_disk = || !lab.guest(204)["disks"]["scsi1"].is_null();

    restore(&lab, 204);
    lab.apply().exits(1).says("list `ProxmoxVM/db/disks/scsi1` under `recreate`");
    assert_eq!(planned(&lab, "ProxmoxVM/db/disks/scsi1")["state"], "missing");
    assert!(!has_disk());

    lab.policy("recreate: [ProxmoxVM/db/disks/scsi1], drift: report");
    lab.converge().says("new and empty");
    assert!(has_disk());
    lab.plan().omits("warning");

    lab.edit_guest(204, json!({"scsi1": null}));
    lab.apply().exits(1).says("list `ProxmoxVM/db@204+1/disks/scsi1` under `recreate`");
    assert!(!has_disk());
}

#[test]
fn a_detached_disk_stays_missing_across_a_checkout_that_lacks_it() {
    let lab = with(vm("db", 204, WITH_DISK));
    let (volume, drive) = (lab.guest(204)["disks"]["scsi1"]["volid"].take(), lab.setting(204, "scsi1"));
    lab.edit_guest(204, json!({"scsi1": null, "unused0": volume}));
    lab.declare(vm("db", 204, ""));
    lab.converge();
    lab.declare(vm("db", 204, WITH_DISK));
    lab.apply_without_writes().exits(1).says("attach it again").says(volume.as_str().unwrap());

    lab.edit_guest(204, json!({"scsi1": drive, "unused0": null}));
    lab.converge();
}

#[test]
fn a_disk_that_trueup_destroyed_or_released_is_not_missed() {
    for list in ["destroy", "release"] {
        let lab = with(vm("db", 204, WITH_DISK));
        lab.declare(vm("db", 204, ""));
        lab.policy(&format!("{list}: [ProxmoxVM/db/disks/scsi1]"));
        lab.converge();
        lab.edit_guest(204, json!({"scsi1": null}));
        lab.policy("");
        lab.declare(vm("db", 204, WITH_DISK));
        lab.converge();
    }
}

#[test]
fn a_release_that_has_acted_does_not_make_the_register_forget_a_later_guest() {
    let lab = with(vm("db", 204, ""));
    let check_out = |manifests: &str, policy: &str| {
        lab.declare(manifests);
        lab.policy(policy);
        lab.converge();
    };
    check_out("", "release: [ProxmoxVM/db]");
    delete_by_hand(&lab, 204);
    check_out(&vm("db", 204, ""), "");
    delete_by_hand(&lab, 204);

    check_out("", "release: [ProxmoxVM/db]");
    lab.policy("");
    lab.declare(vm("db", 204, ""));
    stays_away(&lab, "1 missing");
    lab.declare(vm("web", 204, ""));
    stays_away(&lab, "list `ProxmoxVM/db@204+1` under `release`");
    check_out(&vm("web", 204, ""), "release: [ProxmoxVM/db@204+1]");
}

#[test]
fn its_id_is_not_given_to_a_guest_of_another_kind() {
    let lab = with_missing_db();
    lab.declare(container("web", 204, ""));
    stays_away(&lab, "list `ProxmoxVM/db@204` under `release`");
    lab.policy("release: [ProxmoxVM/db@204]");
    lab.converge();
}

#[test]
fn it_is_not_forgotten_for_a_guest_that_once_had_its_name() {
    let renamed = vm("store", 305, "lifecycle: {renamedFrom: db}");
    let lab = with(&renamed);
    lab.declare(vm("db", 204, ""));
    lab.apply().exits(1);
    delete_by_hand(&lab, 204);
    lab.declare(&renamed);
    lab.apply().exits(0);

    lab.declare(vm("db", 204, ""));
    lab.apply().exits(1).says("1 missing");
    assert!(lab.guest(204).is_null());
}
