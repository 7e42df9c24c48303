//! The firewall: the cluster's own, its security groups, IP sets and aliases, and that of each guest.

mod alias;
mod cluster;
mod editing;
mod guard;
pub mod guest;
mod ip_set;
mod lockout;
mod macros;
mod network;
mod own_guest;
mod peer;
mod rule;
mod rules;
mod security_group;
mod usage;

pub use alias::Alias;
pub use cluster::Firewall;
pub use ip_set::IpSet;
pub use security_group::SecurityGroup;

use super::super::guest::work::spec_of;
use super::super::section::Parameter;
use super::kinds;
use crate::base::document::choices;
use crate::provider::Scope;

/// Each of these bears on the others, so they are always read together.
pub const KINDS: [&str; 4] = [kinds::FIREWALL, kinds::ALIAS, kinds::IP_SET, kinds::SECURITY_GROUP];
const MANAGED_WITH: &[(&str, &str)] = &[("/", "Sys.Modify")];

choices! {
    Verdict { Accept = "accept", Drop = "drop", Reject = "reject" }
    LogLevel {
        None = "nolog", Emergency = "emerg", Alert = "alert", Critical = "crit", Error = "err", Warning = "warning",
        Notice = "notice", Info = "info", Debug = "debug"
    }
}

impl Parameter for Verdict {
    fn send(&self) -> String {
        self.to_string().to_ascii_uppercase()
    }

    fn receive(stored: &str) -> Option<Self> {
        [Self::Accept, Self::Drop, Self::Reject].into_iter().find(|verdict| verdict.send() == stored)
    }
}

impl Parameter for LogLevel {}

/// Whether a look at these guests must know the cluster's firewall, which their own rules lean on.
pub fn is_needed_by_guests(scope: &Scope<'_>) -> bool {
    let declared = scope.objects.iter().filter_map(|address| scope.desired.at(address));
    declared.filter_map(spec_of).any(|spec| spec.firewall.is_some())
}
