//! Rollouts and nodes in reports.

use super::Report;
use super::text::{Line, Tone};
use crate::base::words::count;
use crate::plan::rollout::{Behind, Evacuation, Member, NodePhase, Rollback, Rollout, RolloutState, Wave, Work};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// A plan lists this many waves of a group, and this many names in a row.
const MAX_WAVES: usize = 12;
const MAX_NAMES: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub cluster: String,
    pub group: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Left out while it does not exist or cannot be seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running: Option<bool>,
    /// What its checks last said. They run only while a rollout depends on them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy: Option<bool>,
    /// Left out unless it has a turn to come or under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<NodePhase>,
}

impl NodeReport {
    pub(super) fn new(member: &Member) -> Option<Self> {
        let place = member.place.as_ref()?;
        Some(Self {
            cluster: place.cluster.clone(),
            group: place.group.clone(),
            host: member.facts.host.clone(),
            running: member.vitals.as_ref().map(|vitals| vitals.is_running),
            healthy: member.is_healthy,
            phase: member.phase,
        })
    }
}

fn names(all: &[impl AsRef<str>]) -> String {
    let shown: Vec<&str> = all.iter().take(MAX_NAMES).map(AsRef::as_ref).collect();
    let rest = Some(all.len() - shown.len()).filter(|rest| *rest > 0).map(|rest| format!(" and {rest} more"));
    shown.join(", ") + &rest.unwrap_or_default()
}

fn verb(work: Option<Work>) -> &'static str {
    match work {
        None => "",
        Some(Work::Rewire) => "rewire",
        Some(Work::Migrate) => "migrate",
        Some(Work::Restart) => "restart",
        Some(Work::Stop) => "stop",
        Some(Work::Rebuild) => "rebuild",
        Some(Work::Destroy) => "destroy",
    }
}

/// Why a change was taken back, and where each node stands.
pub(super) fn standing(rollback: &Rollback) -> Vec<String> {
    std::iter::once(cause(rollback)).chain(positions(rollback)).collect()
}

fn cause(rollback: &Rollback) -> String {
    format!("{}: {}", rollback.failed, rollback.cause)
}

fn positions(rollback: &Rollback) -> Vec<String> {
    let positions = [
        ("back on their former values", &rollback.back),
        ("still on the new values", &rollback.changed),
        ("never changed", &rollback.untouched),
    ];
    let lists = positions.into_iter().filter(|(_, nodes)| !nodes.is_empty());
    lists.map(|(words, nodes)| format!("{words}: {}", names(nodes))).collect()
}

fn state_of(host: &Evacuation) -> String {
    match (host.empty, host.others.len()) {
        (true, 0) => format!("{} is empty", host.host),
        (true, others) => format!("{} is empty except for {}", host.host, count(others, "other guest")),
        (false, _) => format!("{} still has {}", host.host, count(host.remaining.len(), "guest")),
    }
}

/// A sentence for each host, to follow a summary.
pub(super) fn maintenance_in_brief(hosts: &[Evacuation]) -> String {
    hosts.iter().map(|host| format!(" In maintenance: {}.", state_of(host))).collect()
}

pub fn maintenance_lines(report: &Report) -> Vec<Line> {
    let mut lines = Vec::new();
    for host in &report.maintenance {
        let tone = if host.empty { Tone::Quiet } else { Tone::Changed };
        let margin = if host.online { "maintenance" } else { "maintenance, offline" };
        lines.push(Line::new(tone, format!("> host {}", state_of(host))).with_margin(margin));
        for (words, guests) in [("the project's guests", &host.remaining), ("other people's guests", &host.others)] {
            if !guests.is_empty() {
                lines.push(Line::new(Tone::Plain, format!("    {words} that are still on it: {}", names(guests))));
            }
        }
    }
    lines
}

fn rollout_lines(rollout: &Rollout) -> Vec<Line> {
    let (tone, tag) = match rollout.state {
        RolloutState::Pending => (Tone::Changed, "rollout"),
        RolloutState::Progressing => (Tone::Changed, "rollout, under way"),
        RolloutState::Waiting => (Tone::Changed, "rollout, waiting"),
        RolloutState::Halted => (Tone::Trouble, "rollout, halted"),
        RolloutState::RolledBack => (Tone::Trouble, "rolled back"),
    };
    let mut lines = vec![
        Line::new(tone, format!("> {}", rollout.subject())).with_margin(tag),
        Line::new(Tone::Plain, format!("    {}", rollout.message)),
    ];
    if let Some(rollback) = &rollout.rollback {
        // A rollback that halts for the same cause has it in its message already.
        let is_repeated = rollout.message.ends_with(&rollback.cause);
        let details = if is_repeated { positions(rollback) } else { standing(rollback) };
        lines.extend(details.iter().map(|line| Line::new(Tone::Plain, format!("    {line}"))));
    }
    let numbered: Vec<(usize, &Wave)> = (1..).zip(&rollout.waves).collect();
    for waves in numbered.chunk_by(|(_, one), (_, other)| one.group == other.group) {
        let Wave { group, gate, .. } = waves[0].1;
        // A lone guest has no group.
        let heading = if group.is_empty() { gate.clone() } else { format!("{group}: {gate}") };
        lines.push(Line::new(Tone::Plain, format!("    {heading}")));
        lines.extend(waves.iter().take(MAX_WAVES).map(|(number, wave)| {
            Line::new(Tone::Plain, format!("      wave {number}  {}", names(&wave.nodes))).with_margin(verb(wave.work))
        }));
        let rest = waves.len().saturating_sub(MAX_WAVES);
        if rest > 0 {
            lines.push(Line::new(Tone::Plain, format!("      and {}", count(rest, "more wave"))));
        }
    }
    lines
}

fn stopped_lines(report: &Report) -> Vec<Line> {
    let stopped = report.resources.iter().filter(|resource| resource.is_stopped());
    let stopped: Vec<&str> = stopped.map(|resource| resource.id.as_str()).collect();
    if stopped.is_empty() {
        return Vec::new();
    }
    vec![
        Line::new(Tone::Changed, format!("= {}", names(&stopped))).with_margin("stopped"),
        Line::new(Tone::Plain, "    trueup starts a stopped guest only if its manifest says `power: running`"),
    ]
}

/// The guests that are behind or stopped, the waves of each rollout, and the hosts in maintenance.
pub(super) fn lines(report: &Report) -> Vec<Line> {
    let mut behind: IndexMap<&Behind, Vec<&str>> = IndexMap::new();
    for (resource, sources) in
        report.resources.iter().filter_map(|resource| Some((resource, resource.behind.as_ref()?)))
    {
        behind.entry(sources).or_default().push(resource.id.split_once('/').map_or(&resource.id, |(_, name)| name));
    }
    let behind = behind.into_iter().flat_map(|(Behind { built_from, declared, is_template }, guests)| {
        let (difference, hint) = if *is_template {
            (
                format!("built from {built_from}, which its clones get too, while its manifest says {declared}"),
                "a template is never rebuilt; declare a new one, with another name and vmid, and clone that",
            )
        } else {
            (
                format!("built from {built_from}, while new guests get {declared}"),
                "to rebuild, raise `lifecycle.generation`",
            )
        };
        [
            Line::new(Tone::Quiet, format!("= {}", names(&guests))).with_margin("behind"),
            Line::new(Tone::Plain, format!("    {difference}")),
            Line::new(Tone::Plain, format!("    {hint}")),
        ]
    });
    let guests = behind.chain(stopped_lines(report));
    guests.chain(report.rollouts.iter().flat_map(rollout_lines)).chain(maintenance_lines(report)).collect()
}
