//! The named formats of datacenter objects: jobs, HA, SDN and storage definitions.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Pattern;
use super::calendar::is_calendar_event;
use super::formats::check as check_common;
use crate::sim::proxmox::properties::{Properties, among};

static EMAIL: Pattern = Pattern::new(r"[\w+~-]+(\.[\w+~-]+)*@[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*");
static USER_NAME: Pattern = Pattern::new(r"[\w+~-]+(\.[\w+~-]+)*");
static FLEECING: Pattern = Pattern::new("((enabled=)?[01](,|$)|storage=[A-Za-z][A-Za-z0-9_.-]+(,|$))+");
static PERFORMANCE: Pattern = Pattern::new("((max-workers|pbs-entries-max)=[1-9][0-9]*(,|$))+");
static HA_NODE: Pattern = Pattern::new("[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?(:[0-9]+)?");
static HA_RESOURCE: Pattern = Pattern::new("(vm|ct):[1-9][0-9]{2,8}");
static REPLICATION_JOB: Pattern = Pattern::new("[0-9]+-[0-9]+");
static SDN_ID: Pattern = Pattern::new("[a-zA-Z][a-zA-Z0-9]+");
static PATH: Pattern = Pattern::new("/[^;()]+");
static VOLUME_GROUP: Pattern = Pattern::new("[a-zA-Z0-9+_.][a-zA-Z0-9+_.-]*");
static FOLDER_OVERRIDE: Pattern = Pattern::new("[a-z]+=.+");
static MAC_PREFIX: Pattern = Pattern::new("[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){0,2}:?");
const LONGEST_SDN_ID: usize = 8;

pub fn check(format: &str, value: &str) -> Result<(), String> {
    let (valid, problem) = match format {
        "email-opt" => (value.is_empty() || EMAIL.matches(value), "value does not look like a valid email address"),
        "email-or-username" => (
            EMAIL.matches(value) || USER_NAME.matches(value),
            "value does not look like a valid email address or user name",
        ),
        "pve-calendar-event" if is_calendar_event(value) => return Ok(()),
        "pve-calendar-event" => return Err(format!("invalid calendar event '{value}'")),
        "pve-day-of-week" => (among(value, "mon tue wed thu fri sat sun"), "invalid day"),
        "backup-fleecing" => (FLEECING.matches(value), "unable to parse fleecing options"),
        "backup-performance" => (PERFORMANCE.matches(value), "unable to parse performance options"),
        "pve-ha-node" | "pve-ha-group-node" => (HA_NODE.matches(value), "value does not look like a valid HA node"),
        "pve-ha-resource-id" => (HA_RESOURCE.matches(value), "value does not look like a valid ha resource id"),
        "pve-replication-job-id" => (REPLICATION_JOB.matches(value), "value is not a valid replication job id"),
        "pve-sdn-zone-id" => return check_sdn_id("zone", value),
        "pve-sdn-vnet-id" => return check_sdn_id("vnet", value),
        "pve-sdn-subnet-id" => (is_subnet(value), "value does not look like a valid CIDR network"),
        "pve-sdn-dhcp-range" => (is_address_range(value), "unable to parse the range"),
        "pve-storage-path" | "pve-storage-path-in-property-string" => {
            (PATH.matches(value), "value does not look like a valid absolute path")
        }
        "pve-storage-server" => return check_common("address", value),
        "pve-storage-portal-dns" => return check_common("address", value).or_else(|_| check_with_port(value)),
        "pve-storage-vgname" => (VOLUME_GROUP.matches(value), "lvm name contains illegal characters"),
        "pve-storage-options" => (!value.contains(char::is_whitespace), "value does not look like valid mount options"),
        "pve-dir-override" => (FOLDER_OVERRIDE.matches(value), "invalid override"),
        "mac-prefix" => (MAC_PREFIX.matches(value), "value is not a valid unicast MAC address prefix"),
        _ => return Err(format!("undefined format '{format}'")),
    };
    if valid { Ok(()) } else { Err(problem.to_owned()) }
}

fn check_sdn_id(kind: &str, id: &str) -> Result<(), String> {
    if !SDN_ID.matches(id) {
        return Err(format!("{kind} ID '{id}' contains illegal characters"));
    }
    if id.len() > LONGEST_SDN_ID {
        return Err(format!("{kind} ID '{id}' can't be more length than {LONGEST_SDN_ID} characters"));
    }
    Ok(())
}

/// A network, or the id that is made from it and its zone.
fn is_subnet(value: &str) -> bool {
    let network = value.split_once('-').map_or(value.to_owned(), |(_, rest)| rest.replace('-', "/"));
    network.parse::<IpNet>().is_ok()
}

fn is_address_range(value: &str) -> bool {
    let range = Properties::read(value, "");
    range.keys().eq(["end-address", "start-address"]) && range.iter().all(|(_, bound)| bound.parse::<IpAddr>().is_ok())
}

fn check_with_port(value: &str) -> Result<(), String> {
    let has_port = value.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    check_common("address", has_port.map_or(value, |(host, _)| host).trim_matches(['[', ']']))
}
