//! What every manifest has around its spec, and what a kind of manifest must offer.

use super::normal_form::{drop_unset, withhold_private_keys};
use super::{API_VERSION, Lifecycle, Resolver};
use crate::base::document::{Checker, Diagnostic, Node, Sources, schema_for};
use crate::base::value::Name;
use crate::plan::ResourceId;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;

/// The spec of one kind of manifest, as it is written. It has a `lifecycle` key, which is handled for it.
pub trait Manifest: DeserializeOwned + Serialize + JsonSchema + Any + Send + Sync {
    const KIND: &'static str;
    /// Whether a `Cluster` can be made of it.
    const GUEST: bool = false;

    /// Checks what the schema cannot, and declares the objects that should exist.
    fn resolve(&self, resolver: &mut Resolver);
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Envelope<S> {
    /// The version of the manifest format.
    #[serde(rename = "apiVersion")]
    _api_version: String,
    /// What the manifest declares.
    #[serde(rename = "kind")]
    _kind: String,
    /// The resource's name and labels.
    pub metadata: Metadata,
    pub spec: S,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    /// Unique within its kind. References use it, and it is the name on the server unless `spec.name` differs.
    pub name: Name,
    /// Free-form labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// The schema of a whole manifest, as editors take it.
pub fn published_schema<S: JsonSchema>(kind: &str) -> Value {
    let mut schema = schema_for::<Envelope<S>>();
    schema["title"] = kind.into();
    schema["description"] = schema["properties"]["spec"]["description"].clone();
    schema["properties"]["apiVersion"]["const"] = API_VERSION.into();
    schema["properties"]["kind"]["const"] = kind.into();
    if schema["properties"]["spec"].get("required").is_none() {
        schema["required"] = json!(["apiVersion", "kind", "metadata"]);
    }
    schema
}

/// A manifest that passed its schema, if need be without its faulty parts.
pub struct Parsed {
    pub id: ResourceId,
    pub metadata: Metadata,
    pub lifecycle: Lifecycle,
    pub spec: Box<dyn AnySpec>,
    pub node: Node,
    pub whole: bool,
}

impl Parsed {
    /// The manifest in its normal form.
    pub fn to_json(&self) -> Value {
        let mut spec = self.spec.to_json(self.node.get("spec"));
        if !self.lifecycle.depends_on.is_empty() {
            spec["lifecycle"]["dependsOn"] = json!(self.lifecycle.depends_on);
        }
        let mut json =
            json!({"apiVersion": API_VERSION, "kind": self.id.kind, "metadata": self.metadata, "spec": spec});
        withhold_private_keys(&mut json);
        json
    }
}

pub trait AnySpec: Any + Send + Sync {
    fn resolve(&self, resolver: &mut Resolver);
    /// `written` is the spec as it was parsed.
    fn to_json(&self, written: Option<&Node>) -> Value;
}

impl<M: Manifest> AnySpec for M {
    fn resolve(&self, resolver: &mut Resolver) {
        Manifest::resolve(self, resolver);
    }

    fn to_json(&self, written: Option<&Node>) -> Value {
        let mut json = json!(self);
        drop_unset(&mut json, written);
        json
    }
}

/// A [`Manifest`] as the list of kinds holds it.
pub trait AnyManifest: Sync {
    fn name(&self) -> &'static str;
    fn is_guest(&self) -> bool;
    fn schema(&self) -> Value;
    fn parse(&self, documents: Vec<Node>, sources: &Sources, diagnostics: &mut Vec<Diagnostic>) -> Vec<Parsed>;
}

pub struct Written<M>(PhantomData<fn() -> M>);

impl<M> Written<M> {
    pub const KIND: Self = Self(PhantomData);
}

impl<M: Manifest> AnyManifest for Written<M> {
    fn name(&self) -> &'static str {
        M::KIND
    }

    fn is_guest(&self) -> bool {
        M::GUEST
    }

    fn schema(&self) -> Value {
        published_schema::<M>(M::KIND)
    }

    fn parse(&self, documents: Vec<Node>, sources: &Sources, diagnostics: &mut Vec<Diagnostic>) -> Vec<Parsed> {
        if documents.is_empty() {
            return Vec::new();
        }
        let checker = Checker::<Envelope<M>>::new();
        let parse = |mut node: Node| {
            let checked = checker.check(&mut node, sources, diagnostics)?;
            let Envelope { metadata, spec, .. } = checked.value;
            let lifecycle = node.find("/spec/lifecycle").and_then(|node| serde_json::from_value(node.to_json()).ok());
            let id = ResourceId { kind: M::KIND, name: metadata.name.to_string() };
            Some(Parsed {
                id,
                metadata,
                lifecycle: lifecycle.unwrap_or_default(),
                spec: Box::new(spec),
                node,
                whole: checked.whole,
            })
        };
        documents.into_iter().filter_map(parse).collect()
    }
}
