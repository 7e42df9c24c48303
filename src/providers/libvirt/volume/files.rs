//! The files in pools: making, growing and deleting them, whoever they are for.

use crate::base::value::Size;
use crate::net::Error;
use crate::providers::libvirt::domain::{Definitions, Roster};
use crate::providers::libvirt::rpc::{Code, Connection, PoolRef, Tolerate, VolumeRef};
use crate::providers::libvirt::xml::Element;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;
use uuid::Uuid;

const SECTOR: u64 = 512;
/// In bytes a second. A copy is one call, which has this much longer than others.
const SLOWEST_COPY: u64 = 2 << 20;
/// A new qcow2 file has three clusters of 64 KiB and a table of at most one more. The first write adds two.
const EMPTY_QCOW2_BYTES: u64 = 4 * (64 << 10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    Qcow2,
    Raw,
    Iso,
}

impl Format {
    /// What QEMU calls it.
    pub fn driver(self) -> &'static str {
        if self == Self::Qcow2 { "qcow2" } else { "raw" }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A volume as libvirt reports it. What is apparent was guessed from the content.
#[derive(Clone, Debug)]
pub struct VolumeFile {
    pub reference: VolumeRef,
    pub path: String,
    pub backing: Option<String>,
    pub apparent_capacity: u64,
    apparent_format: String,
    length: u64,
    allocation: u64,
}

impl VolumeFile {
    pub async fn read(daemon: &mut Connection, reference: VolumeRef) -> Result<Option<Self>, Error> {
        let Some(xml) = daemon.volume_xml(&reference).await.tolerate(Code::NotFound)? else { return Ok(None) };
        let volume = Element::parse(&xml)?;
        let bytes = |name| volume.text_at(name).and_then(|text| text.parse().ok());
        let apparent_capacity = bytes("capacity").unwrap_or_default();
        Ok(Some(Self {
            reference,
            path: volume.text_at("target/path").unwrap_or_default(),
            backing: volume.text_at("backingStore/path"),
            apparent_capacity,
            apparent_format: volume.get("target/format", "type").unwrap_or("raw").to_owned(),
            length: bytes("physical").unwrap_or(apparent_capacity),
            allocation: bytes("allocation").unwrap_or(apparent_capacity),
        }))
    }

    pub async fn find(daemon: &mut Connection, pool: &PoolRef, name: &str) -> Result<Option<Self>, Error> {
        match daemon.volume(pool, name).await.tolerate(Code::NotFound)? {
            Some(reference) => Self::read(daemon, reference).await,
            None => Ok(None),
        }
    }

    pub fn capacity(&self, format: Format) -> u64 {
        if format == Format::Qcow2 { self.apparent_capacity } else { self.length }
    }

    /// Whether nothing has been written to it since it was made.
    pub fn is_empty(&self) -> bool {
        match self.apparent_format.as_str() {
            "qcow2" => self.backing.is_none() && self.length <= EMPTY_QCOW2_BYTES,
            _ => self.length == 0 || self.allocation == 0,
        }
    }

    /// Whether uploading this many bytes leaves nothing of what it holds now. An upload does not truncate.
    pub fn is_covered_by(&self, format: Format, bytes: u64) -> bool {
        self.length <= bytes && self.apparent_driver() == format.driver()
    }

    pub fn apparent_driver(&self) -> &str {
        if self.apparent_format == "iso" { "raw" } else { &self.apparent_format }
    }
}

pub struct NewVolume {
    pub name: String,
    pub format: Format,
    /// An overlay with none takes that of its base.
    pub size: Option<Size>,
    /// The path and format of the image that it is an overlay of.
    pub base: Option<(String, Format)>,
}

impl NewVolume {
    /// An empty volume to upload into. It has the final format, since libvirt notices another only when the pool is
    /// refreshed, and skips that while any volume is being built.
    pub fn for_upload(name: &str, format: Format) -> Self {
        Self { name: name.to_owned(), format, size: Some(Size(0)), base: None }
    }

    pub async fn create(&self, daemon: &mut Connection, pool: &PoolRef) -> Result<VolumeRef, Error> {
        Ok(daemon.create_volume(pool, &self.xml()).await?)
    }

    pub async fn copy_from(
        &self,
        daemon: &mut Connection,
        pool: &PoolRef,
        original: &VolumeFile,
    ) -> Result<VolumeRef, Error> {
        let patience = Duration::from_secs(original.apparent_capacity / SLOWEST_COPY);
        Ok(daemon.copy_volume(pool, &self.xml(), &original.reference, patience).await?)
    }

    fn xml(&self) -> String {
        let mut volume = Element::new("volume");
        volume.ensure("name").set_text(&self.name);
        if let Some(size) = self.size {
            volume.ensure("capacity").set_text(size.0.next_multiple_of(SECTOR));
        }
        volume.ensure("allocation").set_text(0);
        volume.ensure("target/format").set("type", self.format.driver());
        if self.format == Format::Qcow2 {
            // libvirt's default is the older 0.10, which cannot discard or hold bitmaps.
            volume.ensure("target/compat").set_text("1.1");
        }
        if let Some((path, format)) = &self.base {
            volume.ensure("backingStore/path").set_text(path);
            volume.ensure("backingStore/format").set("type", format.driver());
        }
        volume.to_string()
    }
}

/// A running guest holds a lock on the file and must be told, so then it is the guest's disk that is resized.
pub async fn grow(daemon: &mut Connection, path: &str, size: Size) -> Result<(), Error> {
    let bytes = size.0.next_multiple_of(SECTOR);
    // If a domain that cannot be read runs on the file, its lock makes the resizing fail.
    for Definitions { reference, running, .. } in Roster::read(daemon).await?.readable {
        if let Some(slot) = running.as_ref().and_then(|running| running.slot_of_file(path)) {
            // Unlike resizing a volume, this call would shrink.
            if daemon.disk_size(&reference, slot).await?.1 < bytes {
                daemon.resize_live_disk(&reference, slot, bytes).await?;
            }
            return Ok(());
        }
    }
    let volume = daemon.volume_at(path).await?;
    Ok(daemon.resize_volume(&volume, bytes).await?)
}

/// Who needs one of the files: a domain other than `owner`, or an overlay that is not among them.
pub async fn find_use(
    daemon: &mut Connection,
    domains: &[Definitions],
    paths: &[&str],
    owner: Option<Uuid>,
) -> Result<Option<String>, Error> {
    for domain in domains.iter().filter(|domain| Some(domain.reference.uuid) != owner) {
        if let Some(path) = domain.files().find(|path| paths.contains(path)) {
            return Ok(Some(format!("the domain {} still uses {path}", domain.reference.name)));
        }
    }
    for pool in daemon.pools().await? {
        for volume in daemon.volumes(&pool).await.tolerate(Code::WrongState)?.into_iter().flatten() {
            if let Some(VolumeFile { path, backing: Some(backing), .. }) = VolumeFile::read(daemon, volume).await?
                && paths.contains(&&*backing)
                && !paths.contains(&&*path)
            {
                return Ok(Some(format!("the overlay {path} still uses {backing}")));
            }
        }
    }
    Ok(None)
}

/// Deletes all of the files or, if a domain other than `owner` or a volume still needs one, none. libvirt itself would
/// delete an image from under a running overlay.
pub async fn delete_unused(daemon: &mut Connection, files: &[VolumeFile], owner: Option<Uuid>) -> Result<(), Error> {
    check_unused(daemon, files, owner).await?;
    for file in files {
        daemon.delete_volume(&file.reference).await.tolerate(Code::NotFound)?;
    }
    Ok(())
}

pub async fn check_unused(daemon: &mut Connection, files: &[VolumeFile], owner: Option<Uuid>) -> Result<(), Error> {
    let domains = Roster::read(daemon).await?.complete()?;
    for pool in daemon.pools().await? {
        let name = &pool.name;
        // Until then libvirt does not list an overlay that was made with qemu-img.
        match daemon.refresh_pool(&pool).await.tolerate(Code::WrongState).attempt()? {
            _ if owner.is_some() => {}
            Ok(Some(())) => {}
            Ok(None) => {
                let folder =
                    Element::parse(&daemon.pool_xml(&pool).await?)?.text_at("target/path").unwrap_or_default() + "/";
                if domains.iter().flat_map(Definitions::files).any(|path| path.starts_with(&folder)) {
                    return Err(Error::Rejected(format!(
                        "disks in the stopped pool {name} may be overlays of it; start that pool"
                    )));
                }
            }
            Err(why) => {
                return Err(Error::Transient(format!(
                    "the pool {name} may hold overlays of it ({why}); it is deleted once `virsh pool-refresh \
                     {name}` works"
                )));
            }
        }
    }
    let paths: Vec<&str> = files.iter().map(|file| &*file.path).collect();
    if let Some(usage) = find_use(daemon, &domains, &paths, owner).await? {
        return Err(Error::Rejected(format!("{usage}; it is deleted once nothing uses it")));
    }
    Ok(())
}
