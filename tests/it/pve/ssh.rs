//! What goes over SSH, against a real sshd for each host. Behind it, stand-ins for Proxmox's tools drive the simulator.

use super::{container, file, set, standalone, writes_to};
use crate::support::lab::Lab;
use crate::support::sshd::{Sshd, generate_key};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;

/// Makes SSH the only direct way to the hosts. Each has a home of its own in the lab's folder.
pub fn over_ssh(lab: &Lab) -> Vec<Sshd> {
    let root = lab.root.path();
    let key = generate_key(&root.join("key"));
    let (mut servers, mut hosts) = (Vec::new(), json!({}));
    for (name, host) in lab.sim["hosts"].as_object().unwrap() {
        let (home, text) = (root.join("homes").join(name), |value: &Value| value.as_str().unwrap().to_owned());
        let environment = [
            ("HOME", home.display().to_string()),
            ("PATH", format!("{}/tests/it/pve/stand-ins:/usr/bin:/bin", env!("CARGO_MANIFEST_DIR"))),
            ("SIM", format!("{}/sim", text(&lab.sim["control"]))),
            ("PVE_HOST", name.clone()),
            ("PVE_URL", text(&host["url"])),
            ("PVE_TOKEN", text(&host["token"])),
            ("PVE_CA", text(&host["ca"])),
        ];
        let environment: String = environment.iter().map(|(name, value)| format!("{name}='{value}' ")).collect();
        let server = Sshd::start(&home, &format!("ForceCommand env {environment} sh -c \"$SSH_ORIGINAL_COMMAND\""));
        std::fs::write(home.join("client.pub"), &key).unwrap();
        hosts[name] = json!({"address": "127.0.0.1", "sshPort": server.port});
        servers.push(server);
    }
    std::fs::write(root.join("known hosts"), servers.iter().map(Sshd::known_host).collect::<String>()).unwrap();
    set(lab, "hosts", hosts);
    set(lab, "ssh", json!({"user": servers[0].user, "keyFile": "key", "knownHostsFile": "known hosts"}));
    servers
}

#[test]
#[ignore = "needs sshd"]
fn snippets_are_written_and_deleted_and_only_on_a_known_host() {
    let lab = Lab::new();
    let servers = over_ssh(&lab);
    let text = "#!/bin/sh\necho \"it's\" $(id) `x` é\n";
    lab.write("hook", text);
    lab.declare(file("hook.sh", "content: snippets, storage: local, hosts: [pve1], mode: '0750', data: {file: hook}"));
    lab.converge();
    let path = lab.root.path().join("sim/hosts/pve1/local/snippets/hook.sh");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o750);

    lab.declare("");
    lab.policy("destroy: [ProxmoxFile/hook.sh]");
    let known = lab.root.path().join("known hosts");
    let right = std::fs::read_to_string(&known).unwrap();
    for wrong in [
        String::new(),
        servers.iter().map(|server| server.known_host().replace(&server.host_key, super::KEY)).collect(),
    ] {
        std::fs::write(&known, wrong).unwrap();
        lab.apply_without_writes().exits(2).says("host key of 127.0.0.1 is unknown or has changed");
    }
    std::fs::write(&known, right).unwrap();
    lab.converge();
    assert!(!path.exists());
}

#[test]
#[ignore = "needs sshd and curl"]
fn each_first_boot_command_succeeds_once_and_a_failed_one_is_tried_again() {
    let lab = Lab::new();
    let commands = r#"firstBoot: ["echo \"it's\" '$HOME; a' >>log", "test -e ready || { echo not yet >&2; exit 3; }", "echo last >>log"]"#;
    lab.declare(container(&format!("nics: {{net0: {{bridge: vmbr0, address: dhcp}}}}, {commands}")));
    lab.apply_without_writes().exits(2).says("no SSH access to pve1");
    let _servers = over_ssh(&lab);
    lab.apply().exits(2).says("command 2").says("not yet");
    let inside = lab.root.path().join("homes/pve1/400");
    std::fs::write(inside.join("ready"), "").unwrap();
    lab.converge();
    assert_eq!(std::fs::read_to_string(inside.join("log")).unwrap(), "it's $HOME; a\nlast\n");
    // A later release must find it under this name, or it would run the command again.
    assert!(inside.join("var/lib/trueup/first-boot-3-e424313c").exists());

    let ran = lab.guest(400)["commands"].clone();
    lab.edit("main.yaml", "last", "other");
    lab.apply_without_writes().exits(1).says("`firstBoot` is set only at creation");
    assert_eq!(lab.guest(400)["commands"], ran);
}

#[test]
#[ignore = "needs sshd and curl"]
fn the_mark_lets_nobody_test_guesses_at_a_password_in_first_boot() {
    let fingerprint_with = |password: &str| {
        let lab = Lab::new();
        let _servers = over_ssh(&lab);
        lab.declare(container(&format!("firstBoot: ['DB_PASSWORD={password} true']")));
        lab.converge();
        let notes = lab.setting(400, "description");
        notes.split_once("firstBoot:").unwrap().1[..8].to_owned()
    };
    assert_eq!(fingerprint_with("hunter2"), fingerprint_with("swordfish"));
}

#[test]
#[ignore = "needs sshd, with host keys in /etc/ssh, and curl"]
fn a_cluster_forms_with_no_password() {
    let lab = standalone();
    let _servers = over_ssh(&lab);
    set(&lab, "rootPassword", Value::Null);
    lab.copy("example-repo/hosts");
    lab.converge();
    assert_eq!(lab.state()["hosts"].to_string().matches("192.0.2.10").count(), 3);
    assert!(lab.state()["cluster"] == "lab" && writes_to(&lab, "/config/join").is_empty());
}
