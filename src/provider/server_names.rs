//! Names for a server that come out the same however its address is spelt. The writer lock rests on them.

use crate::net::http::Endpoint;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

const LOOKUP_PATIENCE: Duration = Duration::from_secs(5);

/// The host and port as written, and each address that they stand for. A name that does not resolve stands for none.
pub async fn of_host(host: &str, port: u16) -> Vec<String> {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    let mut names = vec![format!("{host}:{port}")];
    let lookup = tokio::net::lookup_host((host.as_str(), port));
    if let Ok(Ok(addresses)) = tokio::time::timeout(LOOKUP_PATIENCE, lookup).await {
        names.extend(addresses.map(|address| SocketAddr::new(usual_form(address.ip()), port).to_string()));
    }
    names
}

fn usual_form(address: IpAddr) -> IpAddr {
    if address.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address.to_canonical() }
}

/// `root` is the API's own path, which people may or may not have written as part of the endpoint.
pub async fn of_endpoint(endpoint: &Endpoint, root: &str) -> Vec<String> {
    let url = endpoint.url(root, []);
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    let hosts = match url.port() {
        Some(port) => of_host(host, port).await,
        // On the usual ports one address often serves unrelated sites, which only their names tell apart.
        None => vec![host.to_owned()],
    };
    hosts.into_iter().map(|host| format!("{host}{}", url.path())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::document::Scalar;

    async fn share_a_name(first: &str, second: &str) -> bool {
        let first = of_endpoint(&Endpoint::parse(first).unwrap(), "/api/v1").await;
        let second = of_endpoint(&Endpoint::parse(second).unwrap(), "/api/v1").await;
        first.iter().any(|name| second.contains(name))
    }

    #[tokio::test]
    async fn spellings_of_one_address_share_a_name_and_other_servers_do_not() {
        for same in ["LOCALHOST:81/api/v1/", "[::ffff:127.0.0.1]:81", "127.1:81", "0.0.0.0:81"] {
            assert!(share_a_name("http://127.0.0.1:81", &format!("http://{same}")).await, "{same}");
        }
        for other in ["127.0.0.1:82", "127.0.0.2:81", "127.0.0.1:81/staging"] {
            assert!(!share_a_name("http://127.0.0.1:81", &format!("http://{other}")).await, "{other}");
        }
        assert!(share_a_name("https://dns.lab.test", "http://DNS.lab.test.:80/").await);
    }
}
