//! The tap in front of PowerDNS. It counts creations and deletions by looking at the server around each write.

use super::{Call, Nature, Server, Tap};
use crate::support::dns::{Dns, DnsApi};
use crate::support::http::{Request, respond};
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

pub fn attach(tap: &Arc<Tap>, dns: &Dns) {
    let (tap, api) = (tap.clone(), dns.api.clone());
    dns.meddle(move |mut request, pass_on| {
        let (call, uri) = (describe(&request), request.uri().to_string());
        let is_list = ["/zones", "/search-data"].iter().any(|list| request.uri().path().ends_with(list));
        let deliver = |place: Option<usize>| {
            if tap.state().dns_key_is_revoked {
                request.headers_mut().insert("X-API-Key", "revoked".parse().unwrap());
            }
            if place.is_none() {
                let reply = pass_on(request);
                let is_kept = is_list && reply.status().is_success();
                return Some(if is_kept { reply.map(|body| tap.list(&uri, body)) } else { reply });
            }
            let (before, reply, after) = (census(&api), pass_on(request), census(&api));
            after.difference(&before).for_each(|thing| tap.count(format!("{thing}: created")));
            before.difference(&after).for_each(|thing| tap.count(format!("{thing}: deleted")));
            Some(reply)
        };
        tap.relay(call, deliver, |has_acted| respond(if has_acted { 504 } else { 500 }, "Internal Server Error"))
    });
}

fn describe(request: &Request) -> Call {
    let path = request.uri().path().trim_start_matches("/api/v1/servers/localhost");
    let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
    let created = body["name"].as_str();
    let zone = path.split('/').nth(2).or(created).map(|zone| zone.trim_end_matches('.').to_owned());
    let suffix = created.map(|zone| format!(" of {zone}")).unwrap_or_default();
    let nature = if request.method() == "GET" { Nature::Read } else { Nature::Write };
    Call { server: Server::Dns, label: format!("{} {path}{suffix}", request.method()), object: zone, nature }
}

/// Every record set with its subject, as in `zone lab.test www.lab.test. A`.
pub fn record_sets(api: &DnsApi, zone: &str) -> Vec<(String, Value)> {
    let named = |set: &Value| {
        (format!("zone {zone} {} {}", set["name"].as_str().unwrap(), set["type"].as_str().unwrap()), set.clone())
    };
    api.zone(zone)["rrsets"].as_array().unwrap().iter().map(named).collect()
}

/// A zone is counted by its SOA.
fn census(api: &DnsApi) -> BTreeSet<String> {
    api.zones().iter().flat_map(|zone| record_sets(api, zone.trim_end_matches('.'))).map(|(name, _)| name).collect()
}
