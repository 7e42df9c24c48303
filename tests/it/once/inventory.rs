//! The inventory, as the real tools read it.

use crate::support::lab::{Lab, Run};
use crate::support::process::succeed;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

fn lab() -> Lab {
    let lab = Lab::new();
    lab.copy("example-repo/environments");
    lab.edit("clusters.yaml", "  host: pve1\n", "  host: pve1\n  tags: [jump-host]\n");
    lab.converge();
    lab
}

fn save(lab: &Lab, format: &str) -> std::path::PathBuf {
    let path = lab.root.path().join(format!("{format}.json"));
    std::fs::write(&path, lab.run(&["inventory", "--format", format]).exits(0).stdout).unwrap();
    path
}

#[test]
#[ignore = "needs ansible"]
fn ansible_takes_it_as_a_dynamic_inventory() {
    let lab = lab();
    let trueup = lab.command(&[]);
    let script = lab.root.path().join("inventory");
    std::fs::write(&script, format!("#!/bin/sh\nexec {} inventory \"$@\"\n", trueup.get_program().display())).unwrap();
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
    let ansible = |arguments: &[&str]| {
        let mut command = Command::new(std::env::var_os("TRUEUP_PYTHON").expect("a Python that has Ansible"));
        command.envs(trueup.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("LC_ALL", "C.UTF-8");
        command.current_dir(lab.dir()).args(["-m", "ansible"]).args(arguments).arg("-i").arg(&script);
        Run::of(command.stdin(std::process::Stdio::null())).exits(0).omits("WARNING")
    };
    let listed = ansible(&["inventory", "--list"]).json();
    assert_eq!(listed["staging"]["hosts"].as_array().unwrap().len(), 2);
    assert_eq!(listed["production_server"]["hosts"], json!(["production-server-1"]));
    assert_eq!(listed["tag_jump_host"]["hosts"], json!(["bastion"]));

    // `debug` connects to nothing.
    let play = "[{hosts: production_agent, gather_facts: false, tasks: [{debug: {msg: 'at {{ ansible_host }}'}}]}]";
    std::fs::write(lab.root.path().join("play.yml"), play).unwrap();
    ansible(&["playbook", "../play.yml"]).says("at 198.51.100.21").says("at 198.51.100.23").omits("192.0.2.");
}

#[test]
#[ignore = "needs ssh"]
fn ssh_finds_each_guest_at_its_observed_address() {
    let lab = lab();
    let leased = lab.guest(super::vmid_of(&lab, "bastion").unwrap())["interfaces"].to_string();
    let settings = succeed(Command::new("ssh").arg("-F").arg(save(&lab, "ssh")).args(["-G", "bastion"]));
    let address = settings.lines().find_map(|line| line.strip_prefix("hostname ")).unwrap();
    assert!(leased.contains(&format!("\"{address}")) && settings.contains("user ops\n"), "{leased}\n{settings}");
}

#[test]
#[ignore = "needs promtool"]
fn prometheus_takes_it_as_service_discovery() {
    let lab = lab();
    let config = lab.root.path().join("prometheus.yml");
    let job = json!({"job_name": "nodes", "file_sd_configs": [{"files": [save(&lab, "prometheus")]}]});
    std::fs::write(&config, json!({"scrape_configs": [job]}).to_string()).unwrap();
    Run::of(Command::new("promtool").args(["check", "config"]).arg(&config)).exits(0).omits("WARNING");
    let found = Run::of(
        Command::new("promtool").args(["check", "service-discovery", "--timeout=7s"]).arg(&config).arg("nodes"),
    );
    let targets = found.exits(0).json();
    let labels = targets.as_array().unwrap().iter().map(|target| &target["labels"]);
    let agents: Vec<_> = labels.filter(|labels| labels["cluster"] == "staging" && labels["group"] == "agent").collect();
    assert_eq!((agents.len(), &agents[0]["instance"]), (1, &json!("192.0.2.21:9100")));
}

#[test]
fn a_dead_host_keeps_only_its_own_guests_out_and_they_are_named() {
    let lab = lab();
    lab.cause("hosts/pve2", json!({"up": false}));
    let run = lab.run(&["inventory", "--format", "ssh"]).exits(0).says("production-agent-2 is left out");
    assert!(run.stdout.contains("Host bastion") && !run.stdout.contains("production-agent-2"));
}
