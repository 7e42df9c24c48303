//! The manifest of any kind of section.

use super::super::cluster::await_cluster;
use super::{Declaration, Declared, Keys, Section, SectionKind, Table, Written};
use crate::base::document::Problem;
use crate::base::value::Name;
use crate::manifest::{Claim, Lifecycle, Manifest, Resolver};
use crate::plan::{Address, Need, Resource};
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value as Json, json};
use std::borrow::Cow;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

/// The id of what a cluster has only one of.
pub const ONLY: &str = "cluster";

pub struct SectionSpec {
    pub table: &'static Table,
    pub id: String,
    /// The name under which plans show it.
    pub manifest_name: String,
    pub declared: Arc<Declared>,
}

/// `None` for a resource that is no section.
pub fn section_spec(resource: &Resource) -> Option<&SectionSpec> {
    resource.spec.downcast_ref()
}

#[derive(Deserialize)]
pub struct SectionManifest<S> {
    provider: Option<String>,
    name: Option<String>,
    #[serde(default)]
    lifecycle: Lifecycle,
    #[serde(flatten)]
    pub written: Written,
    #[serde(skip)]
    section: PhantomData<fn() -> S>,
}

impl<S: Section> Serialize for SectionManifest<S> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        let mut all =
            Map::from_iter([("provider".to_owned(), json!(self.provider)), ("name".to_owned(), json!(self.name))]);
        all.extend(Keys(S::TABLE.keys).normalise(&self.written));
        all.insert("lifecycle".into(), json!(self.lifecycle));
        all.serialize(serializer)
    }
}

impl<S: Section> JsonSchema for SectionManifest<S> {
    fn schema_name() -> Cow<'static, str> {
        S::TABLE.kind.into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schema_of(S::TABLE, generator)
    }
}

fn schema_of(table: &Table, generator: &mut SchemaGenerator) -> Schema {
    let text = |about: String| json!({"type": "string", "description": about});
    let mut properties = Map::new();
    let about = "The Proxmox provider in the host configuration. Default: the only one, or the default one.";
    properties.insert("provider".into(), text(about.into()));
    if let Some(names) = &table.names {
        properties
            .insert("name".into(), text(format!("Its name in Proxmox: {}. Default: `metadata.name`.", names.hint)));
    }
    let mut schema = Keys(table.keys).schema(generator);
    if let Some(Json::Object(own)) = schema.get("properties") {
        properties.extend(own.clone());
    }
    let mut lifecycle = generator.subschema_for::<Lifecycle>();
    lifecycle.insert("description".into(), "Adoption, renaming, ignored keys and dependencies.".into());
    properties.insert("lifecycle".into(), lifecycle.into());
    schema.insert("properties".into(), properties.into());
    schema.insert("description".into(), table.about.into());
    schema
}

/// The pattern for a kind's names, compiled once in a load.
struct NamePattern<S>(Option<Regex>, PhantomData<S>);

/// The manifests of one kind, by provider and id.
struct DeclaredIds<S>(HashMap<(Arc<str>, String), Name>, PhantomData<S>);

impl<S: Section> SectionManifest<S> {
    fn name<'a>(&'a self, own: &'a Name) -> &'a str {
        self.name.as_deref().map_or(own.as_str(), str::trim)
    }

    fn id(&self, own: &Name) -> String {
        let table = S::TABLE;
        if table.names.is_some() { table.behaviour.id(self.name(own), &self.written) } else { ONLY.to_owned() }
    }

    fn check_name(&self, resolver: &mut Resolver) {
        let Some(names) = &S::TABLE.names else { return };
        let pattern =
            resolver.index(|| NamePattern::<S>(Regex::new(&format!("^(?:{})$", names.pattern)).ok(), PhantomData));
        let name = self.name(resolver.name());
        if !pattern.0.as_ref().is_some_and(|pattern| pattern.is_match(name)) {
            let problem = Problem::new(format!("Proxmox does not take `{name}` as the name of this {}", S::TABLE.noun));
            let way = if self.name.is_some() { "use" } else { "rename it, or set `name`, with" };
            resolver.error("/name", problem.hint(format!("{way} {}", names.hint)));
        }
    }

    /// The manifest that declares the object with this id, with its name.
    pub fn declaring<'a>(resolver: &Resolver<'a, '_>, provider: &Arc<str>, id: &str) -> Option<(Name, &'a Self)> {
        let index = resolver.index(|| {
            let mut ids = HashMap::new();
            for (name, manifest) in resolver.all::<Self>() {
                if let Ok(provider) = resolver.find_provider::<SectionKind<S>>(manifest.provider.as_deref()) {
                    ids.insert((provider, manifest.id(name)), name.clone());
                }
            }
            DeclaredIds::<S>(ids, PhantomData)
        });
        let name = index.0.get(&(provider.clone(), id.to_owned()))?;
        Some((name.clone(), resolver.get(name)?))
    }

    /// What a manifest needs that names the object with this id. That is nothing unless the project declares it.
    pub fn need(resolver: &mut Resolver, provider: &Arc<str>, pointer: &str, id: &str) -> Vec<Need> {
        let Some((name, _)) = Self::declaring(resolver, provider, id) else { return Vec::new() };
        resolver.refer::<Self>(pointer, &name);
        Need::in_place(&Address::of::<SectionKind<S>>(provider, id)).into()
    }
}

impl<S: Section> Manifest for SectionManifest<S> {
    const KIND: &'static str = S::TABLE.kind;

    fn resolve(&self, resolver: &mut Resolver) {
        let provider = resolver.provider::<SectionKind<S>>("/provider", self.provider.as_deref());
        self.check_name(resolver);
        let id = self.id(resolver.name());
        let Declaration { declared, fields, needs, .. } = declare(S::TABLE, &id, &self.written, &provider, resolver);
        let address = Address::of::<SectionKind<S>>(&provider, &id);
        let spec = SectionSpec {
            table: S::TABLE,
            id,
            manifest_name: resolver.name().to_string(),
            declared: Arc::new(declared),
        };
        let mut resource = resolver.resource::<SectionKind<S>>(address, spec, fields);
        resource.needs = needs;
        resolver.declare(resource);
    }
}

fn declare(table: &Table, id: &str, written: &Written, provider: &Arc<str>, resolver: &mut Resolver) -> Declaration {
    let (what, hint) = match table.names {
        Some(_) => (format!("the {} {id}", table.noun), "give each its own `name`"),
        None => (format!("this provider's {}", table.noun), "keep one manifest for each provider"),
    };
    resolver.claim("/name", Claim::new(&**provider, what), hint);
    if let Some(permission) = table.permission {
        permission.require(resolver, provider, "");
    }
    let mut declaration = Declaration::new(provider.clone(), "");
    declaration.needs = await_cluster(resolver, provider);
    Keys(table.keys).declare(written, resolver, &mut declaration);
    table.behaviour.check(id, written, resolver, &mut declaration);
    declaration
}
