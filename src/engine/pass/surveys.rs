//! Takes in each provider's survey as it arrives, so that a slow server does not keep the others waiting.
//!
//! Until its survey is there, a provider is unknown, just as in an outage. Plans that are made meanwhile are never shown.

use super::super::backlog::{Backlog, Position};
use super::super::{Surveyed, Surveys};
use super::Pass;
use crate::plan::{Action, Desired, Entry, History};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

/// Surveys that arrive this close together share one plan.
const GATHERING: Duration = Duration::from_millis(50);

impl Pass {
    /// Returns once every survey has arrived. If it is cancelled, it must be called again before the pass goes on.
    pub async fn take_up_as_surveyed(
        &mut self,
        desired: &Arc<Desired>,
        mut surveys: Surveys,
        history: History,
        is_new_revision: bool,
    ) {
        self.take_up(desired, self.engine.unsurveyed_world(), history, is_new_revision);
        self.unsurveyed = self.engine.providers.keys().cloned().collect();
        let mut plan_at = None;
        while !self.unsurveyed.is_empty() {
            // There are few surveys, but there may be many steps, and a plan for each would cost their square.
            let pause = tokio::select! {
                surveyed = surveys.next() => {
                    self.take_survey(surveyed).await;
                    GATHERING
                }
                ended = self.jobs.next_ended() => {
                    self.take_ended(ended).await;
                    self.pause_between_plans(GATHERING)
                }
                () = sleep_until(plan_at.unwrap_or_else(Instant::now)), if plan_at.is_some() => {
                    self.start_early_steps().await;
                    plan_at = None;
                    continue;
                }
            };
            plan_at = plan_at.into_iter().chain([Instant::now() + pause]).min();
        }
    }

    async fn take_survey(&mut self, Surveyed { provider, provider_type, survey }: Surveyed) {
        self.unsurveyed.remove(&provider);
        let overtaken = self.changed_during_survey.extract_if(.., |address| address.provider == provider).collect();
        self.world.set_survey(provider, provider_type, survey);
        self.refresh(overtaken).await;
    }

    async fn start_early_steps(&mut self) {
        if self.stop.is_draining() {
            return;
        }
        let plan = self.plan().await;
        let early = plan.entries.iter().enumerate().filter(|(_, entry)| self.may_go_early(entry));
        let mut backlog = Backlog::new(&plan, early.map(|(index, _)| Position::Entry(index)), &self.jobs.busy());
        self.start_from(&mut backlog, &plan);
    }

    /// Deletions wait for every survey, since `maxDeletes` counts them together. So do the registers, which count
    /// together too, and the rollouts, whose nodes may be on several servers.
    fn may_go_early(&self, entry: &Entry) -> bool {
        let is_in_rollout = entry.member.as_ref().is_some_and(|member| member.work.is_some() || member.is_in_turn());
        if is_in_rollout || entry.restored.is_some() || entry.displaces_another() {
            return false;
        }
        match entry.action {
            Action::Update => true,
            // It may have been moved here from another server, where it still is.
            Action::Create => {
                let type_of = |name: &Arc<str>| self.engine.providers.get(name).map(|found| found.provider_type());
                self.unsurveyed.iter().all(|other| type_of(other) != type_of(&entry.address.provider))
            }
            _ => false,
        }
    }
}
