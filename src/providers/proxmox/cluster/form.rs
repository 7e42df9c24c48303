//! Creates a cluster and joins hosts to it: through the API with root's passwords, or else over SSH.

use super::super::api::{Api, Loose, Params, params};
use super::super::client::Proxmox;
use super::super::execute::without_password;
use super::super::listing::Row;
use super::super::shell::{Shell, script};
use super::{HostCluster, KEY, LiveCluster};
use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::net::Error;
use crate::plan::Kind;
use crate::provider::Scope;
use crate::provider::poll::poll;
use futures_util::future::join_all;
use reqwest::Method;
use serde::Deserialize;
use std::collections::BTreeMap;

/// Prints root's public key, which `pvecm` logs in with, after making one if there is none.
const OWN_KEY: &str = r#"umask 077; mkdir -p ~/.ssh; [ -e ~/.ssh/id_rsa ] || ssh-keygen -q -t rsa -N '' -f ~/.ssh/id_rsa
ssh-keygen -y -f ~/.ssh/id_rsa"#;
const HOST_KEYS: &str = "cat /etc/ssh/ssh_host_*_key.pub";
/// Adds the lines of the input that `$1` in `~/.ssh` lacks. It appends, since in a cluster that file is a link.
const ADD_LINES: &str = r#"umask 077; mkdir -p ~/.ssh; file=~/.ssh/$1
while read -r line; do grep -qsF -- "$line" "$file" || printf '\n%s\n' "$line" >>"$file"; done"#;

pub enum Operation {
    Create { name: String, host: String, links: Params },
    Join { host: String, peer: String, links: Params },
}

enum Route<'a> {
    Api { joiner: &'a Api, peer_password: &'a Secret },
    Ssh { joiner: Shell<'a>, peer: Shell<'a> },
}

#[derive(Deserialize)]
struct JoinInformation {
    nodelist: Vec<Peer>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Peer {
    name: Loose,
    pve_addr: Loose,
    pve_fp: Loose,
}

fn rejected(problem: Problem) -> Error {
    Error::Rejected(problem.to_string())
}

fn cluster_name(status: &[Row]) -> Option<String> {
    status.iter().find(|row| row.r#type.0 == "cluster").map(|row| row.name.0.clone())
}

fn local_name(status: &[Row]) -> String {
    status.iter().find(|row| row.local.is_true()).map(|row| row.name.0.to_ascii_lowercase()).unwrap_or_default()
}

impl Proxmox {
    pub(in super::super) async fn observe_cluster(&self, scope: &Scope<'_>, status: &[Row]) -> LiveCluster {
        let name = cluster_name(status);
        let nodes = status.iter().filter(|row| row.r#type.0 == "node" && name.is_some());
        let members: BTreeMap<_, _> = nodes.map(|row| (row.name.0.clone(), row.online.is_true())).collect();
        let is_asked = scope.objects.iter().any(|address| address.kind == HostCluster::NAME);
        let mut vetting = Vec::new();
        if is_asked && let Some(spec) = scope.desired.spec::<HostCluster>(scope.provider, KEY) {
            let joiners = spec.confirmed.iter().filter(|host| !members.contains_key(*host) && **host != spec.primary);
            vetting.extend(joiners.map(|host| async { (host.clone(), self.vet(host, &spec.primary).await.err()) }));
        }
        let objections = join_all(vetting).await.into_iter().collect();
        LiveCluster { name, local: local_name(status), members, objections }
    }

    fn route_between(&self, joiner: &str, peer: &str) -> Result<Route<'_>, Problem> {
        let peer_password =
            self.hosts.get(peer).and_then(|access| access.root_password.as_ref()).or(self.root_password.as_ref());
        let api = self.hosts.get(joiner).and_then(|access| access.api.as_ref());
        match (api.zip(peer_password), self.shell(joiner), self.shell(peer)) {
            (Some((joiner, peer_password)), ..) => Ok(Route::Api { joiner, peer_password }),
            (None, Ok(joiner), Ok(peer)) => Ok(Route::Ssh { joiner, peer }),
            _ => Err(Problem::new(format!("trueup has no way to make {joiner} join")).hint(format!(
                "on the provider, set `rootPassword` and `hosts.{joiner}.url`; or `ssh`, and an `address` for {joiner} and {peer}"
            ))),
        }
    }

    /// Makes sure that this is the host that is meant, and that it has nothing to lose.
    async fn vet(&self, host: &str, peer: &str) -> Result<Route<'_>, Problem> {
        let route = self.route_between(host, peer)?;
        let read = |what: &'static str| self.list_on_joiner(&route, what);
        let unseen = |error: Error| Problem::new(format!("{host} could not be checked before it joins: {error}"));
        let status = read("status").await.map_err(unseen)?;
        let resources = read("resources").await.map_err(unseen)?;
        let guests: Vec<&str> =
            resources.iter().map(|row| row.vmid.0.as_str()).filter(|vmid| !vmid.is_empty()).collect();
        match (local_name(&status), cluster_name(&status)) {
            (name, _) if name != host => Err(Problem::new(format!("`hosts.{host}` of the provider leads to {name}"))
                .hint("correct it in the host configuration")),
            (_, Some(other)) => Err(Problem::new(format!("{host} is already in a cluster, named `{other}`"))
                .hint("a host leaves a cluster only by being reinstalled")),
            _ if !guests.is_empty() => {
                Err(Problem::new(format!("{host} cannot join, since it holds guests: {}", guests.join(", ")))
                    .hint("back them up and remove them, and restore them after the join"))
            }
            _ => Ok(route),
        }
    }

    async fn list_on_joiner(&self, route: &Route<'_>, what: &str) -> Result<Vec<Row>, Error> {
        match route {
            Route::Api { joiner, .. } => Ok(joiner.get(&["cluster", what], &Params::new()).await?),
            Route::Ssh { joiner, .. } => {
                let words = ["pvesh", "get", &format!("/cluster/{what}"), "--output-format", "json"];
                let output = joiner.run(&words, &[], self.timeouts.request).await?;
                serde_json::from_str(&output)
                    .map_err(|_| Error::Rejected("`pvesh` did not answer as Proxmox does".into()))
            }
        }
    }

    pub(in super::super) async fn form_cluster(&self, operation: &Operation) -> Result<(), Error> {
        match operation {
            Operation::Create { name, host, links } => self.create_cluster(name, host, links).await,
            Operation::Join { host, peer, links } => self.join(host, peer, links).await,
        }
    }

    async fn create_cluster(&self, name: &str, host: &str, links: &Params) -> Result<(), Error> {
        match (self.hosts.get(host).and_then(|access| access.api.as_ref()).or(self.root.as_ref()), self.shell(host)) {
            (Some(root), _) => {
                let request = links.clone().into_iter().chain(params([("clustername", name)])).collect();
                root.run(Method::POST, &["cluster", "config"], &request, ("task", self.timeouts.task)).await?;
            }
            (None, Ok(shell)) => self.pvecm(shell, &["create", name], links).await?,
            (None, Err(_)) => {
                let problem = Problem::new("only root@pam can create a cluster");
                return Err(rejected(
                    problem.hint(format!("set `rootPassword` on the provider, or give it SSH access to {host}")),
                ));
            }
        }
        self.await_member(host).await
    }

    async fn pvecm(&self, shell: Shell<'_>, verb: &[&str], links: &Params) -> Result<(), Error> {
        let options: Vec<String> =
            links.iter().flat_map(|(key, address)| [format!("--{key}"), address.clone()]).collect();
        let words: Vec<&str> =
            ["pvecm"].iter().chain(verb).copied().chain(options.iter().map(String::as_str)).collect();
        shell.run(&words, &[], self.timeouts.task).await.map(drop)
    }

    async fn join(&self, host: &str, peer: &str, links: &Params) -> Result<(), Error> {
        let route = self.vet(host, peer).await.map_err(rejected)?;
        let information: JoinInformation = self.api.get(&["cluster", "config", "join"], &Params::new()).await?;
        let found = information.nodelist.iter().find(|node| node.name.0.eq_ignore_ascii_case(peer));
        let Peer { pve_addr: Loose(address), pve_fp: Loose(fingerprint), .. } =
            found.ok_or_else(|| Error::Conflict(format!("{peer} is not in the cluster")))?;
        match route {
            Route::Api { joiner, peer_password } => {
                let mut request =
                    params([("hostname", address), ("fingerprint", fingerprint), ("password", peer_password.expose())]);
                request.extend(links.clone());
                // The joiner's certificate and tickets change during its task, so from it only a failure is expected.
                tokio::select! {
                    Err(error) = self.send_join(joiner, &request) => Err(without_password(error, &request)),
                    arrived = self.await_member(host) => arrived,
                }
            }
            Route::Ssh { joiner, peer } => {
                self.introduce(joiner, peer, address).await?;
                self.pvecm(joiner, &["add", address, "--use_ssh", "1"], links).await?;
                self.await_member(host).await
            }
        }
    }

    async fn send_join(&self, joiner: &Api, request: &Params) -> Result<(), Error> {
        match joiner.run(Method::POST, &["cluster", "config", "join"], request, ("task", self.timeouts.task)).await {
            Err(Error::OutcomeUnknown(_) | Error::Overdue(_)) => Ok(()),
            other => other,
        }
    }

    /// Lets the joiner log in to the peer, and know it.
    async fn introduce(&self, joiner: Shell<'_>, peer: Shell<'_>, address: &str) -> Result<(), Error> {
        let limit = self.timeouts.request;
        let key = joiner.run(&script(OWN_KEY, &[]), &[], limit).await?;
        peer.run(&script(ADD_LINES, &["authorized_keys"]), key.as_bytes(), limit).await?;
        let host_keys = peer.run(&script(HOST_KEYS, &[]), &[], limit).await?;
        let known: String = host_keys.lines().map(|key| format!("{address} {key}\n")).collect();
        joiner.run(&script(ADD_LINES, &["known_hosts"]), known.as_bytes(), limit).await.map(drop)
    }

    /// Waits until the cluster has quorum with this host in it.
    async fn await_member(&self, host: &str) -> Result<(), Error> {
        let has_arrived = || async {
            let status = self.status().await.ok()?;
            cluster_name(&status)?;
            status
                .iter()
                .any(|row| row.r#type.0 == "node" && row.name.0.eq_ignore_ascii_case(host) && row.online.is_true())
                .then_some(())
        };
        let limit = self.timeouts.task;
        poll(limit, has_arrived).await.ok_or_else(|| {
            Error::Overdue(format!(
                "the cluster did not reach quorum with {host} within {limit}; see `pvecm status` and the task log there"
            ))
        })
    }
}
