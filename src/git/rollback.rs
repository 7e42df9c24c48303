//! Refuses a signed commit that is older than one that was accepted. A signature does not expire when the branch moves
//! on, so whoever can force-push could otherwise bring back any state that was ever signed.
//!
//! The newest accepted commit is noted in a file beside the cached copy, and on the status branch for a wiped cache and
//! for standbys. More people may write to that branch than may sign. So its note counts only if the commit in it has an
//! allowed signature, and can then only hold a head back, never let one in. A new signed commit always ends the hold.

use super::signature::{Signed, Signers};
use super::{Error, Mirror};
use crate::base::document::Problem;
use crate::config::{GitConfig, HostConfig};
use crate::manifest::tree::Tree;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use git2::Oid;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// Dates decide, but for commits of the same second and clocks that were wrong. Those lie close to the head.
const MAX_ANCESTORS: usize = 1000;

/// A signed commit, as far as its age goes.
struct Dated {
    /// Of what the signature covers. The commit's id would not do: it changes when the signature is wrapped anew.
    digest: String,
    /// The committer's, in seconds since 1970.
    time: i64,
}

impl Dated {
    fn of(signed: &Signed) -> Self {
        let text = String::from_utf8_lossy(&signed.payload);
        let committer = text.lines().find(|line| line.starts_with("committer "));
        let time = committer.and_then(|line| line.rsplit(' ').nth(1)?.parse().ok());
        Self { digest: hex::encode(Sha256::digest(&signed.payload)), time: time.unwrap_or_default() }
    }
}

/// The note on the newest commit that was accepted.
#[derive(Clone, Serialize, Deserialize)]
struct Newest {
    branch: String,
    /// For messages only, since the signature does not cover it.
    revision: String,
    /// These two are in base64.
    signature: String,
    payload: String,
    /// Commits from before this are old. It never goes back, and a commit that is dated ahead does not push it past now.
    time: i64,
    /// The digests and times of commits that are known to be old, although their dates do not show it.
    superseded: BTreeMap<String, i64>,
}

impl Newest {
    fn new(branch: &str, revision: Oid, signed: &Signed, now: i64) -> Self {
        Self {
            branch: branch.to_owned(),
            revision: revision.to_string(),
            signature: STANDARD.encode(&signed.signature),
            payload: STANDARD.encode(&signed.payload),
            time: Dated::of(signed).time.min(now),
            superseded: BTreeMap::new(),
        }
    }

    fn signed(&self) -> Signed {
        let decode = |text: &str| STANDARD.decode(text).unwrap_or_default();
        Signed { signature: decode(&self.signature), payload: decode(&self.payload) }
    }

    fn is(&self, commit: &Dated) -> bool {
        Dated::of(&self.signed()).digest == commit.digest
    }

    fn outdates(&self, commit: &Dated) -> bool {
        !self.is(commit) && (commit.time < self.time || self.superseded.contains_key(&commit.digest))
    }

    /// Whatever was old to the earlier note stays so.
    fn supersede(&mut self, earlier: Option<Self>, ancestors: Vec<Dated>) {
        if let Some(earlier) = earlier {
            let commit = Dated::of(&earlier.signed());
            self.time = self.time.max(earlier.time);
            self.superseded.insert(commit.digest, commit.time);
            self.superseded.extend(earlier.superseded);
        }
        self.superseded.extend(ancestors.into_iter().map(|commit| (commit.digest, commit.time)));
        self.superseded.retain(|_, time| *time >= self.time);
    }
}

pub struct RollbackGuard {
    signers: Arc<Signers>,
    branch: String,
    status_branch: String,
    project: String,
    /// Outlasts a cache that is wiped while the daemon runs.
    newest: Mutex<Option<Newest>>,
}

impl RollbackGuard {
    pub fn new(config: &HostConfig, source: &GitConfig, signers: Arc<Signers>) -> Self {
        Self {
            signers,
            branch: source.branch().to_owned(),
            status_branch: config.status.branch.clone(),
            project: config.project.as_ref().map(ToString::to_string).unwrap_or_default(),
            newest: Mutex::default(),
        }
    }

    /// For a head that is validly signed and about to be accepted. Unless it is refused, it is the newest from now on.
    pub fn admit(&self, mirror: &Mirror, head: Oid) -> Result<Result<(), Problem>, Error> {
        let Some(signed) = mirror.signature(head)? else { return Ok(Err(Problem::new("the commit is not signed"))) };
        let now = chrono::Utc::now().timestamp();
        let commit = Dated::of(&signed);
        let mut remembered = self.newest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut newest = remembered.clone().or_else(|| read_note(mirror));
        if newest.is_none() {
            newest = self.note_on_accepted(mirror, now)?;
        }
        if let Some(mut published) = self.newer_published_note(mirror, newest.as_ref(), now)? {
            published.supersede(newest, Vec::new());
            newest = Some(published);
        }

        let mut verdict = Ok(());
        if !newest.as_ref().is_some_and(|newest| newest.is(&commit)) {
            let ancestors = signed_ancestors(mirror, head)?;
            match &newest {
                Some(known) if known.outdates(&commit) && !ancestors.iter().any(|ancestor| known.is(ancestor)) => {
                    verdict = Err(too_old(known));
                }
                _ => {
                    let mut next = Newest::new(&self.branch, head, &signed, now);
                    next.supersede(newest, ancestors);
                    newest = Some(next);
                }
            }
        }
        if let Some(newest) = &newest {
            write_note(&note_path(mirror), newest);
        }
        *remembered = newest;
        Ok(verdict)
    }

    /// With no note, as when `signers` is new, what the cache says was accepted is the best that is known.
    fn note_on_accepted(&self, mirror: &Mirror, now: i64) -> Result<Option<Newest>, Error> {
        let Some(accepted) = mirror.accepted() else { return Ok(None) };
        let Some(signed) = mirror.signature(accepted)? else { return Ok(None) };
        let mut note = Newest::new(&self.branch, accepted, &signed, now);
        if self.signers.verify(Some(signed)).is_err() {
            return Ok(None);
        }
        note.supersede(None, signed_ancestors(mirror, accepted)?);
        Ok(Some(note))
    }

    fn newer_published_note(&self, mirror: &Mirror, own: Option<&Newest>, now: i64) -> Result<Option<Newest>, Error> {
        let Some(status) = mirror.head(&self.status_branch) else { return Ok(None) };
        let text = mirror.read(status, "", |tree| tree.read(&published_name(&self.project)).unwrap_or_default())?;
        let Ok(mut note) = serde_json::from_slice::<Newest>(&text) else { return Ok(None) };
        let signed = note.signed();
        let commit = Dated::of(&signed);
        let is_news = own.is_none_or(|own| !own.is(&commit) && !own.outdates(&commit));
        let is_well_formed = note.revision.parse::<Oid>().is_ok() && note.superseded.len() <= 2 * MAX_ANCESTORS;
        if note.branch != self.branch || !is_news || !is_well_formed || self.signers.verify(Some(signed)).is_err() {
            return Ok(None);
        }
        note.time = note.time.min(commit.time).min(now);
        Ok(Some(note))
    }
}

fn too_old(newest: &Newest) -> Problem {
    let revision = newest.revision.get(..8).unwrap_or(&newest.revision);
    Problem::new(format!("the commit is signed, but is older than {revision}, which was accepted before"))
        .hint("to go back to it, push a new signed commit on top, as with `git commit -S --allow-empty`")
}

fn signed_ancestors(mirror: &Mirror, commit: Oid) -> Result<Vec<Dated>, Error> {
    mirror.mending(|repository| {
        let mut walk = repository.revwalk()?;
        walk.push(commit)?;
        let mut found = Vec::new();
        for ancestor in walk.skip(1).take(MAX_ANCESTORS) {
            found.extend(Signed::extract(repository, ancestor?)?.as_ref().map(Dated::of));
        }
        Ok(found)
    })
}

/// Beside the copy, since that is wiped when it is damaged.
fn note_path(mirror: &Mirror) -> PathBuf {
    mirror.path.with_extension("signed.json")
}

fn published_name(project: &str) -> String {
    format!("{project}.signed.json")
}

fn read_note(mirror: &Mirror) -> Option<Newest> {
    serde_json::from_slice(&std::fs::read(note_path(mirror)).ok()?).ok()
}

fn note_text(note: &Newest) -> String {
    format!("{:#}\n", serde_json::json!(note))
}

/// A failure holds nothing up: the note is still in memory, and is written again on the next pass.
fn write_note(path: &Path, note: &Newest) {
    let text = note_text(note);
    if std::fs::read_to_string(path).is_ok_and(|stored| stored == text) {
        return;
    }
    let write = || -> std::io::Result<()> {
        let draft = path.with_extension("draft");
        let mut file = std::fs::File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        std::fs::rename(draft, path)
    };
    if let Err(error) = write() {
        tracing::warn!("cannot note the newest signed commit in {}: {error}", path.display());
    }
}

/// The path and content of the note for the status branch, if there is one on the `enforced` revision.
pub fn note_to_publish(mirror: &Mirror, project: &str, enforced: Option<&str>) -> Option<(String, String)> {
    let note = read_note(mirror).filter(|note| Some(note.revision.as_str()) == enforced)?;
    Some((published_name(project), note_text(&note)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1000;

    fn commit(name: &str, time: i64) -> Signed {
        let payload = format!("tree 0\nauthor A <a@lab.test> 5 +0000\ncommitter A <a@lab.test> {time} +0200\n\n{name}");
        Signed { signature: Vec::new(), payload: payload.into() }
    }

    fn accept(signed: &Signed, earlier: Option<Newest>, ancestors: &[&Signed]) -> Newest {
        let mut note = Newest::new("main", "0".repeat(40).parse().unwrap(), signed, NOW);
        note.supersede(earlier, ancestors.iter().map(|signed| Dated::of(signed)).collect());
        note
    }

    #[test]
    fn within_one_second_only_what_was_superseded_is_old() {
        let [parent, amended, head, sibling] = ["parent", "amended", "head", "sibling"].map(|name| commit(name, 500));
        let note = accept(&head, Some(accept(&amended, None, &[])), &[&parent]);
        let verdicts = [&parent, &amended, &commit("earlier", 499), &head, &sibling]
            .map(|signed| note.outdates(&Dated::of(signed)));
        assert_eq!(verdicts, [true, true, true, false, false]);
    }

    #[test]
    fn a_wrong_clock_neither_locks_new_commits_out_nor_lets_old_ones_in() {
        let ahead = commit("ahead", 9000);
        let note = accept(&ahead, None, &[]);
        assert!(!note.outdates(&Dated::of(&commit("new", NOW + 1))));

        let note = accept(&commit("behind", 10), Some(note), &[&ahead]);
        assert!(note.outdates(&Dated::of(&ahead)));
        assert!(note.outdates(&Dated::of(&commit("old", 500))));
    }
}
