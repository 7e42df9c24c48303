//! Hand edits to a zone that trueup must not overwrite: ignored keys, and DNSSEC keys.

use crate::powerdns::on_every_backend;
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::{manifest, zone};
use serde_json::{Value, json};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

on_every_backend!(
    ignored_values_outlast_a_new_time_to_live,
    an_edit_between_the_plan_and_the_write_is_kept,
    removed_keys_are_not_replaced_until_that_is_asked_for,
    swapped_keys_are_held_until_they_are_accepted,
);

fn with_ignored(ignored: &str, records: &str) -> String {
    let spec = format!("zone: lab.test, lifecycle: {{ignore: [{ignored}]}}, records: [{records}]");
    zone("lab.test", "") + &manifest("DnsRecords", "web", &spec)
}

fn edit(name: &str, rtype: &str, ttl: u32, records: Value) -> Value {
    json!({"name": name, "type": rtype, "ttl": ttl, "changetype": "REPLACE", "records": records})
}

fn ignored_values_outlast_a_new_time_to_live(lab: &Lab) {
    let edits = [
        ("A", "192.0.2.1", json!([{"content": "192.0.2.7"}, {"content": "192.0.2.8", "disabled": true}])),
        ("AAAA", "'2001:db8::1'", json!([{"content": "::ffff:c000:201"}])),
        ("MX", "10 mail", json!([{"content": "20 Mail.Example.TEST."}])),
        ("TXT", "plain", json!([{"content": r#""one" "\233\;""#}])),
    ];
    let declare = |ttl: u32| {
        let records =
            edits.iter().map(|(rtype, value, _)| format!("{{name: a, type: {rtype}, value: {value}, ttl: {ttl}}},"));
        lab.declare(with_ignored("values", &records.collect::<String>()));
    };
    let found =
        |key: &str| edits.each_ref().map(|(rtype, ..)| lab.dns.api.rrset("lab.test", "a.lab.test", rtype)[key].take());
    declare(300);
    lab.converge();
    for (rtype, _, records) in &edits {
        lab.dns.api.patch("lab.test", edit("a.lab.test.", rtype, 300, records.clone()));
    }
    let edited = found("records");
    declare(600);
    lab.converge().says("4 changed");
    assert_eq!(found("records"), edited);
    assert_eq!(found("ttl"), [600; 4]);
}

/// Makes a hand edit just after the survey has read the zone.
fn edit_after_the_survey(lab: &Lab, rrset: Value) {
    let api = lab.dns.api.clone();
    let reads = AtomicUsize::new(0);
    lab.dns.meddle(move |request, pass_on| {
        let reads_zone = request.method() == "GET" && request.uri().path().ends_with("/zones/lab.test.");
        let response = pass_on(request);
        if reads_zone && reads.fetch_add(1, SeqCst) == 0 {
            api.patch("lab.test", rrset.clone());
        }
        Some(response)
    });
}

fn an_edit_between_the_plan_and_the_write_is_kept(lab: &Lab) {
    let record = |value: &str, ttl: u32| format!("{{name: a, type: A, value: {value}, ttl: {ttl}}}");
    let served = || {
        let rrset = lab.dns.api.rrset("lab.test", "a.lab.test", "A");
        json!([rrset["records"][0]["content"], rrset["ttl"]])
    };
    lab.declare(with_ignored("values", &record("192.0.2.1", 300)));
    lab.converge();
    lab.declare(with_ignored("values", &record("192.0.2.1", 600)));
    edit_after_the_survey(lab, edit("a.lab.test.", "A", 300, json!([{"content": "192.0.2.7"}])));
    lab.converge();
    assert_eq!(served(), json!(["192.0.2.7", 600]));

    lab.declare(with_ignored("ttl", &record("192.0.2.2", 600)));
    edit_after_the_survey(lab, edit("a.lab.test.", "A", 60, json!([{"content": "192.0.2.7"}])));
    lab.converge();
    assert_eq!(served(), json!(["192.0.2.2", 60]));

    lab.declare(zone("lab.test", "soa: {retry: 900}"));
    let soa = "ns1.lab.test. Ops.lab.test. 5 7200 3600 604800 3600";
    edit_after_the_survey(lab, edit("lab.test.", "SOA", 120, json!([{"content": soa}])));
    lab.converge();
    let soa = lab.dns.api.values("lab.test", "lab.test", "SOA").remove(0);
    assert!(soa.starts_with("ns1.lab.test. Ops.lab.test. ") && soa.ends_with(" 7200 900 604800 3600"), "{soa}");
    assert_eq!(lab.dns.api.rrset("lab.test", "lab.test", "SOA")["ttl"], 120);
}

fn keys(lab: &Lab) -> Value {
    lab.dns.api.call("GET", "/zones/lab.test./cryptokeys", &Value::Null)
}

fn sign_by_hand(lab: &Lab, is_signed: bool) {
    lab.dns.api.call("PUT", "/zones/lab.test.", &json!({"dnssec": is_signed}));
}

fn removed_keys_are_not_replaced_until_that_is_asked_for(lab: &Lab) {
    lab.declare(zone("lab.test", "dnssec: true"));
    lab.converge();
    sign_by_hand(lab, false);
    for policy in ["", "drift: enforce"] {
        lab.policy(policy);
        lab.apply_without_writes().exits(1).says("drift, held").says("take `dnssec` out of the manifest");
    }
    // Neither other changes to the zone nor a new adoption bring a key along.
    lab.dns.api.call("DELETE", "/zones/lab.test./metadata/X-TRUEUP-MARK", &Value::Null);
    lab.declare(zone("lab.test", "dnssec: true, kind: primary, lifecycle: {adopt: true}"));
    lab.apply().exits(1).says("removed or deactivated");
    assert_eq!(lab.dns.api.zone("lab.test")["kind"], "Master");
    assert_eq!(keys(lab), json!([]));

    lab.declare(zone("lab.test", ""));
    lab.converge();
    lab.declare(zone("lab.test", "dnssec: true"));
    lab.converge().says("needs a DS record");
    assert_eq!(keys(lab).as_array().unwrap().len(), 1);
}

fn swapped_keys_are_held_until_they_are_accepted(lab: &Lab) {
    lab.declare(zone("lab.test", "dnssec: true"));
    lab.converge();
    let tag = keys(lab)[0]["ds"][0].as_str().unwrap().split(' ').next().unwrap().to_owned();
    sign_by_hand(lab, false);
    sign_by_hand(lab, true);
    lab.apply_without_writes().exits(1).says(&format!("no longer signed with the key {tag}"));
    lab.run(&["drift"]).exits(1).says("signed with another key");
    lab.dns.api.call("DELETE", "/zones/lab.test./metadata/X-TRUEUP-KEYS", &Value::Null);
    lab.converge();
    sign_by_hand(lab, false);
    sign_by_hand(lab, true);
    lab.plan().exits(1);
}

#[test]
#[ignore = "needs pdns_server and pdnsutil"]
fn a_key_that_stops_serving_is_held_and_a_rollover_is_not() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.declare(zone("lab.test", "dnssec: true"));
    lab.converge();
    let first = keys(&lab)[0]["id"].take();
    for (stop, resume) in [("deactivate", "activate"), ("unpublish", "publish")] {
        lab.dns.pdnsutil(&format!("{stop}-zone-key lab.test {first}"));
        lab.apply_without_writes().exits(1).says("no longer signed with the key");
        lab.dns.pdnsutil(&format!("{resume}-zone-key lab.test {first}"));
        lab.apply_without_writes().exits(0);
    }

    lab.dns.pdnsutil("add-zone-key lab.test ksk active ecdsa256");
    lab.converge();
    lab.dns.pdnsutil(&format!("remove-zone-key lab.test {first}"));
    lab.converge();

    lab.dns.pdnsutil("disable-dnssec lab.test");
    lab.dns.pdnsutil("secure-zone lab.test");
    lab.apply().exits(1).says("`pdnsutil set-meta lab.test X-TRUEUP-KEYS`");
    lab.dns.pdnsutil("set-meta lab.test X-TRUEUP-KEYS");
    lab.converge();
}
