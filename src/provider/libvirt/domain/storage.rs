//! The volumes that are made for a domain. Their names carry its UUID, which is what makes them its own: a name
//! cannot be lost between two writes, and needs no record.

use crate::provider::libvirt::names::short;
use crate::provider::libvirt::rpc::DomainRef;
use crate::provider::libvirt::volume::Format;

/// Seeds are numbered, since the running guest, its next start and its clones may each need another.
const SEED: &str = "seed";

/// `part` is a disk's slot or one of the seeds.
pub fn volume_name(domain: &DomainRef, part: &str, format: Format) -> String {
    format!("{}-{part}-{}.{format}", domain.name, short(domain.uuid))
}

pub fn seed_names(domain: &DomainRef) -> impl Iterator<Item = String> {
    (1..=u8::MAX).map(|number| volume_name(domain, &format!("{SEED}{number}"), Format::Raw))
}

/// The part of the domain that a volume with this name was made for.
pub fn part_of<'a>(domain: &DomainRef, name: &'a str) -> Option<&'a str> {
    let (part, _) = name.strip_prefix(&domain.name)?.strip_prefix('-')?.split_once('-')?;
    let is_slot = part.len() == 3 && (part.starts_with("vd") || part.starts_with("sd"));
    let is_exact = [Format::Qcow2, Format::Raw].into_iter().any(|format| volume_name(domain, part, format) == name);
    (is_exact && (is_slot || is_seed(part))).then_some(part)
}

pub fn is_seed(part: &str) -> bool {
    part.strip_prefix(SEED).is_some_and(|number| number.parse::<u8>().is_ok())
}
