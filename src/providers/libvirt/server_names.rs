//! What a daemon is known by, however its URI is spelt.

use super::rpc::{Scope, Uri};
use crate::provider::server_names;
use std::path::Path;

const SSH_PORT: u16 = 22;
const SYSTEM_SOCKETS: [&str; 2] = ["/run/libvirt", "/var/run/libvirt"];

pub async fn of_uri(uri: &Uri) -> Vec<String> {
    let socket = uri.socket.as_deref().filter(|socket| !SYSTEM_SOCKETS.iter().any(|usual| socket.starts_with(usual)));
    let daemon = match (socket, uri.scope, &uri.ssh) {
        (Some(socket), _, Some(_)) => socket.display().to_string(),
        (Some(socket), _, None) => real_path(socket),
        (None, Scope::System, _) => "system".to_owned(),
        (None, Scope::Session, Some(ssh)) => format!("session of {}", ssh.user.as_deref().unwrap_or_default()),
        (None, Scope::Session, None) => format!("session in {}", std::env::home_dir().unwrap_or_default().display()),
    };
    let Some(ssh) = &uri.ssh else { return vec![format!("libvirt {daemon}")] };
    let hosts = server_names::of_host(&ssh.host, ssh.port.unwrap_or(SSH_PORT)).await;
    hosts.into_iter().map(|host| format!("libvirt {daemon} on {host}")).collect()
}

/// A socket is missing while its daemon is down, but its folder is not.
fn real_path(socket: &Path) -> String {
    let in_real_folder = || Some(socket.parent()?.canonicalize().ok()?.join(socket.file_name()?));
    let real = socket.canonicalize().ok().or_else(in_real_folder);
    real.as_deref().unwrap_or(socket).display().to_string()
}
