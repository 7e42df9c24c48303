//! Brings back the nodes that are down for their turn, while there is no revision to enforce.

use super::Daemon;
use super::round::STINT;
use crate::engine::{Outcome, Pass};
use crate::plan::{Desired, History, World};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::time::Instant;

impl Daemon {
    /// The nodes' own marks say which they are. The plan knows no manifests, so it is never reported. `None` if it
    /// was stopped.
    pub(super) async fn recover_nodes(
        &mut self,
        pass: &mut Pass,
        patient: bool,
        resting: &BTreeMap<String, String>,
    ) -> Option<()> {
        let stop = pass.stop().clone();
        let desired = Arc::new(Desired::for_recovery(&self.project));
        let surveys = self.start_surveys(&desired, &World::default(), resting);
        let history = History { failures: self.setbacks.resting_steps(), ..History::default() };
        stop.unless_set(pass.take_up_as_surveyed(&desired, surveys, history, false)).await?;
        let plan = if patient {
            pass.finish(true).await
        } else {
            // A slow start must not keep the daemon from fetching the commit that mends the branch.
            pass.advance(false, tokio::time::sleep_until(self.next_pass().max(Instant::now() + STINT))).await
        };
        if stop.is_set() {
            return None;
        }
        let applied = pass.take_applied(&plan);
        self.setbacks.record(&Outcome { plan, applied, failures: pass.take_failures() }, resting);
        Some(())
    }
}
