//! Keeps a change to the firewall from shutting trueup or the cluster's own traffic out.
//!
//! A plan judges the state that the manifests lead to. A step then judges its own change against the firewall as it is
//! at that moment, since two changes that are each harmless need not be so in every order.

use super::super::super::client::Proxmox;
use super::super::super::permission::Permission;
use super::super::super::section::{Edit, Procedure, Reader, Section, Stored, Subject, Surroundings, Table};
use super::ip_set::{self, Entry};
use super::lockout::{self, HostFirewall};
use super::network::{Network, read_network};
use super::rule::Rule;
use super::rules::{declared_rules, stored_rules};
use super::usage::{HostRules, read_host_rules};
use super::{Alias, Firewall, IpSet, SecurityGroup, alias, kinds, own_guest};
use crate::base::document::Problem;
use crate::net::Error;
use crate::plan::Obstacle;
use async_trait::async_trait;
use ipnet::IpNet;

const TABLES: [&Table; 4] = [Firewall::TABLE, Alias::TABLE, IpSet::TABLE, SecurityGroup::TABLE];

/// One object's share of the [`HostFirewall`].
#[derive(Clone)]
enum Part {
    Cluster { is_enabled: bool, accepts_in: bool, blocks_out: bool, rules: Vec<Rule> },
    Group(Vec<Rule>),
    Set(Vec<Entry>),
    Alias(Option<IpNet>),
}

impl Part {
    /// As it is once these fields are as declared. One that is not declared is then undone.
    fn of(kind: &str, subject: &Subject, fields: &[&str]) -> Self {
        let Subject { declared, stored, .. } = subject;
        let rules = || {
            if fields.contains(&"rules") {
                declared_rules(declared).unwrap_or_default().to_vec()
            } else {
                stored_rules(stored)
            }
        };
        let option = |field: &str, parameter: &str| {
            if fields.contains(&field) { declared.parameters.get(field).cloned() } else { stored.row.get(parameter) }
        };
        match kind {
            kinds::SECURITY_GROUP => Self::Group(rules()),
            kinds::IP_SET => Self::Set(ip_set::entries_after(subject, fields)),
            kinds::ALIAS if fields.is_empty() => Self::Alias(alias::stored_network(stored)),
            kinds::ALIAS => Self::Alias(alias::declared_network(declared)),
            _ => Self::Cluster {
                is_enabled: option("enabled", "enable").is_some_and(|flag| flag != "0"),
                accepts_in: option("policyIn", "policy_in").is_some_and(|policy| policy == "ACCEPT"),
                blocks_out: option("policyOut", "policy_out").is_some_and(|policy| policy != "ACCEPT"),
                rules: rules(),
            },
        }
    }

    /// As it is now. For an empty `stored`, that is the same as not being there.
    fn stored(kind: &str, id: &str, stored: &Stored) -> Self {
        let subject =
            Subject { id, declared: &Default::default(), stored, is_new: false, mark: None, surroundings: None };
        Self::of(kind, &subject, &[])
    }

    fn put_into(self, id: &str, firewall: &mut HostFirewall) {
        let id = id.to_owned();
        match self {
            Self::Cluster { is_enabled, accepts_in, blocks_out, rules } => {
                *firewall = HostFirewall { is_enabled, accepts_in, blocks_out, rules, ..std::mem::take(firewall) };
            }
            Self::Group(rules) => drop(firewall.groups.insert(id, rules)),
            Self::Set(entries) => drop(firewall.sets.insert(id, entries)),
            Self::Alias(Some(network)) => drop(firewall.aliases.insert(id, network)),
            Self::Alias(None) => drop(firewall.aliases.remove(&id)),
        }
    }
}

fn as_seen(around: &Surroundings) -> Result<HostFirewall, Obstacle> {
    let host_rules = around.datacenter().extra::<HostRules>(kinds::FIREWALL).cloned().unwrap_or_default();
    let mut firewall = HostFirewall { host_rules, ..HostFirewall::default() };
    for table in TABLES {
        for live in around.all_of(table)? {
            Part::stored(table.kind, &live.id, live.stored()).put_into(&live.id, &mut firewall);
        }
    }
    Ok(firewall)
}

fn as_declared(around: &Surroundings, mut firewall: HostFirewall) -> HostFirewall {
    let nothing = Stored::default();
    for spec in around.all_declared().filter(|spec| super::KINDS.contains(&spec.table.kind)) {
        let live = around.datacenter().object(spec.table.kind, &spec.id);
        let (stored, mark) = (live.map_or(&nothing, |live| live.stored()), live.and_then(|live| live.stamp.mark()));
        let subject = Subject {
            id: &spec.id,
            declared: &spec.declared,
            stored,
            is_new: false,
            mark,
            surroundings: Some(*around),
        };
        let marked = mark.into_iter().flat_map(|mark| mark.keys.keys());
        let fields: Vec<&str> = spec.declared.values.keys().chain(marked).map(String::as_str).collect();
        Part::of(spec.table.kind, &subject, &fields).put_into(&spec.id, &mut firewall);
    }
    firewall
}

/// Judges a change to these fields, or with `None` the object's deletion, and has its step judge it again.
pub fn review(
    table: &Table,
    subject: &Subject,
    around: &Surroundings,
    fields: Option<&[&str]>,
    edit: &mut Edit,
) -> Result<(), Obstacle> {
    if fields == Some(&["description"]) {
        return Ok(());
    }
    let part = match fields {
        Some(fields) => Part::of(table.kind, subject, fields),
        None => Part::stored(table.kind, subject.id, &Stored::default()),
    };
    let before = as_seen(around)?;
    let mut after = as_declared(around, before.clone());
    part.clone().put_into(subject.id, &mut after);
    own_guest::check(around, None, &before, &after).map_err(Obstacle::Conflict)?;
    if !before.uses(table.kind, subject.id) && !after.uses(table.kind, subject.id) {
        return Ok(());
    }
    let network = around.datacenter().extra::<Network>(kinds::FIREWALL);
    let Some(network) = network.filter(|_| around.datacenter().allowed.contains(&Permission::Firewall)) else {
        let problem = Problem::new(format!(
            "the hosts' firewall uses this {}, so it decides who can reach the hosts",
            table.noun
        ));
        let hint = format!("add `firewall` to `allow` of provider `{}` in the host configuration", around.provider);
        return Err(Obstacle::Conflict(problem.hint(hint)));
    };
    lockout::check(&before, &after, network).map_err(Obstacle::Conflict)?;
    edit.checks.push(Box::new(StaysReachable { id: subject.id.to_owned(), part }));
    Ok(())
}

/// Judges what a guest's manifest says of its firewall, before and after the cluster's has changed.
pub fn review_guest(around: &Surroundings, vmid: &str) -> Result<(), Obstacle> {
    let before = as_seen(around)?;
    for after in [before.clone(), as_declared(around, before.clone())] {
        own_guest::check(around, Some(vmid), &before, &after).map_err(Obstacle::Conflict)?;
    }
    Ok(())
}

struct StaysReachable {
    id: String,
    part: Part,
}

#[async_trait]
impl Procedure for StaysReachable {
    async fn perform(&self, proxmox: &Proxmox) -> Result<(), Error> {
        let reader = Reader::new(proxmox);
        let mut before = HostFirewall { host_rules: read_host_rules(&reader).await?, ..HostFirewall::default() };
        for table in TABLES {
            for (id, object) in reader.objects(table).await? {
                Part::stored(table.kind, &id, &object.stored).put_into(&id, &mut before);
            }
        }
        let mut after = before.clone();
        self.part.clone().put_into(&self.id, &mut after);
        lockout::check(&before, &after, &read_network(&reader).await?).map_err(|problem| {
            Error::Rejected(format!(
                "as the firewall stands now, {}; first allow the new access, in a commit of its own",
                problem.message
            ))
        })
    }
}
