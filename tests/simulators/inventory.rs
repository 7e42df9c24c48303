//! Lists of guests, tasks and addresses, and how far they can be trusted.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, eventually, row, rows};

async fn listed(sim: &Sim, vmid: u32) -> Value {
    row(&sim.api.get("/cluster/resources?type=vm").await, "vmid", vmid)
}

#[tokio::test]
async fn statistics_trail_the_truth() {
    let sim = Sim::start().await;
    sim.control("settings", json!({"statisticsMillis": 3_600_000})).await;
    sim.api.run("POST", "/nodes/pve1/qemu", "vmid=100 name=web tags=a description=hidden").await;
    let fresh =
        json!({"id": "qemu/100", "type": "qemu", "vmid": 100, "node": "pve1", "tags": "a", "status": "unknown"});
    assert_eq!(listed(&sim, 100).await, fresh);

    sim.control("statistics", json!({})).await;
    sim.api.run("POST", &format!("{VM}/status/start"), "").await;
    assert_eq!(listed(&sim, 100).await["status"], "stopped");
    assert_eq!(row(&sim.api.get("/nodes/pve1/qemu").await, "vmid", 100)["status"], "running");

    sim.control("settings", json!({"statisticsMillis": 10})).await;
    eventually("statistics", async || (listed(&sim, 100).await["status"] == "running").then_some(())).await;
}

#[tokio::test]
async fn guests_of_a_dead_host_stay_listed() {
    let sim = Sim::start().await;
    sim.control("settings", json!({"statisticsMillis": 3_600_000})).await;
    sim.control("hosts/pve2", json!({"up": false})).await;
    assert_eq!(listed(&sim, 9000).await["status"], "stopped");
    assert_eq!(sim.api.call("GET", "/nodes/pve2/qemu/9000/config", "").await.status, 595);
    assert_eq!(row(&sim.api.get("/nodes").await, "node", "pve2")["status"], "offline");
    assert!(sim.host("pve2").request("GET", "/version").send().await.unwrap_err().is_connect());

    sim.control("settings", json!({"statisticsMillis": 0})).await;
    assert_eq!(listed(&sim, 9000).await["status"], "unknown");
    sim.control("hosts/pve2", json!({"up": true})).await;
    assert_eq!(sim.host("pve2").config("/nodes/pve2/qemu/9000").await["name"], "debian-12-cloud");
}

#[tokio::test]
async fn without_quorum_hosts_answer_but_do_not_write() {
    let sim = Sim::with_vm("").await;
    sim.control("quorum", json!({"quorate": false})).await;
    assert_eq!(row(&sim.api.get("/cluster/status").await, "type", "cluster")["quorate"], 0);
    assert_eq!(listed(&sim, 100).await["node"], "pve1");
    sim.api.post("/nodes/pve1/qemu", "vmid=101").await.is(500, "cluster not ready - no quorum?");
    assert_eq!(sim.api.update(VM, "cores=2").await.status, 500);
    sim.control("quorum", json!({"quorate": true})).await;
    assert_eq!(sim.api.set(VM, "cores=2").await["cores"], 2);
}

#[tokio::test]
async fn running_tasks_are_listed_only_when_asked_for() {
    let sim = Sim::with_vm("").await;
    sim.hold("qmstart", "end").await;
    let upid = sim.api.post(&format!("{VM}/status/start"), "").await.data();
    let types = async |query: &str| -> Value {
        rows(&sim.api.get(&format!("/nodes/pve1/tasks?{query}")).await)
            .iter()
            .map(|task| task["type"].clone())
            .collect()
    };
    assert_eq!(types("").await, json!(["qmcreate"]));
    assert_eq!(types("source=active&vmid=100").await, json!(["qmstart"]));
    assert_eq!(types("source=all").await, json!(["qmstart", "qmcreate"]));

    let status = |host: &str| format!("/nodes/{host}/tasks/{}/status", upid.as_str().unwrap());
    sim.api.call("GET", &status("pve2"), "").await.rejects("upid", "no such task");
    assert_eq!(sim.token("ops@pve!other", json!({})).await.call("GET", &status("pve1"), "").await.status, 403);
}

#[tokio::test]
async fn the_agent_reports_declared_and_leased_addresses() {
    let nics = "net0=virtio=BC:24:11:00:00:01,bridge=vmbr0 net1=virtio=BC:24:11:00:00:02,bridge=vmbr0";
    let sim = Sim::with_vm(&format!("{nics} ide2=shared:cloudinit ipconfig0=ip=192.0.2.11/24 ipconfig1=ip=dhcp")).await;
    let ask = async || sim.api.call("GET", &format!("{VM}/agent/network-get-interfaces"), "").await;
    ask().await.is(500, "No QEMU guest agent configured");
    sim.api.set(VM, "agent=1").await;
    ask().await.is(500, "VM 100 is not running");
    sim.api.run("POST", &format!("{VM}/status/start"), "").await;
    let interfaces = ask().await.data()["result"].take();
    for (mac, address) in [("bc:24:11:00:00:01", "192.0.2.11"), ("bc:24:11:00:00:02", "198.51.100.10")] {
        let first = json!({"ip-address": address, "ip-address-type": "ipv4", "prefix": 24});
        assert_eq!(row(&interfaces, "hardware-address", mac)["ip-addresses"][0], first);
    }
    sim.control("guests/100", json!({"agentSilent": true})).await;
    ask().await.is(500, "QEMU guest agent is not running");
}

#[tokio::test]
async fn ten_thousand_guests_are_listed_in_full() {
    let sim = Sim::start().await;
    sim.control("guests", (10_000..20_000).map(|vmid| json!({"vmid": vmid})).collect()).await;
    assert_eq!(rows(&sim.api.get("/cluster/resources?type=vm").await).len(), 10_001);
    assert_eq!(rows(&sim.api.get("/nodes/pve1/qemu").await).len(), 10_000);
}
