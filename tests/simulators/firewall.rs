//! What belongs to a guest outside its configuration: its firewall and its entries in the ACL.

use serde_json::{Value, json};

use crate::harness::{Sim, VM, row, rows};

#[tokio::test]
async fn a_rule_outlives_the_set_and_the_alias_that_it_names() {
    let sim = Sim::with_vm("").await;
    let call = async |method: &str, path: &str, params: &str| {
        sim.api.call(method, &format!("{VM}/firewall/{path}"), params).await
    };
    call("POST", "aliases", "name=Office cidr=192.0.2.7/32 comment=desk").await.succeeded();
    call("POST", "ipset", "name=Admins").await.succeeded();
    call("POST", "ipset/admins", "cidr=198.51.100.5/24 nomatch=1").await.succeeded();
    call("PUT", "ipset/admins/198.51.100.0%2F24", "comment=all").await.succeeded();
    call("POST", "rules", "type=in action=DROP source=+guest/admins dest=guest/office").await.succeeded();

    let firewall = sim.look("state").await["firewalls"]["100"].take();
    assert_eq!(firewall["aliases"]["office"]["cidr"], "192.0.2.7");
    let entry = json!({"cidr": "198.51.100.0/24", "comment": "all"});
    assert_eq!(firewall["ipsets"]["admins"]["entries"], json!({"198.51.100.0/24": entry}));

    call("DELETE", "ipset/admins", "").await.is(500, "IPSet 'admins' is not empty");
    call("DELETE", "ipset/admins", "force=1").await.succeeded();
    call("DELETE", "aliases/OFFICE", "").await.succeeded();
    let errors = json!({"source": "no such ipset 'admins'", "dest": "no such alias 'guest/office'"});
    assert_eq!(call("GET", "rules/0", "").await.data()["errors"], errors);
}

#[tokio::test]
async fn a_guest_uses_the_names_of_the_cluster_and_follows_a_renamed_group() {
    let sim = Sim::with_vm("").await;
    let rules = format!("{VM}/firewall/rules");
    sim.api.post("/cluster/firewall/ipset", "name=admins").await.succeeded();
    sim.api.post("/cluster/firewall/groups", "group=web").await.succeeded();
    sim.api.post("/cluster/firewall/groups/web", "type=group action=web").await.rejects("type", "invalid rule type");
    sim.api.post(&rules, "type=in action=ACCEPT source=+dc/admins").await.succeeded();
    sim.api.post(&rules, "type=group action=web").await.succeeded();
    sim.api.post("/cluster/firewall/groups", "group=www rename=web").await.succeeded();

    let state = sim.look("state").await;
    assert_eq!(state["firewalls"]["100"]["rules"][0]["action"], "www");
    assert_eq!(state["clusterFirewall"]["groups"], json!({"www": {"comment": "", "rules": []}}));
}

#[tokio::test]
async fn entries_in_the_acl_take_effect_and_go_with_their_guest() {
    let sim = Sim::with_vm("").await;
    let viewer = sim.token("ops@pve!viewer", json!({})).await;
    assert_eq!(viewer.call("GET", &format!("{VM}/config"), "").await.status, 403);
    sim.api.call("PUT", "/access/acl", "path=/vms/100 roles=PVEAuditor tokens=ops@pve!viewer").await.succeeded();
    viewer.config(VM).await;
    assert_eq!(row(&sim.api.get("/access/acl").await, "path", "/vms/100")["roleid"], "PVEAuditor");

    sim.api.run("DELETE", VM, "").await;
    assert_eq!(row(&sim.api.get("/access/acl").await, "path", "/vms/100"), Value::Null);
}

#[tokio::test]
async fn who_may_allocate_a_guest_sees_its_entries_and_passes_on_only_its_own_rights() {
    let sim = Sim::with_vm("").await;
    let owner = sim.token("ops@pve!owner", json!({"/vms": ["VM.*"]})).await;
    let grant =
        async |role| owner.call("PUT", "/access/acl", &format!("path=/vms/100 roles={role} users=ops@pve")).await;
    grant("PVEVMUser").await.succeeded();
    grant("PVEAuditor").await.rejects("role", "superset of privileges");
    let visible = owner.get("/access/acl").await;
    assert_eq!(rows(&visible).iter().map(|entry| &entry["path"]).collect::<Vec<_>>(), ["/vms/100"]);
}
