//! Puts masks in the place of secrets: of those that are declared as such, and of those that were left in the clear.

use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::sync::LazyLock;

/// What every mask starts with.
const MASK_START: &str = "(secret";
const MASK: &str = "(secret)";
/// How the names of keys and variables that hold a secret end.
const SECRET_WORDS: &str = "password|passwd|passphrase|token|secret|psk|(?:private|secret|api|auth)[_-]?key";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i)(?:{SECRET_WORDS})$")));
/// What a secret follows on its line: a setting, an option, or the user in a URL.
static BEFORE_SECRET: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(r#"(?i)(?:{SECRET_WORDS})["']?[ \t]*[:=][ \t]*|--[\w-]*(?:{SECRET_WORDS})[ \t]+"#))
});
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"://[^/\s:@]*:([^/\s@]+)@"));
/// As `chpasswd` takes them.
static USER_AND_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\w.-]+:(\S.*)"));

/// What has been masked in one text.
#[derive(Default)]
pub struct Masks(Option<Sha256>);

/// Lines that are masked because of one above them.
#[derive(Clone, Copy)]
enum Block {
    /// The value of a secret setting at this indentation.
    Value(usize),
    /// What `chpasswd` at this indentation holds.
    Passwords(usize),
    PrivateKey,
}

/// Whether a value gives nothing away, as in `lock_passwd: false`.
fn is_harmless(value: &str) -> bool {
    let value = value.trim().trim_matches(['"', '\'']);
    let is_mask = value.starts_with(MASK_START) && value.find(')') == Some(value.len() - 1);
    is_mask || ["", "true", "false", "null", "~", "random"].contains(&value.to_ascii_lowercase().as_str())
}

impl Masks {
    /// `written` is the secret as the manifests have it.
    pub fn hide(&mut self, written: &str) {
        self.0.get_or_insert_default().update(Sha256::digest(written));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn digest(self) -> Option<[u8; 32]> {
        self.0.map(|hasher| hasher.finalize().into())
    }

    pub fn in_variable(&mut self, name: &str, value: &mut Value) {
        let only = |key: &str| value.as_object().filter(|map| map.len() == 1)?.get(key)?.as_str();
        let is_in_the_clear = SECRET_NAME.is_match(name) && value.as_str().is_some_and(|text| !is_harmless(text));
        let mask = match only("secret") {
            Some(secret) => Some(format!("{MASK_START} {secret})")),
            None => (only("age").is_some() || is_in_the_clear).then(|| MASK.to_owned()),
        };
        if let Some(mask) = mask {
            self.hide(&value.to_string());
            *value = mask.into();
            return;
        }
        match value {
            Value::Object(map) => map.iter_mut().for_each(|(name, value)| self.in_variable(name, value)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.in_variable(name, item)),
            _ => {}
        }
    }

    /// Masks what looks like a password, a token or a private key, from there to the end of its line.
    pub fn in_text(&mut self, text: &str) -> String {
        let mut shown = String::with_capacity(text.len());
        let mut block = None;
        for line in text.lines() {
            match secret_start(line, &mut block).map(|start| line.split_at(start)) {
                Some((before, secret)) if !is_harmless(secret) => {
                    self.hide(secret);
                    shown.push_str(before);
                    shown.push_str(MASK);
                }
                _ => shown.push_str(line),
            }
            shown.push('\n');
        }
        shown
    }
}

/// Where a secret begins in the line. `block` is carried from each line to the next.
fn secret_start(line: &str, block: &mut Option<Block>) -> Option<usize> {
    let indent = line.len() - line.trim_start().len();
    match *block {
        _ if line.trim().is_empty() => return None,
        Some(Block::PrivateKey) if !line.contains("-----END") => return Some(indent),
        Some(Block::Value(outer)) if indent > outer => return Some(indent),
        Some(Block::Passwords(outer)) if indent > outer => {}
        _ => *block = None,
    }
    if let Some(begin) = line.find("-----BEGIN")
        && line.contains("PRIVATE KEY")
    {
        if !line.contains("-----END") {
            *block = Some(Block::PrivateKey);
        }
        return Some(begin);
    }
    let names_chpasswd = line.contains("chpasswd");
    if line.trim() == "chpasswd:" {
        *block = Some(Block::Passwords(indent));
        return None;
    }
    let mut starts = Vec::new();
    if names_chpasswd || matches!(block, Some(Block::Passwords(_))) {
        starts.extend(USER_AND_PASSWORD.captures(line).and_then(|found| found.get(1)).map(|found| found.start()));
    }
    starts.extend(URL_PASSWORD.captures(line).and_then(|found| found.get(1)).map(|found| found.start()));
    if let Some(setting) = BEFORE_SECRET.find(line) {
        if line[setting.end()..].trim_matches(['|', '>', '-', '+', ' ']).is_empty() {
            // The value is on the lines below, which are indented further than its key.
            block.get_or_insert(Block::Value(line.len() - line.trim_start_matches([' ', '-']).len()));
        } else {
            starts.push(setting.end());
        }
    }
    starts.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_in_the_clear_are_masked_and_their_neighbours_are_not() {
        let cases = [
            "password: hunter2",
            "users: [{name: ops, plain_text_passwd: 'a, hunter2'}]",
            "  - hashed_passwd: $6$hunter2",
            "chpasswd:\n  expire: false\n  list: |\n    root:hunter2",
            "chpasswd: {list: ['root:hunter2']}",
            "chpasswd:\n  users:\n    - name: ops\n      password: hunter2",
            "  - echo root:hunter2 | chpasswd",
            "  - K3S_TOKEN=hunter2 sh install.sh",
            "  - k3s agent --token hunter2",
            "  - git clone https://ops:hunter2@git.test/app",
            "{\"apiKey\": \"hunter2\"}",
            "token: >-\n  hunter2",
            "token: (secret a) hunter2 (b)",
            "rsa: |\n  -----BEGIN RSA PRIVATE KEY-----\n  hunter2\n  -----END RSA PRIVATE KEY-----",
            "content: \"-----BEGIN PRIVATE KEY-----\\nhunter2\\n-----END PRIVATE KEY-----\"",
        ];
        for case in cases {
            let redact = |secret: &str| {
                let mut masks = Masks::default();
                (masks.in_text(&format!("{}\npackages: [htop]\n", case.replace("hunter2", secret))), masks.digest())
            };
            let (shown, digest) = redact("hunter2");
            assert!(!shown.contains("hunter2") && shown.ends_with("\npackages: [htop]\n"), "{shown}");
            let (other, other_digest) = redact("hunter3");
            assert!(shown == other && digest != other_digest, "{case}");
        }
    }

    #[test]
    fn text_without_secrets_stays_as_it_is() {
        let text = "#cloud-config\nlock_passwd: false\nssh_pwauth: true\nchpasswd:\n  expire: false\n\
                    token: (secret join)\nurl: https://repo.test:8443/a@b\n";
        let mut masks = Masks::default();
        assert_eq!(masks.in_text(text), text);
        assert!(masks.is_empty());
    }

    #[test]
    fn fuzzed_text_is_masked_without_a_panic() {
        crate::base::fuzz::text(2000, &["chpasswd:\n  list: |\n    ü:é\ntoken: |\n  ☕\n"], |text| {
            Masks::default().in_text(text).contains(MASK)
        });
    }
}
