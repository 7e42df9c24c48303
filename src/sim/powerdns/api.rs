//! The calls below `/api/v1/servers/localhost`.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use hyper::Uri;
use serde_json::{Value, json};

use super::patch::{self, canonical_name, string, strings};
use super::zone::{Record, RecordSet, SERIAL_POLICY, Zone};
use super::{Refusal, Zones, ensure, search};
use crate::sim::net::percent_decode;

const BASE: &str = "/api/v1/servers/localhost";
const READ_ONLY_METADATA: [&str; 5] = ["AXFR-MASTER-TSIG", "LUA-AXFR-SCRIPT", "NSEC3NARROW", "NSEC3PARAM", "PRESIGNED"];
const WRITABLE_METADATA: &str = "ALLOW-AXFR-FROM ALLOW-DNSUPDATE-FROM ALSO-NOTIFY AXFR-SOURCE FORWARD-DNSUPDATE \
    GSS-ACCEPTOR-PRINCIPAL GSS-ALLOW-AXFR-PRINCIPAL IXFR NOTIFY-DNSUPDATE PUBLISH-CDNSKEY PUBLISH-CDS SLAVE-RENOTIFY \
    SOA-EDIT-DNSUPDATE TSIG-ALLOW-AXFR TSIG-ALLOW-DNSUPDATE";

type Answer = Result<(u16, String), Refusal>;
pub type Query = HashMap<String, String>;

fn ok(body: Value) -> Answer {
    Ok((200, body.to_string()))
}

pub fn route(zones: &mut Zones, method: &str, uri: &Uri, body: &[u8]) -> Answer {
    // The real server does not read `+` as a space.
    let query = uri.query().unwrap_or_default().replace('+', "%2B");
    let query: Query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    let path = percent_decode(uri.path());
    if path == "/api/v1/servers" {
        return ok(json!([server()]));
    }
    let path = path.strip_prefix(BASE).ok_or(Refusal::NotFound)?;
    let document = || serde_json::from_slice::<Value>(body).map_err(|_| Refusal::BadRequest);
    if let Some(rest) = path.strip_prefix("/zones/") {
        // The id of a classless reverse zone may hold a raw slash.
        let end = ["/metadata", "/cryptokeys", "/rectify", "/notify", "/axfr-retrieve"]
            .iter()
            .find_map(|call| rest.find(call));
        let (id, call) = rest.split_at(end.unwrap_or(rest.len()));
        return on_zone(zones, &zone_name(id)?, method, call, &query, document);
    }
    match (method, path) {
        ("GET", "") => ok(server()),
        ("GET", "/config") => ok(configuration()),
        ("GET", "/zones") => list(zones, &query),
        ("POST", "/zones") => create(zones, &document()?, &query),
        ("GET", "/search-data") => ok(search::search(zones, &query)?),
        ("GET", "/tsigkeys") => ok(json!([])),
        (_, "" | "/config" | "/zones" | "/search-data") => Err(Refusal::MethodNotAllowed),
        _ => Err(Refusal::NotFound),
    }
}

fn on_zone(
    zones: &mut Zones,
    name: &str,
    method: &str,
    call: &str,
    query: &Query,
    document: impl Fn() -> Result<Value, Refusal>,
) -> Answer {
    let zone = zones.get_mut(name).ok_or(Refusal::NotFound)?;
    match (method, call) {
        ("GET", "") => return Ok((200, read(zone, query)?)),
        ("PUT", "") => configure(zone, &document()?)?,
        ("PATCH", "") => patch::patch(zone, &document()?)?,
        ("DELETE", "") => {
            zones.remove(name);
        }
        ("GET", "/cryptokeys") => return ok(zone.cryptokeys()),
        ("PUT", "/rectify") => return ok(json!({"result": "Rectified"})),
        ("PUT", "/notify") => return ok(json!({"result": "Notification queued"})),
        ("PUT", "/axfr-retrieve") => return retrieve(zone),
        ("GET", "/metadata") => return ok(zone.metadata.keys().map(|kind| metadata(zone, kind)).collect()),
        ("POST", "/metadata") => return add_metadata(zone, &document()?),
        (_, _) if let Some(kind) = call.strip_prefix("/metadata/") => return on_metadata(zone, method, kind, document),
        _ => return Err(Refusal::MethodNotAllowed),
    }
    Ok((204, String::new()))
}

/// Nothing is dialled. Every primary is taken to serve a zone that has only its SOA record.
fn retrieve(zone: &mut Zone) -> Answer {
    ensure!(!zone.masters.is_empty(), "Domain '{}' is not a slave domain (or has no master defined)", zone.name);
    let content = format!("primary.invalid. hostmaster.{} 1 10800 3600 604800 3600", zone.name);
    zone.sets.entry((zone.name.clone(), "SOA")).or_insert_with(|| default_set(vec![content]));
    ok(json!({"result": "Added retrieval request"}))
}

fn server() -> Value {
    json!({
        "type": "Server",
        "id": "localhost",
        "daemon_type": "authoritative",
        "version": "4.7.3",
        "url": BASE,
        "autoprimaries_url": format!("{BASE}/autoprimaries{{/autoprimary}}"),
        "config_url": format!("{BASE}/config{{/config_setting}}"),
        "zones_url": format!("{BASE}/zones{{/zone}}"),
    })
}

fn configuration() -> Value {
    let settings = [
        ("api", "yes"),
        ("default-ttl", "3600"),
        ("gsqlite3-dnssec", "yes"),
        ("launch", "gsqlite3"),
        ("webserver-max-bodysize", "2"),
    ];
    settings.iter().map(|(name, value)| json!({"name": name, "type": "ConfigSetting", "value": value})).collect()
}

fn zone_name(id: &str) -> Result<String, Refusal> {
    let mut parts = id.split('=');
    let mut name = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (digits, rest) = part
            .split_at_checked(2)
            .filter(|(digits, _)| *digits == digits.to_uppercase())
            .ok_or(Refusal::BadRequest)?;
        name.push(u8::from_str_radix(digits, 16).map_err(|_| Refusal::BadRequest)?.into());
        name.push_str(rest);
    }
    Ok(format!("{}.", name.strip_suffix('.').unwrap_or(&name).to_lowercase()))
}

fn list(zones: &Zones, query: &Query) -> Answer {
    let only = query.get("zone").map(|name| canonical_name(name)).transpose()?;
    let with_dnssec = query.get("dnssec").is_none_or(|wanted| wanted != "false");
    let chosen = zones.values().filter(|zone| only.as_ref().is_none_or(|name| *name == zone.name));
    ok(chosen.map(|zone| zone.summary(with_dnssec)).collect())
}

fn read(zone: &Zone, query: &Query) -> Result<String, Refusal> {
    let wanted = query.get("rrsets").map_or("true", String::as_str);
    ensure!(matches!(wanted, "true" | "false"), "'rrsets' request parameter value '{wanted}' is not supported");
    Ok(zone.describe((wanted == "true").then(|| match query.get("rrset_name") {
        Some(name) => zone.sets_named(name, query.get("rrset_type").map(String::as_str)),
        None => zone.all_sets(),
    })))
}

fn create(zones: &mut Zones, document: &Value, query: &Query) -> Answer {
    let name = canonical_name(string(document, "name")?)?;
    patch::check_characters(&name)?;
    if zones.contains_key(&name) {
        return Err(Refusal::Conflict);
    }
    let mut zone = Zone { name: name.clone(), kind: zone_kind(string(document, "kind")?), ..Zone::default() };
    for rrset in document["rrsets"].as_array().into_iter().flatten() {
        patch::add_initial(&mut zone, rrset)?;
    }
    add_nameservers(&mut zone, strings(&document["nameservers"]))?;
    if zone.kind != "Slave" {
        let content = format!("a.misconfigured.dns.server.invalid. hostmaster.{name} 0 10800 3600 604800 3600");
        zone.sets.entry((name.clone(), "SOA")).or_insert_with(|| default_set(vec![content]));
    }
    zone.set_metadata(SERIAL_POLICY, vec!["DEFAULT".to_owned()]);
    apply_settings(&mut zone, document)?;
    zone.raise_serial();
    let body = read(&zone, query)?;
    zones.insert(name, zone);
    Ok((201, body))
}

fn default_set(mut contents: Vec<String>) -> RecordSet {
    contents.sort();
    let records = contents.into_iter().map(|content| Record { content, disabled: false }).collect();
    RecordSet { ttl: 3600, records, comments: Vec::new() }
}

fn add_nameservers(zone: &mut Zone, nameservers: Vec<String>) -> Result<(), Refusal> {
    for nameserver in &nameservers {
        ensure!(nameserver.ends_with('.'), "Nameserver is not canonical: '{nameserver}'");
        canonical_name(nameserver)?;
    }
    if !nameservers.is_empty() {
        let clash = zone.sets.insert((zone.name.clone(), "NS"), default_set(nameservers));
        ensure!(clash.is_none(), "Nameservers list MUST NOT be mixed with zone-level NS in rrsets");
    }
    Ok(())
}

/// A word that the server does not know means Native.
fn zone_kind(word: &str) -> &'static str {
    match word.to_lowercase().as_str() {
        "master" | "primary" => "Master",
        "slave" | "secondary" => "Slave",
        _ => "Native",
    }
}

fn configure(zone: &mut Zone, document: &Value) -> Result<(), Refusal> {
    let was_signed = zone.key.is_some();
    apply_settings(zone, document)?;
    if zone.key.is_some() != was_signed {
        zone.raise_serial();
    }
    Ok(())
}

fn apply_settings(zone: &mut Zone, document: &Value) -> Result<(), Refusal> {
    if document["masters"].is_array() {
        let masters = strings(&document["masters"]);
        for master in &masters {
            let is_address = master.parse::<IpAddr>().is_ok() || master.parse::<SocketAddr>().is_ok();
            ensure!(
                is_address,
                "Master ({master}) is not an IP address: Unable to convert presentation address '{master}'"
            );
        }
        zone.masters = masters.iter().map(|master| without_default_port(master)).collect();
    }
    if let Some(kind) = document["kind"].as_str() {
        zone.kind = zone_kind(kind);
    }
    if let Some(account) = document["account"].as_str() {
        account.clone_into(&mut zone.account);
    }
    for (field, kind) in [("soa_edit_api", SERIAL_POLICY), ("soa_edit", "SOA-EDIT"), ("nsec3param", "NSEC3PARAM")] {
        if let Some(value) = document[field].as_str() {
            zone.set_metadata(kind, Vec::from_iter((!value.is_empty()).then(|| value.to_owned())));
        }
    }
    if let Some(rectify) = document["api_rectify"].as_bool() {
        zone.set_metadata("API-RECTIFY", vec![u8::from(rectify).to_string()]);
    }
    match document["dnssec"].as_bool() {
        Some(true) if zone.key.is_none() => zone.key = Some((0..64).map(|_| fastrand::u8(..)).collect()),
        Some(false) => zone.key = None,
        _ => {}
    }
    Ok(())
}

fn without_default_port(master: &str) -> String {
    master
        .parse::<SocketAddr>()
        .ok()
        .filter(|address| address.port() == 53)
        .map_or(master.to_owned(), |address| address.ip().to_string())
}

fn metadata(zone: &Zone, kind: &str) -> Value {
    json!({"type": "Metadata", "kind": kind, "metadata": zone.metadata.get(kind).cloned().unwrap_or_default()})
}

fn check_metadata_kind(kind: &str, reading: bool) -> Result<(), Refusal> {
    let writable = kind.starts_with("X-") || WRITABLE_METADATA.split_whitespace().any(|known| known == kind);
    let readable = READ_ONLY_METADATA.contains(&kind) || kind == "SOA-EDIT";
    ensure!(writable || reading && readable, "Unsupported metadata kind '{kind}'");
    Ok(())
}

fn metadata_values(document: &Value) -> Result<Vec<String>, Refusal> {
    ensure!(document["metadata"].is_array(), "metadata is not specified or not an array");
    Ok(strings(&document["metadata"]))
}

fn add_metadata(zone: &mut Zone, document: &Value) -> Answer {
    let kind = string(document, "kind")?;
    check_metadata_kind(kind, false)?;
    let mut values = zone.metadata.get(kind).cloned().unwrap_or_default();
    for value in metadata_values(document)? {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    zone.set_metadata(kind, values);
    Ok((201, metadata(zone, kind).to_string()))
}

fn on_metadata(zone: &mut Zone, method: &str, kind: &str, document: impl Fn() -> Result<Value, Refusal>) -> Answer {
    check_metadata_kind(kind, method == "GET")?;
    match method {
        "GET" => {}
        "PUT" => zone.set_metadata(kind, metadata_values(&document()?)?),
        "DELETE" => {
            zone.metadata.remove(kind);
            return Ok((200, String::new()));
        }
        _ => return Err(Refusal::MethodNotAllowed),
    }
    ok(metadata(zone, kind))
}
