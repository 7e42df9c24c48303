//! Checks a server's certificate before libgit2 meets it behind a proxy.
//!
//! When libgit2 1.9 refuses a certificate inside a tunnel, `http_client_connect` frees the tunnel and then writes to it.
//! The fetch hangs for good, or the process crashes.

use crate::provider::http::{cause, client_for, read_authorities};
use std::path::Path;
use std::time::Duration;

/// Sends no credentials, and takes any reply. Fails with a reason that is fit to show.
pub fn check_certificate(url: &str, ca_file: Option<&Path>, timeout: Duration) -> Result<(), String> {
    let authorities = ca_file.map(read_authorities).transpose().map_err(|problem| problem.to_string())?;
    // Where libgit2 starts, so that a redirect leads to the same place.
    let url = format!("{}/info/refs?service=git-upload-pack", url.trim_end_matches('/'));
    let url = url::Url::parse(&url).map_err(|error| error.to_string())?;
    let builder = client_for(&url).timeout(timeout).tls_certs_merge(authorities.unwrap_or_default());
    let ask = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let reply =
            runtime.map_err(|error| error.to_string())?.block_on(async { builder.build()?.get(url).send().await });
        match reply.map_err(|error| cause(&error)) {
            // OpenSSL may take it, but there is no safe way to find out.
            Err(why) if why.contains("CaUsedAsEndEntity") => {
                Err("its certificate calls itself an authority; issue one with `CA:FALSE`, or list it in NO_PROXY"
                    .into())
            }
            Err(why) if why.contains("certificate") => {
                Err(format!("{why}; if a private authority signed it, set `source.caFile`"))
            }
            other => other.map(drop),
        }
    };
    // The calling thread may belong to a runtime already.
    std::thread::scope(|scope| scope.spawn(ask).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
