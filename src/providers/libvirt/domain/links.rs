//! Whether what a NIC is plugged into is there. libvirt takes any name, and fails only when the guest starts.

use super::Domain;
use super::definition::Definition;
use super::spec::DomainSpec;
use crate::base::document::Problem;
use crate::plan::{Address, Need, Observation, Obstacle, Scene};
use crate::providers::libvirt::Network;
use crate::providers::libvirt::xml::Element;

pub fn check_declared(scene: &Scene<Domain>, spec: &DomainSpec) -> Result<(), Obstacle> {
    for slot in spec.macs.keys() {
        check(scene, spec.text(&format!("nics.{slot}.network")), spec.text(&format!("nics.{slot}.bridge")))?;
    }
    Ok(())
}

pub fn check_defined(scene: &Scene<Domain>, definition: &Definition) -> Result<(), Obstacle> {
    definition.xml.all("devices/interface").try_for_each(|nic| check_nic(scene, nic))
}

pub fn check_nic(scene: &Scene<Domain>, nic: &Element) -> Result<(), Obstacle> {
    check(scene, nic.get("source", "network"), nic.get("source", "bridge"))
}

fn check(scene: &Scene<Domain>, network: Option<&str>, bridge: Option<&str>) -> Result<(), Obstacle> {
    match (network, bridge) {
        (Some(network), _) => check_network(scene, network),
        (None, Some(bridge)) => check_bridge(scene, bridge),
        (None, None) => Ok(()),
    }
}

fn check_network(scene: &Scene<Domain>, name: &str) -> Result<(), Obstacle> {
    let address = Address::of::<Network>(scene.provider, name);
    let problem = match scene.inventory.networks.find(name) {
        Observation::Present(live) => match &live.running {
            Some(running) if running.get("forward", "mode") == Some("bridge") => {
                return running.get("bridge", "name").map_or(Ok(()), |bridge| check_bridge(scene, bridge));
            }
            Some(_) => return Ok(()),
            None => {
                Problem::new(format!("the network {name} is not running")).hint(format!("run `virsh net-start {name}`"))
            }
        },
        // It may well work.
        Observation::Unknown(_) => return Ok(()),
        Observation::Absent | Observation::NotLooked => Problem::new(format!("the host has no network named {name}"))
            .hint("define it, or declare it with a `cidr` in place of `existing`"),
    };
    if scene.desired.at(&address).is_some() {
        return Err(Obstacle::After(Need::in_place(&address).into()));
    }
    Err(Obstacle::Conflict(problem))
}

fn check_bridge(scene: &Scene<Domain>, name: &str) -> Result<(), Obstacle> {
    if !scene.inventory.lacks_interface(name) {
        return Ok(());
    }
    let mut here = scene.desired.resources().iter().filter(|resource| resource.address.provider == *scene.provider);
    if let Some(maker) = here.find(|resource| resource.spec::<Network>().is_some_and(|spec| spec.makes_bridge(name))) {
        return Err(Obstacle::After(Need::in_place(&maker.address).into()));
    }
    let problem = Problem::new(format!("the host has no bridge named {name}"));
    Err(Obstacle::Conflict(problem.hint("create it on the host, or name one that `virsh iface-list --all` shows")))
}

/// For each declared guest that is kept stopped: why it could not be started.
pub fn faults(scene: &Scene<Domain>) -> Vec<(String, Problem)> {
    let mut faults = Vec::new();
    for resource in scene.desired.resources().iter().filter(|resource| resource.address.provider == *scene.provider) {
        if let Some(spec) = resource.spec::<Domain>()
            && !spec.starts()
            && let Err(Obstacle::Conflict(mut problem)) = check_declared(scene, spec)
        {
            problem.message = format!("{} could not be started: {}", resource.id, problem.message);
            faults.push((spec.name.clone(), problem));
        }
    }
    faults
}
