//! Finds passwords that were written in the clear.

use crate::base::document::{Data, Diagnostic, Node, Problem};
use regex::Regex;
use std::sync::LazyLock;

pub fn in_the_clear() -> Problem {
    Problem::new("this password is in Git in the clear")
        .hint("replace it with what `trueup encrypt` prints, or with `{secret: NAME}` from the host configuration")
}

/// A hash is meant to be stored, and cloud-init makes up a password for `RANDOM`.
fn is_password(value: &str) -> bool {
    let value = value.trim().trim_matches(['"', '\'']);
    !(value.starts_with(['$', '#']) || ["", "R", "RANDOM", "null", "~"].contains(&value))
}

/// Warns of text in `vars` under a key such as `dbPassword`.
pub fn in_vars(vars: &Node, diagnostics: &mut Vec<Diagnostic>) {
    for entry in vars.entries() {
        let key = entry.key.to_ascii_lowercase();
        let is_named_so = ["password", "passwd", "passphrase"].iter().any(|word| key.ends_with(word));
        match &entry.node.data {
            Data::Text(text) if is_named_so && is_password(text) => {
                diagnostics.push(Diagnostic::warning(entry.node.span, in_the_clear()));
            }
            _ => in_vars(&entry.node, diagnostics),
        }
    }
    for item in vars.items() {
        in_vars(item, diagnostics);
    }
}

/// Whether cloud-init data, or a template of it, spells a password out.
pub fn in_cloud_config(text: &str) -> Option<Problem> {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[ -]*(?:password|plain_text_passwd): (.*)$").expect("a fixed pattern"));
    let is_spelt_out = |found: regex::Captures| is_password(&found[1]) && !found[1].contains("{{");
    (text.starts_with("#cloud-config") && SETTING.captures_iter(text).any(is_spelt_out)).then(|| {
        Problem::new("this cloud-init data holds a password in the clear")
            .hint("make it a template, and put what `trueup encrypt` prints under `vars`")
    })
}
