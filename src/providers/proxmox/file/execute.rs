//! Puts files on storages and takes them off, keeping the register a step ahead.

use super::super::api::Params;
use super::super::client::Proxmox;
use super::super::names::FileId;
use super::register::{FileRecord, Store};
use super::{SHARED, Source};
use crate::base::mark::{Mark, Stamp};
use crate::net::Error;
use reqwest::Method;
use std::collections::BTreeMap;

/// Replaces `$2` in the folder `$1` with the input, once all `$4` bytes of it have come, and gives it the mode `$3`.
const WRITE: &str = r#"mkdir -p -- "$1"; cd -- "$1"; draft=$(mktemp .trueup.XXXXXX); trap 'rm -f -- "$draft"' EXIT
cat >"$draft"; [ "$(wc -c <"$draft")" -eq "$4" ]; chmod -- "$3" "$draft"; mv -fT -- "$draft" "$2""#;
const REMOVE: &str = r#"rm -f -- "$1/$2""#;

pub struct Operation {
    pub(super) file: FileId,
    /// Where its record is written.
    pub(super) store: Store,
    /// Where its record is, if that is elsewhere. The project's records are moved from there first.
    pub(super) moves_from: Option<Store>,
    pub(super) project_names: Vec<String>,
    /// The mark that the step was planned from. If the register says otherwise, nothing is done.
    pub(super) seen: Option<Mark>,
    pub(super) action: Action,
}

pub enum Action {
    /// Writes the mark, and enters the copies that are adopted or have no size yet. `None` removes the record.
    Mark {
        mark: Option<Mark>,
        sizes: BTreeMap<String, Option<u64>>,
    },
    /// `replaces` a snippet of ours. Otherwise the place must be free.
    Put {
        place: String,
        host: Option<String>,
        source: Source,
        replaces: bool,
    },
    Delete {
        place: String,
        host: String,
        size: u64,
    },
}

impl Proxmox {
    pub(in super::super) async fn act_on_file(&self, operation: &Operation) -> Result<(), Error> {
        let Operation { file, action, .. } = operation;
        if let Some(from) = &operation.moves_from {
            self.move_records(from, &operation.store, &operation.project_names).await?;
        }
        match action {
            Action::Mark { mark, sizes } => {
                self.amend_own(operation, |mut record| {
                    // A copy whose key leaves the mark was released, and must not go when the file is destroyed.
                    let lists = |mark: &Option<Mark>, place: &str| {
                        mark.as_ref().is_some_and(|mark| mark.keys.contains_key(&format!("hosts.{place}")))
                    };
                    record.copies.retain(|place, _| lists(mark, place) || !lists(&operation.seen, place));
                    record.copies.extend(sizes.clone());
                    mark.as_ref().map(|mark| FileRecord { mark: mark.to_string(), ..record })
                })
                .await
            }
            Action::Put { place, host, source, replaces } => {
                self.put_file(operation, place, host.as_deref().unwrap_or(place), source, *replaces).await
            }
            Action::Delete { place, host, size } => {
                self.amend_own(operation, Some).await?;
                if self.inspect(host, file).await?.is_some_and(|facts| facts.size != *size) {
                    return Err(Error::Conflict("the file changed meanwhile".into()));
                }
                match file.parts() {
                    (storage, "snippets", name) => {
                        self.in_snippets(host, storage, REMOVE, &[name], &[]).await?;
                    }
                    _ => self.delete_file(host, &file.0).await?,
                }
                self.enter(operation, place, None).await
            }
        }
    }

    /// Changes the file's record, or removes it.
    async fn amend_own(
        &self,
        operation: &Operation,
        change: impl Fn(FileRecord) -> Option<FileRecord>,
    ) -> Result<(), Error> {
        let Operation { file, store, seen, .. } = operation;
        self.amend(store, |register| {
            let before = register.remove(&file.0);
            if Stamp::read(before.iter().map(|record| record.mark.as_str()), &file.0).mark() != seen.as_ref() {
                return Err(Error::Conflict("the file's ownership mark changed meanwhile".into()));
            }
            let Some(after) = change(before.unwrap_or_default()) else { return Ok(()) };
            // A corrected URL gives the file another name, and the record under the wrong one stands for nothing.
            if let (None, Some(new)) = (seen, after.read_mark(&file.0)) {
                let is_earlier_try =
                    |old: Mark| old.creating && old.project == new.project && old.resource == new.resource;
                register
                    .retain(|id, other| !other.copies.is_empty() || !other.read_mark(id).is_some_and(is_earlier_try));
            }
            register.insert(file.0.clone(), after);
            Ok(())
        })
        .await
    }

    /// `None` strikes the place out.
    async fn enter(&self, operation: &Operation, place: &str, size: Option<Option<u64>>) -> Result<(), Error> {
        self.amend_own(operation, |mut record| {
            record.copies.remove(place);
            if let Some(size) = size {
                record.copies.insert(place.to_owned(), size);
            }
            Some(record)
        })
        .await
    }

    async fn put_file(
        &self,
        operation: &Operation,
        place: &str,
        host: &str,
        source: &Source,
        replaces: bool,
    ) -> Result<(), Error> {
        let file = &operation.file;
        let (storage, _, name) = file.parts();
        let host = match source {
            Source::Snippet { .. } if place == SHARED && self.snippet_shell(host, storage).is_err() => {
                self.hosts.keys().find(|host| self.snippet_shell(host, storage).is_ok()).map_or(host, String::as_str)
            }
            _ => host,
        };
        if !replaces && self.inspect(host, file).await?.is_some() {
            return Err(Error::Conflict("a file of that name has appeared meanwhile".into()));
        }
        self.enter(operation, place, Some(None)).await?;
        let written = match source {
            Source::Download(download) => self.download(host, file, download).await,
            Source::Snippet { text, mode } => self
                .in_snippets(host, storage, WRITE, &[name, mode, &text.len().to_string()], text.as_bytes())
                .await
                .map(drop),
        };
        match &written {
            Ok(()) => {
                self.enter(operation, place, Some(self.inspect(host, file).await?.map(|facts| facts.size))).await?
            }
            // Whatever appears there later is not ours.
            Err(Error::Rejected(_)) if !replaces => self.enter(operation, place, None).await?,
            Err(_) => {}
        }
        written
    }

    /// A file that is gone already is no error.
    pub(in super::super) async fn delete_file(&self, host: &str, id: &str) -> Result<(), Error> {
        let file = FileId(id.to_owned());
        if self.inspect(host, &file).await?.is_none() {
            return Ok(());
        }
        let path = ["nodes", host, "storage", file.parts().0, "content", id];
        self.api.run(Method::DELETE, &path, &Params::new(), ("task", self.timeouts.task)).await
    }
}
