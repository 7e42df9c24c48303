//! PowerDNS Authoritative: zones, and the record sets in them.

mod api;
mod client;
mod config;
mod declared_zones;
#[cfg(test)]
mod fuzz;
mod import;
mod inventory;
mod manifest;
mod marks;
mod name_lookup;
mod patch;
mod publish;
mod rdata;
mod record;
mod records;
mod rectify;
mod register;
mod reverse;
mod signing;
mod zone;
mod zone_change;

pub use config::Config;
pub use import::{ZoneFile, Zones};
pub use manifest::ZoneManifest;
pub use publish::publish;
pub use record::Record;
pub use records::RecordsManifest;
pub use zone::Zone;

const PROVIDER: &str = "powerdns";
const DEFAULT_TTL: crate::base::value::Ttl = crate::base::value::Ttl(3600);
/// SQLite backends fail parallel writes at once, even to different zones.
const WRITE_LANE: &str = "write";
