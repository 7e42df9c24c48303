//! A Kubernetes provider in the host configuration, and the way to its API.

use crate::base::document::Problem;
use crate::base::value::Interval;
use crate::net::Error;
use crate::provider::config::ProviderConfig;
use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};

/// A Kubernetes cluster, in which rollouts drain nodes and wait for them to be Ready.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// A kubeconfig file. It is read whenever it is needed, so it need not exist before the cluster does.
    kubeconfig: PathBuf,
    /// The context in that file. Default: its current one.
    context: Option<String>,
    /// How long one request may take. Default: `10s`.
    timeout: Option<Interval>,
}

pub struct Kubernetes {
    kubeconfig: PathBuf,
    context: Option<String>,
    timeout: Interval,
}

impl ProviderConfig for Config {
    type Provider = Kubernetes;

    fn connect(self, folder: &Path) -> Result<Kubernetes, (&'static str, Problem)> {
        let timeout = self.timeout.unwrap_or(Interval::seconds(10));
        Ok(Kubernetes { kubeconfig: folder.join(self.kubeconfig), context: self.context, timeout })
    }
}

impl Kubernetes {
    pub(super) fn place(&self) -> String {
        let context = self.context.as_ref().map(|context| format!(" ({context})")).unwrap_or_default();
        format!("{}{context}", self.kubeconfig.display())
    }

    pub(super) async fn client(&self) -> Result<Client, Error> {
        let unusable = |why: String| Error::Rejected(format!("cannot use the kubeconfig {}: {why}", self.place()));
        // A parser's message may quote the file, and so its keys.
        let file = Kubeconfig::read_from(&self.kubeconfig).map_err(|error| match error {
            kube::config::KubeconfigError::ReadConfig(error, _) => unusable(error.kind().to_string()),
            _ => unusable("it is not a valid kubeconfig".into()),
        })?;
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| unusable(error.to_string()))?;
        // It would take a disruption budget's 429 for a reason to try again by itself.
        config.default_retry = false;
        let is_loopback =
            url::Url::parse(&config.cluster_url.to_string()).is_ok_and(|url| crate::net::proxy::is_loopback(&url));
        // Over plain HTTP, a proxy would read the token.
        if is_loopback || config.cluster_url.scheme_str() == Some("http") {
            config.proxy_url = None;
        }
        // A credential plugin is run, and waited for, while the client is made.
        match tokio::time::timeout(self.timeout.0, tokio::task::spawn_blocking(|| Client::try_from(config))).await {
            Ok(Ok(Err(kube::Error::Auth(_)))) => Err(unusable("its credentials cannot be loaded".into())),
            Ok(Ok(client)) => client.map_err(|error| unusable(error.to_string())),
            _ => Err(unusable(format!("its credentials did not come within {}", self.timeout))),
        }
    }

    /// One request. What the API answers, even if it is a refusal, is the inner result.
    pub(super) async fn call<T>(
        &self,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Result<T, Box<kube::core::Status>>, Error> {
        let unreachable = |why: String| Error::Transient(format!("cannot reach Kubernetes: {why}"));
        match tokio::time::timeout(self.timeout.0, request).await {
            Ok(Ok(answer)) => Ok(Ok(answer)),
            Ok(Err(kube::Error::Api(status))) => Ok(Err(status)),
            Ok(Err(error)) => {
                let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
                Err(unreachable(causes.last().map(ToString::to_string).unwrap_or_default()))
            }
            Err(_) => Err(unreachable("no answer in time".into())),
        }
    }
}

pub(super) fn refusal(status: Box<kube::core::Status>) -> Error {
    let why = format!("Kubernetes answered {}: {}", status.code, status.message);
    match status.code {
        409 => Error::Conflict(why),
        429 | 500.. => Error::Transient(why),
        _ => Error::Rejected(why),
    }
}
