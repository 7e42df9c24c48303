//! `ProxmoxSecurityGroup`: a list of rules that the cluster's and the guests' rules use by name.

use super::super::super::section::{
    Behaviour, Call, Edit, FirewallComment, Found, Keys, Names, Object, Reader, Section, Subject, Surroundings, Table,
    description, usual_call,
};
use super::rule::Owner;
use super::rules::{self, Rules};
use super::{KINDS, MANAGED_WITH, guard, kinds, usage};
use crate::net::Error;
use crate::plan::Obstacle;
use async_trait::async_trait;
use reqwest::Method;

pub struct SecurityGroup;

impl Section for SecurityGroup {
    const TABLE: &'static Table = &Table {
        kind: kinds::SECURITY_GROUP,
        noun: "security group",
        about: "A list of firewall rules, which other lists use as `{group: NAME}`.",
        file: "firewall",
        path: &["cluster", "firewall", "groups"],
        id_parameter: "group",
        names: Some(Names {
            pattern: "[a-z][a-z0-9_-]{1,17}",
            hint: "2 to 18 lower-case letters, digits, `-` and `_`, beginning with a letter",
        }),
        keys: &[&description::<FirewallComment>("comment"), &Rules(Owner::SecurityGroup)],
        managed_with: MANAGED_WITH,
        also_reads: &KINDS,
        has_details: true,
        behaviour: &SecurityGroup,
        ..Table::USUAL
    };
}

/// The comment of a group or of an IP set is changed by renaming it to its own name.
pub fn comment_calls(table: &Table, subject: &Subject, edit: &Edit) -> Vec<Call> {
    match edit.new_value("comment") {
        _ if subject.is_new => Vec::from_iter(usual_call(table, subject, edit)),
        Some(comment) => {
            let call = Call::new(Method::POST, table.collection()).with(table.id_parameter, subject.id);
            vec![call.with("rename", subject.id).with("comment", comment)]
        }
        None => Vec::new(),
    }
}

#[async_trait]
impl Behaviour for SecurityGroup {
    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        Ok(Found::of(&reader.rows(table.path).await?, table.id_parameter).in_lower_case())
    }

    async fn add_details(&self, reader: &Reader<'_>, id: &str, group: &mut Object) -> Result<(), Error> {
        group.stored.lists.insert(rules::LIST, reader.rows(&[Self::TABLE.path, &[id]].concat()).await?);
        Ok(())
    }

    fn review(
        &self,
        subject: &Subject,
        around: &Surroundings,
        fields: &[&str],
        edit: &mut Edit,
    ) -> Result<(), Obstacle> {
        // Rules can be put in only once the group is there.
        if subject.is_new {
            edit.after.splice(..0, std::mem::take(&mut edit.before));
        }
        guard::review(Self::TABLE, subject, around, Some(fields), edit)
    }

    fn calls(&self, table: &Table, subject: &Subject, edit: &Edit) -> Vec<Call> {
        comment_calls(table, subject, edit)
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        usage::users(around, kinds::SECURITY_GROUP, subject.id)
    }

    /// Proxmox deletes only a group that is empty.
    fn remove(&self, table: &Table, subject: &Subject, _: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        Keys(table.keys).write(&["rules"], subject, edit)?;
        edit.delete_object();
        Ok(())
    }
}
