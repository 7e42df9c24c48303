//! The calls on a guest's snapshots.

use serde_json::{Value, json};

use super::power;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, Kind};
use crate::sim::proxmox::site::Site;

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let guest = site.guest(call)?;
    let mut rows = Vec::new();
    for (name, snapshot) in &guest.snapshots {
        let mut row = json!({"name": name, "description": snapshot.description, "snaptime": snapshot.time});
        if guest.kind == Kind::Vm {
            row["vmstate"] = u8::from(snapshot.vmstate).into();
        }
        rows.push((row, &snapshot.config));
    }
    let running = u8::from(guest.running);
    let current =
        json!({"name": "current", "description": "You are here!", "digest": guest.digest(), "running": running});
    rows.push((current, &guest.config));
    for (row, config) in &mut rows {
        if let Some(parent) = config.get("parent") {
            row["parent"] = parent.into();
        }
    }
    reply(rows.into_iter().map(|(row, _)| row).collect::<Value>())
}

pub fn feature(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let guest = site.guest(call)?;
    let has_feature = match call.params.text("feature") {
        "snapshot" => guest.can_snapshot(site),
        "clone" => guest.is_template(),
        _ => true,
    };
    let mut answer = json!({"hasFeature": u8::from(has_feature)});
    if guest.kind == Kind::Vm {
        let is_bound = guest.has_local_volumes(site);
        answer["nodes"] = site.hosts.keys().copied().filter(|host| !is_bound || *host == guest.host).collect();
    }
    reply(answer)
}

pub fn config(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(settings(site.guest(call)?, call.params.text("snapname"))?)
}

pub fn settings(guest: &Guest, name: &str) -> Outcome<Value> {
    let snapshot = guest.snapshot(name)?;
    let mut settings: Value = snapshot.config.iter().map(|(key, value)| (key, guest.typed(key, value))).collect();
    settings["snaptime"] = snapshot.time.into();
    if !snapshot.description.is_empty() {
        settings["description"] = json!(snapshot.description);
    }
    Ok(settings)
}

pub fn describe(site: &mut Site, call: &Call) -> Outcome<Reply> {
    if let Some(description) = call.params.get("description") {
        site.guest(call)?.check_lock()?;
        site.require_writable(call)?;
        site.guest_mut(call)?.describe_snapshot(call.params.text("snapname"), description)?;
    }
    Ok(Reply::nothing())
}

pub fn create(_: &mut Site, call: &Call) -> Outcome<Reply> {
    let name = call.params.text("snapname");
    let is_reserved = name == "current" || name.eq_ignore_ascii_case(call.kind.pick("pending", "vzdump"));
    ensure!(!is_reserved, "unable to use snapshot name '{name}' (reserved name)");
    let check: Step = |site, guest, call| {
        let name = call.params.text("snapname");
        ensure!(!guest.is_template(), "you can't take a snapshot if it's a template");
        ensure!(!guest.snapshots.contains_key(name), "snapshot name '{name}' already used");
        ensure!(guest.can_snapshot(site), "snapshot feature is not available");
        Ok(())
    };
    Ok(locking_task(call, "snapshot", "snapshot", check, |site, guest, call| {
        let name = call.params.text("snapname");
        guest.take_snapshot(site, name, guest.running && call.params.flag("vmstate"))?;
        guest.describe_snapshot(name, call.params.text("description"))
    }))
}

pub fn delete(_: &mut Site, call: &Call) -> Outcome<Reply> {
    let check: Step = |_, guest, call| guest.snapshot(call.params.text("snapname")).map(|_| ());
    Ok(locking_task(call, "delsnapshot", "snapshot-delete", check, |_, guest, call| {
        guest.delete_snapshot(call.params.text("snapname"))
    }))
}

pub fn roll_back(_: &mut Site, call: &Call) -> Outcome<Reply> {
    let stop: Step = |_, guest, call| {
        guest.snapshot(call.params.text("snapname"))?;
        guest.running = false;
        Ok(())
    };
    Ok(locking_task(call, "rollback", "rollback", stop, |site, guest, call| {
        let name = call.params.text("snapname");
        guest.roll_back(site, name)?;
        if guest.snapshot(name)?.vmstate {
            power::boot(site, guest)?;
        } else if call.params.flag("start") {
            power::start_task(&call.follow_up());
        }
        Ok(())
    }))
}

type Step = fn(&mut Site, &mut Guest, &Call) -> Outcome;

/// A task that runs `before`, keeps `lock` in the configuration while it works, and ends with `after`.
fn locking_task(call: &Call, verb: &str, lock: &'static str, before: Step, after: Step) -> Reply {
    call.start_task(&format!("{}{verb}", call.kind.pick("qm", "vz")), call.vmid(), move |task| async move {
        let call = &task.call;
        let file_lock = call.lock_guest(call.vmid()).await?;
        task.with(|site| {
            site.require_writable(call)?;
            site.change_guest(call, |site, guest| {
                guest.check_lock()?;
                before(site, guest, call)?;
                guest.config.set("lock", lock);
                Ok(())
            })
        })?;
        drop(file_lock);
        let begun = task.begin_work().await;
        task.step().await;
        task.with(|site| {
            site.change_guest(call, |site, guest| {
                guest.config.remove("lock");
                begun?;
                after(site, guest, call)
            })
        })
    })
}
