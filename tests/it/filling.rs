//! Changes of many requests, or of large ones, on a real PowerDNS.

use crate::support::dns::Backend;
use crate::support::http::respond;
use crate::support::lab::Lab;
use crate::support::zone;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// It takes three requests or more. `leads` has no records, and only leads to another name.
fn records() -> String {
    let many: String = (0..12).map(|number| format!("{{name: host{number}, type: A, value: 192.0.2.1}},")).collect();
    format!("records: [{{name: a.leads, type: A, value: 192.0.2.2}}, {{name: '*', type: A, value: 192.0.2.3}}, {many}]")
}

fn lab_with_small_requests(backend: Backend) -> Lab {
    let lab = Lab::start(backend, &[]);
    lab.configure(|config| config["providers"]["dns"]["maxBodySize"] = json!("1536B"));
    lab
}

fn metadata(lab: &Lab, kind: &str) -> Value {
    let all = lab.dns.api.call("GET", "/zones/lab.test./metadata", &Value::Null);
    all.as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["kind"] == kind)
        .map_or(Value::Null, |it| it["metadata"][0].clone())
}

#[track_caller]
fn assert_rectified(lab: &Lab) {
    assert_eq!(lab.dns.dig("other.lab.test", "A"), ["3600 A 192.0.2.3"]);
    assert_eq!(lab.dns.dig("leads.lab.test", "A"), [""; 0], "the wildcard answers in an unrectified zone");
    assert_ne!(metadata(lab, "API-RECTIFY"), "0");
    assert_eq!(metadata(lab, "X-TRUEUP-FILLING"), Value::Null);
}

fn writes(lab: &Lab) -> usize {
    lab.dns.requests().iter().filter(|request| !request.starts_with("GET")).count()
}

#[test]
#[ignore = "needs pdns_server"]
fn a_new_zone_is_filled_with_no_change_to_its_settings() {
    for backend in [Backend::SQLITE, Backend::LMDB] {
        let lab = lab_with_small_requests(backend);
        lab.declare(zone("lab.test", &records()));
        lab.converge();
        let requests = lab.dns.requests();
        assert!(requests.iter().filter(|request| request.starts_with("PATCH")).count() >= 3);
        assert!(!requests.iter().any(|request| request.ends_with("/rectify") || request.ends_with("FILLING")));
        assert_eq!(metadata(&lab, "API-RECTIFY"), Value::Null);
        assert_rectified(&lab);
    }
}

#[test]
#[ignore = "needs pdns_server"]
fn a_fill_that_is_broken_off_at_any_write_is_finished_by_the_next_run() {
    for allowed in 2.. {
        let lab = lab_with_small_requests(Backend::SQLITE);
        lab.declare(zone("lab.test", &records()));
        let seen = AtomicUsize::new(0);
        lab.dns.meddle(move |request, pass_on| {
            let is_refused = request.method() != "GET" && seen.fetch_add(1, Ordering::SeqCst) >= allowed;
            Some(if is_refused { respond(422, "") } else { pass_on(request) })
        });
        lab.apply();
        let was_broken_off = writes(&lab) > allowed;
        lab.dns.stop_meddling();
        lab.converge();
        assert_rectified(&lab);
        if !was_broken_off {
            return assert!(allowed >= 5, "only {allowed} writes");
        }
    }
}

#[test]
#[ignore = "needs pdns_server"]
fn a_failure_that_names_no_record_ends_the_fill() {
    let lab = lab_with_small_requests(Backend::SQLITE);
    lab.declare(zone("lab.test", &records()));
    lab.dns
        .meddle(|request, pass_on| Some(if request.method() == "PATCH" { respond(403, "") } else { pass_on(request) }));
    lab.apply().exits(2).says("14 failed");
    assert_eq!(lab.dns.requests().iter().filter(|request| request.starts_with("PATCH")).count(), 1);
}

#[test]
#[ignore = "needs pdns_server"]
fn a_fill_that_the_first_release_broke_off_is_finished_even_if_the_zone_is_released() {
    for is_released in [false, true] {
        let lab = lab_with_small_requests(Backend::SQLITE);
        lab.declare(zone("lab.test", &records()));
        lab.converge();
        lab.dns.api.call("PUT", "/zones/lab.test./metadata/X-TRUEUP-FILLING", &json!({"metadata": ["1"]}));
        lab.dns.api.call("PUT", "/zones/lab.test.", &json!({"api_rectify": false}));
        lab.dns.api.replace("lab.test", "a.late.lab.test", "A", "192.0.2.4");
        lab.plan().says("cut off while it wrote the records of lab.test");
        if is_released {
            lab.declare("");
            lab.plan().says("cut off while it wrote the records of lab.test");
            lab.policy("release: [DnsZone/lab.test]");
        }
        lab.apply().exits(0);
        assert_rectified(&lab);
        assert_eq!(lab.dns.dig("late.lab.test", "A"), [""; 0]);
    }
}

#[test]
#[ignore = "needs pdns_server"]
fn a_large_request_is_chunked_unless_a_proxy_refuses_that() {
    const HANGS_UP: u16 = 0;
    for refusal in [None, Some(400), Some(411), Some(HANGS_UP)] {
        let lab = Lab::start(Backend::SQLITE, &[]);
        lab.configure(|config| config["providers"]["dns"]["maxBodySize"] = json!("400KiB"));
        let text = |index| format!("{{name: t{index}, type: TXT, value: {}}},", "x".repeat(20_000));
        lab.declare(zone("lab.test", &format!("records: [{}]", (0..30).map(text).collect::<String>())));
        let chunked = Arc::new(AtomicUsize::new(0));
        let counter = chunked.clone();
        lab.dns.meddle(move |request, pass_on| {
            let is_chunked = request.headers().contains_key("transfer-encoding");
            counter.fetch_add(is_chunked.into(), Ordering::SeqCst);
            match refusal.filter(|_| is_chunked) {
                None => Some(pass_on(request)),
                Some(HANGS_UP) => None,
                Some(status) => Some(respond(status, "")),
            }
        });
        lab.converge();
        assert_eq!(chunked.load(Ordering::SeqCst), if refusal.is_some() { 1 } else { 2 });
        assert_eq!(lab.dns.api.values("lab.test", "t14.lab.test", "TXT").len(), 1);
    }
}
