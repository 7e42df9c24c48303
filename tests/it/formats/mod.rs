//! What an earlier release has stored is still read, and what it printed is still printed. The samples in
//! `tests/formats` are frozen: a change that fails here needs another change, not another sample.

mod datacenter;
mod marks;
mod outputs;
pub mod sample;

use crate::support::action::{Action, read};
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use serde_json::json;

/// A lab with the frozen manifests, less those for libvirt, and nothing of theirs on the servers.
fn lab(backend: Backend) -> Lab {
    let lab = Lab::start(backend, &[]);
    lab.copy("tests/formats/manifests/v1");
    lab.write("libvirt.yaml", "");
    lab.configure(|config| config["secrets"]["word"] = json!("a frozen word"));
    lab.dns.api.create_zone("shared.test");
    lab
}

/// Puts on the servers, by their own interfaces, what a release once left there.
fn restore(lab: &Lab, name: &str) {
    read::<Vec<Action>>(format!("tests/formats/marks/v1/{name}.yaml")).iter().for_each(|action| action.perform(lab));
}
