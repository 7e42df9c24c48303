//! Text that is given in place, read from a file, rendered from a template, or taken from a secret.

use super::Host;
use super::expand::{CLUSTER_LABEL, GROUP_LABEL, INDEX_LABEL};
use super::renderer::{Failure, MAX_STEPS, Rendered};
use super::{Resolver, exposure, stand_in};
use crate::base::document::{Problem, Scalar};
use crate::base::encryption::Ciphertext;
use crate::base::secret::Secret;
use crate::base::value::Mac;
use crate::manifest::tree::inside_tree;
use crate::plan::{self, Trust};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::collections::HashSet;
use std::collections::hash_map::Entry;

const PLACEHOLDER: &str = "not read";

#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Text {
    Literal(String),
    File { file: String },
    Template { template: String },
    Secret { secret: String },
    Age { age: Ciphertext },
}

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut age = Ciphertext::json_schema(generator);
        let about =
            "A secret as `trueup encrypt` or `age --armor` prints it. Valid only in passwords and cloud-init data.";
        age.insert("description".into(), about.into());
        json_schema!({
            "type": ["string", "object"],
            "properties": {
                "file": {"type": "string", "description": "A file to take as it is, relative to the project's root."},
                "template": {"type": "string", "description": "A Jinja template, relative to the project's root."},
                "secret": {"type": "string", "description": "The name of a secret in the host configuration. Valid only in passwords and cloud-init data."},
                "age": age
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

impl Content {
    pub fn public(text: String) -> Self {
        Self { text: Secret::new(text), sensitive: false }
    }
}

/// Whether any of the paths that a template uses leads to this key of `vars`.
pub(super) fn names_variable(used: &HashSet<String>, key: &str) -> bool {
    used.iter().any(|path| path == "vars" || path.split('.').take(2).eq(["vars", key]))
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
            self.warn(pointer, exposure::in_the_clear());
        }
        let password = Secret::new(content.text.expose().trim_end_matches(['\r', '\n']));
        if password.expose().trim().is_empty() {
            self.error(pointer, Problem::new("the password is empty").hint("leave the key out to set none"));
        }
        let field = pointer.trim_start_matches('/').replace('/', ".");
        let value = self.write_only(&field, &Content { text: password.clone(), sensitive: true });
        Some((password, value))
    }

    pub fn content(&mut self, pointer: &str, text: &Text) -> Option<Content> {
        let were_all_read = self.unreadable_secret.get().is_none();
        let mut exposed = None;
        let mut in_git = |source: String| {
            exposed = exposure::in_cloud_config(&source);
            source
        };
        let hidden = |text: Secret| Content { text, sensitive: true };
        let content = match text {
            Text::Literal(text) => Ok(Content::public(in_git(text.clone()))),
            Text::File { file } => self.read(file).map(in_git).map(Content::public),
            Text::Template { template } if self.has_failed(template) => return None,
            Text::Template { template } => {
                self.read(template).and_then(|source| self.render(template, &in_git(source)))
            }
            Text::Secret { secret } => self.secret(secret).map(hidden),
            Text::Age { age } => Ok(hidden(self.decrypt(age))),
        };
        if let Some(problem) = exposed {
            self.warn(pointer, problem);
        }
        if were_all_read && self.unreadable_secret.get().is_some() {
            self.warn(pointer, Problem::new("this host cannot read this secret, so what uses it is left as it is"));
        }
        let content = self.check(pointer, content)?;
        self.keep_redacted(pointer, text, &content);
        Some(content)
    }

    fn read(&self, path: &str) -> Result<String, Problem> {
        self.catalogue.budget.check()?;
        let text = inside_tree(path).and_then(|path| self.catalogue.tree.read(&path)).and_then(stand_in::named_text);
        let text = text.map_err(|problem| Problem { message: format!("`{path}` {}", problem.message), ..problem })?;
        self.catalogue.budget.spend_bytes(text.len(), path)?;
        Ok(text)
    }

    /// The only way to a secret or a key. There is none offline, and none for a pull request.
    pub(super) fn keeper_of_secrets(&self) -> Option<&dyn Host> {
        match self.desired.trust {
            Trust::Trusted => self.catalogue.host,
            Trust::Untrusted => None,
        }
    }

    /// A name that the host configuration lacks is a fault of the manifest.
    fn secret(&self, name: &str) -> Result<Secret, Problem> {
        if let Some(host) = self.catalogue.host {
            host.check_secret(name)?;
        }
        let Some(host) = self.keeper_of_secrets() else { return Ok(Secret::new(PLACEHOLDER)) };
        Ok(self.or_placeholder(host.secret(name)))
    }

    fn decrypt(&self, ciphertext: &Ciphertext) -> Secret {
        let Some(host) = self.keeper_of_secrets() else { return Secret::new(PLACEHOLDER) };
        let mut known = self.catalogue.decrypted.borrow_mut();
        let read = known.entry(ciphertext.to_string()).or_insert_with(|| ciphertext.decrypt(&host.read_age_keys()?));
        self.or_placeholder(read.clone())
    }

    /// A secret that this host cannot read holds the resource that uses it, and leaves the revision valid.
    fn or_placeholder(&self, read: Result<Secret, Problem>) -> Secret {
        read.unwrap_or_else(|problem| {
            self.unreadable_secret.get_or_init(|| problem);
            Secret::new(PLACEHOLDER)
        })
    }

    /// Whether a fault has been reported that running the template would only repeat.
    fn has_failed(&self, path: &str) -> bool {
        self.catalogue.failed_templates.borrow().contains(path) || self.catalogue.renderer.borrow().has_ended()
    }

    fn template_fault(&self, path: &str, failure: Failure, sensitive: bool) -> Problem {
        self.catalogue.failed_templates.borrow_mut().insert(path.to_owned());
        // A failed run does not say how far it came, so it is charged in full.
        if let Err(overrun) = self.catalogue.budget.spend_template_steps(MAX_STEPS as usize, path) {
            return overrun;
        }
        match failure {
            Failure::Mistake { line, kind, detail } => {
                let line = line.map(|line| format!(":{line}")).unwrap_or_default();
                let detail = match detail {
                    Some(detail) if !sensitive => format!(": {detail}"),
                    _ => String::new(),
                };
                Problem::new(format!("{path}{line}: {kind}{detail}"))
                    .hint("a template knows `name`, `cluster`, `group`, `index`, `vmid`, `host`, `nics` and `vars`")
            }
            Failure::Limit(excess) => Problem::new(format!("{path} {excess}")).hint("check its loops"),
            Failure::Broken(why) => Problem::new(format!("cannot render {path}: {why}"))
                .hint("check that trueup may start a second process of itself"),
        }
    }

    fn render(&self, path: &str, source: &str) -> Result<Content, Problem> {
        let mut renderer = self.catalogue.renderer.borrow_mut();
        let mut known = self.catalogue.template_variables.borrow_mut();
        let used = match known.entry(path.to_owned()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(renderer.variables(source).map_err(|failure| self.template_fault(path, failure, false))?)
            }
        };
        let mut context = self.template_context();
        if context.get("host").is_none()
            && used.iter().any(|path| path.split('.').next() == Some("host"))
            && let Some(why) = why_host_is_not_fixed(&self.manifest.spec.to_json(None))
        {
            self.catalogue.failed_templates.borrow_mut().insert(path.to_owned());
            return Err(Problem::new(format!("{path} uses `host`, but the host of {} is not fixed: {why}", self.id()))
                .hint("tie the guest to one `host`, or give the template the value under `vars`"));
        }
        let mut sensitive = false;
        if let Some(vars) = context["vars"].as_object_mut() {
            // Only what the template names, so that one secret does not make every template a secret.
            vars.retain(|key, _| names_variable(used, key));
            vars.values_mut().try_for_each(|value| self.reveal(value, &mut sensitive))?;
        }
        if sensitive && self.unreadable_secret.get().is_some() {
            // The template might fail on the placeholder, which would refuse the whole revision.
            return Ok(Content { text: Secret::new(PLACEHOLDER), sensitive });
        }
        let Rendered { mut text, steps } =
            renderer.render(source, context).map_err(|failure| self.template_fault(path, failure, sensitive))?;
        self.catalogue.budget.spend_template_steps(steps as usize, path)?;
        self.catalogue.budget.spend_bytes(text.len(), path)?;
        if source.ends_with('\n') && !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Content { text: Secret::new(text), sensitive })
    }

    fn reveal(&self, value: &mut Value, sensitive: &mut bool) -> Result<(), Problem> {
        match value {
            Value::Object(map) => {
                let only = |key: &str| if map.len() == 1 { map.get(key).and_then(Value::as_str) } else { None };
                let secret = match (only("secret"), only("age")) {
                    (Some(name), _) => self.secret(name)?,
                    (_, Some(text)) => self.decrypt(&Ciphertext::parse(text)?),
                    _ => return map.values_mut().try_for_each(|value| self.reveal(value, sensitive)),
                };
                *value = secret.expose().into();
                *sensitive = true;
            }
            Value::Array(items) => items.iter_mut().try_for_each(|value| self.reveal(value, sensitive))?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn template_context(&self) -> Value {
        let mut spec = self.manifest.spec.to_json(self.manifest.node.get("spec"));
        for (slot, nic) in spec["nics"].as_object_mut().into_iter().flatten() {
            if let Some(nic) = nic.as_object_mut() {
                nic.entry("mac").or_insert_with(|| json!(Mac::derived(self.project(), self.name().as_str(), slot)));
            }
        }
        let host = match why_host_is_not_fixed(&spec) {
            Some(_) => Value::Null,
            None => spec.get("host").unwrap_or(&spec["hosts"][0]).clone(),
        };
        let labels = &self.manifest.metadata.labels;
        let mut context = json!({
            "name": self.name(),
            "cluster": labels.get(CLUSTER_LABEL),
            "group": labels.get(GROUP_LABEL),
            "index": labels.get(INDEX_LABEL).and_then(|index| index.parse::<u32>().ok()),
            "vmid": spec["vmid"],
            "host": host,
            "nics": spec["nics"],
            "vars": spec["vars"].as_object().cloned().unwrap_or_default(),
        });
        // What a guest lacks must be undefined, so that using it is an error.
        if let Some(context) = context.as_object_mut() {
            context.retain(|_, value| !value.is_null());
        }
        context
    }
}

/// A guest that may be on any of several hosts stays where it is, which only the server knows.
fn why_host_is_not_fixed(spec: &Value) -> Option<&'static str> {
    let ignored = spec["lifecycle"]["ignore"].as_array().map_or(&[][..], Vec::as_slice);
    if spec["hosts"].as_array().is_some_and(|hosts| hosts.iter().any(|host| *host != hosts[0])) {
        Some("it may be on any of its `hosts`")
    } else if spec["ha"] == true {
        Some("HA may move it")
    } else if ignored.iter().any(|key| key == "host" || key == "hosts") {
        Some("`lifecycle.ignore` lets it be moved")
    } else {
        None
    }
}
