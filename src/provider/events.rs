//! What a server tells of changes as they happen. An event only means "look again": nothing is planned from it.

use super::guest::{Power, aspect};
use crate::net::Error;
use crate::plan::rollout::Aspect;
use crate::plan::{Address, Shown};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// Who did something, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    pub user: String,
    pub at: DateTime<Utc>,
}

/// What an event was meant to change.
pub enum Reach {
    /// The server does not say.
    Unknown,
    /// Whether the object exists.
    Existence(bool),
    /// Whether a guest runs.
    Power(Power),
    /// The fields for whose key this holds.
    Fields(Box<dyn Fn(&str) -> bool + Send + Sync>),
}

pub struct Event {
    pub address: Address,
    pub by: Option<Actor>,
    pub reach: Reach,
    /// It happened before anyone listened, and perhaps long ago.
    pub is_old: bool,
}

impl Event {
    /// `None` stands for the object's existence.
    pub fn touches(&self, key: Option<&str>) -> bool {
        match (&self.reach, key) {
            (Reach::Existence(_), None) => true,
            (Reach::Fields(has), Some(key)) => has(key),
            (Reach::Power(_), Some(key)) => aspect(key) == Aspect::Power,
            _ => false,
        }
    }

    /// A guest can stop with no event, and then whoever started it is not to blame.
    pub fn could_leave(&self, value: Option<&Shown>) -> bool {
        match self.reach {
            Reach::Power(power) => value == Some(&Shown::Text(power.to_string())),
            Reach::Existence(exists) => value.is_some() == exists,
            Reach::Unknown | Reach::Fields(_) => true,
        }
    }
}

#[async_trait]
pub trait EventSource: Send {
    /// Whether it reads a log, which names users, and so answers at once. Any other source waits for an event.
    fn is_log(&self) -> bool;

    /// What has happened since the last call, oldest first.
    async fn next(&mut self) -> Result<Vec<Event>, Error>;
}
