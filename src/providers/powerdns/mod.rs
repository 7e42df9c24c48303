//! PowerDNS Authoritative: zones, the record sets in them, and the keys for their transfers.

mod api;
mod catch_up;
mod client;
mod config;
mod declared_zones;
mod delegation;
mod dialect;
#[cfg(test)]
mod fuzz;
mod import;
mod inventory;
mod manifest;
mod marks;
mod name_lookup;
mod parent;
mod patch;
mod pointers;
mod publish;
mod rdata;
mod record;
mod records;
mod rectify;
mod register;
mod requests;
mod reverse;
mod signing;
mod survey;
mod transfer;
mod tsig;
mod zone;
mod zone_change;

pub use config::Config;
pub use import::{ZoneFile, Zones};
pub use manifest::ZoneManifest;
pub use publish::publish;
pub use record::Record;
pub use records::RecordsManifest;
pub use tsig::{KeyManifest, TsigKey};
pub use zone::Zone;

const PROVIDER: &str = "powerdns";
const DEFAULT_TTL: crate::base::value::Ttl = crate::base::value::Ttl(3600);
/// SQLite backends fail parallel writes at once, even to different zones.
const WRITE_LANE: &str = "write";
