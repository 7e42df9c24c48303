//! What every manifest has around its spec, and what a kind of manifest must offer.

use super::normal_form::{drop_unset, withhold_private_keys};
use super::profiles::blame;
use super::{API_VERSION, Lifecycle, Resolver};
use crate::base::document::{Checker, Diagnostic, Node, Sources, schema_for};
use crate::base::value::Name;
use crate::plan::ResourceId;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::any::Any;
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;

/// The spec of one kind of manifest, as it is written. It has a `lifecycle` key, which is handled for it.
pub trait Manifest: DeserializeOwned + Serialize + JsonSchema + Any + Send + Sync {
    const KIND: &'static str;
    /// Whether a `Cluster` can be made of it.
    const GUEST: bool = false;
    /// Whether it is a guest that its server knows by a number, which trueup chooses where the manifest has none.
    const HAS_ID: bool = false;
    /// The keys that give a guest its host name, the strongest first.
    const HOSTNAME_KEYS: &'static [&'static str] = &["hostname"];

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

#[derive(Deserialize, JsonSchema)]
pub struct OnlyVars {
    /// Values for templates and expressions. They override those of the project.
    #[serde(rename = "vars")]
    _vars: Option<serde_json::Map<String, Value>>,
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
    fn has_id(&self) -> bool;
    fn hostname_keys(&self) -> &'static [&'static str];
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

    fn has_id(&self) -> bool {
        M::HAS_ID
    }

    fn hostname_keys(&self) -> &'static [&'static str] {
        M::HOSTNAME_KEYS
    }

    fn schema(&self) -> Value {
        published_schema::<M>(M::KIND)
    }

    fn parse(&self, documents: Vec<Node>, sources: &Sources, diagnostics: &mut Vec<Diagnostic>) -> Vec<Parsed> {
        if documents.is_empty() {
            return Vec::new();
        }
        let checker = Checker::<Envelope<M>>::new();
        let vars_checker = LazyCell::new(Checker::<OnlyVars>::new);
        let parse = |mut node: Node| {
            let earlier = diagnostics.len();
            // Only a guest has them among its keys. For any other kind they are checked apart, and kept for its templates.
            let vars = if M::GUEST { None } else { node.take(&["spec", "vars"]) };
            let checked = checker.check(&mut node, sources, diagnostics);
            if let Some(vars) = vars {
                let mut holder = Node::empty_map(vars.span);
                holder.set(&["vars"], vars);
                vars_checker.check(&mut holder, sources, diagnostics);
                if let Some(vars) = holder.take(&["vars"]) {
                    node.set(&["spec", "vars"], vars);
                }
            }
            blame(&mut diagnostics[earlier..], &node);
            let checked = checked?;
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
