//! Keeps the copy from growing beyond what its refs need. Each fetch leaves a pack and each commit loose objects.
//!
//! Packing everything takes as long as the history is. So most compactions only add a pack of what has come since the
//! last one, and leave the earlier packs alone.

use git2::{Oid, Repository};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 256;
/// With this many packs from earlier compactions, the next one packs everything.
const MAX_PACKS: usize = 32;
/// The copy may grow to twice its size after everything was last packed, and by this much.
const SLACK_BYTES: u64 = 8 << 20;
const NOTE_FILE: &str = "trueup-compaction.json";

/// What earlier compactions have left.
#[derive(Default, Serialize, Deserialize)]
struct Note {
    /// The size of the copy when everything was last packed.
    bytes: u64,
    /// These hold all that `commits` lead to.
    packs: Vec<String>,
    commits: Vec<String>,
}

/// Packs, loose objects and the remains of interrupted fetches, each with its size.
fn object_files(repository: &Repository) -> Vec<(PathBuf, u64)> {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = entries(&repository.path().join("objects")).flat_map(|path| entries(&path).chain([path]));
    paths
        .filter_map(|path| path.metadata().ok().filter(|found| found.is_file()).map(|file| (path, file.len())))
        .collect()
}

fn size_of(files: &[(PathBuf, u64)]) -> u64 {
    files.iter().map(|(_, bytes)| bytes).sum()
}

pub fn compact_if_due(repository: &Repository) -> Result<(), git2::Error> {
    let (files, note_file) = (object_files(repository), repository.path().join(NOTE_FILE));
    let stored = std::fs::read(&note_file).ok().and_then(|json| serde_json::from_slice::<Note>(&json).ok());
    let is_too_large =
        stored.as_ref().is_some_and(|note| size_of(&files) > note.bytes.saturating_mul(2).saturating_add(SLACK_BYTES));
    let note = match stored {
        Some(note) if files.len() > MAX_FILES && !is_too_large && note.packs.len() < MAX_PACKS => {
            compact(repository, &files, note)?
        }
        _ if files.len() > MAX_FILES || is_too_large => {
            let note = compact(repository, &files, Note::default())?;
            Note { bytes: size_of(&object_files(repository)), ..note }
        }
        Some(_) => return Ok(()),
        None => Note { bytes: size_of(&files), ..Note::default() },
    };
    // Without it, only the number of files is watched.
    let _ = std::fs::write(note_file, serde_json::json!(note).to_string());
    Ok(())
}

/// Packs what the refs need and the note's packs lack, and removes every other file.
fn compact(repository: &Repository, files: &[(PathBuf, u64)], mut note: Note) -> Result<Note, git2::Error> {
    // If this breaks off, the old note could name packs that are gone.
    let _ = std::fs::remove_file(repository.path().join(NOTE_FILE));
    let (mut builder, mut walk) = (repository.packbuilder()?, repository.revwalk()?);
    for commit in std::mem::take(&mut note.commits) {
        walk.hide(commit.parse::<Oid>()?)?;
    }
    for commit in repository.references()?.flatten().filter_map(|reference| reference.target()) {
        walk.push(commit)?;
        note.commits.push(commit.to_string());
    }
    builder.insert_walk(&mut walk)?;
    // The new pack is whole before anything goes, so a crash here loses nothing.
    builder.write(&repository.path().join("objects/pack"), 0)?;
    note.packs.push(format!("pack-{}", builder.name()?.unwrap_or_default()));

    let is_kept = |path: &Path| path.file_stem().is_some_and(|stem| note.packs.iter().any(|pack| *stem == **pack));
    for (path, _) in files.iter().filter(|(path, _)| !is_kept(path)) {
        // What cannot be removed is tried again next time.
        let _ = std::fs::remove_file(path);
    }
    tracing::debug!(files = files.len(), "compacted the cached copy of the repository");
    Ok(note)
}

#[cfg(test)]
mod tests {
    use super::*;
    use git2::Signature;

    #[test]
    fn later_compactions_leave_earlier_packs_alone_and_lose_no_object() {
        let folder = tempfile::tempdir().unwrap();
        Repository::init_bare(folder.path()).unwrap();
        let open = || Repository::open_bare(folder.path()).unwrap();
        let author = Signature::now("test", "test@example.test").unwrap();
        for number in 0..200 {
            let repository = open();
            let mut files = repository.treebuilder(None).unwrap();
            files.insert("status", repository.blob(number.to_string().as_bytes()).unwrap(), 0o100644).unwrap();
            let tree = repository.find_tree(files.write().unwrap()).unwrap();
            let parent = repository.revparse_single("refs/heads/status").and_then(|head| head.peel_to_commit()).ok();
            let parents: Vec<_> = parent.iter().collect();
            repository.commit(Some("refs/heads/status"), &author, &author, "Status", &tree, &parents).unwrap();
            compact_if_due(&repository).unwrap();
        }
        let repository = open();
        let is_pack = |(path, _): &&(PathBuf, u64)| path.extension().is_some_and(|extension| extension == "pack");
        assert_eq!(object_files(&repository).iter().filter(is_pack).count(), 2);
        for back in 0..200 {
            let file = repository.revparse_single(&format!("refs/heads/status~{back}:status")).unwrap();
            assert_eq!(file.as_blob().unwrap().content(), (199 - back).to_string().as_bytes());
        }
    }
}
