//! The datacenter's objects in `/sim/state`: by id, under Proxmox's own keys, and with every value a string.

use serde_json::{Value, json};

use crate::sim::proxmox::acl::is_built_in;
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::site::Site;

pub fn add_to(state: &mut Value, site: &Site) {
    let firewall = &site.cluster_firewall;
    state["users"] = users(site);
    state["groups"] = groups(site);
    state["roles"] = roles(site);
    state["acl"] = acl(site);
    state["clusterFirewall"] = json!({
        "options": firewall.options,
        "rules": firewall.rules,
        "aliases": firewall.aliases,
        "ipSets": firewall.ipsets,
        "groups": firewall.groups,
    });
    state["backupJobs"] = json!(site.backup_jobs);
    state["replication"] = json!(site.replication.jobs);
    state["haRules"] = json!(site.ha_rules);
    state["haGroups"] = json!(site.ha_groups);
    state["storages"] = storages(site);
    state["pciMappings"] = json!(site.pci_mappings);
    state["usbMappings"] = json!(site.usb_mappings);
    state["dirMappings"] = json!(site.dir_mappings);
    state["sdn"] = json!(site.sdn);
    state["options"] = json!(site.options);
}

/// A token's secret is left out: it is random, and would make two equal states differ.
fn users(site: &Site) -> Value {
    let mut users = json!({});
    for (id, user) in &site.accounts.users {
        let mut row = json!(user.settings);
        row["groups"] = user.group_list().into();
        row["tokens"] = site.accounts.tokens_of(id).map(|(name, token)| (name, json!(token.settings))).collect();
        if let Some(password) = &user.password {
            row["password"] = json!(password);
        }
        users[id] = row;
    }
    users
}

fn groups(site: &Site) -> Value {
    let mut groups = json!({});
    for (id, group) in &site.accounts.acl.groups {
        groups[id] = json!(group);
        groups[id]["users"] = site.accounts.members_of(id).join(",").into();
    }
    groups
}

fn roles(site: &Site) -> Value {
    let own = site.accounts.acl.roles.iter().filter(|(id, _)| !is_built_in(id));
    own.map(|(id, privileges)| (id, json!({"privs": Vec::from_iter(privileges.iter().copied()).join(",")}))).collect()
}

fn acl(site: &Site) -> Value {
    let mut rows = Vec::new();
    for (grant, propagates) in &site.accounts.acl.grants {
        let mut row = json!(grant);
        row["propagate"] = u8::from(*propagates).to_string().into();
        rows.push(row);
    }
    rows.into()
}

fn storages(site: &Site) -> Value {
    let mut storages = json!({});
    for (id, definition) in &site.storages {
        storages[id] = json!(definition.settings.iter().chain(definition.secrets.iter()).collect::<Properties>());
    }
    storages
}
