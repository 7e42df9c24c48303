//! The edits to a file that may make it declare what was found, the smallest first.

use super::HandEdit;
use super::yaml::{File, Written};
use crate::base::document::Node;
use crate::manifest::{CLUSTER_LABEL, GROUP_LABEL, GuestLayout, Loaded};
use crate::plan::{Listing, Resource, Value};

fn path<'a>(steps: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    steps.into_iter().map(String::from).collect()
}

fn is_named(node: Option<&Node>, name: &str) -> bool {
    node.and_then(Node::as_str).is_some_and(|written| written.trim_end_matches('.').eq_ignore_ascii_case(name))
}

fn find_manifest(file: &File, kind: &str, name: &str) -> Option<usize> {
    file.documents().position(|root| is_named(root.get("kind"), kind) && is_named(root.find("/metadata/name"), name))
}

pub fn candidates(
    layout: &GuestLayout,
    loaded: &Loaded,
    resource: &Resource,
    text: &str,
    edit: &HandEdit,
) -> Vec<String> {
    let file = File::parse(text);
    let spellings = spellings(loaded, resource, edit);
    let in_spec = path(["spec"].into_iter().chain(edit.key.split('.')));
    let found = match find_manifest(&file, resource.owner.kind, &resource.owner.name) {
        Some(document) if resource.id == resource.owner => {
            let mut all = set_or_remove(&file, document, &in_spec, &spellings);
            if spellings.is_empty() && file.has(document, &path(["spec", "extends"])) {
                // What a profile sets is unset with a null.
                all.extend(file.set(document, &in_spec, &Written::Verbatim("null".into())));
            }
            Some(all)
        }
        Some(document) => in_list_item(loaded, resource, (&file, document), edit, &spellings)
            .or_else(|| file.has(document, &in_spec).then(|| set_or_remove(&file, document, &in_spec, &spellings))),
        None => in_node(layout, loaded, resource, &file, edit, &spellings),
    };
    found.unwrap_or_default()
}

/// Whether the resource's own manifest has an expression for the field, or for a map around it.
pub fn replaces_expression(resource: &Resource, text: &str, edit: &HandEdit) -> bool {
    let file = File::parse(text);
    let manifest = find_manifest(&file, resource.id.kind, &resource.id.name);
    let mut node = manifest.and_then(|document| file.documents().nth(document)?.get("spec"));
    edit.key.split('.').any(|step| {
        node = node.and_then(|map| map.get(step));
        node.is_some_and(|value| value.get("expr").is_some())
    })
}

/// For an object that was added by hand where `container` lays claim to everything.
pub fn additions(container: &Resource, text: &str, listing: &Listing) -> Vec<String> {
    let file = File::parse(text);
    let with = |scalar: fn(String) -> Written| {
        let keys = listing.keys.iter().filter_map(|(key, value)| match value {
            Value::Text(text) => Some((*key, scalar(text.clone()))),
            Value::Set(items) => Some((*key, Written::List(items.clone()))),
            _ => None,
        });
        let document = find_manifest(&file, container.id.kind, &container.id.name)?;
        file.push(document, &path(["spec", listing.list]), &keys.collect::<Vec<_>>())
    };
    [Written::Scalar, Written::Quoted].into_iter().filter_map(with).collect()
}

/// Empty when the field is no longer set.
fn spellings(loaded: &Loaded, resource: &Resource, edit: &HandEdit) -> Vec<Written> {
    let is_map = |item: &str| item.starts_with('{');
    match &edit.found {
        // A list of maps whose order counts has one of them on each line.
        Some(Value::Text(text)) if text.ends_with("}\n") && text.lines().all(is_map) => {
            vec![Written::Items { items: text.lines().map(String::from).collect(), is_ordered: true }]
        }
        Some(Value::Text(text)) if text.is_empty() => vec![Written::Scalar(String::new()), Written::List(Vec::new())],
        Some(Value::Set(items)) if items.iter().any(|item| is_map(item)) => {
            vec![Written::Items { items: items.clone(), is_ordered: false }, Written::List(items.clone())]
        }
        // The entries of a map.
        Some(Value::Set(items)) if items.iter().all(|item| item.ends_with('}')) => {
            vec![Written::List(items.clone()), Written::Verbatim(format!("{{{}}}", items.join(", ")))]
        }
        Some(Value::Text(text)) => {
            // `8GiB` stays without a space if it was written so.
            let span = resource.fields.iter().find(|field| field.key == edit.key).and_then(|field| field.span);
            let written = span.map(|span| loaded.sources.rest(span).trim_start_matches(['"', '\'']));
            let is_tight = written.is_some_and(|old| {
                old.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(char::is_alphabetic)
            });
            let is_amount = text.split_once(' ').is_some_and(|(number, _)| number.parse::<f64>().is_ok());
            let tight = (is_tight && is_amount).then(|| Written::Scalar(text.replacen(' ', "", 1)));
            let items: Vec<_> = text.split(", ").map(String::from).collect();
            let mut all = vec![Written::Scalar(text.clone()), Written::Quoted(text.clone())];
            // A list's span is that of its key.
            let was_list = written.is_some_and(|old| old.starts_with(edit.key.rsplit('.').next().unwrap_or_default()));
            let position = if was_list || items.len() > 1 { 0 } else { all.len() };
            all.splice(position..position, [Written::List(items.clone()), Written::Sequence(items)]);
            tight.into_iter().chain(all).collect()
        }
        Some(Value::Set(items)) => vec![Written::List(items.clone())],
        Some(Value::Present) => vec![Written::Scalar("true".into())],
        Some(Value::Absent | Value::Secret(_)) | None => Vec::new(),
    }
}

fn set_or_remove(file: &File, document: usize, path: &[String], spellings: &[Written]) -> Vec<String> {
    if spellings.is_empty() {
        return file.remove(document, path).into_iter().collect();
    }
    spellings.iter().filter_map(|value| file.set(document, path, value)).collect()
}

/// An object that its owner lists, such as a record. One value may stand under the key's singular.
fn in_list_item(
    loaded: &Loaded,
    resource: &Resource,
    (file, document): (&File, usize),
    edit: &HandEdit,
    spellings: &[Written],
) -> Option<Vec<String>> {
    let (item, node) = file.item_at(document, loaded.sources.rest(resource.origin?).len())?;
    let below = |key: &str| [item.clone(), path(key.split('.'))].concat();
    let singular = edit.key.strip_suffix('s').filter(|singular| node.get(singular).is_some());
    match (singular, spellings) {
        (_, []) => {
            Some([&item, &below(&edit.key)].into_iter().filter_map(|path| file.remove(document, path)).collect())
        }
        (Some(singular), [Written::List(items)]) if items.len() == 1 => Some(set_or_remove(
            file,
            document,
            &below(singular),
            &[Written::Scalar(items[0].clone()), Written::Quoted(items[0].clone())],
        )),
        (Some(singular), _) => {
            let renamed = File::parse(&file.rename(document, &below(singular), &edit.key)?);
            Some(set_or_remove(&renamed, document, &below(&edit.key), spellings))
        }
        (None, _) => Some(set_or_remove(file, document, &below(&edit.key), spellings)),
    }
}

/// An edit to one node becomes that node's override, wherever the value came from.
fn in_node(
    layout: &GuestLayout,
    loaded: &Loaded,
    resource: &Resource,
    file: &File,
    edit: &HandEdit,
    spellings: &[Written],
) -> Option<Vec<String>> {
    let name = resource.id.name.as_str();
    let manifest =
        loaded.rendered().find(|json| json["kind"] == resource.id.kind && json["metadata"]["name"] == name)?;
    let label = |label: &str| manifest["metadata"]["labels"][label].as_str();
    let document = find_manifest(file, "Cluster", label(CLUSTER_LABEL)?)?;
    let (groups, group_name) = (file.documents().nth(document)?.find("/spec/groups")?.items(), label(GROUP_LABEL)?);
    let group = groups.iter().position(|group| is_named(group.get("name"), group_name))?;
    let mut written = groups[group].get("nodes").into_iter().flat_map(Node::entries).map(|entry| entry.key.as_str());
    let node = path([
        "spec",
        "groups",
        &group.to_string(),
        "nodes",
        written.find(|key| key.eq_ignore_ascii_case(name)).unwrap_or(name),
    ]);

    let in_spec = [node.clone(), path(["spec"].into_iter().chain(edit.key.split('.')))].concat();
    let node_keys = layout.node_keys().into_iter().filter(|(_, field)| edit.key.split('.').eq(field.iter().copied()));
    let direct = node_keys.map(|(key, _)| [node.clone(), path([key])].concat());
    let mut places: Vec<_> = direct.collect();
    places.insert(if file.has(document, &in_spec) { 0 } else { places.len() }, in_spec.clone());
    let mut all: Vec<_> = places.iter().flat_map(|place| set_or_remove(file, document, place, spellings)).collect();
    if spellings.is_empty() {
        // What the template or the group sets is unset with a null.
        all.extend(file.set(document, &in_spec, &Written::Verbatim("null".into())));
    }
    Some(all)
}
