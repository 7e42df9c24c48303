//! How a project's registers are laid out in a USB mapping.
//!
//! A mapping is a list of entries, each naming a host and a device, with a description of up to 4,096 characters.
//! Ours name a host and a device that do not exist, so no guest can start with them. The host's name says which section
//! an entry belongs to, and the descriptions of a section, joined in order, are its text.

use super::super::api::Loose;
use super::super::properties::Properties;
use crate::base::mark::Fingerprint;
use serde::Deserialize;

pub const ID_PREFIX: &str = "trueup-";
const NO_DEVICE: &str = "0000:0000";
const PIECE_LENGTH: usize = 4000;

/// A mapping must have an entry, so an empty one has this.
pub const PLACEHOLDER: &str = "node=trueup,id=0000:0000";
pub const DESCRIPTION: &str = "The register of a trueup project. Do not edit or delete it.";

#[derive(Clone, Copy)]
pub enum MappingSection {
    /// The planner's register.
    Register,
    /// The marks of the project's files.
    Files,
    /// The marks of its pools, users and the rest of the datacenter.
    Marks,
}

impl MappingSection {
    fn host(self) -> &'static str {
        match self {
            Self::Register => "trueup",
            Self::Files => "trueup-files",
            Self::Marks => "trueup-sections",
        }
    }

    fn has(self, entry: &Properties) -> bool {
        is_trueups(entry) && entry.get("node") == Some(self.host())
    }
}

/// A row of `GET /cluster/mapping/usb`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Mapping {
    id: Loose,
    description: Loose,
    map: Vec<Loose>,
    /// That of all USB mappings together.
    digest: Loose,
}

/// The id of a project's mapping. Proxmox takes no dots in one.
pub fn mapping_of(project: &str) -> String {
    if project.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        format!("{ID_PREFIX}{project}")
    } else {
        format!("{ID_PREFIX}{}", Fingerprint::of(project))
    }
}

/// Also true for a section that a later version adds, which is then kept as it is.
fn is_trueups(entry: &Properties) -> bool {
    entry.get("id") == Some(NO_DEVICE) && entry.get("node").is_some_and(|host| host.starts_with("trueup"))
}

impl Mapping {
    pub fn id(&self) -> &str {
        &self.id.0
    }

    pub fn digest(&self) -> &str {
        &self.digest.0
    }

    fn entries(&self) -> impl Iterator<Item = Properties> {
        self.map.iter().map(|entry| Properties::parse("map", &entry.0))
    }

    /// False for a mapping of real devices that happens to have the name.
    pub fn is_register(&self) -> bool {
        let holds_text = self.entries().any(|entry| is_trueups(&entry) && entry.get("description").is_some());
        self.id().starts_with(ID_PREFIX) && (holds_text || self.entries().all(|entry| is_trueups(&entry)))
    }

    /// Empty if the section has never been written.
    pub fn text(&self, section: MappingSection) -> String {
        let pieces = self.entries().filter(|entry| section.has(entry));
        pieces.filter_map(|entry| entry.get("description").map(str::to_owned)).collect()
    }

    /// All of its entries, with this text in place of the section's present one.
    pub fn entries_with(&self, section: MappingSection, text: &str) -> Vec<String> {
        let kept = self.map.iter().filter(|entry| !section.has(&Properties::parse("map", &entry.0)));
        let mut entries: Vec<String> = kept.map(|entry| entry.0.clone()).collect();
        for piece in text.as_bytes().chunks(PIECE_LENGTH) {
            let piece = String::from_utf8_lossy(piece);
            entries.push(format!("node={},id={NO_DEVICE},description={piece}", section.host()));
        }
        if entries.is_empty() {
            entries.push(PLACEHOLDER.to_owned());
        }
        entries
    }

    /// About how many bytes it takes in `usb.cfg`.
    pub fn stored_size(&self) -> usize {
        let lines = self.map.iter().chain([&self.id, &self.description]);
        lines.map(|line| stored_line_size(&line.0)).sum()
    }
}

/// With the key, the indentation and the line's end.
pub fn stored_line_size(value: &str) -> usize {
    value.len() + 16
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(entries: &[impl ToString]) -> Mapping {
        let map = entries.iter().map(|entry| Loose(entry.to_string())).collect();
        Mapping { id: Loose("trueup-lab".into()), map, ..Mapping::default() }
    }

    #[test]
    fn writing_one_section_keeps_the_others() {
        let later = "node=trueup-later,id=0000:0000,description=kept";
        let long = "0123456789".repeat(1000);
        let first = mapping(&mapping(&[PLACEHOLDER, later]).entries_with(MappingSection::Register, &long));
        let second = mapping(&first.entries_with(MappingSection::Files, "files"));
        assert_eq!(second.text(MappingSection::Register), long);
        assert_eq!(second.text(MappingSection::Files), "files");
        assert!(second.map.iter().any(|entry| entry.0 == later));
        assert!(second.entries().all(|entry| entry.get("description").is_some_and(|piece| piece.len() <= 4096)));
    }

    #[test]
    fn emptying_the_only_section_leaves_an_entry() {
        let files = mapping(&Mapping::default().entries_with(MappingSection::Files, "files"));
        assert_eq!(files.entries_with(MappingSection::Files, ""), [PLACEHOLDER]);
    }

    #[test]
    fn a_mapping_of_devices_is_no_register() {
        let device = "node=pve1,id=1d6b:0002,description=a dongle";
        assert!(mapping(&[PLACEHOLDER]).is_register());
        assert!(mapping(&[device, "node=trueup,id=0000:0000,description=text"]).is_register());
        assert!(!mapping(&[device]).is_register());
        assert!(!mapping(&[device, PLACEHOLDER]).is_register());
    }

    #[test]
    fn a_name_that_is_no_id_is_fingerprinted() {
        assert_eq!(mapping_of("lab-2"), "trueup-lab-2");
        assert_eq!(mapping_of("lab.test"), format!("trueup-{}", Fingerprint::of("lab.test")));
    }
}
