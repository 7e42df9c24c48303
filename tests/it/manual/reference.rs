//! Makes `docs/reference` from the schemas and the command line's help. With `TRUEUP_WRITE_REFERENCE=1` it writes the pages.

use super::{docs, pages_in};
use crate::support::action::{files, read};
use crate::support::lab::{Project, Run};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::Write;

const NOTICE: &str = "<!-- Generated; see docs/dev/testing.md. -->";

/// A schema and all that it refers to or offers as alternatives.
fn forms<'s>(root: &'s Value, schema: &'s Value) -> Vec<&'s Value> {
    // Any value may be an expression, which the guide to manifests says once.
    if schema["required"] == serde_json::json!(["expr"]) {
        return Vec::new();
    }
    let referred = schema["$ref"].as_str().and_then(|pointer| root.pointer(&pointer[1..]));
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    std::iter::once(schema).chain(referred.into_iter().chain(choices).flat_map(|inner| forms(root, inner))).collect()
}

/// As in `string or list`, or the choices themselves.
fn kind_of_value(forms: &[&Value]) -> String {
    let mut words: Vec<String> = Vec::new();
    for form in forms {
        let choices = form["enum"].as_array().into_iter().flatten().chain(form.get("const"));
        let choices: Vec<_> = choices.filter_map(Value::as_str).map(|choice| format!("`{choice}`")).collect();
        let types = form["type"].as_array().map_or(vec![&form["type"]], |several| several.iter().collect());
        let types = types.into_iter().filter_map(Value::as_str).filter(|name| *name != "null");
        let types = types.map(|name| name.replace("array", "list").replace("object", "map"));
        for word in if choices.is_empty() { types.collect() } else { choices } {
            if !words.contains(&word) {
                words.push(word);
            }
        }
    }
    words.join(", ")
}

/// A row for each key below `path`. `above` are the schemas on the way there, so that one that holds itself ends.
fn rows<'s>(root: &'s Value, schema: &'s Value, path: &str, above: &[&'s Value], found: &mut Vec<(String, String)>) {
    if above.iter().any(|outer| std::ptr::eq(*outer, schema)) {
        return;
    }
    let above = [above, &[schema]].concat();
    for form in forms(root, schema) {
        for (key, inner) in form["properties"].as_object().into_iter().flatten() {
            let (path, inner_forms) = (format!("{path}.{key}"), forms(root, inner));
            let meaning = inner_forms.iter().find_map(|form| form["description"].as_str()).unwrap_or_default();
            let is_required = form["required"].as_array().is_some_and(|keys| keys.iter().any(|name| name == key));
            let meaning = meaning.replace('\n', " ").replace('|', "\\|") + if is_required { " Required." } else { "" };
            if found.iter().all(|(known, _)| *known != path) {
                found.push((path.clone(), format!("{} | {}", kind_of_value(&inner_forms), meaning.trim())));
            }
            rows(root, inner, &path, &above, found);
        }
        let patterned = form["patternProperties"].as_object().into_iter().flat_map(|patterns| patterns.values());
        for inner in patterned.chain(form.get("additionalProperties")) {
            rows(root, inner, &format!("{path}.NAME"), &above, found);
        }
        if let Some(item) = form.get("items") {
            rows(root, item, &format!("{path}[]"), &above, found);
        }
    }
}

fn table(heading: &str, root: &Value, schema: &Value) -> String {
    let mut found = Vec::new();
    rows(root, schema, "", &[], &mut found);
    let mut table = format!("| {heading} | value | meaning |\n|---|---|---|\n");
    for (path, rest) in found {
        writeln!(table, "| `{}` | {rest} |", &path[1..]).unwrap();
    }
    table
}

fn page_of_keys(title: &str, root: &Value) -> String {
    let about = root["description"].as_str().unwrap_or_default();
    let keys = match root["properties"].get("spec") {
        Some(spec) => table("key under `spec`", root, spec),
        None => table("key", root, root),
    };
    let mut page = format!("{NOTICE}\n# {title}\n\n{about}\n\n{keys}");
    // In the host configuration, a provider's keys depend on its type.
    for of_type in root["properties"]["providers"]["additionalProperties"]["allOf"].as_array().into_iter().flatten() {
        let name = of_type["if"]["properties"]["type"]["const"].as_str().unwrap();
        let keys = table("key under `providers.NAME`", root, &of_type["then"]);
        write!(page, "\n## A provider of type {name}\n\n{keys}").unwrap();
    }
    page
}

fn page_of_commands() -> String {
    let project = Project::new();
    let help = |verb: &[&str]| Run::of(project.command(verb).arg("-h").env_clear()).exits(0).stdout;
    let overview = help(&[]);
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let verbs = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let mut page = format!("{NOTICE}\n# Commands\n\n```text\n{overview}```\n");
    for verb in verbs.filter(|verb| *verb != "help") {
        let whole = help(&[verb]);
        // The overview has the global options.
        let (own, _) = whole.split_once("\nGlobal options:").unwrap();
        write!(page, "\n## trueup {verb}\n\n```text\n{own}```\n").unwrap();
    }
    page
}

#[test]
fn the_reference_is_what_the_schemas_and_the_command_line_say() {
    let mut pages = BTreeMap::from([("commands".to_owned(), page_of_commands())]);
    for path in files("schemas") {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        // That one is all the kinds together.
        if name != "manifest" {
            let title = if name == "config" { "The host configuration" } else { &name };
            pages.insert(name.clone(), page_of_keys(title, &read(&path)));
        }
    }
    let index: String = pages.keys().map(|name| format!("- [{name}]({name}.md)\n")).collect();
    pages.insert("README".into(), format!("{NOTICE}\n# Reference\n\n{index}"));
    let folder = docs().join("reference");
    for (name, wanted) in &pages {
        let path = folder.join(format!("{name}.md"));
        if std::env::var_os("TRUEUP_WRITE_REFERENCE").is_some() {
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(&path, wanted).unwrap();
        }
        let is_current = std::fs::read_to_string(&path).is_ok_and(|found| found == *wanted);
        assert!(is_current, "{name}.md is out of date; run this test with TRUEUP_WRITE_REFERENCE=1");
    }
    assert_eq!(pages_in("docs/reference").len(), pages.len(), "a page is left over");
}
