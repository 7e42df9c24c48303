//! The examples that lead from a commit to a cluster.

use super::{define, seed_file, take_log, vmid_of};
use crate::support::action::read;
use crate::support::http::{Server, respond};
use crate::support::lab::{Lab, Project, Run};
use crate::support::process::{Background, succeed};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

/// The example's own commands would dial its nodes, so each is checked for being accepted, and then only logs.
fn lab_for(example: &str) -> Lab {
    let lab = Lab::new();
    lab.copy(&format!("example-repo/{example}"));
    let commands = read::<Value>(format!("example-repo/{example}/host/commands.yaml"))["commands"].take();
    lab.configure(|config| config["commands"] = commands.clone());
    lab.run(&["secret", "any"]).exits(0);
    define(&lab, &commands.as_object().unwrap().keys().map(String::as_str).collect::<Vec<_>>());
    lab
}

#[test]
#[ignore = "needs bsdtar"]
fn two_environments_come_from_one_profile_each_with_its_own_token() {
    let lab = Lab::new();
    lab.copy("example-repo/environments");
    lab.converge();
    lab.apply_without_writes().exits(0);
    for (cluster, subnet, memory) in [("staging", "192.0.2", "2048"), ("production", "198.51.100", "8192")] {
        let agent = format!("{cluster}-agent-1");
        let token = lab.run(&["secret", &format!("{cluster}-token")]).stdout;
        let user_data = seed_file(&lab, &agent, "user-data");
        assert!(user_data.contains(&format!("token: {token}")) && user_data.contains(&format!("//{subnet}.11:6443")));
        assert!(seed_file(&lab, &agent, "network-config").contains(&format!("{subnet}.21/24")));
        assert_eq!(lab.setting(vmid_of(&lab, &agent).unwrap(), "memory"), memory);
    }
    let log = std::fs::read_to_string(lab.root.path().join("sim/commands.log")).unwrap();
    assert_eq!((log.matches("configure").count(), log.matches("fetch-kubeconfig").count()), (6, 2));
    assert!(log.rfind("staging") < log.find("production"), "{log}");
}

#[test]
#[ignore = "needs bsdtar"]
fn every_k3s_node_gets_the_token_and_only_the_first_may_found_the_cluster() {
    let lab = lab_for("k3s-complete");
    lab.converge();
    assert_eq!(take_log(&lab), ["k3s-kubeconfig k3s-server-1 192.0.2.11"]);
    let token = lab.run(&["secret", "k3s-token"]).stdout;
    for (node, role) in [("server-1", "server"), ("server-3", "server"), ("agent-2", "agent")] {
        let cloud: Value = serde_yaml::from_str(&seed_file(&lab, &format!("k3s-{node}"), "user-data")).unwrap();
        let k3s: Value = serde_yaml::from_str(cloud["write_files"][0]["content"].as_str().unwrap()).unwrap();
        let (commands, is_first) = (cloud["runcmd"].to_string(), node == "server-1");
        assert_eq!(k3s["token"], token.trim());
        assert_eq!(k3s["server"].as_str(), (!is_first).then_some("https://192.0.2.11:6443"));
        assert_eq!(commands.contains("for other in 192.0.2.12 192.0.2.13;"), is_first);
        assert!(commands.ends_with(&format!("sh -s - {role}\"]")), "{commands}");
    }
}

#[test]
#[ignore = "needs xz"]
fn talos_nodes_are_made_from_a_compressed_image_and_configured_before_the_bootstrap() {
    let lab = lab_for("talos-complete");
    let image = lab.root.path().join("image.raw");
    std::fs::write(&image, vec![7; 1 << 20]).unwrap();
    let packed = Command::new("xz").arg("-c").arg(image).output().unwrap().stdout;
    let factory = Server::start(false, move |_| Some(respond(200, packed.clone())));
    lab.edit("cluster.yaml", "https://factory.example.com", &factory.url);
    lab.converge();
    let log = take_log(&lab);
    let of_control_plane: Vec<_> = log.iter().filter(|line| line.contains("controlplane")).collect();
    assert_eq!(log.len(), 7);
    assert_eq!(
        of_control_plane[3..],
        ["talos-bootstrap talos-controlplane-1 192.0.2.31", "talos-kubeconfig talos-controlplane-1 192.0.2.31"]
    );
}

/// In a network namespace with no route, each call to a node must get as far as connecting.
#[test]
#[ignore = "needs talosctl and root"]
fn the_talos_script_makes_valid_configurations_and_calls_that_talosctl_accepts() {
    let project = Project::new();
    let folder = project.root.path();
    let tools = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../talos/bin");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("example-repo/talos-complete/host/talos");
    let steps: [(&[&str], &str); 3] = [
        (&["configure", "192.0.2.31"], "error applying new configuration"),
        (&["bootstrap"], "error executing bootstrap"),
        (&["kubeconfig"], "error copying"),
    ];
    for (arguments, failure) in steps {
        let mut command = Command::new("unshare");
        command.args(["--net", "--pid", "--fork", "--kill-child"]).arg(&script).args(arguments).current_dir(folder);
        command.env_clear().env("HOME", folder).env("PATH", format!("{}:/usr/bin:/bin", tools.display()));
        command.envs([
            ("TRUEUP_NODE_CLUSTER", "talos"),
            ("TRUEUP_NODE_GROUP", "worker"),
            ("TRUEUP_NODE_ADDRESS", "192.0.2.41"),
        ]);
        let run = Background::start(&mut command, &folder.join(format!("{}.log", arguments[0])));
        run.wait_for(failure);
        assert!(run.log().contains("192.0.2.41:50000: connect: network is unreachable"), "{}", run.log());
        run.signal("KILL");
    }
    let talosctl = || Command::new(tools.join("talosctl"));
    for kind in ["controlplane", "worker"] {
        let file = folder.join(format!("talos.talos/{kind}.yaml"));
        Run::of(talosctl().args(["validate", "--mode", "cloud", "--config"]).arg(&file)).exits(0).says("is valid");
        assert!(succeed(Command::new("cat").arg(file)).contains("endpoint: https://192.0.2.31:6443"));
    }
}
