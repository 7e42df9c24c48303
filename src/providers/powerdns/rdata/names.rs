//! The names of records, and the names that they point to.

use crate::base::document::{Problem, Scalar};
use crate::base::value::Domain;

/// A record's own name: relative, unless it ends in a dot or in the zone's name.
pub fn owner(name: &str, zone: &Domain) -> Result<Domain, Problem> {
    let name = name.trim();
    if name == "@" || name.is_empty() {
        return Ok(zone.clone());
    }
    match Domain::parse(name)? {
        full if full.is_in(zone) => Ok(full),
        full if name.ends_with('.') => Err(Problem::new(format!("`{name}` lies outside the zone {zone}"))
            .hint(format!("without the final dot it means `{full}.{zone}`"))),
        relative => Domain::parse(&format!("{relative}.{zone}")),
    }
}

/// A name that a record points to, with its final dot.
pub fn target(name: &str, zone: &Domain, is_host: bool) -> Result<String, Problem> {
    let name = name.trim();
    if name == "." {
        return Ok(name.to_owned());
    }
    if name.trim_end_matches('.').parse::<std::net::IpAddr>().is_ok() {
        return Err(Problem::new(format!("`{name}` is an address, but a name must stand here"))
            .hint("give the address an A or AAAA record, and name that"));
    }
    let full = if name.ends_with('.') { Domain::parse(name)? } else { owner(name, zone)? };
    if !name.ends_with('.') && name.contains('.') && !Domain::parse(name)?.is_in(zone) {
        return Err(Problem::new(format!("`{name}` could mean `{name}.` or `{full}.`"))
            .hint("write the one you mean, with its final dot"));
    }
    if is_host && !full.is_host_name() {
        return Err(
            Problem::new(format!("`{full}` is not a host name")).hint("use letters, digits, dots and inner hyphens")
        );
    }
    Ok(full.absolute())
}

/// An email address, or a name that stands for one, as a record spells it.
pub fn mailbox(contact: &str, zone: &Domain) -> Result<String, Problem> {
    let contact = contact.trim();
    let invalid =
        || Problem::new(format!("`{contact}` is not an email address")).hint("write it as in `hostmaster@example.com`");
    let (user, domain) = match contact.split_once('@') {
        Some((user, domain)) if contact != "@" => (user.to_owned(), Domain::parse(domain)?.absolute()),
        // In a name, the user ends at the first dot that is not escaped.
        _ => match contact.match_indices('.').map(|(at, _)| at).find(|at| !contact[..*at].ends_with('\\')) {
            Some(dot) if contact[..dot].contains(['\\', '+']) => {
                let domain = &contact[dot + 1..];
                if matches!(domain, "" | ".") {
                    return Err(invalid());
                }
                (contact[..dot].replace("\\.", "."), target(domain, zone, false)?)
            }
            _ => return target(contact, zone, false),
        },
    };
    if user.is_empty() || !user.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c)) {
        return Err(invalid());
    }
    Ok(format!("{}.{domain}", user.to_ascii_lowercase().replace('.', "\\.")))
}
