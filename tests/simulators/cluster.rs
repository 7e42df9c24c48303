//! Forming a cluster from standalone hosts.

use serde_json::{Value, json};

use crate::harness::{Answer, Sim, assert_contains, row, rows, text};

const JOIN: &str = "/cluster/config/join";

async fn founded() -> Sim {
    let sim = Sim::with(&["--standalone"]).await;
    sim.root("pve1").await.run("POST", "/cluster/config", "clustername=lab link0=192.0.2.101").await;
    sim
}

fn join_parameters(sim: &Sim) -> String {
    let (password, fingerprint) = (&sim.description["rootPassword"], &sim.description["hosts"]["pve1"]["fingerprint"]);
    format!("hostname=192.0.2.101 password={} fingerprint={}", text(password), text(fingerprint))
}

async fn cluster_row(sim: &Sim) -> Value {
    row(&sim.api.get("/cluster/status").await, "type", "cluster")
}

#[tokio::test]
async fn a_standalone_host_knows_no_other() {
    let sim = Sim::with(&["--standalone"]).await;
    let status = sim.api.get("/cluster/status").await;
    assert_eq!((rows(&status).len(), &status[0]["nodeid"]), (1, &json!(0)));
    assert_eq!(sim.api.get("/cluster/resources?type=vm").await, json!([]));
    sim.api.call("GET", JOIN, "").await.is(424, "node is not in a cluster, no join info available!");
    assert_eq!(sim.api.call("GET", "/nodes/pve2/qemu", "").await.status, 500);
}

#[tokio::test]
async fn a_join_costs_quorum_for_a_while_and_the_joiner_its_identity() {
    let sim = founded().await;
    let again = sim.root("pve1").await.post("/cluster/config", "clustername=lab").await;
    again.is(500, "cluster config '/etc/pve/corosync.conf' already exists");

    let joiner = sim.root("pve2").await;
    sim.hold("clusterjoin", "enlisted").await;
    let upid = joiner.post(JOIN, &format!("{} link0=192.0.2.102", join_parameters(&sim))).await.data();
    sim.until_held().await;
    let waiting = cluster_row(&sim).await;
    assert_eq!([&waiting["nodes"], &waiting["quorate"]], [2, 0]);

    sim.release("clusterjoin").await;
    sim.until_idle().await;
    assert_eq!(sim.api.finish(&upid).await, "OK");
    assert_eq!(cluster_row(&sim).await["quorate"], 1);
    assert!(joiner.request("GET", "/version").send().await.is_err(), "the old connection and CA are no good");
    let old_token = format!("PVEAPIToken={}", text(&sim.description["hosts"]["pve2"]["token"]));
    let through_cluster = sim.api.at(&joiner);
    assert_eq!(
        through_cluster.with_headers(&[("authorization", &old_token)]).call("GET", "/version", "").await.status,
        401
    );
    let member = row(&through_cluster.get(JOIN).await["nodelist"], "name", "pve2");
    assert_eq!(member["ring0_addr"], "192.0.2.102");
    assert_ne!(text(&member["pve_fp"]), sim.description["hosts"]["pve2"]["fingerprint"]);
}

#[tokio::test]
async fn a_join_is_checked_inside_its_task() {
    let sim = founded().await;
    let (joiner, good) = (sim.root("pve2").await, join_parameters(&sim));
    let fails = async |params: &str, status: &str, logged: &str| {
        let upid = joiner.post(JOIN, params).await.data();
        assert_contains(&joiner.finish(&upid).await, status);
        assert_contains(&joiner.task_log(&upid).await, logged);
    };
    let unfit = "Check if node may join a cluster failed!";
    fails(&format!("{good} link0=192.0.2.103"), unfit, "cannot use IP '192.0.2.103', not found on local node!").await;
    fails(&format!("{good} link1=198.51.100.102"), "Cluster join aborted!", "links").await;
    fails(&good.replace("password=", "password=x"), "authentication failure", "").await;
    fails(&good.replace("192.0.2.101", "pve3"), "not verified", "").await;
    joiner.run("POST", "/nodes/pve2/qemu", "vmid=100").await;
    fails(&good, unfit, "this host already contains virtual guests").await;
    assert_eq!(cluster_row(&sim).await["nodes"], 1);
}

#[tokio::test]
async fn a_stand_in_for_pvecm_joins_without_a_password() {
    let sim = Sim::with(&["--standalone"]).await;
    sim.control("pvecm/create", json!({"clustername": "lab"})).await;
    for host in ["pve2", "pve3"] {
        sim.control(&format!("pvecm/add?host={host}"), json!({"hostname": "192.0.2.101"})).await;
    }
    let cluster = cluster_row(&sim).await;
    assert_eq!([&cluster["nodes"], &cluster["quorate"]], [3, 1]);
    let again = Answer::to(sim.control_request("POST", "pvecm/add?host=pve3").json(&json!({"hostname": "pve1"}))).await;
    assert_contains(&text(&again.body["error"]), "already exists");
}

#[tokio::test]
async fn a_member_that_is_added_and_never_arrives_takes_quorum_away() {
    let sim = founded().await;
    let root = sim.root("pve1").await;
    root.post("/cluster/config/nodes/pve2", "link0=192.0.2.102").await.succeeded();
    root.post("/nodes/pve1/qemu", "vmid=100").await.is(500, "cluster not ready - no quorum?");
}
