//! What is under `deploy/`.

use crate::support::git::Origin;
use crate::support::lab::{Lab, Project, Run};
use crate::support::process::succeed;
use crate::support::{eventually, http};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn yaml(path: &str) -> Value {
    serde_yaml::from_slice(&std::fs::read(file(path)).unwrap()).unwrap()
}

#[test]
#[ignore = "needs root, dpkg-dev, man, systemd-analyze and systemd-nspawn"]
fn the_package_runs_the_demo_and_a_hardened_service() {
    let mut check = Command::new(file("deploy/check-install"));
    check.args(["--profile", "dev", "--binary", env!("CARGO_BIN_EXE_trueup"), "deb", "service"]);
    Run::of(&mut check).exits(0).says("Overall exposure level").says("Watchdog timeout").says("installed as: service");
}

#[test]
fn the_example_configuration_lacks_only_its_credentials() {
    let project = Project::new();
    let run = project.run(&["--config", file("deploy/config.example.yaml").to_str().unwrap(), "-o", "json", "plan"]);
    let faults = run.exits(2).json()["faults"].take();
    assert_eq!(faults.as_array().unwrap().len(), 1, "{faults}");
    assert!(faults[0]["message"].as_str().unwrap().contains("credentials/pve-token"), "{faults}");
}

#[test]
#[ignore = "needs promtool and git"]
fn each_alert_fires_in_its_test_and_reads_only_metrics_that_the_daemon_serves() {
    succeed(Command::new("promtool").args(["check", "rules"]).arg(file("deploy/alerts.yaml")));
    succeed(Command::new("promtool").args(["test", "rules"]).arg(file("tests/alerts.yaml")));

    let lab = Lab::new();
    lab.copy("example-repo/k3s");
    let origin = Origin::of(&lab);
    let daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    let address = eventually("the address", || Some(daemon.log().split("address=").nth(1)?.lines().next()?.to_owned()));
    let request = hyper::Request::get(format!("http://{address}/metrics")).body(Vec::new()).unwrap();
    let served = String::from_utf8(http::send(request).into_body()).unwrap();
    let label_names = |series: &str| {
        let name = regex::Regex::new(r"(\w+)=").unwrap();
        name.captures_iter(series).map(|found| found[1].to_owned()).collect::<BTreeSet<_>>()
    };

    let tests = yaml("tests/alerts.yaml");
    let cases = tests["tests"].as_array().unwrap();
    let inputs = cases.iter().flat_map(|case| case["input_series"].as_array().unwrap());
    let inputs: Vec<_> = inputs.map(|input| input["series"].as_str().unwrap()).collect();
    for (name, labels) in inputs.iter().filter(|series| series.starts_with("trueup_")).flat_map(|it| it.split_once('{'))
    {
        let mut wanted = label_names(labels);
        wanted.remove("instance");
        let mut lines = served.lines().filter(|line| line.starts_with(&format!("{name}{{")));
        assert!(lines.any(|line| label_names(line) == wanted), "no {name} with {wanted:?} in:\n{served}");
    }
    let checks: Vec<_> = cases.iter().flat_map(|case| case["alert_rule_test"].as_array().unwrap()).collect();
    let metric = regex::Regex::new(r"trueup_\w+").unwrap();
    for rule in yaml("deploy/alerts.yaml")["groups"][0]["rules"].as_array().unwrap() {
        let fires = |check: &&Value| check["alertname"] == rule["alert"] && check["exp_alerts"][0].is_object();
        assert!(checks.iter().any(fires), "{} never fires in a test", rule["alert"]);
        for name in metric.find_iter(rule["expr"].as_str().unwrap()) {
            assert!(served.contains(&format!("\n{}{{", name.as_str())), "{} is not served", name.as_str());
        }
    }
}
