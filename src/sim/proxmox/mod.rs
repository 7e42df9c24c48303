//! Three Proxmox VE hosts. A request passes through `server`, `request`, `dispatch` and a handler named in `routes`.

mod access;
mod accounts;
mod acl;
mod api;
mod backup;
mod call;
mod certificates;
mod change;
mod cluster_log;
mod container;
mod control;
mod dispatch;
mod error;
mod faults;
mod firewall;
mod guest;
mod ha_conflicts;
mod ha_manager;
mod journal;
mod mappings;
mod network;
mod properties;
mod replication;
mod request;
mod routes;
mod schema;
mod sdn;
mod sections;
mod seed;
mod server;
mod site;
mod snapshot;
mod statistics;
mod storage;
mod storage_config;
mod storage_types;
mod tasks;
mod users;
mod vm;
mod volume;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, io};

use serde::Serialize;

use super::net::{self, Spawner};
use super::{Options, locked, random_hex};
use site::{HostName, Site, World};

pub const HOSTS: [HostName; 3] = ["pve1", "pve2", "pve3"];

/// Everything that connections and tasks share. Whoever needs several of the mutexes takes `world` first.
struct Simulator {
    version: u8,
    latency: Duration,
    root_password: String,
    routes: Vec<routes::Route>,
    world: Mutex<World>,
    tasks: tasks::Tasks,
    faults: Mutex<faults::Faults>,
    journal: journal::Journal,
    spawner: Spawner,
}

impl Simulator {
    /// Runs `action` on the state that `host` sees.
    fn with<T>(&self, host: HostName, action: impl FnOnce(&mut Site) -> T) -> T {
        let mut world = locked(&self.world);
        let site = world.site_of(host);
        site.collect_statistics();
        site.run_replication_scheduler();
        action(site)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Endpoints {
    pub hosts: BTreeMap<HostName, HostEndpoint>,
    pub root_password: String,
    ca: PathBuf,
    control: String,
}

#[derive(Serialize)]
pub struct HostEndpoint {
    pub url: String,
    pub fingerprint: String,
    pub token: String,
    address: String,
    ca: PathBuf,
    pub snippets: PathBuf,
}

pub async fn start(options: &Options, spawner: &Spawner) -> io::Result<Endpoints> {
    let simulator = Arc::new(Simulator {
        version: options.pve,
        latency: options.latency,
        root_password: random_hex(10),
        routes: routes::all(options.pve),
        world: Mutex::new(seed::world(options)?),
        tasks: tasks::Tasks::default(),
        faults: Mutex::default(),
        journal: journal::Journal::create(&options.dir.join("requests.jsonl"))?,
        spawner: spawner.clone(),
    });

    let mut hosts = BTreeMap::new();
    for host in HOSTS {
        let shared = simulator.clone();
        let port = spawner.listen(move |stream| server::connection(shared.clone(), host, stream)).await?;
        let endpoint = simulator.with(host, |site| {
            let ca = options.dir.join("hosts").join(host).join("ca.pem");
            fs::write(&ca, site.authority.pem())?;
            io::Result::Ok(HostEndpoint {
                url: format!("https://127.0.0.1:{port}"),
                fingerprint: site.hosts[host].identity.fingerprint.clone(),
                token: site.accounts.first_token(),
                address: site.hosts[host].address.clone(),
                ca,
                snippets: site.folder(storage::LOCAL, host).join("snippets"),
            })
        })?;
        hosts.insert(host, endpoint);
    }

    let root_password = simulator.root_password.clone();
    let control_port = spawner
        .listen(move |stream| {
            let simulator = simulator.clone();
            net::serve(stream, move |request| control::answer(simulator.clone(), HOSTS[0], request))
        })
        .await?;
    let ca = hosts[HOSTS[0]].ca.clone();
    Ok(Endpoints { hosts, root_password, ca, control: format!("http://127.0.0.1:{control_port}") })
}
