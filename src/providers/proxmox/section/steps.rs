//! The steps that create, change and remove a section. Pure.

use super::super::datacenter::sdn;
use super::super::execute::Operation as AnyOperation;
use super::execute::{Operation, Work};
use super::inventory::Absence;
use super::marks::StoredMark;
use super::{Action, Edit, Keys, LiveObject, Procedure, SectionSpec, Staging, Stored, Subject, Surroundings, Table};
use crate::base::document::Problem;
use crate::base::mark::{Mark, storing};
use crate::base::words::some_of;
use crate::plan::{Cause, Change, Obstacle, Step, Value};
use std::fmt::Display;

pub type Next = Result<Step<AnyOperation>, Obstacle>;
type ChecksAndActions = (Vec<Box<dyn Procedure>>, Vec<Action>);

/// Steps on sections run one at a time. Each look reads whole lists, so one that overtook another would bring back
/// what that has just changed.
const LANE: &str = "the datacenter";
/// In the mark of an SDN object from when trueup stages a change to it until a reload has put that into force.
pub const STAGED_NOTE: &str = "staged";
const SDN_BATCH: &str = "SDN";

pub fn create(around: Surroundings, spec: &SectionSpec, mark: &Mark) -> Next {
    let (checks, actions) = creation(around, spec)?;
    let absence = around.datacenter().listing(spec.table.kind).and_then(|listing| listing.absent.get(&spec.id));
    let seen_mark = if let Some(Absence::Certain { mark }) = absence { mark.as_ref() } else { None };
    let operation = Operation { checks, actions, ..begin(around, spec.table, &spec.id, seen_mark, Work::Create)? };
    finish(around, "create it".into(), Operation { mark: Some(mark.clone()), ..operation })
}

fn creation(around: Surroundings, spec: &SectionSpec) -> Result<ChecksAndActions, Obstacle> {
    let SectionSpec { table, id, declared, .. } = spec;
    let nothing = Stored::default();
    let subject = Subject { id, declared, stored: &nothing, is_new: true, mark: None, surroundings: Some(around) };
    let fields: Vec<&str> = declared.values.keys().map(String::as_str).collect();
    edit_of(around, table, &subject, &fields)
}

fn edit_of(
    around: Surroundings,
    table: &Table,
    subject: &Subject,
    fields: &[&str],
) -> Result<ChecksAndActions, Obstacle> {
    let mut edit = Edit::at(table.behaviour.path_of(table, subject.id));
    Keys(table.keys).write(fields, subject, &mut edit)?;
    table.behaviour.review(subject, &around, fields, &mut edit)?;
    let calls = table.behaviour.calls(table, subject, &edit);
    let checks = std::mem::take(&mut edit.checks);
    Ok((checks, edit.into_actions(calls)))
}

pub fn update(around: Surroundings, spec: &SectionSpec, live: &LiveObject, changes: &[&Change]) -> Next {
    let fields: Vec<&str> = changes.iter().map(|change| change.key.as_str()).collect();
    let (checks, actions) = match live.object.staging() {
        Some(Staging::Deleted) => creation(around, spec)?,
        _ => edit_of(around, spec.table, &spec.subject(live, Some(around)), &fields)?,
    };
    // The mark first says which keys are about to change, so that half a change is no drift. And a part that is made
    // again is not whole until that is recorded.
    let mut intent = live.stamp.mark().cloned();
    let begun = changes.iter().filter(|change| change.cause == Cause::Manifest || change.to == Some(Value::Present));
    if let Some(intent) = &mut intent {
        intent.keys.extend(begun.map(|change| (change.key.clone(), None)));
    }
    let operation = on_existing(around, spec.table, live, Work::Change)?;
    let operation = Operation { mark: intent, checks, actions, ..operation };
    let step = finish(around, format!("set {}", fields.join(", ")), operation)?;
    Ok(apart_from_departures(step, spec.table, live))
}

pub fn write_mark(
    around: Surroundings,
    table: &'static Table,
    id: &str,
    seen_mark: Option<&StoredMark>,
    mark: Option<&Mark>,
) -> Next {
    let is_unconfirmed = |seen: Mark| seen.note(STAGED_NOTE).is_some();
    if mark.is_some() && seen_mark.and_then(|seen| Mark::parse(&seen.text).ok()).is_some_and(is_unconfirmed) {
        return finish(around, "reload the network".into(), begin(around, table, id, seen_mark, Work::Reload)?);
    }
    let operation = Operation { mark: mark.cloned(), ..begin(around, table, id, seen_mark, Work::Mark)? };
    Ok(Step::new(storing(mark), AnyOperation::Section(Box::new(operation))).in_lanes([LANE.to_owned()]))
}

pub fn remove(around: Surroundings, table: &'static Table, live: &LiveObject) -> Next {
    let spec = SectionSpec::undeclared(table, live);
    let subject = spec.subject(live, Some(around));
    let users = table.behaviour.users(&subject, &around)?;
    if !users.is_empty() {
        return Err(Obstacle::Waiting(format!("it is still needed by {}", some_of(&users, 5)), None));
    }
    let mut edit = Edit::at(table.behaviour.path_of(table, &live.id));
    if live.object.staging() != Some(Staging::Deleted) {
        table.behaviour.remove(table, &subject, &around, &mut edit)?;
    }
    let checks = std::mem::take(&mut edit.checks);
    let operation = on_existing(around, table, live, Work::Remove)?;
    let operation = Operation { checks, actions: edit.into_actions(Vec::new()), ..operation };
    Ok(apart_from_departures(finish(around, "delete it".into(), operation)?, table, live))
}

/// The lane of a step that makes Proxmox take a guest out of its jobs and rules.
pub fn departure_lane(vmid: impl Display) -> String {
    format!("the jobs and rules of guest {vmid}")
}

fn apart_from_departures(mut step: Step<AnyOperation>, table: &Table, live: &LiveObject) -> Step<AnyOperation> {
    step.lanes.extend(table.behaviour.listed_guests(live.stored()).into_iter().map(departure_lane));
    step
}

pub fn remove_part(around: Surroundings, table: &'static Table, live: &LiveObject, part: &str) -> Next {
    let spec = SectionSpec::undeclared(table, live);
    let (checks, actions) = edit_of(around, table, &spec.subject(live, Some(around)), &[part])?;
    let operation = on_existing(around, table, live, Work::Change)?;
    finish(around, format!("delete {part}"), Operation { checks, actions, ..operation })
}

/// An operation that does nothing yet.
fn begin(
    around: Surroundings,
    table: &'static Table,
    id: &str,
    seen_mark: Option<&StoredMark>,
    work: Work,
) -> Result<Operation, Obstacle> {
    if around.inventory.is_mapping_writable == Some(false) && !around.desired.is_import_trial {
        let problem =
            Problem::new("its ownership mark belongs in trueup's register, which these credentials cannot write");
        return Err(Obstacle::Held(problem.hint("`trueup doctor` prints the lines that grant the right")));
    }
    Ok(Operation {
        table,
        id: id.to_owned(),
        project: around.desired.project.clone(),
        work,
        seen: None,
        seen_mark: seen_mark.cloned(),
        mark: None,
        checks: Vec::new(),
        actions: Vec::new(),
        own_staged: Vec::new(),
    })
}

fn on_existing(
    around: Surroundings,
    table: &'static Table,
    live: &LiveObject,
    work: Work,
) -> Result<Operation, Obstacle> {
    // A manifest is refused without the permission, but an object that has left has none.
    if let Some(permission) = table.permission.filter(|needed| !around.datacenter().allowed.contains(needed)) {
        let problem = Problem::new(format!("provider `{}` does not allow `{permission}`", around.provider));
        return Err(Obstacle::Held(
            problem.hint("add that to its `allow`, or list this under `release` in trueup.yaml"),
        ));
    }
    let operation = begin(around, table, &live.id, live.stored_mark.as_ref(), work)?;
    let seen = Some(Keys(table.keys).describe(live.stored()));
    Ok(Operation { seen, mark: live.stamp.mark().cloned(), ..operation })
}

fn finish(around: Surroundings, summary: String, mut operation: Operation) -> Next {
    let mut batch = None;
    if operation.table.is_staged {
        operation.own_staged = sdn::own_staged_objects(&around)?;
        if let Some(mark) = &mut operation.mark {
            mark.notes.insert(STAGED_NOTE.into(), "1".into());
        }
        batch = Some(SDN_BATCH.to_owned());
    }
    let step = Step::new(summary, AnyOperation::Section(Box::new(operation)));
    Ok(Step { batch, ..step.in_lanes([LANE.to_owned()]) })
}
