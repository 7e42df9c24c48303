//! The parts of a declared object that hold data of their own, such as a guest's disks. One that leaves the manifest
//! is an orphan, and one that leaves the server is missing.

use super::consent::{Consent, Naming, spellings};
use super::declared::Subject;
use super::field::is_within;
use super::leftovers::restored_as;
use super::orphans::{Decision, Ruling};
use super::planner::Planner;
use super::register::{Clearance, Counter, Purpose, Tracker};
use super::rollout::{Precaution, destroy};
use super::{Action, Entry, Kind, Obstacle, State, Value, View};
use crate::base::document::Problem;
use crate::base::mark::Mark;

/// In the first marks of an object that is made in the place of a lost one. See [`Planner::replaces_lost_part`].
pub const LOST_PART_NOTE: &str = "lostPart";

/// The declared disks that a guest has had and no longer has.
#[derive(Default)]
pub struct VanishedParts {
    /// The keys of those that stay away, and their entries.
    pub missing: Vec<String>,
    pub entries: Vec<Entry>,
    /// The keys of those that are listed under `recreate`.
    pub recreated: Vec<String>,
    /// The register has yet to record one of those consents.
    pub awaits_register: bool,
}

fn part_entry<K: Kind>(subject: &Subject<K>, name: String) -> Entry {
    let mut entry = Entry::new(name, subject.resource.address.clone());
    // Counted as declared, so that nothing mistakes it for an orphan that has the whole address.
    entry.declared = true;
    entry.owner = Some(subject.resource.owner.text());
    entry
}

fn declared_parts<'s, K: Kind>(subject: &'s Subject<K>) -> impl Iterator<Item = &'s str> {
    let wanted = subject.resource.fields.iter().filter(|field| field.value != Value::Absent);
    wanted.filter(|field| K::DATA.is_part(&field.key) && subject.resource.manages(field)).map(|field| &*field.key)
}

/// Brings what the register knows of the object's parts up to date.
pub fn track_parts<K: Kind>(subject: &Subject<K>, live: &K::Live, mark: &Mark, tracker: &mut Tracker<K>) {
    let is_there = |part: &str| {
        [View::Configured, View::InForce].iter().any(|view| K::read(subject.spec, live, part, *view).is_some())
    };
    let declared: Vec<&str> = declared_parts(subject).collect();
    tracker.end_consents_for_parts(is_there);
    tracker.withdraw_destruction(|part| declared.contains(&part));
    // Only guests come back from backups, and the mark is memory enough for anything else.
    if K::MACHINE.is_none() {
        return;
    }
    let is_managed = |part: &str| declared.contains(&part) || mark.keys.contains_key(part);
    tracker.forget_parts(|part| is_there(part) && !is_managed(part));
    if !mark.creating {
        let marked = mark.keys.keys().map(String::as_str).filter(|key| K::DATA.is_part(key));
        tracker.remember_parts(declared.iter().copied().chain(marked).filter(|part| is_there(part)));
    }
}

impl Planner<'_> {
    /// An object that holds its own register is made again if it is lost whole, but Git does not have its parts. So other
    /// registers keep a note of those. Says whether this object is being made in the place of one that had such a part.
    pub(super) fn replaces_lost_part<K: Kind>(&self, subject: &Subject<K>, mark: &Mark) -> bool {
        let Some(place) = self.memory.place_of::<K>(&subject.resource.address) else { return false };
        if !place.is_inside_object() {
            return false;
        }
        let id = subject.resource.id.text();
        let mut has_lost_part = false;
        for part in declared_parts(subject) {
            let [name, _] = spellings(&id, &subject.resource.address.key, Some(part));
            let destructions = [&id, &name].map(|name| Consent::Destroy.uses(self.memory, name));
            let life = destructions.into_iter().fold(1, u32::saturating_add);
            if mark.creating {
                has_lost_part |= self.memory.spent(Counter::PartSeen, &name) >= life;
            } else if mark.keys.contains_key(part) {
                place.count(Counter::PartSeen, &name, life);
            }
        }
        has_lost_part
    }

    /// `replaced` are the fields that a rebuild is about to make anew.
    pub(super) fn vanished_parts<K: Kind>(
        &self,
        subject: &Subject<K>,
        live: &K::Live,
        mark: &Mark,
        tracker: &mut Tracker<K>,
        replaced: &[String],
    ) -> VanishedParts {
        let mut vanished = VanishedParts::default();
        let resource = subject.resource;
        let Some((machine, _)) = K::MACHINE.zip(resource.guest.as_ref().filter(|guest| !guest.is_disposable)) else {
            return vanished;
        };
        for part in declared_parts(subject) {
            // The mark goes back in time with a restore, and there may be no register, so either one will do.
            let was_applied = !mark.creating && matches!(mark.keys.get(part), Some(Some(_)));
            if !was_applied && !tracker.has_had_part(part) || replaced.iter().any(|field| field == part) {
                continue;
            }
            let Some(way_back) = machine.lost_disk(subject.spec, live, part) else { continue };
            tracker.remember_parts([part]);

            let id = resource.id.text();
            let naming =
                Naming { id: &id, key: &resource.address.key, part: Some(part), ambiguous: false, restored: None };
            let (name, clearance) = self.consent_to_recreate(subject, tracker, &naming);
            if let Some(Ok(clearance)) = clearance {
                vanished.recreated.push(part.to_owned());
                vanished.awaits_register |= !matches!(clearance, Clearance::Granted);
                continue;
            }
            let mut entry = part_entry(subject, name);
            entry.stop(State::Missing, missing(&entry.id, &way_back));
            if let Some(Err(Obstacle::Held(why) | Obstacle::Unknown(why))) = clearance {
                entry.notes.push(format!("it is listed under `recreate`, but {}", why.message));
            }
            vanished.missing.push(part.to_owned());
            vanished.entries.push(entry);
        }
        vanished
    }

    /// The name to list, and if it is listed, what its step still waits for.
    fn consent_to_recreate<K: Kind>(
        &self,
        subject: &Subject<K>,
        tracker: &mut Tracker<K>,
        naming: &Naming,
    ) -> (String, Option<Result<Clearance, Obstacle>>) {
        let short = naming.short();
        let purpose = Purpose::Recreate(naming.part.unwrap_or_default());
        self.note_candidate(Consent::Recreate, &short);
        let uses = Consent::Recreate.uses(self.memory, &short);
        // A consent that is bound to this very guest still counts, although its name has been used.
        let mut numbers = tracker.bound(purpose).into_iter().chain([uses]);
        let Some(number) = numbers.find(|number| self.consents.has(Consent::Recreate, &naming.names(*number))) else {
            return (naming.printed(uses), None);
        };
        let clearance = tracker.use_consent(&subject.scene, purpose, number);
        if let Some(place) = tracker.place
            && tracker.bound(purpose) == Some(number)
        {
            Consent::Recreate.spend(self.memory, place, &short, number);
        }
        (naming.printed(number), Some(clearance))
    }

    pub(super) fn plan_orphaned_part<K: Kind>(
        &self,
        subject: &Subject<K>,
        live: &K::Live,
        mark: &Mark,
        tracker: &mut Tracker<K>,
        part: &str,
    ) -> Entry {
        let key = &subject.resource.address.key;
        let restored = restored_as::<K>(live, mark);
        let naming = Naming { id: &mark.resource, key, part: Some(part), ambiguous: false, restored };
        let Ruling { name, decision } = self.rule_on(&subject.scene, tracker, &naming, None);
        let mut entry = part_entry(subject, name);
        let loss = K::DATA.loss(live, Some(part));
        match decision {
            Decision::Destroy(clearance) => {
                let precaution = Precaution::new(&subject.scene, Some(subject.resource), live, mark, self.occasion.now)
                    .and_then(|precaution| precaution.for_part(part));
                entry.destroy::<K>(&loss, destroy(precaution.as_ref(), &subject.scene, live, Some(part)), &clearance);
                if let Some(precaution) = precaution {
                    precaution.show(&mut entry);
                }
            }
            Decision::Release if mark.keys.contains_key(part) => {
                entry.action = Action::Release;
                entry.proceed(K::write_mark(&subject.scene, live, Some(&without_parts(mark, &[part]))));
            }
            Decision::Release => entry.orphan("it stays as it is", &loss, None),
            Decision::Keep(why_exact) => entry.orphan("it stays as it is", &loss, why_exact),
        }
        entry
    }
}

/// The mark as if these parts had never been applied.
pub fn without_parts(mark: &Mark, parts: &[impl AsRef<str>]) -> Mark {
    let mut mark = mark.clone();
    mark.keys.retain(|key, _| !parts.iter().any(|part| is_within(key, part.as_ref())));
    mark
}

fn missing(name: &str, way_back: &str) -> Problem {
    Problem::new("it has vanished from its guest, and trueup does not put an empty one in its place").hint(format!(
        "{way_back}, take it out of the manifest, or list `{name}` under `recreate` in trueup.yaml to have a new one made"
    ))
}
