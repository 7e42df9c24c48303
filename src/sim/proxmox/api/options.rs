//! `/cluster/options`. They are kept and read back, and nothing else in the simulator heeds them.

use std::collections::BTreeSet;

use serde_json::json;

use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::Outcome;
use crate::sim::proxmox::properties::{Properties, split_list};
use crate::sim::proxmox::sections::{sent_values, settle, typed};
use crate::sim::proxmox::site::Site;

/// Without `Sys.Audit`, a caller silently gets only what the web interface needs to draw itself.
pub fn read(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let options = &site.options;
    let mut shown = options.clone();
    shown.set_default("mac_prefix", "BC:24:11");
    shown.set("description", options.get("description").map(|text| format!("{text}\n")).unwrap_or_default());
    if !site.allows(&call.caller, "/", "Sys.Audit") {
        shown = shown.filtered(|key| matches!(key, "console" | "tag-style"));
    }
    let access = Properties::read(options.text("user-tag-access"), "user-allow");
    let mut answer = typed(&shown, "max_workers");
    for (key, value) in shown.iter() {
        answer[key] = match key {
            "ha" | "migration" | "next-id" | "tag-style" | "user-tag-access" => {
                typed(&Properties::read(value, "type"), "case-sensitive")
            }
            "registered-tags" => split_list(value).collect(),
            _ => continue,
        };
    }
    if shown.has("user-tag-access") && access.has("user-allow-list") {
        answer["user-tag-access"]["user-allow-list"] = split_list(access.text("user-allow-list")).collect();
    }
    let allowed = split_list(options.text("registered-tags")).chain(split_list(access.text("user-allow-list")));
    answer["allowed-tags"] = json!(allowed.collect::<BTreeSet<_>>());
    reply(answer)
}

/// A property string is replaced whole.
pub fn update(site: &mut Site, call: &Call) -> Outcome<Reply> {
    site.require_quorum()?;
    let options = &mut site.options;
    // Lists of tags are written as they were sent, and sorted by the next write.
    let mut access = Properties::read(options.text("user-tag-access"), "user-allow");
    sort_tags(&mut access, "user-allow-list");
    options.set("user-tag-access", access.print("", &[]));
    sort_tags(options, "registered-tags");

    options.0.extend(sent_values(call, "").0);
    for key in split_list(call.params.text("delete")) {
        options.remove(key);
    }
    settle(options);
    Ok(Reply::nothing())
}

fn sort_tags(values: &mut Properties, key: &str) {
    if let Some(tags) = values.get(key) {
        let tags = Vec::from_iter(split_list(tags).collect::<BTreeSet<_>>()).join(";");
        values.set(key, tags);
    }
}
