//! The register in a zone's metadata, on every backend.

use crate::powerdns::on_every_backend;
use crate::support::dns::Backend;
use crate::support::http::respond;
use crate::support::lab::Lab;
use crate::support::{manifest, zone};
use serde_json::{Value, json};
use std::time::Duration;

on_every_backend!(
    a_deleted_record_is_drift_in_plans_reports_and_captures,
    writing_it_leaves_the_serial_alone_and_reads_no_records,
    a_write_that_breaks_off_loses_nothing,
    a_key_that_may_not_write_metadata_still_manages_records,
    each_project_has_its_own_and_a_renamed_one_keeps_it,
    it_goes_with_its_zone,
);

fn records(names: &[&str]) -> String {
    let lines: String = names.iter().map(|name| format!("\n  {{name: {name}, type: A, value: 192.0.2.1}},")).collect();
    format!("records: [{lines}\n  ]")
}

fn in_shared_zone(names: &[&str]) -> String {
    manifest("DnsRecords", "web", &format!("zone: lab.test, {}", records(names)))
}

fn delete(lab: &Lab, name: &str) {
    lab.dns.api.patch("lab.test", json!({"name": format!("{name}.lab.test."), "type": "A", "changetype": "DELETE"}));
}

/// Each kind, with its values.
fn registers(lab: &Lab) -> Vec<Value> {
    let all = lab.dns.api.call("GET", "/zones/lab.test./metadata", &Value::Null);
    let is_register = |entry: &&Value| entry["kind"].as_str().unwrap().starts_with("X-TRUEUP-REGISTER-");
    all.as_array().unwrap().iter().filter(is_register).cloned().collect()
}

fn a_deleted_record_is_drift_in_plans_reports_and_captures(lab: &Lab) {
    lab.declare(zone("lab.test", &records(&["a", "b", "c"])));
    lab.converge();
    delete(lab, "a");
    lab.converge().says("drift").says("Applied: 1 corrected.");

    lab.policy("drift: report");
    delete(lab, "b");
    lab.apply_without_writes().exits(1).says("drift, held");
    let drift = lab.run(&["drift", "-o", "json"]).exits(1).json()["drift"].take();
    assert_eq!(drift.as_array().unwrap().len(), 1, "{drift}");
    assert_eq!([&drift[0]["resource"], &drift[0]["key"]], ["DnsRecord/b.lab.test/A", "*"]);
    lab.run(&["drift"]).says("~ DnsRecord/b.lab.test/A\n    was deleted\n");
    lab.run(&["capture", "--write"]).exits(0).says("-  {name: b,");
    lab.apply().exits(0);
    assert_eq!(lab.dns.api.values("lab.test", "b.lab.test", "A"), [""; 0]);

    // Declared again, it is new.
    lab.declare(zone("lab.test", &records(&["a", "b", "c"])));
    lab.converge().says("1 created");
}

fn writing_it_leaves_the_serial_alone_and_reads_no_records(lab: &Lab) {
    lab.declare(zone("lab.test", &records(&["a"])));
    lab.converge();
    let [register] = &registers(lab)[..] else { panic!("{:?}", registers(lab)) };
    lab.dns.api.call(
        "DELETE",
        &format!("/zones/lab.test./metadata/{}", register["kind"].as_str().unwrap()),
        &Value::Null,
    );
    let serial = lab.dns.api.zone("lab.test")["serial"].take();
    let earlier = lab.dns.requests().len();
    lab.apply().exits(0);
    let requests = lab.dns.requests().split_off(earlier);
    assert_eq!(requests.iter().filter(|request| *request == "GET /zones/lab.test.").count(), 1, "{requests:?}");
    assert_eq!(registers(lab).len(), 1);
    assert_eq!(lab.dns.api.zone("lab.test")["serial"], serial);
    lab.apply_without_writes().exits(0);
}

fn a_write_that_breaks_off_loses_nothing(lab: &Lab) {
    lab.policy("drift: report");
    lab.declare(zone("lab.test", &records(&["a"])));
    lab.converge();
    // As a backend that has deleted a kind's values, and fails after inserting the first of the new ones.
    let api = lab.dns.api.clone();
    lab.dns.meddle(move |request, pass_on| {
        let kind = request.uri().path().rsplit('/').next().unwrap().to_owned();
        if request.method() != "PUT" || !kind.starts_with("X-TRUEUP-REGISTER-") {
            return Some(pass_on(request));
        }
        api.call("PUT", &format!("/zones/lab.test./metadata/{kind}"), &json!({"metadata": ["1/2:trueup-reg"]}));
        Some(respond(422, r#"{"error": "Could not update metadata entries"}"#))
    });
    lab.declare(zone("lab.test", &records(&["a", "b"])));
    lab.apply().exits(2).says("! Register/");
    lab.dns.stop_meddling();
    delete(lab, "a");
    lab.apply().exits(1).says("drift, held").omits("! Register/");
    assert_eq!(registers(lab).len(), 1);
}

fn a_key_that_may_not_write_metadata_still_manages_records(lab: &Lab) {
    lab.dns.api.create_zone("lab.test");
    lab.dns.meddle(|request, pass_on| {
        let is_refused = request.method() != "GET" && request.uri().path().contains("/metadata/X-TRUEUP-REGISTER");
        Some(if is_refused { respond(403, "") } else { pass_on(request) })
    });
    lab.declare(in_shared_zone(&["a"]));
    lab.apply().exits(0).says("may not keep the register");
    assert_eq!(lab.dns.api.values("lab.test", "a.lab.test", "A"), ["192.0.2.1"]);
}

fn each_project_has_its_own_and_a_renamed_one_keeps_it(lab: &Lab) {
    lab.dns.api.create_zone("lab.test");
    let be = |project: &str, more: &str, names: &[&str]| {
        lab.write("trueup.yaml", manifest("Project", project, &format!("drift: report, {more}")));
        lab.declare(in_shared_zone(names));
    };
    be("other", "", &["theirs"]);
    lab.converge();
    let theirs = registers(lab);
    be("lab", "", &["a", "b"]);
    lab.converge();
    delete(lab, "a");
    be("renamed", "lifecycle: {renamedFrom: lab}", &["a", "b"]);
    lab.apply().exits(1).says("drift, held");
    assert!(registers(lab).contains(&theirs[0]));

    // What the projects leave in the zone is not in the way of a third.
    be("renamed", "lifecycle: {renamedFrom: lab}", &[]);
    lab.apply().exits(0);
    lab.write("trueup.yaml", manifest("Project", "third", ""));
    lab.declare("");
    lab.run(&["import", "--zone", "lab.test"]).omits("REGISTER");
    lab.converge().says("adopted");
}

fn it_goes_with_its_zone(lab: &Lab) {
    lab.policy("drift: report");
    lab.declare(zone("lab.test", &records(&["a"])));
    lab.converge();
    lab.dns.api.call("DELETE", "/zones/lab.test.", &Value::Null);
    lab.converge().says("2 created");
}

#[test]
#[ignore = "needs pdns_server"]
fn that_of_a_new_zone_is_written_once_however_long_other_zones_take() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.dns.meddle(|request, pass_on| {
        // Longer than new objects are gathered for.
        if request.method() == "PATCH" && request.uri().path().ends_with("/a.test.") {
            std::thread::sleep(Duration::from_secs(6));
        }
        Some(pass_on(request))
    });
    lab.declare(zone("a.test", &records(&["www"])) + &zone("b.test", &records(&["www"])));
    lab.converge();
    let requests = lab.dns.requests();
    for name in ["a.test", "b.test"] {
        let write = format!("PUT /zones/{name}./metadata/X-TRUEUP-REGISTER-");
        assert_eq!(requests.iter().filter(|request| request.starts_with(&write)).count(), 1, "{requests:#?}");
    }
}

#[test]
#[ignore = "needs pdns_server"]
fn one_that_is_too_long_for_a_value_is_kept_in_pieces() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    let names: Vec<String> = (0..11_000).map(|number| format!("h{number}")).collect();
    lab.policy("drift: report");
    lab.declare(zone("lab.test", &records(&names.iter().map(String::as_str).collect::<Vec<_>>())));
    lab.apply().exits(0);
    let pieces = registers(&lab)[0]["metadata"].take();
    let lengths: Vec<_> = pieces.as_array().unwrap().iter().map(|piece| piece.as_str().unwrap().len()).collect();
    assert!(lengths.len() > 1 && lengths.iter().all(|length| *length < 65_535), "{lengths:?}");
    delete(&lab, "h7");
    lab.plan().exits(1).says("1 held");
}
