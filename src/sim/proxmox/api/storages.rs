//! `/storage`: the definitions. Proxmox mounts or contacts a new storage; here nothing is, and every one works.

use serde_json::{Value, json};

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::properties::{Properties, among, split_list};
use crate::sim::proxmox::schema::Pattern;
use crate::sim::proxmox::sections::{check_digest, digest, sent_values, sort_list, typed, unordered, write};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::LOCAL;
use crate::sim::proxmox::storage_config::Definition;
use crate::sim::proxmox::storage_types::StorageType;
use crate::sim::random_hex;

const SECRETS: &str = "encryption-key keyring master-pubkey password";
const NUMERIC: &str = "create-base-path create-subdirs disable krbd max-protected-backups maxfiles mkdir port \
    saferemove shared snapshot-as-volume-chain sparse tagged_only";
static DIRECTORY: Pattern = Pattern::new("/[-/a-zA-Z0-9_.@]+");

pub fn list(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let is_listed = |definition: &&Definition| {
        let storage = definition.storage;
        call.params.get("type").is_none_or(|plugin| plugin == storage.plugin)
            && site.require_on_storage(&call.caller, storage.id, "Datastore.Audit|Datastore.AllocateSpace").is_ok()
    };
    reply(site.storages.values().filter(is_listed).map(|definition| row(site, call, definition)).collect::<Value>())
}

pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(row(site, call, site.definition(call.params.text("storage"))?))
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("storage");
    let kind = StorageType::named(call.params.text("type"))?;
    let mut values = sent_settings(call, kind)?;
    if among(kind.name, "cifs nfs") {
        values.set_default("path", format!("/mnt/pve/{id}"));
    }
    let mut settings = kind.keys.create(values)?;
    if kind.name == "dir" {
        let path = settings.text("path");
        ensure!(DIRECTORY.matches(path), "illegal path for directory storage: {path}");
        let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let path = format!("/{}", parts.join("/"));
        settings.set("path", path);
    }
    if kind.name == "zfspool" {
        let mountpoint = format!("/{}", settings.text("pool"));
        settings.set_default("mountpoint", mountpoint);
    }
    write(site, "create storage failed: ", |site| {
        ensure!(!site.storages.contains_key(id), "storage ID '{id}' already defined");
        let mut secrets = Properties::default();
        store_secrets(call, &mut settings, &mut secrets)?;
        Ok(site.define_storage(id, kind, settings, secrets)?)
    })?;
    reply(json!({"storage": id, "type": kind.name}))
}

pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("storage");
    write(site, "update storage failed: ", |site| {
        check_digest(call, &file(site))?;
        let Definition { storage, mut settings, mut secrets, .. } = site.definition(id)?.clone();
        let kind = StorageType::named(storage.plugin)?;
        kind.keys.update(&mut settings, sent_settings(call, kind)?, call)?;
        store_secrets(call, &mut settings, &mut secrets)?;
        Ok(site.define_storage(id, kind, settings, secrets)?)
    })?;
    reply(json!({"storage": id, "type": site.storage(id)?.plugin}))
}

/// Succeeds while guests use the storage, and leaves its volumes.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let id = call.params.text("storage");
    write(site, "delete storage failed: ", |site| {
        site.definition(id)?;
        site.storages.remove(id);
        site.pooled_storages.retain(|(_, member)| member != id);
        site.accounts.acl.forget_path(&format!("/storage/{id}"));
        // Proxmox makes up a `local` whenever the file has none.
        if id == LOCAL.id {
            let content = "backup,images,iso,rootdir,snippets,vztmpl";
            let settings = Properties::from_iter([("content", content), ("prune-backups", "keep-all=1")]);
            site.define_storage(id, StorageType::named(LOCAL.plugin)?, settings, Properties::default())?;
        }
        Ok(())
    })
}

/// A content type that the storage cannot hold is dropped silently.
fn sent_settings(call: &Call, kind: &StorageType) -> Outcome<Properties> {
    let mut values = sent_values(call, "storage type").filtered(|key| !among(key, SECRETS) || !kind.keys.has(key));
    if let Some(content) = values.get("content") {
        let held: Vec<_> = split_list(content).filter(|content| among(content, kind.content)).collect();
        ensure!(held.len() < 2 || !held.contains(&"none"), "unable to combine 'none' with other content types");
        ensure!(!held.is_empty() || among("none", kind.content), "storage does not support content type 'none'");
        let content = if held.is_empty() { "none".to_owned() } else { held.join(",") };
        values.set("content", content);
    }
    sort_list(&mut values, "content");
    sort_list(&mut values, "nodes");
    Ok(values)
}

/// Of the keys for Proxmox Backup Server, the definition shows that they are there.
fn store_secrets(call: &Call, settings: &mut Properties, secrets: &mut Properties) -> Outcome {
    for key in split_list(call.params.text("delete")) {
        secrets.remove(key);
    }
    secrets.0.extend(call.params.filtered(|key| among(key, SECRETS)).0);
    if let Some(sent) = call.params.get("encryption-key") {
        let key = if sent == "autogen" {
            let fingerprint = [1; 32].map(random_hex).join(":");
            let key = json!({"data": random_hex(32), "fingerprint": fingerprint});
            secrets.set("encryption-key", &key);
            key
        } else {
            serde_json::from_str(sent).unwrap_or_default()
        };
        ensure!(key.get("data").is_some(), "Value does not seems like a valid, JSON formatted encryption key!");
        settings.set("encryption-key", key["fingerprint"].as_str().unwrap_or("1"));
    }
    if call.params.has("master-pubkey") {
        ensure!(secrets.has("encryption-key"), "'master-pubkey' can only be used together with 'encryption-key'");
        settings.set("master-pubkey", 1);
    }
    Ok(())
}

/// What the digest covers. A new password leaves it as it is.
fn file(site: &Site) -> Vec<(&String, &Properties)> {
    site.storages.iter().map(|(id, definition)| (id, &definition.settings)).collect()
}

fn row(site: &Site, call: &Call, Definition { storage, settings, .. }: &Definition) -> Value {
    let mut row = typed(settings, NUMERIC);
    row["storage"] = storage.id.into();
    row["digest"] = digest(&file(site)).into();
    for (key, list) in settings.iter().filter(|(key, _)| among(key, "content nodes")) {
        row[key] = unordered(list).into();
    }
    // The storages of the seed name their real folders, so that snippets can be written there.
    if storage.has_files() && !settings.has("path") {
        row["path"] = site.folder(storage, call.host).to_string_lossy().into();
    }
    row
}
