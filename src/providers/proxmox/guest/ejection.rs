//! Takes images on local storage out of a VM's drives for a migration, and puts them back if that fails.
//!
//! After a migration that succeeds, the mark says that they are still to be put in, which is then an ordinary change.

use super::super::api::Params;
use super::super::vm::Seed;
use super::execute::{Guest, text};
use super::write::cd_drive;
use crate::base::mark::Mark;
use crate::net::Error;

pub struct Ejection {
    pub media: Vec<Medium>,
    /// It says that the drives are still to be filled, so that an empty one is no drift.
    pub while_out: Mark,
    pub when_back: Mark,
}

/// `stored` is the drive's value before the migration.
pub enum Medium {
    Image {
        slot: String,
        stored: String,
    },
    /// Its file is deleted, since nothing would remember it once the guest has left. `declared` takes its place.
    Seed {
        slot: String,
        stored: String,
        file: String,
        declared: Option<Box<Seed>>,
    },
}

impl<'a> Guest<'a> {
    pub(super) async fn migrate_without(
        &self,
        ejection: &Ejection,
        to: &'a str,
        request: &Params,
        is_under_ha: bool,
    ) -> Result<(), Error> {
        self.confirm(&ejection.while_out).await?;
        let outcome = match self.eject(ejection).await {
            Ok(()) => self.migrate(to, request, is_under_ha).await,
            failed => failed,
        };
        // After any other error the migration may still be at work.
        let Err(error @ (Error::Rejected(_) | Error::Transient(_))) = outcome else { return outcome };
        match self.put_back(ejection).await {
            // A conflict means that the guest has left after all. The next look finds it.
            Ok(()) | Err(Error::Conflict(_)) => Err(error),
            Err(why) => {
                Err(Error::Rejected(format!("{error}; its ISO images could not be put back into its CD drives: {why}")))
            }
        }
    }

    async fn eject(&self, ejection: &Ejection) -> Result<(), Error> {
        for medium in &ejection.media {
            let (Medium::Image { slot, stored } | Medium::Seed { slot, stored, .. }) = medium;
            self.put(&self.config().await?, slot, &cd_drive(slot, Some(stored), None)).await?;
            if let Medium::Seed { file, .. } = medium {
                self.discard(Some(file)).await?;
            }
        }
        Ok(())
    }

    async fn put_back(&self, ejection: &Ejection) -> Result<(), Error> {
        for medium in &ejection.media {
            let config = self.config().await?;
            let (Medium::Image { slot, stored } | Medium::Seed { slot, stored, .. }) = medium;
            if text(&config, slot) == stored {
                continue;
            }
            match medium {
                Medium::Image { .. } => self.put(&config, slot, stored).await?,
                Medium::Seed { declared: Some(seed), .. } => {
                    self.proxmox.upload_seed(&self.target.host, seed).await?;
                    self.put(&config, slot, &cd_drive(slot, Some(stored), Some(&seed.file.0))).await?;
                }
                Medium::Seed { declared: None, .. } => {}
            }
        }
        self.confirm(&ejection.when_back).await
    }
}
