//! The key `firewall` of a guest. It is made of the same keys as a section, but has its mark in the guest.

use super::super::super::guest::work::spec_of;
use super::super::super::guest::{Group, GuestSpec, Source};
use super::super::super::inventory::LiveGuest;
use super::super::super::properties::{family, is_true};
use super::super::super::section::{
    Action, Declaration, Declared, Edit, Keys, ONLY, Reader, Setting, Stored, Subject, Surroundings, Written,
};
use super::super::super::vm::find_template;
use super::cluster::read_firewall;
use super::rule::Owner;
use super::rules::{Rules, declared_rules, place_options};
use super::{LogLevel, Verdict, kinds};
use crate::base::document::Problem;
use crate::base::words::some_of;
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::{Change, Field, Obstacle, Resource, Value};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, Serializer};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

const PREFIX: &str = "firewall.";

const KEYS: Keys = Keys(&[
    &Setting::<bool>::new("enabled", "enable", "Whether its NICs with `firewall: true` are filtered.").unset_means("0"),
    &Setting::<Verdict>::new("policyIn", "policy_in", "For traffic to it that no rule matches. Default: drop."),
    &Setting::<Verdict>::new("policyOut", "policy_out", "For traffic from it. Default: accept."),
    &Setting::<bool>::new("dhcp", "dhcp", "Let it use DHCP."),
    &Setting::<bool>::new("ndp", "ndp", "Let it use IPv6 neighbour discovery."),
    &Setting::<bool>::new("routerAdvertisements", "radv", "Let it send IPv6 router advertisements.").unset_means("0"),
    &Setting::<bool>::new("macFilter", "macfilter", "Drop what it sends from another MAC address.").unset_means("1"),
    &Setting::<bool>::new("ipFilter", "ipfilter", "Drop what it sends from another IP address.").unset_means("0"),
    &Setting::<LogLevel>::new("logIn", "log_level_in", "The level at which `policyIn` logs.").unset_means("nolog"),
    &Setting::<LogLevel>::new("logOut", "log_level_out", "The level at which `policyOut` logs.").unset_means("nolog"),
    &Rules(Owner::Guest),
]);

#[derive(Deserialize)]
#[serde(transparent)]
pub struct GuestFirewall(Written);

impl Serialize for GuestFirewall {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        KEYS.normalise(&self.0).serialize(serializer)
    }
}

impl JsonSchema for GuestFirewall {
    fn schema_name() -> Cow<'static, str> {
        "GuestFirewall".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        KEYS.schema(generator)
    }
}

impl GuestFirewall {
    /// Its fields have their paths in the guest's spec.
    pub fn declare(&self, resolver: &mut Resolver, provider: &Arc<str>) -> Declaration {
        let mut declaration = Declaration::new(provider.clone(), "/firewall");
        KEYS.declare(&self.0, resolver, &mut declaration);
        for Field { key, .. } in &mut declaration.fields {
            *key = format!("{PREFIX}{key}").into();
        }
        declaration
    }
}

pub fn holds(field: &str) -> bool {
    field.starts_with(PREFIX)
}

/// `guest` is the guest's path in the API.
pub async fn observe(reader: &Reader<'_>, guest: [&str; 4]) -> Result<Stored, Error> {
    read_firewall(reader, &[&guest[..], &["firewall"]].concat()).await
}

fn subject<'a>(declared: &'a Arc<Declared>, stored: &'a Stored, surroundings: Option<Surroundings<'a>>) -> Subject<'a> {
    Subject { id: "", declared, stored, is_new: false, mark: None, surroundings }
}

pub fn read(spec: &GuestSpec, live: &LiveGuest, field: &str) -> Option<Value> {
    let (field, stored) = (field.strip_prefix(PREFIX)?, live.firewall.as_ref()?.as_ref().ok()?);
    KEYS.of_field(field)?.read(field, &subject(&spec.firewall.clone().unwrap_or_default(), stored, None))
}

pub fn default(field: &str) -> Option<Value> {
    let field = field.strip_prefix(PREFIX)?;
    KEYS.of_field(field)?.default(field)
}

/// As a manifest would have it.
pub fn describe(stored: &Stored) -> Written {
    KEYS.describe(stored)
}

/// Fails if its rules name something that is not there.
pub fn check_references(around: &Surroundings, spec: &GuestSpec) -> Result<(), Obstacle> {
    let rules = spec.firewall.as_deref().and_then(declared_rules).unwrap_or_default();
    super::usage::check_references(around, Owner::Guest, rules)
}

/// What brings these fields of the guest to their declared values.
pub fn actions(spec: &GuestSpec, live: &LiveGuest, fields: &[&str]) -> Result<Vec<Action>, Obstacle> {
    let Some(Ok(stored)) = &live.firewall else {
        return Err(Obstacle::Unknown(Problem::new("its firewall has not been read")));
    };
    let fields: Vec<&str> = fields.iter().filter_map(|field| field.strip_prefix(PREFIX)).collect();
    let path = ["nodes", &live.host, live.guest_type.path(), &live.vmid, "firewall"];
    let mut edit = Edit::at(path.map(String::from).into());
    KEYS.write(&fields, &subject(&spec.firewall.clone().unwrap_or_default(), stored, None), &mut edit)?;
    place_options(&mut edit, stored);
    Ok(edit.into_actions(Vec::new()))
}

/// One for each cause, with the vmid of the first guest of this kind that it concerns.
pub fn warnings(around: &Surroundings, kind: &str) -> Vec<(String, Problem)> {
    let mut by_cause: BTreeMap<String, (&Resource, Problem, Vec<&str>)> = BTreeMap::new();
    for resource in around
        .desired
        .resources()
        .iter()
        .filter(|it| it.address.kind == kind && it.address.provider == *around.provider)
    {
        let Some(spec) = spec_of(resource).filter(|spec| spec.firewall.is_some()) else { continue };
        let present = around.inventory.guest(&resource.address.key).or_else(|| match &spec.source {
            Source::Clone(source) => find_template(around.inventory, &source.from, spec.host.as_deref()).ok(),
            Source::Nothing => None,
        });
        if let Some(cause) = why_idle(around, spec, present) {
            by_cause.entry(cause.message.clone()).or_insert((resource, cause, Vec::new())).2.push(&resource.id.name);
        }
    }
    let warning = |(first, cause, names): (&Resource, Problem, Vec<&str>)| {
        let message = format!("the firewall rules of {} have no effect, since {}", some_of(&names, 5), cause.message);
        (first.address.key.to_string(), Problem { message, ..cause })
    };
    by_cause.into_values().map(warning).collect()
}

pub(super) fn filters_a_nic(spec: Option<&GuestSpec>, present: Option<&LiveGuest>) -> bool {
    let devices = spec.into_iter().flat_map(GuestSpec::devices);
    let declared_nics = devices.filter(|device| device.group == Group::Nics).map(|device| device.slot);
    let mut nics =
        declared_nics.chain(present.into_iter().flat_map(LiveGuest::keys).filter(|key| family(key) == "net"));
    nics.any(|slot| match spec.and_then(|spec| spec.text(&format!("nics.{slot}.firewall"))) {
        Some(flag) => flag == "true",
        None => present.is_some_and(|guest| guest.properties(slot).get("firewall").is_some_and(is_true)),
    })
}

/// Fails if one of these changes to a guest would cut trueup off, since it runs in that guest.
pub fn check_changes(around: &Surroundings, vmid: &str, changes: &[&Change]) -> Result<(), Obstacle> {
    let bears_on_it = changes.iter().any(|change| holds(&change.key) || change.key.ends_with(".firewall"));
    if bears_on_it && around.datacenter().is_read(kinds::FIREWALL) {
        super::guard::review_guest(around, vmid)
    } else {
        Ok(())
    }
}

/// Why a guest's declared firewall filters nothing. `present` is the guest, or the template whose NICs it will have.
fn why_idle(around: &Surroundings, spec: &GuestSpec, present: Option<&LiveGuest>) -> Option<Problem> {
    let declared = spec.firewall.as_deref().filter(|declared| declared.text("enabled") != Some("false"))?;
    let own = present.and_then(|guest| guest.firewall.as_ref()?.as_ref().ok());
    if !declared.has("enabled") && !own.is_some_and(|stored| stored.row.flag("enable")) {
        return Some(Problem::new("the guest's own firewall is off").hint("set `firewall.enabled: true`"));
    }
    if !filters_a_nic(Some(spec), present) {
        return Some(Problem::new("no NIC is filtered").hint("set `firewall: true` on a NIC"));
    }
    let is_cluster_on = match around
        .declared(kinds::FIREWALL, ONLY)
        .and_then(|firewall| firewall.declared.text("enabled"))
    {
        Some(flag) => flag == "true",
        None if !around.datacenter().is_read(kinds::FIREWALL) => true,
        None => around.datacenter().object(kinds::FIREWALL, ONLY).is_some_and(|live| live.stored().row.flag("enable")),
    };
    (!is_cluster_on)
        .then(|| Problem::new("the cluster's firewall is off").hint("declare a `ProxmoxFirewall` with `enabled: true`"))
}
