//! The step that defines a domain: a new one, or one that was undefined by hand and whose disks survive.

use super::definition::Definition;
use super::execute::{Action, Operation};
use super::observe::set_released;
use super::spec::{Class, DomainSpec, Medium};
use super::storage::{self, Stem};
use super::traces::{self, Made};
use super::{Domain, addressing, devices, links, naming, settings, update};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::register::Traces;
use crate::plan::{Aftermath, Need, Next, Observation, Obstacle, Scene, Step, Value};
use crate::providers::libvirt::inventory::Inventory;
use crate::providers::libvirt::names::short;
use crate::providers::libvirt::rpc::DomainRef;
use crate::providers::libvirt::{client, pool};
use std::collections::BTreeSet;

pub fn create(scene: &Scene<Domain>, spec: &DomainSpec, mark: &Mark) -> Next<Domain> {
    let stem = Stem::derived(&mark.project, &spec.name);
    let mut definition = blank_definition(scene, spec, &spec.name, &stem)?;
    // An earlier domain of this name may have left disks, which have the names that this one would take for its own.
    // Those in declared slots are attached. The others must not be destroyed along with it.
    let left = scene.inventory.listed_files().filter_map(|file| stem.part_of(file));
    let (attached, others): (BTreeSet<&str>, BTreeSet<&str>) =
        left.filter(|part| !storage::is_seed(part)).partition(|slot| is_own(spec, slot));
    set_released(&mut definition.xml, others.into_iter().map(String::from));
    naming::embed(&mut definition.xml, &spec.name, &spec.name, &stem, Some(mark));
    let summary = if attached.is_empty() {
        "define".to_owned()
    } else {
        format!("define, keeping the old {}", Vec::from_iter(attached).join(", "))
    };
    step(summary, &spec.name, Action::Define(definition.xml))
}

fn is_own(spec: &DomainSpec, slot: &str) -> bool {
    matches!(spec.drives.get(slot), Some(Medium::Own { .. }))
}

fn step(summary: String, name: &str, action: Action) -> Next<Domain> {
    let operation = Operation { name: name.to_owned(), seen: None, action };
    Ok(Step::new(summary, client::Operation::Domain(Box::new(operation))))
}

/// A definition with no devices in its slots, if nothing is known to stand in the way of finishing it.
fn blank_definition(scene: &Scene<Domain>, spec: &DomainSpec, name: &str, stem: &Stem) -> Result<Definition, Obstacle> {
    let inventory = scene.inventory;
    if let Some((key, _)) = inventory.domains.present().find(|(_, other)| other.reference().name == name) {
        let problem = Problem::new(format!("{key} has the name {name} in libvirt"));
        return Err(Obstacle::Conflict(problem.hint("give one of the two another name")));
    }
    if let Some(other) = inventory.listed_domains().find(|other| other.uuid == stem.uuid && other.name != name) {
        return Err(under_another_name(inventory, spec, other));
    }
    update::check_storage(inventory, spec)?;
    if spec.starts() {
        links::check_declared(scene, spec)?;
    }
    settings::new_definition(spec, name, stem.uuid).map_err(Obstacle::Conflict)
}

/// For a domain that has the UUID of the declared one, and could not be recognised by its mark.
fn under_another_name(inventory: &Inventory, spec: &DomainSpec, other: &DomainRef) -> Obstacle {
    let name = &other.name;
    if matches!(inventory.domains.find(name), Observation::Unknown(_)) {
        return Obstacle::Unknown(Problem::new(format!("it has the name {name} in libvirt, and cannot be read")));
    }
    let hint = format!("run `virsh domrename {name} {}`, or give the manifest another name", spec.name);
    Obstacle::Conflict(Problem::new(format!("the domain {name} has its UUID, and not its ownership mark")).hint(hint))
}

/// What has become of a disk whose domain has vanished.
enum Fate {
    Survives,
    Gone,
    UsedBy(String),
    OutsidePools,
    /// Its pool has to be started or defined first.
    Unseen(Obstacle),
}

impl Fate {
    fn of(scene: &Scene<Domain>, path: &str) -> Self {
        let inventory = scene.inventory;
        if path.is_empty() {
            return Self::Gone;
        }
        if let Some((_, user)) = inventory.domains.present().find(|(_, other)| other.files().any(|file| file == path)) {
            return Self::UsedBy(user.reference().name.clone());
        }
        match inventory.pools.present().find(|(_, pool)| pool.holds(path)) {
            Some((_, pool)) if !pool.service.is_active => Self::Unseen(pool.stopped()),
            Some(_) if inventory.listed_files().any(|file| file == path) => Self::Survives,
            Some(_) => Self::Gone,
            None => match pool::declared_for(scene.desired, scene.provider, path) {
                Some(pool) => Self::Unseen(Obstacle::After(Need::in_place(pool).into())),
                None => Self::OutsidePools,
            },
        }
    }

    fn note(&self, slot: &str, path: &str) -> String {
        match self {
            Self::Survives => format!("its disk {slot} is still there: {path}"),
            Self::Gone if path.is_empty() => format!("its disk {slot} is gone"),
            Self::Gone => format!("its disk {slot} is gone: {path}"),
            Self::UsedBy(name) => format!("its disk {slot} is now used by the domain {name}: {path}"),
            Self::OutsidePools | Self::Unseen(_) => format!("its disk {slot} was {path}, which is in no running pool"),
        }
    }
}

/// Whether the manifest attaches this very file as a `ref`.
fn is_declared_volume(inventory: &Inventory, spec: &DomainSpec, slot: &str, path: &str) -> bool {
    let Some(Medium::Shared(volume)) = spec.drives.get(slot) else { return false };
    match inventory.pools.find(&volume.pool) {
        Observation::Present(pool) => pool.path_of(&volume.name) == path,
        // This is asked again once the pool is back.
        _ => path.rsplit('/').next() == Some(volume.name.as_str()),
    }
}

pub fn aftermath(scene: &Scene<Domain>, spec: &DomainSpec, traces: &Traces, mark: &Mark) -> Aftermath<Domain> {
    let inventory = scene.inventory;
    let is_same = |other: &&DomainRef| other.name != spec.name && traces.identity == Some(short(other.uuid));
    if let Some(other) = inventory.listed_domains().find(is_same) {
        return Aftermath::Recoverable(Err(under_another_name(inventory, spec, other)));
    }
    let made = Made::recall(traces, scene.desired);
    let disks = traces::recall_disks(traces, made.as_ref().map(|made| &made.stem));
    let fates: Vec<Fate> = disks.iter().map(|(_, path)| Fate::of(scene, path)).collect();
    let mut notes: Vec<String> = disks.iter().zip(&fates).map(|((slot, path), fate)| fate.note(slot, path)).collect();
    let Some(made) = made else {
        notes.push("trueup did not make it, so its manifest does not hold all of its definition".into());
        return Aftermath::Lost(notes);
    };
    // Such a disk may be a snapshot's overlay, with all that the guest has written since.
    let is_foreign = |(slot, path): &&(&str, String)| {
        let is_made = made.stem.part_of(path) == Some(*slot);
        !path.is_empty() && !is_made && !is_declared_volume(inventory, spec, slot, path)
    };
    if let Some((slot, _)) = disks.iter().find(is_foreign) {
        notes.push(format!("trueup did not make the disk {slot}, and the manifest does not say how to attach it"));
        return Aftermath::Lost(notes);
    }
    let mut unseen = None;
    for fate in fates {
        match fate {
            Fate::Survives => {}
            Fate::Unseen(obstacle) => unseen = Some(obstacle),
            Fate::Gone | Fate::UsedBy(_) | Fate::OutsidePools => return Aftermath::Lost(notes),
        }
    }
    Aftermath::Recoverable(match unseen {
        Some(obstacle) => Err(obstacle),
        None => define_again(scene, spec, &made, &disks, mark),
    })
}

/// The old disks and MACs are in the definition from the start, so that no later step could make new ones.
fn define_again(
    scene: &Scene<Domain>,
    spec: &DomainSpec,
    made: &Made,
    disks: &[(&str, String)],
    mark: &Mark,
) -> Next<Domain> {
    let mut definition = blank_definition(scene, spec, &made.name, &made.stem)?;
    let mut mark = mark.clone();
    let mut attached = Vec::new();
    for (slot, path) in disks {
        let Some((_, format)) = made.stem.recognise(path) else { continue };
        let mut disk = devices::new_device(spec, Class::Disk, slot);
        devices::set_file(&mut disk, path, format);
        definition.add_device(disk);
        attached.push(path.clone());
        // A disk that has left the manifest is an orphan for as long as the mark has it.
        if !is_own(spec, slot) && !made.released.iter().any(|released| released == slot) {
            mark.keys.insert(format!("disks.{slot}"), Some(Value::Present.fingerprint()));
        }
    }
    definition.add_missing_controller();
    for slot in spec.macs.keys() {
        let mut nic = devices::new_device(spec, Class::Nic, slot);
        if spec.text(&format!("nics.{slot}.mac")).is_none() {
            devices::set_mac(&mut nic, made.mac(slot));
        }
        if nic.find("source").is_some() {
            definition.add_device(nic);
        }
    }
    addressing::set_renewal(&mut definition, made.renewal.clone());
    set_released(&mut definition.xml, made.released.iter().cloned());
    naming::embed(&mut definition.xml, &made.name, &spec.name, &made.stem, Some(&mark));
    let summary = if attached.is_empty() { "define again" } else { "define again on its old disks" };
    step(summary.to_owned(), &made.name, Action::DefineOn { disks: attached, definition: definition.xml })
}
