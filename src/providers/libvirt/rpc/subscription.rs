//! A connection of its own, on which the daemon tells what happens to domains.

use super::xdr::Decode;
use super::{Client, Connection, RpcError};
use std::collections::BTreeSet;
use std::time::Duration;

const DOMAIN_EVENT_CALLBACK_REGISTER_ANY: u32 = 316;
/// Lifecycle (which includes a new definition), balloon, device removed, tunable, device added and metadata.
const EVENTS: [i32; 6] = [0, 13, 15, 17, 19, 23];
/// After this much silence, a call shows whether the daemon is still there.
const SILENCE: Duration = Duration::from_secs(30);
/// Events that follow each other this closely are given together, up to a number.
const BURST: (Duration, usize) = (Duration::from_millis(50), 1000);

pub struct Subscription(Connection);

impl Subscription {
    pub async fn open(client: &Client) -> Result<Self, RpcError> {
        let mut connection = Connection::open(&client.uri, client.timeout).await?;
        for event in EVENTS {
            let all_domains = None::<String>;
            connection.call::<i32>(DOMAIN_EVENT_CALLBACK_REGISTER_ANY, (event, all_domains)).await?;
        }
        Ok(Self(connection))
    }

    /// Waits for events, and gives the names of their domains.
    pub async fn changed_domains(&mut self) -> Result<BTreeSet<String>, RpcError> {
        let (mut names, mut patience) = (BTreeSet::new(), SILENCE);
        for _ in 0..BURST.1 {
            let Some(body) = self.0.event(patience).await? else { break };
            let (_callback, name) = <(i32, String)>::decode(&mut body.as_slice())?;
            names.insert(name);
            patience = BURST.0;
        }
        if names.is_empty() {
            self.0.probe().await?;
        }
        Ok(names)
    }
}
