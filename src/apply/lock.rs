//! One writer for each project on a machine.

use crate::config::HostConfig;
use crate::document::Problem;
use crate::mark::Fingerprint;
use std::collections::BTreeSet;
use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Both, because a service may have a `/tmp` of its own, and on some systems only root can write to `/run/lock`.
const SHARED_FOLDERS: [&str; 2] = ["/run/lock", "/tmp"];

/// Held until dropped, or until the process ends in any way.
#[derive(Default)]
pub struct WriterLock {
    files: Vec<Arc<LockedFile>>,
}

struct LockedFile {
    path: PathBuf,
    file: File,
}

impl WriterLock {
    /// Locks a file in the cache folder, and others for each server. The latter stop a writer with another
    /// configuration or user, and hold when the cache is wiped.
    ///
    /// Writers that hold an election share the files: etcd decides among them, and together they keep others out.
    pub fn take(config: &HostConfig, project: &str) -> Result<Self, Problem> {
        Self::default().retake(config, project)
    }

    /// The lock for another configuration. The files that both need are never let go.
    pub fn retake(&self, config: &HostConfig, project: &str) -> Result<Self, Problem> {
        let project_id = Fingerprint::of(project);
        let for_server = |endpoint: String| {
            let name = format!("trueup-{project_id}-{}.lock", Fingerprint::of(endpoint));
            SHARED_FOLDERS.map(|folder| Path::new(folder).join(&name))
        };
        let mut paths: BTreeSet<_> =
            config.providers.iter().flat_map(|provider| for_server(provider.client.endpoint())).collect();
        // If this fails, so does the lock in it.
        let _ = std::fs::create_dir_all(&config.cache_dir);
        paths.insert(config.cache_dir.join(format!("{project_id}.lock")));

        let (mut lock, mut unusable) = (Self::default(), None);
        for path in paths {
            // By identity, since two paths may lead to one file.
            if let Some(held) = self.files.iter().chain(&lock.files).find(|held| is_at(&held.file, &path)).cloned() {
                lock.files.push(held);
                continue;
            }
            match lock_file(&path, config.election.is_some()) {
                Ok(Some(file)) => lock.files.push(Arc::new(LockedFile { path, file })),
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

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|found| (found.dev(), found.ino()));
    identity(path.metadata()).is_some_and(|named| identity(file.metadata()) == Some(named))
}

fn lock_file(path: &Path, is_shared: bool) -> io::Result<Option<File>> {
    loop {
        let file = match File::create_new(path) {
            // Whatever the umask, other users must be able to open it, or they could not see that it is locked.
            Ok(file) => file.set_permissions(Permissions::from_mode(0o644)).map(|()| file)?,
            // Never opened for writing if it exists, since it may be anyone's.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => File::open(path)?,
            Err(error) => return Err(error),
        };
        match if is_shared { file.try_lock_shared() } else { file.try_lock() } {
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
            // The last holder may have removed the file between the open and the lock.
            Ok(()) if is_at(&file, path) => return Ok(Some(file)),
            Ok(()) => {}
        }
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Only the last of those who share it removes it. A file that stays behind does no harm.
        if self.file.try_lock().is_ok() && is_at(&self.file, &self.path) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
