//! Reads guests, with one request for each, and leaves out those that need no reading.

use super::api::{Loose, Params, params};
use super::client::Proxmox;
use super::guest::work::{departed_slots, may_be_rebuilt, spec_of};
use super::guest::{GuestType, Source, addressing, scratch};
use super::inventory::{Inventory, LiveGuest, Sight};
use super::listing::Row;
use super::{Container, Vm};
use crate::base::document::{Problem, Scalar};
use crate::base::mark::Stamp;
use crate::base::value::Mac;
use crate::net::Error;
use crate::plan::rollout::has_turn;
use crate::plan::{Address, Kind, Obstacle};
use crate::provider::Scope;
use crate::provider::guest::is_reachable;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use reqwest::StatusCode;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

/// Bounds the memory of reads in waiting; the HTTP layer bounds how many are sent at once.
const READS_IN_HAND: usize = 128;

/// For each host and type of guest, which are running. The cluster's own list lags by seconds.
pub type PowerByHost = HashMap<(String, GuestType), Result<HashMap<String, Row>, Error>>;

/// The cluster's list of guests, by vmid.
type Listed<'r> = HashMap<&'r str, &'r Row>;

pub fn is_guest(address: &Address) -> bool {
    [Vm::NAME, Container::NAME].contains(&address.kind)
}

fn address_of(scope: &Scope<'_>, guest_type: GuestType, vmid: &str) -> Address {
    Address { provider: scope.provider.clone(), kind: guest_type.pick(Vm::NAME, Container::NAME), key: vmid.into() }
}

fn is_declared(scope: &Scope<'_>, vmid: &str) -> bool {
    let types = [GuestType::Vm, GuestType::Container];
    types.into_iter().any(|guest_type| scope.desired.at(&address_of(scope, guest_type, vmid)).is_some())
}

fn unreadable(problem: Problem, name: &str) -> Sight {
    Sight::Unreadable { obstacle: Obstacle::Unknown(problem), name: name.to_owned() }
}

/// Other people's guests that an earlier survey has read, and that the cluster still lists as it did. The templates
/// that the project clones are not among them.
fn unchanged_strangers<'a>(scope: &Scope<'a>, listed: &Listed) -> Vec<&'a LiveGuest> {
    let Some(earlier) = scope.earlier::<Inventory>() else { return Vec::new() };
    let mut cloned = HashSet::new();
    for spec in scope.desired.resources().iter().filter_map(spec_of) {
        if let Source::Clone(source) = &spec.source {
            cloned.insert(source.from.to_ascii_lowercase());
        }
    }
    let is_unchanged_stranger = |guest: &&LiveGuest| {
        let Some(row) = listed.get(guest.vmid.as_str()) else { return false };
        let may_be_ours = scope.desired.owns(&guest.stamp) || matches!(guest.stamp, Stamp::Unreadable(_));
        let name = guest.value("name").unwrap_or_default().to_ascii_lowercase();
        let is_cloned = cloned.contains(&guest.vmid) || cloned.contains(&name);
        let is_listed_as_before = row.guest_type() == guest.guest_type
            && row.node.0 == guest.host
            && row.name.0 == guest.listed_name
            && row.is_running() == guest.running;
        is_listed_as_before && !may_be_ours && !is_cloned && !is_declared(scope, &guest.vmid)
    };
    earlier.live_guests().filter(is_unchanged_stranger).collect()
}

/// Whether a node runs as it did when it was last read, and its health checks need nothing else from Proxmox.
fn is_at_rest(scope: &Scope<'_>, vmid: &str, power: &PowerByHost) -> bool {
    let Some(guest) = scope.earlier::<Inventory>().and_then(|earlier| earlier.guest(vmid)) else { return false };
    let Some(Ok(on_host)) = power.get(&(guest.host.clone(), guest.guest_type)) else { return false };
    let Some(row) = on_host.get(vmid) else { return false };
    row.is_running() == guest.running
        && row.pid.0 == guest.process.as_deref().unwrap_or_default()
        && guest.value("lock").is_none()
        && !guest.stamp.mark().is_some_and(has_turn)
        && !scope.desired.is_checked(&address_of(scope, guest.guest_type, vmid))
}

/// What a guest has said of its addresses since it last started. An address that only reports show is not asked for
/// again before the next full sweep.
fn reported_earlier(scope: &Scope<'_>, guest: &LiveGuest) -> Option<Vec<(Mac, Vec<IpAddr>)>> {
    let earlier = scope.earlier::<Inventory>()?.guest(&guest.vmid)?;
    let mut addresses = earlier.interfaces.iter().flat_map(|(_, addresses)| addresses);
    let is_current =
        earlier.process == guest.process && addresses.any(|address| address.is_ipv4() && is_reachable(address));
    is_current.then(|| earlier.interfaces.clone())
}

impl Proxmox {
    /// `rows` are the cluster's resources.
    pub(super) async fn observe_guests(
        &self,
        scope: &Scope<'_>,
        rows: &[Row],
        hosts: &BTreeMap<String, bool>,
    ) -> BTreeMap<String, Sight> {
        let listed: Listed = rows.iter().filter(|row| !row.vmid.0.is_empty()).map(|row| (&*row.vmid.0, row)).collect();
        let asked = scope.objects.iter().filter(|address| is_guest(address));
        let mut to_read: BTreeSet<String> = asked.map(|address| address.key.to_string()).collect();
        let mut sights = BTreeMap::new();
        let mut power = PowerByHost::new();
        if scope.everything {
            to_read.extend(listed.keys().map(|vmid| (*vmid).to_owned()));
            for stranger in unchanged_strangers(scope, &listed) {
                to_read.remove(&stranger.vmid);
                sights.insert(stranger.vmid.clone(), Sight::Guest(Box::new(stranger.clone())));
            }
            power = self.power_by_host(&to_read, &listed, hosts).await;
        } else {
            if scope.earlier.is_some() {
                power = self.power_by_host(&to_read, &listed, hosts).await;
                to_read.retain(|vmid| !is_at_rest(scope, vmid, &power));
            }
            // A rebuild's steps make and destroy a second guest, which is read along with the first.
            let scratches: Vec<String> = to_read.iter().map(|vmid| scratch::id_for(vmid)).collect();
            for vmid in scratches.into_iter().filter(|vmid| !is_declared(scope, vmid)) {
                if listed.contains_key(vmid.as_str()) {
                    to_read.insert(vmid);
                } else {
                    sights.insert(vmid, Sight::Free);
                }
            }
        }

        let (listed, power) = (&listed, &power);
        let look = |vmid: String| async move {
            let sight = match listed.get(vmid.as_str()) {
                Some(row) => self.look_at_guest(scope, row, hosts, power).await,
                None => self.probe(&vmid).await,
            };
            (vmid, sight)
        };
        let read: Vec<_> = stream::iter(to_read).map(look).buffer_unordered(READS_IN_HAND).collect().await;
        sights.extend(read);
        sights
    }

    /// One request for each host and type that any of these guests has.
    async fn power_by_host(
        &self,
        vmids: &BTreeSet<String>,
        listed: &Listed<'_>,
        hosts: &BTreeMap<String, bool>,
    ) -> PowerByHost {
        let rows = vmids.iter().filter_map(|vmid| listed.get(vmid.as_str()));
        let reachable = rows.filter(|row| hosts.get(&row.node.0) == Some(&true));
        let lists: BTreeSet<_> = reachable.map(|row| (row.node.0.clone(), row.guest_type())).collect();
        let read = |list: (String, GuestType)| async move {
            let power = self.power_on_host(&list.0, list.1).await;
            (list, power)
        };
        join_all(lists.into_iter().map(read).collect::<Vec<_>>()).await.into_iter().collect()
    }

    async fn power_on_host(&self, host: &str, guest_type: GuestType) -> Result<HashMap<String, Row>, Error> {
        let rows: Vec<Row> = self.api.get(&["nodes", host, guest_type.path()], &Params::new()).await?;
        Ok(rows.into_iter().map(|row| (row.vmid.0.clone(), row)).collect())
    }

    /// `guest` is the guest's path in the API.
    pub(super) async fn is_running(&self, guest: [&str; 4]) -> Result<bool, Error> {
        Ok(self.power_of(guest).await?.is_running())
    }

    async fn power_of(&self, guest: [&str; 4]) -> Result<Row, Error> {
        Ok(self.api.get(&[&guest[..], &["status", "current"]].concat(), &Params::new()).await?)
    }

    /// Nothing, if the guest does not answer.
    pub(super) async fn interfaces(&self, guest_type: GuestType, guest: [&str; 4]) -> Vec<(Mac, Vec<IpAddr>)> {
        let call: &[&str] = guest_type.pick(&["agent", "network-get-interfaces"], &["interfaces"]);
        let reply: Value = self.api.get(&[&guest[..], call].concat(), &Params::new()).await.unwrap_or_default();
        guest_type.pick(&reply["result"], &reply).as_array().into_iter().flatten().filter_map(interface).collect()
    }

    /// Lists leave out what the credentials may not see, but `nextid` answers for every id.
    pub(super) async fn probe(&self, vmid: &str) -> Sight {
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

    pub(super) async fn look_at_guest(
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
        guest.pool = given(&row.pool);
        guest.ha_state = given(&row.hastate);
        guest.listed_name = row.name.0.clone();
        let asked;
        let power = match listed.and_then(|listed| listed.get(vmid)) {
            Some(power) => power,
            None => {
                asked = self.power_of(path).await?;
                &asked
            }
        };
        guest.set_running(power.is_running());
        guest.process = given(&power.pid);
        guest.started_with = addressing::started_with(&guest);
        let spec = guest_type.pick(
            scope.desired.spec::<Vm>(scope.provider, vmid),
            scope.desired.spec::<Container>(scope.provider, vmid),
        );
        if guest.running {
            // trueup never leaves one of its disks to be destroyed at the next stop, unless it was cut off in between.
            let departed = departed_slots(spec, scope.desired.own_mark(&guest.stamp));
            guest.keep_doomed(|slot| departed.iter().any(|other| other == slot));
        }
        // A node's health checks follow a look at it alone, so a survey need not ask.
        let address = address_of(scope, guest_type, vmid);
        let is_checked = !scope.everything && scope.desired.is_checked(&address);
        let is_wanted = is_checked || spec.is_some_and(|spec| spec.publishes_lease);
        if guest.running && guest_type.pick(guest.has_agent(), true) {
            let is_reported = spec.is_some() && scope.desired.owns(&guest.stamp) && addressing::is_leased(&guest);
            match reported_earlier(scope, &guest) {
                Some(interfaces) if is_reported && !is_wanted => guest.interfaces = interfaces,
                _ if is_reported || is_wanted => guest.interfaces = self.interfaces(guest_type, path).await,
                _ => {}
            }
        }
        if let Some(spec) = spec.filter(|_| guest_type == GuestType::Container)
            && scope.desired.at(&address).is_some_and(|resource| may_be_rebuilt(resource, &guest))
        {
            guest.belongings = Some(self.belongings(path, spec).await?);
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
