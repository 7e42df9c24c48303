//! Gives passwords and cloud-init data the values by which the planner compares them.

use super::{Content, Resolver};
use crate::clear_secrets;
use crate::mark::Fingerprint;
use crate::plan::{Basis, Value, WriteOnly};
use crate::secret::Secret;
use crate::secret_key::Keyring;
use std::sync::Arc;

impl Resolver<'_, '_> {
    /// `field` is the key that the value will have, as in `cloudInit.userData`.
    pub fn write_only(&self, field: &str, content: &Content) -> Value {
        let text = content.text.clone();
        // Who can read a mark need not be able to read Git, so a password that is in Git in the clear counts too.
        let basis = if content.sensitive || !clear_secrets::in_cloud_init(text.expose()).is_empty() {
            self.basis_of_secret(field, &text)
        } else {
            Basis::Public(Fingerprint::of(text.expose()))
        };
        let salts = match self.keeper_of_secrets() {
            Some(_) => self.desired.project_names().map(String::from).collect(),
            None => Vec::new(),
        };
        Value::Secret(Arc::new(WriteOnly { text, basis, salts }))
    }

    fn basis_of_secret(&self, field: &str, secret: &Secret) -> Basis {
        let Some(config) = self.keeper_of_secrets() else { return Basis::Unread };
        match self.catalogue.keyring.get_or_init(|| config.read_keyring()) {
            Ok(_) if self.unreadable_secret.get().is_some() => Basis::Unread,
            Ok(Some(keyring)) => self.keyed(keyring, field, secret),
            Ok(None) => Basis::NoKey,
            Err(problem) => {
                self.unreadable_secret.get_or_init(|| problem.clone());
                Basis::Unread
            }
        }
    }

    fn keyed(&self, keyring: &Keyring, field: &str, secret: &Secret) -> Basis {
        let id = self.id();
        let current = keyring.current.fingerprint(self.project(), &id.text(), field, secret);
        let former_ids = self.lifecycle().former_ids(id.kind).map(|former| former.text());
        let ids: Vec<String> = std::iter::once(id.text()).chain(former_ids).collect();
        let mut former = Vec::new();
        for key in std::iter::once(&keyring.current).chain(&keyring.former) {
            for project in self.desired.project_names() {
                former.extend(ids.iter().map(|id| key.fingerprint(project, id, field, secret)));
            }
        }
        former.retain(|fingerprint| *fingerprint != current);
        Basis::Keyed { current, former, lost_keys: keyring.lost.clone() }
    }
}
