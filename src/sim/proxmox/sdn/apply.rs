//! Applying or discarding what is staged, and the lock that version 9 has for keeping others out meanwhile.

use super::Sdn;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::properties::random_uuid;
use crate::sim::proxmox::sections::write;
use crate::sim::proxmox::site::Site;

/// Commits everybody's changes at once. The task only reloads the hosts, and ends well even if none of them could.
pub fn apply(site: &mut Site, call: &Call) -> Outcome<Reply> {
    write(site, "could not commit SDN config: ", |site| {
        site.sdn.check_lock(call)?;
        site.sdn.running = site.sdn.staged.clone();
        site.sdn.applies += 1;
        release_if_asked(&mut site.sdn, call);
        Ok(())
    })?;
    Ok(call.start_task("reloadnetworkall", "", |task| async move {
        task.begin_work().await?;
        task.step().await;
        task.with(|site| {
            for host in site.hosts.keys().copied().collect::<Vec<_>>() {
                task.log(format!("{host}: reloading network config"));
                if let Err(error) = site.reload_network(host) {
                    task.log(format!("{host}: {error}"));
                }
            }
        });
        Ok(())
    }))
}

pub fn roll_back(site: &mut Site, call: &Call) -> Outcome<Reply> {
    write(site, "could not rollback SDN configuration: ", |site| {
        site.sdn.check_lock(call)?;
        site.sdn.staged = site.sdn.running.clone();
        release_if_asked(&mut site.sdn, call);
        Ok(())
    })
}

pub fn lock(site: &mut Site, call: &Call) -> Outcome<Reply> {
    write(site, "could not acquire lock for SDN config: ", |site| {
        site.sdn.check_lock(call)?;
        ensure!(
            call.params.flag("allow-pending") || site.sdn.staged == site.sdn.running,
            "configuration has pending changes at /usr/share/perl5/PVE/API2/Network/SDN.pm line 150."
        );
        site.sdn.lock = Some(random_uuid());
        Ok(())
    })?;
    reply(&site.sdn.lock)
}

pub fn unlock(site: &mut Site, call: &Call) -> Outcome<Reply> {
    write(site, "could not release lock: ", |site| {
        if !call.params.flag("force") {
            site.sdn.check_lock(call)?;
        }
        site.sdn.lock = None;
        Ok(())
    })
}

/// The schema gives `release-lock` the default 1, which the real handlers never look up.
fn release_if_asked(sdn: &mut Sdn, call: &Call) {
    if call.params.flag("release-lock") {
        sdn.lock = None;
    }
}
