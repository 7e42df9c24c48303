//! Observes a host: all of it, or the objects that a step has just changed.

use super::client::Libvirt;
use super::domain::{self, Domain, Roster};
use super::inventory::{Inventory, Shelf};
use super::marks::MarkSecrets;
use super::network::{self, Network};
use super::pool::{self, LivePool, Pool};
use super::register;
use super::rpc::{Connection, Tolerate};
use super::volume::{self, Volume};
use crate::net::Error;
use crate::plan::register::REGISTER;
use crate::plan::{Address, Kind, Observation};
use crate::provider::Scope;
use std::collections::BTreeSet;

/// The keys of one kind to look at.
pub struct Wanted<'a> {
    pub keys: BTreeSet<&'a str>,
    /// Whether to look at all others too.
    pub everything: bool,
}

impl<'a> Wanted<'a> {
    fn of<K: Kind>(addresses: &[&'a Address], everything: bool) -> Self {
        Self {
            keys: addresses.iter().filter(|address| address.kind == K::NAME).map(|address| &*address.key).collect(),
            everything,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && !self.everything
    }

    pub fn includes(&self, key: &str) -> bool {
        self.everything || self.keys.contains(key)
    }

    /// A wanted object is asked for by name even if it is not listed: access rules hide it from lists without a word.
    pub fn with_listed(&self, listed: impl IntoIterator<Item = String>) -> BTreeSet<String> {
        listed
            .into_iter()
            .filter(|key| self.includes(key))
            .chain(self.keys.iter().map(|key| (*key).to_owned()))
            .collect()
    }
}

/// A failure to read one object makes only that one unknown. A broken connection ends the survey.
pub fn observation<T>(read: Result<Option<T>, Error>) -> Result<Observation<T>, Error> {
    match read {
        Ok(Some(live)) => Ok(Observation::Present(live)),
        Ok(None) => Ok(Observation::Absent),
        Err(lost @ Error::OutcomeUnknown(_)) => Err(lost),
        Err(error) => Ok(Observation::unknown(error.to_string())),
    }
}

/// `None` if the host has no interface driver, or hides its interfaces. Every host has the loopback one.
async fn read_interfaces(daemon: &mut Connection) -> Result<Option<BTreeSet<String>>, Error> {
    let listed = daemon.interfaces().await.attempt()?.unwrap_or_default();
    let names: BTreeSet<String> = listed.into_iter().map(|interface| interface.name).collect();
    Ok(names.contains("lo").then_some(names))
}

pub async fn observe(libvirt: &Libvirt, scope: &Scope<'_>) -> Result<Inventory, Error> {
    // Starting a pool reveals its volumes, so what depends on a pool is looked at with it.
    let is_pool_in_scope = |address: &Address| address.kind == Pool::NAME && scope.objects.contains(address);
    let declared = || scope.desired.resources().iter().filter(|resource| resource.address.provider == *scope.provider);
    let dependants = declared().filter(|resource| resource.needs.iter().any(|need| is_pool_in_scope(&need.address)));
    let addresses: Vec<&Address> = scope.objects.iter().chain(dependants.map(|resource| &resource.address)).collect();
    let everything = scope.everything;

    let mut daemon = libvirt.client.connect().await?;
    let wants_register = everything || addresses.iter().any(|address| address.kind == REGISTER);
    let wanted_pools = Wanted::of::<Pool>(&addresses, everything);
    let wants_mark_secrets = wants_register || !wanted_pools.is_empty();
    let mark_secrets = if wants_mark_secrets { MarkSecrets::read(&mut daemon).await? } else { MarkSecrets::default() };
    let register =
        if wants_register { Some(register::observe(&mut daemon, scope.desired, &mark_secrets).await?) } else { None };
    let mut all_pools =
        pool::observe(&mut daemon, &mark_secrets, &Wanted { keys: wanted_pools.keys.clone(), everything: true })
            .await?;
    if everything {
        let of_volumes = declared().filter_map(|resource| resource.spec::<Volume>()).map(|spec| spec.id.pool.as_str());
        let of_domains = declared().filter_map(|resource| resource.spec::<Domain>()).flat_map(|spec| spec.pools());
        let in_use: BTreeSet<&str> = of_volumes.chain(of_domains).collect();
        let is_relevant = |pool: &&mut LivePool| in_use.contains(&*pool.reference.name) || pool.stamp.mark().is_some();
        for pool in all_pools.present_mut().filter(is_relevant).collect::<Vec<_>>() {
            pool.refresh(&mut daemon).await?;
        }
    }
    let volumes =
        volume::observe(&mut daemon, &all_pools, &mark_secrets, &Wanted::of::<Volume>(&addresses, everything)).await?;
    let wanted_networks = Wanted::of::<Network>(&addresses, everything);
    let wanted_domains = Wanted::of::<Domain>(&addresses, everything);
    let mut networks = Shelf::default();
    let mut roster = None;
    if !wanted_networks.is_empty() {
        let all = Roster::read(&mut daemon).await?;
        networks = network::observe(&mut daemon, &all, &wanted_networks).await?;
        roster = Some(all);
    }
    let (mut domains, listing) = domain::observe(&mut daemon, scope, &all_pools, &wanted_domains, roster).await?;
    let interfaces = if wanted_networks.is_empty() { None } else { read_interfaces(&mut daemon).await? };
    drop(daemon);
    domain::ask_agents(&libvirt.client, &mut domains).await;

    // Another step may be changing the pools that nobody asked about.
    let pools: Shelf<LivePool> = all_pools.only(|key| wanted_pools.includes(key));
    let gone_pools = pool::remnants(&pools, &mark_secrets);
    Ok(Inventory {
        settings: libvirt.settings.clone(),
        pools,
        gone_pools,
        volumes,
        networks,
        domains,
        listing,
        interfaces,
        register,
    })
}
