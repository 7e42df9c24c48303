//! Things that someone other than trueup does to a lab, in a form that a data file can hold.

use super::lab::Lab;
use super::process::succeed;
use super::{http, until};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use std::path::Path;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// A path and a body for the simulator's control API.
    Sim(String, Value),
    /// A method, a path and a body.
    Pve(String, String, Value),
    /// Destroys the Proxmox guest with this id.
    DeleteGuest(u32),
    Dns(String, String, Value),
    Virsh(String),
    /// A command of `virsh` that takes a file, and the file's text.
    Xml(String, String),
    /// A command in libvirt's namespaces.
    Inside(Vec<String>),
    /// Values for the host configuration, by path.
    Config(Map<String, Value>),
    /// A path in the lab's folder, and a text.
    File(String, String),
}

impl Action {
    pub fn perform(&self, lab: &Lab) {
        match self {
            Self::Sim(path, body) => drop(lab.cause(path, body.clone())),
            Self::Pve(method, path, body) => drop(proxmox(lab, method, path, body.clone())),
            Self::DeleteGuest(vmid) => delete_by_hand(lab, *vmid),
            Self::Dns(method, path, body) => drop(lab.dns.api.call(method, path, body)),
            Self::Virsh(line) => drop(lab.kvm().virsh(line)),
            Self::Xml(command, xml) => lab.kvm().virsh_with(command, xml),
            Self::Inside(words) => {
                succeed(&mut lab.kvm().inside(&words.iter().map(String::as_str).collect::<Vec<_>>()));
            }
            Self::Config(values) => {
                lab.configure(|config| values.iter().for_each(|(path, value)| put(config, path, value.clone())))
            }
            Self::File(path, text) => {
                let path = lab.root.path().join(path);
                std::fs::create_dir_all(path.parent().unwrap()).unwrap();
                std::fs::write(path, text).unwrap();
            }
        }
    }
}

/// A call of someone else's to the Proxmox API.
pub fn proxmox(lab: &Lab, method: &str, path: &str, body: Value) -> Value {
    let host = &lab.sim["hosts"]["pve1"];
    let token = format!("PVEAPIToken={}", host["token"].as_str().unwrap());
    let url = format!("{}/api2/json{path}", host["url"].as_str().unwrap());
    http::call(method, &url, &[("Authorization", &token)], &body)["data"].take()
}

/// Destroys a guest through Proxmox's API, as a person would.
pub fn delete_by_hand(lab: &Lab, vmid: u32) {
    let guest = lab.guest(vmid);
    lab.cause(&format!("guests/{vmid}"), json!({"running": false}));
    let [host, guest_type] = ["host", "type"].map(|key| guest[key].as_str().unwrap());
    proxmox(lab, "DELETE", &format!("/nodes/{host}/{guest_type}/{vmid}"), Value::Null);
    until("the guest to go", || lab.guest(vmid).is_null());
}

/// Sets the value at a path such as `groups.0.count`. Null removes it.
pub fn put(tree: &mut Value, path: &str, value: Value) {
    let (part, rest) = path.split_once('.').unwrap_or((path, ""));
    if tree.is_null() {
        *tree = json!({});
    }
    let child = match tree {
        Value::Array(items) => &mut items[part.parse::<usize>().unwrap()],
        Value::Object(map) if rest.is_empty() && value.is_null() => return drop(map.shift_remove(part)),
        _ => &mut tree[part],
    };
    if rest.is_empty() { *child = value } else { put(child, rest, value) }
}

/// Reads YAML or JSON from a path in this package.
pub fn read<T: DeserializeOwned>(path: impl AsRef<Path>) -> T {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let parse = || -> Result<T, Box<dyn std::error::Error>> {
        let mut tree: serde_yaml::Value = serde_yaml::from_slice(&std::fs::read(&path)?)?;
        tree.apply_merge()?;
        Ok(serde_json::from_value(serde_json::to_value(tree)?)?)
    };
    parse().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The files in a folder, which may be given from the top of this package. None if there is no such folder.
pub fn files(folder: impl AsRef<Path>) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}
