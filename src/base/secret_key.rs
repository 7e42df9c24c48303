//! The host's `secretKey`. Marks can be read by anyone who may look at a guest, so the fingerprint of a secret is made
//! with a key that is not on the server.

use crate::base::document::{Problem, Scalar, scalar};
use crate::base::mark::{Fingerprint, KeyId};
use crate::base::secret::Secret;
use base64::Engine;
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

const KEY_BYTES: usize = 32;
pub const HOW_TO_GET_ONE: &str = "give it the `secretKey` that the project's other writers have; if none has one \
    yet, `trueup secret --new-key` prints one";

pub struct SecretKey {
    id: KeyId,
    key: hmac::Key,
}

/// All the keys that the host configuration knows of.
pub struct Keyring {
    pub current: SecretKey,
    /// What was fingerprinted with one of these is compared with it, and then fingerprinted with the current key.
    pub former: Vec<SecretKey>,
    /// What was fingerprinted with one of these counts as applied.
    pub lost: Vec<KeyId>,
}

impl SecretKey {
    /// A new key, as the host configuration takes it.
    pub fn generate() -> Result<Secret, Problem> {
        let mut bytes = [0; KEY_BYTES];
        SystemRandom::new().fill(&mut bytes).map_err(|_| Problem::new("the system gives no random numbers"))?;
        Ok(Secret::new(hex::encode(bytes)))
    }

    pub fn parse(text: &Secret) -> Result<Self, Problem> {
        let mut bytes = [0; KEY_BYTES];
        hex::decode_to_slice(text.expose().trim(), &mut bytes).map_err(|_| {
            Problem::new("this is not a key of 64 hex digits").hint("`trueup secret --new-key` prints one")
        })?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, &bytes);
        Ok(Self { id: KeyId::of(sign(&key, &["id"])), key })
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    /// The value of `{generated: NAME}`. Guests keep it, so how it is derived is a stored format.
    pub fn derive(&self, name: &str) -> Secret {
        Secret::new(base64::engine::general_purpose::STANDARD.encode(sign(&self.key, &["generated", name])))
    }

    /// The same secret has another fingerprint in every other project, resource and field.
    pub fn fingerprint(&self, project: &str, resource: &str, field: &str, secret: &Secret) -> Fingerprint {
        Fingerprint::of(sign(&self.key, &["fingerprint", project, resource, field, secret.expose()])).keyed(self.id)
    }
}

/// The first part names the purpose. Each goes in after its length, so that no two lists give the same message.
fn sign(key: &hmac::Key, parts: &[&str]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(key);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    context.sign()
}

impl Scalar for KeyId {
    const FORMAT: &'static str = "key-id";

    fn parse(text: &str) -> Result<Self, Problem> {
        // Not quoted, since it may be a key.
        Self::read(text.trim())
            .ok_or_else(|| Problem::new("this is not a key's id").hint("write it as the plan does, as in `k1a2b3c4d`"))
    }
}

scalar!(KeyId);

#[cfg(test)]
mod tests {
    use super::*;

    fn key(digit: &str) -> SecretKey {
        SecretKey::parse(&Secret::new(digit.repeat(64))).unwrap()
    }

    /// Marks hold these. The expected text was worked out with Python's `hmac` module.
    #[test]
    fn a_fingerprint_stays_what_it_is() {
        let found = key("a").fingerprint("lab", "ProxmoxVM/db", "cloudInit.password", &Secret::new("hunter2"));
        assert_eq!(found.to_string(), "6d399a67.kb6000060");
    }

    /// The destination, written in the same way as `source`.
    #[test]
    fn a_generated_secret_stays_what_it_is() {
        assert_eq!(key("a").derive("join-token").expose(), "kyRMaWBS0SJ94+Mixaxs//nVAIxI/myU/oEY3yPW0CM=");
    }

    #[test]
    fn a_key_is_exactly_32_bytes_of_hex() {
        assert_eq!(SecretKey::parse(&Secret::new(format!(" {} ", "A".repeat(64)))).unwrap().id(), key("a").id());
        for text in ["a".repeat(62), "a".repeat(66), "g".repeat(64)] {
            assert!(SecretKey::parse(&Secret::new(text)).is_err());
        }
    }
}
