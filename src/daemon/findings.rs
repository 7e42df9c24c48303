//! Turns a plan into the status that is reported, and says who is behind each change in it.

use super::Daemon;
use super::history::origin_of;
use super::watcher::Watcher;
use crate::plan::{Entry, Plan, Resource, Shown};
use crate::report::drift::{self, Evidence};
use crate::report::status::{Applied, Origin, Status};
use crate::report::{Report, ResourceReport, Verdict};
use crate::text_cache::TextCache;
use chrono::{DateTime, SubsecRound, Utc};
use git2::Oid;
use std::collections::HashMap;
use std::sync::OnceLock;

impl Daemon {
    pub(super) fn status(&self, plan: Option<&Plan>, applied: Vec<Entry>) -> Status {
        let mut status = Status {
            refused: self.revisions.refused.clone(),
            source_error: self.revisions.source_error.clone(),
            ..Status::of(Report::of_nothing(&self.project))
        };
        if let Some(((commit, loaded), plan)) = self.revisions.accepted.as_ref().zip(plan) {
            let mut resources: Vec<_> =
                applied.iter().map(|entry| ResourceReport::applied(entry, &loaded.sources)).collect();
            status.report = Report::new(loaded, plan);
            let texts = TextCache::new(&self.revisions.config, loaded);
            texts.show(&applied, &mut resources);
            texts.show(&plan.entries, &mut status.report.resources);
            status.revision = Some(commit.to_string());
            status.commit.clone_from(&self.origin);
            status.last_applied = (!resources.is_empty()).then(|| Applied {
                time: Utc::now().trunc_subsecs(3),
                revision: commit.to_string(),
                resources,
            });
        }
        if status.refused.is_some() || status.source_error.is_some() {
            status.report.state = Verdict::Error;
        }
        status.updated_at = Utc::now().trunc_subsecs(0);
        status.carry_unseen(self.previous.as_ref(), plan.map_or(&[], |plan| &plan.partly_seen));
        status.count_turns(self.previous.as_ref());
        Knowledge::of(self).explain(self.previous.as_ref(), &mut status);
        status
    }

    /// Adds what takes a request to find out: the pull request, and the users in a log that has not been read yet.
    pub(super) async fn add_names(&mut self, status: &mut Status) {
        let Some(&(commit, _)) = self.revisions.accepted.as_ref().filter(|_| status.revision.is_some()) else { return };
        if self.origin.is_none() {
            self.origin = self.find_origin(commit).await;
        }
        status.commit.clone_from(&self.origin);
        let knowledge = Knowledge::of(self);
        let changed = drift::newly_changed(self.previous.as_ref(), status);
        let guests = changed.iter().filter_map(|id| knowledge.resource(id)).filter(|found| found.guest.is_some());
        let addresses: Vec<_> = guests.map(|guest| &guest.address).collect();
        // Even a change that has a name may be the work of someone whose line has not been read yet.
        knowledge.watcher.catch_up(addresses.iter().map(|address| address.provider.to_string()).collect()).await;
        knowledge.explain(self.previous.as_ref(), status);
        addresses.into_iter().for_each(|address| knowledge.watcher.spend(address));
    }

    async fn find_origin(&mut self, commit: Oid) -> Option<Origin> {
        let same = self.previous.as_ref().filter(|previous| previous.revision == Some(commit.to_string()));
        if let Some(known) = same.and_then(|previous| previous.commit.clone()) {
            return Some(known);
        }
        let mut origin = origin_of(&self.revisions.mirror.log().ok()?, commit)?;
        if origin.pull_request.is_none()
            && let Some(pulls) = &mut self.pulls
        {
            origin.pull_request = pulls.merged_as(commit).await;
        }
        Some(origin)
    }
}

struct Knowledge<'d> {
    declared: &'d [Resource],
    /// Built on first use, since most passes have nothing to explain.
    by_id: OnceLock<HashMap<String, &'d Resource>>,
    watcher: &'d Watcher,
    last_report: Option<DateTime<Utc>>,
}

impl<'d> Knowledge<'d> {
    fn of(daemon: &'d Daemon) -> Self {
        Self {
            declared: daemon.revisions.accepted.as_ref().map_or(&[], |(_, loaded)| loaded.desired.resources()),
            by_id: OnceLock::new(),
            watcher: &daemon.watcher,
            last_report: daemon.previous.as_ref().map(|previous| previous.updated_at),
        }
    }

    fn explain(&self, previous: Option<&Status>, status: &mut Status) {
        drift::name_losses(previous, status, self);
        status.drift = drift::follow(previous, status, self);
    }

    fn resource(&self, id: &str) -> Option<&'d Resource> {
        let index = || self.declared.iter().map(|resource| (resource.id.text(), resource)).collect();
        self.by_id.get_or_init(index).get(id).copied()
    }
}

impl Evidence for Knowledge<'_> {
    fn who(&self, resource: &str, key: Option<&str>, value: Option<&Shown>) -> Option<drift::Actor> {
        self.watcher.who(&self.resource(resource)?.address, key, value, self.last_report)
    }

    fn declared(&self, resource: &str, key: Option<&str>) -> Option<Shown> {
        let fields = &self.resource(resource)?.fields;
        let Some(key) = key else { return Some(Shown::Present(true)) };
        Shown::of_field(key, &fields.iter().find(|field| field.key == key)?.value)
    }
}
