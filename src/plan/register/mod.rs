//! The register: what a project remembers on each server, outside both its objects and Git.

mod contents;
mod packing;
mod storage;

pub use contents::{Register, Traces};
pub use packing::{Packing, UnpackError};
pub use storage::{
    MAX_REGISTER_BYTES, REGISTER, Reading, RegisterSight, RegisterWrite, RegisterWriteError, WHOLE_SERVER,
};
