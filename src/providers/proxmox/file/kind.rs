//! Files, as the planner sees them: one object, with a copy on each host.

use super::super::datacenter::Storage;
use super::super::execute::Operation as AnyOperation;
use super::super::inventory::{Inventory, LiveGuest};
use super::super::names::FileId;
use super::super::section::{Section, SectionKind, Surroundings};
use super::Source;
use super::execute::{Action, Operation};
use super::register::Store;
use super::{Copy, FileSpec, LiveFile, SHARED, content_value};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp, storing};
use crate::plan::{Address, Need};
use crate::plan::{Change, Data, Effect, Hold, Kind, Next, Observation, Obstacle, Scene, Step, Update, Value, View};
use crate::provider::guest::in_words;
use std::collections::BTreeMap;

pub struct File;

fn is_copy(key: &str) -> bool {
    key == SHARED || key.starts_with("hosts.")
}

fn is_source(key: &str) -> bool {
    ["url", "sha256", "sha512"].contains(&key)
}

fn at(place: &str) -> String {
    if place == SHARED { "on shared storage".into() } else { format!("on {place}") }
}

fn step(
    scene: &Scene<File>,
    file: &FileId,
    live: Option<&LiveFile>,
    summary: String,
    action: Action,
) -> Step<AnyOperation> {
    let project = &scene.desired.project;
    let listed_in = live.and_then(|live| live.listed_in.clone());
    let (store, moves_from) = match listed_in {
        Some(store) if live.is_some_and(|live| live.should_move) => (Store::mapping_of(project), Some(store)),
        Some(store) => (store, None),
        None if scene.inventory.is_mapping_writable == Some(true) => (Store::mapping_of(project), None),
        None => (Store::pool_of(project), None),
    };
    let operation = Operation {
        file: file.clone(),
        store,
        moves_from,
        project_names: scene.inventory.project_names.clone(),
        seen: live.and_then(|live| live.stamp.mark()).cloned(),
        action,
    };
    Step::new(summary, AnyOperation::File(operation))
}

fn needs_hosts(spec: &FileSpec) -> Problem {
    Problem::new(format!("the storage {} is not known to be shared", spec.id.parts().0))
        .hint("list the hosts that need the file under `hosts`")
}

fn check_content(inventory: &Inventory, file: &FileId) -> Result<(), Obstacle> {
    let (storage, content, _) = file.parts();
    inventory.content_problem(storage, content).map_or(Ok(()), |problem| Err(Obstacle::Conflict(problem)))
}

impl Kind for File {
    const NAME: &'static str = "ProxmoxFile";
    const PROVIDER: &'static str = super::super::PROVIDER;
    const DATA: &'static dyn Data<Self> = &Self;
    type Spec = FileSpec;
    type Live = LiveFile;
    type Inventory = Inventory;
    type Operation = AnyOperation;

    fn find<'a>(inventory: &'a Inventory, id: &str) -> Observation<&'a LiveFile> {
        match inventory.files.get(id) {
            None => Observation::NotLooked,
            Some(Ok(Some(live))) => Observation::Present(live),
            Some(Ok(None)) => Observation::Absent,
            Some(Err(problem)) => Observation::Unknown(Obstacle::Unknown(problem.clone())),
        }
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveFile)> {
        let files = inventory.files.iter().filter_map(|(id, seen)| Some((id.as_str(), seen.as_ref().ok()?.as_ref()?)));
        files.filter(|(_, live)| !live.never_existed)
    }

    fn stamp(live: &LiveFile) -> &Stamp {
        &live.stamp
    }

    fn hold(_: &Inventory, _: &str) -> Option<Hold> {
        None
    }

    fn read(spec: &FileSpec, live: &LiveFile, key: &str, _: View) -> Option<Value> {
        let (declared, mark) = (spec.values.get(key), live.stamp.mark());
        let applied = mark.and_then(|mark| mark.keys.get(key));
        if is_copy(key) {
            if declared.is_none() && live.is_shared {
                return None;
            }
            return match live.copy_for(key)? {
                Copy::Ours(_) => Some(Value::Present),
                // Adoption takes those that are there.
                Copy::Foreign(_) if mark.is_none() => Some(Value::Present),
                Copy::Foreign(_) => declared.map(|_| Value::text("someone else's file")),
                Copy::Unknown(_) if declared.is_none() => Some(Value::Present),
                Copy::Unknown(_) => Some(Value::text("unknown")),
                Copy::Missing => None,
            };
        }
        let declared = declared?;
        if is_source(key) {
            // A checksum that is added later cannot be checked against what is there.
            let is_other = mark.is_some_and(|mark| mark.keys.contains_key("url"))
                && applied.is_none_or(|applied| applied.is_some_and(|applied| !declared.was_applied_as(applied)));
            let has_copies = live.copies.values().any(|copy| matches!(copy, Copy::Ours(_) | Copy::Unknown(_)));
            let is_downloaded =
                has_copies && (live.own_copies().next().is_some() || mark.is_some_and(|mark| !mark.creating));
            return Some(if is_other && is_downloaded {
                Value::text("the source that it was downloaded from")
            } else {
                declared.clone()
            });
        }
        let snippets = live
            .own_copies()
            .filter(|(place, _)| spec.wants(live, place))
            .filter_map(|(_, facts)| facts.snippet.as_ref());
        let mut seen = snippets.map(|(mode, sum)| if key == "mode" { Value::text(mode) } else { content_value(sum) });
        Some(seen.find(|seen| seen != declared).unwrap_or_else(|| declared.clone()))
    }

    fn effect(spec: &FileSpec, live: &LiveFile, change: &Change) -> Effect {
        let refusal = match live.copy_for(&change.key) {
            _ if is_source(&change.key) => Some(
                Problem::new(format!(
                    "{} was downloaded from another source, and downloads are never replaced",
                    live.id
                ))
                .hint("give the new one another `fileName`, or leave that key out"),
            ),
            _ if !is_copy(&change.key) => None,
            Some(Copy::Foreign(facts)) => Some(
                Problem::new(format!("{} on {} was not put there by trueup", live.id, facts.host))
                    .hint("remove it there, or use another `fileName`"),
            ),
            None if change.key == SHARED => Some(needs_hosts(spec)),
            _ => None,
        };
        Effect { refusal, ..Effect::default() }
    }

    fn create(scene: &Scene<Self>, spec: &FileSpec, mark: &Mark) -> Next<Self> {
        let (storage, ..) = spec.id.parts();
        spec.source()?;
        // Until a declared storage is as declared, nothing is known of what it holds or who shares it.
        let around = Surroundings { desired: scene.desired, provider: scene.provider, inventory: scene.inventory };
        if around.is_outstanding(Storage::TABLE, storage) {
            return Err(Obstacle::After(
                Need::in_place(&Address::of::<SectionKind<Storage>>(scene.provider, storage)).into(),
            ));
        }
        if spec.values.contains_key(SHARED) && !scene.inventory.is_shared(storage) {
            return Err(Obstacle::Conflict(needs_hosts(spec)));
        }
        check_content(scene.inventory, &spec.id)?;
        let action = Action::Mark { mark: Some(mark.clone()), sizes: BTreeMap::new() };
        Ok(step(scene, &spec.id, None, "enter it in the register".into(), action))
    }

    fn update(scene: &Scene<Self>, spec: &FileSpec, live: &LiveFile, update: &Update) -> Next<Self> {
        let put = |place: &str, host: Option<&str>, replaces| {
            check_content(scene.inventory, &live.id)?;
            let verb = if spec.values.contains_key("url") { "download" } else { "write" };
            let action = Action::Put {
                place: place.into(),
                host: host.map(Into::into),
                source: spec.source()?.clone(),
                replaces,
            };
            Ok(step(scene, &live.id, Some(live), format!("{verb} it {}", at(place)), action))
        };
        let changed = |key: &str| update.changes.iter().any(|change| change.key == key);
        for (place, facts) in live.own_copies().filter(|(place, _)| spec.wants(live, place)) {
            let Some((mode, sum)) = &facts.snippet else { continue };
            let differs = |key: &str, seen: Value| changed(key) && spec.values.get(key) != Some(&seen);
            if differs("mode", Value::text(mode)) || differs("data", content_value(sum)) {
                return put(place, Some(&facts.host), true);
            }
        }
        let mut obstacle = Problem::new("trueup could not check whether it exists");
        for change in update.changes.iter().filter(|change| is_copy(&change.key)) {
            match live.copy_for(&change.key) {
                Some(Copy::Missing) if live.is_shared => {
                    let hosts = scene.inventory.hosts_with(live.id.parts().0);
                    return put(
                        SHARED,
                        hosts.min_by_key(|host| !spec.values.contains_key(&format!("hosts.{host}"))),
                        false,
                    );
                }
                Some(Copy::Missing) => return put(change.key.trim_start_matches("hosts."), None, false),
                Some(Copy::Unknown(problem)) => obstacle = problem.clone(),
                _ => {}
            }
        }
        Err(Obstacle::Unknown(obstacle))
    }

    fn write_mark(scene: &Scene<Self>, live: &LiveFile, mark: Option<&Mark>) -> Next<Self> {
        let adoptable = live.copies.iter().filter_map(|(place, copy)| match copy {
            Copy::Foreign(facts) if live.stamp.mark().is_none() => Some((place.clone(), Some(facts.size))),
            _ => None,
        });
        let action = Action::Mark { mark: mark.cloned(), sizes: adoptable.chain(live.sizes_to_enter()).collect() };
        Ok(step(scene, &live.id, Some(live), storing(mark).into(), action))
    }

    fn is_mark_incomplete(live: &LiveFile) -> bool {
        live.should_move || live.sizes_to_enter().next().is_some()
    }

    fn destroy(scene: &Scene<Self>, live: &LiveFile, part: Option<&str>) -> Next<Self> {
        let goes = |place: &str| part.is_none_or(|part| part.strip_prefix("hosts.") == Some(place));
        if let Some((place, facts)) = live.own_copies().find(|(place, _)| goes(place)) {
            let uses = |guest: &&LiveGuest| {
                let in_drive = [View::Configured, View::InForce]
                    .iter()
                    .flat_map(|view| guest.volumes(*view))
                    .any(|volume| volume.id == live.id.0);
                let names_it =
                    |key| guest.value(key).is_some_and(|value| value.split([',', '=']).any(|part| part == live.id.0));
                live.place(&guest.host) == place && (in_drive || names_it("hookscript") || names_it("cicustom"))
            };
            if let Some(guest) = scene.inventory.live_guests().find(uses) {
                return Err(Obstacle::Waiting(
                    format!("guest {} still uses it, and would not start without it", guest.vmid),
                    None,
                ));
            }
            if let Some((vmid, _)) = scene.inventory.unreadable().next() {
                return Err(Obstacle::Waiting(format!("guest {vmid} cannot be read, and may still use it"), None));
            }
            let action = Action::Delete { place: place.into(), host: facts.host.clone(), size: facts.size };
            return Ok(step(scene, &live.id, Some(live), format!("delete it {}", at(place)), action));
        }
        match live.copies.iter().find_map(|(place, copy)| {
            if let Copy::Unknown(problem) = copy { goes(place).then_some(problem) } else { None }
        }) {
            Some(problem) => Err(Obstacle::Unknown(problem.clone())),
            None => Self::write_mark(scene, live, None),
        }
    }

    fn whereabouts(spec: Option<&FileSpec>, live: Option<&LiveFile>) -> Option<String> {
        live.map(|live| &live.id).or(spec.map(|spec| &spec.id)).map(ToString::to_string)
    }
}

impl Data<Self> for File {
    fn loss(&self, live: &LiveFile, part: Option<&str>) -> String {
        let places = match part {
            Some(part) => vec![at(part.trim_start_matches("hosts."))],
            None => live.own_copies().map(|(place, _)| at(place)).collect(),
        };
        in_words(places).map_or("its entry in the register".into(), |places| format!("{} {places}", live.id))
    }

    fn is_part(&self, key: &str) -> bool {
        key.starts_with("hosts.")
    }

    fn supersedes(&self, _: &FileSpec) -> bool {
        true
    }
}

impl FileSpec {
    fn source(&self) -> Result<&Source, Obstacle> {
        let problem = || Problem::new(format!("{} is not there, and has no `url`", self.id));
        self.source.as_ref().ok_or_else(|| Obstacle::Conflict(problem().hint("say where the hosts download it from")))
    }

    fn wants(&self, live: &LiveFile, place: &str) -> bool {
        live.is_shared || self.values.contains_key(&format!("hosts.{place}"))
    }
}
