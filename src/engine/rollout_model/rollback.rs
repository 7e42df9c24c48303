//! A rebuild that fails on one node of many is taken back whole, however often steps fail and the process is killed.

use super::guest::Machines;
use super::{Revision, Silence, desired, engine_of};
use crate::engine::Pass;
use crate::net::Stop;
use crate::plan::History;
use crate::plan::rollout::{Allowance, OnFailure, RolloutState};
use fastrand::Rng;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::sleep;

#[tokio::test(start_paused = true)]
async fn every_node_comes_back_on_its_former_disk_and_values() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let budget = rng.u32(1..3);
        let shape = vec![(3, Allowance::Nodes(1)), (4, Allowance::Nodes(budget))];
        let soak = Duration::from_secs(1);
        let machines = Arc::new(Mutex::new(Machines::new(rng.fork(), vec![1, budget as usize], soak)));
        let engine = engine_of(&machines);
        // Each is a new process, which is killed after this long.
        let run = async |revision, length| {
            let desired = desired(&shape, revision);
            let mut pass = Pass::new(&engine, &Stop::default(), Arc::new(Silence));
            pass.take_up(&desired, engine.survey(&desired, &BTreeMap::new()).await, History::default(), true);
            pass.advance(false, sleep(length)).await
        };
        let (good, long) =
            (Revision { on_failure: OnFailure::Rollback, ..Revision::first(soak) }, Duration::from_secs(3600));
        run(good, long).await;
        sleep(Duration::from_secs(30)).await;

        let bad = Revision { memory: 2, generation: 1, ..good };
        machines.lock().unwrap().bad_disk = Some((format!("{}-{}", rng.u8(..2), rng.u8(..3)), 1));
        machines.lock().unwrap().is_stormy = true;
        for _ in 0..rng.u32(10..60) {
            run(bad, Duration::from_millis(rng.u64(1..15_000))).await;
        }
        machines.lock().unwrap().calm_down();
        let plan = run(bad, long).await;
        assert_eq!(plan.rollouts[0].state, RolloutState::RolledBack, "seed {seed}: {:#?}", plan.rollouts);
        assert_eq!(machines.lock().unwrap().outline(), [(Some(1), 0); 7], "seed {seed}");

        assert!(run(good, long).await.rollouts.is_empty(), "seed {seed}");
        let machines = machines.lock().unwrap();
        assert_eq!((machines.outline(), &machines.breaches[..]), (vec![(Some(1), 0); 7], &[][..]), "seed {seed}");
    }
}
