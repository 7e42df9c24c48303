//! Makes libgit2 ask an SSH server for one type of host key.
//!
//! libgit2 has no setting for that. It asks for the types that `~/.ssh/known_hosts` lists for the server, and fails if it
//! cannot parse that file. So for the time of a connection it is shown another home folder, whose `known_hosts` holds at
//! most one line. Nothing is trusted because of that line: [`super::host_keys`] judges the key that comes.
//!
//! libgit2's home is a search path, which cannot be changed while another thread uses the library. It is therefore set
//! once, with a first entry that leads through a file descriptor, and it is the descriptor that changes. Between
//! connections, and on a system without `/proc`, that entry leads nowhere and the user's own home applies.

use rustix::io::{FdFlags, dup2, fcntl_setfd};
use std::ffi::{CString, c_int};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, OnceLock, PoisonError};
use tempfile::TempDir;

static DESCRIPTOR: OnceLock<Mutex<OwnedFd>> = OnceLock::new();

/// # Safety
/// libgit2 must have been started, and no other thread may be using it.
pub unsafe fn prepare() {
    let Ok(placeholder) = File::open("/dev/null") else { return };
    // To libgit2, `$PATH` means the value so far.
    let Ok(search_path) = CString::new(format!("/proc/self/fd/{}/home:$PATH", placeholder.as_raw_fd())) else { return };
    if DESCRIPTOR.set(Mutex::new(placeholder.into())).is_ok() {
        // SAFETY: the option takes one string, which it copies, and the caller keeps other threads out.
        unsafe { libgit2_sys::git_libgit2_opts(libgit2_sys::GIT_OPT_SET_HOMEDIR as c_int, search_path.as_ptr()) };
    }
}

/// Holds until the folder is dropped. With no `key_type`, the best that the server has is taken.
/// The caller holds [`super::process::exclusive`].
pub fn ask_for(host: &str, key_type: Option<&str>) -> io::Result<TempDir> {
    let mut slot = DESCRIPTOR.get().ok_or(io::ErrorKind::Unsupported)?.lock().unwrap_or_else(PoisonError::into_inner);
    let folder = tempfile::tempdir()?;
    let ssh = folder.path().join("home/.ssh");
    fs::create_dir_all(&ssh)?;
    if let Some(key_type) = key_type {
        fs::write(ssh.join("known_hosts"), format!("{host} {key_type} {}\n", "A".repeat(32)))?;
    }
    dup2(File::open(folder.path())?, &mut slot)?;
    fcntl_setfd(&*slot, FdFlags::CLOEXEC)?;
    Ok(folder)
}
