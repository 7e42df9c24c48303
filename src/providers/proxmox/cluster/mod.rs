//! `ProxmoxCluster`: makes a cluster of standalone hosts. It only ever adds, so it needs no mark.

mod form;
mod import;
mod kind;
mod manifest;

pub use form::Operation;
pub use import::describe;
pub use kind::HostCluster;
pub use manifest::{ClusterManifest, await_cluster};

use super::api::Params;
use crate::base::document::Problem;
use std::collections::BTreeMap;

/// A provider leads to one cluster.
pub const KEY: &str = "cluster";

pub struct ClusterSpec {
    name: String,
    primary: String,
    /// Each member's links, as Proxmox's parameters.
    members: BTreeMap<String, Params>,
    confirmed: Vec<String>,
}

impl ClusterSpec {
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }
}

#[derive(Clone)]
pub struct LiveCluster {
    /// `None` for a standalone host.
    name: Option<String>,
    /// The host that answered.
    local: String,
    /// Whether each is online.
    members: BTreeMap<String, bool>,
    /// For each host that is yet to join and was looked at: what stands against that.
    objections: BTreeMap<String, Option<Problem>>,
}

impl LiveCluster {
    pub fn absorb(&mut self, mut newer: Self) {
        self.objections.append(&mut newer.objections);
        *self = Self { objections: std::mem::take(&mut self.objections), ..newer };
    }
}
