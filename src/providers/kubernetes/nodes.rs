//! Node objects: readiness, cordons and deletion.

use super::Kubernetes;
use super::config::refusal;
use crate::net::Error;
use crate::plan::rollout::Health;
use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

/// On a Node that trueup cordoned. Any other cordon is somebody else's to lift.
const CORDONED: &str = "trueup/cordoned";

pub(super) fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status == "True")
}

impl Kubernetes {
    pub(super) async fn node(&self, client: &Client, name: &str) -> Result<Option<Node>, Error> {
        self.call(Api::<Node>::all(client.clone()).get_opt(name)).await?.map_err(refusal)
    }

    /// A Node stays Ready for most of a minute after its machine has stopped, so after a boot only a newer report counts.
    pub(super) async fn node_readiness(&self, name: &str, booted: Option<DateTime<Utc>>) -> Health {
        let node = match async { self.node(&self.client().await?, name).await }.await {
            Ok(Some(node)) => node,
            // It may well serve under another name, so it must not pass for a node that costs nothing to restart.
            Ok(None) => return Health::Unknown(format!("there is no Node named {name}")),
            Err(error) => return Health::Unknown(error.to_string()),
        };
        let Some(ready) = ready_condition(&node) else { return Health::Unhealthy("its Node is not Ready".into()) };
        match ready.last_heartbeat_time.as_ref().zip(booted) {
            Some((reported, booted)) if reported.0.as_second() < booted.timestamp() => {
                Health::Unhealthy("its kubelet has not reported since it was started".into())
            }
            _ => Health::Healthy,
        }
    }

    /// The version makes it fail if someone else has changed the Node since it was read.
    async fn set_cordon(&self, client: &Client, node: &Node, is_on: bool) -> Result<(), Error> {
        let (annotation, flag) = if is_on { (json!("true"), json!(true)) } else { (Value::Null, Value::Null) };
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": node.resource_version(), "annotations": {CORDONED: annotation}},
            "spec": {"unschedulable": flag},
        }));
        let nodes = Api::<Node>::all(client.clone());
        self.call(nodes.patch(&node.name_any(), &PatchParams::default(), &patch)).await?.map(drop).map_err(refusal)
    }

    pub(super) async fn cordon(&self, client: &Client, node: &Node) -> Result<(), Error> {
        if node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) {
            return Ok(());
        }
        self.set_cordon(client, node, true).await
    }

    pub(super) async fn uncordon_node(&self, name: &str) -> Result<(), Error> {
        let client = self.client().await?;
        match self.node(&client, name).await? {
            Some(node) if node.annotations().contains_key(CORDONED) => self.set_cordon(&client, &node, false).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn delete_node(&self, name: &str) -> Result<(), Error> {
        let nodes = Api::<Node>::all(self.client().await?);
        match self.call(nodes.delete(name, &DeleteParams::default())).await? {
            Err(status) if status.code != 404 => Err(refusal(status)),
            _ => Ok(()),
        }
    }
}
