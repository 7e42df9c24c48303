//! The types of plain keys, and how Proxmox spells each.

use super::super::names::{HostName, Identifier, PoolName};
use crate::base::document::{OneOrMany, Problem, flow};
use crate::base::value::Ip;
use crate::manifest::Resolver;
use crate::plan::{HOLD, Hold, Value};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::borrow::Cow;
use std::cell::Cell;

/// Notes on pools, users and groups share `user.cfg` with all rights. If that file ends just under 1 MiB, nobody can
/// log in.
const MAX_ALL_NOTES_BYTES: usize = 256 << 10;

/// The methods' defaults suit a type that Proxmox spells as a manifest does.
pub trait Parameter: DeserializeOwned + Serialize + JsonSchema + 'static {
    /// An empty text unsets the key.
    fn send(&self) -> String {
        plain(&json!(self))
    }

    fn receive(stored: &str) -> Option<Self> {
        serde_json::from_value(json!(stored)).ok()
    }

    fn value(&self) -> Value {
        Value::Text(plain(&json!(self)))
    }

    /// Checks what its schema cannot.
    fn check(&self, _resolver: &mut Resolver, _pointer: &str) {}
}

fn plain(json: &Json) -> String {
    json.as_str().map_or_else(|| flow(json), str::to_owned)
}

impl Parameter for HostName {}
impl Parameter for Identifier {}
impl Parameter for PoolName {}
impl Parameter for Ip {}

impl Parameter for bool {
    fn send(&self) -> String {
        u8::from(*self).to_string()
    }

    fn receive(stored: &str) -> Option<Self> {
        match &*stored.to_ascii_lowercase() {
            "1" | "yes" | "on" | "true" => Some(true),
            "0" | "no" | "off" | "false" => Some(false),
            _ => None,
        }
    }
}

/// A list whose order means nothing.
impl<T: Parameter> Parameter for OneOrMany<T> {
    fn send(&self) -> String {
        let mut items: Vec<String> = self.0.iter().map(Parameter::send).collect();
        items.sort();
        items.dedup();
        items.join(",")
    }

    fn receive(stored: &str) -> Option<Self> {
        let mut items: Vec<&str> = stored.split([',', ';', ' ']).filter(|item| !item.is_empty()).collect();
        // Proxmox gives some lists in another order each time.
        items.sort_unstable();
        items.into_iter().map(T::receive).collect::<Option<_>>().map(Self)
    }

    fn value(&self) -> Value {
        Value::set(self.0.iter().map(|item| plain(&json!(item))))
    }

    fn check(&self, resolver: &mut Resolver, pointer: &str) {
        for (index, item) in self.0.iter().enumerate() {
            item.check(resolver, &format!("{pointer}/{index}"));
        }
    }
}

/// For a key that Proxmox has the other way round, as `disable`.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Enabled(bool);

impl Parameter for Enabled {
    /// An HA rule ignores `disable=0`, so the key is unset instead.
    fn send(&self) -> String {
        if self.0 { String::new() } else { "1".into() }
    }

    fn receive(stored: &str) -> Option<Self> {
        Some(Self(stored == "0"))
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Number<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> JsonSchema for Number<MIN, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("Number{MIN}To{MAX}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": MIN, "maximum": MAX})
    }
}

impl<const MIN: u32, const MAX: u32> Parameter for Number<MIN, MAX> {
    fn receive(stored: &str) -> Option<Self> {
        stored.parse().ok().map(Self)
    }
}

/// Declares types of free text. Proxmox cuts the white space around each, so trueup does too.
macro_rules! free_text {
    ($($(#[$about:meta])* $name:ident, $schema:tt;)+) => {$(
        $(#[$about])*
        #[derive(Clone, Deserialize, Serialize)]
        #[serde(from = "String")]
        pub struct $name(pub String);

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.trim().replace("\r\n", "\n"))
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

free_text! {
    Line, {
        "type": "string", "maxLength": 512, "pattern": r"^\s*[^\r\n]*\s*$",
        "patternErrorMessage": "Proxmox keeps only one line here"
    };

    /// The comment of a firewall's rule, set or group.
    FirewallComment, {
        "type": "string", "maxLength": 512, "pattern": r"^\s*[^\r\n]*\s*$",
        "patternErrorMessage": "Proxmox keeps only one line here"
    };

    /// For mappings, HA rules and the notes of backups, where Proxmox garbles any other character.
    AsciiLine, {
        "type": "string", "maxLength": 512, "pattern": r"^\s*[ -~]*\s*$",
        "patternErrorMessage": "Proxmox keeps only one line of ASCII here"
    };

    /// The comment of a pool, a user or a group.
    Notes, {"type": "string", "maxLength": 2048};
}

fn check_text(text: &str, resolver: &mut Resolver, pointer: &str) {
    if Hold::is_in(text) {
        let problem = Problem::new(format!("`{HOLD}` is for emergencies, and is set by hand in Proxmox"));
        resolver.error(pointer, problem.hint("remove it; `lifecycle.ignore` leaves keys alone for good"));
    }
    if text == "0" {
        resolver.error(pointer, Problem::new("Proxmox treats the text `0` as empty").hint("add a word to it"));
    }
}

impl Parameter for Line {
    fn check(&self, resolver: &mut Resolver, pointer: &str) {
        check_text(&self.0, resolver, pointer);
    }
}

impl Parameter for FirewallComment {
    fn check(&self, resolver: &mut Resolver, pointer: &str) {
        check_text(&self.0, resolver, pointer);
        // Proxmox trims the bytes of each line, and these two are white space in Latin-1.
        if let (Some(0x85 | 0xa0), Some(last)) = (self.0.bytes().last(), self.0.chars().last()) {
            let problem = Problem::new(format!("Proxmox cuts a `{last}` in half at the end of a firewall's comment"));
            resolver.error(pointer, problem.hint("end it with something else, such as a full stop"));
        }
    }
}

impl Parameter for AsciiLine {
    fn check(&self, resolver: &mut Resolver, pointer: &str) {
        check_text(&self.0, resolver, pointer);
        let is_escape = |bytes: &[u8]| bytes[0] == b'%' && bytes[1..].iter().all(u8::is_ascii_hexdigit);
        if self.0.as_bytes().windows(3).any(is_escape) {
            let problem = Problem::new("Proxmox reads `%` and two hexadecimal digits as one character here");
            resolver.error(pointer, problem.hint("put a space after the `%`"));
        }
    }
}

/// The most that the project's [`Notes`] so far can take in `user.cfg`.
#[derive(Default)]
struct NotesBytes(Cell<usize>);

impl Parameter for Notes {
    fn check(&self, resolver: &mut Resolver, pointer: &str) {
        check_text(&self.0, resolver, pointer);
        let NotesBytes(total) = &*resolver.index(NotesBytes::default);
        let before = total.get();
        total.set(before + super::super::file::size_in_user_config(&self.0));
        if before <= MAX_ALL_NOTES_BYTES && total.get() > MAX_ALL_NOTES_BYTES {
            let problem = Problem::new(format!(
                "the descriptions of pools, users and groups pass {} KiB in all, and Proxmox keeps them in one small file",
                MAX_ALL_NOTES_BYTES >> 10
            ));
            resolver.error(pointer, problem.hint("shorten them"));
        }
    }
}
