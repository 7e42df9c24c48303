//! What a provider tells the planner about a register, and the write that the planner asks of it.

use super::Register;
use super::packing::{Packing, UnpackError};
use crate::base::document::Problem;
use std::sync::Arc;

/// The kind in a register's [`crate::plan::Address`]. Its key is the register's scope.
///
/// A provider reads its registers in every survey, and in a partial look that names such an address.
pub const REGISTER: &str = "Register";

/// The scope of a register that covers a whole server. Any other is the key of the object that holds the register.
pub const WHOLE_SERVER: &str = "";

/// The longest text that a register may take: room for 10,000 guests. On Proxmox it is written along with up to 128 KiB
/// of records of files, in one request, and a request may have 512 KiB.
pub const MAX_REGISTER_BYTES: usize = 352 << 10;

const FORMAT: Packing = Packing { name: "trueup-register", version: 1 };

/// What was found where one project's register belongs.
#[derive(Clone, Debug)]
pub enum Reading {
    /// The place was read, and nothing is stored there.
    NotMade,
    Made(Arc<Register>),
    /// The credentials have no right to look. That is how a token from before the register starts out.
    Forbidden,
    /// The read failed, or what it gave cannot be understood.
    Unknown(Problem),
}

impl Reading {
    /// `text` is what is stored, and `place` where, as in `the USB mapping trueup-lab`.
    pub fn of(text: &str, place: &str) -> Self {
        if text.trim().is_empty() {
            return Self::NotMade;
        }
        match FORMAT.unpack(text) {
            Ok(register) => Self::Made(Arc::new(register)),
            Err(error) => {
                let hint = match error {
                    UnpackError::Newer(_) => "upgrade trueup",
                    UnpackError::Damaged => "restore it, or delete it so that trueup makes a new one from the marks",
                };
                Self::Unknown(Problem::new(format!("the register in {place} {error}")).hint(hint))
            }
        }
    }

    pub fn register(&self) -> Option<&Arc<Register>> {
        match self {
            Self::Made(register) => Some(register),
            _ => None,
        }
    }
}

/// A place for the project's register, as it was seen.
#[derive(Clone, Debug)]
pub struct RegisterSight {
    pub own: Reading,
    /// For each former name of the project, the register that it had here.
    pub former: Vec<(String, Reading)>,
    /// The registers that the project kept under a later name, before that rename was reverted.
    pub later: Vec<Arc<Register>>,
    /// Why it cannot be written, if that is known beforehand. The hint has the lines that grant the right.
    pub read_only: Option<Problem>,
    /// Those of a write to it. See [`crate::plan::Step::lanes`].
    pub lanes: Vec<String>,
}

impl RegisterSight {
    /// For a project with no former names, in a place that takes writes at any time.
    pub fn new(own: Reading) -> Self {
        Self { own, former: Vec::new(), later: Vec::new(), read_only: None, lanes: Vec::new() }
    }

    /// Looks among the texts of other projects' registers for those that this project kept under a later name.
    pub fn find_later(&mut self, project: &str, others: impl IntoIterator<Item = String>) {
        for text in others {
            if let Ok(register) = FORMAT.unpack::<Register>(&text)
                && register.former_names.contains(project)
            {
                self.later.push(Arc::new(register));
            }
        }
    }
}

/// Replaces a register.
#[derive(Debug)]
pub struct RegisterWrite {
    pub project: String,
    pub scope: String,
    /// The serial of the register that this was worked out from, if there was one.
    pub replaces: Option<u64>,
    pub(super) register: Register,
}

impl RegisterWrite {
    /// The text to store: ASCII letters, digits, `:`, `-` and `_`. A provider may cut it into pieces anywhere.
    ///
    /// `stored` is what the place holds at this moment. The error says why nothing may be written.
    pub fn text(&self, stored: &Reading) -> Result<String, RegisterWriteError> {
        let serial = match stored {
            Reading::NotMade => None,
            Reading::Made(register) => Some(register.serial),
            Reading::Forbidden | Reading::Unknown(_) => return Err(RegisterWriteError::Changed),
        };
        if serial != self.replaces {
            return Err(RegisterWriteError::Changed);
        }
        let text = FORMAT.pack(&self.register);
        if text.len() > MAX_REGISTER_BYTES {
            return Err(RegisterWriteError::Full);
        }
        Ok(text)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RegisterWriteError {
    #[error("the register has changed since it was read")]
    Changed,
    #[error("the register would pass its limit of {} KiB; split the project in two", MAX_REGISTER_BYTES >> 10)]
    Full,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::register::{Known, Traces};

    /// VMs take the most room, and unrelated names more than those of a cluster's nodes.
    fn with_vms(count: u32) -> RegisterWrite {
        const WORDS: [&str; 10] = ["db", "web", "cache", "api", "auth", "queue", "mail", "git", "shop", "wiki"];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut register = Register::default();
        for number in 0..count {
            let [first, second] = [(); 2].map(|()| WORDS[rng.usize(..WORDS.len())]);
            let [instance, identity] = [(); 2].map(|()| Some(format!("{:08x}", rng.u32(..))));
            let known = Known {
                name: format!("ProxmoxVM/{first}-{second}-{}", rng.u32(..1000)),
                instance,
                traces: Traces { identity, ..Traces::default() },
                generation: rng.u32(..3),
                parts: (0..=rng.u8(..2)).map(|slot| format!("disks.scsi{slot}")).collect(),
                ..Known::default()
            };
            register.objects.entry("ProxmoxVM".into()).or_default().insert((1000 + number).to_string(), known);
        }
        RegisterWrite { project: "lab".into(), scope: WHOLE_SERVER.into(), replaces: None, register }
    }

    #[test]
    fn every_key_of_the_first_format_is_read_and_written_again() {
        let frozen = include_str!("../../../tests/formats/registers/v1/every-key.txt");
        let register: Register = FORMAT.unpack(frozen).unwrap();
        assert_eq!(serde_json::to_value(register).unwrap(), FORMAT.unpack::<serde_json::Value>(frozen).unwrap());
    }

    #[test]
    fn ten_thousand_guests_leave_room_for_consents_and_far_more_are_refused() {
        let text = with_vms(10_000).text(&Reading::NotMade).unwrap();
        assert!(text.len() < MAX_REGISTER_BYTES * 9 / 10, "{} KiB", text.len() >> 10);
        assert!(matches!(with_vms(14_000).text(&Reading::NotMade), Err(RegisterWriteError::Full)));
    }
}
