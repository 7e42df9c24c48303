//! The control API under `/sim/`, through which tests see the truth and make things go wrong.

mod backups;
mod datacenter;
mod guests;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::access::{Rights, all_privileges};
use super::api::downloads::Served;
use super::api::membership;
use super::call::{Call, Reply};
use super::error::{ApiError, Outcome, ensure, failure};
use super::faults::Faults;
use super::guest::Kind;
use super::mappings::Mapping;
use super::properties::Properties;
use super::site::{HostName, Site};
use super::tasks::Phase;
use super::volume::Volume;
use super::{HOSTS, Simulator};
use crate::sim::locked;
use crate::sim::net::{self, Hangup, Request, Response};

const TASK_PATIENCE: Duration = Duration::from_secs(600);

pub async fn answer(simulator: Arc<Simulator>, host: HostName, request: Request) -> Result<Response, Hangup> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| Hangup)?.to_bytes();
    let segments: Vec<_> = head.uri.path().split('/').skip(2).collect();
    let outcome = async {
        let host = head.uri.query().and_then(|query| query.strip_prefix("host=")).map_or(Ok(host), host_named)?;
        match (head.method.as_str(), segments.as_slice()) {
            ("POST", ["pvecm", verb]) => pvecm(&simulator, host, verb, parse(&body)?).await,
            ("POST", ["guests", vmid, "backup"]) => backups::back_up(&simulator, host, guest_id(vmid)?).await,
            ("POST", ["guests", vmid, "restore"]) => {
                backups::restore(&simulator, host, guest_id(vmid)?, parse(&body)?).await
            }
            (method, path) => route(&simulator, host, method, path, &body),
        }
    };
    let (status, body) = match outcome.await {
        Ok(value) => (200, value),
        Err(error) => (if error.status() == 404 { 404 } else { 400 }, json!({"error": error.to_string()})),
    };
    Ok(net::response(status, "application/json", body.to_string()))
}

fn route(simulator: &Arc<Simulator>, host: HostName, method: &str, path: &[&str], body: &[u8]) -> Outcome<Value> {
    let tasks = &simulator.tasks;
    match (method, path) {
        ("GET", ["state"]) => return Ok(simulator.with(host, |site| state::everything(simulator, site))),
        ("GET", ["tasks"]) => return Ok(state::tasks(simulator)),
        ("GET", ["parameters"]) => return Ok(state::parameters(simulator)),
        ("GET", ["faults"]) => return Ok(json!(locked(&simulator.faults).rules())),
        (_, ["guests", rest @ ..]) => {
            return simulator.with(host, |site| guests::route(site, host, method, rest, body));
        }
        ("POST", ["tokens"]) => {
            let account: Account = parse(body)?;
            let rights = account.rights(simulator.version)?;
            ensure!(account.id.contains('!'), "a token's id reads user@realm!name");
            return Ok(json!({"token": simulator.with(host, |site| site.accounts.add_token(&account.id, rights))}));
        }
        ("POST", ["users"]) => {
            let account: Account = parse(body)?;
            let rights = account.rights(simulator.version)?;
            simulator.with(host, |site| {
                site.accounts.users.entry(account.id.clone()).or_default().password = Some(account.password);
                site.accounts.acl.set_rights(&account.id, rights);
            });
        }
        ("POST", ["tickets", "expire"]) => simulator.with(host, |site| site.accounts.expire_tickets()),
        ("POST", ["hosts", name]) => change_host(simulator, host_named(name)?, parse(body)?),
        ("POST", ["quorum"]) => {
            let Quorum { quorate } = parse(body)?;
            simulator.with(host, |site| site.quorum_lost = !quorate);
        }
        ("POST", ["hold"]) => {
            let Hold { r#type, phase } = parse(body)?;
            locked(&tasks.holds).insert(r#type, phase);
        }
        ("POST", ["release"]) => {
            locked(&tasks.holds).remove(&parse::<Hold>(body)?.r#type);
        }
        ("POST", ["faults"]) => locked(&simulator.faults).add(parse(body)?).map_err(|error| failure!("{error}"))?,
        ("DELETE", ["faults"]) => *locked(&simulator.faults) = Faults::default(),
        ("POST", ["statistics"]) => simulator.with(host, Site::collect_statistics_now),
        ("POST", ["settings"]) => change_settings(simulator, host, parse(body)?),
        ("POST", ["mappings", "usb", id]) => add_usb_mapping(simulator, host, id, parse(body)?)?,
        ("DELETE", ["mappings", "usb", id]) => {
            let removed = simulator.with(host, |site| site.usb_mappings.0.shift_remove(*id));
            removed.ok_or_else(|| not_found("no such mapping"))?;
        }
        ("POST", ["downloads"]) => {
            let served: Served = parse(body)?;
            simulator.with(host, |site| site.downloads.insert(served.url.clone(), served));
        }
        ("POST", ["volumes"]) => add_volume(simulator, host, parse(body)?)?,
        _ => return Err(not_found("no such control call")),
    }
    Ok(json!({}))
}

fn not_found(message: &str) -> ApiError {
    ApiError::Status(404, message.to_owned())
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Outcome<T> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| failure!("{error}"))
}

fn guest_id(text: &str) -> Outcome<u32> {
    text.parse().map_err(|_| not_found("no such guest"))
}

fn host_named(name: &str) -> Outcome<HostName> {
    HOSTS.into_iter().find(|host| *host == name).ok_or_else(|| not_found("no such host"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Quorum {
    quorate: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Hold {
    r#type: String,
    #[serde(default)]
    phase: Phase,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Account {
    id: String,
    #[serde(default)]
    password: String,
    #[serde(default)]
    acl: BTreeMap<String, Vec<String>>,
}

impl Account {
    fn rights(&self, version: u8) -> Outcome<Rights> {
        let known = all_privileges(version);
        let mut acl = Rights::new();
        for (path, names) in &self.acl {
            let granted = acl.entry(path.clone()).or_default();
            for name in names {
                let matches = |privilege: &&str| {
                    name.strip_suffix('*').map_or(name == privilege, |prefix| privilege.starts_with(prefix))
                };
                ensure!(known.iter().any(matches), "no privilege matches '{name}'");
                granted.extend(known.iter().copied().filter(matches));
            }
        }
        Ok(acl)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct HostChange {
    up: Option<bool>,
    memory: Option<u64>,
    bridges: Option<BTreeSet<String>>,
    mtus: Option<BTreeMap<String, u32>>,
    reload_fails: Option<bool>,
}

fn change_host(simulator: &Simulator, name: HostName, change: HostChange) {
    simulator.with(name, |site| {
        let Some(host) = site.hosts.get_mut(name) else { return };
        host.memory = change.memory.unwrap_or(host.memory);
        if let Some(bridges) = change.bridges {
            host.bridges = bridges;
        }
        if let Some(mtus) = change.mtus {
            host.mtus = mtus;
        }
        if change.reload_fails == Some(true) {
            site.sdn.failing_hosts.insert(name);
        } else if change.reload_fails == Some(false) {
            site.sdn.failing_hosts.remove(name);
        }
        if let Some(up) = change.up {
            host.down_since = (!up).then(Instant::now);
            simulator.tasks.kill(|record| !up && record.node == name);
        }
    });
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Settings {
    step_millis: Option<u64>,
    statistics_millis: Option<u64>,
    ha_round_millis: Option<u64>,
    ha_manager_runs: Option<bool>,
    cpu_models: Option<BTreeSet<String>>,
    bridges: Option<BTreeSet<String>>,
    mappings: Option<Vec<String>>,
}

fn change_settings(simulator: &Simulator, host: HostName, settings: Settings) {
    if let Some(millis) = settings.step_millis {
        simulator.tasks.step_millis.store(millis, Ordering::Relaxed);
    }
    simulator.with(host, |site| {
        site.statistics.period = settings.statistics_millis.map_or(site.statistics.period, Duration::from_millis);
        if let Some(bridges) = settings.bridges {
            for host in site.hosts.values_mut() {
                host.bridges.clone_from(&bridges);
            }
        }
        if let Some(millis) = settings.ha_round_millis {
            site.ha_manager.round = Duration::from_millis(millis);
        }
        site.ha_manager.runs = settings.ha_manager_runs.unwrap_or(site.ha_manager.runs);
        if let Some(models) = settings.cpu_models {
            site.cpu_models = models;
        }
        if let Some(mappings) = settings.mappings {
            site.map_devices(&mappings);
        }
    });
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewVolume {
    volid: String,
    size: u64,
    checksum: Option<String>,
}

fn add_volume(simulator: &Simulator, host: HostName, NewVolume { volid, size, checksum }: NewVolume) -> Outcome {
    simulator.with(host, |site| {
        let (storage, content) = (site.storage_of(&volid)?, site.content_of(&volid)?);
        let format = volid.rsplit_once('.').map_or("raw", |(_, extension)| extension);
        let volume = Volume { checksum, ..Volume::new(content, format, size) };
        site.shelf_mut(storage, host).insert(volid, volume);
        Ok(())
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewMapping {
    map: Option<Vec<String>>,
    #[serde(default)]
    description: String,
}

fn add_usb_mapping(simulator: &Simulator, host: HostName, id: &str, new: NewMapping) -> Outcome {
    let mapping = Mapping {
        map: new.map.unwrap_or_else(|| vec!["node=trueup,id=0000:0000".to_owned()]),
        options: Properties::from_iter([("description", new.description)]),
    };
    simulator.with(host, |site| {
        let mut file = site.usb_mappings.clone();
        file.0.insert(id.to_owned(), mapping);
        site.usb_mappings = file.written()?;
        Ok(())
    })
}

/// Does what `pvecm` does on the host, and like it answers only when done.
async fn pvecm(simulator: &Arc<Simulator>, host: HostName, verb: &str, params: Properties) -> Outcome<Value> {
    let handler = match verb {
        "create" => membership::create,
        "add" => membership::join,
        _ => return Err(not_found("no such pvecm command")),
    };
    let mut call = Call::internal(simulator, host, Kind::Vm, params);
    call.fault = locked(&simulator.faults).trigger("POST", &format!("/sim/pvecm/{verb}"));
    finish(simulator, simulator.with(host, |site| handler(site, &call))?).await
}

/// Waits for the task that a handler has started. If it fails, its log is the error.
async fn finish(simulator: &Simulator, reply: Reply) -> Outcome<Value> {
    let Reply::Task(upid) = reply else { return Ok(json!({})) };
    let status = simulator.tasks.wait(&upid, TASK_PATIENCE).await;
    let log = locked(&simulator.tasks.records).get(&upid).map(|record| record.log.join("\n")).unwrap_or_default();
    ensure!(status.as_deref() == Some("OK"), "{log}");
    Ok(json!({"log": log}))
}
