//! What a container has that its manifest does not give it. A rebuild destroys the container, and all of that with it.

use super::super::api::{Failure, Loose, Params};
use super::super::client::Proxmox;
use super::super::datacenter::firewall;
use super::super::inventory::LiveGuest;
use super::super::privileges::holds;
use super::super::section::{Row, Stored};
use super::binding::binding;
use super::{Device, GuestSpec, raw_lines, read, replication};
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::{Resource, View};
use futures_util::future::try_join_all;
use reqwest::StatusCode;
use serde::Deserialize;

/// Keys that are no settings, or that Proxmox works out for each new container.
const GIVEN_ANEW: [&str; 5] = ["digest", "lock", "arch", "unprivileged", "lxc"];
/// Keys and properties with the value that a new container has too.
const DEFAULTS: &str = "onboot=0 protection=0 debug=0 cpulimit=0 memory=512 swap=512 cmode=tty console=1 tty=2 tags= \
    type=veth firewall=0 link_down=0 ro=0 nesting=0 keyctl=0 fuse=0 mknod=0";

/// What is kept outside the configuration, in words. The problem says why that could not be seen.
pub type Belongings = Result<Vec<String>, Problem>;

#[derive(Deserialize)]
struct AclEntry {
    path: Loose,
    ugid: Loose,
}

fn is_default(name: &str, value: &str) -> bool {
    DEFAULTS.split(' ').any(|pair| pair.split_once('=') == Some((name, value.trim())))
}

/// Its settings that a new container would not get, under Proxmox's names.
pub fn undeclared_settings(resource: &Resource, spec: &GuestSpec, live: &LiveGuest) -> Vec<String> {
    // What Git has taken away is meant to go. An ignored field is set as declared, whatever it has become since.
    let marked: Vec<&str> =
        live.stamp.mark().into_iter().flat_map(|mark| mark.keys.keys()).map(String::as_str).collect();
    let mut fields = marked.clone();
    for field in &resource.fields {
        let is_as_declared = read(spec, live, &field.key, View::Configured).as_ref() == Some(&field.value);
        if is_as_declared || super::work::is_managed(resource, field) {
            fields.push(&field.key);
        }
    }
    let bindings: Vec<_> = fields.iter().filter_map(|field| binding(live.guest_type, field)).collect();
    let removed =
        marked.iter().filter(|field| !spec.values.contains_key(**field)).filter_map(|field| Device::parse(field));
    let removed_slots: Vec<&str> =
        removed.filter(|device| device.setting.is_empty()).map(|device| device.slot).collect();

    let mut settings = Vec::new();
    if !live.description.is_empty() && !fields.contains(&"description") {
        settings.push("its notes".to_owned());
    }
    if let Some(pool) = &live.pool
        && !fields.contains(&"pool")
    {
        settings.push(format!("its place in the pool {pool}"));
    }
    for key in live.keys() {
        let value = live.value(key).unwrap_or_default();
        let is_detected = key == "ostype" && value != "unmanaged";
        if is_detected || GIVEN_ANEW.contains(&key) || removed_slots.contains(&key) || is_default(key, value) {
            continue;
        }
        let own: Vec<_> = bindings.iter().filter(|binding| binding.key == key).collect();
        if own.iter().any(|binding| binding.properties.is_empty()) {
            continue;
        }
        if own.is_empty() && key != "features" {
            settings.push(format!("`{key}`"));
            continue;
        }
        let properties = live.properties(key);
        for name in properties.names() {
            let is_declared = own.iter().any(|binding| binding.properties.contains(&name));
            if !is_declared && !is_default(name, properties.get(name).unwrap_or_default()) {
                settings.push(format!("`{name}` of `{key}`"));
            }
        }
    }
    settings
}

impl Proxmox {
    /// `guest` is the container's path in the API.
    pub(in super::super) async fn belongings(&self, guest: [&str; 4], spec: &GuestSpec) -> Result<Belongings, Error> {
        let acl_path = format!("/vms/{}", guest[3]);
        // Proxmox leaves out the entries that the caller may not see, so an empty list alone proves nothing.
        let held = self.held([acl_path.clone(), "/access".to_owned()]).await?;
        let sees_acl = holds(&held, "/access", "Sys.Audit")
            || ["VM.Allocate", "Permissions.Modify"].iter().any(|privilege| holds(&held, &acl_path, privilege));
        if !sees_acl {
            let problem =
                Problem::new("these credentials cannot see who has permissions on it, which a rebuild deletes");
            return Ok(Err(problem.hint(format!("grant VM.Allocate on {acl_path}, as `trueup doctor` asks"))));
        }
        match self.read_belongings(guest, spec, &acl_path).await {
            Ok(found) => Ok(Ok(found)),
            Err(Failure { status: Some(StatusCode::FORBIDDEN), error }) => Ok(Err(Problem::new(format!(
                "its firewall and permissions, which a rebuild deletes, cannot be read: {error}"
            )))),
            Err(failure) => Err(failure.error),
        }
    }

    async fn read_belongings(
        &self,
        guest: [&str; 4],
        spec: &GuestSpec,
        acl_path: &str,
    ) -> Result<Vec<String>, Failure> {
        let nothing = Params::new();
        let mut found = Vec::new();
        let lists = [("rules", "its firewall rules"), ("aliases", "its firewall aliases"), ("ipset", "its IP sets")];
        let paths: Vec<Vec<&str>> = lists.iter().map(|(list, _)| [&guest[..], &["firewall", list]].concat()).collect();
        let reads: Vec<_> = paths.iter().map(|path| self.api.get::<Vec<Loose>>(path, &nothing)).collect();
        let is_declared = |key: &str| spec.values.contains_key(&format!("firewall.{key}"));
        for (rows, (list, words)) in try_join_all(reads).await?.iter().zip(lists) {
            if !rows.is_empty() && !is_declared(list) {
                found.push(words.to_owned());
            }
        }
        let row = self.api.get(&[&guest[..], &["firewall", "options"]].concat(), &nothing).await?;
        if !firewall::guest::describe(&Stored { row, ..Stored::default() }).keys().all(|key| is_declared(key)) {
            found.push("its firewall options".to_owned());
        }
        // Proxmox does not destroy a container that has one, unless it also takes it out of backup jobs and HA.
        let jobs: Vec<Row> = self.api.get(&replication::JOBS, &nothing).await?;
        if jobs.iter().any(|job| job.text("guest") == guest[3]) {
            found.push("its replication jobs".to_owned());
        }
        if !spec.values.contains_key(raw_lines::FIELD) && !self.read_raw_lines(guest).await?.is_empty() {
            found.push("its raw `lxc.*` lines".to_owned());
        }
        let entries: Vec<AclEntry> = self.api.get(&["access", "acl"], &nothing).await?;
        let mut holders: Vec<String> =
            entries.into_iter().filter(|entry| entry.path.0 == acl_path).map(|entry| entry.ugid.0).collect();
        holders.sort();
        holders.dedup();
        found.extend(holders.iter().map(|holder| format!("the permissions of {holder}")));
        Ok(found)
    }
}
