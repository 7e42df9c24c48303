//! Which proxy a request takes. Git's library has rules of its own, so it is told the answer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use std::fmt;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::{Host, Url};

const INQUIRY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_STATUS_LINE_BYTES: u64 = 1024;

/// What the requests to a server hold, in their headers, bodies or URLs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    Credentials,
    Public,
}

/// It prints as what follows the server's address in an error.
pub enum Route {
    Direct,
    Through(Proxy),
    /// Direct, although the environment names this proxy: over plain HTTP it would read the credentials.
    Around(Proxy),
}

pub struct Proxy {
    /// Without credentials, so it can be shown.
    address: String,
    authorization: Option<HeaderValue>,
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl Route {
    /// By the environment, read as reqwest reads it.
    pub fn to(url: &Url, payload: Payload) -> Self {
        Self::by(&Matcher::from_env(), url, payload)
    }

    fn by(rules: &Matcher, url: &Url, payload: Payload) -> Self {
        match Proxy::named_by(rules, url) {
            None => Self::Direct,
            Some(_) if is_loopback(url) => Self::Direct,
            Some(proxy) if url.scheme() == "http" && payload == Payload::Credentials => Self::Around(proxy),
            Some(proxy) => Self::Through(proxy),
        }
    }

    /// What the proxy has against a tunnel to `url`, after a request failed with `error`. reqwest drops the proxy's status,
    /// which tells a rule of its own from a server that it cannot reach, so it is asked once more.
    pub async fn tunnel_refusal(&self, url: &Url, error: &reqwest::Error) -> Option<String> {
        let Self::Through(proxy) = self else { return None };
        if url.scheme() != "https" || !error.is_connect() || error.is_timeout() {
            return None;
        }
        let status = tokio::time::timeout(INQUIRY_TIMEOUT, proxy.ask_for_tunnel(url)).await.ok()??;
        let advice = match status {
            _ if status.is_success() => return None,
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => "check the user and password in the proxy's URL",
            _ if status.is_client_error() => "have it allow this server and port, or list the server in NO_PROXY",
            _ => "check that it can reach the server, or list the server in NO_PROXY",
        };
        Some(format!("the proxy itself answered {status}; {advice}"))
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => Ok(()),
            Self::Through(proxy) => write!(f, " through the proxy {}", proxy.address),
            Self::Around(proxy) => {
                write!(
                    f,
                    " directly (trueup uses the proxy {} only for `https://` URLs, so that it cannot read credentials)",
                    proxy.address
                )
            }
        }
    }
}

impl Proxy {
    fn named_by(rules: &Matcher, url: &Url) -> Option<Self> {
        let chosen = rules.intercept(&url.origin().ascii_serialization().parse().ok()?)?;
        Some(Self {
            address: format!("{}://{}", chosen.uri().scheme_str()?, chosen.uri().authority()?),
            authorization: chosen.basic_auth().cloned(),
        })
    }

    pub fn url_with_credentials(&self) -> String {
        let encoded = self.authorization.as_ref().and_then(|header| header.as_bytes().strip_prefix(b"Basic "));
        let Some(login) = encoded.and_then(|encoded| STANDARD.decode(encoded).ok()) else {
            return self.address.clone();
        };
        let parts = login.splitn(2, |byte| *byte == b':');
        let parts: Vec<String> = parts.map(|part| percent_encode(part, NON_ALPHANUMERIC).to_string()).collect();
        self.address.replacen("://", &format!("://{}@", parts.join(":")), 1)
    }

    /// Nothing is sent through the tunnel. `None` if there is no answer, or if the proxy itself speaks TLS.
    async fn ask_for_tunnel(&self, url: &Url) -> Option<StatusCode> {
        let host_and_port = |url: &Url| Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?));
        let proxy = Url::parse(&self.address).ok().filter(|proxy| proxy.scheme() == "http")?;
        let target = host_and_port(url)?;
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(authorization) = &self.authorization {
            request += &format!("Proxy-Authorization: {}\r\n", authorization.to_str().ok()?);
        }
        request += "\r\n";

        let mut stream = TcpStream::connect(host_and_port(&proxy)?).await.ok()?;
        stream.write_all(request.as_bytes()).await.ok()?;
        let mut status_line = String::new();
        BufReader::new(stream.take(MAX_STATUS_LINE_BYTES)).read_line(&mut status_line).await.ok()?;
        status_line.split_whitespace().nth(1)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(url: &str, payload: Payload) -> Route {
        let rules = Matcher::builder().all("http://me:p%40s:s@proxy.test:3128").no(".lab.test, 192.0.2.0/24").build();
        Route::by(&rules, &url.parse().unwrap(), payload)
    }

    #[test]
    fn exceptions_and_loopback_go_direct() {
        let Route::Through(chosen) = route("https://git.example.com/infra.git", Payload::Credentials) else {
            panic!("no proxy was chosen")
        };
        assert_eq!(chosen.address, "http://proxy.test:3128");
        assert_eq!(chosen.url_with_credentials(), "http://me:p%40s%3As@proxy.test:3128");
        for direct in ["https://git.lab.test", "https://192.0.2.7:8006", "http://127.0.0.2", "ssh://git.example.com"] {
            assert!(matches!(route(direct, Payload::Public), Route::Direct), "{direct}");
        }
    }

    #[test]
    fn plain_http_takes_the_proxy_only_without_credentials() {
        assert!(matches!(route("http://dns.example.com:8081", Payload::Credentials), Route::Around(_)));
        assert!(matches!(route("http://dns.example.com:8081", Payload::Public), Route::Through(_)));
    }
}
