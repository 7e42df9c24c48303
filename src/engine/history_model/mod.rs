//! A seeded property test of what people do to a project. The real planner and pass meet random histories of commits,
//! reverts, force-pushes, stale checkouts, renames, releases, hand deletions, backups, restores, rollbacks, reused ids, wiped
//! marks and crashes, on four made-up flavours of guest. It holds that:
//!
//! - no disk is lost, and no stranger adopted, but by the first use of a consent that was written for that very guest;
//! - no empty guest or disk takes the place of a missing one;
//! - a fresh consent works, spelt as the plan prints it.
//!
//! Two things are left out, since no reconciler could tell them from a fresh consent. A pass that meets a consent for
//! the first time lives until its first write to the register. And a domain, whose restore leaves no trace, is not
//! backed up between the ticket of a consent and its use.

mod guest;
mod judge;
mod revision;
mod server;
mod user;

use super::pass::follow_up_check::FOLLOW_UPS_CHECKED;
use super::{Engine, Pass, Progress};
use crate::net::{Error, Stop};
use crate::plan::{AnyKind, History, Plan, Planned};
use crate::provider::AnyProvider;
use chrono::DateTime;
use fastrand::Rng;
use guest::Guest;
use judge::Breach;
use revision::Revision;
use server::{Flavour, Machine, Server, State};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

const FLAVOURS: [Flavour; 4] = [Flavour::Vm, Flavour::VmWithoutGenerationId, Flavour::Container, Flavour::Domain];
const EVENTS: usize = 40;

struct Silence;

impl Progress for Silence {
    fn finished(&self, _: usize, _: &str, _: Option<&Error>) {}
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Memory {
    Register,
    /// The register loses all of its history before each pass.
    None,
}

struct Story {
    rng: Rng,
    server: Server,
    engine: Engine,
    memory: Memory,
    /// What the register held before there was anything to remember.
    empty_register: String,
    /// Every commit that was ever made, the head last.
    commits: Vec<Revision>,
    backups: Vec<Machine>,
    /// What happened, for whoever has to understand a failure.
    log: Vec<String>,
}

impl Story {
    fn new(seed: u64, memory: Memory) -> Self {
        let mut rng = Rng::with_seed(seed);
        let flavour = FLAVOURS[seed as usize % FLAVOURS.len()];
        let server = Server::new(State::new(flavour, rng.fork()));
        let kinds: &[&dyn AnyKind] = match flavour {
            Flavour::Container => &[&Planned::<Guest<true>>::KIND],
            _ => &[&Planned::<Guest<false>>::KIND],
        };
        let started = Instant::now();
        let engine = Engine {
            providers: BTreeMap::from([("host".into(), Arc::new(server.clone()) as Arc<dyn AnyProvider>)]),
            commands: Arc::default(),
            kinds,
            clock: Arc::new(move || DateTime::UNIX_EPOCH + Duration::from_secs(1 << 30) + started.elapsed()),
        };
        let (commits, log) = (vec![Revision::default()], vec![format!("seed {seed}, {flavour:?}")]);
        Self { rng, server, engine, memory, empty_register: String::new(), commits, backups: Vec::new(), log }
    }

    /// Leaves a register that knows the guests as they are now, and nothing else. An empty one would not do, since no
    /// guest that the register lacks is rebuilt.
    async fn forget_the_past(&self) {
        {
            let state = &mut *self.server.state();
            state.register.clone_from(&self.empty_register);
            state.writes_left = None;
        }
        let nothing = Revision::default().desired();
        let mut pass = Pass::new(&self.engine, &Stop::default(), Arc::new(Silence));
        pass.take_up(&nothing, self.engine.survey(&nothing, &BTreeMap::new()).await, History::default(), true);
        pass.finish(false).await;
    }

    /// Runs a new process on a revision, until it is done or has made this many writes.
    async fn pass(&mut self, revision: &Revision, writes: Option<u32>, has_new_consent: bool) -> Option<Plan> {
        if self.memory == Memory::None {
            self.forget_the_past().await;
        }
        {
            let state = &mut *self.server.state();
            let meets_new_consent = state.judge.begin_pass(revision, &state.machines);
            state.is_spared = has_new_consent || meets_new_consent;
            state.writes_left = writes;
        }
        let desired = revision.desired();
        let mut pass = Pass::new(&self.engine, &Stop::default(), Arc::new(Silence));
        pass.take_up(&desired, self.engine.survey(&desired, &BTreeMap::new()).await, History::default(), true);
        let plan = tokio::select! {
            biased;
            () = self.server.has_killed.notified() => None,
            plan = pass.finish(false) => Some(plan),
        };
        let failures: Vec<_> = pass.take_failures().into_values().map(|failure| failure.step).collect();
        assert!(failures.is_empty(), "{}\n{failures:#?}", self.log.join("\n"));
        drop(pass);

        let state = &mut *self.server.state();
        if plan.is_some() {
            state.judge.end_pass(&state.machines);
        }
        let ending = if plan.is_some() { "a pass ends" } else { "a pass is killed" };
        let describe = |machine: &Machine| {
            let mark = machine.stamp.mark().map_or("no mark".to_owned(), ToString::to_string);
            format!("\n      {} {:?} {mark}", machine.id, machine.object)
        };
        let machines: String = state.machines.values().map(describe).collect();
        self.log.push(format!("  {ending}: {:?}{machines}", state.judge.breaches));
        plan
    }

    async fn play(&mut self) {
        // The first write makes the register.
        self.declare_guest(0);
        self.pass(&self.head(), Some(1), false).await;
        self.empty_register = self.server.state().register.clone();
        for _ in 0..EVENTS {
            // Servers list their tasks by the second.
            tokio::time::sleep(Duration::from_secs(2)).await;
            self.happen().await;
            if self.memory == Memory::Register && !self.server.state().judge.breaches.is_empty() {
                return;
            }
        }
    }
}

fn play(seed: u64, memory: Memory) -> Story {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut story = Story::new(seed, memory);
        story.play().await;
        story
    })
}

/// `TRUEUP_SEEDS` runs more, and `TRUEUP_SEED` says from where.
#[test]
fn no_history_costs_data_and_a_fresh_consent_always_works() {
    let number = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (first, seeds): (u64, u64) = (number("TRUEUP_SEED", 0), number("TRUEUP_SEEDS", 100));
    let mut uses = 0;
    for seed in first..first + seeds {
        let story = play(seed, Memory::Register);
        let judge = &story.server.state().judge;
        assert!(judge.breaches.is_empty(), "{}\n{:?}", story.log.join("\n"), judge.breaches);
        uses += judge.uses as u64;
    }
    let follow_ups = FOLLOW_UPS_CHECKED.get();
    assert!(seeds == 1 || follow_ups > seeds, "hardly any follow-up was held against a whole plan: {follow_ups}");
    // One story that is played again by itself may well use few.
    assert!(seeds == 1 || uses > 2 * seeds, "the histories hardly use any consent: {uses}");
}

/// A backup from before a release or from the middle of a creation is restored, two missing guests share a name, a name
/// passes on from a guest whose mark was wiped, or a node is declared under a wrong id.
#[test]
fn the_promises_hold_in_rare_histories() {
    for seed in [977, 1742, 1835, 1976, 3772, 4805] {
        let story = play(seed, Memory::Register);
        assert!(story.server.state().judge.breaches.is_empty(), "{}", story.log.join("\n"));
    }
}

#[test]
fn without_the_register_the_model_finds_every_kind_of_loss() {
    let mut unfound = BTreeSet::from([
        Breach::GuestDestroyed,
        Breach::DiskDestroyed,
        Breach::RestoredGuestRebuilt,
        Breach::NewGuestRebuilt,
        Breach::StrangerAdopted,
        Breach::MissingGuestReplaced,
        Breach::MissingDiskReplaced,
    ]);
    for seed in 0..400 {
        for breach in &play(seed, Memory::None).server.state().judge.breaches {
            unfound.remove(breach);
        }
        if unfound.is_empty() {
            return;
        }
    }
    panic!("not found: {unfound:?}");
}
