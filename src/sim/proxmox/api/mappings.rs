//! `/cluster/mapping/pci`, `/cluster/mapping/usb` and `/cluster/mapping/dir`.

use serde_json::{Value, json};

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::guest::MODIFIED;
use crate::sim::proxmox::mappings::{Bus, Mapping, MappingFile};
use crate::sim::proxmox::properties::{Properties, among, split_list};
use crate::sim::proxmox::site::Site;

pub const TO_READ: &str = "Mapping.Audit|Mapping.Use|Mapping.Modify";
/// The directories that every simulated host has. The real file system is never asked.
const DIRECTORIES: &str = "/home /media /mnt /opt /srv /tmp /var/lib/vz";
const FLAGS: [&str; 2] = ["mdev", "live-migration-capable"];

pub fn list(site: &mut Site, call: &Call, bus: Bus) -> Outcome<Reply> {
    let file = site.mappings(bus);
    let digest = file.digest();
    let mut rows = Vec::new();
    for (id, mapping) in &file.0 {
        if site.require(&call.caller, &bus.acl_path(id), TO_READ).is_err() {
            continue;
        }
        let mut row = describe(mapping, bus, &digest);
        row["id"] = json!(id);
        if let Some(host) = call.params.get("check-node") {
            let key = if bus == Bus::Usb { "errors" } else { "checks" };
            row[key] = mismatches(mapping, bus, site.host_named(host)?).into();
        }
        rows.push(row);
    }
    reply(rows)
}

pub fn read(site: &mut Site, call: &Call, bus: Bus) -> Outcome<Reply> {
    let id = call.params.text("id");
    let file = site.mappings(bus);
    let mapping = file.0.get(id).ok_or_else(|| failure!("mapping '{id}' not found"))?;
    reply(describe(mapping, bus, &file.digest()))
}

pub fn create(site: &mut Site, call: &Call, bus: Bus) -> Outcome<Reply> {
    let id = call.params.text("id");
    check_directories(call, bus)?;
    rewrite(site, bus, &format!("create {} mapping failed: ", noun(bus)), |file| {
        ensure!(!file.0.contains_key(id), "{} ID '{id}' already defined", bus.name());
        file.0.insert(id.to_owned(), Mapping { map: call.list("map"), options: sent_options(call) });
        Ok(())
    })
}

pub fn update(site: &mut Site, call: &Call, bus: Bus) -> Outcome<Reply> {
    let id = call.params.text("id");
    rewrite(site, bus, &format!("update {} mapping failed: ", noun(bus)), |file| {
        check_directories(call, bus)?;
        let digest = call.params.text("digest");
        ensure!(digest.is_empty() || digest == file.digest(), "{MODIFIED}");
        let mapping = file.0.get_mut(id).ok_or_else(|| failure!("{} ID '{id}' does not exist", bus.name()))?;
        for key in split_list(call.params.text("delete")) {
            ensure!(key != "map", "unable to delete required option '{key}'");
            ensure!(key == "description" || bus == Bus::Pci && FLAGS.contains(&key), "no such option '{key}'");
            ensure!(!call.params.has(key), "cannot set and delete property '{key}' at the same time!");
            mapping.options.remove(key);
        }
        mapping.options.0.extend(sent_options(call).0);
        if call.params.has("map") {
            mapping.map = call.list("map");
        }
        Ok(())
    })
}

/// Succeeds for a mapping that is in use, and for one that does not exist. Its ACL entries stay.
pub fn delete(site: &mut Site, call: &Call, bus: Bus) -> Outcome<Reply> {
    rewrite(site, bus, &format!("delete {} mapping failed: ", bus.name()), |file| {
        file.0.shift_remove(call.params.text("id"));
        Ok(())
    })
}

fn rewrite(site: &mut Site, bus: Bus, context: &str, edit: impl FnOnce(&mut MappingFile) -> Outcome) -> Outcome<Reply> {
    ensure!(site.is_quorate(), "{context}cfs-lock 'file-mapping_{}_cfg' error: no quorum!", bus.name());
    let mut file = site.mappings(bus).clone();
    edit(&mut file).map_err(|error| error.prefixed(context))?;
    *site.mappings_mut(bus) = file.written().map_err(|error| error.prefixed(context))?;
    Ok(Reply::nothing())
}

fn noun(bus: Bus) -> &'static str {
    if bus == Bus::Dir { "directory" } else { "hardware" }
}

/// Only the host that takes the call looks for its directory.
fn check_directories(call: &Call, bus: Bus) -> Outcome {
    if bus != Bus::Dir {
        return Ok(());
    }
    let entries: Vec<_> = call.list("map").iter().map(|entry| Properties::read(entry, "node")).collect();
    for entry in &entries {
        let (node, path) = (entry.text("node"), entry.text("path"));
        ensure!(node != call.host || among(path, DIRECTORIES), "Path {path} does not exist");
        let count = entries.iter().filter(|other| other.text("node") == node).count();
        ensure!(count == 1, "Node '{node}' is specified {count} times.");
    }
    Ok(())
}

fn sent_options(call: &Call) -> Properties {
    call.params.filtered(|key| key == "description" || FLAGS.contains(&key))
}

fn describe(mapping: &Mapping, bus: Bus, digest: &str) -> Value {
    let mut row = json!(mapping);
    for flag in FLAGS.into_iter().filter(|flag| mapping.options.has(flag)) {
        row[flag] = u8::from(mapping.options.flag(flag)).into();
    }
    row["type"] = bus.name().into();
    row["digest"] = digest.into();
    row
}

/// Where the mapping disagrees with the hardware of the host.
fn mismatches(mapping: &Mapping, bus: Bus, host: &str) -> Vec<Value> {
    let devices = mapping.devices_on(host);
    if devices.is_empty() {
        return vec![json!({"severity": "warning", "message": format!("No mapping for node {host}.")})];
    }
    if bus == Bus::Dir {
        let absent = devices.iter().map(|entry| entry.text("path")).filter(|path| !among(path, DIRECTORIES));
        let message = |path| format!("Invalid configuration: Path {path} does not exist\n");
        return absent.map(|path| json!({"severity": "error", "message": message(path)})).collect();
    }
    let key = if bus == Bus::Pci { "path" } else { "id" };
    let installed = Properties::read(Mapping::installed_device(bus), key);
    let absent = devices.iter().map(|device| device.text(key)).filter(|device| *device != installed.text(key));
    absent
        .map(|device| format!("Invalid configuration: {} device '{device}' not found\n", bus.name()))
        .map(|message| json!({"severity": "error", "message": message}))
        .collect()
}
