//! `ProxmoxFirewall`: the cluster's options, rules and aliases. Its rules are those of every host.

use super::super::super::api::Params;
use super::super::super::permission::Permission;
use super::super::super::section::{
    Behaviour, Call, Declaration, Edit, Found, Import, Keys, LiveObject, ONLY, Object, Reader, Section,
    SectionManifest, Setting, Stored, Subject, Surroundings, Table, Written,
};
use super::alias::{self, Aliases};
use super::lockout::MANAGEMENT;
use super::rule::Owner;
use super::rules::{self, Rules, place_options};
use super::{IpSet, KINDS, MANAGED_WITH, Verdict, guard, kinds, network, usage};
use crate::base::document::Problem;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::Obstacle;
use crate::provider::import::Draft;
use async_trait::async_trait;

pub struct Firewall;

impl Section for Firewall {
    const TABLE: &'static Table = &Table {
        kind: kinds::FIREWALL,
        noun: "firewall",
        about: "The firewall of a Proxmox cluster. Its rules guard the hosts, and no guest's rules count until it is enabled.",
        file: "firewall",
        path: &["cluster", "firewall"],
        keys: &[
            &Setting::<bool>::new("enabled", "enable", "Whether the firewall filters anything. Default: false.")
                .unset_means("0"),
            &Setting::<Verdict>::new(
                "policyIn",
                "policy_in",
                "For traffic to a host that no rule matches. Default: drop.",
            ),
            &Setting::<Verdict>::new("policyOut", "policy_out", "For traffic from a host. Default: accept."),
            &Setting::<Verdict>::new("policyForward", "policy_forward", "For traffic through a host. Default: accept."),
            &Setting::<bool>::new("ebtables", "ebtables", "Filter guests' MAC addresses too. Default: true.")
                .unset_means("1"),
            &Aliases,
            &Rules(Owner::Cluster),
        ],
        permission: Some(Permission::Firewall),
        managed_with: MANAGED_WITH,
        also_reads: &KINDS,
        behaviour: &Firewall,
        ..Table::USUAL
    };
}

/// `path` is that of the cluster's firewall, or of a guest's.
pub async fn read_firewall(reader: &Reader<'_>, path: &[&str]) -> Result<Stored, Error> {
    let row = reader.get(&[path, &["options"]].concat(), Params::new()).await?;
    let rules = reader.rows(&[path, &["rules"]].concat()).await?;
    Ok(Stored { row, lists: [(rules::LIST, rules)].into() })
}

#[async_trait]
impl Behaviour for Firewall {
    fn check(&self, _: &str, _: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        if declaration.declared.text("policyForward") == Some("reject") {
            resolver.error("/policyForward", Problem::new("forwarded traffic cannot be rejected").hint("use `drop`"));
        }
        // That set lets its members in without any rule that names it.
        let management = SectionManifest::<IpSet>::need(resolver, &declaration.provider, "", MANAGEMENT);
        declaration.needs.extend(management);
    }

    fn path_of(&self, table: &Table, _: &str) -> Vec<String> {
        table.collection()
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        let firewall = Object { stored: read_firewall(reader, table.path).await?, ..Object::default() };
        let mut found = Found { objects: [(ONLY.to_owned(), firewall)].into(), ..Found::default() };
        found.extras.put(usage::read_host_rules(reader).await?);
        if let Some(own_end) = network::read_own_end(reader.proxmox).await {
            found.extras.put(own_end);
        }
        // Without the permission, nothing that reaches the hosts is ever changed.
        if reader.proxmox.allowed.contains(&Permission::Firewall) {
            found.extras.put(network::read_network(reader).await?);
        }
        Ok(found)
    }

    fn review(
        &self,
        subject: &Subject,
        around: &Surroundings,
        fields: &[&str],
        edit: &mut Edit,
    ) -> Result<(), Obstacle> {
        guard::review(Self::TABLE, subject, around, Some(fields), edit)?;
        place_options(edit, subject.stored);
        Ok(())
    }

    fn calls(&self, _: &Table, _: &Subject, _: &Edit) -> Vec<Call> {
        Vec::new()
    }

    /// Every cluster has a firewall, so only what the project has set is undone.
    fn remove(&self, table: &Table, subject: &Subject, around: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        let fields: Vec<&str> = subject.mark.iter().flat_map(|mark| mark.keys.keys()).map(String::as_str).collect();
        Keys(table.keys).write(&fields, subject, edit)?;
        self.review(subject, around, &fields, edit)
    }

    fn is_free_to_take(&self, subject: &Subject) -> bool {
        let (keys, nothing) = (Keys(Self::TABLE.keys), Stored::default());
        subject.declared.values.iter().all(|(field, declared)| {
            let read = |stored| keys.of_field(field)?.read(field, &Subject { stored, ..*subject });
            let present = read(subject.stored);
            present == read(&nothing) || present.as_ref() == Some(declared)
        })
    }

    fn is_untouched(&self, firewall: &Object) -> bool {
        Keys(Self::TABLE.keys).describe(&firewall.stored).is_empty()
    }

    fn import(&self, live: &LiveObject, around: &Surroundings) -> Import {
        if self.is_untouched(&live.object) && alias::describe_all(around).is_none() {
            Import::BuiltIn
        } else {
            Import::Wanted
        }
    }

    fn complete_draft(&self, _: &LiveObject, around: &Surroundings, draft: &mut Draft) {
        if let Some(aliases) = alias::describe_all(around) {
            draft.set("aliases", aliases);
        }
    }
}
