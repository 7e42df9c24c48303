//! Domain names.

use crate::base::document::{Problem, Scalar, scalar};
use std::fmt;

/// A name in lower-case ASCII, with no final dot. The root is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Domain(Box<str>);

impl Domain {
    /// A name that a server sent, taken as it is.
    pub fn from_server(name: &str) -> Self {
        Self(name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn absolute(&self) -> String {
        [&self.0, "."].concat()
    }

    /// What stands before the zone's name: empty at the apex, `None` outside the zone.
    pub fn relative_to(&self, zone: &Domain) -> Option<&str> {
        let start = self.0.strip_suffix(zone.as_str())?;
        if start.is_empty() || zone.0.is_empty() { Some(start) } else { start.strip_suffix('.') }
    }

    pub fn is_in(&self, zone: &Domain) -> bool {
        self.relative_to(zone).is_some()
    }

    /// Whether every label is letters, digits and inner hyphens.
    pub fn is_host_name(&self) -> bool {
        self.0.split('.').all(|label| {
            !label.starts_with('-')
                && !label.ends_with('-')
                && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        })
    }
}

impl Scalar for Domain {
    const FORMAT: &'static str = "domain-name";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let invalid = |why: &str| Problem::new(format!("`{text}` is not a domain name")).hint(why);
        let name = text.strip_suffix('.').unwrap_or(text);
        let name = if name.is_ascii() {
            name.to_ascii_lowercase()
        } else {
            idna::domain_to_ascii(name).map_err(|_| invalid("it has no ASCII (punycode) form"))?
        };
        for (index, label) in name.split('.').enumerate() {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "-_/".contains(c);
            if label.is_empty() || label.len() > 63 {
                return Err(invalid("each part between dots has 1 to 63 characters"));
            }
            if !(label.chars().all(allowed) || index == 0 && label == "*") {
                return Err(invalid("use letters, digits, `-` and `_`; `*` stands only as the whole first part"));
            }
        }
        if name.len() > 253 {
            return Err(invalid("a name has at most 253 characters"));
        }
        Ok(Self(name.into()))
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

scalar!(Domain);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_dots_and_international_names_have_one_form() {
        assert_eq!(Domain::parse("*.Bücher.Test.").unwrap().as_str(), "*.xn--bcher-kva.test");
    }

    #[test]
    fn a_zone_holds_whole_labels_only() {
        let zone = Domain::parse("lab.test").unwrap();
        assert_eq!(Domain::parse("a.b.lab.test").unwrap().relative_to(&zone), Some("a.b"));
        assert_eq!(zone.relative_to(&zone), Some(""));
        assert_eq!(Domain::parse("mylab.test").unwrap().relative_to(&zone), None);
    }
}
