//! Which keys an SSH server may show. libssh2 would accept a key that is marked `@revoked`, and gives up on a whole
//! `known_hosts` for one line that it cannot read, so the file is read here.

use super::address::{SSH_PORT, SshServer};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use globset::Glob;
use ring::hmac;
use sha2::{Digest, Sha256};
use std::fmt;

/// Those that libssh2 can ask a server for, the best first.
const KEY_TYPES: [&str; 5] =
    ["ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521", "ssh-rsa"];

/// A public key in SSH's wire format, which begins with the name of its type.
#[derive(Clone, PartialEq, Eq)]
pub struct HostKey(pub Vec<u8>);

impl HostKey {
    fn decode(text: &str) -> Option<Self> {
        let key = Self(STANDARD.decode(text).ok()?);
        key.type_name()?;
        Some(key)
    }

    fn type_name(&self) -> Option<&str> {
        let (length, rest) = self.0.split_first_chunk()?;
        str::from_utf8(rest.get(..u32::from_be_bytes(*length) as usize)?).ok()
    }

    fn fingerprint(&self) -> String {
        format!("SHA256:{}", STANDARD_NO_PAD.encode(Sha256::digest(&self.0)))
    }
}

impl fmt::Display for HostKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.type_name().unwrap_or_default().escape_debug(), self.fingerprint())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Trusted,
    Revoked,
    Unknown,
}

/// What is known about one server.
#[derive(Default)]
pub struct HostKeys {
    keys: Vec<HostKey>,
    fingerprints: Vec<String>,
    revoked: Vec<HostKey>,
}

impl HostKeys {
    /// `pins` are the entries of `source.ssh.hostKeys`. If there are any, `known_hosts` can only revoke.
    pub fn new(server: &SshServer, pins: &[String], known_hosts: &str) -> Self {
        let mut found = Self::default();
        for line in known_hosts.lines() {
            let words = found.take_markers(line);
            if let [hosts, _key_type, key, ..] = words[..]
                && pins.is_empty()
                && names_server(hosts, server)
            {
                found.keys.extend(HostKey::decode(key));
            }
        }
        for line in pins.iter().flat_map(|pin| pin.lines()) {
            for word in found.take_markers(line) {
                if word.starts_with("SHA256:") {
                    found.fingerprints.push(word.to_owned());
                } else {
                    found.keys.extend(HostKey::decode(word));
                }
            }
        }
        found
    }

    /// Gives the words of a line that lists a host's own key, and none for a comment, an authority or a revocation.
    /// A revoked key is noted whichever hosts its line names, since whoever stole it can show it anywhere.
    fn take_markers<'a>(&mut self, line: &'a str) -> Vec<&'a str> {
        let words: Vec<&str> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
        match words.first() {
            Some(&"@revoked") => {
                self.revoked.extend(words.into_iter().filter_map(HostKey::decode));
                Vec::new()
            }
            Some(first) if first.starts_with(['#', '@']) => Vec::new(),
            _ => words,
        }
    }

    pub fn judge(&self, key: &HostKey) -> Verdict {
        if self.revoked.contains(key) {
            Verdict::Revoked
        } else if self.keys.contains(key) || self.fingerprints.contains(&key.fingerprint()) {
            Verdict::Trusted
        } else {
            Verdict::Unknown
        }
    }

    /// A server shows one of its keys for each connection. These are the types among which a trusted one may be.
    pub fn types_to_ask_for(&self) -> Vec<&'static str> {
        let is_listed =
            |name: &str| self.keys.iter().any(|key| key.type_name() == Some(name) && !self.revoked.contains(key));
        // A fingerprint does not tell its key's type.
        KEY_TYPES.into_iter().filter(|name| is_listed(name) || !self.fingerprints.is_empty()).collect()
    }
}

/// As in OpenSSH, a line with no port also serves a server on another port than 22.
fn names_server(hosts: &str, server: &SshServer) -> bool {
    let host = server.host.to_lowercase();
    let with_port = format!("[{host}]:{}", server.port);
    names(hosts, &host) || server.port != SSH_PORT && names(hosts, &with_port)
}

/// `hosts` is one hashed name, or a list of patterns in which `!` excludes.
fn names(hosts: &str, name: &str) -> bool {
    if let Some((salt, hash)) = hosts.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) {
        let (Ok(salt), Ok(hash)) = (STANDARD.decode(salt), STANDARD.decode(hash)) else { return false };
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        return hmac::verify(&key, name.as_bytes(), &hash).is_ok();
    }
    let is_excluded = hosts.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(|rest| fits(rest, name));
    !is_excluded && hosts.split(',').any(|pattern| fits(pattern, name))
}

/// Only `*` and `?` are special. Brackets are part of a name with a port.
fn fits(pattern: &str, name: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern.eq_ignore_ascii_case(name);
    }
    let escaped = pattern.to_lowercase().replace('[', r"\[").replace(']', r"\]");
    Glob::new(&escaped).is_ok_and(|glob| glob.compile_matcher().is_match(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(key_type: &str) -> HostKey {
        HostKey([&[0, 0, 0, key_type.len() as u8], key_type.as_bytes(), b"material"].concat())
    }

    /// `KEY` stands for the key that the server shows.
    fn verdict(pins: &[&str], known_hosts: &str) -> Verdict {
        let shown = key("ssh-rsa");
        let spell = |text: &str| text.replace("KEY", &format!("ssh-rsa {}", STANDARD.encode(&shown.0)));
        let pins: Vec<String> = pins.iter().map(|pin| spell(pin)).collect();
        let server = SshServer { host: "Git.lab.test".into(), port: 2222 };
        HostKeys::new(&server, &pins, &spell(known_hosts)).judge(&shown)
    }

    #[test]
    fn lines_mean_what_they_mean_to_openssh() {
        for (known_hosts, expected) in [
            ("[git.lab.test]:2222 KEY a comment", Verdict::Trusted),
            ("other.test,GIT.lab.test\tKEY\r\n", Verdict::Trusted),
            ("[*.lab.test]:222? KEY", Verdict::Trusted),
            ("torn\n|1|?|? ssh-rsa ?\ngit.lab.test ssh-rsa AAAA\n*{ KEY\ngit.lab.test KEY", Verdict::Trusted),
            ("[git.lab.test]:2223 KEY", Verdict::Unknown),
            ("*.lab.test,!git.* KEY", Verdict::Unknown),
            ("#git.lab.test,* KEY", Verdict::Unknown),
            ("@cert-authority * KEY", Verdict::Unknown),
            ("git.lab.test KEY\n@revoked * KEY", Verdict::Revoked),
            ("  @revoked old.test KEY\ngit.lab.test KEY", Verdict::Revoked),
        ] {
            assert_eq!(verdict(&[], known_hosts), expected, "{known_hosts}");
        }
    }

    #[test]
    fn pins_replace_known_hosts_but_not_its_revocations() {
        assert_eq!(verdict(&["KEY"], "torn"), Verdict::Trusted);
        assert_eq!(verdict(&[&key("ssh-rsa").fingerprint()], ""), Verdict::Trusted);
        assert_eq!(verdict(&["SHA256:other"], "git.lab.test KEY"), Verdict::Unknown);
        assert_eq!(verdict(&["KEY"], "@revoked * KEY"), Verdict::Revoked);
        assert_eq!(verdict(&["git.lab.test KEY\n@revoked * KEY"], ""), Verdict::Revoked);
    }
}
