//! Every key of the host configuration is accepted in a frozen sample, and refused at its place with a bad value.

use crate::support::action::{files, put, read};
use crate::support::lab::{Project, Run};
use crate::support::process::succeed;
use crate::support::schema;
use crate::support::sshd::generate_key;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Command;

/// What `plan` says once it has accepted the configuration. It stops there, and so dials nothing.
const ACCEPTED: &str = "main.yaml";

/// A provider's keys are under its type, which the samples use for its name too.
fn config_keys() -> BTreeMap<String, Value> {
    let whole: Value = read("schemas/config.json");
    let mut keys = schema::keys(&whole);
    for choice in whole["properties"]["providers"]["additionalProperties"]["allOf"].as_array().unwrap() {
        let name = choice["if"]["properties"]["type"]["const"].as_str().unwrap();
        keys.extend(
            schema::keys(&choice["then"]).into_iter().map(|(key, leaf)| (format!("providers.{name}.{key}"), leaf)),
        );
    }
    keys
}

/// The samples give each credential as `{file: ...}`. This is each of them in all three forms.
fn samples() -> Vec<Value> {
    let texts = files("tests/formats/config").into_iter().map(|file| read::<Value>(file).to_string());
    let credential = regex::Regex::new(r#"\{"file":"credentials/([a-z_]+)"\}"#).unwrap();
    let forms = ["$0", r#"{"env":"$1"}"#, r#"{"systemd":"$1"}"#];
    texts
        .flat_map(|text| forms.map(|form| serde_json::from_str(&credential.replace_all(&text, form)).unwrap()))
        .collect()
}

const CREDENTIALS: [(&str, &str); 3] = [
    ("word", "0123456789abcdef0123"),
    ("url", "https://git.lab.test/infra/lab.git"),
    ("token", "trueup@pve!git=00000000-0000-0000-0000-000000000000"),
];

fn project() -> Project {
    let project = Project::new();
    project.declare("apiVersion: trueup/v1\nkind: Mistyped\n");
    let root = project.root.path();
    std::fs::create_dir(root.join("credentials")).unwrap();
    for (name, value) in CREDENTIALS {
        std::fs::write(root.join("credentials").join(name), value).unwrap();
    }
    generate_key(&root.join("id"));
    let request = "req -x509 -newkey ed25519 -nodes -subj /CN=lab.test -keyout key.pem -out certificate.pem";
    succeed(Command::new("openssl").args(request.split(' ')).current_dir(root));
    std::fs::write(root.join("known_hosts"), "").unwrap();
    project
}

fn load(project: &Project, config: &Value) -> Run {
    std::fs::write(project.root.path().join("config.yaml"), serde_yaml::to_string(config).unwrap()).unwrap();
    Run::of(project.command(&["plan"]).envs(CREDENTIALS))
}

#[test]
fn every_key_is_in_a_sample() {
    let samples = samples();
    let is_missing = |key: &String| samples.iter().all(|sample| schema::find(sample, key).is_empty());
    let missing: Vec<_> = config_keys().into_keys().filter(is_missing).collect();
    assert!(missing.is_empty(), "add a file to tests/formats/config that has {missing:#?}");
}

#[test]
#[ignore = "needs ssh-keygen and openssl"]
fn every_sample_is_accepted() {
    let project = project();
    for sample in samples() {
        load(&project, &sample).exits(2).says(ACCEPTED).omits("config.yaml");
    }
}

#[test]
#[ignore = "needs ssh-keygen and openssl"]
fn every_key_refuses_a_bad_value_on_request() {
    let (project, samples) = (project(), samples());
    for (key, leaf) in config_keys() {
        let found = |sample: &Value| Some((sample.clone(), schema::find(sample, &key).into_iter().next()?.0));
        let (sample, path) = samples.iter().find_map(found).unwrap();
        let takes_any_text = leaf["type"].to_string().contains("string")
            && ["format", "enum", "pattern"].iter().all(|limit| leaf[limit].is_null());
        for bad in [json!({"no": "sense"})].into_iter().chain((!takes_any_text).then(|| json!("no sense!"))) {
            let mut config = sample.clone();
            put(&mut config, &path, bad);
            // The bad value may take a line of its own, below its key.
            let text = serde_yaml::to_string(&config).unwrap();
            let line = 1 + text.lines().position(|line| line.contains("sense")).unwrap();
            let run = load(&project, &config).exits(2).omits(ACCEPTED);
            let is_placed = [line, line - 1].iter().any(|line| run.stderr.contains(&format!("config.yaml:{line}:")));
            assert!(is_placed, "{path} is on line {line}:\n{}", run.all());
        }
    }
}
