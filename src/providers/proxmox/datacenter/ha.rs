//! `ProxmoxHaRule`: where HA may place guests. Proxmox 9 has rules for that. Version 8 has groups, which can say only
//! which hosts guests prefer, and which are read here as if they were rules.

use super::super::api::Params;
use super::super::guest::GuestType;
use super::super::names::is_identifier;
use super::super::section::{
    AsciiLine, Behaviour, Call, Declaration, Edit, Enabled, Found, Names, Parameter, Reader, Row, Section, Setting,
    Stored, Subject, Surroundings, Table, Written, description, usual_call,
};
use super::guest_list::GuestList;
use crate::base::document::{OneOrMany, Problem, checked_text, choices};
use crate::base::words::count;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::Obstacle;
use async_trait::async_trait;
use reqwest::Method;
use std::collections::{BTreeMap, BTreeSet};

const GROUPS: [&str; 3] = ["cluster", "ha", "groups"];
const RESOURCES: [&str; 3] = ["cluster", "ha", "resources"];

pub struct HaRule;

choices! {
    Affinity { Together = "together", Apart = "apart" }
}

impl Parameter for Affinity {
    fn send(&self) -> String {
        if *self == Self::Together { "positive" } else { "negative" }.to_owned()
    }

    fn receive(stored: &str) -> Option<Self> {
        [Self::Together, Self::Apart].into_iter().find(|affinity| affinity.send() == stored)
    }
}

checked_text! {
    PreferredHost, "preferred-host", "a host with an optional priority", "write it as in `pve1` or `pve1:2`",
    |text| {
        let (host, priority) = text.split_once(':').unwrap_or((text, "0"));
        let priority: u32 = priority.trim().parse().ok().filter(|_| is_identifier(host))?;
        let host = host.to_ascii_lowercase();
        Some(if priority == 0 { host } else { format!("{host}:{priority}") })
    };
}

impl Parameter for PreferredHost {}

const GUESTS: GuestList = GuestList {
    name: "guests",
    parameter: "resources",
    about: "The guests that it is for. Each needs `ha: true`.",
    is_required: true,
};

impl Section for HaRule {
    const TABLE: &'static Table = &Table {
        kind: "ProxmoxHaRule",
        noun: "HA rule",
        about: "Where Proxmox's HA manager may place guests. On Proxmox 8 it is an HA group.",
        file: "ha",
        path: &["cluster", "ha", "rules"],
        id_parameter: "rule",
        names: Some(Names {
            pattern: "[A-Za-z][A-Za-z0-9_-]+",
            hint: "two or more letters, digits, `-` and `_`, beginning with a letter",
        }),
        keys: &[
            &GUESTS,
            &Setting::<Affinity>::new(
                "affinity",
                "affinity",
                "Keep them on one host, or each on its own. Proxmox 9 only.",
            ),
            &Setting::<OneOrMany<PreferredHost>>::new(
                "hosts",
                "nodes",
                "Instead of `affinity`: the hosts that they prefer. `pve1:2` gives a priority, and the highest wins.",
            ),
            &Setting::<bool>::new("strict", "strict", "With `hosts`: stop them rather than use another.")
                .unset_means("0"),
            &Setting::<Enabled>::new("enabled", "disable", "Whether the rule is in force. Default: true.")
                .unset_means("0"),
            &description::<AsciiLine>("comment"),
        ],
        managed_with: &[("/", "Sys.Console")],
        has_digest: true,
        behaviour: &HaRule,
        ..Table::USUAL
    };
}

/// Among the list's extras on Proxmox 8.
struct OnlyGroups;

fn has_only_groups(subject: &Subject) -> bool {
    subject.surroundings.is_some_and(|around| around.datacenter().extra::<OnlyGroups>(HaRule::TABLE.kind).is_some())
}

fn rule_type(subject: &Subject) -> &'static str {
    if subject.declared.has("affinity") { "resource-affinity" } else { "node-affinity" }
}

/// HA's id for a guest, as in `vm:201`.
fn resource_id(around: &Surroundings, vmid: u32) -> String {
    let vmid = vmid.to_string();
    let is_container = match around.inventory.guest(&vmid) {
        Some(guest) => guest.guest_type == GuestType::Container,
        None => around.desired.spec::<super::super::Container>(around.provider, &vmid).is_some(),
    };
    format!("{}:{vmid}", if is_container { "ct" } else { "vm" })
}

fn refuse(message: impl Into<String>, hint: &str) -> Result<(), Obstacle> {
    Err(Obstacle::Conflict(Problem::new(message).hint(hint)))
}

fn check_members(subject: &Subject, around: &Surroundings, members: &BTreeSet<u32>) -> Result<(), Obstacle> {
    let fewest = if subject.declared.has("affinity") { 2 } else { 1 };
    if members.len() < fewest {
        let problem = Problem::new(format!("`guests` names {}, which is too few", count(members.len(), "guest")));
        return Err(Obstacle::Held(problem.hint("add guests, or remove the rule")));
    }
    let hosts = around.inventory.hosts.len();
    // A cluster that the project is still forming has more hosts by the time that the rule is made.
    if subject.declared.text("affinity") == Some("apart") && members.len() > hosts && !around.is_cluster_forming() {
        let message = format!("{} guests cannot be kept apart on {}", members.len(), count(hosts, "host"));
        return refuse(message, "name fewer guests");
    }
    for guest in GUESTS.chosen(subject.declared).filter(|guest| guest.declared.is_none()) {
        if around.inventory.guest(&guest.vmid.to_string()).is_none_or(|live| live.ha_state.is_none()) {
            return refuse(format!("HA does not manage a guest {}", guest.vmid), "add it to HA in Proxmox first");
        }
    }
    Ok(())
}

fn check_for_version_8(subject: &Subject) -> Result<(), Obstacle> {
    if subject.declared.has("affinity") {
        let hint = "upgrade to Proxmox 9, or give each guest a rule of its own with `hosts`";
        return refuse("Proxmox 8 cannot keep guests together or apart", hint);
    }
    if subject.declared.text("enabled") == Some("false") {
        return refuse("Proxmox 8 cannot turn an HA group off", "remove the rule instead");
    }
    Ok(())
}

/// Proxmox refuses rules that contradict each other, so one must often change before the other can.
fn check_other_rules(subject: &Subject, around: &Surroundings, members: &BTreeSet<u32>) -> Result<(), Obstacle> {
    for other in around.all_of(HaRule::TABLE)?.filter(|other| other.id != subject.id) {
        let Some(vmid) = GUESTS.listed(other.stored()).intersection(members).next().copied() else { continue };
        let waiting = Obstacle::Waiting(format!("guest {vmid} is still in the HA rule {}", other.id), None);
        let declared = around.declared(HaRule::TABLE.kind, &other.id);
        if declared.is_none() && around.desired.owns(&other.stamp) {
            return Err(waiting);
        }
        // A guest fits only one rule with `hosts`.
        let row = &other.stored().row;
        if !subject.declared.has("hosts") || row.get("nodes").is_none() || row.flag("disable") {
            continue;
        }
        let its_guests: Option<BTreeSet<u32>> =
            declared.map(|spec| GUESTS.chosen(&spec.declared).map(|guest| guest.vmid).collect());
        return match its_guests.filter(|guests| !guests.contains(&vmid)) {
            None => refuse(
                format!("guest {vmid} has its hosts from the HA rule {} already", other.id),
                "keep it in one of the two",
            ),
            Some(guests) if guests.is_disjoint(&GUESTS.listed(subject.stored)) => Err(waiting),
            Some(_) => refuse(
                format!("it swaps guests with the HA rule {}, so neither can change first", other.id),
                "swap their `hosts` instead, or move the guests in two commits",
            ),
        };
    }
    Ok(())
}

fn leave_group(around: &Surroundings, vmid: u32) -> Call {
    Call::new(Method::PUT, RESOURCES).below(resource_id(around, vmid)).with("delete", "group")
}

/// Says the same edit in the terms of a group. Each guest names its group itself.
fn as_group(subject: &Subject, around: &Surroundings, edit: &mut Edit) {
    edit.path = [&GROUPS[..], &[subject.id]].concat().into_iter().map(String::from).collect();
    edit.set.retain(|(parameter, _)| parameter != "resources");
    for (parameter, _) in edit.set.iter_mut().chain(&mut edit.unset).filter(|(parameter, _)| parameter == "strict") {
        *parameter = "restricted".into();
    }
    let (present, wanted) = (GUESTS.listed(subject.stored), GUESTS.members(subject));
    for vmid in wanted.difference(&present) {
        edit.then(Call::new(Method::PUT, RESOURCES).below(resource_id(around, *vmid)).with("group", subject.id));
    }
    for vmid in present.difference(&wanted) {
        edit.then(leave_group(around, *vmid));
    }
}

/// Also says whether they are the groups of version 8.
pub async fn read_ha_rules(reader: &Reader<'_>) -> Result<(Vec<Row>, bool), Error> {
    let version: Row = reader.get(&["version"], Params::new()).await?;
    if !version.text("version").starts_with("8.") {
        return Ok((reader.rows(HaRule::TABLE.path).await?, false));
    }
    let mut members: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for resource in reader.rows(&RESOURCES).await? {
        members.entry(resource.text("group")).or_default().push(resource.text("sid"));
    }
    let mut groups = reader.rows(&GROUPS).await?;
    for group in &mut groups {
        group.set("resources", members.remove(&group.text("group")).unwrap_or_default());
        group.set("strict", group.text("restricted"));
    }
    Ok((groups, true))
}

#[async_trait]
impl Behaviour for HaRule {
    fn check(&self, _: &str, _: &Written, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Declaration { declared, needs, .. } = declaration;
        if declared.has("affinity") == declared.has("hosts") {
            let problem = Problem::new("an HA rule takes exactly one of `affinity` and `hosts`");
            resolver.missing("", problem.hint("write it as in `affinity: apart`, and use a second rule for the other"));
        } else if declared.has("strict") && declared.has("affinity") {
            resolver.error("/strict", Problem::new("`affinity` is always strict").hint("remove this key"));
        }
        let mut outside_ha = Vec::new();
        for guest in GUESTS.chosen(declared).filter_map(|guest| guest.declared.as_ref()) {
            needs.extend(guest.need(resolver, "/guests"));
            outside_ha.extend((!guest.is_in_ha).then(|| guest.name.to_string()));
        }
        if !outside_ha.is_empty() {
            let problem = Problem::new(format!("HA does not manage {}", crate::base::words::some_of(&outside_ha, 5)));
            resolver.error("/guests", problem.hint("set `ha: true` on each guest of the rule"));
        }
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        let (rows, are_groups) = read_ha_rules(reader).await?;
        let mut found = Found::of(&rows, if are_groups { "group" } else { table.id_parameter });
        if are_groups {
            found.extras.put(OnlyGroups);
        }
        Ok(found)
    }

    fn review(&self, subject: &Subject, around: &Surroundings, _: &[&str], edit: &mut Edit) -> Result<(), Obstacle> {
        if has_only_groups(subject) {
            check_for_version_8(subject)?;
        }
        let members = GUESTS.members(subject);
        check_members(subject, around, &members)?;
        around.check_hosts(subject.declared.items("hosts").iter().filter_map(|host| host.split(':').next()))?;
        if subject.declared.text("enabled") != Some("false") {
            check_other_rules(subject, around, &members)?;
        }
        if has_only_groups(subject) {
            as_group(subject, around, edit);
            return Ok(());
        }
        if !subject.is_new && subject.stored.row.text("type") != rule_type(subject) {
            let message = "Proxmox cannot change a rule between `affinity` and `hosts`";
            return refuse(message, "declare a new rule under another name");
        }
        for (_, value) in edit.set.iter_mut().filter(|(parameter, _)| parameter == "resources") {
            *value = members.iter().map(|vmid| resource_id(around, *vmid)).collect::<Vec<_>>().join(",");
        }
        edit.set("type", rule_type(subject));
        Ok(())
    }

    fn calls(&self, table: &Table, subject: &Subject, edit: &Edit) -> Vec<Call> {
        let as_groups = Table { path: &GROUPS, id_parameter: "group", ..Table::USUAL };
        Vec::from_iter(usual_call(if has_only_groups(subject) { &as_groups } else { table }, subject, edit))
    }

    fn listed_guests(&self, stored: &Stored) -> BTreeSet<u32> {
        GUESTS.listed(stored)
    }

    fn remove(&self, _: &Table, subject: &Subject, around: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        if has_only_groups(subject) {
            as_group(subject, around, edit);
        }
        edit.delete_object();
        Ok(())
    }
}
