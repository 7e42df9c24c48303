//! Waiting for Proxmox's tasks. A reply with a task id means only that the request was accepted.

use super::api::{Api, Loose, Params, classify, params};
use crate::base::value::Interval;
use crate::net::Error;
use crate::provider::poll::poll;
use reqwest::Method;
use serde::Deserialize;
use std::sync::atomic::{AtomicU32, Ordering};

/// In a row. That outlasts a restart of the API, but a dead host must not be waited for as long as a copy may take.
const MAX_FAILED_LOOKS: u32 = 20;

/// A task that ends with one of these says why only in its log.
const CAUSE_IS_IN_LOG: [&str; 6] =
    ["check log", "aborted", "may join", "exit code", "migration problems", "job errors"];

#[derive(Deserialize)]
struct Status {
    status: String,
    exitstatus: Option<String>,
}

#[derive(Deserialize)]
struct Listed {
    upid: Loose,
    #[serde(default)]
    id: Loose,
}

#[derive(Deserialize)]
struct LogLine {
    t: Loose,
}

impl Api {
    /// Sends a request and, if it starts a task, waits for that. `limit` is a timeout with its key under `timeouts`.
    pub async fn run(
        &self,
        method: Method,
        path: &[&str],
        request: &Params,
        limit: (&str, Interval),
    ) -> Result<(), Error> {
        let Loose(upid) = self.call(method, path, request).await?;
        self.finish(&upid, limit).await
    }

    /// The task of this type that is at work on `id`, such as one that an earlier run began.
    pub async fn active_task(&self, host: &str, task_type: &str, id: &str) -> Result<Option<String>, Error> {
        let query = params([("source", "active"), ("typefilter", task_type)]);
        let active: Vec<Listed> = self.get(&["nodes", host, "tasks"], &query).await?;
        Ok(active.into_iter().find(|task| task.id.0 == id).map(|task| task.upid.0))
    }

    /// Waits for a task. Anything but a task's id counts as done.
    pub async fn finish(&self, upid: &str, limit: (&str, Interval)) -> Result<(), Error> {
        let Some(host) = upid.strip_prefix("UPID:").and_then(|rest| rest.split(':').next()) else { return Ok(()) };
        let (key, timeout) = limit;
        let failed_looks = AtomicU32::new(0);
        let finished = || async {
            match self.get::<Status>(&["nodes", host, "tasks", upid, "status"], &Params::new()).await {
                Ok(status) => {
                    failed_looks.store(0, Ordering::Relaxed);
                    (status.status == "stopped").then(|| Ok(status.exitstatus.unwrap_or_default()))
                }
                Err(failure) => (failed_looks.fetch_add(1, Ordering::Relaxed) >= MAX_FAILED_LOOKS).then(|| {
                    Err(Error::OutcomeUnknown(format!(
                        "the task on {host} can no longer be followed: {}",
                        failure.error
                    )))
                }),
            }
        };
        match poll(timeout, finished).await.transpose()? {
            None => Err(Error::Overdue(format!(
                "the task on {host} did not finish within {timeout}, and may still be running; if it needs \
                 longer, raise `timeouts.{key}`"
            ))),
            Some(exit) if exit == "OK" || exit.starts_with("WARNINGS") => Ok(()),
            Some(exit) if CAUSE_IS_IN_LOG.iter().any(|phrase| exit.contains(phrase)) => {
                Err(classify(exit + &self.errors_in_log(host, upid).await))
            }
            Some(exit) if exit == "unexpected status" => Err(Error::Rejected(format!(
                "the task on {host} was killed; if it left a guest locked, unlock that there, and remove it if it is a half-made copy"
            ))),
            Some(exit) => Err(classify(exit)),
        }
    }

    async fn errors_in_log(&self, host: &str, upid: &str) -> String {
        let lines: Vec<LogLine> =
            self.get(&["nodes", host, "tasks", upid, "log"], &params([("limit", "5000")])).await.unwrap_or_default();
        // Without the times in front, which would make one failure look like a new one at each try.
        let texts =
            lines.iter().map(|line| line.t.0.trim_start_matches(|c: char| c.is_ascii_digit() || "-: ".contains(c)));
        let causes = texts.filter(|text| {
            text.contains("can't") && !text.contains("check log")
                || text.starts_with("* ")
                || text.starts_with("An error")
                || text.starts_with("wget: ")
                || text.starts_with("Connecting to ") && text.contains("failed: ")
                || text.starts_with("ERROR") && !text.contains("duration")
        });
        causes.take(3).map(|text| format!("; {text}")).collect()
    }
}
