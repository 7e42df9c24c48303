//! Reads and changes networks on the host.

use crate::base::mark::Stamp;
use crate::net::Error;
use crate::providers::libvirt::client::{Libvirt, changed_meanwhile};
use crate::providers::libvirt::domain::{Definitions, Roster};
use crate::providers::libvirt::inventory::Shelf;
use crate::providers::libvirt::marks::embedded_stamp;
use crate::providers::libvirt::rpc::{Code, Connection, Edit, NetworkRef, Section, Tolerate, View};
use crate::providers::libvirt::service::{Service, Switch};
use crate::providers::libvirt::survey::{Wanted, observation};
use crate::providers::libvirt::xml::Element;

#[derive(Clone)]
pub struct LiveNetwork {
    pub reference: NetworkRef,
    pub stored: Element,
    pub running: Option<Element>,
    pub service: Service,
    pub is_transient: bool,
    /// The running domains that a restart would unplug.
    pub guests: Vec<String>,
    /// The running domains that lost their link when it was stopped.
    pub unplugged: Vec<String>,
    pub stamp: Stamp,
}

impl LiveNetwork {
    async fn read(daemon: &mut Connection, name: &str, domains: &Roster) -> Result<Option<Self>, Error> {
        let Some(reference) = daemon.network(name).await.tolerate(Code::NotFound)? else { return Ok(None) };
        let stored = Element::parse(&daemon.network_xml(&reference, View::Stored).await?)?;
        let is_active = daemon.network_is_active(&reference).await?;
        let running =
            if is_active { Some(Element::parse(&daemon.network_xml(&reference, View::Live).await?)?) } else { None };
        // A guest may also be plugged straight into the bridge that the network made.
        let made = running.as_ref().filter(|running| running.get("forward", "mode") != Some("bridge"));
        let bridge = made.and_then(|running| running.get("bridge", "name"));
        let is_guest = |domain: &&Definitions| {
            domain.running.as_ref().is_some_and(|running| running.is_plugged_into(name, bridge))
        };
        let mut users: Vec<String> =
            domains.readable.iter().filter(is_guest).map(|domain| domain.reference.name.clone()).collect();
        if is_active {
            let unknown = domains.unreadable.iter().map(|(domain, _)| domain).filter(|domain| domain.is_running());
            users.extend(unknown.map(|domain| domain.name.clone()));
        }
        // Stopping a network leaves a bridge of the host's as it is.
        let (guests, unplugged) = match stored.get("forward", "mode") {
            _ if is_active => (users, Vec::new()),
            Some("bridge") => Default::default(),
            _ => (Vec::new(), users),
        };
        Ok(Some(Self {
            guests,
            unplugged,
            service: Service { is_active, autostarts: daemon.network_autostarts(&reference).await? },
            is_transient: is_active && !daemon.network_is_persistent(&reference).await?,
            stamp: embedded_stamp(&stored, name),
            reference,
            stored,
            running,
        }))
    }
}

pub async fn observe(
    daemon: &mut Connection,
    domains: &Roster,
    wanted: &Wanted<'_>,
) -> Result<Shelf<LiveNetwork>, Error> {
    let mut shelf = Shelf::default();
    for name in wanted.with_listed(daemon.networks().await?.into_iter().map(|network| network.name)) {
        shelf.put(&name, observation(LiveNetwork::read(daemon, &name, domains).await)?);
    }
    Ok(shelf)
}

pub struct Operation {
    pub name: String,
    /// The stored definition, mark and all, that the step was planned for.
    pub seen: Option<Element>,
    pub action: Action,
}

pub enum Action {
    Define(Element),
    Change { stored: Element, edits: Vec<(Edit, Section, Element)>, restart: bool },
    Switch(Switch),
    Destroy,
}

impl Operation {
    pub async fn execute(&self, libvirt: &Libvirt) -> Result<(), Error> {
        let daemon = &mut *libvirt.client.connect().await?;
        let domains = Roster::read(daemon).await?;
        let found = LiveNetwork::read(daemon, &self.name, &domains).await?;
        if found.as_ref().map(|network| &network.stored) != self.seen.as_ref() {
            return Err(changed_meanwhile("network", &self.name));
        }
        match (&self.action, found) {
            (Action::Define(network), _) => _ = daemon.define_network(&network.to_string()).await?,
            (Action::Change { stored, edits, restart }, Some(network)) if !restart || network.guests.is_empty() => {
                daemon.define_network(&stored.to_string()).await?;
                for (edit, section, entry) in edits {
                    daemon.edit_live_network(&network.reference, *edit, *section, &entry.to_string()).await?;
                }
                if *restart {
                    daemon.stop_network(&network.reference).await?;
                    daemon.start_network(&network.reference).await?;
                }
            }
            (Action::Switch(Switch::Start), Some(network)) => daemon.start_network(&network.reference).await?,
            (Action::Switch(Switch::Autostart(on)), Some(network)) => {
                daemon.set_network_autostart(&network.reference, *on).await?
            }
            (Action::Destroy, Some(network)) => {
                let domains = domains.complete()?;
                let configured =
                    domains.iter().find(|domain| domain.uses_network(&self.name)).map(|domain| &domain.reference.name);
                if let Some(user) = configured.or(network.guests.first()) {
                    return Err(Error::Rejected(format!(
                        "the domain {user} still uses it; it is deleted once no domain uses it"
                    )));
                }
                if network.service.is_active {
                    daemon.stop_network(&network.reference).await?;
                }
                daemon.undefine_network(&network.reference).await.tolerate(Code::NotFound)?;
            }
            _ => return Err(changed_meanwhile("network", &self.name)),
        }
        Ok(())
    }
}
