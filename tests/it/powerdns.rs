//! What trueup does to a PowerDNS server. Each test runs on the simulator and on both real backends.

use crate::support::dns::Backend;
use crate::support::http::respond;
use crate::support::lab::Lab;
use crate::support::{manifest, zone};
use serde_json::json;
use std::collections::BTreeSet;

macro_rules! on_every_backend {
    ($($test:ident),+ $(,)?) => {
        mod simulated {
            $(#[test] fn $test() { super::$test(&super::Lab::new()) })+
        }
        mod sqlite {
            $(#[test] #[ignore = "needs pdns_server"] fn $test() { super::$test(&super::Lab::start(super::Backend::SQLITE, &[])) })+
        }
        mod lmdb {
            $(#[test] #[ignore = "needs pdns_server"] fn $test() { super::$test(&super::Lab::start(super::Backend::LMDB, &[])) })+
        }
    };
}
pub(crate) use on_every_backend;

on_every_backend!(
    changes_to_a_zone_go_out_in_one_patch,
    a_change_beyond_the_body_limit_is_split,
    records_are_found_in_a_zone_that_no_manifest_names_without_reading_the_others,
    hand_edits_are_drift_and_unmarked_records_stay,
    an_exclusive_zone_spares_only_what_it_must,
    a_name_that_the_server_refuses_fails_alone,
    records_that_would_not_be_served_are_refused,
    a_busy_backend_is_tried_again,
    pointers_go_to_a_reverse_zone_that_is_already_there,
);

fn addresses(names: impl IntoIterator<Item = impl std::fmt::Display>, address: &str) -> String {
    format!(
        "records: [{}]",
        names.into_iter().map(|name| format!("{{name: {name}, type: A, value: {address}}},\n")).collect::<String>()
    )
}

fn patches(lab: &Lab) -> usize {
    lab.dns.requests().iter().filter(|request| request.starts_with("PATCH")).count()
}

fn changes_to_a_zone_go_out_in_one_patch(lab: &Lab) {
    lab.declare(zone("lab.test", &addresses(["a", "b", "c"], "192.0.2.1")));
    lab.converge();
    assert_eq!(patches(lab), 1);
    lab.declare(
        zone("lab.test", &addresses(["b", "d"], "192.0.2.2"))
            + &manifest("DnsRecords", "more", "zone: lab.test, records: [{name: c, type: CNAME, value: b}]"),
    );
    lab.converge().says("2 created, 1 changed, 2 deleted");
    assert_eq!(patches(lab), 2);
}

fn a_change_beyond_the_body_limit_is_split(lab: &Lab) {
    let text = |index| format!("{{name: t{index}, type: TXT, value: {}}},\n", "x".repeat(20_000));
    lab.declare(zone("lab.test", &format!("records: [{}]", (0..110).map(text).collect::<String>())));
    lab.converge().says("111 created");
    assert_eq!(patches(lab), 2);
}

#[test]
#[ignore = "needs pdns_server"]
fn a_zone_large_enough_to_be_shared_among_cores_loses_and_mixes_up_nothing() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    let reach = |numbers: std::ops::Range<usize>, network: &str, summary: &str| {
        let address = |number: usize| format!("{network}.{}", number % 250);
        let record = |number| format!("{{name: h{number}, type: A, value: {}}},\n", address(number));
        lab.declare(zone("lab.test", &format!("records: [{}]", numbers.clone().map(record).collect::<String>())));
        lab.converge().says(summary);
        let served = lab.dns.api.zone("lab.test");
        let served = served["rrsets"].as_array().unwrap().iter().filter(|rrset| rrset["type"] == "A");
        let served = served.map(|rrset| json!([rrset["name"], rrset["records"][0]["content"]]).to_string());
        let declared = numbers.map(|number| json!([format!("h{number}.lab.test."), address(number)]).to_string());
        assert!(served.collect::<BTreeSet<_>>() == declared.collect());
    };
    reach(0..4100, "192.0.2", "4101 created");
    reach(5..4110, "198.51.100", "10 created, 4095 changed, 5 deleted");
}

fn records_are_found_in_a_zone_that_no_manifest_names_without_reading_the_others(lab: &Lab) {
    ["shared.test", "other.test"].into_iter().for_each(|name| lab.dns.api.create_zone(name));
    let untouched = lab.dns.api.call("GET", "/zones/shared.test./metadata", &json!(null));
    lab.declare(manifest("DnsRecords", "web", &format!("zone: shared.test, {}", addresses(["www"], "192.0.2.1"))));
    lab.converge();
    lab.declare("");
    lab.converge().says("1 deleted");
    assert_eq!(lab.dns.api.zone("shared.test")["rrsets"].as_array().unwrap().len(), 2);
    assert_eq!(lab.dns.api.call("GET", "/zones/shared.test./metadata", &json!(null)), untouched);
    assert!(!lab.dns.requests().contains(&"GET /zones/other.test.".to_owned()));
}

fn hand_edits_are_drift_and_unmarked_records_stay(lab: &Lab) {
    lab.declare(zone("lab.test", &addresses(["a", "b"], "192.0.2.1")));
    lab.converge();
    lab.dns.api.replace("lab.test", "a.lab.test", "A", "192.0.2.99");
    lab.dns.api.replace("lab.test", "lab.test", "NS", "ns9.lab.test.");
    lab.dns.api.replace("lab.test", "theirs.lab.test", "A", "192.0.2.7");
    let disabled = json!([{"content": "192.0.2.1", "disabled": true}]);
    lab.dns.api.patch(
        "lab.test",
        json!({"name": "b.lab.test.", "type": "A", "ttl": 3600, "changetype": "REPLACE", "records": disabled}),
    );
    lab.converge().says("drift\n    - 192.0.2.99\n    + 192.0.2.1\n").says("3 corrected");
    assert_eq!(lab.dns.api.rrset("lab.test", "b.lab.test", "A")["records"][0]["disabled"], false);
    assert_eq!(lab.dns.api.values("lab.test", "theirs.lab.test", "A"), ["192.0.2.7"]);
}

fn an_exclusive_zone_spares_only_what_it_must(lab: &Lab) {
    lab.declare(zone("lab.test", "exclusive: true, ignore: ['_acme-challenge*/TXT', keep]"));
    lab.converge();
    let by_hand = [
        ("stray", "A", "192.0.2.7"),
        ("keep", "A", "192.0.2.7"),
        ("_acme-challenge.www", "TXT", "\"x\""),
        ("_acme-challenge", "A", "192.0.2.7"),
    ];
    by_hand
        .iter()
        .for_each(|(name, rtype, value)| lab.dns.api.replace("lab.test", &format!("{name}.lab.test"), rtype, value));
    lab.converge().says("2 deleted");
    let is_left =
        by_hand.map(|(name, rtype, _)| !lab.dns.api.rrset("lab.test", &format!("{name}.lab.test"), rtype).is_null());
    assert_eq!(is_left, [false, true, true, false]);
    assert_eq!(lab.dns.api.zone("lab.test")["rrsets"].as_array().unwrap().len(), 4);
}

fn a_name_that_the_server_refuses_fails_alone(lab: &Lab) {
    lab.declare(zone("lab.test", &addresses(["a", "bad", "c"], "192.0.2.1")));
    // Spoiled on the way, since trueup itself refuses all that it knows the server to refuse.
    lab.dns.meddle(|request, pass_on| {
        let spoil = |body: Vec<u8>| {
            let Ok(mut json) = serde_json::from_slice::<serde_json::Value>(&body) else { return body };
            let bad = json
                .get_mut("rrsets")
                .and_then(|rrsets| rrsets.as_array_mut()?.iter_mut().find(|rrset| rrset["name"] == "bad.lab.test."));
            bad.into_iter().for_each(|rrset| rrset["records"][0]["content"] = json!("nonsense"));
            json.to_string().into()
        };
        let mut request = request.map(spoil);
        request.headers_mut().remove("content-length");
        Some(pass_on(request))
    });
    lab.apply().exits(2).says("3 created").says("1 failed").says("nonsense");
}

fn records_that_would_not_be_served_are_refused(lab: &Lab) {
    ["lab.test", "sub.lab.test"].into_iter().for_each(|name| lab.dns.api.create_zone(name));
    for (zone, name, cause) in
        [("lab.test", "a.sub", "the server has a zone sub.lab.test"), ("none.test", "a", "there is no zone none.test")]
    {
        lab.declare(manifest("DnsRecords", "web", &format!("zone: {zone}, {}", addresses([name], "192.0.2.1"))));
        lab.apply_without_writes().exits(2).says(cause);
    }
}

fn a_busy_backend_is_tried_again(lab: &Lab) {
    lab.declare(zone("lab.test", &addresses(["a"], "192.0.2.1")));
    let refusals = std::sync::atomic::AtomicU32::new(0);
    lab.dns.meddle(move |request, pass_on| {
        let is_refused = request.method() == "PATCH" && refusals.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < 2;
        Some(if is_refused { respond(500, "") } else { pass_on(request) })
    });
    lab.converge();
    assert_eq!(patches(lab), 3);
}

fn pointers_go_to_a_reverse_zone_that_is_already_there(lab: &Lab) {
    lab.declare(
        zone("lab.test", "")
            + &crate::support::vm("db", 204, "nics: {net0: {address: 192.0.2.5/24}}, dns: {zone: lab.test, ptr: true}"),
    );
    lab.plan().exits(2).says("declare a DnsZone such as 2.0.192.in-addr.arpa");
    lab.dns.api.create_zone("0.192.in-addr.arpa");
    lab.converge();
    assert_eq!(lab.dns.api.values("0.192.in-addr.arpa", "5.2.0.192.in-addr.arpa", "PTR"), ["db.lab.test."]);
}

#[test]
#[ignore = "needs pdns_server"]
fn other_peoples_comments_survive_a_change() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.declare(zone("lab.test", &addresses(["a"], "192.0.2.1")));
    lab.converge();
    let mut comments = lab.dns.api.rrset("lab.test", "a.lab.test", "A")["comments"].take();
    let theirs = json!({"account": "ops", "content": "ask first", "modified_at": 1_700_000_000});
    comments.as_array_mut().unwrap().push(theirs.clone());
    lab.dns
        .api
        .patch("lab.test", json!({"name": "a.lab.test.", "type": "A", "changetype": "REPLACE", "comments": comments}));
    lab.declare(zone("lab.test", &addresses(["a"], "192.0.2.2")));
    lab.converge();
    assert!(lab.dns.api.rrset("lab.test", "a.lab.test", "A")["comments"].as_array().unwrap().contains(&theirs));
}

#[test]
#[ignore = "needs pdns_server and dig"]
fn a_signed_zone_serves_its_key_and_a_mark_record_is_never_served() {
    let lab = Lab::start(Backend::LMDB, &[]);
    lab.declare(zone("lab.test", &format!("dnssec: true, {}", addresses(["a"], "192.0.2.1"))));
    lab.converge();
    assert_eq!(lab.dns.dig("lab.test", "DNSKEY").len(), 1);
    let zone = lab.dns.api.zone("lab.test");
    let mark = zone["rrsets"].as_array().unwrap().iter().find(|rrset| rrset["type"] == "TXT").unwrap();
    assert_eq!(lab.dns.dig(mark["name"].as_str().unwrap(), "TXT"), [""; 0]);
}

#[test]
fn a_wrong_key_is_named_but_not_shown() {
    let lab = Lab::new();
    lab.configure(|config| config["providers"]["dns"]["apiKey"] = json!("canary"));
    lab.plan().exits(2).says("check `apiKey`").omits("canary");
}

#[test]
fn a_new_time_to_live_does_not_join_the_strings_of_an_adopted_text() {
    let lab = Lab::new();
    let declare =
        |records: &str| lab.declare(zone("lab.test", &format!("lifecycle: {{adopt: true}}, records: [{records}]")));
    declare("");
    lab.converge();
    lab.dns.api.replace("lab.test", "sd.lab.test", "TXT", r#""path=/" "u=me""#);
    declare("{name: sd, type: TXT, value: path=/u=me, ttl: 4321}");
    lab.converge();
    assert_eq!(lab.dns.api.rrset("lab.test", "sd.lab.test", "TXT")["ttl"], 4321);
    assert_eq!(lab.dns.api.values("lab.test", "sd.lab.test", "TXT"), [r#""path=/" "u=me""#]);
}
