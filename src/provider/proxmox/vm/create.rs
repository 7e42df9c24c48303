//! The step that brings a VM into being, from a template or from nothing.

use super::super::api::params;
use super::super::description;
use super::super::execute::Operation;
use super::super::inventory::{Inventory, LiveVm};
use super::manifest::CloneSource;
use super::write::Writer;
use super::{PASSWORD, Vm, VmSpec, effect};
use crate::document::{Problem, did_you_mean};
use crate::mark::Mark;
use crate::plan::{Kind, Next, Obstacle, Step, Value, View};

pub fn create(inventory: &Inventory, spec: &VmSpec, mark: &Mark) -> Next<Vm> {
    let name = spec.text("name").unwrap_or_default();
    if let Some((vmid, _)) = inventory.unreadable().find(|(_, listed)| *listed == name) {
        return Err(Obstacle::Unknown(Problem::new(format!(
            "guest {vmid} has the same name and cannot be read, so it may be this one"
        ))));
    }
    let whole_description = description::join(spec.text("description").unwrap_or_default(), Some(mark));
    let identity = [("name", name), ("description", &whole_description)];
    match &spec.clone {
        Some(source) => clone(inventory, spec, source, identity),
        None => from_nothing(inventory, spec, identity),
    }
}

pub fn check_host(inventory: &Inventory, host: &str) -> Result<(), Obstacle> {
    match inventory.hosts.get(host) {
        Some(true) => Ok(()),
        Some(false) => Err(Obstacle::Unknown(Problem::new(format!("its host {host} is offline")))),
        None => {
            let names = || inventory.hosts.keys().map(String::as_str);
            let problem = Problem::new(format!("there is no host {host}"))
                .hint(format!("the hosts are {}", names().collect::<Vec<_>>().join(", ")));
            Err(Obstacle::Conflict(problem))
        }
    }
}

fn from_nothing(inventory: &Inventory, spec: &VmSpec, identity: [(&str, &str); 2]) -> Next<Vm> {
    let first_online = inventory.hosts.iter().find(|(_, online)| **online).map(|(host, _)| host);
    let host = spec.host.as_ref().or(first_online).cloned().unwrap_or_default();
    check_host(inventory, &host)?;
    let mut writer = Writer::new(spec, None);
    // A password given at creation is stored in the clear, and tags need rights that a pool grants only afterwards.
    for (key, value) in spec.values.iter().filter(|(key, _)| ![PASSWORD, "tags"].contains(&key.as_str())) {
        writer.set(key, Some(value)).map_err(Obstacle::Conflict)?;
    }
    let lanes: Vec<_> = writer.storages.iter().map(|storage| inventory.lane(&host, storage)).collect();
    let mut request = writer.into_params();
    request.extend(params(identity).into_iter().chain(params([("vmid", &spec.vmid.to_string())])));
    Ok(Step::new(format!("create on {host}"), Operation::Create { host, params: request }).in_lanes(lanes))
}

fn find_template<'a>(inventory: &'a Inventory, from: &str) -> Result<&'a LiveVm, Obstacle> {
    let templates = || inventory.vms().filter(|vm| vm.flag("template"));
    let is_named =
        |vm: &&LiveVm| vm.vmid == from || vm.value("name").is_some_and(|name| name.eq_ignore_ascii_case(from));
    let refuse = |message: String, hint: String| Err(Obstacle::Conflict(Problem::new(message).hint(hint)));
    match templates().filter(is_named).collect::<Vec<_>>()[..] {
        [template] => Ok(template),
        [one, other, ..] => refuse(
            format!("the templates {} and {} are both named `{from}`", one.vmid, other.vmid),
            "set `clone.from` to a vmid".into(),
        ),
        [] if inventory.vms().any(|vm| is_named(&vm)) => {
            refuse(format!("`{from}` is not a template"), "convert it to one in Proxmox".into())
        }
        [] if inventory.unreadable().any(|(vmid, name)| vmid == from || name == from || name.is_empty()) => {
            Err(Obstacle::Unknown(Problem::new(format!(
                "the template `{from}` is not among the guests that could be read"
            ))))
        }
        [] => {
            let guess = did_you_mean(from, templates().filter_map(|template| template.value("name")));
            refuse(
                format!("there is no template `{from}`"),
                guess.unwrap_or_else(|| "check the name, and that the credentials have VM.Audit on it".into()),
            )
        }
    }
}

/// Finds before the copy what would stop the guest half made.
fn check_devices(spec: &VmSpec, template: &LiveVm) -> Result<(), Problem> {
    for devices in ["disks", "nics"] {
        for slot in spec.slots(devices) {
            let key = format!("{devices}.{slot}.size");
            let problem = match (
                template.value(slot),
                Vm::read(spec, template, &format!("{devices}.{slot}"), View::Configured),
            ) {
                (None, _) => effect::incomplete(spec, devices, slot),
                (Some(_), Some(Value::Present)) => effect::shrinks(
                    slot,
                    Vm::read(spec, template, &key, View::Configured).as_ref(),
                    spec.values.get(&key),
                ),
                (Some(_), _) => Some(
                    Problem::new(format!("the template has a CD drive in {slot}")).hint("put the disk in another slot"),
                ),
            };
            problem.map_or(Ok(()), Err)?;
        }
    }
    Ok(())
}

/// Proxmox clones to another host only through shared storage. Otherwise the copy is made beside the template and
/// then migrated, as any guest on the wrong host is.
fn clone(inventory: &Inventory, spec: &VmSpec, source: &CloneSource, identity: [(&str, &str); 2]) -> Next<Vm> {
    let template = find_template(inventory, source.from.trim())?;
    let host = spec.host.as_ref().unwrap_or(&template.host);
    check_host(inventory, host)?;
    check_devices(spec, template).map_err(Obstacle::Conflict)?;
    let volumes = template.volumes(View::Configured);
    let wanted = spec.clone_storage();
    let mut all_storages = spec.slots("disks").filter_map(|slot| spec.new_disk_storage(slot)).chain(wanted);
    if let Some(storage) = all_storages.find(|storage| !inventory.may_have_storage(host, storage)) {
        return Err(Obstacle::Conflict(
            Problem::new(format!("the storage {storage} is not on {host}")).hint("use another storage or host"),
        ));
    }
    let is_shared = |storage: Option<&str>| storage.is_some_and(|storage| inventory.is_shared(storage));
    let goes_directly = *host == template.host
        || volumes.iter().all(|volume| is_shared(volume.storage())) && (wanted.is_none() || is_shared(wanted));
    let is_full = source.full != Some(false);
    if !goes_directly && !is_full {
        let problem = Problem::new(format!(
            "a linked clone cannot leave {}, since its template is not on shared storage",
            template.host
        ));
        return Err(Obstacle::Conflict(problem.hint("set `clone.full: true`")));
    }

    let mut request = params(identity);
    request.extend(params([("newid", &spec.vmid.to_string()), ("full", if is_full { "1" } else { "0" })]));
    let storage = wanted.filter(|storage| goes_directly || inventory.may_have_storage(&template.host, storage));
    request.extend(storage.map(|storage| ("storage".into(), storage.into())));
    request.extend(source.format.map(|format| ("format".into(), format.to_string())));
    if goes_directly && *host != template.host {
        request.insert("target".into(), host.clone());
    }
    let copied = volumes.iter().filter(|volume| !volume.is_cdrom || volume.is_cloud_init());
    let lanes: Vec<_> = copied
        .filter_map(|volume| storage.or(volume.storage()))
        .map(|storage| inventory.lane(&template.host, storage))
        .collect();
    let operation = Operation::Clone { host: template.host.clone(), template: template.vmid.clone(), params: request };
    Ok(Step::new(format!("clone from {}", source.from), operation).in_lanes(lanes))
}
