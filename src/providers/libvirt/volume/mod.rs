//! `LibvirtVolume`: a blank disk or an image in a pool. Domains make their own volumes with the same calls.

mod files;
mod host;
mod kind;
mod manifest;
mod source;

pub use files::{Format, NewVolume, VolumeFile, delete_unused, find_use, grow};
pub use host::{LiveVolume, Operation, observe};
pub use kind::{Volume, VolumeId, read_size};
pub use manifest::{VolumeManifest, refer_to_volume};
