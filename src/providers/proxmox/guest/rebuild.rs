//! Gives a guest a new boot disk. A VM's is swapped in place. Proxmox cannot swap a container's root, so a container
//! is made anew, and only if it has nothing else to lose.

use super::super::api::params;
use super::super::description;
use super::super::execute::Operation;
use super::super::inventory::{Inventory, LiveGuest, Volume};
use super::super::properties::family;
use super::super::vm::find_template;
use super::belongings::undeclared_settings;
use super::create::create_on;
use super::execute::Action;
use super::kind::mac;
use super::update::step;
use super::work::spec_of;
use super::{Device, FIRST_BOOT, GuestSpec, GuestType, Next, Source, UNSEEN, scratch, shrinks, size};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::rollout::{KEPT_NOTE, Marks, REPLACED_NOTE, Replacement, SOURCE_NOTE};
use crate::plan::{Obstacle, Resource, Step, Value, View};
use crate::provider::guest::in_words;

fn hold<T>(message: impl Into<String>, hint: impl Into<String>) -> Result<T, Obstacle> {
    Err(Obstacle::Held(Problem::new(message.into()).hint(hint.into())))
}

pub(super) fn describe(volume: &Volume) -> String {
    let size = volume.size.map(|size| format!("{size} ")).unwrap_or_default();
    format!("its {size}disk {} ({})", volume.slot, volume.id)
}

/// Finds the resource that declares the guest with a vmid, on the same provider.
type Declared<'a> = dyn Fn(&str) -> Option<&'a Resource> + 'a;

pub fn replacement(
    inventory: &Inventory,
    spec: &GuestSpec,
    live: &LiveGuest,
    declared: &Declared<'_>,
) -> Result<Replacement, Obstacle> {
    if live.flag("template") {
        return hold("it is a template", "declare a new template beside it");
    } else if live.flag("protection") {
        return hold("it is protected", "declare `protection: false` for the rebuild");
    } else if live.value("parent").is_some() {
        return hold("it has snapshots, which need the old disk", "delete them in Proxmox");
    }
    if live.guest_type == GuestType::Vm {
        let new = NewDisk::of(inventory, spec, live)?;
        let source = match new.source {
            Origin::Template(template) => {
                // Once the disk is swapped, all that is left is to clear up.
                if !is_swapped(live) {
                    check_current(inventory, template, declared)?;
                }
                format!("a copy of the template {} ({})", template.value("name").unwrap_or_default(), template.vmid)
            }
            Origin::File(id) => format!("a copy of {id}"),
            Origin::Nothing => "an empty one".to_owned(),
        };
        let loss = match former_boot_disk(live) {
            Some(former) => format!("its former boot disk ({former}), which has been replaced by {source}"),
            None => format!("{}, and puts {source} in its place", describe(&new.old)),
        };
        return Ok(Replacement { fields: vec![format!("disks.{}", new.old.slot)], loss });
    }
    let root = check_container(spec, live)?;
    check_belongings(declared(&live.vmid), spec, live)?;
    let host = spec.host.as_ref().unwrap_or(&live.host);
    inventory.check_content(host, spec.text("rootfs.storage").unwrap_or_default(), "rootdir")?;
    creation(inventory, spec, live, &Mark::new("", String::new(), ""))?;
    scratch::find(inventory, live)?;
    let fields = UNSEEN.into_iter().chain(["rootfs", "unprivileged", FIRST_BOOT]).map(String::from).collect();
    let source = spec.text("osTemplate").unwrap_or_default();
    Ok(Replacement { fields, loss: format!("{}, and makes a new container from {source}", describe(&root)) })
}

/// A template is never rebuilt, so one whose manifest has got another image still holds the old one. So does a
/// template that was cloned from such a one.
fn check_current(inventory: &Inventory, template: &LiveGuest, declared: &Declared<'_>) -> Result<(), Obstacle> {
    let mut seen = Vec::new();
    let mut next = Some(template);
    while let Some(template) = next.filter(|template| !seen.contains(&&template.vmid)) {
        seen.push(&template.vmid);
        let Some(resource) = declared(&template.vmid) else { break };
        let built_from = template.stamp.mark().and_then(|mark| mark.note(SOURCE_NOTE));
        let wanted = resource.guest.as_deref().and_then(|rules| rules.source.as_deref());
        if let Some((built_from, wanted)) = built_from.zip(wanted)
            && built_from != wanted
        {
            return hold(
                format!("the template {} was built from {built_from}, and its manifest now says {wanted}", resource.id),
                "a template is never rebuilt; declare a new one, with another name and vmid, and clone that",
            );
        }
        next = match spec_of(resource).map(|spec| (&spec.source, spec.image_field())) {
            Some((Source::Clone(source), None)) => find_template(inventory, &source.from, Some(&template.host)).ok(),
            _ => None,
        };
    }
    Ok(())
}

fn check_belongings(resource: Option<&Resource>, spec: &GuestSpec, live: &LiveGuest) -> Result<(), Obstacle> {
    let (Some(resource), Some(belongings)) = (resource, &live.belongings) else {
        return Err(Obstacle::Unknown(Problem::new("its firewall and permissions have not been read")));
    };
    let mut lost = belongings.clone().map_err(Obstacle::Held)?;
    lost.extend(undeclared_settings(resource, spec, live));
    match in_words(lost) {
        Some(lost) => hold(
            format!("Proxmox replaces a container's root only with the whole container, which would lose {lost}"),
            "declare what a manifest can, and remove the rest in Proxmox until the rebuild is done",
        ),
        None => Ok(()),
    }
}

fn creation(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest, mark: &Mark) -> Next {
    create_on(inventory, spec, spec.host.as_ref().unwrap_or(&live.host), mark)
}

/// Gives its root volume.
fn check_container(spec: &GuestSpec, live: &LiveGuest) -> Result<Volume, Obstacle> {
    let (roots, others): (Vec<_>, Vec<_>) =
        live.volumes(View::Configured).into_iter().partition(|volume| volume.slot == "rootfs");
    if let Some(volume) = others.iter().find(|volume| volume.storage().is_some() || !spec.declares_slot(&volume.slot)) {
        return hold(
            format!(
                "Proxmox replaces a container's root only with the whole container, which would lose {}",
                volume.slot
            ),
            "keep such data on a declared bind mount, or create a new container and move it there",
        );
    } else if live.ha_state.is_some() {
        return hold("it is under HA", "declare `ha: false` for the rebuild");
    }
    for slot in live.keys().filter(|key| family(key) == "net") {
        if let Some(present) = mac(live, slot).filter(|present| spec.macs.get(slot) != Some(present)) {
            return hold(format!("{slot} would lose its MAC address"), format!("declare `nics.{slot}.mac: {present}`"));
        }
    }
    roots.into_iter().next().map_or_else(|| hold("it has no root volume", "destroy it and declare it again"), Ok)
}

fn is_disk(volume: &Volume) -> bool {
    !volume.is_cdrom && ["scsi", "virtio", "sata", "ide"].contains(&family(&volume.slot))
}

/// The first disk in a VM's boot order, or its only one.
pub fn boot_disk(vm: &LiveGuest) -> Option<Volume> {
    let mut disks: Vec<Volume> = vm.volumes(View::Configured).into_iter().filter(is_disk).collect();
    let boot = vm.properties("boot");
    let mut order = boot.get("order").into_iter().flat_map(|order| order.split(';')).chain(vm.value("bootdisk"));
    let first = order.find_map(|slot| disks.iter().position(|disk| disk.slot == slot));
    first.or((disks.len() == 1).then_some(0)).map(|position| disks.swap_remove(position))
}

/// The boot order can be changed by hand, so the manifest must point at the same disk.
fn check_meant(spec: &GuestSpec, live: &LiveGuest, slot: &str) -> Result<(), Obstacle> {
    let disks: Vec<Volume> = live.volumes(View::Configured).into_iter().filter(is_disk).collect();
    let mut ordered = spec.text("bootOrder").into_iter().flat_map(|order| order.split(", "));
    let first = ordered.find(|slot| disks.iter().any(|disk| disk.slot == *slot));
    let with_image = spec.image_field().and_then(Device::parse).map(|device| device.slot);
    let images = spec.values.keys().filter(|key| key.ends_with(".image")).count();
    let is_evident = disks.len() == 1 || images == 1 || matches!(spec.source, Source::Clone(_)) && images == 0;
    match first.into_iter().chain(with_image).find(|meant| *meant != slot) {
        Some(meant) => hold(
            format!("it boots from {slot}, but its manifest makes {meant} the boot disk"),
            "correct the manifest, or the guest's boot order in Proxmox",
        ),
        None if first.is_none() && !is_evident => {
            hold("its manifest does not say which disk it boots from", "set `bootOrder`")
        }
        None => Ok(()),
    }
}

/// What a new disk is a copy of.
enum Image<'a> {
    Nothing,
    Volume(String),
    /// The boot disk of a template on another host.
    Elsewhere(&'a LiveGuest),
}

/// What the manifest says that a new disk is made from.
enum Origin<'a> {
    Nothing,
    File(String),
    Template(&'a LiveGuest),
}

struct NewDisk<'a> {
    source: Origin<'a>,
    old: Volume,
    storage: String,
    image: Image<'a>,
    gib: f64,
}

impl<'a> NewDisk<'a> {
    fn of(inventory: &'a Inventory, spec: &GuestSpec, live: &LiveGuest) -> Result<Self, Obstacle> {
        let Some(old) = boot_disk(live) else {
            return hold("it is not clear which disk it boots from", "set `bootOrder`");
        };
        let (slot, field) = (&old.slot, format!("disks.{}", old.slot));
        let (Some(device), true) = (Device::parse(&field), old.owner() == Some(&live.vmid)) else {
            return hold(format!("it boots from {}, which belongs to another guest", old.id), "set `bootOrder`");
        };
        check_meant(spec, live, slot)?;
        let (wanted_size, image_key) = (spec.values.get(&device.key("size")), device.key("image"));
        let (source, image) = match (spec.text(&image_key), &spec.source) {
            (Some(image), _) => {
                spec.files.get(&image_key).map_or(Ok(()), |file| file.check(inventory, &live.host))?;
                if let Some(problem) = live.unmet.get(&image_key) {
                    return Err(Obstacle::Held(problem.clone()));
                }
                (Origin::File(image.to_owned()), Image::Volume(image.to_owned()))
            }
            (None, Source::Clone(source)) => {
                let template = find_template(inventory, &source.from, Some(&live.host))?;
                (Origin::Template(template), template_disk(inventory, template, live, slot, wanted_size)?)
            }
            (None, Source::Nothing) => {
                let has_installer = spec
                    .values
                    .iter()
                    .any(|(key, value)| key.starts_with("cdroms.") && *value != Value::text(super::EMPTY_DRIVE))
                    || spec.text("bootOrder").is_some_and(|order| order.contains("net"));
                if !has_installer || wanted_size.is_none() {
                    let hint =
                        format!("declare `clone`, an `image` for {slot}, or its `size` and a CD to install from");
                    return hold("the manifest does not say what its new disk is to be made from", hint);
                }
                (Origin::Nothing, Image::Nothing)
            }
        };
        let storage = spec.text(&device.key("storage")).or(old.storage()).unwrap_or_default().to_owned();
        inventory.check_content(&live.host, &storage, "images")?;
        let gib = size(wanted_size).map_or(0.0, |size| size.mib() as f64 / 1024.0);
        Ok(Self { source, old, storage, image, gib })
    }

    /// With the old disk's options. Proxmox detaches the old volume in the same write.
    fn drive(&self, spec: &GuestSpec, live: &LiveGuest, image: Option<String>) -> String {
        let slot = &self.old.slot;
        let of_clone = if let Source::Clone(source) = &spec.source { source.format } else { None };
        let as_before = self.old.id.ends_with(".qcow2").then(|| "qcow2".to_owned());
        let format =
            spec.format_of(slot).map(str::to_owned).or(of_clone.map(|format| format.to_string())).or(as_before);
        let mut drive = live.properties(slot);
        drive.set("file", Some(format!("{}:{}", self.storage, if image.is_some() { 0.0 } else { self.gib })));
        drive.set("size", None);
        drive.set("format", format);
        drive.set("import-from", image);
        drive.to_string()
    }
}

fn template_disk<'a>(
    inventory: &Inventory,
    template: &'a LiveGuest,
    live: &LiveGuest,
    slot: &str,
    wanted_size: Option<&Value>,
) -> Result<Image<'a>, Obstacle> {
    let Some(disk) = boot_disk(template).filter(|disk| disk.slot == slot) else {
        let message = format!("it boots from {slot}, and its template does not");
        return hold(message, "use a template that does, or set `bootOrder`");
    };
    shrinks(slot, disk.size.map(Value::text).as_ref(), wanted_size).map_or(Ok(()), |why| Err(Obstacle::Held(why)))?;
    if template.host == live.host {
        return Ok(Image::Volume(disk.id));
    }
    let is_shared = |volume: &Volume| volume.storage().is_some_and(|storage| inventory.is_shared(storage));
    if !template.volumes(View::Configured).iter().all(is_shared) {
        let message =
            format!("its template is on storage that only {} has, and the guest runs on {}", template.host, live.host);
        return hold(message, "keep the template on shared storage, or give the node a template on its own host");
    }
    if !is_swapped(live) {
        scratch::find(inventory, live)?;
    }
    Ok(Image::Elsewhere(template))
}

/// The volume that a rebuild under way has replaced, and has yet to destroy.
fn former_boot_disk(live: &LiveGuest) -> Option<&str> {
    let old = live.stamp.mark()?.note(REPLACED_NOTE)?;
    (old != boot_disk(live)?.id).then_some(old)
}

fn is_swapped(live: &LiveGuest) -> bool {
    former_boot_disk(live).is_some()
}

pub fn prepare(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest) -> Result<Option<Step<Operation>>, Obstacle> {
    if live.guest_type == GuestType::Container {
        return scratch::rehearse(inventory, live, creation(inventory, spec, live, &Mark::new("", String::new(), ""))?);
    }
    match NewDisk::of(inventory, spec, live)? {
        NewDisk { image: Image::Elsewhere(template), .. } if !is_swapped(live) => {
            scratch::copy_template(inventory, live, template)
        }
        _ => Ok(None),
    }
}

pub fn next(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest, marks: &Marks) -> Next {
    if live.guest_type == GuestType::Container {
        let create = creation(inventory, spec, live, &marks.anew)?;
        if let Some(rehearsed) = scratch::find(inventory, live)? {
            return scratch::remove(inventory, rehearsed);
        }
        let step = step(inventory, live, "replace the container".into(), Action::Recreate(Box::new(create.operation)))?;
        return Ok(step.in_lanes(create.lanes));
    }
    let mark = |summary: &str, mark: &Mark| -> Result<Step<Operation>, Obstacle> {
        let request = params([("description", &description::join(&live.description, Some(mark)))]);
        step(inventory, live, summary.into(), Action::configure(request))
    };
    let new = NewDisk::of(inventory, spec, live)?;
    let Some(old) = marks.present.note(REPLACED_NOTE) else {
        let mut noted = marks.present.clone();
        noted.notes.insert(REPLACED_NOTE.into(), new.old.id);
        return mark("record the old boot disk", &noted);
    };
    if new.old.id == old {
        if let Some(step) = prepare(inventory, spec, live)? {
            return Ok(step);
        }
        let image = match &new.image {
            Image::Nothing => None,
            Image::Volume(id) => Some(id.clone()),
            Image::Elsewhere(_) => match scratch::find(inventory, live)?.and_then(boot_disk) {
                Some(disk) => Some(disk.id),
                None => return hold("the copy of its template has no boot disk", "destroy that copy in Proxmox"),
            },
        };
        let request = params([(&new.old.slot, &new.drive(spec, live, image))]);
        let action = Action::Configure {
            params: request,
            as_root: false,
            as_task: true,
            confirm: None,
            rebuild_cloud_init: false,
        };
        let step = step(inventory, live, format!("replace {}", new.old.slot), action)?;
        return Ok(step.in_lanes([inventory.lane(&live.host, &new.storage)]));
    }
    match scratch::own(inventory, live) {
        Ok(Some(copy)) => return scratch::remove(inventory, copy),
        Err(obstacle) if matches!(new.image, Image::Elsewhere(_)) => return Err(obstacle),
        _ => {}
    }
    match live.volumes(View::Configured).into_iter().find(|volume| volume.id == old && family(&volume.slot) == "unused")
    {
        Some(volume) if marks.keeps_old => {
            let mut done = marks.done.clone();
            done.notes.insert(KEPT_NOTE.into(), super::undo::kept_note(inventory, live, &volume));
            mark("record the new generation", &done)
        }
        Some(volume) => step(inventory, live, "destroy the old boot disk".into(), Action::DestroyVolume(volume.slot)),
        None => mark("record the new generation", &marks.done),
    }
}
