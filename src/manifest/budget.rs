//! What one load may take in all. Limits for each file and group are not enough, since a stranger can add more of both.

use crate::base::document::{Node, Problem};
use std::cell::{Cell, OnceCell};

const MAX_BYTES: usize = 256 << 20;
const MAX_VALUES: usize = 10_000_000;
const MAX_NODES: usize = 100_000;
const MAX_DOCUMENTS: usize = 500_000;
const MAX_TEMPLATE_STEPS: usize = 100_000_000;

/// How much of each limit a load may use.
#[derive(Clone, Copy, Default)]
pub enum Share {
    #[default]
    Whole,
    Tenth,
}

#[derive(Default)]
pub struct Budget {
    share: Share,
    bytes: Cell<usize>,
    values: Cell<usize>,
    nodes: Cell<usize>,
    documents: Cell<usize>,
    template_steps: Cell<usize>,
    overrun: OnceCell<Problem>,
}

/// `what` names the file or group that is charged. After the first overrun, everything fails with that same fault.
impl Budget {
    pub fn new(share: Share) -> Self {
        Self { share, ..Self::default() }
    }

    pub fn check(&self) -> Result<(), Problem> {
        self.overrun.get().cloned().map_or(Ok(()), Err)
    }

    pub fn spend_bytes(&self, bytes: usize, what: &str) -> Result<(), Problem> {
        self.spend(&self.bytes, bytes, MAX_BYTES, what, |most| format!("{} MiB of text", most >> 20))
    }

    pub fn spend_values(&self, values: usize, what: &str) -> Result<(), Problem> {
        self.spend(&self.values, values, MAX_VALUES, what, |most| format!("{most} values"))
    }

    pub fn spend_nodes(&self, nodes: usize, what: &str) -> Result<(), Problem> {
        self.spend(&self.nodes, nodes, MAX_NODES, what, |most| format!("{most} cluster nodes"))
    }

    pub fn spend_template_steps(&self, steps: usize, what: &str) -> Result<(), Problem> {
        self.spend(&self.template_steps, steps, MAX_TEMPLATE_STEPS, what, |most| format!("{most} template steps"))
    }

    /// Aliases and clusters make a document far larger than its file.
    pub fn spend_document(&self, root: &Node, what: &str) -> Result<(), Problem> {
        self.spend(&self.documents, 1, MAX_DOCUMENTS, what, |most| format!("{most} documents"))?;
        self.spend_copy(root, what)
    }

    /// For what a profile, `vars` or an expression adds to a document.
    pub fn spend_copy(&self, node: &Node, what: &str) -> Result<(), Problem> {
        let weight = node.weight();
        self.spend_values(weight.values, what)?;
        self.spend_bytes(weight.bytes, what)
    }

    fn spend(
        &self,
        spent: &Cell<usize>,
        more: usize,
        whole_limit: usize,
        what: &str,
        in_words: impl FnOnce(usize) -> String,
    ) -> Result<(), Problem> {
        let most = match self.share {
            Share::Whole => whole_limit,
            Share::Tenth => whole_limit / 10,
        };
        spent.set(spent.get().saturating_add(more));
        if spent.get() > most {
            self.overrun.get_or_init(|| {
                let limit = in_words(most);
                Problem::new(format!("{what} takes the project past its limit of {limit}")).hint(
                    "split the project, declare fewer nodes, or list the files that are not manifests under \
                         `exclude`",
                )
            });
        }
        self.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::document::{Sources, parse};

    #[test]
    fn what_aliases_add_is_counted_and_the_first_overrun_stays() {
        let text = "a: &a [1, 2, 3]\nb: [*a, *a]\n";
        let (documents, _) = parse(text, Sources::default().add("a.yaml", text.to_owned()));
        let budget = Budget::default();
        budget.spend_values(MAX_VALUES - 14, "first.yaml").unwrap();
        budget.spend_document(&documents[0].root, "a.yaml").unwrap();
        let fault = budget.spend_values(1, "b.yaml").unwrap_err();
        assert_eq!(fault.message, "b.yaml takes the project past its limit of 10000000 values");
        assert_eq!(budget.spend_bytes(1, "c.yaml").unwrap_err().message, fault.message);
    }
}
