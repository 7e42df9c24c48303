//! Writes that leave Proxmox's pending changes as they found them.
//!
//! Proxmox first stores each key of a write as pending, and then applies what it can. What fails stays pending, and is
//! tried again by every later write, start and stop, when nobody may want it any more.

use super::super::api::{Api, Params, params};
use super::super::inventory::{LiveGuest, drive_size};
use super::super::properties::{Properties, family, is_drive};
use super::execute::Guest;
use crate::base::value::{Interval, Size};
use crate::net::Error;
use crate::plan::View;
use crate::provider::poll::poll;
use reqwest::Method;
use std::time::Duration;

/// Proxmox applies pending changes a moment after the task that stopped the guest has ended.
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(10);

/// A drive's text with the volume, and what describes it, taken from another.
pub fn with_volume_of(slot: &str, text: &str, other: &str) -> String {
    let mut drive = Properties::parse(slot, text);
    let other = Properties::parse(slot, other);
    for name in ["file", "size", "format"] {
        drive.set(name, other.get(name).map(str::to_owned));
    }
    drive.to_string()
}

/// Whether a drive's text asks for a new volume, as `local-lvm:32` does.
fn allocates(slot: &str, text: &str) -> bool {
    let drive = Properties::parse(slot, text);
    let name = drive.get("file").and_then(|file| file.split_once(':')).map(|(_, name)| name);
    is_drive(slot) && name.is_some_and(|name| name.parse::<f64>().is_ok())
}

/// The devices in a value of `boot`.
pub fn boot_slots(boot: &str) -> Vec<String> {
    let boot = Properties::parse("boot", boot);
    boot.get("order").into_iter().flat_map(|order| order.split(';')).map(str::to_owned).collect()
}

impl Guest<'_> {
    /// Both views of its configuration.
    pub(super) async fn read(&self) -> Result<LiveGuest, Error> {
        let rows = self.proxmox.api.get(&self.path(&["pending"]), &Params::new()).await?;
        let mut guest =
            LiveGuest::new(self.target.guest_type, self.target.vmid.clone(), self.target.host.clone(), rows);
        // That keeps the two views apart.
        guest.running = true;
        Ok(guest)
    }

    async fn set(&self, sender: &Api, request: &Params) -> Result<(), Error> {
        sender.run(Method::PUT, &self.path(&["config"]), request, ("task", self.proxmox.timeouts.task)).await
    }

    /// Writes to the configuration. If that fails, none of it stays pending.
    pub(super) async fn write(
        &self,
        sender: &Api,
        method: Method,
        request: &Params,
        limit: (&str, Interval),
    ) -> Result<(), Error> {
        match sender.run(method, &self.path(&["config"]), request, limit).await {
            Ok(()) => self.keep_boot_order(request).await,
            Err(error @ (Error::Rejected(_) | Error::Transient(_))) => match self.take_back(sender, request).await {
                Ok(()) => Err(error),
                Err(Error::Rejected(why)) => Err(Error::Rejected(format!("{error}; {why}"))),
                // The next look shows what is pending.
                Err(_) => Err(error),
            },
            // It was not begun, or may still be at work.
            Err(error) => Err(error),
        }
    }

    /// After a request that removes a volume. If the guest cannot give it up, as when it was started a moment ago,
    /// Proxmox reports success and removes it at the next stop, by when the consent may have been withdrawn.
    pub(super) async fn refuse_postponement(&self, slot: &str, request: &Params) -> Result<(), Error> {
        if !self.read().await?.is_being_removed(slot) {
            return Ok(());
        }
        self.take_back(&self.proxmox.api, request).await?;
        Err(Error::Rejected(format!("{slot} cannot be removed while the guest runs; stop it first")))
    }

    /// Proxmox appends each new CD drive to the boot order.
    async fn keep_boot_order(&self, request: &Params) -> Result<(), Error> {
        let Some(before) = &self.target.boot_order else { return Ok(()) };
        let is_new_cd_drive = |slot: &str| {
            request.get(slot).is_some_and(|drive| drive.contains("media=cdrom"))
                && !boot_slots(before).iter().any(|listed| listed == slot)
        };
        if !request.keys().any(|slot| is_new_cd_drive(slot)) {
            return Ok(());
        }
        let now = self.read().await?;
        let mut slots = boot_slots(now.value("boot").unwrap_or_default());
        if !slots.iter().any(|slot| is_new_cd_drive(slot)) {
            return Ok(());
        }
        slots.retain(|slot| !is_new_cd_drive(slot));
        // Proxmox also turns an order of the old kind, such as `cdn`, into a list.
        let order = if boot_slots(before).is_empty() { before.clone() } else { format!("order={}", slots.join(";")) };
        self.set(&self.proxmox.api, &params([("boot", &order), ("digest", now.digest())])).await
    }

    /// The keys of a request that are pending, and were not so before it.
    fn left_pending(&self, now: &LiveGuest, request: &Params) -> Vec<String> {
        let deleted: Vec<&str> = request.get("delete").into_iter().flat_map(|keys| keys.split(',')).collect();
        let was_sent = |key: &str| request.contains_key(key) || deleted.contains(&key) || key == "boot";
        let mut pending = now.pending();
        pending.retain(|key, value| was_sent(key) && self.target.pending.get(key) != Some(value));
        pending.into_keys().collect()
    }

    async fn take_back(&self, sender: &Api, request: &Params) -> Result<(), Error> {
        let failed = self.read().await?;
        let keys = self.left_pending(&failed, request);
        if keys.is_empty() {
            return Ok(());
        }
        // Proxmox answers with the error of any other pending change although it has done this, so it is read back.
        let reverted = self.set(sender, &params([("revert", &keys.join(","))])).await;
        let now = self.read().await?;
        let left = self.left_pending(&now, request);
        if !left.is_empty() {
            let why = reverted.err().map(|error| format!(" ({error})")).unwrap_or_default();
            return Err(Error::Rejected(format!("{} stays pending{why}; revert it in Proxmox", left.join(", "))));
        }
        // A new volume that was never attached is now unused, and every further try would add one.
        for slot in keys.iter().filter(|slot| request.get(*slot).is_some_and(|text| allocates(slot, text))) {
            let drive = failed.properties(slot);
            let is_it = |key: &&str| family(key) == "unused" && now.value(key) == drive.get("file");
            if let Some(unused) = now.keys().find(is_it) {
                self.set(sender, &params([("delete", unused)])).await?;
            }
        }
        let earlier = keys.iter().filter_map(|key| Some((key.clone(), self.target.pending.get(key)?.clone()?)));
        let mut earlier: Params = earlier.collect();
        // Proxmox takes a device out of the boot order even if it then fails to remove it.
        if let Some(order) = &self.target.boot_order
            && now.value("boot") != Some(order)
            && !request.contains_key("boot")
            && boot_slots(order).iter().all(|slot| now.value(slot).is_some())
        {
            earlier.insert("boot".into(), order.clone());
        }
        if earlier.is_empty() { Ok(()) } else { self.set(sender, &earlier).await }
    }

    /// Moves or grows a volume. Proxmox rewrites only the drive's value in force, so a pending one would bring back the
    /// old size, or the name of a volume that is gone. It is therefore taken back first, and stored again afterwards.
    pub(super) async fn change_volume(
        &self,
        slot: &str,
        call: (Method, &'static str),
        request: &Params,
        limit: (&str, Interval),
    ) -> Result<(), Error> {
        let api = &self.proxmox.api;
        let waiting = self.target.pending.get(slot).and_then(Option::as_deref);
        let mut digest = self.target.digest.clone();
        if waiting.is_some() {
            self.set(api, &params([("revert", slot), ("digest", &digest)])).await?;
            digest = self.read().await?.digest().to_owned();
        }
        let mut request = request.clone();
        request.insert("digest".into(), digest);
        let (method, name) = call;
        let result = api.run(method, &self.path(&[name]), &request, limit).await;
        let may_be_at_work = matches!(result, Err(Error::Overdue(_) | Error::OutcomeUnknown(_)));
        let Some(waiting) = waiting else { return result };
        if may_be_at_work {
            return result;
        }
        let now = self.read().await?;
        let Some(in_force) = now.get(slot, View::InForce) else { return result };
        let again = params([(slot, &with_volume_of(slot, waiting, in_force)), ("digest", now.digest())]);
        result.and(self.set(api, &again).await)
    }

    /// Growing a volume to the size that it has succeeds, and does not correct a drive's text that says otherwise.
    pub(super) async fn correct_size(&self, slot: &str, size: Size) -> Result<(), Error> {
        let now = self.read().await?;
        let mut drive = now.properties(slot);
        if drive.get("size").and_then(drive_size).is_none_or(|stated| stated >= size) {
            return Ok(());
        }
        drive.set("size", Some(format!("{}M", size.mib())));
        self.set(&self.proxmox.api, &params([(slot, &drive.to_string()), ("digest", now.digest())])).await
    }

    /// After a stop. Otherwise the next step would be planned from a configuration that is about to change.
    pub(super) async fn await_clean_up(&self) {
        if self.target.pending.is_empty() {
            return;
        }
        let is_applied = || async { self.read().await.ok()?.pending().is_empty().then_some(()) };
        poll(CLEAN_UP_PATIENCE, is_applied).await;
    }
}
