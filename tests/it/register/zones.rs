//! Zones keep their registers inside themselves, on the real server.

use super::planned;
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::{manifest, zone};
use serde_json::{Value, json};

#[test]
#[ignore = "needs pdns_server"]
fn a_record_that_is_deleted_by_hand_is_drift() {
    for backend in [Backend::SQLITE, Backend::LMDB] {
        let lab = Lab::start(backend, &[]);
        lab.dns.api.create_zone("shared.test");
        let record = "records: [{name: www, type: A, value: 192.0.2.1}]";
        lab.declare(
            zone("lab.test", record) + &manifest("DnsRecords", "more", &format!("zone: shared.test, {record}")),
        );
        lab.converge();
        let zones = ["lab.test", "shared.test"];
        for zone in zones {
            lab.dns.api.patch(zone, json!({"name": format!("www.{zone}."), "type": "A", "changetype": "DELETE"}));
        }
        let served = || zones.map(|zone| lab.dns.api.values(zone, &format!("www.{zone}"), "A").len());

        lab.policy("drift: report");
        lab.apply_without_writes().exits(1).says("2 held");
        lab.run(&["drift"]).exits(1).says("www.lab.test").says("www.shared.test");
        lab.edit("main.yaml", "records: [", "records: [{name: new, type: A, value: 192.0.2.2}, ");
        lab.apply().exits(1).says("1 created");
        assert_eq!(served(), [0, 0]);
        lab.policy("");
        lab.converge();
        assert_eq!(served(), [1, 1]);
    }
}

#[test]
#[ignore = "needs pdns_server"]
fn a_zone_that_is_lost_whole_is_created_again() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.declare(zone("lab.test", "records: [{name: www, type: A, value: 192.0.2.1}]"));
    lab.converge();
    lab.dns.api.call("DELETE", "/zones/lab.test.", &Value::Null);
    lab.converge();
    assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), ["192.0.2.1"]);
}

#[test]
#[ignore = "needs pdns_server"]
fn a_signed_zone_that_is_lost_whole_is_not_in_sync_until_its_new_key_is_accepted() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    let signed = zone("lab.test", "dnssec: true, records: [{name: www, type: A, value: 192.0.2.1}]");
    lab.declare(zone("other.test", "") + &signed);
    lab.converge();
    lab.dns.api.call("DELETE", "/zones/lab.test.", &Value::Null);
    lab.apply().exits(1).says("the key that it had before it was deleted");
    assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), ["192.0.2.1"]);
    lab.plan().exits(1).says("pdnsutil set-meta lab.test X-TRUEUP-KEYS");
    lab.dns.pdnsutil("set-meta lab.test X-TRUEUP-KEYS");
    lab.converge();

    // One that was destroyed by name has no old key to miss.
    lab.declare(zone("other.test", ""));
    lab.policy("destroy: [DnsZone/lab.test]");
    lab.converge();
    lab.policy("");
    lab.declare(zone("other.test", "") + &signed);
    lab.converge();
}

#[test]
#[ignore = "needs pdns_server"]
fn what_a_zone_has_spent_outlives_it_and_the_zones_that_kept_it() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    let declare = |names: &[&str], destroy: &str| {
        lab.declare(names.iter().map(|name| zone(&format!("{name}.test"), "")).collect::<String>());
        lab.policy(&format!("destroy: [{destroy}]"));
    };
    declare(&["a", "b", "c", "d"], "");
    lab.converge();
    declare(&["b", "c", "d"], "DnsZone/a.test");
    lab.converge();
    declare(&["d"], "DnsZone/b.test, DnsZone/c.test");
    lab.converge();
    declare(&["a", "d"], "");
    lab.converge();

    declare(&["d"], "DnsZone/a.test");
    lab.apply().exits(1);
    assert_eq!(planned(&lab, "DnsZone/a.test")["id"], "DnsZone/a.test@a.test+1");
    assert_eq!(lab.dns.api.zones().len(), 2);
}

#[test]
#[ignore = "needs pdns_server"]
fn a_stranger_zone_of_an_adopted_name_is_a_conflict() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    lab.dns.api.create_zone("old.test");
    lab.declare(zone("lab.test", "") + &manifest("DnsZone", "old.test", "lifecycle: {adopt: true}"));
    lab.converge();
    lab.dns.api.call("DELETE", "/zones/old.test.", &Value::Null);
    lab.dns.api.create_zone("old.test");
    lab.apply().exits(2).says("`lifecycle.adopt: 2`");
}

#[test]
#[ignore = "needs pdns_server"]
fn the_name_of_a_project_s_only_zone_stays_used() {
    let lab = Lab::start(Backend::SQLITE, &[]);
    for exit in [0, 1] {
        lab.policy("");
        lab.declare(zone("lab.test", "dnssec: true"));
        lab.converge().says("the parent zone needs a DS record");
        lab.declare("");
        lab.policy("destroy: [DnsZone/lab.test]");
        lab.apply().exits(exit);
    }
    assert_eq!(lab.dns.api.zones().len(), 1);
}

#[test]
fn many_zones_are_adopted_at_once_and_while_a_hypervisor_is_down() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    lab.converge();
    let names = ["a.test", "b.test", "m.test", "z.test"];
    names.iter().for_each(|name| lab.dns.api.create_zone(name));
    let adopted = names.map(|name| manifest("DnsZone", name, "lifecycle: {adopt: true}")).concat();
    lab.declare(zone("lab.test", "") + &adopted);
    lab.cause("faults", json!({"path": ".", "action": "status", "status": 403}));
    lab.apply().says("4 adopted");
}
