//! The tap in front of a simulated Proxmox host. It speaks plain HTTP to trueup.

use super::{Call, Nature, Server, Tap};
use crate::support::http::{self, Request, respond};
use std::sync::Arc;

pub fn front(tap: &Arc<Tap>, host: &str, behind: &str) -> http::Server {
    let (tap, host, behind) = (tap.clone(), host.to_owned(), behind.to_owned());
    let client = http::Client::new();
    http::Server::start(false, move |mut request| {
        let call = describe(&host, &request);
        let is_list = request.uri().path().ends_with("/cluster/resources");
        let uri = format!("{behind}{}", request.uri());
        *request.uri_mut() = uri.parse().unwrap();
        let deliver = |place: Option<usize>| {
            let reply = client.send(request).ok()?;
            if let Some(place) = place {
                let text = String::from_utf8_lossy(reply.body());
                let task = text.split_once("UPID:").and_then(|(_, id)| id.split(':').nth(4));
                tap.state().writes[place].task = task.map(String::from);
            }
            Some(if is_list && reply.status().is_success() { reply.map(|body| tap.list(&uri, body)) } else { reply })
        };
        // 596 is how a host says that the one it forwarded to did not answer in time.
        tap.relay(call, deliver, |has_acted| respond(if has_acted { 596 } else { 500 }, ""))
    })
}

fn describe(host: &str, request: &Request) -> Call {
    let path = request.uri().path().trim_start_matches("/api2/json");
    let segments: Vec<&str> = path.split('/').skip(1).collect();
    let parameter = |name: &str| {
        url::form_urlencoded::parse(request.body()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    let (object, suffix) = match segments[..] {
        ["nodes", _, "qemu", _, "clone"] => (parameter("newid"), parameter("newid")),
        ["nodes", _, "qemu" | "lxc"] => (parameter("vmid"), parameter("vmid")),
        ["nodes", _, "qemu" | "lxc", vmid, ..] => (Some(vmid.to_owned()), None),
        ["cluster", "config", "join"] => (None, Some(host.to_owned())),
        _ => (None, None),
    };
    let nature = match request.method().as_str() {
        "GET" if object.is_some() && path.ends_with("/config") => Nature::LastLook,
        "GET" => Nature::Read,
        _ if path == "/access/ticket" => Nature::Read,
        _ => Nature::Write,
    };
    let suffix = suffix.map(|suffix| format!(" of {suffix}")).unwrap_or_default();
    Call { server: Server::Proxmox, label: format!("{} {path}{suffix}", request.method()), object, nature }
}
