//! `cicustom`: snippets that take the place of the cloud-init data that Proxmox would generate from a VM's keys.

use super::super::inventory::LiveGuest;
use super::{Device, Group, GuestSpec, PASSWORD};

pub const KEY: &str = "cicustom";
const DECLARED: &str = "options.cicustom";

/// The property of `cicustom` whose snippet would take this field's place.
pub fn part_for(field: &str) -> Option<&'static str> {
    let is_address = Device::parse(field)
        .is_some_and(|device| device.group == Group::Nics && ["address", "gateway"].contains(&device.setting));
    match field {
        "cloudInit.user" | "cloudInit.sshKeys" | "cloudInit.upgrade" | PASSWORD => Some("user"),
        "cloudInit.nameservers" | "cloudInit.searchDomains" => Some("network"),
        _ => is_address.then_some("network"),
    }
}

/// A snippet that keeps a declared field from reaching the guest.
pub struct Override {
    pub part: &'static str,
    snippet: String,
}

impl Override {
    pub fn of(spec: &GuestSpec, live: &LiveGuest, field: &str) -> Option<Self> {
        live.value(KEY)?;
        let part = part_for(field)?;
        // A seed replaces Proxmox's drive, snippets and all.
        if spec.seed.is_some() || !spec.values.contains_key(field) {
            return None;
        }
        // An address is also declared for DNS and health checks alone: as `dhcp`, or beside a snippet that sets it.
        let is_dynamic = spec.text(field).is_some_and(|text| text.split(", ").all(|word| !word.contains(['.', ':'])));
        if Device::parse(field).is_some() && (is_dynamic || spec.values.contains_key(DECLARED)) {
            return None;
        }
        Some(Self { part, snippet: live.properties(KEY).get(part)?.to_owned() })
    }

    /// What a new clone has only inherited gives way to its manifest. A guest that has booted with a snippet keeps it.
    pub fn gives_way(spec: &GuestSpec, live: &LiveGuest) -> bool {
        live.is_being_created() && !spec.values.contains_key(DECLARED)
    }

    pub fn explain(&self, field: &str) -> String {
        format!(
            "`{field}` has no effect, since the guest gets the snippet {} instead; take `{}=` out of its `cicustom`, \
             or the key out of the manifest",
            self.snippet, self.part
        )
    }
}
