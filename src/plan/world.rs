//! What the servers were last seen to hold.

use super::entry::{Entry, OfflineHost, State};
use super::register::RegisterSight;
use super::rollout::{Checkup, Evacuation};
use super::{Address, AnyKind, Desired, Kind, Observation};
use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What one provider saw on its server.
pub trait Inventory: Any + Send + Sync {
    /// Amends a survey with a later look at some of the objects.
    fn absorb(&mut self, newer: Self)
    where
        Self: Sized;

    /// False if some object of this kind could not be read, so that it may be the project's.
    fn is_fully_seen(&self, _kind: &str) -> bool {
        true
    }

    /// Each place for a register that was looked at, by its scope. A server that has no kinds has none.
    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        Vec::new()
    }

    /// Its hosts that are listed under `maintenance`.
    fn evacuations(&self, _desired: &Desired, _provider: &str) -> Vec<Evacuation> {
        Vec::new()
    }

    /// Each with the keys of the guests that are on it.
    fn offline_hosts(&self) -> Vec<(&str, Vec<&str>)> {
        Vec::new()
    }

    /// What an operator should know that belongs to no resource.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Clone)]
struct Server {
    provider_type: &'static str,
    seen: Result<Arc<dyn Inventory>, String>,
}

/// A clone is cheap: it shares each inventory until one of the two amends it.
#[derive(Clone, Default)]
pub struct World {
    servers: BTreeMap<Arc<str>, Server>,
    /// Objects that may have changed since they were seen, and could not be read again.
    doubts: HashMap<Address, String>,
    checkups: HashMap<Address, Checkup>,
    /// The present, by the steady clock of the checkups.
    now: Option<Instant>,
}

/// All that a provider has for the project. An object that it lacks does not exist.
pub struct Survey(Arc<dyn Inventory>);

/// A look at some objects only. It can amend a survey, but never stand for one: it says nothing of the twin, the orphan
/// or the register that nobody asked about.
pub struct PartialLook(Box<Amend>);

type Amend = dyn FnOnce(&mut Arc<dyn Inventory>) + Send;

impl Survey {
    pub fn new(inventory: impl Inventory) -> Self {
        Self(Arc::new(inventory))
    }
}

impl PartialLook {
    pub fn new<I: Inventory + Clone>(newer: I) -> Self {
        Self(Box::new(|surveyed| {
            let is_shared = Arc::get_mut(surveyed).is_none();
            if is_shared && let Some(shared) = (&**surveyed as &dyn Any).downcast_ref::<I>() {
                *surveyed = Arc::new(shared.clone());
            }
            if let Some(own) = Arc::get_mut(surveyed).and_then(|own| (own as &mut dyn Any).downcast_mut::<I>()) {
                own.absorb(newer);
            }
        }))
    }
}

impl World {
    /// An error says why the provider could not be surveyed.
    pub fn set_survey(&mut self, provider: Arc<str>, provider_type: &'static str, survey: Result<Survey, String>) {
        self.servers.insert(provider, Server { provider_type, seen: survey.map(|survey| survey.0) });
    }

    /// A provider that could not be surveyed stays out of reach until it is.
    pub fn amend(&mut self, provider: &str, look: PartialLook) {
        if let Some(Server { seen: Ok(surveyed), .. }) = self.servers.get_mut(provider) {
            look.0(surveyed);
        }
    }

    /// `None` if the provider could not be surveyed.
    pub fn seen_on(&self, provider: &str) -> Option<&dyn Inventory> {
        self.servers.get(provider)?.seen.as_deref().ok()
    }

    pub fn without_checkups(&self) -> Self {
        Self { servers: self.servers.clone(), doubts: self.doubts.clone(), checkups: HashMap::new(), now: None }
    }

    pub fn doubt(&mut self, address: Address, why: Option<String>) {
        match why {
            Some(why) => self.doubts.insert(address, why),
            None => self.doubts.remove(&address),
        };
    }

    pub fn checkup(&self, address: &Address) -> Option<&Checkup> {
        self.checkups.get(address)
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = Some(now);
    }

    pub fn age_of(&self, checkup: &Checkup) -> Duration {
        self.now.map_or(Duration::MAX, |now| now.saturating_duration_since(checkup.ended))
    }

    pub fn has_checkups(&self) -> bool {
        !self.checkups.is_empty()
    }

    pub fn record(&mut self, address: Address, checkup: Checkup) {
        let checkup = checkup.following(self.checkups.get(&address));
        self.checkups.insert(address, checkup);
    }

    /// Takes over what an earlier pass knew of nodes' health. `is_unbroken` if soaks may count on.
    pub fn inherit(&mut self, earlier: Self, is_unbroken: bool) {
        self.checkups = earlier.checkups;
        for checkup in self.checkups.values_mut() {
            checkup.is_inherited = true;
            if !is_unbroken {
                checkup.healthy_since = None;
            }
        }
    }

    pub fn inventory<K: Kind>(&self, provider: &str) -> Result<&K::Inventory, String> {
        let server = self.servers.get(provider).ok_or_else(|| format!("provider `{provider}` was not observed"))?;
        let seen = server.seen.as_deref().map_err(|why| format!("provider `{provider}`: {why}"))?;
        (seen as &dyn Any).downcast_ref().ok_or_else(|| format!("provider `{provider}` holds no {}", K::NAME))
    }

    pub fn find<K: Kind>(&self, address: &Address) -> Observation<&K::Live> {
        match (self.doubts.get(address), self.inventory::<K>(&address.provider)) {
            (Some(why), _) => Observation::unknown(why.clone()),
            (None, Ok(inventory)) => K::find(inventory, &address.key),
            (None, Err(why)) => Observation::unknown(why),
        }
    }

    pub fn is_in_doubt(&self, address: &Address) -> bool {
        self.doubts.contains_key(address)
    }

    pub fn doubt_about(&self, address: &Address) -> Option<&str> {
        self.doubts.get(address).map(String::as_str)
    }

    /// Each provider that was observed, with its type and its places for a register.
    pub fn registers(&self) -> impl Iterator<Item = (&Arc<str>, &'static str, Vec<(&str, &RegisterSight)>)> {
        self.servers
            .iter()
            .filter_map(|(name, server)| Some((name, server.provider_type, server.seen.as_ref().ok()?.registers())))
    }

    /// Each provider that could not be observed, with its type.
    pub fn unreachable_providers(&self) -> impl Iterator<Item = (&str, &'static str)> {
        let unreachable = self.servers.iter().filter(|(_, server)| server.seen.is_err());
        unreachable.map(|(name, server)| (&**name, server.provider_type))
    }

    pub fn providers_of(&self, provider_type: &str) -> impl Iterator<Item = &Arc<str>> {
        self.servers.iter().filter(move |(_, server)| server.provider_type == provider_type).map(|(name, _)| name)
    }

    /// Each provider that could not be observed, with the reason.
    pub fn outages(&self) -> impl Iterator<Item = (&str, &str)> {
        self.servers.iter().filter_map(|(name, server)| Some((&**name, server.seen.as_ref().err()?.as_str())))
    }

    /// A provider on which something of this kind could not be seen.
    pub fn partly_unseen(&self, kind: &dyn AnyKind) -> Option<&Arc<str>> {
        self.all_partly_unseen(kind).next()
    }

    pub fn all_partly_unseen<'w>(&'w self, kind: &dyn AnyKind) -> impl Iterator<Item = &'w Arc<str>> + use<'w> {
        let kind_name = kind.name();
        self.providers_of(kind.provider_type())
            .filter(move |name| !self.servers[*name].seen.as_ref().is_ok_and(|seen| seen.is_fully_seen(kind_name)))
    }

    pub fn evacuations(&self, desired: &Desired) -> Vec<Evacuation> {
        let seen = self.servers.iter().filter_map(|(name, server)| Some((name, server.seen.as_ref().ok()?)));
        seen.flat_map(|(name, seen)| seen.evacuations(desired, name)).collect()
    }

    /// `entries` give the names of the guests that the project has there.
    pub fn offline_hosts(&self, entries: &[Entry]) -> Vec<OfflineHost> {
        let mut found = Vec::new();
        for (provider, server) in &self.servers {
            for (host, keys) in server.seen.iter().flat_map(|seen| seen.offline_hosts()) {
                let keys: std::collections::HashSet<&str> = keys.into_iter().collect();
                let unseen = entries.iter().filter(|entry| entry.state == State::Unknown);
                let there =
                    unseen.filter(|entry| entry.address.provider == *provider && keys.contains(&*entry.address.key));
                let guests = there.map(|entry| entry.id.clone()).collect();
                found.push(OfflineHost { provider: provider.to_string(), host: host.to_owned(), guests });
            }
        }
        found
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.servers.iter().flat_map(|(name, server)| {
            let warnings = server.seen.iter().flat_map(|seen| seen.warnings());
            warnings.map(move |warning| format!("provider `{name}`: {warning}"))
        })
    }
}
