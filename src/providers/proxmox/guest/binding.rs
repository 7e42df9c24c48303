//! Where each field lives in a guest's configuration, and how its value is spelt there.

use super::super::inventory::drive_size;
use super::super::properties::{Properties, is_true};
use super::{Device, Group, GuestType, smbios};
use crate::base::document::Scalar;
use crate::base::value::{Ip, Mac, NicAddress, Size};
use crate::plan::{Hold, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Text,
    /// One that may have a fraction.
    Number,
    /// The same, and left out when it is 0, which means no limit.
    Limit,
    /// Text with percent signs for what a property cannot hold.
    Escaped,
    /// See [`smbios`].
    Smbios,
    Flag,
    /// A flag that is left out when it is off, since merely naming it may take root.
    Switch,
    /// On unless the value is 0.
    Ballooning,
    Seconds,
    /// `on` or `ignore`.
    Discard,
    Mebibytes,
    DriveSize,
    /// The storage in a volume id.
    Storage,
    /// The format that a volume id ends in.
    Format,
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
    /// It cannot be deleted, so this default is written instead.
    Written(&'static str),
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

/// A row of the tables below: the key, its properties, the spelling, the default and the uptake.
type Row = (&'static str, &'static [&'static str], Codec, Unset, Uptake);

/// `None` for fields that are no plain settings, such as devices, placement, power and passwords.
pub fn binding(guest_type: GuestType, field: &str) -> Option<Binding> {
    let bind = |key: &str, (_, properties, codec, unset, uptake): Row| {
        Some(Binding { key: key.to_owned(), properties, codec, unset, uptake })
    };
    if let Some(device) = Device::parse(field) {
        let row = device_row(guest_type, &device)?;
        let in_ip_config = guest_type == GuestType::Vm && row.2 == Codec::ByFamily;
        return if in_ip_config { bind(&ip_config(device.slot), row) } else { bind(device.slot, row) };
    }
    let whole = |uptake| ("", &[][..], Codec::Text, Unset::Nothing, uptake);
    match field.split_once('.') {
        Some(("options", key)) if TAKEN_AT_ONCE.contains(&key) => bind(key, whole(Uptake::AtOnce)),
        Some(("options" | "serials", key)) => bind(key, whole(Uptake::Restart)),
        _ => {
            let row = common_row(field).or_else(|| guest_type.pick(vm_row(field), container_row(field)))?;
            bind(row.0, row)
        }
    }
}

/// Those of the keys under `options` that a running guest takes up.
const TAKEN_AT_ONCE: [&str; 7] = ["cpulimit", "cpuunits", "shares", "onboot", "protection", "startup", "tablet"];

/// Proxmox takes a disk's limit either for both directions together or for each, so setting one sort removes the other.
fn clashing_throttles(property: &str) -> impl Iterator<Item = &'static str> {
    let is_directed = |name: &str| name.contains("_rd") || name.contains("_wr");
    let all = || THROTTLES.iter().map(|(_, name)| *name);
    let own = all().find(|name| *name == property);
    all().filter(move |other| own.is_some_and(|own| own[..4] == other[..4] && is_directed(own) != is_directed(other)))
}

/// Each key under a disk's `throttle`, with its property.
pub static THROTTLES: [(&str, &str); 12] = [
    ("mbps", "mbps"),
    ("mbpsRead", "mbps_rd"),
    ("mbpsWrite", "mbps_wr"),
    ("mbpsBurst", "mbps_max"),
    ("mbpsReadBurst", "mbps_rd_max"),
    ("mbpsWriteBurst", "mbps_wr_max"),
    ("iops", "iops"),
    ("iopsRead", "iops_rd"),
    ("iopsWrite", "iops_wr"),
    ("iopsBurst", "iops_max"),
    ("iopsReadBurst", "iops_rd_max"),
    ("iopsWriteBurst", "iops_wr_max"),
];

fn device_row(guest_type: GuestType, device: &Device) -> Option<Row> {
    use {Codec::*, Unset::*, Uptake::*};
    let network = guest_type.pick(HotPlug("network"), AtOnce);
    let addressing = guest_type.pick(NextBoot, AtOnce);
    let (properties, codec, unset, uptake): (&[&str], _, _, _) = match (device.group, device.setting) {
        (_, "size") => (&["size"], DriveSize, Impossible, AtOnce),
        (_, "storage") => (&["file"], Storage, Impossible, AtOnce),
        (Group::Disks | Group::EfiDisk, "format") => (&["file"], Format, Impossible, AtOnce),
        (Group::Disks | Group::HostDisks, "discard") => (&["discard"], Discard, Means("ignore"), Restart),
        (Group::Disks | Group::HostDisks, "ssd") => (&["ssd"], Flag, Means("0"), Restart),
        (Group::Disks | Group::HostDisks, "ioThread") => (&["iothread"], Flag, Means("0"), Restart),
        (Group::Disks | Group::HostDisks, "cache") => (&["cache"], Text, Means("none"), Restart),
        (Group::Disks | Group::HostDisks, "backup") => (&["backup"], Flag, Means("1"), AtOnce),
        (Group::Disks | Group::HostDisks, "replicate") => (&["replicate"], Flag, Means("1"), AtOnce),
        (Group::Disks | Group::HostDisks, "aio") => (&["aio"], Text, Nothing, Restart),
        (Group::Disks | Group::HostDisks, "serial") => (&["serial"], Escaped, Nothing, Restart),
        (Group::Disks | Group::HostDisks, "wwn") => (&["wwn"], Text, Nothing, Restart),
        (Group::Disks | Group::HostDisks, setting) if setting.starts_with("throttle.") => {
            let (_, property) = THROTTLES.iter().find(|(name, _)| setting.strip_prefix("throttle.") == Some(name))?;
            (std::slice::from_ref(property), Limit, Means("0"), AtOnce)
        }
        (Group::HostDisks, "hostPath") => (&["file"], Text, Impossible, Restart),
        (Group::Devices, "path") => (&["path"], Text, Impossible, Restart),
        (Group::Devices, "mode") => (&["mode"], Text, Nothing, Restart),
        (Group::Devices, "uid") => (&["uid"], Text, Nothing, Restart),
        (Group::Devices, "gid") => (&["gid"], Text, Nothing, Restart),
        (Group::Devices, "readOnly") => (&["deny-write"], Switch, Means("0"), Restart),
        (Group::EfiDisk, "type") => (&["efitype"], Text, Means("2m"), Restart),
        (Group::EfiDisk, "preEnrolledKeys") => (&["pre-enrolled-keys"], Flag, Means("0"), Restart),
        (Group::Tpm, "version") => (&["version"], Text, Means("v1.2"), Restart),
        (Group::Mounts, "backup") => (&["backup"], Flag, Means("0"), Restart),
        (Group::Mounts | Group::BindMounts, "path") => (&["mp"], Text, Impossible, Restart),
        (Group::Mounts | Group::BindMounts, "readOnly") => (&["ro"], Flag, Means("0"), Restart),
        (Group::BindMounts, "hostPath") => (&["file"], Text, Impossible, Restart),
        (Group::Pci, "mapping") => (&["mapping"], Text, Impossible, Restart),
        (Group::Pci, "pcie") => (&["pcie"], Flag, Means("0"), Restart),
        (Group::Pci, "romBar") => (&["rombar"], Flag, Means("1"), Restart),
        (Group::Pci, "primaryGpu") => (&["x-vga"], Flag, Means("0"), Restart),
        (Group::Pci, "mdev") => (&["mdev"], Text, Nothing, Restart),
        (Group::Usb, "mapping") => (&["mapping"], Text, Impossible, HotPlug("usb")),
        (Group::Usb, "usb3") => (&["usb3"], Flag, Means("0"), HotPlug("usb")),
        (Group::Nics, "name") => (&["name"], Text, Impossible, network),
        (Group::Nics, "bridge") => (&["bridge"], Text, Impossible, network),
        (Group::Nics, "model") => (&["model"], Text, Impossible, network),
        (Group::Nics, "mac") => (guest_type.pick(&["macaddr"], &["hwaddr"]), Mac, Impossible, network),
        (Group::Nics, "vlan") => (&["tag"], Text, Nothing, network),
        (Group::Nics, "mtu") => (&["mtu"], Text, Nothing, network),
        (Group::Nics, "queues") => (&["queues"], Text, Nothing, network),
        (Group::Nics, "rate") => (&["rate"], Number, Nothing, network),
        (Group::Nics, "firewall") => (&["firewall"], Flag, Means("0"), network),
        (Group::Nics, "address") => (&["ip", "ip6"], ByFamily, Nothing, addressing),
        (Group::Nics, "gateway") => (&["gw", "gw6"], ByFamily, Nothing, addressing),
        _ => return None,
    };
    Some(("", properties, codec, unset, uptake))
}

fn common_row(field: &str) -> Option<Row> {
    use {Codec::*, Unset::*, Uptake::*};
    Some(match field {
        "tags" => ("tags", &[], Tags, Means(""), AtOnce),
        "onBoot" => ("onboot", &[], Flag, Means("0"), AtOnce),
        "protection" => ("protection", &[], Flag, Means("0"), AtOnce),
        "startup.order" => ("startup", &["order"], Text, Nothing, AtOnce),
        "startup.up" => ("startup", &["up"], Seconds, Nothing, AtOnce),
        "startup.down" => ("startup", &["down"], Seconds, Nothing, AtOnce),
        "hookScript" => ("hookscript", &[], Text, Nothing, AtOnce),
        _ => return None,
    })
}

fn vm_row(field: &str) -> Option<Row> {
    use {Codec::*, Unset::*, Uptake::*};
    Some(match field {
        "name" => ("name", &[], Text, Impossible, NextBoot),
        "template" => ("template", &[], Flag, Impossible, AtOnce),
        "osType" => ("ostype", &[], Text, Means("other"), Restart),
        "bios" => ("bios", &[], Text, Means("seabios"), Restart),
        "machine" => ("machine", &["type"], Text, Means("pc"), Restart),
        "cpu.cores" => ("cores", &[], Text, Means("1"), Restart),
        "cpu.sockets" => ("sockets", &[], Text, Means("1"), Restart),
        "cpu.type" => ("cpu", &["cputype"], Text, Means("kvm64"), Restart),
        "cpu.flags" => ("cpu", &["flags"], List(";"), Nothing, Restart),
        "smbios.uuid" => (smbios::KEY, &["uuid"], Smbios, Impossible, Restart),
        "smbios.serial" => (smbios::KEY, &["serial"], Smbios, Nothing, Restart),
        "smbios.manufacturer" => (smbios::KEY, &["manufacturer"], Smbios, Nothing, Restart),
        "smbios.product" => (smbios::KEY, &["product"], Smbios, Nothing, Restart),
        "smbios.version" => (smbios::KEY, &["version"], Smbios, Nothing, Restart),
        "smbios.sku" => (smbios::KEY, &["sku"], Smbios, Nothing, Restart),
        "smbios.family" => (smbios::KEY, &["family"], Smbios, Nothing, Restart),
        "cpu.numa" => ("numa", &[], Flag, Means("0"), Restart),
        "cpu.limit" => ("cpulimit", &[], Number, Means("0"), AtOnce),
        "memory" => ("memory", &["current"], Mebibytes, Means("512"), HotPlug("memory")),
        "balloon.enabled" => ("balloon", &[], Ballooning, Means("1"), Restart),
        "balloon.minimum" => ("balloon", &[], Mebibytes, Nothing, AtOnce),
        "agent.enabled" => ("agent", &["enabled"], Flag, Means("0"), Restart),
        "agent.trim" => ("agent", &["fstrim_cloned_disks"], Flag, Means("0"), AtOnce),
        "scsiController" => ("scsihw", &[], Text, Means("lsi"), Restart),
        "bootOrder" => ("boot", &["order"], List(";"), Nothing, Restart),
        "cloudInit.user" => ("ciuser", &[], Text, Nothing, NextBoot),
        "cloudInit.sshKeys" => ("sshkeys", &[], SshKeys, Nothing, NextBoot),
        "cloudInit.nameservers" => ("nameserver", &[], List(" "), Nothing, NextBoot),
        "cloudInit.searchDomains" => ("searchdomain", &[], List(" "), Nothing, NextBoot),
        "cloudInit.upgrade" => ("ciupgrade", &[], Flag, Means("1"), NextBoot),
        _ => return None,
    })
}

fn container_row(field: &str) -> Option<Row> {
    use {Codec::*, Unset::*, Uptake::*};
    Some(match field {
        "hostname" => ("hostname", &[], List(" "), Impossible, AtOnce),
        "osType" => ("ostype", &[], Text, Impossible, Restart),
        "unprivileged" => ("unprivileged", &[], Flag, Means("0"), AtOnce),
        "cpu.cores" => ("cores", &[], Text, Nothing, AtOnce),
        "cpu.limit" => ("cpulimit", &[], Number, Means("0"), AtOnce),
        "memory" => ("memory", &[], Mebibytes, Written("512"), AtOnce),
        "swap" => ("swap", &[], Mebibytes, Written("512"), AtOnce),
        "nameservers" => ("nameserver", &[], List(" "), Nothing, Restart),
        "searchDomains" => ("searchdomain", &[], List(" "), Nothing, Restart),
        "features.nesting" => ("features", &["nesting"], Switch, Means("0"), Restart),
        "features.keyctl" => ("features", &["keyctl"], Switch, Means("0"), Restart),
        "features.fuse" => ("features", &["fuse"], Switch, Means("0"), Restart),
        "features.mknod" => ("features", &["mknod"], Switch, Means("0"), Restart),
        "features.mount" => ("features", &["mount"], List(";"), Nothing, Restart),
        _ => return None,
    })
}

/// `None` for a volume on a storage that offers no choice, such as LVM-thin or ZFS.
pub fn format_in(volume: &str) -> Option<&str> {
    volume.rsplit_once('.').map(|(_, ending)| ending).filter(|ending| ["raw", "qcow2", "vmdk"].contains(ending))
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
            [only] if self.codec == Codec::Smbios => smbios::read(&properties, only).map(Value::Text),
            [only] => properties.get(only).map(|text| self.codec.decode(text)).or_else(|| self.default()),
            by_family => {
                let address = |name: &&str| {
                    Some(if *name == "ip6" && properties.get(name)? == "dhcp" {
                        "dhcp6"
                    } else {
                        properties.get(name)?
                    })
                };
                let addresses: Vec<&str> =
                    by_family.iter().filter_map(address).filter(|word| *word != "manual").collect();
                (!addresses.is_empty()).then(|| self.codec.decode(&addresses.join(" ")))
            }
        }
    }

    pub fn default(&self) -> Option<Value> {
        if let Unset::Means(text) | Unset::Written(text) = self.unset { Some(self.codec.decode(text)) } else { None }
    }

    /// The configuration key's new value, given its present one. `None` unsets, and as a result it deletes the key.
    pub fn write(&self, stored: Option<&str>, value: Option<&Value>) -> Option<String> {
        let fallback = if let Unset::Written(text) = self.unset { Some(text.to_owned()) } else { None };
        let spelt = value.map(|value| self.codec.encode(value)).filter(|text| !text.is_empty()).or(fallback);
        let mut properties = Properties::parse(&self.key, stored.unwrap_or_default());
        match self.properties {
            [] => return spelt,
            [only] if self.codec == Codec::Smbios => smbios::write(&mut properties, only, spelt),
            [only] => {
                if spelt.is_some() {
                    clashing_throttles(only).for_each(|other| properties.set(other, None));
                }
                properties.set(only, spelt)
            }
            by_family => {
                let is_ipv6 = |word: &str| word.contains(':') || ["dhcp6", "auto"].contains(&word);
                for (name, wants_ipv6) in by_family.iter().zip([false, true]) {
                    let word = spelt.iter().flat_map(|words| words.split(' ')).find(|word| is_ipv6(word) == wants_ipv6);
                    // `manual` reads as no address, so no plan shows it going.
                    if word.is_some() || properties.get(name) != Some("manual") {
                        properties.set(name, word.map(|word| word.replace("dhcp6", "dhcp")));
                    }
                }
            }
        }
        match self.key.as_str() {
            // Proxmox requires this one property whenever the key is set.
            "agent" if !properties.is_empty() && properties.get("enabled").is_none() => {
                properties.set("enabled", Some("0".into()))
            }
            "cpu" if !properties.is_empty() && properties.get("cputype").is_none() => {
                properties.set("cputype", Some("kvm64".into()))
            }
            "boot" => properties.set("legacy", None),
            _ => {}
        }
        (!properties.is_empty()).then(|| properties.to_string())
    }
}

impl Codec {
    /// The items of a set as they are stored, each after the form in which it is compared.
    pub fn items(self, text: &str) -> Vec<(String, String)> {
        let mut items = Vec::new();
        match self {
            Self::Tags => {
                items.extend(text.split([',', ';', ' ']).map(|tag| (tag.to_ascii_lowercase(), tag.to_owned())));
            }
            Self::SshKeys => {
                for line in percent_decode_str(text).decode_utf8_lossy().lines() {
                    items.push((line.split_whitespace().collect::<Vec<_>>().join(" "), line.to_owned()));
                }
            }
            _ => {}
        }
        items.retain(|(compared, _)| !compared.is_empty());
        items
    }

    /// What cannot be parsed is shown as it stands, and so differs from any declared value.
    fn decode(self, text: &str) -> Value {
        let words = || text.split([',', ';', ' ']).filter(|word| !word.is_empty());
        let normal = match self {
            Self::Text | Self::Smbios => None,
            Self::Number | Self::Limit => text.parse::<f64>().ok().map(|number| number.to_string()),
            Self::Escaped => Some(percent_decode_str(text).decode_utf8_lossy().into_owned()),
            Self::Flag | Self::Switch | Self::Discard => Some(is_true(text).to_string()),
            Self::Ballooning => Some((text != "0").to_string()),
            Self::Seconds => Some(format!("{text}s")),
            Self::Mebibytes => text.parse().ok().map(|mib| Size::from_mib(mib).to_string()),
            Self::DriveSize => drive_size(text).map(|size| size.to_string()),
            Self::Storage => text.split_once(':').map(|(storage, _)| storage.to_owned()),
            Self::Format => format_in(text).map(str::to_owned),
            Self::Mac => Mac::parse(text).ok().map(|mac| mac.to_string()),
            Self::Tags => {
                return Value::set(self.items(text).into_iter().map(|(tag, _)| tag).filter(|tag| !Hold::is_in(tag)));
            }
            Self::SshKeys => return Value::set(self.items(text).into_iter().map(|(key, _)| key)),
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
            (Self::Escaped, Value::Text(text)) => escaped(text),
            (Self::Limit, Value::Text(limit)) if limit == "0" => String::new(),
            (Self::Flag, Value::Text(flag)) => u8::from(flag == "true").to_string(),
            (Self::Switch, Value::Text(flag)) => if flag == "true" { "1" } else { "" }.to_owned(),
            (Self::Ballooning, Value::Text(flag)) => if flag == "true" { "" } else { "0" }.to_owned(),
            (Self::Seconds, Value::Text(time)) => time.trim_end_matches('s').to_owned(),
            (Self::Discard, Value::Text(flag)) => if flag == "true" { "on" } else { "ignore" }.to_owned(),
            (Self::Mebibytes, Value::Text(size)) => Size::parse(size).map_or(0, Size::mib).to_string(),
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
        binding(GuestType::Vm, field).unwrap().read(stored)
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
        let written = binding(GuestType::Vm, "nics.net0.address")
            .unwrap()
            .write(Some("ip=dhcp,gw6=fe80::1"), Some(&Value::text("dhcp6")));
        assert_eq!(written.unwrap(), "gw6=fe80::1,ip6=dhcp");
    }

    #[test]
    fn a_fuzzed_setting_that_is_written_back_reads_the_same() {
        let samples = [
            ("memory", "current=2048"),
            ("tags", "B a;c"),
            ("onBoot", "yes"),
            ("cloudInit.nameservers", "192.0.2.1,2001:DB8::1"),
            ("cloudInit.sshKeys", "ssh-ed25519%20AAA%20a%3Ab%0A"),
            ("nics.net0.mac", "virtio=bc:24:11:aa:bb:cc"),
        ];
        for (field, sample) in samples {
            let binding = binding(GuestType::Vm, field).unwrap();
            crate::base::fuzz::text(1000, &[sample], |stored| {
                let Some(value) = binding.read(Some(stored)) else { return false };
                // Only what a manifest could declare is ever written.
                let is_declarable = match (&binding.codec, &value) {
                    (Codec::Mebibytes, Value::Text(size)) => {
                        Size::parse(size).is_ok_and(|parsed| parsed.to_string() == *size && size.ends_with("iB"))
                    }
                    (Codec::Mac, Value::Text(mac)) => Mac::parse(mac).is_ok(),
                    (_, Value::Text(list)) => list
                        .split(", ")
                        .all(|word| word == "true" || Ip::parse(word).is_ok_and(|ip| ip.to_string() == word)),
                    (_, Value::Set(items)) => !items.is_empty(),
                    _ => false,
                };
                if is_declarable {
                    assert_eq!(binding.read(binding.write(Some(stored), Some(&value)).as_deref()), Some(value));
                }
                is_declarable
            });
        }
    }
}
