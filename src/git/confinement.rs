//! Keeps libgit2 at the configured server once it has been given the password.
//!
//! It is not enough to check who asks for the password. libgit2 keeps it across redirects, and sends it unasked after any
//! redirect that carries a `WWW-Authenticate` header. Its own limit on redirects compares neither port nor scheme, and it
//! calls no callback when it follows one. It does trace each server right before it connects. When that is another one,
//! a kind of stream that cannot be opened is registered, and so the connection is never made.

use git2::TraceLevel;
use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use url::Url;

/// `git_stream_registration` in libgit2's `git2/sys/stream.h`.
#[repr(C)]
struct StreamRegistration {
    version: c_int,
    init: extern "C" fn(*mut *mut c_void, *const c_char, *const c_char) -> c_int,
    wrap: extern "C" fn(*mut *mut c_void, *mut c_void, *const c_char) -> c_int,
}

/// `GIT_STREAM_STANDARD | GIT_STREAM_TLS`
const ALL_STREAMS: c_int = 1 | 2;

unsafe extern "C" {
    fn git_stream_register(types: c_int, registration: *const StreamRegistration) -> c_int;
}

struct State {
    host: String,
    port: String,
    refused: Option<String>,
}

thread_local! {
    /// libgit2 traces on the thread that called it.
    static STATE: RefCell<Option<State>> = const { RefCell::new(None) };
}

/// In force until it is dropped. Streams are registered for the whole process, so its owner holds
/// [`super::process::exclusive`].
pub struct Confinement(());

impl Confinement {
    pub fn to(server: &Url) -> Result<Self, git2::Error> {
        git2::trace_set(TraceLevel::Debug, watch)?;
        STATE.set(Some(State {
            host: server.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: server.port_or_known_default().unwrap_or_default().to_string(),
            refused: None,
        }));
        Ok(Self(()))
    }

    /// The server to which a connection was prevented.
    pub fn refused(&self) -> Option<String> {
        STATE.with_borrow(|state| state.as_ref()?.refused.clone())
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        STATE.set(None);
        // SAFETY: a null pointer brings the usual streams back.
        unsafe { git_stream_register(ALL_STREAMS, ptr::null()) };
    }
}

fn watch(_level: TraceLevel, message: &[u8]) {
    let Some(server) = message.strip_prefix(b"Connecting to remote ") else { return };
    let server = String::from_utf8_lossy(server);
    let (host, port) = server.rsplit_once(" port ").unwrap_or_default();
    STATE.with_borrow_mut(|state| {
        let Some(state) = state else { return };
        if !host.eq_ignore_ascii_case(&state.host) || port != state.port {
            state.refused = Some(server.escape_debug().to_string());
            let refusing = StreamRegistration { version: 1, init: refuse_to_open, wrap: refuse_to_wrap };
            // SAFETY: the struct has the layout that libgit2 expects, and is copied.
            unsafe { git_stream_register(ALL_STREAMS, &refusing) };
        }
    });
}

extern "C" fn refuse_to_open(_out: *mut *mut c_void, _host: *const c_char, _port: *const c_char) -> c_int {
    -1
}

extern "C" fn refuse_to_wrap(_out: *mut *mut c_void, _tunnel: *mut c_void, _host: *const c_char) -> c_int {
    -1
}
