//! Saying things once, and handing guests over to the next tool.

mod examples;
mod handover;
mod ids;
mod inventory;
mod profiles;
mod seeds;

use crate::support::lab::Lab;
use serde_json::json;

/// Defines commands that each add `COMMAND NODE ADDRESS` to a log. One fails while `fail-COMMAND` exists, and having
/// written its line, waits while `hold-COMMAND` does.
fn define(lab: &Lab, names: &[&str]) {
    let script = r#"[ ! -e "fail-$0" ] || exit 3
        echo "$0 $TRUEUP_NODE_NAME $TRUEUP_NODE_ADDRESS" >>commands.log
        while [ -e "hold-$0" ]; do sleep 0.05; done"#;
    lab.configure(|config| {
        names.iter().for_each(|name| config["commands"][name] = json!({"run": ["sh", "-c", script, name]}))
    });
}

/// The lines since this was last asked.
fn take_log(lab: &Lab) -> Vec<String> {
    let path = lab.root.path().join("commands.log");
    let lines = std::fs::read_to_string(&path).unwrap_or_default().lines().map(String::from).collect();
    std::fs::write(path, "").unwrap();
    lines
}

fn vmid_of(lab: &Lab, name: &str) -> Option<u32> {
    let state = lab.state();
    let mut named = state["guests"].as_object().unwrap().iter().filter(|(_, guest)| guest["config"]["name"] == name);
    let (vmid, _) = named.next()?;
    assert!(named.next().is_none(), "there are two guests named {name}");
    vmid.parse().ok()
}

/// A file of the seed in a VM's cloud-init drive, on shared storage.
fn seed_file(lab: &Lab, name: &str, file: &str) -> String {
    let config = lab.guest(vmid_of(lab, name).unwrap())["config"].to_string();
    let image = regex::Regex::new(r"shared:iso/([^,]+)").unwrap().captures(&config).unwrap()[1].to_owned();
    let path = lab.root.path().join("sim/shared/template/iso").join(image);
    crate::support::process::succeed(std::process::Command::new("bsdtar").arg("-xOf").arg(path).arg(file))
}
