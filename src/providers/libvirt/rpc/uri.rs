//! Connection URIs, spelt as for `virsh --connect`.

use crate::net::ssh::Ssh;
use percent_encoding::percent_decode_str;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use url::{Host, Url};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Uri {
    text: String,
    pub scope: Scope,
    /// The daemon's socket, on whichever machine it runs, if not the usual one.
    pub socket: Option<PathBuf>,
    pub ssh: Option<Ssh>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    System,
    Session,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UriError {
    #[error("not a libvirt URI ({0}); write one like qemu:///system or qemu+ssh://user@host/system")]
    Syntax(url::ParseError),
    #[error("`{0}://` is not supported; use qemu:// for this machine or qemu+ssh:// for another")]
    Transport(String),
    #[error("a host name here would mean TLS, which is not supported; use qemu+ssh://HOST/system")]
    HostWithoutSsh,
    #[error("qemu+ssh:// needs a host, as in qemu+ssh://user@host/system")]
    SshWithoutHost,
    #[error("SSH logs in with a key, not a password; remove the password and add ?keyfile=PATH")]
    Password,
    #[error("the URI must end in /system or /session")]
    Scope,
    #[error("host keys are always checked; remove `{0}`, and list the key in ~/.ssh/known_hosts or ?known_hosts=PATH")]
    Unverified(String),
    #[error("unknown parameter `{0}`; there is `socket`, and for qemu+ssh:// also `keyfile` and `known_hosts`")]
    Parameter(String),
}

impl Scope {
    /// The name by which the daemon knows its driver.
    pub fn local_uri(self) -> &'static str {
        match self {
            Self::System => "qemu:///system",
            Self::Session => "qemu:///session",
        }
    }
}

impl FromStr for Uri {
    type Err = UriError;

    fn from_str(text: &str) -> Result<Self, UriError> {
        let url = Url::parse(text).map_err(UriError::Syntax)?;
        let mut ssh = match (url.scheme(), url.host()) {
            ("qemu" | "qemu+unix", None) => None,
            ("qemu" | "qemu+unix", Some(_)) => return Err(UriError::HostWithoutSsh),
            ("qemu+ssh", None) => return Err(UriError::SshWithoutHost),
            ("qemu+ssh", Some(_)) if url.password().is_some() => return Err(UriError::Password),
            ("qemu+ssh", Some(host)) => Some(Ssh {
                host: if let Host::Ipv6(address) = host { address.to_string() } else { host.to_string() },
                port: url.port(),
                user: Some(decoded(url.username())).filter(|user| !user.is_empty()),
                key_file: None,
                known_hosts: None,
            }),
            (other, _) => return Err(UriError::Transport(other.to_owned())),
        };
        let scope = match url.path() {
            "/system" => Scope::System,
            "/session" => Scope::Session,
            _ => return Err(UriError::Scope),
        };
        let mut socket = None;
        // Not `query_pairs`: it would read a `+` in a path as a space.
        for parameter in url.query().unwrap_or_default().split('&').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let path = Some(PathBuf::from(decoded(value)));
            match (key, &mut ssh) {
                ("socket", _) => socket = path,
                ("keyfile", Some(ssh)) => ssh.key_file = path,
                ("known_hosts", Some(ssh)) => ssh.known_hosts = path,
                ("no_verify" | "known_hosts_verify", Some(_)) => return Err(UriError::Unverified(key.to_owned())),
                _ => return Err(UriError::Parameter(key.to_owned())),
            }
        }
        Ok(Self { text: text.to_owned(), scope, socket, ssh })
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl fmt::Display for Uri {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_of_a_remote_uri_is_read() {
        let uri: Uri = "qemu+ssh://ops@[2001:db8::1]:2222/session?keyfile=/keys/a+b%20c&socket=/s".parse().unwrap();
        assert_eq!((uri.scope, uri.socket), (Scope::Session, Some("/s".into())));
        let expected = Ssh {
            host: "2001:db8::1".into(),
            port: Some(2222),
            user: Some("ops".into()),
            key_file: Some("/keys/a+b c".into()),
            known_hosts: None,
        };
        assert_eq!(uri.ssh, Some(expected));
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for (text, error) in [
            ("xen:///system", UriError::Transport("xen".into())),
            ("qemu+tcp://kvm.test/system", UriError::Transport("qemu+tcp".into())),
            ("qemu://system", UriError::HostWithoutSsh),
            ("qemu+ssh:///system", UriError::SshWithoutHost),
            ("qemu+ssh://ops:hunter2@kvm.test/system", UriError::Password),
            ("qemu:///", UriError::Scope),
            ("qemu+ssh://kvm.test/system?no_verify=1", UriError::Unverified("no_verify".into())),
            ("qemu:///system?keyfile=/key", UriError::Parameter("keyfile".into())),
        ] {
            assert_eq!(text.parse::<Uri>(), Err(error), "{text}");
        }
    }

    #[test]
    fn a_fuzzed_uri_that_is_taken_reads_back_and_holds_no_password() {
        let corpus =
            ["qemu:///session?socket=/a%20b", "qemu+ssh://ops@[2001:db8::1]:22/system?keyfile=k&known_hosts=h"];
        crate::base::fuzz::text(3000, &corpus, |text| {
            let Ok(uri) = text.parse::<Uri>() else { return false };
            assert!(Url::parse(&uri.to_string()).unwrap().password().is_none());
            assert_eq!(uri.to_string().parse(), Ok(uri));
            true
        });
    }
}
