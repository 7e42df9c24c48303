//! Finds private keys that people have pasted into text, so that no output repeats them.

use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

const STARS: &str = "********";

/// A key in PEM, OpenPGP, SSH2 or PuTTY form, to its last line or the end of the text; an age identity; or an OpenSSH
/// key that has lost its first line, and so begins with `openssh-key-v1` in base64.
static KEY: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"-*\s?BEGIN [A-Z0-9 ]*PRIVATE KEY(?s:.*?)(END [A-Z0-9 ]*PRIVATE KEY( BLOCK)? ?-*|\z)",
        r"PuTTY-User-Key-File-(?s:.*?)(Private-MAC: \w*|\z)",
        r"AGE-SECRET-KEY-[A-Z0-9-]*",
        r"b3BlbnNzaC1rZXktdjE([A-Z0-9+/=\s]|\\n)*",
    ];
    // Some messages quote a value in lower case.
    Regex::new(&format!("(?i-u:{})", forms.join("|")).replace("(?s:.", "(?su:.")).expect("a fixed pattern")
});

pub fn is_in(text: &str) -> bool {
    KEY.is_match(text)
}

pub fn starred_out(text: &str) -> Cow<'_, str> {
    KEY.replace_all(text, STARS)
}

/// Whether a key that begins in this text has not ended before the text does.
pub fn reaches_end_of(text: &str) -> bool {
    KEY.find_iter(text).last().is_some_and(|key| key.end() == text.len())
}

/// For text that may quote a piece of a key, without the lines that say what it is. Checksums and public keys stay.
pub fn long_base64_starred_out(text: &str, shortest: usize) -> Cow<'_, str> {
    static RUN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"((?:ssh|ecdsa)-[!-~]+ )?[A-Za-z0-9+/=]{16,}").expect("a fixed pattern"));
    RUN.replace_all(text, |found: &regex::Captures| {
        let run = &found[0];
        let is_harmless = found.get(1).is_some() || run.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_harmless || run.len() < shortest { run.to_owned() } else { STARS.to_owned() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_any_form_is_starred_out_and_the_text_around_it_stays() {
        for key in [
            "-----BEGIN OPENSSH PRIVATE KEY-----\nbody\n-----END OPENSSH PRIVATE KEY-----",
            "-----begin rsa private key----- bödy -----end rsa private key-----",
            "-----BEGIN PGP PRIVATE KEY BLOCK-----\\nbody\\n-----END PGP PRIVATE KEY BLOCK-----",
            "PuTTY-User-Key-File-3: ssh-ed25519\nbody\nPrivate-MAC: 01ab",
            "AGE-SECRET-KEY-1BODY",
            "b3BlbnNzaC1rZXktdjEAAAAA\n  body==",
        ] {
            assert_eq!(starred_out(&format!("a: \"{key}\", b")), "a: \"********\", b");
        }
        assert_eq!(starred_out("a: -----BEGIN PRIVATE KEY-----\ncut sh"), "a: ********");
        assert!(!is_in("-----BEGIN PUBLIC KEY-----\nbody\n-----BEGIN CERTIFICATE-----\nthe private key is elsewhere"));
    }
}
