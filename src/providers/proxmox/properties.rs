//! Proxmox's property strings, such as `local-lvm:vm-100-disk-0,discard=on,size=32G`.

use std::fmt;

const NIC_MODELS: [&str; 14] = [
    "virtio",
    "e1000",
    "e1000e",
    "vmxnet3",
    "rtl8139",
    "pcnet",
    "ne2k_pci",
    "ne2k_isa",
    "i82551",
    "i82557b",
    "i82559er",
    "e1000-82540em",
    "e1000-82544gc",
    "e1000-82545em",
];

/// Keeps whatever it does not understand, so that writing one property back loses no other.
#[derive(Clone, Debug)]
pub struct Properties {
    /// The property that may be written without its name.
    default_key: &'static str,
    pairs: Vec<(String, String)>,
}

/// A configuration key without its slot number.
pub fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

pub fn is_drive(key: &str) -> bool {
    let families = ["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "unused", "mp"];
    key == "rootfs" || family(key) != key && families.contains(&family(key))
}

impl Properties {
    /// `key` is the configuration key that `text` is the value of.
    pub fn parse(key: &str, text: &str) -> Self {
        let default_key = match family(key) {
            _ if is_drive(key) => "file",
            "net" => "model",
            "cpu" => "cputype",
            "memory" => "current",
            "agent" => "enabled",
            "boot" => "legacy",
            "startup" => "order",
            "machine" => "type",
            "hostpci" | "usb" => "host",
            "dev" => "path",
            _ => "",
        };
        let mut properties = Self { default_key, pairs: Vec::new() };
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            match part.split_once('=') {
                None => properties.set(default_key, Some(part.to_owned())),
                Some(("volume", volume)) => properties.set("file", Some(volume.to_owned())),
                Some((model, mac)) if default_key == "model" && NIC_MODELS.contains(&model) => {
                    properties.set("model", Some(model.to_owned()));
                    properties.set("macaddr", Some(mac.to_owned()));
                }
                Some((name, value)) => properties.set(name, Some(value.to_owned())),
            }
        }
        properties
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.pairs.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pairs.iter().map(|(name, _)| name.as_str())
    }

    pub fn set(&mut self, name: &str, value: Option<String>) {
        self.pairs.retain(|(known, _)| known != name);
        if let Some(value) = value {
            self.pairs.push((name.to_owned(), value));
        }
    }

    /// Whether both say the same, in whatever order and spelling of flags.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let is_false = |text: &str| ["0", "off", "no", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
        let same = |one: &str, two: &str| one == two || is_true(one) && is_true(two) || is_false(one) && is_false(two);
        self.pairs.len() == other.pairs.len()
            && self.pairs.iter().all(|(name, value)| other.get(name).is_some_and(|other| same(value, other)))
    }

    pub fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self
            .pairs
            .iter()
            .filter(|(name, _)| name != self.default_key)
            .map(|(name, value)| format!("{name}={value}"));
        let first = self.get(self.default_key).map(|value| match self.default_key {
            _ if !value.is_empty() && !value.contains('=') && value.trim() == value => value.to_owned(),
            // Without its name it would read as something else. This is the name that VMs and containers share.
            "file" => format!("volume={value}"),
            name => format!("{name}={value}"),
        });
        f.write_str(&first.into_iter().chain(named).collect::<Vec<_>>().join(","))
    }
}

pub fn is_true(text: &str) -> bool {
    ["1", "on", "yes", "true"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_of_a_nic_read_alike() {
        for text in ["virtio=BC:24:11:AA:BB:CC,bridge=vmbr0", "bridge=vmbr0,macaddr=BC:24:11:AA:BB:CC,model=virtio"] {
            let nic = Properties::parse("net0", text);
            assert_eq!(
                [nic.get("model"), nic.get("macaddr"), nic.get("bridge")],
                [Some("virtio"), Some("BC:24:11:AA:BB:CC"), Some("vmbr0")]
            );
        }
    }

    #[test]
    fn changing_one_property_keeps_the_volume_and_the_rest() {
        let mut drive = Properties::parse("scsi0", "serial=x,volume=local-lvm:vm-100-disk-0,size=32G");
        drive.set("discard", Some("on".into()));
        assert_eq!(drive.to_string(), "local-lvm:vm-100-disk-0,serial=x,size=32G,discard=on");
    }
}
