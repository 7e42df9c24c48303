//! Secrets that are known by their own form, wherever they stand.

use super::pattern;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use std::ops::Range;
use std::sync::LazyLock;

const BASE64: &str = "[A-Za-z0-9+/=]";
/// Between the lines of a key, which may stand in a quoted string.
const BREAK: &str = r"(?:\s|\\[nr])+";
/// `-----BEGIN ` in base64, as in Talos's machine configurations and in kubeconfigs.
const ENCODED_PEM: &str = "LS0tLS1CRUdJTi";
/// Enough of that to hold the line which says whether it is a key or a certificate.
const ENCODED_HEADING_LENGTH: usize = 52;

/// Only lines that look like a key's count as its body, so that a lone `BEGIN` line cannot hide the script below it.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let label = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----";
    let body = format!("(?:{BREAK}(?:{BASE64}{{40,}}|(?:Proc-Type|DEK-Info|Version): [A-Za-z0-9,.-]+))*");
    let ending = format!("(?:{BREAK}{BASE64}+)?(?:{BREAK}={BASE64}{{4}})?{BREAK}-----END {label}");
    let forms = [
        format!("-----BEGIN {label}{body}(?:{ending})?"),
        format!("Private-Lines: [0-9]+{body}"),
        // An OpenSSH key that has lost its first line.
        format!("b3BlbnNzaC1rZXktdjE{BASE64}*{body}"),
        format!("{ENCODED_PEM}{BASE64}+"),
        "AGE-SECRET-KEY-[A-Z0-9-]+".to_owned(),
        "(?:gh[pousr]_|github_pat_|glpat-|glrt-|xox[abp]-|tskey-)[A-Za-z0-9_-]{16,}".to_owned(),
        "K10[0-9a-f]{64}::[a-z]+:[A-Za-z0-9.]+".to_owned(),
    ];
    pattern(&forms.join("|"))
});

pub fn find(text: &str) -> Vec<Range<usize>> {
    SHAPES.find_iter(text).filter(|found| !is_encoded_certificate(found.as_str())).map(|found| found.range()).collect()
}

fn is_encoded_certificate(found: &str) -> bool {
    let heading = found.get(..ENCODED_HEADING_LENGTH).and_then(|start| BASE64_STANDARD.decode(start).ok());
    found.starts_with(ENCODED_PEM)
        && !heading.is_some_and(|heading| String::from_utf8_lossy(&heading).contains("PRIVATE"))
}
