//! `--only` and `--label`, for `plan` and `apply`.

use crate::base::document::{Problem, did_you_mean};
use crate::cli::registry::{MANIFESTS, OBJECTS};
use crate::manifest::{CLUSTER_LABEL, Loaded};
use crate::plan::{Plan, ResourceId, Selection};
use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet};
use std::collections::BTreeMap;

const CLUSTER: &str = "Cluster";

#[derive(Clone, Default, clap::Args)]
pub struct Selector {
    /// Only this kind or resource, as in DnsZone, Cluster/k3s or 'ProxmoxVM/web-*'. Repeat it to add more
    #[arg(long, value_name = "KIND[/NAME]", value_parser = pattern)]
    only: Vec<Glob>,
    /// Only manifests with this label. Repeat it to require more
    #[arg(long, short, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
}

fn pattern(text: &str) -> Result<Glob, String> {
    let (written, name) = text.trim().split_once('/').unwrap_or((text.trim(), "*"));
    let kinds = || {
        let known = MANIFESTS.iter().map(|kind| kind.name()).chain(OBJECTS.iter().map(|kind| kind.name()));
        known.chain([CLUSTER, "*"])
    };
    let kind = kinds().find(|kind| kind.eq_ignore_ascii_case(written)).ok_or_else(|| {
        let guess = did_you_mean(written, kinds()).unwrap_or_else(|| "write it as in ProxmoxVM/db".into());
        format!("`{written}` is not a kind; {guess}")
    })?;
    let glob = GlobBuilder::new(&format!("{kind}/{}", name.trim_end_matches('.'))).case_insensitive(true).build();
    glob.map_err(|error| error.kind().to_string())
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as in trueup/group=worker")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

/// A node answers to its cluster's name too.
fn names((id, labels): (&ResourceId, &BTreeMap<String, String>)) -> impl Iterator<Item = String> + use<> {
    labels.get(CLUSTER_LABEL).map(|cluster| format!("{CLUSTER}/{cluster}")).into_iter().chain([id.to_string()])
}

impl Selector {
    pub fn is_set(&self) -> bool {
        !self.only.is_empty() || !self.label.is_empty()
    }

    pub fn select(&self, loaded: &Loaded) -> Result<Option<Selection>, Problem> {
        if !self.is_set() {
            return Ok(None);
        }
        let patterns = GlobSet::new(&self.only).map_err(|error| Problem::new(error.to_string()).under("--only"))?;
        let chosen = loaded.labels().filter(|manifest| {
            self.label.iter().all(|(key, value)| manifest.1.get(key) == Some(value))
                && (self.only.is_empty() || names(*manifest).any(|name| patterns.is_match(name)))
        });
        let manifests = chosen.map(|(id, _)| id.to_string()).collect();
        // What has no manifest has no labels.
        Ok(Some(Selection { manifests, patterns: if self.label.is_empty() { patterns } else { GlobSet::empty() } }))
    }

    /// A misspelt selector must not read as "nothing to do".
    pub fn check(&self, loaded: &Loaded, plan: &Plan) -> Result<(), Problem> {
        if !self.is_set() || !plan.outages.is_empty() {
            return Ok(());
        }
        let planned = plan.entries.iter().flat_map(|entry| entry.owner.iter().chain([&entry.id])).cloned();
        let known: Vec<String> = loaded.labels().flat_map(names).chain(planned).collect();
        let matches = |matcher: GlobMatcher| known.iter().any(|name| matcher.is_match(name));
        if let Some(unmatched) = self.only.iter().find(|glob| !matches(glob.compile_matcher())) {
            let guess = did_you_mean(unmatched.glob(), known.iter().map(String::as_str));
            return Err(Problem::new(format!("`--only {unmatched}` matches nothing"))
                .hint(guess.unwrap_or_else(|| "write the name as a plan prints it".into())));
        }
        if !self.label.is_empty() && plan.entries.is_empty() {
            return Err(Problem::new("nothing has these labels").hint("`trueup render` shows each resource's labels"));
        }
        Ok(())
    }
}
