//! One round of the loop: fetch, survey, take steps, report.
//!
//! Work that outlasts the interval, such as a rollout, is not waited for. The next round fetches and surveys while its
//! steps run on, and the status is published as it goes.

use super::history::StatusBranch;
use super::pulls::Findings;
use super::{Daemon, log, systemd};
use crate::engine::{Outcome, Pass};
use crate::plan::rollout::Rollout;
use crate::plan::{Desired, History, Plan, World};
use crate::report::activity::Commit;
use crate::report::status::Status;
use crate::report::{news, page};
use crate::text_cache::TextCache;
use chrono::Utc;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// While work goes on, the page is brought up to date this often, and no new round begins sooner.
pub(super) const STINT: Duration = Duration::from_secs(1);
/// Work that takes less than this gives one status commit, at its end.
const PUBLISH_EVERY: Duration = Duration::from_secs(20);
/// A webhook cuts a survey short, but not the last of this many, so that a stream of them starves nothing.
const MAX_SURVEYS: usize = 3;

/// What a round has to go on.
#[derive(PartialEq, Eq)]
enum Start {
    Survey,
    /// The last survey, and a fresh look at the objects whose steps are tried again, or that an event has named.
    Retry,
    NoRevision,
}

impl Daemon {
    /// A `patient` round goes on to the end of the work, and reports only then. `None` if it was stopped.
    pub(super) async fn round(&mut self, pass: &mut Pass, patient: bool) -> Option<()> {
        if pass.is_finished() {
            self.shared_status.pass_began();
            self.reported_at = Instant::now();
        }
        let resting = self.setbacks.resting_providers();
        let start = self.begin_round(pass, patient, &resting).await?;
        if start != Start::Retry {
            self.timetable.schedule_survey(Utc::now());
        }
        if start == Start::NoRevision {
            self.recover_nodes(pass, patient, &resting).await?;
            self.report(self.status(None, Vec::new()), None, pass).await?;
        } else {
            self.work(pass, patient, &resting).await?;
        }
        if start != Start::Retry && pass.is_finished() {
            self.timetable.schedule_survey(Utc::now());
        }
        Some(())
    }

    /// Fetches, and gives the pass the revision and what the servers hold.
    async fn begin_round(
        &mut self,
        pass: &mut Pass,
        patient: bool,
        resting: &BTreeMap<String, String>,
    ) -> Option<Start> {
        let stop = pass.stop().clone();
        let is_survey_due = self.next_survey() <= Instant::now();
        let mut is_new_revision = false;
        for attempt in 1.. {
            is_new_revision |= stop.unless_set(self.follow_source(pass)).await?;
            let has_other_ids = stop.unless_set(self.settle_ids(pass, resting)).await?;
            let Some(desired) = self.desired() else { return Some(Start::NoRevision) };
            self.watcher.attend_to(&desired);
            // A single run reads a log only once it has drift to explain.
            if !patient {
                self.watcher.follow(desired.guest_providers());
            }
            let retried = [self.setbacks.due_for_retry(), self.watcher.begin_look()].concat();
            let history = History { failures: self.setbacks.resting_steps(), ..History::default() };
            if !is_survey_due && !is_new_revision && !has_other_ids {
                stop.unless_set(pass.take_up_for_retry(&desired, history, retried)).await?;
                return Some(Start::Retry);
            }

            let is_sweep = is_new_revision || self.timetable.is_sweep_due();
            let earlier = if is_sweep { World::default() } else { pass.world().clone() };
            let (began, surveys) = (Instant::now(), self.start_surveys(&desired, &earlier, resting));
            drop(earlier);
            let may_yield = !patient && pass.is_finished() && attempt < MAX_SURVEYS;
            tokio::select! {
                surveyed = stop.unless_set(pass.take_up_as_surveyed(&desired, surveys, history, is_new_revision)) => {
                    surveyed?;
                    if is_sweep {
                        self.timetable.note_sweep(began);
                    }
                    break;
                }
                () = self.wake.notified(), if may_yield => tracing::debug!("woken by a webhook during the survey"),
            }
        }
        Some(Start::Survey)
    }

    /// Takes steps, and reports on them, until there are none or the next round is due.
    async fn work(&mut self, pass: &mut Pass, patient: bool, resting: &BTreeMap<String, String>) -> Option<()> {
        let next_round = self.next_pass();
        loop {
            let mut is_woken = false;
            let mut plan = if patient {
                pass.finish(true).await
            } else {
                let stint = pass.pause_between_plans(STINT);
                let pause = async {
                    is_woken = tokio::time::timeout(stint, self.wake.notified()).await.is_ok();
                };
                pass.advance(false, pause).await
            };
            if pass.stop().is_set() {
                return None;
            }
            systemd::alive();
            if is_woken {
                self.timetable.survey_at_once();
            }
            let is_over = pass.is_finished() || is_woken || Instant::now() >= next_round;
            if is_over {
                let outcome = Outcome { plan, applied: Vec::new(), failures: pass.take_failures() };
                self.setbacks.record(&outcome, resting);
                self.reopens = outcome.plan.reopens;
                plan = outcome.plan;
            }
            if pass.is_finished() || self.has_news(&plan) {
                let status = self.status(Some(&plan), pass.take_applied(&plan));
                self.report(status, Some(&plan), pass).await?;
            } else {
                self.shared_status.found(&self.status(Some(&plan), Vec::new()));
            }
            if is_over {
                return Some(());
            }
        }
    }

    fn desired(&self) -> Option<Arc<Desired>> {
        self.revisions.accepted.as_ref().map(|(_, loaded)| loaded.desired.clone())
    }

    /// Fetches, and says whether there is a new revision.
    async fn follow_source(&mut self, pass: &mut Pass) -> bool {
        let is_new_revision = pass.alongside(self.revisions.update()).await;
        if is_new_revision {
            pass.leave_revision();
            self.setbacks.forget_steps();
            self.origin = None;
            if let Some((commit, loaded)) = &self.revisions.accepted {
                self.shared_status.set_guest_providers(loaded.desired.guest_providers());
                self.shared_status.set_places(page::places(loaded));
                let subject = self.revisions.mirror.subject(*commit).unwrap_or_default();
                self.shared_status.accepted(Commit { revision: commit.to_string(), subject });
            }
        }
        self.recall();
        if let Some(pulls) = &mut self.pulls {
            pulls.before_apply(&self.revisions).await;
        }
        is_new_revision
    }

    /// Says whether the revision had to be loaded again, since some guest's automatic id is not what it was loaded with.
    async fn settle_ids(&mut self, pass: &Pass, resting: &BTreeMap<String, String>) -> bool {
        let Some(desired) = self.desired() else { return false };
        let other = self.engine.other_ids(&desired, pass.world(), resting).await;
        let has_changed = other.is_some();
        match other {
            Some(ids) => self.revisions.take_ids(ids).await,
            None => self.revisions.ids.clone_from(&desired.ids),
        }
        has_changed
    }

    /// Whether work that is still going on is worth a status commit now.
    fn has_news(&self, plan: &Plan) -> bool {
        let outline = |rollouts: &[Rollout]| {
            let of = |rollout: &Rollout| {
                let waves: Vec<_> = rollout.waves.iter().map(|wave| wave.nodes.clone()).collect();
                (rollout.state.is_stuck(), rollout.rollback.is_some(), waves)
            };
            rollouts.iter().map(of).collect::<Vec<_>>()
        };
        let (rollouts, refused) =
            self.previous.as_ref().map_or((&[][..], &None), |status| (&status.report.rollouts, &status.refused));
        self.reported_at.elapsed() >= PUBLISH_EVERY
            || outline(rollouts) != outline(&plan.rollouts)
            || refused.is_none() && self.revisions.refused.is_some()
    }

    /// To the page and the metrics, each report ends a pass.
    async fn report(&mut self, mut status: Status, plan: Option<&Plan>, pass: &mut Pass) -> Option<()> {
        let stop = pass.stop().clone();
        stop.unless_set(self.add_names(&mut status)).await?;
        if pass.is_finished() {
            self.watcher.end_look();
        }
        if let Some(((_, loaded), plan)) = self.revisions.accepted.as_ref().zip(plan) {
            TextCache::new(&self.revisions.config, loaded).update(plan);
        }
        self.shared_status.found(&status);
        let world = pass.world().without_checkups();
        stop.unless_set(pass.alongside(self.spread(&status, plan, world))).await?;
        self.shared_status.set_status_branch(StatusBranch::of(
            &self.revisions.mirror,
            &self.revisions.config,
            &self.project,
        ));
        self.shared_status.pass_ended(&status);
        if !pass.is_finished() {
            self.shared_status.pass_began();
        }
        if self.logs_findings {
            log::findings(&status, self.logged.as_ref());
        }
        self.logged = Some(status);
        self.reported_at = Instant::now();
        Some(())
    }

    async fn spread(&mut self, status: &Status, plan: Option<&Plan>, world: World) {
        let former_names = self.revisions.accepted.as_ref().map(|(_, loaded)| loaded.desired.former_projects.clone());
        // What is on the status branch is no news to the next process, so it is queued before it is published.
        let previous = self.previous.replace(status.clone());
        self.notifier.queue(status, news::events(previous.as_ref(), status));
        self.publisher.publish(status, former_names.unwrap_or_default(), self.revisions.is_reachable).await;
        self.notifier.send().await;
        if let Some(pulls) = &mut self.pulls {
            pulls.after_apply(&Findings { revisions: &self.revisions, status, plan }, world).await;
        }
    }
}
