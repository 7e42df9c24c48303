//! In a large zone, the reads around a write are of its names alone. They must guard as well as those of the whole.

use crate::support::dns::Backend;
use crate::support::http::respond;
use crate::support::lab::Lab;
use crate::support::zone;
use serde_json::{Value, json};
use std::sync::Once;

fn declare(lab: &Lab, more: &str) {
    lab.declare(zone("lab.test", &format!("records: [{more}]")));
}

fn www(address: &str) -> String {
    format!("{{name: www, type: A, value: {address}}},")
}

fn rrset(name: &str, is_disabled: bool) -> Value {
    let records = json!([{"content": "192.0.2.99", "disabled": is_disabled}]);
    json!({"name": format!("{name}.lab.test."), "type": "A", "ttl": 60, "changetype": "REPLACE", "records": records})
}

fn large() -> Lab {
    let lab = Lab::start(Backend::SQLITE, &[]);
    declare(&lab, &www("192.0.2.1"));
    lab.converge();
    let others: Vec<_> = (0..1000).map(|number| rrset(&format!("other-{number}"), false)).collect();
    lab.dns.api.call("PATCH", "/zones/lab.test.", &json!({"rrsets": others}));
    lab
}

fn whole_reads(lab: &Lab) -> usize {
    lab.dns.requests().iter().filter(|request| *request == "GET /zones/lab.test.").count()
}

/// Someone else writes just after trueup's first read of the zone.
fn overtake(lab: &Lab, rrset: Value, can_search: bool) {
    let (api, once) = (lab.dns.api.clone(), Once::new());
    lab.dns.meddle(move |request, pass_on| {
        let path = request.uri().path().to_owned();
        if path.ends_with("/search-data") && !can_search {
            return Some(respond(200, "[]"));
        }
        let reply = pass_on(request);
        if path.ends_with("/zones/lab.test.") {
            once.call_once(|| api.patch("lab.test", rrset.clone()));
        }
        Some(reply)
    });
}

#[test]
#[ignore = "needs pdns_server"]
fn a_few_changes_read_the_zone_once_and_keep_other_people_s_comments() {
    let lab = large();
    let more = "{name: '*._tcp', type: MX, values: [10 www, 20 www]}, {name: '@', type: TXT, value: 'é \"; x'}";
    for records in [www("192.0.2.2") + more, "{name: www, type: CNAME, value: other-1}".into(), www("192.0.2.3")] {
        declare(&lab, &records);
        let before = whole_reads(&lab);
        lab.apply().exits(0);
        assert_eq!(whole_reads(&lab), before + 1);
        lab.plan().exits(0);
        assert_eq!(whole_reads(&lab), before + 2, "what a plan reads early, it does not read again");
    }
    let mut noted = lab.dns.api.rrset("lab.test", "www.lab.test", "A");
    let note = json!({"content": "ask ops", "account": "ops", "modified_at": 7});
    noted["comments"].as_array_mut().unwrap().push(note.clone());
    noted["changetype"] = json!("REPLACE");
    overtake(&lab, noted, true);
    declare(&lab, &www("192.0.2.4"));
    lab.converge();
    assert_eq!(lab.dns.dig("www.lab.test", "A"), ["3600 A 192.0.2.4"]);
    assert!(lab.dns.api.rrset("lab.test", "www.lab.test", "A")["comments"].as_array().unwrap().contains(&note));
}

#[test]
#[ignore = "needs pdns_server"]
fn what_someone_else_wrote_meanwhile_is_not_overwritten() {
    let lab = large();
    for (name, is_disabled, can_search) in [("a_b", false, true), ("off", true, true), ("blind", false, false)] {
        overtake(&lab, rrset(name, is_disabled), can_search);
        declare(&lab, &format!("{}{{name: {name}, type: A, value: 192.0.2.2}}", www("192.0.2.1")));
        lab.apply().exits(2).says("meanwhile");
        assert_eq!(lab.dns.api.values("lab.test", &format!("{name}.lab.test"), "A"), ["192.0.2.99"]);
    }
    let mut unmarked = rrset("www", false);
    unmarked["comments"] = json!([]);
    overtake(&lab, unmarked, true);
    declare(&lab, "");
    lab.apply().says("meanwhile");
    assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), ["192.0.2.99"]);
}
