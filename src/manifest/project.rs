//! `kind: Project`, the root of a tree of manifests.

use super::guest::BackupSpec;
use super::profiles::Profiles;
use super::{Registry, cluster};
use crate::base::document::{Data, Diagnostic, Node, OneOrMany, Problem, Scalar, checked_text, closest, scalar};
use crate::base::encryption::Recipient;
use crate::base::value::Name;
use crate::plan::rollout::Window;
use crate::plan::{Desired, DriftPolicy, IdRange, Listed, Policy, Value, spellings};
use globset::{Glob, GlobBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::HashMap;
use std::fmt;

pub const KIND: &str = "Project";
const DEFAULT_MAX_DELETES: u32 = 25;

/// The root of a tree of manifests, in `trueup.yaml`. Its name is the owner in every ownership mark.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct ProjectSpec {
    #[serde(flatten)]
    _reach: Reach,
    /// Values for templates and expressions. Any other `vars` overrides them.
    #[serde(rename = "vars")]
    _vars: Option<serde_json::Map<String, serde_json::Value>>,
    /// The ids from which a Proxmox guest with no `vmid` gets a free one, as in `1000-1999`. It keeps that id.
    vmids: Option<IdRange>,
    /// Orphans that may be destroyed, exactly as the plan prints them, such as `ProxmoxVM/db` or `ProxmoxVM/db/disks/scsi1`. `Cluster/NAME` stands for all its orphaned nodes. Each entry acts once.
    #[serde(default)]
    destroy: Vec<OrphanName>,
    /// Orphans that trueup is to stop managing. It removes their marks, and leaves them on the servers.
    #[serde(default)]
    release: Vec<OrphanName>,
    /// Missing objects that may be made again, empty, exactly as the plan prints them. Each entry acts once.
    #[serde(default)]
    recreate: Vec<OrphanName>,
    /// A pass that would delete more than this many things holds all its deletions. Default: 25.
    max_deletes: Option<u32>,
    /// For changes made outside Git: `report` them, `correct` what disrupts no guest and report the rest (the default), or `enforce` all.
    drift: Option<DriftPolicy>,
    /// When steps that stop, restart, move or destroy something may start. Default: always.
    #[serde(default)]
    windows: OneOrMany<Window>,
    /// Proxmox hosts that are emptied of the project's guests. The guests return when the entry is removed.
    #[serde(default)]
    maintenance: OneOrMany<Name>,
    /// Observe and report, but change nothing.
    suspend: Option<bool>,
    /// The project's former name, and the backup that all its guests get.
    #[serde(default)]
    lifecycle: ProjectLifecycle,
}

/// The keys that are needed before any profile can be read.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Reach {
    /// Files and folders not to read, as patterns in the manner of `.gitignore`, without `!`.
    #[serde(default)]
    pub exclude: Vec<Pattern>,
    /// Further folders of the same repository, as in `../base`. They are read for profiles and the files that those name.
    #[serde(default)]
    pub include: OneOrMany<IncludedFolder>,
    /// The age public keys to which `trueup encrypt` encrypts: those of each host that applies the project, and of each person who may read its secrets.
    #[serde(default)]
    pub recipients: Vec<Recipient>,
}

const REACH_KEYS: [&str; 3] = ["exclude", "include", "recipients"];

pub fn with_only_reach(project: &Node) -> Node {
    let mut head = project.clone();
    if let Some(Node { data: Data::Map(entries), .. }) = head.get_mut("spec") {
        entries.retain(|entry| REACH_KEYS.contains(&entry.key.as_str()));
    }
    head
}

/// They would come too late to count.
pub fn reach_from_profiles(project: &Node, profiles: &Profiles) -> Vec<Diagnostic> {
    let entries = project.get("spec").map_or(&[][..], Node::entries).iter();
    let late = entries.filter(|entry| REACH_KEYS.contains(&&*entry.key) && profiles.holding(entry.node.span).is_some());
    late.map(|entry| {
        let problem = Problem::new(format!("`{}` cannot come from a profile", entry.key));
        Diagnostic::error(entry.node.span, problem.hint("write it in trueup.yaml"))
    })
    .collect()
}

checked_text! {
    /// From the project's folder, with any `..` at the front. A folder above the project would hold the project itself.
    IncludedFolder, "included-folder", "a folder beside the project", "write its path from the folder of trueup.yaml, as in `../base`",
    |text| {
        let mut steps: Vec<&str> = Vec::new();
        for step in text.split(['/', '\\']).filter(|step| !["", "."].contains(step)) {
            match steps.last() {
                Some(last) if step == ".." && *last != ".." => _ = steps.pop(),
                _ => steps.push(step),
            }
        }
        let leads_down = steps.last().is_some_and(|last| *last != "..");
        (leads_down && !text.starts_with('/') && !steps.contains(&".git")).then(|| steps.join("/"))
    };
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ProjectLifecycle {
    /// The project's former name. What it owned is kept and marked anew.
    #[serde(default)]
    renamed_from: OneOrMany<Name>,
    /// A backup that must succeed before a guest or one of its disks is destroyed, and before a guest is rebuilt.
    backup: Option<BackupSpec>,
}

impl ProjectSpec {
    pub fn desired(
        &self,
        registry: &Registry,
        name: String,
        node: &Node,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Desired {
        let mut listed = |key: &str, names: &[OrphanName]| {
            let mut listed = Vec::new();
            for (index, name) in names.iter().enumerate() {
                let span = node.locate(&format!("/spec/{key}/{index}"));
                match name.normal_form(registry) {
                    Ok(name) if key != "destroy" && name.split('/').next() == Some(cluster::KIND) => {
                        let problem =
                            Problem::new(format!("only `destroy` takes a whole cluster, and `{key}` does not"));
                        diagnostics
                            .push(Diagnostic::error(span, problem.hint("list its nodes as the plan prints them")));
                    }
                    Ok(name) => listed.push(Listed { name, span }),
                    Err(problem) => diagnostics.push(Diagnostic::error(span, problem)),
                }
            }
            listed
        };
        let host = |(index, name): (usize, &Name)| Listed {
            name: name.to_string(),
            span: node.locate(&format!("/spec/maintenance/{index}")),
        };
        let policy = Policy {
            destroy: listed("destroy", &self.destroy),
            release: listed("release", &self.release),
            recreate: listed("recreate", &self.recreate),
            max_deletes: self.max_deletes.unwrap_or(DEFAULT_MAX_DELETES) as usize,
            drift: self.drift.unwrap_or_default(),
            windows: self.windows.0.clone(),
            suspend: self.suspend.unwrap_or(false),
            ids: self.vmids,
            maintenance: self.maintenance.0.iter().enumerate().map(host).collect(),
            backup: self.lifecycle.backup.as_ref().map(|backup| backup.target().to_owned()),
        };
        Desired::new(name, self.lifecycle.renamed_from.0.iter().map(Name::to_string).collect(), policy)
    }
}

/// Refuses entries under `destroy` and `release` that name something still declared, or stand in both lists.
pub fn check_listed(registry: &Registry, desired: &Desired) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    let mut listed: HashMap<&str, &Listed> =
        desired.policy.destroy.iter().map(|entry| (entry.name.as_str(), entry)).collect();
    for entry in &desired.policy.release {
        if let Some(first) = listed.insert(&entry.name, entry) {
            let problem = Problem::new(format!("`{}` is listed twice", entry.name))
                .hint("keep it under `destroy` or under `release`");
            diagnostics.push(Diagnostic::error(entry.span, problem).first_at(first.span));
        }
    }
    if listed.is_empty() {
        return diagnostics;
    }
    for resource in desired.resources() {
        let is_part = |key: &str| registry.object(resource.id.kind).is_some_and(|kind| kind.is_part(key));
        let parts = resource.fields.iter().filter(|field| field.value != Value::Absent && is_part(&field.key));
        let id = resource.id.to_string();
        let names = parts
            .map(|field| Some(&*field.key))
            .chain([None])
            .flat_map(|part| spellings(&id, &resource.address.key, part));
        let former = resource.rules.renamed_from.iter().cloned();
        for entry in
            names.chain(former).chain([resource.owner.to_string()]).filter_map(|name| listed.remove(name.as_str()))
        {
            let problem = Problem::new(format!("`{}` is still declared", entry.name))
                .hint("only orphans can be destroyed or released; remove its manifest, or this entry");
            diagnostics.push(Diagnostic { first: resource.origin, ..Diagnostic::error(entry.span, problem) });
        }
    }
    diagnostics
}

/// What stands under `destroy`, `release` and `recreate`.
struct OrphanName(String);

impl Scalar for OrphanName {
    const FORMAT: &'static str = "orphan";

    fn parse(text: &str) -> Result<Self, Problem> {
        Ok(Self(text.to_owned()))
    }
}

impl OrphanName {
    /// As a plan prints it.
    fn normal_form(&self, registry: &Registry) -> Result<String, Problem> {
        let text = &self.0;
        let invalid = |hint: String| Problem::new(format!("`{text}` is not the name of an object")).hint(hint);
        let usage = || invalid("write it as the plan prints it, such as `ProxmoxVM/db`".into());
        let (written, rest) = text.trim().split_once('/').filter(|(_, rest)| !rest.is_empty()).ok_or_else(usage)?;
        let objects = registry.objects.iter().map(|kind| kind.name());
        let kinds = objects.chain(registry.manifests.iter().map(|kind| kind.name())).chain([cluster::KIND]);
        let kind = closest(written, kinds).ok_or_else(usage)?;
        if !kind.eq_ignore_ascii_case(written) {
            return Err(invalid(format!("did you mean `{kind}/{rest}`?")));
        }
        // A record's name may hold a wildcard, and ends in its type.
        let holds_data = registry.object(kind).is_none_or(|known| known.holds_data());
        if holds_data && rest.contains(['*', '?', '[', '{']) {
            return Err(invalid("patterns are not accepted; list each one by name".into()));
        }
        let (name, tail) = rest.split_at(rest.find(['@', '/', '+']).unwrap_or(rest.len()));
        Ok(format!("{kind}/{}{tail}", Name::parse(name).map_or(name.to_owned(), |name| name.to_string())))
    }
}

impl fmt::Display for OrphanName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Pattern(pub Glob);

impl Scalar for Pattern {
    const FORMAT: &'static str = "path-pattern";

    fn parse(text: &str) -> Result<Self, Problem> {
        let invalid = |why: String| {
            Problem::new(format!("`{text}` is not a pattern: {why}"))
                .hint("write it as in `ansible/` or `charts/**/*.yaml`")
        };
        if text.starts_with('!') {
            return Err(invalid("`!` is not supported".into()));
        }
        let pattern = text.trim().trim_end_matches('/');
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        let pattern = format!("{anywhere}{}", pattern.trim_start_matches("./").trim_start_matches('/'));
        GlobBuilder::new(&pattern)
            .literal_separator(true)
            .build()
            .map(Self)
            .map_err(|error| invalid(error.kind().to_string()))
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(OrphanName, Pattern);
