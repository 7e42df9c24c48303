//! How the system's `ssh` is called, whichever provider calls it.

use std::path::{Path, PathBuf};

/// Options on the command line win over `~/.ssh/config`.
const STRICT: [&str; 4] =
    ["BatchMode=yes", "StrictHostKeyChecking=yes", "NoHostAuthenticationForLocalhost=no", "ServerAliveInterval=15"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ssh {
    pub host: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub key_file: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
}

impl Ssh {
    /// It never asks, forwards nothing, and trusts only a host key that it knows. `command` is for the host's shell.
    pub fn arguments(&self, further_options: &[&str], command: &str) -> Vec<String> {
        let mut options: Vec<String> = STRICT.iter().chain(further_options).map(|option| (*option).into()).collect();
        if let Some(port) = self.port {
            options.push(format!("Port={port}"));
        }
        if let Some(file) = &self.key_file {
            options.extend([path_option("IdentityFile", file), "IdentitiesOnly=yes".to_owned()]);
        }
        if let Some(file) = &self.known_hosts {
            options.push(path_option("UserKnownHostsFile", file));
        }

        let mut arguments: Vec<String> = ["-T", "-a", "-x", "-e", "none"].map(String::from).into();
        arguments.extend(options.into_iter().flat_map(|option| ["-o".to_owned(), option]));
        if let Some(user) = &self.user {
            arguments.extend(["-l".to_owned(), user.clone()]);
        }
        arguments.extend(["--", &self.host, command].map(String::from));
        arguments
    }
}

/// ssh splits an option's value at spaces and expands `%` in paths.
fn path_option(name: &str, path: &Path) -> String {
    let escaped = path.display().to_string().replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%");
    format!("{name}=\"{escaped}\"")
}
