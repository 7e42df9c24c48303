//! Takes a domain back in a rollback. libvirt cannot rename a volume, so a rebuild that keeps the former boot disk gives
//! the new one the slot's other name.

use super::execute::Action;
use super::machine::LibvirtMachine;
use super::observe::LiveDomain;
use super::spec::{Class, DeviceKey, DomainSpec};
use super::{Domain, devices, seed};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::rollout::{FormerValues, KEPT_NOTE, Replacement, UNDOING_NOTE, Undo};
use crate::plan::{Next, Obstacle, Scene};
use crate::providers::libvirt::volume::Format;

impl LiveDomain {
    /// The path of the boot disk that a rebuild has kept.
    pub(super) fn kept_disk(&self) -> Option<&str> {
        self.stamp.mark()?.note(KEPT_NOTE)
    }
}

struct Disks<'a> {
    slot: &'a str,
    /// The same as `kept`, once that is back in its place.
    attached: &'a str,
    kept: &'a str,
    format_of_kept: Format,
}

impl<'a> Disks<'a> {
    fn of(live: &'a LiveDomain) -> Result<Self, Obstacle> {
        let stored = &live.definitions.stored;
        let find = || {
            let kept = live.kept_disk().filter(|path| live.own_volume(path).is_some())?;
            let (slot, format_of_kept) = live.stem.recognise(kept)?;
            let attached = stored.file_of(stored.device(Class::Disk, slot)?)?;
            (live.stem.part_of(attached) == Some(slot)).then_some(Self { slot, attached, kept, format_of_kept })
        };
        find().ok_or_else(|| {
            let problem =
                Problem::new("its former boot disk has gone, or it boots from a disk that trueup did not make");
            Obstacle::Held(problem.hint("to rebuild it from a good image, raise `lifecycle.generation`"))
        })
    }
}

impl Undo<Domain> for LibvirtMachine {
    /// A drive's medium and the seed are made from more than the fields say.
    fn can_undo(&self, key: &str) -> bool {
        !seed::holds(key) && DeviceKey::parse(key).is_none_or(|key| !["", "ref"].contains(&key.setting))
    }

    fn spec_with(&self, spec: &DomainSpec, values: &FormerValues) -> DomainSpec {
        let mut spec = spec.clone();
        for (key, value) in values {
            match value {
                Some(value) => spec.values.insert(key.clone(), value.clone()),
                None => spec.values.remove(key),
            };
        }
        spec
    }

    fn replacement_by_kept(&self, _: &DomainSpec, live: &LiveDomain) -> Result<Replacement, Obstacle> {
        let Disks { slot, attached, kept, .. } = Disks::of(live)?;
        let loss = if attached == kept {
            "the disk that its rebuild has made".to_owned()
        } else {
            format!("its disk {slot} ({attached}), and puts {kept} back in its place")
        };
        Ok(Replacement { fields: vec![format!("disks.{slot}")], loss })
    }

    fn put_back(&self, _: &Scene<Domain>, _: &DomainSpec, live: &LiveDomain, mark: &Mark, done: &Mark) -> Next<Domain> {
        let Disks { slot, attached, kept, format_of_kept } = Disks::of(live)?;
        let mut stored = live.definitions.stored.clone();
        if attached == kept {
            let new = mark.note(UNDOING_NOTE).filter(|path| *path != kept).and_then(|path| live.own_volume(path));
            live.embed(&mut stored.xml, Some(done));
            let action = Action::Rebuild { old: Vec::from_iter(new.cloned()), new: None, definition: stored.xml };
            return live.step(format!("delete the new {slot}"), action);
        }
        let mut noted = mark.clone();
        noted.notes.insert(UNDOING_NOTE.into(), attached.to_owned());
        if let Some(disk) = stored.device_mut(Class::Disk, slot) {
            devices::set_file(disk, kept, format_of_kept);
        }
        live.embed(&mut stored.xml, Some(&noted));
        live.step(
            format!("put the former {slot} back"),
            Action::Rebuild { old: Vec::new(), new: None, definition: stored.xml },
        )
    }

    fn discard_kept(&self, _: &Scene<Domain>, live: &LiveDomain) -> Option<Next<Domain>> {
        let kept = live.kept_disk().filter(|kept| live.files().all(|file| file != *kept))?;
        Some(live.step("delete the former boot disk", Action::Discard(live.own_volume(kept)?.clone())))
    }
}
