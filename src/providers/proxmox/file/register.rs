//! The register of a project's files. Unlike anything on a storage, it can be written and read back through the API
//! alone, whichever hosts are up.
//!
//! It is a section of the project's USB mapping. While that mapping cannot be written, it is the comment of an empty
//! resource pool, which is also where format 1 kept it. Records move from there by being copied, read back and only then
//! removed, so a record may be in two stores for a while. The one that it is leaving has the say.

use super::super::api::{Loose, Params, params};
use super::super::client::Proxmox;
use super::super::register::{MappingSection, Mappings};
use crate::base::document::Problem;
use crate::base::mark::{Fingerprint, Mark, Stamp};
use crate::net::Error;
use crate::plan::register::{Packing, UnpackError};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

const POOL_PREFIX: &str = "trueup-files-";
const FORMAT: Packing = Packing { name: "trueup-files", version: 2 };

/// With the planner's register beside it, the mapping still fits in one request of 512 KiB.
const MAX_SECTION_BYTES: usize = 128 << 10;
/// Comments are kept in `user.cfg` with all users and rights. If that file ends just under 1 MiB, nobody can log in.
const MAX_COMMENT_BYTES: usize = 64 << 10;
const MAX_ALL_COMMENTS_BYTES: usize = 512 << 10;

/// By volume id.
pub type Register = BTreeMap<String, FileRecord>;
/// Those of every project that can be seen.
pub type Registers = BTreeMap<Store, Result<Register, UnpackError>>;

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct FileRecord {
    pub mark: String,
    /// The places that trueup put a copy in, each with its size once that is known. A place is entered only after it
    /// was seen to be free, and before the file is written.
    pub copies: BTreeMap<String, Option<u64>>,
}

impl FileRecord {
    /// `file` is the volume id that it is listed under.
    pub fn read_mark(&self, file: &str) -> Option<Mark> {
        Stamp::read([self.mark.as_str()], file).mark().cloned()
    }
}

/// Where a register of files is kept, by its id in Proxmox.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Pool(String),
    Mapping(String),
}

impl Store {
    pub fn pool_of(project: &str) -> Self {
        let is_plain = project.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let name = if is_plain { project.to_owned() } else { Fingerprint::of(project).to_string() };
        Self::Pool(format!("{POOL_PREFIX}{name}"))
    }

    pub fn mapping_of(project: &str) -> Self {
        Self::Mapping(super::super::register::mapping_of(project))
    }

    pub fn unreadable(&self, error: UnpackError) -> Problem {
        let hint = match error {
            UnpackError::Newer(_) => "upgrade trueup",
            UnpackError::Damaged => "restore it, or clear it and set `lifecycle.adopt` on the files",
        };
        Problem::new(format!("the register of files in {self} {error}")).hint(hint)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(id) => write!(f, "the comment of the pool {id}"),
            Self::Mapping(id) => write!(f, "the USB mapping {id}"),
        }
    }
}

#[derive(Deserialize)]
struct Pool {
    poolid: Loose,
    #[serde(default)]
    comment: Loose,
}

fn read_comment(comment: &str) -> Result<Register, UnpackError> {
    if comment.trim().is_empty() {
        return Ok(Register::new());
    }
    serde_json::from_str(comment).map_err(|_| UnpackError::Damaged)
}

fn read_section(text: &str) -> Result<Register, UnpackError> {
    if text.is_empty() { Ok(Register::new()) } else { FORMAT.unpack(text) }
}

pub fn is_register_pool(id: &str) -> bool {
    id.starts_with(POOL_PREFIX)
}

/// Proxmox percent-encodes these bytes in `user.cfg`.
pub fn size_in_user_config(comment: &str) -> usize {
    comment.bytes().map(|byte| if b":%".contains(&byte) || !(b' '..=b'~').contains(&byte) { 3 } else { 1 }).sum()
}

impl Proxmox {
    async fn list_pools(&self) -> Result<Vec<Pool>, Error> {
        Ok(self.api.get(&["pools"], &Params::new()).await?)
    }

    pub(super) async fn file_registers(&self, mappings: &Mappings) -> Result<Registers, Error> {
        let mut registers = Registers::new();
        for pool in self.list_pools().await? {
            if is_register_pool(&pool.poolid.0) {
                registers.insert(Store::Pool(pool.poolid.0), read_comment(&pool.comment.0));
            }
        }
        for (id, text) in mappings.sections(MappingSection::Files) {
            registers.insert(Store::Mapping(id.to_owned()), read_section(&text));
        }
        Ok(registers)
    }

    /// Changes a register. Nothing is written if `change` changes nothing.
    pub(super) async fn amend(
        &self,
        store: &Store,
        change: impl Fn(&mut Register) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _sole_writer = self.register.lock().await;
        self.rewrite(store, change).await
    }

    /// Moves the records of these projects out of a pool, or out of the mapping of a former name.
    pub(super) async fn move_records(&self, from: &Store, to: &Store, projects: &[String]) -> Result<(), Error> {
        let _sole_writer = self.register.lock().await;
        let mut moving = self.read_register(from).await?;
        let all = moving.len();
        moving.retain(|file, record| record.read_mark(file).is_some_and(|mark| projects.contains(&mark.project)));
        if moving.is_empty() {
            return Ok(());
        }
        self.rewrite(to, |register| {
            register.extend(moving.clone());
            Ok(())
        })
        .await?;
        let arrived = self.read_register(to).await?;
        if moving.iter().any(|(file, record)| arrived.get(file) != Some(record)) {
            return Err(Error::Conflict(format!(
                "the register of files was written to {to}, but could not be read back"
            )));
        }
        if let Store::Pool(pool) = from
            && moving.len() == all
        {
            let limit = ("task", self.timeouts.task);
            match self.api.run(Method::DELETE, &["pools"], &params([("poolid", pool)]), limit).await {
                // Someone has put a guest in the pool, which then stays.
                Err(Error::Rejected(_)) => {}
                deleted => return deleted,
            }
        }
        self.rewrite(from, |register| {
            register.retain(|file, _| !moving.contains_key(file));
            Ok(())
        })
        .await
    }

    async fn read_register(&self, store: &Store) -> Result<Register, Error> {
        let read = match store {
            Store::Pool(id) => {
                let pool = self.list_pools().await?.into_iter().find(|pool| pool.poolid.0 == *id);
                read_comment(&pool.map(|pool| pool.comment.0).unwrap_or_default())
            }
            Store::Mapping(id) => read_section(&self.read_section(id, MappingSection::Files).await?),
        };
        read.map_err(|error| Error::Conflict(store.unreadable(error).to_string()))
    }

    async fn rewrite(&self, store: &Store, change: impl Fn(&mut Register) -> Result<(), Error>) -> Result<(), Error> {
        // `None` if it stays as it is.
        let changed = |read: Result<Register, UnpackError>| -> Result<Option<Register>, Error> {
            let before = read.map_err(|error| Error::Conflict(store.unreadable(error).to_string()))?;
            let mut after = before.clone();
            change(&mut after)?;
            Ok((after != before).then_some(after))
        };
        match store {
            Store::Mapping(id) => {
                self.rewrite_section(id, MappingSection::Files, |stored| match changed(read_section(stored))? {
                    Some(register) => section_text(&register, stored),
                    None => Ok(stored.to_owned()),
                })
                .await
            }
            Store::Pool(id) => {
                let pools = self.list_pools().await?;
                let stored = pools.iter().find(|pool| pool.poolid.0 == *id).map(|pool| pool.comment.0.as_str());
                let Some(register) = changed(read_comment(stored.unwrap_or_default()))? else { return Ok(()) };
                let comment = serde_json::json!(register).to_string();
                check_comment(id, &comment, &pools)?;
                // The pool stays when its last record goes, since deleting it would delete the token's right to it.
                let method = if stored.is_some() { Method::PUT } else { Method::POST };
                let request = params([("poolid", id), ("comment", &comment)]);
                self.api.run(method, &["pools"], &request, ("task", self.timeouts.task)).await
            }
        }
    }
}

fn section_text(register: &Register, stored: &str) -> Result<String, Error> {
    if register.is_empty() {
        return Ok(String::new());
    }
    let text = FORMAT.pack(register);
    if text.len() > MAX_SECTION_BYTES.max(stored.len()) {
        return Err(Error::Rejected(format!(
            "the register of files would pass its limit of {} KiB; destroy or release files that are no longer needed",
            MAX_SECTION_BYTES >> 10
        )));
    }
    Ok(text)
}

/// A comment that is too long already may still shrink.
fn check_comment(id: &str, comment: &str, pools: &[Pool]) -> Result<(), Error> {
    let (own, others): (Vec<&Pool>, Vec<&Pool>) = pools.iter().partition(|pool| pool.poolid.0 == id);
    let total = |pools: &[&Pool]| pools.iter().map(|pool| size_in_user_config(&pool.comment.0)).sum::<usize>();
    let size = size_in_user_config(comment);
    if size <= total(&own) || (size <= MAX_COMMENT_BYTES && size + total(&others) <= MAX_ALL_COMMENTS_BYTES) {
        return Ok(());
    }
    Err(Error::Rejected(format!(
        "the register of files has outgrown the comment of the pool {id}; `trueup doctor` prints the lines that let \
         it move to the project's USB mapping"
    )))
}
