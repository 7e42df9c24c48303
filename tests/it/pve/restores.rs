//! A VM in the middle of a restore has neither a mark nor a lock.

use super::{api, await_tasks, bare_vm, set};
use crate::support::lab::Lab;
use crate::support::until;
use serde_json::{Value, json};

/// Gives the request that restores it.
fn backed_up(lab: &Lab) -> Value {
    lab.declare(bare_vm("power: stopped, disks: {scsi0: {storage: local-lvm, size: 1GiB}}"));
    lab.converge();
    api(lab, "POST", "/nodes/pve1/vzdump", json!({"vmid": "204", "storage": "local"}));
    await_tasks(lab);
    let backups = api(lab, "GET", "/nodes/pve1/storage/local/content?content=backup", Value::Null);
    set(lab, "timeouts", json!({"lock": "1s"}));
    json!({"vmid": 204, "archive": backups[0]["volid"], "force": 1})
}

#[test]
fn a_vm_that_is_being_restored_waits() {
    let lab = Lab::new();
    let restore = backed_up(&lab);
    lab.cause("hold", json!({"type": "qmrestore", "phase": "work"}));
    api(&lab, "POST", "/nodes/pve1/qemu", restore);
    until("the stub", || lab.guest(204)["config"] == json!({"memory": "128"}));
    lab.apply_without_writes().exits(1).says("guest 204 is being restored").omits("adopt");
    lab.cause("release", json!({"type": "qmrestore"}));
    await_tasks(&lab);
    lab.converge();
}

#[test]
fn the_stub_of_a_failed_restore_is_called_that_and_is_never_adopted() {
    let lab = Lab::new();
    let restore = backed_up(&lab);
    lab.cause("faults", json!({"path": "/qemu$", "times": 1, "action": "fail-task", "message": "no space left"}));
    api(&lab, "POST", "/nodes/pve1/qemu", restore.clone());
    await_tasks(&lab);
    lab.apply_without_writes().exits(1).says("stub that a failed restore leaves").says("no space left").omits("adopt");
    lab.edit("main.yaml", "power:", "lifecycle: {adopt: true}, power:");
    lab.apply_without_writes().exits(1).says("stub that a failed restore leaves");
    api(&lab, "POST", "/nodes/pve1/qemu", restore);
    await_tasks(&lab);
    lab.converge();
}
