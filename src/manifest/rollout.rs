//! The `rollout` key of a cluster, of its groups, and of a lone guest.

use super::cluster::{ClusterSpec, Spread};
use super::envelope::Envelope;
use super::{Host, Resolver};
use crate::base::document::{Diagnostic, Node, OneOrMany, Problem};
use crate::base::value::{Interval, Name, Pause};
use crate::plan::rollout::{Allowance, Check, Cluster, HttpCheck, OnFailure, Place, RolloutRules};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The `type` of the providers that the `kubernetes` keys of a rollout name.
pub const KUBERNETES: &str = "kubernetes";

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RolloutSpec {
    /// How many of a group's nodes may be unavailable at once: a number, or a percentage, rounded down to at least 1. Default: 1.
    max_unavailable: Option<Allowance>,
    /// How long a node must stay healthy before the next one's turn. Default: `30s`.
    soak: Option<Pause>,
    /// How long a node may take to drain, and how long to become healthy, before the rollout halts. Default: `10m`.
    timeout: Option<Interval>,
    /// When a node fails in its turn: `halt` (the default), or `rollback` to put every node that the change has reached back as it was.
    on_failure: Option<OnFailure>,
    /// What makes a running node healthy. It must pass them all.
    health: Option<Vec<CheckSpec>>,
    /// A `kubernetes` provider in the host configuration. Nodes are drained in it, must be Ready, and leave it when destroyed.
    kubernetes: Option<String>,
    /// How nodes are drained in `kubernetes`.
    #[serde(default)]
    drain: DrainSpec,
    /// Commands of the host configuration to run before a node is drained.
    before: Option<Vec<String>>,
    /// Commands of the host configuration to run once a node is back in service, or has stopped for good.
    after: Option<Vec<String>>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DrainSpec {
    /// Also evict pods that no controller would bring back. Otherwise such a pod halts the rollout. Default: false.
    force: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "Give each check an item of its own in the list.", extend("minProperties" = 1, "maxProperties" = 1))]
struct CheckSpec {
    /// This port on the node's address takes a connection.
    #[schemars(range(min = 1, max = 65535))]
    tcp: Option<u16>,
    /// A GET to the node's address is answered as expected.
    http: Option<HttpSpec>,
    /// The same over TLS. The node's certificate is not verified.
    https: Option<HttpSpec>,
    /// Its QEMU guest agent answers.
    agent: Option<bool>,
    /// Its Node is Ready in this `kubernetes` provider.
    kubernetes: Option<String>,
    /// This command of the host configuration exits with 0.
    command: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HttpSpec {
    /// Default: 80, or 443 for `https`.
    #[schemars(range(min = 1, max = 65535))]
    port: Option<u16>,
    /// Default: `/`.
    #[schemars(extend("pattern" = "^/[!-~]*$", "patternErrorMessage" = "write a path, as in `/healthz`; the host is always the node"))]
    path: Option<String>,
    /// The statuses that pass. Default: 200 to 299.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    status: OneOrMany<Status>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Status(#[schemars(range(min = 100, max = 599))] u16);

impl CheckSpec {
    fn check(&self) -> Option<Check> {
        let http = |spec: &HttpSpec, is_secure| {
            Check::Http(HttpCheck {
                is_secure,
                port: spec.port.unwrap_or(if is_secure { 443 } else { 80 }),
                path: spec.path.clone().unwrap_or_else(|| "/".into()),
                statuses: spec.status.0.iter().map(|status| status.0).collect(),
            })
        };
        let all = [
            self.tcp.map(Check::Tcp),
            self.http.as_ref().map(|spec| http(spec, false)),
            self.https.as_ref().map(|spec| http(spec, true)),
            (self.agent == Some(true)).then_some(Check::Agent),
            self.kubernetes.clone().map(Check::Kubernetes),
            self.command.clone().map(Check::Command),
        ];
        all.into_iter().flatten().next()
    }
}

impl RolloutSpec {
    /// Each key that is set replaces that of `base`.
    fn over(&self, base: &Self) -> RolloutRules {
        let usual = RolloutRules::default();
        let list =
            |own: &Option<Vec<String>>, base: &Option<Vec<String>>| own.clone().or(base.clone()).unwrap_or_default();
        let kubernetes = self.kubernetes.clone().or_else(|| base.kubernetes.clone());
        let declared = self.health.as_ref().or(base.health.as_ref()).into_iter().flatten();
        let mut checks: Vec<Check> = declared.filter_map(CheckSpec::check).collect();
        checks.extend(kubernetes.clone().map(Check::Kubernetes).filter(|ready| !checks.contains(ready)));
        RolloutRules {
            on_failure: self.on_failure.or(base.on_failure).unwrap_or(usual.on_failure),
            max_unavailable: self.max_unavailable.or(base.max_unavailable).unwrap_or(usual.max_unavailable),
            soak: self.soak.or(base.soak).map_or(usual.soak, |soak| soak.0),
            timeout: self.timeout.or(base.timeout).map_or(usual.timeout, |timeout| timeout.0),
            checks,
            kubernetes,
            forces_drain: self.drain.force.or(base.drain.force).unwrap_or(usual.forces_drain),
            before: list(&self.before, &base.before),
            after: list(&self.after, &base.after),
        }
    }

    /// Those of the lone guest that is being resolved.
    pub fn of_guest(&self, resolver: &mut Resolver) -> Arc<RolloutRules> {
        for (pointer, problem) in self.faults(resolver.id().kind, resolver.catalogue.host) {
            resolver.error(&format!("/rollout{pointer}"), problem);
        }
        Arc::new(self.over(&Self::default()))
    }

    /// Each with a pointer below `rollout`.
    fn faults(&self, guest_kind: &str, host: Option<&dyn Host>) -> Vec<(String, Problem)> {
        let provider = |name: &String| host?.provider_name(KUBERNETES, Some(name)).err();
        let command = |name: &String| host?.check_command(name).err();
        let mut faults = vec![("/kubernetes".to_owned(), self.kubernetes.as_ref().and_then(provider))];
        for (index, spec) in self.health.iter().flatten().enumerate() {
            let fault = match spec.check() {
                None => Some(Problem::new("this checks nothing").hint("remove it, or write it as in `{tcp: 22}`")),
                Some(Check::Agent) if guest_kind.ends_with("Container") => {
                    Some(Problem::new("a container has no guest agent").hint("use another check"))
                }
                Some(Check::Kubernetes(name)) => provider(&name),
                Some(Check::Command(name)) => command(&name),
                Some(_) => None,
            };
            faults.push((format!("/health/{index}"), fault));
        }
        for (key, hooks) in [("before", &self.before), ("after", &self.after)] {
            faults.extend(
                hooks.iter().flatten().enumerate().map(|(index, name)| (format!("/{key}/{index}"), command(name))),
            );
        }
        faults.into_iter().filter_map(|(pointer, fault)| Some((pointer, fault?))).collect()
    }
}

pub fn resolve(
    cluster: &Envelope<ClusterSpec>,
    root: &Node,
    host: Option<&dyn Host>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Cluster {
    let (name, spec) = (&cluster.metadata.name, &cluster.spec);
    let of_groups =
        spec.groups.iter().enumerate().map(|(index, group)| (format!("/spec/groups/{index}"), &group.rollout));
    for (parent, rollout) in of_groups.chain([("/spec".to_owned(), &spec.rollout)]) {
        for (pointer, problem) in rollout.faults(&spec.template.kind, host) {
            diagnostics.push(Diagnostic::error(root.locate(&format!("{parent}/rollout{pointer}")), problem));
        }
    }
    for (index, command) in spec.bootstrap.0.iter().enumerate() {
        if let Some(Err(problem)) = host.map(|host| host.check_command(command)) {
            diagnostics.push(Diagnostic::error(root.locate(&format!("/spec/bootstrap/{index}")), problem));
        }
    }
    let groups = spec.groups.iter().enumerate().map(|(position, group)| {
        let rules = Arc::new(group.rollout.over(&spec.rollout));
        let is_spread_strictly = group.spread == Some(Spread::Strict);
        let place =
            Place { cluster: name.to_string(), group: group.name.to_string(), position, is_spread_strictly, rules };
        (Arc::new(place), group.renamed_from.0.iter().map(Name::to_string).collect())
    });
    let former = spec.lifecycle.common.former_ids(super::cluster::KIND).map(|id| id.name);
    Cluster {
        names: std::iter::once(name.to_string()).chain(former).collect(),
        groups: groups.collect(),
        bootstrap: spec.bootstrap.0.clone(),
        backup: spec.lifecycle.backup.as_ref().map(|backup| backup.target().to_owned()),
        rules: Arc::new(spec.rollout.over(&RolloutSpec::default())),
    }
}
