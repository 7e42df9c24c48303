//! Guests, as rollouts see them.

use super::super::inventory::LiveGuest;
use super::super::placement;
use super::super::properties::{family, is_drive};
use super::super::vm::{Seed, find_template};
use super::execute::Action;
use super::kind::mac;
use super::update::step;
use super::{Device, GuestKind, GuestSpec, GuestType, Next, Source, Technology, addressing, rebuild, requirements};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::rollout::{Aspect, Backups, Machine, Marks, Replacement, Undo, Vitals};
use crate::plan::{Address, Change, Obstacle, Resource, Scene, StaticAddress, Value, View};
use crate::provider::guest;

pub struct ProxmoxMachine;

impl<T: Technology> Machine<GuestKind<T>> for ProxmoxMachine {
    fn sizes(&self, spec: &GuestSpec, live: &LiveGuest) -> Vec<(String, String)> {
        let mut sizes = crate::provider::guest::sizes::<GuestKind<T>>(spec, live);
        for volume in live.volumes(View::InForce).into_iter().filter(|volume| !volume.is_cdrom) {
            let key = match volume.slot.as_str() {
                "rootfs" => "rootfs.size".to_owned(),
                "efidisk0" | "tpmstate0" => continue,
                slot if slot.starts_with("mp") => format!("mounts.{slot}.size"),
                slot => format!("disks.{slot}.size"),
            };
            sizes.extend(volume.size.map(|size| (key, size.to_string())));
        }
        sizes
    }

    fn vitals(&self, live: &LiveGuest) -> Vitals {
        let of_nic = |slot: &&str| {
            let in_force = addressing::addresses(live, slot, View::InForce);
            let leased = live.interfaces.iter().filter(|(seen, _)| Some(*seen) == mac(live, slot));
            guest::own_addresses(in_force.as_ref(), leased.flat_map(|(_, addresses)| addresses).copied())
        };
        let by_nic: Vec<_> = addressing::nics(live).iter().map(of_nic).collect();
        Vitals {
            is_running: live.running,
            host: Some(live.host.clone()),
            address: by_nic.first().and_then(|addresses| addresses.first().copied()),
            addresses: by_nic.concat(),
            agent_answers: T::TYPE == GuestType::Vm && !live.interfaces.is_empty(),
        }
    }

    fn why_no_address(&self, scene: &Scene<GuestKind<T>>, live: &LiveGuest) -> (String, Option<std::time::Duration>) {
        guest::why_no_address::<GuestKind<T>>(scene.inventory, live, addressing::nics(live).first().copied())
    }

    fn undo(&self) -> Option<&'static dyn Undo<GuestKind<T>>> {
        Some(&Self)
    }

    fn backups(&self) -> Option<&'static dyn Backups<GuestKind<T>>> {
        Some(&Self)
    }

    fn placed(&self, scene: &Scene<GuestKind<T>>, resource: &Resource, live: Option<&LiveGuest>) -> Option<Resource> {
        placement::placed(resource, live, scene.inventory.preflight.placements.get(&*resource.address.key)?)
    }

    fn aspect(&self, key: &str) -> Aspect {
        guest::aspect(key)
    }

    fn is_template(&self, live: &LiveGuest) -> bool {
        live.flag("template")
    }

    fn was_to_stop(&self, mark: &Mark) -> bool {
        guest::was_to_stop(mark)
    }

    fn writes_along(&self, changed: &str, write_only: &str) -> bool {
        // A seed on local storage is made anew on the guest's next host.
        (Seed::holds(changed) || addressing::is_key(changed) || changed == "host") && Seed::holds(write_only)
    }

    fn declared_addresses(&self, spec: &GuestSpec) -> Vec<StaticAddress> {
        addressing::declared(spec)
    }

    fn addresses_in_use(&self, live: &LiveGuest) -> Vec<StaticAddress> {
        addressing::in_use(live)
    }

    fn takes_addresses_at_once(&self) -> bool {
        T::TYPE == GuestType::Container
    }

    fn rebuilds_by_creating(&self) -> bool {
        T::TYPE == GuestType::Container
    }

    fn needs_stopped_guest(&self, spec: &GuestSpec, _: &LiveGuest, change: &Change) -> bool {
        addressing::is_key(&change.key) && spec.seed.is_some() || change.key == super::raw_lines::FIELD
    }

    fn started_with_note(&self, live: &LiveGuest) -> Option<String> {
        addressing::started_with_note(live, &[])
    }

    fn bars(&self, change: &Change, later: &Change) -> bool {
        let protects = change.key == "protection" && change.to == Some(Value::text(true));
        let touches_drive = Device::parse(&later.key).is_some_and(|device| is_drive(device.slot));
        // The seed has the address too, and a reboot from inside would take it up before the guest's turn.
        let carries_address = Seed::holds(&change.key) && addressing::is_key(&later.key);
        protects && touches_drive || carries_address
    }

    fn lost_disk(&self, _: &GuestSpec, live: &LiveGuest, part: &str) -> Option<String> {
        let slot = Device::parse(part)?.slot;
        // A removal that is still pending is taken back.
        if live.value(slot).is_some() || live.is_being_removed(slot) {
            return None;
        }
        let detached = live.volumes(View::Configured).into_iter().filter(|volume| family(&volume.slot) == "unused");
        Some(match guest::in_words(detached.map(|volume| volume.id).collect()) {
            Some(volumes) => format!("attach it again (the guest's unused disks: {volumes})"),
            None => "restore it".to_owned(),
        })
    }

    fn check_start(&self, scene: &Scene<GuestKind<T>>, spec: &GuestSpec, live: &LiveGuest) -> Result<(), Obstacle> {
        requirements::check_start(scene.inventory, spec, live)
    }

    fn shut_down(&self, scene: &Scene<GuestKind<T>>, live: &LiveGuest) -> Next {
        step(scene.inventory, live, "shut down".into(), Action::Shutdown)
    }

    fn start(&self, scene: &Scene<GuestKind<T>>, live: &LiveGuest) -> Next {
        step(scene.inventory, live, "start".into(), Action::Start)
    }

    fn replacement(
        &self,
        scene: &Scene<GuestKind<T>>,
        spec: &GuestSpec,
        live: &LiveGuest,
    ) -> Result<Replacement, Obstacle> {
        scene.inventory.check_restores_known(live)?;
        let declared = |vmid: &str| scene.desired.at(&Address::of::<GuestKind<T>>(scene.provider, vmid));
        rebuild::replacement(scene.inventory, spec, live, &declared)
    }

    fn missing_source(&self, scene: &Scene<GuestKind<T>>, spec: &GuestSpec, live: &LiveGuest) -> Option<Problem> {
        let (Source::Clone(source), None) = (&spec.source, spec.image_field()) else {
            return scene.inventory.preflight.missing_sources.get(&live.vmid).cloned();
        };
        let is_declared = scene.desired.at(&Address::of::<GuestKind<T>>(scene.provider, &source.from)).is_some();
        match find_template(scene.inventory, &source.from, Some(&live.host)) {
            Err(Obstacle::Conflict(problem)) if !is_declared => Some(problem),
            _ => None,
        }
    }

    fn prepare(&self, scene: &Scene<GuestKind<T>>, spec: &GuestSpec, live: &LiveGuest) -> Option<Next> {
        rebuild::prepare(scene.inventory, spec, live).transpose()
    }

    fn rebuild(&self, scene: &Scene<GuestKind<T>>, spec: &GuestSpec, live: &LiveGuest, marks: &Marks) -> Next {
        rebuild::next(scene.inventory, spec, live, marks)
    }
}
