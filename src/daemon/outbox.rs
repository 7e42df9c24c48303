//! The notifications that are still owed, kept in the cache so that they outlast a restart.

use crate::report::news::Message;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const VERSION: u32 = 1;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outbox {
    /// When the last digest was made, if digests are configured.
    pub digested_at: Option<DateTime<Utc>>,
    /// One for each receiver, in the order of the host configuration.
    pub queues: Vec<Queue>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    /// The SHA-256 of the receiver's URL, which is a credential.
    pub receiver: String,
    pub messages: VecDeque<Message>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    outbox: Outbox,
}

pub struct OutboxFile {
    path: PathBuf,
    /// What it is known to hold. An idle pass writes nothing.
    contents: Outbox,
}

impl OutboxFile {
    pub fn new(cache_dir: &Path, project: &str) -> Self {
        Self { path: cache_dir.join(format!("{project}.outbox.json")), contents: Outbox::default() }
    }

    /// The cache may be wiped, so a file that is missing or cannot be understood counts as empty.
    pub fn read(&mut self) -> Outbox {
        let stored = std::fs::read(&self.path).ok().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
        self.contents =
            stored.filter(|stored| stored.version == VERSION).map(|stored| stored.outbox).unwrap_or_default();
        self.contents.clone()
    }

    pub fn write(&mut self, outbox: Outbox) {
        if outbox == self.contents {
            return;
        }
        if let Err(error) = self.replace(&outbox) {
            tracing::warn!(file = %self.path.display(), %error, "the unsent notifications could not be saved, and would be lost in a restart");
        }
        self.contents = outbox;
    }

    fn replace(&self, outbox: &Outbox) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(&serde_json::to_vec(&Stored { version: VERSION, outbox: outbox.clone() })?)?;
        file.persist(&self.path)?;
        Ok(())
    }
}
