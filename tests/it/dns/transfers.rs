//! A real primary and a real secondary.

use super::{add_server, lab_on};
use crate::support::dns::Dns;
use crate::support::lab::Lab;
use crate::support::pdns::{Release, Storage};
use crate::support::{manifest, until, zone};
use serde_json::{Value, json};

fn pair() -> (Lab, Dns) {
    let lab = lab_on((Release::V47, Storage::Sqlite));
    let second = add_server(&lab, "dns2", (Release::V51, Storage::Lmdb));
    (lab, second)
}

fn secondary(lab: &Lab, name: &str, more: &str) -> String {
    let spec = format!("provider: dns2, name: {name}, primaries: ['127.0.0.1:{}'], {more}", lab.dns.port);
    manifest("DnsZone", &format!("copy.{name}"), &spec)
}

fn keys(server: &Dns) -> Vec<String> {
    let listed = server.api.call("GET", "/tsigkeys", &Value::Null);
    listed.as_array().unwrap().iter().map(|key| key["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
#[ignore = "needs PowerDNS"]
fn the_zones_scenario_converges_and_its_key_is_corrected_changed_and_removed() {
    let (lab, second) = pair();
    lab.copy("tests/scenarios/zones");
    lab.edit("dns.yaml", "5300", &lab.dns.port.to_string());
    lab.converge();
    assert_eq!(second.dig("lab.test", "NS"), ["172800 NS ns1.lab.test."]);
    assert_eq!(second.dig("printer._ipp._tcp.lab.test", "TXT"), [r#"3600 TXT "txtvers=1" "rp=queue""#]);
    assert_eq!(second.dig("k8s.lab.test", "DS").len(), 1);
    assert_eq!(lab.dns.dig("6.2.0.192.in-addr.arpa", "PTR"), ["3600 PTR nas.lab.test."]);
    let secret = lab.run(&["secret", "transfer-key"]).exits(0).stdout.trim().to_owned();
    assert_eq!(second.api.call("GET", "/tsigkeys/transfer.", &Value::Null)["key"], secret.as_str());

    second.api.call("PUT", "/tsigkeys/transfer.", &json!({"key": "b3RoZXI="}));
    lab.edit("dns.yaml", "192.0.2.53", "192.0.2.54");
    lab.converge().says("DnsTsigKey/transfer/dns2").says("1 corrected").omits(&secret);
    assert_eq!(second.dig("ns1.lab.test", "A"), ["3600 A 192.0.2.54"]);

    lab.edit("dns.yaml", "  secret:", "  algorithm: hmac-sha512\n  secret:");
    lab.edit("dns.yaml", "192.0.2.54", "192.0.2.55");
    lab.converge();
    assert_eq!((second.dig("ns1.lab.test", "A"), keys(&lab.dns).len()), (vec!["3600 A 192.0.2.55".to_owned()], 2));

    let whole = std::fs::read_to_string(lab.dir().join("dns.yaml")).unwrap();
    lab.write("dns.yaml", whole.split_once("---\n").unwrap().1);
    lab.apply_without_writes().exits(1).says("the zone lab.test still uses it");
    lab.edit("dns.yaml", "{keys: [transfer]}", "{addresses: 127.0.0.1}");
    lab.edit("dns.yaml", "  transfer: {keys: [transfer]}\n", "");
    lab.edit("dns.yaml", "192.0.2.55", "192.0.2.56");
    lab.converge();
    assert_eq!(second.dig("ns1.lab.test", "A"), ["3600 A 192.0.2.56"]);
    assert_eq!([keys(&lab.dns), keys(&second)].concat(), [""; 0]);
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_secondary_whose_transfers_are_refused_waits_and_is_then_a_problem() {
    let (lab, second) = pair();
    lab.declare(zone("lab.test", "provider: dns, kind: primary") + &secondary(&lab, "lab.test", "kind: secondary"));
    let apply = lab.spawn(&["apply", "--yes"]);
    apply.wait_for("ask for a transfer");
    drop(apply);
    lab.plan().exits(1).says("it waits for a transfer: it has not been transferred yet");

    let path = "/zones/lab.test./metadata/X-TRUEUP-ASKED";
    let note = second.api.call("GET", path, &Value::Null)["metadata"][0].as_str().unwrap().to_owned();
    let long_ago = format!("{} 1700000000", note.rsplit_once(' ').unwrap().0);
    second.api.call("PUT", path, &json!({"metadata": [long_ago]}));
    lab.apply_without_writes().exits(2).says("its transfers fail").says("allows this server's address or key");

    let transfer = format!("transfer: {{addresses: [127.0.0.0/8], alsoNotify: ['127.0.0.1:{}']}}", second.port);
    lab.edit("main.yaml", "kind: primary", &format!("kind: primary, {transfer}"));
    lab.converge();
    // With no further run of trueup, only the primary's notice can bring this about.
    lab.dns.api.replace("lab.test", "new.lab.test", "A", "192.0.2.1");
    until("the notice", || !second.dig("new.lab.test", "A").is_empty());

    lab.edit("main.yaml", "primaries: [", "primaries: ['[::1]:5300', ");
    lab.converge();
    assert!(second.api.zone("lab.test")["masters"].to_string().contains("[::1]:5300"));
    lab.declare(zone("lab.test", "provider: dns, kind: primary"));
    lab.policy("destroy: [DnsZone/copy.lab.test]");
    lab.converge();
    assert_eq!(second.api.zones(), [""; 0]);
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_member_of_a_catalog_appears_on_its_consumer() {
    let (lab, second) = pair();
    let open = "provider: dns, transfer: {addresses: [127.0.0.1]}";
    lab.declare(
        manifest("DnsZone", "catalog.test", &format!("{open}, kind: producer"))
            + &zone("lab.test", &format!("{open}, kind: primary, catalog: catalog.test"))
            + &secondary(&lab, "catalog.test", "kind: consumer"),
    );
    let steps = lab.apply().exits(0).all();
    let (_, after_consumer) = steps.split_once("DnsZone/copy.catalog.test: create the zone").unwrap();
    assert!(!after_consumer.contains("DnsZone/lab.test: "), "{steps}");
    until("the member", || {
        lab.apply().exits(0);
        !second.dig("lab.test", "NS").is_empty()
    });
    lab.run(&["import", "--provider", "dns2", "--dry-run"]).says("as its catalog zone says");
    lab.edit("main.yaml", ", catalog: catalog.test", "");
    lab.apply().exits(0);
    assert_eq!(lab.dns.api.zone("lab.test")["catalog"], "");
}

#[test]
#[ignore = "needs PowerDNS"]
fn someone_elses_key_is_neither_overwritten_nor_deleted_while_in_use() {
    let lab = lab_on((Release::V49, Storage::Postgres));
    let key = || lab.dns.api.call("GET", "/tsigkeys/transfer.", &Value::Null)["key"].take();
    lab.dns.api.call("POST", "/tsigkeys", &json!({"name": "transfer", "algorithm": "hmac-sha256", "key": "b3RoZXI="}));
    lab.declare(manifest("DnsTsigKey", "transfer", "secret: not base64"));
    lab.plan().exits(2).says("not base64");
    lab.declare(manifest("DnsTsigKey", "transfer", "secret: {generated: transfer}"));
    lab.apply_without_writes().exits(2).says("adopt");
    lab.edit("main.yaml", "secret:", "lifecycle: {adopt: true}, secret:");
    lab.converge();
    assert_ne!(key(), "b3RoZXI=");

    lab.dns.api.create_zone("theirs.test");
    lab.dns.api.call("PUT", "/zones/theirs.test.", &json!({"master_tsig_key_ids": ["transfer."]}));
    lab.declare("");
    lab.apply().exits(2).says("the zone theirs.test still uses it");
    lab.policy("release: [DnsTsigKey/transfer]");
    lab.apply().exits(0);
    assert_eq!(keys(&lab.dns), ["transfer"]);
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_key_with_a_stored_mark_of_format_1_is_still_the_project_s() {
    let lab = lab_on((Release::V47, Storage::Sqlite));
    let stored: Vec<Value> = crate::support::action::read("tests/formats/marks/v1/powerdns-keys.json");
    stored.iter().for_each(|key| _ = lab.dns.api.call("POST", "/tsigkeys", key));
    lab.declare("");
    lab.plan().exits(1).says("- DnsTsigKey/transfer");
    lab.converge();
    assert_eq!(keys(&lab.dns), [""; 0]);
}
