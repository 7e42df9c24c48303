//! Reads the kinds of section that a project has to do with. A project that has none costs no request.

use super::super::client::Proxmox;
use super::super::datacenter::{TABLES, firewall};
use super::super::register::Mappings;
use super::inventory::{Absence, Listing};
use super::marks::Marks;
use super::{Datacenter, Leaving, LiveObject, Object, Reader, Table};
use crate::base::document::Problem;
use crate::base::mark::Stamp;
use crate::net::Error;
use crate::plan::{Address, Listed, Obstacle};
use crate::provider::Scope;
use futures_util::future::{join_all, try_join_all};
use std::collections::BTreeSet;

/// What one look wants to know of a kind.
struct Interest {
    table: &'static Table,
    /// The ids in the scope.
    asked: BTreeSet<String>,
    /// The ids with a mark of the project.
    marked: BTreeSet<String>,
}

impl Interest {
    fn new(table: &'static Table, scope: &Scope<'_>, marks: &Marks) -> Self {
        let asked = scope.objects.iter().filter(|address| address.kind == table.kind);
        Self {
            table,
            asked: asked.map(|address| address.key.to_string()).collect(),
            marked: marks.own_ids(scope.desired, table.kind).into_iter().collect(),
        }
    }

    fn is_direct(&self, scope: &Scope<'_>) -> bool {
        !self.asked.is_empty() || scope.everything && (!self.marked.is_empty() || scope.desired.is_import_trial)
    }

    fn has_leavers(&self, scope: &Scope<'_>) -> bool {
        let address = |id: &str| Address { provider: scope.provider.clone(), kind: self.table.kind, key: id.into() };
        let is_listed = |listed: &Listed| listed.name.split('/').next() == Some(self.table.kind);
        let may_go =
            matches!(self.table.leaving, Leaving::Deleted) || scope.desired.policy.destroy.iter().any(is_listed);
        scope.everything && may_go && self.marked.iter().any(|id| scope.desired.at(&address(id)).is_none())
    }
}

impl Proxmox {
    pub(in super::super) async fn observe_datacenter(
        &self,
        scope: &Scope<'_>,
        mappings: &Result<Mappings, Error>,
    ) -> Datacenter {
        let marks = Marks::read(mappings, scope.desired);
        let mut interests: Vec<Interest> = TABLES.iter().map(|table| Interest::new(table, scope, &marks)).collect();
        let mut wanted = BTreeSet::new();
        for interest in interests.iter().filter(|interest| interest.is_direct(scope)) {
            wanted.insert(interest.table.kind);
            wanted.extend(interest.table.also_reads);
        }
        if firewall::is_needed_by_guests(scope) {
            wanted.extend(firewall::KINDS);
        }
        interests.retain(|interest| wanted.contains(interest.table.kind));

        let reader = Reader::new(self);
        let mut datacenter = Datacenter::new(self.api.login.id(), &self.allowed);
        datacenter.leaving = interests.iter().filter(|it| it.has_leavers(scope)).map(|it| it.table.kind).collect();
        let reads: Vec<_> = interests.iter().map(|interest| read_kind(&reader, scope, &marks, interest)).collect();
        for (interest, listing) in interests.iter().zip(join_all(reads).await) {
            if let Some(fault) = fault_in(interest, &listing) {
                datacenter.faults.insert(interest.table.kind, fault);
            }
            datacenter.listings.insert(interest.table.kind, listing);
        }
        if let Some(doubt) = marks.doubt.filter(|_| marks.are_own_unreadable) {
            datacenter.faults.extend(TABLES.iter().map(|table| (table.kind, doubt.to_string())));
        }
        datacenter
    }
}

/// Why an object of the project is out of sight, and so might be missed if it has left the manifests.
fn fault_in(interest: &Interest, listing: &Result<Listing, Error>) -> Option<String> {
    let noun = interest.table.noun;
    match listing {
        _ if interest.marked.is_empty() => None,
        Err(error) => Some(format!("the project has a {noun} here, and none could be read: {error}")),
        Ok(listing) => {
            let is_hidden = |id: &&String| matches!(listing.absent.get(*id), Some(Absence::InDoubt(_)));
            interest.marked.iter().find(is_hidden).map(|id| format!("the project's {noun} {id} cannot be seen"))
        }
    }
}

async fn read_kind(
    reader: &Reader<'_>,
    scope: &Scope<'_>,
    marks: &Marks,
    interest: &Interest,
) -> Result<Listing, Error> {
    let table = interest.table;
    let found = table.behaviour.list(table, reader).await?;
    let complete = |(id, mut object): (String, Object)| async move {
        let is_wanted = scope.everything || interest.asked.contains(&id);
        if table.has_details && is_wanted {
            table.behaviour.add_details(reader, &id, &mut object).await?;
        }
        let (stamp, stored_mark) = marks.of(scope.desired, table.kind, &id);
        let is_whole = is_wanted || !table.has_details;
        Ok::<_, Error>(LiveObject { id, object, is_whole, is_outdated: false, stamp, stored_mark })
    };
    let mut listing = Listing { extras: found.extras, ..Listing::default() };
    for mut live in try_join_all(found.objects.into_iter().map(complete).collect::<Vec<_>>()).await? {
        if live.stamp == Stamp::Unmarked {
            if let Some(doubt) = &marks.doubt {
                live.stamp = Stamp::Unreadable(doubt.to_string());
            } else if live.is_whole && table.behaviour.is_untouched(&live.object) && !scope.desired.is_import_trial {
                continue;
            }
        }
        listing.objects.insert(live.id.clone(), live);
    }

    let unlisted = interest.asked.union(&interest.marked).filter(|id| !listing.objects.contains_key(*id));
    let judge = |id: &String| {
        let id = id.clone();
        async move { Ok::<_, Error>((id.clone(), absence(reader, scope, marks, table, &id).await?)) }
    };
    listing.absent = try_join_all(unlisted.map(judge).collect::<Vec<_>>()).await?.into_iter().collect();
    Ok(listing)
}

async fn absence(
    reader: &Reader<'_>,
    scope: &Scope<'_>,
    marks: &Marks,
    table: &Table,
    id: &str,
) -> Result<Absence, Error> {
    // Lists leave out what the credentials may not see.
    if let Some((path, privileges)) = table.seen_with {
        let path = path.replace("{id}", id);
        if !reader.has_any(&path, privileges).await? {
            let problem = Problem::new(format!("these credentials cannot see whether there is such a {}", table.noun));
            let hint = format!("grant {} on {path}; `trueup doctor` prints the lines", privileges[0]);
            return Ok(Absence::InDoubt(Obstacle::Unknown(problem.hint(hint))));
        }
    }
    let (stamp, mark) = marks.of(scope.desired, table.kind, id);
    Ok(match (&stamp, &marks.doubt) {
        (Stamp::Unreadable(why), _) => Absence::InDoubt(Obstacle::Unknown(Problem::new(why))),
        (Stamp::Unmarked, Some(doubt)) => Absence::InDoubt(Obstacle::Unknown(doubt.clone())),
        // A second mark would make the new object that project's too.
        (Stamp::Marked(theirs), _) if !scope.desired.owns(&stamp) => Absence::InDoubt(Obstacle::Conflict(
            Problem::new(format!(
                "it has been deleted, but {} of project `{}` still claims it",
                theirs.resource, theirs.project
            ))
            .hint("use another name, or take it out of that project and apply that"),
        )),
        _ => Absence::Certain { mark },
    })
}

impl Reader<'_> {
    /// One object in full, as it is now.
    pub async fn object(&self, table: &Table, id: &str) -> Result<Option<Object>, Error> {
        let Some(mut object) = table.behaviour.list(table, self).await?.objects.remove(id) else { return Ok(None) };
        table.behaviour.add_details(self, id, &mut object).await?;
        Ok(Some(object))
    }

    /// All objects of a kind in full, as they are now.
    pub async fn objects(&self, table: &Table) -> Result<Vec<(String, Object)>, Error> {
        let complete = |(id, mut object): (String, Object)| async move {
            table.behaviour.add_details(self, &id, &mut object).await?;
            Ok::<_, Error>((id, object))
        };
        let found = table.behaviour.list(table, self).await?;
        try_join_all(found.objects.into_iter().map(complete).collect::<Vec<_>>()).await
    }
}
