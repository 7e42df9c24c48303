//! The provider: hands each observation and step to its kind.

use super::config::Settings;
use super::events::DomainEvents;
use super::inventory::Inventory;
use super::rpc::{Client, Code, RpcError};
use super::xml::XmlError;
use super::{PROVIDER, domain, network, pool, register, survey, volume};
use crate::net::Error;
use crate::plan::register::RegisterWrite;
use crate::provider::checkup::{Finding, too_old};
use crate::provider::events::EventSource;
use crate::provider::{Provider, Scope};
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

    async fn identify(&self) -> Result<Vec<String>, Error> {
        Ok(super::server_names::of_uri(self.client.uri()).await)
    }

    fn events(&self, name: &Arc<str>) -> Option<Box<dyn EventSource + '_>> {
        Some(Box::new(DomainEvents::new(&self.client, name)))
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Inventory, Error> {
        survey::observe(self, scope).await
    }

    async fn examine(&self, scope: &Scope<'_>) -> Vec<Finding> {
        let version = async {
            let number = self.client.connect().await?.version().await?;
            self.observe(scope).await?;
            Ok::<_, Error>(format!("{}.{}.{}", number / 1_000_000, number / 1000 % 1000, number % 1000))
        };
        let version = version.await;
        let age = version.as_ref().ok().and_then(|version| too_old(version, [9, 0]));
        let answer = version.map(|version| format!("{} is libvirt {version}", self.client.uri()));
        [Finding::of("reach", answer)].into_iter().chain(age).collect()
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

    async fn store_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        let mut daemon = self.client.connect().await?;
        register::store(&mut daemon, write).await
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
