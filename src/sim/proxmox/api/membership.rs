//! Forming a cluster.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sha1::{Digest, Sha1};

use crate::sim::locked;
use crate::sim::proxmox::call::{Call, Reply, reply};
use crate::sim::proxmox::error::{ApiError, Outcome, ensure, failure};
use crate::sim::proxmox::properties::Properties;
use crate::sim::proxmox::site::{HostName, Member, Membership, Site, World};
use crate::sim::proxmox::tasks::{Phase, Task};

const ALREADY_CONFIGURED: &str = "cluster config '/etc/pve/corosync.conf' already exists";

impl Site {
    /// Whether `viewer` is in touch with `name`. Quorum is lost by cutting every host off from the others.
    pub fn is_online(&self, name: &str, viewer: HostName) -> bool {
        name == viewer || !self.quorum_lost && self.hosts.get(name).is_some_and(|host| host.is_up())
    }
}

pub fn status(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let node = |name: &str, id: u32, address: &str| {
        json!({
            "type": "node",
            "id": format!("node/{name}"),
            "name": name,
            "nodeid": id,
            "ip": address,
            "online": u8::from(site.is_online(name, call.host)),
            "local": u8::from(name == call.host),
            "level": "",
        })
    };
    let Some(Membership { name, members }) = &site.membership else {
        return reply([node(call.host, 0, &site.hosts[call.host].address)]);
    };
    let (count, quorate) = (members.len(), u8::from(site.is_quorate()));
    let cluster =
        json!({"type": "cluster", "id": "cluster", "name": name, "nodes": count, "version": count, "quorate": quorate});
    let nodes = members.iter().map(|(name, member)| node(name, member.id, &member.address));
    reply([cluster].into_iter().chain(nodes).collect::<Value>())
}

fn member_rows(site: &Site) -> Vec<Value> {
    let row = |(name, member): (&String, &Member)| {
        let mut row = json!({"name": name, "node": name, "nodeid": member.id.to_string(), "quorum_votes": "1"});
        for (link, address) in member.links.iter() {
            row[format!("{}_addr", link.replace("link", "ring"))] = address.into();
        }
        if let Some(host) = site.hosts.get(name.as_str()) {
            row["pve_addr"] = json!(host.address);
            row["pve_fp"] = json!(host.identity.fingerprint);
        }
        row
    };
    site.membership.iter().flat_map(|cluster| &cluster.members).map(row).collect()
}

pub fn members(site: &mut Site, _: &Call) -> Outcome<Reply> {
    reply(member_rows(site))
}

pub fn join_information(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let standalone = || ApiError::Status(424, "node is not in a cluster, no join info available!".to_owned());
    let cluster = site.membership.as_ref().ok_or_else(standalone)?;
    let preferred = site.host_named(call.params.get("node").unwrap_or(call.host))?;
    let nodes = json!(member_rows(site));
    reply(json!({
        "preferred_node": preferred,
        "totem": {"cluster_name": cluster.name, "config_version": cluster.members.len().to_string(), "version": "2"},
        "config_digest": hex::encode(Sha1::digest(nodes.to_string())),
        "nodelist": nodes,
    }))
}

/// The corosync links of a request. Without any, a host uses its own address.
fn links(call: &Call, address: &str) -> Properties {
    let address_of = |link: &str| Properties::read(link, "address").text("address").to_owned();
    let given: Properties = call.params.slots("link").map(|(name, link)| (name, address_of(link))).collect();
    if given.0.is_empty() { Properties::from_iter([("link0", address)]) } else { given }
}

/// A host has one address in each documentation network, with the same last octet.
fn foreign_link(links: &Properties, address: &str) -> Option<String> {
    let octet = address.rsplit('.').next().unwrap_or_default();
    let own = ["192.0.2.", "198.51.100.", "203.0.113.", "2001:db8::"].map(|network| format!("{network}{octet}"));
    let (_, foreign) = links
        .iter()
        .find(|(_, link)| link.parse::<std::net::IpAddr>().is_ok() && !own.iter().any(|own| own == link))?;
    Some(format!("cannot use IP '{foreign}', not found on local node!"))
}

pub fn create(site: &mut Site, call: &Call) -> Outcome<Reply> {
    ensure!(site.membership.is_none(), "{ALREADY_CONFIGURED}");
    Ok(call.start_task("clustercreate", call.params.text("clustername"), |task| async move {
        task.begin_work().await?;
        task.step().await;
        let call = &task.call;
        task.with(|site| {
            ensure!(site.membership.is_none(), "{ALREADY_CONFIGURED}");
            let address = site.hosts[call.host].address.clone();
            let links = links(call, &address);
            foreign_link(&links, &address).map_or(Ok(()), |problem| Err(ApiError::Failed(problem)))?;
            let founder = Member { id: call.params.number("nodeid").unwrap_or(1), address, links };
            let members = BTreeMap::from([(call.host.to_owned(), founder)]);
            site.membership = Some(Membership { name: call.params.text("clustername").to_owned(), members });
            Ok(())
        })
    }))
}

/// The member's half of a join. From here on the cluster counts a host that is not there yet.
pub fn add_member(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let address = call.params.text("new_node_ip");
    enlist(site, call, call.params.text("node"), address)?;
    reply(
        json!({"corosync_authkey": "simulated", "corosync_conf": json!(member_rows(site)).to_string(), "warnings": []}),
    )
}

fn enlist(site: &mut Site, call: &Call, name: &str, address: &str) -> Outcome {
    site.require_quorum()?;
    let cluster =
        site.membership.as_mut().ok_or_else(|| failure!("cannot add a node: this host is not in a cluster"))?;
    ensure!(!cluster.members.contains_key(name), "can't add existing node '{name}'");
    let links = links(call, address);
    let highest = cluster.members.values().map(|member| member.id).max().unwrap_or_default();
    let id = call.params.number("nodeid").unwrap_or(highest.saturating_add(1));
    for (other, member) in &cluster.members {
        ensure!(member.id != id, "nodeid {id} is already used by node '{other}'");
        ensure!(
            member.links.keys().eq(links.keys()),
            "the links of the joining node do not match those of the cluster"
        );
        if let Some((_, taken)) = links.iter().find(|(link, address)| member.links.get(link) == Some(address)) {
            return Err(failure!("corosync: address '{taken}' already used by node '{other}'"));
        }
    }
    cluster.members.insert(name.to_owned(), Member { id, address: address.to_owned(), links });
    Ok(())
}

/// Without `password` and `fingerprint`, which only the control API may leave out, this is a join over SSH.
pub fn join(_: &mut Site, call: &Call) -> Outcome<Reply> {
    Ok(call.start_task("clusterjoin", "", |task| async move {
        let call = &task.call;
        let address = task.with(|site| check_joiner(site, &task))?;
        let peer = find_peer(&locked(&call.simulator.world), call)?;
        task.begin_work().await?;
        call.simulator.with(peer, |cluster| enlist(cluster, call, call.host, &address)).map_err(|error| {
            task.log(format!("An error occurred on the cluster node: {error}"));
            failure!("Cluster join aborted!")
        })?;
        task.reach(Phase::Enlisted).await;
        task.step().await;
        move_host(&mut locked(&call.simulator.world), call.host, peer)?;
        task.step().await;
        task.log(format!("successfully added node '{}' to cluster.", call.host));
        Ok(())
    }))
}

fn check_joiner(site: &Site, task: &Task) -> Outcome<String> {
    let address = site.hosts[task.call.host].address.clone();
    let problems = [
        site.membership.as_ref().map(|_| ALREADY_CONFIGURED.to_owned()),
        (!site.guests.is_empty()).then(|| "this host already contains virtual guests".to_owned()),
        foreign_link(&links(&task.call, &address), &address),
    ];
    for problem in problems.iter().flatten() {
        task.log(format!("* {problem}"));
    }
    ensure!(
        problems.iter().all(Option::is_none) || task.call.params.flag("force"),
        "Check if node may join a cluster failed!"
    );
    Ok(address)
}

fn find_peer(world: &World, call: &Call) -> Outcome<HostName> {
    let wanted = call.params.text("hostname");
    let fingerprint = call.params.get("fingerprint");
    let mut hosts =
        world.sites.iter().flat_map(|site| &site.hosts).filter(|(name, host)| **name != call.host && host.is_up());
    let found = hosts.find(|(name, host)| {
        // All hosts share the loopback address, so there only the certificate tells them apart.
        let on_loopback = wanted.starts_with("127.0.0.1") || wanted.starts_with("localhost");
        **name == wanted
            || host.address == wanted
            || on_loopback && fingerprint.is_some_and(|sent| sent.eq_ignore_ascii_case(&host.identity.fingerprint))
    });
    let (name, host) = found.ok_or_else(|| failure!("500 Can't connect to {wanted}:8006"))?;
    let actual = &host.identity.fingerprint;
    ensure!(
        fingerprint.is_none_or(|sent| sent.eq_ignore_ascii_case(actual)),
        "fingerprint '{actual}' not verified, abort!"
    );
    ensure!(
        call.params.get("password").is_none_or(|sent| sent == call.simulator.root_password),
        "401 authentication failure"
    );
    Ok(name)
}

/// The joiner brings its disks and nothing else: its guests, tokens, tickets and certificate are gone.
fn move_host(world: &mut World, joiner: HostName, peer: HostName) -> Outcome {
    let identity = world.site_of(peer).authority.issue(joiner)?;
    let former = world.site_of(joiner);
    former.guests.retain(|_, guest| guest.host != joiner);
    let mut host = former.hosts.remove(joiner).ok_or_else(|| failure!("no such cluster node '{joiner}'"))?;
    host.identity = identity;
    world.site_of(peer).hosts.insert(joiner, host);
    world.sites.retain(|site| !site.hosts.is_empty());
    Ok(())
}
