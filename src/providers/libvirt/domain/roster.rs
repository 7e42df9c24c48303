//! The definitions of a host's domains. One that cannot be read does not keep the others from being read.

use super::definition::Definitions;
use crate::net::Error;
use crate::providers::libvirt::rpc::{Connection, DomainRef};

#[derive(Default)]
pub struct Roster {
    pub readable: Vec<Definitions>,
    pub unreadable: Vec<(DomainRef, Error)>,
}

impl Roster {
    pub async fn read(daemon: &mut Connection) -> Result<Self, Error> {
        let mut roster = Self::default();
        for reference in daemon.domains().await? {
            roster.add(daemon, reference).await?;
        }
        Ok(roster)
    }

    /// Fails only if the daemon no longer answers at all.
    pub async fn add(&mut self, daemon: &mut Connection, reference: DomainRef) -> Result<(), Error> {
        match Definitions::read(daemon, reference.clone()).await {
            Ok(definitions) => self.readable.extend(definitions),
            Err(error) => {
                // A guest whose QEMU hangs lets a call time out, which spoils the connection.
                daemon.recover().await?;
                self.unreadable.push((reference, error));
            }
        }
        Ok(())
    }

    pub fn references(&self) -> impl Iterator<Item = &DomainRef> {
        let readable = self.readable.iter().map(|domain| &domain.reference);
        readable.chain(self.unreadable.iter().map(|(reference, _)| reference))
    }

    /// For a step that must be sure that no domain uses something.
    pub fn complete(self) -> Result<Vec<Definitions>, Error> {
        let Some((reference, error)) = self.unreadable.first() else { return Ok(self.readable) };
        let message = format!("the domain {} cannot be read, so it is not known what it uses: {error}", reference.name);
        Err(if error.is_passing() { Error::Transient(message) } else { Error::Rejected(message) })
    }
}
