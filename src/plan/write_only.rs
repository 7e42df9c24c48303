//! Values that no server gives back, such as passwords and cloud-init data. Only the mark tells what was applied.

use super::{Field, Resource, Value};
use crate::base::document::Problem;
use crate::base::mark::{Fingerprint, KeyId, Mark};
use crate::base::secret::Secret;
use crate::base::secret_key::HOW_TO_GET_ONE;
use std::hash::{Hash, Hasher};

#[derive(Debug)]
pub struct WriteOnly {
    pub text: Secret,
    pub basis: Basis,
    /// The project's names, which salted the slow fingerprints of the first release. A mark may still hold one of
    /// those. It is empty for a pull request, which must not be able to test a guess.
    pub salts: Vec<String>,
}

/// What a write-only value is compared by.
#[derive(Debug)]
pub enum Basis {
    /// It holds no secret, so it has an ordinary fingerprint.
    Public(Fingerprint),
    Keyed {
        current: Fingerprint,
        /// Under former keys, and under former names of the project and the resource.
        former: Vec<Fingerprint>,
        lost_keys: Vec<KeyId>,
    },
    /// It is a secret, and the host configuration has no key.
    NoKey,
    /// It is a secret that was not read, as in a pull request.
    Unread,
    /// It was not read either, but the pull request writes it otherwise than the enforced revision does.
    Rewritten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Likeness {
    Same,
    Different,
    /// It was applied under this key, which the host configuration does not know.
    OtherKey(KeyId),
    NotCompared,
}

impl WriteOnly {
    /// What a mark gets. A secret that was not read, or has no key, is never written.
    pub fn fingerprint(&self) -> Fingerprint {
        match self.basis {
            Basis::Public(fingerprint) | Basis::Keyed { current: fingerprint, .. } => fingerprint,
            Basis::NoKey | Basis::Unread | Basis::Rewritten => Fingerprint::of(""),
        }
    }

    pub fn differs_from(&self, applied: Fingerprint) -> bool {
        self.compare(applied) == Likeness::Different
    }

    fn compare(&self, applied: Fingerprint) -> Likeness {
        let is_same = match (&self.basis, applied.key()) {
            (Basis::NoKey | Basis::Unread, _) => return Likeness::NotCompared,
            (Basis::Rewritten, _) => false,
            (Basis::Public(own), None) => *own == applied || self.has_slow_fingerprint(applied),
            (Basis::Public(_), Some(_)) => false,
            (Basis::Keyed { .. }, None) => {
                Fingerprint::of(self.text.expose()) == applied || self.has_slow_fingerprint(applied)
            }
            (Basis::Keyed { current, former, lost_keys }, Some(key)) => {
                let mut known = std::iter::once(current).chain(former);
                if known.clone().any(|own| own.key() == Some(key)) {
                    known.any(|own| *own == applied)
                } else if lost_keys.contains(&key) {
                    true
                } else {
                    return Likeness::OtherKey(key);
                }
            }
        };
        if is_same { Likeness::Same } else { Likeness::Different }
    }

    fn has_slow_fingerprint(&self, applied: Fingerprint) -> bool {
        self.salts.iter().any(|project| self.text.slow_fingerprint(project) == applied)
    }
}

impl PartialEq for WriteOnly {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Eq for WriteOnly {}

impl Hash for WriteOnly {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint().hash(state);
    }
}

impl Field {
    /// Whether it can be compared and written only with the right `secretKey`.
    pub fn needs_key(&self) -> bool {
        matches!(&self.value, Value::Secret(value) if matches!(value.basis, Basis::Keyed { .. } | Basis::NoKey))
    }
}

impl Resource {
    /// Why its secrets may be neither compared nor written. `mark` is `None` for an object that is new or adopted.
    pub(super) fn key_problem(&self, mark: Option<&Mark>) -> Option<Problem> {
        let mut secrets = self.fields.iter().filter(|field| field.needs_key());
        secrets.find_map(|field| {
            let Value::Secret(value) = &field.value else { return None };
            if mark.is_some_and(|mark| !mark.creating) && !self.manages(field) {
                return None;
            }
            let outcome = format!("`{}` is neither compared nor written", field.key);
            let Basis::Keyed { current, .. } = value.basis else {
                let problem = Problem::new(format!("{outcome}, since the host configuration has no `secretKey`"));
                return Some(problem.hint(HOW_TO_GET_ONE));
            };
            let applied = (*mark?.keys.get(&*field.key)?)?;
            // A fingerprint without a key can always be compared, and that may take long.
            applied.key()?;
            let Likeness::OtherKey(other) = value.compare(applied) else { return None };
            let own = current.key()?;
            let problem = Problem::new(format!(
                "{outcome}, since it was applied with the `secretKey` {other}, and this host has the key {own}"
            ));
            Some(problem.hint(format!(
                "use that key; to replace it, list it under `formerSecretKeys`, or {other} under `lostSecretKeys` if \
                 nobody has it"
            )))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_basis_is_compared_with_each_kind_of_fingerprint() {
        use Likeness::*;
        let [now, before, lost, other] = ["now", "before", "lost", "other"].map(KeyId::of);
        let text = Secret::new("text");
        let plain = Fingerprint::of("text");
        let wrong = Fingerprint::of("wrong");
        let slow = text.slow_fingerprint("lab");
        let value = |basis| WriteOnly { text: text.clone(), basis, salts: vec!["new".into(), "lab".into()] };
        let public = value(Basis::Public(plain));
        let keyed =
            value(Basis::Keyed { current: plain.keyed(now), former: vec![plain.keyed(before)], lost_keys: vec![lost] });
        let proposed = WriteOnly { salts: Vec::new(), ..value(Basis::Public(plain)) };
        for (row, (declared, applied, expected)) in [
            (&public, plain, Same),
            (&public, slow, Same),
            (&public, wrong, Different),
            (&public, plain.keyed(other), Different),
            (&proposed, slow, Different),
            (&keyed, plain.keyed(now), Same),
            (&keyed, wrong.keyed(now), Different),
            (&keyed, plain.keyed(before), Same),
            (&keyed, wrong.keyed(before), Different),
            (&keyed, wrong.keyed(lost), Same),
            (&keyed, plain.keyed(other), OtherKey(other)),
            (&keyed, slow, Same),
            (&keyed, plain, Same),
            (&keyed, wrong, Different),
            (&value(Basis::NoKey), slow, NotCompared),
            (&value(Basis::Unread), wrong.keyed(now), NotCompared),
            (&value(Basis::Rewritten), plain.keyed(now), Different),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(declared.compare(applied), expected, "row {row}");
        }
    }
}
