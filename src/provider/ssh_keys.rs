//! SSH public keys, as manifests give them: one in each item, or several in a text or a file.

use crate::base::document::Problem;
use crate::base::private_keys;
use crate::manifest::{Resolver, Text};
use base64::Engine;
use std::fmt;

/// One line of `authorized_keys`.
#[derive(Clone, Debug)]
pub struct SshKey {
    /// With single blanks, which is the form that is compared.
    tidied: String,
    written: String,
}

impl SshKey {
    /// Blanks matter inside an option such as `command="..."`.
    pub fn as_written(&self) -> &str {
        &self.written
    }

    fn parse(line: &str) -> Option<Self> {
        let words: Vec<&str> = line.split_whitespace().collect();
        // The encoded part starts with the key's type, after that name's length.
        let is_key = |pair: &&[&str]| {
            let bytes = base64::engine::general_purpose::STANDARD.decode(pair[1]).unwrap_or_default();
            bytes.len() >= 51 && bytes[4..].starts_with(pair[0].as_bytes())
        };
        // A second key on the line would be taken for the first one's comment, and let nobody in.
        let is_one = words.windows(2).filter(is_key).count() == 1;
        is_one.then(|| Self { tidied: words.join(" "), written: line.trim().to_owned() })
    }
}

impl fmt::Display for SshKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.tidied)
    }
}

/// As `authorized_keys` has them, with empty lines and comments.
fn keys_in(text: &str) -> Result<Vec<SshKey>, Problem> {
    if private_keys::is_in(text) {
        return Err(Problem::new("this is a private key; if it was committed, replace it")
            .hint("paste the line from the `.pub` file beside it, as in `ssh-ed25519 AAAA... name`"));
    }
    let hint =
        "paste the line from a `.pub` file, as in `ssh-ed25519 AAAA... name`; for several, start the text with `|`";
    let lines =
        (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
    let mut keys = Vec::new();
    for (number, line) in lines {
        let what = if text.trim().contains('\n') { format!("line {number} of this") } else { "this".to_owned() };
        keys.push(
            SshKey::parse(line).ok_or_else(|| Problem::new(format!("{what} is not one SSH public key")).hint(hint))?,
        );
    }
    if keys.is_empty() {
        return Err(Problem::new("this holds no SSH public key").hint(hint));
    }
    Ok(keys)
}

/// `pointer` leads to the list.
pub fn resolve(resolver: &mut Resolver, pointer: &str, texts: &[Text]) -> Vec<SshKey> {
    let mut keys = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let pointer = format!("{pointer}/{index}");
        let text = match text {
            Text::Literal(text) => Some(text.clone()),
            other => resolver.plain_text(&pointer, other),
        };
        keys.extend(text.and_then(|text| resolver.check(&pointer, keys_in(&text))).into_iter().flatten());
    }
    keys
}
