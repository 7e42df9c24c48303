//! Stages a batch of changes, and applies them with one reload.

use super::super::super::api::Params;
use super::super::super::client::Proxmox;
use super::super::super::section::{Operation, Reader, STAGED_NOTE, Work};
use super::{foreign_changes, kinds, other_changes, tables};
use crate::net::Error;
use reqwest::Method;

/// A zone is there before its vnets, and goes after them. Vnets go first, so that their tags are free.
fn position(operation: &Operation) -> u8 {
    match (operation.table.kind, operation.work) {
        (kinds::VNET, Work::Remove) => 0,
        (kinds::VNET, _) => 2,
        (_, Work::Remove) => 3,
        _ => 1,
    }
}

impl Proxmox {
    /// Gives a result for each operation.
    pub(in super::super::super) async fn stage_and_apply(&self, operations: &[&Operation]) -> Vec<Result<(), Error>> {
        let mut own: Vec<(&str, &str)> = Vec::new();
        for operation in operations {
            own.extend(operation.own_staged.iter().map(|(kind, id)| (*kind, id.as_str())));
        }
        if let Err(error) = self.check_staged(&own).await {
            return vec![Err(error); operations.len()];
        }

        let mut order: Vec<usize> = (0..operations.len()).collect();
        order.sort_by_key(|index| position(operations[*index]));
        let mut results = vec![Ok(()); operations.len()];
        let mut marks: Vec<_> = operations.iter().map(|operation| self.mark_writer(operation)).collect();
        for index in order {
            let operation = operations[index];
            results[index] = self.act_with(operation, &mut marks[index]).await;
            // One that met a conflict has found someone else's change.
            if !matches!(results[index], Err(Error::Conflict(_))) {
                own.push((operation.table.kind, &operation.id));
            }
        }

        // What was staged before a failure is applied too. Left pending, it would hold up everybody else.
        let is_owed = operations.iter().any(|operation| operation.work == Work::Reload);
        let applied = self.apply_staged(&own, is_owed).await;
        for (result, marks) in results.iter_mut().zip(&mut marks).filter(|(result, _)| result.is_ok()) {
            *result = match &applied {
                Ok(()) => marks.remove_note(STAGED_NOTE).await,
                Err(error) => Err(error.clone()),
            };
        }
        results
    }

    /// Says whether anything is staged, and fails if any of that is not among `own`, which are kinds and ids.
    async fn check_staged(&self, own: &[(&str, &str)]) -> Result<bool, Error> {
        let reader = Reader::new(self);
        let mut foreign = other_changes(&reader).await?.0;
        let mut has_own = false;
        for table in tables() {
            for (id, _) in reader.objects(table).await?.iter().filter(|(_, object)| object.pending.is_some()) {
                if own.contains(&(table.kind, id)) {
                    has_own = true;
                } else {
                    foreign.push(format!("{} {id}", table.noun));
                }
            }
        }
        if foreign.is_empty() { Ok(has_own) } else { Err(Error::Conflict(foreign_changes(&foreign).message)) }
    }

    async fn apply_staged(&self, own: &[(&str, &str)], is_owed: bool) -> Result<(), Error> {
        if !self.check_staged(own).await? && !is_owed {
            return Ok(());
        }
        self.api.run(Method::PUT, &["cluster", "sdn"], &Params::new(), ("task", self.timeouts.task)).await
    }
}
