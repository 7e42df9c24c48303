//! Gives each `{expr: JINJA}` its value.

use super::budget::Budget;
use super::context::{self, Context, Groups};
use super::merge::{self, EXPRESSION};
use super::renderer::{Failure, Renderer};
use super::secret_form::SecretForm;
use crate::base::document::{Diagnostic, Node, Problem, Span, did_you_mean};
use crate::plan::is_within;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

/// What an expression is charged of the project's template steps. It has no loops, and its time is limited apart.
const STEPS_EACH: usize = 100;
/// A map with only one of these keys would make trueup read a file or a secret, or evaluate the text once more.
const CHOICES: [&str; 6] = ["file", "template", "secret", "age", "generated", EXPRESSION];

/// What the expressions in one place can use.
#[derive(Default)]
pub struct Scope {
    pub context: Context,
    pub groups: Option<Groups>,
    /// Paths such as `nics.net0.address` that still hang on an expression themselves. Whatever uses them waits.
    pub pending: Vec<String>,
    /// For a name that the context lacks: why.
    pub reasons: Vec<(&'static str, String)>,
}

/// What a walk over some values has come to.
#[derive(Default)]
pub struct Tally {
    pub filled: usize,
    /// The first expression that had to wait.
    pub waiting: Option<Span>,
    pub has_failed: bool,
}

pub struct Evaluator<'a> {
    budget: &'a Budget,
    renderer: Renderer,
    /// By an expression's text: the paths that it uses.
    used: HashMap<String, Rc<BTreeSet<String>>>,
    /// Those that have failed in the present manifest, and are not run again for each of its other nodes.
    failed: HashSet<Span>,
}

enum Outcome {
    Value(Node),
    Waits,
}

impl<'a> Evaluator<'a> {
    pub fn new(budget: &'a Budget) -> Self {
        Self { budget, renderer: Renderer::default(), used: HashMap::new(), failed: HashSet::new() }
    }

    pub fn begin_manifest(&mut self) {
        self.failed.clear();
    }

    /// Replaces every expression that need not wait. What is under `vars` is data, and stays as it is.
    pub fn fill(
        &mut self,
        node: &mut Node,
        schema: &Value,
        scope: &Scope,
        tally: &mut Tally,
        faults: &mut Vec<Diagnostic>,
    ) {
        if let Some(text) = merge::expression_in(node) {
            let span = text.span;
            if self.failed.contains(&span) || self.renderer.has_ended() || self.budget.check().is_err() {
                tally.has_failed = true;
                return;
            }
            match self.evaluate(text, scope) {
                Ok(Outcome::Value(value)) => {
                    *node = value;
                    tally.filled += 1;
                }
                Ok(Outcome::Waits) => tally.waiting = tally.waiting.or(Some(span)),
                Err(problem) => {
                    self.failed.insert(span);
                    faults.push(Diagnostic::error(span, problem));
                    tally.has_failed = true;
                }
            }
        } else if let Some(layers) = merge::stack_in(node) {
            for layer in layers.iter_mut() {
                self.fill(layer, schema, scope, tally, faults);
            }
            // A layer may have open values further down. Those merge like any other.
            if !layers.iter().any(merge::is_open) {
                merge::collapse(node, schema);
            }
        } else {
            for item in node.items_mut() {
                self.fill(item, &schema["items"], scope, tally, faults);
            }
            for entry in node.entries_mut().iter_mut().filter(|entry| entry.key != "vars") {
                self.fill(&mut entry.node, merge::schema_under(schema, &entry.key), scope, tally, faults);
            }
        }
    }

    fn evaluate(&mut self, written: &Node, scope: &Scope) -> Result<Outcome, Problem> {
        let Some(source) = written.as_str() else {
            let problem = Problem::new("`expr` takes one Jinja expression as text, without braces around it");
            return Err(
                problem.hint("write it as in `{expr: vars.memory}`, and quote it if it holds a comma or a bracket")
            );
        };
        let used = self.paths_in(source)?;
        let is_related =
            |pending: &String| used.iter().any(|path| is_within(path, pending) || is_within(pending, path));
        if scope.pending.iter().any(is_related) {
            return Ok(Outcome::Waits);
        }
        let context = narrowed(&scope.context, &used)?;
        let groups = if context::names(&*used, "groups") { scope.groups.as_ref() } else { None };
        self.budget.spend_template_steps(STEPS_EACH, "an expression")?;
        // What `vars[...]` picks shows only when it runs. It is a secret if a stand-in for those makes a difference.
        let mut with_stand_ins = None;
        if let Some(vars) = scope.context.get("vars").filter(|vars| used.contains("vars") && has_secret(vars)) {
            self.budget.spend_template_steps(STEPS_EACH, "an expression")?;
            let mut context = context.clone();
            context.insert("vars".into(), stand_in_for_secrets(vars));
            with_stand_ins = self.renderer.evaluate(source, context, groups).ok();
        }
        let evaluated = self.renderer.evaluate(source, context, groups);
        if with_stand_ins.is_some_and(|other| evaluated.as_ref().ok() != Some(&other)) {
            return Err(reads_secret("what it takes from `vars`"));
        }
        let value = evaluated.map_err(|failure| match failure {
            Failure::Mistake { is_undefined: true, .. } => undefined(&used, scope),
            other => explain(other),
        })?;
        let value = Node::from_json(written.span, value);
        self.budget.spend_copy(&value, "an expression")?;
        match choice_in(&value) {
            Some(key) => Err(Problem::new(format!("an expression yields data, and cannot yield `{{{key}: ...}}`"))
                .hint(format!("write `{{{key}: {{expr: ...}}}}` in the manifest itself"))),
            None => Ok(Outcome::Value(value)),
        }
    }

    fn paths_in(&mut self, source: &str) -> Result<Rc<BTreeSet<String>>, Problem> {
        if let Some(used) = self.used.get(source) {
            return Ok(used.clone());
        }
        let used = self.renderer.variables_of_expression(source).map_err(|failure| match explain(failure) {
            problem if source.contains("{{") => {
                problem.hint("write the expression without `{{ }}`, and join text with `~`")
            }
            problem => problem,
        })?;
        let used: Rc<BTreeSet<String>> = Rc::new(used.into_iter().collect());
        self.used.insert(source.to_owned(), used.clone());
        Ok(used)
    }
}

/// Only what the expression uses, and never a secret.
fn narrowed(context: &Context, used: &BTreeSet<String>) -> Result<Context, Problem> {
    let mut narrow = Context::new();
    for (name, value) in context.iter().filter(|(name, _)| context::names(used, name)) {
        let Some(vars) = value.as_object().filter(|_| name == "vars") else {
            narrow.insert(name.clone(), value.clone());
            continue;
        };
        if let Some(path) = used.iter().find(|path| reaches_secret(value, path)) {
            return Err(reads_secret(&format!("`{path}`")));
        }
        let named = vars.iter().filter(|(key, _)| context::names_variable(used, key));
        let mut vars = Value::Object(named.map(|(key, value)| (key.clone(), value.clone())).collect());
        drop_secrets(&mut vars);
        narrow.insert(name.clone(), vars);
    }
    Ok(narrow)
}

fn reads_secret(what: &str) -> Problem {
    Problem::new(format!("{what} holds a secret, which an expression cannot read"))
        .hint("name the secret in place, as in `password: {secret: NAME}`, or use it in a template")
}

fn stand_in_for_secrets(value: &Value) -> Value {
    match value {
        _ if SecretForm::of_json(value).is_some() => "(secret)".into(),
        Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), stand_in_for_secrets(value))).collect(),
        Value::Array(items) => items.iter().map(stand_in_for_secrets).collect(),
        other => other.clone(),
    }
}

fn has_secret(value: &Value) -> bool {
    match value {
        Value::Object(map) => SecretForm::of_json(value).is_some() || map.values().any(has_secret),
        Value::Array(items) => items.iter().any(has_secret),
        _ => false,
    }
}

/// `vars` alone does not count, since that is all that `vars[group]` is seen to use.
fn reaches_secret(vars: &Value, path: &str) -> bool {
    let Some(below) = path.strip_prefix("vars.") else { return false };
    let mut value = vars;
    for step in below.split('.') {
        value = &value[step];
        if SecretForm::of_json(value).is_some() {
            return true;
        }
    }
    has_secret(value)
}

fn drop_secrets(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| SecretForm::of_json(value).is_none());
            map.values_mut().for_each(drop_secrets);
        }
        Value::Array(items) => {
            items.retain(|item| SecretForm::of_json(item).is_none());
            items.iter_mut().for_each(drop_secrets);
        }
        _ => {}
    }
}

fn choice_in(value: &Node) -> Option<&str> {
    match value.entries() {
        [only] if CHOICES.contains(&only.key.as_str()) && only.node.as_str().is_some() => Some(&only.key),
        [only] if only.key == EXPRESSION => Some(EXPRESSION),
        _ => value.children().find_map(choice_in),
    }
}

/// Jinja does not say what was undefined, so this looks for a path that leads nowhere.
fn undefined(used: &BTreeSet<String>, scope: &Scope) -> Problem {
    for path in used {
        let mut steps = path.split('.');
        let name = steps.next().unwrap_or_default();
        let root = if name == "groups" { scope.groups.as_deref() } else { scope.context.get(name) };
        let Some(mut value) = root else {
            // Jinja's own functions are among the paths too.
            if ["range", "dict", "namespace"].contains(&name) {
                continue;
            }
            let reason = scope.reasons.iter().find(|(lacking, _)| *lacking == name).map(|(_, why)| why.clone());
            let known = scope.context.keys().map(String::as_str).chain(scope.groups.as_ref().map(|_| "groups"));
            let known: Vec<String> = known.map(|name| format!("`{name}`")).collect();
            let hint = reason
                .unwrap_or_else(|| format!("the names known here are {}; put plain text in quotes", known.join(", ")));
            return Problem::new(format!("the expression uses `{name}`, which is not known here")).hint(hint);
        };
        for step in steps {
            let Some(map) = value.as_object() else { break };
            let Some(next) = map.get(step) else {
                let hint = did_you_mean(step, map.keys().map(String::as_str))
                    .unwrap_or_else(|| format!("set it, or write `{path} | default(...)`"));
                return Problem::new(format!("the expression uses `{path}`, which is not set")).hint(hint);
            };
            value = next;
        }
    }
    let hint =
        "check each index and key in it; a node has an `address` only if that is static, and secrets are left out";
    Problem::new("the expression uses a value that is not set").hint(hint)
}

fn explain(failure: Failure) -> Problem {
    match failure {
        Failure::Mistake { kind, detail, .. } => {
            let detail = detail.map(|detail| format!(": {detail}")).unwrap_or_default();
            Problem::new(format!("the expression fails with {kind}{detail}"))
                .hint("write one Jinja expression, as in `vars.subnet ~ '.1'`")
        }
        Failure::Limit(excess) => Problem::new(format!("the expression {excess}")).hint("make it smaller"),
        Failure::Broken(why) => Problem::new(format!("cannot evaluate the expression: {why}"))
            .hint("check that trueup may start a second process of itself"),
    }
}
