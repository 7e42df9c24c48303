//! What creating a virtual machine and creating a container have in common.

use super::{ha, power};
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::Outcome;
use crate::sim::proxmox::guest::{Guest, Kind};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::Storage;

impl Site {
    /// The checks that creating either kind of guest begins with.
    pub fn check_creation(&self, call: &Call) -> Outcome {
        self.require_quorum()?;
        let pool = call.params.get("pool");
        self.require_allocation(&call.caller, call.vmid(), pool)?;
        if call.params.flag("start") && call.version() > 8 {
            self.require_on_guest(&call.caller, call.vmid(), pool, "VM.PowerMgmt")?;
        }
        if call.params.flag("ha-managed") { self.require(&call.caller, "/", "Sys.Console") } else { Ok(()) }
    }

    /// Reserves the id at once, and leaves the rest to a task. If that fails, the guest and its new volumes go.
    pub fn creation_task(
        &mut self,
        call: &Call,
        storages: Vec<&'static Storage>,
        build: impl FnOnce(&mut Site, &Call, &mut Guest) -> Outcome + Send + 'static,
    ) -> Reply {
        let vmid = call.vmid();
        self.put_guest(Guest::new(vmid, call.kind, call.host, Properties::from_iter([("lock", "create")])));
        call.start_task(call.kind.pick("qmcreate", "vzcreate"), vmid, |task| async move {
            let call = &task.call;
            let finish = |site: &mut Site| {
                let mut guest = Guest::new(vmid, call.kind, call.host, Properties::default());
                build(site, call, &mut guest).inspect_err(|_| site.free_volumes_of(&guest))?;
                site.put_guest(guest);
                site.finish_creation(vmid, call.params.get("pool"))?;
                if call.params.flag("ha-managed") {
                    ha::enrol(site, call, vmid, if call.params.flag("start") { "started" } else { "stopped" });
                } else if call.params.flag("start") && call.kind == Kind::Container {
                    power::start_task(call);
                } else if call.params.flag("start") {
                    // A failed start does not fail the creation.
                    site.change_guest(call, power::boot).unwrap_or_else(|error| task.log(error.to_string()));
                }
                Ok(())
            };
            let outcome = async {
                let _file_lock = call.lock_guest(vmid).await?;
                task.begin_work().await?;
                task.allocating(&storages, finish).await
            };
            outcome.await.map_err(|error| {
                task.with(|site| site.remove_guest(vmid));
                error.prefixed(&format!("unable to create {} {vmid} - ", call.kind.label()))
            })
        })
    }
}
