//! The commands that manifests may name as health checks, as hooks, and to take a new token.

use super::process_group::ProcessGroup;
use crate::base::document::{Diagnostic, Node, Problem, did_you_mean};
use crate::base::value::Interval;
use crate::net::Credential;
use crate::plan::rollout::{Health, NodeFacts};
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;
use tokio::io::{AsyncRead, AsyncReadExt};

const DEFAULT_TIMEOUT: Interval = Interval::seconds(60);
const FACTS: [&str; 7] = ["name", "hostname", "cluster", "group", "id", "host", "address"];
/// The rest of the daemon's environment may hold its credentials.
const INHERITED: [&str; 5] = ["PATH", "HOME", "LANG", "TZ", "CREDENTIALS_DIRECTORY"];
const MAX_OUTPUT_BYTES: u64 = 2000;

/// `{name}`, but not the `${name}` of a script or the `{{name}}` of a template.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([${]?)\{([a-z]+)\}").expect("a fixed pattern"));

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandConfig {
    /// The program and its arguments; no shell reads them. `{name}`, `{hostname}`, `{cluster}`, `{group}`, `{id}`, `{host}` and `{address}` stand for the node's. For a command that takes a token, `{name}` and `{id}` stand for the token's.
    #[schemars(length(min = 1))]
    run: Vec<String>,
    /// Further environment variables.
    #[serde(default)]
    env: BTreeMap<String, Credential>,
    /// How long it may take. Default: `1m`.
    timeout: Option<Interval>,
}

#[derive(Clone, Default)]
pub struct Commands {
    /// They run in the host configuration's folder.
    pub(super) folder: PathBuf,
    pub(super) named: BTreeMap<String, CommandConfig>,
}

impl Commands {
    pub fn find(&self, name: &str) -> Result<&CommandConfig, Problem> {
        self.named.get(name).ok_or_else(|| {
            let guess = did_you_mean(name, self.named.keys().map(String::as_str));
            Problem::new(format!("the host configuration has no command named `{name}`"))
                .hint(guess.unwrap_or_else(|| "add it under `commands`".into()))
        })
    }

    pub(super) fn check(&self, root: &Node) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        for (name, command) in &self.named {
            for (index, word) in command.run.iter().enumerate() {
                for found in PLACEHOLDER.captures_iter(word).filter(|found| found[1].is_empty()) {
                    let problem = match &found[2] {
                        fact if !FACTS.contains(&fact) => Problem::new(format!(
                            "`{{{fact}}}` is not a placeholder that trueup knows"
                        ))
                        .hint(did_you_mean(fact, FACTS).unwrap_or_else(|| format!("there are {}", FACTS.join(", ")))),
                        _ if index == 0 => {
                            Problem::new("a placeholder in the program's name would let a manifest choose what is run")
                                .hint("put placeholders in the arguments only")
                        }
                        _ => continue,
                    };
                    diagnostics.push(Diagnostic::error(root.locate(&format!("/commands/{name}/run/{index}")), problem));
                }
            }
        }
        diagnostics
    }

    /// For each command, where its program is, or why it could not start. Nothing is run.
    pub fn programs(&self) -> impl Iterator<Item = (&str, Result<PathBuf, Problem>)> {
        let locate = |config: &CommandConfig| {
            config.env.iter().try_for_each(|(variable, value)| value.read_as(variable, &self.folder).map(drop))?;
            let program = config.run.first().map_or("", String::as_str);
            let search = if program.contains('/') { "".into() } else { std::env::var_os("PATH").unwrap_or_default() };
            let mut places = std::env::split_paths(&search).map(|folder| self.folder.join(folder).join(program));
            let found =
                places.find(|path| path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0));
            found.ok_or_else(|| {
                Problem::new(format!("there is no program `{program}`")).hint("install it, or make it executable")
            })
        };
        self.named.iter().map(move |(name, config)| (name.as_str(), locate(config)))
    }

    /// Its output goes to the log alone: it may hold secrets, and would change the status with every run.
    pub async fn run(&self, name: &str, node: &NodeFacts, extra: &[(&str, String)]) -> Health {
        let known = [&node.name, &node.hostname, &node.cluster, &node.group, &node.id].map(|text| Some(text.clone()));
        let values = known.into_iter().chain([node.host.clone(), node.address.map(|address| address.to_string())]);
        let facts = FACTS.into_iter().zip(values).filter_map(|(fact, value)| Some((fact, value?))).collect();
        let (mut command, secrets, limit) = match self.prepare(name, "node", &facts, extra) {
            Ok(prepared) => prepared,
            Err(problem) => return Health::Unknown(problem.message),
        };
        let group = match ProcessGroup::start() {
            Ok(group) => group,
            Err(error) => return Health::Unknown(format!("it cannot be run without /bin/sh: {}", error.kind())),
        };
        let mut child = match group.spawn(&mut command) {
            Ok(child) => child,
            Err(error) => return Health::Unknown(format!("it cannot be run: {}", error.kind())),
        };
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let ended = async { tokio::join!(child.wait(), beginning(stdout), beginning(stderr)) };
        let Ok((status, stdout, stderr)) = tokio::time::timeout(limit.0, ended).await else {
            return Health::Unhealthy(format!("it did not finish within {limit}"));
        };
        let why = match status {
            Ok(status) if status.success() => return Health::Healthy,
            Ok(status) => status.code().map_or("it was killed".to_owned(), |code| format!("it exited with {code}")),
            Err(error) => return Health::Unknown(format!("trueup could not wait for it to end: {error}")),
        };
        let output = secrets.iter().fold(stdout + &stderr, |output, secret| output.replace(secret, "(secret)"));
        if !output.trim().is_empty() {
            tracing::warn!(command = name, node = node.name, output = output.trim(), "{why}");
        }
        Health::Unhealthy(why)
    }

    /// `subject` is what the facts are about, as in `node`.
    pub(super) fn prepare(
        &self,
        name: &str,
        subject: &str,
        facts: &BTreeMap<&str, String>,
        extra: &[(&str, String)],
    ) -> Result<(tokio::process::Command, Vec<String>, Interval), Problem> {
        let config = self.find(name)?;
        let mut words = Vec::new();
        for word in &config.run {
            let mut wanted = PLACEHOLDER.captures_iter(word).filter(|found| found[1].is_empty());
            if let Some(lacking) = wanted.find(|found| !facts.contains_key(&found[2])) {
                return Err(Problem::new(format!("the {subject}'s {} is not known", &lacking[2])));
            }
            let fill = |found: &Captures| match facts.get(&found[2]) {
                Some(value) if found[1].is_empty() => value.clone(),
                _ => found[0].to_owned(),
            };
            let filled = PLACEHOLDER.replace_all(word, fill).into_owned();
            if filled.starts_with('-') && !word.starts_with('-') {
                return Err(Problem::new(format!("`{filled}` would be taken for an option")));
            }
            words.push(filled);
        }
        let (program, arguments) = words.split_first().ok_or_else(|| Problem::new("`run` is empty"))?;
        let program = if program.contains('/') { self.folder.join(program) } else { program.into() };
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).current_dir(&self.folder).env_clear().kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        for (fact, value) in facts.iter().chain(extra.iter().map(|(fact, value)| (fact, value))) {
            command.env(format!("TRUEUP_{subject}_{fact}").to_uppercase(), value);
        }
        let mut secrets = Vec::new();
        for (variable, credential) in &config.env {
            let value = credential.read_as(variable, &self.folder)?;
            command.env(variable, value.expose());
            if !matches!(credential, Credential::Literal(_)) {
                secrets.push(value.expose().to_owned());
            }
        }
        Ok((command, secrets, config.timeout.unwrap_or(DEFAULT_TIMEOUT)))
    }
}

/// The first whole lines, so that no secret is cut in two. The rest is read only to keep the program going.
async fn beginning(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let (Some(mut pipe), mut kept) = (pipe, Vec::new()) else { return String::new() };
    let _ = (&mut pipe).take(MAX_OUTPUT_BYTES).read_to_end(&mut kept).await;
    if tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await.is_ok_and(|rest| rest > 0) {
        kept.truncate(kept.iter().rposition(|byte| *byte == b'\n').unwrap_or(0));
    }
    String::from_utf8_lossy(&kept).into_owned()
}
