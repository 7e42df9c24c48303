//! Rewrites what people type into the clean form that a schema asks for, wherever there is only one reading.

use super::scalar::format_problem;
use super::{Data, Diagnostic, Node, Problem, Sources};
use serde_json::Value;

pub struct Tidier<'a> {
    sources: &'a Sources,
    path: Vec<String>,
    /// Each fault, with the path of the value that has it.
    pub faults: Vec<(Vec<String>, Diagnostic)>,
}

fn allows(schema: &Value, name: &str) -> bool {
    match &schema["type"] {
        Value::Array(names) => names.iter().any(|allowed| allowed == name),
        allowed => allowed == name,
    }
}

impl<'a> Tidier<'a> {
    pub fn new(sources: &'a Sources) -> Self {
        Self { sources, path: Vec::new(), faults: Vec::new() }
    }

    pub fn tidy(&mut self, node: &mut Node, schema: &Value) {
        if allows(schema, "array") && !matches!(node.data, Data::List(_) | Data::Null) {
            let item = std::mem::replace(node, Node { span: node.span, data: Data::Null });
            node.data = Data::List(vec![item]);
        }
        match &mut node.data {
            Data::Map(entries) => {
                let of = |key: &str| schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                // Null means unset, except in free-form maps, which may be merged later.
                entries.retain(|entry| {
                    let property = of(&entry.key);
                    !(matches!(entry.node.data, Data::Null) && property.get("type").is_some() && !keeps_null(schema))
                });
                for entry in entries {
                    if matches!(entry.node.data, Data::Null) && keeps_null(schema) {
                        entry.node.data = Data::Map(Vec::new());
                    }
                    self.descend(entry.key.clone(), &mut entry.node, of(&entry.key));
                }
            }
            Data::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.descend(index.to_string(), item, &schema["items"]);
                }
            }
            _ => {
                if let Err(problem) = self.tidy_scalar(node, schema) {
                    self.faults.push((self.path.clone(), Diagnostic::error(node.span, problem)));
                }
            }
        }
    }

    fn descend(&mut self, step: String, node: &mut Node, schema: &Value) {
        self.path.push(step);
        self.tidy(node, schema);
        self.path.pop();
    }

    fn tidy_scalar(&self, node: &mut Node, schema: &Value) -> Result<(), Problem> {
        let format = schema["format"].as_str();
        let wants_text = allows(schema, "string") && (format.is_some() || !allows(schema, "integer"));
        let quote_it = |what: &str| Problem::new(format!("YAML reads this as {what}")).hint("put it in quotes");
        match &node.data {
            Data::Number(number) => {
                let written = self.sources.rest(node.span);
                let written =
                    &written[..written.find(|c: char| c.is_whitespace() || ",]}".contains(c)).unwrap_or(written.len())];
                let respelt =
                    written.starts_with(|c: char| c.is_ascii_digit() || c == '+') && written != number.to_string();
                if respelt && (wants_text || schema.get("type").is_none() && number.is_f64()) {
                    return Err(quote_it("a number, which loses how it is written"));
                }
                if wants_text {
                    node.data = Data::Text(number.to_string());
                }
            }
            Data::Bool(flag) if wants_text && !allows(schema, "boolean") && schema.get("enum").is_none() => {
                if format.is_none() {
                    return Err(quote_it("true or false, not as text"));
                }
                node.data = Data::Text(flag.to_string());
            }
            Data::Text(text) => {
                if let Some(data) = reinterpret(text, schema) {
                    node.data = data;
                }
            }
            _ => {}
        }
        match (format, node.as_str()) {
            (Some(format), Some(text)) => format_problem(format, text).map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }
}

/// Maps in which a key with nothing after it still declares something, such as a node.
fn keeps_null(schema: &Value) -> bool {
    schema["x-bare-keys"] == true
}

fn reinterpret(text: &str, schema: &Value) -> Option<Data> {
    if let Some(choices) = schema["enum"].as_array() {
        let choice = choices.iter().filter_map(Value::as_str).find(|choice| choice.eq_ignore_ascii_case(text.trim()));
        return choice.map(|choice| Data::Text(choice.to_owned()));
    }
    if allows(schema, "boolean") && (!allows(schema, "string") || schema.get("format").is_some()) {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => return Some(Data::Bool(true)),
            "false" | "no" | "off" => return Some(Data::Bool(false)),
            _ => {}
        }
    }
    if (allows(schema, "integer") || allows(schema, "number")) && !allows(schema, "string") {
        return text.trim().parse().ok().map(Data::Number);
    }
    None
}
