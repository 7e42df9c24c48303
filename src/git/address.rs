//! What `source.url` says: where the repository is, kept apart from any credential that was written into it.

use crate::base::document::Problem;
use crate::base::secret::Secret;
use percent_encoding::percent_decode_str;
use std::net::Ipv6Addr;
use std::path::Path;
use url::{Host, Url};

pub const SSH_PORT: u16 = 22;

#[derive(Default)]
pub struct Address {
    /// Without credentials, so it can be shown.
    pub url: String,
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Git never sends a query, so one that was meant as a login explains a refusal.
    pub had_query: bool,
}

/// The text is not quoted, since nobody can tell which part of it is the credential.
fn not_a_url() -> Problem {
    Problem::new("`source.url` is not a URL")
        .hint("begin it with `https://`, and percent-encode any password in it, or give that as `source.password`")
}

impl Address {
    /// A relative path starts at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, Problem> {
        if text.contains("://") {
            return Self::from_url(Url::parse(text).map_err(|_| not_a_url())?);
        }
        let first_part = text.split('/').next().unwrap_or_default();
        let is_path = !first_part.contains(':');
        if is_path && folder.join(text).exists() {
            return Ok(Self { url: folder.join(text).display().to_string(), ..Self::default() });
        }
        // What follows may be a web address whose scheme was forgotten or mistyped.
        let (place, query) = text.split_once('?').unwrap_or((text, ""));
        let holds_login = match text.split_once(':') {
            Some((before, after)) if !is_path => !before.contains('@') && after.contains('@'),
            _ => first_part.contains('@'),
        };
        if holds_login {
            return Err(not_a_url());
        }
        let url = if is_path { folder.join(place).display().to_string() } else { place.to_owned() };
        Ok(Self { url, had_query: !query.is_empty(), ..Self::default() })
    }

    fn from_url(mut url: Url) -> Result<Self, Problem> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut address = Self { had_query: url.query().is_some(), ..Self::default() };
        address.password = url.password().map(|password| Secret::new(decode(password)));
        // The setters fail only for a URL that cannot hold a login.
        let _ = url.set_password(None);
        // Over HTTP the user name is often the token.
        if !url.scheme().contains("ssh") && !url.username().is_empty() {
            address.username = Some(decode(url.username()));
            let _ = url.set_username("");
        }
        // A `/` in a login ends the host early, so that the start of the login passes for a host with a bare name.
        let has_bare_name = matches!(url.host(), Some(Host::Domain(name)) if !name.contains('.'));
        if is_http(&url) && has_bare_name && url.path().contains('@') {
            return Err(not_a_url());
        }
        if url.scheme() != "file" {
            url.set_query(None);
            url.set_fragment(None);
        }
        address.url = url.into();
        Ok(address)
    }
}

pub fn is_http(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

#[derive(Debug, PartialEq, Eq)]
pub struct SshServer {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl SshServer {
    /// Reads `ssh://user@host:port/path`, `user@host:path` and `[user@host:port]:path`. `None` for any other transport.
    pub fn of(url: &str) -> Option<Self> {
        if url.contains("://") {
            let url = Url::parse(url).ok().filter(|url| url.scheme().contains("ssh"))?;
            return Some(Self::new(url.host_str()?, url.port().unwrap_or(SSH_PORT)));
        }
        let first_part = url.split('/').next()?;
        let (login, _path) = first_part.rsplit_once("]:").or_else(|| first_part.split_once(':'))?;
        let server = login.rsplit('@').next()?.trim_start_matches('[');
        match server.rsplit_once(':') {
            Some((host, port)) if server.parse::<Ipv6Addr>().is_err() => Some(Self::new(host, port.parse().ok()?)),
            _ => Some(Self::new(server, SSH_PORT)),
        }
    }

    fn new(host: &str, port: u16) -> Self {
        Self { host: host.trim_matches(['[', ']']).to_owned(), port }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> Option<String> {
        Address::parse(text, Path::new("/etc/lab")).ok().map(|address| address.url)
    }

    #[test]
    fn no_spelling_of_a_credential_is_left_in_what_is_shown() {
        let web = Some("https://git.test/a.git");
        for (text, expected) in [
            ("https://bot:hunter2@git.test/a.git", web),
            ("https://hunter2@git.test/a.git", web),
            ("https://git.test/a.git?private_token=hunter2", web),
            ("https://git.test/a.git#hunter2", web),
            ("git+https://hunter2@git.test/a.git", Some("git+https://git.test/a.git")),
            ("ssh://git:hunter2@git.test/a.git?token=hunter2", Some("ssh://git@git.test/a.git")),
            ("git@git.test:a.git?token=hunter2", Some("git@git.test:a.git")),
            ("git.test/a.git?token=hunter2", Some("/etc/lab/git.test/a.git")),
            ("https://bot:hunter/2@git.test/a.git", None),
            ("https://hunter/2@git.test/a.git", None),
            ("https:/bot:hunter2@git.test/a.git", None),
            ("bot:hunter2@git.test/a.git", None),
            ("hunter2@git.test/a.git", None),
        ] {
            assert_eq!(shown(text).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn an_at_sign_that_is_no_login_is_kept() {
        for text in ["/srv/ops@lab.test/a.git", "git@git.test:ops@lab/a.git", "https://git.test/ops@lab/a.git"] {
            assert_eq!(shown(text).as_deref(), Some(text));
        }
    }

    #[test]
    fn the_ssh_server_is_found_in_every_form() {
        for (url, host, port) in [
            ("ssh://git@git.test/a.git", "git.test", 22),
            ("git+ssh://[2001:db8::1]:2222/a.git", "2001:db8::1", 2222),
            ("git.test:a.git", "git.test", 22),
            ("git@git.test:/srv/a:b.git", "git.test", 22),
            ("[git@git.test:2222]:a.git", "git.test", 2222),
            ("git@[2001:db8::1]:a.git", "2001:db8::1", 22),
            ("[git@[2001:db8::1]:2222]:a.git", "2001:db8::1", 2222),
        ] {
            assert_eq!(SshServer::of(url), Some(SshServer { host: host.into(), port }), "{url}");
        }
        for url in ["https://git.test/a.git", "/srv/a:b.git"] {
            assert_eq!(SshServer::of(url), None, "{url}");
        }
    }
}
