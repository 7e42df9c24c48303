//! Keeps the copy from growing beyond what its refs need. Each fetch leaves a pack and each commit loose objects.

use git2::Repository;
use std::path::{Path, PathBuf};

const MAX_FILES: usize = 256;
/// The copy may grow to twice its size after the last compaction, and by this much.
const SLACK_BYTES: u64 = 8 << 20;
const SIZE_FILE: &str = "trueup-compacted-bytes";

/// Packs, loose objects and the remains of interrupted fetches, each with its size.
fn object_files(repository: &Repository) -> Vec<(PathBuf, u64)> {
    let entries = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = entries(&repository.path().join("objects")).flat_map(|path| entries(&path).chain([path]));
    paths
        .filter_map(|path| path.metadata().ok().filter(|found| found.is_file()).map(|file| (path, file.len())))
        .collect()
}

pub fn compact_if_due(repository: &Repository) -> Result<(), git2::Error> {
    let (files, size_file) = (object_files(repository), repository.path().join(SIZE_FILE));
    let size = |files: &[(PathBuf, u64)]| files.iter().map(|(_, bytes)| bytes).sum::<u64>();
    let compacted = std::fs::read_to_string(&size_file).ok().and_then(|text| text.parse::<u64>().ok());
    let is_too_large =
        compacted.is_some_and(|bytes| size(&files) > bytes.saturating_mul(2).saturating_add(SLACK_BYTES));
    if files.len() > MAX_FILES || is_too_large {
        // The new pack is whole before anything goes, so a crash here loses nothing.
        let pack = pack_what_is_reachable(repository)?;
        let is_new = |path: &Path| path.file_stem().is_some_and(|stem| *stem == *pack);
        for (path, _) in files.iter().filter(|(path, _)| !is_new(path)) {
            // What cannot be removed is tried again next time.
            let _ = std::fs::remove_file(path);
        }
        tracing::debug!(files = files.len(), "compacted the cached copy of the repository");
    } else if compacted.is_some() {
        return Ok(());
    }
    // Without it, only the number of files is watched.
    let _ = std::fs::write(size_file, size(&object_files(repository)).to_string());
    Ok(())
}

/// Gives the pack's file name, without the extension.
fn pack_what_is_reachable(repository: &Repository) -> Result<String, git2::Error> {
    let (mut builder, mut commits) = (repository.packbuilder()?, repository.revwalk()?);
    commits.push_glob("refs/*")?;
    builder.insert_walk(&mut commits)?;
    builder.write(&repository.path().join("objects/pack"), 0)?;
    Ok(format!("pack-{}", builder.name()?.unwrap_or_default()))
}
