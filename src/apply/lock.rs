//! One writer for each project on a machine.

use crate::config::HostConfig;
use crate::document::Problem;
use crate::mark::Fingerprint;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Held until dropped, or until the process ends in any way.
pub struct WriterLock {
    files: Vec<(PathBuf, File)>,
}

impl WriterLock {
    /// Locks a file in the cache folder, and one in `/tmp` for each server. The latter stop a writer with another
    /// configuration or user, and hold when the cache is wiped.
    pub fn take(config: &HostConfig, project: &str) -> Result<Self, Problem> {
        let project_id = Fingerprint::of(project);
        let for_server = |endpoint: String| {
            Path::new("/tmp").join(format!("trueup-{project_id}-{}.lock", Fingerprint::of(endpoint)))
        };
        let mut paths: std::collections::BTreeSet<_> =
            config.providers.iter().map(|provider| for_server(provider.client.endpoint())).collect();
        // If this fails, so does the lock in it.
        let _ = std::fs::create_dir_all(&config.cache_dir);
        paths.insert(config.cache_dir.join(format!("{project_id}.lock")));

        let (mut lock, mut unusable) = (Self { files: Vec::new() }, None);
        for path in paths {
            match lock_file(&path) {
                Ok(Some(file)) => lock.files.push((path, file)),
                Ok(None) => {
                    return Err(Problem::new(format!(
                        "another trueup on this machine is writing for project `{project}`: it holds the lock {}",
                        path.display()
                    ))
                    .hint("wait for it or stop it; `plan` needs no lock"));
                }
                Err(error) => unusable = Some(format!("cannot lock {}: {error}", path.display())),
            }
        }
        match unusable {
            Some(why) if lock.files.is_empty() => {
                Err(Problem::new(why).hint("set `cacheDir` to a folder that this user can write"))
            }
            _ => Ok(lock),
        }
    }
}

fn lock_file(path: &Path) -> io::Result<Option<File>> {
    loop {
        // Never opened for writing if it exists, since in `/tmp` it may be anyone's.
        let file = match File::create_new(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => File::open(path)?,
            opened => opened?,
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
            // The last holder may have removed the file between the open and the lock.
            Ok(()) if path.metadata().map(|named| named.ino()).ok() == Some(file.metadata()?.ino()) => {
                return Ok(Some(file));
            }
            Ok(()) => {}
        }
    }
}

impl Drop for WriterLock {
    fn drop(&mut self) {
        for (path, file) in &self.files {
            if path.metadata().is_ok_and(|named| file.metadata().is_ok_and(|held| held.ino() == named.ino())) {
                // A file that stays behind does no harm.
                let _ = std::fs::remove_file(path);
            }
        }
    }
}
