//! Changes domains on the host. Every write in a step can be made again, so a step may be cut off anywhere.

use super::backup::Copies;
use super::definition::Definitions;
use super::roster::Roster;
use super::spec::Class;
use super::{fat, seed};
use crate::base::secret::Secret;
use crate::base::value::Size;
use crate::net::Error;
use crate::provider::poll::poll;
use crate::providers::libvirt::client::{Libvirt, changed_meanwhile};
use crate::providers::libvirt::rpc::{Code, Connection, DomainRef, PoolRef, Tolerate};
use crate::providers::libvirt::volume::{Format, NewVolume, VolumeFile, delete_unused, find_use, grow};
use crate::providers::libvirt::xml::Element;
use std::time::{Duration, Instant};
use uuid::Uuid;

/// A guest that is still booting misses the power button, so it is pressed again this often.
const PRESS_EVERY: Duration = Duration::from_secs(3);

pub struct Operation {
    pub name: String,
    /// The stored definition, mark and all, that the step was planned for.
    pub seen: Option<Element>,
    pub action: Action,
}

pub enum Action {
    Define(Element),
    /// Defines a domain on disks that exist, so that nothing else may need them.
    DefineOn {
        disks: Vec<String>,
        definition: Element,
    },
    Redefine(Element, Redefinition),
    Autostart(bool),
    Start,
    ShutDown,
    PowerOff,
    /// Half of a rebuild: it deletes the old disk or makes the new one, and then says so in the definition's mark.
    Rebuild {
        old: Vec<VolumeFile>,
        new: Option<(PoolRef, NewVolume)>,
        definition: Element,
    },
    /// Deletes a volume that is not attached.
    Discard(VolumeFile),
    /// The definition's mark names the copies.
    BackUp(Copies, Element),
    Destroy(Vec<VolumeFile>),
    DestroyDisk {
        slot: String,
        files: Vec<VolumeFile>,
        without: Element,
    },
}

/// The work around a new definition, in the order that it is done. The definition is stored before the last.
#[derive(Default)]
pub struct Redefinition {
    /// Files that exist and become disks, so that nothing else may need them.
    pub written_to: Vec<String>,
    pub volumes: Vec<(PoolRef, NewVolume)>,
    pub growths: Vec<(String, Size)>,
    pub seed: Option<NewSeed>,
    pub live: Vec<LiveEdit>,
    /// Those that a running or saved guest or a clone still has are kept.
    pub spent_seeds: Vec<VolumeFile>,
}

pub struct NewSeed {
    pub pool: PoolRef,
    pub name: String,
    pub files: Vec<(&'static str, Secret)>,
}

#[derive(PartialEq, Eq)]
pub enum LiveEdit {
    Attach(Element),
    Detach(Element),
    Update(Element),
    /// Puts a NIC back on the bridge that it names. An `Update` to its own definition must follow.
    Reattach(Element),
    Describe(Option<String>),
}

impl Operation {
    pub async fn execute(&self, libvirt: &Libvirt) -> Result<(), Error> {
        let mut daemon = libvirt.client.connect().await?;
        let found = Definitions::named(&mut daemon, &self.name).await?;
        if found.as_ref().map(|domain| &domain.stored.xml) != self.seen.as_ref() {
            return Err(changed_meanwhile("domain", &self.name));
        }
        match (&self.action, &found) {
            (Action::Define(definition), _) => define(&mut daemon, definition).await,
            (Action::DefineOn { disks, definition }, None) => {
                check_attachable(&mut daemon, disks, None).await?;
                define(&mut daemon, definition).await
            }
            (Action::Redefine(definition, work), Some(domain)) => work.carry_out(&mut daemon, domain, definition).await,
            (Action::Autostart(on), Some(domain)) => {
                make_persistent(&mut daemon, domain).await?;
                Ok(daemon.set_domain_autostart(&domain.reference, *on).await?)
            }
            (Action::Start, Some(domain)) if domain.running.is_none() => {
                Ok(daemon.start_domain(&domain.reference).await?)
            }
            (Action::ShutDown, Some(domain)) => {
                make_persistent(&mut daemon, domain).await?;
                drop(daemon);
                shut_down(libvirt, &domain.reference).await
            }
            (Action::PowerOff, Some(domain)) => {
                make_persistent(&mut daemon, domain).await?;
                daemon.power_off_domain(&domain.reference).await.tolerate(Code::WrongState)?;
                Ok(())
            }
            (Action::Rebuild { old, new, definition }, Some(domain)) if domain.running.is_none() => {
                if !old.is_empty() {
                    delete_unused(&mut daemon, old, Some(domain.reference.uuid)).await?;
                }
                if let Some((pool, volume)) = new {
                    volume.create(&mut daemon, pool).await?;
                }
                redefine(&mut daemon, domain, definition).await
            }
            (Action::Discard(file), Some(domain)) if domain.files().all(|used| used != file.path) => {
                delete_unused(&mut daemon, std::slice::from_ref(file), Some(domain.reference.uuid)).await
            }
            (Action::BackUp(copies, definition), Some(domain)) if domain.running.is_none() => {
                copies.make(&mut daemon).await?;
                redefine(&mut daemon, domain, definition).await
            }
            (Action::Destroy(files), Some(domain)) if domain.running.is_none() => {
                // The definition goes last, since its mark is what leads an interrupted run back here.
                delete_unused(&mut daemon, files, Some(domain.reference.uuid)).await?;
                Ok(daemon.undefine_domain(&domain.reference).await?)
            }
            (Action::DestroyDisk { slot, files, without }, Some(domain)) => {
                unplug_disk(&mut daemon, domain, slot).await?;
                delete_unused(&mut daemon, files, Some(domain.reference.uuid)).await?;
                redefine(&mut daemon, domain, without).await
            }
            _ => Err(changed_meanwhile("domain", &self.name)),
        }
    }
}

async fn define(daemon: &mut Connection, definition: &Element) -> Result<(), Error> {
    match daemon.define_domain(&definition.to_string()).await.attempt()? {
        Ok(_) => Ok(()),
        Err(why) if why.contains("virt type 'kvm'") => {
            Err(Error::Rejected(format!("{why}; enable KVM on the host, or set `type: qemu` for emulation")))
        }
        // Newer versions look for the firmware first, and find none for a type that the host lacks.
        Err(why) if why.contains("Unable to find 'efi' firmware") => Err(Error::Rejected(format!(
            "{why}; install OVMF on the host; if it has that, enable KVM on the host, or set `type: qemu` for emulation"
        ))),
        Err(why) => Err(Error::Rejected(why)),
    }
}

/// For a definition that follows other work. libvirt has no conditional write, so it looks once more.
async fn redefine(daemon: &mut Connection, seen: &Definitions, definition: &Element) -> Result<(), Error> {
    let name = &seen.reference.name;
    let now = Definitions::named(daemon, name).await?.ok_or_else(|| changed_meanwhile("domain", name))?;
    // A domain that is not persistent has only its running definition, which that work may have changed.
    if now.stored.xml != seen.stored.xml && daemon.domain_is_persistent(&now.reference).await? {
        return Err(changed_meanwhile("domain", name));
    }
    define(daemon, definition).await
}

/// A domain that was undefined while running would vanish when it stops, and take its mark with it.
async fn make_persistent(daemon: &mut Connection, domain: &Definitions) -> Result<(), Error> {
    if daemon.domain_is_persistent(&domain.reference).await? {
        Ok(())
    } else {
        define(daemon, &domain.stored.xml).await
    }
}

impl Redefinition {
    async fn carry_out(
        &self,
        daemon: &mut Connection,
        domain: &Definitions,
        definition: &Element,
    ) -> Result<(), Error> {
        check_attachable(daemon, &self.written_to, Some(domain.reference.uuid)).await?;
        for (pool, volume) in &self.volumes {
            volume.create(daemon, pool).await?;
        }
        for (path, size) in &self.growths {
            grow(daemon, path, *size).await?;
        }
        if let Some(seed) = &self.seed {
            seed.upload(daemon).await?;
        }
        for edit in &self.live {
            // What the running guest does not take is stored all the same, and then shows as needing a restart.
            if let Err(why) = edit.send(daemon, &domain.reference).await? {
                tracing::warn!("{} takes this change only when it restarts: {why}", domain.reference.name);
            }
        }
        redefine(daemon, domain, definition).await?;
        for file in &self.spent_seeds {
            let roster = Roster::read(daemon).await?;
            if roster.unreadable.is_empty() && !is_attached(&roster.readable, &file.path) {
                daemon.delete_volume(&file.reference).await.tolerate(Code::NotFound)?;
            }
        }
        Ok(())
    }
}

/// Writing to a file corrupts its overlays, and the disk of any other guest that has it.
async fn check_attachable(daemon: &mut Connection, files: &[String], writer: Option<Uuid>) -> Result<(), Error> {
    if files.is_empty() {
        return Ok(());
    }
    let paths: Vec<&str> = files.iter().map(String::as_str).collect();
    // QEMU's own lock keeps two guests from running on one file, should a domain that cannot be read have it.
    let domains = Roster::read(daemon).await?.readable;
    match find_use(daemon, &domains, &paths, writer).await? {
        Some(usage) => {
            Err(Error::Rejected(format!("{usage}; it can be attached for writing once nothing else uses it")))
        }
        None => Ok(()),
    }
}

fn is_attached(domains: &[Definitions], path: &str) -> bool {
    domains.iter().flat_map(Definitions::files).any(|file| file == path)
}

impl NewSeed {
    async fn upload(&self, daemon: &mut Connection) -> Result<(), Error> {
        let files: Vec<_> = self.files.iter().map(|(name, text)| (*name, text.expose())).collect();
        let image = fat::image(seed::LABEL, &files)
            .map_err(|error| Error::Rejected(format!("cannot build the cloud-init seed: {error}")))?;
        let volume = match VolumeFile::find(daemon, &self.pool, &self.name).await? {
            Some(leftover) if is_attached(&Roster::read(daemon).await?.readable, &leftover.path) => {
                return Err(changed_meanwhile("volume", &self.name));
            }
            Some(leftover) if leftover.is_covered_by(Format::Raw, image.len() as u64) => leftover.reference,
            leftover => {
                if let Some(leftover) = leftover {
                    daemon.delete_volume(&leftover.reference).await?;
                }
                NewVolume::for_upload(&self.name, Format::Raw).create(daemon, &self.pool).await?
            }
        };
        let mut upload = daemon.upload(&volume).await?;
        upload.write(&image).await?;
        Ok(upload.finish().await?)
    }
}

impl LiveEdit {
    async fn send(&self, daemon: &mut Connection, domain: &DomainRef) -> Result<Result<(), String>, Error> {
        let result = match self {
            Self::Attach(device) => daemon.attach_live(domain, &device.to_string()).await,
            Self::Detach(device) => daemon.detach_live(domain, &device.to_string()).await,
            Self::Update(device) => daemon.update_live(domain, &device.to_string()).await,
            Self::Reattach(device) => {
                // libvirt 11 leaves a NIC alone unless its bridge or its VLAN changes, and 1 is a bridge's own VLAN.
                // Older versions refuse that, and go by the change of type.
                let mut tagged = device.clone();
                tagged.ensure("vlan/tag").set("id", 1);
                if daemon.update_live(domain, &tagged.to_string()).await.attempt()?.is_ok() {
                    return Ok(Ok(()));
                }
                daemon.update_live(domain, &device.to_string()).await
            }
            Self::Describe(text) => daemon.describe_live(domain, text.as_deref()).await,
        };
        Ok(result.attempt()?)
    }
}

/// libvirt gives the guest five seconds to let go, and then reports success either way.
async fn unplug_disk(daemon: &mut Connection, domain: &Definitions, slot: &str) -> Result<(), Error> {
    let Some(disk) = domain.running_device(Class::Disk, slot) else { return Ok(()) };
    let outcome = LiveEdit::Detach(disk.clone()).send(daemon, &domain.reference).await?;
    let afterwards = Definitions::named(daemon, &domain.reference.name).await?;
    if afterwards.is_some_and(|domain| domain.running_device(Class::Disk, slot).is_some()) {
        let why = outcome.err().map(|why| format!(" ({why})")).unwrap_or_default();
        return Err(Error::Rejected(format!(
            "the guest has not let go of the disk {slot}{why}; unmount it, or stop the guest"
        )));
    }
    Ok(())
}

/// Holds no connection while it waits.
async fn shut_down(libvirt: &Libvirt, domain: &DomainRef) -> Result<(), Error> {
    let limit = libvirt.settings.shutdown_timeout;
    let has_stopped = async || {
        let now = libvirt.client.connect().await?.domain(&domain.name).await.tolerate(Code::NotFound)?;
        Ok::<_, Error>(now.is_none_or(|now| !now.is_running() || now.uuid != domain.uuid))
    };
    let begun = Instant::now();
    while begun.elapsed() < limit {
        if has_stopped().await? {
            return Ok(());
        }
        libvirt.client.connect().await?.shut_down_domain(domain).await.attempt()?.ok();
        let ended = || async { has_stopped().await.map(|has| has.then_some(())).transpose() };
        if let Some(result) = poll(PRESS_EVERY.min(limit.saturating_sub(begun.elapsed())), ended).await {
            return result;
        }
    }
    Err(Error::Overdue(format!(
        "the guest has ignored the power button for {}; shut it down from inside, or cut its power with `virsh destroy {}`",
        humantime::format_duration(limit),
        domain.name
    )))
}
