//! A Kubernetes cluster whose nodes are guests. It holds no resources, and is asked only during a rollout, so that
//! its being down stops nothing else.

mod checkup;
mod config;
mod drain;
mod nodes;

pub use config::{Config, Kubernetes};

use crate::net::Error;
use crate::plan::Inventory;
use crate::plan::rollout::Health;
use crate::provider::checkup::Finding;
use crate::provider::orchestrator::{Drain, DrainError, Orchestrator};
use crate::provider::{Provider, Scope};
use async_trait::async_trait;
use chrono::{DateTime, Utc};
use std::convert::Infallible;

#[derive(Clone)]
pub struct Nothing;

impl Inventory for Nothing {
    fn absorb(&mut self, _: Self) {}
}

#[async_trait]
impl Provider for Kubernetes {
    const TYPE: &'static str = crate::manifest::KUBERNETES;
    type Inventory = Nothing;
    type Operation = Infallible;

    fn endpoint(&self) -> String {
        self.place()
    }

    fn as_orchestrator(&self) -> Option<&dyn Orchestrator> {
        Some(self)
    }

    async fn observe(&self, _: &Scope<'_>) -> Result<Nothing, Error> {
        Ok(Nothing)
    }

    async fn examine(&self, _: &Scope<'_>) -> Vec<Finding> {
        self.check_up().await
    }

    async fn execute(&self, operations: &[&Infallible]) -> Vec<Result<(), Error>> {
        operations.iter().map(|operation| match **operation {}).collect()
    }
}

#[async_trait]
impl Orchestrator for Kubernetes {
    async fn readiness(&self, node: &str, booted: Option<DateTime<Utc>>) -> Health {
        self.node_readiness(node, booted).await
    }

    async fn drain(&self, drain: &Drain<'_>) -> Result<(), DrainError> {
        self.drain_node(drain).await
    }

    async fn uncordon(&self, node: &str) -> Result<(), Error> {
        self.uncordon_node(node).await
    }

    async fn forget(&self, node: &str) -> Result<(), Error> {
        self.delete_node(node).await
    }
}
