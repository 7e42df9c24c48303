//! Checks a server's certificate before libgit2 meets it behind a proxy.
//!
//! When libgit2 1.9 refuses a certificate inside a tunnel, `http_client_connect` frees the tunnel and then writes to it.
//! The fetch hangs for good, or the process crashes.

use crate::net::http::{cause, client_for, read_authorities};
use crate::net::proxy::Route;
use std::path::Path;
use std::time::Duration;

/// Sends no credentials, and takes any reply. Fails with a reason that is fit to show.
pub fn check_certificate(url: &str, route: &Route, ca_file: Option<&Path>, timeout: Duration) -> Result<(), String> {
    let authorities = ca_file.map(read_authorities).transpose().map_err(|problem| problem.to_string())?;
    // Where libgit2 starts, so that a redirect leads to the same place.
    let url = format!("{}/info/refs?service=git-upload-pack", url.trim_end_matches('/'));
    let url = url::Url::parse(&url).map_err(|error| error.to_string())?;
    let builder = client_for(route).timeout(timeout).tls_certs_merge(authorities.unwrap_or_default());
    let exchange = async {
        let client = builder.build().map_err(|error| cause(&error))?;
        let Err(error) = client.get(url.clone()).send().await else { return Ok(()) };
        let why = cause(&error);
        // OpenSSL may take it, but there is no safe way to find out.
        Err(if why.contains("CaUsedAsEndEntity") {
            "its certificate is marked as a certificate authority's; issue one with `CA:FALSE`, or list the \
             server in NO_PROXY"
                .into()
        } else if why.contains("certificate") {
            format!("{why}; if a private authority signed it, set `source.caFile`")
        } else {
            route.tunnel_refusal(&url, &error).await.unwrap_or(why)
        })
    };
    let ask = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| error.to_string())?.block_on(exchange)
    };
    // The calling thread may belong to a runtime already.
    std::thread::scope(|scope| scope.spawn(ask).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
