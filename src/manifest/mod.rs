//! From a tree of files to what it declares: read, compose, expand, check, resolve.

mod braces;
mod budget;
mod cluster;
mod compose;
mod context;
mod editors;
mod envelope;
mod expand;
mod exposure;
mod expression;
mod extends;
mod fingerprints;
#[cfg(test)]
mod fuzz;
mod gather;
mod guest;
mod host;
mod ids;
mod lifecycle;
mod links;
mod load;
mod merge;
mod normal_form;
mod profiles;
mod project;
mod read;
mod recognise;
mod redaction;
mod registry;
mod renderer;
mod resolver;
mod rollout;
mod schemas;
mod secret_form;
mod stand_in;
mod text;
pub mod tree;

pub use budget::Share;
pub use editors::for_editors;
pub use envelope::{AnyManifest, Manifest, Written};
pub use expand::{CLUSTER_LABEL, GROUP_LABEL};
pub use guest::{GuestDns, GuestLifecycle, Lease, PublishedGuest, Restart, WhenMissing};
pub use host::{Courier, Host};
pub use lifecycle::Lifecycle;
pub use load::{Loaded, Loader, recipients};
pub use redaction::{Redacted, is_shown};
pub use registry::{GuestLayout, Registry};
pub use renderer::{RENDERER_FLAG, serve_templates};
pub use resolver::{Claim, Resolver};
pub use rollout::{KUBERNETES, RolloutSpec};
pub use schemas::schemas;
pub use secret_form::{GeneratedName, no_key_to_generate};
pub use text::{Content, Password, Text, is_placeholder};

pub const API_VERSION: &str = "trueup/v1";
