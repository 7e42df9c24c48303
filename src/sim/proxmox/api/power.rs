//! Starting and stopping guests.

use std::time::Duration;

use super::ha;
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::guest::{Guest, Kind, is_attached_volume};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::tasks::Task;
use crate::sim::proxmox::{container, network, vm};
use crate::sim::unix_time;

/// What one second of a shutdown timeout shrinks to.
const SECOND: Duration = Duration::from_millis(10);
/// Thirty seconds on a real host: three times as long as a task waits for the lock.
const SLOW_CLEANUP: Duration = Duration::from_millis(1500);
const DEFAULT_SHUTDOWN_SECONDS: u32 = 60;

fn task_type(call: &Call, verb: &str) -> String {
    format!("{}{verb}", call.kind.pick("qm", "vz"))
}

pub fn start(site: &mut Site, call: &Call) -> Outcome<Reply> {
    call.refuse_root_options(&["skiplock"])?;
    if call.kind == Kind::Container {
        ensure!(!site.guest(call)?.running, "CT {} already running", call.vmid());
    }
    site.require_quorum()?;
    Ok(if site.is_ha_managed(call.vmid()) { ha::request_state(call, "hastart", "started") } else { start_task(call) })
}

pub fn start_task(call: &Call) -> Reply {
    call.guest_task(&task_type(call, "start"), |site, task| {
        site.require_quorum()?;
        site.change_guest(&task.call, |site, guest| {
            ensure!(!guest.is_template(), "you can't start a {} if it's a template", guest.kind.pick("vm", "CT"));
            check_lock(guest, &task.call)?;
            ensure!(!guest.running, "{} {} already running", guest.kind.label(), guest.vmid);
            boot(site, guest)?;
            for warning in vm::start_warnings(guest).iter() {
                task.warn(warning);
            }
            Ok(())
        })
    })
}

/// Applies what is pending and powers the guest on.
pub fn boot(site: &mut Site, guest: &mut Guest) -> Outcome {
    match guest.kind {
        Kind::Vm => vm::pending::apply_what_can_be(site, guest),
        Kind::Container => container::update::apply_all(site, guest)?,
    }
    if let Some(script) = guest.config.get("hookscript") {
        let prefix = format!("hookscript error for {} on pre-start: ", guest.vmid);
        site.check_hook_script(guest.host, script).map_err(|error| error.prefixed(&prefix))?;
    }
    for (_, volid) in guest.volumes().filter(|(slot, volid)| is_attached_volume(slot) && volid.contains(':')) {
        if !volid.starts_with('/') {
            site.check_storage_of(guest.host, volid)?;
            ensure!(site.volume(guest.host, volid).is_ok(), "volume '{volid}' does not exist");
        }
    }
    guest.config.slots("net").try_for_each(|(_, nic)| site.check_bridge(guest.host, nic))?;
    if guest.kind == Kind::Vm {
        guest.config.slots("net").try_for_each(|(slot, nic)| network::check_vm_mtu(site, guest.host, slot, nic))?;
        vm::check_topology(&guest.config)?;
        vm::check_mappings(site, guest, guest.host)?;
        vm::cloud_init::boot(site, guest)?;
    }
    guest.running = true;
    guest.started = unix_time();
    guest.pid = fastrand::u32(1000..4_000_000);
    guest.boots += 1;
    Ok(())
}

/// Powers the guest off, which brings its pending changes into force. One that fails stays pending, unreported.
pub fn halt(site: &mut Site, guest: &mut Guest) {
    if !guest.running {
        return;
    }
    guest.running = false;
    match guest.kind {
        Kind::Vm => vm::pending::apply_what_can_be(site, guest),
        Kind::Container => container::update::apply_all(site, guest).unwrap_or_default(),
    }
}

pub fn stop(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_halt(site, call)?;
    if site.is_ha_managed(call.vmid()) {
        return Ok(ha::request_state(call, "hastop", "stopped"));
    }
    if call.params.flag("overrule-shutdown") {
        let (shutdown, vmid) = (task_type(call, "shutdown"), call.vmid().to_string());
        call.simulator.tasks.kill(|record| record.kind == shutdown && record.id == vmid);
    }
    Ok(stop_task(call))
}

pub fn stop_task(call: &Call) -> Reply {
    call.guest_task(&task_type(call, "stop"), |site, task| {
        check_lock(site.guest(&task.call)?, &task.call)?;
        cut_power(site, &task.call)
    })
}

pub fn shutdown(site: &mut Site, call: &Call) -> Outcome<Reply> {
    check_halt(site, call)?;
    if site.is_ha_managed(call.vmid()) {
        return Ok(ha::request_state(call, "hastop", "stopped"));
    }
    Ok(call.start_task(&task_type(call, "shutdown"), call.vmid(), shut_down))
}

pub fn reboot(site: &mut Site, call: &Call) -> Outcome<Reply> {
    ensure!(site.guest(call)?.running, "{} {} not running", call.kind.label(), call.vmid());
    Ok(call.start_task(&task_type(call, "reboot"), call.vmid(), |task| async move {
        shut_down(task.clone()).await?;
        if task.call.kind == Kind::Container {
            return task.with(|site| site.change_guest(&task.call, boot));
        }
        // The task ends once the VM is down. The host starts it again by itself.
        start_task(&task.call.follow_up());
        Ok(())
    }))
}

pub fn reset(site: &mut Site, call: &Call) -> Outcome<Reply> {
    call.refuse_root_options(&["skiplock"])?;
    ensure!(site.guest(call)?.running, "VM {} not running", call.vmid());
    Ok(call.guest_task("qmreset", |site, task| {
        let guest = site.guest_mut(&task.call)?;
        check_lock(guest, &task.call)?;
        guest.boots += 1;
        vm::cloud_init::read_drive(guest);
        Ok(())
    }))
}

async fn shut_down(task: Task) -> Outcome {
    let call = &task.call;
    let file_lock = call.lock_guest(call.vmid()).await?;
    task.begin_work().await?;
    task.step().await;
    let wait = task.with(|site| {
        let guest = site.guest(call)?;
        check_lock(guest, call)?;
        let configured = Properties::read(guest.config.text("startup"), "order").number("down");
        let seconds = call.params.number("timeout").or(configured).unwrap_or(DEFAULT_SHUTDOWN_SECONDS);
        Outcome::Ok((guest.running && guest.ignores_shutdown).then_some(SECOND * seconds))
    })?;
    if let Some(wait) = wait {
        tokio::time::sleep(wait).await;
        let refusal = call.kind.pick("VM quit/powerdown failed - got timeout", "container did not stop");
        ensure!(call.params.flag("forceStop"), "{refusal}");
    }
    let is_slow = task.with(|site| site.guest(call).is_ok_and(|guest| guest.running && guest.slow_cleanup));
    task.with(|site| cut_power(site, call))?;
    if is_slow && call.version() > 8 && call.kind == Kind::Vm {
        call.simulator.spawner.spawn(async move {
            tokio::time::sleep(SLOW_CLEANUP).await;
            drop(file_lock);
        });
    }
    Ok(())
}

fn check_halt(site: &Site, call: &Call) -> Outcome {
    call.refuse_root_options(&["skiplock", "keepActive"])?;
    if call.kind == Kind::Container {
        ensure!(site.guest(call)?.running, "CT {} not running", call.vmid());
    }
    Ok(())
}

fn check_lock(guest: &Guest, call: &Call) -> Outcome {
    if call.params.flag("skiplock") { Ok(()) } else { guest.check_lock() }
}

fn cut_power(site: &mut Site, call: &Call) -> Outcome {
    site.change_guest(call, |site, guest| {
        halt(site, guest);
        Ok(())
    })
}
