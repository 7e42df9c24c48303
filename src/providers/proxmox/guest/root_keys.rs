//! The SSH keys of a container's root.
//!
//! Proxmox writes them when it creates the container, between two comments in `authorized_keys`, and has no call to read
//! or change them. So the mark has their fingerprint, and a change rewrites those lines from inside the container.

use super::super::inventory::LiveGuest;
use super::super::shell::script;
use super::execute::{Action, Guest};
use super::{GuestSpec, ROOT_KEYS};
use crate::net::Error;
use crate::plan::{Update, Value};

/// Puts the keys in `$1` in the place of Proxmox's lines. Any other line stays.
const REPLACE: &str = r#"umask 077; mkdir -p /root/.ssh; cd /root/.ssh; : >>authorized_keys
begin='# --- BEGIN PVE ---'; end='# --- END PVE ---'
if grep -qx "$begin" authorized_keys && ! grep -qx "$end" authorized_keys; then echo "authorized_keys lacks the line $end" >&2; exit 1; fi
{ [ -z "$1" ] || printf '%s\n' "$begin" "$1" "$end"; sed "/^$begin\$/,/^$end\$/d" authorized_keys; } >authorized_keys.trueup
mv authorized_keys.trueup authorized_keys"#;

/// On adoption the declared keys count as being there.
pub fn read(live: &LiveGuest, declared: Option<&Value>) -> Option<Value> {
    let Some(mark) = live.stamp.mark() else { return declared.cloned() };
    match mark.keys.get(ROOT_KEYS)? {
        Some(applied) if declared.is_some_and(|keys| keys.was_applied_as(*applied)) => declared.cloned(),
        _ => Some(Value::text("the keys that it was last given")),
    }
}

pub fn hold(spec: &GuestSpec, live: &LiveGuest, will_start: bool) -> Option<String> {
    let host = &live.host;
    if !spec.hosts_with_ssh.contains(host) {
        return Some(format!(
            "a container's keys are changed through SSH to its host, and trueup has no SSH access to {host}; \
             set `ssh` on the provider, or list `{ROOT_KEYS}` under `lifecycle.ignore`"
        ));
    }
    (!live.running && !will_start).then(|| "a container's keys can be changed only while it runs".into())
}

pub fn action(spec: &GuestSpec, update: &Update) -> Action {
    let mut confirm = update.mark.clone();
    match spec.values.get(ROOT_KEYS) {
        Some(keys) => confirm.keys.insert(ROOT_KEYS.to_owned(), Some(keys.fingerprint())),
        None => confirm.keys.remove(ROOT_KEYS),
    };
    Action::RootKeys { keys: spec.root_keys().join("\n"), confirm }
}

impl Guest<'_> {
    pub(super) async fn replace_root_keys(&self, keys: &str) -> Result<(), Error> {
        let words = [&["pct", "exec", &self.target.vmid, "--"], &script(REPLACE, &[keys])[..]].concat();
        self.run_on_host(&words).await
    }
}
