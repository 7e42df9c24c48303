//! A Kubernetes cluster whose nodes are guests. It holds no resources, and is asked only during a rollout, so that
//! its being down stops nothing else.

mod checkup;
mod config;
mod drain;
mod nodes;

pub use config::{Config, Kubernetes};
pub use drain::{Drain, DrainError, Service};

use super::{Error, Provider, Scope};
use crate::plan::Inventory;
use crate::report::checkup::Finding;
use async_trait::async_trait;
use std::convert::Infallible;

pub const PROVIDER: &str = "kubernetes";

pub struct Nothing;

impl Inventory for Nothing {
    fn absorb(&mut self, _: Self) {}
}

#[async_trait]
impl Provider for Kubernetes {
    const TYPE: &'static str = PROVIDER;
    type Inventory = Nothing;
    type Operation = Infallible;

    fn endpoint(&self) -> String {
        self.place()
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
