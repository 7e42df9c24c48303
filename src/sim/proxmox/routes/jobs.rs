//! The calls on backup and replication jobs.

use super::Permission::{On, User};
use super::{Route, editing_section, route};
use crate::sim::proxmox::api::{backup_jobs, replication};
use crate::sim::proxmox::schema::{Rule, array, boolean, choice, format, integer, number, pattern, table, text};

fn schedule() -> Rule {
    format("pve-calendar-event").max_length(128)
}

pub fn of_backups() -> Vec<Route> {
    let settings = table! {
        "all enabled quiet remove repeat-missed stdexcludes stop" => boolean(),
        "bwlimit lockwait stopwait" => integer().min(0),
        "comment" => text().max_length(512),
        "compress" => choice("0 1 gzip lzo zstd"),
        "dow" => format("pve-day-of-week-list").requires("starttime"),
        "dumpdir pool script tmpdir" => text(),
        "exclude vmid" => format("pve-vmid-list"),
        "exclude-path" => array(text()),
        "fleecing" => format("backup-fleecing"),
        "ionice" => integer().range(0, 8),
        "mailnotification" => choice("always failure"),
        "mailto" => format("email-or-username-list"),
        "maxfiles" => integer().min(1),
        "mode" => choice("snapshot suspend stop"),
        "node" => format("pve-node"),
        "notes-template" => text().max_length(1024).requires("storage"),
        "notification-mode" => choice("auto legacy-sendmail notification-system"),
        "notification-policy" => choice("always failure never").only_in(8),
        "notification-target" => format("pve-configid").only_in(8),
        "pbs-change-detection-mode" => choice("legacy data metadata"),
        "performance" => format("backup-performance"),
        "pigz zstd" => integer(),
        "protected" => boolean().requires("storage"),
        "prune-backups" => format("prune-backups"),
        "schedule" => schedule(),
        "starttime" => pattern("[0-9]{1,2}:[0-9]{1,2}"),
        "storage" => format("pve-storage-id"),
    };
    let named = || table! { "id" => pattern(r"\S+").max_length(50).required() };
    let new = settings.clone().with("id", format("pve-configid"));
    let changes = settings.and(&named()).with("delete", format("pve-configid-list"));
    let (audit, manage) = (On("/", "Sys.Audit"), On("/", "Sys.Modify"));
    vec![
        route("GET /cluster/backup", audit, backup_jobs::list, table! {}),
        route("POST /cluster/backup", manage, backup_jobs::create, new),
        route("GET /cluster/backup/{id}", audit, backup_jobs::read, named()),
        route("PUT /cluster/backup/{id}", manage, backup_jobs::update, changes),
        route("DELETE /cluster/backup/{id}", manage, backup_jobs::delete, named()),
    ]
}

pub fn of_replication() -> Vec<Route> {
    let named = || table! { "id" => pattern("[1-9][0-9]{2,8}-[0-9]{1,9}").format("pve-replication-job-id").required() };
    let settings = named().and(&table! {
        "comment" => text().max_length(4096),
        "disable" => boolean(),
        "rate" => number().min(1),
        "remove_job" => choice("local full"),
        "schedule" => schedule(),
        "source" => format("pve-node"),
    });
    let new = settings.clone().with("target", format("pve-node").required()).with("type", choice("local").required());
    vec![
        route("GET /cluster/replication", User, replication::list, table! {}),
        route("POST /cluster/replication", User, replication::create, new),
        route("GET /cluster/replication/{id}", User, replication::read, named()),
        route("PUT /cluster/replication/{id}", User, replication::update, settings.and(&editing_section())),
        route("DELETE /cluster/replication/{id}", User, replication::delete, named().with("force keep", boolean())),
    ]
}
