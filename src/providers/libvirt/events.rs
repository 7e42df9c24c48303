//! Follows the daemon's events. They name a domain, and never a user.

use super::Domain;
use super::rpc::{Client, Subscription};
use crate::net::Error;
use crate::plan::Address;
use crate::provider::events::{Event, EventSource, Reach};
use async_trait::async_trait;
use std::sync::Arc;

pub struct DomainEvents<'c> {
    client: &'c Client,
    provider: Arc<str>,
    subscription: Option<Subscription>,
}

impl<'c> DomainEvents<'c> {
    pub fn new(client: &'c Client, provider: &Arc<str>) -> Self {
        Self { client, provider: provider.clone(), subscription: None }
    }
}

#[async_trait]
impl EventSource for DomainEvents<'_> {
    fn is_log(&self) -> bool {
        false
    }

    async fn next(&mut self) -> Result<Vec<Event>, Error> {
        let mut subscription = match self.subscription.take() {
            Some(open) => open,
            None => Subscription::open(self.client).await?,
        };
        let names = subscription.changed_domains().await?;
        self.subscription = Some(subscription);
        let addresses = names.iter().map(|name| Address::of::<Domain>(&self.provider, name));
        Ok(addresses.map(|address| Event { address, by: None, reach: Reach::Unknown, is_old: false }).collect())
    }
}
