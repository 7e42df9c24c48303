//! Why a fetch or a push failed, and what to do about it.

use super::{Failure, Remote};
use crate::git::login::Refusal;
use crate::git::{Error, is_someone_elses};
use git2::{ErrorClass, ErrorCode};
use std::path::Path;

impl Remote {
    pub(super) fn explain(&self, doing: &str, failure: Failure) -> Error {
        let why = match failure {
            Failure::Git(error) if error.code() == ErrorCode::NotFastForward => return Error::Overtaken,
            Failure::Git(error) => self.describe_error(&error),
            Failure::Refused(refusal) => self.describe_refusal(&refusal),
        };
        Error::Remote(format!("cannot {doing} {}{}: {why}", self.url, self.route()))
    }

    fn describe_refusal(&self, refusal: &Refusal) -> String {
        match refusal {
            Refusal::UnknownHostKey(key) if self.pinned_host_keys.is_empty() => {
                format!("its host key ({key}) is not in ~/.ssh/known_hosts; add it there, or set `source.ssh.hostKeys`")
            }
            Refusal::UnknownHostKey(key) => format!("its host key ({key}) is not among `source.ssh.hostKeys`"),
            Refusal::RevokedHostKey(key) => {
                format!("its host key ({key}) is marked `@revoked`; give the server a new key, and list that one")
            }
            Refusal::Redirected(server) => format!(
                "it redirects to {server}, and credentials go only to the configured server; \
                 if the repository has moved there, change `source.url`"
            ),
            Refusal::NoSshKeyAccepted => "the server accepted no SSH key; check `source.ssh.keyFile`".into(),
            Refusal::NoPasswordAccepted if self.had_query && self.credentials.password.is_none() => {
                "the server wants a login, and Git does not send what follows `?` in a URL; \
                 give the token as `source.password`"
                    .into()
            }
            Refusal::NoPassword(why) => why.clone(),
            Refusal::NoPasswordAccepted => {
                "the server accepted no credentials; check `source.username` and `source.password`".into()
            }
        }
    }

    /// libgit2 has no codes for a format that it cannot read or a redirect that it refuses, so only its words tell.
    fn describe_error(&self, error: &git2::Error) -> String {
        let said = error.message();
        if self.url.starts_with('/') && !Path::new(&self.url).exists() {
            "there is no such folder; check `source.url`".into()
        } else if said.contains("object format 'sha256'") {
            "the repository names its objects by SHA-256, and trueup reads only SHA-1; \
             keep the manifests in one that `git init --object-format=sha1` made"
                .into()
        } else if said.contains("extensions.refstorage") {
            "the repository keeps its refs in the reftable format, which trueup cannot read from a folder; \
             reach it over SSH or HTTPS, or run `git refs migrate --ref-format=files` in it"
                .into()
        } else if said.starts_with("cannot redirect from") {
            format!("{said}; if the repository has moved there, change `source.url`")
        } else if is_someone_elses(error) {
            format!("{said}; run trueup as its owner, or list it under `safe.directory` in Git's configuration")
        } else if error.code() == ErrorCode::Certificate || error.class() == ErrorClass::Ssl {
            format!("{said}; if a private authority signed it, set `source.caFile`")
        } else {
            said.to_owned()
        }
    }
}
