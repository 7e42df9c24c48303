//! A domain's XML, and what it uses on its host.

use super::spec::Class;
use crate::base::document::Scalar;
use crate::base::value::Mac;
use crate::net::Error;
use crate::provider::guest::in_order;
use crate::providers::libvirt::marks;
use crate::providers::libvirt::rpc::{Code, Connection, DomainRef, Tolerate, View};
use crate::providers::libvirt::xml::Element;
use std::collections::BTreeMap;

/// libvirt keeps a device alias only if it starts so.
pub const ALIAS_PREFIX: &str = "ua-";

/// In the metadata: the slot and the MAC of a NIC that has an alias of someone else's.
pub const NIC_ENTRY: &str = "nic";

#[derive(Clone)]
pub struct Definition {
    pub xml: Element,
    /// The paths of disks that are given by pool and volume.
    volume_paths: BTreeMap<(String, String), String>,
}

/// A domain as it will next start and, if it runs, as it is.
#[derive(Clone)]
pub struct Definitions {
    pub reference: DomainRef,
    pub stored: Definition,
    pub running: Option<Definition>,
    /// What it resumes with after `virsh managedsave`, whatever is stored.
    saved: Option<Definition>,
}

fn volume_named_by(source: &Element) -> Option<(String, String)> {
    Some((source.attribute("pool")?.to_owned(), source.attribute("volume")?.to_owned()))
}

pub fn mac_of(nic: &Element) -> Option<Mac> {
    Mac::parse(nic.get("mac", "address")?).ok()
}

fn labelled_slot(nic: &Element) -> Option<&str> {
    let slot = nic.get("alias", "name")?.strip_prefix(ALIAS_PREFIX)?;
    slot.strip_prefix("net")?.parse::<u8>().is_ok().then_some(slot)
}

impl Definition {
    pub fn new(xml: Element) -> Self {
        Self { xml, volume_paths: BTreeMap::new() }
    }

    async fn read(daemon: &mut Connection, domain: &DomainRef, view: View) -> Result<Option<Self>, Error> {
        let Some(xml) = daemon.domain_xml(domain, view).await.tolerate(Code::NotFound)? else { return Ok(None) };
        let mut definition = Self::new(Element::parse(&xml)?);
        let named: Vec<_> =
            definition.xml.all("devices/disk").filter_map(|disk| volume_named_by(disk.find("source")?)).collect();
        for (pool, name) in named {
            if let Ok(found) = daemon.pool(&pool).await.attempt()?
                && let Ok(volume) = daemon.volume(&found, &name).await.attempt()?
            {
                definition.volume_paths.insert((pool, name), volume.key);
            }
        }
        Ok(Some(definition))
    }

    pub fn devices(&self) -> impl Iterator<Item = &Element> {
        self.xml.all("devices").flat_map(Element::elements)
    }

    fn recorded_slot<'a>(&'a self, nic: &'a Element) -> Option<&'a str> {
        labelled_slot(nic).or_else(|| {
            let mac = mac_of(nic)?.to_string();
            marks::entries(&self.xml, NIC_ENTRY).find(|entry| entry.attribute("mac") == Some(&mac))?.attribute("slot")
        })
    }

    /// Each disk, CD drive and NIC, with its slot and its position among the devices.
    ///
    /// A NIC's slot is in its alias. One without, as in an adopted domain, takes the first free slot from its place on.
    pub fn slots(&self) -> Vec<(Class, String, usize)> {
        let mut taken: Vec<String> =
            self.xml.all("devices/interface").filter_map(|nic| self.recorded_slot(nic)).map(String::from).collect();
        let mut nics = 0;
        let slot = |(position, device): (usize, &Element)| match device.name.as_str() {
            "disk" => {
                let class = if device.attribute("device") == Some("cdrom") { Class::Cdrom } else { Class::Disk };
                Some((class, device.get("target", "dev")?.to_owned(), position))
            }
            "interface" => {
                let free = || (nics..).map(|number| format!("net{number}")).find(|slot| !taken.contains(slot));
                let slot = self.recorded_slot(device).map(String::from).or_else(free)?;
                taken.push(slot.clone());
                nics += 1;
                Some((Class::Nic, slot, position))
            }
            _ => None,
        };
        self.devices().enumerate().filter_map(slot).collect()
    }

    /// Their slots by number, wherever each NIC stands among the devices.
    pub fn nics(&self) -> Vec<String> {
        let nics = self.slots().into_iter().filter(|(class, ..)| *class == Class::Nic);
        in_order(nics.map(|(_, slot, _)| slot))
    }

    pub fn position(&self, class: Class, slot: &str) -> Option<usize> {
        self.slots()
            .into_iter()
            .find(|found| (found.0, found.1.as_str()) == (class, slot))
            .map(|(.., position)| position)
    }

    pub fn device(&self, class: Class, slot: &str) -> Option<&Element> {
        self.devices().nth(self.position(class, slot)?)
    }

    /// Also takes a `<backingStore>`.
    pub fn file_of<'a>(&'a self, disk: &'a Element) -> Option<&'a str> {
        let source = disk.find("source")?;
        source.attribute("file").or_else(|| self.volume_paths.get(&volume_named_by(source)?).map(String::as_str))
    }

    /// With the backing chains, as far as the XML has them. A running domain's does.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.xml.all("devices/disk").flat_map(|disk| self.chain(disk))
    }

    /// A disk's file, and then those that back it.
    pub fn chain<'a>(&'a self, disk: &'a Element) -> impl Iterator<Item = &'a str> {
        std::iter::successors(Some(disk), |layer| layer.find("backingStore")).filter_map(|layer| self.file_of(layer))
    }

    pub fn slot_of_file(&self, path: &str) -> Option<&str> {
        self.xml.all("devices/disk").find(|disk| self.file_of(disk) == Some(path))?.get("target", "dev")
    }

    pub fn is_plugged_into(&self, network: &str, bridge: Option<&str>) -> bool {
        let mut sources = self.xml.all("devices/interface").filter_map(|nic| nic.find("source"));
        sources.any(|source| {
            source.attribute("network") == Some(network) || bridge.is_some() && source.attribute("bridge") == bridge
        })
    }
}

impl Definitions {
    /// `None` if the domain has gone since it was listed.
    pub async fn read(daemon: &mut Connection, reference: DomainRef) -> Result<Option<Self>, Error> {
        let Some(stored) = Definition::read(daemon, &reference, View::Stored).await? else { return Ok(None) };
        let live = if reference.is_running() { Definition::read(daemon, &reference, View::Live).await? } else { None };
        // Only a domain that is still running has an id.
        let running = live.filter(|live| live.xml.attribute("id").is_some());
        let mut saved = None;
        if running.is_none() && daemon.has_managed_save(&reference).await.tolerate(Code::NotFound)? == Some(true) {
            // libvirt cannot resume from an image that it cannot read.
            let xml = daemon.managed_save_xml(&reference).await.attempt()?.ok();
            saved = xml.as_deref().map(Element::parse).transpose()?.map(Definition::new);
        }
        Ok(Some(Self { reference, stored, running, saved }))
    }

    pub async fn named(daemon: &mut Connection, name: &str) -> Result<Option<Self>, Error> {
        match daemon.domain(name).await.tolerate(Code::NotFound)? {
            Some(reference) => Self::read(daemon, reference).await,
            None => Ok(None),
        }
    }

    pub fn both(&self) -> impl Iterator<Item = &Definition> {
        std::iter::once(&self.stored).chain(&self.running)
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.both().chain(&self.saved).flat_map(Definition::files)
    }

    pub fn uses_network(&self, name: &str) -> bool {
        self.both().any(|definition| definition.is_plugged_into(name, None))
    }

    /// Positions say nothing about a running domain's NICs, so they are known by their alias or their MAC.
    pub fn running_device(&self, class: Class, slot: &str) -> Option<&Element> {
        let running = self.running.as_ref()?;
        if class != Class::Nic {
            return running.device(class, slot);
        }
        let mac = self.stored.device(class, slot).and_then(mac_of);
        let nics = || running.xml.all("devices/interface");
        nics()
            .find(|nic| labelled_slot(nic) == Some(slot))
            .or_else(|| nics().find(|nic| mac.is_some() && mac_of(nic) == mac))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nic_without_an_alias_never_takes_the_slot_of_one_that_has_it() {
        let xml = "<domain><devices><interface/><interface><alias name='ua-net0'/></interface><interface/></devices></domain>";
        let slots: Vec<String> =
            Definition::new(Element::parse(xml).unwrap()).slots().into_iter().map(|(_, slot, _)| slot).collect();
        assert_eq!(slots, ["net1", "net0", "net2"]);
    }

    #[test]
    fn the_first_nic_has_the_lowest_number() {
        let nics = [10, 2, 3].map(|number| format!("<interface><alias name='ua-net{number}'/></interface>")).concat();
        let definition =
            Definition::new(Element::parse(&format!("<domain><devices>{nics}</devices></domain>")).unwrap());
        assert_eq!(definition.nics(), ["net2", "net3", "net10"]);
    }
}
