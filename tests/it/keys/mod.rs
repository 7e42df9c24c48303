//! Every key of every schema is set, changed, unset and set again.

mod bench;
mod config;
mod table;
mod walk;
mod witness;

use crate::support::action::{files, put, read};
use crate::support::schema;
use bench::{Form, PUBLIC_TEXT, TEXT};
use serde_json::{Value, json};
use std::sync::Mutex;
use table::{Case, full_path};
use walk::Manner;

const AT_ONCE: usize = 2;
const SAMPLE: usize = 6;

fn is_text(value: &Value) -> bool {
    [TEXT, PUBLIC_TEXT].iter().any(|prefix| value.to_string().contains(&format!("\"{prefix}")))
}

/// Whether some row gives this key two different values.
fn varies(case: &Case, key: &str) -> bool {
    case.keys.iter().any(|(path, row)| {
        let [first, second] = [&row.0, &row.2].map(|value| {
            let forms = json!({"file": value, "template": value, "secret": value, "age": value});
            let value = match value {
                Value::Array(_) if is_text(value) => json!([forms]),
                _ if is_text(value) => forms,
                _ => value.clone(),
            };
            let mut manifest = json!({"spec": case.declare.get(&case.of)});
            put(&mut manifest, &full_path(path), value);
            schema::find(&manifest, key).into_iter().map(|(_, value)| value.clone()).collect::<Vec<_>>()
        });
        !first.is_empty() && !second.is_empty() && first != second
    })
}

/// The keys of a kind's schema that no case varies.
fn untried(cases: &[Case], kind: &str, schema: &Value) -> Vec<String> {
    // One piece of code reads these for every kind.
    let is_common = |key: &str| {
        !key.starts_with("spec.") || key.starts_with("spec.rollout") || ["spec.extends", "spec.vars"].contains(&key)
    };
    // No table can choose the value of a generated secret. It goes the way of any other, and `once/` checks it.
    let is_tried = |key: &str| {
        let key = key.strip_suffix(".generated").map_or(key.to_owned(), |text| format!("{text}.secret"));
        cases.iter().any(|case| (case.kind() == kind || is_common(&key)) && varies(case, &key))
    };
    schema::keys(schema).into_keys().filter(|key| !is_tried(key)).map(|key| format!("{kind} {key}")).collect()
}

#[test]
fn every_key_of_every_kind_has_a_case() {
    let cases: Vec<Case> = table::cases().iter().map(Case::parse).collect();
    let mut missing = Vec::new();
    for file in files("schemas") {
        let kind = file.file_stem().unwrap().to_str().unwrap();
        if kind.starts_with(char::is_uppercase) {
            missing.extend(untried(&cases, kind, &read(&file)));
        }
    }
    assert!(missing.is_empty(), "add a row for each of these to tests/it/keys/cases:\n{}", missing.join("\n"));

    let mut grown: Value = read("schemas/ProxmoxVM.json");
    put(
        &mut grown,
        "properties.spec.properties.disks.anyOf.0.additionalProperties.anyOf.0.properties.new",
        json!({"type": "string"}),
    );
    assert_eq!(untried(&cases, "ProxmoxVM", &grown), ["ProxmoxVM spec.disks.*.new"]);
}

/// Each case in each manner that suits it. `TRUEUP_CASES` is a pattern that picks some by `Kind/name case`.
fn walks(is_alone: bool) -> Vec<(Value, Manner)> {
    let wanted = regex::Regex::new(&std::env::var("TRUEUP_CASES").unwrap_or_default()).unwrap();
    let mut walks = Vec::new();
    for written in table::cases() {
        let case = Case::parse(&written);
        let usual = Manner { is_born: case.born, is_alone, form: Form::Literal };
        let mut manners = vec![usual];
        if is_alone {
            manners.retain(|_| case.keys.len() > 1);
        } else {
            manners.extend((!case.born && case.probe.is_empty()).then_some(Manner { is_born: true, ..usual }));
            let forms = [Form::File, Form::Template, Form::Secret, Form::Age].map(|form| Manner { form, ..usual });
            manners.extend(forms.into_iter().filter(|_| case.keys.values().any(|row| is_text(&row.0))));
        }
        manners.retain(|manner| wanted.is_match(&title(&written, *manner)));
        walks.extend(manners.into_iter().map(|manner| (written.clone(), manner)));
    }
    walks
}

fn title(case: &Value, manner: Manner) -> String {
    let start = if manner.is_born { "born" } else { "added" };
    let case = Case::parse(case);
    format!("{} {} ({start}, {:?})", case.of, case.name, manner.form)
}

fn run(walks: Vec<(Value, Manner)>) {
    assert!(!walks.is_empty(), "TRUEUP_CASES picks no case");
    let (queue, failed) = (Mutex::new(walks.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    let work = || {
        while let Some((case, manner)) = next() {
            let faults = std::panic::catch_unwind(|| walk::walk(&case, manner));
            let (faults, title) = (faults.unwrap_or_else(|_| vec!["it panicked".into()]), title(&case, manner));
            if faults.is_empty() {
                println!("ok {title}");
            } else {
                println!("FAILED {title}\n{}", faults.join("\n"));
                failed.lock().unwrap().push(title);
            }
        }
    };
    std::thread::scope(|scope| (0..AT_ONCE).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(failed.into_inner().unwrap(), [""; 0]);
}

#[test]
#[ignore = "needs libvirt, pdns_server, sshd and bsdtar"]
fn a_sample_of_the_cases() {
    let seed = std::env::var("TRUEUP_SEED").map_or(1, |seed| seed.parse().unwrap());
    run(fastrand::Rng::with_seed(seed).choose_multiple(walks(false), SAMPLE));
}

#[test]
#[ignore = "needs libvirt, pdns_server, sshd and bsdtar"]
fn every_case_on_request() {
    run(walks(false));
}

/// A batch could hide a key that is written only when another changes with it.
#[test]
#[ignore = "needs libvirt, pdns_server, sshd and bsdtar"]
fn every_key_alone_on_request() {
    run(walks(true));
}
