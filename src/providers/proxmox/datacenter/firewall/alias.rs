//! The cluster's aliases. They are written in the `ProxmoxFirewall`, but each is an object of its own: a security group
//! may need an alias, while the firewall needs that group.

use super::super::super::permission::Permission;
use super::super::super::section::{
    Behaviour, Declaration, Declared, Edit, Form, Found, Import, Key, LiveObject, Names, ONLY, Reader, Section,
    SectionKind, SectionManifest, SectionSpec, Stored, Subject, Surroundings, Table,
};
use super::peer::{FirewallName, network, spell};
use super::{Firewall, KINDS, MANAGED_WITH, guard, kinds, usage};
use crate::base::document::{Problem, Scalar, checked_text};
use crate::base::mark::Stamp;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::{Address, Field, Need, Obstacle, Value};
use async_trait::async_trait;
use ipnet::IpNet;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::sync::Arc;

pub struct Alias;

checked_text! {
    AliasTarget, "firewall-alias", "an address or a network", "write it as in `192.0.2.7` or `192.0.2.0/24`",
    |text| network(text).map(|network| spell(&network));
}

impl Section for Alias {
    const TABLE: &'static Table = &Table {
        kind: kinds::ALIAS,
        noun: "alias",
        path: &["cluster", "firewall", "aliases"],
        id_parameter: "name",
        names: Some(Names { pattern: "", hint: "" }),
        keys: &[&Target],
        permission: Some(Permission::Firewall),
        managed_with: MANAGED_WITH,
        also_reads: &KINDS,
        has_digest: true,
        behaviour: &Alias,
        ..Table::USUAL
    };
}

const ABOUT: &str = "Names for addresses and networks, which rules and IP sets use as `{alias: NAME}`.";

fn form() -> Form {
    Form::of::<BTreeMap<String, AliasTarget>>("aliases", ABOUT)
}

impl Alias {
    /// What a manifest needs that names this alias. That is nothing unless the project declares it.
    pub fn need(resolver: &Resolver, provider: &Arc<str>, name: &str) -> Vec<Need> {
        let firewall = SectionManifest::<Firewall>::declaring(resolver, provider, ONLY);
        let aliases = firewall.and_then(|(_, firewall)| firewall.written.get("aliases")?.as_object());
        if aliases.is_some_and(|aliases| aliases.keys().any(|declared| declared.eq_ignore_ascii_case(name))) {
            return Need::in_place(&Address::of::<SectionKind<Self>>(provider, name)).into();
        }
        Vec::new()
    }
}

pub fn stored_network(stored: &Stored) -> Option<IpNet> {
    network(&stored.row.text("cidr"))
}

pub fn declared_network(declared: &Declared) -> Option<IpNet> {
    network(declared.parameters.get("cidr")?)
}

/// The key of the firewall. It gives no field there, but an alias for each entry.
pub struct Aliases;

impl Key for Aliases {
    fn form(&self) -> Form {
        form()
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(aliases) = declaration.parse::<BTreeMap<String, AliasTarget>>("aliases", written, resolver) else {
            return;
        };
        let mut ids = Vec::new();
        for (name, target) in aliases {
            let pointer = format!("/aliases/{name}");
            let Some(FirewallName(id)) = resolver.check(&pointer, FirewallName::parse(&name)) else { continue };
            if ids.contains(&id) {
                let problem = Problem::new(format!("the alias {id} is declared twice, since Proxmox ignores its case"));
                resolver.error(&pointer, problem.hint("keep one"));
            }
            let field = Field::new(format!("aliases.{name}"), Value::text(&target));
            let declared = Declared {
                values: [(field.key.to_string(), field.value.clone())].into(),
                parameters: [("cidr".to_owned(), target.0)].into(),
                ..Declared::default()
            };
            let address = Address::of::<SectionKind<Alias>>(&declaration.provider, &id);
            let spec = SectionSpec {
                table: Alias::TABLE,
                id: id.clone(),
                manifest_name: id.clone(),
                declared: Arc::new(declared),
            };
            let mut resource = resolver.resource::<SectionKind<Alias>>(address.clone(), spec, vec![field]);
            resource.id.name.clone_from(&id);
            resource.origin = Some(resolver.span(&pointer));
            resolver.declare(resource);
            if id == usage::LOCAL_NETWORK {
                declaration.needs.extend(Need::in_place(&address));
            }
            ids.push(id);
        }
    }

    fn read(&self, _: &str, _: &Subject) -> Option<Value> {
        None
    }

    fn write(&self, _: &[&str], _: &Subject, _: &mut Edit) -> Result<(), Obstacle> {
        Ok(())
    }

    fn describe(&self, _: &Stored) -> Option<Json> {
        None
    }
}

/// The one key of an alias. Its field is its place in the firewall's manifest.
struct Target;

impl Key for Target {
    fn form(&self) -> Form {
        form()
    }

    fn declare(&self, _: &Json, _: &mut Resolver, _: &mut Declaration) {}

    fn read(&self, field: &str, subject: &Subject) -> Option<Value> {
        // Under another spelling of its name it has another field.
        subject.declared.values.get(field)?;
        Some(Value::text(
            stored_network(subject.stored).map_or(subject.stored.row.text("cidr"), |network| spell(&network)),
        ))
    }

    /// Proxmox drops a comment that is not sent again, and spells the name as the request does.
    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        if let Some(name) = subject.stored.row.get("name") {
            edit.path = [Alias::TABLE.collection(), vec![name]].concat();
        }
        edit.set("cidr", subject.declared.parameters.get("cidr").map_or("", String::as_str));
        if let Some(comment) = subject.stored.row.get("comment") {
            edit.set("comment", comment);
        }
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        Some(json!(stored.row.text("cidr")))
    }
}

/// Those that are nobody's, as the firewall's manifest would have them.
pub fn describe_all(around: &Surroundings) -> Option<Json> {
    let free = around.datacenter().objects(kinds::ALIAS).filter(|alias| alias.stamp == Stamp::Unmarked);
    let aliases: BTreeMap<&str, String> =
        free.map(|alias| (alias.id.as_str(), alias.stored().row.text("cidr"))).collect();
    (!aliases.is_empty()).then(|| json!(aliases))
}

#[async_trait]
impl Behaviour for Alias {
    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        Ok(Found::of(&reader.rows(table.path).await?, table.id_parameter).in_lower_case())
    }

    fn review(
        &self,
        subject: &Subject,
        around: &Surroundings,
        fields: &[&str],
        edit: &mut Edit,
    ) -> Result<(), Obstacle> {
        guard::review(Self::TABLE, subject, around, Some(fields), edit)
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        usage::users(around, kinds::ALIAS, subject.id)
    }

    fn remove(&self, table: &Table, subject: &Subject, around: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        edit.delete_object();
        guard::review(table, subject, around, None, edit)
    }

    fn import(&self, _: &LiveObject, _: &Surroundings) -> Import {
        Import::BuiltIn
    }
}
