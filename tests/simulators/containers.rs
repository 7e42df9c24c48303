//! Containers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Answer, GIB, SSH_KEY, Sim, row, text};

const CT: &str = "/nodes/pve1/lxc/100";
const CREATE: &str = "vmid=100 ostemplate=local:vztmpl/alpine.tar.xz";

async fn with_template(flags: &[&str]) -> Sim {
    let sim = Sim::with(flags).await;
    sim.add_volume("local:vztmpl/alpine.tar.xz", 1 << 20).await;
    sim
}

async fn with_container(options: &str) -> Sim {
    let sim = with_template(&[]).await;
    sim.api.run("POST", "/nodes/pve1/lxc", &format!("{CREATE} storage=local-lvm {options}")).await;
    sim.until_idle().await;
    sim
}

#[tokio::test]
async fn creation_fills_in_defaults_and_hides_what_is_create_only() {
    let sim = with_container(&format!("password=secret ssh-public-keys={}", SSH_KEY.replace(' ', "~"))).await;
    let mut config = sim.api.config(CT).await;
    config.as_object_mut().unwrap().remove("digest");
    let expected = json!({
        "arch": "amd64", "hostname": "CT100", "memory": 512, "ostype": "alpine",
        "rootfs": "local-lvm:vm-100-disk-0,size=4G", "swap": 512, "unprivileged": 1,
    });
    assert_eq!(config, expected);
    let guest = sim.guest(100).await;
    assert_eq!([&guest["password"], &guest["sshKeys"]], ["secret", SSH_KEY]);
    sim.api.update(CT, "password=changed").await.rejects("password", "not defined in schema");
    sim.api.update(CT, "unprivileged=1").await.is(500, "unable to modify read-only option: 'unprivileged'");
    sim.api.post("/nodes/pve1/lxc", CREATE).await.is(500, "CT 100 already exists on node 'pve1'");
}

#[tokio::test]
async fn creation_needs_a_template_on_the_host_and_room_for_containers() {
    let sim = with_template(&[]).await;
    let on_local = sim.api.post("/nodes/pve1/lxc", CREATE).await;
    on_local.rejects("storage", "storage 'local' does not support container directories");
    let elsewhere = sim.api.task("POST", "/nodes/pve2/lxc", &format!("{CREATE} rootfs=local-lvm:8")).await;
    assert_eq!(elsewhere, "unable to create CT 100 - volume 'local:vztmpl/alpine.tar.xz' does not exist");
}

#[tokio::test]
async fn version_8_creates_privileged_containers_by_default() {
    let sim = with_template(&["--pve", "8"]).await;
    sim.api.run("POST", "/nodes/pve1/lxc", &format!("{CREATE} rootfs=local-lvm:8")).await;
    assert_eq!(sim.api.config(CT).await.get("unprivileged"), None);
    let refusal =
        "Permission check failed (changing feature flags for privileged container is only allowed for root@pam)";
    sim.api.update(CT, "features=nesting=1").await.is(403, refusal);
}

#[tokio::test]
async fn values_are_respelt() {
    let sim = with_container("").await;
    for (key, sent, read) in [
        ("description", "ours", "ours\n"),
        ("nameserver", "192.0.2.53,192.0.2.54", "192.0.2.53 192.0.2.54"),
        ("tags", "B,a", "a;b"),
        ("features", "nesting=on", "nesting=on"),
        ("startup", "up=3,order=1", "up=3,order=1"),
        ("hostname", "Web.Lab.test", "Web.Lab.test"),
        ("mp0", "local-lvm:2,backup=1,mp=/data", "local-lvm:vm-100-disk-1,mp=/data,backup=1,size=2G"),
    ] {
        assert_eq!(sim.api.set(CT, &format!("{key}={sent}")).await[key], read);
    }
    let nic = sim.api.set(CT, "net0=ip=dhcp,name=eth0").await["net0"].take();
    assert!(text(&nic).starts_with("name=eth0,hwaddr=BC:24:11:") && text(&nic).ends_with(",ip=dhcp,type=veth"));
    assert_ne!(sim.api.set(CT, "net0=ip=dhcp,name=eth0").await["net0"], nic);
}

#[tokio::test]
async fn an_update_stores_rootfs_literally_and_only_resize_grows_it() {
    let sim = with_container("").await;
    let resize = format!("{CT}/resize");
    sim.api.call("PUT", &resize, "disk=rootfs size=2G").await.is(500, "unable to shrink disk size");
    sim.api.call("PUT", &resize, "disk=rootfs size=4G").await.is(500, "disk is already at specified size");
    sim.api.run("PUT", &resize, "disk=rootfs size=6G").await;
    for rootfs in ["local-lvm:vm-100-disk-0,size=64G", "local-lvm:8"] {
        let config = sim.api.set(CT, &format!("rootfs={rootfs}")).await;
        assert_eq!([&config["rootfs"], &config["unused0"]], [&json!(rootfs), &Value::Null]);
        assert_eq!(sim.volume("local-lvm:vm-100-disk-0").await["size"], 6 * GIB);
    }
}

#[tokio::test]
async fn what_reaches_into_the_host_is_for_root() {
    let sim = with_container("").await;
    for (params, what) in [
        ("hookscript=local:snippets/hook.sh", "changing the hookscript"),
        ("features=keyctl=0", "changing feature flags (except nesting)"),
        ("mp0=/srv,mp=/srv", "mount point type bind"),
        ("dev0=/dev/null", "configuring device passthrough"),
    ] {
        sim.api
            .update(CT, params)
            .await
            .is(403, &format!("Permission check failed ({what} is only allowed for root@pam)"));
    }
}

#[tokio::test]
async fn a_hook_script_must_be_an_executable_file() {
    let sim = with_container("").await;
    let (root, hook) = (sim.root("pve1").await, "hookscript=local:snippets/hook.sh");
    let file = Path::new(text(&sim.description["hosts"]["pve1"]["snippets"])).join("hook.sh");
    root.update(CT, hook).await.is(500, "script 'local:snippets/hook.sh' does not exist");
    fs::write(&file, "#!/bin/sh\n").unwrap();
    root.update(CT, hook).await.is(500, "script 'local:snippets/hook.sh' is not executable");
    fs::set_permissions(&file, Permissions::from_mode(0o755)).unwrap();
    root.set(CT, hook).await;
    sim.api.run("DELETE", "/nodes/pve1/storage/local/content/local:snippets/hook.sh", "").await;
    assert!(
        sim.api
            .task("POST", &format!("{CT}/status/start"), "")
            .await
            .starts_with("hookscript error for 100 on pre-start")
    );
}

#[tokio::test]
async fn a_running_container_has_addresses_and_takes_some_changes_at_once() {
    let sim = with_container("start=1 net0=name=eth0,bridge=vmbr0,ip=dhcp").await;
    let eth0 = row(&sim.api.get(&format!("{CT}/interfaces")).await, "name", "eth0");
    assert_eq!([&eth0["inet"], &eth0["ip-addresses"][0]["ip-address-type"]], ["198.51.100.10/24", "inet"]);
    sim.api.set(CT, "memory=1024 cores=2 mp0=local-lvm:1,mp=/data nameserver=192.0.2.53").await;
    assert_eq!(sim.guest(100).await["pending"], json!({"nameserver": "192.0.2.53"}));

    sim.api.post(&format!("{CT}/status/start"), "").await.is(500, "CT 100 already running");
    sim.api.call("DELETE", CT, "").await.is(500, "unable to destroy CT 100 - container is running");
    sim.api.run("POST", &format!("{CT}/status/shutdown"), "").await;
    sim.api.post(&format!("{CT}/status/stop"), "").await.is(500, "CT 100 not running");
    assert_eq!(sim.api.get(&format!("{CT}/interfaces")).await, Value::Null);
}

#[tokio::test]
async fn a_container_migrates_by_restarting() {
    let sim = with_container("start=1").await;
    assert_eq!(sim.api.task("POST", &format!("{CT}/migrate"), "target=pve2 online=1").await, "migration aborted");
    sim.api.run("POST", &format!("{CT}/migrate"), "target=pve2 restart=1").await;
    let guest = sim.guest(100).await;
    assert_eq!([&guest["host"], &guest["running"], &guest["boots"]], [&json!("pve2"), &json!(true), &json!(2)]);
}

#[tokio::test]
async fn commands_are_recorded_only_for_a_running_container_on_that_host() {
    let sim = with_container("").await;
    let exec = async |host: &str| {
        Answer::to(sim.control_request("POST", &format!("guests/100/exec?host={host}")).body("apk add openssh"))
            .await
            .status
    };
    assert_eq!(exec("pve1").await, 400);
    sim.api.run("POST", &format!("{CT}/status/start"), "").await;
    assert_eq!([exec("pve2").await, exec("pve1").await], [400, 200]);
    assert_eq!(sim.guest(100).await["commands"], json!(["apk add openssh"]));
}
