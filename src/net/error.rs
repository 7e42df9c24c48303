//! Failures, classed by what to do about them.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Nothing happened, and it may work shortly.
    #[error("{0}")]
    Transient(String),
    /// The object is no longer as it was seen. Look again and plan afresh.
    #[error("{0}")]
    Conflict(String),
    /// The server will not do this.
    #[error("{0}")]
    Rejected(String),
    /// The server's certificate is not trusted, so nothing was sent.
    #[error("{0}")]
    Untrusted(String),
    /// It may or may not have happened. Look again; never just send it again.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// It is still going on after the time allowed.
    #[error("{0}")]
    Overdue(String),
}

impl From<crate::net::fence::Closed> for Error {
    fn from(closed: crate::net::fence::Closed) -> Self {
        Self::OutcomeUnknown(closed.to_string())
    }
}

impl Error {
    /// Whether a fresh look and a fresh plan are worth it within the same pass.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Transient(_) | Self::Conflict(_) | Self::OutcomeUnknown(_))
    }
}
