//! Small value types that parse what people write and print one normal form.

mod domain;
mod download;
#[cfg(test)]
mod fuzz;
mod name;
mod net;
mod size;
mod time;
mod word;

pub use domain::Domain;
pub use download::{Checksum, Compression, DownloadUrl};
pub use name::Name;
pub use net::{Ip, Mac, NicAddress};
pub use size::{Memory, Size};
pub use time::{Interval, Pause, Ttl};
pub use word::{Word, is_word};
