//! What libgit2 keeps for the whole process: timeouts and certificate authorities.

use crate::base::document::Problem;
use crate::config::GitConfig;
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
    apply_settings(config, folder)?;
    // SAFETY: libgit2 has just been started, and the caller vouches that this is the only thread.
    unsafe { super::key_type::prepare() };
    Ok(())
}

/// After [`configure_process`]. Authorities that are no longer configured are no longer trusted.
pub fn reconfigure_process(config: Option<&GitConfig>, folder: &Path) -> Result<(), Problem> {
    let _exclusive = exclusive();
    // A file that cannot be read must fail before the old authorities are gone.
    apply_settings(config, folder)?;
    forget_authorities();
    apply_settings(config, folder)
}

/// Leaves only the system's. libgit2 has a call to add an authority but none to remove one, so its OpenSSL context is
/// given a new store. The caller holds [`exclusive`].
#[cfg(not(target_vendor = "apple"))]
fn forget_authorities() {
    use std::ffi::{c_int, c_void};
    unsafe extern "C" {
        static mut git__ssl_ctx: *mut c_void;
        fn X509_STORE_new() -> *mut c_void;
        fn SSL_CTX_set_cert_store(context: *mut c_void, store: *mut c_void);
        fn SSL_CTX_set_default_verify_paths(context: *mut c_void) -> c_int;
    }
    // SAFETY: libgit2 is built into this binary and uses this OpenSSL, and it made the context when it started. Only connections
    // use it, and the lock keeps them out. The context frees the old store and owns the new one.
    unsafe {
        let context = git__ssl_ctx;
        let store = X509_STORE_new();
        if !context.is_null() && !store.is_null() {
            SSL_CTX_set_cert_store(context, store);
            SSL_CTX_set_default_verify_paths(context);
        }
    }
}

/// There libgit2 uses the system's TLS, to which it adds no authority.
#[cfg(target_vendor = "apple")]
fn forget_authorities() {}

/// The caller holds [`exclusive`], or is the only thread.
fn apply_settings(config: Option<&GitConfig>, folder: &Path) -> Result<(), Problem> {
    let timeout = i32::try_from(timeout(config).as_millis()).unwrap_or(i32::MAX).max(1);
    if let Some(path) = config.and_then(|config| config.ca_file.as_ref()).map(|path| folder.join(path)) {
        // SAFETY: only connections read these settings, and the caller keeps them out.
        unsafe { git2::opts::set_ssl_cert_file(&path) }.map_err(|_| {
            Problem::new(format!("cannot read certificates from {}", path.display()))
                .hint("`source.caFile` must name a PEM file")
        })?;
    }
    // SAFETY: as above.
    let set = unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(timeout)
            .and_then(|()| git2::opts::set_server_timeout_in_milliseconds(timeout))
    };
    set.map_err(|error| Problem::new(error.message()))
}
