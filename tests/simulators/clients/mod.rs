//! Clients that other people wrote for the real Proxmox, run against the simulator.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::Sim;

/// Runs the interpreter in `TRUEUP_PYTHON`, in the simulator's folder, on a file beside this one.
fn python(sim: &Sim, arguments: &[&str], file: &str) {
    let interpreter =
        env::var_os("TRUEUP_PYTHON").expect("TRUEUP_PYTHON must name a Python with proxmoxer and ansible");
    let output = Command::new(interpreter)
        .args(arguments)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/simulators/clients").join(file))
        .current_dir(sim.path(""))
        .env("ANSIBLE_HOME", sim.path("ansible"))
        .env("REQUESTS_CA_BUNDLE", sim.path("hosts/pve1/ca.pem"))
        .env("SIM_JSON", sim.path("sim.json"))
        .env("no_proxy", "127.0.0.1")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{stdout}\n{stderr}");
    let refused: Vec<Value> = sim.log().into_iter().filter(|line| line["status"] != 200).collect();
    assert_eq!(json!(refused), json!([]));
}

#[tokio::test]
#[ignore = "needs TRUEUP_PYTHON"]
async fn proxmoxer_logs_in_clones_and_uploads() {
    let sim = Sim::start().await;
    python(&sim, &[], "clone_and_upload.py");
    assert_eq!(sim.guest(201).await["config"]["name"], "web");
    assert_eq!(sim.volume("local:iso/seed.iso").await["size"], 4);
}

#[tokio::test]
#[ignore = "needs TRUEUP_PYTHON"]
async fn ansible_clones_updates_and_starts() {
    let sim = Sim::start().await;
    python(&sim, &["-m", "ansible", "playbook"], "playbook.yml");
    let guest = sim.guest(201).await;
    assert_eq!(
        [&guest["host"], &guest["config"]["cores"], &guest["running"]],
        [&json!("pve1"), &json!("2"), &json!(true)]
    );
}
