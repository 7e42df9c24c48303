//! `ProxmoxPool`: a resource pool. Guests join one through their own key `pool`.

use super::super::file::is_register_pool;
use super::super::section::{
    Behaviour, Call, Declaration, Edit, Import, LiveObject, Names, Notes, Section, SectionManifest, Subject,
    Surroundings, Table, Written, description, usual_call,
};
use super::{BackupJob, access, kinds};
use crate::base::document::Problem;
use crate::manifest::Resolver;
use crate::plan::Obstacle;
use reqwest::Method;

pub struct Pool;

impl Section for Pool {
    const TABLE: &'static Table = &Table {
        kind: "ProxmoxPool",
        noun: "pool",
        about: "A resource pool of Proxmox. Guests join it with their key `pool`.",
        file: "pools",
        path: &["pools"],
        id_parameter: "poolid",
        names: Some(Names {
            pattern: "[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_.-]+){0,2}",
            hint: "letters, digits, `-`, `_` and dots, with `/` between at most three levels of nested pools",
        }),
        keys: &[&description::<Notes>("comment")],
        seen_with: Some(("/pool/{id}", &["Pool.Audit"])),
        managed_with: &[("/pool", "Pool.Allocate")],
        also_reads: &[kinds::ROLE, kinds::BACKUP_JOB],
        has_delete: false,
        behaviour: &Pool,
        ..Table::USUAL
    };
}

fn parent_of(id: &str) -> Option<&str> {
    id.rsplit_once('/').map(|(parent, _)| parent)
}

impl Behaviour for Pool {
    fn check(&self, id: &str, _: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        if is_register_pool(id) {
            let problem = Problem::new("pools of this name hold trueup's own records");
            resolver.error("/name", problem.hint("use another name"));
        }
        if let Some(parent) = parent_of(id) {
            declaration.needs.extend(SectionManifest::<Self>::need(resolver, &declaration.provider, "/name", parent));
        }
    }

    /// A nested pool's id has slashes, so it goes in a parameter.
    fn path_of(&self, table: &Table, _: &str) -> Vec<String> {
        table.collection()
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], _: &mut Edit) -> Result<(), Obstacle> {
        parent_of(subject.id).map_or(Ok(()), |parent| around.check_exists(Self::TABLE, parent))
    }

    fn calls(&self, table: &Table, subject: &Subject, edit: &Edit) -> Vec<Call> {
        let call = usual_call(table, subject, edit);
        Vec::from_iter(if subject.is_new { call } else { call.map(|call| call.with("poolid", subject.id)) })
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        let id = subject.id;
        let mut users = around.guests_that(|guest| guest.pool.as_deref() == Some(id))?;
        let children = around.all_of(Self::TABLE)?.filter(|other| parent_of(&other.id) == Some(id));
        users.extend(children.map(|child| format!("pool {}", child.id)));
        let jobs = around.all_of(BackupJob::TABLE)?.filter(|job| job.stored().row.text("pool") == id);
        users.extend(jobs.map(|job| format!("backup job {}", job.id)));
        users.extend(access::permissions_on(around, &format!("/pool/{id}"))?);
        Ok(users)
    }

    fn remove(&self, table: &Table, subject: &Subject, _: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        edit.then(Call::new(Method::DELETE, table.collection()).with("poolid", subject.id));
        Ok(())
    }

    fn import(&self, live: &LiveObject, _: &Surroundings) -> Import {
        if is_register_pool(&live.id) { Import::BuiltIn } else { Import::Wanted }
    }
}
