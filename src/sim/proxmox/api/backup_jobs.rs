//! `/cluster/backup`. Jobs are kept, and never run.

use serde_json::Value;

use super::vzdump::check_notes;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::{Properties, among, random_uuid, split_list};
use crate::sim::proxmox::sections::{check_lines, sent_values, settle, typed, write};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::LOCAL;
use crate::sim::unix_time;

const NUMERIC: &str = "all bwlimit enabled ionice lockwait maxfiles pigz protected quiet remove repeat-missed \
    stdexcludes stop stopwait zstd";
const DELETABLE: &str = "all bwlimit comment compress dumpdir exclude exclude-path fleecing ionice lockwait \
    mailnotification mailto maxfiles mode node notes-template notification-mode notification-policy \
    notification-target pbs-change-detection-mode performance pigz pool protected prune-backups quiet remove \
    repeat-missed script stdexcludes stop stopwait storage tmpdir vmid zstd";
const ONLY_FOR_ROOT: &str = "dumpdir script tmpdir";

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let listed = |(id, job): (&String, &Properties)| {
        let mut row = row(call, id, job);
        // Not worked out from the schedule. What matters to a client is that it is there, and changes by itself.
        row["next-run"] = (unix_time() + 3600).into();
        row
    };
    reply(site.backup_jobs.iter().map(listed).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("id");
    reply(row(call, id, site.backup_jobs.get(id).ok_or_else(|| no_such_job(id))?))
}

/// Neither the guests nor the storage need exist.
pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    require_rights(site, call)?;
    require_target(site, call, &call.params)?;
    let mut job = sent_settings(call)?;
    ensure_parameter!(job.has("schedule"), "schedule", "neither 'starttime' nor 'schedule' were set");
    job.set_default("enabled", 1);
    job.set("type", "vzdump");
    let id = call.params.get("id").map_or_else(random_uuid, str::to_owned);
    write(site, "", |site| {
        ensure!(!site.backup_jobs.contains_key(&id), "Job '{id}' already exists");
        check(&mut job)?;
        store(site, &id, job)
    })
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("id");
    let deleted: Vec<_> = split_list(call.params.text("delete")).collect();
    require_rights(site, call)?;
    if call.params.has("storage") || deleted.contains(&"storage") {
        require_target(site, call, &call.params)?;
    }
    let mut sent = sent_settings(call)?;
    write(site, "", |site| {
        ensure!(!sent.0.is_empty() || !deleted.is_empty(), "no options specified");
        check(&mut sent)?;
        let mut job = site.backup_jobs.get(id).cloned().ok_or_else(|| failure!("no such vzdump job"))?;
        ensure!(call.caller.is_root() || !job.has("dumpdir"), "only root@pam may edit jobs with a 'dumpdir' option.");
        require_target(site, call, &job)?;
        for key in deleted {
            ensure_parameter!(among(key, DELETABLE), "delete", "unknown option '{key}'");
            job.remove(key);
        }
        job.0.extend(sent.0.clone());
        // One way to choose guests displaces the others.
        let displaced = if sent.has("vmid") {
            "all exclude pool"
        } else if sent.flag("all") {
            "pool vmid"
        } else if job.has("pool") {
            "all exclude vmid"
        } else {
            ""
        };
        job.0.retain(|key, _| !among(key, displaced));
        check(&mut job)?;
        store(site, id, job)
    })
}

pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("id");
    write(site, "", |site| site.backup_jobs.remove(id).map(drop).ok_or_else(|| no_such_job(id)))
}

impl Site {
    /// A job that named only this guest goes with it.
    pub fn purge_from_backup_jobs(&mut self, vmid: u32) {
        let vmid = vmid.to_string();
        self.backup_jobs.retain(|_, job| {
            let key = if job.has("vmid") { "vmid" } else { "exclude" };
            let others = split_list(job.text(key)).filter(|other| *other != vmid).collect::<Vec<_>>().join(",");
            job.set(key, others);
            settle(job);
            key == "exclude" || job.has("vmid")
        });
    }
}

fn no_such_job(id: &str) -> ApiError {
    ApiError::parameter("id", format!("No such job '{id}'"))
}

fn require_rights(site: &Site, call: &Call) -> Outcome {
    for key in call.params.keys().chain(split_list(call.params.text("delete"))) {
        ensure_parameter!(call.caller.is_root() || !among(key, ONLY_FOR_ROOT), key, "Only root may set this option.");
    }
    if let Some(storage) = Properties::read(call.params.text("fleecing"), "enabled").get("storage") {
        site.require_on_storage(&call.caller, storage, "Datastore.AllocateSpace")?;
    }
    if let Some(pool) = call.params.get("pool").filter(|pool| !pool.is_empty()) {
        if !site.pools.contains_key(pool) {
            return Err(ApiError::Forbidden(format!("pool '{pool}' does not exist")));
        }
        site.require(&call.caller, &format!("/pool/{pool}"), "VM.Backup")?;
    }
    Ok(())
}

fn require_target(site: &Site, call: &Call, job: &Properties) -> Outcome {
    site.require_on_storage(&call.caller, job.get("storage").unwrap_or(LOCAL.id), "Datastore.Allocate")
}

/// The old way to give a time is turned into a schedule.
fn sent_settings(call: &Call) -> Outcome<Properties> {
    let mut sent = sent_values(call, "dow id starttime");
    check_lines(&sent)?;
    if let Some(time) = call.params.get("starttime") {
        ensure_parameter!(!sent.has("schedule"), "starttime", "'starttime' and 'schedule' cannot both be set");
        let days: Vec<_> = split_list(call.params.text("dow")).collect();
        let is_daily = days.is_empty() || days.len() == 7;
        sent.set("schedule", if is_daily { time.to_owned() } else { format!("{} {time}", days.join(",")) });
    }
    if sent.has("exclude-path") {
        sent.set("exclude-path", call.list("exclude-path").join("\n"));
    }
    Ok(sent)
}

/// Also turns on `all`, which `exclude` implies.
fn check(job: &mut Properties) -> Outcome {
    for key in ["all", "exclude", "pool"] {
        let is_set = !matches!(job.text(key), "" | "0");
        ensure_parameter!(!is_set || job.text("vmid").is_empty(), key, "option conflicts with option 'vmid'");
    }
    check_notes(job.text("notes-template"))?;
    if job.has("exclude") && !job.has("pool") {
        job.set("all", 1);
    }
    Ok(())
}

fn store(site: &mut Site, id: &str, mut job: Properties) -> Outcome {
    settle(&mut job);
    let has_guests = job.flag("all") || job.flag("stop") || job.has("pool") || job.has("vmid");
    ensure_parameter!(has_guests, "vmid", "property is missing");
    site.backup_jobs.insert(id.to_owned(), job);
    Ok(())
}

/// Three property strings read as objects, in which only the booleans are numbers.
fn row(call: &Call, id: &str, job: &Properties) -> Value {
    let mut row = typed(job, NUMERIC);
    row["id"] = id.into();
    for (key, value) in job.iter() {
        row[key] = match key {
            "exclude-path" => value.lines().collect(),
            // Version 8 does not convert a value that is written without its key.
            "fleecing" if call.version() == 8 && !value.contains("enabled=") => {
                typed(&Properties::read(value, "enabled"), "")
            }
            "fleecing" | "performance" | "prune-backups" => {
                typed(&Properties::read(value, "enabled"), "enabled keep-all")
            }
            _ => continue,
        };
    }
    row
}
