//! The provider: hands each observation and step to its kind.

use super::config::Settings;
use super::inventory::Inventory;
use super::rpc::{Client, Code, RpcError};
use super::xml::XmlError;
use super::{PROVIDER, domain, network, pool, survey, volume};
use crate::provider::{Error, Provider, Scope};
use async_trait::async_trait;
use std::sync::Arc;

pub struct Libvirt {
    pub client: Client,
    pub settings: Arc<Settings>,
}

pub enum Operation {
    Pool(Box<pool::Operation>),
    Volume(Box<volume::Operation>),
    Network(Box<network::Operation>),
    Domain(Box<domain::Operation>),
}

#[async_trait]
impl Provider for Libvirt {
    const TYPE: &'static str = PROVIDER;
    type Inventory = Inventory;
    type Operation = Operation;

    fn endpoint(&self) -> String {
        self.client.uri().to_string()
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Inventory, Error> {
        survey::observe(self, scope).await
    }

    async fn execute(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        let mut results = Vec::new();
        for operation in operations {
            results.push(match operation {
                Operation::Pool(operation) => operation.execute(self).await,
                Operation::Volume(operation) => operation.execute(self).await,
                Operation::Network(operation) => operation.execute(self).await,
                Operation::Domain(operation) => operation.execute(self).await,
            });
        }
        results
    }
}

impl From<RpcError> for Error {
    fn from(error: RpcError) -> Self {
        let class = match &error {
            RpcError::Unreachable { .. } | RpcError::Refused { code: Code::Busy, .. } => Self::Transient,
            RpcError::Refused { code: Code::NotFound, .. } => Self::Conflict,
            RpcError::Refused { .. } => Self::Rejected,
            RpcError::Lost(_) | RpcError::Malformed(_) => Self::OutcomeUnknown,
        };
        class(error.to_string())
    }
}

impl From<XmlError> for Error {
    fn from(error: XmlError) -> Self {
        Self::Rejected(error.to_string())
    }
}

/// For an object that has appeared, or is no longer as the step was planned for.
pub fn changed_meanwhile(what: &str, name: &str) -> Error {
    Error::Conflict(format!("the {what} {name} has changed since it was read"))
}
