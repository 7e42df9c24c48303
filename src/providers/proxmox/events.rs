//! Follows the cluster's log or, for a login that may not read it, the cluster's tasks.
//!
//! A line of the log holds the values that were sent, SSH keys among them. Only its user, its time and the names of the
//! settings leave this file. Proxmox logs no edit of a container.

use super::api::{Loose, Params, params};
use super::client::Proxmox;
use super::guest::{Device, GuestType, binding};
use super::privileges::holds;
use super::{Container, Vm};
use crate::net::Error;
use crate::plan::Address;
use crate::plan::rollout::Aspect;
use crate::provider::events::{Actor, Event, EventSource, Reach};
use crate::provider::guest::{Power, aspect};
use async_trait::async_trait;
use chrono::DateTime;
use serde::Deserialize;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// The log is asked for this many of its newest lines.
const MAX_LINES: usize = 100;
/// Values are not quoted in the log, so what follows one of these may be part of it.
const FREE_TEXT: [&str; 5] = ["description", "sshkeys", "args", "ciuser", "cicustom"];
/// A privilege that is granted later takes effect after this long.
const RECHECK_PRIVILEGE: Duration = Duration::from_secs(15 * 60);

#[derive(Default, Deserialize)]
#[serde(default)]
struct LogLine {
    node: Loose,
    uid: Loose,
    time: Loose,
    user: Loose,
    /// The program that logged it. A task has none.
    tag: Loose,
    msg: Loose,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TaskRow {
    upid: Loose,
    node: Loose,
    endtime: Loose,
    status: Loose,
}

impl TaskRow {
    /// As the log would have it. `None` while it runs.
    fn into_line(self) -> Option<LogLine> {
        self.endtime.number()?;
        let user = Loose(self.upid.0.split(':').nth(7)?.to_owned());
        let msg = Loose(format!("end task {} {}", self.upid.0, self.status.0));
        Some(LogLine { node: self.node, uid: self.upid, time: self.endtime, user, tag: Loose::default(), msg })
    }
}

impl LogLine {
    /// The HA manager acts as `root@pam`, and only the tag tells it from a person.
    fn actor(&self) -> Option<Actor> {
        let may_be_ha = self.tag.0.starts_with("pve-ha") || self.tag.0.is_empty() && self.user.0 == "root@pam";
        let at = DateTime::from_timestamp(self.time.0.parse().ok()?, 0)?;
        (!may_be_ha && !self.user.0.is_empty()).then(|| Actor { user: self.user.0.clone(), at })
    }
}

/// What a line says was done.
#[derive(Debug, PartialEq)]
enum Deed {
    /// The settings that were sent, changed or not.
    Edit(Vec<String>),
    Powered(Power),
    Migrated,
    Created,
    Destroyed,
    Other,
}

/// The vmid and the deed, if the line tells of a change to a guest.
fn read(message: &str) -> Option<(&str, Deed)> {
    if let Some((vmid, arguments)) = message.strip_prefix("update VM ").and_then(|rest| rest.split_once(':')) {
        return Some((vmid, Deed::Edit(settings_in(arguments))));
    }
    let (upid, status) = message.strip_prefix("end task ")?.split_once(' ')?;
    let [_, _, _, _, _, task, vmid, ..] = upid.split(':').collect::<Vec<_>>()[..] else { return None };
    let verb = ["qm", "vz"].iter().find_map(|prefix| task.strip_prefix(prefix)).unwrap_or(task);
    let deed = match verb {
        "start" => Deed::Powered(Power::Running),
        "stop" | "shutdown" => Deed::Powered(Power::Stopped),
        "migrate" | "igrate" => Deed::Migrated,
        "create" | "restore" => Deed::Created,
        "destroy" => Deed::Destroyed,
        "config" | "resize" | "move" | "move_volume" | "reboot" | "rollback" | "template" => Deed::Other,
        _ => return None,
    };
    Some((vmid, if status == "OK" || status.starts_with("WARNINGS") { deed } else { Deed::Other }))
}

/// Of `-cores 2 -delete tags,net1`, or of a resize's `resize --disk scsi0 --size +1G`.
fn settings_in(arguments: &str) -> Vec<String> {
    let words: Vec<&str> = arguments.split_whitespace().collect();
    let mut settings = Vec::new();
    for pair in words.windows(2) {
        match (pair[0].strip_prefix('-').map(|name| name.trim_start_matches('-')), pair[1]) {
            (Some("delete" | "revert" | "disk"), names) => settings.extend(names.split([',', ';']).map(String::from)),
            (Some(name), _) if FREE_TEXT.contains(&name) => return [settings, vec![name.to_owned()]].concat(),
            (Some(name), _) => settings.push(name.to_owned()),
            (None, _) => {}
        }
    }
    settings
}

fn setting_of(field: &str) -> Option<String> {
    binding(GuestType::Vm, field).map(|bound| bound.key).or_else(|| Some(Device::parse(field)?.slot.to_owned()))
}

impl Deed {
    fn reach(&self) -> Reach {
        match self {
            Self::Edit(settings) => {
                let settings = settings.clone();
                Reach::Fields(Box::new(move |field| setting_of(field).is_some_and(|own| settings.contains(&own))))
            }
            Self::Powered(power) => Reach::Power(*power),
            Self::Migrated => Reach::Fields(Box::new(|field| aspect(field) == Aspect::Host)),
            Self::Created => Reach::Existence(true),
            Self::Destroyed => Reach::Existence(false),
            Self::Other => Reach::Unknown,
        }
    }
}

pub struct ClusterLog<'p> {
    proxmox: &'p Proxmox,
    provider: Arc<str>,
    may_read_log: bool,
    privilege_checked_at: Option<Instant>,
    /// The lines of the last answer. `None` before the first.
    known: Option<HashSet<[String; 3]>>,
}

impl<'p> ClusterLog<'p> {
    pub fn new(proxmox: &'p Proxmox, provider: &Arc<str>) -> Self {
        Self { proxmox, provider: provider.clone(), may_read_log: false, privilege_checked_at: None, known: None }
    }

    async fn lines(&mut self) -> Result<Vec<LogLine>, Error> {
        // Without the privilege, the log would answer all the same, with nothing but our own lines.
        if self.privilege_checked_at.is_none_or(|at| at.elapsed() >= RECHECK_PRIVILEGE) {
            let may_read_log = holds(&self.proxmox.held(["/".to_owned()]).await?, "/", "Sys.Syslog");
            if may_read_log != self.may_read_log {
                self.known = None;
            }
            (self.may_read_log, self.privilege_checked_at) = (may_read_log, Some(Instant::now()));
        }
        let api = &self.proxmox.api;
        if self.may_read_log {
            return Ok(api.get(&["cluster", "log"], &params([("max", &MAX_LINES.to_string())])).await?);
        }
        let tasks: Vec<TaskRow> = api.get(&["cluster", "tasks"], &Params::new()).await?;
        Ok(tasks.into_iter().filter_map(TaskRow::into_line).collect())
    }
}

#[async_trait]
impl EventSource for ClusterLog<'_> {
    fn is_log(&self) -> bool {
        true
    }

    async fn next(&mut self) -> Result<Vec<Event>, Error> {
        let mut lines = self.lines().await?;
        let identity = |line: &LogLine| [&line.node, &line.uid, &line.time].map(|part| part.0.clone());
        let earlier = self.known.replace(lines.iter().map(identity).collect());
        let is_old = earlier.is_none();
        lines.retain(|line| earlier.as_ref().is_none_or(|known| !known.contains(&identity(line))));
        // A line that was missed may have named someone else.
        let has_gap = !is_old && lines.len() >= MAX_LINES;
        // A token is trueup's own, while people may share a password login with it.
        let own = Some(self.proxmox.api.login.id()).filter(|id| id.contains('!'));
        let mut events = Vec::new();
        for line in lines.iter().rev().filter(|line| Some(line.user.0.as_str()) != own) {
            let Some((vmid, deed)) = read(&line.msg.0) else { continue };
            let by = line.actor().filter(|_| !has_gap);
            // Some tasks do not say which of the two it is.
            for address in [Address::of::<Vm>(&self.provider, vmid), Address::of::<Container>(&self.provider, vmid)] {
                events.push(Event { address, by: by.clone(), reach: deed.reach(), is_old });
            }
        }
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_ha_manager_may_have_done_names_nobody() {
        let named = |tag: &str, user: &str| {
            let [tag, user, time] = [tag, user, "1"].map(|text| Loose(text.into()));
            LogLine { tag, user, time, ..LogLine::default() }.actor().is_some()
        };
        assert!(named("qm", "root@pam") && named("", "ops@pve"));
        assert!(!named("pve-ha-lrm", "root@pam") && !named("", "root@pam"));
    }

    #[test]
    fn a_line_gives_its_guest_and_what_was_done() {
        let edit = |settings: &[&str]| Some(("204", Deed::Edit(settings.iter().map(ToString::to_string).collect())));
        assert_eq!(read("update VM 204: -cores 2 -delete tags,net1"), edit(&["cores", "tags", "net1"]));
        assert_eq!(read("update VM 204: resize --disk scsi0 --size +1G"), edit(&["scsi0", "size"]));
        assert_eq!(read("update VM 204: -cores 2 -description use -onboot 1"), edit(&["cores", "description"]));
        let task = |kind: &str, status: &str| {
            let line = format!("end task UPID:pve1:00001:00002:6955:{kind}:204:ops@pve!cli: {status}");
            read(&line).map(|(_, deed)| deed)
        };
        assert_eq!(task("vzshutdown", "OK"), Some(Deed::Powered(Power::Stopped)));
        assert_eq!(task("qmigrate", "WARNINGS: 1"), Some(Deed::Migrated));
        assert_eq!(task("qmstop", "VM is locked"), Some(Deed::Other));
        assert_eq!([task("vzdump", "OK"), task("vncproxy", "OK")], [None, None]);
        assert_eq!([read("end task UPID: OK"), read("successful auth for user 'ops@pve'")], [None, None]);
    }
}
