//! Bad input gets its place, its cause and a fix, and changes nothing.

use super::nodes;
use crate::support::lab::{Lab, Project};
use crate::support::manifest;

#[test]
fn each_mistake_is_named_at_its_line() {
    let rule = |keys: &str| ("ProxmoxSecurityGroup", format!("rules: [{{{keys}}}]"));
    let accept = |keys: &str| rule(&format!("direction: in, action: accept, {keys}"));
    let job = |keys: &str| ("ProxmoxBackupJob", format!("storage: local, {keys}"));
    let of = |kind, spec: &str| (kind, spec.to_owned());
    let cases = [
        (rule("action: accept"), "has no `direction`"),
        (rule("direction: in, action: allow"), "`accept`, `drop`, `reject`"),
        (accept("port: 22"), "needs a `protocol`"),
        (accept("protocol: tcp, port: 70000"), "is not a port"),
        (accept("protocol: tcp, port: 22/tcp"), "is not a port"),
        (accept("protocol: tcp, port: []"), "would match every port"),
        (accept("protocol: tcp, port: 0"), "drops a value of `0`"),
        (accept("protocol: udp, sourcePort: '00'"), "drops a value of `0`"),
        (accept("protocol: '0'"), "drops a value of `0`"),
        (accept("protocol: icmp, icmpType: '0'"), "drops a value of `0`"),
        (accept("description: '0'"), "treats the text `0` as empty"),
        (accept("description: accesso alla città"), "cuts a `à` in half"),
        (of("ProxmoxIpSet", "description: Å"), "cuts a `Å` in half"),
        (of("ProxmoxGroup", "description: '0'"), "treats the text `0` as empty"),
        (job("all: true, schedule: daily, notes: 5 €"), "one line of ASCII"),
        (of("ProxmoxHaRule", "guests: {cluster: k8s}, hosts: pve1, description: 100%41"), "as one character"),
        (accept("macro: SHH"), "`SSH`"),
        (accept("source: any"), "matches every address"),
        (accept("source: []"), "matches every address"),
        (accept("source: {labels: {no: such}}"), "matches every address"),
        (accept("source: 192.0.2.300"), "is not an address"),
        (accept("source: [192.0.2.1, '2001:db8::1']"), "both IPv4 and IPv6"),
        (accept("source: [192.0.2.1, {ipSet: other}]"), "cannot be listed with other addresses"),
        (accept("description: \"a\\nIN ACCEPT\""), "only one line"),
        (of("ProxmoxFirewall", "rules: [{group: web, port: 22}]"), "cannot match traffic itself"),
        (of("ProxmoxIpSet", "members: 192.0.2.5/24"), "`192.0.2.0/24` for its network"),
        (of("ProxmoxIpSet", "members: 0.0.0.0/0"), "cannot hold every address"),
        (of("ProxmoxIpSet", "members: {cluster: k9s}"), "`k8s`"),
        (of("ProxmoxIpSet", "members: {cluster: k8s, group: nodes}"), "its groups are node"),
        (of("ProxmoxIpSet", "members: {group: node}"), "does not say which guests"),
        (job("all: true, schedule: '0 2 * * *'"), "not cron's form"),
        (job("schedule: daily"), "exactly one of"),
        (job("schedule: daily, guests: {name: k8s-node-9}"), "no Proxmox guest named"),
        (of("ProxmoxHaRule", "guests: {cluster: k8s}"), "exactly one of"),
        (of("ProxmoxStorage", "type: nfs, server: 192.0.2.5"), "needs `export`"),
        (of("ProxmoxStorage", "type: lvm, volumeGroup: pve, content: iso"), "cannot hold `iso`"),
        (of("ProxmoxStorage", "type: dir, path: /srv, server: nas.test"), "takes no `server`"),
        (of("ProxmoxSdnZone", "type: simple, name: toolongname"), "2 to 8 letters"),
        (of("ProxmoxVnet", "zone: lab, subnets: {192.0.2.0/24: {gateway: 198.51.100.1}}"), "is not in 192.0.2.0/24"),
        (of("ProxmoxUser", "permissions: {path: /vm/201, role: PVEAuditor}"), "`vms`"),
        (of("ProxmoxUser", "tokens: {ci: {deliver: nothing}}"), "nothing"),
        (of("ProxmoxUser", "realm: pam, password: {secret: node-password}"), "keeps its passwords outside"),
        (of("ProxmoxRole", "name: PVEMine, privileges: []"), "for its own roles"),
        (of("ProxmoxPool", "name: a/b/c/d"), "at most three levels"),
        (
            of("ProxmoxMapping", "name: trueup-lab, type: usb, devices: {host: pve1, id: '1d6b:0002'}"),
            "trueup's own records",
        ),
    ];
    let lab = Lab::new();
    lab.declare(nodes(2));
    for ((kind, spec), cause) in cases {
        lab.write("faulty.yaml", manifest(kind, "it", &spec));
        lab.apply().exits(2).says(cause).says("faulty.yaml:").says("help:");
    }
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
fn one_mistake_in_a_retention_is_one_error() {
    let project = Project::new();
    project.declare(manifest(
        "ProxmoxBackupJob",
        "it",
        "storage: local, all: true, schedule: daily, keep: {all: false}",
    ));
    project.run(&["validate"]).exits(2).says("can only be `true`").omits("is empty");
}
