//! A made-up server, and a short way to write what is declared and what is there. Fields are written `a=1 b=2`.

use crate::base::document::{Problem, Span};
use crate::base::mark::{Mark, Stamp};
use crate::plan::register::{Reading, RegisterSight, RegisterWrite, WHOLE_SERVER};
use crate::plan::{
    Address, AnyKind, Change, Data, Desired, Disruption, Effect, Entry, Field, History, Hold, Identities, Identity,
    Inventory, Kind, Listed, Next, Observation, Planned, Policy, Resource, Scene, Step, Update, Value, View, World,
};
use std::collections::BTreeMap;

pub fn fields(text: &str) -> impl Iterator<Item = (&str, Value)> {
    text.split_whitespace().map(|field| match field.split_once('=') {
        Some((key, value)) => (key, Value::text(value)),
        None => (field, Value::Present),
    })
}

pub fn listed(names: &str) -> Vec<Listed> {
    names.split_whitespace().map(|name| Listed { name: name.into(), span: Span::default() }).collect()
}

#[derive(Clone)]
pub struct Live {
    pub stamp: Stamp,
    pub configured: &'static str,
    /// Where it differs from what is configured.
    pub in_force: &'static str,
    pub is_on_hold: bool,
}

impl Live {
    pub fn unmarked(configured: &'static str) -> Self {
        Self { stamp: Stamp::Unmarked, configured, in_force: "", is_on_hold: false }
    }

    /// With a mark which says that `applied` was applied. A value of `?` is a change that is under way.
    pub fn marked(resource: &str, applied: &str, configured: &'static str) -> Self {
        let (project, resource) = resource.split_once(' ').unwrap_or(("lab", resource));
        let mut mark = Mark::new(project, resource.into(), "");
        for (key, value) in fields(applied) {
            mark.keys.insert(key.into(), (value != Value::text("?")).then(|| value.fingerprint()));
        }
        Self { stamp: Stamp::Marked(mark), ..Self::unmarked(configured) }
    }

    fn value(&self, key: &str, view: View) -> Option<Value> {
        let in_force = if view == View::InForce { self.in_force } else { "" };
        fields(in_force).chain(fields(self.configured)).find(|(found, _)| *found == key).map(|(_, value)| value)
    }
}

#[derive(Clone)]
pub struct Seen {
    /// By kind and key. `None` cannot be read.
    objects: BTreeMap<(&'static str, String), Option<Live>>,
    register: RegisterSight,
}

impl Inventory for Seen {
    fn absorb(&mut self, newer: Self) {
        *self = newer;
    }

    fn is_fully_seen(&self, _: &str) -> bool {
        self.objects.values().all(Option::is_some)
    }

    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        vec![(WHOLE_SERVER, &self.register)]
    }
}

/// Changing `memory` takes a restart, `fixed` cannot change, `color` is grey by default, a `disk` holds data, and no two
/// objects may share an `address`.
pub struct Thing<const HOLDS_DATA: bool>;
pub type Chest = Thing<true>;
pub type Label = Thing<false>;

fn step<const HOLDS_DATA: bool>(summary: impl Into<String>) -> Next<Thing<HOLDS_DATA>> {
    Ok(Step::new(summary, ()))
}

fn address_in(text: &str) -> Vec<Identity> {
    let addresses = text.split_whitespace().filter_map(|field| field.strip_prefix("address="));
    addresses.map(|address| Identity::Address(address.parse().unwrap())).collect()
}

impl<const HOLDS_DATA: bool> Kind for Thing<HOLDS_DATA> {
    const NAME: &'static str = if HOLDS_DATA { "Chest" } else { "Label" };
    const PROVIDER: &'static str = "bench";
    const HOLDS_DATA: bool = HOLDS_DATA;
    const DATA: &'static dyn Data<Self> = &Self;
    const IDENTITIES: &'static dyn Identities<Self> = &Self;
    type Spec = &'static str;
    type Live = Live;
    type Inventory = Seen;
    type Operation = ();

    fn find<'a>(seen: &'a Seen, key: &str) -> Observation<&'a Live> {
        match seen.objects.get(&(Self::NAME, key.to_owned())) {
            Some(Some(live)) => Observation::Present(live),
            Some(None) => Observation::unknown("it cannot be read"),
            None => Observation::Absent,
        }
    }

    fn all(seen: &Seen) -> impl Iterator<Item = (&str, &Live)> {
        let own = seen.objects.iter().filter(|((kind, _), _)| *kind == Self::NAME);
        own.filter_map(|((_, key), live)| Some((key.as_str(), live.as_ref()?)))
    }

    fn stamp(live: &Live) -> &Stamp {
        &live.stamp
    }

    fn hold(seen: &Seen, key: &str) -> Option<Hold> {
        matches!(Self::find(seen, key), Observation::Present(live) if live.is_on_hold).then(|| Hold::by("its sign"))
    }

    fn read(_: &Self::Spec, live: &Live, key: &str, view: View) -> Option<Value> {
        live.value(key, view).or_else(|| Self::default(&"", key))
    }

    fn default(_: &Self::Spec, key: &str) -> Option<Value> {
        (key == "color").then(|| Value::text("grey"))
    }

    fn effect(_: &Self::Spec, _: &Live, change: &Change) -> Effect {
        match change.key.as_str() {
            "memory" => Effect { disruption: Disruption::Restart, ..Effect::default() },
            "fixed" => Effect { refusal: Some(Problem::new("it cannot change")), ..Effect::default() },
            _ => Effect::default(),
        }
    }

    fn create(_: &Scene<Self>, _: &Self::Spec, _: &Mark) -> Next<Self> {
        step::<HOLDS_DATA>("create")
    }

    fn update(_: &Scene<Self>, _: &Self::Spec, _: &Live, _: &Update) -> Next<Self> {
        step::<HOLDS_DATA>("update")
    }

    fn write_mark(_: &Scene<Self>, _: &Live, mark: Option<&Mark>) -> Next<Self> {
        step::<HOLDS_DATA>(if mark.is_some() { "mark" } else { "unmark" })
    }

    fn destroy(_: &Scene<Self>, _: &Live, _: Option<&str>) -> Next<Self> {
        step::<HOLDS_DATA>("destroy")
    }
}

impl<const HOLDS_DATA: bool> Data<Self> for Thing<HOLDS_DATA> {
    fn loss(&self, _: &Live, _: Option<&str>) -> String {
        "it".into()
    }

    fn is_part(&self, key: &str) -> bool {
        key == "disk"
    }
}

impl<const HOLDS_DATA: bool> Identities<Self> for Thing<HOLDS_DATA> {
    fn declared(&self, spec: &&'static str) -> Vec<Identity> {
        address_in(spec)
    }

    fn in_use(&self, live: &Live) -> Vec<Identity> {
        address_in(live.configured)
    }
}

pub fn address<K: Kind>(key: &str) -> Address {
    Address::of::<K>(&"host".into(), key)
}

pub fn resource<K: Kind<Spec = &'static str>>(name: &str, key: &str, declared: &'static str) -> Resource {
    let fields = fields(declared).map(|(key, value)| Field::new(key.to_owned(), value)).collect();
    Resource::new::<K>(name.into(), address::<K>(key), declared, fields)
}

pub struct Bench {
    desired: Desired,
    seen: Seen,
}

impl Bench {
    /// With an empty register.
    pub fn new() -> Self {
        let policy = Policy { max_deletes: 25, ..Policy::default() };
        let register = RegisterSight::new(Reading::Made(Default::default()));
        let desired = Desired::new("lab".into(), vec!["former".into()], policy);
        Self { desired, seen: Seen { objects: BTreeMap::new(), register } }
    }

    pub fn declare(mut self, resource: Resource) -> Self {
        self.desired.add(resource);
        self
    }

    pub fn policy(mut self, change: impl FnOnce(&mut Policy)) -> Self {
        change(&mut self.desired.policy);
        self
    }

    /// `None` is an object that cannot be read.
    pub fn have<K: Kind>(mut self, key: &str, live: impl Into<Option<Live>>) -> Self {
        let mut live = live.into();
        if let Some(Live { stamp: Stamp::Marked(mark), .. }) = &mut live {
            mark.object = Mark::object_id(key);
        }
        self.seen.objects.insert((K::NAME, key.to_owned()), live);
        self
    }

    /// The plan once the register is up to date.
    pub fn plan(mut self) -> Vec<String> {
        let kinds: [&dyn AnyKind; 2] = [&Planned::<Chest>::KIND, &Planned::<Label>::KIND];
        for _ in 0..5 {
            let mut world = World::default();
            world.set_survey("host".into(), Chest::PROVIDER, Ok(crate::plan::Survey::new(self.seen.clone())));
            let plan = crate::plan::plan(&kinds, &self.desired, &world, &History::default(), Default::default());
            let Some(write) = plan.register_writes.first() else {
                let warnings = plan.warnings.iter().map(|warning| format!("warning: {}", warning.problem.message));
                return plan.entries.iter().map(describe).chain(warnings).collect();
            };
            let write: &RegisterWrite = write.entry.step.as_ref().unwrap().operation.downcast_ref().unwrap();
            self.seen.register.own = Reading::of(&write.text(&self.seen.register.own).unwrap(), "the bench");
        }
        panic!("the register does not settle");
    }
}

/// As in `Chest/db Pending Update: mark`.
pub fn describe(entry: &Entry) -> String {
    let step = entry.step.as_ref().map(|step| format!(": {}", step.summary)).unwrap_or_default();
    format!("{} {:?} {:?}{step}", entry.id, entry.state, entry.action)
}
