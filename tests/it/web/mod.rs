//! The daemon's listener: endpoints, access, `trueup status`, and the page in a browser.

mod access;
mod answers;
mod browser;
mod endpoints;
mod missing;
mod page;
mod status;

use crate::daemon::{with_origin, www};
use crate::support::lab::Lab;
use crate::support::process::Background;
use crate::support::{eventually, http};
use serde_json::Value;

const TOKEN: &str = "a-token-of-some-length";

struct Daemon {
    process: Background,
    /// As in `127.0.0.1:40000`.
    address: String,
}

impl Daemon {
    fn start(lab: &Lab) -> Self {
        Self::of(lab.spawn(&["run"]))
    }

    fn of(process: Background) -> Self {
        let address = eventually("the listener", || {
            let log = process.log();
            Some(log.split_once("listening address=")?.1.split_once('\n')?.0.to_owned())
        });
        Self { process, address }
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn get_with(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        let request = hyper::Request::get(format!("{}{path}", self.url()));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let reply = http::send(request.body(Vec::new()).unwrap());
        (reply.status().as_u16(), String::from_utf8(reply.into_body()).unwrap())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.get_with(path, &[])
    }

    #[track_caller]
    fn await_status(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let bearer = format!("Bearer {TOKEN}");
        eventually("a status from the API", || {
            serde_json::from_str(&self.get_with("/api/v1/status", &[("Authorization", &bearer)]).1).ok().filter(&holds)
        })
    }

    #[track_caller]
    fn await_pass(&self, state: &str) -> Value {
        self.await_status(|status| status["daemon"]["passes"][0]["state"] == state)
    }
}
