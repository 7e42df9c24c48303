//! Logins, privileges and what only root may do.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use serde_json::json;

use crate::harness::{Sim, VM, row, text};

#[tokio::test]
async fn strangers_get_401_with_a_reason_and_no_body() {
    let sim = Sim::start().await;
    let anonymous = sim.api.with_headers(&[]);
    let answer = anonymous.call("GET", "/no/such/call", "").await;
    answer.is(401, "No ticket");
    assert_eq!(answer.body, "");
    let impostor = sim.api.with_headers(&[("authorization", "PVEAPIToken=trueup@pve!sim=wrong")]);
    impostor.call("GET", "/version", "").await.is(401, "Authentication failed!");
    anonymous.post("/access/ticket", "username=root@pam password=wrong").await.is(401, "authentication failure");
}

#[tokio::test]
async fn a_ticket_needs_its_csrf_token_renews_itself_and_expires() {
    let sim = Sim::with_vm("").await;
    sim.control("users", json!({"id": "ops@pve", "password": "secret", "acl": {"/": ["*"]}})).await;
    let login = sim.api.with_headers(&[]).post("/access/ticket", "username=ops realm=pve password=secret").await.data();
    let cookie_only = sim.api.with_headers(&[("cookie", &format!("PVEAuthCookie={}", text(&login["ticket"])))]);
    assert_eq!(cookie_only.get("/version").await["release"], "9.2");
    assert_eq!(cookie_only.update(VM, "cores=2").await.status, 401);

    let renewed = sim.api.log_in("ops@pve", text(&login["ticket"])).await;
    assert_eq!(renewed.set(VM, "cores=2").await["cores"], 2);
    sim.control("tickets/expire", json!({})).await;
    renewed.call("GET", "/version", "").await.is(401, "Authentication failed!");
}

#[tokio::test]
async fn a_token_of_root_is_not_root() {
    let sim = Sim::with_vm("").await;
    let token = sim.token("root@pam!automation", json!({"/": ["*"]})).await;
    for (key, value) in [
        ("args", "-S"),
        ("arch", "x86_64"),
        ("affinity", "0"),
        ("hugepages", "2"),
        ("vmgenid", "1"),
        ("lock", "backup"),
    ] {
        let refusal = format!("only root can set '{key}' config");
        token.update(VM, &format!("{key}={value}")).await.is(500, &refusal);
        token.update(VM, &format!("delete={key}")).await.is(500, &refusal);
    }
    let script = sim.path("hosts/pve1/local/snippets/hook.sh");
    File::options().create_new(true).write(true).mode(0o755).open(script).unwrap();
    token.update(VM, "hookscript=local:snippets/hook.sh").await.is(500, "only root can set 'hookscript' config");
    token.update(VM, "serial0=/dev/ttyS0").await.is(500, "only root can modify 'serial0' config for real devices");
    for drive in ["scsi0=/dev/sdb", "scsi0=local-lvm:0,import-from=/root/disk.raw"] {
        token.update(VM, drive).await.is(500, "Only root can pass arbitrary filesystem paths.");
    }
    token.update(VM, "cores=2 skiplock=1").await.rejects("skiplock", "Only root may use this option.");
    token
        .post(&format!("{VM}/status/stop"), "keepActive=1")
        .await
        .rejects("keepActive", "Only root may use this option.");
    token
        .post(&format!("{VM}/migrate"), "target=pve2 force=1")
        .await
        .rejects("force", "Only root may use this option.");
    token.post("/cluster/config", "clustername=lab").await.is(403, "Permission check failed (user != root@pam)");

    assert_eq!(sim.root("pve1").await.set(VM, "args=-S scsi0=/dev/sdb").await["args"], "-S");
}

#[tokio::test]
async fn a_token_without_rights_sees_empty_lists_but_can_tell_that_an_id_is_taken() {
    let sim = Sim::start().await;
    let blind = sim.token("ops@pve!blind", json!({})).await;
    for list in ["/cluster/resources?type=vm", "/nodes/pve2/qemu", "/nodes/pve1/storage"] {
        assert_eq!(blind.get(list).await, json!([]));
    }
    assert_eq!(blind.get("/access/permissions").await, json!({}));
    blind
        .call("GET", "/nodes/pve2/qemu/9000/config", "")
        .await
        .is(403, "Permission check failed (/vms/9000, VM.Audit)");
    blind.call("GET", "/cluster/nextid", "vmid=9000").await.rejects("vmid", "VM 9000 already exists");
}

#[tokio::test]
async fn each_key_needs_its_own_privilege_even_when_unchanged() {
    let sim = Sim::with_vm("cores=2").await;
    let limited =
        sim.token("ops@pve!limited", json!({"/vms": ["VM.Audit", "VM.Config.Options", "VM.Config.Network"]})).await;
    assert_eq!(limited.set(VM, "name=web ciuser=ops").await["name"], "web");
    limited.update(VM, "cores=2").await.is(403, "Permission check failed (/vms/100, VM.Config.CPU)");
    limited.update(VM, "startup=order=1").await.is(403, "Permission check failed (/, Sys.Modify)");
    let nic = limited.update(VM, "net0=virtio,bridge=vmbr0,tag=5").await;
    nic.is(403, "Permission check failed (/sdn/zones/localnetwork/vmbr0/5, SDN.Use)");
    assert_eq!(limited.get("/access/permissions?path=/vms/100").await["/vms/100"]["VM.Audit"], 1);
}

#[tokio::test]
async fn rights_through_a_pool_begin_when_the_creation_ends() {
    let sim = Sim::start().await;
    let pooled = sim.token("ops@pve!pooled", json!({"/pool/lab": ["VM.*"]})).await;
    pooled
        .post("/nodes/pve1/qemu", "vmid=100 pool=lab")
        .await
        .is(403, "Permission check failed (pool 'lab' does not exist)");
    sim.api.post("/pools", "poolid=lab").await.succeeded();
    assert_eq!(pooled.post("/nodes/pve1/qemu", "vmid=100 pool=lab tags=a").await.status, 403);

    sim.hold("qmcreate", "work").await;
    let upid = pooled.post("/nodes/pve1/qemu", "vmid=100 pool=lab").await.data();
    assert_eq!(pooled.call("GET", &format!("{VM}/config"), "").await.status, 403);
    sim.release("qmcreate").await;
    assert_eq!(pooled.finish(&upid).await, "OK");
    let listed = row(&pooled.get("/cluster/resources?type=vm").await, "vmid", 100);
    assert_eq!((&listed["node"], listed.get("pool")), (&json!("pve1"), None));
    assert_eq!(sim.api.get("/pools/lab").await["members"][0]["vmid"], 100);
}

#[tokio::test]
async fn only_mapped_devices_are_open_to_tokens() {
    let sim = Sim::with_vm("hostpci0=mapping=gpu usb0=mapping=dongle").await;
    sim.api
        .update(VM, "hostpci1=0000:01:00")
        .await
        .is(500, "only root can set 'hostpci1' config for non-mapped devices");
    sim.api.update(VM, "usb1=host=1234:5678").await.is(500, "only root can modify 'usb1' config for real devices");
    let unmapped = sim.token("ops@pve!vm", json!({"/vms": ["VM.*"]})).await;
    unmapped
        .update(VM, "hostpci1=mapping=gpu")
        .await
        .is(403, "Permission check failed (/mapping/pci/gpu, Mapping.Use)");
    sim.api.set(VM, "hostpci1=mapping=absent").await;
    assert_eq!(
        sim.api.task("POST", &format!("{VM}/status/start"), "").await,
        "PCI device mapping not found for 'absent'"
    );
}
