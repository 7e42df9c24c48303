//! Talking to the Git server, and noticing the refusals that libgit2 reports as success.

mod explanation;
mod local;

use super::address::{Address, SshServer, is_http};
use super::host_keys::HostKeys;
use super::login::{Credentials, Login, Refusal};
use super::password::Password;
use super::{Error, is_local_damage, key_type, preflight, process};
use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::config::GitConfig;
use crate::net::proxy::{Payload, Route};
use crate::net::{Credential, fence};
use git2::{
    AutotagOption, ErrorClass, FetchOptions, FetchPrune, ProxyOptions, PushOptions, RemoteRedirect, Repository,
};
use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use url::Url;

pub struct Remote {
    /// Without credentials, so it can be shown.
    url: String,
    /// The same, if it is one of HTTP or HTTPS.
    web_url: Option<Url>,
    had_query: bool,
    credentials: Credentials,
    pinned_host_keys: Vec<String>,
    /// The type of the host key that was last trusted, which is asked for first.
    host_key_type: Mutex<Option<&'static str>>,
    ca_file: Option<PathBuf>,
    timeout: Duration,
}

enum Failure {
    Refused(Refusal),
    Git(git2::Error),
}

impl Remote {
    pub fn new(config: &GitConfig, folder: &Path) -> Result<Self, Problem> {
        let read = |key: &str, credential: &Option<Credential>| {
            credential.as_ref().map(|credential| credential.read_as(key, folder)).transpose()
        };
        let address = Address::parse(config.url.read_as("source.url", folder)?.expose().trim(), folder)?;
        // One that cannot be read fails the start, rather than the first fetch.
        read("source.password", &config.password)?;
        let password = match (&config.password, &config.app_on) {
            (Some(credential), _) => Some(Password::Configured(credential.clone(), folder.to_owned())),
            (None, Some(forge)) => Some(Password::of_app(forge.clone(), folder.to_owned())),
            // A user name with no password is the token.
            (None, None) => {
                address.password.or(address.username.as_ref().map(|_| Secret::new(""))).map(Password::Fixed)
            }
        };
        let app_user = config.app_on.is_some().then(|| "x-access-token".to_owned());
        let credentials = Credentials {
            username: address.username.or_else(|| config.username.clone()).or(app_user),
            password,
            key_file: config.ssh.key_file.as_ref().map(|path| folder.join(path)),
            passphrase: read("source.ssh.passphrase", &config.ssh.passphrase)?,
        };
        if let Some(path) = credentials.key_file.as_ref().filter(|path| !path.is_file()) {
            return Err(Problem::new(format!("the key file {} does not exist", path.display()))
                .hint("check `source.ssh.keyFile`"));
        }
        Ok(Self {
            web_url: Url::parse(&address.url).ok().filter(is_http),
            url: address.url,
            had_query: address.had_query,
            credentials,
            pinned_host_keys: config.ssh.host_keys.0.clone(),
            host_key_type: Mutex::default(),
            ca_file: config.ca_file.as_ref().map(|path| folder.join(path)),
            timeout: process::timeout(Some(config)),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(super) fn fetch(
        &self,
        repository: &Repository,
        refspecs: &[String],
        most_bytes: Option<usize>,
    ) -> Result<(), Error> {
        let route = self.checked_route("fetch from")?;
        let (began, received) = (Instant::now(), Cell::new(0));
        let fetched = repository.remote_anonymous(&self.url).map_err(Failure::Git).and_then(|mut remote| {
            let server = ssh_server(remote.url_bytes());
            self.connect(server, |login| {
                let mut callbacks = login.callbacks();
                callbacks.transfer_progress(|progress| {
                    received.set(progress.received_bytes());
                    most_bytes.is_none_or(|most| received.get() <= most && began.elapsed() <= self.timeout)
                });
                let mut options = FetchOptions::new();
                options.remote_callbacks(callbacks).proxy_options(proxy_options(&route));
                options.follow_redirects(redirects(&route));
                // Without pruning, a deleted branch would seem to stand still.
                options.prune(FetchPrune::On).download_tags(AutotagOption::None).update_fetchhead(false);
                remote.fetch(refspecs, Some(&mut options), None)
            })
        });
        if let Some(most) = most_bytes
            && fetched.is_err()
        {
            if received.get() > most {
                return Err(Error::TooLarge(most));
            } else if received.get() > 0 && began.elapsed() > self.timeout {
                return Err(Error::Remote(format!("fetching from {} took longer than `source.timeout`", self.url)));
            }
        }
        fetched.map_err(|failure| match failure {
            Failure::Git(error) if is_local_damage(&error, repository) => Error::Cache(error),
            failure => self.explain("fetch from", failure),
        })
    }

    /// `reference` leads to one new commit.
    pub(super) fn push(
        &self,
        repository: &Repository,
        reference: &str,
        branch: &str,
        is_forced: bool,
    ) -> Result<(), Error> {
        let target = format!("refs/heads/{branch}");
        if let Some(here) = self.local_repository() {
            let pushed = local::push(repository, repository.refname_to_id(reference)?, &here, &target, is_forced);
            return pushed.map_err(|error| self.explain("push to", Failure::Git(error)));
        }
        let refspec = format!("{}{reference}:{target}", if is_forced { "+" } else { "" });
        let route = self.checked_route("push to")?;
        let refusal = RefCell::new(None);
        let remarks = RefCell::new(Vec::new());
        let pushed = repository.remote_anonymous(&self.url).map_err(Failure::Git).and_then(|mut remote| {
            let server = ssh_server(remote.pushurl_bytes().unwrap_or(remote.url_bytes()));
            self.connect(server, |login| {
                let mut callbacks = login.callbacks();
                // This runs once the server has answered, right before anything is sent.
                callbacks.push_negotiation(|_| check_fence());
                callbacks.push_update_reference(|_, status| {
                    refusal.replace(status.map(str::to_owned));
                    Ok(())
                });
                callbacks.sideband_progress(|text| {
                    let mut remarks = remarks.borrow_mut();
                    let room = 500usize.saturating_sub(remarks.len());
                    remarks.extend(text.iter().take(room));
                    true
                });
                let mut options = PushOptions::new();
                options.remote_callbacks(callbacks).proxy_options(proxy_options(&route));
                options.follow_redirects(redirects(&route));
                remote.push(&[&refspec], Some(&mut options))
            })
        });
        match (pushed, refusal.take()) {
            (Err(failure), _) => Err(self.explain("push to", failure)),
            (Ok(()), Some(why)) => {
                let remarks =
                    String::from_utf8_lossy(&remarks.borrow()).split_whitespace().collect::<Vec<_>>().join(" ");
                Err(Error::Remote(
                    format!("{} refused the push to {branch}: {why}. {remarks}", self.url).trim_end().to_owned(),
                ))
            }
            (Ok(()), None) => Ok(()),
        }
    }

    /// Gets as far as a push does before it sends anything. Hooks and branch rules come later.
    pub fn knock(&self) -> Result<(), Error> {
        if self.local_repository().is_some() {
            return Ok(());
        }
        let _exclusive = process::exclusive();
        let route = self.checked_route("push to")?;
        let connected = self.connect(SshServer::of(&self.url), |login| {
            let mut remote = git2::Remote::create_detached(self.url.as_str())?;
            remote.connect_auth(git2::Direction::Push, Some(login.callbacks()), Some(proxy_options(&route))).map(drop)
        });
        connected.map_err(|failure| self.explain("push to", failure))
    }

    fn local_repository(&self) -> Option<Repository> {
        let path = match Url::parse(&self.url) {
            Ok(url) if url.scheme() == "file" => url.to_file_path().ok()?,
            Ok(_) => return None,
            Err(_) => PathBuf::from(&self.url),
        };
        Repository::open(path).ok()
    }

    /// Plain HTTP goes around a proxy even with no password. libgit2 would connect to the server all the same, treat it as
    /// the proxy, and give it the proxy's password if asked.
    fn route(&self) -> Route {
        self.web_url.as_ref().map_or(Route::Direct, |url| Route::to(url, Payload::Credentials))
    }

    fn checked_route(&self, doing: &str) -> Result<Route, Error> {
        let route = self.route();
        if let Route::Through(_) = route {
            preflight::check_certificate(&self.url, &route, self.ca_file.as_deref(), self.timeout)
                .map_err(|why| Error::Remote(format!("cannot {doing} {}{route}: {why}", self.url)))?;
        }
        Ok(route)
    }

    /// Runs `work`, which makes one connection. The caller holds [`process::exclusive`].
    fn connect(
        &self,
        ssh_server: Option<SshServer>,
        mut work: impl FnMut(&Login) -> Result<(), git2::Error>,
    ) -> Result<(), Failure> {
        if let Some(server) = ssh_server {
            return self.connect_over_ssh(&server, work);
        }
        let login = Login::new(&self.credentials, self.web_url.as_ref(), None);
        work(&login).map_err(|error| failure_of(&login, error))
    }

    /// A server shows one host key for each connection, so `work` may have to start over to see one that is trusted.
    /// Until then it has sent nothing.
    fn connect_over_ssh(
        &self,
        server: &SshServer,
        mut work: impl FnMut(&Login) -> Result<(), git2::Error>,
    ) -> Result<(), Failure> {
        let host_keys = HostKeys::new(server, &self.pinned_host_keys, &read_known_hosts());
        let mut last_trusted = self.host_key_type.lock().unwrap_or_else(PoisonError::into_inner);
        let mut types = host_keys.types_to_ask_for();
        types.sort_by_key(|name| Some(*name) != *last_trusted);
        let mut types = types.into_iter();
        let mut unknown_key = None;
        loop {
            let wanted = types.next();
            if wanted.is_none()
                && let Some(failure) = unknown_key
            {
                return Err(failure);
            }
            // When no wanted type is left and no key has been seen, any will do: the error can then name it.
            let _choice = key_type::ask_for(&server.host, wanted)
                .inspect_err(|error| tracing::debug!("cannot choose the type of the host key: {error}"));
            let login = Login::new(&self.credentials, self.web_url.as_ref(), Some(&host_keys));
            let began = Instant::now();
            let outcome = work(&login).map_err(|error| failure_of(&login, error));
            if login.has_trusted_host_key() {
                *last_trusted = wanted;
                return outcome;
            }
            match outcome {
                Err(failure @ Failure::Refused(Refusal::UnknownHostKey(_))) => {
                    unknown_key.get_or_insert(failure);
                }
                // The handshake failed, as it does when the server has no key of this type.
                Err(Failure::Git(error))
                    if error.class() == ErrorClass::Ssh && wanted.is_some() && began.elapsed() < self.timeout => {}
                outcome => return outcome,
            }
        }
    }
}

/// `url` is the one that libgit2 will use, which an `insteadOf` in Git's configuration may have changed.
fn ssh_server(url: &[u8]) -> Option<SshServer> {
    SshServer::of(&String::from_utf8_lossy(url))
}

/// A file that is missing lists no key.
fn read_known_hosts() -> String {
    let bytes = std::env::home_dir().and_then(|home| std::fs::read(home.join(".ssh/known_hosts")).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

fn failure_of(login: &Login, error: git2::Error) -> Failure {
    login.refusal().map_or(Failure::Git(error), Failure::Refused)
}

fn proxy_options(route: &Route) -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    if let Route::Through(proxy) = route {
        options.url(&proxy.url_with_credentials());
    }
    options
}

/// Behind a proxy, libgit2 would ask for the next tunnel inside the first one, and so show the server the proxy's password.
fn redirects(route: &Route) -> RemoteRedirect {
    if matches!(route, Route::Through(_)) { RemoteRedirect::None } else { RemoteRedirect::Initial }
}

fn check_fence() -> Result<(), git2::Error> {
    fence::check().map_err(|closed| git2::Error::from_str(&closed.to_string()))
}
