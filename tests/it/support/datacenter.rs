//! The datacenter's objects in the simulator's state, as lines of text.

use super::register;
use serde_json::Value;

const KEYS: &str = "pools users groups roles acl clusterFirewall firewalls backupJobs replication haRules haGroups \
    storages pciMappings usbMappings";

/// As in `users.ops@pve.enable=1`. A map in a list takes one line: `clusterFirewall.rules.0 action=ACCEPT type=in`.
/// Of SDN it gives what is in force, under `sdn`.
pub fn lines(state: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    for key in KEYS.split(' ') {
        add(key, &state[key], &mut lines);
    }
    add("sdn", &state["sdn"]["running"], &mut lines);
    lines.retain(|line| !line.starts_with("usbMappings.trueup-"));
    lines
}

/// The ownership mark of each, as in `ProxmoxPool k8s trueup:...`.
pub fn marks(state: &Value) -> Vec<String> {
    let stored = register::unpack("trueup-sections:v1:", &state["usbMappings"].to_string()).unwrap_or_default();
    let mut lines = Vec::new();
    for (kind, marks) in stored.as_object().into_iter().flatten() {
        lines.extend(marks.as_object().unwrap().iter().map(|(id, mark)| format!("{kind} {id} {}", plain(mark))));
    }
    lines
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn add(path: &str, value: &Value, lines: &mut Vec<String>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(key, value)| add(&format!("{path}.{key}"), value, lines)),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let Some(map) = item.as_object() else {
                    add(path, item, lines);
                    continue;
                };
                let mut pairs: Vec<String> = map.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect();
                pairs.sort();
                // Only rules have an order.
                let position = if path.ends_with("rules") { format!(".{index}") } else { String::new() };
                lines.push(format!("{path}{position} {}", pairs.join(" ")));
            }
        }
        _ => lines.push(format!("{path}={}", plain(value))),
    }
}
