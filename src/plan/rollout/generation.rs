//! Whether a guest's declared generation asks for a rebuild. Each generation rebuilds a guest at most once.

use super::rules::{CLUSTER, CLUSTER_NOTE, GROUP_NOTE};
use super::{Cluster, GuestRules, Place, has_turn};
use crate::base::document::{Diagnostic, Problem, Span};
use crate::base::mark::Mark;
use crate::plan::declared::Subject;
use crate::plan::planner::Planner;
use crate::plan::register::{Clearance, Counter, Memory, NewRestore, Purpose, Tracker};
use crate::plan::{Kind, Obstacle, Resource};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Debug)]
pub enum Renewal {
    /// Its mark keeps its generation.
    None,
    /// The declared generation is recorded with no rebuild, for this reason.
    Rebase(&'static str),
    /// With what the register has to say before it begins.
    Rebuild(Result<Clearance, Obstacle>),
    /// Its rebuild has failed, and is made again from what the manifest says now.
    Mend,
    /// It gets back the boot disk that its rebuild has kept.
    Undo,
}

const HAS_MOVED: &str = "it has moved to another group, so it takes that group's generation without a rebuild";
const WAS_RESTORED: &str =
    "it was restored from a backup, so it is not rebuilt; to rebuild it, raise the generation again";

/// A declared generation that rebuilds nothing, although its author may think that it does.
struct UsedUp {
    declared: u32,
    highest: u32,
    awaits_register: bool,
    origin: Option<Span>,
}

pub struct Generations {
    /// By cluster and group: the highest that any of its nodes has had, under any of the group's names.
    of_groups: HashMap<(String, String), u32>,
    /// Likewise: the highest that a restore has taken one of its nodes back from.
    undone: HashMap<(String, String), u32>,
    /// By guest or group, in words.
    used_up: RefCell<BTreeMap<String, UsedUp>>,
}

/// A group's name among the register's counters.
fn group_name(cluster: &str, group: &str) -> String {
    format!("{CLUSTER}/{cluster}/{group}")
}

fn group_key(place: &Place) -> (String, String) {
    (place.cluster.clone(), place.group.clone())
}

impl Generations {
    pub fn new(clusters: &[Cluster], memory: &Memory) -> Self {
        let (mut of_groups, mut undone) = (HashMap::new(), HashMap::new());
        for cluster in clusters {
            for (place, former_groups) in &cluster.groups {
                let mut names = Vec::new();
                for group in former_groups.iter().chain([&place.group]) {
                    names.extend(cluster.names.iter().map(|name| group_name(name, group)));
                }
                let highest = |counter| names.iter().map(|name| memory.spent(counter, name)).max().unwrap_or(0);
                of_groups.insert(group_key(place), highest(Counter::Generation));
                undone.insert(group_key(place), highest(Counter::UndoneGeneration));
            }
        }
        Self { of_groups, undone, used_up: RefCell::default() }
    }

    fn of_group(&self, place: Option<&Place>) -> u32 {
        place.and_then(|place| self.of_groups.get(&group_key(place))).copied().unwrap_or(0)
    }

    fn note_used_up(&self, resource: &Resource, guest: &GuestRules, found: UsedUp) {
        let subject = match guest.group_for_generation() {
            Some(place) => format!("the group `{}` of Cluster/{}", place.group, place.cluster),
            None => resource.id.text(),
        };
        let mut used_up = self.used_up.borrow_mut();
        if used_up.get(&subject).is_none_or(|earlier| earlier.highest < found.highest) {
            used_up.insert(subject, found);
        }
    }

    pub fn into_warnings(self) -> impl Iterator<Item = Diagnostic> {
        let used_up = self.used_up.into_inner();
        used_up.into_iter().map(|(subject, UsedUp { declared, highest, awaits_register, origin })| {
            let raise = format!("set `lifecycle.generation: {}`", highest.saturating_add(1));
            let problem = if awaits_register {
                Problem::new(format!(
                    "generation {declared} does not rebuild {subject}, since trueup has no register yet to tell whether \
                     it has done so before"
                ))
                .hint(format!("to rebuild, apply once, which makes the register, and then {raise}"))
            } else {
                Problem::new(format!(
                    "generation {declared} does not rebuild {subject}, since the generations up to {highest} \
                     have been used before"
                ))
                .hint(if declared < highest {
                    format!("to rebuild, {raise}; otherwise set it to {highest}")
                } else {
                    format!("to rebuild, {raise}")
                })
            };
            Diagnostic::warning(origin, problem)
        })
    }
}

impl Planner<'_> {
    /// The highest generation that an earlier guest of this name has had.
    fn generation_of_name(&self, resource: &Resource) -> u32 {
        resource.names().map(|name| self.memory.spent(Counter::Generation, &name)).max().unwrap_or(0)
    }

    /// That of a guest which is created or adopted now. No revert can then bring back a higher one.
    pub(in crate::plan) fn first_generation<K: Kind>(&self, resource: &Resource) -> u32 {
        let Some(guest) = &resource.guest else { return 0 };
        let known = self.memory.known::<K>(&resource.address).map_or(0, |known| known.highest_generation());
        let of_group = self.generations.of_group(guest.place.as_deref());
        guest.generation.max(self.generation_of_name(resource)).max(known).max(of_group)
    }

    /// For a declared guest whose mark is not at hand. A raise is meant for no guest that is restored or created later,
    /// so it is spent if the guest is known not to be there. One that merely cannot be seen keeps it, unless there is no
    /// register yet to say what it has had.
    pub(in crate::plan) fn spend_generation_without_mark<K: Kind>(&self, resource: &Resource, is_gone: bool) {
        let Some((register, guest)) = self.memory.place_of::<K>(&resource.address).zip(resource.guest.as_ref()) else {
            return;
        };
        if !register.is_late && !is_gone {
            return;
        }
        let is_new = !register.is_late && register.register.known(&resource.address).is_none();
        // New nodes share one number, which keeps the register small.
        let name = match guest.group_for_generation() {
            Some(place) if is_new => group_name(&place.cluster, &place.group),
            _ => resource.id.text(),
        };
        register.count(Counter::Generation, &name, guest.generation);
    }

    /// For an orphan. If it is a node that has turned up, what its group was raised to meanwhile was not meant for it.
    pub(in crate::plan) fn spend_generation_of_former_group<K: Kind>(&self, mark: &Mark, tracker: &mut Tracker<K>) {
        if let Some((cluster, group)) = mark.note(CLUSTER_NOTE).zip(mark.note(GROUP_NOTE))
            && tracker.has_turned_up()
        {
            tracker.spend_generation(self.memory.spent(Counter::Generation, &group_name(cluster, group)));
        }
    }

    pub(in crate::plan) fn judge_generation<K: Kind>(
        &self,
        subject: &Subject<K>,
        mark: &Mark,
        tracker: &mut Tracker<K>,
    ) -> Renewal {
        let resource = subject.resource;
        let Some(guest) = resource.guest.as_deref() else { return Renewal::None };
        let declared = guest.generation;
        tracker.spend_generation(self.generation_of_name(resource));
        tracker.spend_rebuild_unless(declared);
        if let Some(place) = guest.group_for_generation() {
            let of_group = self.generations.of_group(Some(place));
            // The raise was reverted before this node's turn came. Putting it back must not rebuild half of the group.
            if declared < of_group {
                tracker.spend_generation(of_group);
            }
            // Restoring the node that halted a rollout ends the halt, and the next node must not get the same image.
            if !has_turn(mark) {
                tracker.spend_generation(self.generations.undone.get(&group_key(place)).copied().unwrap_or(0));
            }
            if let Some(register) = tracker.place {
                let name = group_name(&place.cluster, &place.group);
                register.count(Counter::Generation, &name, of_group.max(mark.generation));
                register.count(Counter::UndoneGeneration, &name, tracker.undone_generation().unwrap_or(0));
            }
        }
        // In these cases nobody can tell whether the raise was meant for the disk that the guest has now.
        let has_turned_up = tracker.has_turned_up() && tracker.place.is_some_and(|place| place.is_writable());
        let is_late = tracker.place.is_some_and(|place| place.is_late && place.is_writable()) && !has_turn(mark);
        if is_late || has_turned_up && !has_turn(mark) || tracker.restore == Some(NewRestore::WithinGeneration) {
            tracker.spend_generation(declared);
        }

        let highest = tracker.spent_generation();
        let group = guest.place.as_ref().map(|place| (place.cluster.as_str(), place.group.as_str()));
        let has_moved = group != mark.note(CLUSTER_NOTE).zip(mark.note(GROUP_NOTE));
        let is_raised = declared > mark.generation;
        if mark.creating {
            Renewal::None
        } else if is_raised && has_moved {
            Renewal::Rebase(HAS_MOVED)
        } else if declared > highest {
            Renewal::Rebuild(tracker.use_consent(&subject.scene, Purpose::Rebuild, declared))
        } else if is_raised && tracker.restore_noticed().is_some() {
            Renewal::Rebase(WAS_RESTORED)
        } else {
            if is_raised || declared < highest {
                let found =
                    UsedUp { declared, highest, awaits_register: is_late && is_raised, origin: resource.origin };
                self.generations.note_used_up(resource, guest, found);
            }
            Renewal::None
        }
    }
}
