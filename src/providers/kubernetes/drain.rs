//! Empties a Node through the eviction API, which respects disruption budgets.

use super::Kubernetes;
use super::config::refusal;
use super::nodes::ready_condition;
use crate::base::words::count;
use crate::net::Error;
use crate::provider::orchestrator::{Drain, DrainError, Service};
use crate::provider::progress;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{EvictParams, ListParams};
use kube::{Api, Client, ResourceExt};
use std::time::Duration;
use tokio::time::Instant;

const PAUSE: Duration = Duration::from_secs(1);
const MIRROR: &str = "kubernetes.io/config.mirror";

/// The others would come straight back, cannot be evicted, or have ended.
fn must_leave(pod: &Pod) -> bool {
    let is_daemon =
        pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true));
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !is_daemon && !pod.annotations().contains_key(MIRROR) && !matches!(phase, Some("Succeeded" | "Failed"))
}

/// One that is being deleted already is not lost by the drain.
fn would_be_lost(pod: &Pod) -> bool {
    let has_controller = pod.owner_references().iter().any(|owner| owner.controller == Some(true));
    !has_controller && pod.metadata.deletion_timestamp.is_none()
}

fn has_empty_dir(pod: &Pod) -> bool {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.any(|volume| volume.empty_dir.is_some())
}

fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

impl Kubernetes {
    pub(super) async fn drain_node(&self, drain: &Drain<'_>) -> Result<(), DrainError> {
        let Drain { node: name, limit, service, .. } = *drain;
        let client = self.client().await?;
        let Some(node) = self.node(&client, name).await? else {
            let why = format!("Kubernetes has no Node named {name}; a Node must have its guest's `hostname`");
            return if service != Service::Serving { Ok(()) } else { Err(Error::Rejected(why).into()) };
        };
        // Before the cordon, so that a drain that is refused leaves the Node as it was.
        self.pods_to_evict(&client, drain).await?;
        self.cordon(&client, &node).await?;
        let (deadline, mut told) = (Instant::now() + limit, None);
        loop {
            let left = match self.evict_all(&client, drain).await {
                Ok(None) => return Ok(()),
                // With no kubelet to end them, its pods would never go.
                Ok(Some(_)) if service == Service::Stopped || ready_condition(&node).is_none() => return Ok(()),
                Ok(Some(left)) => left,
                Err(DrainError::Api(Error::Transient(why))) if service == Service::Serving => why,
                Err(error) => return Err(error),
            };
            if Instant::now() >= deadline {
                return Err(DrainError::Overdue(format!("after {}, {left}", humantime::format_duration(limit))));
            }
            if told.replace(left.clone()).as_ref() != Some(&left) {
                progress::report(left);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Fails if one of them would be lost.
    async fn pods_to_evict(&self, client: &Client, drain: &Drain<'_>) -> Result<Vec<Pod>, DrainError> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", drain.node));
        let mut pods = self.call(Api::<Pod>::all(client.clone()).list(&on_node)).await?.map_err(refusal)?.items;
        pods.retain(must_leave);
        let lost: Vec<String> = pods.iter().filter(|pod| would_be_lost(pod)).map(full_name).collect();
        if lost.is_empty() || drain.is_forced { Ok(pods) } else { Err(DrainError::WouldLosePods(lost)) }
    }

    /// Says what is left, if anything.
    async fn evict_all(&self, client: &Client, drain: &Drain<'_>) -> Result<Option<String>, DrainError> {
        let pods = self.pods_to_evict(client, drain).await?;
        let mut protected = None;
        for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
            // A StatefulSet's next pod has the same name, and runs elsewhere.
            let preconditions = Some(kube::api::Preconditions { uid: pod.uid(), resource_version: None });
            let delete_options = Some(kube::api::DeleteParams { preconditions, ..Default::default() });
            match self.call(api.evict(&pod.name_any(), &EvictParams { delete_options, ..Default::default() })).await? {
                Err(status) if status.code == 429 => {
                    protected.get_or_insert(pod);
                }
                Err(status) if ![404, 409].contains(&status.code) => return Err(refusal(status).into()),
                Ok(_) if has_empty_dir(pod) => {
                    tracing::warn!(
                        node = drain.node,
                        pod = full_name(pod),
                        "evicted, and its emptyDir data goes with it"
                    );
                }
                _ => {}
            }
        }
        Ok(match protected {
            Some(pod) => Some(format!("a disruption budget keeps the pod {} on it", full_name(pod))),
            None => {
                pods.first().map(|pod| format!("it still has {}, such as {}", count(pods.len(), "pod"), full_name(pod)))
            }
        })
    }
}
