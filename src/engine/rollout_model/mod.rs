//! A seeded property test: the real planner and pass roll random clusters of a made-up kind of guest, in virtual time,
//! while guests fall ill, steps fail, commits arrive and are rolled back, a host is emptied, the clock steps and the
//! process is killed.

mod guest;
mod rollback;
mod timing;

use super::{Engine, Pass, Progress};
use crate::base::document::Span;
use crate::net::{Error, Stop};
use crate::plan::rollout::{Allowance, Check, Cluster, GuestRules, OnFailure, Place, RolloutRules};
use crate::plan::{Address, Desired, Field, History, Listed, Planned, Policy, Resource, State, Value};
use crate::provider::AnyProvider;
use chrono::DateTime;
use fastrand::Rng;
use guest::{Guest, HOME, Host, Machines, POISON};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const TIMEOUT: Duration = Duration::from_secs(20);

struct Silence;

impl Progress for Silence {
    fn finished(&self, _: usize, _: &str, _: Option<&Error>) {}
}

/// For each group, its size and its budget.
type Shape = Vec<(usize, Allowance)>;

/// What one commit says.
#[derive(Clone, Copy)]
struct Revision {
    memory: u32,
    generation: u32,
    soak: Duration,
    on_failure: OnFailure,
    is_home_in_maintenance: bool,
}

impl Revision {
    fn first(soak: Duration) -> Self {
        Self { memory: 1, generation: 0, soak, on_failure: OnFailure::Halt, is_home_in_maintenance: false }
    }
}

fn desired(shape: &Shape, revision: Revision) -> Arc<Desired> {
    let Revision { memory, generation, soak, on_failure, is_home_in_maintenance } = revision;
    let home = is_home_in_maintenance.then(|| Listed { name: HOME.into(), span: Span::default() });
    let policy = Policy { max_deletes: 1000, maintenance: Vec::from_iter(home), ..Policy::default() };
    let mut desired = Desired::new("lab".into(), Vec::new(), policy);
    let mut groups = Vec::new();
    for (position, (size, max_unavailable)) in shape.iter().copied().enumerate() {
        let rules = Arc::new(RolloutRules {
            on_failure,
            max_unavailable,
            soak,
            timeout: TIMEOUT,
            checks: vec![Check::Agent],
            ..Default::default()
        });
        let place = Arc::new(Place {
            cluster: "lab".into(),
            group: position.to_string(),
            position,
            is_spread_strictly: false,
            rules,
        });
        for name in (0..size).map(|index| format!("{position}-{index}")) {
            let (address, fields) = (
                Address::of::<Guest>(&"host".into(), &name),
                vec![Field::new("memory", Value::text(memory)), Field::new("host", Value::text(HOME))],
            );
            let rules = GuestRules {
                generation,
                has_own_generation: false,
                is_disposable: false,
                restarts: None,
                hostname: name.clone(),
                address: None,
                should_run: true,
                source: None,
                place: Some(place.clone()),
                ..GuestRules::default()
            };
            desired
                .add(Resource { guest: Some(rules.into()), ..Resource::new::<Guest>(name, address, memory, fields) });
        }
        groups.push((place, Vec::new()));
    }
    desired.clusters.push(Cluster { names: vec!["lab".into()], groups, ..Cluster::default() });
    Arc::new(desired)
}

fn engine_of(machines: &Arc<Mutex<Machines>>) -> Engine {
    let (started, watched) = (Instant::now(), machines.clone());
    let clock = move || {
        DateTime::UNIX_EPOCH + Duration::from_secs(1 << 30) + started.elapsed() + watched.lock().unwrap().clock_error
    };
    Engine {
        providers: BTreeMap::from([("host".into(), Arc::new(Host(machines.clone())) as Arc<dyn AnyProvider>)]),
        commands: Arc::default(),
        kinds: &[&Planned::<Guest>::KIND],
        clock: Arc::new(clock),
    }
}

/// Gives how many healthy guests were stopped, and the breaches of a budget that is less by `cut`.
async fn roll(seed: u64, cut: usize) -> (usize, Vec<String>) {
    let mut rng = Rng::with_seed(seed);
    let allowance =
        |rng: &mut Rng| if rng.bool() { Allowance::Nodes(rng.u32(1..4)) } else { Allowance::Percent(rng.u32(1..=100)) };
    let shape: Shape = (0..rng.usize(1..4)).map(|_| (rng.usize(1..7), allowance(&mut rng))).collect();
    let soak = Duration::from_secs(rng.u64(0..4));
    // Worked out here, so that a mistake in `Allowance` would show.
    let budget = |(size, allowance): &(usize, Allowance)| match *allowance {
        Allowance::Nodes(number) => number as usize,
        Allowance::Percent(share) => {
            (1..=*size).take_while(|nodes| nodes * 100 <= size * share as usize).count().max(1)
        }
    };
    let machines = Arc::new(Mutex::new(Machines::new(
        rng.fork(),
        shape.iter().map(|group| (budget(group) - cut).max(1)).collect(),
        soak,
    )));
    let engine = engine_of(&machines);
    let start = || Pass::new(&engine, &Stop::default(), Arc::new(Silence));
    let round = async |pass: &mut Pass, desired: &Arc<Desired>, is_new: bool, length: Duration| {
        pass.take_failures();
        if is_new {
            pass.leave_revision();
        }
        pass.take_up(desired, engine.survey(desired, &BTreeMap::new()).await, History::default(), is_new);
        pass.advance(false, sleep(length)).await
    };

    let on_failure = if rng.bool() { OnFailure::Rollback } else { OnFailure::Halt };
    let (mut pass, mut revision) = (start(), Revision { on_failure, ..Revision::first(soak) });
    round(&mut pass, &desired(&shape, revision), true, Duration::from_secs(600)).await;
    sleep(Duration::from_secs(30)).await;
    machines.lock().unwrap().is_stormy = true;
    for number in 0..rng.u32(5..60) {
        let is_new = number == 0 || rng.u8(..12) == 0;
        if is_new {
            match rng.u8(..7) {
                0 => revision.generation += 1,
                1 | 2 => revision.memory = POISON,
                3 => revision.is_home_in_maintenance = !revision.is_home_in_maintenance,
                _ => revision.memory = rng.u32(1..4),
            }
        }
        round(&mut pass, &desired(&shape, revision), is_new, Duration::from_millis(rng.u64(1..8000))).await;
        if rng.u8(..3) == 0 {
            pass = start();
        }
        sleep(Duration::from_millis(rng.u64(..3000))).await;
        machines.lock().unwrap().mischief();
    }

    machines.lock().unwrap().calm_down();
    // A rebuild that was rolled back has used up its generation, so the last commit asks for another.
    let generation = revision.generation + 1;
    let last = desired(&shape, Revision { memory: 9, generation, is_home_in_maintenance: false, ..revision });
    let mut plan = None;
    for number in 0..30 {
        plan = Some(round(&mut pass, &last, number == 0, Duration::from_secs(3600)).await);
        sleep(Duration::from_secs(5)).await;
    }
    let left = plan.into_iter().flat_map(|plan| plan.entries).filter(|entry| entry.state != State::InSync);
    let left: Vec<_> = left.map(|entry| (entry.id, entry.state, entry.problem)).collect();
    let machines = machines.lock().unwrap();
    assert!(left.is_empty(), "seed {seed} did not finish: {left:#?}");
    assert!(machines.all_run_with(9, generation), "seed {seed}");
    (machines.healthy_stops, machines.breaches.iter().map(|breach| format!("seed {seed}: {breach}")).collect())
}

fn run(seed: u64, cut: usize) -> (usize, Vec<String>) {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(roll(seed, cut))
}

/// `TRUEUP_SEEDS` runs more, and `TRUEUP_SEED` says from where.
#[test]
fn the_budget_holds_through_failures_and_restarts_and_the_rollout_ends_when_they_do() {
    let seeds = std::env::var("TRUEUP_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    let first = std::env::var("TRUEUP_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (healthy_stops, breaches): (Vec<usize>, Vec<_>) = (first..first + seeds).map(|seed| run(seed, 0)).unzip();
    assert_eq!(breaches.concat(), [""; 0]);
    assert!(healthy_stops.iter().sum::<usize>() as u64 > 3 * seeds, "the model hardly rolls anything");
}

#[test]
fn the_model_notices_one_node_too_many() {
    assert!((0..30).any(|seed| !run(seed, 1).1.is_empty()));
}
