//! Software-defined networking: zones, vnets and their subnets.
//!
//! Proxmox stages every change, and one call applies all that is staged, whoever staged it, and reloads the network of
//! every host. So trueup stages its changes together, applies them once, and does neither while someone else has changes
//! waiting.

mod apply;
mod subnets;
mod vnet;
mod zone;

pub use vnet::Vnet;
pub use zone::SdnZone;

use super::super::api::{Params, params};
use super::super::section::{
    Found, LiveObject, Names, Object, Pending, Reader, Row, STAGED_NOTE, Section, Staging, Stored, Surroundings, Table,
};
use super::kinds;
use crate::base::document::Problem;
use crate::base::words::some_of;
use crate::net::Error;
use crate::plan::Obstacle;

const NAMES: Names =
    Names { pattern: "[A-Za-z][A-Za-z0-9]{1,7}", hint: "2 to 8 letters and digits, beginning with a letter" };
const MANAGED_WITH: &[(&str, &str)] = &[("/sdn", "SDN.Allocate"), ("/sdn", "SDN.Audit")];
const SEEN_WITH: &[&str] = &["SDN.Audit", "SDN.Allocate"];

/// What is staged that trueup has no kind for, each in words.
struct OtherChanges(Vec<String>);

fn staging_of(row: &Row) -> Option<Staging> {
    match row.get("state")?.as_str() {
        "new" => Some(Staging::New),
        "deleted" => Some(Staging::Deleted),
        _ => Some(Staging::Changed),
    }
}

async fn rows_with_state(reader: &Reader<'_>, path: &[&str]) -> Result<Vec<Row>, Error> {
    reader.get(path, params([("pending", "1")])).await
}

/// The objects as they are staged, each with what is in force if that differs.
async fn list_staged(reader: &Reader<'_>, path: &[&str], id_key: &str) -> Result<Found, Error> {
    let in_force = rows_with_state(reader, path).await?;
    let mut found = Found::of(&in_force, id_key);
    if in_force.iter().all(|row| staging_of(row).is_none()) {
        return Ok(found);
    }
    let mut staged = Found::of(&reader.rows(path).await?, id_key).objects;
    for (id, object) in &mut found.objects {
        let Some(staging) = staging_of(&object.stored.row) else { continue };
        let in_force = object.stored.clone();
        let stored: Stored = staged.remove(id).map_or_else(|| in_force.clone(), |staged| staged.stored);
        *object = Object { stored, pending: Some(Pending { staging, in_force }), trouble: None };
    }
    Ok(found)
}

async fn other_changes(reader: &Reader<'_>) -> Result<OtherChanges, Error> {
    let mut changes = Vec::new();
    for controller in rows_with_state(reader, &["cluster", "sdn", "controllers"]).await? {
        changes.extend(staging_of(&controller).map(|_| format!("controller {}", controller.text("controller"))));
    }
    let version: Row = reader.get(&["version"], Params::new()).await?;
    if !version.text("version").starts_with("8.") {
        let all: Row = reader.get(&["cluster", "sdn", "fabrics", "all"], params([("pending", "1")])).await?;
        if all.rows("fabrics").iter().chain(&all.rows("nodes")).any(|row| staging_of(row).is_some()) {
            changes.push("the fabrics".to_owned());
        }
    }
    // The reload also puts into force what has been edited in a host's own network.
    for host in reader.online_hosts().await? {
        if reader.proxmox.api.has_staged_interfaces(&host).await? {
            changes.push(format!("the network of {host}"));
        }
    }
    Ok(OtherChanges(changes))
}

fn foreign_changes(changes: &[String]) -> Problem {
    let changes = some_of(changes, 5);
    Problem::new(format!("someone else has changes pending to {changes}, which trueup would apply along with its own"))
        .hint("apply or revert them in Proxmox")
}

/// The kinds and ids of the objects whose staged changes are trueup's. Fails if there are others.
pub fn own_staged_objects(around: &Surroundings) -> Result<Vec<(&'static str, String)>, Obstacle> {
    let is_own =
        |live: &LiveObject| around.desired.own_mark(&live.stamp).is_some_and(|mark| mark.note(STAGED_NOTE).is_some());
    let others = around.datacenter().extra::<OtherChanges>(kinds::SDN_ZONE);
    let mut foreign = others.map(|others| others.0.clone()).unwrap_or_default();
    let mut own = Vec::new();
    for table in tables() {
        for live in around.all_of(table)?.filter(|live| live.object.pending.is_some()) {
            if is_own(live) {
                own.push((table.kind, live.id.clone()));
            } else {
                foreign.push(format!("{} {}", table.noun, live.id));
            }
        }
    }
    if foreign.is_empty() { Ok(own) } else { Err(Obstacle::Held(foreign_changes(&foreign))) }
}

fn tables() -> [&'static Table; 2] {
    [SdnZone::TABLE, Vnet::TABLE]
}
