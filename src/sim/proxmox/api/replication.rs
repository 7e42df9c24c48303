//! `/cluster/replication`.

use serde_json::Value;

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::sections::{Keys, check_digest, digest, sent_values, typed, write};
use crate::sim::proxmox::site::Site;

const KEYS: Keys =
    Keys { required: "target", optional: "comment disable rate remove_job schedule source", fixed: "target" };

/// Only a job that is read singly comes with the digest.
pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let jobs = site.replication.jobs.iter();
    let visible = jobs.filter(|(_, job)| site.allows(&call.caller, &format!("/vms/{}", job.text("guest")), "VM.Audit"));
    reply(visible.map(|(id, job)| row(id, job)).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let (id, vmid, _) = named(call);
    let job = site.replication.jobs.get(&id).ok_or_else(|| failure!("no such replication job '{id}'"))?;
    site.require_on_guest(&call.caller, vmid, None, "VM.Audit")?;
    let mut row = row(&id, job);
    row["digest"] = digest(&site.replication.jobs).into();
    reply(row)
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    require_right(site, call)?;
    let (id, vmid, number) = named(call);
    let target = call.params.text("target");
    let guest = site.guests.get(&vmid).ok_or_else(|| failure!("Guest '{vmid}' does not exist."))?;
    // A standalone host has no members at all, not even itself.
    let is_member = site.membership.as_ref().is_some_and(|cluster| cluster.members.contains_key(target));
    ensure!(is_member, "Target '{target}' does not exist.");
    let host = guest.host;
    let source = call.params.get("source").unwrap_or(host);
    ensure!(source == host, "Source '{source}' does not match current node of guest '{vmid}' ({host})");
    ensure!(target != source, "Source and target must not be identical");
    site.check_replicable(guest)?;
    write(site, "", |site| {
        ensure!(!site.replication.jobs.contains_key(&id), "replication job '{id}' already exists");
        let mut job = KEYS.create(sent_values(call, "id type"))?;
        ensure!(
            site.replication.jobs_of(vmid).all(|(_, other)| other.text("target") != target),
            "replication job for guest '{vmid}' to target 'local/{target}' already exists"
        );
        job.set("type", "local");
        job.set("source", source);
        job.set("guest", vmid);
        job.set("jobnum", number);
        site.replication.jobs.insert(id, job);
        Ok(())
    })
}

/// Deleting `remove_job` in time calls a removal off.
pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    require_right(site, call)?;
    let (id, _, _) = named(call);
    write(site, "", |site| {
        check_digest(call, &site.replication.jobs)?;
        let mut job = site.replication.jobs.get(&id).cloned().ok_or_else(|| failure!("no such job '{id}'"))?;
        KEYS.update(&mut job, sent_values(call, "id"), call)?;
        site.replication.jobs.insert(id, job);
        Ok(())
    })
}

/// Without `force` this only marks the job, and its id stays taken until the scheduler has dropped it.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    require_right(site, call)?;
    site.require_quorum()?;
    let (id, _, _) = named(call);
    let keeps_replicas = call.params.flag("keep");
    if call.params.flag("force") {
        ensure_parameter!(!keeps_replicas, "keep", "conflicts with parameter 'force'");
        site.replication.jobs.remove(&id);
    } else {
        let job = site.replication.jobs.get_mut(&id).ok_or_else(|| failure!("no such job '{id}'"))?;
        job.set("remove_job", if keeps_replicas { "local" } else { "full" });
        // The wait starts now, and not at the next request.
        site.run_replication_scheduler();
    }
    Ok(Reply::nothing())
}

/// The id without leading zeros, its guest and its number.
fn named(call: &Call) -> (String, u32, u32) {
    let (vmid, number) = call.params.text("id").split_once('-').unwrap_or_default();
    let (vmid, number) = (vmid.parse().unwrap_or_default(), number.parse().unwrap_or_default());
    (format!("{vmid}-{number}"), vmid, number)
}

fn require_right(site: &Site, call: &Call) -> Outcome {
    if call.version() == 8 {
        return site.require(&call.caller, "/storage", "Datastore.Allocate");
    }
    site.require_on_guest(&call.caller, named(call).1, None, "VM.Replicate")
}

fn row(id: &str, job: &Properties) -> Value {
    let mut row = typed(job, "disable guest jobnum rate");
    row["id"] = id.into();
    row
}
