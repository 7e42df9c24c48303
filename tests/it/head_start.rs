//! What a commit changed goes out before the slow providers have been surveyed.

use crate::daemon::await_www;
use crate::pulls::webhook_url;
use crate::support::forge::{Forge, Product};
use crate::support::git::git;
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::{http, manifest, until, vm, zone};
use serde_json::{Value, json};

fn record(name: &str, rtype: &str, value: &str) -> String {
    format!("{{name: {name}, type: {rtype}, value: {value}}},")
}

fn zones(www: &str, more: &str) -> String {
    let of = |name: &str, more: &str| zone(name, &format!("records: [{}{more}]", record("www", "A", www)));
    of("lab.test", more)
        + &of("other.test", "")
        + &vm("db", 204, "dns: {zone: lab.test}, nics: {net0: {bridge: vmbr0, address: 192.0.2.4/24}}")
}

#[test]
fn changed_records_go_first_and_the_rest_waits_for_the_whole_survey() {
    let lab = Lab::new();
    lab.declare(zones("192.0.2.1", &(record("old", "A", "192.0.2.8") + &record("alias", "A", "192.0.2.9"))));
    let forge = Forge::of(&lab, Product::GitLab);
    lab.run(&["run", "--once"]).exits(0);
    lab.configure(|config| {
        (config["listen"], config["forge"]["webhookSecret"]) = (json!("127.0.0.1:0"), json!("hook-secret"));
        config["source"]["interval"] = json!("1h");
        config["providers"]["pve"]["timeouts"] = json!({"request": "1h"});
    });
    let daemon = lab.spawn(&["run"]);
    let url = webhook_url(&daemon);
    daemon.wait_for("pass finished");
    let deliver = || {
        let request = hyper::Request::post(&url).header("X-Gitlab-Event", "Push Hook");
        let body = json!({"ref": "refs/heads/main"}).to_string();
        assert_eq!(
            http::send(request.header("X-Gitlab-Token", "hook-secret").body(body.into()).unwrap()).status(),
            202
        );
    };
    lab.cause("faults", json!({"path": "^/cluster/status$", "action": "hang"}));
    let await_survey = |number: u64| {
        until("the survey", || lab.control("GET", "faults", Value::Null)[0]["applied"] == number);
    };
    let values = |name: &str, rtype| lab.dns.api.values("lab.test", &format!("{name}.lab.test"), rtype);
    let late = format!(
        "zone: lab.test, lifecycle: {{dependsOn: [ProxmoxVM/db]}}, records: [{}]",
        record("late", "A", "192.0.2.7")
    );
    let (late, alias) = (manifest("DnsRecords", "late", &late), record("alias", "CNAME", "www"));

    // The second commit arrives while the survey of the first hangs.
    let mut revision = String::new();
    for (number, address) in [(1, "192.0.2.2"), (2, "192.0.2.3")] {
        lab.declare(zones(address, &alias) + &late);
        revision = forge.origin.commit();
        deliver();
        await_www(&lab, address);
        await_survey(number);
        assert_eq!(lab.dns.api.values("other.test", "www.other.test", "A"), [address]);
        assert_eq!(
            [values("old", "A"), values("alias", "A"), values("db", "A")],
            [["192.0.2.8"], ["192.0.2.9"], ["192.0.2.4"]]
        );
        assert!(values("late", "A").is_empty() && values("alias", "CNAME").is_empty());
    }

    lab.control("DELETE", "faults", Value::Null);
    deliver();
    let status = forge.origin.await_in_sync(&revision);
    assert_eq!([values("late", "A"), values("alias", "CNAME")], [["192.0.2.7"], ["www.lab.test."]]);
    assert!(values("old", "A").is_empty());
    let applied = status["lastApplied"]["resources"].as_array().unwrap();
    assert!(applied.iter().any(|resource| resource["id"] == "DnsRecord/www.lab.test/A"), "{status}");
    let reported = succeed(git(&forge.origin.path).args(["log", "-p", "trueup/status"])) + &daemon.log();
    assert!(!reported.contains("surveyed") && !reported.contains("unknown"), "{reported}");
}
