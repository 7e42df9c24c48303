//! Compares a document with its frozen sample. Keys and items may have been added, and nothing else.

use crate::support::action::read;
use serde_json::{Value, json};
use std::path::Path;

/// Keys that hold prose, or differ from run to run. Only their types are compared.
const FREE: &str = "message hint summary notes text title description reason held source subject revision root patch \
    time noticed since until startedAt endedAt updatedAt lastSuccess seconds count alreadyDeclared host pid age";

/// The place of the first thing in the sample that the document lacks.
fn lack(sample: &Value, document: &Value, is_free: bool) -> Option<String> {
    match (sample, document) {
        (Value::Object(sample), Value::Object(document)) => sample.iter().find_map(|(key, value)| {
            // The version of a format is a number, and that of a release is a text.
            let is_free = FREE.split(' ').any(|free| free == key) || key == "version" && value.is_string();
            let below = document.get(key).map_or(Some(" is gone".into()), |own| lack(value, own, is_free));
            below.map(|below| format!(".{key}{below}"))
        }),
        (Value::Array(sample), Value::Array(document)) => sample.iter().enumerate().find_map(|(index, item)| {
            let is_gone = document.iter().all(|own| lack(item, own, is_free).is_some());
            let how = || document.get(index).and_then(|own| lack(item, own, is_free)).unwrap_or(" is gone".into());
            is_gone.then(|| format!("[{index}]{}", how()))
        }),
        _ if sample == document || is_free && std::mem::discriminant(sample) == std::mem::discriminant(document) => {
            None
        }
        _ => Some(format!(" was {sample} and is {document}")),
    }
}

pub fn path(name: &str) -> String {
    format!("tests/formats/json/v1/{name}.json")
}

/// Also leaves the document in `target/tmp/formats`, where a new format's first sample can be taken from.
#[track_caller]
pub fn still_holds(name: &str, document: &Value) {
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("formats/{name}.json"));
    std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
    std::fs::write(&copy, format!("{document:#}\n")).unwrap();
    if let Some(lack) = lack(&read(path(name)), document, false) {
        panic!("{name}{lack}; see {}", copy.display());
    }
}

#[test]
fn only_additions_and_new_wording_pass() {
    let sample = json!({"version": 1, "items": [{"state": "held", "message": "a"}]});
    let lacks = |document| lack(&sample, &document, false);
    assert_eq!(lacks(json!({"version": 1, "new": 1, "items": [{}, {"state": "held", "message": "b"}]})), None);
    assert_eq!(lacks(json!({"version": 1, "items": [{"state": "held"}]})).unwrap(), ".items[0].message is gone");
    assert!(lacks(json!({"version": 1, "items": [{"state": "kept", "message": "a"}]})).is_some());
    assert!(lacks(json!({"version": 1, "items": [{"state": "held", "message": 1}]})).is_some());
    assert!(lacks(json!({"version": 2, "items": sample["items"]})).is_some());
}
