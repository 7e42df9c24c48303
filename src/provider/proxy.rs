//! Which proxy a request takes. Git's library has rules of its own, so it is told the answer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper_util::client::proxy::matcher::Matcher;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use url::{Host, Url};

pub struct Proxy {
    /// Without credentials, so it can be shown.
    pub address: String,
    pub url_with_credentials: String,
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl Proxy {
    /// By the environment, read as reqwest reads it.
    pub fn for_url(url: &Url) -> Option<Self> {
        Self::by(&Matcher::from_env(), url)
    }

    fn by(rules: &Matcher, url: &Url) -> Option<Self> {
        let chosen = rules.intercept(&url.as_str().parse().ok()?).filter(|_| !is_loopback(url))?;
        let (scheme, authority) = (chosen.uri().scheme_str()?, chosen.uri().authority()?);
        let login =
            chosen.basic_auth().and_then(|header| STANDARD.decode(header.as_bytes().strip_prefix(b"Basic ")?).ok());
        let login = login.map(|login| {
            let parts = login.splitn(2, |byte| *byte == b':');
            parts.map(|part| percent_encode(part, NON_ALPHANUMERIC).to_string()).collect::<Vec<_>>().join(":") + "@"
        });
        Some(Self {
            address: format!("{scheme}://{authority}"),
            url_with_credentials: format!("{scheme}://{}{authority}", login.unwrap_or_default()),
        })
    }

    /// Follows the server's address in an error.
    pub fn mention(proxy: Option<&Self>) -> String {
        proxy.map(|proxy| format!(" through the proxy {}", proxy.address)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exceptions_and_loopback_go_direct() {
        let rules = Matcher::builder().all("http://me:p%40s:s@proxy.test:3128").no(".lab.test, 192.0.2.0/24").build();
        let proxy = |url: &str| Proxy::by(&rules, &url.parse().unwrap());
        let chosen = proxy("https://git.example.com/infra.git").unwrap();
        assert_eq!(chosen.address, "http://proxy.test:3128");
        assert_eq!(chosen.url_with_credentials, "http://me:p%40s%3As@proxy.test:3128");
        for direct in ["https://git.lab.test", "https://192.0.2.7:8006", "http://127.0.0.2", "ssh://git.example.com"] {
            assert!(proxy(direct).is_none(), "{direct}");
        }
    }
}
