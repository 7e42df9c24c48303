//! Reads and changes volumes on the host.

use super::files::check_unused;
use super::source::Source;
use super::{Format, NewVolume, VolumeFile, delete_unused, grow};
use crate::mark::{Mark, Stamp};
use crate::plan::Observation;
use crate::provider::Error;
use crate::provider::libvirt::client::{Libvirt, changed_meanwhile};
use crate::provider::libvirt::inventory::Shelf;
use crate::provider::libvirt::marks::{Record, Records};
use crate::provider::libvirt::pool::LivePool;
use crate::provider::libvirt::rpc::{Connection, PoolRef, VolumeRef};
use crate::provider::libvirt::survey::{Wanted, observation};
use crate::value::Size;

pub struct LiveVolume {
    pub pool: PoolRef,
    pub name: String,
    /// `None` if only its record is left.
    pub file: Option<VolumeFile>,
    pub record: Record,
    pub stamp: Stamp,
}

impl LiveVolume {
    async fn read(daemon: &mut Connection, pool: &PoolRef, name: &str, key: &str) -> Result<Option<Self>, Error> {
        let record = Record::for_volume(pool.uuid, key).read(daemon).await?;
        let (file, stamp) = (VolumeFile::find(daemon, pool, name).await?, record.stamp(key));
        let exists = file.is_some() || stamp != Stamp::Unmarked;
        Ok(exists.then(|| Self { pool: pool.clone(), name: name.to_owned(), file, record, stamp }))
    }
}

/// Volumes that are neither wanted nor recorded are not read.
pub async fn observe(
    daemon: &mut Connection,
    pools: &Shelf<LivePool>,
    records: &Records,
    wanted: &Wanted<'_>,
) -> Result<Shelf<LiveVolume>, Error> {
    let mut shelf = Shelf::default();
    for key in wanted.with_listed(records.volume_keys()) {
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
    pub record: Record,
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
        // A file is touched only if the record that the plan saw is still there. A new file overwrites a stale record.
        if file.is_some() || !matches!(self.action, Action::Create { .. } | Action::Import { .. }) {
            self.record.confirm(&mut daemon).await?;
        }
        match (&self.action, file) {
            (Action::Create { .. } | Action::Import { .. }, Some(_)) if !self.record.exists() => {
                Err(changed_meanwhile("volume", &self.name))
            }
            (Action::Create { volume, mark }, unfinished) => {
                self.begin(&mut daemon, unfinished, mark).await?;
                self.create(&mut daemon, volume).await.map(drop)
            }
            (Action::Import { source, format, begun, done }, unfinished) => {
                let image = source.open(*format, &libvirt.settings).await?;
                // Opening and sending each take long enough for someone to release the volume meanwhile.
                if unfinished.is_some() {
                    self.record.confirm(&mut daemon).await?;
                }
                let (volume, record) = match unfinished {
                    Some(file) if image.length.is_some_and(|length| file.is_covered_by(*format, length)) => {
                        check_unused(&mut daemon, std::slice::from_ref(&file), None).await?;
                        (file.reference, self.record.clone())
                    }
                    unfinished => {
                        self.begin(&mut daemon, unfinished, begun).await?;
                        let volume = NewVolume::for_upload(&self.name, *format);
                        (self.create(&mut daemon, &volume).await?, self.record.holding(begun))
                    }
                };
                if let Err(error) = image.send(daemon.upload(&volume).await?).await {
                    drop(daemon);
                    // Only tidiness: what stays behind is marked as unfinished, and the next try writes over it.
                    if !matches!(error, Error::OutcomeUnknown(_)) {
                        let _ = self.discard(libvirt, &record).await;
                    }
                    return Err(error);
                }
                record.confirm(&mut daemon).await?;
                record.write(&mut daemon, Some(done)).await
            }
            (Action::Grow(size), Some(file)) => grow(&mut daemon, &file.path, *size).await,
            (Action::Grow(_), None) => Err(changed_meanwhile("volume", &self.name)),
            (Action::Mark(mark), _) => self.record.write(&mut daemon, mark.as_ref()).await,
            (Action::Destroy, file) => self.remove(&mut daemon, file).await,
        }
    }

    /// The record comes before the file. An earlier attempt's file goes.
    async fn begin(&self, daemon: &mut Connection, unfinished: Option<VolumeFile>, mark: &Mark) -> Result<(), Error> {
        if let Some(file) = unfinished {
            delete_unused(daemon, &[file], None).await?;
        }
        self.record.write(daemon, Some(mark)).await
    }

    /// A refusal may mean that someone else's file has the name, and a record left behind would claim it.
    async fn create(&self, daemon: &mut Connection, volume: &NewVolume) -> Result<VolumeRef, Error> {
        let created = volume.create(daemon, &self.pool).await;
        if created.as_ref().is_err_and(|error| !matches!(error, Error::OutcomeUnknown(_))) {
            self.record.write(daemon, None).await?;
        }
        created
    }

    async fn remove(&self, daemon: &mut Connection, file: Option<VolumeFile>) -> Result<(), Error> {
        if let Some(file) = file {
            delete_unused(daemon, &[file], None).await?;
        }
        self.record.write(daemon, None).await
    }

    async fn discard(&self, libvirt: &Libvirt, record: &Record) -> Result<(), Error> {
        let mut daemon = libvirt.client.connect().await?;
        record.confirm(&mut daemon).await?;
        let file = VolumeFile::find(&mut daemon, &self.pool, &self.name).await?;
        self.remove(&mut daemon, file).await
    }
}
