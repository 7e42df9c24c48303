//! `/cluster/mapping/pci` and `/cluster/mapping/usb`.

use serde_json::{Value, json};

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::guest::MODIFIED;
use crate::sim::proxmox::mappings::{Bus, Mapping, MappingFile};
use crate::sim::proxmox::properties::{Properties, split_list};
use crate::sim::proxmox::site::Site;

pub const TO_READ: &str = "Mapping.Audit|Mapping.Use|Mapping.Modify";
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
            let key = if bus == Bus::Pci { "checks" } else { "errors" };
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
    rewrite(site, bus, "create hardware mapping failed: ", |file| {
        ensure!(!file.0.contains_key(id), "{} ID '{id}' already defined", bus.name());
        file.0.insert(id.to_owned(), Mapping { map: call.list("map"), options: sent_options(call) });
        Ok(())
    })
}

pub fn update(site: &mut Site, call: &Call, bus: Bus) -> Outcome<Reply> {
    let id = call.params.text("id");
    rewrite(site, bus, "update hardware mapping failed: ", |file| {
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
    let key = if bus == Bus::Pci { "path" } else { "id" };
    let installed = Properties::read(Mapping::installed_device(bus), key);
    let absent = devices.iter().map(|device| device.text(key)).filter(|device| *device != installed.text(key));
    absent
        .map(|device| format!("Invalid configuration: {} device '{device}' not found\n", bus.name()))
        .map(|message| json!({"severity": "error", "message": message}))
        .collect()
}
