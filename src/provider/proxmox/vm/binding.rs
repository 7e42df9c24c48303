//! Where each field lives in a VM's configuration, and how its value is spelt there.

use super::super::inventory::drive_size;
use super::super::properties::{Properties, is_true};
use super::device;
use crate::document::Scalar;
use crate::plan::{Hold, Value};
use crate::value::{Ip, Mac, NicAddress, Size};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Text,
    Flag,
    /// `on` or `ignore`.
    Discard,
    Mebibytes,
    DriveSize,
    /// The storage in a volume id.
    Storage,
    Mac,
    Tags,
    SshKeys,
    /// An ordered list with this separator.
    List(&'static str),
    /// One address for each of two properties, IPv4 first.
    ByFamily,
}

/// When a running guest takes up a change.
#[derive(Clone, Copy, PartialEq)]
pub enum Uptake {
    AtOnce,
    /// At once if `hotplug` lists this feature, and otherwise at a restart.
    HotPlug(&'static str),
    Restart,
    /// Through cloud-init, whenever it next boots.
    NextBoot,
}

#[derive(Clone, Copy)]
pub enum Unset {
    /// Proxmox behaves as if it were this.
    Means(&'static str),
    Nothing,
    /// It cannot be unset, so it is left as it is when it leaves the manifest.
    Impossible,
}

pub struct Binding {
    pub key: String,
    /// Empty when the field is the key's whole value.
    pub properties: &'static [&'static str],
    pub codec: Codec,
    pub unset: Unset,
    pub uptake: Uptake,
}

/// `None` for fields that are no plain settings: devices, placement, power, the description and the password.
pub fn binding(field: &str) -> Option<Binding> {
    use Codec::*;
    use Unset::*;
    use Uptake::*;
    let bind = |key: &str, properties, codec, unset, uptake| {
        Some(Binding { key: key.to_owned(), properties, codec, unset, uptake })
    };
    let network = HotPlug("network");
    if let Some((devices, slot, setting)) = device(field) {
        return match (devices, setting) {
            ("disks", "size") => bind(slot, &["size"], DriveSize, Impossible, AtOnce),
            ("disks", "storage") => bind(slot, &["file"], Storage, Impossible, AtOnce),
            ("disks", "discard") => bind(slot, &["discard"], Discard, Means("ignore"), Restart),
            ("disks", "ssd") => bind(slot, &["ssd"], Flag, Means("0"), Restart),
            ("disks", "ioThread") => bind(slot, &["iothread"], Flag, Means("0"), Restart),
            ("disks", "cache") => bind(slot, &["cache"], Text, Means("none"), Restart),
            ("disks", "backup") => bind(slot, &["backup"], Flag, Means("1"), AtOnce),
            ("nics", "bridge") => bind(slot, &["bridge"], Text, Impossible, network),
            ("nics", "model") => bind(slot, &["model"], Text, Impossible, network),
            ("nics", "mac") => bind(slot, &["macaddr"], Mac, Impossible, network),
            ("nics", "vlan") => bind(slot, &["tag"], Text, Nothing, network),
            ("nics", "mtu") => bind(slot, &["mtu"], Text, Nothing, network),
            ("nics", "firewall") => bind(slot, &["firewall"], Flag, Means("0"), network),
            ("nics", "address") => bind(&ip_config(slot), &["ip", "ip6"], ByFamily, Nothing, NextBoot),
            ("nics", "gateway") => bind(&ip_config(slot), &["gw", "gw6"], ByFamily, Nothing, NextBoot),
            _ => None,
        };
    }
    match field {
        "name" => bind("name", &[], Text, Impossible, NextBoot),
        "tags" => bind("tags", &[], Tags, Means(""), AtOnce),
        "onBoot" => bind("onboot", &[], Flag, Means("0"), AtOnce),
        "protection" => bind("protection", &[], Flag, Means("0"), AtOnce),
        "osType" => bind("ostype", &[], Text, Means("other"), Restart),
        "cpu.cores" => bind("cores", &[], Text, Means("1"), Restart),
        "cpu.sockets" => bind("sockets", &[], Text, Means("1"), Restart),
        "cpu.type" => bind("cpu", &["cputype"], Text, Means("kvm64"), Restart),
        "memory" => bind("memory", &["current"], Mebibytes, Means("512"), HotPlug("memory")),
        "agent.enabled" => bind("agent", &["enabled"], Flag, Means("0"), Restart),
        "agent.trim" => bind("agent", &["fstrim_cloned_disks"], Flag, Means("0"), AtOnce),
        "scsiController" => bind("scsihw", &[], Text, Means("lsi"), Restart),
        "bootOrder" => bind("boot", &["order"], List(";"), Nothing, Restart),
        "cloudInit.user" => bind("ciuser", &[], Text, Nothing, NextBoot),
        "cloudInit.sshKeys" => bind("sshkeys", &[], SshKeys, Nothing, NextBoot),
        "cloudInit.nameservers" => bind("nameserver", &[], List(" "), Nothing, NextBoot),
        "cloudInit.searchDomains" => bind("searchdomain", &[], List(" "), Nothing, NextBoot),
        "cloudInit.upgrade" => bind("ciupgrade", &[], Flag, Means("1"), NextBoot),
        _ => None,
    }
}

pub fn ip_config(nic_slot: &str) -> String {
    nic_slot.replace("net", "ipconfig")
}

impl Binding {
    /// The field's value, given the configuration key's.
    pub fn read(&self, stored: Option<&str>) -> Option<Value> {
        let Some(stored) = stored else { return self.default() };
        let properties = Properties::parse(&self.key, if self.properties.is_empty() { "" } else { stored });
        match self.properties {
            [] => Some(self.codec.decode(stored)),
            [only] => properties.get(only).map(|text| self.codec.decode(text)).or_else(|| self.default()),
            by_family => {
                let address = |name: &&str| {
                    Some(if *name == "ip6" && properties.get(name)? == "dhcp" {
                        "dhcp6"
                    } else {
                        properties.get(name)?
                    })
                };
                let addresses: Vec<&str> = by_family.iter().filter_map(address).collect();
                (!addresses.is_empty()).then(|| self.codec.decode(&addresses.join(" ")))
            }
        }
    }

    pub fn default(&self) -> Option<Value> {
        if let Unset::Means(text) = self.unset { Some(self.codec.decode(text)) } else { None }
    }

    /// The configuration key's new value, given its present one. `None` unsets, and as a result it deletes the key.
    pub fn write(&self, stored: Option<&str>, value: Option<&Value>) -> Option<String> {
        let spelt = value.map(|value| self.codec.encode(value));
        let mut properties = Properties::parse(&self.key, stored.unwrap_or_default());
        match self.properties {
            [] => return spelt.filter(|text| !text.is_empty()),
            [only] => properties.set(only, spelt),
            by_family => {
                let is_ipv6 = |word: &str| word.contains(':') || ["dhcp6", "auto"].contains(&word);
                for (name, wants_ipv6) in by_family.iter().zip([false, true]) {
                    let word = spelt.iter().flat_map(|words| words.split(' ')).find(|word| is_ipv6(word) == wants_ipv6);
                    properties.set(name, word.map(|word| word.replace("dhcp6", "dhcp")));
                }
            }
        }
        match self.key.as_str() {
            // Proxmox requires this one property whenever the key is set.
            "agent" if !properties.is_empty() && properties.get("enabled").is_none() => {
                properties.set("enabled", Some("0".into()))
            }
            "boot" => properties.set("legacy", None),
            _ => {}
        }
        (!properties.is_empty()).then(|| properties.to_string())
    }
}

impl Codec {
    /// What cannot be parsed is shown as it stands, and so differs from any declared value.
    fn decode(self, text: &str) -> Value {
        let words = || text.split([',', ';', ' ']).filter(|word| !word.is_empty());
        let normal = match self {
            Self::Text => None,
            Self::Flag | Self::Discard => Some(is_true(text).to_string()),
            Self::Mebibytes => text.parse().ok().map(|mib| Size::from_mib(mib).to_string()),
            Self::DriveSize => drive_size(text).map(|size| size.to_string()),
            Self::Storage => text.split_once(':').map(|(storage, _)| storage.to_owned()),
            Self::Mac => Mac::parse(text).ok().map(|mac| mac.to_string()),
            Self::Tags => return Value::set(words().filter(|tag| !Hold::is_in(tag)).map(str::to_ascii_lowercase)),
            Self::SshKeys => {
                let lines = percent_decode_str(text).decode_utf8_lossy();
                return Value::set(
                    lines
                        .lines()
                        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
                        .filter(|key| !key.is_empty()),
                );
            }
            Self::List(_) | Self::ByFamily => {
                let as_address = |word| {
                    NicAddress::parse(word)
                        .map(|net| net.to_string())
                        .or_else(|_| Ip::parse(word).map(|ip| ip.to_string()))
                };
                let normal = words()
                    .map(|word| as_address(word).unwrap_or_else(|_| word.trim_end_matches('.').to_ascii_lowercase()));
                Some(normal.collect::<Vec<_>>().join(", "))
            }
        };
        Value::Text(normal.unwrap_or_else(|| text.to_owned()))
    }

    fn encode(self, value: &Value) -> String {
        match (self, value) {
            (Self::Tags, Value::Set(tags)) => tags.join(";"),
            // Encoded as a value, and then once more as part of the form.
            (Self::SshKeys, Value::Set(keys)) => utf8_percent_encode(&keys.join("\n"), NON_ALPHANUMERIC).to_string(),
            (Self::Flag, Value::Text(flag)) => u8::from(flag == "true").to_string(),
            (Self::Discard, Value::Text(flag)) => if flag == "true" { "on" } else { "ignore" }.to_owned(),
            (Self::Mebibytes, Value::Text(size)) => {
                Size::parse(size).map_or_else(|_| size.clone(), |size| size.mib().to_string())
            }
            (Self::List(separator), Value::Text(list)) => list.replace(", ", separator),
            (Self::ByFamily, Value::Text(list)) => list.replace(", ", " "),
            (_, Value::Text(text)) => text.clone(),
            _ => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(field: &str, stored: Option<&str>) -> Option<Value> {
        binding(field).unwrap().read(stored)
    }

    #[test]
    fn equal_settings_in_other_spellings_read_alike() {
        let cases = [
            ("memory", "current=2048", "2048"),
            ("agent.enabled", "enabled=on,type=virtio", "1"),
            ("cpu.type", "cputype=host,flags=+aes", "host"),
            ("tags", "B a;a,c", "a;b;c"),
            ("cloudInit.nameservers", "192.0.2.1,2001:DB8:0::1", "192.0.2.1 2001:db8::1"),
            (
                "nics.net0.address",
                "gw=192.0.2.1,ip6=2001:DB8::5/64,ip=192.0.2.5/24",
                "ip=192.0.2.5/24,ip6=2001:db8::5/64",
            ),
            ("nics.net0.mac", "virtio=bc:24:11:aa:bb:cc", "model=virtio,macaddr=BC:24:11:AA:BB:CC"),
            ("disks.scsi0.size", "local:x,size=1T", "local:x,size=1099511627776"),
            ("cloudInit.sshKeys", "ssh-ed25519%20AAA%20a%3Ab%0A", "ssh%2Ded25519%20%20AAA%20a%3Ab"),
        ];
        for (field, one, other) in cases {
            assert_eq!(read(field, Some(one)), read(field, Some(other)), "{field}");
        }
    }

    #[test]
    fn an_absent_key_and_an_explicit_default_read_alike() {
        assert_eq!(read("onBoot", None), read("onBoot", Some("0")));
        assert_eq!(read("tags", None), read("tags", Some(" ")));
        assert_eq!(read("nics.net0.firewall", Some("virtio")), read("nics.net0.firewall", Some("virtio,firewall=0")));
    }

    #[test]
    fn writing_one_family_of_address_keeps_the_gateway_and_drops_the_other_family() {
        let written =
            binding("nics.net0.address").unwrap().write(Some("ip=dhcp,gw6=fe80::1"), Some(&Value::text("dhcp6")));
        assert_eq!(written.unwrap(), "gw6=fe80::1,ip6=dhcp");
    }
}
