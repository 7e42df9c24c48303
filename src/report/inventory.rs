//! The guests and their addresses, for the tools that take over from trueup.

use super::{Report, ResourceReport};
use crate::plan::Sighting;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

/// That of Prometheus's node exporter.
pub const USUAL_PORT: u16 = 9100;
const ANSIBLES_OWN_GROUPS: [&str; 3] = ["all", "ungrouped", "_meta"];

/// A declared guest that is on its server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GuestReport {
    pub hostname: String,
    pub running: bool,
    #[serde(default)]
    pub should_run: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Its processors, memory and disks as they are, by the keys of a manifest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sizes: BTreeMap<String, String>,
}

impl GuestReport {
    pub fn new(seen: &Sighting) -> Self {
        Self {
            hostname: seen.hostname.clone(),
            running: seen.vitals.is_running,
            host: seen.vitals.host.clone(),
            cluster: seen.place.as_ref().map(|place| place.cluster.clone()),
            group: seen.place.as_ref().map(|place| place.group.clone()),
            tags: seen.tags.clone(),
            user: seen.user.clone(),
            should_run: seen.should_run,
            sizes: seen.sizes.iter().cloned().collect(),
        }
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum InventoryFormat {
    /// The JSON of a dynamic inventory
    #[default]
    Ansible,
    /// Lines for ssh_config
    Ssh,
    /// The JSON of file or HTTP service discovery
    Prometheus,
}

struct Host<'r> {
    name: String,
    id: &'r str,
    address: IpAddr,
    addresses: &'r [IpAddr],
    guest: &'r GuestReport,
}

pub struct Inventory<'r> {
    project: &'r str,
    hosts: Vec<Host<'r>>,
}

impl<'r> Inventory<'r> {
    /// Of the declared guests that exist and have an address.
    pub fn of(report: &'r Report) -> Self {
        let mut hosts = Vec::new();
        for ResourceReport { id, guest, addresses, .. } in &report.resources {
            if let (Some((kind, name)), Some(guest), Some(address)) = (id.split_once('/'), guest, addresses.first()) {
                hosts.push((kind, Host { name: name.to_owned(), id, address: *address, addresses, guest }));
            }
        }
        let mut namesakes: HashMap<String, usize> = HashMap::new();
        for (_, host) in &hosts {
            *namesakes.entry(host.name.clone()).or_default() += 1;
        }
        for (kind, host) in hosts.iter_mut().filter(|(_, host)| namesakes[&host.name] > 1) {
            host.name = format!("{}-{}", host.name, kind.to_ascii_lowercase());
        }
        Self { project: &report.project, hosts: hosts.into_iter().map(|(_, host)| host).collect() }
    }

    /// `port` is that of Prometheus's targets.
    pub fn text(&self, format: InventoryFormat, port: u16) -> String {
        match format {
            InventoryFormat::Ansible => format!("{:#}\n", self.for_ansible()),
            InventoryFormat::Ssh => self.for_ssh(),
            InventoryFormat::Prometheus => format!("{:#}\n", self.for_prometheus(port)),
        }
    }

    /// Ansible takes every variable for a template, so only names and addresses are given, and no free text.
    fn for_ansible(&self) -> Value {
        let mut groups: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        let mut variables = serde_json::Map::new();
        for Host { name, id, address, addresses, guest } in &self.hosts {
            let of_group =
                guest.cluster.as_ref().zip(guest.group.as_ref()).map(|(cluster, group)| format!("{cluster}_{group}"));
            let of_tags = guest.tags.iter().map(|tag| format!("tag_{tag}"));
            let mut own: Vec<String> =
                guest.cluster.clone().into_iter().chain(of_group).chain(of_tags).map(ansible_group).collect();
            if own.is_empty() {
                own.push("ungrouped".into());
            }
            for group in own {
                groups.entry(group).or_default().insert(name);
            }
            let known = json!({
                "ansible_host": address,
                "ansible_user": guest.user,
                "trueup_resource": id,
                "trueup_hostname": guest.hostname,
                "trueup_addresses": addresses,
                "trueup_running": guest.running,
                "trueup_cluster": guest.cluster,
                "trueup_group": guest.group,
            });
            variables.insert(name.clone(), without_nulls(known));
        }
        let mut inventory =
            json!({"_meta": {"hostvars": variables}, "all": {"children": groups.keys().collect::<Vec<_>>()}});
        for (group, hosts) in groups {
            inventory[group] = json!({"hosts": hosts});
        }
        inventory
    }

    fn for_ssh(&self) -> String {
        let mut text = String::new();
        for Host { name, address, guest, .. } in &self.hosts {
            let user = guest.user.as_ref().map(|user| format!("  User {user}\n")).unwrap_or_default();
            let _ = write!(text, "Host {name}\n  HostName {address}\n{user}");
        }
        text
    }

    fn for_prometheus(&self, port: u16) -> Value {
        let target = |Host { name, address, guest, .. }: &Host| {
            let labels = json!({
                "project": self.project,
                "name": name,
                "cluster": guest.cluster,
                "group": guest.group,
                "host": guest.host,
                // With a comma at each end, `.*,db,.*` finds a tag wherever it stands.
                "tags": (!guest.tags.is_empty()).then(|| format!(",{},", guest.tags.join(","))),
            });
            json!({"targets": [SocketAddr::new(*address, port)], "labels": without_nulls(labels)})
        };
        self.hosts.iter().map(target).collect()
    }
}

/// Ansible takes a group's name for a variable's, and warns of any that could not be one.
fn ansible_group(name: String) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_digit()) || ANSIBLES_OWN_GROUPS.contains(&&*name) {
        format!("_{name}")
    } else {
        name
    }
}

fn without_nulls(mut map: Value) -> Value {
    if let Some(map) = map.as_object_mut() {
        map.retain(|_, value| !value.is_null());
    }
    map
}
