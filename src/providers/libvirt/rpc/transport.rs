//! A byte stream to the daemon: its socket, or a program that relays to it.

use super::uri::{Scope, Uri};
use crate::net::ssh::Ssh;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

/// libvirt's own relay from standard input and output to the right socket.
const RELAY: &str = "virt-ssh-helper";
/// A relay that has closed its output is exiting, so its last words come at once or never.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Transport {
    pub stream: Box<dyn Stream>,
    relay: Option<Relay>,
}

struct Relay {
    _killed_on_drop: Child,
    stderr: JoinHandle<String>,
}

impl Transport {
    pub fn direct(stream: impl Stream + 'static) -> Self {
        Self { stream: Box::new(stream), relay: None }
    }

    /// Fails with a reason that is fit to show.
    pub async fn open(uri: &Uri) -> Result<Self, String> {
        if let Some(ssh) = &uri.ssh {
            return Self::relayed(Command::new("ssh").args(ssh_arguments(uri, ssh)))
                .map_err(|error| format!("cannot run `ssh`: {error}; install the OpenSSH client"));
        }
        let sockets = uri.socket.clone().map_or_else(|| usual_sockets(uri.scope), |socket| vec![socket]);
        for socket in &sockets {
            match UnixStream::connect(socket).await {
                Ok(stream) => return Ok(Self::direct(stream)),
                Err(error) => match error.kind() {
                    io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {}
                    io::ErrorKind::PermissionDenied => {
                        return Err(format!(
                            "no permission for {}; add this user to the libvirt group",
                            socket.display()
                        ));
                    }
                    _ => return Err(format!("{}: {error}", socket.display())),
                },
            }
        }
        // A session's daemon exits when idle and expects its next client to start it, which the relay does.
        if uri.scope == Scope::Session
            && uri.socket.is_none()
            && let Ok(transport) = Self::relayed(Command::new(RELAY).arg(uri.scope.local_uri()))
        {
            return Ok(transport);
        }
        let sockets: Vec<_> = sockets.iter().map(|socket| socket.display().to_string()).collect();
        Err(format!("nothing listens on {}; is libvirt running?", sockets.join(" or ")))
    }

    fn relayed(command: &mut Command) -> io::Result<Self> {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (Some(stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("the process has no pipes"));
        };
        let stderr = tokio::spawn(async move {
            let mut start = Vec::new();
            let _ = (&mut stderr).take(4096).read_to_end(&mut start).await;
            // A full pipe would stall the relay.
            let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
            String::from_utf8_lossy(&start).into_owned()
        });
        let relay = Relay { _killed_on_drop: child, stderr };
        Ok(Self { stream: Box::new(tokio::io::join(stdout, stdin)), relay: Some(relay) })
    }

    /// Why the stream broke, in the relay's words if there is one.
    pub async fn explain(&mut self, error: &io::Error) -> String {
        if let Some(relay) = self.relay.take()
            && let Ok(Ok(stderr)) = tokio::time::timeout(LAST_WORDS, relay.stderr).await
            && let Some(reason) = relay_failure(&stderr)
        {
            return reason;
        }
        match error.kind() {
            io::ErrorKind::UnexpectedEof => "the connection was closed".to_owned(),
            _ => error.to_string(),
        }
    }
}

fn relay_failure(stderr: &str) -> Option<String> {
    let mut lines = stderr.lines().map(str::trim).filter(|line| !line.is_empty());
    let last = lines.next_back()?.trim_end_matches('.');
    Some(if stderr.contains("REMOTE HOST IDENTIFICATION HAS CHANGED") {
        "the host's SSH key is not the one in known_hosts; if it was replaced on purpose, update that file".to_owned()
    } else if last.contains("Host key verification failed") {
        "the host's SSH key is unknown; verify it and add it to ~/.ssh/known_hosts or ?known_hosts=PATH".to_owned()
    } else if last.contains("Permission denied (") {
        format!("{last}; name an authorised key with ?keyfile=PATH")
    } else {
        last.to_owned()
    })
}

/// The modular QEMU daemon first, then the monolithic one. Either passes on network, storage and secret calls.
fn usual_sockets(scope: Scope) -> Vec<PathBuf> {
    let folder = match scope {
        Scope::System => PathBuf::from("/run"),
        Scope::Session => std::env::var_os("XDG_RUNTIME_DIR")
            .map_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from),
    };
    ["virtqemud-sock", "libvirt-sock"].map(|name| folder.join("libvirt").join(name)).into()
}

/// `~/.ssh/config` still supplies aliases and jump hosts.
fn ssh_arguments(uri: &Uri, ssh: &Ssh) -> Vec<String> {
    let command = match &uri.socket {
        Some(socket) => format!("nc -U '{}'", socket.display().to_string().replace('\'', r"'\''")),
        None => format!("{RELAY} {}", uri.scope.local_uri()),
    };
    ssh.arguments(&[], &command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_a_uri_becomes_an_option_or_a_command() {
        let uri: Uri = "qemu+ssh://-oUser=x/system?socket=/a%27;b&known_hosts=/my%20hosts%25h".parse().unwrap();
        let arguments = ssh_arguments(&uri, uri.ssh.as_ref().unwrap());
        assert!(arguments.ends_with(&["--", "-oUser=x", r"nc -U '/a'\'';b'"].map(String::from)), "{arguments:?}");
        assert!(arguments.contains(&r#"UserKnownHostsFile="/my hosts%%h""#.to_owned()), "{arguments:?}");
    }
}
