//! Turns an answer into facts that do not depend on the clock, on chance or on the order of a list.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

/// The fields that tell the rows of a list apart. A firewall rule has its position.
const ROW_NAMES: [&str; 16] = [
    "key", "volid", "name", "id", "sid", "pos", "cidr", "path", "roleid", "ugid", "poolid", "tokenid", "group", "rule",
    "zone", "vnet",
];
const TIMES_AND_USAGE: [&str; 4] = ["ctime", "next-run", "snaptime", "used"];
/// In the status of a guest.
const LOAD: [&str; 10] =
    ["cpu", "disk", "diskread", "diskwrite", "mem", "memhost", "netin", "netout", "uptime", "maxswap"];
/// A pool's member has these only once its host has sent statistics.
const STATISTICS: [&str; 6] = ["name", "status", "template", "maxcpu", "maxdisk", "maxmem"];

/// MACs, UUIDs and the times in the names of backups.
static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
    let patterns =
        ["BC:24:11(:[0-9A-F]{2}){3}", "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", r"\d{4}(_\d\d){2}-\d\d(_\d\d){2}"];
    Regex::new(&patterns.join("|")).unwrap()
});
static DIGEST: LazyLock<Regex> = LazyLock::new(|| Regex::new("^[0-9a-f]{40}$").unwrap());
static MASKS: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        (r"^UPID:(\w+):\w+:\w+:\w+:(\w+):([^:]*):.*", "task $2 for '$3' on $1"),
        (r"creation-qemu=[\d.]+,ctime=\d+", "creation-qemu=VERSION,ctime=TIME"),
        (r"(pc-q35|pc-i440fx)-[\d.]+(\+pve\d+)?", "$1-VERSION"),
        (r"tmp_dwnl\.\d+", "tmp_dwnl.PID"),
        (r"\.pm line \d+", ".pm line NUMBER"),
        // The recorded `local-lvm` was a directory, which spells the names of its volumes differently.
        (r"local-lvm:\d+/([\w-]+)\.\w+", "local-lvm:$1"),
    ]
    .map(|(pattern, mask)| (Regex::new(pattern).unwrap(), mask))
});

/// The values that one server made up. Each is replaced by its rank, so whether two are the same is still compared.
#[derive(Default)]
pub struct Generated {
    values: Vec<String>,
    /// The digest in each answer so far, if it had one.
    digests: Vec<Option<String>>,
}

impl Generated {
    /// Puts the values that `other` made up in the place of this server's.
    pub fn translate(&self, text: &str, other: &Self) -> String {
        if let Some(answer) = self.digests.iter().rposition(|digest| digest.as_deref() == Some(text)) {
            return other.digests[answer].clone().unwrap_or_default();
        }
        let counterpart = |found: &Captures| {
            let rank = self.values.iter().position(|value| *value == found[0]);
            rank.and_then(|rank| other.values.get(rank)).map_or(&found[0], String::as_str).to_owned()
        };
        GENERATED.replace_all(text, counterpart).into_owned()
    }

    fn mask(&mut self, text: &str) -> String {
        if DIGEST.is_match(text) {
            *self.digests.last_mut().unwrap() = Some(text.to_owned());
            return "DIGEST".to_owned();
        }
        let rank = |found: &Captures| {
            if !self.values.iter().any(|value| *value == found[0]) {
                self.values.push(found[0].to_owned());
            }
            format!("GENERATED{}", self.values.iter().position(|value| *value == found[0]).unwrap())
        };
        let ranked = GENERATED.replace_all(text, rank).into_owned();
        MASKS.iter().fold(ranked, |text, (pattern, mask)| pattern.replace_all(&text, *mask).into_owned())
    }
}

/// Each value of the answer, as JSON, by its place.
pub fn facts(answer: &Value, generated: &mut Generated) -> BTreeMap<String, String> {
    generated.digests.push(None);
    let mut facts = BTreeMap::new();
    for part in ["status", "message", "errors", "exitstatus", "data"] {
        collect(part.to_owned(), &answer[part], generated, &mut facts);
    }
    facts
}

fn collect(place: String, value: &Value, generated: &mut Generated, facts: &mut BTreeMap<String, String>) {
    match value {
        Value::Object(fields) => {
            let sorted: BTreeMap<_, _> = fields.iter().filter(|(key, _)| is_compared(value, key)).collect();
            for (key, field) in sorted {
                collect(format!("{place}.{key}"), field, generated, facts);
            }
        }
        Value::Array(rows) if rows.iter().all(Value::is_object) => {
            // The recordings leave out the caller's own entry in the ACL.
            let rows = rows.iter().filter(|row| row["ugid"] != "trueup@pve!sim");
            let mut named: Vec<_> = rows.map(|row| (row_name(row), row)).collect();
            named.sort_by(|a, b| a.0.cmp(&b.0));
            facts.insert(format!("{place}.length"), named.len().to_string());
            for (name, row) in named {
                collect(format!("{place}[{}]", generated.mask(&name)), row, generated, facts);
            }
        }
        // A storage lists its content types in a new order each time, and so does an HA group its hosts.
        Value::String(list) if place.ends_with(".content") || place.ends_with(".nodes") => {
            let mut items: Vec<_> = list.split(',').collect();
            items.sort_unstable();
            facts.insert(place, json!(items).to_string());
        }
        Value::String(text) => {
            facts.insert(place, json!(generated.mask(text)).to_string());
        }
        other => {
            facts.insert(place, other.to_string());
        }
    }
}

fn is_compared(object: &Value, key: &str) -> bool {
    let is_guest = object.get("vmid").is_some() && object.get("status").is_some();
    let is_member = is_guest && object.get("id").is_some();
    let is_ignored = TIMES_AND_USAGE.contains(&key)
        || is_guest && LOAD.contains(&key)
        || is_member && STATISTICS.contains(&key)
        || object["type"] == "storage" && ["disk", "maxdisk"].contains(&key)
        // The recordings have zeros for the secret of every token.
        || object.get("full-tokenid").is_some() && key == "value"
        || object["content"] == "backup" && key == "size";
    !is_ignored
}

fn row_name(row: &Value) -> String {
    let fields = ROW_NAMES.into_iter().filter(|key| is_compared(row, key)).filter_map(|key| row.get(key));
    fields.map(|field| field.as_str().map_or_else(|| field.to_string(), str::to_owned)).collect::<Vec<_>>().join(" ")
}

#[test]
fn facts_ignore_order_and_chance_but_not_a_change_or_a_type() {
    let read = |first: Value, second: Value| {
        let mut generated = Generated::default();
        [first, second].map(|data| facts(&json!({"data": data}), &mut generated))
    };
    let nic = |last: u8| json!({"key": "net0", "value": format!("virtio=BC:24:11:00:00:{last:02X}")});
    let cores = |value: Value| json!({"key": "cores", "value": value});
    let original = read(json!([nic(1), cores(json!(2))]), json!([nic(1)]));
    assert_eq!(original, read(json!([cores(json!(2)), nic(7)]), json!([nic(7)])));
    assert_ne!(original, read(json!([nic(1), cores(json!(2))]), json!([nic(2)])));
    assert_ne!(original, read(json!([nic(1), cores(json!("2"))]), json!([nic(1)])));
}
