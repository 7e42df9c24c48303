//! `ProxmoxGroup`: a group of users. Each user says which groups it is in.

use super::super::super::permission::Permission;
use super::super::super::privileges::Needs;
use super::super::super::section::{
    Behaviour, Declared, Edit, Found, Import, LiveObject, Names, Notes, Reader, Section, Subject, Surroundings, Table,
    description,
};
use super::permissions::{self, Permissions};
use super::{Acl, kinds, own_rights, read_all_entries};
use crate::net::Error;
use crate::plan::Obstacle;
use async_trait::async_trait;

pub struct Group;

impl Section for Group {
    const TABLE: &'static Table = &Table {
        kind: kinds::GROUP,
        noun: "group",
        about: "A group of Proxmox users. Users join it with their key `groups`.",
        file: "access",
        path: &["access", "groups"],
        id_parameter: "groupid",
        names: Some(Names { pattern: "[A-Za-z0-9_][A-Za-z0-9_.-]*", hint: "letters, digits, `-`, `_` and dots" }),
        keys: &[&description::<Notes>("comment"), &Permissions("groups")],
        permission: Some(Permission::Access),
        seen_with: Some(("/access/groups/{id}", &["Group.Allocate", "User.Modify", "Sys.Audit"])),
        managed_with: &[("/access/groups", "Group.Allocate")],
        also_reads: &[kinds::ROLE],
        has_delete: false,
        behaviour: &Group,
        ..Table::USUAL
    };
}

fn check_not_own(around: &Surroundings, id: &str) -> Result<(), Obstacle> {
    if Acl::of(around)?.is_own(id) {
        return Err(own_rights(format!("{} is in this group", around.datacenter().login)));
    }
    Ok(())
}

#[async_trait]
impl Behaviour for Group {
    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        let mut found = Found::of(&reader.rows(table.path).await?, table.id_parameter);
        for entry in read_all_entries(reader).await?.into_iter().filter(|entry| entry.text("type") == "group") {
            if let Some(group) = found.objects.get_mut(&entry.text("ugid")) {
                group.stored.lists.entry(permissions::LIST).or_default().push(entry);
            }
        }
        Ok(found)
    }

    fn review(&self, subject: &Subject, around: &Surroundings, fields: &[&str], _: &mut Edit) -> Result<(), Obstacle> {
        if fields.contains(&"permissions") { check_not_own(around, subject.id) } else { Ok(()) }
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        check_not_own(around, subject.id)?;
        Ok(subject.stored.row.words("users").iter().map(|user| format!("user {user}")).collect())
    }

    fn import(&self, live: &LiveObject, around: &Surroundings) -> Import {
        match check_not_own(around, &live.id) {
            Ok(()) => Import::Wanted,
            Err(_) => Import::LeftOut("trueup's own user is in it"),
        }
    }

    fn add_needs(&self, _: &str, declared: &Declared, needs: &mut Needs) {
        permissions::add_needs(declared, needs);
    }
}
