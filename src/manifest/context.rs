//! What templates and expressions know of the manifest that they are part of.

use super::expand::{CLUSTER_LABEL, GROUP_LABEL, INDEX_LABEL};
use super::{AnyManifest, GuestLayout};
use crate::base::document::{Node, Scalar};
use crate::base::value::{Mac, Name, NicAddress};
use serde_json::{Map, Value, json};
use std::sync::Arc;

pub type Context = Map<String, Value>;

pub const KNOWN_NAMES: &str = "`name`, `cluster`, `group`, `index`, `vmid`, `host`, `nics`, `groups` and `vars`";

/// The nodes of a cluster by group. All of them see the same, so it is made once.
pub type Groups = Arc<Value>;

/// `spec` has the manifest's keys in their normal form. What a manifest lacks is left out, so that using it is an error.
pub fn of_manifest(project: &str, document: &Node, mut spec: Value) -> Context {
    let name = name_of(document);
    for (slot, nic) in spec["nics"].as_object_mut().into_iter().flatten() {
        if let Some(nic) = nic.as_object_mut() {
            nic.entry("mac").or_insert_with(|| json!(Mac::derived(project, &name, slot)));
        }
    }
    let host = match why_host_is_not_fixed(&spec) {
        Some(_) => Value::Null,
        None => spec.get("host").unwrap_or(&spec["hosts"][0]).clone(),
    };
    let label = |label| label_of(document, label);
    let known = [
        ("name", json!(name)),
        ("cluster", json!(label(CLUSTER_LABEL))),
        ("group", json!(label(GROUP_LABEL))),
        ("index", json!(label(INDEX_LABEL).and_then(|index| index.parse::<u32>().ok()))),
        ("vmid", spec["vmid"].take()),
        ("host", host),
        ("nics", spec["nics"].take()),
        ("vars", vars_of(document.get("spec"))),
    ];
    known.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.to_owned(), value)).collect()
}

pub fn vars_of(spec: Option<&Node>) -> Value {
    spec.and_then(|spec| spec.get("vars")).map(Node::to_json).filter(Value::is_object).unwrap_or_else(|| json!({}))
}

pub fn name_of(document: &Node) -> String {
    let written = document.find("/metadata/name").map(Node::to_json).unwrap_or_default();
    let written = written.as_str().map_or_else(|| written.to_string(), String::from);
    Name::parse(&written).map_or(written, |name| name.to_string())
}

pub fn label_of<'n>(document: &'n Node, label: &str) -> Option<&'n str> {
    document.find("/metadata/labels")?.get(label)?.as_str()
}

/// For [`of_manifest`], from a spec that has not been checked yet. It gives the forms that a template would see.
pub fn facts_as_written(spec: &Node) -> Value {
    let keys = ["vmid", "host", "hosts", "ha", "lifecycle", "nics"];
    let mut facts: Value = keys.into_iter().filter_map(|key| Some((key, spec.get(key)?.to_json()))).collect();
    let nics = facts["nics"].as_object_mut().into_iter().flat_map(Map::values_mut);
    for nic in nics.filter_map(Value::as_object_mut) {
        nic.retain(|_, value| !value.is_null());
        for value in nic.values_mut() {
            if let Some([only]) = value.as_array().map(Vec::as_slice) {
                *value = only.clone();
            }
        }
        if let Some(mac) = nic.get("mac").and_then(|mac| Mac::parse(mac.as_str()?).ok()) {
            nic.insert("mac".into(), json!(mac));
        }
    }
    facts
}

/// A guest that may be on any of several hosts stays where it is, which only the server knows.
pub fn why_host_is_not_fixed(spec: &Value) -> Option<&'static str> {
    let ignored = spec["lifecycle"]["ignore"].as_array().map_or(&[][..], Vec::as_slice);
    if spec["hosts"].as_array().is_some_and(|hosts| hosts.iter().any(|host| *host != hosts[0])) {
        Some("it may be on any of its `hosts`")
    } else if spec["ha"] == true {
        Some("HA may move it")
    } else if ignored.iter().any(|key| key == "host" || key == "hosts") {
        Some("`lifecycle.ignore` lets it be moved")
    } else {
        None
    }
}

/// What `groups` has for one node. One with no static address has no `address`.
pub fn as_member(kind: &dyn AnyManifest, layout: &GuestLayout, node: &Node) -> Value {
    let name = name_of(node);
    let spec = node.get("spec");
    let hostname = kind.hostname_keys().iter().find_map(|key| Name::parse(spec?.get(key)?.as_str()?).ok());
    let mut member = json!({"name": name, "hostname": hostname.map_or(name.clone(), |name| name.to_string())});
    let written = spec.and_then(|spec| spec.get(layout.nics)?.get(layout.first_nic)?.get(layout.nic_address));
    let addresses = written.map_or(&[][..], Node::one_or_many).iter();
    let fixed = addresses.filter_map(|text| Some(NicAddress::parse(text.as_str()?).ok()?.fixed()?.addr()));
    if let Some(address) = fixed.min_by_key(std::net::IpAddr::is_ipv6) {
        member["address"] = json!(address);
    }
    member
}

/// Whether any of the paths that a template uses leads to this key of `vars`.
pub fn names_variable<'p>(used: impl IntoIterator<Item = &'p String>, key: &str) -> bool {
    used.into_iter().any(|path| path == "vars" || path.split('.').take(2).eq(["vars", key]))
}

/// Whether any of the paths that a template uses starts with this name.
pub fn names<'p>(used: impl IntoIterator<Item = &'p String>, name: &str) -> bool {
    used.into_iter().any(|path| path.split('.').next() == Some(name))
}
