//! Text that must not be shown.

use crate::base::mark::Fingerprint;
use allocator_api2::alloc::System;
use argon2::{Algorithm, Argon2, Block, Params, Version};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

/// Has no `Display` and no `Serialize`, and its `Debug` form is redacted.
#[derive(Clone, Debug)]
pub struct Secret(Arc<SecretString>);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(Arc::new(text.into().into()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// Compares digests, so the time that it takes says nothing about the secret.
    pub fn is(&self, text: &str) -> bool {
        Sha256::digest(self.expose()) == Sha256::digest(text)
    }

    /// Argon2id, salted by project. Marks from before there was a `secretKey` hold these; none is written any more.
    pub fn slow_fingerprint(&self, project: &str) -> Fingerprint {
        static COMPUTED: Mutex<BTreeMap<[u8; 32], Fingerprint>> = Mutex::new(BTreeMap::new());
        let salt = Sha256::digest(format!("trueup secret {project}"));
        let identity = Sha256::new().chain_update(salt).chain_update(self.expose()).finalize().into();
        *COMPUTED.lock().unwrap_or_else(PoisonError::into_inner).entry(identity).or_insert_with(|| {
            // Stored marks depend on these figures, so they do not follow the library's defaults.
            let params = Params::new(19 * 1024, 2, 1, None).expect("fixed parameters");
            // The system's allocator gives this much back at once, where the usual one would keep it.
            let mut memory = allocator_api2::vec![in System; Block::default(); params.block_count()];
            let mut hash = [0; 32];
            Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
                .hash_password_into_with_memory(self.expose().as_bytes(), &salt, &mut hash, &mut memory[..])
                .expect("inputs are limited far below what Argon2 takes");
            Fingerprint::of(hash)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_depends_on_secret_and_project_and_debug_hides_the_text() {
        let secret = Secret::new("hunter2");
        assert_eq!(secret.slow_fingerprint("a"), Secret::new("hunter2").slow_fingerprint("a"));
        assert_ne!(secret.slow_fingerprint("a"), secret.slow_fingerprint("b"));
        assert_ne!(secret.slow_fingerprint("a"), Secret::new("hunter3").slow_fingerprint("a"));
        assert!(!format!("{secret:?}").contains("hunter2"));
    }
}
