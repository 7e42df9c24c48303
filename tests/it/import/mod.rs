//! `trueup import`.

mod copies;
mod estate;
mod files;
mod projects;

use crate::support::lab::{Lab, Project, Run};
use serde_json::{Value, json};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD";

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The ids in the plan, all of which must be plain adoptions or in sync.
#[track_caller]
fn adoptions(lab: &Lab, dir: &str) -> Vec<String> {
    let plan = lab.run(&["plan", dir, "-o", "json"]).json();
    let pending = list(&plan["resources"]).filter(|resource| resource["state"] != "inSync");
    let id = |resource: &Value| {
        let outline = json!([resource["state"], resource["action"], list(&resource["changes"]).count()]);
        assert_eq!(outline, json!(["pending", "adopt", 0]), "{resource:#}");
        text(&resource["id"]).to_owned()
    };
    assert!(plan["resources"].is_array(), "{plan:#}");
    pending.map(id).collect()
}

/// Each spec in its normal form, by `Kind/name`.
#[track_caller]
fn specs(project: &Project, dir: &str) -> Value {
    let rendered = project.run(&["render", dir, "-o", "json"]).exits(0).json();
    let named = |manifest: &Value| {
        (format!("{}/{}", text(&manifest["kind"]), text(&manifest["metadata"]["name"])), manifest["spec"].clone())
    };
    list(&rendered["resources"]).map(named).collect()
}

/// What a run with `-o json` says that it wrote, sorted.
fn imported(run: &Run) -> Vec<String> {
    let report = run.json();
    let mut ids: Vec<_> =
        list(&report["files"]).flat_map(|file| list(&file["resources"])).map(|id| text(id).to_owned()).collect();
    ids.sort();
    ids
}

/// Takes every manifest out of the project, and releases all that it had.
#[track_caller]
fn leave(lab: &Lab) {
    for entry in std::fs::read_dir(lab.dir()).unwrap().map(|entry| entry.unwrap().path()) {
        if entry.is_dir() { std::fs::remove_dir_all(entry) } else { std::fs::remove_file(entry) }.unwrap();
    }
    lab.policy("");
    let plan = lab.run(&["plan", "-o", "json"]).json();
    let orphans: Vec<_> = list(&plan["resources"])
        .filter(|resource| resource["state"] == "orphaned" || text(&resource["id"]).starts_with("ProxmoxPool/"))
        .map(|resource| &resource["id"])
        .collect();
    lab.policy(&format!("release: {}", json!(orphans)));
    lab.apply().exits(0);
    lab.policy("");
}
