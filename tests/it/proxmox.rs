//! Logging in to Proxmox, trusting it, and cloning on it.

use crate::support::lab::Lab;
use crate::support::{manifest, until, vm, zone};
use serde_json::{Value, json};

fn configure(lab: &Lab, change: impl FnOnce(&mut serde_json::Map<String, Value>)) {
    lab.configure(|config| change(config["providers"]["pve"].as_object_mut().unwrap()));
}

fn task_is_held(lab: &Lab) -> bool {
    lab.state()["tasks"].as_array().unwrap().iter().any(|task| task["held"] == true)
}

#[test]
fn a_certificate_is_trusted_by_its_authority_or_its_fingerprint_and_not_otherwise() {
    let lab = Lab::new();
    let own = lab.sim["hosts"]["pve1"]["fingerprint"].as_str().unwrap();
    configure(&lab, |pve| pve["fingerprint"] = lab.sim["hosts"]["pve2"]["fingerprint"].clone());
    lab.plan().exits(2).says(own).says("not the pinned one");
    configure(&lab, |pve| drop(pve.remove("fingerprint")));
    lab.plan().exits(2).says("set `caFile` or `fingerprint`");
    let stranger = Lab::new();
    configure(&lab, |pve| drop(pve.insert("caFile".into(), stranger.sim["ca"].clone())));
    lab.plan().exits(2).says("is not trusted");
    assert_eq!(lab.proxmox_requests(), [Value::Null; 0], "the token was sent");
    configure(&lab, |pve| pve["caFile"] = lab.sim["ca"].clone());
    lab.plan().exits(0);
}

#[test]
fn a_ticket_login_works_and_outlives_its_ticket() {
    let lab = Lab::new();
    let login = |password: &Value| {
        configure(&lab, |pve| {
            pve.remove("token");
            pve.insert("login".into(), json!({"user": "root@pam", "password": password}));
        });
    };
    lab.declare(vm("db", 204, ""));
    login(&json!("wrong-canary"));
    lab.plan().exits(2).says("refused the password of root@pam").omits("canary");
    login(&lab.sim["rootPassword"]);
    lab.cause("hold", json!({"type": "qmclone"}));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    until("the clone", || task_is_held(&lab));
    lab.cause("tickets/expire", json!({}));
    lab.cause("release", json!({"type": "qmclone"}));
    assert_eq!(apply.exit_code(), Some(0));
}

#[test]
fn a_wrong_token_is_named_but_not_shown() {
    let lab = Lab::new();
    configure(&lab, |pve| pve["token"] = json!("trueup@pve!sim=canary"));
    lab.plan().exits(2).says("refused the API token").omits("canary");
}

#[test]
fn without_shared_storage_a_clone_is_made_beside_its_template_and_migrated() {
    let lab = Lab::new();
    let config = json!({"name": "local", "template": "1", "scsi0": "local-lvm:base-9001-disk-0,size=2G"});
    lab.cause("guests", json!([{"vmid": 9001, "host": "pve2", "config": config}]));
    let guest = |name, vmid: u32, clone: &str| {
        manifest("ProxmoxVM", name, &format!("vmid: {vmid}, host: pve1, hosts: [pve1, pve2], clone: {{{clone}}}"))
    };
    lab.declare(guest("a", 204, "from: local, full: false"));
    lab.apply_without_writes().exits(2).says("clone.full: true");
    lab.declare(
        guest("a", 204, "from: 9001")
            + &guest("b", 205, "from: debian-12-cloud, storage: local-lvm")
            + &guest("c", 206, "from: debian-12-cloud, full: false"),
    );
    lab.converge();
    for (vmid, storage, migrations) in [(204, "local-lvm:", 1), (205, "local-lvm:", 1), (206, "shared:", 0)] {
        let guest = lab.guest(vmid);
        assert_eq!(
            (&guest["host"], &guest["migrations"], &guest["boots"]),
            (&json!("pve1"), &json!(migrations), &json!(1))
        );
        assert!(lab.setting(vmid, "scsi0").starts_with(storage));
    }
}

#[test]
fn what_would_leave_a_guest_half_made_is_found_before_the_clone() {
    let lab = Lab::new();
    for (manifests, cause) in [
        (vm("db", 204, "").replace("debian-12", "debain-12"), "did you mean `debian-12-cloud`"),
        (vm("db", 204, "").replace("pve1", "pve7"), "the hosts are pve1, pve2, pve3"),
        (vm("db", 204, "disks: {scsi0: {size: 1GiB}}"), "has 3 GiB and cannot shrink"),
        (vm("db", 204, "disks: {scsi1: {size: 1GiB}}"), "set `disks.scsi1.storage`"),
        (vm("db", 204, "nics: {net1: {}}"), "set `nics.net1.bridge`"),
    ] {
        lab.declare(manifests);
        lab.apply_without_writes().exits(2).says(cause);
    }
}

#[test]
fn only_changed_keys_are_sent_and_always_with_a_digest() {
    let lab = Lab::new();
    lab.declare(vm(
        "db",
        204,
        "memory: 4GiB, tags: [a], nics: {net0: {bridge: vmbr0}}, cloudInit: {password: {secret: node-password}}",
    ));
    lab.converge();
    let before = lab.proxmox_writes().len();
    lab.edit("main.yaml", "tags: [a]", "tags: [b]");
    lab.converge();
    let keys = |write: &Value| write["params"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!(
        lab.proxmox_writes()[before..].iter().map(keys).collect::<Vec<_>>(),
        ["description digest", "digest tags", "description digest"]
    );
}

#[test]
fn an_idle_plan_reads_each_guest_once() {
    let lab = Lab::new();
    lab.copy("example-repo/k3s");
    lab.converge();
    let before = lab.proxmox_requests().len();
    lab.plan().exits(0);
    let about_one_guest = |request: &&Value| request["path"].as_str().unwrap().contains("/qemu/");
    assert_eq!(
        lab.proxmox_requests()[before..].iter().filter(about_one_guest).count(),
        lab.state()["guests"].as_object().unwrap().len()
    );
}

#[test]
fn guests_are_worked_on_side_by_side_while_clones_queue_for_their_storage() {
    let lab = Lab::new();
    lab.declare((204..208).map(|vmid| vm(&format!("g{vmid}"), vmid, "")).collect::<String>());
    lab.cause("hold", json!({"type": "qmstart"}));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    until("four starts at once", || {
        lab.state()["tasks"].as_array().unwrap().iter().filter(|task| task["held"] == true).count() == 4
    });
    lab.cause("release", json!({"type": "qmstart"}));
    assert_eq!(apply.exit_code(), Some(0));
    assert!(!apply.log().contains("failed"), "{}", apply.log());
}

#[test]
fn a_locked_guest_is_waited_for_up_to_the_timeout() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    lab.converge();
    lab.cause("guests/204", json!({"lock": "backup"}));
    lab.apply_without_writes().exits(0);
    lab.declare(vm("db", 204, "onBoot: true"));
    configure(&lab, |pve| drop(pve.insert("timeouts".into(), json!({"lock": "1s"}))));
    lab.apply_without_writes().exits(1).says("locked (backup)");
    configure(&lab, |pve| drop(pve.remove("timeouts")));
    let mut apply = lab.spawn(&["apply", "--yes"]);
    apply.wait_for("locked (backup)");
    lab.cause("guests/204", json!({"lock": null}));
    assert_eq!(apply.exit_code(), Some(0));
}

#[test]
fn a_task_that_outlasts_its_timeout_is_reported_and_picked_up_later() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, ""));
    configure(&lab, |pve| drop(pve.insert("timeouts".into(), json!({"copy": "300ms"}))));
    lab.cause("hold", json!({"type": "qmclone"}));
    lab.apply().exits(2).says("did not finish within 300ms").says("timeouts.copy");
    lab.cause("release", json!({"type": "qmclone"}));
    lab.converge();
    assert_eq!(lab.state()["history"]["204"]["creates"], 1);
}

#[test]
fn a_silent_server_is_given_up_on() {
    let lab = Lab::new();
    configure(&lab, |pve| drop(pve.insert("timeouts".into(), json!({"request": "500ms"}))));
    lab.cause("faults", json!({"path": "/cluster/status", "action": "hang"}));
    lab.plan().exits(2).says("no answer in time");
}

#[test]
fn warnings_a_busy_storage_and_a_stale_digest_are_no_failure() {
    let lab = Lab::new();
    lab.declare(vm("db", 204, "onBoot: true"));
    lab.cause("faults", json!({"path": "/clone$", "times": 1, "action": "fail-task", "message": "clone failed: cfs-lock 'storage-shared' error: got lock request timeout"}));
    lab.cause("faults", json!({"path": "/status/start$", "action": "warn-task"}));
    lab.cause("faults", json!({"method": "PUT", "path": "/config$", "times": 1, "action": "status", "message": "checksum mismatch (file change by other user?)"}));
    lab.converge();
}

#[test]
fn a_leased_address_is_published_and_followed_and_stays_while_unknown() {
    let lab = Lab::new();
    lab.declare(
        zone("lab.test", "")
            + &zone("100.51.198.in-addr.arpa", "")
            + &vm("db", 204, "nics: {net0: {address: dhcp}}, dns: {zone: lab.test, ptr: true}"),
    );
    lab.converge();
    lab.cause("guests/204", json!({"lease": "198.51.100.77"}));
    lab.converge();
    assert_eq!(lab.dns.api.values("lab.test", "db.lab.test", "A"), ["198.51.100.77"]);
    assert_eq!(lab.dns.api.values("100.51.198.in-addr.arpa", "77.100.51.198.in-addr.arpa", "PTR"), ["db.lab.test."]);
    lab.cause("guests/204", json!({"running": false}));
    lab.apply_without_writes().exits(1).says("is not known: it is stopped");
}
