//! Takes the keys of one case through their steps.

use super::bench::{Bench, Form, PUBLIC_TEXT};
use super::table::{Case, Outcome, Row, Stage, State, Step, fill, full_path};
use super::witness;
use crate::support::action::put;
use crate::support::lab::Run;
use regex::bytes::Regex;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

const PROJECT: &str = "Project/lab";

#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// The object is created with the first values, rather than given them afterwards.
    pub is_born: bool,
    /// Each key takes its steps while the others stand still.
    pub is_alone: bool,
    pub form: Form,
}

#[derive(Clone, Copy)]
struct Position {
    declared: State,
    /// What the servers should show.
    shown: State,
}

struct Walk {
    case: Case,
    bench: Bench,
    form: Form,
    positions: Vec<Position>,
    /// What is wrong so far. A walk goes on while it can, so that one run shows all of it.
    faults: Vec<String>,
}

/// Gives what went wrong.
pub fn walk(case: &Value, manner: Manner) -> Vec<String> {
    let bench = Bench::start(&Case::parse(case));
    let case = Case::parse(&fill(case, &bench.variables));
    bench.prepare(&case.prepare);
    let start = if manner.is_born { State::First } else { State::Unset };
    let positions = vec![Position { declared: start, shown: start }; case.keys.len()];
    let mut walk = Walk { case, bench, form: manner.form, positions, faults: Vec::new() };
    let _ = walk.all_steps(manner);
    walk.faults
}

impl Walk {
    /// `None` when it cannot go on.
    fn all_steps(&mut self, manner: Manner) -> Option<()> {
        self.settle("at the start")?;
        self.refuses_public_secrets();
        let rows: Vec<usize> = (0..self.positions.len()).collect();
        for batch in rows.chunks(if manner.is_alone { 1 } else { rows.len() }) {
            for step in [Step::Set, Step::Change, Step::Unset, Step::Revert] {
                self.step(step, batch)?;
            }
        }
        Some(())
    }

    fn row(&self, index: usize) -> (&String, &Row) {
        self.case.keys.get_index(index).unwrap()
    }

    fn step(&mut self, step: Step, batch: &[usize]) -> Option<()> {
        let (target, mut moved) = (step.target(), Vec::new());
        let mut due: Vec<_> = batch.iter().map(|index| (*index, self.row(*index).1.outcome(step).clone())).collect();
        due.retain(|(index, _)| self.positions[*index].declared != target);
        // What does not simply apply is tried first, and by itself.
        due.sort_by_key(|(_, outcome)| matches!(outcome, Outcome::Applied | Outcome::Kept));
        let is_due = !due.is_empty();
        for (index, outcome) in due {
            let (before, when) = (self.positions[index], format!("{step:?} {}", self.row(index).0));
            self.positions[index].declared = target;
            match &outcome {
                Outcome::Applied => self.positions[index].shown = target,
                Outcome::Kept => {}
                Outcome::Orphans => self.destroy_orphans(&when, index)?,
                Outcome::Held(text) | Outcome::Refused(text) => {
                    let run = self.run(None);
                    self.expect(&when, &run, if matches!(outcome, Outcome::Held(_)) { 1 } else { 2 }, text);
                    if self.case.probe.is_empty() {
                        self.check(&when, &witness::view(&self.bench));
                    }
                    self.positions[index] = before;
                }
            }
            moved.push(self.row(index).0.clone());
        }
        if is_due {
            self.settle(&format!("{step:?} {}", if moved.len() == 1 { &moved[0] } else { "all" }))
        } else {
            Some(())
        }
    }

    fn destroy_orphans(&mut self, when: &str, index: usize) -> Option<()> {
        let run = self.run(None);
        self.expect(when, &run, 1, "destroy")?;
        let old = self.row(index).1.sign(self.positions[index].shown).map(str::to_owned);
        if old.is_some_and(|sign| !shows(&witness::view(&self.bench), &sign)) {
            self.faults.push(format!("{when}: what it had is gone, without having been listed"));
        }
        let plan = self.bench.lab.run(&["plan", "-o", "json"]).json();
        let orphans = plan["resources"].as_array()?.iter().filter(|resource| resource["state"] == "orphaned");
        let ids: Vec<_> = orphans.map(|orphan| &orphan["id"]).collect();
        let run = self.run(Some(&serde_json::from_value(json!({"set": {PROJECT: {"destroy": ids}}})).unwrap()));
        self.positions[index].shown = self.positions[index].declared;
        self.expect(when, &run, 0, "")
    }

    /// Applies, finds an empty plan, and asks the witness.
    fn settle(&mut self, when: &str) -> Option<()> {
        let run = self.run(None);
        self.expect(when, &run, 0, "")?;
        let writes = self.bench.lab.writes();
        let again = self.run(None);
        self.expect(&format!("{when}, once more"), &again, 0, "Nothing to do")?;
        if self.bench.lab.writes() != writes {
            self.faults.push(format!("{when}: an empty plan wrote {:?}", &self.bench.lab.writes()[writes.len()..]));
        }
        let mut lines = Vec::new();
        for stage in &self.case.probe {
            lines = self.observe(stage);
        }
        lines.extend(witness::view(&self.bench));
        self.check(when, &lines);
        if !self.case.probe.is_empty() {
            self.case.undo.iter().for_each(|stage| drop(self.run(Some(stage))));
            let run = self.run(None);
            self.expect(&format!("{when}, after the probe"), &run, 0, "")?;
        }
        Some(())
    }

    /// Runs a stage of a probe, and gives what it printed and did.
    fn observe(&self, stage: &Stage) -> Vec<String> {
        let (lab, log) = (&self.bench.lab, self.bench.lab.root.path().join("log"));
        let before = lab.proxmox_writes().len();
        std::fs::write(&log, "").unwrap();
        self.bench.take_visits();
        let run = self.run(Some(stage));
        let writes: Vec<_> =
            lab.proxmox_writes()[before..].iter().map(|write| write["path"].as_str().unwrap().to_owned()).collect();
        let mut lines = self.bench.take_visits();
        lines.push(format!("exit {}", run.code));
        lines.push(format!("said {}", run.all().split_whitespace().collect::<Vec<_>>().join(" ")));
        lines.push(format!("writes {}", writes.join(" ")));
        lines.push(format!("log {}", std::fs::read_to_string(log).unwrap().replace('\n', " ")));
        let opens = |identity| age::decrypt(identity, run.stdout.trim().as_bytes()).is_ok();
        let readers = (1..).zip(&self.bench.identities).filter(|(_, identity)| opens(*identity));
        lines.extend(readers.map(|(number, _)| format!("readable by {number}")));
        lines
    }

    fn refuses_public_secrets(&mut self) {
        if !matches!(self.form, Form::Secret | Form::Age) {
            return;
        }
        for (key, row) in self.case.keys.clone().iter().filter(|(_, row)| row.0.to_string().contains(PUBLIC_TEXT)) {
            let stage = json!({"set": {&self.case.of: {key: self.bench.spell(&row.0, self.form, self.form)}}});
            let run = self.run(Some(&serde_json::from_value(stage).unwrap()));
            self.expect(&format!("a secret in {key}"), &run, 2, "secret");
        }
    }

    fn expect(&mut self, when: &str, run: &Run, code: i32, text: &str) -> Option<()> {
        let is_right = run.code == code && run.all().contains(text);
        if !is_right {
            self.faults.push(format!("{when}: expected exit {code} and `{text}`, got {}:\n{}", run.code, run.all()));
        }
        is_right.then_some(())
    }

    /// Each key must show the sign of its state, and not that of another.
    fn check(&mut self, when: &str, lines: &[String]) {
        let before = self.faults.len();
        for ((key, row), Position { shown, .. }) in self.case.keys.iter().zip(&self.positions) {
            let own = row.sign(*shown);
            // The sign of a default is only looked for, since it may be part of the others.
            let signs = [State::First, State::Second, *shown].map(|state| row.sign(state));
            for sign in signs.into_iter().flatten().collect::<BTreeSet<_>>() {
                if shows(lines, sign) != (own == Some(sign)) {
                    let verb = if own == Some(sign) { "lacks" } else { "has" };
                    self.faults.push(format!("{when}: {key} should be {shown:?}, but the witness {verb} `{sign}`"));
                }
            }
        }
        if self.faults.len() > before {
            self.faults.push(lines.iter().map(|line| format!("    | {line}\n")).collect());
        }
    }

    fn manifests(&self, stage: Option<&Stage>) -> Map<String, Value> {
        let blank = |id: &str, spec: &Value| {
            let (kind, name) = id.split_once('/').unwrap();
            json!({"apiVersion": "trueup/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
        };
        let mut manifests = Map::from_iter([(PROJECT.to_owned(), blank(PROJECT, &json!({})))]);
        manifests.extend(self.case.declare.iter().map(|(id, spec)| (id.clone(), blank(id, spec))));
        let public = if matches!(self.form, Form::Secret | Form::Age) { Form::Literal } else { self.form };
        for ((key, row), position) in self.case.keys.iter().zip(&self.positions) {
            let value = row.value(position.declared).map(|value| self.bench.spell(value, self.form, public));
            // The envelope's keys are there unless they are taken out.
            if value.is_some() || key.starts_with('/') && !key.contains("labels") {
                put(&mut manifests[&self.case.of], &full_path(key), value.unwrap_or_default());
            }
        }
        for (id, values) in stage.iter().flat_map(|stage| &stage.set) {
            let Some(values) = values else {
                manifests.shift_remove(id);
                continue;
            };
            let manifest = manifests.entry(id).or_insert_with(|| blank(id, &json!({})));
            values.iter().for_each(|(path, value)| put(manifest, &full_path(path), value.clone()));
        }
        manifests
    }

    /// A probe runs after every step, but a name destroys only once. The plan prints the one that counts next.
    fn use_printed_names(&self, names: &mut Value) {
        let plan = self.bench.lab.run(&["plan", "-o", "json"]).json();
        let printed: Vec<_> = plan["resources"].as_array().into_iter().flatten().map(|found| &found["id"]).collect();
        for name in names.as_array_mut().unwrap() {
            let exact = format!("{}@", name.as_str().unwrap());
            if let Some(id) = printed.iter().find(|id| id.as_str().unwrap().starts_with(&exact)) {
                *name = (*id).clone();
            }
        }
    }

    fn run(&self, stage: Option<&Stage>) -> Run {
        let (lab, mut manifests) = (&self.bench.lab, self.manifests(stage));
        let yaml = |manifest: &Value| format!("---\n{}", serde_yaml::to_string(manifest).unwrap());
        let mut project = manifests.shift_remove(PROJECT).unwrap();
        lab.write("trueup.yaml", yaml(&project));
        lab.declare(manifests.values().map(yaml).collect::<String>());
        stage.iter().flat_map(|stage| &stage.actions).for_each(|action| action.perform(lab));
        let stage_policy = stage.and_then(|stage| stage.set.get(PROJECT)?.as_ref());
        if stage_policy.is_some_and(|policy| policy.get("destroy").is_some_and(Value::is_array)) {
            self.use_printed_names(&mut project["spec"]["destroy"]);
            lab.write("trueup.yaml", yaml(&project));
        }
        let Some(arguments) = stage.and_then(|stage| stage.run.as_ref()) else { return lab.apply() };
        let input = std::fs::File::open(lab.dir().join("trueup.yaml")).unwrap();
        Run::of(lab.command(&[]).args(arguments).stdin(input))
    }
}

/// A sign is a regular expression that matches from the start of a line, or several joined by `&&`. `…` is any text.
fn shows(lines: &[String], sign: &str) -> bool {
    static COMPILED: Mutex<BTreeMap<String, Regex>> = Mutex::new(BTreeMap::new());
    sign.split(" && ").all(|part| {
        let compile = || Regex::new(&format!("(?-u)^(?:{})", part.replace('…', ".*"))).unwrap();
        let pattern = COMPILED.lock().unwrap().entry(part.to_owned()).or_insert_with(compile).clone();
        lines.iter().any(|line| pattern.is_match(line.trim_end().as_bytes()))
    })
}
