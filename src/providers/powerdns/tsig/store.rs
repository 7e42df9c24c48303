//! Reads and writes TSIG keys, and their marks.
//!
//! A key can carry no metadata, so its mark is the secret of a second key, which no zone uses. Random bytes come first in
//! that secret, so that nobody can sign with it.
//!
//! No key is changed in place: PostgreSQL refuses that, and the other SQL backends add a second key if the algorithm
//! differs. So that a mark is never absent, it alternates between two names.

use super::super::api::ZoneHead;
use super::super::client::PowerDns;
use super::super::transfer::LiveTransfer;
use super::{LiveKey, TsigKey};
use crate::base::document::Problem;
use crate::base::mark::{Mark, Stamp};
use crate::base::secret::Secret;
use crate::base::value::Domain;
use crate::net::Error;
use crate::provider::Scope;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::try_join_all;
use reqwest::Method;
use ring::rand::{SecureRandom, SystemRandom};
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;

/// If both hold a mark, the first counts.
const MARK_PREFIXES: [&str; 2] = ["trueup-mark-a.", "trueup-mark-b."];
const RANDOM_BYTES: usize = 16;
/// The SQL backends hold 255 characters of base64.
pub const MAX_MARK_BYTES: usize = 255 / 4 * 3 - RANDOM_BYTES;

#[derive(Clone, Default)]
pub struct Keys {
    pub(super) by_name: BTreeMap<String, LiveKey>,
    /// By the name of a key that is gone.
    pub(super) stale_marks: BTreeMap<String, Stamp>,
}

pub struct Material {
    pub algorithm: String,
    /// `None` leaves it as it is.
    pub secret: Option<Secret>,
}

pub enum KeyChange {
    Create { name: String, material: Material, mark: Mark },
    Update { live: LiveKey, material: Option<Material>, mark: Option<Mark> },
    Delete(LiveKey),
    DropMark(String),
}

impl KeyChange {
    pub fn mark(&self) -> Option<&Mark> {
        match self {
            Self::Create { mark, .. } => Some(mark),
            Self::Update { mark, .. } => mark.as_ref(),
            Self::Delete(_) | Self::DropMark(_) => None,
        }
    }
}

#[derive(Deserialize)]
struct Stored {
    id: String,
    name: String,
    algorithm: String,
    /// Empty in the list.
    #[serde(default)]
    key: String,
}

/// By name.
type Listed = BTreeMap<String, Stored>;

/// The key whose mark a key of this name holds.
pub fn marked_name(name: &str) -> Option<&str> {
    MARK_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))
}

fn mark_holders(name: &str) -> [String; 2] {
    MARK_PREFIXES.map(|prefix| format!("{prefix}{name}"))
}

pub fn in_use(zone: &str) -> Problem {
    Problem::new(format!("the zone {zone} still uses it"))
        .hint("take it out of that zone's transfer settings, or list the key under `release`")
}

impl PowerDns {
    async fn list_keys(&self) -> Result<Listed, Error> {
        let keys: Vec<Stored> = self.api.get(&["tsigkeys"], &[]).await?;
        Ok(keys.into_iter().map(|key| (Domain::from_server(&key.name).to_string(), key)).collect())
    }

    async fn secret_of(&self, key: &Stored) -> Result<Secret, Error> {
        Ok(Secret::new(self.api.get::<Stored>(&["tsigkeys", &key.id], &[]).await?.key))
    }

    async fn stamp_of(&self, listed: &Listed, name: &str) -> Result<Stamp, Error> {
        let Some(holder) = mark_holders(name).iter().find_map(|holder| listed.get(holder)) else {
            return Ok(Stamp::Unmarked);
        };
        let bytes = STANDARD.decode(self.secret_of(holder).await?.expose()).unwrap_or_default();
        Ok(Stamp::read([&*String::from_utf8_lossy(bytes.get(RANDOM_BYTES..).unwrap_or_default())], name))
    }

    /// A failure concerns only the projects that declare a key.
    pub(in super::super) async fn read_keys(&self, scope: &Scope<'_>) -> Result<Keys, String> {
        let read = async {
            let (listed, mut keys) = (self.list_keys().await?, Keys::default());
            for (name, stored) in &listed {
                match marked_name(name) {
                    Some(marked) if listed.contains_key(marked) => {}
                    Some(gone) => {
                        keys.stale_marks.insert(gone.to_owned(), self.stamp_of(&listed, gone).await?);
                    }
                    None => {
                        let is_declared = scope.desired.spec::<TsigKey>(scope.provider, name).is_some();
                        let secret = if is_declared { Some(self.secret_of(stored).await?) } else { None };
                        let algorithm = Domain::from_server(&stored.algorithm).to_string();
                        let stamp = self.stamp_of(&listed, name).await?;
                        keys.by_name.insert(name.clone(), LiveKey { name: name.clone(), algorithm, secret, stamp });
                    }
                }
            }
            Ok(keys)
        };
        read.await.map_err(|error: Error| error.to_string())
    }

    async fn create_key(&self, name: &str, algorithm: &str, secret: Option<&Secret>) -> Result<(), Error> {
        let mut body = json!({"name": name, "algorithm": algorithm});
        if let Some(secret) = secret {
            body["key"] = secret.expose().into();
        }
        self.api.write(Method::POST, &["tsigkeys"], Some(body.to_string())).await
    }

    async fn put_key(&self, listed: &Listed, name: &str, material: &Material) -> Result<(), Error> {
        let secret = match (&material.secret, listed.get(name)) {
            (None, Some(stored)) => Some(self.secret_of(stored).await?),
            (declared, _) => declared.clone(),
        };
        self.delete_key(listed, name).await?;
        self.create_key(name, &material.algorithm, secret.as_ref()).await
    }

    async fn delete_key(&self, listed: &Listed, name: &str) -> Result<(), Error> {
        match listed.get(name) {
            Some(stored) => self.api.write(Method::DELETE, &["tsigkeys", &stored.id], None).await,
            None => Ok(()),
        }
    }

    async fn put_mark(&self, listed: &Listed, name: &str, mark: Option<&Mark>) -> Result<(), Error> {
        let [first, second] = mark_holders(name);
        let (current, spare) = if listed.contains_key(&first) { (first, second) } else { (second, first) };
        self.delete_key(listed, &spare).await?;
        let Some(mark) = mark else { return self.delete_key(listed, &current).await };
        let mut bytes = vec![0; RANDOM_BYTES];
        SystemRandom::new()
            .fill(&mut bytes)
            .map_err(|_| Error::Transient("the system gives no random numbers".into()))?;
        bytes.extend(mark.to_string().into_bytes());
        self.create_key(&spare, "hmac-sha256", Some(&Secret::new(STANDARD.encode(bytes)))).await?;
        self.delete_key(listed, &current).await
    }

    /// The plan knows only the project's own zones.
    async fn check_unused(&self, name: &str) -> Result<(), Error> {
        let zones: Vec<ZoneHead> = self.api.get(&["zones"], &[("dnssec", "false")]).await?;
        let metadata = try_join_all(zones.iter().map(|zone| self.api.metadata(&zone.id))).await?;
        match zones.iter().zip(&metadata).find(|(_, metadata)| LiveTransfer::new(metadata).uses(name)) {
            Some((zone, _)) => Err(Error::Rejected(in_use(Domain::from_server(&zone.name).as_str()).to_string())),
            None => Ok(()),
        }
    }

    pub(in super::super) async fn change_key(&self, change: &KeyChange) -> Result<(), Error> {
        let listed = self.list_keys().await?;
        let is_as_seen = match change {
            KeyChange::Create { name, .. } | KeyChange::DropMark(name) => !listed.contains_key(name),
            KeyChange::Update { live, .. } | KeyChange::Delete(live) => {
                listed.contains_key(&live.name) && self.stamp_of(&listed, &live.name).await? == live.stamp
            }
        };
        if !is_as_seen {
            return Err(Error::Conflict("someone else changed this key meanwhile".into()));
        }
        match change {
            KeyChange::Create { name, material, mark } => {
                self.put_mark(&listed, name, Some(mark)).await?;
                self.put_key(&listed, name, material).await
            }
            KeyChange::Update { live, material, mark } => {
                if let Some(material) = material {
                    self.put_key(&listed, &live.name, material).await?;
                }
                self.put_mark(&listed, &live.name, mark.as_ref()).await
            }
            KeyChange::Delete(live) => {
                self.check_unused(&live.name).await?;
                self.delete_key(&listed, &live.name).await?;
                self.put_mark(&listed, &live.name, None).await
            }
            KeyChange::DropMark(name) => self.put_mark(&listed, name, None).await,
        }
    }
}
