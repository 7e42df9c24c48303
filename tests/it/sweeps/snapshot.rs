//! All that the servers hold, read past the tap, as lines that two runs can be compared by.

use super::stage::{POOLS, Stage, names, virsh_each};
use super::tap::dns::record_sets;
use crate::support::libvirt::Libvirtd;
use crate::support::{datacenter, register};
use regex::{Captures, Regex};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

const THEIR_GUESTS: [&str; 3] = ["guest 100", "guest 101", "guest 9000"];

/// How libvirt's lines start that describe the moment, not the object.
const GAUGES: [&str; 8] =
    ["Id:", "CPU time:", "Allocation:", "Available:", "Capacity:", "<allocation", "<available", "<capacity"];

/// What servers draw at random or from a clock, and the parts of a Proxmox guest's mark that follow from that.
static ARBITRARY: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
        r"\b([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}\b",
        r"\$5\$\w+\$\w+",
        r"\b(serial|born|ctime)=\d+",
        r"\b(sum|instance|identity)=[0-9a-f]{8}",
    ];
    Regex::new(&patterns.join("|")).unwrap()
});

fn entries(value: &Value) -> serde_json::Map<String, Value> {
    value.as_object().cloned().unwrap_or_default()
}

/// Each line is a subject, such as `guest 201`, and a fact about it.
#[derive(Clone, Default, PartialEq)]
pub struct Snapshot(BTreeSet<(String, String)>);

impl Snapshot {
    pub fn take(stage: &Stage) -> Self {
        let mut snapshot = Self::default();
        let state = stage.lab.state();
        snapshot.add_proxmox(&state);
        snapshot.add_dns(stage);
        // A crash may repeat a command, so only which have run counts.
        let commands = std::fs::read_to_string(stage.lab.root.path().join("commands.log")).unwrap_or_default();
        commands.lines().for_each(|line| snapshot.add("commands", line.to_owned()));
        stage.kvm.into_iter().for_each(|kvm| snapshot.add_libvirt(kvm));
        for (event, times) in &stage.tap.state().tally {
            snapshot.add(event, format!("{times} times"));
        }
        snapshot.name_leases(&state);
        snapshot
    }

    /// Leases go out in the order in which guests ask for them, so it is compared whose lease an address is.
    fn name_leases(&mut self, state: &Value) {
        for (vmid, guest) in entries(&state["guests"]) {
            let nics = guest["interfaces"].as_array().into_iter().flatten();
            let addresses = nics.flat_map(|nic| nic["addresses"].as_array().unwrap()).filter_map(Value::as_str);
            let declared = guest["config"].to_string();
            for leased in addresses.filter(|address| address.contains('.') && !declared.contains(address)) {
                let address = leased.split('/').next().unwrap();
                let pattern = Regex::new(&format!(r"\b{}\b", regex::escape(address))).unwrap();
                let name = format!("{}.(lease of {vmid})", address.rsplit_once('.').unwrap().0);
                let rename = |(subject, fact): (String, String)| (subject, pattern.replace_all(&fact, &name).into());
                self.0 = std::mem::take(&mut self.0).into_iter().map(rename).collect();
            }
        }
    }

    fn add(&mut self, subject: &str, fact: String) {
        self.0.insert((subject.to_owned(), fact));
    }

    /// Its id is drawn at random, and its times and how many writes it took depend on timing.
    fn add_register(&mut self, place: &str, register: Option<Value>) {
        let Some(register) = register else { return };
        for (kind, objects) in entries(&register["objects"]) {
            for (key, known) in entries(&objects) {
                let is_guest = ["ProxmoxVM", "ProxmoxContainer"].contains(&kind.as_str());
                let subject = format!("register {place}, {} {key}", if is_guest { "guest" } else { &kind });
                for (name, value) in entries(&known).into_iter().filter(|(name, _)| name != "restoredAt") {
                    self.add(&subject, format!("{name}={}", value.as_str().map_or(value.to_string(), str::to_owned)));
                }
            }
        }
        // A generation counts as spent as well while an object has it, so the counter may or may not have it yet.
        let known = entries(&register["objects"]).into_values().flat_map(|objects| entries(&objects).into_values());
        let highest = known.filter_map(|known| known["generation"].as_u64()).max();
        for (counter, numbers) in entries(&register["spent"]) {
            for (name, mut number) in entries(&numbers) {
                if counter == "generation" {
                    number = number.as_u64().max(highest).into();
                }
                self.add(&format!("register {place}, counters"), format!("{counter} {name} {number}"));
            }
        }
        self.add(&format!("register {place}, records"), register["records"].to_string());
    }

    fn add_proxmox(&mut self, state: &Value) {
        self.add_register("on Proxmox", register::on_proxmox(state));
        for key in ["cluster", "quorate", "pools", "ha"] {
            self.add(key, state[key].to_string());
        }
        datacenter::lines(state).into_iter().for_each(|line| self.add("datacenter", line));
        datacenter::marks(state).into_iter().for_each(|line| self.add("datacenter marks", line));
        self.add("SDN has changes pending", (state["sdn"]["staged"] != state["sdn"]["running"]).to_string());
        entries(&state["hosts"]).keys().for_each(|host| self.add("hosts", host.clone()));
        for (vmid, guest) in entries(&state["guests"]) {
            let subject = format!("guest {vmid}");
            for (key, value) in entries(&guest) {
                match key.as_str() {
                    "digest" | "disks" => {}
                    "config" => {
                        entries(&value).iter().for_each(|(key, value)| self.add(&subject, format!("{key} {value}")))
                    }
                    _ => self.add(&subject, format!("{key} {value}")),
                }
            }
        }
        for volume in state["volumes"].as_array().unwrap() {
            let [volid, host, size, origin, serial] =
                ["volid", "host", "size", "origin", "serial"].map(|key| &volume[key]);
            let subject =
                volume["vmid"].as_u64().map_or_else(|| format!("file {volid}"), |vmid| format!("guest {vmid}"));
            self.add(&subject, format!("volume {volid} on {host}, {size} bytes from {origin}, serial={serial}"));
        }
        entries(&state["history"])
            .iter()
            .for_each(|(vmid, counts)| self.add(&format!("guest {vmid}"), counts.to_string()));

        let mut counts = BTreeMap::<_, usize>::new();
        let (mut down, mut most_down) = (BTreeSet::new(), 0);
        for task in state["tasks"].as_array().unwrap().iter().filter(|task| task["exitstatus"] == "OK") {
            let [kind, id, host] = ["type", "id", "node"].map(|key| task[key].as_str().unwrap());
            let is_guest = id.parse::<u32>().is_ok() && kind != "qmclone";
            let subject = if is_guest { format!("guest {id}") } else { format!("tasks on {host} for {kind} {id}") };
            *counts.entry((subject, kind)).or_default() += 1;
            match kind {
                "qmshutdown" | "qmstop" => drop(down.insert(id)),
                "qmstart" => drop(down.remove(id)),
                _ => {}
            }
            most_down = most_down.max(down.len());
        }
        // What was staged before a fault is applied at once, and the rest with a reload of its own.
        counts.retain(|(_, kind), _| !["reloadnetworkall", "srvreload"].contains(kind));
        counts.into_iter().for_each(|((subject, kind), times)| self.add(&subject, format!("{kind} {times} times")));
        self.add("most VMs down at once", most_down.to_string());
    }

    fn add_dns(&mut self, stage: &Stage) {
        let api = &stage.lab.dns.api;
        for zone in api.zones().iter().map(|zone| zone.trim_end_matches('.')) {
            let (subject, head) = (format!("zone {zone}"), api.zone(zone));
            ["kind", "account", "dnssec"].iter().for_each(|key| self.add(&subject, format!("{key} {}", head[key])));
            let metadata = api.call("GET", &format!("/zones/{zone}./metadata"), &Value::Null);
            self.add_register(&format!("in {zone}"), register::in_zone(api, zone));
            let is_register = |entry: &&Value| entry["kind"].as_str().unwrap().starts_with(register::METADATA_PREFIX);
            for entry in metadata.as_array().unwrap().iter().filter(|entry| !is_register(entry)) {
                self.add(&subject, format!("{} {}", entry["kind"], entry["metadata"]));
            }
            for (subject, set) in record_sets(api, zone) {
                for record in set["records"].as_array().unwrap() {
                    let mut words: Vec<&str> = record["content"].as_str().unwrap().split(' ').collect();
                    // The serial counts requests, and how changes are batched depends on timing.
                    if set["type"] == "SOA" && zone != "theirs.test" {
                        words.remove(2);
                    }
                    self.add(&subject, format!("{} {}, disabled {}", set["ttl"], words.join(" "), record["disabled"]));
                }
                for comment in set["comments"].as_array().into_iter().flatten() {
                    self.add(&subject, format!("comment {}", comment["content"]));
                }
            }
        }
    }

    fn add_libvirt(&mut self, kvm: &Libvirtd) {
        let kinds = [
            ("domain", "list --all --name", ["dominfo", "dumpxml --inactive"]),
            ("network", "net-list --all --name", ["net-info", "net-dumpxml --inactive"]),
            ("pool", "pool-list --all --name", ["pool-info", "pool-dumpxml --inactive"]),
            ("secret", "secret-list", ["echo", "secret-dumpxml"]),
        ];
        let (mut subjects, mut reads) = (Vec::new(), Vec::new());
        for ((kind, _, commands), list) in kinds.iter().zip(virsh_each(kvm, &kinds.map(|(_, list, _)| list))) {
            for name in names(&list) {
                subjects.push(format!("{kind} {name}"));
                reads.push(commands.map(|command| format!("{command} {name}")).join(";"));
            }
        }
        for (subject, text) in subjects.iter().zip(virsh_each(kvm, &reads)) {
            if let Some(register) = register::within(&text) {
                self.add_register("on libvirt", Some(register));
                continue;
            }
            let facts = text.lines().map(str::trim).filter(|line| !GAUGES.iter().any(|start| line.starts_with(start)));
            facts.for_each(|line| self.add(subject, line.to_owned()));
        }
        for pool in POOLS {
            for file in std::fs::read_dir(kvm.file(pool)).into_iter().flatten().map(Result::unwrap) {
                let subject = format!("volume {pool}/{}", file.file_name().display());
                let born = file.metadata().unwrap().created().unwrap().duration_since(UNIX_EPOCH).unwrap();
                let bytes = std::fs::read(file.path()).unwrap();
                // A guest writes to its overlay, so of that only the header counts, up to the virtual size.
                let is_overlay = bytes.starts_with(b"QFI\xfb") && bytes[8..16] != [0; 8];
                let content = if is_overlay { &bytes[..32] } else { &bytes };
                self.add(&subject, format!("born={}, {}", born.as_nanos(), hex::encode(Sha256::digest(content))));
            }
        }
    }

    /// Comparable with another lab's: of each arbitrary value it says only whether `before` had it too.
    pub fn relative_to(&self, before: &Self) -> Self {
        let known: BTreeSet<&str> =
            before.0.iter().flat_map(|(_, fact)| ARBITRARY.find_iter(fact)).map(|found| found.as_str()).collect();
        let mask = |found: &Captures| if known.contains(&found[0]) { "(kept)" } else { "(new)" };
        Self(self.0.iter().map(|(subject, fact)| (subject.clone(), ARBITRARY.replace_all(fact, mask).into())).collect())
    }

    pub fn about(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|(subject, _)| is_wanted(subject)).cloned().collect())
    }

    pub fn without(mut self, starts: &[&str]) -> Self {
        self.0.retain(|(_, fact)| !starts.iter().any(|start| fact.starts_with(start)));
        self
    }

    pub fn theirs(&self) -> Self {
        self.about(|subject| subject.contains("theirs") || THEIR_GUESTS.contains(&subject))
    }

    /// Takes this text out of every fact, and says whether it was there. A fact that is nothing else goes.
    pub fn take_out(&mut self, text: &str) -> bool {
        let was_there = self.0.iter().any(|(_, fact)| fact.contains(text));
        let lines = std::mem::take(&mut self.0).into_iter().filter(|(_, fact)| fact != text);
        self.0 = lines.map(|(subject, fact)| (subject, fact.replace(text, ""))).collect();
        was_there
    }

    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|(subject, fact)| format!("{subject}: {fact}")).collect()
    }

    pub fn must_equal(&self, expected: &Self, complaint: &str) -> Result<(), String> {
        let signed = |sign: char, ours: &Self, other: &Self| {
            let lines = ours.0.difference(&other.0).map(|(subject, fact)| format!("\n  {sign} {subject}: {fact}"));
            lines.collect::<String>()
        };
        let difference = signed('-', expected, self) + &signed('+', self, expected);
        if difference.is_empty() { Ok(()) } else { Err(format!("{complaint}:{difference}")) }
    }
}
