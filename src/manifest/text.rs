//! Text that is given in place, read from a file, rendered from a template, or taken from a secret.

use super::Resolver;
use super::expand::{CLUSTER_LABEL, GROUP_LABEL, INDEX_LABEL};
use crate::config::HostConfig;
use crate::document::{Problem, decode_text};
use crate::plan::{self, Trust};
use crate::secret::Secret;
use crate::source::inside_tree;
use crate::value::Mac;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::io;

const TEMPLATE_FUEL: u64 = 1_000_000;
const MAX_RENDERED_BYTES: usize = 16 << 20;

#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Text {
    Literal(String),
    File { file: String },
    Template { template: String },
    Secret { secret: String },
}

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "object"],
            "properties": {
                "file": {"type": "string", "description": "A file to take as it is, relative to the project's root."},
                "template": {"type": "string", "description": "A Jinja template, relative to the project's root."},
                "secret": {"type": "string", "description": "The name of a secret in the host configuration. Valid only in passwords and cloud-init data."}
            },
            "additionalProperties": false,
            "minProperties": 1,
            "maxProperties": 1
        })
    }
}

/// Text that is never printed, even where it was written in the clear.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Password(Text);

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            // Not a string of stars, which would be set as the password if the output were applied.
            Text::Literal(_) => Text::Secret { secret: "not shown".into() }.serialize(serializer),
            other => other.serialize(serializer),
        }
    }
}

pub struct Content {
    pub text: Secret,
    /// Whether a secret went into it.
    pub sensitive: bool,
}

/// Stops a template at the limit, before its output fills the memory.
#[derive(Default)]
struct Rendered {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl io::Write for Rendered {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.is_cut |= self.bytes.len() + more.len() > MAX_RENDERED_BYTES;
        if self.is_cut { Err(io::ErrorKind::FileTooLarge.into()) } else { self.bytes.write(more) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Resolver<'_, '_> {
    /// Text that may be shown, and so may hold no secret.
    pub fn plain_text(&mut self, pointer: &str, text: &Text) -> Option<String> {
        let content = self.content(pointer, text)?;
        if content.sensitive {
            let problem = Problem::new("a secret cannot be used here, where anyone could read it");
            self.error(pointer, problem.hint("secrets are valid only in passwords and cloud-init data"));
            return None;
        }
        Some(content.text.expose().to_owned())
    }

    /// The password, and the value by which the planner knows it.
    pub fn password(&mut self, pointer: &str, Password(text): &Password) -> Option<(Secret, plan::Value)> {
        let content = self.content(pointer, text)?;
        if !content.sensitive {
            let problem = Problem::new("this password is in Git in the clear");
            self.warn(
                pointer,
                problem.hint("write `{secret: NAME}`, and put it under `secrets` in the host configuration"),
            );
        }
        let password = Secret::new(content.text.expose().trim_end_matches(['\r', '\n']));
        if password.expose().is_empty() {
            self.error(pointer, Problem::new("the password is empty").hint("leave the key out to set none"));
        }
        let value = self.hidden(&password);
        Some((password, value))
    }

    /// A write-only value.
    pub fn hidden(&self, secret: &Secret) -> plan::Value {
        let projects = self.desired.project_names().filter(|_| self.keeper_of_secrets().is_some());
        plan::Value::Secret(projects.map(|project| secret.fingerprint(project)).collect())
    }

    pub fn content(&mut self, pointer: &str, text: &Text) -> Option<Content> {
        let open = |text: String| Content { text: Secret::new(text), sensitive: false };
        let content = match text {
            Text::Literal(text) => Ok(open(text.clone())),
            Text::File { file } => self.read(file).map(open),
            Text::Template { template } => self.read(template).and_then(|source| self.render(template, &source)),
            Text::Secret { secret } => self.secret(secret).map(|text| Content { text, sensitive: true }),
        };
        self.check(pointer, content)
    }

    fn read(&self, path: &str) -> Result<String, Problem> {
        self.catalogue.budget.check()?;
        let text = inside_tree(path).and_then(|path| self.catalogue.tree.read(&path)).and_then(decode_text);
        let text = text.map_err(|problem| Problem { message: format!("`{path}` {}", problem.message), ..problem })?;
        self.catalogue.budget.spend_bytes(text.len(), path)?;
        Ok(text)
    }

    /// The only way to a secret or a key. There is none offline, and none for a pull request.
    fn keeper_of_secrets(&self) -> Option<&HostConfig> {
        self.catalogue.config.filter(|_| self.desired.trust == Trust::Trusted)
    }

    fn secret(&self, name: &str) -> Result<Secret, Problem> {
        self.catalogue.config.map(|config| config.secret_source(name)).transpose()?;
        self.keeper_of_secrets().map_or_else(|| Ok(Secret::new("not read")), |config| config.secret(name))
    }

    fn render(&self, path: &str, source: &str) -> Result<Content, Problem> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(TEMPLATE_FUEL));
        let failed = |error: minijinja::Error, sensitive: bool| {
            let line = error.line().map(|line| format!(":{line}")).unwrap_or_default();
            let detail = error.detail().filter(|_| !sensitive).map(|detail| format!(": {detail}")).unwrap_or_default();
            Problem::new(format!("{path}{line}: {}{detail}", error.kind()))
                .hint("a template knows `name`, `cluster`, `group`, `index`, `vmid`, `host`, `nics` and `vars`")
        };
        let template = environment.template_from_named_str(path, source).map_err(|error| failed(error, false))?;
        let used = template.undeclared_variables(true);
        let mut context = self.template_context();
        let mut sensitive = false;
        if let Some(vars) = context["vars"].as_object_mut() {
            // Only what the template names, so that one secret does not make every template a secret.
            let is_used =
                |key: &str| used.iter().any(|path| path == "vars" || path.split('.').take(2).eq(["vars", key]));
            vars.retain(|key, _| is_used(key));
            vars.values_mut().try_for_each(|value| self.reveal(value, &mut sensitive))?;
        }
        let mut output = Rendered::default();
        let result = template.render_captured_to(minijinja::value::Serde(&context), &mut output).map(drop);
        self.catalogue.budget.spend_bytes(output.bytes.len(), path)?;
        if output.is_cut {
            return Err(Problem::new(format!("{path} renders to more than 16 MiB")).hint("check its loops"));
        }
        result.map_err(|error| failed(error, sensitive))?;
        let mut text = String::from_utf8_lossy(&output.bytes).into_owned();
        if source.ends_with('\n') && !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Content { text: Secret::new(text), sensitive })
    }

    fn reveal(&self, value: &mut Value, sensitive: &mut bool) -> Result<(), Problem> {
        match value {
            Value::Object(map) => match map.get("secret").and_then(Value::as_str).filter(|_| map.len() == 1) {
                Some(name) => (*value, *sensitive) = (self.secret(name)?.expose().into(), true),
                None => map.values_mut().try_for_each(|value| self.reveal(value, sensitive))?,
            },
            Value::Array(items) => items.iter_mut().try_for_each(|value| self.reveal(value, sensitive))?,
            _ => {}
        }
        Ok(())
    }

    fn template_context(&self) -> Value {
        let mut spec = self.manifest.spec.to_json();
        for (slot, nic) in spec["nics"].as_object_mut().into_iter().flatten() {
            if let Some(nic) = nic.as_object_mut() {
                nic.entry("mac").or_insert_with(|| json!(Mac::derived(self.project(), self.name().as_str(), slot)));
            }
        }
        let labels = &self.manifest.metadata.labels;
        let mut context = json!({
            "name": self.name(),
            "cluster": labels.get(CLUSTER_LABEL),
            "group": labels.get(GROUP_LABEL),
            "index": labels.get(INDEX_LABEL).and_then(|index| index.parse::<u32>().ok()),
            "vmid": spec["vmid"],
            "host": spec["host"],
            "nics": spec["nics"],
            "vars": spec["vars"].as_object().cloned().unwrap_or_default(),
        });
        // What a guest lacks must be undefined, so that using it is an error.
        context.as_object_mut().into_iter().for_each(|context| context.retain(|_, value| !value.is_null()));
        context
    }
}
