//! Reads and changes pools on the host.

use crate::base::mark::{Mark, Stamp};
use crate::net::Error;
use crate::plan::{HOLD, Observation};
use crate::providers::libvirt::client::{Libvirt, changed_meanwhile};
use crate::providers::libvirt::inventory::Shelf;
use crate::providers::libvirt::marks::{MarkSecret, MarkSecrets};
use crate::providers::libvirt::rpc::{Code, Connection, PoolRef, Tolerate};
use crate::providers::libvirt::service::{Service, Switch};
use crate::providers::libvirt::survey::{Wanted, observation};
use crate::providers::libvirt::xml::Element;
use std::path::Path;
use uuid::Uuid;

/// In a pool's mark: it was found stopped and on hold. A stopped pool lists no volumes, so it cannot show the hold
/// itself. The note goes with the first mark that is written once the hold has ended.
const HELD_NOTE: &str = "held";

#[derive(Clone)]
pub struct LivePool {
    pub reference: PoolRef,
    pub pool_type: String,
    pub path: String,
    pub service: Service,
    /// Whether it has a volume that is named as a hold. Of a stopped pool, whether that is known.
    pub is_held: bool,
    /// True if only its mark secret is left.
    pub is_gone: bool,
    pub mark_secret: MarkSecret,
    pub stamp: Stamp,
}

impl LivePool {
    async fn read(daemon: &mut Connection, name: &str) -> Result<Option<Self>, Error> {
        let Some(reference) = daemon.pool(name).await.tolerate(Code::NotFound)? else { return Ok(None) };
        let definition = Element::parse(&daemon.pool_xml(&reference).await?)?;
        let mark_secret = MarkSecret::for_pool(reference.uuid, name).read(daemon).await?;
        let stamp = mark_secret.stamp(name);
        let is_active = daemon.pool_is_active(&reference).await?;
        let is_held = if is_active {
            has_hold(daemon, &reference).await?
        } else {
            stamp.mark().is_some_and(|mark| mark.note(HELD_NOTE).is_some())
        };
        Ok(Some(Self {
            pool_type: definition.attribute("type").unwrap_or_default().to_owned(),
            path: definition.text_at("target/path").unwrap_or_default(),
            service: Service { is_active, autostarts: daemon.pool_autostarts(&reference).await? },
            is_held,
            is_gone: false,
            stamp,
            mark_secret,
            reference,
        }))
    }

    fn gone(name: &str, mark_secret: &MarkSecret) -> Self {
        Self {
            reference: PoolRef { name: name.to_owned(), uuid: Uuid::nil() },
            pool_type: String::new(),
            path: String::new(),
            service: Service { is_active: false, autostarts: false },
            is_held: false,
            is_gone: true,
            stamp: mark_secret.stamp(name),
            mark_secret: mark_secret.clone(),
        }
    }

    /// Has libvirt list the folder afresh, which may bring to light a hold that was made with `touch`.
    pub async fn refresh(&mut self, daemon: &mut Connection) -> Result<(), Error> {
        refresh(daemon, &self.reference).await?;
        if self.service.is_active
            && let Ok(is_held) = has_hold(daemon, &self.reference).await
        {
            self.is_held = is_held;
        }
        Ok(())
    }

    pub fn holds(&self, file: &str) -> bool {
        Path::new(file).parent() == Some(Path::new(&self.path))
    }

    pub fn path_of(&self, volume: &str) -> String {
        format!("{}/{volume}", self.path)
    }
}

/// Any answer but "no such volume" fails, so that a hold is never overlooked.
async fn has_hold(daemon: &mut Connection, pool: &PoolRef) -> Result<bool, Error> {
    let found = daemon.volume(pool, HOLD).await.tolerate(Code::NotFound).tolerate(Code::WrongState)?;
    Ok(found.flatten().is_some())
}

/// Starting a pool is the only way to learn whether it is on hold. If it is, it is stopped again, and this is false.
async fn start_unless_held(daemon: &mut Connection, pool: &LivePool) -> Result<bool, Error> {
    daemon.start_pool(&pool.reference).await?;
    if !has_hold(daemon, &pool.reference).await? {
        return Ok(true);
    }
    if let Some(mark) = pool.stamp.mark() {
        let mut mark = mark.clone();
        mark.notes.insert(HELD_NOTE.into(), "stopped".into());
        pool.mark_secret.write(daemon, Some(&mark)).await?;
    }
    daemon.stop_pool(&pool.reference).await?;
    Ok(false)
}

/// Makes libvirt look at the folder's files afresh. It declines while it builds a volume or the pool is stopped.
pub async fn refresh(daemon: &mut Connection, pool: &PoolRef) -> Result<(), Error> {
    daemon.refresh_pool(pool).await.attempt()?.ok();
    Ok(())
}

pub async fn observe(
    daemon: &mut Connection,
    mark_secrets: &MarkSecrets,
    wanted: &Wanted<'_>,
) -> Result<Shelf<LivePool>, Error> {
    let mut shelf = Shelf::default();
    let listed = daemon.pools().await?.into_iter().map(|pool| pool.name);
    for name in wanted.with_listed(listed.chain(mark_secrets.of_pools().map(|(name, _)| name.to_owned()))) {
        shelf.put(&name, observation(LivePool::read(daemon, &name).await)?);
    }
    Ok(shelf)
}

/// For each of the pools, the mark secret that has outlived it, as when its destruction was cut short.
pub fn remnants(pools: &Shelf<LivePool>, mark_secrets: &MarkSecrets) -> Shelf<LivePool> {
    let mut shelf = Shelf::default();
    for name in pools.keys() {
        shelf.put(name, Observation::Absent);
    }
    for (name, mark_secret) in
        mark_secrets.of_pools().filter(|(name, _)| matches!(pools.find(name), Observation::Absent))
    {
        shelf.put(name, Observation::Present(LivePool::gone(name, mark_secret)));
    }
    shelf
}

pub struct Operation {
    pub name: String,
    pub mark_secret: MarkSecret,
    pub action: Action,
}

pub enum Action {
    Define { uuid: Uuid, path: String, mark: Mark },
    Switch(Switch),
    Mark(Option<Mark>),
    Destroy,
}

impl Operation {
    pub async fn execute(&self, libvirt: &Libvirt) -> Result<(), Error> {
        let daemon = &mut *libvirt.client.connect().await?;
        let found = LivePool::read(daemon, &self.name).await?;
        match (&self.action, found) {
            (Action::Define { uuid, path, mark }, None) => {
                // The mark secret comes first, so that the pool never exists without it.
                self.mark_secret.write(daemon, Some(mark)).await?;
                let mut pool = Element::new("pool").with("type", "dir");
                pool.ensure("name").set_text(&self.name);
                pool.ensure("uuid").set_text(uuid);
                pool.ensure("target/path").set_text(path);
                daemon.define_pool(&pool.to_string()).await?;
                Ok(())
            }
            (Action::Switch(switch), Some(pool)) if pool.mark_secret == self.mark_secret => match switch {
                Switch::Start => start_unless_held(daemon, &pool).await.map(drop),
                Switch::Autostart(on) => Ok(daemon.set_pool_autostart(&pool.reference, *on).await?),
            },
            (Action::Mark(mark), Some(pool)) if pool.mark_secret == self.mark_secret => {
                self.mark_secret.write(daemon, mark.as_ref()).await
            }
            (Action::Destroy, Some(pool)) if pool.mark_secret == self.mark_secret => destroy(daemon, &pool).await,
            (Action::Destroy | Action::Mark(None), None) => {
                self.mark_secret.confirm(daemon).await?;
                self.mark_secret.write(daemon, None).await
            }
            _ => Err(changed_meanwhile("pool", &self.name)),
        }
    }
}

async fn destroy(daemon: &mut Connection, pool: &LivePool) -> Result<(), Error> {
    let reference = &pool.reference;
    if !pool.service.is_active && !start_unless_held(daemon, pool).await? {
        return Err(changed_meanwhile("pool", &reference.name));
    }
    daemon.refresh_pool(reference).await?;
    let volumes = daemon.volumes(reference).await?;
    if !volumes.is_empty() {
        let mut names: Vec<&str> = volumes.iter().map(|volume| volume.name.as_str()).collect();
        names.sort_unstable();
        names.truncate(5);
        return Err(Error::Rejected(format!(
            "the pool still holds what is not this project's to destroy, such as {}; empty it, or list it under `release`",
            names.join(", ")
        )));
    }
    daemon.stop_pool(reference).await?;
    // The folder stays if it is a mount point or has files that are no volumes.
    if let Err(why) = daemon.delete_pool(reference).await.attempt()? {
        tracing::warn!("the folder {} stays: {why}", pool.path);
    }
    daemon.undefine_pool(reference).await?;
    pool.mark_secret.write(daemon, None).await
}
