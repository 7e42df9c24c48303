//! The step that copies a template.

use super::super::api::{Params, params};
use super::super::execute::Operation;
use super::super::guest::{GuestSpec, GuestType, Next, incomplete, read, shrinks};
use super::super::inventory::{Inventory, LiveGuest};
use super::manifest::CloneSource;
use crate::base::document::{Problem, did_you_mean};
use crate::plan::{Obstacle, Step, View};

/// Of several templates with one name, it is the one on `host`.
pub fn find_template<'a>(inventory: &'a Inventory, from: &str, host: Option<&str>) -> Result<&'a LiveGuest, Obstacle> {
    let vms = || inventory.live_guests().filter(|guest| guest.guest_type == GuestType::Vm);
    let templates = || inventory.templates().filter(|guest| guest.guest_type == GuestType::Vm);
    let is_named =
        |vm: &&LiveGuest| vm.vmid == from || vm.value("name").is_some_and(|name| name.eq_ignore_ascii_case(from));
    let refuse = |message: String, hint: String| Err(Obstacle::Conflict(Problem::new(message).hint(hint)));
    let mut named: Vec<&LiveGuest> = templates().filter(is_named).collect();
    let is_local = |template: &&LiveGuest| Some(template.host.as_str()) == host;
    if named.iter().any(is_local) {
        named.retain(is_local);
    }
    match named[..] {
        [template] => Ok(template),
        [one, other, ..] => refuse(
            format!("the templates {} and {} are both named `{from}`", one.vmid, other.vmid),
            "set `clone.from` to a vmid, or give the guest a `host` that has exactly one of them".into(),
        ),
        [] if vms().any(|vm| is_named(&vm)) => {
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
fn check_devices(spec: &GuestSpec, template: &LiveGuest) -> Result<(), Problem> {
    for device in spec.devices() {
        let (slot, size) = (device.slot, device.key("size"));
        let occupant = template.value(slot).map(|stored| device.stranger(stored));
        let problem = match occupant {
            None => incomplete(spec, &device),
            Some(Some(stranger)) => Some(
                Problem::new(format!("the template has {stranger} in {slot}")).hint("put the disk in another slot"),
            ),
            Some(None) if spec.values.contains_key(&device.key("image")) => Some(
                Problem::new(format!("the template has a disk in {slot}, so no image can be imported there"))
                    .hint("use another slot, or remove `clone`"),
            ),
            Some(None) => shrinks(slot, read(spec, template, &size, View::Configured).as_ref(), spec.values.get(&size)),
        };
        problem.map_or(Ok(()), Err)?;
    }
    Ok(())
}

/// Proxmox clones to another host only through shared storage. Otherwise the copy is made beside the template and
/// then migrated, as any guest on the wrong host is.
pub fn clone(inventory: &Inventory, spec: &GuestSpec, source: &CloneSource, mut request: Params) -> Next {
    let template = find_template(inventory, &source.from, spec.host.as_deref())?;
    let host = spec.host.as_ref().unwrap_or(&template.host);
    inventory.check_host(host)?;
    check_devices(spec, template).map_err(Obstacle::Conflict)?;
    let volumes = template.volumes(View::Configured);
    let wanted = spec.clone_storage();
    let mut all_storages = spec.volumes().filter_map(|volume| spec.storage_of(&volume)).chain(wanted);
    all_storages.try_for_each(|storage| inventory.check_storage(host, storage))?;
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

    request.extend(params([("newid", &spec.vmid.to_string()), ("full", if is_full { "1" } else { "0" })]));
    let storage = wanted.filter(|storage| goes_directly || inventory.may_have_storage(&template.host, storage));
    if let Some(storage) = storage {
        request.insert("storage".into(), storage.into());
    }
    if let Some(format) = source.format {
        request.insert("format".into(), format.to_string());
    }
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
