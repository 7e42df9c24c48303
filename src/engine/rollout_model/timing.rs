//! How long soaks and timeouts last, for one node on the model's paused clock.

use super::guest::{Machines, POISON};
use super::{Revision, Silence, TIMEOUT, desired, engine_of};
use crate::engine::Pass;
use crate::net::Stop;
use crate::plan::rollout::{Allowance, RolloutState};
use crate::plan::{History, Plan};
use chrono::TimeDelta;
use fastrand::Rng;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::{Instant, sleep};

const SOAK: Duration = Duration::from_secs(120);
/// A boot takes up to eight seconds, and each of the turn's steps up to two.
const SLACK: Duration = Duration::from_secs(25);

/// Restarts the node with this much memory. `meanwhile` begins along with that. Gives how long the pass took.
async fn restart(memory: u32, meanwhile: impl AsyncFnOnce(&Mutex<Machines>)) -> (Duration, Plan) {
    let machines = Arc::new(Mutex::new(Machines::new(Rng::with_seed(1), vec![1], SOAK)));
    let engine = engine_of(&machines);
    let apply = async |memory| {
        let desired = desired(&vec![(1, Allowance::Nodes(1))], Revision { memory, ..Revision::first(SOAK) });
        let mut pass = Pass::new(&engine, &Stop::default(), Arc::new(Silence));
        pass.take_up(&desired, engine.survey(&desired, &BTreeMap::new()).await, History::default(), true);
        let began = Instant::now();
        let plan = pass.finish(false).await;
        (began.elapsed(), plan)
    };
    apply(1).await;
    let (outcome, ()) = tokio::join!(apply(memory), meanwhile(&machines));
    outcome
}

#[tokio::test(start_paused = true)]
async fn a_turn_lasts_as_long_as_its_soak() {
    let (took, plan) = restart(2, async |_| {}).await;
    assert!(plan.rollouts.is_empty() && (SOAK..SOAK + SLACK).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_soak_begins_again_when_a_check_fails_in_it() {
    let recovers_after = Duration::from_secs(19);
    let (took, plan) = restart(2, async |machines| {
        sleep(recovers_after - Duration::from_secs(2)).await;
        machines.lock().unwrap().make_all_ill();
        sleep(Duration::from_secs(2)).await;
        machines.lock().unwrap().calm_down();
    })
    .await;
    assert!(plan.rollouts.is_empty() && took >= recovers_after + SOAK, "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_never_becomes_healthy_halts_the_rollout_at_its_timeout() {
    let (took, plan) = restart(POISON, async |_| {}).await;
    assert_eq!(plan.rollouts[0].state, RolloutState::Halted);
    assert!((TIMEOUT..TIMEOUT + SLACK).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_step_of_the_clock_neither_ends_a_soak_nor_brings_a_timeout_forward() {
    for step in [TimeDelta::hours(1), TimeDelta::seconds(-30)] {
        for (memory, least) in [(2, SOAK), (POISON, TIMEOUT)] {
            let (took, _) = restart(memory, async |machines| {
                sleep(Duration::from_secs(15)).await;
                machines.lock().unwrap().clock_error = step;
            })
            .await;
            assert!((least..least + SLACK).contains(&took), "{step}, {memory}: {took:?}");
        }
    }
}
