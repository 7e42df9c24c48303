//! `ProxmoxBackupJob`: which guests are backed up, when, and where to.

use super::super::guest::work::spec_of;
use super::super::names::{HostName, Identifier, PoolName, is_identifier};
use super::super::privileges::Needs;
use super::super::section::{
    AsciiLine, Behaviour, Declaration, Declared, Edit, Import, Leaving, Line, LiveObject, Names, Number, Parameter,
    Section, SectionManifest, Setting, Stored, Subject, Surroundings, Table, Written, description,
};
use super::access::EmailAddress;
use super::guest_list::GuestList;
use super::retention::Retention;
use super::{Pool, Schedule, Storage, kinds, storage};
use crate::base::document::{OneOrMany, Problem, checked_text, choices};
use crate::base::words::some_of;
use crate::manifest::Resolver;
use crate::plan::Obstacle;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

pub struct BackupJob;

choices! {
    Mode { Snapshot = "snapshot", Suspend = "suspend", Stop = "stop" }
    MailWhen { Always = "always", Failure = "failure" }
}

checked_text! {
    Recipient, "backup-recipient", "a mail address or a user of the host", "write it as in `ops@example.test` or `root`",
    |text| (is_identifier(text) || EmailAddress::parse(text).is_ok()).then(|| text.to_owned());
}

impl Parameter for Recipient {}
impl Parameter for Mode {}
impl Parameter for MailWhen {}

#[derive(Deserialize, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Compression {
    None,
    Zstd,
    Gzip,
    Lzo,
}

impl Parameter for Compression {
    fn send(&self) -> String {
        match self {
            Self::None => "0",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
            Self::Lzo => "lzo",
        }
        .to_owned()
    }

    fn receive(stored: &str) -> Option<Self> {
        let stored = if stored == "1" { "lzo" } else { stored };
        [Self::None, Self::Zstd, Self::Gzip, Self::Lzo].into_iter().find(|choice| choice.send() == stored)
    }
}

const GUESTS: GuestList =
    GuestList { name: "guests", parameter: "vmid", about: "The guests that it backs up.", is_required: false };
const EXCEPT: GuestList = GuestList {
    name: "except",
    parameter: "exclude",
    about: "With `all`: the guests to leave out.",
    is_required: false,
};

impl Section for BackupJob {
    const TABLE: &'static Table = &Table {
        kind: kinds::BACKUP_JOB,
        noun: "backup job",
        about: "A scheduled backup of Proxmox guests.",
        file: "backups",
        path: &["cluster", "backup"],
        names: Some(Names {
            // Proxmox gives a job that is made without an id a UUID, which may begin with a digit.
            pattern: "[A-Za-z][A-Za-z0-9_-]{1,49}|[0-9a-f-]{36}",
            hint: "2 to 50 letters, digits, `-` and `_`, beginning with a letter",
        }),
        keys: &[
            &GUESTS,
            &Setting::<PoolName>::new("pool", "pool", "Instead of `guests`: every guest in this pool."),
            &Setting::<bool>::new("all", "all", "Instead of `guests`: every guest of the cluster.").unset_means("0"),
            &EXCEPT,
            &Setting::<HostName>::new("host", "node", "Only the guests that are on this host when it runs."),
            &Setting::<Schedule>::new("schedule", "schedule", "When it runs, as in `02:30` or `sat 03:00`.").required(),
            &Setting::<Identifier>::new("storage", "storage", "The storage that takes the backups.").required(),
            &Setting::<Mode>::new("mode", "mode", "What happens to a running guest meanwhile.").unset_means("snapshot"),
            &Setting::<Compression>::new("compress", "compress", "How backups are compressed. Default: the host's."),
            &Setting::<Retention>::new("keep", "prune-backups", "Which backups are kept. Default: the storage's rule."),
            &Setting::<bool>::new("protected", "protected", "Keep its backups from being pruned.").unset_means("0"),
            &Setting::<bool>::new("enabled", "enabled", "Whether it runs. Default: true.").unset_means("1"),
            &Setting::<bool>::new("repeatMissed", "repeat-missed", "Run it late if its host was off.").unset_means("0"),
            &Setting::<Number<0, { u32::MAX }>>::new(
                "bandwidthLimit",
                "bwlimit",
                "The most that it may read, in KiB a second.",
            ),
            &Setting::<AsciiLine>::new("notes", "notes-template", "Proxmox's template for each backup's notes."),
            &Setting::<OneOrMany<Recipient>>::new("mailTo", "mailto", "Who is told of each run by mail."),
            &Setting::<MailWhen>::new("mailWhen", "mailnotification", "Which runs are mailed.").unset_means("always"),
            &description::<Line>("comment"),
        ],
        leaving: Leaving::Orphaned { loss: "the job, but none of the backups that it has made" },
        managed_with: &[("/", "Sys.Modify")],
        behaviour: &BackupJob,
        ..Table::USUAL
    };
}

impl Behaviour for BackupJob {
    fn check(&self, _: &str, _: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Declaration { declared, provider, needs, .. } = declaration;
        let is_for_all = declared.text("all") == Some("true");
        if [declared.has("guests"), declared.has("pool"), is_for_all].iter().filter(|is| **is).count() != 1 {
            let problem = Problem::new("a backup job takes exactly one of `guests`, `pool` and `all: true`");
            resolver.missing("", problem.hint("write it as in `guests: {cluster: k8s}`"));
        }
        if declared.has("except") && !is_for_all {
            let problem = Problem::new("Proxmox leaves guests out only of a job for all guests");
            resolver.missing("/except", problem.hint("set `all: true`, or name the others under `guests`"));
        }
        if let Some(pool) = declared.text("pool") {
            needs.extend(SectionManifest::<Pool>::need(resolver, provider, "/pool", pool));
        }
        if let Some(storage) = declared.text("storage") {
            needs.extend(SectionManifest::<Storage>::need(resolver, provider, "/storage", storage));
        }
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], edit: &mut Edit) -> Result<(), Obstacle> {
        edit.write_default_of("enabled");
        // Proxmox takes these two only along with the storage.
        let is_sent = |parameter: &str| edit.set.iter().any(|(name, _)| name == parameter);
        if (is_sent("notes-template") || is_sent("protected")) && !is_sent("storage") {
            edit.set("storage", subject.stored.row.text("storage"));
        }
        if subject.declared.has("guests") && GUESTS.members(subject).is_empty() {
            let problem = Problem::new("`guests` matches no guest, and Proxmox does not allow a job without guests");
            return Err(Obstacle::Held(problem.hint("add a guest, or remove the job")));
        }
        if subject.is_new && subject.id.starts_with(|c: char| c.is_ascii_digit()) {
            let problem = Problem::new("Proxmox makes no new job under a name that begins with a digit");
            return Err(Obstacle::Conflict(problem.hint("give it another `name`")));
        }
        if let Some(host) = edit.new_value("node").filter(|host| !host.is_empty()) {
            around.check_hosts([host])?;
        }
        edit.new_value("storage").map_or(Ok(()), |name| storage::check_takes(around, name, "backup"))
    }

    fn listed_guests(&self, stored: &Stored) -> BTreeSet<u32> {
        &GUESTS.listed(stored) | &EXCEPT.listed(stored)
    }

    fn warnings(&self, around: &Surroundings) -> Vec<(String, Problem)> {
        let mut declared = around.all_declared().filter(|spec| spec.table.kind == kinds::BACKUP_JOB).peekable();
        let Some(first) = declared.peek().map(|spec| spec.id.clone()) else { return Vec::new() };
        let mut jobs: Vec<Coverage> = declared.filter_map(|spec| Coverage::declared(&spec.declared)).collect();
        let others = around.datacenter().objects(kinds::BACKUP_JOB);
        let others = others.filter(|live| around.declared(kinds::BACKUP_JOB, &live.id).is_none());
        jobs.extend(others.filter_map(|live| Coverage::stored(live.stored())));

        let mut uncovered = Vec::new();
        for resource in around.desired.resources().iter().filter(|it| it.address.provider == *around.provider) {
            let Some(spec) = spec_of(resource).filter(|spec| spec.text("template") != Some("true")) else { continue };
            let live = around.inventory.guest(&resource.address.key);
            let pool = spec.text("pool").or(live.and_then(|live| live.pool.as_deref()));
            let host = live.map(|live| live.host.as_str()).or(spec.host.as_deref());
            if !jobs.iter().any(|job| job.covers(spec.vmid, pool, host)) {
                uncovered.push(format!("{} ({})", resource.id.name, spec.vmid));
            }
        }
        if uncovered.is_empty() {
            return Vec::new();
        }
        let problem = Problem::new(format!("no backup job covers {}", some_of(&uncovered, 20)));
        vec![(first, problem.hint("if they hold data, add them to a job's `guests`"))]
    }

    fn import(&self, live: &LiveObject, _: &Surroundings) -> Import {
        match live.stored().row.get("storage") {
            Some(_) => Import::Wanted,
            None => Import::LeftOut("it names no storage; choose one for it in Proxmox first"),
        }
    }

    fn add_needs(&self, _: &str, declared: &Declared, needs: &mut Needs) {
        if let Some(storage) = declared.text("storage") {
            needs.on_storage(storage, "Datastore.Allocate");
        }
        if let Some(pool) = declared.text("pool") {
            needs.add(format!("/pool/{pool}"), "VM.Backup");
        }
    }
}

/// Which guests a job backs up.
struct Coverage {
    guests: BTreeSet<u32>,
    pool: Option<String>,
    is_for_all: bool,
    except: BTreeSet<u32>,
    host: Option<String>,
}

impl Coverage {
    /// `None` for a job that does not run.
    fn declared(declared: &Declared) -> Option<Self> {
        (declared.text("enabled") != Some("false")).then(|| Self {
            guests: GUESTS.chosen(declared).map(|guest| guest.vmid).collect(),
            pool: declared.text("pool").map(String::from),
            is_for_all: declared.text("all") == Some("true"),
            except: EXCEPT.chosen(declared).map(|guest| guest.vmid).collect(),
            host: declared.text("host").map(String::from),
        })
    }

    fn stored(stored: &Stored) -> Option<Self> {
        (stored.row.text("enabled") != "0").then(|| Self {
            guests: GUESTS.listed(stored),
            pool: stored.row.get("pool"),
            is_for_all: stored.row.flag("all"),
            except: EXCEPT.listed(stored),
            host: stored.row.get("node").map(|host| host.to_ascii_lowercase()),
        })
    }

    fn covers(&self, vmid: u32, pool: Option<&str>, host: Option<&str>) -> bool {
        let is_named = self.guests.contains(&vmid)
            || pool.is_some() && self.pool.as_deref() == pool
            || self.is_for_all && !self.except.contains(&vmid);
        is_named && (self.host.is_none() || self.host.as_deref() == host)
    }
}
