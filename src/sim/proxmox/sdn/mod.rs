//! Software-defined networks. A write is staged, an apply makes it the running configuration, and each host loads that.

pub mod apply;
pub mod hosts;
pub mod subnets;
mod views;
pub mod vnets;
pub mod zones;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::call::{Call, Reply};
use super::error::{Outcome, ensure};
use super::sections::{Sections, write};
use super::site::{HostName, Site};

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Networks {
    zones: Sections,
    vnets: Sections,
    /// By ids of the form `<zone>-<address>-<prefix length>`.
    subnets: Sections,
}

#[derive(Default, Serialize)]
pub struct Sdn {
    staged: Networks,
    running: Networks,
    applies: u32,
    /// The token of whoever holds the lock.
    lock: Option<String>,
    #[serde(skip)]
    loaded: BTreeMap<HostName, hosts::Loaded>,
    /// The hosts on which reloading the network fails.
    #[serde(skip)]
    pub failing_hosts: BTreeSet<HostName>,
}

impl Sdn {
    fn check_lock(&self, call: &Call) -> Outcome {
        ensure!(
            self.lock.as_deref().is_none_or(|token| call.params.get("lock-token") == Some(token)),
            "invalid lock token provided! at /usr/share/perl5/PVE/Network/SDN.pm line 291."
        );
        Ok(())
    }
}

/// Edits the staged configuration, which a refusal leaves as it was.
fn stage(site: &mut Site, call: &Call, action: &str, edit: impl FnOnce(&mut Networks) -> Outcome) -> Outcome<Reply> {
    write(site, &format!("{action} object failed: "), |site| {
        site.sdn.check_lock(call)?;
        let mut staged = site.sdn.staged.clone();
        edit(&mut staged)?;
        site.sdn.staged = staged;
        Ok(())
    })
}
