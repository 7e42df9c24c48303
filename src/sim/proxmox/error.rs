//! The ways in which Proxmox refuses a request or fails a task.

use std::collections::BTreeMap;

pub type Outcome<T = ()> = Result<T, ApiError>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// Raised outside any handler, so the reply has no JSON body.
    #[error("{1}")]
    Bare(u16, String),
    #[error("Parameter verification failed.")]
    Parameters(BTreeMap<String, String>),
    #[error("Permission check failed ({0})")]
    Forbidden(String),
    #[error("{1}")]
    Status(u16, String),
    #[error("{0}")]
    Failed(String),
}

impl ApiError {
    pub fn parameter(key: &str, problem: impl Into<String>) -> Self {
        Self::Parameters(BTreeMap::from([(key.to_owned(), problem.into())]))
    }

    pub fn status(&self) -> u16 {
        match self {
            Self::Bare(status, _) | Self::Status(status, _) => *status,
            Self::Parameters(_) => 400,
            Self::Forbidden(_) => 403,
            Self::Failed(_) => 500,
        }
    }

    pub fn errors(&self) -> Option<&BTreeMap<String, String>> {
        match self {
            Self::Parameters(errors) => Some(errors),
            _ => None,
        }
    }

    /// Where several checks could have passed, Proxmox names none of them.
    pub fn forbidden_without_reason() -> Self {
        Self::Status(403, "Permission check failed".to_owned())
    }

    /// An error that Proxmox catches and raises again as text, so that its status and details are in the message.
    pub fn flattened(self) -> Self {
        if matches!(self, Self::Failed(_)) {
            return self;
        }
        let details = self.errors().into_iter().flatten();
        let details: String = details.map(|(key, problem)| format!("\n{key}: {problem}")).collect();
        Self::Failed(format!("{} {self}{details}", self.status()))
    }

    pub fn prefixed(self, prefix: &str) -> Self {
        Self::Failed(format!("{prefix}{self}"))
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// A plain failure, which Proxmox answers with status 500.
macro_rules! failure {
    ($($message:tt)+) => {
        $crate::sim::proxmox::error::ApiError::Failed(format!($($message)+))
    };
}

/// Returns a plain failure unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::sim::proxmox::error::failure!($($message)+));
        }
    };
}

/// Returns status 400 for one parameter unless the condition holds.
macro_rules! ensure_parameter {
    ($condition:expr, $key:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::sim::proxmox::error::ApiError::parameter($key, format!($($message)+)));
        }
    };
}

pub(super) use {ensure, ensure_parameter, failure};
