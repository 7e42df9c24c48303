//! The findings of `doctor`, and the checks that suit every server that speaks HTTP.

use crate::base::document::Problem;
use crate::net::Error;
use crate::net::http::Http;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Grade {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub grade: Grade,
    #[serde(flatten)]
    pub problem: Problem,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// Shell commands that mend it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl Into<String>) -> Self {
        Self { grade: Grade::Ok, ..Self::failed(check, Problem::new(message)) }
    }

    pub fn warning(check: &'static str, problem: Problem) -> Self {
        Self { grade: Grade::Warning, ..Self::failed(check, problem) }
    }

    pub fn failed(check: &'static str, problem: Problem) -> Self {
        Self { check, grade: Grade::Failed, problem, details: Vec::new(), commands: Vec::new() }
    }

    pub fn of(check: &'static str, result: Result<String, impl ToString>) -> Self {
        result.map_or_else(|why| Self::failed(check, Problem::new(why.to_string())), |seen| Self::ok(check, seen))
    }
}

/// `answer` is the outcome of a first request: the server's product and version.
pub async fn reach(http: &Http, answer: Result<String, Error>) -> Vec<Finding> {
    const CERTIFICATE: &str = "certificate";
    let (endpoint, fingerprint) = (http.endpoint(), http.fingerprint().await);
    let is_distrusted = matches!(answer, Err(Error::Untrusted(_)));
    let answer = Finding::of("reach", answer.map(|version| format!("{endpoint} is {version}")));
    match fingerprint {
        Some(fingerprint) if is_distrusted => {
            let hint =
                format!("compare this with what the server itself shows, then set `fingerprint: \"{fingerprint}\"`");
            vec![Finding::failed(CERTIFICATE, answer.problem.hint(hint))]
        }
        Some(fingerprint) => vec![answer, Finding::ok(CERTIFICATE, format!("has the fingerprint {fingerprint}"))],
        None if endpoint.is_exposed() => {
            let problem =
                Problem::new("the connection is not encrypted, so the credentials cross the network in the clear");
            vec![answer, Finding::warning(CERTIFICATE, problem.hint("use `https://`, or a tunnel to loopback"))]
        }
        None => vec![answer],
    }
}

/// A warning if the version's leading numbers lie below `oldest`.
pub fn too_old(version: &str, oldest: [u32; 2]) -> Option<Finding> {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    let [major, minor] = oldest;
    (!numbers.is_empty() && numbers[..] < oldest[..]).then(|| {
        let problem =
            Problem::new(format!("{version} is older than {major}.{minor}, the oldest that trueup is made for"));
        Finding::warning("version", problem.hint("upgrade it, or read plans with extra care"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        let old = ["8.3.9", "8.4.0", "8.10", "10.0-1", "unknown"].map(|version| too_old(version, [8, 4]).is_some());
        assert_eq!(old, [true, false, false, false, false]);
    }
}
