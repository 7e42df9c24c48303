//! Describes what is on a host as manifests. A pool or network that a guest needs and that is not adopted is `existing`.

use super::client::Libvirt;
use super::inventory::{Inventory, Shelf};
use super::pool::{self, LivePool};
use super::rpc::{Code, Tolerate};
use super::volume::{Format, LiveVolume};
use super::{Domain, Network, PROVIDER, Pool, Volume, domain, network};
use crate::base::document::Problem;
use crate::base::mark::Stamp;
use crate::base::value::Size;
use crate::net::Error;
use crate::plan::{Address, HOLD, Kind, Observation, World};
use crate::provider::config::NamedProvider;
use crate::provider::import;
use crate::provider::import::{Draft, Filter, Findings, Importer, Traits, slug};
use async_trait::async_trait;
use std::any::Any;
use std::sync::Arc;

pub struct Host;

#[async_trait]
impl Importer for Host {
    fn provider_type(&self) -> &'static str {
        PROVIDER
    }

    async fn unread(&self, provider: &NamedProvider, world: &World, _: &Filter) -> Result<Vec<Address>, Error> {
        let libvirt = (&*provider.client as &dyn Any).downcast_ref::<Libvirt>();
        let (Some(libvirt), Ok(inventory)) = (libvirt, world.inventory::<Pool>(&provider.name)) else {
            return Ok(Vec::new());
        };
        let mut addresses: Vec<_> =
            inventory.domains.present().map(|(key, _)| Address::of::<Domain>(&provider.name, key)).collect();
        let mut daemon = libvirt.client.connect().await?;
        let usable: Vec<_> =
            inventory.pools.present().filter(|(name, _)| pool::usable(inventory, name).is_ok()).collect();
        for (name, live) in usable {
            pool::refresh(&mut daemon, &live.reference).await?;
            let listed = daemon.volumes(&live.reference).await.tolerate(Code::WrongState)?;
            let keys = listed.into_iter().flatten().map(|volume| format!("{name}/{}", volume.name));
            addresses.extend(keys.map(|key| Address::of::<Volume>(&provider.name, &key)));
        }
        Ok(addresses)
    }

    fn describe(&self, provider: &Arc<str>, world: &World, findings: &mut Findings) {
        let Ok(inventory) = world.inventory::<Pool>(provider) else { return };
        let mut site = Site { provider, world, inventory, findings };
        let in_pool = |name: &str, pool: &str| Traits { pools: vec![pool.to_owned()], ..Traits::named(name) };
        site.each::<Pool>(&inventory.pools, |key, _| Some(in_pool(key, key)), Site::pool);
        site.each::<Network>(&inventory.networks, |key, _| Some(Traits::named(key)), network::describe);
        let of_volume = |key: &str, live: Option<&LiveVolume>| {
            let (pool, name) = key.split_once('/')?;
            let is_disk = |file| inventory.domains.present().any(|(_, guest)| domain::is_part_of(guest, file));
            let is_spare = live.is_none_or(|live| live.file.as_ref().is_some_and(|file| !is_disk(file)));
            (is_spare && name != HOLD).then(|| in_pool(name, pool))
        };
        site.each::<Volume>(&inventory.volumes, of_volume, Site::volume);
        let of_domain = |key: &str, live: Option<&domain::LiveDomain>| {
            let pools = live.into_iter().flat_map(|live| live.drives.values()).filter_map(|drive| drive.pool.clone());
            Some(Traits { pools: pools.collect(), ..Traits::named(key) })
        };
        site.each::<Domain>(&inventory.domains, of_domain, domain::describe);
    }
}

pub struct Site<'a, 'f> {
    provider: &'a Arc<str>,
    world: &'a World,
    pub(super) inventory: &'a Inventory,
    findings: &'a mut Findings<'f>,
}

impl Site<'_, '_> {
    /// What has no traits is no resource of its own.
    fn each<K: Kind>(
        &mut self,
        shelf: &Shelf<K::Live>,
        traits: impl Fn(&str, Option<&K::Live>) -> Option<Traits>,
        describe: impl Fn(&mut Self, &K::Live) -> Result<Draft, Problem>,
    ) {
        for key in shelf.keys() {
            let address = Address::of::<K>(self.provider, key);
            let noun = K::NAME.trim_start_matches("Libvirt").to_lowercase();
            let subject = format!("{noun} {key} on provider `{}`", self.provider);
            match self.world.find::<K>(&address) {
                Observation::Unknown(obstacle)
                    if traits(key, None).is_some_and(|traits| self.findings.may_select(traits)) =>
                {
                    self.findings.obstructed(subject, &obstacle)
                }
                Observation::Present(live)
                    if traits(key, Some(live)).is_some_and(|traits| self.findings.selects(traits))
                        && self.findings.is_free(&address, &subject, K::stamp(live)) =>
                {
                    match describe(self, live) {
                        Ok(draft) => self.findings.add(address, draft),
                        Err(problem) => self.findings.leave_out(&subject, problem),
                    }
                }
                _ => {}
            }
        }
    }

    /// Begins the manifest for the object with this name on the host.
    pub fn draft<K: Kind>(&mut self, name: &str) -> Draft {
        let mut draft = self.findings.draft(K::NAME, self.provider, &slug(name), self.provider);
        if draft.name != name {
            draft.set("name", name);
        }
        if K::NAME != Domain::NAME {
            draft.file.1 = K::NAME.trim_start_matches("Libvirt").to_lowercase() + "s";
        }
        draft
    }

    /// The name of the manifest for a pool or network, which is written if there is none.
    pub fn refer<K: Kind>(&mut self, name: &str) -> String {
        let address = Address::of::<K>(self.provider, name);
        self.findings.name_of(&address).unwrap_or_else(|| {
            let mut draft = self.draft::<K>(name);
            draft.adopts = false;
            draft.set("existing", true);
            let name = draft.name.clone();
            self.findings.add(address, draft);
            name
        })
    }

    /// The same for the volume at a path, which is adopted along with the guest that needs it.
    pub fn refer_to_volume(&mut self, path: &str) -> Result<String, Problem> {
        let is_there = |(_, live): &(&str, &LiveVolume)| live.file.as_ref().is_some_and(|file| file.path == path);
        let found = self.inventory.volumes.present().find(is_there);
        let (key, live) = found.ok_or_else(|| Problem::new(format!("{path} is in no pool that trueup may use")))?;
        let address = Address::of::<Volume>(self.provider, key);
        match self.findings.name_of(&address) {
            Some(name) => Ok(name),
            None if live.stamp != Stamp::Unmarked => Err(Problem::new(format!("{path} has another owner"))),
            None => {
                let draft = self.volume(live)?;
                let name = draft.name.clone();
                self.findings.add(address, draft);
                Ok(name)
            }
        }
    }

    fn pool(&mut self, live: &LivePool) -> Result<Draft, Problem> {
        if live.pool_type != "dir" {
            return Err(Problem::new(format!("only a pool of type `dir` can be adopted, not `{}`", live.pool_type)));
        }
        self.inventory.settings.permit_pool(&live.path)?;
        live.service.check_adoptable(live.is_held)?;
        let mut draft = self.draft::<Pool>(&live.reference.name);
        draft.set("path", &*live.path);
        if !live.service.autostarts {
            draft.set("autostart", false);
        }
        Ok(draft)
    }

    fn volume(&mut self, live: &LiveVolume) -> Result<Draft, Problem> {
        let format = match live.driver().unwrap_or_default() {
            "qcow2" => Format::Qcow2,
            "raw" if live.name.to_ascii_lowercase().ends_with(".iso") => Format::Iso,
            "raw" => Format::Raw,
            other => return Err(Problem::new(format!("a manifest cannot express the format `{other}`"))),
        };
        let pool = self.refer::<Pool>(&live.pool.name);
        let mut draft = self.draft::<Volume>(&live.name);
        draft.set("pool", pool);
        if format != Format::Qcow2 {
            draft.set("format", format.to_string());
        }
        // With a size, an image that went missing would be made anew, and empty.
        let capacity = live.file.as_ref().map(|file| file.capacity(format));
        let is_image =
            |path: &str| self.inventory.domains.present().any(|(_, guest)| guest.files().any(|used| used == path));
        if format != Format::Iso
            && !live.file.as_ref().is_some_and(|file| is_image(&file.path))
            && let Some(bytes) = capacity
            && bytes > 0
        {
            draft.set("size", import::size(Size(bytes)));
        }
        Ok(draft)
    }
}
