//! What can go wrong with a call, sorted by what the caller may conclude from it.

use super::xdr::Decode;

#[derive(Debug, Clone, thiserror::Error)]
pub enum RpcError {
    /// No connection was made, so nothing was sent.
    #[error("cannot connect to {uri}: {reason}")]
    Unreachable { uri: String, reason: String },
    /// The daemon answered with an error.
    #[error("{message}")]
    Refused { code: Code, message: String },
    /// The call may have been carried out.
    #[error("no answer from libvirt: {0}")]
    Lost(String),
    #[error("the other end does not speak libvirt's protocol: {0}")]
    Malformed(&'static str),
}

/// The error numbers that callers tell apart. libvirt never renumbers them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// No such domain, network, pool, volume or secret.
    NotFound,
    /// The object is in the wrong state for the call, such as a domain that is not running.
    WrongState,
    /// Another job holds the object, or the guest did not answer in time.
    Busy,
    /// libvirt's access rules forbid the call.
    Denied,
    Other,
}

impl RpcError {
    pub(super) fn from_reply(mut body: &[u8]) -> Self {
        let (number, _origin, message) = match <(i32, i32, Option<String>)>::decode(&mut body) {
            Ok(fields) => fields,
            Err(malformed) => return malformed,
        };
        let code = match number {
            42 | 43 | 49 | 50 | 66 => Code::NotFound,
            55 => Code::WrongState,
            68 | 86 | 87 => Code::Busy,
            88 => Code::Denied,
            _ => Code::Other,
        };
        Self::Refused { code, message: message.unwrap_or_else(|| format!("libvirt error {number}")) }
    }

    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }
}

pub trait Tolerate<T> {
    /// Turns one expected refusal into `None`.
    fn tolerate(self, code: Code) -> Result<Option<T>, RpcError>;

    /// For a call that the daemon may decline: the inner error is its reason.
    fn attempt(self) -> Result<Result<T, String>, RpcError>;
}

impl<T> Tolerate<T> for Result<T, RpcError> {
    fn tolerate(self, code: Code) -> Result<Option<T>, RpcError> {
        match self {
            Err(error) if error.code() == Some(code) => Ok(None),
            other => other.map(Some),
        }
    }

    fn attempt(self) -> Result<Result<T, String>, RpcError> {
        match self {
            Err(RpcError::Refused { message, .. }) => Ok(Err(message)),
            other => other.map(Ok),
        }
    }
}
