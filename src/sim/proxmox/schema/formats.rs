//! The named formats, which Proxmox checks in code and not by schema.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{Pattern, datacenter_formats};
use crate::sim::proxmox::error::{Outcome, ensure};
use crate::sim::proxmox::properties::{among, family, parse_size, split_list};

static MAC: Pattern = Pattern::new("[0-9a-fA-F][02468aceACE](:[0-9a-fA-F]{2}){5}");
static STARTUP: Pattern = Pattern::new("((order=|up=|down=)?[0-9]+(,|$))+");
static RETENTION: Pattern = Pattern::new("(keep-(all|last|hourly|daily|weekly|monthly|yearly)=[0-9]+(,|$))+");
static ALIAS: Pattern = Pattern::new("(dc/|guest/)?[A-Za-z][A-Za-z0-9_-]+");
static CPU_SET: Pattern = Pattern::new("[0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*");

pub fn check(format: &str, value: &str) -> Result<(), String> {
    if let Some(item_format) = format.strip_suffix("-list") {
        return split_list(value).try_for_each(|item| check(item_format, item));
    }
    let (valid, problem) = match format {
        "dns-name" => (is_dns_name(value), "value does not look like a valid DNS name"),
        "pve-node" => (is_label(value), "value does not look like a valid node name"),
        "address" => (is_ip(value) || is_dns_name(value), "value does not look like a valid address"),
        "ip" => (is_ip(value), "value does not look like a valid IP address"),
        "lxc-ip-with-ll-iface" => {
            (value.split('%').next().is_some_and(is_ip), "value does not look like a valid IP address")
        }
        "ipv4" => (value.parse::<Ipv4Addr>().is_ok(), "value does not look like a valid IPv4 address"),
        "ipv6" => (value.parse::<Ipv6Addr>().is_ok(), "value does not look like a valid IPv6 address"),
        "CIDR" => (value.parse::<IpNet>().is_ok(), "value does not look like a valid CIDR network"),
        "pve-ipv4-config" => (
            among(value, "dhcp manual") || value.parse::<Ipv4Net>().is_ok_and(|network| network.prefix_len() > 0),
            "value does not look like a valid ipv4 network configuration",
        ),
        "pve-ipv6-config" => (
            among(value, "dhcp manual auto") || value.parse::<Ipv6Net>().is_ok_and(|network| network.prefix_len() > 0),
            "value does not look like a valid ipv6 network configuration",
        ),
        "mac-addr" => (MAC.matches(value), "value does not look like a valid unicast MAC address"),
        "pve-vmid" => (is_vmid(value), "value does not look like a valid VM ID"),
        "pve-ha-resource-or-vm-id" => (
            is_vmid(value.strip_prefix("vm:").or(value.strip_prefix("ct:")).unwrap_or(value)),
            "value does not look like a valid ha resource id",
        ),
        "pve-tag" => (consists_of(value, "_+.-") && !value.starts_with(['+', '.', '-']), "invalid characters in tag"),
        "pve-configid" if is_identifier(value, "_-") => return Ok(()),
        "pve-configid" => return Err(format!("invalid configuration ID '{value}'")),
        "pve-storage-id" | "pve-realm" => (is_identifier(value, "_.-"), "ID contains illegal characters"),
        "pve-bridge-id" => (consists_of(value, "_.-"), "invalid bridge id"),
        "pve-poolid" if value.split('/').count() > 3 => {
            return Err(format!("pool name '{value}' nested too deeply (max levels = 3)"));
        }
        "pve-poolid" => (consists_of(value, "_.-/"), "pool name contains illegal characters"),
        "pve-roleid" | "pve-groupid" => (consists_of(value, "_.-"), "name contains invalid characters"),
        "pve-userid" => (is_user(value), "value does not look like a valid user name"),
        "pve-tokenid" => (
            value.split_once('!').is_some_and(|(user, token)| is_user(user) && is_identifier(token, "_.-")),
            "value does not look like a valid token ID",
        ),
        "prune-backups" => (RETENTION.matches(value), "unable to parse retention options"),
        "IPorCIDR" => (is_network(value), "value does not look like a valid IP address or CIDR network"),
        "IPorCIDRorAlias" => {
            (is_network(value) || ALIAS.matches(value), "value does not look like a valid IP address or CIDR network")
        }
        "pve-fw-addr-spec" => (
            ALIAS.matches(value.trim_start_matches('+')) || value.split([',', '-']).all(is_network),
            "invalid IP address",
        ),
        "pve-fw-dport-spec" | "pve-fw-sport-spec" => (consists_of(value, ",:-"), "invalid port"),
        "pve-fw-protocol-spec" | "pve-fw-icmp-type-spec" => (consists_of(value, "-"), "unknown protocol or type"),
        "pve-iface" => (is_identifier(value, "_.:"), "invalid network interface name"),
        "pve-priv" => (consists_of(value, "."), "invalid privilege"),
        "pve-ct-timezone" => (value == "host" || value.parse::<chrono_tz::Tz>().is_ok(), "invalid time zone"),
        "storage-pair" => {
            (value == "1" || value.splitn(2, ':').all(|id| is_identifier(id, "_.-")), "ID contains illegal characters")
        }
        "pve-storage-content" if among(value, "images rootdir vztmpl iso backup snippets import none") => return Ok(()),
        "pve-storage-content" => return Err(format!("invalid content type '{value}'")),
        "pve-task-status-type" => (among(&value.to_lowercase(), "ok error warning unknown"), "invalid status"),
        "pve-volume-id" => (is_volume_id(value), "unable to parse volume ID"),
        "pve-volume-id-or-absolute-path" => {
            (is_volume_id(value) || value.starts_with('/'), "unable to parse volume ID")
        }
        "pve-volume-id-or-qm-path" => {
            (is_volume_id(value) || value.starts_with('/') || among(value, "none cdrom"), "unable to parse volume ID")
        }
        "pve-lxc-mp-string" => (!climbs(value), "path contains illegal character sequences"),
        "pve-lxc-dev-string" => (value.starts_with("/dev/") && !climbs(value), "path does not start with /dev/"),
        "disk-size" => (parse_size(value).is_some(), "value does not look like a valid disk size"),
        "pve-startup-order" => (STARTUP.matches(value), "unable to parse startup options"),
        "pve-cpuset" => (CPU_SET.matches(value), "invalid range"),
        "pve-hotplug-features" => (
            among(value, "0 1") || split_list(value).all(|item| among(item, "network disk cpu memory usb cloudinit")),
            "invalid hotplug feature",
        ),
        "pve-qm-bootdisk" | "pve-qm-bootdev" => (
            family(value) != value && among(family(value), "ide sata scsi virtio net usb hostpci"),
            "invalid boot device",
        ),
        "urlencoded" if value.is_empty() || consists_of(value, "-_.!~*'()%") => return Ok(()),
        "urlencoded" => return Err(format!("invalid urlencoded string: {value}")),
        _ => return datacenter_formats::check(format, value),
    };
    if valid { Ok(()) } else { Err(problem.to_owned()) }
}

/// Stands in for `ssh-keygen -l` on each line.
pub fn check_ssh_keys(keys: &str) -> Outcome {
    for line in keys.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let words: Vec<_> = line.split_whitespace().collect();
        ensure!(words.windows(2).any(|pair| is_ssh_key(pair[0], pair[1])), "SSH public key validation error");
    }
    Ok(())
}

/// A key is a run of length-prefixed fields, the first of which repeats the algorithm.
fn is_ssh_key(algorithm: &str, encoded: &str) -> bool {
    let Ok(blob) = BASE64_STANDARD.decode(encoded) else { return false };
    let mut fields = Vec::new();
    let mut rest = blob.as_slice();
    while let Some((length, tail)) = rest.split_first_chunk() {
        let Some((field, tail)) = tail.split_at_checked(u32::from_be_bytes(*length) as usize) else { return false };
        fields.push(field);
        rest = tail;
    }
    rest.is_empty() && fields.len() >= 2 && fields[0] == algorithm.as_bytes()
}

fn consists_of(value: &str, punctuation: &str) -> bool {
    !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_identifier(value: &str, punctuation: &str) -> bool {
    value.len() >= 2 && value.starts_with(|c: char| c.is_ascii_alphabetic()) && consists_of(value, punctuation)
}

fn is_label(value: &str) -> bool {
    consists_of(value, "-") && !value.starts_with('-') && !value.ends_with('-')
}

fn is_dns_name(value: &str) -> bool {
    value.split('.').all(is_label)
}

fn is_ip(value: &str) -> bool {
    value.parse::<IpAddr>().is_ok()
}

fn is_network(value: &str) -> bool {
    is_ip(value) || value.parse::<IpNet>().is_ok()
}

fn is_user(value: &str) -> bool {
    value
        .rsplit_once('@')
        .is_some_and(|(name, realm)| !name.is_empty() && !name.contains([' ', ':', '/']) && is_identifier(realm, "_.-"))
}

fn is_vmid(value: &str) -> bool {
    !value.starts_with(['0', '+']) && value.parse().is_ok_and(|id: u32| (100..=999_999_999).contains(&id))
}

fn is_volume_id(value: &str) -> bool {
    value.split_once(':').is_some_and(|(storage, name)| is_identifier(storage, "_.-") && !name.is_empty())
}

fn climbs(path: &str) -> bool {
    path.split('/').any(|part| part == "." || part == "..")
}
