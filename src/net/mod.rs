//! Reaching servers: HTTP, TLS, proxies and SSH, the credentials for them, and what cuts a call short.

mod credential;
mod error;
pub mod fence;
mod file;
pub mod http;
pub mod proxy;
pub mod ssh;
mod stop;
pub mod tls;
pub mod traffic;
pub mod unpack;

pub use credential::Credential;
pub use error::Error;
pub use file::{file_is_missing, file_is_too_large, read_file};
pub use stop::Stop;
