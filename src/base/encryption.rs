//! Secrets that are kept in Git, in the format of the `age` program.

use crate::base::document::{Problem, Scalar, scalar};
use crate::base::secret::Secret;
use age::armor::{ArmoredWriter, Format};
use age::{DecryptError, Decryptor, Encryptor, IdentityFile};
use base64::Engine;
use std::fmt;
use std::io::{self, Read, Write};

const BEGIN: &str = "-----BEGIN AGE ENCRYPTED FILE-----";
const END: &str = "-----END AGE ENCRYPTED FILE-----";

/// An armoured file, however YAML has folded or indented it.
#[derive(Clone)]
pub struct Ciphertext(String);

impl Ciphertext {
    pub fn new(secret: &Secret, recipients: &[Recipient]) -> Result<Self, Problem> {
        let keys: Vec<_> = recipients.iter().filter_map(|recipient| public_key(&recipient.0)).collect();
        let encryptor = Encryptor::with_recipients(keys.iter().map(|key| &**key)).map_err(|_| {
            Problem::new("a secret cannot be encrypted to both classic and post-quantum keys")
                .hint("use only classic or only post-quantum keys")
        })?;
        let armoured = || -> io::Result<Vec<u8>> {
            let mut writer = encryptor.wrap_output(ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?)?;
            writer.write_all(secret.expose().as_bytes())?;
            writer.finish()?.finish()
        };
        let bytes = armoured().map_err(|error| Problem::new(format!("cannot encrypt: {error}")))?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// No fault quotes the text, which may be a password that was not encrypted after all.
    fn open(&self) -> Result<Decryptor<io::Cursor<Vec<u8>>>, Problem> {
        let body = self.0.trim().strip_prefix(BEGIN).ok_or_else(|| {
            Problem::new("this is not an armoured age file").hint("make one with `trueup encrypt` or `age --armor`")
        })?;
        let letters: String = body.strip_suffix(END).ok_or_else(damaged)?.split_whitespace().collect();
        let bytes = base64::engine::general_purpose::STANDARD.decode(letters).map_err(|_| damaged())?;
        let decryptor = Decryptor::new_buffered(io::Cursor::new(bytes)).map_err(|_| damaged())?;
        if decryptor.is_scrypt() {
            return Err(Problem::new("this is encrypted with a passphrase").hint("encrypt it to a public key instead"));
        }
        Ok(decryptor)
    }

    /// Final newlines are dropped, as from a credential's file.
    pub fn decrypt(&self, keys: &Keys) -> Result<Secret, Problem> {
        let identities = keys.identities.iter().map(|identity| &**identity as &dyn age::Identity);
        let mut reader = self.open()?.decrypt(identities).map_err(|error| match error {
            DecryptError::NoMatchingKeys => Problem::new("this secret is not encrypted to any key of this host").hint(
                format!("list {} under `recipients` in trueup.yaml, and encrypt it again", keys.public.join(" or ")),
            ),
            _ => damaged(),
        })?;
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map_err(|_| damaged())?;
        let text = crate::base::document::decode_text(bytes)
            .map_err(|_| Problem::new("this secret is not text").hint("encode it with base64 before encrypting it"))?;
        if text.trim().is_empty() {
            return Err(
                Problem::new("this secret is empty or holds only blanks").hint("encrypt the value that you meant")
            );
        }
        Ok(Secret::new(text.trim_end_matches(['\r', '\n'])))
    }
}

fn damaged() -> Problem {
    Problem::new("this encrypted value is damaged or cut short").hint("paste all of it again, or encrypt it anew")
}

impl Scalar for Ciphertext {
    const FORMAT: &'static str = "armoured-age-file";

    fn parse(text: &str) -> Result<Self, Problem> {
        let ciphertext = Self(text.to_owned());
        ciphertext.open().map(|_| ciphertext)
    }
}

impl fmt::Display for Ciphertext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A public key, as `age-keygen` prints it.
#[derive(Clone, PartialEq)]
pub struct Recipient(String);

#[expect(deprecated, reason = "make a classic key, as `age-keygen` does by default")]
fn public_key(text: &str) -> Option<Box<dyn age::Recipient>> {
    match text.parse::<age::x25519::Recipient>() {
        Ok(classic) => Some(Box::new(classic)),
        Err(_) => Some(Box::new(text.parse::<age::pq::Recipient>().ok()?)),
    }
}

impl Scalar for Recipient {
    const FORMAT: &'static str = "age-recipient";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let problem = match public_key(text) {
            Some(_) => return Ok(Self(text.to_ascii_lowercase())),
            None if text.starts_with("AGE-SECRET-KEY") => "this is a private key; if it was committed, replace it",
            None if text.starts_with("ssh-") => "SSH keys cannot be recipients",
            None => "this is not an age public key",
        };
        Err(Problem::new(problem).hint("use the `age1...` that `age-keygen -y KEY_FILE` prints"))
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

scalar!(Ciphertext, Recipient);

/// A host's private keys.
pub struct Keys {
    identities: Vec<Box<dyn age::Identity + Send + Sync>>,
    pub public: Vec<String>,
}

impl Keys {
    /// From the texts of files that `age-keygen` wrote.
    pub fn parse(files: &[Secret]) -> Result<Self, Problem> {
        let lines = files.iter().flat_map(|file| file.expose().lines()).map(str::trim);
        let text = Secret::new(lines.collect::<Vec<_>>().join("\n"));
        let keys = || {
            let file = IdentityFile::from_buffer(text.expose().as_bytes()).ok()?;
            let mut public = Vec::new();
            file.write_recipients_file(&mut public).ok()?;
            let public = String::from_utf8_lossy(&public).lines().map(String::from).collect();
            Some(Self { identities: file.into_identities().ok()?, public })
        };
        keys().ok_or_else(|| {
            Problem::new("this is not a private age key")
                .hint("name a file that `age-keygen -o` wrote, as {file: PATH}")
        })
    }
}
