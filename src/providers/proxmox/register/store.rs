//! Writes one section of a project's mapping.

use super::super::api::Loose;
use super::super::client::Proxmox;
use super::super::privileges::holds;
use super::mapping::{DESCRIPTION, Mapping, MappingSection, mapping_of, stored_line_size};
use super::observe::not_a_register;
use super::{ALL_MAPPINGS, AUDIT, COLLECTION};
use crate::net::Error;
use crate::plan::register::{Reading, RegisterWrite};
use reqwest::Method;
use std::time::Duration;

/// The digest covers every USB mapping, so a write by another project makes ours start over.
const MAX_TRIES: u64 = 8;

/// A file of Proxmox's cluster file system that ends just under 1 MiB can no longer be read, by anything. This leaves a
/// quarter of that for the mappings that people add later.
const MAX_ALL_MAPPINGS: usize = 768 << 10;
/// For credentials that cannot see the other mappings, and so cannot add them up: a twelfth of the above.
const MAX_WITHOUT_AUDIT: usize = 64 << 10;
/// A mapping is always sent whole, and Proxmox takes 512 KiB in a request.
const MAX_ONE_MAPPING: usize = 496 << 10;

impl Proxmox {
    pub(in super::super) async fn write_register(&self, write: &RegisterWrite) -> Result<(), Error> {
        let id = mapping_of(&write.project);
        let place = format!("the USB mapping {id}");
        let _sole_writer = self.register.lock().await;
        self.rewrite_section(&id, MappingSection::Register, |stored| Ok(write.text(&Reading::of(stored, &place))?))
            .await
    }

    /// Empty if there is no such mapping.
    pub(in super::super) async fn read_section(&self, id: &str, section: MappingSection) -> Result<String, Error> {
        let listed = self.list_mappings().await?;
        Ok(listed.iter().find(|mapping| mapping.id() == id).map(|mapping| mapping.text(section)).unwrap_or_default())
    }

    /// Replaces a section with what `change` makes of its present text, and makes the mapping if there is none.
    pub(in super::super) async fn rewrite_section(
        &self,
        id: &str,
        section: MappingSection,
        change: impl Fn(&str) -> Result<String, Error>,
    ) -> Result<(), Error> {
        let mut tries = 1;
        loop {
            let listed = self.list_mappings().await?;
            let present = listed.iter().find(|mapping| mapping.id() == id);
            if present.is_some_and(|mapping| !mapping.is_register()) {
                return Err(Error::Rejected(not_a_register(id).to_string()));
            }
            let absent = Mapping::default();
            let mapping = present.unwrap_or(&absent);
            let stored = mapping.text(section);
            let text = change(&stored)?;
            if text == stored {
                return Ok(());
            }
            let entries = mapping.entries_with(section, &text);
            if text.len() > stored.len() {
                self.check_room(id, &entries, &listed).await?;
            }
            match self.send_mapping(id, present, &entries).await {
                // If it was this section that changed, `change` will object on the next try.
                Err(Error::Conflict(_)) if tries < MAX_TRIES => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..50 * tries))).await;
                    tries += 1;
                }
                result => return result,
            }
        }
    }

    async fn check_room(&self, id: &str, entries: &[String], listed: &[Mapping]) -> Result<(), Error> {
        let own: usize = entries.iter().map(|entry| stored_line_size(entry)).sum();
        let others: usize = listed.iter().filter(|mapping| mapping.id() != id).map(Mapping::stored_size).sum();
        if own > MAX_ONE_MAPPING {
            return Err(Error::Rejected(format!(
                "the USB mapping {id} would pass {} KiB, which is all that Proxmox takes at once; split the project in two",
                MAX_ONE_MAPPING >> 10
            )));
        }
        if own + others > MAX_ALL_MAPPINGS {
            return Err(Error::Rejected(format!(
                "the USB mapping {id} cannot grow, since all USB mappings together would pass {} KiB, and Proxmox \
                 breaks at 1 MiB; delete the mappings of projects that have ended",
                MAX_ALL_MAPPINGS >> 10
            )));
        }
        if own > MAX_WITHOUT_AUDIT && !holds(&self.held([ALL_MAPPINGS.to_owned()]).await?, ALL_MAPPINGS, AUDIT) {
            return Err(Error::Rejected(format!(
                "the USB mapping {id} cannot grow past {} KiB while trueup cannot see how much room the other \
                 mappings leave; grant {AUDIT} on {ALL_MAPPINGS}",
                MAX_WITHOUT_AUDIT >> 10
            )));
        }
        Ok(())
    }

    async fn send_mapping(&self, id: &str, present: Option<&Mapping>, entries: &[String]) -> Result<(), Error> {
        let mut form: Vec<(&str, &str)> = entries.iter().map(|entry| ("map", entry.as_str())).collect();
        let mut path: Vec<&str> = COLLECTION.to_vec();
        let method = match present {
            Some(mapping) if mapping.digest().is_empty() => {
                return Err(Error::Rejected(format!("Proxmox listed the USB mapping {id} without a digest")));
            }
            Some(mapping) => {
                form.push(("digest", mapping.digest()));
                path.push(id);
                Method::PUT
            }
            None => {
                form.extend([("id", id), ("description", DESCRIPTION)]);
                Method::POST
            }
        };
        self.api.send::<Loose>(method, &path, |request| request.form(&form)).await?;
        Ok(())
    }
}
