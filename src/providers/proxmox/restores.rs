//! Tells that a guest was restored or rolled back, or is being restored.
//!
//! A VM with a `vmgenid` gets a new one. Any other guest can come back with the very configuration that it had, and
//! then only its host's list of tasks shows what happened.

use super::api::{Loose, Params, params};
use super::client::Proxmox;
use super::guest::GuestType;
use super::inventory::{Inventory, LiveGuest};
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::register::has_any_ticket;
use crate::plan::{Desired, Obstacle};
use futures_util::future::join_all;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

const RESTORING: [&str; 4] = ["qmrestore", "qmrollback", "vzrestore", "vzrollback"];
/// After one of these the id belongs to another guest, and earlier restores are none of its business.
const ENDING: [&str; 4] = ["qmcreate", "qmdestroy", "vzcreate", "vzdestroy"];
/// More than a host keeps.
const ALL_TASKS: &str = "5000";

/// By the vmid of each guest without a `vmgenid`: when it was last restored or rolled back, or why that is unknown.
pub type Restores = BTreeMap<String, Result<Option<i64>, Problem>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Task {
    r#type: Loose,
    id: Loose,
    status: Loose,
    endtime: Loose,
}

impl Task {
    fn has_succeeded(&self) -> bool {
        self.status.0 == "OK" || self.status.0.starts_with("WARNINGS")
    }
}

/// By vmid: when the guest that now has it was last restored. Each list is that of one host, newest first.
fn restore_times(lists: Vec<Vec<Task>>) -> BTreeMap<String, i64> {
    let mut tasks: Vec<Task> = lists.into_iter().flat_map(|list| list.into_iter().rev()).collect();
    tasks.retain(Task::has_succeeded);
    // The sort is stable, so a host's own order decides within one second.
    tasks.sort_by_key(|task| task.endtime.number());
    let mut times = BTreeMap::new();
    for task in tasks {
        if ENDING.contains(&task.r#type.0.as_str()) {
            times.remove(&task.id.0);
        } else if RESTORING.contains(&task.r#type.0.as_str())
            && let Ok(time) = task.endtime.0.parse()
        {
            times.insert(task.id.0, time);
        }
    }
    times
}

impl LiveGuest {
    /// `None` for a container, and for a VM that has none or has turned it off with `0`.
    pub fn vmgenid(&self) -> Option<&str> {
        self.value("vmgenid").filter(|id| *id != "0")
    }

    /// While a VM's disks are restored, its whole configuration is `memory: 128`, with no lock.
    pub fn is_restore_stub(&self) -> bool {
        self.guest_type == GuestType::Vm
            && self.value("memory") == Some("128")
            && self.keys().all(|key| ["memory", "digest"].contains(&key))
            && self.description.is_empty()
            && self.stamp == crate::base::mark::Stamp::Unmarked
    }
}

fn without_vmgenid<'a>(desired: &'a Desired, inventory: &'a Inventory) -> impl Iterator<Item = &'a LiveGuest> {
    inventory.live_guests().filter(|guest| desired.own_mark(&guest.stamp).is_some() && guest.vmgenid().is_none())
}

impl Inventory {
    pub fn restored_at(&self, guest: &LiveGuest) -> Option<i64> {
        if guest.vmgenid().is_some() {
            return None;
        }
        *self.restores.get(&guest.vmid)?.as_ref().ok()?
    }

    /// For a step that loses data. A restore would have ended the consent for it.
    pub fn check_restores_known(&self, guest: &LiveGuest) -> Result<(), Obstacle> {
        match self.restores.get(&guest.vmid) {
            Some(Err(problem)) => Err(Obstacle::Unknown(problem.clone())),
            Some(Ok(_)) | None => Ok(()),
        }
    }
}

impl Proxmox {
    /// For a survey: one request for each host on which the project has a guest without a `vmgenid`.
    pub(super) async fn observe_restores(&self, desired: &Desired, inventory: &Inventory) -> Restores {
        let guests: Vec<&LiveGuest> = without_vmgenid(desired, inventory).collect();
        let hosts: BTreeSet<&str> = guests.iter().map(|guest| guest.host.as_str()).collect();
        let reads: Vec<_> = hosts.iter().map(|host| self.tasks(host, params([("limit", ALL_TASKS)]))).collect();
        let mut lists = Vec::new();
        let mut unread = BTreeMap::new();
        for (host, list) in hosts.into_iter().zip(join_all(reads).await) {
            match list {
                Ok(list) => lists.push(list),
                Err(problem) => {
                    unread.insert(host, problem);
                }
            }
        }
        let times = restore_times(lists);
        let restore = |guest: &LiveGuest| match unread.get(guest.host.as_str()) {
            Some(problem) => Err(problem.clone()),
            None => Ok(times.get(&guest.vmid).copied()),
        };
        guests.into_iter().map(|guest| (guest.vmid.clone(), restore(guest))).collect()
    }

    /// For a partial look. A long rollout may come to a guest hours after its survey, so the tasks of one that a
    /// consent is about to be used on are read again.
    pub(super) async fn observe_late_restores(&self, desired: &Desired, inventory: &Inventory) -> Restores {
        let mut restores = Restores::new();
        let ticketed =
            without_vmgenid(desired, inventory).filter(|guest| guest.stamp.mark().is_some_and(has_any_ticket));
        for guest in ticketed.collect::<Vec<_>>() {
            let list = self.tasks(&guest.host, params([("vmid", guest.vmid.as_str()), ("limit", ALL_TASKS)])).await;
            restores.insert(guest.vmid.clone(), list.map(|list| restore_times(vec![list]).remove(&guest.vmid)));
        }
        restores
    }

    async fn tasks(&self, host: &str, query: Params) -> Result<Vec<Task>, Problem> {
        self.api.get(&["nodes", host, "tasks"], &query).await.map_err(|failure| {
            let cause = failure.error;
            Problem::new(format!("the tasks of {host}, which tell whether it was restored, could not be read: {cause}"))
        })
    }

    /// Why nothing can be done with a [stub](LiveGuest::is_restore_stub).
    pub(super) async fn explain_stub(&self, stub: &LiveGuest) -> Result<Obstacle, Error> {
        let vmid = &stub.vmid;
        let query = params([("vmid", vmid), ("typefilter", "qmrestore"), ("source", "all"), ("limit", "1")]);
        let newest: Vec<Task> = self.api.get(&["nodes", &stub.host, "tasks"], &query).await?;
        // One that has succeeded did so after the configuration was read, and the next look finds the whole guest.
        if newest.first().is_some_and(|task| task.endtime.0.is_empty() || task.has_succeeded()) {
            return Ok(Obstacle::busy(format!("guest {vmid} is being restored from a backup"), self.timeouts.lock.0));
        }
        let cause = newest.first().map(|task| format!(" ({})", task.status.0.trim())).unwrap_or_default();
        let problem = Problem::new(format!("guest {vmid} is the empty stub that a failed restore leaves{cause}"));
        Ok(Obstacle::Missing(
            problem.hint(
                "restore it again, from this or another backup; for a new guest, first delete the stub in Proxmox",
            ),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(kind: &str, status: &str, endtime: u32) -> Task {
        let text = |text: &str| Loose(text.to_owned());
        Task { r#type: text(kind), id: text("400"), status: text(status), endtime: Loose(endtime.to_string()) }
    }

    #[test]
    fn only_a_restore_of_the_present_guest_that_succeeded_counts() {
        let cases = [
            (vec![vec![task("vzrollback", "WARNINGS: 1", 9), task("vzrestore", "OK", 5)]], Some(9)),
            (vec![vec![task("vzrestore", "CT is running", 9), task("vzrestore", "OK", 5)]], Some(5)),
            (vec![vec![task("vzcreate", "OK", 5), task("vzrestore", "OK", 5)]], None),
            (vec![vec![task("vzrestore", "OK", 5), task("vzdestroy", "OK", 5)]], Some(5)),
            (vec![vec![task("vzcreate", "OK", 9)], vec![task("vzrestore", "OK", 5)]], None),
            (vec![vec![task("vzstart", "OK", 9)]], None),
        ];
        for (number, (lists, expected)) in cases.into_iter().enumerate() {
            assert_eq!(restore_times(lists).get("400").copied(), expected, "case {number}");
        }
    }
}
