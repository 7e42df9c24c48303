//! Values on one line, as a manifest could have them.

use super::flag;
use serde_json::Value;

/// YAML in flow style, without the keys that are null. Text is quoted only where it could be read as something else.
pub fn flow(value: &Value) -> String {
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(map) => {
            let set = map.iter().filter(|(_, value)| !value.is_null());
            let pairs = set.map(|(key, value)| format!("{}: {}", flow(&key.as_str().into()), flow(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn is_plain(text: &str) -> bool {
    let is_number = text.parse::<f64>().is_ok() || ["0x", "0o", "0b"].iter().any(|base| text.starts_with(base));
    text.starts_with(|c: char| c.is_alphanumeric() || c == '/')
        && text.chars().all(|c| c.is_alphanumeric() || " ._/@+-:".contains(c))
        && !text.contains(": ")
        && !text.ends_with([' ', ':'])
        && !is_number
        && flag(text).is_none()
        && !text.eq_ignore_ascii_case("null")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::fuzz;
    use serde_json::json;

    #[test]
    fn fuzzed_text_reads_back_from_one_line() {
        fuzz::property(2000, |rng| {
            let text = fuzz::string_of(rng, "a|1|0x|e|.|:| |,|#|-|/|{|\"|'|\n|é|null|true", 5);
            let value = json!({"key": [text], "port": 22});
            let line = flow(&value);
            assert!(!line.contains('\n'));
            assert_eq!(serde_yaml::from_str::<Value>(&line).unwrap(), value, "{line}");
        });
    }
}
