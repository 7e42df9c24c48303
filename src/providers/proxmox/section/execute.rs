//! Carries out a step on a section.

use super::super::client::Proxmox;
use super::marks::{MarkWriter, StoredMark};
use super::{Action, Keys, Procedure, Reader, Table, Written};
use crate::base::mark::Mark;
use crate::net::Error;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Create,
    Change,
    Remove,
    /// Only the mark is written.
    Mark,
    /// Nothing is staged, but the reload that was to put its last change into force is not known to have worked.
    Reload,
}

pub struct Operation {
    pub table: &'static Table,
    pub id: String,
    pub(super) project: String,
    pub work: Work,
    /// Its keys as the step was planned from them. If they have changed, nothing is done.
    pub(super) seen: Option<Written>,
    pub(super) seen_mark: Option<StoredMark>,
    /// The mark to write before the actions.
    pub(super) mark: Option<Mark>,
    pub(super) checks: Vec<Box<dyn Procedure>>,
    pub(super) actions: Vec<Action>,
    /// The kinds and ids of the SDN objects whose staged changes an earlier run of trueup has left.
    pub own_staged: Vec<(&'static str, String)>,
}

impl Proxmox {
    pub(in super::super) async fn act_on_section(&self, operation: &Operation) -> Result<(), Error> {
        self.act_with(operation, &mut self.mark_writer(operation)).await
    }

    pub(in super::super) fn mark_writer<'a>(&'a self, operation: &'a Operation) -> MarkWriter<'a> {
        let Operation { table, id, project, .. } = operation;
        MarkWriter { proxmox: self, project, table, id, present: operation.seen_mark.clone() }
    }

    pub(in super::super) async fn act_with(
        &self,
        operation: &Operation,
        marks: &mut MarkWriter<'_>,
    ) -> Result<(), Error> {
        let Operation { table, work, .. } = operation;
        if *work == Work::Reload {
            return Ok(());
        }
        if *work == Work::Mark {
            return marks.write(operation.mark.as_ref()).await;
        }
        for check in &operation.checks {
            check.perform(self).await?;
        }
        let digest = self.check_unchanged(operation).await?;
        // Where this changes nothing, it still shows that the object is the project's.
        let mut mark = operation.mark.clone();
        marks.write(mark.as_ref()).await?;

        for (position, action) in operation.actions.iter().enumerate() {
            match action {
                Action::Call(call) => {
                    let sent = match &digest {
                        Some(digest) if call.takes_digest => call.clone().with("digest", digest).send(self).await,
                        _ => call.send(self).await,
                    };
                    let has_made_nothing = matches!(sent, Err(Error::Rejected(_) | Error::Conflict(_)));
                    if *work == Work::Create && position == 0 && has_made_nothing {
                        // The mark would claim whatever someone else gives this name. If it cannot be taken back now,
                        // the next plan does that.
                        let _ = marks.write_text(operation.seen_mark.clone().map(|stored| stored.text)).await;
                    }
                    sent?;
                }
                Action::Procedure(procedure) => procedure.perform(self).await?,
                Action::Record { field, applied } => {
                    let Some(mark) = &mut mark else { continue };
                    match applied {
                        Some(applied) => mark.keys.insert(field.clone(), Some(*applied)),
                        None => mark.keys.remove(field),
                    };
                    marks.write(Some(mark)).await?;
                }
            }
        }
        // A deletion that is only staged keeps its mark until it has been applied.
        if *work == Work::Remove && !table.is_staged {
            marks.write(None).await?;
        }
        Ok(())
    }

    /// Gives the object's digest, if it has one.
    async fn check_unchanged(&self, operation: &Operation) -> Result<Option<String>, Error> {
        let table = operation.table;
        let mut present = Reader::new(self).object(table, &operation.id).await?;
        if operation.seen.is_none() {
            present.take_if(|object| table.behaviour.is_untouched(object));
        }
        if present.as_ref().map(|object| Keys(table.keys).describe(&object.stored)) != operation.seen {
            return Err(Error::Conflict(format!("the {} changed meanwhile", table.noun)));
        }
        Ok(present.and_then(|object| object.stored.row.get("digest")))
    }

    /// For actions on something that is no section, and has its mark elsewhere.
    pub(in super::super) async fn perform_all(&self, actions: &[Action]) -> Result<(), Error> {
        for action in actions {
            match action {
                Action::Call(call) => call.send(self).await?,
                Action::Procedure(procedure) => procedure.perform(self).await?,
                Action::Record { .. } => {}
            }
        }
        Ok(())
    }
}
