//! SDN as guests and hosts meet it.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, assert_contains, row, text};

const BRIDGES: &str = "/nodes/pve1/network?type=any_bridge";

async fn stage(sim: &Sim, zone: &str) {
    sim.api.post("/cluster/sdn/zones", &format!("zone=lab type=vlan {zone}")).await.succeeded();
    sim.api.post("/cluster/sdn/vnets", "vnet=web zone=lab tag=10").await.succeeded();
}

async fn zones(sim: &Sim, host: &str) -> Value {
    sim.api.get(&format!("/nodes/{host}/sdn/zones")).await
}

fn lab(status: &str) -> Value {
    json!([{"zone": "lab", "status": status}])
}

#[tokio::test]
async fn a_vnet_is_a_bridge_once_applied_and_only_on_the_hosts_of_its_zone() {
    let sim = Sim::with_vm("net0=virtio,bridge=web").await;
    let start = format!("{VM}/status/start");
    stage(&sim, "bridge=vmbr0 nodes=pve1").await;
    assert_eq!(row(&sim.api.get(BRIDGES).await, "iface", "web"), Value::Null);
    assert_contains(&sim.api.task("POST", &start, "").await, "bridge 'web' does not exist");

    sim.api.run("PUT", "/cluster/sdn", "").await;
    assert_eq!(row(&sim.api.get(BRIDGES).await, "iface", "web")["type"], "vnet");
    assert_eq!(row(&sim.api.get("/nodes/pve2/network?type=any_bridge").await, "iface", "web"), Value::Null);
    assert_eq!((zones(&sim, "pve1").await, zones(&sim, "pve2").await), (lab("available"), json!([])));
    sim.api.run("POST", &start, "").await;

    let sdn = sim.look("state").await["sdn"].take();
    assert_eq!(sdn["running"]["vnets"], json!({"web": {"tag": "10", "type": "vnet", "zone": "lab"}}));
    assert_eq!((&sdn["staged"], &sdn["applies"]), (&sdn["running"], &json!(1)));
}

#[tokio::test]
async fn an_apply_ends_well_though_hosts_did_not_reload() {
    let sim = Sim::start().await;
    stage(&sim, "bridge=vmbr0").await;
    sim.control("hosts/pve2", json!({"reloadFails": true})).await;
    sim.control("hosts/pve3", json!({"up": false})).await;
    sim.api.run("PUT", "/cluster/sdn", "").await;
    sim.control("hosts/pve3", json!({"up": true})).await;
    for (host, status) in [("pve1", "available"), ("pve2", "error"), ("pve3", "pending")] {
        assert_eq!(zones(&sim, host).await, lab(status), "{host}");
    }
    assert_eq!(sim.api.get("/cluster/sdn/zones?pending=1").await[0]["state"], Value::Null);

    sim.control("hosts/pve2", json!({"reloadFails": false})).await;
    sim.api.run("PUT", "/cluster/sdn", "").await;
    assert_eq!(zones(&sim, "pve2").await, lab("available"));
}

#[tokio::test]
async fn a_zone_on_a_bridge_that_the_host_lacks_is_in_error() {
    let sim = Sim::start().await;
    stage(&sim, "bridge=vmbr9").await;
    sim.api.run("PUT", "/cluster/sdn", "").await;
    assert_eq!(zones(&sim, "pve1").await, lab("error"));
    assert_eq!(sim.api.get("/nodes/pve1/sdn/zones/lab/content").await[0]["status"], "error");
}

#[tokio::test]
async fn rights_to_a_vnet_are_given_under_its_zone() {
    let sim = Sim::with_vm("").await;
    stage(&sim, "bridge=vmbr0").await;
    let local = sim.token("ops@pve!local", json!({"/vms": ["VM.*"], "/sdn/zones/localnetwork": ["SDN.*"]})).await;
    local.update(VM, "net0=virtio,bridge=web").await.is(403, "Permission check failed (/sdn/zones/lab/web, SDN.Use)");
    for list in ["/cluster/sdn/zones", "/cluster/sdn/vnets?pending=1"] {
        assert_eq!(local.get(list).await, json!([]));
    }
}

#[tokio::test]
async fn a_rollback_discards_what_is_staged_and_can_release_the_lock() {
    let sim = Sim::start().await;
    stage(&sim, "bridge=vmbr0").await;
    let token = sim.api.post("/cluster/sdn/lock", "allow-pending=1").await.data();
    assert_contains(&sim.api.post("/cluster/sdn/rollback", "").await.reason, "invalid lock token");
    sim.api.post("/cluster/sdn/rollback", &format!("lock-token={} release-lock=1", text(&token))).await.succeeded();
    let sdn = sim.look("state").await["sdn"].take();
    assert_eq!((&sdn["staged"]["zones"], &sdn["lock"]), (&json!({}), &Value::Null));
}
