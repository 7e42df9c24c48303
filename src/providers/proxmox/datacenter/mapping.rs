//! `ProxmoxMapping`: a name for a PCI or USB device of each host, by which guests can use it without root.

use super::super::inventory::LiveGuest;
use super::super::names::HostName;
use super::super::permission::Permission;
use super::super::privileges::Needs;
use super::super::properties::{Properties, family};
use super::super::register::ID_PREFIX;
use super::super::section::{
    AsciiLine, Behaviour, Call, Declaration, Declared, Edit, Form, Found, IdPart, Import, Key, LiveObject, Names,
    Reader, Section, Setting, Stored, Subject, Surroundings, Table, Written, description, usual_call,
};
use crate::base::document::{OneOrMany, Problem, checked_text, choices, flow};
use crate::base::words::some_of;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::{Obstacle, Value, View};
use async_trait::async_trait;
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

pub struct Mapping;

choices! {
    Bus { Pci = "pci", Usb = "usb" }
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

checked_text! {
    DeviceId, "device-id", "a vendor's and a device's id", "write it as in `8086:10fb`",
    |text| text.split_once(':').filter(|(vendor, device)| is_hex(vendor, 4) && is_hex(device, 4))
        .map(|_| text.to_ascii_lowercase());

    DevicePath, "device-path", "a device's place on its bus", "write it as in `0000:01:00.0` for PCI, or `1-2.3` for USB",
    |text| {
        let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_hexdigit() || ":.-;".contains(c));
        // `lspci` leaves out the domain.
        let domain = if text.matches(':').count() == 1 { "0000:" } else { "" };
        is_plain.then(|| format!("{domain}{}", text.to_ascii_lowercase()))
    };
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Device {
    /// The host that has it.
    host: HostName,
    /// The vendor id and the device id, as `lspci -nn` or `lsusb` prints them.
    id: DeviceId,
    /// Its PCI address, which a PCI device needs, or its USB port.
    path: Option<DevicePath>,
    /// PCI: its subsystem's ids. No guest starts with a device that has these unless they are given.
    subsystem_id: Option<DeviceId>,
    /// PCI: its IOMMU group. No guest starts with a device that is in one unless it is given.
    iommu_group: Option<u32>,
}

impl Device {
    /// `stored` is the entry that it replaces, which may have a description of its own.
    fn entry(&self, stored: &str) -> String {
        let mut entry = Properties::parse("map", stored);
        entry.set("node", Some(self.host.to_string()));
        entry.set("id", Some(self.id.to_string()));
        entry.set("path", self.path.as_ref().map(ToString::to_string));
        entry.set("subsystem-id", self.subsystem_id.as_ref().map(ToString::to_string));
        entry.set("iommugroup", self.iommu_group.map(|group| group.to_string()));
        entry.to_string()
    }

    /// An entry as a manifest would have it.
    fn described(entry: &str) -> Json {
        let entry = Properties::parse("map", entry);
        let text = |name: &str| entry.get(name).map(str::to_ascii_lowercase);
        let group = entry.get("iommugroup").and_then(|group| group.parse::<u32>().ok());
        let keys = [
            ("host", json!(text("node"))),
            ("id", json!(text("id"))),
            ("path", json!(text("path"))),
            ("subsystemId", json!(text("subsystem-id"))),
            ("iommuGroup", json!(group)),
        ];
        keys.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }
}

struct Devices;

impl Key for Devices {
    fn form(&self) -> Form {
        Form::of::<OneOrMany<Device>>("devices", "The device on each host that has one.").required(true)
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(devices) = declaration.parse::<Vec<Device>>("devices", written, resolver) else { return };
        declaration.add("devices", Value::set(devices.iter().map(|device| flow(&json!(device)))));
        declaration.declared.extras.put(devices);
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(Value::set(subject.stored.row.items("map").iter().map(|entry| flow(&Device::described(entry)))))
    }

    /// An entry that stays is sent as it is stored. One that changes takes the place of another on its host.
    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        let devices = devices(subject.declared);
        let is_same = |entry: &str, device: &Device| flow(&Device::described(entry)) == flow(&json!(device));
        let (staying, mut leaving): (Vec<String>, Vec<String>) =
            subject.stored.row.items("map").into_iter().partition(|entry| devices.iter().any(|it| is_same(entry, it)));
        for device in devices {
            if let Some(entry) = staying.iter().find(|entry| is_same(entry, device)) {
                edit.set("map", entry);
                continue;
            }
            let replaced = leaving.iter().position(|entry| Device::described(entry)["host"] == device.host.0);
            edit.set("map", device.entry(&replaced.map(|position| leaving.remove(position)).unwrap_or_default()));
        }
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        Some(stored.row.items("map").iter().map(|entry| Device::described(entry)).collect())
    }
}

fn devices(declared: &Declared) -> &[Device] {
    declared.extras.get::<Vec<Device>>().map_or(&[], Vec::as_slice)
}

impl Section for Mapping {
    const TABLE: &'static Table = &Table {
        kind: "ProxmoxMapping",
        noun: "mapping",
        about: "A name for a PCI or USB device on each host. Guests use it under `pci` and `usb`.",
        file: "mappings",
        path: &["cluster", "mapping"],
        names: Some(Names {
            pattern: "[A-Za-z][A-Za-z0-9_-]+",
            hint: "two or more letters, digits, `-` and `_`, beginning with a letter",
        }),
        keys: &[
            &IdPart(|| Form::of::<Bus>("type", "The devices' bus.").required(true)),
            &Devices,
            &Setting::<bool>::new("mediated", "mdev", "PCI: guests get mediated devices of it.").unset_means("0"),
            &Setting::<bool>::new("liveMigration", "live-migration-capable", "PCI: it can move while in use.")
                .unset_means("0"),
            &description::<AsciiLine>("description"),
        ],
        permission: Some(Permission::Mappings),
        seen_with: Some(("/mapping/{id}", &["Mapping.Audit", "Mapping.Use", "Mapping.Modify"])),
        behaviour: &Mapping,
        ..Table::USUAL
    };
}

/// An id is the bus and the name, as in `pci/gpu`.
fn bus_and_name(id: &str) -> (&str, &str) {
    id.split_once('/').unwrap_or_default()
}

fn is_register(id: &str) -> bool {
    matches!(bus_and_name(id), ("usb", name) if name.starts_with(ID_PREFIX))
}

fn is_used_by(guest: &LiveGuest, id: &str) -> bool {
    let (bus, name) = bus_and_name(id);
    let mut slots = guest.keys().filter(|key| family(key) == if bus == "pci" { "hostpci" } else { "usb" });
    slots.any(|slot| {
        let mut devices = [View::Configured, View::InForce].into_iter().filter_map(|view| guest.get(slot, view));
        devices.any(|device| Properties::parse(slot, device).get("mapping") == Some(name))
    })
}

#[async_trait]
impl Behaviour for Mapping {
    fn id(&self, name: &str, written: &Written) -> String {
        format!("{}/{name}", written.get("type").and_then(Json::as_str).unwrap_or_default())
    }

    fn name_and_keys(&self, id: &str) -> (String, Written) {
        let (bus, name) = bus_and_name(id);
        (name.to_owned(), Written::from_iter([("type".to_owned(), json!(bus))]))
    }

    fn check(&self, id: &str, written: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        if is_register(id) {
            let problem = Problem::new("USB mappings of this name hold trueup's own records");
            resolver.error("/name", problem.hint("use another name"));
        }
        let is_pci = bus_and_name(id).0 == "pci";
        let only_for_pci = || Problem::new("only a PCI mapping takes this").hint("remove it");
        for key in ["mediated", "liveMigration"].into_iter().filter(|key| !is_pci && written.contains_key(*key)) {
            resolver.error(&format!("/{key}"), only_for_pci());
        }
        let devices = devices(&declaration.declared);
        if devices.is_empty() {
            resolver.missing("/devices", Problem::new("`devices` is empty").hint("list the device of each host"));
        }
        for (index, device) in devices.iter().enumerate() {
            let pointer = format!("/devices/{index}");
            if is_pci && !device.path.as_ref().is_some_and(|path| path.0.contains(':')) {
                let problem = Problem::new("a PCI device needs its address");
                resolver.missing(&pointer, problem.hint("write it as in `path: \"0000:01:00.0\"`"));
            } else if !is_pci && (device.subsystem_id.is_some() || device.iommu_group.is_some()) {
                let problem = Problem::new("a USB device has no `subsystemId` and no `iommuGroup`");
                resolver.error(&pointer, problem.hint("remove them"));
            }
        }
    }

    fn path_of(&self, table: &Table, id: &str) -> Vec<String> {
        table.collection().into_iter().chain(id.split('/').map(String::from)).collect()
    }

    async fn list(&self, _: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        let mut found = Found::default();
        for bus in ["pci", "usb"] {
            let objects = Found::of(&reader.rows(&["cluster", "mapping", bus]).await?, "id").objects;
            found.objects.extend(objects.into_iter().map(|(name, object)| (format!("{bus}/{name}"), object)));
        }
        Ok(found)
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], edit: &mut Edit) -> Result<(), Obstacle> {
        // Every request must have the devices.
        if edit.new_value("map").is_none() {
            subject.stored.row.items("map").iter().for_each(|entry| edit.set("map", entry));
            return Ok(());
        }
        let hosts: Vec<&str> = devices(subject.declared).iter().map(|device| device.host.0.as_str()).collect();
        around.check_hosts(hosts.iter().copied())?;
        let stranded = around.inventory.live_guests();
        let stranded = stranded.filter(|guest| is_used_by(guest, subject.id) && !hosts.contains(&guest.host.as_str()));
        let stranded: Vec<String> = stranded.map(|guest| format!("guest {} on {}", guest.vmid, guest.host)).collect();
        if subject.is_new || stranded.is_empty() {
            return Ok(());
        }
        let problem = Problem::new(format!(
            "after this change, the device would no longer be available to {}",
            some_of(&stranded, 5)
        ));
        Err(Obstacle::Held(problem.hint("take it out of those guests first, or keep their hosts")))
    }

    fn calls(&self, table: &Table, subject: &Subject, edit: &Edit) -> Vec<Call> {
        if !subject.is_new {
            return Vec::from_iter(usual_call(table, subject, edit));
        }
        let (bus, name) = bus_and_name(subject.id);
        vec![Call { form: edit.set.clone(), ..Call::new(Method::POST, table.collection()).below(bus) }.with("id", name)]
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        around.guests_that(|guest| is_used_by(guest, subject.id))
    }

    fn import(&self, live: &LiveObject, _: &Surroundings) -> Import {
        if is_register(&live.id) { Import::BuiltIn } else { Import::Wanted }
    }

    fn add_needs(&self, id: &str, _: &Declared, needs: &mut Needs) {
        needs.add(format!("/mapping/{}", bus_and_name(id).0), "Mapping.Modify");
    }
}
