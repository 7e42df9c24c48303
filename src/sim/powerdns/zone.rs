//! A zone, its serial and its JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::content::wire_name;
use crate::sim::unix_time;

pub const SERIAL_POLICY: &str = "SOA-EDIT-API";

#[derive(Clone, Serialize)]
pub struct Record {
    pub content: String,
    pub disabled: bool,
}

#[derive(Clone, Serialize)]
pub struct Comment {
    pub account: String,
    pub content: String,
    pub modified_at: i64,
}

#[derive(Clone, Default, Serialize)]
pub struct RecordSet {
    pub ttl: u32,
    pub records: Vec<Record>,
    pub comments: Vec<Comment>,
}

impl RecordSet {
    pub fn served(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(|record| !record.disabled)
    }
}

/// A lower-case name with its final dot, and a type.
pub type Key = (String, &'static str);

#[derive(Default)]
pub struct Zone {
    pub name: String,
    pub kind: &'static str,
    pub account: String,
    pub masters: Vec<String>,
    pub metadata: BTreeMap<String, Vec<String>>,
    /// The public half of the signing key. Nothing is really signed.
    pub key: Option<Vec<u8>>,
    pub sets: BTreeMap<Key, RecordSet>,
}

#[derive(Serialize)]
pub struct NamedSet<'a> {
    pub name: &'a str,
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub ttl: u32,
    pub records: Vec<&'a Record>,
    pub comments: &'a [Comment],
}

pub fn is_within(name: &str, zone: &str) -> bool {
    zone == "." || name.strip_suffix(zone).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

impl Zone {
    pub fn id(&self) -> String {
        let escape = |byte: u8| match byte {
            b'.' if self.name == "." => "=2E".to_owned(),
            b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' => char::from(byte).to_string(),
            _ => format!("={byte:02X}"),
        };
        self.name.bytes().map(escape).collect()
    }

    pub fn sets_at<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'static str, &'a RecordSet)> {
        self.sets
            .range((name.to_owned(), "")..)
            .take_while(move |((owner, _), _)| owner == name)
            .map(|((_, kind), set)| (*kind, set))
    }

    pub fn setting(&self, kind: &str) -> &str {
        self.metadata.get(kind).and_then(|values| values.first()).map_or("", String::as_str)
    }

    pub fn set_metadata(&mut self, kind: &str, values: Vec<String>) {
        if values.is_empty() {
            self.metadata.remove(kind);
        } else {
            self.metadata.insert(kind.to_owned(), values);
        }
    }

    pub fn serial(&self) -> u32 {
        let soa = self.sets.get(&(self.name.clone(), "SOA")).and_then(|set| set.records.first());
        soa.and_then(|soa| soa.content.split(' ').nth(2)?.parse().ok()).unwrap_or(0)
    }

    pub fn raise_serial(&mut self) {
        let next = self.serial().wrapping_add(1);
        let first_of_today = chrono::Utc::now().format("%Y%m%d01").to_string().parse().unwrap_or(next);
        let serial = match self.setting(SERIAL_POLICY).to_uppercase().as_str() {
            "DEFAULT" => next.max(first_of_today),
            "INCREASE" | "SOA-EDIT-INCREASE" => next,
            "EPOCH" => unix_time() as u32,
            _ => return,
        }
        .to_string();
        if let Some(soa) = self.sets.get_mut(&(self.name.clone(), "SOA")).and_then(|set| set.records.first_mut()) {
            let fields =
                soa.content.split(' ').enumerate().map(|(index, field)| if index == 2 { &serial } else { field });
            soa.content = fields.collect::<Vec<_>>().join(" ");
        }
    }

    pub fn summary(&self, with_dnssec: bool) -> Value {
        let mut summary = json!({
            "account": self.account,
            "catalog": "",
            "id": self.id(),
            "kind": self.kind,
            "last_check": 0,
            "masters": self.masters,
            "name": self.name,
            "notified_serial": 0,
            "serial": self.serial(),
            "url": format!("/api/v1/servers/localhost/zones/{}", self.id()),
        });
        if with_dnssec {
            summary["dnssec"] = json!(self.key.is_some());
            summary["edited_serial"] = json!(self.serial());
        }
        summary
    }

    pub fn describe(&self, rrsets: Option<Vec<NamedSet>>) -> String {
        #[derive(Serialize)]
        struct Described<'a> {
            #[serde(flatten)]
            zone: Value,
            #[serde(skip_serializing_if = "Option::is_none")]
            rrsets: Option<Vec<NamedSet<'a>>>,
        }
        let mut zone = self.summary(true);
        zone["api_rectify"] = json!(self.setting("API-RECTIFY") == "1");
        zone["master_tsig_key_ids"] = json!([]);
        zone["slave_tsig_key_ids"] = json!([]);
        zone["nsec3narrow"] = json!(false);
        zone["nsec3param"] = json!(self.setting("NSEC3PARAM"));
        zone["soa_edit"] = json!(self.setting("SOA-EDIT"));
        zone["soa_edit_api"] = json!(self.setting(SERIAL_POLICY));
        serde_json::to_string(&Described { zone, rrsets }).unwrap_or_default()
    }

    /// In reverse, since the real order is none that a client may rely on.
    pub fn all_sets(&self) -> Vec<NamedSet<'_>> {
        let sets = self.sets.iter().rev();
        sets.map(|((name, kind), set)| NamedSet {
            name,
            kind,
            ttl: set.ttl,
            records: set.records.iter().collect(),
            comments: &set.comments,
        })
        .collect()
    }

    /// The misleading filter of 4.7: it hides disabled records, and lets every comment of the zone through.
    pub fn sets_named<'a>(&'a self, wanted: &'a str, wanted_kind: Option<&str>) -> Vec<NamedSet<'a>> {
        let mut sets = self.all_sets();
        for set in &mut sets {
            let chosen = set.name.eq_ignore_ascii_case(wanted)
                && wanted_kind.is_none_or(|kind| kind.eq_ignore_ascii_case(set.kind));
            set.records.retain(|record| chosen && !record.disabled);
            if set.records.is_empty() {
                set.ttl = 0;
            } else {
                set.name = wanted;
            }
        }
        sets.retain(|set| !set.records.is_empty() || !set.comments.is_empty());
        sets
    }

    /// The data of the DNSKEY record: a combined signing key for ECDSA P-256.
    pub fn dnskey(&self) -> Option<Vec<u8>> {
        Some([&[1, 1, 3, 13], self.key.as_deref()?].concat())
    }

    pub fn cryptokeys(&self) -> Value {
        let (Some(key), Some(dnskey)) = (&self.key, self.dnskey()) else { return json!([]) };
        let sum: u32 = dnskey.chunks_exact(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]]))).sum();
        let tag = (sum + (sum >> 16)) & 0xFFFF;
        let signed = [wire_name(&self.name), dnskey].concat();
        let digests = [
            (1, hex::encode(sha1::Sha1::digest(&signed))),
            (2, hex::encode(Sha256::digest(&signed))),
            (4, hex::encode(sha2::Sha384::digest(&signed))),
        ];
        json!([{
            "type": "Cryptokey",
            "id": 1,
            "active": true,
            "published": true,
            "keytype": "csk",
            "flags": 257,
            "algorithm": "ECDSAP256SHA256",
            "bits": 256,
            "dnskey": format!("257 3 13 {}", BASE64_STANDARD.encode(key)),
            "ds": digests.map(|(kind, digest)| format!("{tag} 13 {kind} {digest}")),
        }])
    }
}
