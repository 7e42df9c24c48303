//! Rollouts and nodes in reports.

use super::Report;
use super::text::{Line, Tone};
use crate::base::words::count;
use crate::plan::rollout::{Behind, Member, NodePhase, Rollout, RolloutState, Wave, Work};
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

fn rollout_lines(rollout: &Rollout) -> Vec<Line> {
    let (tone, tag) = match rollout.state {
        RolloutState::Pending => (Tone::Changed, "rollout"),
        RolloutState::Progressing => (Tone::Changed, "rollout, under way"),
        RolloutState::Waiting => (Tone::Changed, "rollout, waiting"),
        RolloutState::Halted => (Tone::Trouble, "rollout, halted"),
    };
    let mut lines = vec![
        Line::new(tone, format!("> Cluster/{}", rollout.cluster)).with_margin(tag),
        Line::new(Tone::Plain, format!("    {}", rollout.message)),
    ];
    let numbered: Vec<(usize, &Wave)> = (1..).zip(&rollout.waves).collect();
    for waves in numbered.chunk_by(|(_, one), (_, other)| one.group == other.group) {
        lines.push(Line::new(Tone::Plain, format!("    {}: {}", waves[0].1.group, waves[0].1.gate)));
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

/// The guests that are behind, and the waves of each rollout.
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
    behind.chain(report.rollouts.iter().flat_map(rollout_lines)).collect()
}
