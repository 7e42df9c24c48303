//! What `doctor` asks of a Proxmox cluster.

use super::api::{Api, ApiEndpoint, Loose};
use super::client::Proxmox;
use super::privileges::{self, Grants, Needs};
use crate::base::document::Problem;
use crate::base::words::count;
use crate::net::Error;
use crate::provider::checkup::{Finding, reach, too_old};
use crate::provider::{Provider, Scope};
use futures_util::future::join_all;
use reqwest::Method;
use std::collections::BTreeMap;

const PRIVILEGES: &str = "privileges";

pub(super) async fn version(api: &Api, endpoint: &ApiEndpoint) -> Result<String, Error> {
    let mut reply: BTreeMap<String, Loose> =
        api.send_through(endpoint, Method::GET, &["version"], |asked| asked).await?;
    Ok(reply.remove("version").unwrap_or_default().0)
}

impl Proxmox {
    pub(super) async fn check_up(&self, scope: &Scope<'_>) -> Vec<Finding> {
        let (mut findings, mut first) = (Vec::new(), None);
        for (position, endpoint) in self.api.endpoints.in_turn() {
            let answer = version(&self.api, endpoint).await;
            first = first.or_else(|| Some((position, answer.clone().ok()?)));
            findings.extend(reach(&endpoint.http, answer.map(|version| format!("Proxmox VE {version}"))).await);
        }
        let Some((position, found)) = first else { return findings };
        self.api.endpoints.choose(position);
        findings.extend(too_old(&found, [8, 4]));
        if let Some(root) = &self.root {
            let accepted = version(root, root.endpoints.current()).await.map(|_| "the password is accepted".to_owned());
            findings.push(Finding::of("root@pam", accepted));
        }
        let logins = self.hosts.keys().filter_map(|host| Some((host, self.shell(host).ok()?)));
        let logins = logins.map(|(host, shell)| async move {
            let done = shell.run(&["true"], &[], self.timeouts.request).await;
            Finding::of("SSH", done.map(|_| format!("runs commands on {host}")))
        });
        findings.extend(join_all(logins.collect::<Vec<_>>()).await);

        if privileges::needs_register(scope) {
            match self.observe_mappings(scope.desired).await {
                Ok(mappings) => findings.extend(mappings.finding()),
                Err(error) => findings.push(Finding::failed("register", Problem::new(error.to_string()))),
            }
        }
        let inventory = self.observe(scope).await;
        let needs = privileges::needed(scope, inventory.as_ref().ok(), &found);
        match self.held(needs.paths()).await.map(|held| (needs.lacking(&held), held)) {
            Ok((lacking, held)) if !lacking.is_empty() => findings.push(self.shortfall(&needs, &lacking, &held)),
            Ok(_) => findings.extend([
                Finding::ok(
                    PRIVILEGES,
                    format!("{} has all the privileges that these manifests need", self.api.login.id()),
                ),
                Finding::of(
                    "cluster",
                    inventory.map(|inventory| {
                        let online = inventory.hosts.values().filter(|online| **online).count();
                        let hosts = count(inventory.hosts.len(), "host");
                        format!("{online} of {hosts} online, with {}", count(inventory.live_guests().count(), "guest"))
                    }),
                ),
            ]),
            Err(error) => findings.push(Finding::failed(PRIVILEGES, Problem::new(error.to_string()))),
        }
        findings
    }

    fn shortfall(&self, needs: &Needs, lacking: &Grants, held: &Grants) -> Finding {
        let id = self.api.login.id();
        let number = count(lacking.values().map(|privileges| privileges.len()).sum(), "privilege");
        let mut hint =
            "if only trueup uses that user, run these on a Proxmox host; ignore any error that a role exists \
             already"
                .to_owned();
        if !needs.is_whole {
            hint += "; then `trueup doctor` can see more, so run it again";
        }
        let detail = |(path, privileges): (&String, &std::collections::BTreeSet<String>)| {
            format!("{path}: {}", privileges.iter().map(String::as_str).collect::<Vec<_>>().join(", "))
        };
        Finding {
            details: lacking.iter().map(detail).collect(),
            commands: privileges::pveum(id, &needs.roles(lacking, held)),
            ..Finding::failed(PRIVILEGES, Problem::new(format!("{id} lacks {number}")).hint(hint))
        }
    }
}
