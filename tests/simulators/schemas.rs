//! The simulator's parameter table and logged requests, against the API schemas that Proxmox publishes.
//!
//! The schemas are Proxmox's data, so they come from a folder outside the repository.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::{env, fs};

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::harness::{Sim, text};

const VERSIONS: [&str; 2] = ["8", "9"];
/// Optional parameters of simulated calls that the simulator refuses, by the end of their path.
const NOT_SIMULATED: [(&str, &str); 6] = [
    ("/access/ticket", "path privs"),
    ("/tasks", "statusfilter"),
    ("/log", "download"),
    ("/qemu", "live-restore"),
    ("/template", "disk"),
    ("/upload", "tmpfilename"),
];
/// Calls of which only a few optional parameters are simulated.
const PARTLY_SIMULATED: [&str; 6] = [
    "POST /nodes/{node}/vzdump",
    "POST /storage",
    "PUT /storage/{storage}",
    "POST /cluster/sdn/zones",
    "PUT /cluster/sdn/zones/{zone}",
    "PUT /cluster/options",
];
/// The published schema is that of 9.1, and the simulator follows the recordings of 9.2. There a token can be
/// regenerated, and the ids of zones and vnets have a pattern in the place of a named format.
const CHANGED_IN_9_2: &str =
    r"^9: (PUT \S+/token/\S+ regenerate:|\w+ \S+/sdn/\S+ (zone|vnet) (format|pattern|m..Length):)";
/// Where the versions differ so much that a client must know which it talks to. A request there need fit only one.
const SPLIT_BY_VERSION: [&str; 3] = ["/cluster/ha/rules", "/cluster/sdn", "/access/users/"];
/// What hosts pass to each other during a migration.
const MIGRATION_INTERNALS: &str = "force-cpu machine migratedfrom migration_network migration_type nets-host-mtu stateuri targetstorage with-conntrack-state";
/// Two spellings of a pattern must agree on each of these.
const PROBES: &str = "0 1 2 now 2026-01-02 2026-01-02T03:04:05 scsi0 net0 q35 pc pc-q35-9.2+pve1 pc-i440fx-8.1 virt socket \
    /dev/ttyS0 /dev/parport0 1-2;4 1;2 1-2.3 1234:abcd spice 0x0123456789abcdef eth0 a_b.c nfs;cifs noatime;nodev 0644 \
    32G +1.5T 32GB 4M -1 https://a.test/b ftp://a.test A=b a-very-long-product-name 01234567-89ab-cdef-0123-456789abcdef";

pub fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).unwrap_or_else(|| panic!("{variable} must name a folder")).into()
}

fn schema(version: &str) -> Value {
    let path = folder("TRUEUP_PVE_SCHEMAS").join(format!("api-schema-{version}.json"));
    serde_json::from_slice(&fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))).unwrap()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn is_set(flag: &Value) -> bool {
    *flag == 1 || *flag == "1"
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

fn choices(rule: &Value) -> Option<BTreeSet<&str>> {
    Some(rule["enum"].as_array()?.iter().map(text).collect())
}

#[derive(Default)]
struct Patterns(HashMap<String, Regex>);

impl Patterns {
    fn matches(&mut self, perl: &str, value: &str) -> bool {
        let compile = || {
            let flags_respelled = perl.replace("(?^:", "(?:").replace("(?^i:", "(?i:");
            // Hundreds of repeats of a class with all of Unicode's letters would be too large to compile.
            let source = flags_respelled.replace("{,", "{0,").replace(r"\0", r"\x00").replace(r"\s]{0,256}", r"\s]*");
            Regex::new(&format!("^(?:{source})$"))
        };
        self.0.entry(perl.to_owned()).or_insert_with(|| compile().unwrap()).is_match(value)
    }
}

/// Collects the differences between two tables of rules.
#[derive(Default)]
struct Comparison {
    patterns: Patterns,
    differences: Vec<String>,
}

impl Comparison {
    fn tables(&mut self, place: &str, ours: &Value, theirs: &Value, may_lack: &dyn Fn(&str) -> bool) {
        let resolve = |table: &Value, name: &str| table[table[name]["alias"].as_str().unwrap_or(name)].clone();
        for name in entries(ours).chain(entries(theirs)).map(|(name, _)| name).collect::<BTreeSet<_>>() {
            match (ours.get(name), theirs.get(name)) {
                (Some(_), Some(_)) if ours[name]["keyAlias"] == theirs[name]["keyAlias"] => {
                    self.rules(&format!("{place} {name}"), &resolve(ours, name), &resolve(theirs, name));
                }
                (None, Some(rule)) if is_set(&rule["optional"]) && may_lack(name) => {}
                (ours, theirs) => self.differences.push(format!("{place} {name}: ours {ours:?}, theirs {theirs:?}")),
            }
        }
    }

    fn rules(&mut self, place: &str, ours: &Value, theirs: &Value) {
        let mut differing = Vec::new();
        differing.extend(["type", "requires"].into_iter().filter(|key| ours[key] != theirs[key]));
        // An array's items cannot be optional.
        let flags = if place.ends_with(" items") { &[][..] } else { &["optional", "default_key"] };
        differing.extend(flags.iter().filter(|key| is_set(&ours[key]) != is_set(&theirs[key])));
        let bounds = ["minimum", "maximum", "minLength", "maxLength"];
        differing.extend(bounds.into_iter().filter(|key| number(&ours[key]) != number(&theirs[key])));
        differing.extend((choices(ours) != choices(theirs)).then_some("enum"));
        let patterns_agree = match (ours["pattern"].as_str(), theirs["pattern"].as_str()) {
            (Some(a), Some(b)) => {
                PROBES.split(' ').all(|probe| self.patterns.matches(a, probe) == self.patterns.matches(b, probe))
            }
            (a, b) => a == b,
        };
        differing.extend((!patterns_agree).then_some("pattern"));
        if theirs["items"].is_object() {
            self.rules(&format!("{place} items"), &ours["items"], &theirs["items"]);
        }
        if theirs["format"].is_object() {
            self.tables(place, &ours["format"], &theirs["format"], &|_| false);
        } else if ours["format"] != theirs["format"] {
            differing.push("format");
        }
        self.differences
            .extend(differing.iter().map(|key| format!("{place} {key}: ours {}, theirs {}", ours[key], theirs[key])));
    }
}

#[tokio::test]
#[ignore = "needs TRUEUP_PVE_SCHEMAS"]
async fn the_parameter_table_matches_the_published_schemas() {
    let mut comparison = Comparison::default();
    for version in VERSIONS {
        let published = schema(version);
        let table = Sim::with(&["--pve", version]).await.look("parameters").await;
        assert!(entries(&table).count() > 70);
        for (call, ours) in entries(&table) {
            assert!(published.get(call).is_some(), "version {version} has no {call}");
            let omissions = NOT_SIMULATED.into_iter().chain(["/start", "/stop"].map(|end| (end, MIGRATION_INTERNALS)));
            let omitted: Vec<_> =
                omissions.filter(|(end, _)| call.ends_with(end)).flat_map(|(_, names)| names.split(' ')).collect();
            let theirs = &published[call]["parameters"]["properties"];
            let may_lack = |name: &str| omitted.contains(&name) || PARTLY_SIMULATED.contains(&call.as_str());
            comparison.tables(&format!("{version}: {call}"), ours, theirs, &may_lack);
        }
    }
    let changed = Regex::new(CHANGED_IN_9_2).unwrap();
    comparison.differences.retain(|difference| !changed.is_match(difference));
    assert!(comparison.differences.is_empty(), "{}", comparison.differences.join("\n"));
}

/// Checks requests against a published schema, with none of the simulator's code.
struct Checker {
    schema: Value,
    patterns: Patterns,
}

type Verdict = Result<(), String>;

impl Checker {
    fn request(&mut self, line: &Value) -> Verdict {
        let request = format!("{} {}", text(&line["method"]), text(&line["path"]));
        let routes =
            entries(&self.schema).filter_map(|(call, definition)| Some((capture(call, &request)?, definition)));
        let (mut values, definition) = routes.min_by_key(|(captured, _)| captured.len()).ok_or("no such call")?;
        values.extend(entries(&line["params"]).map(|(key, value)| (key.clone(), value.clone())));
        check_values(&mut self.patterns, &definition["parameters"]["properties"], &values, false)
    }
}

/// The path parameters, if the request is an instance of the call.
fn capture(call: &str, request: &str) -> Option<Map<String, Value>> {
    let is_open_ended = call.ends_with("{volume}") || call.ends_with("{cidr}");
    let mut actual = request.splitn(if is_open_ended { call.split('/').count() } else { usize::MAX }, '/');
    let mut captured = Map::new();
    for expected in call.split('/') {
        let segment = actual.next()?;
        match expected.strip_prefix('{') {
            Some(name) => drop(captured.insert(name.trim_end_matches('}').to_owned(), segment.into())),
            None if expected == segment => {}
            None => return None,
        }
    }
    actual.next().is_none().then_some(captured)
}

fn check_values(patterns: &mut Patterns, rules: &Value, values: &Map<String, Value>, nested: bool) -> Verdict {
    let is_required = |rule: &Value| !is_set(&rule["optional"]) && rule.get("alias").is_none();
    if let Some((name, _)) = entries(rules).find(|(name, rule)| is_required(rule) && !values.contains_key(*name)) {
        return Err(format!("{name} is missing"));
    }
    for (key, value) in values {
        let family = key.trim_end_matches(|c: char| c.is_ascii_digit());
        let indexed = rules.get(format!("{family}[n]")).filter(|_| family != key);
        let rule = rules.get(key).or(indexed).ok_or_else(|| format!("{key} is unknown"))?;
        if let Some(other) = rule["requires"].as_str().filter(|other| !values.contains_key(*other)) {
            return Err(format!("{key} requires {other}"));
        }
        let (rule, items) = match (rule.get("items"), value.as_array()) {
            (Some(item_rule), Some(items)) => (item_rule, items.as_slice()),
            (None, Some(_)) => return Err(format!("{key} is not an array")),
            (item_rule, None) => (item_rule.unwrap_or(rule), std::slice::from_ref(value)),
        };
        for item in items {
            check_value(patterns, rule, text(item), nested).map_err(|problem| format!("{key}: {problem}"))?;
        }
    }
    Ok(())
}

fn check_value(patterns: &mut Patterns, rule: &Value, value: &str, nested: bool) -> Verdict {
    let within = |amount: f64, low: &str, high: &str| {
        number(&rule[low]).is_none_or(|low| amount >= low) && number(&rule[high]).is_none_or(|high| amount <= high)
    };
    let fits = match text(&rule["type"]) {
        "boolean" => {
            matches!(value, "0" | "1") || nested && matches!(value, "on" | "off" | "yes" | "no" | "true" | "false")
        }
        "integer" => value.parse::<i64>().is_ok_and(|amount| within(amount as f64, "minimum", "maximum")),
        "number" => value.parse().is_ok_and(|amount| within(amount, "minimum", "maximum")),
        _ => within(value.chars().count() as f64, "minLength", "maxLength"),
    };
    if !fits
        || choices(rule).is_some_and(|choices| !choices.contains(value))
        || rule["pattern"].as_str().is_some_and(|pattern| !patterns.matches(pattern, value))
    {
        return Err(format!("{value:?} does not fit"));
    }
    let format = &rule["format"];
    if format.is_object() { check_values(patterns, format, &split_properties(format, value)?, true) } else { Ok(()) }
}

fn split_properties(rules: &Value, value: &str) -> Result<Map<String, Value>, String> {
    let default_key = entries(rules).find(|(_, rule)| is_set(&rule["default_key"])).map(|(name, _)| name.as_str());
    let mut values = Map::new();
    for part in value.split(',').filter(|part| !part.is_empty()) {
        let (key, value) =
            part.split_once('=').or(default_key.map(|key| (key, part))).ok_or("a value lacks its key")?;
        if let Some(named) = rules[key]["keyAlias"].as_str() {
            values.insert(named.to_owned(), key.into());
        }
        if values.insert(rules[key]["alias"].as_str().unwrap_or(key).to_owned(), value.into()).is_some() {
            return Err(format!("{key} is given twice"));
        }
    }
    Ok(values)
}

/// Whether the simulator found the request malformed. Some answers with status 400 only report the state of things.
fn was_refused(line: &Value) -> bool {
    let reports_state = |(_, problem): (&String, &Value)| {
        let problem = text(problem);
        problem.starts_with("hotplug problem")
            || problem.starts_with("No such job")
            || line["path"] == "/cluster/nextid" && problem.ends_with("already exists")
    };
    let excused = line["fault"] == "status" || entries(&line["errors"]).next().is_some_and(reports_state);
    (line["status"] == 400 || line["status"] == 501) && !excused
}

fn checkers() -> [(&'static str, Checker); 2] {
    VERSIONS.map(|version| (version, Checker { schema: schema(version), patterns: Patterns::default() }))
}

#[test]
#[ignore = "needs TRUEUP_PVE_SCHEMAS"]
fn logged_requests_fit_the_published_schemas() {
    let mut checkers = checkers();
    let (mut seen, mut faults) = (BTreeSet::new(), Vec::new());
    let files = fs::read_dir(folder("TRUEUP_REQUEST_LOGS")).unwrap().map(|entry| entry.unwrap().path());
    for path in files.filter(|path| path.extension().is_some_and(|extension| extension == "jsonl")) {
        for raw in fs::read_to_string(&path).unwrap().lines().filter(|raw| seen.insert((*raw).to_owned())) {
            let line: Value = serde_json::from_str(raw).unwrap();
            // The schemas at hand leave Ceph out.
            if text(&line["path"]).ends_with("/ceph/cfg/raw") {
                continue;
            }
            let mut report = |problem: String| faults.push(format!("{}: {problem}\n    {raw}", path.display()));
            if was_refused(&line) {
                report("the simulator refused it".to_owned());
            }
            let mut problems = Vec::new();
            for (version, checker) in &mut checkers {
                problems.extend(checker.request(&line).err().map(|problem| format!("version {version}: {problem}")));
            }
            let may_fit_one = SPLIT_BY_VERSION.iter().any(|start| text(&line["path"]).starts_with(start));
            if !may_fit_one || problems.len() == VERSIONS.len() {
                problems.into_iter().for_each(report);
            }
        }
    }
    assert!(!seen.is_empty(), "TRUEUP_REQUEST_LOGS holds no requests");
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs TRUEUP_PVE_SCHEMAS"]
fn the_log_check_tells_good_requests_from_bad() {
    let config = "/nodes/pve1/qemu/100/config";
    let cases = [
        ("PUT", config, json!({"net0": "virtio=BC:24:11:00:00:01,firewall=on", "numa": "1"}), true),
        ("DELETE", "/nodes/pve1/storage/local/content/local:iso/a.iso", json!({}), true),
        ("PUT", "/cluster/mapping/usb/key", json!({"map": ["node=a,id=0000:0000", "node=b,id=0000:0000"]}), true),
        ("PUT", "/cluster/mapping/usb/key", json!({"map": ["node=a,id=0000:0000", "node=b"]}), false),
        ("PUT", config, json!({"cores": ["1", "2"]}), false),
        ("PATCH", config, json!({}), false),
        ("PUT", "/nodes/pve1/qemu/99/config", json!({}), false),
        ("PUT", config, json!({"onboot": "true"}), false),
        ("PUT", config, json!({"virtio0": "local-lvm:8,ssd=1"}), false),
        ("PUT", config, json!({"force": "1"}), false),
        ("PUT", "/nodes/pve1/qemu/100/resize", json!({"disk": "scsi0", "size": "32GB"}), false),
        ("POST", "/nodes/pve1/qemu/100/clone", json!({}), false),
    ];
    for (_, mut checker) in checkers() {
        for (method, path, params, good) in &cases {
            let verdict = checker.request(&json!({"method": method, "path": path, "params": params}));
            assert_eq!(verdict.is_ok(), *good, "{method} {path} {params}: {verdict:?}");
        }
    }
    assert!(was_refused(&json!({"path": config, "status": 400, "errors": {"name": "invalid format"}})));
    assert!(!was_refused(
        &json!({"path": "/cluster/nextid", "status": 400, "errors": {"vmid": "VM 100 already exists"}})
    ));
}
