//! How a guest names a file, and waits for it.

use super::super::inventory::Inventory;
use super::super::names::FileId;
use super::{Content, Copy, File, FileManifest};
use crate::base::document::Problem;
use crate::base::value::Name;
use crate::manifest::Resolver;
use crate::plan::{Address, Need, Obstacle, ResourceId, Until};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::sync::Arc;

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
pub enum FileRef {
    Declared {
        #[serde(rename = "ref")]
        name: Name,
    },
    Existing {
        volume: FileId,
    },
}

impl JsonSchema for FileRef {
    fn schema_name() -> Cow<'static, str> {
        "FileRef".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (mut name, mut volume) = (Name::json_schema(generator), FileId::json_schema(generator));
        name.insert("description".into(), "The name of a `ProxmoxFile`.".into());
        volume.insert("description".into(), "A file that is there already, as in `local:iso/debian.iso`.".into());
        json_schema!({
            "type": "object",
            "properties": {"ref": name, "volume": volume},
            "additionalProperties": false,
            "minProperties": 1,
            "maxProperties": 1
        })
    }
}

/// A declared file that a guest uses.
#[derive(Clone)]
pub struct UsedFile {
    resource: ResourceId,
    address: Address,
    hosts: Vec<String>,
}

impl FileRef {
    pub fn resolve(
        &self,
        resolver: &mut Resolver,
        pointer: &str,
        provider: &Arc<str>,
        wanted: Content,
    ) -> Option<(FileId, Option<UsedFile>)> {
        let (id, used) = match self {
            Self::Existing { volume } => (volume.clone(), None),
            Self::Declared { name } => {
                let file = resolver.refer::<FileManifest>(&format!("{pointer}/ref"), name)?;
                let resource = ResourceId { kind: <File as crate::plan::Kind>::NAME, name: name.to_string() };
                // Offline a provider that is not named may be any of them.
                let theirs = resolver.find_provider::<File>(file.provider.as_deref()).unwrap_or_default();
                if theirs != *provider && !theirs.is_empty() && !provider.is_empty() {
                    let problem =
                        Problem::new(format!("{resource} is on provider `{theirs}`, and this guest on `{provider}`"));
                    resolver.error(pointer, problem.hint("declare the file for this provider too"));
                }
                let id = file.id(resolver.project(), name);
                let hosts = file.hosts.iter().map(ToString::to_string).collect();
                let address = Address::of::<File>(provider, &id.0);
                (id, Some(UsedFile { resource, address, hosts }))
            }
        };
        let (_, content, _) = id.parts();
        if content != wanted.to_string() {
            let problem =
                Problem::new(format!("this takes a file of `content: {wanted}`, but that one is `{content}`"));
            resolver.error(pointer, problem.hint("name another file"));
        }
        Some((id, used))
    }
}

impl UsedFile {
    /// Only the copy on this host counts, so that another host's trouble holds nothing back here.
    pub fn check(&self, inventory: &Inventory, host: &str) -> Result<(), Obstacle> {
        let live = inventory.files.get(&*self.address.key).and_then(|seen| seen.as_ref().ok()?.as_ref());
        if live.is_some_and(|live| matches!(live.copies.get(live.place(host)), Some(Copy::Ours(_)))) {
            return Ok(());
        }
        let storage = self.address.key.split(':').next().unwrap_or_default();
        if !self.hosts.is_empty() && !self.hosts.iter().any(|listed| listed == host) && !inventory.is_shared(storage) {
            let problem = Problem::new(format!("{} is not on {host}", self.resource));
            return Err(Obstacle::Conflict(problem.hint(format!("add {host} to its `hosts`"))));
        }
        Err(Obstacle::After(vec![Need { address: self.address.clone(), until: Until::Settled }]))
    }
}
