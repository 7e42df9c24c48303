//! Turns the entries under `providers` into clients.

use crate::base::document::{Checker, Diagnostic, Entry, Node, Problem, Sources, did_you_mean, schema_for};
use crate::provider::{AnyProvider, Provider};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

pub trait ProviderConfig: DeserializeOwned + JsonSchema + 'static {
    type Provider: Provider;

    /// Reads credentials and builds a client, without any traffic. A fault names the key that has it.
    fn connect(self, folder: &Path) -> Result<Self::Provider, (&'static str, Problem)>;
}

pub struct NamedProvider {
    pub name: Arc<str>,
    pub is_default: bool,
    pub client: Arc<dyn AnyProvider>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Common<C> {
    /// What kind of server it is.
    #[serde(rename = "type")]
    _type: String,
    /// Whether manifests that name no provider get this one, when there are several of its type.
    #[serde(default)]
    default: bool,
    #[serde(flatten)]
    own: C,
}

/// A [`ProviderConfig`] as the list of providers holds it.
pub trait ProviderType: Sync {
    fn name(&self) -> &'static str;
    fn schema(&self) -> Value;
    fn connect(
        &self,
        entry: &Entry,
        folder: &Path,
        sources: &Sources,
        faults: &mut Vec<Diagnostic>,
    ) -> Option<NamedProvider>;
}

pub struct Configured<C>(PhantomData<fn() -> C>);

impl<C> Configured<C> {
    pub const TYPE: Self = Self(PhantomData);
}

impl<C: ProviderConfig> ProviderType for Configured<C> {
    fn name(&self) -> &'static str {
        C::Provider::TYPE
    }

    fn schema(&self) -> Value {
        let mut schema = schema_for::<Common<C>>();
        if let Some(keywords) = schema.as_object_mut() {
            keywords.retain(|keyword, _| !["$schema", "title"].contains(&keyword.as_str()));
        }
        schema
    }

    fn connect(
        &self,
        entry: &Entry,
        folder: &Path,
        sources: &Sources,
        faults: &mut Vec<Diagnostic>,
    ) -> Option<NamedProvider> {
        let mut node = entry.node.clone();
        let config =
            Checker::<Common<C>>::new().check(&mut node, sources, faults).filter(|checked| checked.whole)?.value;
        match config.own.connect(folder) {
            Ok(client) => Some(NamedProvider {
                name: entry.key.as_str().into(),
                is_default: config.default,
                client: Arc::new(client),
            }),
            Err((key, problem)) => {
                faults.push(Diagnostic::error(node.locate(&format!("/{key}")), problem));
                None
            }
        }
    }
}

fn type_names(types: &[&dyn ProviderType]) -> Vec<&'static str> {
    types.iter().map(|known| known.name()).collect()
}

pub fn connect_all(
    types: &[&dyn ProviderType],
    root: &Node,
    folder: &Path,
    sources: &Sources,
    faults: &mut Vec<Diagnostic>,
) -> Vec<NamedProvider> {
    let mut providers = Vec::new();
    let mut defaults = HashMap::new();
    for entry in root.get("providers").map_or(&[][..], Node::entries) {
        let written = entry.node.get("type").and_then(Node::as_str).unwrap_or_default();
        let Some(known) = types.iter().find(|known| known.name().eq_ignore_ascii_case(written)) else {
            let hint = did_you_mean(written, type_names(types))
                .unwrap_or_else(|| format!("set `type` to one of {}", type_names(types).join(", ")));
            let problem = Problem::new(format!("provider `{}` has no known `type`", entry.key)).hint(hint);
            faults.push(Diagnostic::error(entry.node.locate("/type"), problem));
            continue;
        };
        let Some(provider) = known.connect(entry, folder, sources, faults) else { continue };
        if provider.is_default
            && let Some(first) = defaults.insert(known.name(), entry.key_span)
        {
            let problem = Problem::new(format!("two {} providers are the default", known.name()))
                .hint("keep `default: true` on one");
            faults.push(Diagnostic::error(entry.key_span, problem).first_at(first));
        }
        providers.push(provider);
    }
    providers
}

pub fn schema(types: &[&dyn ProviderType]) -> Value {
    let about = "What kind of server it is.";
    let by_type = types
        .iter()
        .map(|known| json!({"if": {"properties": {"type": {"const": known.name()}}}, "then": known.schema()}));
    json!({
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"description": about, "enum": type_names(types)}},
        "allOf": by_type.collect::<Vec<_>>()
    })
}

/// The provider that a manifest names, or else the only one of its type, or else the default one.
pub fn find<'a>(
    providers: &'a [NamedProvider],
    provider_type: &str,
    named: Option<&str>,
) -> Result<&'a NamedProvider, Problem> {
    let fitting: Vec<_> = providers.iter().filter(|entry| entry.client.provider_type() == provider_type).collect();
    let names = || fitting.iter().map(|entry| &*entry.name);
    let found = match named {
        Some(name) => fitting.iter().find(|entry| *entry.name == *name),
        None => fitting.iter().find(|entry| entry.is_default || fitting.len() == 1),
    };
    found.copied().ok_or_else(|| match named {
        _ if fitting.is_empty() => {
            Problem::new(format!("the host configuration has no provider of type `{provider_type}`"))
                .hint("add one under `providers`")
        }
        Some(name) => Problem::new(format!("the host configuration has no {provider_type} provider named `{name}`"))
            .hint(
                did_you_mean(name, names())
                    .unwrap_or_else(|| format!("it has {}", names().collect::<Vec<_>>().join(", "))),
            ),
        None => Problem::new(format!(
            "there are several {provider_type} providers: {}",
            names().collect::<Vec<_>>().join(", ")
        ))
        .hint("name one with `provider`, or give one `default: true` in the host configuration"),
    })
}
