//! How a network is compared, and its next step.

use super::definition::{self, Editor, is_dhcp_key};
use super::host::{Action, LiveNetwork, Operation};
use super::manifest::{Mode, NetworkSpec};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp, storing};
use crate::plan::register::Traces;
use crate::plan::{
    Change, Data, Disruption, Effect, HOLD, Hold, Identities, Identity, Kind, Next, Observation, Obstacle, Scene, Step,
    Update, Value, View,
};
use crate::providers::libvirt::inventory::{Inventory, await_unused};
use crate::providers::libvirt::names::short;
use crate::providers::libvirt::xml::Element;
use crate::providers::libvirt::{PROVIDER, client, marks, service};

pub struct Network;

fn step(summary: impl Into<String>, name: &str, live: Option<&LiveNetwork>, action: Action) -> Next<Network> {
    let operation = Operation { name: name.to_owned(), seen: live.map(|live| live.stored.clone()), action };
    // libvirt picks a free bridge name without reserving it.
    Ok(Step::new(summary, client::Operation::Network(Box::new(operation))).in_lanes(["networks".to_owned()]))
}

impl LiveNetwork {
    fn step(&self, summary: impl Into<String>, action: Action) -> Next<Network> {
        step(summary, &self.reference.name, Some(self), action)
    }

    /// Whether libvirt hands out addresses on it.
    pub fn leases(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.all("ip").any(|ip| ip.find("dhcp").is_some()))
    }

    /// A MAC can have one entry, so writing a reservation replaces any other that has it.
    fn refuse_taken_mac(&self, spec: &NetworkSpec, key: &str) -> Option<Problem> {
        let name = key.strip_prefix("reservations.")?;
        let mac = spec.written.reservations.get(name)?.mac;
        let is_marked =
            |host| self.stamp.mark().is_some_and(|mark| mark.keys.contains_key(&format!("reservations.{host}")));
        let mut hosts =
            self.running.iter().chain([&self.stored]).flat_map(|network| definition::hosts_with(network, mac));
        let theirs = hosts.find(|host| !host.is_some_and(|host| host == name || is_marked(host)))?;
        let problem = Problem::new(format!(
            "{mac} is reserved for {}, which trueup did not add",
            theirs.unwrap_or("a nameless host")
        ));
        Some(problem.hint("use another MAC, or delete that entry with `virsh net-update`"))
    }

    /// libvirt updates DHCP in a running network, provided that the entries fit the subnet that it is running with.
    fn takes_live(&self, spec: &NetworkSpec, key: &str) -> bool {
        let in_force = self.running.as_ref().and_then(|running| definition::read(running, "cidr"));
        is_dhcp_key(key) && in_force == spec.written.cidr.map(Value::text)
    }
}

/// libvirt would accept the definition, and then fail to start it.
fn check_overlap(scene: &Scene<Network>, name: &str, definition: &Element) -> Result<(), Obstacle> {
    let others = scene.inventory.networks.present().filter(|(other, _)| *other != name);
    for (other, running) in others.filter_map(|(other, live)| Some((other, live.running.as_ref()?))) {
        if let Some(subnet) =
            definition::subnets(running).find(|theirs| definition::subnets(definition).any(|ours| ours == *theirs))
        {
            let problem = Problem::new(format!("the network {other} is running with the subnet {subnet}"));
            return Err(Obstacle::Conflict(problem.hint("use another subnet, or remove that network")));
        }
    }
    Ok(())
}

fn edited(network: &Element, stored: &Element, spec: &NetworkSpec, keys: &[&str]) -> Result<Element, Obstacle> {
    let mut editor = Editor::new(network, stored, &spec.written);
    for key in keys {
        editor.write(key).map_err(Obstacle::Held)?;
    }
    Ok(editor.network)
}

/// libvirt would accept the definition, and then fail to make its bridge.
fn check_bridge_free(scene: &Scene<Network>, spec: &NetworkSpec, live: Option<&LiveNetwork>) -> Result<(), Obstacle> {
    let in_force = live.and_then(|live| live.running.as_ref()?.get("bridge", "name"));
    let mut names = scene.inventory.interfaces.iter().flatten();
    let Some(name) = names.find(|name| spec.makes_bridge(name) && in_force != Some(name.as_str())) else {
        return Ok(());
    };
    let problem = Problem::new(format!("the host already has an interface named {name}"));
    Err(Obstacle::Conflict(problem.hint("give the bridge another name, or use the host's with `mode: bridge`")))
}

impl Kind for Network {
    const NAME: &'static str = "LibvirtNetwork";
    const PROVIDER: &'static str = PROVIDER;
    const HOW_TO_RESTART: &'static str = "stop the guests on the network and apply again; restarting the network while they run would disconnect \
         them";
    const DATA: &'static dyn Data<Self> = &Self;
    const IDENTITIES: &'static dyn Identities<Self> = &Self;
    type Spec = NetworkSpec;
    type Live = LiveNetwork;
    type Inventory = Inventory;
    type Operation = client::Operation;

    fn find<'a>(inventory: &'a Inventory, key: &str) -> Observation<&'a LiveNetwork> {
        inventory.networks.find(key)
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveNetwork)> {
        inventory.networks.present()
    }

    fn stamp(live: &LiveNetwork) -> &Stamp {
        &live.stamp
    }

    /// A port group, since `virsh net-update` can add one to a running network and it does nothing until it is used.
    fn hold(inventory: &Inventory, key: &str) -> Option<Hold> {
        let Observation::Present(live) = inventory.networks.find(key) else { return None };
        let mut groups = live.running.iter().chain([&live.stored]).flat_map(|network| network.all("portgroup"));
        groups.any(|group| group.attribute("name") == Some(HOLD)).then(|| Hold::by(format!("its port group `{HOLD}`")))
    }

    fn read(spec: &NetworkSpec, live: &LiveNetwork, key: &str, view: View) -> Option<Value> {
        // A bridge that libvirt named has no default to return to.
        if key == "bridge" && spec.written.bridge.is_none() {
            return None;
        }
        let running = if view == View::InForce { live.running.as_ref() } else { None };
        let network = running.unwrap_or(&live.stored);
        if key == "dhcpRange" {
            return definition::managed_range(network, &live.stored, &spec.written).map(Value::text);
        }
        live.service.read(key).or_else(|| definition::read(network, key))
    }

    fn default(spec: &NetworkSpec, key: &str) -> Option<Value> {
        match key {
            "mode" => Some(Value::text(Mode::Nat)),
            "dhcp" => Some(Value::text(false)),
            "dhcpRange" if spec.written.serves_dhcp() => spec.written.cidr?.default_range().map(Value::text),
            "dhcpRange" => None,
            _ => service::default(key),
        }
    }

    fn needs_restart(spec: &NetworkSpec, live: &LiveNetwork, key: &str) -> bool {
        !live.guests.is_empty() && !live.takes_live(spec, key)
    }

    fn effect(spec: &NetworkSpec, live: &LiveNetwork, change: &Change) -> Effect {
        if change.key == service::STATE && !live.unplugged.is_empty() {
            let note = format!(
                "stopping the network disconnected these guests, and trueup reconnects only those of this \
                 project: {}",
                live.unplugged.join(", ")
            );
            return Effect { note: Some(note), ..Effect::default() };
        }
        let mut effect = Effect { refusal: live.refuse_taken_mac(spec, &change.key), ..Effect::default() };
        let mut notes = Vec::new();
        let mut rehearsal = Editor::new(&live.stored, &live.stored, &spec.written);
        // A bridged network loses its subnets and routes all at once, which the change of `mode` says.
        if change.key == "mode" || spec.written.mode != Some(Mode::Bridge) {
            match rehearsal.write(&change.key) {
                Ok(()) => notes.extend(rehearsal.effects.note(&change.key)),
                Err(problem) => effect.hold = Some(problem.to_string()),
            }
        }
        if live.service.read(&change.key).is_none() && Self::needs_restart(spec, live, &change.key) {
            effect.disruption = Disruption::Restart;
            notes.push(format!("it is not restarted while these guests run on it: {}", live.guests.join(", ")));
        }
        effect.note = (!notes.is_empty()).then(|| notes.join("; "));
        effect
    }

    fn create(scene: &Scene<Self>, spec: &NetworkSpec, mark: &Mark) -> Next<Self> {
        let blank = Element::new("network").with_child(Element::new("name").with_text(&spec.name));
        let reservations: Vec<_> =
            spec.written.reservations.keys().map(|name| format!("reservations.{name}")).collect();
        let keys: Vec<&str> = definition::KEYS.into_iter().chain(reservations.iter().map(String::as_str)).collect();
        let mut network = edited(&blank, &blank, spec, &keys)?;
        check_bridge_free(scene, spec, None)?;
        check_overlap(scene, &spec.name, &network)?;
        marks::embed(&mut network, Some(mark));
        step("define", &spec.name, None, Action::Define(network))
    }

    fn update(scene: &Scene<Self>, spec: &NetworkSpec, live: &LiveNetwork, update: &Update) -> Next<Self> {
        let keys = update.changes.iter().map(|change| change.key.as_str());
        let mut keys: Vec<&str> = keys.filter(|key| live.service.read(key).is_none()).collect();
        if keys.is_empty() {
            check_bridge_free(scene, spec, Some(live))?;
            let switch = live.service.next(spec.written.autostart, update);
            return live.step(switch.summary(), Action::Switch(switch));
        }
        // The mode decides which elements there are, and DHCP entries go into the subnet.
        keys.sort_by_key(|key| (*key != "mode", is_dhcp_key(key)));
        let stored = edited(&live.stored, &live.stored, spec, &keys)?;
        check_bridge_free(scene, spec, Some(live))?;
        check_overlap(scene, &spec.name, &stored)?;
        let (at_once, later): (Vec<&str>, Vec<&str>) = keys.iter().partition(|key| live.takes_live(spec, key));
        let restart = live.running.is_some() && live.guests.is_empty() && !later.is_empty();
        let edits = match &live.running {
            Some(running) if !restart => {
                definition::dhcp_edits(running, &edited(running, &live.stored, spec, &at_once)?)
            }
            _ => Vec::new(),
        };
        live.step(format!("set {}", keys.join(", ")), Action::Change { stored, edits, restart })
    }

    fn write_mark(_: &Scene<Self>, live: &LiveNetwork, mark: Option<&Mark>) -> Next<Self> {
        let mut network = live.stored.clone();
        for mark in live.stamp.mark().into_iter().chain(mark) {
            definition::remember_range(&mut network, mark);
        }
        marks::embed(&mut network, mark);
        live.step(storing(mark), Action::Define(network))
    }

    fn destroy(scene: &Scene<Self>, live: &LiveNetwork, _: Option<&str>) -> Next<Self> {
        await_unused(scene, |domain| domain.definitions.uses_network(&live.reference.name))?;
        live.step("destroy", Action::Destroy)
    }

    fn warnings(scene: &Scene<Self>) -> Vec<(String, Problem)> {
        let here = scene.desired.resources().iter().filter(|resource| resource.address.provider == *scene.provider);
        let lacking = |spec: &NetworkSpec| {
            let bridge = spec.written.bridge.as_ref()?.to_string();
            if spec.written.mode != Some(Mode::Bridge) || !scene.inventory.lacks_interface(&bridge) {
                return None;
            }
            let problem =
                Problem::new(format!("no guest can start on {}: the host has no bridge named {bridge}", spec.name));
            Some((spec.name.clone(), problem.hint("create it on the host")))
        };
        here.filter_map(|resource| lacking(resource.spec::<Self>()?)).collect()
    }
}

impl Data<Self> for Network {
    fn loss(&self, _: &LiveNetwork, _: Option<&str>) -> String {
        "the network and its leases".to_owned()
    }

    fn as_orphan(&self, live: &LiveNetwork) -> &'static str {
        if live.service.is_active { "it keeps running" } else { "it stays as it is" }
    }

    /// A network holds no data, so one that has vanished is made again.
    fn traces(&self, _: &Inventory, live: &LiveNetwork) -> Traces {
        Traces { identity: Some(short(live.reference.uuid)), ..Traces::default() }
    }
}

impl Identities<Self> for Network {
    fn declared(&self, spec: &NetworkSpec) -> Vec<Identity> {
        [spec.written.cidr, spec.written.cidr6]
            .iter()
            .flatten()
            .map(|subnet| Identity::Subnet(subnet.0.trunc()))
            .collect()
    }

    fn in_use(&self, live: &LiveNetwork) -> Vec<Identity> {
        definition::subnets(&live.stored).map(Identity::Subnet).collect()
    }
}
