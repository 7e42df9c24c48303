//! Observes a Proxmox cluster: one request for each guest, and a few for the whole.

use super::api::{Api, Loose, Params, params};
use super::config::Timeouts;
use super::execute::Operation;
use super::guest::GuestType;
use super::guest::addressing;
use super::guest::work::{departed_slots, may_be_rebuilt};
use super::inventory::{Inventory, LiveGuest, Sight, Storage};
use super::permission::Permission;
use super::preflight::Preflight;
use super::register::Mappings;
use super::shell::{Shell, Ssh};
use super::{Container, File, Vm};
use crate::document::{Problem, Scalar};
use crate::plan::register::{REGISTER, RegisterWrite};
use crate::plan::{Address, Kind, Obstacle};
use crate::provider::{Error, Provider, Scope};
use crate::report::checkup::Finding;
use crate::secret::Secret;
use crate::value::Mac;
use async_trait::async_trait;
use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::PathBuf;

/// Bounds the memory of reads in waiting; the HTTP layer bounds how many are sent at once.
const READS_IN_HAND: usize = 128;

pub struct Proxmox {
    pub(super) api: Api,
    /// The same cluster, as `root@pam`.
    pub(super) root: Option<Api>,
    pub(super) root_password: Option<Secret>,
    pub(super) hosts: BTreeMap<String, HostAccess>,
    pub(super) allowed: Vec<Permission>,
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

/// A row of any of the lists that are read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Row {
    pub r#type: Loose,
    pub name: Loose,
    pub vmid: Loose,
    pub local: Loose,
    pub online: Loose,
    pub quorate: Loose,
    node: Loose,
    storage: Loose,
    shared: Loose,
    content: Loose,
    plugintype: Loose,
    pool: Loose,
    hastate: Loose,
    status: Loose,
    mem: Loose,
    maxmem: Loose,
    disk: Loose,
    maxdisk: Loose,
}

impl Row {
    fn guest_type(&self) -> GuestType {
        if self.r#type.0 == "lxc" { GuestType::Container } else { GuestType::Vm }
    }
}

/// For each host and type of guest, which are running. The cluster's own list lags by seconds.
type PowerByHost = HashMap<(String, GuestType), Result<HashMap<String, bool>, Error>>;

#[async_trait]
impl Provider for Proxmox {
    const TYPE: &'static str = super::PROVIDER;
    type Inventory = Inventory;
    type Operation = Operation;

    fn endpoint(&self) -> String {
        self.api.doors.first().http.endpoint().to_string()
    }

    fn configured_names(&self) -> Vec<String> {
        self.names_in_configuration()
    }

    async fn identify(&self) -> Result<Vec<String>, Error> {
        self.names_of_hosts().await
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Inventory, Error> {
        let status = self.status().await?;
        let mut rows: Vec<Row> = self.api.get(&["cluster", "resources"], &Params::new()).await?;
        rows.iter_mut().for_each(|row| row.node.0.make_ascii_lowercase());
        let of_type = |wanted: &'static str| rows.iter().filter(move |row| row.r#type.0 == wanted);
        let free = |total: &Loose, used: &Loose| {
            Some(total.number().filter(|total| *total > 0)?.saturating_sub(used.number()?))
        };
        let storage = |row: &Row| Storage {
            is_shared: row.shared.is_true(),
            content: row.content.0.clone(),
            plugin: row.plugintype.0.clone(),
            free: free(&row.maxdisk, &row.disk),
        };
        let hosts = status.iter().filter(|row| row.r#type.0 == "node");
        let mut inventory = Inventory {
            hosts: hosts.map(|row| (row.name.0.clone(), row.online.is_true())).collect(),
            cluster: self.observe_cluster(scope, &status).await,
            free_memory: of_type("node")
                .filter_map(|row| Some((row.node.0.clone(), free(&row.maxmem, &row.mem)?)))
                .collect(),
            storages: of_type("storage")
                .map(|row| ((row.node.0.clone(), row.storage.0.clone()), storage(row)))
                .collect(),
            guests: BTreeMap::new(),
            files: BTreeMap::new(),
            register_fault: None,
            register: None,
            is_mapping_writable: None,
            restores: BTreeMap::new(),
            preflight: Preflight::default(),
            project_names: scope.desired.project_names().map(String::from).collect(),
            timeouts: self.timeouts,
            index: Default::default(),
        };
        let names = |kind: &str| scope.everything || scope.objects.iter().any(|address| address.kind == kind);
        let registers_and_files = async {
            if !names(REGISTER) && !names(File::NAME) {
                return None;
            }
            let mappings = self.observe_mappings(scope.desired).await;
            let files = self.observe_files(scope, &inventory, &mappings).await;
            Some((mappings, files))
        };
        let (guests, others) = join(self.observe_guests(scope, &rows, &inventory.hosts), registers_and_files).await;
        inventory.set_guests(guests);
        if let Some((mappings, (files, register_fault))) = others {
            inventory.files = files;
            inventory.register_fault = register_fault;
            inventory.is_mapping_writable = mappings.as_ref().ok().map(Mappings::is_writable);
            if names(REGISTER) {
                inventory.register = Some(Mappings::sight(&mappings, scope.desired, self.api.login.id()));
            }
        }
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

    async fn examine(&self, scope: &Scope<'_>) -> Vec<Finding> {
        self.check_up(scope).await
    }

    async fn execute(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        join_all(operations.iter().map(|operation| self.carry_out(operation)).collect::<Vec<_>>()).await
    }

    async fn store_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        self.write_register(write).await
    }
}

fn unreadable(problem: Problem, name: &str) -> Sight {
    Sight::Unreadable { obstacle: Obstacle::Unknown(problem), name: name.to_owned() }
}

impl Proxmox {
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
        for (position, door) in self.api.doors.in_turn() {
            let rows = self.api.send_through::<Vec<Row>>(door, Method::GET, &["cluster", "status"], |request| request);
            let mut rows = match rows.await {
                Ok(rows) => rows,
                Err(refusal) => {
                    failure.get_or_insert(refusal.error);
                    continue;
                }
            };
            rows.iter_mut().filter(|row| row.r#type.0 == "node").for_each(|row| self.api.doors.learn(&mut row.name.0));
            match rows.iter().find(|row| row.r#type.0 == "cluster").map(|cluster| cluster.quorate.is_true()) {
                Some(true) => {
                    self.api.doors.choose(position);
                    return Ok(rows);
                }
                Some(false) => {
                    (failure, has_cluster) = (Some(Error::Transient("the cluster has no quorum".into())), true)
                }
                None if position == 0 => standalone = Some(rows),
                None if has_cluster => {}
                None => {
                    let why =
                        format!("{} is in no cluster, so it cannot stand in for another host", door.http.endpoint());
                    failure = Some(Error::Transient(failure.map_or(why.clone(), |first| format!("{first}; {why}"))));
                }
            }
        }
        // The first host may have been reinstalled, so it speaks alone only if no other knows of a cluster.
        let rows = standalone.filter(|_| !has_cluster);
        rows.inspect(|_| self.api.doors.choose(0))
            .ok_or_else(|| failure.unwrap_or_else(|| Error::Transient("no endpoint answered".into())))
    }

    async fn observe_guests(
        &self,
        scope: &Scope<'_>,
        rows: &[Row],
        hosts: &BTreeMap<String, bool>,
    ) -> BTreeMap<String, Sight> {
        let listed: HashMap<&str, &Row> =
            rows.iter().filter(|row| !row.vmid.0.is_empty()).map(|row| (row.vmid.0.as_str(), row)).collect();
        let asked = scope.objects.iter().filter(|address| [Vm::NAME, Container::NAME].contains(&address.kind));
        let mut vmids: BTreeSet<String> = asked.map(|address| address.key.to_string()).collect();
        // A rebuild's steps make and destroy a second guest, which is read along with the first.
        let is_declared = |vmid: &String| {
            let declared =
                |kind| scope.desired.at(&Address { provider: scope.provider.clone(), kind, key: vmid.as_str().into() });
            [Vm::NAME, Container::NAME].into_iter().any(|kind| declared(kind).is_some())
        };
        let scratches = vmids.iter().filter(|_| !scope.everything).map(|vmid| super::guest::scratch::id_for(vmid));
        let scratches = scratches.filter(|vmid| !vmids.contains(vmid) && !is_declared(vmid));
        let (present, free): (Vec<_>, Vec<_>) = scratches.partition(|vmid| listed.contains_key(vmid.as_str()));
        vmids.extend(present);
        let mut power = PowerByHost::new();
        if scope.everything {
            vmids.extend(listed.keys().map(|vmid| (*vmid).to_owned()));
            let reachable = listed.values().filter(|row| hosts.get(&row.node.0) == Some(&true));
            let lists: BTreeSet<_> = reachable.map(|row| (row.node.0.clone(), row.guest_type())).collect();
            let read = |list: (String, GuestType)| async move {
                let power = self.power_on_host(&list.0, list.1).await;
                (list, power)
            };
            power.extend(join_all(lists.into_iter().map(read).collect::<Vec<_>>()).await);
        }
        let (listed, power) = (&listed, &power);
        let look = |vmid: String| async move {
            let sight = match listed.get(vmid.as_str()) {
                Some(row) => self.look_at_guest(scope, row, hosts, power).await,
                None => self.probe(&vmid).await,
            };
            (vmid, sight)
        };
        let free = stream::iter(free).map(|vmid| (vmid, Sight::Free));
        stream::iter(vmids).map(look).buffer_unordered(READS_IN_HAND).chain(free).collect().await
    }

    async fn power_on_host(&self, host: &str, guest_type: GuestType) -> Result<HashMap<String, bool>, Error> {
        let rows: Vec<Row> = self.api.get(&["nodes", host, guest_type.path()], &Params::new()).await?;
        Ok(rows.into_iter().map(|row| (row.vmid.0, row.status.0 == "running")).collect())
    }

    /// `guest` is the guest's path in the API.
    pub(super) async fn is_running(&self, guest: [&str; 4]) -> Result<bool, Error> {
        let row: Row = self.api.get(&[&guest[..], &["status", "current"]].concat(), &Params::new()).await?;
        Ok(row.status.0 == "running")
    }

    /// Nothing, if the guest does not answer.
    pub(super) async fn interfaces(&self, guest_type: GuestType, guest: [&str; 4]) -> Vec<(Mac, Vec<IpAddr>)> {
        let call: &[&str] = guest_type.pick(&["agent", "network-get-interfaces"], &["interfaces"]);
        let reply: Value = self.api.get(&[&guest[..], call].concat(), &Params::new()).await.unwrap_or_default();
        guest_type.pick(&reply["result"], &reply).as_array().into_iter().flatten().filter_map(interface).collect()
    }

    /// Lists leave out what the credentials may not see, but `nextid` answers for every id.
    async fn probe(&self, vmid: &str) -> Sight {
        match self.api.get::<Loose>(&["cluster", "nextid"], &params([("vmid", vmid)])).await {
            Ok(_) => Sight::Free,
            Err(failure)
                if failure.status == Some(StatusCode::BAD_REQUEST)
                    && failure.error.to_string().contains("already exists") =>
            {
                unreadable(
                    Problem::new(format!("the id {vmid} is taken by a guest that these credentials cannot see"))
                        .hint(format!("grant VM.Audit on /vms/{vmid}, or use another vmid")),
                    "",
                )
            }
            Err(failure) => {
                unreadable(Problem::new(format!("cannot tell whether the id {vmid} is free: {}", failure.error)), "")
            }
        }
    }

    async fn look_at_guest(
        &self,
        scope: &Scope<'_>,
        row: &Row,
        hosts: &BTreeMap<String, bool>,
        power: &PowerByHost,
    ) -> Sight {
        let (host, name) = (&row.node.0, &row.name.0);
        let busy =
            |why: String| Sight::Unreadable { obstacle: Obstacle::busy(why, self.timeouts.lock.0), name: name.clone() };
        if hosts.get(host) != Some(&true) {
            return unreadable(Problem::new(format!("its host {host} is offline")), name);
        }
        match self.read_guest(scope, row, power).await {
            Ok(guest) if guest.is_restore_stub() => {
                let is_declared = scope.desired.spec::<Vm>(scope.provider, &guest.vmid).is_some();
                match self.explain_stub(&guest).await {
                    // Someone else's stub may lie there for months, and must not count as a guest that cannot be read.
                    Ok(Obstacle::Missing(_)) if !is_declared => Sight::Guest(Box::new(guest)),
                    Ok(obstacle) => Sight::Unreadable { obstacle, name: name.clone() },
                    Err(error) => unreadable(Problem::new(format!("it may be being restored: {error}")), name),
                }
            }
            Ok(guest) => match guest.value("lock") {
                // A clone shows its description only after its first disk.
                Some(lock) if guest.stamp.mark().is_none() => {
                    busy(format!("guest {} is locked ({lock}) and shows no owner", guest.vmid))
                }
                // Under these the configuration is only half there.
                Some(lock @ ("clone" | "create" | "rollback")) => {
                    busy(format!("guest {} is locked ({lock})", guest.vmid))
                }
                _ => Sight::Guest(Box::new(guest)),
            },
            Err(Error::Conflict(_)) => busy(format!("guest {} has just left {host}", row.vmid.0)),
            Err(error) => unreadable(Problem::new(format!("it could not be read on {host}: {error}")), name),
        }
    }

    async fn read_guest(&self, scope: &Scope<'_>, row: &Row, power: &PowerByHost) -> Result<LiveGuest, Error> {
        let (host, vmid, guest_type) = (&row.node.0, &row.vmid.0, row.guest_type());
        let path = ["nodes", host, guest_type.path(), vmid];
        let listed =
            power.get(&(host.clone(), guest_type)).map(|power| power.as_ref().map_err(Error::clone)).transpose()?;
        let rows = self.api.get(&[&path[..], &["pending"]].concat(), &Params::new()).await?;
        let mut guest = LiveGuest::new(guest_type, vmid.clone(), host.clone(), rows);
        if guest.digest().is_empty() {
            return Err(Error::Transient("its configuration came without a digest".into()));
        }
        let given = |value: &Loose| Some(value.0.clone()).filter(|text| !text.is_empty());
        (guest.pool, guest.ha_state) = (given(&row.pool), given(&row.hastate));
        guest.set_running(match listed.and_then(|listed| listed.get(vmid)) {
            Some(running) => *running,
            None => self.is_running(path).await?,
        });
        let spec = guest_type.pick(
            scope.desired.spec::<Vm>(scope.provider, vmid),
            scope.desired.spec::<Container>(scope.provider, vmid),
        );
        if guest.running {
            // trueup never leaves one of its disks to be destroyed at the next stop, unless it was cut off in between.
            let departed = departed_slots(spec, scope.desired.own_mark(&guest.stamp));
            guest.keep_doomed(|slot| departed.iter().any(|other| other == slot));
        }
        if spec.is_some_and(|spec| addressing::may_be_outdated(spec, &guest)) {
            let rows = self.api.get(&[&path[..], &["cloudinit"]].concat(), &Params::new()).await?;
            guest.started_with = addressing::started_with(rows);
        }
        // A node's health checks follow a look at it alone, so a survey need not ask.
        let address = Address {
            provider: scope.provider.clone(),
            kind: guest_type.pick(Vm::NAME, Container::NAME),
            key: vmid.as_str().into(),
        };
        let is_checked = !scope.everything && scope.desired.is_checked(&address);
        let is_wanted = is_checked || spec.is_some_and(|spec| spec.publishes_lease);
        if guest.running && guest_type.pick(guest.has_agent(), true) && is_wanted {
            guest.interfaces = self.interfaces(guest_type, path).await;
        }
        if guest_type == GuestType::Container
            && scope.desired.at(&address).is_some_and(|resource| may_be_rebuilt(resource, &guest))
        {
            guest.belongings = Some(self.belongings(path).await?);
        }
        Ok(guest)
    }
}

/// Early versions of Proxmox 8 describe a container's interface only by `hwaddr`, `inet` and `inet6`.
fn interface(row: &Value) -> Option<(Mac, Vec<IpAddr>)> {
    let mac = Mac::parse(row["hardware-address"].as_str().or(row["hwaddr"].as_str())?).ok()?;
    let texts: Vec<&Value> = match row["ip-addresses"].as_array() {
        Some(addresses) => addresses.iter().map(|address| &address["ip-address"]).collect(),
        None => vec![&row["inet"], &row["inet6"]],
    };
    Some((mac, texts.iter().filter_map(|text| text.as_str()?.split('/').next()?.parse().ok()).collect()))
}
