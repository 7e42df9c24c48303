//! The made-up guests, and the host that keeps the truth about them and notes every breach of the budget.

use crate::base::mark::{Mark, Stamp};
use crate::net::Error;
use crate::plan::register::{Reading, RegisterSight, RegisterWrite, WHOLE_SERVER};
use crate::plan::rollout::{Aspect, FormerValues, KEPT_NOTE, Machine, Marks, Replacement, Undo, Vitals};
use crate::plan::{
    Change, Data, Disruption, Effect, Field, Hold, Inventory, Kind, Next, Observation, Obstacle, Resource, Scene, Step,
    Update, Value, View,
};
use crate::provider::{Provider, Scope};
use async_trait::async_trait;
use chrono::TimeDelta;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// A guest that runs with this much memory is never healthy.
pub const POISON: u32 = 0;
/// Every guest is declared to be on this host, and goes to the other during its maintenance.
pub const HOME: &str = "home";
const ELSEWHERE: &str = "elsewhere";
/// Nobody can know of an illness at once: a verdict is trusted for two seconds, and a look and a step take time too.
const NOTICE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Live {
    name: String,
    stamp: Stamp,
    stored: u32,
    /// Its memory, while it runs.
    running: Option<u32>,
    serves: bool,
    host: String,
    /// The generation that made its boot disk, and the same for one that is kept.
    disk: u32,
    kept: Option<u32>,
    /// Like a digest, it makes a step that was planned from an older look fail.
    version: u32,
}

struct Truth {
    live: Live,
    serves_from: Instant,
    ill_since: Option<Instant>,
    /// Set when trueup stops it: until then it counts as out of service, whatever its health.
    soaked_at: Option<Instant>,
    disks: u32,
}

impl Truth {
    fn serves(&self) -> bool {
        self.live.running.is_some_and(|memory| memory != POISON)
            && self.ill_since.is_none()
            && Instant::now() >= self.serves_from
    }

    fn is_known_to_be_out(&self) -> bool {
        let by_trueup = self.live.running.is_none_or(|memory| memory == POISON)
            || self.soaked_at.is_some_and(|at| Instant::now() < at);
        by_trueup || self.ill_since.is_some_and(|since| since.elapsed() > NOTICE)
    }
}

pub struct Machines {
    all: BTreeMap<String, Truth>,
    register: String,
    rng: Rng,
    budgets: Vec<usize>,
    soak: Duration,
    pub is_stormy: bool,
    /// How far the wall clock is off.
    pub clock_error: TimeDelta,
    /// A guest whose disk is of this generation is never healthy.
    pub bad_disk: Option<(String, u32)>,
    pub breaches: Vec<String>,
    pub healthy_stops: usize,
}

pub enum Deed {
    Create(u32, Mark),
    Store(u32),
    Mark(Option<Mark>),
    Stop,
    Start,
    Migrate(String),
    Rebuild(Mark),
    PutBack(Mark),
    DiscardKept,
}

pub struct Operation {
    name: String,
    version: u32,
    deed: Deed,
}

impl Machines {
    pub fn new(rng: Rng, budgets: Vec<usize>, soak: Duration) -> Self {
        Self {
            all: BTreeMap::new(),
            register: String::new(),
            rng,
            budgets,
            soak,
            is_stormy: false,
            clock_error: TimeDelta::zero(),
            bad_disk: None,
            breaches: Vec::new(),
            healthy_stops: 0,
        }
    }

    pub fn mischief(&mut self) {
        match self.rng.u8(..20) {
            0 => self.clock_error += TimeDelta::hours(1),
            1 => self.clock_error -= TimeDelta::seconds(30),
            _ => {}
        }
        for truth in self.all.values_mut() {
            match self.rng.u8(..40) {
                0 => {
                    truth.ill_since.get_or_insert_with(Instant::now);
                }
                1..=10 => truth.ill_since = None,
                _ => {}
            }
        }
    }

    pub fn make_all_ill(&mut self) {
        for truth in self.all.values_mut() {
            truth.ill_since = Some(Instant::now());
        }
    }

    pub fn calm_down(&mut self) {
        self.is_stormy = false;
        for truth in self.all.values_mut() {
            truth.ill_since = None;
        }
    }

    pub fn all_run_with(&self, memory: u32, generation: u32) -> bool {
        self.all.values().all(|Truth { live, disks, .. }| {
            let is_at_rest = |mark: &Mark| {
                mark.generation == generation && ["turn", "undo", "halted"].iter().all(|note| mark.note(note).is_none())
            };
            live.running == Some(memory)
                && (&*live.host, live.disk, live.kept) == (HOME, generation, None)
                && live.stamp.mark().is_some_and(is_at_rest)
                && *disks <= generation + 1
        })
    }

    /// For each guest: the memory that it runs with, and the generation of its disk.
    pub fn outline(&self) -> Vec<(Option<u32>, u32)> {
        self.all.values().map(|truth| (truth.live.running, truth.live.disk)).collect()
    }

    /// Stopping a guest that serves is what the budget is about.
    fn judge_stop(&mut self, name: &str) {
        let truth = &self.all[name];
        if !truth.serves()
            || truth.serves_from.elapsed() <= NOTICE
            || truth.soaked_at.is_some_and(|at| Instant::now() < at)
        {
            return;
        }
        self.healthy_stops += 1;
        let group = name.split('-').next().unwrap();
        let others = self.all.iter().filter(|(other, _)| other.starts_with(group) && *other != name);
        let out: Vec<_> = others.filter(|(_, truth)| truth.is_known_to_be_out()).map(|(other, _)| other).collect();
        let budget = self.budgets[group.parse::<usize>().unwrap()];
        if out.len() >= budget {
            self.breaches.push(format!("{name} was stopped while {out:?} were out, with a budget of {budget}"));
        }
    }

    fn act(&mut self, Operation { name, version, deed }: &Operation) -> Result<(), Error> {
        let (boot, now) = (Duration::from_millis(self.rng.u64(..8000)), Instant::now());
        if let Deed::Create(memory, mark) = deed {
            let (stamp, stored) = (Stamp::Marked(mark.clone()), *memory);
            let (running, host, disk) = (Some(stored), HOME.to_owned(), mark.generation);
            let live =
                Live { name: name.clone(), stamp, stored, running, serves: false, host, disk, kept: None, version: 0 };
            self.all.insert(name.clone(), Truth { live, serves_from: now, ill_since: None, soaked_at: None, disks: 1 });
            return Ok(());
        } else if self.all[name].live.version != *version {
            return Err(Error::Conflict("changed meanwhile".into()));
        } else if matches!(deed, Deed::Stop | Deed::Migrate(_)) {
            self.judge_stop(name);
        }
        let truth = self.all.get_mut(name).unwrap();
        truth.live.version += 1;
        match deed {
            Deed::Store(memory) => truth.live.stored = *memory,
            Deed::Mark(mark) => truth.live.stamp = mark.clone().map_or(Stamp::Unmarked, Stamp::Marked),
            Deed::Stop => truth.live.running = None,
            Deed::Start => {
                truth.live.running = Some(truth.live.stored);
                let is_doomed = self.bad_disk == Some((name.clone(), truth.live.disk));
                truth.serves_from = now + if is_doomed { Duration::from_secs(1 << 20) } else { boot };
                truth.soaked_at = Some(now + boot + self.soak);
            }
            Deed::Migrate(host) => truth.live.host.clone_from(host),
            Deed::DiscardKept => truth.live.kept = None,
            Deed::Rebuild(_) | Deed::PutBack(_) if truth.live.running.is_some() => {
                self.breaches.push(format!("{name} was rebuilt running"))
            }
            Deed::Rebuild(mark) => {
                truth.live.stamp = Stamp::Marked(mark.clone());
                truth.disks += 1;
                if mark.note(KEPT_NOTE).is_some() {
                    truth.live.kept.get_or_insert(truth.live.disk);
                }
                truth.live.disk = mark.generation;
            }
            Deed::PutBack(mark) => {
                truth.live.stamp = Stamp::Marked(mark.clone());
                truth.live.disk = truth.live.kept.take().expect("a kept disk");
            }
            Deed::Create(..) => {}
        }
        Ok(())
    }
}

pub struct Host(pub Arc<Mutex<Machines>>);

#[derive(Clone)]
pub struct Seen(BTreeMap<String, Option<Live>>, Option<RegisterSight>);

impl Inventory for Seen {
    fn absorb(&mut self, newer: Self) {
        self.0.extend(newer.0);
        self.1 = newer.1.or(self.1.take());
    }

    fn registers(&self) -> Vec<(&str, &RegisterSight)> {
        self.1.iter().map(|sight| (WHOLE_SERVER, sight)).collect()
    }
}

#[async_trait]
impl Provider for Host {
    const TYPE: &'static str = "model";
    type Inventory = Seen;
    type Operation = Operation;

    async fn examine(&self, _: &Scope<'_>) -> Vec<crate::provider::checkup::Finding> {
        Vec::new()
    }

    fn endpoint(&self) -> String {
        String::new()
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Seen, Error> {
        let seen = {
            let machines = &mut *self.0.lock().unwrap();
            if machines.is_stormy && machines.rng.u8(..30) == 0 {
                return Err(Error::Transient("no answer".into()));
            }
            let look =
                |name: &str| machines.all.get(name).map(|truth| Live { serves: truth.serves(), ..truth.live.clone() });
            let (guests, registers): (Vec<_>, Vec<_>) =
                scope.objects.iter().partition(|found| found.kind == Guest::NAME);
            let register = || RegisterSight::new(Reading::of(&machines.register, "the model"));
            Seen(
                guests.iter().map(|address| (address.key.to_string(), look(&address.key))).collect(),
                (scope.everything || !registers.is_empty()).then(register),
            )
        };
        sleep(Duration::from_millis(50)).await;
        Ok(seen)
    }

    async fn store_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        let machines = &mut *self.0.lock().unwrap();
        if machines.is_stormy && machines.rng.u8(..30) == 0 {
            return Err(Error::Rejected("refused".into()));
        }
        machines.register = write.text(&Reading::of(&machines.register, "the model"))?;
        Ok(())
    }

    async fn execute(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        let (pause, fate) = {
            let machines = &mut *self.0.lock().unwrap();
            (
                Duration::from_millis(machines.rng.u64(..500)),
                machines.rng.u8(..30) + if machines.is_stormy { 0 } else { 30 },
            )
        };
        sleep(pause).await;
        let result = match fate {
            0 => Err(Error::Rejected("refused".into())),
            1 => Err(Error::Transient("busy".into())),
            2 | 3 => self.0.lock().unwrap().act(operations[0]).and(Err(Error::OutcomeUnknown("lost".into()))),
            _ => self.0.lock().unwrap().act(operations[0]),
        };
        sleep(pause * 3).await;
        vec![result]
    }
}

pub struct Guest;

fn step(live: &Live, summary: &str, deed: Deed) -> Next<Guest> {
    Ok(Step::new(summary, Operation { name: live.name.clone(), version: live.version, deed }))
}

impl Kind for Guest {
    const NAME: &'static str = "Guest";
    const PROVIDER: &'static str = Host::TYPE;
    const MACHINE: Option<&'static dyn Machine<Self>> = Some(&Self);
    const DATA: &'static dyn Data<Self> = &Self;
    type Spec = u32;
    type Live = Live;
    type Inventory = Seen;
    type Operation = Operation;

    fn find<'a>(seen: &'a Seen, name: &str) -> Observation<&'a Live> {
        seen.0
            .get(name)
            .map_or(Observation::NotLooked, |live| live.as_ref().map_or(Observation::Absent, Observation::Present))
    }

    fn all(seen: &Seen) -> impl Iterator<Item = (&str, &Live)> {
        seen.0.values().flatten().map(|live| (live.name.as_str(), live))
    }

    fn stamp(live: &Live) -> &Stamp {
        &live.stamp
    }

    fn hold(_: &Seen, _: &str) -> Option<Hold> {
        None
    }

    fn read(_: &u32, live: &Live, key: &str, view: View) -> Option<Value> {
        match (view, live.running) {
            _ if key == "host" => Some(Value::text(&live.host)),
            (View::InForce, Some(memory)) => Some(Value::text(memory)),
            _ => Some(Value::text(live.stored)),
        }
    }

    fn effect(_: &u32, live: &Live, change: &Change) -> Effect {
        let disruption = match live.running {
            _ if change.key == "host" => Disruption::Migrate,
            Some(_) => Disruption::Restart,
            None => Disruption::None,
        };
        Effect { disruption, ..Effect::default() }
    }

    fn create(_: &Scene<Self>, memory: &u32, mark: &Mark) -> Next<Self> {
        Ok(Step::new(
            "create",
            Operation { name: mark.object.clone(), version: 0, deed: Deed::Create(*memory, mark.clone()) },
        ))
    }

    fn update(_: &Scene<Self>, memory: &u32, live: &Live, update: &Update) -> Next<Self> {
        match update.changes.iter().find(|change| change.key == "host").and_then(|change| change.to.as_ref()) {
            Some(Value::Text(host)) => step(live, "migrate", Deed::Migrate(host.clone())),
            _ => step(live, "store", Deed::Store(*memory)),
        }
    }

    fn write_mark(_: &Scene<Self>, live: &Live, mark: Option<&Mark>) -> Next<Self> {
        step(live, "mark", Deed::Mark(mark.cloned()))
    }

    fn destroy(_: &Scene<Self>, _: &Live, _: Option<&str>) -> Next<Self> {
        panic!("nothing leaves these manifests")
    }
}

impl Data<Self> for Guest {
    fn loss(&self, _: &Live, _: Option<&str>) -> String {
        String::new()
    }
}

impl Machine<Guest> for Guest {
    fn vitals(&self, live: &Live) -> Vitals {
        Vitals { is_running: live.running.is_some(), agent_answers: live.serves, ..Vitals::default() }
    }

    fn shut_down(&self, _: &Scene<Self>, live: &Live) -> Next<Self> {
        step(live, "stop", Deed::Stop)
    }

    fn start(&self, _: &Scene<Self>, live: &Live) -> Next<Self> {
        step(live, "start", Deed::Start)
    }

    fn replacement(&self, _: &Scene<Self>, _: &u32, _: &Live) -> Result<Replacement, Obstacle> {
        Ok(Replacement { fields: Vec::new(), loss: "its disk".into() })
    }

    fn rebuild(&self, _: &Scene<Self>, _: &u32, live: &Live, marks: &Marks) -> Next<Self> {
        let mut done = marks.done.clone();
        if marks.keeps_old {
            done.notes.insert(KEPT_NOTE.into(), live.disk.to_string());
        }
        step(live, "rebuild", Deed::Rebuild(done))
    }

    fn aspect(&self, key: &str) -> Aspect {
        if key == "host" { Aspect::Host } else { Aspect::Other }
    }

    fn undo(&self) -> Option<&'static dyn Undo<Self>> {
        Some(&Self)
    }

    fn placed(&self, scene: &Scene<Self>, resource: &Resource, live: Option<&Live>) -> Option<Resource> {
        let host = if scene.desired.policy.is_in_maintenance(HOME) { ELSEWHERE } else { HOME };
        let mut placed = live.map(|_| resource.clone())?;
        placed.fields.retain(|field| field.key != "host");
        placed.fields.push(Field::new("host", Value::text(host)).derived());
        Some(placed)
    }
}

impl Undo<Guest> for Guest {
    fn spec_with(&self, memory: &u32, values: &FormerValues) -> u32 {
        if let Some(Some(Value::Text(former))) = values.get("memory") { former.parse().unwrap() } else { *memory }
    }

    fn replacement_by_kept(&self, _: &u32, _: &Live) -> Result<Replacement, Obstacle> {
        Ok(Replacement { fields: Vec::new(), loss: "its new disk".into() })
    }

    fn put_back(&self, _: &Scene<Self>, _: &u32, live: &Live, _: &Mark, done: &Mark) -> Next<Self> {
        step(live, "put back", Deed::PutBack(done.clone()))
    }

    fn discard_kept(&self, _: &Scene<Self>, live: &Live) -> Option<Next<Self>> {
        live.kept.map(|_| step(live, "discard", Deed::DiscardKept))
    }
}
