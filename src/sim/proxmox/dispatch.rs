//! The checks before a handler, in Proxmox's order: login, route, permission, forwarding, parameters.

use std::sync::Arc;
use std::time::Duration;

use super::Simulator;
use super::access::Caller;
use super::call::{Call, Reply};
use super::error::{ApiError, Outcome, ensure, failure};
use super::faults::Action;
use super::guest::Kind;
use super::properties::Properties;
use super::request::ApiRequest;
use super::routes::{Permission, Route};
use super::site::{HostName, Site};

pub async fn dispatch(
    simulator: &Arc<Simulator>,
    entry: HostName,
    request: &ApiRequest,
    fault: Option<Action>,
) -> Outcome<Reply> {
    let (route, call) = simulator.with(entry, |site| admit(simulator, site, entry, request, fault))?;
    if route.method != "GET" && route.path.ends_with("/qemu/{vmid}/config") {
        super::cluster_log::note_edit(&call);
    }
    let _file_lock = if route.takes_guest_lock { Some(call.lock_guest(call.vmid()).await?) } else { None };
    let reply = simulator.with(call.host, |site| (route.handler)(site, &call))?;

    let patience = call.params.number("background_delay").or(call.params.number("delay"));
    match (&reply, patience) {
        (Reply::Task(upid), Some(seconds)) => match simulator.tasks.wait(upid, Duration::from_secs(seconds)).await {
            Some(status) if status == "OK" || status.starts_with("WARNINGS") => Ok(Reply::nothing()),
            Some(status) => Err(failure!("{status}")),
            None => Ok(reply),
        },
        _ => Ok(reply),
    }
}

fn admit<'a>(
    simulator: &'a Arc<Simulator>,
    site: &Site,
    entry: HostName,
    request: &ApiRequest,
    fault: Option<Action>,
) -> Outcome<(&'a Route, Call)> {
    let segments: Vec<_> = request.path.split('/').filter(|segment| !segment.is_empty()).collect();
    let found = simulator.routes.iter().find_map(|route| Some((route, route.capture(&request.method, &segments)?)));
    let caller = match &found {
        Some((Route { permission: Permission::Anyone, .. }, _)) => Caller::default(),
        _ => site.accounts.authenticate(&request.method, &request.headers)?,
    };
    let not_implemented = || format!("Method '{} {}' not implemented", request.method, request.path);
    let (route, captured) = found.ok_or_else(|| ApiError::Status(501, not_implemented()))?;

    let mut params = request.params.clone();
    for (key, value) in captured.iter() {
        if params.get(key).is_some_and(|sent| sent != value) {
            return Err(ApiError::parameter(
                key,
                "duplicate parameter (already defined in URI) with conflicting values!",
            ));
        }
        params.set(key, value);
    }
    check_permission(site, &caller, &route.permission, &params)?;
    let host = if route.path.starts_with("/nodes/") { forward(site, params.text("node"))? } else { entry };

    ensure!(!request.has_null, "got an undefined parameter value");
    route.parameters.check_request(&params, &request.lists, simulator.version)?;

    let kind = if segments.get(2) == Some(&"lxc") { Kind::Container } else { Kind::Vm };
    Ok((
        route,
        Call {
            simulator: simulator.clone(),
            caller,
            host,
            kind,
            params,
            lists: request.lists.clone(),
            upload: request.upload.clone(),
            fault,
        },
    ))
}

fn check_permission(site: &Site, caller: &Caller, permission: &Permission, params: &Properties) -> Outcome {
    match permission {
        Permission::Root if !caller.is_root() => Err(ApiError::Forbidden("user != root@pam".to_owned())),
        Permission::On(template, privileges) => match template.split_once('{') {
            Some((prefix, key)) => {
                site.require(caller, &format!("{prefix}{}", params.text(key.trim_end_matches('}'))), privileges)
            }
            None => site.require(caller, template, privileges),
        },
        _ => Ok(()),
    }
}

fn forward(site: &Site, name: &str) -> Outcome<HostName> {
    let unreachable = || ApiError::Bare(595, "No route to host".to_owned());
    match site.hosts.get_key_value(name) {
        Some((name, host)) if host.is_up() => Ok(name),
        Some(_) => Err(unreachable()),
        None if site.membership.as_ref().is_some_and(|cluster| cluster.members.contains_key(name)) => {
            Err(unreachable())
        }
        None => Err(failure!(
            "hostname lookup '{name}' failed - failed to get address info for: {name}: Name or service not known"
        )),
    }
}
