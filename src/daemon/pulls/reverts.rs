//! Opens a pull request that reverts a commit whose change was rolled back, so that Git and the servers agree again.

use super::{Findings, Site};
use crate::base::words::short;
use crate::daemon::blocking;
use crate::daemon::revisions::Revisions;
use crate::git::forge::{Error, Proposal};
use crate::git::{Author, Revert};
use crate::manifest::Loader;
use crate::plan::Trust;
use crate::plan::rollout::{Rollback, Rollout, attempt};
use crate::report::review;
use git2::Oid;
use std::collections::HashSet;

/// How far back the commit is looked for. Each one is loaded.
const MOST_COMMITS: usize = 50;

pub struct Reverts {
    author: Author,
    /// Each revision and cluster for which there is nothing left to do.
    settled: HashSet<(Oid, String)>,
}

impl Reverts {
    pub fn new(author: Author) -> Self {
        Self { author, settled: HashSet::new() }
    }

    pub async fn propose(&mut self, site: &mut Site, findings: &Findings<'_>) -> Result<(), Error> {
        let Some((head, _)) = findings.revisions.accepted else { return Ok(()) };
        self.settled.retain(|(revision, _)| *revision == head);
        for rollout in findings.status.report.rollouts.iter().filter(|rollout| rollout.state.has_failed()) {
            let Some(rollback) = &rollout.rollback else { continue };
            if findings.status.refused.is_none() && !self.settled.contains(&(head, rollout.cluster.clone())) {
                self.propose_for(site, findings.revisions, head, rollout, rollback).await?;
                self.settled.insert((head, rollout.cluster.clone()));
            }
        }
        Ok(())
    }

    async fn propose_for(
        &self,
        site: &mut Site,
        revisions: &Revisions,
        head: Oid,
        rollout: &Rollout,
        rollback: &Rollback,
    ) -> Result<(), Error> {
        let Some(commit) = find_cause(revisions, head, rollback).await else {
            tracing::warn!(
                cluster = rollout.cluster,
                "no revert is proposed, since no recent commit has made the change"
            );
            return Ok(());
        };
        let id = commit.to_string();
        let branch = format!("{}-{}", site.topic("revert"), short(&id));
        // One that a person has closed is not opened again.
        let known = [site.forge.open_pulls(&site.branch).await?, site.forge.recent_pulls(&site.branch).await?];
        if known.iter().flatten().any(|pull| !pull.is_fork && pull.branch == branch) {
            return Ok(());
        }
        let title = format!("Revert \"{}\"", revisions.mirror.subject(commit).unwrap_or_default());
        let message = format!("{title}\n\nThis reverts commit {id}.\n");
        let (mirror, author, name) = (revisions.mirror.clone(), self.author.clone(), branch.clone());
        let push = move || {
            mirror.push_revert(&Revert { commit, onto: head, branch: &name, message: &message, author: &author })
        };
        if !blocking(push).await? {
            tracing::warn!(revision = id, "no revert is proposed, since later commits have changed the same lines");
            return Ok(());
        }
        let body = review::revert(&id, rollout, rollback);
        site.forge.propose(&Proposal { branch: &branch, base: &site.branch, title: &title, body: &body }).await?;
        tracing::info!(branch, "pull request opened");
        Ok(())
    }
}

/// The commit since which the manifests have asked the failed node for what it has failed on.
async fn find_cause(revisions: &Revisions, head: Oid, rollback: &Rollback) -> Option<Oid> {
    let (mirror, config, folder) = (revisions.mirror.clone(), revisions.config.clone(), revisions.folder.clone());
    let (ids, rollback) = (revisions.ids.clone(), rollback.clone());
    blocking(move || {
        let (mut failed_on, mut oldest_with_it) = (None, None);
        for commit in mirror.lineage(head, MOST_COMMITS) {
            let loader = Loader { ids: Some(&ids), ..config.loader(Trust::Untrusted) };
            // A commit that is not valid was never enforced.
            let Ok(loaded) = mirror.read(commit, &folder, |tree| loader.load(tree)).ok()? else { continue };
            // Reverting the commit that has added the node would not take a change back.
            let asked = attempt(loaded.desired.named(&rollback.failed)?, &rollback.keys);
            if *failed_on.get_or_insert_with(|| asked.clone()) != asked {
                return oldest_with_it;
            }
            oldest_with_it = Some(commit);
        }
        None
    })
    .await
}
