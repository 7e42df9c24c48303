//! Finds files that only stand in for their text: pointers to it, encrypted copies of it, and unfinished merges.
//!
//! Read as they are, they would declare nothing or be handed to a guest, and both would look like a deliberate change.

use crate::base::document::{Problem, decode_text};
use regex::Regex;
use std::sync::LazyLock;

const COMMIT_THE_TEXT: &str = "trueup reads only what is in Git itself, so commit the file's own text";
const COMMIT_IN_THE_CLEAR: &str = "commit the file in the clear, with each secret in it as `trueup encrypt` prints it";

/// How such a file begins, what it is, and what to do.
const BEGINNINGS: [(&[u8], &str, &str); 8] = [
    (b"version https://git-lfs.github.com/spec/", "is a Git LFS pointer", COMMIT_THE_TEXT),
    (b"/annex/objects/", "is a git-annex pointer", COMMIT_THE_TEXT),
    (b"\0GITCRYPT", "is encrypted with git-crypt", COMMIT_IN_THE_CLEAR),
    // `Salted__` in base64.
    (b"U2FsdGVkX1", "is encrypted with transcrypt or OpenSSL", COMMIT_IN_THE_CLEAR),
    (b"# STRONGBOX ENCRYPTED RESOURCE", "is encrypted with Strongbox", COMMIT_IN_THE_CLEAR),
    (b"age-encryption.org/", "is encrypted with age", COMMIT_IN_THE_CLEAR),
    (b"-----BEGIN AGE ENCRYPTED FILE-----", "is encrypted with age", COMMIT_IN_THE_CLEAR),
    (b"-----BEGIN PGP MESSAGE-----", "is encrypted with OpenPGP", COMMIT_IN_THE_CLEAR),
];

/// The text of a file, unless nothing of it can be seen. A fault's message continues the path.
pub fn visible_text(bytes: Vec<u8>) -> Result<String, Problem> {
    // Some of them are binary, and others may have been saved as UTF-16, so both forms are looked at.
    check_beginning(&bytes)?;
    let text = decode_text(bytes)?;
    // A YAML formatter may have put a document marker in front.
    let start = text.trim_start();
    let start = start.strip_prefix("---").filter(|rest| !rest.starts_with('-')).unwrap_or(start);
    check_beginning(start.trim_start().as_bytes())?;
    Ok(text)
}

fn check_beginning(bytes: &[u8]) -> Result<(), Problem> {
    match BEGINNINGS.iter().find(|(beginning, ..)| bytes.starts_with(beginning)) {
        Some((_, what, hint)) => Err(Problem::new(*what).hint(*hint)),
        None => Ok(()),
    }
}

/// The text of a file that a manifest names. A fault's message continues the path.
pub fn named_text(bytes: Vec<u8>) -> Result<String, Problem> {
    let text = visible_text(bytes)?;
    if text.starts_with("$ANSIBLE_VAULT;") {
        return Err(Problem::new("is encrypted with Ansible Vault").hint(COMMIT_IN_THE_CLEAR));
    }
    if is_sops_file(&text) {
        return Err(encrypted_with_sops());
    }
    if has_conflict_markers(&text) {
        return Err(unfinished_merge());
    }
    Ok(text)
}

pub fn encrypted_with_sops() -> Problem {
    Problem::new("is encrypted with SOPS").hint(COMMIT_IN_THE_CLEAR)
}

pub fn unfinished_merge() -> Problem {
    Problem::new("holds Git conflict markers").hint("finish the merge")
}

/// SOPS adds its own section at the top level, in YAML, JSON, dotenv or INI. One that is indented further belongs to
/// a file that the text only carries.
fn is_sops_file(text: &str) -> bool {
    static SECTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)^(sops:|(\t| {2}| {4})"sops": ?\{|sops_mac=|\[sops\])"#).expect("a fixed pattern")
    });
    text.contains("ENC[AES256_GCM,") && SECTION.is_match(text)
}

pub fn has_conflict_markers(text: &str) -> bool {
    static CONFLICT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?mR)^<{7,}( .*)?$(?s:.*?)^={7,}$(?s:.*?)^>{7,}( .*)?$").expect("a fixed pattern")
    });
    text.contains("<<<<<<<") && CONFLICT.is_match(text)
}
