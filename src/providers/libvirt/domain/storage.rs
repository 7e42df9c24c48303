//! The volumes that are made for a domain. Their names carry its UUID, which is what makes them its own: a name
//! cannot be lost between two writes, and needs no mark secret.

use super::Domain;
use crate::plan::Kind;
use crate::providers::libvirt::names::{derived_uuid, short};
use crate::providers::libvirt::volume::Format;
use uuid::Uuid;

/// Seeds are numbered, since the running guest, its next start and its clones may each need another.
const SEED: &str = "seed";
/// After the slot, in the second of the two names that a disk can have.
const SPARE: char = 'b';

/// What the names of a domain's volumes are built from.
#[derive(Clone)]
pub struct Stem {
    /// The name that the domain had when trueup made or adopted it. `virsh domrename` renames no file.
    pub name: String,
    pub uuid: Uuid,
}

impl Stem {
    /// That of the domain which a project makes under a name.
    pub fn derived(project: &str, name: &str) -> Self {
        Self { name: name.to_owned(), uuid: derived_uuid(&[project, Domain::NAME, name]) }
    }

    /// `part` is a disk's slot or one of the seeds.
    pub fn volume_name(&self, part: &str, format: Format) -> String {
        format!("{}-{part}-{}.{format}", self.name, short(self.uuid))
    }

    /// The name for a new disk in a slot whose former disk, at `kept`, stays beside it.
    pub fn name_beside(&self, slot: &str, format: Format, kept: Option<&str>) -> String {
        let is_taken = kept.is_some_and(|kept| self.has_usual_name(kept));
        if is_taken { self.volume_name(&format!("{slot}{SPARE}"), format) } else { self.volume_name(slot, format) }
    }

    pub fn has_usual_name(&self, file: &str) -> bool {
        self.recognise(file).is_some_and(|(part, format)| file.ends_with(&self.volume_name(part, format)))
    }

    pub fn seed_names(&self) -> impl Iterator<Item = String> {
        (1..=u8::MAX).map(|number| self.volume_name(&format!("{SEED}{number}"), Format::Raw))
    }

    /// The part of the domain that the volume with this name or path was made for, and its format.
    pub fn recognise<'a>(&self, file: &'a str) -> Option<(&'a str, Format)> {
        let name = file.rsplit('/').next()?;
        let (part, _) = name.strip_prefix(&self.name)?.strip_prefix('-')?.split_once('-')?;
        let format = [Format::Qcow2, Format::Raw].into_iter().find(|format| self.volume_name(part, *format) == name)?;
        let part = if part.len() == 4 { part.strip_suffix(SPARE).unwrap_or(part) } else { part };
        let is_slot = part.len() == 3 && (part.starts_with("vd") || part.starts_with("sd"));
        (is_slot || is_seed(part)).then_some((part, format))
    }

    pub fn part_of<'a>(&self, file: &'a str) -> Option<&'a str> {
        self.recognise(file).map(|(part, _)| part)
    }
}

/// The name of the domain that a volume at this path would have been made for.
pub fn name_in(path: &str) -> Option<&str> {
    path.rsplit('/').next()?.rsplitn(3, '-').nth(2)
}

pub fn is_seed(part: &str) -> bool {
    part.strip_prefix(SEED).is_some_and(|number| number.parse::<u8>().is_ok())
}
