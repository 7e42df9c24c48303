//! What the register remembers of a domain: enough to define it again on its disks, or to say where they are.
//!
//! A fact that can be derived is left out, and what repeats from guest to guest is spelt the same, so that it packs well.

use super::definition::mac_of;
use super::observe::LiveDomain;
use super::spec::{Class, DeviceKey};
use super::storage::Stem;
use super::{addressing, seed};
use crate::base::document::Scalar;
use crate::base::value::Mac;
use crate::plan::Desired;
use crate::plan::register::Traces;
use crate::providers::libvirt::names::{is_derived, short};
use crate::providers::libvirt::volume::Format;
use std::collections::BTreeMap;
use uuid::Uuid;

/// The name under which trueup made the domain. One that was adopted has none.
const MADE_AS: &str = "made";
/// Its name in libvirt, if that has changed since.
const NAME: &str = "name";
/// Kept only if it cannot be derived any more, because the project was renamed.
const UUID: &str = "uuid";
const RELEASED: &str = "released";
/// See [`addressing`]. Without it the guest would take itself for a new instance.
const RENEWAL: &str = "renewal";
/// Before a slot: the path of its disk. It is empty for a disk that had gone before the domain did.
const DISK: &str = "disks.";
/// Before a slot: the MAC of its NIC, if that is neither declared nor derived from [`MADE_AS`].
const NIC: &str = "nics.";
/// In a path: the name of the domain's own volume for that slot, up to its format.
const OWN_VOLUME: &str = "/*.";

/// The identity is the start of the UUID, which a dump of the XML keeps and a clone does not.
///
/// A domain that trueup makes again under the same name gets the same UUID. That proves as much as a drawn one: no
/// other tool arrives at it, and since it is part of the disks' names, domains that share it share their disks too.
pub fn of(live: &LiveDomain) -> Traces {
    let mut facts = BTreeMap::new();
    let was_made = is_derived(live.stem.uuid);
    for (slot, path) in disks(live) {
        let text = match (live.stem.recognise(&path), path.rsplit_once('/')) {
            (Some((part, format)), Some((folder, _)))
                if was_made && part == slot && live.stem.has_usual_name(&path) =>
            {
                format!("{folder}{OWN_VOLUME}{format}")
            }
            _ => path.clone(),
        };
        facts.insert(format!("{DISK}{slot}"), text);
    }
    if was_made && let Some(mark) = live.stamp.mark() {
        let stem = &live.stem;
        facts.insert(MADE_AS.into(), stem.name.clone());
        if live.reference().name != stem.name {
            facts.insert(NAME.into(), live.reference().name.clone());
        }
        if Stem::derived(&mark.project, &stem.name).uuid != stem.uuid {
            facts.insert(UUID.into(), stem.uuid.simple().to_string());
        }
        let released: Vec<String> = live.released_slots().collect();
        if !released.is_empty() {
            facts.insert(RELEASED.into(), released.join(","));
        }
        let stored = &live.definitions.stored;
        if let Some(renewal) = addressing::renewal(stored) {
            facts.insert(RENEWAL.into(), renewal);
        }
        for (class, slot, _) in stored.slots() {
            if class == Class::Nic
                && !mark.keys.contains_key(&format!("nics.{slot}.mac"))
                && let Some(mac) = stored.device(class, &slot).and_then(mac_of)
                && mac != Mac::derived(&mark.project, &stem.name, &slot)
            {
                facts.insert(format!("{NIC}{slot}"), mac.to_string());
            }
        }
    }
    Traces { identity: Some(short(live.stem.uuid)), facts, ..Traces::default() }
}

/// The file or device in each slot, and the own disks that were detached by hand.
fn disks(live: &LiveDomain) -> BTreeMap<String, String> {
    let mut disks = BTreeMap::new();
    if let Some(mark) = live.stamp.mark() {
        let applied = mark.keys.iter().filter(|(_, applied)| applied.is_some());
        for key in applied.filter_map(|(key, _)| DeviceKey::parse(key)) {
            if key.class == Class::Disk && key.setting.is_empty() && !mark.keys.contains_key(&key.sibling("ref")) {
                let mut own = live.own_volumes.iter();
                let volume = own.find(|(part, file)| part == key.slot && live.kept_disk() != Some(&file.path));
                disks.insert(key.slot.to_owned(), volume.map(|(_, file)| file.path.clone()).unwrap_or_default());
            }
        }
    }
    let stored = &live.definitions.stored;
    for (class, slot, _) in stored.slots() {
        if class == Class::Disk
            && slot != seed::SLOT
            && let Some(disk) = stored.device(class, &slot)
            && let Some(source) = disk.find("source")
        {
            let other = || ["dev", "volume", "name", "dir"].into_iter().find_map(|name| source.attribute(name));
            disks.insert(slot, stored.file_of(disk).or_else(other).unwrap_or_default().to_owned());
        }
    }
    disks
}

/// A domain that trueup made, as it was last seen.
pub struct Made {
    pub name: String,
    pub stem: Stem,
    pub released: Vec<String>,
    pub renewal: Option<String>,
    /// The project name that its MACs were derived from.
    project: String,
    macs: BTreeMap<String, Mac>,
}

impl Made {
    pub fn recall(traces: &Traces, desired: &Desired) -> Option<Self> {
        let made_as = traces.facts.get(MADE_AS)?;
        let (project, stem) = match traces.facts.get(UUID) {
            Some(uuid) => (desired.project.as_str(), Stem { name: made_as.clone(), uuid: Uuid::parse_str(uuid).ok()? }),
            None => {
                let mut stems = desired.project_names().map(|project| (project, Stem::derived(project, made_as)));
                stems.find(|(_, stem)| traces.identity == Some(short(stem.uuid)))?
            }
        };
        let nic = |(key, mac): (&String, &String)| Some((key.strip_prefix(NIC)?.to_owned(), Mac::parse(mac).ok()?));
        Some(Self {
            name: traces.facts.get(NAME).unwrap_or(made_as).clone(),
            stem,
            released: traces
                .facts
                .get(RELEASED)
                .into_iter()
                .flat_map(|slots| slots.split(','))
                .map(String::from)
                .collect(),
            renewal: traces.facts.get(RENEWAL).cloned(),
            project: project.to_owned(),
            macs: traces.facts.iter().filter_map(nic).collect(),
        })
    }

    /// The MAC of a NIC that declares none.
    pub fn mac(&self, slot: &str) -> Mac {
        self.macs.get(slot).copied().unwrap_or_else(|| Mac::derived(&self.project, &self.stem.name, slot))
    }
}

/// Each slot that had a disk, with its path.
pub fn recall_disks<'a>(traces: &'a Traces, stem: Option<&Stem>) -> Vec<(&'a str, String)> {
    let path = |slot: &str, text: &str| {
        let (folder, extension) = text.rsplit_once(OWN_VOLUME)?;
        let format = [Format::Qcow2, Format::Raw].into_iter().find(|format| format.to_string() == extension)?;
        Some(format!("{folder}/{}", stem?.volume_name(slot, format)))
    };
    let disks = traces.facts.iter().filter_map(|(key, text)| Some((key.strip_prefix(DISK)?, text)));
    disks.map(|(slot, text)| (slot, path(slot, text).unwrap_or_else(|| text.clone()))).collect()
}
