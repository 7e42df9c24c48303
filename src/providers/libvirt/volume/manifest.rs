//! A volume as it is written.

use super::kind::{FORMAT, SOURCE, VolumeSpec};
use super::source::{Origin, Source};
use super::{Format, Volume, VolumeId};
use crate::base::document::Problem;
use crate::base::mark::Fingerprint;
use crate::base::value::{Checksum, Compression, DownloadUrl, Name, Size};
use crate::manifest::{Lifecycle, Manifest, Resolver};
use crate::plan::{Address, Field, Need, Value};
use crate::providers::libvirt::PoolManifest;
use crate::providers::libvirt::names::{AbsolutePath, HostedName, check_same_host, claim_address, hosted_name};
use crate::providers::libvirt::pool::refer_to_pool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A volume in a libvirt pool: an image from a `source`, or a blank disk of some `size`.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeManifest {
    /// The libvirt provider. Default: that of the pool.
    provider: Option<String>,
    /// The LibvirtPool that holds it.
    pool: Name,
    /// The file's name in the pool. Default: `metadata.name`, and for an image a hash of its owner and source after it.
    name: Option<HostedName>,
    /// The format, which an image must already have. Default: `iso` or `raw` if the source ends so once it is unpacked, else `qcow2`.
    format: Option<Format>,
    /// The capacity. It can grow and never shrinks. Default for an image: its own.
    size: Option<Size>,
    /// Where the image comes from. Images never change: another source makes another volume.
    source: Option<WrittenSource>,
    /// How the volume is taken over, renamed and ordered.
    #[serde(default)]
    lifecycle: Lifecycle,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenSource {
    /// An HTTP or HTTPS URL, which trueup fetches and streams to the host.
    url: Option<DownloadUrl>,
    /// A file on the machine that runs trueup, in a folder that the provider lists under `allowFiles`.
    file: Option<AbsolutePath>,
    /// How it is compressed, where the ending of its name does not say. trueup unpacks it on the way.
    compression: Option<Compression>,
    /// The SHA-256 of the file as it is published, in hex.
    sha256: Option<Checksum<32>>,
    /// Its SHA-512, in hex, instead of `sha256`.
    sha512: Option<Checksum<64>>,
}

impl WrittenSource {
    fn parsed(&self) -> Result<Source, Problem> {
        let origin = match (&self.url, &self.file) {
            (Some(url), None) => Origin::Url(url.0.clone()),
            (None, Some(file)) => Origin::File(file.0.clone()),
            _ => return Err(Problem::new("a source takes either `url` or `file`").hint("write exactly one")),
        };
        let compression = self.compression.or(Compression::split_off(&origin.to_string()).1);
        match (&self.sha256, &self.sha512) {
            (Some(Checksum(sum)), None) => Ok(Source { origin, checksum: sum.to_vec(), compression }),
            (None, Some(Checksum(sum))) => Ok(Source { origin, checksum: sum.to_vec(), compression }),
            _ => {
                Err(Problem::new("a source needs one checksum")
                    .hint("add `sha256` or `sha512`, as its publisher gives it"))
            }
        }
    }
}

impl VolumeManifest {
    /// `None` if the pool or the source is at fault.
    fn locate(&self, resolver: &Resolver, name: &Name) -> Option<(Address, VolumeId)> {
        let pool = resolver.get::<PoolManifest>(&self.pool)?.address(resolver, &self.pool);
        let source = self.source.as_ref().map(WrittenSource::parsed).transpose().ok()?;
        let format = self.format.unwrap_or_else(|| source.as_ref().map_or(Format::Qcow2, Source::apparent_format));
        let file_name = match &source {
            Some(source) if self.name.is_none() => {
                let hash = Fingerprint::of(format!("{}\0{name}\0{}\0{source}", resolver.project(), source.origin));
                format!("{name}-{hash}.{format}")
            }
            _ => hosted_name(self.name.as_ref(), name),
        };
        let id = VolumeId { pool: pool.key.to_string(), name: file_name, format };
        Some((Address::of::<Volume>(&pool.provider, &id.key()), id))
    }
}

/// The volume that the manifest of the object at `from` names.
pub fn refer_to_volume(
    resolver: &mut Resolver,
    pointer: &str,
    name: &Name,
    from: &Address,
) -> Option<(Address, VolumeId)> {
    let (address, id) = resolver.refer::<VolumeManifest>(pointer, name)?.locate(resolver, name)?;
    check_same_host(resolver, pointer, from, &address);
    Some((address, id))
}

impl Manifest for VolumeManifest {
    const KIND: &'static str = "LibvirtVolume";

    fn resolve(&self, resolver: &mut Resolver) {
        let source = self.source.as_ref().map(WrittenSource::parsed).transpose();
        let source = source.map_err(|problem| resolver.missing("/source", problem)).ok().flatten();
        if self.source.is_none() && self.size.is_none() && !self.lifecycle.adopts() {
            let problem = Problem::new("the volume has neither `source` nor `size`");
            resolver.missing("", problem.hint("give an image its `source`, or a blank disk its `size`"));
        }
        resolver.refer::<PoolManifest>("/pool", &self.pool);
        let Some((located, id)) = self.locate(resolver, resolver.name()) else { return };
        let provider = self.provider.as_deref().or(Some(&*located.provider).filter(|name| !name.is_empty()));
        let address = claim_address::<Volume>(resolver, provider, &id.key());
        let pool = refer_to_pool(resolver, "/pool", &self.pool, &address);

        let mut fields = vec![Field::new(FORMAT, Value::text(id.format.driver()))];
        fields.extend(source.as_ref().map(|source| Field::new(SOURCE, Value::text(source))));
        fields.extend(self.size.map(|size| Field::new("size", Value::text(size))));
        let spec = VolumeSpec {
            id,
            size: self.size,
            source,
            is_named_by_source: self.source.is_some() && self.name.is_none(),
        };
        let mut resource = resolver.resource::<Volume>(address, spec, fields);
        if resource.rules.ignore.iter().any(|key| key == FORMAT) {
            let problem = Problem::new("`format` cannot be ignored, since guests open the volume as it says");
            resolver
                .error("/lifecycle/ignore", problem.hint("take it out of `ignore`, and declare the volume's format"));
        }
        resource.needs.extend(pool.iter().flat_map(Need::in_place));
        resolver.declare(resource);
    }
}
