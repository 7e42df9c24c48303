//! The ways in which a manifest stands for a secret.

use crate::base::document::{Node, Problem, checked_text};
use crate::base::value::is_word;
use serde_json::Value;

checked_text! {
    /// Upper and lower case give different secrets.
    GeneratedName, "generated-name", "the name of a generated secret", "use letters, digits, `-`, `_` and dots",
    |text| is_word(text).then(|| text.to_owned());
}

#[derive(Clone, Copy)]
pub enum SecretForm<'a> {
    /// One of the host configuration's.
    Named(&'a str),
    Encrypted(&'a str),
    /// Derived from `secretKey` and this name.
    Generated(&'a str),
}

impl<'a> SecretForm<'a> {
    fn new(key: &str, text: &'a str) -> Option<Self> {
        match key {
            "secret" => Some(Self::Named(text)),
            "age" => Some(Self::Encrypted(text)),
            "generated" => Some(Self::Generated(text)),
            _ => None,
        }
    }

    pub fn of_json(value: &'a Value) -> Option<Self> {
        let (key, text) = value.as_object().filter(|map| map.len() == 1)?.iter().next()?;
        Self::new(key, text.as_str()?)
    }

    pub fn of_node(node: &'a Node) -> Option<Self> {
        let [only] = node.entries() else { return None };
        Self::new(&only.key, only.node.as_str()?)
    }
}

pub fn no_key_to_generate() -> Problem {
    Problem::new("the host configuration has no `secretKey`, from which generated secrets are derived")
        .hint(crate::base::secret_key::HOW_TO_GET_ONE)
}
