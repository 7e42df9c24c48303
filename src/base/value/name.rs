//! The names of projects and resources.

use super::Domain;
use crate::base::document::{Problem, Scalar, scalar};
use std::fmt;

/// Most names end up in DNS, so they share its form: lower case, ASCII, no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub Domain);

impl Name {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl Scalar for Name {
    const FORMAT: &'static str = "name";

    fn parse(text: &str) -> Result<Self, Problem> {
        Domain::parse(text).ok().filter(|name| !name.as_str().starts_with('*')).map(Self).ok_or_else(|| {
            Problem::new(format!("`{text}` is not a valid name"))
                .hint("use letters, digits, `-`, `_` and dots, with 1 to 63 characters between dots")
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(Name);
