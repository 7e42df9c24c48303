//! Storages that are defined through the API.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, row, rows, text};

async fn hosts_with(sim: &Sim, storage: &str) -> Vec<String> {
    let listed = sim.api.get("/cluster/resources?type=storage").await;
    rows(&listed).iter().filter(|row| row["storage"] == storage).map(|row| text(&row["node"]).to_owned()).collect()
}

#[tokio::test]
async fn a_new_storage_takes_volumes_on_its_hosts_until_it_is_disabled() {
    let sim = Sim::with_vm("").await;
    sim.api.post("/storage", "storage=tank type=zfspool pool=tank nodes=pve2,pve1").await.succeeded();
    assert_eq!(hosts_with(&sim, "tank").await, ["pve1", "pve2"]);
    assert_eq!(sim.api.set(VM, "scsi0=tank:8").await["scsi0"], "tank:vm-100-disk-0,size=8G");
    let elsewhere = sim.api.post(&format!("{VM}/migrate"), "target=pve3").await;
    elsewhere.is(500, "storage 'tank' is not available on node 'pve3'");

    sim.api.call("PUT", "/storage/tank", "disable=1").await.succeeded();
    assert!(hosts_with(&sim, "tank").await.is_empty());
    sim.api.update(VM, "scsi1=tank:8").await.is(500, "storage 'tank' is disabled");
    assert_eq!(sim.api.task("POST", &format!("{VM}/status/start"), "").await, "storage 'tank' is disabled");
    assert_eq!(row(&sim.api.get("/nodes/pve1/storage").await, "storage", "tank")["enabled"], 0);
}

#[tokio::test]
async fn a_directory_storage_keeps_its_files_in_the_folder_of_the_simulator() {
    let sim = Sim::start().await;
    let outside = tempfile::tempdir().unwrap();
    let path = outside.path().join("data");
    sim.api
        .post("/storage", &format!("storage=data type=dir content=snippets path={}", path.display()))
        .await
        .succeeded();
    assert!(!path.exists());
    assert!(sim.path("hosts/pve1/data/snippets").is_dir());
}

#[tokio::test]
async fn secrets_show_only_in_the_state() {
    let sim = Sim::start().await;
    let key = r#"{"data":"hidden-key"}"#;
    let pbs = format!("storage=pbs type=pbs server=pbs.test datastore=main password=hidden-word encryption-key={key}");
    let created = sim.api.post("/storage", &pbs).await.data();
    sim.api.post("/storage", "storage=ceph type=rbd keyring=[client.admin]\nkey=hidden-ring").await.succeeded();
    let seen = json!([created, sim.api.get("/storage").await, sim.log()]).to_string();
    assert!(!seen.contains("hidden"), "{seen}");

    let storages = sim.look("state").await["storages"].take();
    assert_eq!(
        (&storages["pbs"]["password"], &storages["pbs"]["encryption-key"]),
        (&json!("hidden-word"), &json!(key))
    );
    assert_eq!(storages["ceph"]["keyring"], "[client.admin]\nkey=hidden-ring");
    sim.api.call("PUT", "/storage/pbs", "delete=password").await.succeeded();
    assert_eq!(sim.look("state").await["storages"]["pbs"]["password"], Value::Null);
}

#[tokio::test]
async fn a_backup_server_takes_backups() {
    let sim = Sim::with_vm("").await;
    sim.api.post("/storage", "storage=pbs type=pbs server=pbs.test datastore=main").await.succeeded();
    sim.api.run("POST", "/nodes/pve1/vzdump", "vmid=100 storage=pbs").await;
    let listed = sim.api.get("/nodes/pve2/storage/pbs/content?vmid=100").await;
    assert!(text(&listed[0]["volid"]).starts_with("pbs:backup/vm/100/"), "{listed}");
}
