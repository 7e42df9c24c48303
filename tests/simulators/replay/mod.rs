//! Replays exchanges that were recorded on Proxmox's own servers, and compares every answer.
//!
//! The recordings hold Proxmox's words, so like the schemas they come from a folder outside the repository.

mod answers;
mod excuses;

use std::collections::BTreeMap;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};

use crate::harness::{Answer, Sim, text};
use crate::schemas::folder;
use answers::Generated;

/// Each version, with the fewest whole cases and exchanges to replay. A case ends at a call that is not simulated.
const FLOORS: [(&str, usize, usize); 2] = [("8", 35, 1362), ("9", 36, 1420)];
const UNKNOWN_PARAMETER: &str = "property is not defined in schema";

/// The lines of a recording, by case.
fn cases(version: &str) -> BTreeMap<String, Vec<Value>> {
    let path = folder("TRUEUP_PVE_SCHEMAS").join(format!("recorded-{version}.jsonl"));
    let lines = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for line in lines.lines() {
        let exchange: Value = serde_json::from_str(line).unwrap();
        cases.entry(text(&exchange["case"]).to_owned()).or_default().push(exchange);
    }
    cases
}

/// One empty host, or a cluster of two, which can download what the recorded one could.
async fn empty_server(version: &str, case: &str) -> Sim {
    let sim = Sim::with(&["--standalone", "--pve", version]).await;
    // The recorded hosts had no HA manager, and were read before they had sent statistics of anything new.
    let settings = json!({"stepMillis": 0, "mappings": [], "haManagerRuns": false, "statisticsMillis": 3_600_000});
    sim.control("settings", settings).await;
    if case.ends_with("-two-hosts") {
        sim.control("pvecm/create", json!({"clustername": "lab"})).await;
        sim.control("pvecm/add?host=pve2", json!({"hostname": "pve1"})).await;
    }
    let files = json!({
        "tiny.qcow2": {"size": 18_612_224, "diskSize": 32 << 20, "format": "qcow2"},
        "alpine-3.22-default_amd64.tar.xz": {"size": 878_208, "format": "raw"},
        "talos/metal-amd64.iso": {"size": 1_000_000},
        "packed/m.iso.gz": {
            "size": 1019,
            "checksum": "25fd5cd48626956f8b6621ce623f5573b785959bd1d9aaca64d45d0028710d1f",
            "unpackedSize": 1_000_000,
            "unpackedChecksum": "d29751f2649b32ff572b5e0a9f541ea660a50f94ff0beedfb0b692b924cc8025",
        },
        "packed/m.iso.zst": {"unpackedSize": 1_000_000},
        "packed/t.qcow2.gz": {"unpackedSize": 18_612_224},
    });
    for (name, file) in files.as_object().unwrap() {
        let mut file = file.clone();
        file["url"] = format!("http://images.example.com/{name}").into();
        sim.control("downloads", file).await;
    }
    sim
}

struct Replay {
    sim: Sim,
    theirs: Generated,
    ours: Generated,
}

impl Replay {
    /// The simulator's answer to a recorded request, in the shape of a recorded answer.
    async fn send(&self, exchange: &Value) -> Value {
        let translate = |recorded: &str| self.theirs.translate(recorded, &self.ours);
        let mut pairs = Vec::new();
        for (key, value) in exchange["params"].as_object().unwrap() {
            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                pairs.push((key, item.as_str().map_or_else(|| item.to_string(), translate)));
            }
        }
        let method = text(&exchange["method"]);
        let request = self.sim.api.request(method, &translate(text(&exchange["path"])));
        let request = if matches!(method, "GET" | "DELETE") { request.query(&pairs) } else { request.form(&pairs) };
        let Answer { status, reason, body } = Answer::to(request).await;

        let mut answer = json!({"status": status, "data": body["data"], "errors": body["errors"]});
        if status != 200 {
            answer["message"] = body["message"].as_str().unwrap_or(&reason).trim_end().into();
        }
        if body["data"].as_str().is_some_and(|data| data.starts_with("UPID:")) {
            answer["exitstatus"] = self.sim.api.finish(&body["data"]).await.into();
            self.sim.until_idle().await;
        }
        answer
    }
}

/// Whether the simulator lacks a call or a parameter that the real server has.
fn is_not_simulated(theirs: &Value, ours: &Value) -> bool {
    let mut refusals = ours["errors"].as_object().into_iter().flatten();
    ours["status"] == 501 && theirs["status"] != 501
        || refusals
            .any(|(key, problem)| text(problem).starts_with(UNKNOWN_PARAMETER) && theirs["errors"][key] != *problem)
}

/// Adds a line to `differences` for each that it finds, and returns how many exchanges were replayed.
async fn replay(version: &str, case: &str, exchanges: &[Value], differences: &mut Vec<String>) -> usize {
    let mut replay =
        Replay { sim: empty_server(version, case).await, theirs: Generated::default(), ours: Generated::default() };
    for (index, recorded) in exchanges.iter().enumerate() {
        let answer = replay.send(recorded).await;
        if is_not_simulated(recorded, &answer) {
            return index;
        }
        let theirs = answers::facts(recorded, &mut replay.theirs);
        let ours = answers::facts(&answer, &mut replay.ours);
        let request = format!("{version} {case} #{index} {} {}", text(&recorded["method"]), text(&recorded["path"]));
        for place in theirs.keys().chain(ours.keys().filter(|place| !theirs.contains_key(*place))) {
            let [real, simulated] = [&theirs, &ours].map(|facts| facts.get(place).map_or("nothing", String::as_str));
            if real != simulated {
                differences.push(format!("{request} at {place}: real {real}, simulated {simulated}"));
            }
        }
    }
    exchanges.len()
}

#[tokio::test]
#[ignore = "needs TRUEUP_PVE_SCHEMAS"]
async fn the_simulator_answers_as_the_recorded_servers_did() {
    let (mut differences, mut problems) = (Vec::new(), Vec::new());
    for (version, fewest_cases, fewest_exchanges) in FLOORS {
        let (mut whole_cases, mut total) = (0, 0);
        for (case, exchanges) in cases(version) {
            let replayed = replay(version, &case, &exchanges, &mut differences).await;
            println!("{version} {case}: {replayed} of {} exchanges", exchanges.len());
            whole_cases += usize::from(replayed == exchanges.len());
            total += replayed;
        }
        println!("{version}: {whole_cases} whole cases, {total} exchanges");
        if whole_cases < fewest_cases || total < fewest_exchanges {
            problems.push(format!("only {whole_cases} whole cases and {total} exchanges of {version} were replayed"));
        }
    }
    for (pattern, reason) in excuses::ALL {
        let (pattern, before) = (Regex::new(pattern).unwrap(), differences.len());
        differences.retain(|difference| !pattern.is_match(difference));
        if differences.len() == before {
            problems.push(format!("this excuse is no longer needed: {reason}"));
        }
    }
    problems.extend(differences);
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
