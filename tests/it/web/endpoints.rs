//! Health, the API and the metrics tell the truth, whatever other clients do.

use super::{Daemon, with_origin, www};
use crate::support::lab::Run;
use crate::support::{until, vm};
use serde_json::json;
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

/// The sum of the series of a metric that have all these labels. There must be some.
#[track_caller]
pub fn metric(daemon: &Daemon, name: &str, labels: &[&str]) -> f64 {
    let text = daemon.get("/metrics").1;
    let series = text.lines().filter(|line| line.starts_with(&format!("trueup_{name}{{")));
    let values = series.filter(|line| labels.iter().all(|label| line.contains(label)));
    let sum = values.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).reduce(|a, b| a + b);
    sum.unwrap_or_else(|| panic!("no {name} with {labels:?} in:\n{text}"))
}

#[test]
fn the_daemon_is_alive_at_once_and_ready_when_it_enforces_a_revision() {
    let (lab, origin) = with_origin();
    lab.declare(www("no-address"));
    origin.commit();
    let daemon = Daemon::start(&lab);
    assert_eq!(daemon.get("/healthz").0, 200);
    daemon.await_pass("error");
    assert_eq!(daemon.get("/readyz"), (503, "no revision has been accepted\n".into()));
    assert_eq!((metric(&daemon, "ready", &[]), metric(&daemon, "last_success_timestamp_seconds", &[])), (0.0, 0.0));

    lab.declare(www("192.0.2.1"));
    let revision = origin.commit();
    daemon.await_pass("inSync");
    let mut served = daemon.await_status(|status| status["daemon"]["passes"][0]["count"].as_u64() > Some(1));
    assert_eq!(daemon.get("/readyz").0, 200);
    let activity = served.as_object_mut().unwrap().remove("daemon").unwrap();
    assert_eq!(served, origin.await_in_sync(&revision));
    assert_eq!((&activity["role"], &activity["passes"][1]["applied"]), (&json!("alone"), &json!("2 created")));

    lab.declare(www("no-address"));
    origin.commit();
    daemon.await_pass("error");
    assert_eq!((daemon.get("/readyz").0, metric(&daemon, "revision_refused", &[])), (200, 1.0));
    assert_eq!(daemon.get("/elsewhere").0, 404);
}

#[test]
#[ignore = "needs git and promtool"]
fn metrics_agree_with_what_the_servers_saw_and_with_their_docs() {
    let (lab, origin) = with_origin();
    lab.copy("example-repo/k3s");
    lab.configure(|config| config["project"] = json!("k3s-lab"));
    lab.declare(vm("db", 300, "memory: 2GiB"));
    origin.commit();
    let daemon = Daemon::start(&lab);
    let resources = daemon.await_pass("inSync")["resources"].as_array().unwrap().len();
    assert_eq!(metric(&daemon, "resources", &[r#"state="in_sync""#]), resources as f64);
    assert_eq!(metric(&daemon, "resources", &[r#"provider="pve""#, r#"project="k3s-lab""#]), 7.0);
    assert_eq!((metric(&daemon, "leader", &[]), metric(&daemon, "provider_errors_total", &[])), (1.0, 0.0));
    until("the count of requests to equal the simulator's", || {
        metric(&daemon, "provider_requests_total", &[r#"provider="pve""#]) == lab.proxmox_requests().len() as f64
    });

    lab.dns.api.replace("lab.test", "api.lab.test", "A", "192.0.2.99");
    until("a correction", || metric(&daemon, "drift_corrections_total", &[]) > 0.0);
    lab.edit_guest(300, json!({"memory": "1024"}));
    daemon.await_pass("differs");
    assert_eq!(metric(&daemon, "drift_corrections_total", &[]), 1.0);
    assert_eq!((metric(&daemon, "drifted_resources", &[]), metric(&daemon, "resources", &["held"])), (1.0, 1.0));
    let time = |of: &str| metric(&daemon, &format!("last_{of}_timestamp_seconds"), &[]);
    assert!(time("success") > time("in_sync") && time("in_sync") > 0.0);

    let text = daemon.get("/metrics").1;
    assert!(!text.contains("k3s-cp-1") && !text.contains("lab.test"), "{text}");
    let file = lab.root.path().join("metrics");
    std::fs::write(&file, &text).unwrap();
    Run::of(Command::new("promtool").args(["check", "metrics"]).stdin(std::fs::File::open(file).unwrap())).exits(0);
    let served: BTreeSet<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let rows = include_str!("../../../docs/run-in-production.md").lines().filter(|line| line.starts_with("| `trueup_"));
    assert_eq!(served, rows.filter_map(|line| line.split('`').nth(1)).collect());
}

#[test]
fn a_provider_that_hangs_up_is_counted_and_fails_no_health_check() {
    let (lab, _origin) = with_origin();
    let server = crate::support::http::Server::start(false, |_| None);
    lab.configure(|config| config["providers"]["dns"]["url"] = json!(server.url));
    let daemon = Daemon::start(&lab);
    daemon.await_pass("error");
    let dns = r#"provider="dns""#;
    assert_eq!(metric(&daemon, "provider_up", &[dns]), 0.0);
    assert!(metric(&daemon, "provider_errors_total", &[dns, "transient"]) > 0.0);
    assert!(metric(&daemon, "provider_requests_total", &[dns, "unanswered"]) > 0.0);
    assert_eq!((daemon.get("/healthz").0, daemon.get("/readyz").0), (200, 200));
}

#[test]
fn unfinished_and_oversized_requests_hold_up_neither_health_checks_nor_passes() {
    let (lab, origin) = with_origin();
    let daemon = Daemon::start(&lab);
    let open = |sent: &str| {
        let mut stream = TcpStream::connect(&daemon.address).unwrap();
        // The daemon may hang up before it has read all.
        let _ = stream.write_all(sent.as_bytes());
        stream
    };
    let mut large = open(&format!("GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(40_000)));
    let mut reply = [0; 12];
    large.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"HTTP/1.1 431");

    let mut unfinished: Vec<_> = (0..200).map(|_| open("GET /healthz HTTP/1.1\r\nHo")).collect();
    assert_eq!(daemon.get("/healthz").0, 200);
    // The health check took the place of the oldest, and did not wait for the rest to time out.
    let mut is_open = |position: usize| {
        unfinished[position].set_nonblocking(true).unwrap();
        unfinished[position].read(&mut reply).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    assert_eq!((is_open(0), is_open(199)), (false, true));
    lab.declare(www("192.0.2.2"));
    origin.await_in_sync(&origin.commit());
}

#[test]
fn an_address_that_is_taken_stops_the_daemon_before_it_writes() {
    let (lab, _origin) = with_origin();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    lab.configure(|config| config["listen"] = json!(taken.local_addr().unwrap()));
    lab.run(&["run"]).exits(2).says("cannot listen on 127.0.0.1:");
    assert_eq!(lab.writes(), [""; 0]);
}

#[test]
#[ignore = "needs git"]
fn the_daemon_serves_the_inventory_that_the_command_prints() {
    let (lab, origin) = with_origin();
    lab.declare(vm("db", 300, "agent: {enabled: true}, nics: {net0: {bridge: vmbr0, address: dhcp}}, tags: [sql]"));
    origin.commit();
    let daemon = Daemon::start(&lab);
    daemon.await_status(|status| status["resources"][0]["addresses"][0].is_string());
    for format in ["ansible", "ssh", "prometheus"] {
        let printed = lab.run(&["inventory", "--format", format]).exits(0).says("198.51.100.").stdout;
        assert_eq!(daemon.get(&format!("/api/v1/inventory?format={format}")), (200, printed));
    }
    assert_eq!(daemon.get("/api/v1/inventory?format=puppet").0, 400);
}
