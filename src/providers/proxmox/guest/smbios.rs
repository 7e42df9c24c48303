//! `smbios1`: what a VM's firmware says of its machine. With `base64=1`, all its texts but the UUID are encoded.

use super::super::properties::{Properties, is_true};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub const KEY: &str = "smbios1";
const UUID: &str = "uuid";
const IS_ENCODED: &str = "base64";
/// The properties that an import does not declare. A copy of the manifest must not share the UUID.
pub const NOT_IMPORTED: [&str; 2] = [UUID, IS_ENCODED];

pub fn read(stored: &Properties, name: &str) -> Option<String> {
    let text = stored.get(name)?;
    if name == UUID {
        return Some(text.to_ascii_lowercase());
    }
    let decoded = stored.get(IS_ENCODED).filter(|flag| is_true(flag)).and_then(|_| STANDARD.decode(text).ok());
    Some(decoded.map_or_else(|| text.to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Encodes the other texts too, if they were not.
pub fn write(stored: &mut Properties, name: &str, value: Option<String>) {
    if name == UUID {
        return stored.set(name, value);
    }
    let others = stored.names().filter(|other| *other != name && !NOT_IMPORTED.contains(other));
    let mut texts: Vec<_> = others.filter_map(|other| Some((other.to_owned(), read(stored, other)?))).collect();
    texts.extend(value.map(|text| (name.to_owned(), text)));
    stored.set(name, None);
    stored.set(IS_ENCODED, (!texts.is_empty()).then(|| "1".into()));
    for (name, text) in texts {
        stored.set(&name, Some(STANDARD.encode(text)));
    }
}

/// The whole value, as far as this one under `options` is about it. That says nothing of a UUID unless it has one.
pub fn as_declared(stored: &str, declared: Option<&str>) -> Option<String> {
    let mut stored = Properties::parse(KEY, stored);
    if Properties::parse(KEY, declared.unwrap_or_default()).get(UUID).is_none() {
        stored.set(UUID, None);
    }
    (!stored.is_empty()).then(|| stored.to_string())
}

/// A new whole value, with the stored UUID unless it has its own.
pub fn with_uuid(new: Option<&str>, stored: Option<&str>) -> Option<String> {
    let mut new = Properties::parse(KEY, new.unwrap_or_default());
    if new.get(UUID).is_none() {
        new.set(UUID, Properties::parse(KEY, stored.unwrap_or_default()).get(UUID).map(str::to_owned));
    }
    (!new.is_empty()).then(|| new.to_string())
}

/// Whether Proxmox has room for these texts beside a UUID.
pub fn has_room_for(texts: &[(&str, &String)]) -> bool {
    const MAX_CHARACTERS: usize = 512;
    let mut stored = Properties::parse(KEY, "uuid=00000000-0000-0000-0000-000000000000");
    for (name, text) in texts {
        write(&mut stored, name, Some((*text).clone()));
    }
    stored.to_string().len() <= MAX_CHARACTERS
}
