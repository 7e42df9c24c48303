//! Talking to the Git server: credentials, host keys, and refusals that libgit2 reports as success.

use super::{Error, is_local_damage, is_someone_elses, preflight, process};
use crate::config::GitConfig;
use crate::document::Problem;
use crate::fence;
use crate::provider::proxy::Proxy;
use crate::secret::Secret;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use git2::cert::Cert;
use git2::{
    AutotagOption, CertificateCheckStatus, Cred, CredentialType, ErrorClass, ErrorCode, FetchOptions, FetchPrune,
    ProxyOptions, PushOptions, RemoteCallbacks, Repository,
};
use percent_encoding::percent_decode_str;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use url::Url;

pub struct Remote {
    /// Without credentials, so it can be shown.
    url: String,
    username: Option<String>,
    password: Option<Secret>,
    key_file: Option<PathBuf>,
    passphrase: Option<Secret>,
    host_keys: Vec<String>,
    ca_file: Option<PathBuf>,
    timeout: std::time::Duration,
    /// Kept here because libgit2 replaces the message of a failed host key check with its own.
    refused_host_key: Mutex<Option<String>>,
}

impl Remote {
    pub fn new(config: &GitConfig, folder: &Path) -> Result<Self, Problem> {
        let read =
            |key: &str, credential: &crate::config::Credential| credential.read_as(&format!("source.{key}"), folder);
        let mut remote = Self {
            url: read("url", &config.url)?.expose().trim().to_owned(),
            username: config.username.clone(),
            password: config.password.as_ref().map(|password| read("password", password)).transpose()?,
            key_file: config.ssh.key_file.as_ref().map(|path| folder.join(path)),
            passphrase: config
                .ssh
                .passphrase
                .as_ref()
                .map(|passphrase| read("ssh.passphrase", passphrase))
                .transpose()?,
            host_keys: config.ssh.host_keys.0.clone(),
            ca_file: config.ca_file.as_ref().map(|path| folder.join(path)),
            timeout: process::timeout(Some(config)),
            refused_host_key: Mutex::default(),
        };
        if let Some(path) = remote.key_file.as_ref().filter(|path| !path.is_file()) {
            return Err(Problem::new(format!("the key file {} does not exist", path.display()))
                .hint("check `source.ssh.keyFile`"));
        }
        if remote.url.contains("://") {
            remote.take_credentials_from_url()?;
        } else if !remote.url.split('/').next().is_some_and(|start| start.contains(':')) {
            remote.url = folder.join(&remote.url).display().to_string();
        }
        Ok(remote)
    }

    fn take_credentials_from_url(&mut self) -> Result<(), Problem> {
        let invalid = |_| {
            Problem::new("`source.url` is not a URL")
                .hint("percent-encode any password in it, or give that as `source.password`")
        };
        let mut url = Url::parse(&self.url).map_err(invalid)?;
        let plain = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        self.password = self.password.take().or_else(|| url.password().map(|password| Secret::new(plain(password))));
        let _ = url.set_password(None);
        // Over HTTP the user name is often the token.
        if url.scheme().starts_with("http") && !url.username().is_empty() {
            self.username = Some(plain(url.username()));
            self.password.get_or_insert_with(|| Secret::new(""));
            let _ = url.set_username("");
        }
        self.url = url.into();
        Ok(())
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(super) fn fetch(&self, repository: &Repository, refspecs: &[String]) -> Result<(), Error> {
        let mut options = FetchOptions::new();
        options.remote_callbacks(self.callbacks()).proxy_options(self.proxy_options("fetch from")?);
        // Without pruning, a deleted branch would seem to stand still.
        options.prune(FetchPrune::On).download_tags(AutotagOption::None).update_fetchhead(false);
        let fetched = repository
            .remote_anonymous(&self.url)
            .and_then(|mut remote| remote.fetch(refspecs, Some(&mut options), None));
        fetched.map_err(|error| {
            if is_local_damage(&error, repository) { Error::Cache(error) } else { self.explain("fetch from", &error) }
        })
    }

    pub(super) fn push(&self, repository: &Repository, reference: &str, branch: &str) -> Result<(), Error> {
        let target = format!("refs/heads/{branch}");
        if let Some(checkout) = self.local_checkout() {
            return pull_into(&checkout, repository, reference, &target)
                .map_err(|error| self.explain("push to", &error));
        }
        let (refusal, remarks) = (RefCell::new(None), RefCell::new(Vec::new()));
        let mut callbacks = self.callbacks();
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
        options.remote_callbacks(callbacks).proxy_options(self.proxy_options("push to")?);
        let pushed = repository
            .remote_anonymous(&self.url)
            .and_then(|mut remote| remote.push(&[format!("{reference}:{target}")], Some(&mut options)));
        match (pushed, refusal.take()) {
            (Err(error), _) => Err(self.explain("push to", &error)),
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
        if self.local_checkout().is_some() {
            return Ok(());
        }
        let proxy = self.proxy_options("push to")?;
        let connected = git2::Remote::create_detached(self.url.as_str()).and_then(|mut remote| {
            remote.connect_auth(git2::Direction::Push, Some(self.callbacks()), Some(proxy)).map(drop)
        });
        connected.map_err(|error| self.explain("push to", &error))
    }

    /// libgit2 cannot push to a local repository that has a work tree.
    fn local_checkout(&self) -> Option<Repository> {
        let path = Url::parse(&self.url)
            .ok()
            .map_or(Some(PathBuf::from(&self.url)), |url| url.to_file_path().ok().filter(|_| url.scheme() == "file"))?;
        Repository::open(path).ok().filter(|repository| !repository.is_bare())
    }

    fn proxy(&self) -> Option<Proxy> {
        Proxy::for_url(&Url::parse(&self.url).ok()?)
    }

    fn proxy_options(&self, doing: &str) -> Result<ProxyOptions<'static>, Error> {
        let mut options = ProxyOptions::new();
        if let Some(proxy) = self.proxy() {
            preflight::check_certificate(&self.url, self.ca_file.as_deref(), self.timeout).map_err(|why| {
                Error::Remote(format!("cannot {doing} {}{}: {why}", self.url, Proxy::mention(Some(&proxy))))
            })?;
            options.url(&proxy.url_with_credentials);
        }
        Ok(options)
    }

    fn explain(&self, doing: &str, error: &git2::Error) -> Error {
        if let Some(key) = self.refused_host_key.lock().unwrap_or_else(PoisonError::into_inner).take() {
            return Error::Remote(format!("the host key of {} ({key}) is not among `source.ssh.hostKeys`", self.url));
        }
        if self.url.starts_with('/') && !Path::new(&self.url).exists() {
            return Error::Remote(format!("cannot {doing} {}: there is no such folder; check `source.url`", self.url));
        }
        let hint = match (error.code(), error.class()) {
            (ErrorCode::NotFastForward, _) => return Error::Overtaken,
            _ if is_someone_elses(error) => {
                "; run trueup as its owner, or list it under `safe.directory` in Git's configuration"
            }
            (ErrorCode::Certificate, ErrorClass::Ssh) => {
                "; add the server to ~/.ssh/known_hosts, or set `source.ssh.hostKeys`"
            }
            (ErrorCode::Certificate, _) | (_, ErrorClass::Ssl) => {
                "; if a private authority signed it, set `source.caFile`"
            }
            _ => "",
        };
        let route = Proxy::mention(self.proxy().as_ref());
        Error::Remote(format!("cannot {doing} {}{route}: {}{hint}", self.url, error.message()))
    }

    /// libgit2 asks for credentials until it is refused them, so each is offered once.
    fn callbacks(&self) -> RemoteCallbacks<'_> {
        let usual = ["id_ed25519", "id_ecdsa", "id_rsa"]
            .iter()
            .filter_map(|name| Some(std::env::home_dir()?.join(".ssh").join(name)));
        let agent = std::env::var_os("SSH_AUTH_SOCK").map(|_| None);
        let keys: Vec<Option<PathBuf>> = match &self.key_file {
            Some(path) => vec![Some(path.clone())],
            None => agent.into_iter().chain(usual.filter(|path| path.is_file()).map(Some)).collect(),
        };
        let (mut keys, mut password) = (keys.into_iter(), self.password.as_ref());
        let mut callbacks = RemoteCallbacks::new();
        callbacks.credentials(move |_, user_in_url, allowed| {
            let user = user_in_url.or(self.username.as_deref()).unwrap_or("git");
            if allowed.contains(CredentialType::USERNAME) {
                return Cred::username(user);
            }
            let is_ssh = allowed.contains(CredentialType::SSH_KEY);
            match (is_ssh.then(|| keys.next()).flatten(), allowed.contains(CredentialType::USER_PASS_PLAINTEXT)) {
                (Some(Some(path)), _) => Cred::ssh_key(user, None, &path, self.passphrase.as_ref().map(Secret::expose)),
                (Some(None), _) => Cred::ssh_key_from_agent(user),
                (None, true) if let Some(password) = password.take() => {
                    Cred::userpass_plaintext(user, password.expose())
                }
                _ if is_ssh => Err(git2::Error::from_str("the server accepted no SSH key; check `source.ssh.keyFile`")),
                _ => Err(git2::Error::from_str(
                    "the server accepted no credentials; check `source.username` and `source.password`",
                )),
            }
        });
        callbacks.certificate_check(|certificate, _| self.check_host_key(certificate));
        callbacks
    }

    /// `CertificateOk` skips every other check, so only a pinned key earns it.
    fn check_host_key(&self, certificate: &Cert) -> Result<CertificateCheckStatus, git2::Error> {
        let Some(key) = certificate.as_hostkey().filter(|_| !self.host_keys.is_empty()) else {
            return Ok(CertificateCheckStatus::CertificatePassthrough);
        };
        let fingerprint = key.hash_sha256().map(|hash| format!("SHA256:{}", STANDARD_NO_PAD.encode(hash)));
        let spellings: Vec<String> =
            key.hostkey().map(|bytes| STANDARD.encode(bytes)).into_iter().chain(fingerprint.clone()).collect();
        if self
            .host_keys
            .iter()
            .flat_map(|pinned| pinned.split_whitespace())
            .any(|word| spellings.iter().any(|spelling| spelling == word))
        {
            return Ok(CertificateCheckStatus::CertificateOk);
        }
        let shown =
            format!("{} {}", key.hostkey_type().map_or("", |kind| kind.name()), fingerprint.unwrap_or_default());
        *self.refused_host_key.lock().unwrap_or_else(PoisonError::into_inner) = Some(shown);
        Err(git2::Error::from_str("unknown host key"))
    }
}

fn check_fence() -> Result<(), git2::Error> {
    fence::check().map_err(|closed| git2::Error::from_str(&closed.to_string()))
}

fn pull_into(checkout: &Repository, cache: &Repository, reference: &str, target: &str) -> Result<(), git2::Error> {
    if checkout.head().is_ok_and(|head| head.name_bytes() == target.as_bytes()) {
        return Err(git2::Error::from_str("the status branch is checked out there"));
    }
    let mut options = FetchOptions::new();
    options.download_tags(AutotagOption::None).update_fetchhead(false);
    check_fence()?;
    checkout.remote_anonymous(&cache.path().to_string_lossy())?.fetch(
        &[format!("{reference}:{target}")],
        Some(&mut options),
        None,
    )?;
    if checkout.refname_to_id(target)? == cache.refname_to_id(reference)? {
        Ok(())
    } else {
        Err(git2::Error::new(ErrorCode::NotFastForward, ErrorClass::Reference, "the branch has moved"))
    }
}
