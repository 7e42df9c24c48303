//! The example, and what goes for every kind: transitions, `allow`, `import`, `capture` and lost marks.

use super::{by_hand, lines, nodes, on_version, writes};
use crate::support::lab::Lab;
use crate::support::table::{self, row};
use crate::support::{datacenter, manifest, vm};
use serde_json::{Value, json};

fn example() -> Lab {
    let lab = Lab::new();
    lab.copy("example-repo/datacenter");
    lab
}

#[test]
fn the_example_converges_with_one_reload_and_its_rules_in_place_before_each_start() {
    let lab = example();
    lab.plan().exits(1).says("16 to create").says("no backup job covers k8s-worker-1 (611), k8s-worker-2 (612)");
    assert_eq!(lab.writes(), [""; 0]);
    lab.converge();
    assert_eq!(lab.state()["sdn"]["applies"], 1);
    assert_eq!(lines(&lab, "haRules.control-plane-apart.resources="), ["vm:601,vm:602,vm:603"]);
    assert_eq!(lines(&lab, "backupJobs.nightly.vmid="), ["601,602,603"]);
    let all = writes(&lab);
    for vmid in [601, 602, 603, 611, 612] {
        let last_rule = all.iter().rposition(|write| write.contains(&format!("/{vmid}/firewall/"))).unwrap();
        assert!(last_rule < all.iter().position(|write| write.ends_with(&format!("/{vmid}/status/start"))).unwrap());
    }
    let enabling = all.iter().position(|write| write == "PUT /cluster/firewall/options").unwrap();
    assert!(all.iter().rposition(|write| write.contains("/cluster/firewall/rules")).unwrap() < enabling);
    lab.apply_without_writes().exits(0);
}

fn estate(note: &str) -> String {
    let described = |kind: &str, name: &str, more: &str| manifest(kind, name, &format!("description: {note}, {more}"));
    nodes(2)
        + &described("ProxmoxPool", "inner", "name: outer/inner")
        + &described("ProxmoxPool", "outer", "")
        + &manifest("ProxmoxRole", "reader", "privileges: VM.Audit")
        + &described("ProxmoxGroup", "ops", "permissions: {path: /pool/outer, role: reader}")
        + &described("ProxmoxUser", "ada", "groups: ops, tokens: {ci: {deliver: store-token}}")
        + &described("ProxmoxIpSet", "nodes", "members: [{cluster: k8s}, {alias: office}]")
        + &described("ProxmoxSecurityGroup", "web", "rules: [{direction: in, action: accept, source: {ipSet: nodes}}]")
        + &manifest("ProxmoxFirewall", "lab", "aliases: {office: 203.0.113.0/24}, rules: [{group: web}]")
        + &manifest("ProxmoxStorage", "nas", "type: dir, path: /srv/nas, content: [backup, iso], shared: true")
        + &manifest("ProxmoxFile", "image", "content: iso, storage: nas, url: 'https://images.test/a.iso'")
        + &described("ProxmoxBackupJob", "nightly", "guests: {cluster: k8s}, schedule: daily, storage: nas")
        + &described("ProxmoxHaRule", "home", "guests: {cluster: k8s}, hosts: [pve1, 'pve2:2'], strict: true")
        + &described("ProxmoxMapping", "stick", "type: usb, devices: {host: pve1, id: '1d6b:0002'}")
        + &manifest("ProxmoxSdnZone", "lab", "type: simple")
        + &described("ProxmoxVnet", "net", "zone: lab, subnets: {198.51.100.0/24: {gateway: 198.51.100.1}}")
}

#[test]
fn every_kind_is_made_changed_and_removed_on_both_versions() {
    for version in ["8", "9"] {
        let lab = on_version(version);
        let with = |lab: &Lab, text: &str| lines(lab, "").iter().filter(|line| line.ends_with(text)).count();
        let untouched = lines(&lab, "");
        let destroy = "maxDeletes: 20, destroy: [ProxmoxUser/ada, ProxmoxStorage/nas, ProxmoxFile/image, ProxmoxBackupJob/nightly]";
        table::run(
            &lab,
            vec![
                row("all at once", estate("one"), |lab| {
                    assert_eq!(with(lab, "=one"), 10);
                    assert_eq!(
                        lines(lab, if version == "8" { "haGroups.home.restricted=" } else { "haRules.home.strict=" }),
                        ["1"]
                    );
                }),
                row("other descriptions", estate("two"), |lab| {
                    assert_eq!((with(lab, "=one"), with(lab, "=two")), (0, 10))
                }),
                row("all gone in one commit", nodes(2), |lab| {
                    assert_eq!(lines(lab, ""), untouched);
                    assert_eq!(datacenter::marks(&lab.state()), [""; 0]);
                })
                .with_policy(destroy),
            ],
        );
    }
}

#[test]
fn a_commit_cannot_do_what_the_provider_does_not_allow() {
    let lab = Lab::new();
    lab.declare(estate("one"));
    lab.configure(|config| config["providers"]["pve"]["allow"] = json!([]));
    let mut run = lab.apply().exits(2);
    for permission in ["access", "firewall", "storage", "mappings", "sdn"] {
        run = run.says(&format!("add `{permission}` to `allow`"));
    }
    assert_eq!(lab.writes(), [""; 0]);

    // These two reach the hosts' firewall without a `ProxmoxFirewall`.
    by_hand(&lab, "POST /cluster/firewall/rules", json!({"type": "group", "action": "hosts", "enable": 1}));
    lab.declare(
        manifest("ProxmoxIpSet", "management", "members: 203.0.113.7")
            + &manifest("ProxmoxSecurityGroup", "hosts", "rules: [{direction: in, action: accept}]")
            + &manifest("ProxmoxSecurityGroup", "guests", "rules: [{direction: in, action: accept}]"),
    );
    lab.apply().exits(2).says("add `firewall` to `allow`");
    assert_eq!(lines(&lab, "clusterFirewall.ipSets"), [""; 0]);
    assert!(lines(&lab, "clusterFirewall.groups.").iter().all(|line| line.starts_with("guests.")));
    assert_eq!(lines(&lab, "clusterFirewall.groups.guests.rules").len(), 1);
}

#[test]
fn what_someone_else_has_made_is_not_taken_without_adopt() {
    let lab = Lab::new();
    by_hand(&lab, "POST /pools", json!({"poolid": "theirs", "comment": "by hand"}));
    by_hand(&lab, "POST /cluster/firewall/rules", json!({"type": "in", "action": "ACCEPT", "enable": 1}));
    let before = lines(&lab, "");
    lab.declare(
        manifest("ProxmoxPool", "theirs", "description: ours") + &manifest("ProxmoxFirewall", "lab", "rules: []"),
    );
    lab.apply().exits(2).says("ProxmoxPool/theirs").says("ProxmoxFirewall/lab").says("adopt");
    lab.declare("");
    lab.apply().exits(0);
    assert_eq!(lines(&lab, ""), before);
}

#[test]
fn a_released_datacenter_is_imported_and_adopted_with_no_change() {
    for version in ["8", "9"] {
        let lab = on_version(version);
        let rules = "firewall: {enabled: true, rules: [{group: web}, {direction: out, action: drop, protocol: udp, port: [53, 8000-8100]}]}";
        lab.declare(estate("one") + &vm("db", 204, rules));
        lab.converge();
        let ids = |state: &str| -> Vec<Value> {
            let plan = lab.run(&["plan", "-o", "json"]).json();
            let resources = plan["resources"].as_array().unwrap().iter();
            resources.filter(|resource| resource["state"] != state).map(|resource| resource["id"].clone()).collect()
        };
        lab.declare("");
        let all = ids("inSync");
        lab.policy(&format!("release: {}", json!(all)));
        let (before, count) = (lines(&lab, ""), writes(&lab).len());
        lab.apply().exits(0);
        assert_eq!(datacenter::marks(&lab.state()), [""; 0]);

        lab.policy("");
        let run = lab.run(&["import"]).exits(0);
        for kind in "Cluster File Pool Role Group User IpSet SecurityGroup Firewall Storage BackupJob HaRule Mapping SdnZone Vnet".split(' ') {
            assert!(lab.run(&["render"]).stdout.contains(&format!("kind: Proxmox{kind}\n")), "no {kind}:\n{}", run.all());
        }
        lab.run(&["render"]).says("8000").says("name: k8s-node-1").says("office: 203.0.113.0/24");
        lab.plan().exits(1).omits("to change").omits("to create");
        lab.converge();
        assert_eq!(lines(&lab, ""), before);
        assert!(writes(&lab)[count..].iter().all(|write| write.ends_with("/config")), "{:?}", &writes(&lab)[count..]);
    }
}

#[test]
fn hand_edits_are_captured_without_losing_a_comment_or_a_selector() {
    let lab = example();
    lab.converge();
    let rule = json!({"type": "in", "action": "DROP", "source": "198.51.100.9", "enable": 1});
    by_hand(&lab, "POST /cluster/firewall/groups/k8s-api", rule);
    by_hand(&lab, "PUT /access/acl", json!({"path": "/sdn", "users": "kubernetes@pve", "roles": "PVEAuditor"}));
    by_hand(&lab, "PUT /cluster/backup/nightly", json!({"schedule": "03:00"}));
    by_hand(&lab, "POST /cluster/firewall/ipset/k8s-nodes", json!({"cidr": "203.0.113.9"}));
    lab.edit(
        "network.yaml",
        "    - {direction: in, action: accept, macro",
        "    # Ours.\n    - {direction: in, action: accept, macro",
    );
    lab.run(&["capture", "--write"]).says("its value comes from a selector");
    let read = |file: &str| std::fs::read_to_string(lab.dir().join(file)).unwrap();
    assert!(
        read("network.yaml")
            .contains("rules:\n    - {direction: in, action: drop, source: 198.51.100.9}\n    - {direction")
    );
    assert!(
        read("network.yaml").contains("# Ours.\n")
            && read("network.yaml").contains("[{cluster: k8s}, 198.51.100.0/28]")
    );
    assert!(read("access.yaml").contains("    - {path: /, role: csi}\n    - {path: /sdn, role: PVEAuditor}\n"));
    lab.plan().exits(1).says("ProxmoxIpSet/k8s-nodes").says("1 to change");
}

#[test]
fn what_is_deleted_by_hand_comes_back_and_a_mark_does_not_outlive_its_object() {
    let lab = Lab::new();
    lab.declare(manifest("ProxmoxPool", "one", "") + &manifest("ProxmoxPool", "two", ""));
    lab.converge();
    for pool in ["one", "two"] {
        by_hand(&lab, &format!("DELETE /pools?poolid={pool}"), Value::Null);
    }
    lab.declare(manifest("ProxmoxPool", "one", ""));
    lab.converge();
    by_hand(&lab, "POST /pools", json!({"poolid": "two"}));
    lab.converge();
    assert_eq!(lines(&lab, "pools."), ["one=", "two="]);
}

#[test]
fn what_was_typed_by_hand_is_imported_as_it_is_meant_and_outlives_a_change() {
    let lab = Lab::new();
    by_hand(&lab, "POST /storage", json!({"storage": "plain", "type": "dir", "path": "/a", "is_mountpoint": "no"}));
    by_hand(&lab, "POST /storage", json!({"storage": "below", "type": "dir", "path": "/b/c", "is_mountpoint": "/b"}));
    by_hand(&lab, "POST /access/roles", json!({"roleid": "empty"}));
    let job = json!({"id": "all", "all": 1, "schedule": "daily", "storage": "local", "mailto": "root", "prune-backups": "keep-last=2"});
    by_hand(&lab, "POST /cluster/backup", job);
    by_hand(
        &lab,
        "POST /cluster/mapping/usb",
        json!({"id": "stick", "map": ["node=pve1,id=1d6b:0002,description=left"]}),
    );
    by_hand(&lab, "POST /cluster/firewall/aliases", json!({"name": "Office", "cidr": "203.0.113.0/24"}));
    lab.run(&["import"]).says("another folder as the mount point");
    lab.run(&["render"]).says("kind: ProxmoxRole").says("- root").omits("isMountPoint").omits("null");
    lab.converge();

    let file = |name: &str| format!("pve/{name}.yaml");
    lab.edit(&file("mappings"), "1d6b:0002", "1d6b:0003");
    lab.edit(&file("firewall"), "203.0.113.0/24", "198.51.100.0/24");
    lab.converge();
    assert!(lines(&lab, "usbMappings.stick.map=")[0].contains("description=left"));
    assert_eq!(lines(&lab, "clusterFirewall.aliases.office.name="), ["Office"]);
}
