//! Observes a Proxmox cluster: a few requests for the whole, and then its guests and files.

use super::api::{Api, Loose, Params};
use super::config::Timeouts;
use super::datacenter;
use super::events::ClusterLog;
use super::execute::Operation;
use super::guest::{self, work::spec_of};
use super::inventory::{Inventory, Sight, Storage};
use super::listing::Row;
use super::permission::Permission;
use super::preflight::Preflight;
use super::register::Mappings;
use super::section::Datacenter;
use super::shell::{Shell, Ssh};
use super::{File, Vm};
use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::net::Error;
use crate::plan::register::{REGISTER, RegisterWrite};
use crate::plan::{Address, Inventory as _, Kind};
use crate::provider::checkup::Finding;
use crate::provider::events::EventSource;
use crate::provider::{Provider, Scope};
use async_trait::async_trait;
use futures_util::future::{join, join_all};
use reqwest::Method;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Proxmox {
    pub(super) api: Api,
    /// The same cluster, as `root@pam`.
    pub(super) root: Option<Api>,
    pub(super) root_password: Option<Secret>,
    pub(super) hosts: BTreeMap<String, HostAccess>,
    pub(super) allowed: Vec<Permission>,
    /// Empty unless the host configuration names them.
    pub(super) client_addresses: Vec<IpAddr>,
    pub(super) timeouts: Timeouts,
    /// Held while a register is rewritten. A pool's comment has no digest, and writes to the mapping would only
    /// make each other start over.
    pub(super) register: tokio::sync::Mutex<()>,
}

/// The ways to one host that do not lead through the cluster.
pub struct HostAccess {
    /// As `root@pam`.
    pub api: Option<Api>,
    pub root_password: Option<Secret>,
    pub ssh: Option<Ssh>,
    pub snippet_folders: BTreeMap<String, PathBuf>,
}

#[async_trait]
impl Provider for Proxmox {
    const TYPE: &'static str = super::PROVIDER;
    type Inventory = Inventory;
    type Operation = Operation;

    fn endpoint(&self) -> String {
        self.api.endpoints.first().http.endpoint().to_string()
    }

    fn configured_names(&self) -> Vec<String> {
        self.names_in_configuration()
    }

    async fn identify(&self) -> Result<Vec<String>, Error> {
        self.names_of_hosts().await
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Inventory, Error> {
        let mut inventory = self.observe_hosts(scope).await?;
        let mut rows: Vec<Row> = self.api.get(&["cluster", "resources"], &Params::new()).await?;
        for row in &mut rows {
            row.node.0.make_ascii_lowercase();
        }
        take_in_resources(&mut inventory, &rows);
        let is_offline = |host: &String| inventory.hosts.get(host) == Some(&false);
        let listed =
            rows.iter().filter(|row| is_offline(&row.node.0) || scope.desired.policy.is_in_maintenance(&row.node.0));
        inventory.listed_hosts = listed.map(|row| (row.vmid.0.clone(), row.node.0.clone())).collect();
        if scope.everything && scope.desired.is_import_trial {
            inventory.stored_files = self.list_all_files(&inventory).await;
        }
        let names = |kind: &str| scope.everything || scope.objects.iter().any(|address| address.kind == kind);
        let names_sections = datacenter::TABLES.iter().any(|table| names(table.kind));
        let all_but_guests = async {
            if !names(REGISTER) && !names(File::NAME) && !names_sections {
                return None;
            }
            let mappings = self.observe_mappings(scope.desired).await;
            let files = self.observe_files(scope, &inventory, &mappings);
            let (files, datacenter) = join(files, self.observe_datacenter(scope, &mappings)).await;
            Some((mappings, files, datacenter))
        };
        let (mut guests, others) = join(self.observe_guests(scope, &rows, &inventory.hosts), all_but_guests).await;
        if let Some((mappings, (files, register_fault), datacenter)) = others {
            inventory.files = files;
            inventory.register_fault = register_fault;
            inventory.datacenter = datacenter;
            inventory.is_mapping_writable = mappings.as_ref().ok().map(Mappings::is_writable);
            if names(REGISTER) {
                inventory.register = Some(Mappings::sight(&mappings, scope.desired, self.api.login.id()));
            }
        }
        // Whether something may go depends on what other people's guests use now, not on what they used an hour ago.
        if !inventory.datacenter.leaving.is_empty() && scope.earlier.is_some() {
            guests = self.observe_guests(&Scope { earlier: None, ..*scope }, &rows, &inventory.hosts).await;
        }
        self.add_outside_settings(scope, &inventory.datacenter, &mut guests).await;
        inventory.set_guests(guests);
        if scope.everything {
            let (restores, preflight) =
                join(self.observe_restores(scope.desired, &inventory), self.preflight(scope, &inventory)).await;
            inventory.restores = restores;
            inventory.set_preflight(preflight);
        } else {
            inventory.restores = self.observe_late_restores(scope.desired, &inventory).await;
        }
        Ok(inventory)
    }

    async fn read_back(&self, scope: &Scope<'_>, done: &[&Operation]) -> Result<Inventory, Error> {
        match self.read_from_known_host(scope, done).await {
            Some(inventory) => Ok(inventory),
            None => self.observe(scope).await,
        }
    }

    async fn extend_survey(&self, scope: &Scope<'_>, survey: &mut Inventory) -> Result<(), Error> {
        let unseen: Vec<Address> =
            scope.objects.iter().filter(|address| !is_seen_in_full(scope, survey, address)).cloned().collect();
        if !unseen.is_empty() {
            survey.absorb(self.observe(&Scope { objects: &unseen, ..*scope }).await?);
        }
        let declared = scope.desired.on_provider(scope.provider);
        let preflight = self.preflight(&Scope { objects: &declared, ..*scope }, survey).await;
        survey.set_preflight(preflight);
        Ok(())
    }

    fn events(&self, name: &Arc<str>) -> Option<Box<dyn EventSource + '_>> {
        Some(Box::new(ClusterLog::new(self, name)))
    }

    async fn examine(&self, scope: &Scope<'_>) -> Vec<Finding> {
        self.check_up(scope).await
    }

    async fn execute(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        match operations.iter().map(|operation| operation.as_staged()).collect::<Option<Vec<_>>>() {
            Some(staged) => self.stage_and_apply(&staged).await,
            None => join_all(operations.iter().map(|operation| self.carry_out(operation)).collect::<Vec<_>>()).await,
        }
    }

    async fn store_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        self.write_register(write).await
    }
}

/// What is read of a VM does not depend on its manifest, unless that wants its leased address, its firewall or its
/// replication.
fn is_seen_in_full(scope: &Scope<'_>, survey: &Inventory, address: &Address) -> bool {
    let spec = scope.desired.at(address).and_then(spec_of);
    let wants_lease = spec.is_some_and(|spec| spec.publishes_lease);
    match survey.guests.get(&*address.key) {
        Some(Sight::Guest(guest)) if spec.is_some_and(|spec| guest::lacks_outside_settings(spec, guest)) => false,
        Some(Sight::Guest(guest)) => address.kind == Vm::NAME && !(wants_lease && guest.interfaces.is_empty()),
        Some(Sight::Free | Sight::Unreadable { .. }) => super::guests::is_guest(address),
        None => false,
    }
}

fn take_in_resources(inventory: &mut Inventory, rows: &[Row]) {
    let free =
        |total: &Loose, used: &Loose| Some(total.number().filter(|total| *total > 0)?.saturating_sub(used.number()?));
    inventory.has_listing = true;
    for row in rows {
        if row.r#type.0 == "node"
            && let Some(bytes) = free(&row.maxmem, &row.mem)
        {
            inventory.free_memory.insert(row.node.0.clone(), bytes);
        } else if row.r#type.0 == "storage" {
            let storage = Storage {
                is_shared: row.shared.is_true(),
                content: row.content.0.clone(),
                plugin: row.plugintype.0.clone(),
                free: free(&row.maxdisk, &row.disk),
            };
            inventory.storages.insert((row.node.0.clone(), row.storage.0.clone()), storage);
        }
    }
}

impl Proxmox {
    /// What every look begins with: an inventory that has the hosts, and nothing on them yet.
    pub(super) async fn observe_hosts(&self, scope: &Scope<'_>) -> Result<Inventory, Error> {
        let status = self.status().await?;
        let hosts = status.iter().filter(|row| row.r#type.0 == "node");
        Ok(Inventory {
            hosts: hosts.map(|row| (row.name.0.clone(), row.online.is_true())).collect(),
            cluster: self.observe_cluster(scope, &status).await,
            has_listing: false,
            free_memory: BTreeMap::new(),
            storages: BTreeMap::new(),
            guests: BTreeMap::new(),
            listed_hosts: BTreeMap::new(),
            files: BTreeMap::new(),
            stored_files: Default::default(),
            register_fault: None,
            datacenter: Datacenter::new(self.api.login.id(), &self.allowed),
            register: None,
            is_mapping_writable: None,
            restores: BTreeMap::new(),
            preflight: Preflight::default(),
            project_names: scope.desired.project_names().map(String::from).collect(),
            timeouts: self.timeouts,
            index: Default::default(),
        })
    }

    pub(super) fn shell(&self, host: &str) -> Result<Shell<'_>, Problem> {
        self.hosts.get(host).and_then(|access| access.ssh.as_ref()).map(Shell::Remote).ok_or_else(|| {
            Problem::new(format!("trueup has no SSH access to {host}"))
                .hint(format!("set `ssh` and `hosts.{host}.address` on the provider in the host configuration"))
        })
    }

    /// Chooses the endpoint for what follows. Without quorum a host answers from its own copy, which may be old, and
    /// outside the cluster every guest would look absent.
    pub(super) async fn status(&self) -> Result<Vec<Row>, Error> {
        let (mut failure, mut standalone, mut has_cluster) = (None, None, false);
        for (position, endpoint) in self.api.endpoints.in_turn() {
            let rows =
                self.api.send_through::<Vec<Row>>(endpoint, Method::GET, &["cluster", "status"], |request| request);
            let mut rows = match rows.await {
                Ok(rows) => rows,
                Err(refusal) => {
                    failure.get_or_insert(refusal.error);
                    continue;
                }
            };
            for row in rows.iter_mut().filter(|row| row.r#type.0 == "node") {
                self.api.endpoints.learn(&mut row.name.0);
            }
            match rows.iter().find(|row| row.r#type.0 == "cluster").map(|cluster| cluster.quorate.is_true()) {
                Some(true) => {
                    self.api.endpoints.choose(position);
                    return Ok(rows);
                }
                Some(false) => {
                    failure = Some(Error::Transient("the cluster has no quorum".into()));
                    has_cluster = true;
                }
                None if position == 0 => standalone = Some(rows),
                None if has_cluster => {}
                None => {
                    let why = format!(
                        "{} is not in a cluster, so it cannot be used as a further endpoint for another host",
                        endpoint.http.endpoint()
                    );
                    failure = Some(Error::Transient(failure.map_or(why.clone(), |first| format!("{first}; {why}"))));
                }
            }
        }
        // The first host may have been reinstalled, so it is taken for a standalone host only if no other host knows of
        // a cluster.
        if !has_cluster && let Some(rows) = standalone {
            self.api.endpoints.choose(0);
            return Ok(rows);
        }
        Err(failure.unwrap_or_else(|| Error::Transient("no endpoint answered".into())))
    }
}
