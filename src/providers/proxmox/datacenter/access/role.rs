//! `ProxmoxRole`: a named set of privileges.

use super::super::super::names::Identifier;
use super::super::super::permission::Permission;
use super::super::super::section::{
    Behaviour, Declaration, Edit, Found, Import, LiveObject, Names, Reader, Section, Setting, Subject, Surroundings,
    Table, Written,
};
use super::{Acl, kinds, own_rights};
use crate::base::document::{OneOrMany, Problem, did_you_mean};
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::Obstacle;
use crate::provider::import::Draft;
use async_trait::async_trait;

/// The built-in role that has every privilege.
const ADMINISTRATOR: &str = "Administrator";

pub struct Role;

impl Section for Role {
    const TABLE: &'static Table = &Table {
        kind: kinds::ROLE,
        noun: "role",
        about: "A named set of Proxmox's privileges. Users, groups and tokens get it under `permissions`.",
        file: "access",
        path: &["access", "roles"],
        id_parameter: "roleid",
        names: Some(Names { pattern: "[A-Za-z0-9_][A-Za-z0-9_.-]*", hint: "letters, digits, `-`, `_` and dots" }),
        keys: &[&Setting::<OneOrMany<Identifier>>::new("privileges", "privs", "All that it allows, as in `VM.Audit`.")
            .unset_means("")
            .required()],
        permission: Some(Permission::Access),
        managed_with: &[("/access", "Sys.Modify"), ("/access", "Sys.Audit")],
        has_delete: false,
        behaviour: &Role,
        ..Table::USUAL
    };
}

fn is_built_in(id: &str) -> bool {
    id.to_ascii_uppercase().starts_with("PVE") || [ADMINISTRATOR, "NoAccess"].contains(&id)
}

fn is_own(around: &Surroundings, id: &str) -> Result<bool, Obstacle> {
    let acl = Acl::of(around)?;
    Ok(acl.entries.iter().any(|entry| entry.text("roleid") == id && acl.is_own(&entry.text("ugid"))))
}

fn check_not_own(around: &Surroundings, id: &str) -> Result<(), Obstacle> {
    if is_own(around, id)? { Err(own_rights(format!("{} has this role", around.datacenter().login))) } else { Ok(()) }
}

/// Each version of Proxmox has its own.
fn check_privileges(around: &Surroundings, privileges: &[String]) -> Result<(), Obstacle> {
    let Some(administrator) = around.datacenter().object(kinds::ROLE, ADMINISTRATOR) else { return Ok(()) };
    let known = administrator.stored().row.words("privs");
    let Some(unknown) = privileges.iter().find(|privilege| !known.contains(privilege)) else { return Ok(()) };
    let hint = did_you_mean(unknown, known.iter().map(String::as_str));
    let hint = hint.unwrap_or_else(|| "`pveum role list` shows those of this version".into());
    Err(Obstacle::Conflict(Problem::new(format!("this Proxmox has no privilege `{unknown}`")).hint(hint)))
}

#[async_trait]
impl Behaviour for Role {
    fn check(&self, id: &str, _: &Written, resolver: &mut Resolver, _: &mut Declaration) {
        if is_built_in(id) {
            let problem = Problem::new(format!("Proxmox keeps the name `{id}` for its own roles"));
            resolver.error("/name", problem.hint("use another name; a built-in role needs no manifest"));
        }
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        let mut found = Found::of(&reader.rows(table.path).await?, table.id_parameter);
        found.extras.put(Acl::read(reader).await?);
        Ok(found)
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], _: &mut Edit) -> Result<(), Obstacle> {
        check_not_own(around, subject.id)?;
        check_privileges(around, subject.declared.items("privileges"))
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        check_not_own(around, subject.id)?;
        Ok(Acl::of(around)?.entries_where("roleid", subject.id))
    }

    fn import(&self, live: &LiveObject, around: &Surroundings) -> Import {
        let is_from_doctor = live.id.starts_with("trueup-");
        if is_built_in(&live.id) || is_from_doctor {
            Import::BuiltIn
        } else if is_own(around, &live.id).unwrap_or(true) {
            Import::LeftOut("trueup has this role itself")
        } else {
            Import::Wanted
        }
    }

    fn complete_draft(&self, live: &LiveObject, _: &Surroundings, draft: &mut Draft) {
        if live.stored().row.get("privs").is_none() {
            draft.set("privileges", serde_json::json!([]));
        }
    }
}
