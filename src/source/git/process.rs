//! What libgit2 keeps for the whole process: timeouts and certificate authorities.

use crate::config::GitConfig;
use crate::document::Problem;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(super) fn timeout(config: Option<&GitConfig>) -> Duration {
    config.and_then(|config| config.timeout).map_or(Duration::from_secs(30), |timeout| timeout.0)
}

/// Held for each fetch and push. It keeps them apart from a change of the settings, and keeps one that was abandoned
/// from meeting the next in the same copy.
pub(super) fn exclusive() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts libgit2, and gives it the settings.
///
/// # Safety
/// No other thread may be running, since starting it sets environment variables.
pub unsafe fn configure_process(config: Option<&GitConfig>, folder: &Path) -> Result<(), Problem> {
    reconfigure_process(config, folder)
}

/// After [`configure_process`]. An authority can be added, but libgit2 cannot forget one.
pub fn reconfigure_process(config: Option<&GitConfig>, folder: &Path) -> Result<(), Problem> {
    let timeout = i32::try_from(timeout(config).as_millis()).unwrap_or(i32::MAX).max(1);
    let _exclusive = exclusive();
    if let Some(path) = config.and_then(|config| config.ca_file.as_ref()).map(|path| folder.join(path)) {
        // SAFETY: only connections read these settings, and the lock keeps them out.
        unsafe { git2::opts::set_ssl_cert_file(&path) }.map_err(|_| {
            Problem::new(format!("cannot read certificates from {}", path.display()))
                .hint("`source.caFile` names a PEM file")
        })?;
    }
    // SAFETY: as above.
    let set = unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(timeout)
            .and_then(|()| git2::opts::set_server_timeout_in_milliseconds(timeout))
    };
    set.map_err(|error| Problem::new(error.message()))
}
