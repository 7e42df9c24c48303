//! Opens a pull request that keeps the hand edits which a pass has left standing.

use super::{Findings, Site, tolerate_refusal};
use crate::base::mark::Fingerprint;
use crate::daemon::blocking;
use crate::engine::capture::{self, Patch};
use crate::git::forge::{Error, Proposal};
use crate::git::{Author, NewCommit};
use crate::plan::State;
use crate::report::{Report, review};
use chrono::{DateTime, Utc};
use git2::Oid;

const TITLE: &str = "Keep changes made outside Git";
const WITHDRAWN: &str = "Withdrawn, since the drift has changed or ended. If it comes back, it is proposed again.";

pub struct Proposals {
    author: Author,
    /// The revision and the report for which there is nothing left to do.
    settled: Option<(Oid, Report)>,
}

impl Proposals {
    pub fn new(author: Author) -> Self {
        Self { author, settled: None }
    }

    /// Each patch has a branch of its own, so that nobody's further commits on an open pull request are overwritten.
    pub async fn propose(&mut self, site: &mut Site, findings: &Findings<'_>) -> Result<(), Error> {
        let Findings { revisions, status, plan: Some(plan), .. } = findings else { return Ok(()) };
        let Some((commit, _)) = revisions.accepted else { return Ok(()) };
        let report = &status.report;
        // What cannot be seen may still have drifted.
        let is_blind = !report.outages.is_empty() || report.resources.iter().any(|found| found.state == State::Unknown);
        let is_settled = self.settled.as_ref().is_some_and(|(known, settled)| *known == commit && settled == report);
        if is_blind || is_settled || status.refused.is_some() {
            return Ok(());
        }
        let (mirror, config, folder) = (revisions.mirror.clone(), revisions.config.clone(), revisions.folder.clone());
        let (ids, edits) = (revisions.ids.clone(), capture::hand_edits(plan));
        let patch =
            blocking(move || mirror.read(commit, &folder, |tree| capture::capture(tree, &config, &ids, &edits)))
                .await?;
        let patch = patch.unwrap_or_default();
        let prefix = format!("{}-", site.topic("capture"));
        let changed: Vec<_> = patch.kept.iter().map(|kept| (&kept.resource, &kept.key, &kept.found)).collect();
        let branch = format!("{prefix}{}", Fingerprint::of(serde_json::json!(changed).to_string()));
        let open = site.forge.open_pulls(&site.branch).await?;
        let own = || open.iter().filter(|pull| !pull.is_fork && pull.branch.starts_with(&prefix));
        for outdated in own().filter(|pull| pull.branch != branch) {
            // The comment is what tells this from a person's refusal, even after a restart.
            let topic = site.topic("withdrawn");
            tolerate_refusal(site.forge.keep_comment(outdated.number, &topic, WITHDRAWN).await)?;
            tolerate_refusal(site.forge.close(outdated.number).await)?;
        }
        if !patch.files.is_empty() && own().all(|pull| pull.branch != branch) {
            let since = status.drift.iter().filter(|drift| drift.ended.is_none()).filter_map(|drift| drift.since).max();
            if !was_declined(site, &branch, since).await? {
                self.open(site, &branch, commit, &patch, findings).await?;
            }
        }
        self.settled = Some((commit, report.clone()));
        Ok(())
    }

    async fn open(
        &self,
        site: &mut Site,
        branch: &str,
        onto: Oid,
        patch: &Patch,
        findings: &Findings<'_>,
    ) -> Result<(), Error> {
        let (mirror, folder) = (findings.revisions.mirror.clone(), &findings.revisions.folder);
        let in_repository = |path: &str| format!("{folder}/{path}").trim_start_matches('/').to_owned();
        let files: Vec<_> = patch.files.iter().map(|file| (in_repository(&file.path), file.after.clone())).collect();
        let (author, name) = (self.author.clone(), branch.to_owned());
        let message = format!("{TITLE}\n");
        blocking(move || {
            mirror.push(&NewCommit {
                branch: &name,
                anew_from: Some(onto),
                files: &files,
                message: &message,
                author: &author,
            })
        })
        .await?;
        let body = review::proposal(patch, &findings.status.drift);
        site.forge.propose(&Proposal { branch, base: &site.branch, title: TITLE, body: &body }).await?;
        tracing::info!(branch, "pull request opened");
        Ok(())
    }
}

/// Whether a person closed this proposal while the drift stood.
async fn was_declined(site: &mut Site, branch: &str, since: Option<DateTime<Utc>>) -> Result<bool, Error> {
    let (recent, topic) = (site.forge.recent_pulls(&site.branch).await?, site.topic("withdrawn"));
    for pull in recent.iter().filter(|pull| !pull.is_fork && pull.branch == branch && pull.created_at >= since) {
        if !site.forge.has_comment(pull.number, &topic).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
