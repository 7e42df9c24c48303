//! Files that are locked with `flock`, which the kernel lets go of however the process ends.

use std::fs::{File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub struct LockedFile {
    path: PathBuf,
    file: File,
}

impl LockedFile {
    /// `None` if another process has it.
    pub fn lock(path: &Path, is_shared: bool) -> io::Result<Option<Self>> {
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
                Ok(()) => {}
            }
            // The last holder may have removed the file between the open and the lock.
            let locked = Self { path: path.to_owned(), file };
            if locked.is_at(path) {
                return Ok(Some(locked));
            }
        }
    }

    /// By identity, since two paths may lead to one file.
    pub fn is_at(&self, path: &Path) -> bool {
        let identity = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|found| (found.dev(), found.ino()));
        identity(path.metadata()).is_some_and(|named| identity(self.file.metadata()) == Some(named))
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Only the last of those who share it removes it. A file that stays behind does no harm.
        if self.file.try_lock().is_ok() && self.is_at(&self.path) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
