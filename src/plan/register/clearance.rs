//! Keeps a step back until the register is ready for it.

use crate::plan::{Entry, Step};
use std::collections::HashSet;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub enum Clearance {
    #[default]
    Granted,
    /// The register must be written first.
    AwaitsRegister,
    /// This step must put the consent's ticket into the guest's mark first.
    AwaitsTicket(Arc<Step>),
}

/// Comes after every other gate, so that the plan shows each step as it would go, and so that a consent is begun only
/// when nothing else stands in its way. Gives the providers on which a step waits for a register.
pub fn hold_back(entries: &mut [Entry]) -> HashSet<Arc<str>> {
    let mut awaited = HashSet::new();
    for entry in entries.iter_mut().filter(|entry| entry.step.is_some()) {
        match std::mem::take(&mut entry.clearance) {
            Clearance::Granted => {}
            Clearance::AwaitsRegister => {
                entry.step = None;
                awaited.insert(entry.address.provider.clone());
            }
            Clearance::AwaitsTicket(step) => {
                entry.step = Some(step);
                if let Some(member) = &mut entry.member {
                    member.stand_back();
                }
            }
        }
    }
    awaited
}
