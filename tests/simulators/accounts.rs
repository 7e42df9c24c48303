//! Users, groups and tokens that are made through the API, and the rights that they then have.

use serde_json::{Value, json};

use crate::harness::{Api, Sim, VM, row, rows, text};

async fn put(sim: &Sim, path: &str, params: &str) {
    sim.api.call("PUT", path, params).await.succeeded();
}

/// Makes `kim@pve!ci`, and a client that uses it.
async fn new_token(sim: &Sim, params: &str) -> Api {
    let token = sim.api.post("/access/users/kim@pve/token/ci", params).await.data();
    sim.api.with_headers(&[("authorization", &format!("PVEAPIToken=kim@pve!ci={}", text(&token["value"])))])
}

async fn status(api: &Api, path: &str) -> u16 {
    api.call("GET", path, "").await.status
}

#[tokio::test]
async fn a_separated_token_has_only_the_rights_that_it_shares_with_its_user() {
    let sim = Sim::with_vm("").await;
    let config = format!("{VM}/config");
    sim.api.post("/access/users", "userid=kim@pve").await.succeeded();
    let token = new_token(&sim, "").await;
    put(&sim, "/access/acl", "path=/vms roles=PVEVMAdmin tokens=kim@pve!ci").await;
    assert_eq!(status(&token, &config).await, 403);

    put(&sim, "/access/acl", "path=/ roles=PVEAuditor users=kim@pve").await;
    assert_eq!(status(&token, &config).await, 200);
    assert_eq!(token.update(VM, "cores=2").await.status, 403);
    assert_eq!(status(&token, "/cluster/status").await, 403);

    put(&sim, "/access/users/kim@pve/token/ci", "privsep=0").await;
    assert_eq!(status(&token, "/cluster/status").await, 200);
    assert_eq!(status(&token, "/access/users/kim@pve/token").await, 403);
}

#[tokio::test]
async fn a_token_stops_working_when_it_or_its_user_expires_or_the_user_is_disabled() {
    let sim = Sim::start().await;
    sim.api.post("/access/users", "userid=kim@pve").await.succeeded();
    let token = new_token(&sim, "").await;
    for (path, off, on) in [
        ("/access/users/kim@pve/token/ci", "expire=1", "expire=0"),
        ("/access/users/kim@pve", "expire=1", "expire=0"),
        ("/access/users/kim@pve", "enable=0", "enable=1"),
    ] {
        put(&sim, path, off).await;
        assert_eq!(status(&token, "/version").await, 401, "{path} {off}");
        put(&sim, path, on).await;
        assert_eq!(status(&token, "/version").await, 200, "{path} {on}");
    }
    put(&sim, "/access/users/kim@pve/token/ci", "regenerate=1").await;
    assert_eq!(status(&token, "/version").await, 401);
}

#[tokio::test]
async fn a_group_gives_its_members_rights_that_their_own_entries_replace() {
    let sim = Sim::with_vm("").await;
    sim.api.post("/access/groups", "groupid=ops").await.succeeded();
    sim.api.post("/access/users", "userid=kim@pve password=long-enough groups=ops").await.succeeded();
    let kim = sim.api.log_in("kim@pve", "long-enough").await;
    put(&sim, "/access/acl", "path=/vms roles=PVEVMAdmin groups=ops").await;
    kim.set(VM, "cores=2").await;

    put(&sim, "/access/acl", "path=/vms roles=PVEAuditor users=kim@pve").await;
    assert_eq!(kim.update(VM, "cores=3").await.status, 403);

    let state = sim.look("state").await;
    let user = json!({"enable": "1", "expire": "0", "groups": "ops", "tokens": {}, "password": "long-enough"});
    assert_eq!(state["users"]["kim@pve"], user);
    assert_eq!(state["groups"], json!({"ops": {"users": "kim@pve"}}));
    assert_eq!(row(&state["acl"], "type", "group")["propagate"], "1");
}

#[tokio::test]
async fn a_right_on_one_group_shows_and_manages_only_its_members() {
    let sim = Sim::start().await;
    for group in ["ops", "dev"] {
        sim.api.post("/access/groups", &format!("groupid={group}")).await.succeeded();
    }
    let rights = json!({"/access/groups/ops": ["User.Modify"], "/access/realm/pve": ["Realm.AllocateUser"]});
    let lead = sim.token("lead@pve!admin", rights).await;
    lead.post("/access/users", "userid=kim@pve groups=ops").await.succeeded();
    let other_group = lead.post("/access/users", "userid=lee@pve groups=dev").await;
    other_group.is(403, "Permission check failed (/access/groups/dev, User.Modify)");
    let other_realm = lead.post("/access/users", "userid=lee@pam groups=ops").await;
    other_realm.is(403, "Permission check failed (/access/realm/pam, Realm.AllocateUser)");
    lead.post("/access/users/kim@pve/token/ci", "").await.succeeded();

    assert_eq!(lead.get("/access/groups").await, json!([{"groupid": "ops", "users": "kim@pve"}]));
    assert_eq!(lead.get("/access/users").await[0]["groups"], Value::Null);
    let full = lead.get("/access/users?full=1").await;
    assert_eq!(rows(&full).len(), 1);
    assert_eq!(full[0]["groups"], "ops");
    assert_eq!(full[0]["tokens"], json!([{"tokenid": "ci", "expire": 0, "privsep": 1}]));
    sim.api.call("GET", "/access/users/nobody@pve/token", "").await.is(403, "Permission check failed");
}

#[tokio::test]
async fn each_kind_of_object_needs_its_own_privilege_to_write() {
    let sim = Sim::with_vm("").await;
    let auditor = sim.token("ops@pve!audit", json!({"/": ["Sys.Audit", "VM.Audit"]})).await;
    for (path, params, lack) in [
        ("/access/groups", "groupid=ops", "/access/groups, Group.Allocate"),
        ("/access/roles", "roleid=Ops", "/access, Sys.Modify"),
        ("/cluster/firewall/groups", "group=web", "/, Sys.Modify"),
        ("/cluster/backup", "all=1 schedule=daily", "/, Sys.Modify"),
        ("/cluster/replication", "id=100-0 type=local target=pve2", "/vms/100, VM.Replicate"),
        ("/cluster/ha/rules", "rule=home type=node-affinity resources=vm:100", "/, Sys.Console"),
        ("/storage", "storage=tank type=zfspool pool=tank", "/storage, Datastore.Allocate"),
        ("/cluster/sdn/zones", "zone=lab type=simple", "/sdn/zones, SDN.Allocate"),
    ] {
        auditor.post(path, params).await.is(403, &format!("Permission check failed ({lack})"));
    }
    let operator = sim.token("ops@pve!jobs", json!({"/": ["Sys.Modify"]})).await;
    let job = operator.post("/cluster/backup", "all=1 schedule=daily").await;
    job.is(403, "Permission check failed (/storage/local, Datastore.Allocate)");
}
