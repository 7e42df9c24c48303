//! Reads registers by their documented format, with none of trueup's code.

use super::dns::DnsApi;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

const PREFIX: &str = "trueup-register:v1:";
pub const METADATA_PREFIX: &str = "X-TRUEUP-REGISTER-";

/// For a line of [`super::lab::Lab::writes`].
pub fn is_write(write: &str) -> bool {
    write.contains(PREFIX) || write.contains(METADATA_PREFIX)
}

/// The register that stands somewhere in a text.
pub fn within(text: &str) -> Option<Value> {
    unpack(PREFIX, text)
}

/// What stands after this prefix, somewhere in a text.
pub fn unpack(prefix: &str, text: &str) -> Option<Value> {
    let (_, rest) = text.split_once(prefix)?;
    let encoded = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next()?;
    let json = miniz_oxide::inflate::decompress_to_vec_zlib(&URL_SAFE_NO_PAD.decode(encoded).unwrap()).unwrap();
    Some(serde_json::from_slice(&json).unwrap())
}

/// `state` is the simulator's. Only for a register that fits one entry of its mapping.
pub fn on_proxmox(state: &Value) -> Option<Value> {
    within(&state["usbMappings"].to_string())
}

/// The later of a zone's two slots.
pub fn in_zone(api: &DnsApi, zone: &str) -> Option<Value> {
    let metadata = api.call("GET", &format!("/zones/{zone}./metadata"), &Value::Null);
    let slots = metadata.as_array().unwrap().iter().filter_map(|entry| within(&entry["metadata"].to_string()));
    slots.max_by_key(|register| register["serial"].as_u64())
}
