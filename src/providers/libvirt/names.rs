//! Names, paths and UUIDs as libvirt takes them.

use super::xml::forbidden_character;
use crate::base::document::{Problem, Scalar, checked_text, scalar};
use crate::base::value::{Name, is_word};
use crate::manifest::{Claim, Resolver};
use crate::plan::{Address, Kind};
use sha2::{Digest, Sha256};
use std::fmt;
use uuid::{Builder, Uuid};

/// Leaves room in a file name for what is added to a domain's name.
const MAX_NAME_BYTES: usize = 200;

/// The name of an object on the host. It becomes part of file names there.
#[derive(Clone, Debug)]
pub struct HostedName(String);

impl Scalar for HostedName {
    const FORMAT: &'static str = "libvirt-name";

    fn parse(text: &str) -> Result<Self, Problem> {
        let is_plain = |c: char| c.is_alphanumeric() || " ._+-".contains(c);
        if text.len() <= MAX_NAME_BYTES && text.starts_with(char::is_alphanumeric) && text.chars().all(is_plain) {
            return Ok(Self(text.to_owned()));
        }
        Err(Problem::new(format!("`{text}` cannot be a name in libvirt"))
            .hint("start with a letter or digit, and use at most 200 of those, spaces and `._+-`"))
    }
}

impl fmt::Display for HostedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `spec.name`, or else `metadata.name`.
pub fn hosted_name(written: Option<&HostedName>, name: &Name) -> String {
    written.map_or_else(|| name.to_string(), HostedName::to_string)
}

/// Where the manifest's own object lives. No other manifest may have that place.
pub fn claim_address<K: Kind>(resolver: &mut Resolver, provider: Option<&str>, key: &str) -> Address {
    let provider = resolver.provider::<K>("/provider", provider);
    resolver.check("", HostedName::parse(resolver.name().as_str()));
    let claim = Claim::new(format!("{} {provider}", K::NAME), format!("the name {key}"));
    resolver.claim("/name", claim, "give each its own `name`");
    Address::of::<K>(&provider, key)
}

/// Reports a reference to an object on another host.
pub fn check_same_host(resolver: &mut Resolver, pointer: &str, ours: &Address, theirs: &Address) {
    // Offline, a manifest that names no provider may be on any.
    if ours.provider != theirs.provider && !ours.provider.is_empty() && !theirs.provider.is_empty() {
        let problem = Problem::new(format!(
            "this resource is on provider `{}`, but is needed on provider `{}`",
            theirs.provider, ours.provider
        ));
        resolver.error(
            pointer,
            problem.hint("declare one for each provider; with `spec.name` they can have the same name in libvirt"),
        );
    }
}

/// An absolute path with no `..`, no `.` and no spare slashes.
#[derive(Clone, Debug)]
pub struct AbsolutePath(pub String);

impl Scalar for AbsolutePath {
    const FORMAT: &'static str = "absolute-path";

    fn parse(text: &str) -> Result<Self, Problem> {
        let parts: Vec<&str> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
        if !text.starts_with('/') || parts.contains(&"..") || text.contains('\n') || forbidden_character(text).is_some()
        {
            return Err(Problem::new(format!("`{}` is not a plain absolute path", text.escape_debug()))
                .hint("start at `/`, and use no `..`"));
        }
        Ok(Self(format!("/{}", parts.join("/"))))
    }
}

impl fmt::Display for AbsolutePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

scalar!(HostedName, AbsolutePath);

checked_text! {
    /// A network interface of the host.
    BridgeName, "interface-name", "the name of a bridge", "use at most 15 letters, digits and `._-`",
    |text| (is_word(text) && text.len() <= 15).then(|| text.to_owned());
}

/// The same whenever and wherever it is worked out, so that an interrupted run finds what it began.
pub fn derived_uuid(parts: &[&str]) -> Uuid {
    let hash = Sha256::digest(format!("trueup\0{}", parts.join("\0")));
    Builder::from_custom_bytes(std::array::from_fn(|index| hash[index])).into_uuid()
}

/// libvirt and the usual tools draw random UUIDs, which are of another version.
pub fn is_derived(uuid: Uuid) -> bool {
    uuid.get_version() == Some(uuid::Version::Custom)
}

/// The first eight digits.
pub fn short(uuid: Uuid) -> String {
    hex::encode(&uuid.as_bytes()[..4])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_paths_cannot_climb_out_of_their_folder() {
        for name in ["", "..", "../x", "a/b", "-x", "a\nb"] {
            assert!(HostedName::parse(name).is_err(), "{name}");
        }
        assert!(AbsolutePath::parse("/var/lib/libvirt/../../../etc").is_err());
        assert!(AbsolutePath::parse("images").is_err());
        assert_eq!(AbsolutePath::parse("/var//lib/./libvirt/a/").unwrap().0, "/var/lib/libvirt/a");
    }
}
