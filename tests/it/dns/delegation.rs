//! `delegate: true`, with `delv` as the validating resolver.

use super::{add_server, lab_on};
use crate::support::lab::{Lab, Run};
use crate::support::pdns::{Release, Storage};
use crate::support::{manifest, zone};
use std::process::Command;
use std::sync::{Arc, Mutex};

fn child(more: &str) -> String {
    let records = "[{name: ns, type: A, value: 192.0.2.54}, {name: www, type: A, value: 192.0.2.1}]";
    manifest("DnsZone", "k8s.lab.test", &format!("nameservers: [ns], delegate: true, records: {records}, {more}"))
}

/// Gives a function that says what a resolver which trusts the parent's key makes of a name in the child.
fn resolver(lab: &Lab) -> impl Fn() -> String + Send + Sync + use<> {
    let key = lab.dns.dig("lab.test", "DNSKEY").remove(0);
    let words: Vec<&str> = key.split(' ').collect();
    let anchor = format!("trust-anchors {{ lab.test. static-key {} \"{}\"; }};", words[2..5].join(" "), words[5]);
    let (file, port) = (lab.root.path().join("anchor"), lab.dns.port.to_string());
    std::fs::write(&file, anchor).unwrap();
    move || {
        let mut delv = Command::new("delv");
        let said =
            Run::of(delv.args(["@127.0.0.1", "-p", &port, "+root=lab.test", "-a"]).arg(&file).arg("www.k8s.lab.test"))
                .all();
        ["fully validated", "unsigned answer"]
            .iter()
            .find(|verdict| said.contains(**verdict))
            .map_or(said, |it| it.to_string())
    }
}

#[test]
#[ignore = "needs PowerDNS and BIND's tools"]
fn signing_is_turned_on_and_off_and_the_child_validates_after_every_write() {
    for server in [(Release::V47, Storage::Sqlite), (Release::V51, Storage::Lmdb)] {
        let lab = lab_on(server);
        let declare = |more: &str| lab.declare(zone("lab.test", "dnssec: true, ttl: 2") + &child(more));
        declare("");
        lab.converge();
        assert_eq!(lab.dns.api.values("lab.test", "ns.k8s.lab.test", "A"), ["192.0.2.54"]);
        let (resolve, verdicts) = (resolver(&lab), Arc::new(Mutex::new(Vec::new())));
        let shared = verdicts.clone();
        lab.dns.meddle(move |request, pass_on| {
            let is_write = request.method() != "GET";
            let reply = pass_on(request);
            shared.lock().unwrap().extend(is_write.then(&resolve));
            Some(reply)
        });

        declare("dnssec: true");
        lab.converge();
        declare("");
        lab.policy("destroy: [DnsZone/k8s.lab.test/dnssec]");
        lab.plan().says("the keys stay while lab.test on provider `dns` has a DS record");
        lab.converge().says("record that no resolver has its DS record any more");
        assert_eq!(lab.dns.api.zone("k8s.lab.test")["dnssec"], false);
        let mut verdicts = verdicts.lock().unwrap().clone();
        verdicts.dedup();
        assert_eq!(verdicts, ["unsigned answer", "fully validated", "unsigned answer"]);
    }
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_parent_on_another_server_follows_the_child_and_keys_outlive_the_cached_ds() {
    let lab = lab_on((Release::V49, Storage::Lmdb));
    let parent = add_server(&lab, "dns2", (Release::V47, Storage::Sqlite));
    lab.declare(child("provider: dns, dnssec: true"));
    lab.apply().exits(0);
    let ds = lab.dns.api.call("GET", "/zones/k8s.lab.test./cryptokeys", &serde_json::Value::Null)[0]["ds"].take();
    let ds =
        ds.as_array().unwrap().iter().filter_map(|ds| ds.as_str()).find(|ds| ds.contains(" 13 2 ")).unwrap().to_owned();
    lab.plan().exits(0).says(&format!("k8s.lab.test. DS {ds}")).says("k8s.lab.test. NS ns.k8s.lab.test.");

    parent.api.create_zone("lab.test");
    lab.converge();
    let stored = |name: &str, rtype: &str| parent.api.values("lab.test", name, rtype);
    assert_eq!([stored("k8s.lab.test", "NS"), stored("k8s.lab.test", "DS")].concat(), ["ns.k8s.lab.test.", &ds]);
    lab.edit("main.yaml", "192.0.2.54", "192.0.2.55");
    lab.converge();
    assert_eq!(stored("ns.k8s.lab.test", "A"), ["192.0.2.55"]);

    lab.edit("main.yaml", "dnssec: true", "dnssec: false");
    lab.policy("destroy: [DnsZone/k8s.lab.test/dnssec]");
    lab.apply().exits(1).says("since resolvers may still have the DS record");
    assert!(stored("k8s.lab.test", "DS").is_empty() && lab.dns.api.zone("k8s.lab.test")["dnssec"] == true);

    // An orphan stays delegated, until it is destroyed.
    lab.declare("");
    lab.policy("");
    lab.apply().exits(1);
    assert_eq!(stored("k8s.lab.test", "NS").len(), 1);
    lab.policy("destroy: [DnsZone/k8s.lab.test]");
    lab.apply().exits(1).says("since resolvers may still have the DS record");
    // As if an hour had passed.
    lab.dns.api.call("PUT", "/zones/k8s.lab.test./metadata/X-TRUEUP-DS", &serde_json::json!({"metadata": ["until 1"]}));
    lab.converge();
    assert_eq!(parent.api.zone("lab.test")["rrsets"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_zone_is_destroyed_only_after_its_ds_record_has_left_the_caches_and_then_its_name_servers_go() {
    let lab = lab_on((Release::V47, Storage::Sqlite));
    let parent = zone("lab.test", "ttl: 2");
    lab.declare(parent.clone() + &child("dnssec: true"));
    lab.converge();
    lab.declare(parent);
    lab.policy("destroy: [DnsZone/k8s.lab.test]");
    let said = lab.converge().stderr;
    let steps = ["/DS: delete", "its parent has no DS record any more", "destroy the zone", "lab.test: 2 changes"];
    assert!(steps.map(|step| said.find(step).unwrap_or_else(|| panic!("no {step} in {said}"))).is_sorted(), "{said}");
    assert_eq!(lab.dns.api.zone("lab.test")["rrsets"].as_array().unwrap().len(), 2);
}

#[test]
#[ignore = "needs PowerDNS"]
fn keys_wait_for_the_longest_time_to_live_that_their_ds_record_has_had() {
    let lab = lab_on((Release::V47, Storage::Sqlite));
    for ttl in ["ttl: 3600", "ttl: 1"] {
        lab.declare(zone("lab.test", ttl) + &child("dnssec: true"));
        lab.converge();
    }
    lab.declare(zone("lab.test", "ttl: 1") + &child(""));
    lab.policy("destroy: [DnsZone/k8s.lab.test/dnssec]");
    lab.apply().exits(1).says("since resolvers may still have the DS record");
    assert_eq!(lab.dns.api.zone("k8s.lab.test")["dnssec"], true);
}
