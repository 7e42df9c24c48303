//! Observes a Proxmox cluster: one request for each guest, and a few for the whole.

use super::api::{Api, Loose, Params, params};
use super::config::Timeouts;
use super::execute::Operation;
use super::inventory::{Inventory, LiveVm, Sight};
use super::vm::Vm;
use crate::document::{Problem, Scalar};
use crate::plan::Obstacle;
use crate::provider::{Error, Provider, Scope};
use crate::value::Mac;
use async_trait::async_trait;
use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

/// Bounds the memory of reads in waiting; the HTTP layer bounds how many are sent at once.
const READS_IN_HAND: usize = 128;

pub struct Proxmox {
    pub(super) api: Api,
    pub(super) timeouts: Timeouts,
}

/// A row of any of the lists that are read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Row {
    r#type: Loose,
    name: Loose,
    vmid: Loose,
    node: Loose,
    storage: Loose,
    shared: Loose,
    online: Loose,
    quorate: Loose,
    hastate: Loose,
    pub status: Loose,
}

/// For each host, whether each of its VMs is running. The cluster's own list lags by seconds.
type PowerByHost = HashMap<String, Result<HashMap<String, bool>, Error>>;

#[async_trait]
impl Provider for Proxmox {
    const TYPE: &'static str = super::PROVIDER;
    type Inventory = Inventory;
    type Operation = Operation;

    fn endpoint(&self) -> String {
        self.api.endpoint.to_string()
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Inventory, Error> {
        let filter = if scope.everything { Params::new() } else { params([("type", "vm")]) };
        let (hosts, rows) = join(self.hosts(), self.api.get::<Vec<Row>>(&["cluster", "resources"], &filter)).await;
        let (hosts, rows) = (hosts?, rows?);
        let storages = rows.iter().filter(|row| row.r#type.0 == "storage");
        let storages =
            storages.map(|row| ((row.node.0.clone(), row.storage.0.clone()), row.shared.is_true())).collect();
        let listed: HashMap<&str, &Row> =
            rows.iter().filter(|row| !row.vmid.0.is_empty()).map(|row| (row.vmid.0.as_str(), row)).collect();

        let mut vmids: BTreeSet<String> = scope.objects.iter().map(|address| address.key.to_string()).collect();
        let mut power = PowerByHost::new();
        if scope.everything {
            vmids.extend(listed.keys().map(|vmid| (*vmid).to_owned()));
            let online = hosts.iter().filter(|(_, online)| **online).map(|(host, _)| self.power_on_host(host.clone()));
            power.extend(join_all(online.collect::<Vec<_>>()).await);
        }
        let (hosts_seen, listed, power) = (&hosts, &listed, &power);
        let look = |vmid: String| async move {
            let sight = match listed.get(vmid.as_str()) {
                Some(row) => self.read_guest(scope, row, hosts_seen, power).await,
                None => self.probe(&vmid).await,
            };
            (vmid, sight)
        };
        let guests = stream::iter(vmids).map(look).buffer_unordered(READS_IN_HAND).collect().await;
        Ok(Inventory { hosts, storages, guests, is_complete: scope.everything, timeouts: self.timeouts })
    }

    async fn execute(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        join_all(operations.iter().map(|operation| self.carry_out(operation)).collect::<Vec<_>>()).await
    }
}

fn unreadable(problem: Problem, name: &str) -> Sight {
    Sight::Unreadable { obstacle: Obstacle::Unknown(problem), name: name.to_owned() }
}

impl Proxmox {
    /// Without quorum a host answers from its own copy, which may be old.
    async fn hosts(&self) -> Result<BTreeMap<String, bool>, Error> {
        let rows: Vec<Row> = self.api.get(&["cluster", "status"], &Params::new()).await?;
        if rows.iter().any(|row| row.r#type.0 == "cluster" && !row.quorate.is_true()) {
            return Err(Error::Transient("the cluster has no quorum".into()));
        }
        Ok(rows
            .into_iter()
            .filter(|row| row.r#type.0 == "node")
            .map(|row| (row.name.0, row.online.is_true()))
            .collect())
    }

    async fn power_on_host(&self, host: String) -> (String, Result<HashMap<String, bool>, Error>) {
        let rows = self.api.get::<Vec<Row>>(&["nodes", &host, "qemu"], &Params::new()).await;
        let power = rows.map(|rows| rows.into_iter().map(|row| (row.vmid.0, row.status.0 == "running")).collect());
        (host, power.map_err(Error::from))
    }

    pub(super) async fn is_running(&self, host: &str, vmid: &str) -> Result<bool, Error> {
        let row: Row = self.api.get(&["nodes", host, "qemu", vmid, "status", "current"], &Params::new()).await?;
        Ok(row.status.0 == "running")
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

    async fn read_guest(
        &self,
        scope: &Scope<'_>,
        row: &Row,
        hosts: &BTreeMap<String, bool>,
        power: &PowerByHost,
    ) -> Sight {
        let (host, name) = (&row.node.0, &row.name.0);
        let busy =
            |why: String| Sight::Unreadable { obstacle: Obstacle::busy(why, self.timeouts.lock.0), name: name.clone() };
        if row.r#type.0 != "qemu" {
            return Sight::Container;
        }
        if hosts.get(host) != Some(&true) {
            return unreadable(Problem::new(format!("its host {host} is offline")), name);
        }
        match self.read_vm(scope, row, power).await {
            Ok(vm) => match vm.value("lock") {
                // A clone shows its description only after its first disk.
                Some(lock) if vm.stamp.mark().is_none() => {
                    busy(format!("guest {} is locked ({lock}) and shows no owner", vm.vmid))
                }
                // Under these the configuration is only half there.
                Some(lock @ ("clone" | "create" | "rollback")) => busy(format!("guest {} is locked ({lock})", vm.vmid)),
                _ => Sight::Vm(Box::new(vm)),
            },
            Err(Error::Conflict(_)) => busy(format!("guest {} has just left {host}", row.vmid.0)),
            Err(error) => unreadable(Problem::new(format!("it could not be read on {host}: {error}")), name),
        }
    }

    async fn read_vm(&self, scope: &Scope<'_>, row: &Row, power: &PowerByHost) -> Result<LiveVm, Error> {
        let (host, vmid) = (&row.node.0, &row.vmid.0);
        let listed = power.get(host).map(|power| power.as_ref().map_err(Error::clone)).transpose()?;
        let rows = self.api.get(&["nodes", host, "qemu", vmid, "pending"], &Params::new()).await?;
        let mut vm = LiveVm::new(vmid.clone(), host.clone(), rows);
        if vm.digest().is_empty() {
            return Err(Error::Transient("its configuration came without a digest".into()));
        }
        vm.ha_managed = !["", "ignored"].contains(&row.hastate.0.as_str());
        vm.running = match listed.and_then(|listed| listed.get(vmid)) {
            Some(running) => *running,
            None => self.is_running(host, vmid).await?,
        };
        if vm.running
            && vm.has_agent()
            && scope.desired.spec::<Vm>(scope.provider, vmid).is_some_and(|spec| spec.publishes_lease)
        {
            let path = ["nodes", host, "qemu", vmid, "agent", "network-get-interfaces"];
            vm.interfaces =
                self.api.get::<Value>(&path, &Params::new()).await.map(|reply| interfaces(&reply)).unwrap_or_default();
        }
        Ok(vm)
    }
}

fn interfaces(reply: &Value) -> Vec<(Mac, Vec<IpAddr>)> {
    let interface = |interface: &Value| {
        let addresses = interface["ip-addresses"]
            .as_array()?
            .iter()
            .filter_map(|address| address["ip-address"].as_str()?.parse().ok());
        Some((Mac::parse(interface["hardware-address"].as_str()?).ok()?, addresses.collect()))
    };
    reply["result"].as_array().into_iter().flatten().filter_map(interface).collect()
}
