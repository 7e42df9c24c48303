//! Commands on a host, for what the API cannot do. They go through the system's `ssh`, with strict host keys.

use crate::base::value::Interval;
use crate::net::{Error, ssh};
use std::path::PathBuf;
use std::process::Stdio;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

/// By default sshd drops connections when ten are waiting to log in.
static SESSIONS: Semaphore = Semaphore::const_new(6);
/// A command that has run this long has logged in, and no longer keeps others waiting.
const LOGIN_TIME: std::time::Duration = std::time::Duration::from_secs(10);
/// The exit code with which `ssh` reports its own failures.
const SSH_FAILED: i32 = 255;
const SHOWN_LINES: usize = 5;

pub struct Ssh {
    pub address: String,
    pub port: u16,
    pub user: String,
    pub key_file: PathBuf,
    pub known_hosts_file: PathBuf,
    pub sudo: bool,
}

#[derive(Clone, Copy)]
pub enum Shell<'a> {
    /// On the machine that trueup runs on.
    Local,
    Remote(&'a Ssh),
}

impl Shell<'_> {
    /// Each word reaches the program as one argument, whatever it holds. Gives the output.
    pub async fn run(self, words: &[&str], input: &[u8], timeout: Interval) -> Result<String, Error> {
        let program = words.first().copied().unwrap_or_default();
        let mut command = match self {
            Self::Local => {
                let mut command = Command::new(program);
                command.args(words.iter().skip(1));
                command
            }
            Self::Remote(ssh) => ssh.command(words)?,
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let session = SESSIONS.acquire().await;
        crate::net::fence::check()?;
        let mut child = command.spawn().map_err(|error| {
            Error::Rejected(format!("cannot run `{}`: {error}", command.as_std().get_program().display()))
        })?;
        let stdin = child.stdin.take();
        // A command that ends without reading its input says why itself.
        let feed = async { stdin?.write_all(input).await.ok() };
        let mut run =
            std::pin::pin!(tokio::time::timeout(timeout.0, async { tokio::join!(feed, child.wait_with_output()) }));
        let early = tokio::time::timeout(LOGIN_TIME, &mut run).await;
        drop(session);
        let (_, output) = if let Ok(ended) = early { ended } else { run.await }
            .map_err(|_| Error::Overdue(format!("`{program}` did not finish within {timeout}")))?;
        let output = output.map_err(|error| Error::OutcomeUnknown(format!("`{program}` was lost: {error}")))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<&str> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let said = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("; ").replace(char::is_control, " ");
        match (self, output.status.code()) {
            (_, Some(0)) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            (Self::Remote(ssh), Some(SSH_FAILED)) if said.contains("Host key verification failed") => {
                Err(Error::Rejected(format!(
                    "the SSH host key of {} is unknown or has changed; check it, and put it in {}",
                    ssh.address,
                    ssh.known_hosts_file.display()
                )))
            }
            (Self::Remote(ssh), Some(SSH_FAILED)) if said.starts_with("ssh: connect to host") => {
                Err(Error::Transient(format!("SSH to {}: {said}", ssh.address)))
            }
            (Self::Remote(ssh), Some(SSH_FAILED)) => Err(Error::Rejected(format!("SSH to {}: {said}", ssh.address))),
            _ if said.is_empty() => Err(Error::Rejected(format!("`{program}` failed ({})", output.status))),
            _ => Err(Error::Rejected(format!("`{program}` failed ({}): {said}", output.status))),
        }
    }
}

/// The words that run a script, which finds `arguments` in `$1` and on.
pub fn script<'a>(text: &'a str, arguments: &[&'a str]) -> Vec<&'a str> {
    [&["sh", "-ec", text, "trueup"], arguments].concat()
}

impl Ssh {
    fn command(&self, words: &[&str]) -> Result<Command, Error> {
        let sudo = if self.sudo { &["sudo", "-n", "-H", "--"][..] } else { &[] };
        let line = shlex::try_join(sudo.iter().chain(words).copied())
            .map_err(|_| Error::Rejected("a command cannot hold a NUL character".into()))?;
        let login = ssh::Ssh {
            host: self.address.clone(),
            port: Some(self.port),
            user: Some(self.user.clone()),
            key_file: Some(self.key_file.clone()),
            known_hosts: Some(self.known_hosts_file.clone()),
        };
        let options = ["GlobalKnownHostsFile=/dev/null", "UpdateHostKeys=no", "ConnectTimeout=10", "LogLevel=ERROR"];
        let mut command = Command::new("ssh");
        command.args(["-F", "none"]).args(login.arguments(&options, &line));
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    #[ignore = "needs ssh"]
    async fn a_host_that_cannot_be_reached_is_tried_again() {
        // Bound and not listening, so that the port is refused and no one else can take it.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let ssh = Ssh {
            address: "127.0.0.1".into(),
            port: socket.local_addr().unwrap().port(),
            user: "root".into(),
            key_file: "/dev/null".into(),
            known_hosts_file: "/dev/null".into(),
            sudo: false,
        };
        let result = Shell::Remote(&ssh).run(&["true"], b"", Interval::seconds(30)).await;
        assert!(matches!(result, Err(Error::Transient(_))), "{result:?}");
    }
}
