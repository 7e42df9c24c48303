//! `download-url`. Nothing is fetched: a test says what a URL serves, or else it serves what the caller expects.

use serde::Deserialize;

use super::files::{compare_checksums, incoming};
use crate::sim::proxmox::call::{Call, Reply};
use crate::sim::proxmox::error::{Outcome, ensure, failure};
use crate::sim::proxmox::properties::{GIB, MIB, among};
use crate::sim::proxmox::site::Site;
use crate::sim::proxmox::storage::Storage;
use crate::sim::proxmox::tasks::Task;
use crate::sim::proxmox::volume::Volume;

/// What a URL serves.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Served {
    pub url: String,
    /// An HTTP error to answer with.
    status: Option<u16>,
    size: Option<u64>,
    checksum: Option<String>,
    /// As `qemu-img` would find it.
    format: Option<String>,
    /// The size of the disk in an image.
    disk_size: Option<u64>,
    unpacked_size: Option<u64>,
    unpacked_checksum: Option<String>,
}

pub fn download(site: &mut Site, call: &Call) -> Outcome<Reply> {
    if !["Sys.Audit", "Sys.Modify"].iter().all(|privilege| site.allows(&call.caller, "/", privilege)) {
        site.require(&call.caller, &format!("/nodes/{}", call.host), "Sys.AccessNetwork")?;
    }
    let usual_size = if call.params.text("content") == "import" { 2 * GIB } else { 100 * MIB };
    let (storage, volid, volume) = incoming(site, call, usual_size)?;
    let name = volid.rsplit('/').next().unwrap_or_default().to_owned();
    Ok(call.start_task("download", name, |task| async move {
        if let Some(compression) = task.call.params.get("compression") {
            ensure!(volume.content == "iso", "decompression not supported for {}", volume.content);
            ensure!(among(compression, "gz lzo zst bz2"), "no decompression method found");
        }
        task.begin_work().await?;
        task.step().await;
        task.with(|site| fetch(site, &task, storage, volid, volume))
    }))
}

/// `volume` has the checksum that the caller expects.
fn fetch(site: &mut Site, task: &Task, storage: &Storage, volid: String, mut volume: Volume) -> Outcome {
    let call = &task.call;
    let path = storage.path_of(&volid);
    if let Ok(existing) = site.volume(call.host, &volid) {
        let expected = volume.checksum.ok_or_else(|| failure!("refusing to override existing file '{path}'"))?;
        let actual = existing.checksum.clone().unwrap_or_else(|| "0".repeat(expected.len()));
        return compare_checksums(&actual, &expected).map_err(|error| failure!("{error}, aborting"));
    }

    let url = call.params.text("url");
    let served = site.downloads.get(url).cloned().unwrap_or_default();
    task.log(format!("downloading {url} to {path}"));
    if let Some(status) = served.status {
        let reason = hyper::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
        task.log(format!("ERROR {status}: {}.", reason.unwrap_or("Unknown")));
        return Err(failure!("download failed: exit code 8"));
    }
    if let (Some(actual), Some(expected)) = (&served.checksum, &volume.checksum) {
        compare_checksums(actual, expected)?;
    }
    // Any file will do as a raw image.
    let is_verified = volume.content == "import" && volume.format != "raw";
    ensure!(
        !is_verified || served.format.is_none_or(|format| format == volume.format),
        "failed to verify file: qemu-img: Could not open '{path}.tmp_dwnl.1234': Image is not in {} format",
        volume.format
    );

    volume.disk_size = served.disk_size;
    if call.params.has("compression") {
        volume.size = served.unpacked_size.unwrap_or(volume.size);
        volume.checksum = served.unpacked_checksum;
    } else {
        volume.size = served.size.unwrap_or(volume.size);
        volume.checksum = served.checksum.or(volume.checksum);
    }
    site.shelf_mut(storage, call.host).insert(volid, volume.copied_from(url));
    Ok(())
}
