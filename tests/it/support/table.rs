//! Runs a table of transitions: each row is a declaration that is reached from the one before.

use super::lab::Lab;

pub struct Row<'a> {
    name: &'a str,
    manifests: String,
    policy: &'a str,
    witness: Box<dyn Fn(&Lab) + 'a>,
}

/// `witness` reads the result back by other means than trueup's.
pub fn row<'a>(name: &'a str, manifests: String, witness: impl Fn(&Lab) + 'a) -> Row<'a> {
    Row { name, manifests, policy: "", witness: Box::new(witness) }
}

impl<'a> Row<'a> {
    pub fn with_policy(self, policy: &'a str) -> Self {
        Self { policy, ..self }
    }
}

pub fn run(lab: &Lab, rows: Vec<Row>) {
    for row in rows {
        eprintln!("transition: {}", row.name);
        lab.declare(&row.manifests);
        lab.policy(row.policy);
        let before = lab.writes();
        lab.plan().exits(1);
        assert_eq!(lab.writes(), before, "planning wrote");
        lab.apply().exits(0);
        (row.witness)(lab);
        lab.apply_without_writes().exits(0).says("Nothing to do");
    }
}
