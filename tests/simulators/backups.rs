//! Backups and restores, and the traces that they leave.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, assert_contains, rows, text};

const CONTAINER: &str = "/nodes/pve1/lxc/200";

async fn back_up(sim: &Sim, vmid: u32) -> String {
    text(&sim.control(&format!("guests/{vmid}/backup"), json!({})).await["archive"]).to_owned()
}

async fn with_container() -> Sim {
    let sim = Sim::start().await;
    sim.add_volume("local:vztmpl/debian.tar.zst", 1 << 20).await;
    let mounts = "mp0=local-lvm:1,mp=/kept,backup=1 mp1=local-lvm:1,mp=/lost";
    let params = format!("vmid=200 ostemplate=local:vztmpl/debian.tar.zst rootfs=local-lvm:1 {mounts}");
    sim.api.run("POST", "/nodes/pve1/lxc", &params).await;
    sim
}

#[tokio::test]
async fn a_vm_is_a_stub_without_a_lock_while_it_is_restored() {
    let sim = Sim::with_vm("description=mine tags=a scsi0=local-lvm:2").await;
    let before = sim.guest(100).await;
    let archive = back_up(&sim, 100).await;
    sim.control("guests/100/write", json!({})).await;

    sim.hold("qmrestore", "start").await;
    let task = sim.api.post("/nodes/pve1/qemu", &format!("vmid=100 archive={archive} force=1")).await.data();
    let locked = sim.api.config(VM).await;
    assert_eq!([&locked["lock"], &locked["description"]], ["create", "mine"]);
    sim.hold("qmrestore", "work").await;
    let is_stub = async || (sim.guest(100).await["config"] == json!({"memory": "128"})).then_some(());
    crate::harness::eventually("the stub", is_stub).await;
    assert_contains(&sim.api.update(VM, "cores=2").await.reason, "can't lock file");
    let listed = async |params| sim.api.call("GET", "/nodes/pve1/tasks", params).await.data();
    assert_eq!(listed("vmid=100 typefilter=qmrestore").await, json!([]));
    assert_eq!(listed("vmid=100 typefilter=qmrestore source=all").await[0]["upid"], task);

    sim.release("qmrestore").await;
    assert_eq!(sim.api.finish(&task).await, "OK");
    let (old, new) = (&before["disks"]["scsi0"], &sim.guest(100).await["disks"]["scsi0"]);
    assert_eq!([&new["volid"], &new["data"]], [&old["volid"], &old["data"]]);
    assert_ne!(new["serial"], old["serial"]);
}

#[tokio::test]
async fn a_failed_restore_leaves_a_vm_without_disks_and_no_container() {
    let sim = with_container().await;
    sim.api.run("POST", "/nodes/pve1/qemu", "vmid=100 scsi0=local-lvm:2").await;
    let (of_vm, of_container) = (back_up(&sim, 100).await, back_up(&sim, 200).await);
    sim.control("faults", json!({"method": "POST", "path": "/(qemu|lxc)$", "action": "fail-task"})).await;

    let failure = sim.api.task("POST", "/nodes/pve1/qemu", &format!("vmid=100 archive={of_vm} force=1")).await;
    assert_eq!(failure, "unable to restore VM 100 - simulated failure");
    assert_eq!(sim.guest(100).await["config"], json!({"memory": "128"}));
    let params = format!("vmid=200 ostemplate={of_container} restore=1 force=1 storage=local-lvm");
    assert_contains(&sim.api.task("POST", "/nodes/pve1/lxc", &params).await, "simulated failure");
    assert_eq!(sim.api.call("GET", &format!("{CONTAINER}/config"), "").await.status, 500);
    assert_eq!(sim.api.get("/nodes/pve1/storage/local-lvm/content").await, json!([]));
}

#[tokio::test]
async fn only_the_task_list_tells_that_a_container_was_restored() {
    let sim = with_container().await;
    let (before, config) = (sim.guest(200).await, sim.api.config(CONTAINER).await);
    back_up(&sim, 200).await;
    sim.control("guests/200/write", json!({})).await;
    sim.control("guests/200/restore", json!({})).await;

    assert_eq!(sim.api.config(CONTAINER).await, config);
    let after = sim.guest(200).await;
    let kept = ["rootfs", "mp0", "mp1"].map(|slot| after["disks"][slot]["data"] == before["disks"][slot]["data"]);
    assert_eq!(kept, [true, true, false]);
    let tasks = sim.api.call("GET", "/nodes/pve1/tasks", "vmid=200 limit=2").await.data();
    assert_eq!(rows(&tasks).iter().map(|task| &task["type"]).collect::<Vec<_>>(), ["vzrestore", "vzdump"]);
}

#[tokio::test]
async fn a_backup_asked_of_the_wrong_host_succeeds_and_does_nothing() {
    let sim = Sim::with_vm("scsi0=shared:2").await;
    assert_eq!(sim.api.post("/nodes/pve2/vzdump", "vmid=100 storage=local").await.data(), "OK");
    assert_eq!(rows(&sim.look("tasks").await).len(), 1);
}

#[tokio::test]
async fn the_right_to_back_up_is_the_right_to_restore_and_delete() {
    let sim = Sim::with_vm("scsi0=local-lvm:2").await;
    let rights = json!({"/vms/100": ["VM.Backup"], "/storage": ["Datastore.AllocateSpace"]});
    let operator = sim.token("ops@pve!backup", rights).await;
    operator.run("POST", "/nodes/pve1/vzdump", "vmid=100 storage=local").await;
    assert_eq!(operator.post("/nodes/pve1/vzdump", "vmid=100 prune-backups=keep-all=1").await.status, 403);

    let listed = operator.get("/nodes/pve1/storage/local/content").await;
    let archive = text(&listed[0]["volid"]);
    operator.run("POST", "/nodes/pve1/qemu", &format!("vmid=100 archive={archive} force=1")).await;
    assert_eq!(operator.post("/nodes/pve1/qemu", &format!("vmid=101 archive={archive}")).await.status, 403);
    operator.run("DELETE", &format!("/nodes/pve1/storage/local/content/{archive}"), "").await;
    assert_eq!(sim.volume(archive).await, Value::Null);
}
