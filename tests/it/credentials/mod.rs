//! A credential reaches the server that it was configured for, and nobody else.

mod authorities;
mod downloads;
mod host_keys;
mod plain_http;
mod redirects;
mod urls;

use crate::support::http::{Request, Response, Server, respond};
use std::sync::{Arc, Mutex};

/// A server that keeps the line and the headers of each request.
struct Witness {
    server: Server,
    heard: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    fn start(https: bool, answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let heard = Arc::<Mutex<Vec<String>>>::default();
        let shared = heard.clone();
        let server = Server::start(https, move |request| {
            shared.lock().unwrap().push(format!("{} {} {:?}", request.method(), request.uri(), request.headers()));
            Some(answer(&request))
        });
        Self { server, heard }
    }

    fn url(&self) -> &str {
        &self.server.url
    }

    /// Since the last call.
    fn take_heard(&self) -> Vec<String> {
        std::mem::take(&mut self.heard.lock().unwrap())
    }
}

/// Loopback never takes a proxy. This address is not on that list, and yet leads to the same local server.
fn seemingly_remote(url: &str) -> String {
    url.replace("127.0.0.1", "0.0.0.0")
}

fn with_header(mut response: Response, name: &'static str, value: &str) -> Response {
    response.headers_mut().insert(name, value.parse().unwrap());
    response
}

fn asking_for_login(response: Response) -> Response {
    with_header(response, "www-authenticate", "Basic realm=\"git\"")
}

/// To the same path and query on `server`.
fn redirect(request: &Request, server: &str) -> Response {
    with_header(respond(307, ""), "location", &format!("{server}{}", request.uri()))
}
