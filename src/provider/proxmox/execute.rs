//! Carries out steps on Proxmox.

use super::api::{Loose, Params, params};
use super::client::Proxmox;
use super::{description, task};
use crate::mark::Mark;
use crate::provider::Error;
use reqwest::Method;
use std::collections::HashMap;

pub enum Operation {
    Create {
        host: String,
        params: Params,
    },
    Clone {
        host: String,
        template: String,
        params: Params,
    },
    /// `digest` is that of the configuration that the step was planned from. If it has changed, nothing is done.
    Guest {
        host: String,
        vmid: String,
        digest: String,
        action: Action,
    },
}

pub enum Action {
    Configure {
        params: Params,
        /// Allocating or freeing a volume may take longer than a request is given.
        as_task: bool,
        /// A mark to write once the values have been accepted, for those that cannot be read back.
        confirm: Option<Mark>,
        rebuild_cloud_init: bool,
    },
    Resize(Params),
    MoveDisk(Params),
    Migrate(Params),
    Start,
    Shutdown,
    Stop,
    Destroy,
}

impl Action {
    pub fn configure(params: Params) -> Self {
        Self::Configure { params, as_task: false, confirm: None, rebuild_cloud_init: false }
    }
}

struct Guest<'a> {
    proxmox: &'a Proxmox,
    host: &'a str,
    vmid: &'a str,
}

impl Proxmox {
    pub(super) async fn carry_out(&self, operation: &Operation) -> Result<(), Error> {
        match operation {
            Operation::Create { host, params } => {
                self.api.run(Method::POST, &["nodes", host, "qemu"], params, ("task", self.timeouts.task)).await
            }
            Operation::Clone { host, template, params } => {
                self.api
                    .run(
                        Method::POST,
                        &["nodes", host, "qemu", template, "clone"],
                        params,
                        ("copy", self.timeouts.copy),
                    )
                    .await
            }
            Operation::Guest { host, vmid, digest, action } => {
                Guest { proxmox: self, host, vmid }.act(digest, action).await
            }
        }
    }
}

impl Guest<'_> {
    fn path<'p>(&'p self, below: &[&'p str]) -> Vec<&'p str> {
        [&["nodes", self.host, "qemu", self.vmid], below].concat()
    }

    async fn act(&self, digest: &str, action: &Action) -> Result<(), Error> {
        let Proxmox { api, timeouts } = self.proxmox;
        let (task, copy) = (("task", timeouts.task), ("copy", timeouts.copy));
        let guarded =
            |request: &Params| request.clone().into_iter().chain(params([("digest", digest)])).collect::<Params>();
        // These calls take no digest, so it is compared here. It covers the mark and every volume.
        if !matches!(action, Action::Configure { .. } | Action::Resize(_) | Action::MoveDisk(_))
            && self.config().await?.0 != digest
        {
            return Err(Error::Conflict("the guest's configuration changed meanwhile".into()));
        }
        match action {
            Action::Configure { params, as_task, confirm, rebuild_cloud_init } => {
                let method = if *as_task { Method::POST } else { Method::PUT };
                api.run(method, &self.path(&["config"]), &guarded(params), task)
                    .await
                    .map_err(|error| without_password(error, params))?;
                if let Some(mark) = confirm {
                    self.confirm(mark).await?;
                }
                if *rebuild_cloud_init {
                    api.run(Method::PUT, &self.path(&["cloudinit"]), &Params::new(), task).await?;
                }
                Ok(())
            }
            Action::Resize(request) => api.run(Method::PUT, &self.path(&["resize"]), &guarded(request), task).await,
            Action::MoveDisk(request) => {
                api.run(Method::POST, &self.path(&["move_disk"]), &guarded(request), copy).await
            }
            Action::Migrate(request) => api.run(Method::POST, &self.path(&["migrate"]), request, copy).await,
            Action::Start => self.set_power("start", Params::new(), true).await,
            Action::Stop => self.set_power("stop", Params::new(), false).await,
            Action::Shutdown => {
                let request = params([("timeout", &timeouts.shutdown.0.as_secs().max(1).to_string())]);
                self.set_power("shutdown", request, false).await.map_err(|error| match error {
                    Error::Rejected(why) if why.contains("got timeout") => Error::Rejected(format!(
                        "the guest did not shut down within {}; stop it by hand, or raise `timeouts.shutdown`",
                        timeouts.shutdown
                    )),
                    other => other,
                })
            }
            // Purging takes the id out of backup jobs and HA, where a later guest of that id would inherit it.
            Action::Destroy => api.run(Method::DELETE, &self.path(&[]), &params([("purge", "1")]), task).await,
        }
    }

    /// The digest and the description.
    async fn config(&self) -> Result<(String, String), Error> {
        let mut config: HashMap<String, Loose> = self.proxmox.api.get(&self.path(&["config"]), &Params::new()).await?;
        let mut take = |key| config.remove(key).unwrap_or_default().0;
        Ok((take("digest"), take("description")))
    }

    async fn confirm(&self, mark: &Mark) -> Result<(), Error> {
        let (digest, whole) = self.config().await?;
        let (text, stamp) = description::split(&whole, self.vmid);
        if stamp.mark().is_none_or(|found| (&found.project, &found.resource) != (&mark.project, &mark.resource)) {
            return Err(Error::Conflict("the guest's ownership mark changed meanwhile".into()));
        }
        let request = params([("description", &description::join(&text, Some(mark))), ("digest", &digest)]);
        self.proxmox.api.run(Method::PUT, &self.path(&["config"]), &request, ("task", self.proxmox.timeouts.task)).await
    }

    /// For a guest under HA the task only files a request, so the state itself is awaited too.
    async fn set_power(&self, verb: &str, request: Params, running: bool) -> Result<(), Error> {
        let timeouts = self.proxmox.timeouts;
        let limit = if verb == "shutdown" {
            crate::value::Interval(timeouts.shutdown.0 + timeouts.task.0)
        } else {
            timeouts.task
        };
        self.proxmox.api.run(Method::POST, &self.path(&["status", verb]), &request, ("task", limit)).await?;
        let reached = || async {
            match self.proxmox.is_running(self.host, self.vmid).await {
                Ok(is_running) => (is_running == running).then_some(()),
                // HA may have started it elsewhere. The next look finds it.
                Err(error) => matches!(error, Error::Conflict(_)).then_some(()),
            }
        };
        task::poll(limit, reached)
            .await
            .ok_or_else(|| Error::Overdue(format!("the guest did not {verb} within {limit}")))
    }
}

/// A refusal may quote what it was sent.
fn without_password(error: Error, request: &Params) -> Error {
    match request.get("cipassword") {
        Some(password) if error.to_string().contains(password) => {
            Error::Rejected("Proxmox refused a change that included the password".into())
        }
        _ => error,
    }
}
