//! Filters, and importing beside what is there already.

use super::{adoptions, imported, specs};
use crate::support::lab::Lab;
use crate::support::{manifest, vm, zone};
use serde_json::json;

fn estate() -> Lab {
    let lab = Lab::new();
    let guest = |vmid: u32, host: &str, name: &str, tags: &str| json!({"vmid": vmid, "host": host, "config": {"name": name, "tags": tags}});
    lab.cause(
        "guests",
        json!([
            guest(100, "pve1", "web-1", "prod;web"),
            guest(101, "pve1", "web-2", "web"),
            guest(200, "pve3", "db", "prod")
        ]),
    );
    for zone in ["a.test", "b.test"] {
        lab.dns.api.create_zone(zone);
        lab.dns.api.replace(zone, &format!("www.{zone}"), "A", "192.0.2.1");
    }
    lab
}

#[test]
fn filters_pick_and_narrow_and_one_that_matches_nothing_is_refused() {
    let lab = estate();
    let cases = [
        ("--provider dns", "DnsZone/a.test DnsZone/b.test"),
        ("--zone A.test.", "DnsZone/a.test"),
        ("--vmid 100-199", "ProxmoxVM/web-1 ProxmoxVM/web-2"),
        ("--tag prod --vmid 100-101", "ProxmoxVM/web-1"),
        ("--tag prod --name WEB*", "ProxmoxVM/web-1"),
        ("--vmid 200 --zone b.test", "DnsZone/b.test ProxmoxVM/db"),
        ("--name *b", "ProxmoxCluster/lab ProxmoxVM/db"),
    ];
    let run = |flags: &str| lab.run(&[&["import", "-o", "json"], &flags.split(' ').collect::<Vec<_>>()[..]].concat());
    for (flags, wanted) in cases {
        assert_eq!(imported(&run(&format!("--dry-run {flags}")).exits(0)).join(" "), wanted, "{flags}");
    }
    run("--vmid 100,999").exits(2).says("nothing matches `--vmid 999`");
    run("--pool none").exits(2).says("nothing matches `--pool none`");
    run("--provider pev").exits(2).says("did you mean `pve`?");
    run("--vmid 5-1").exits(2).says("rising range");
    assert_eq!(std::fs::read_dir(lab.dir()).unwrap().count(), 1);
}

#[test]
fn a_folder_that_is_no_project_becomes_one() {
    let lab = estate();
    lab.configure(|config| config["project"] = json!("site"));
    lab.run(&["import", "../new/site"]).exits(0).says("Project/site");
    assert_eq!(adoptions(&lab, "../new/site").len(), 13);
    let root = lab.root.path().join("new/site");
    let text = std::fs::read_to_string(root.join("pve/db.yaml")).unwrap();
    assert!(root.join("pve").join(text.lines().next().unwrap().split_once("$schema=").unwrap().1).is_file());
    lab.run(&["import", "../config.yaml/below"]).exits(2).says("a folder cannot be made there");
}

#[test]
fn no_file_is_overwritten_and_what_has_an_owner_stays_out() {
    let lab = estate();
    lab.write("../other/trueup.yaml", manifest("Project", "other", ""));
    let record = |name: &str| format!("records: [{{name: {name}, type: A, value: 192.0.2.2}}]");
    let theirs = vm("theirs", 300, "")
        + &zone("c.test", "")
        + &manifest("DnsRecords", "x", &format!("zone: a.test, {}", record("x")));
    lab.write("../other/main.yaml", theirs);
    lab.run(&["apply", "../other", "--yes"]).exits(0);
    let ours = vm("db", 301, "")
        + &zone("ours.test", "ttl: 60")
        + &manifest("DnsRecords", "y", &format!("zone: b.test, {}", record("y")));
    lab.declare(ours.clone() + &vm("gone", 302, ""));
    lab.converge();
    lab.declare(&ours);
    lab.dns.api.replace("ours.test", "stray.ours.test", "A", "192.0.2.3");
    let short = json!({"name": "www.b.test.", "type": "A", "ttl": 5, "changetype": "REPLACE", "records": [{"content": "192.0.2.1"}]});
    lab.dns.api.patch("b.test", short);
    lab.write("pve/web-1.yaml", "# mine\n");
    lab.edit_guest(101, json!({"tags": "trueup-hold"}));
    lab.policy("suspend: true");

    lab.run(&["import"])
        .exits(0)
        .says("guest 300 on provider `pve`: it belongs to ProxmoxVM/theirs of project `other`")
        .says("zone c.test on provider `dns`: it belongs to")
        .says("DnsZone/a.test x/A: it belongs to project `other`")
        .says("orphan ProxmoxVM/gone")
        .says("ProxmoxVM/web-2: it is on hold")
        .says("pve/web-1-2.yaml");
    assert_eq!(std::fs::read_to_string(lab.dir().join("pve/web-1.yaml")).unwrap(), "# mine\n");
    assert_eq!(specs(&lab, ".")["ProxmoxVM/db-200"]["name"], "db");
    lab.policy("");
    lab.declare(ours + &vm("gone", 302, ""));
    let wanted = "DnsRecord/stray.ours.test/A DnsRecord/www.a.test/A DnsRecord/www.b.test/A DnsZone/a.test DnsZone/b.test \
                  ProxmoxMapping/dongle ProxmoxMapping/gpu ProxmoxStorage/local ProxmoxStorage/local-lvm \
                  ProxmoxStorage/shared ProxmoxVM/db-200 ProxmoxVM/debian-12-cloud ProxmoxVM/web-1";
    let mut adopted = adoptions(&lab, ".");
    adopted.sort();
    assert_eq!(adopted.join(" "), wanted);
    lab.run(&["import"]).exits(0).says("Found nothing to import");
    lab.converge();
    lab.run(&["plan", "../other"]).exits(0);
}

#[test]
fn a_name_that_is_listed_to_go_is_not_declared() {
    let lab = estate();
    lab.policy("release: [DnsZone/a.test], destroy: [ProxmoxVM/db]");
    lab.run(&["import"]).exits(0).says("DnsZone/a.test: trueup.yaml lists").says("ProxmoxVM/db: trueup.yaml lists");
    lab.policy("");
    assert_eq!(imported(&lab.run(&["import", "-o", "json"])), ["DnsZone/a.test", "ProxmoxVM/db"]);
}

#[test]
fn what_cannot_be_read_is_an_error_and_a_second_run_adds_it() {
    let lab = estate();
    lab.cause("hosts/pve3", json!({"up": false}));
    lab.dns.meddle(|_, _| None);
    lab.run(&["import"]).exits(2).says("its host pve3 is offline").says("provider `dns`:").says("Imported 9 resources");
    lab.run(&["import", "--vmid", "100"]).exits(0);
    lab.cause("hosts/pve3", json!({"up": true}));
    lab.dns.stop_meddling();
    let second = lab.run(&["import", "more", "-o", "json"]).exits(0).says("more/pve/db.yaml");
    assert_eq!(imported(&second), ["DnsZone/a.test", "DnsZone/b.test", "ProxmoxVM/db"]);
}

#[test]
fn a_faulty_project_or_an_unread_folder_gets_no_files() {
    let lab = estate();
    lab.policy("exclude: [dns]");
    lab.run(&["import"]).exits(2).says("the project would not read dns/a.test.yaml");
    lab.policy("");
    lab.write("pve", "a file in the way");
    lab.run(&["import"]).exits(2).says("cannot write");
    assert!(!lab.dir().join("dns/a.test.yaml").exists());
    lab.declare(manifest("ProxmoxVM", "bad", "memroy: 1"));
    lab.run(&["import"]).exits(2).says("main.yaml");
}

#[test]
fn an_imported_container_that_is_gone_is_not_made_up() {
    let lab = Lab::new();
    let spec = "vmid: 400, rootfs: {storage: local-lvm, size: 1GiB}";
    lab.declare(manifest("ProxmoxContainer", "ct", spec));
    lab.plan().exits(2).says("has no `osTemplate`");
    lab.declare(manifest("ProxmoxContainer", "ct", &format!("{spec}, lifecycle: {{adopt: true}}")));
    lab.apply_without_writes().exits(2).says("no such container to adopt");
}

#[test]
fn a_new_folder_does_not_take_the_name_of_a_project_in_use() {
    let lab = estate();
    lab.configure(|config| config["project"] = json!("site"));
    lab.write("../site/trueup.yaml", manifest("Project", "site", ""));
    let records = "zone: a.test, records: [{name: x, type: A, value: 192.0.2.2}]";
    lab.write("../site/main.yaml", manifest("DnsRecords", "x", records));
    lab.run(&["apply", "../site", "--yes"]).exits(0);
    lab.run(&["import", "../second"]).exits(2).says("`site` has DnsRecord/x.a.test/A already");
    assert!(!lab.root.path().join("second").exists());

    lab.write("../b.test.yaml", "www: {type: A, value: 192.0.2.1}\n");
    let import = |folder| lab.run(&["import", folder, "--octodns", "../b.test.yaml"]).exits(0);
    import("../second").says("the host configuration is for site").says("nameservers");
    lab.run(&["plan", "../second"]).exits(2).says("the host configuration is for `site`");
    lab.write("../site/zone.yaml", manifest("DnsZone", "b.test", "nameservers: [ns1.a.test.]"));
    import("../site").omits("new project").omits("nameservers");
}

#[test]
fn no_link_leads_a_file_out_of_the_folder() {
    let lab = estate();
    let [new, outside] = ["new", "outside"].map(|name| lab.root.path().join(name));
    [&new, &outside].into_iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    std::os::unix::fs::symlink(&outside, new.join(".trueup")).unwrap();
    for verb in ["import", "init"] {
        lab.run(&[verb, "../new"]).exits(2).says(".trueup is a symbolic link");
    }
    assert_eq!(std::fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn notes_and_options_that_may_hold_a_password_stay_out_of_the_manifests() {
    let lab = Lab::new();
    let guest = |vmid: u32, name: &str, description: &str| {
        let config = json!({"name": name, "description": description});
        json!({"vmid": vmid, "host": "pve1", "config": config})
    };
    let mut with_option = guest(102, "c", "Ask ops");
    with_option["config"]["args"] = json!("-spice port=5900,password=canary");
    lab.cause(
        "guests",
        json!([guest(100, "a", "root pw is canary"), guest(101, "b", "https://ops:canary@b.test"), with_option]),
    );
    let run = lab.run(&["import", "--provider", "pve"]).exits(0).omits("canary");
    run.says("description: it may hold a password").says("options.args: it may hold a password");
    let specs = specs(&lab, ".");
    assert!(!specs.to_string().contains("canary"), "{specs}");
    assert_eq!(specs["ProxmoxVM/c"]["description"], "Ask ops");
    assert!(adoptions(&lab, ".").contains(&"ProxmoxVM/a".to_owned()));
}
