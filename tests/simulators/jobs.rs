//! Replication jobs, backup jobs and HA rules, beyond what the recordings show of them.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, assert_contains, eventually};

const JOB: &str = "/cluster/replication/100-0";
const NEW_JOB: &str = "id=100-0 type=local target=pve2";
const AN_HOUR: u64 = 3_600_000;

async fn with_replicated_vm() -> Sim {
    let sim = Sim::start().await;
    sim.api.post("/storage", "storage=tank type=zfspool pool=tank").await.succeeded();
    sim.api.run("POST", "/nodes/pve1/qemu", "vmid=100 scsi0=tank:8").await;
    sim.api.post("/cluster/replication", NEW_JOB).await.succeeded();
    sim
}

#[tokio::test]
async fn a_deleted_replication_job_stays_until_the_scheduler_drops_it() {
    let sim = with_replicated_vm().await;
    sim.control("settings", json!({"haRoundMillis": AN_HOUR})).await;
    sim.api.call("DELETE", JOB, "").await.succeeded();
    assert_eq!(sim.api.get(JOB).await["remove_job"], "full");
    sim.api.post("/cluster/replication", NEW_JOB).await.is(500, "replication job '100-0' already exists");
    assert_contains(&sim.api.call("DELETE", VM, "").await.reason, "There is a replication job '100-0'");

    sim.control("settings", json!({"haRoundMillis": 10})).await;
    eventually("the removal", async || (sim.look("state").await["replication"] == json!({})).then_some(())).await;
    sim.api.run("DELETE", VM, "").await;
}

#[tokio::test]
async fn a_replication_job_binds_its_guest_and_follows_it() {
    let sim = with_replicated_vm().await;
    sim.api.update(VM, "scsi1=local-lvm:1").await.is(500, "cannot add non-replicatable volume to a replicated VM");
    sim.api.set(VM, "scsi1=local-lvm:1,replicate=0").await;
    let blind = sim.token("ops@pve!blind", json!({})).await;
    assert_eq!(blind.get("/cluster/replication").await, json!([]));

    sim.api.run("POST", &format!("{VM}/migrate"), "target=pve2").await;
    let job = json!({"guest": "100", "jobnum": "0", "source": "pve2", "target": "pve1", "type": "local"});
    assert_eq!(sim.look("state").await["replication"]["100-0"], job);
    sim.api.run("DELETE", "/nodes/pve2/qemu/100", "purge=1").await;
    assert_eq!(sim.api.get("/cluster/replication").await, json!([]));
}

#[tokio::test]
async fn a_schedule_must_be_a_calendar_event() {
    let sim = Sim::start().await;
    let create = async |schedule: &str| sim.api.post("/cluster/backup", &format!("all=1 schedule={schedule}")).await;
    for schedule in ["daily", "*/15", "mon..fri~21:30", "sat~*-1..7~15:00", "2,22:30", "sun"] {
        create(schedule).await.succeeded();
    }
    for schedule in ["", "nightly", "25:00", "0~2~*~*~*"] {
        create(schedule).await.rejects("schedule", "invalid calendar event");
    }
}

#[tokio::test]
async fn a_rule_that_keeps_guests_apart_needs_a_manager_that_knows_enough_hosts() {
    let sim = Sim::start().await;
    sim.control("settings", json!({"haRoundMillis": AN_HOUR})).await;
    sim.control("guests", json!([{"vmid": 100}, {"vmid": 101}])).await;
    for vmid in [100, 101] {
        sim.api.post("/cluster/ha/resources", &format!("sid={vmid} state=stopped")).await.succeeded();
    }
    let create = async |rule: &str| {
        let params = format!("type=resource-affinity resources=vm:100,vm:101 {rule}");
        sim.api.post("/cluster/ha/rules", &params).await
    };
    let early = create("rule=apart affinity=negative").await;
    assert_contains(&early.body.to_string(), "more resources than available nodes");

    sim.control("settings", json!({"haRoundMillis": 0})).await;
    create("rule=apart affinity=negative").await.succeeded();
    assert_contains(&create("rule=near affinity=positive").await.body.to_string(), "shares two or more resources");
    create("rule=near affinity=positive disable=1").await.succeeded();
    assert_eq!(sim.api.get("/cluster/ha/rules/apart").await["errors"], Value::Null);
}
