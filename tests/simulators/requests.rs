//! How requests are read, checked and refused.

use serde_json::json;

use crate::harness::{Answer, Sim, VM, text};

#[tokio::test]
async fn parameters_are_checked_against_the_table() {
    let sim = Sim::with_vm("").await;
    sim.api.post("/nodes/pve1/qemu", "").await.rejects("vmid", "property is missing and it is not optional");
    let cases = [
        ("memroy=1", "property is not defined in schema and the schema does not allow additional properties"),
        ("scsi31=local-lvm:1", "property is not defined in schema"),
        ("onboot=true", "type check ('boolean') failed - got 'true'"),
        ("cores=0", "value must have a minimum value of 1"),
        ("bios=uefi", "does not have a value in the enumeration"),
        ("name=my_vm", "invalid format - value does not look like a valid DNS name\n"),
        ("tags=a:b", "invalid characters in tag"),
        ("net0=virtio=01:00:5E:00:00:01", "invalid format - format error\nnet0.macaddr: "),
        ("ipconfig0=ip=192.0.2.1", "ipconfig0.ip: "),
        ("virtio1=local-lvm:8,ssd=1", "virtio1.ssd: property is not defined in schema"),
        ("sata0=local-lvm:8,iothread=1", "sata0.iothread: property is not defined in schema"),
        ("scsi0=local-lvm:8,mbps=1,mbps_rd=1", "unable to parse drive options"),
        ("sshkeys=ssh-ed25519+AAA", "invalid format - invalid urlencoded string: ssh-ed25519+AAA"),
        (&format!("description={}", "x".repeat(8193)), "value may only be 8192 characters long"),
    ];
    for (pair, problem) in cases {
        sim.api.update(VM, pair).await.rejects(pair.split('=').next().unwrap(), problem);
    }
}

#[tokio::test]
async fn version_8_refuses_what_came_with_9() {
    let (old, new) = (Sim::with(&["--pve", "8"]).await, Sim::start().await);
    assert_eq!(old.api.get("/version").await["release"], "8.4");
    old.api.post("/nodes/pve1/qemu", "vmid=100 allow-ksm=0").await.rejects("allow-ksm", "not defined in schema");
    new.api.run("POST", "/nodes/pve1/qemu", "vmid=100 allow-ksm=0").await;
}

#[tokio::test]
async fn json_bodies_take_booleans_but_not_null() {
    let sim = Sim::with_vm("").await;
    let put = async |body| Answer::to(sim.api.request("PUT", &format!("{VM}/config")).json(&body)).await;
    put(json!({"onboot": true, "cores": 2})).await.succeeded();
    assert_eq!(sim.api.config(VM).await["onboot"], 1);
    assert_eq!(put(json!({"cores": null})).await.status, 500);
}

#[tokio::test]
async fn forms_split_at_semicolons_and_lose_what_follows_a_second_equals_sign() {
    let sim = Sim::with_vm("").await;
    let put = async |query: &str, body: &'static str| {
        Answer::to(sim.api.request("PUT", &format!("{VM}/config{query}")).body(body)).await
    };
    put("?name=query", "description=a=b;cores=2&name=body").await.succeeded();
    let config = sim.api.config(VM).await;
    assert_eq!([&config["description"], &config["cores"], &config["name"]], [&json!("a"), &json!(2), &json!("query")]);
    put("", "name=a&name=b").await.rejects("name", "got ARRAY");
}

#[tokio::test]
async fn the_server_refuses_what_it_cannot_read() {
    let sim = Sim::with_vm("").await;
    let config = format!("{VM}/config");
    Answer::to(sim.api.request("DELETE", VM).body("purge=1")).await.is(501, "Unexpected content for method 'DELETE'");
    Answer::to(sim.api.request("PUT", &config).body("x".repeat((512 << 10) + 1))).await.is(501, "for data too large");
    let chunked = sim.api.request("PUT", &config).header("transfer-encoding", "chunked").body("cores=2");
    Answer::to(chunked).await.is(501, "chunked transfer encoding not supported");
    assert_eq!(
        Answer::to(sim.api.request("PUT", &config).header("content-type", "text/xml").body("<a/>")).await.status,
        506
    );
    sim.api.post("/version", "").await.is(501, "Method 'POST /version' not implemented");
}

#[tokio::test]
async fn deleting_an_absent_key_succeeds_but_setting_it_too_does_not() {
    let sim = Sim::with_vm("cores=2").await;
    assert_eq!(sim.api.set(VM, "delete=cores,tags").await.get("cores"), None);
    sim.api.update(VM, "cores=2 delete=cores").await.rejects("delete", "at the same time");
    sim.api.update(VM, "delete=memroy").await.rejects("delete", "unknown option 'memroy'");
    sim.api.update(VM, "").await.is(500, "no options specified");
}

#[tokio::test]
async fn a_guest_elsewhere_reads_like_a_missing_one() {
    let sim = Sim::start().await;
    for (path, file) in [
        ("pve1/qemu/100", "pve1/qemu-server/100"),
        ("pve1/qemu/9000", "pve1/qemu-server/9000"),
        ("pve2/lxc/9000", "pve2/lxc/9000"),
    ] {
        let answer = sim.api.call("GET", &format!("/nodes/{path}/config"), "").await;
        let message = format!("Configuration file 'nodes/{file}.conf' does not exist");
        answer.is(500, &message);
        assert_eq!(answer.body, json!({"data": null, "message": message + "\n"}));
    }
    let taken = sim.api.post("/nodes/pve1/qemu", "vmid=9000").await;
    taken.is(500, "unable to create VM 9000 - VM 9000 already exists on node 'pve2'");
    assert!(sim.api.call("GET", "/nodes/pve9/qemu", "").await.reason.starts_with("hostname lookup 'pve9' failed"));
}

#[tokio::test]
async fn a_stale_digest_is_refused_and_covers_pending_changes() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:1").await;
    let stale = format!("digest={}", text(&sim.api.config(VM).await["digest"]));
    sim.api.update(VM, &format!("cores=2 {stale}")).await.succeeded();
    let mismatch = "checksum mismatch (file change by other user?)";
    sim.api.update(VM, &format!("cores=3 {stale}")).await.is(500, mismatch);
    assert_eq!(sim.api.task("PUT", &format!("{VM}/resize"), &format!("disk=scsi0 size=2G {stale}")).await, mismatch);
    let moved = sim.api.post(&format!("{VM}/move_disk"), &format!("disk=scsi0 storage=shared {stale}")).await;
    moved.is(500, "detected modified configuration - file changed by other user? Try again.");
}

#[tokio::test]
async fn absurd_values_get_an_answer() {
    let sim = Sim::with_running_vm("scsi0=local-lvm:1").await;
    let huge = "9".repeat(40);
    assert_eq!(sim.api.update(VM, &format!("scsi1=local-lvm:{huge}")).await.status, 500);
    assert_eq!(sim.api.update(VM, "scsi1=local:snippets/../../x").await.status, 500);
    assert_ne!(sim.api.task("PUT", &format!("{VM}/resize"), &format!("disk=scsi0 size=+{huge}T")).await, "OK");
    sim.api.set(VM, &format!("cores={0} sockets={0} memory={0} description=\u{e9}\u{0}", u64::MAX)).await;
    sim.api.run("POST", &format!("{VM}/status/reboot"), &format!("timeout={huge}")).await;
    sim.until_idle().await;
    sim.control("statistics", json!({})).await;
    assert!(sim.api.get("/cluster/resources").await.is_array());
}
