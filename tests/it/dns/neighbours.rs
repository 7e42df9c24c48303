//! PowerDNS-Admin, and proxies in front of the API.

use crate::support::dns::Backend;
use crate::support::http::respond;
use crate::support::lab::Lab;
use crate::support::{manifest, zone};
use serde_json::json;

#[test]
#[ignore = "needs PowerDNS"]
fn an_edit_that_drops_the_mark_is_drift_and_the_record_keeps_its_owner() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.declare(zone("lab.test", "records: [{name: www, type: A, value: 192.0.2.1}]"));
    lab.converge();
    let edit = || {
        let (records, comments) = (json!([{"content": "192.0.2.99"}]), json!([{"content": "the shop", "account": ""}]));
        let set = json!({"name": "www.lab.test.", "type": "A", "ttl": 3600, "changetype": "REPLACE", "records": records, "comments": comments});
        lab.dns.api.patch("lab.test", set);
    };
    let stored = || lab.dns.api.rrset("lab.test", "www.lab.test", "A").to_string();

    edit();
    lab.policy("drift: report");
    lab.apply().exits(1).says("drift").omits("conflict");
    assert!(stored().contains("192.0.2.99") && stored().contains("trueup:v1"));
    edit();
    lab.policy("");
    lab.converge().says("1 corrected");
    assert!(["192.0.2.1\"", "the shop", "trueup:v1"].iter().all(|part| stored().contains(part)));

    // Once it is released, it is anybody's.
    lab.declare(zone("lab.test", ""));
    lab.policy("release: [DnsRecord/www.lab.test/A]");
    lab.apply().exits(0);
    lab.policy("");
    lab.declare(zone("lab.test", "records: [{name: www, type: A, value: 192.0.2.2}]"));
    lab.apply_without_writes().exits(2).says("conflict");
}

#[test]
#[ignore = "needs PowerDNS"]
fn an_orphan_whose_account_was_cleared_is_still_seen() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.declare(zone("lab.test", ""));
    lab.converge();
    lab.declare("");
    lab.dns.api.call("PUT", "/zones/lab.test.", &json!({"account": ""}));
    lab.plan().exits(1).says("DnsZone/lab.test").says("orphan");
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_key_that_may_not_search_still_finds_what_has_left_a_shared_zone() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.dns.api.create_zone("shared.test");
    lab.dns.meddle(|request, pass_on| {
        let is_barred = ["/search-data", "/tsigkeys"].iter().any(|call| request.uri().path().ends_with(call));
        Some(if is_barred { respond(403, r#"{"msg": "Not enough privileges"}"#) } else { pass_on(request) })
    });
    lab.declare(manifest("DnsRecords", "more", "zone: shared.test, records: [{name: www, type: A, value: 192.0.2.1}]"));
    lab.converge();
    lab.declare("");
    lab.converge().says("1 deleted");
    lab.declare(manifest("DnsTsigKey", "transfer", "secret: {generated: transfer}"));
    lab.plan().exits(2).says("the API key may not GET tsigkeys");
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_change_that_is_too_large_for_a_proxy_is_split() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.dns.meddle(|request, pass_on| {
        let is_too_large = request.body().len() > 1 << 20;
        Some(if is_too_large { respond(413, "<html>413 Request Entity Too Large</html>") } else { pass_on(request) })
    });
    let records: Vec<_> =
        (0..5000).map(|number| format!("{{name: host-{number}, type: A, value: 192.0.2.1}}")).collect();
    lab.declare(zone("lab.test", &format!("records: [{}]", records.join(",\n  "))));
    lab.apply().exits(0).says("5001 created");
    assert_eq!(lab.dns.requests().iter().filter(|request| request.starts_with("PATCH")).count(), 3);
}
