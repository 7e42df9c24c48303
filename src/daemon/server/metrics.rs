//! The shared status in Prometheus's text format. Labels are fixed words and the names of providers and clusters.

use crate::daemon::shared_status::Posted;
use crate::net::traffic;
use crate::plan::State;
use crate::plan::rollout::RolloutState;
use crate::report::Report;
use crate::report::activity::Role;
use crate::report::status::Status;
use chrono::{DateTime, Utc};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use std::collections::{BTreeMap, BTreeSet, HashSet};

pub const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

const STATES: [(State, &str); 9] = [
    (State::InSync, "in_sync"),
    (State::Pending, "pending"),
    (State::Held, "held"),
    (State::Waiting, "waiting"),
    (State::Orphaned, "orphaned"),
    (State::Missing, "missing"),
    (State::Conflict, "conflict"),
    (State::Unknown, "unknown"),
    (State::Failed, "failed"),
];

const ROLLOUT_STATES: [(Option<RolloutState>, &str); 6] = [
    (None, "idle"),
    (Some(RolloutState::Pending), "pending"),
    (Some(RolloutState::Progressing), "progressing"),
    (Some(RolloutState::Waiting), "waiting"),
    (Some(RolloutState::Halted), "halted"),
    (Some(RolloutState::RolledBack), "rolledBack"),
];
const NODE_CONDITIONS: [&str; 4] = ["running", "unhealthy", "stopped", "unseen"];

type Labels = Vec<(&'static str, String)>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

/// Filled afresh for each scrape, so a series goes when its provider or cluster does.
struct Sheet(Registry);

impl Sheet {
    fn gauge(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.0.register(name, help, ConstGauge::new(value.into()));
    }

    fn time(&mut self, name: &str, help: &str, time: Option<DateTime<Utc>>) {
        self.gauge(name, help, time.map_or(0.0, |time| time.timestamp_millis() as f64 / 1000.0));
    }

    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, usize)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value as i64);
        }
        self.0.register(name, help, family);
    }

    fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }
}

pub fn text(posted: &Posted) -> String {
    let project = [("project".into(), posted.status.report.project.clone().into())];
    let mut sheet = Sheet(Registry::with_prefix_and_labels("trueup", project.into_iter()));
    process(&mut sheet, posted);
    passes(&mut sheet, posted);
    requests(&mut sheet);
    if let Some(status) = posted.found() {
        findings(&mut sheet, status);
        clusters(&mut sheet, &status.report);
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &sheet.0).expect("a string takes any text");
    text
}

fn process(sheet: &mut Sheet, posted: &Posted) {
    let activity = &posted.activity;
    sheet.gauges("build_info", "The version of trueup", [(labels([("version", &activity.version)]), 1)]);
    sheet.time("start_time_seconds", "When the daemon started", Some(activity.started_at));
    sheet.gauge("ready", "Whether /readyz answers 200", posted.readiness().is_ok());
    sheet.gauge("reload_refused", "Whether the last reload left the old configuration", activity.reload_refused);
    sheet.gauge("leader", "Whether this replica is the one that writes", activity.role != Role::Standby);
}

fn passes(sheet: &mut Sheet, posted: &Posted) {
    let Posted { activity, totals, .. } = posted;
    let by_result = |(result, number): (&str, u64)| (labels([("result", result)]), number);
    let passes = ["in_sync", "differs", "error"].into_iter().zip(totals.passes);
    sheet.counters("passes", "Passes that ended", passes.map(by_result));
    sheet.0.register("pass_duration_seconds", "How long passes took", totals.durations.clone());
    sheet.gauge("current_pass_seconds", "How long the running pass has taken so far", posted.seconds_in_pass());
    let last_pass = activity.passes.first().map(|pass| pass.ended_at);
    sheet.time("last_pass_timestamp_seconds", "When the last pass ended", last_pass);
    sheet.time("last_success_timestamp_seconds", "When a pass last ended with no error", activity.last_success);
    sheet.time("last_in_sync_timestamp_seconds", "When a pass last left no difference", totals.last_in_sync);
    let steps = [("done", totals.steps_done), ("failed", totals.steps_failed)];
    sheet.counters("steps", "Steps that ended", steps.map(by_result));
    sheet.counters("drift_corrections", "Resources whose drift was corrected", [(Vec::new(), totals.corrections)]);
}

fn requests(sheet: &mut Sheet) {
    let (mut requests, mut errors) = (Vec::new(), Vec::new());
    for (provider, counts) in &traffic::counts() {
        let by = |name| move |(value, number)| (labels([("provider", provider), (name, value)]), number);
        requests.extend(counts.requests().map(by("result")));
        errors.extend(counts.errors().map(by("class")));
    }
    sheet.counters("provider_requests", "Requests to the provider's API", requests);
    sheet.counters("provider_errors", "Observations and steps that failed", errors);
}

fn findings(sheet: &mut Sheet, status: &Status) {
    let report = &status.report;
    sheet.gauge("source_up", "Whether the branch could be fetched", status.source_error.is_none());
    sheet.gauge("revision_refused", "Whether the head of the branch is invalid", status.refused.is_some());

    let down: BTreeSet<&str> = report.outages.iter().map(|outage| outage.provider.as_str()).collect();
    let providers: BTreeSet<&str> =
        report.resources.iter().map(|resource| resource.provider.as_str()).chain(down.iter().copied()).collect();
    let up = providers.iter().map(|name| (labels([("provider", name)]), usize::from(!down.contains(name))));
    sheet.gauges("provider_up", "Whether the provider could be observed", up);
    let resources = providers.iter().flat_map(|name| {
        STATES.map(|(state, word)| {
            let these = report.resources.iter().filter(|found| found.state == state && found.provider == *name);
            (labels([("provider", name), ("state", word)]), these.count())
        })
    });
    sheet.gauges("resources", "Resources, by state", resources);

    let standing = status.drift.iter().filter(|drift| drift.ended.is_none());
    let drifted: HashSet<_> = standing.map(|drift| &drift.resource).collect();
    sheet.gauge("drifted_resources", "Resources with drift that stands", drifted.len() as f64);
    let restored = report.resources.iter().filter(|resource| resource.restored.is_some()).count();
    sheet.gauge(
        "restored_resources",
        "Guests that are reported as restored from a backup or snapshot",
        restored as f64,
    );
}

fn clusters(sheet: &mut Sheet, report: &Report) {
    // A cluster whose last nodes are being destroyed has a rollout and no declared node.
    let mut clusters: BTreeMap<&str, Vec<&str>> =
        report.rollouts.iter().map(|rollout| (rollout.cluster.as_str(), Vec::new())).collect();
    for node in report.resources.iter().filter_map(|resource| resource.node.as_ref()) {
        clusters.entry(&node.cluster).or_default().push(match (node.running, node.healthy) {
            (Some(true), Some(false)) => "unhealthy",
            (Some(true), _) => "running",
            (Some(false), _) => "stopped",
            (None, _) => "unseen",
        });
    }
    let (mut nodes, mut states, mut left) = (Vec::new(), Vec::new(), Vec::new());
    for (cluster, conditions) in clusters {
        let by = |name, value| labels([("cluster", cluster), (name, value)]);
        let having = |condition| conditions.iter().filter(|found| **found == condition).count();
        nodes.extend(NODE_CONDITIONS.map(|condition| (by("condition", condition), having(condition))));
        let rollout = report.rollouts.iter().find(|rollout| rollout.cluster == cluster);
        let now = rollout.map(|rollout| rollout.state);
        states.extend(ROLLOUT_STATES.map(|(state, word)| (by("state", word), usize::from(state == now))));
        let waves = rollout.iter().flat_map(|rollout| &rollout.waves);
        left.push((labels([("cluster", cluster)]), waves.map(|wave| wave.nodes.len()).sum()));
    }
    sheet.gauges("cluster_nodes", "The cluster's nodes, by condition", nodes);
    sheet.gauges("rollout_state", "1 for the state that the cluster's rollout is in", states);
    sheet.gauges("rollout_nodes_left", "Nodes whose turn is under way or still to come", left);
}
