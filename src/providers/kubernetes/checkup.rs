//! What `doctor` asks of Kubernetes.

use super::Kubernetes;
use super::config::refusal;
use crate::base::document::Problem;
use crate::net::Error;
use crate::provider::checkup::Finding;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};

/// Each verb that a rollout uses, with its resource.
const RIGHTS: [(&str, &str); 5] =
    [("get", "nodes"), ("patch", "nodes"), ("delete", "nodes"), ("list", "pods"), ("create", "pods/eviction")];

impl Kubernetes {
    pub(super) async fn check_up(&self) -> Vec<Finding> {
        let reached = async {
            let client = self.client().await?;
            let version = self.call(client.apiserver_version()).await?.map_err(refusal)?.git_version;
            Ok::<_, Error>((client, version))
        };
        let (client, version) = match reached.await {
            Ok(reached) => reached,
            // It may be a cluster that these manifests are still to build.
            Err(error) => {
                let problem = Problem::new(error.to_string()).hint("rollouts of the clusters that name it will wait");
                return vec![Finding::warning("reach", problem)];
            }
        };
        let rights = match self.lacking(&client).await {
            Ok(lacking) if lacking.is_empty() => Finding::ok("rights", "it may drain, watch and delete nodes"),
            Ok(lacking) => {
                let problem = Problem::new(format!("it may not {}", lacking.join(", ")));
                Finding::failed("rights", problem.hint("bind its user to a ClusterRole that allows that"))
            }
            Err(error) => Finding::failed("rights", Problem::new(error.to_string())),
        };
        vec![Finding::ok("reach", format!("{} leads to Kubernetes {version}", self.place())), rights]
    }

    /// A review is answered and not stored.
    async fn lacking(&self, client: &Client) -> Result<Vec<String>, Error> {
        let reviews = Api::<SelfSubjectAccessReview>::all(client.clone());
        let mut lacking = Vec::new();
        for (verb, path) in RIGHTS {
            let mut parts = path.split('/').map(String::from);
            let (verb, resource, subresource) = (verb.to_owned(), parts.next(), parts.next());
            let right = format!("{verb} {path}");
            let asked = ResourceAttributes { verb: Some(verb), resource, subresource, ..Default::default() };
            let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(asked), ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            let answer = self.call(reviews.create(&PostParams::default(), &review)).await?.map_err(refusal)?;
            if !answer.status.is_some_and(|status| status.allowed) {
                lacking.push(right);
            }
        }
        Ok(lacking)
    }
}
