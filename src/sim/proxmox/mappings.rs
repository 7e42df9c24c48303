//! Hardware mappings: one configuration file for each bus, with one digest for all that it holds.

use indexmap::IndexMap;
use serde::Serialize;
use sha1::{Digest, Sha1};

use super::HOSTS;
use super::error::{Outcome, ensure};
use super::properties::{MIB, Properties};
use super::site::Site;

/// The cluster file system holds no larger file.
const LARGEST_FILE: u64 = MIB;

#[derive(Clone, Copy, PartialEq)]
pub enum Bus {
    Pci,
    Usb,
    /// Directories are mapped as devices are, though they are on no bus.
    Dir,
}

impl Bus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pci => "pci",
            Self::Usb => "usb",
            Self::Dir => "dir",
        }
    }

    pub fn acl_path(self, id: &str) -> String {
        format!("/mapping/{}/{id}", self.name())
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Mapping {
    /// Property strings, each of which names a host and a device. They are kept as typed.
    pub map: Vec<String>,
    /// `description`, and the flags of a PCI mapping.
    #[serde(flatten)]
    pub options: Properties,
}

impl Mapping {
    /// A mapping of a device that every simulated host has.
    pub fn on_every_host(bus: Bus) -> Self {
        let map = HOSTS.iter().map(|host| format!("node={host},{}", Self::installed_device(bus))).collect();
        Self { map, options: Properties::default() }
    }

    /// The one device that each host has on the bus.
    pub fn installed_device(bus: Bus) -> &'static str {
        match bus {
            Bus::Pci => "path=0000:41:00.0,id=10de:1eb8,iommugroup=1",
            Bus::Usb => "id=1d6b:0104",
            Bus::Dir => "path=/mnt",
        }
    }

    pub fn devices_on(&self, host: &str) -> Vec<Properties> {
        let devices = self.map.iter().map(|entry| Properties::read(entry, "node"));
        devices.filter(|device| device.text("node") == host).collect()
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.map.iter_mut().chain(self.options.0.values_mut())
    }
}

#[derive(Clone, Default, Serialize)]
pub struct MappingFile(pub IndexMap<String, Mapping>);

impl MappingFile {
    pub fn digest(&self) -> String {
        hex::encode(Sha1::digest(self.text()))
    }

    /// What the next reader finds once this has been written.
    pub fn written(mut self) -> Outcome<Self> {
        // Perl writes Latin-1 if every character of the file fits, and UTF-8 otherwise. It always reads Latin-1.
        let is_utf8 = self.text().chars().any(|character| u32::from(character) > 0xFF);
        for mapping in self.0.values_mut() {
            for value in mapping.values_mut() {
                ensure!(!value.contains(['\n', '\r']), "property contains a line feed");
                if is_utf8 {
                    *value = value.bytes().map(char::from).collect();
                }
                *value = value.trim_ascii().to_owned();
            }
            mapping.options.0.retain(|_, value| !value.is_empty());
        }
        ensure!(self.text().chars().count() as u64 <= LARGEST_FILE, "unable to write file: File too large");
        Ok(self)
    }

    fn text(&self) -> String {
        let mut text = String::new();
        for (id, mapping) in &self.0 {
            text += &format!("{id}\n");
            let entries = mapping.map.iter().map(|entry| ("map", entry.as_str()));
            for (key, value) in entries.chain(mapping.options.iter()) {
                text += &format!("\t{key} {value}\n");
            }
            text.push('\n');
        }
        text
    }
}

impl Site {
    pub fn mappings(&self, bus: Bus) -> &MappingFile {
        match bus {
            Bus::Pci => &self.pci_mappings,
            Bus::Usb => &self.usb_mappings,
            Bus::Dir => &self.dir_mappings,
        }
    }

    pub fn mappings_mut(&mut self, bus: Bus) -> &mut MappingFile {
        match bus {
            Bus::Pci => &mut self.pci_mappings,
            Bus::Usb => &mut self.usb_mappings,
            Bus::Dir => &mut self.dir_mappings,
        }
    }

    /// Replaces the mappings of the hosts' devices with these, given as `pci/<name>` or `usb/<name>`.
    /// A mapping that names none of the hosts stands for no device, and stays.
    pub fn map_devices(&mut self, names: &[impl AsRef<str>]) {
        for bus in [Bus::Pci, Bus::Usb] {
            let file = self.mappings_mut(bus);
            file.0.retain(|_, mapping| HOSTS.iter().all(|host| mapping.devices_on(host).is_empty()));
            let prefix = format!("{}/", bus.name());
            for id in names.iter().filter_map(|name| name.as_ref().strip_prefix(&prefix)) {
                file.0.insert(id.to_owned(), Mapping::on_every_host(bus));
            }
        }
    }
}
