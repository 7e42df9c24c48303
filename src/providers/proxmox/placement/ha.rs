//! Where HA's rules let a guest go. HA carries out a migration that is against a rule, and then undoes it.

use super::super::client::Proxmox;
use super::super::datacenter::read_ha_rules;
use super::super::inventory::Inventory;
use super::super::section::{Reader, Row};
use super::{Placement, Placements};
use crate::net::Error;
use std::collections::BTreeMap;

pub struct Rule {
    name: String,
    guests: Vec<u32>,
    demand: Demand,
}

enum Demand {
    Together,
    Apart,
    Hosts {
        priorities: BTreeMap<String, u32>,
        is_strict: bool,
        /// The guests that HA does not move back to a better host.
        staying: Vec<u32>,
    },
}

/// Of ids as in `vm:201`.
fn vmids(ids: impl IntoIterator<Item = String>) -> Vec<u32> {
    ids.into_iter().filter_map(|id| id.rsplit(':').next()?.parse().ok()).collect()
}

impl Rule {
    fn new(row: &Row, without_failback: &[u32]) -> Self {
        let guests = vmids(row.words("resources"));
        let priority = |word: String| {
            let (host, priority) = word.split_once(':').unwrap_or((&word, "0"));
            (host.to_ascii_lowercase(), priority.parse().unwrap_or(0))
        };
        let demand = match &*row.text("affinity") {
            "positive" => Demand::Together,
            "negative" => Demand::Apart,
            _ => Demand::Hosts {
                priorities: row.words("nodes").into_iter().map(priority).collect(),
                is_strict: row.flag("strict"),
                staying: if row.flag("nofailback") { guests.clone() } else { without_failback.to_vec() },
            },
        };
        Self { name: row.get("rule").unwrap_or_else(|| row.text("group")), guests, demand }
    }
}

impl Proxmox {
    pub(super) async fn ha_rules(&self) -> Result<Vec<Rule>, Error> {
        let reader = Reader::new(self);
        let resources = reader.rows(&["cluster", "ha", "resources"]).await?;
        let staying = resources.iter().filter(|row| row.get("failback").is_some() && !row.flag("failback"));
        let without_failback = vmids(staying.map(|row| row.text("sid")));
        let (rows, _) = read_ha_rules(&reader).await?;
        Ok(rows.iter().filter(|row| !row.flag("disable")).map(|row| Rule::new(row, &without_failback)).collect())
    }
}

/// `placements` are those that have been chosen so far.
pub fn objection(
    rules: &[Rule],
    vmid: u32,
    host: &str,
    inventory: &Inventory,
    placements: &Placements,
) -> Option<String> {
    let is_there = |other: &u32| {
        let other = other.to_string();
        placements.get(&other).and_then(Placement::host) == Some(host)
            || inventory.guest(&other).is_some_and(|guest| guest.host == host)
    };
    rules.iter().filter(|rule| rule.guests.contains(&vmid)).find_map(|Rule { name, guests, demand }| match demand {
        Demand::Together => {
            Some(format!("the HA rule {name} would move other guests along with it, before their turn"))
        }
        Demand::Apart => {
            let other = guests.iter().find(|other| **other != vmid && is_there(other))?;
            Some(format!("the HA rule {name} keeps it apart from guest {other} on {host}"))
        }
        Demand::Hosts { priorities, is_strict, staying } => {
            let online = priorities.iter().filter(|(host, _)| inventory.hosts.get(*host) == Some(&true));
            let (best, highest) = online.max_by_key(|(_, priority)| **priority)?;
            match priorities.get(host) {
                None if *is_strict => Some(format!("the HA rule {name} does not allow {host}")),
                priority if priority == Some(highest) || staying.contains(&vmid) => None,
                _ => Some(format!(
                    "by the HA rule {name} it would go back to {best}, unless you run `ha-manager crm-command \
                     node-maintenance enable {best}`"
                )),
            }
        }
    })
}
