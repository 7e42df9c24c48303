//! Describes the cluster as a manifest.

use super::super::inventory::Inventory;
use super::{HostCluster, KEY};
use crate::base::mark::Stamp;
use crate::plan::{Address, Kind};
use crate::provider::import::{Findings, Traits, slug};
use serde_json::{Value, json};
use std::sync::Arc;

pub fn describe(provider: &Arc<str>, inventory: &Inventory, findings: &mut Findings) {
    let live = &inventory.cluster;
    let Some(name) = &live.name else { return };
    let address = Address::of::<HostCluster>(provider, KEY);
    if !findings.selects(Traits::named(name)) || !findings.is_free(&address, name, &Stamp::Unmarked) {
        return;
    }
    let mut draft = findings.draft(HostCluster::NAME, provider, &slug(name), provider);
    draft.file.1 = "cluster".into();
    // Nobody owns a cluster.
    draft.adopts = false;
    draft.essential = &["name", "primary", "members"];
    if !draft.name.eq_ignore_ascii_case(name) {
        draft.set("name", name.to_ascii_lowercase());
    }
    draft.set("primary", &*live.local);
    draft.set("members", live.members.keys().map(|host| (host.clone(), json!({}))).collect::<Value>());
    findings.add(address, draft);
}
