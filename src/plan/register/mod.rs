//! The register: what a project remembers on each server, outside both its objects and Git.
//!
//! A mark lives inside its object, so a backup brings an old one back and a deletion takes it away. Git is rewound by
//! design. Neither can tell that a consent has been used, or that an object used to exist. The register can, and it is
//! only ever a reason *not* to take a step.
//!
//! It is kept up to date like everything else. Each plan works out what the register should say, given what is declared
//! and what was seen, and asks for a write where that differs. A step that needs consent waits until the register has
//! bound that consent to its object.

mod clearance;
mod contents;
mod memory;
mod packing;
mod storage;
mod tracker;
mod writes;

pub(super) use clearance::{Clearance, hold_back};
pub(super) use contents::{Amendment, Counter, Known};
pub use contents::{Register, Traces};
pub use memory::REGISTERED_NOTE;
pub(super) use memory::{Memory, Place};
pub use packing::{Packing, UnpackError};
#[cfg(test)]
pub use storage::MAX_REGISTER_BYTES;
pub use storage::{REGISTER, Reading, RegisterSight, RegisterWrite, RegisterWriteError, WHOLE_SERVER};
pub use tracker::has_any_ticket;
pub(super) use tracker::{NewRestore, Purpose, RAN_NOTE, Tracker};
pub use writes::{PlannedWrite, Urgency};
