//! Lock-outs, other people's rules, and what rules lean on.

use super::{by_hand, lines, nodes, writes};
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::json;

const API: &str = "{direction: in, action: accept, protocol: tcp, port: 8006}";

fn firewall(more: &str) -> String {
    manifest("ProxmoxFirewall", "lab", &format!("enabled: true, {more}"))
}

#[test]
fn nothing_may_shut_trueup_or_the_cluster_out() {
    let lab = Lab::new();
    let set = |name: &str, members: &str| manifest("ProxmoxIpSet", name, &format!("members: [{members}]"));
    let rules = |first: &str| firewall(&format!("rules: [{first}, {API}]"));
    let (trueup, cluster) = ("would shut trueup out", "would shut the cluster's own traffic out");
    let refused = [
        (firewall(""), trueup),
        (firewall("rules: [{direction: in, action: accept, protocol: udp, port: 8006}]"), trueup),
        (
            firewall("rules: [{direction: in, action: accept, protocol: tcp, port: 8006, source: 203.0.113.0/24}]"),
            trueup,
        ),
        (firewall("rules: [{direction: in, action: accept, protocol: tcp, port: 8006, enabled: false}]"), trueup),
        (rules("{direction: in, action: drop}"), trueup),
        (rules("{direction: in, action: reject, protocol: 6, port: 8000-9000}"), trueup),
        (
            rules("{group: shut}")
                + &manifest("ProxmoxSecurityGroup", "shut", "rules: [{direction: in, action: drop}]"),
            trueup,
        ),
        (rules(API) + &set("blacklist", "127.0.0.0/8"), trueup),
        (rules("{direction: in, action: drop, macro: SSH}"), cluster),
        (rules("{direction: in, action: drop, protocol: udp}"), cluster),
        (rules("{direction: out, action: drop}"), cluster),
        (firewall(&format!("aliases: {{local_network: 203.0.113.0/24}}, rules: [{API}]")), cluster),
    ];
    for (manifests, why) in refused {
        lab.declare(&manifests);
        lab.apply().exits(2).says(why);
        assert_eq!(lines(&lab, "clusterFirewall"), [""; 0], "{manifests}");
    }

    lab.declare(firewall("") + &set("management", "127.0.0.1"));
    lab.converge();
    for manifests in [firewall("") + &set("management", "203.0.113.7"), firewall("")] {
        lab.declare(manifests);
        lab.apply().exits(2).says(trueup);
        assert_eq!(lines(&lab, "clusterFirewall.ipSets.management.entries."), ["127.0.0.1.cidr=127.0.0.1"]);
    }
}

#[test]
fn behind_nat_the_configured_address_counts_and_an_unknown_one_is_never_risked() {
    let lab = Lab::new();
    let from = |source: &str| firewall(&format!("rules: [{{direction: in, action: accept, source: {source}}}]"));
    lab.configure(|config| config["providers"]["pve"]["clientAddress"] = json!("203.0.113.7"));
    lab.declare(from("203.0.113.0/24"));
    lab.converge();
    // It gets in although its own address may not, so it must come from another.
    lab.configure(|config| config["providers"]["pve"]["clientAddress"] = json!([]));
    lab.declare(from("198.51.100.0/24"));
    lab.apply().exits(2).says("might shut trueup out").says("`clientAddress`");
    lab.declare(from("[198.51.100.0/24, 203.0.113.0/24]"));
    lab.converge();
}

#[test]
fn a_rule_is_put_in_before_the_one_that_it_replaces_goes_and_is_shown_as_a_line() {
    let lab = Lab::new();
    let group = |ports: [u16; 3]| {
        let rules = ports.map(|port| format!("{{direction: in, action: accept, protocol: tcp, port: {port}}}"));
        manifest("ProxmoxSecurityGroup", "web", &format!("rules: [{}]", rules.join(", ")))
    };
    lab.declare(group([1, 2, 3]));
    lab.converge();
    let before = writes(&lab).len();
    lab.declare(group([1, 9, 3]));
    lab.converge().says("- {direction: in, action: accept, protocol: tcp, port: 2}\n    + {direction: in, action: accept, protocol: tcp, port: 9}");
    let calls =
        ["POST ", "PUT /0", "PUT /1", "DELETE /2"].map(|call| call.replace(' ', " /cluster/firewall/groups/web"));
    assert_eq!(writes(&lab)[before..], calls);
    let ports: Vec<String> =
        lines(&lab, "clusterFirewall.groups.web.rules").iter().map(|line| line[17..24].to_owned()).collect();
    assert_eq!(ports, ["dport=1", "dport=9", "dport=3"]);
}

#[test]
fn other_peoples_rules_are_drift_only_in_a_declared_list() {
    let lab = Lab::new();
    lab.declare(vm("one", 201, "firewall: {rules: []}") + &vm("two", 202, "firewall: {enabled: true}"));
    lab.converge();
    for vmid in [201, 202] {
        let rule = json!({"type": "in", "action": "ACCEPT", "enable": 1});
        by_hand(&lab, &format!("POST /nodes/pve1/qemu/{vmid}/firewall/rules"), rule);
    }
    lab.run(&["drift"]).exits(1).says("ProxmoxVM/one").omits("ProxmoxVM/two");
    lab.converge();
    assert_eq!(lines(&lab, "firewalls.201.rules").len(), 0);
    assert_eq!(lines(&lab, "firewalls.202.rules").len(), 1);
}

#[test]
fn a_set_that_anyones_rule_names_stays_and_a_rule_cannot_name_what_is_not_there() {
    let lab = Lab::new();
    lab.cause("guests", json!([{"vmid": 700, "host": "pve1", "type": "qemu", "config": {"name": "theirs"}}]));
    lab.declare(manifest("ProxmoxIpSet", "bad", "members: 203.0.113.7"));
    lab.converge();
    let rules = "/nodes/pve1/qemu/700/firewall/rules";
    by_hand(&lab, &format!("POST {rules}"), json!({"type": "in", "action": "DROP", "source": "+bad", "enable": 1}));
    lab.declare("");
    lab.apply().exits(1).says("it is still needed by guest 700");
    by_hand(&lab, &format!("DELETE {rules}/0"), json!(null));
    lab.converge();
    assert_eq!(lines(&lab, "clusterFirewall"), [""; 0]);

    lab.declare(vm("db", 204, "firewall: {rules: [{group: nowhere}]}"));
    lab.apply().exits(2).says("there is no security group nowhere");
    assert!(lab.guest(204).is_null());
}

#[test]
fn rules_that_can_have_no_effect_draw_a_warning() {
    let lab = Lab::new();
    let guest = |options: &str, nic: &str| {
        vm("db", 204, &format!("firewall: {{rules: [{API}], {options}}}, nics: {{net0: {{{nic}}}}}"))
    };
    let cases = [
        (guest("", "firewall: true"), "the guest's own firewall is off"),
        (guest("enabled: true", ""), "no NIC is filtered"),
        (guest("enabled: true", "firewall: true"), "the cluster's firewall is off"),
    ];
    for (manifests, cause) in cases {
        lab.declare(manifests);
        lab.plan().says(&format!("the firewall rules of db have no effect, since {cause}"));
    }
    lab.declare(guest("enabled: true", "firewall: true") + &firewall(&format!("rules: [{API}]")));
    lab.plan().omits("no effect");
}

#[test]
fn a_node_joins_its_set_job_and_rule_at_once_and_stays_until_it_is_destroyed_or_released() {
    let lab = Lab::new();
    let estate = |count: u32| {
        nodes(count)
            + &manifest("ProxmoxIpSet", "nodes", "members: {cluster: k8s}")
            + &manifest("ProxmoxBackupJob", "nightly", "guests: {cluster: k8s}, schedule: daily, storage: local")
            + &manifest("ProxmoxHaRule", "home", "guests: {cluster: k8s}, hosts: pve1")
    };
    let members = || {
        let count = |start: &str| lines(&lab, start)[0].split(',').count();
        let addresses =
            lines(&lab, "clusterFirewall.ipSets.nodes.entries").iter().filter(|line| line.contains(".cidr=")).count();
        [addresses, count("backupJobs.nightly.vmid="), count("haRules.home.resources=")]
    };
    lab.declare(estate(1));
    lab.converge();
    lab.declare(estate(3));
    lab.converge();
    assert_eq!(members(), [3; 3]);
    lab.declare(estate(1));
    lab.apply().exits(1).says("2 orphan");
    assert_eq!(members(), [3; 3]);
    lab.policy("destroy: [ProxmoxVM/k8s-node-3], release: [ProxmoxVM/k8s-node-2]");
    lab.apply().exits(0).omits("failed");
    assert_eq!(members(), [1; 3]);
    lab.plan().exits(0);
}

#[test]
fn corosync_is_judged_on_its_own_links_and_ceph_must_stay_open() {
    let lab = Lab::start(Backend::Simulated, &["--standalone"]);
    let links = |number: u8| format!("pve{number}: {{link0: 192.0.2.10{number}, link1: 198.51.100.10{number}}}");
    let members = format!("primary: pve1, confirmJoin: [pve2], members: {{{}, {}}}", links(1), links(2));
    let cluster = manifest("ProxmoxCluster", "lab", &members);
    lab.declare(&cluster);
    lab.converge();
    let open = |source: &str| {
        let rules = format!(
            "rules: [{API}, {{direction: in, action: accept, source: [{source}]}}, {{direction: in, action: drop}}]"
        );
        cluster.clone() + &firewall(&rules)
    };
    lab.declare(open("192.0.2.0/24"));
    lab.plan().exits(2).says("could not reach corosync").says("source: 198.51.100.");
    lab.declare(open("192.0.2.0/24, 198.51.100.0/24"));
    lab.plan().exits(1);

    by_hand(&lab, "POST /storage", json!({"storage": "ceph", "type": "rbd"}));
    lab.declare(cluster.clone() + &firewall(&format!("rules: [{API}]")));
    lab.plan().exits(2).says("could not reach Ceph");
}

#[test]
fn the_plan_for_an_adoption_says_that_its_change_will_be_refused() {
    let lab = Lab::new();
    let rule = json!({"type": "in", "action": "ACCEPT", "proto": "tcp", "dport": "8006", "enable": 1});
    by_hand(&lab, "POST /cluster/firewall/rules", rule);
    lab.declare(firewall("rules: [], lifecycle: {adopt: true}"));
    lab.plan().says("once it has its new owner, its changes will be refused: this would shut trueup out");
}

#[test]
fn drift_in_a_long_list_shows_the_rule_that_differs() {
    let lab = Lab::new();
    let rules: Vec<String> =
        (1..9).map(|port| format!("{{direction: in, action: accept, protocol: tcp, port: {port}}}")).collect();
    lab.declare(manifest("ProxmoxSecurityGroup", "web", &format!("rules: [{}]", rules.join(", "))));
    lab.converge();
    by_hand(&lab, "PUT /cluster/firewall/groups/web/7", json!({"dport": "4444"}));
    lab.run(&["drift"]).says("port: 8} -> {").says("port: 4444}").omits("port: 1}");
}

#[test]
fn the_guest_in_which_trueup_runs_keeps_its_way_to_the_api() {
    let lab = Lab::new();
    lab.configure(|config| config["providers"]["pve"]["clientAddress"] = json!("192.0.2.50"));
    let guest = |name: &str, vmid: u32, settings: &str| {
        let nic = format!("{{bridge: vmbr0, firewall: true, address: 192.0.2.{}/24}}", vmid - 200);
        vm(name, vmid, &format!("nics: {{net0: {nic}}}, firewall: {{enabled: true, {settings}}}"))
    };
    let way_out = |rules: &str| manifest("ProxmoxSecurityGroup", "way-out", &format!("rules: [{rules}]"));
    let (open, tcp) = (firewall(&format!("rules: [{API}]")), "{direction: out, action: accept, protocol: tcp}");
    let others = open + &guest("other", 251, "policyOut: drop");
    lab.declare(others.clone() + &way_out(tcp) + &guest("ops", 250, "policyOut: accept"));
    lab.converge();

    for settings in ["policyOut: drop", "rules: [{direction: out, action: reject, protocol: tcp}]"] {
        lab.declare(others.clone() + &way_out(tcp) + &guest("ops", 250, settings));
        lab.apply_without_writes().exits(2).says("would shut trueup out: it runs in ProxmoxVM/ops");
    }
    let by_group = guest("ops", 250, "policyOut: drop, rules: [{group: way-out}]");
    lab.declare(others.clone() + &way_out(tcp) + &by_group);
    lab.converge();
    lab.declare(others + &way_out("") + &by_group);
    lab.apply_without_writes().exits(2).says("it runs in ProxmoxVM/ops");
}
