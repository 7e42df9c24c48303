//! One connection's two questions: whether the server is the right one, and which credentials it gets.

use super::address::is_http;
use super::confinement::Confinement;
use super::host_keys::{HostKey, HostKeys, Verdict};
use super::password::Password;
use crate::base::secret::Secret;
use git2::cert::Cert;
use git2::{CertificateCheckStatus, Cred, CredentialType, RemoteCallbacks};
use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use url::Url;

pub struct Credentials {
    pub username: Option<String>,
    pub password: Option<Password>,
    pub key_file: Option<PathBuf>,
    pub passphrase: Option<Secret>,
}

enum SshKey {
    Agent,
    File(PathBuf),
}

impl Credentials {
    fn ssh_keys(&self) -> Vec<SshKey> {
        if let Some(path) = &self.key_file {
            return vec![SshKey::File(path.clone())];
        }
        let agent = std::env::var_os("SSH_AUTH_SOCK").map(|_| SshKey::Agent);
        let usual = ["id_ed25519", "id_ecdsa", "id_rsa"]
            .iter()
            .filter_map(|name| Some(std::env::home_dir()?.join(".ssh").join(name)));
        agent.into_iter().chain(usual.filter(|path| path.is_file()).map(SshKey::File)).collect()
    }
}

/// Why a callback ended the connection. It is kept here because libgit2 may replace a callback's error with its own.
#[derive(Clone)]
pub enum Refusal {
    UnknownHostKey(HostKey),
    RevokedHostKey(HostKey),
    /// To this other server, which would have got the credentials.
    Redirected(String),
    NoSshKeyAccepted,
    NoPasswordAccepted,
    /// Why it could not be read.
    NoPassword(String),
}

pub struct Login<'a> {
    credentials: &'a Credentials,
    /// The configured URL, if it is one of HTTP or HTTPS.
    web_url: Option<&'a Url>,
    /// If the server speaks SSH.
    host_keys: Option<&'a HostKeys>,
    has_trusted_host_key: Cell<bool>,
    confinement: OnceCell<Confinement>,
    refusal: RefCell<Option<Refusal>>,
}

impl<'a> Login<'a> {
    pub fn new(credentials: &'a Credentials, web_url: Option<&'a Url>, host_keys: Option<&'a HostKeys>) -> Self {
        Self {
            credentials,
            web_url,
            host_keys,
            has_trusted_host_key: Cell::new(false),
            confinement: OnceCell::new(),
            refusal: RefCell::default(),
        }
    }

    pub fn has_trusted_host_key(&self) -> bool {
        self.has_trusted_host_key.get()
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let redirected = self.confinement.get().and_then(Confinement::refused);
        redirected.map(Refusal::Redirected).or_else(|| self.refusal.borrow().clone())
    }

    fn refuse(&self, refusal: Refusal) -> git2::Error {
        self.refusal.replace(Some(refusal));
        git2::Error::from_str("refused")
    }

    /// libgit2 asks for credentials until it is refused them, so each is offered once.
    pub fn callbacks(&self) -> RemoteCallbacks<'_> {
        let mut keys = self.credentials.ssh_keys().into_iter();
        let mut password = self.credentials.password.as_ref();
        let mut callbacks = RemoteCallbacks::new();
        callbacks.credentials(move |asker, user_in_url, allowed| {
            let user = user_in_url.or(self.credentials.username.as_deref()).unwrap_or("git");
            if allowed.contains(CredentialType::USERNAME) {
                return Cred::username(user);
            }
            let takes_keys = allowed.contains(CredentialType::SSH_KEY);
            if takes_keys && let Some(key) = keys.next() {
                let passphrase = self.credentials.passphrase.as_ref().map(Secret::expose);
                return match key {
                    SshKey::File(path) => Cred::ssh_key(user, None, &path, passphrase),
                    SshKey::Agent => Cred::ssh_key_from_agent(user),
                };
            }
            if allowed.contains(CredentialType::USER_PASS_PLAINTEXT) {
                self.check_asker(asker)?;
                if let Some(password) = password.take() {
                    let password =
                        password.read().map_err(|problem| self.refuse(Refusal::NoPassword(problem.to_string())))?;
                    return Cred::userpass_plaintext(user, password.expose());
                }
                if let Some(sent) = &self.credentials.password {
                    sent.was_refused();
                }
            }
            Err(self.refuse(if takes_keys { Refusal::NoSshKeyAccepted } else { Refusal::NoPasswordAccepted }))
        });
        callbacks.certificate_check(|certificate, _| self.check_host_key(certificate));
        callbacks
    }

    /// The password is for the configured scheme, host and port alone.
    fn check_asker(&self, asker: &str) -> Result<(), git2::Error> {
        let asker = Url::parse(asker).ok().filter(is_http);
        match (self.web_url, asker) {
            (Some(configured), Some(asker)) if configured.origin() == asker.origin() => {
                if self.confinement.get().is_none() {
                    let confinement = Confinement::to(configured)?;
                    self.confinement.get_or_init(|| confinement);
                }
                Ok(())
            }
            // SSH has no redirects.
            (None, None) if self.has_trusted_host_key() => Ok(()),
            (_, Some(asker)) => Err(self.refuse(Refusal::Redirected(asker.origin().ascii_serialization()))),
            (_, None) => Err(self.refuse(Refusal::Redirected("another address".into()))),
        }
    }

    /// `CertificateOk` skips every other check, so a TLS certificate never gets it.
    fn check_host_key(&self, certificate: &Cert) -> Result<CertificateCheckStatus, git2::Error> {
        let Some(shown) = certificate.as_hostkey() else { return Ok(CertificateCheckStatus::CertificatePassthrough) };
        let key = HostKey(shown.hostkey().unwrap_or_default().to_vec());
        match self.host_keys.map_or(Verdict::Unknown, |known| known.judge(&key)) {
            Verdict::Trusted => {
                self.has_trusted_host_key.set(true);
                Ok(CertificateCheckStatus::CertificateOk)
            }
            Verdict::Revoked => Err(self.refuse(Refusal::RevokedHostKey(key))),
            Verdict::Unknown => Err(self.refuse(Refusal::UnknownHostKey(key))),
        }
    }
}
