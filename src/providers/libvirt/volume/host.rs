//! Reads and changes volumes on the host.

use super::files::check_unused;
use super::source::Source;
use super::{Format, NewVolume, VolumeFile, delete_unused, grow};
use crate::base::mark::{Mark, Stamp};
use crate::base::value::Size;
use crate::net::Error;
use crate::plan::Observation;
use crate::providers::libvirt::client::{Libvirt, changed_meanwhile};
use crate::providers::libvirt::inventory::Shelf;
use crate::providers::libvirt::marks::{MarkSecret, MarkSecrets};
use crate::providers::libvirt::pool::LivePool;
use crate::providers::libvirt::rpc::{Connection, PoolRef, VolumeRef};
use crate::providers::libvirt::survey::{Wanted, observation};

/// In the mark that is written before a file is made, until it has been.
pub const RESERVED_NOTE: &str = "reserved";

#[derive(Clone)]
pub struct LiveVolume {
    pub pool: PoolRef,
    pub name: String,
    /// `None` if only its mark secret is left.
    pub file: Option<VolumeFile>,
    pub mark_secret: MarkSecret,
    pub stamp: Stamp,
}

impl LiveVolume {
    async fn read(daemon: &mut Connection, pool: &PoolRef, name: &str, key: &str) -> Result<Option<Self>, Error> {
        let mark_secret = MarkSecret::for_volume(pool.uuid, key).read(daemon).await?;
        let file = VolumeFile::find(daemon, pool, name).await?;
        let mut stamp = mark_secret.stamp(key);
        // trueup was cut off around making the file. It cannot have written to it yet, so one with data is not its own.
        let is_reserved = stamp.mark().is_some_and(|mark| mark.note(RESERVED_NOTE).is_some());
        if is_reserved && file.as_ref().is_some_and(|file| !file.is_empty()) {
            stamp = Stamp::Unmarked;
        }
        let exists = file.is_some() || stamp != Stamp::Unmarked;
        Ok(exists.then(|| Self { pool: pool.clone(), name: name.to_owned(), file, mark_secret, stamp }))
    }
}

/// Volumes that are neither wanted nor recorded are not read.
pub async fn observe(
    daemon: &mut Connection,
    pools: &Shelf<LivePool>,
    mark_secrets: &MarkSecrets,
    wanted: &Wanted<'_>,
) -> Result<Shelf<LiveVolume>, Error> {
    let mut shelf = Shelf::default();
    for key in wanted.with_listed(mark_secrets.volume_keys()) {
        let Some((pool, name)) = key.split_once('/') else { continue };
        let seen = match pools.find(pool) {
            Observation::Present(pool) if pool.service.is_active => {
                observation(LiveVolume::read(daemon, &pool.reference, name, &key).await)?
            }
            Observation::Present(pool) => Observation::Unknown(pool.stopped()),
            Observation::Unknown(obstacle) => Observation::Unknown(obstacle),
            Observation::Absent | Observation::NotLooked => Observation::Absent,
        };
        shelf.put(&key, seen);
    }
    Ok(shelf)
}

pub struct Operation {
    pub pool: PoolRef,
    pub name: String,
    pub mark_secret: MarkSecret,
    pub action: Action,
}

pub enum Action {
    Create { volume: NewVolume, mark: Mark },
    Import { source: Source, format: Format, begun: Mark, done: Mark },
    Grow(Size),
    Mark(Option<Mark>),
    Destroy,
}

impl Operation {
    pub async fn execute(&self, libvirt: &Libvirt) -> Result<(), Error> {
        let mut daemon = libvirt.client.connect().await?;
        let file = VolumeFile::find(&mut daemon, &self.pool, &self.name).await?;
        // A file is touched only if the mark secret that the plan saw is still there. A new file overwrites a stale
        // mark secret.
        if file.is_some() || !matches!(self.action, Action::Create { .. } | Action::Import { .. }) {
            self.mark_secret.confirm(&mut daemon).await?;
        }
        match (&self.action, file) {
            (Action::Create { .. } | Action::Import { .. }, Some(_)) if !self.mark_secret.exists() => {
                Err(changed_meanwhile("volume", &self.name))
            }
            (Action::Create { volume, mark }, unfinished) => {
                self.create(&mut daemon, unfinished, volume, mark).await.map(drop)
            }
            (Action::Import { source, format, begun, done }, unfinished) => {
                let image = source.open(*format, &libvirt.settings).await?;
                // Opening and sending each take long enough for someone to release the volume meanwhile.
                if unfinished.is_some() {
                    self.mark_secret.confirm(&mut daemon).await?;
                }
                let (volume, mark_secret) = match unfinished {
                    Some(file) if image.length.is_some_and(|length| file.is_covered_by(*format, length)) => {
                        check_unused(&mut daemon, std::slice::from_ref(&file), None).await?;
                        // Its mark may still say that it is empty.
                        self.mark_secret.write(&mut daemon, Some(begun)).await?;
                        (file.reference, self.mark_secret.holding(begun))
                    }
                    unfinished => {
                        let volume = NewVolume::for_upload(&self.name, *format);
                        (self.create(&mut daemon, unfinished, &volume, begun).await?, self.mark_secret.holding(begun))
                    }
                };
                if let Err(error) = image.send(daemon.upload(&volume).await?).await {
                    drop(daemon);
                    // Only tidiness: what stays behind is marked as unfinished, and the next try writes over it.
                    if !matches!(error, Error::OutcomeUnknown(_)) {
                        let _ = self.discard(libvirt, &mark_secret).await;
                    }
                    return Err(error);
                }
                mark_secret.confirm(&mut daemon).await?;
                mark_secret.write(&mut daemon, Some(done)).await
            }
            (Action::Grow(size), Some(file)) => grow(&mut daemon, &file.path, *size).await,
            (Action::Grow(_), None) => Err(changed_meanwhile("volume", &self.name)),
            (Action::Mark(mark), _) => self.mark_secret.write(&mut daemon, mark.as_ref()).await,
            (Action::Destroy, file) => self.remove(&mut daemon, file).await,
        }
    }

    /// The mark secret comes before the file. An earlier attempt's file goes.
    async fn create(
        &self,
        daemon: &mut Connection,
        unfinished: Option<VolumeFile>,
        volume: &NewVolume,
        mark: &Mark,
    ) -> Result<VolumeRef, Error> {
        if let Some(file) = unfinished {
            delete_unused(daemon, &[file], None).await?;
        }
        let mut mark = mark.clone();
        mark.notes.insert(RESERVED_NOTE.into(), "yes".into());
        self.mark_secret.write(daemon, Some(&mark)).await?;
        let created = volume.create(daemon, &self.pool).await;
        mark.notes.remove(RESERVED_NOTE);
        match &created {
            Ok(_) => self.mark_secret.write(daemon, Some(&mark)).await?,
            Err(Error::OutcomeUnknown(_)) => {}
            // A refusal may mean that someone else's file has the name.
            Err(_) => self.mark_secret.write(daemon, None).await?,
        }
        created
    }

    async fn remove(&self, daemon: &mut Connection, file: Option<VolumeFile>) -> Result<(), Error> {
        if let Some(file) = file {
            delete_unused(daemon, &[file], None).await?;
        }
        self.mark_secret.write(daemon, None).await
    }

    async fn discard(&self, libvirt: &Libvirt, mark_secret: &MarkSecret) -> Result<(), Error> {
        let mut daemon = libvirt.client.connect().await?;
        mark_secret.confirm(&mut daemon).await?;
        let file = VolumeFile::find(&mut daemon, &self.pool, &self.name).await?;
        self.remove(&mut daemon, file).await
    }
}
