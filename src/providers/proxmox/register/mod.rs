//! The project's register, which Proxmox keeps in a USB mapping.
//!
//! Of all that the API can store, only a mapping has both a digest and rights of its own, and belongs to no guest.

mod mapping;
mod observe;
mod store;

pub use mapping::{ID_PREFIX, MappingSection, mapping_of};
pub use observe::{Mappings, add_needs, path_of};

/// Where the API has the USB mappings.
const COLLECTION: [&str; 3] = ["cluster", "mapping", "usb"];
/// The ACL path above those of the single mappings.
const ALL_MAPPINGS: &str = "/mapping/usb";
const AUDIT: &str = "Mapping.Audit";
pub const MODIFY: &str = "Mapping.Modify";
