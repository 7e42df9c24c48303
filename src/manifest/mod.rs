//! From a tree of files to what it declares: read, check, expand, resolve.

mod budget;
mod cluster;
mod envelope;
mod expand;
mod exposure;
mod fingerprints;
#[cfg(test)]
mod fuzz;
mod guest;
mod host;
mod lifecycle;
mod links;
mod load;
mod normal_form;
mod project;
mod read;
mod recognise;
mod redaction;
mod registry;
mod renderer;
mod resolver;
mod rollout;
mod schemas;
mod stand_in;
mod text;
pub mod tree;

pub use budget::Share;
pub use envelope::{AnyManifest, Manifest, Written};
pub use expand::{CLUSTER_LABEL, GROUP_LABEL};
pub use guest::{GuestDns, GuestLifecycle, Lease, PublishedGuest, Restart, WhenMissing};
pub use host::{Courier, Host};
pub use lifecycle::Lifecycle;
pub use load::{Loaded, load, load_within, recipients};
pub use redaction::{Redacted, is_shown};
pub use registry::{GuestLayout, Registry};
pub use renderer::{RENDERER_FLAG, serve_templates};
pub use resolver::{Claim, Resolver};
pub use rollout::KUBERNETES;
pub use schemas::schemas;
pub use text::{Content, Password, Text};

pub const API_VERSION: &str = "trueup/v1";
