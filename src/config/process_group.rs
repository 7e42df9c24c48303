//! Ends all that a command has started, so that nothing goes on writing after trueup has lost the right to.

use std::io;
use std::process::Stdio;
use tokio::process::{Child, Command};

/// It waits for its input to close, and then kills its own group. A script's `kill 0` must not end it before that.
const WATCHER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// A process group that is killed when this is dropped. Its leader does that, since a destructor would not run if
/// trueup itself were killed.
pub struct ProcessGroup {
    /// Holds the other end of the leader's input.
    leader: Child,
}

impl ProcessGroup {
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WATCHER]).env_clear().process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { leader: command.spawn()? })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let id = self.leader.id().and_then(|id| i32::try_from(id).ok()).ok_or(io::ErrorKind::NotFound)?;
        command.process_group(id).spawn()
    }
}
