//! The schemas that are published for editors.

use super::Registry;
use super::cluster::{self, ClusterSpec};
use super::envelope::{OnlyVars, published_schema};
use super::extends::EXTENDS;
use super::profiles::{self, ProfileSpec};
use super::project::{self, ProjectSpec};
use crate::base::document::{partial_schema, schema_for};
use serde_json::{Value, json};

/// Each schema with its name: one for each kind, and `manifest` for a file of any kinds. They describe values as they
/// are once profiles and expressions have done their work; [`super::for_editors`] adds those.
pub fn schemas(registry: &Registry) -> Vec<(&'static str, Value)> {
    let mut schemas = vec![
        (project::KIND, with_common_keys(published_schema::<ProjectSpec>(project::KIND))),
        (cluster::KIND, with_common_keys(cluster_schema(registry))),
        (profiles::KIND, with_common_keys(published_schema::<ProfileSpec>(profiles::KIND))),
    ];
    schemas.extend(registry.manifests.iter().map(|kind| (kind.name(), with_common_keys(kind.schema()))));
    let by_kind = schemas.iter().map(|(kind, _)| {
        json!({"if": {"required": ["kind"], "properties": {"kind": {"const": kind}}}, "then": {"$ref": format!("{kind}.json")}})
    });
    let any = json!({
        "$schema": schemas[0].1["$schema"],
        "title": "trueup manifest",
        "description": "A trueup manifest of any kind.",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"description": "What the manifest declares.", "enum": registry.kind_names().collect::<Vec<_>>()}},
        "allOf": by_kind.collect::<Vec<_>>()
    });
    schemas.push(("manifest", any));
    schemas
}

/// The keys that every spec takes, and that no kind sees itself.
fn with_common_keys(mut schema: Value) -> Value {
    let keys = &mut schema["properties"]["spec"]["properties"];
    keys[EXTENDS] = json!({
        "description": "Profiles to take keys from. A later profile overrides an earlier one, and the spec's own keys override them all.",
        "type": ["array", "string"],
        "items": {"type": "string"}
    });
    if keys.get("vars").is_none() {
        keys["vars"] = schema_for::<OnlyVars>()["properties"]["vars"].take();
    }
    schema
}

/// Adds what the three layers of spec may hold, which depends on the template's kind.
fn cluster_schema(registry: &Registry) -> Value {
    let mut schema = published_schema::<ClusterSpec>(cluster::KIND);
    let with = |key: &str, inner: Value| json!({"properties": {key: inner}});
    let by_kind = registry.guests().map(|kind| {
        let layer = with("spec", json!({"$ref": format!("#/definitions/{}", kind.name())}));
        let mut group = layer.clone();
        group["properties"]["nodes"] = json!({"additionalProperties": layer});
        json!({
            "if": with("template", with("kind", json!({"const": kind.name()}))),
            "then": {"properties": {"template": layer, "groups": {"items": group}}}
        })
    });
    let spec = &mut schema["properties"]["spec"];
    spec["allOf"] = by_kind.collect();
    spec["properties"]["template"]["properties"]["kind"]["enum"] = registry.guests().map(|kind| kind.name()).collect();
    spec["properties"]["groups"]["items"]["properties"]["nodes"]["additionalProperties"]["type"] =
        json!(["object", "null"]);
    schema["definitions"] = registry
        .guests()
        .map(|kind| (kind.name(), partial_schema(with_common_keys(kind.schema())["properties"]["spec"].take())))
        .collect();
    schema
}
