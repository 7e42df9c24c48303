//! What a handler is given and what it returns.

use std::sync::Arc;

use hyper::body::Bytes;
use serde::Serialize;

use super::Simulator;
use super::access::Caller;
use super::error::{Outcome, ensure_parameter, failure};
use super::faults::Action;
use super::guest::Kind;
use super::properties::{Lists, Properties};
use super::site::HostName;

/// An authenticated request whose parameters have been checked.
#[derive(Clone)]
pub struct Call {
    pub simulator: Arc<Simulator>,
    pub caller: Caller,
    /// The host that handles the call, after any forwarding.
    pub host: HostName,
    /// The type of guest that the path names.
    pub kind: Kind,
    pub params: Properties,
    pub lists: Lists,
    pub upload: Option<Bytes>,
    pub fault: Option<Action>,
}

impl Call {
    /// Work that Proxmox starts on its own behalf.
    pub fn internal(simulator: &Arc<Simulator>, host: HostName, kind: Kind, params: Properties) -> Self {
        let caller = Caller::root(simulator.version);
        Self {
            simulator: simulator.clone(),
            caller,
            host,
            kind,
            params,
            lists: Lists::new(),
            upload: None,
            fault: None,
        }
    }

    /// A call that follows from this one and concerns the same guest.
    pub fn follow_up(&self) -> Self {
        Self::internal(&self.simulator, self.host, self.kind, self.params.filtered(|key| key == "vmid"))
    }

    pub fn vmid(&self) -> u32 {
        self.params.number("vmid").unwrap_or_default()
    }

    /// The items of an array parameter. A single value counts as a list of one.
    pub fn list(&self, key: &str) -> Vec<String> {
        match self.lists.get(key) {
            Some(items) => items.clone(),
            None => self.params.get(key).map(str::to_owned).into_iter().collect(),
        }
    }

    pub fn version(&self) -> u8 {
        self.simulator.version
    }

    pub fn refuse_root_options(&self, keys: &[&str]) -> Outcome {
        for key in keys {
            let given = self.params.get(key).is_some_and(|value| value != "0");
            ensure_parameter!(!given || self.caller.is_root(), key, "Only root may use this option.");
        }
        Ok(())
    }
}

pub enum Reply {
    /// Serialised already: building a tree first would triple the cost of long lists.
    Data(String),
    Task(String),
}

impl Reply {
    pub fn nothing() -> Self {
        Self::Data("null".to_owned())
    }

    pub fn body(&self) -> String {
        match self {
            Self::Data(json) => format!(r#"{{"data":{json}}}"#),
            Self::Task(upid) => serde_json::json!({"data": upid}).to_string(),
        }
    }
}

pub fn reply(data: impl Serialize) -> Outcome<Reply> {
    serde_json::to_string(&data).map(Reply::Data).map_err(|error| failure!("{error}"))
}
