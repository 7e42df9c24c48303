//! From a tree of files to what it declares: read, check, expand, resolve.

mod budget;
mod cluster;
mod envelope;
mod expand;
mod exposure;
mod fingerprints;
#[cfg(test)]
mod fuzz;
mod lifecycle;
mod links;
mod load;
mod normal_form;
mod project;
mod read;
mod recognise;
mod redaction;
mod renderer;
mod resolver;
mod rollout;
mod schemas;
mod stand_in;
mod text;

pub use envelope::{AnyManifest, Manifest, Written};
pub use expand::{CLUSTER_LABEL, GROUP_LABEL};
pub use lifecycle::Lifecycle;
pub use load::{Loaded, load, load_as, load_telling, recipients};
pub use recognise::{is_manifest_path, may_hold_manifest};
pub use redaction::{Redacted, is_shown};
pub use renderer::{RENDERER_FLAG, serve_templates};
pub use resolver::{Claim, Resolver};
pub use schemas::schemas;
pub use text::{Content, Password, Text};

pub const API_VERSION: &str = "trueup/v1";

fn kind_names() -> impl Iterator<Item = &'static str> + Clone {
    [project::KIND, cluster::KIND].into_iter().chain(crate::kinds::MANIFESTS.iter().map(|kind| kind.name()))
}
