//! Storages as a host sees them, and the files on them.

use std::fs;

use serde_json::{Value, json};
use sha2::Digest;

use crate::sim::proxmox::backup::backup_owner;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, ensure_parameter, failure};
use crate::sim::proxmox::properties::{KIB, among, parse_size, split_list};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::Storage;
use crate::sim::proxmox::volume::{Volume, owner};

fn storage(site: &Site, call: &Call) -> Outcome<&'static Storage> {
    site.storage_on(call.params.text("storage"), call.host)
}

/// A storage that is disabled, or not meant for the host, is listed with no space at all.
fn status_row(site: &Site, call: &Call, storage: &Storage) -> Value {
    let is_enabled = site.storage_on(storage.id, call.host).is_ok();
    let (total, used) = if is_enabled { (storage.capacity, site.used_space(storage, call.host)) } else { (0, 0) };
    json!({
        "storage": storage.id,
        "type": storage.plugin,
        "content": storage.content,
        "shared": u8::from(storage.shared),
        "active": u8::from(is_enabled),
        "enabled": u8::from(is_enabled),
        "total": total,
        "used": used,
        "avail": total - used,
    })
}

/// The guest whose disk or backup this is.
fn guest_of(volid: &str) -> Option<u32> {
    owner(volid).or_else(|| backup_owner(volid))
}

pub fn storages(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let wanted = |storage: &&Storage| {
        site.require_on_storage(&call.caller, storage.id, "Datastore.Audit|Datastore.AllocateSpace").is_ok()
            && call.params.get("storage").is_none_or(|id| id == storage.id)
            && (!call.params.flag("enabled") || site.storage_on(storage.id, call.host).is_ok())
            && call.params.get("content").is_none_or(|list| split_list(list).any(|content| storage.holds(content)))
            && call.params.get("target").is_none_or(|target| target == call.host || storage.shared)
    };
    reply(
        site.all_storages()
            .into_iter()
            .filter(wanted)
            .map(|storage| status_row(site, call, storage))
            .collect::<Value>(),
    )
}

pub fn storage_status(site: &mut Site, call: &Call) -> Outcome<Reply> {
    reply(status_row(site, call, storage(site, call)?))
}

/// Snippets arrive behind the API's back, so the folder is their only record.
fn snippets(site: &Site, call: &Call, storage: &Storage) -> Vec<(String, Volume)> {
    let entries = fs::read_dir(site.folder(storage, call.host).join("snippets")).into_iter().flatten().flatten();
    let snippet = |entry: fs::DirEntry| {
        let size = entry.metadata().ok().filter(fs::Metadata::is_file)?.len();
        let name = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.'))?;
        Some((format!("{}:snippets/{name}", storage.id), Volume::new("snippets", "snippet", size)))
    };
    entries.filter_map(snippet).collect()
}

pub fn content(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let storage = storage(site, call)?;
    let snippets = snippets(site, call, storage);
    let all = site.volumes_on(storage, call.host).chain(snippets.iter().map(|(volid, volume)| (volid, volume)));
    let wanted = all.filter(|(volid, volume)| {
        call.params.get("content").is_none_or(|content| content == volume.content)
            && call.params.number("vmid").is_none_or(|vmid| guest_of(volid) == Some(vmid))
            && site.require_volume(&call.caller, volid).is_ok()
    });
    let row = |(volid, volume): (&String, &Volume)| {
        let Volume { content, format, size, ctime, .. } = volume;
        let mut row = json!({"volid": volid, "content": content, "format": format, "size": size, "ctime": ctime});
        if let Some(vmid) = guest_of(volid) {
            row["vmid"] = vmid.into();
        }
        if owner(volid).is_some() && storage.has_files() {
            row["parent"] = Value::Null;
        }
        if let Some(backup) = &volume.backup {
            row["subtype"] = json!(backup.archive.guest.kind);
            if let Some(first_line) = backup.notes.lines().next() {
                row["notes"] = first_line.into();
            }
            if backup.protected {
                row["protected"] = 1.into();
            }
        }
        row
    };
    reply(wanted.map(row).collect::<Value>())
}

pub fn named_volume(site: &Site, call: &Call) -> Outcome<String> {
    let (storage, volume) = (storage(site, call)?.id, call.params.text("volume"));
    let Some((named, _)) = volume.split_once(':') else { return Ok(format!("{storage}:{volume}")) };
    ensure_parameter!(named == storage, "volume", "storage ID mismatch ({named} != {storage})");
    Ok(volume.to_owned())
}

pub fn attributes(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let volid = named_volume(site, call)?;
    site.require_volume(&call.caller, &volid)?;
    let Volume { format, size, .. } = site.volume(call.host, &volid)?;
    reply(
        json!({"path": site.file_path(call.host, &volid)?.to_string_lossy(), "format": format, "size": size, "used": size}),
    )
}

pub fn allocate(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let storage = storage(site, call)?;
    let name = call.params.text("filename");
    let size = call.params.text("size");
    ensure!(storage.holds("images"), "storage '{}' does not support vm images", storage.id);
    let (stem, format) = match name.rsplit_once('.') {
        Some(parts) if storage.has_files() => parts,
        _ => (name, "raw"),
    };
    let volid = storage.volid(call.vmid(), stem, format);
    ensure!(
        owner(&volid) == Some(call.vmid()) && !name.contains('/'),
        "illegal name '{name}' - should be 'vm-{}-*'",
        call.vmid()
    );
    let unit = if size.ends_with(['M', 'G']) { 1 } else { KIB };
    let volume = Volume::new("images", format, parse_size(size).unwrap_or_default().saturating_mul(unit));
    reply(site.allocate_as(storage, call.host, volid, volume)?.0)
}

/// Nothing here asks whether a guest still uses the volume.
pub fn delete(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let (storage, volid) = (storage(site, call)?, named_volume(site, call)?);
    if backup_owner(&volid).is_some() {
        site.require_volume(&call.caller, &volid)?;
    } else {
        site.require_on_storage(&call.caller, storage.id, "Datastore.Allocate")?;
    }
    let path = site.file_path(call.host, &volid)?;
    let is_disk = site.content_of(&volid)? == "images";
    let id = guest_of(&volid).map_or(storage.id.to_owned(), |vmid| format!("{vmid}@{}", storage.id));
    Ok(call.start_task("imgdel", id, |task| async move {
        task.begin_work().await?;
        let host = task.call.host;
        let remove = |site: &mut Site| {
            ensure!(!site.has_linked_clones(host, &volid), "base volume '{volid}' is still in use by linked clones");
            let name = &volid[storage.id.len() + 1..];
            let is_protected = site.backup(host, &volid).is_ok_and(|backup| backup.protected);
            ensure!(!is_protected, "cannot remove protected volume '{name}' on '{}'", storage.id);
            let had_file = !is_disk && fs::remove_file(path).is_ok();
            if site.free(host, &volid).is_none() && !had_file {
                task.log(format!("disk image '{}' does not exist", storage.path_of(&volid)));
            }
            Ok(())
        };
        task.allocating(&[storage], remove).await
    }))
}

/// The id that a downloaded or uploaded file gets, and its record.
pub fn incoming(site: &Site, call: &Call, size: u64) -> Outcome<(&'static Storage, String, Volume)> {
    let (storage, content) = (storage(site, call)?, call.params.text("content"));
    ensure!(storage.has_files(), "can't upload to storage type '{}', not a file based storage!", storage.plugin);
    let base_name = call.params.text("filename").rsplit(['/', '\\']).next().unwrap_or_default();
    let name = base_name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
    let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
    let format = match (content, extension) {
        ("iso", _) if among(&extension.to_lowercase(), "iso img") => "iso".to_owned(),
        ("vztmpl", "gz" | "xz" | "zst" | "bz2") if stem.ends_with(".tar") => format!("t{extension}"),
        ("vztmpl", "tar") if call.version() > 8 => extension.to_owned(),
        ("import", "ova" | "qcow2" | "raw" | "vmdk") => extension.to_owned(),
        ("import", _) => return Err(ApiError::parameter("filename", "invalid filename or wrong extension")),
        _ => return Err(ApiError::parameter("filename", "wrong file extension")),
    };
    ensure!(storage.holds(content), "storage '{}' is not configured for content-type '{content}'", storage.id);
    let volid = format!("{}:{content}/{name}", storage.id);
    let checksum = call.params.get("checksum").map(str::to_lowercase);
    let volume = Volume { checksum, ..Volume::new(site.content_of(&volid)?, &format, size) };
    Ok((storage, volid, volume))
}

pub fn upload(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let data = call.upload.clone().ok_or_else(|| failure!("missing temporary file name"))?;
    let (storage, volid, volume) = incoming(site, call, data.len() as u64)?;
    let path = site.file_path(call.host, &volid)?;
    Ok(call.start_task("imgcopy", "", |task| async move {
        task.begin_work().await?;
        task.step().await;
        if let Some(expected) = &volume.checksum {
            compare_checksums(&checksum(task.call.params.text("checksum-algorithm"), &data), expected)?;
        }
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        fs::write(&path, &data)?;
        task.with(|site| site.shelf_mut(storage, task.call.host).insert(volid, volume));
        Ok(())
    }))
}

pub fn compare_checksums(actual: &str, expected: &str) -> Outcome {
    ensure!(actual == expected, "checksum mismatch: got '{actual}' != expect '{expected}'");
    Ok(())
}

fn checksum(algorithm: &str, data: &[u8]) -> String {
    match algorithm {
        "md5" => hex::encode(md5::Md5::digest(data)),
        "sha1" => hex::encode(sha1::Sha1::digest(data)),
        "sha224" => hex::encode(sha2::Sha224::digest(data)),
        "sha256" => hex::encode(sha2::Sha256::digest(data)),
        "sha384" => hex::encode(sha2::Sha384::digest(data)),
        _ => hex::encode(sha2::Sha512::digest(data)),
    }
}
