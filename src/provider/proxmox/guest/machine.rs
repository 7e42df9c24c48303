//! Guests, as rollouts see them.

use super::super::inventory::LiveGuest;
use super::super::properties::{family, is_drive};
use super::binding::binding;
use super::execute::Action;
use super::kind::mac;
use super::update::step;
use super::{Device, GuestKind, GuestSpec, GuestType, Next, Technology, rebuild};
use crate::plan::rollout::{Machine, Marks, Replacement, Vitals};
use crate::plan::{Address, Change, Obstacle, Scene, Value};
use crate::provider::guest;

pub struct ProxmoxMachine;

impl<T: Technology> Machine<GuestKind<T>> for ProxmoxMachine {
    fn vitals(&self, live: &LiveGuest) -> Vitals {
        let address = guest::first_slot(live.keys().filter(|key| family(key) == "net")).and_then(|slot| {
            let configured = binding(T::TYPE, &format!("nics.{slot}.address"));
            let configured = configured.and_then(|binding| binding.read(live.value(&binding.key)));
            let leased = live.interfaces.iter().filter(|(seen, _)| Some(*seen) == mac(live, slot));
            guest::own_address(configured.as_ref(), leased.flat_map(|(_, addresses)| addresses).copied())
        });
        let agent_answers = T::TYPE == GuestType::Vm && !live.interfaces.is_empty();
        Vitals { is_running: live.running, host: Some(live.host.clone()), address, agent_answers }
    }

    fn takes_addresses_at_once(&self) -> bool {
        T::TYPE == GuestType::Container
    }

    fn rebuilds_by_creating(&self) -> bool {
        T::TYPE == GuestType::Container
    }

    fn bars(&self, change: &Change, later: &Change) -> bool {
        change.key == "protection"
            && change.to == Some(Value::text(true))
            && Device::parse(&later.key).is_some_and(|device| is_drive(device.slot))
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
        let declared = |vmid: &str| scene.desired.at(&Address::of::<GuestKind<T>>(scene.provider, vmid));
        rebuild::replacement(scene.inventory, spec, live, &declared)
    }

    fn prepare(&self, scene: &Scene<GuestKind<T>>, spec: &GuestSpec, live: &LiveGuest) -> Option<Next> {
        rebuild::prepare(scene.inventory, spec, live).transpose()
    }

    fn rebuild(&self, scene: &Scene<GuestKind<T>>, spec: &GuestSpec, live: &LiveGuest, marks: &Marks) -> Next {
        rebuild::next(scene.inventory, spec, live, marks)
    }
}
