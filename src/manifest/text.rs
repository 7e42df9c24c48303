//! Text that is given in place, read from a file, rendered from a template, or taken from a secret.

use super::Host;
use super::context::{self, Context, Groups, names_variable};
use super::expand::CLUSTER_LABEL;
use super::renderer::{Failure, MAX_STEPS, Rendered};
use super::secret_form::{GeneratedName, SecretForm, no_key_to_generate};
use super::{Resolver, braces, exposure, is_shown, stand_in};
use crate::base::document::{Problem, Scalar};
use crate::base::encryption::Ciphertext;
use crate::base::secret::Secret;
use crate::manifest::tree::inside_tree;
use crate::plan::{self, Trust};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use std::borrow::Cow;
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
    Generated { generated: GeneratedName },
}

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut age = Ciphertext::json_schema(generator);
        let about = "A secret as `trueup encrypt` or `age --armor` prints it. Valid only in passwords, keys and cloud-init data.";
        age.insert("description".into(), about.into());
        let mut generated = GeneratedName::json_schema(generator);
        let about =
            "The name of a secret that is derived from `secretKey`. Valid only in passwords, keys and cloud-init data.";
        generated.insert("description".into(), about.into());
        json_schema!({
            "type": ["string", "object"],
            "properties": {
                "file": {"type": "string", "description": "A file to take as it is, relative to the project's root."},
                "template": {"type": "string", "description": "A Jinja template, relative to the project's root."},
                "secret": {"type": "string", "description": "The name of a secret in the host configuration. Valid only in passwords, keys and cloud-init data."},
                "age": age,
                "generated": generated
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

/// A file that a manifest names.
pub(super) struct NamedFile<'a> {
    /// The included folder in which it lies, if a profile there names it.
    folder: Option<&'a str>,
    path: &'a str,
}

/// From the project's folder.
impl std::fmt::Display for NamedFile<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.folder {
            Some(folder) => write!(f, "{folder}/{}", self.path),
            None => f.write_str(self.path),
        }
    }
}

/// Whether it stands for a secret that was not read, as offline and in a pull request.
pub fn is_placeholder(secret: &Secret) -> bool {
    secret.expose().contains(PLACEHOLDER)
}

impl Resolver<'_, '_> {
    /// Text that may be shown, and so may hold no secret.
    pub fn plain_text(&mut self, pointer: &str, text: &Text) -> Option<String> {
        let content = self.content(pointer, text)?;
        if content.sensitive {
            let problem = Problem::new("a secret cannot be used here, where anyone could read it");
            self.error(pointer, problem.hint("secrets are valid only in passwords, keys and cloud-init data"));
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
            Text::File { file } => self.read(&self.named_file(pointer, "file", file)).map(in_git).map(Content::public),
            Text::Template { template } => {
                let file = self.named_file(pointer, "template", template);
                let path = file.to_string();
                if self.has_failed(&path) {
                    return None;
                }
                self.read(&file).and_then(|source| self.render(&path, &in_git(source)))
            }
            Text::Generated { generated } => Ok(hidden(self.generate(generated))),
            Text::Secret { secret } => self.secret(secret).map(hidden),
            Text::Age { age } => Ok(hidden(self.decrypt(age))),
        };
        if let Some(problem) = exposed {
            self.warn(pointer, problem);
        }
        if were_all_read && self.unreadable_secret.get().is_some() {
            let cause = self.unreadable_secret.get().map(ToString::to_string).unwrap_or_default();
            let problem = Problem::new("this host cannot read this secret, so what uses it is left as it is");
            self.warn(pointer, problem.hint(cause));
        }
        if self.has_generated_under_new_key.take() {
            let problem =
                Problem::new("the `secretKey` is being replaced, and that gives each generated secret a new value");
            let hint = "to keep a value, print it under the old key with `trueup secret NAME`, and use it as a secret";
            self.warn(pointer, problem.hint(hint));
        }
        let content = self.check(pointer, content)?;
        if let Text::File { file } = text
            && !is_shown(&pointer.trim_start_matches('/').replace('/', "."))
            && let Some(name) = braces::placeholder_in(content.text.expose())
        {
            let problem =
                Problem::new(format!("`{file}` is taken as it is, so `{{{{ {name} }}}}` in it is plain text"));
            self.warn(pointer, problem.hint("to have it expanded, write `template` in place of `file`"));
        }
        self.keep_redacted(pointer, text, &content);
        Some(content)
    }

    /// `key` is the one under `pointer` that has the path.
    pub(super) fn named_file<'f>(&'f self, pointer: &str, key: &str, path: &'f str) -> NamedFile<'f> {
        let profile = self.catalogue.library.profiles.holding(self.span(&format!("{pointer}/{key}")));
        NamedFile { folder: profile.and_then(|profile| profile.folder.as_deref()), path }
    }

    pub(super) fn bytes_of(&self, file: &NamedFile) -> Result<Vec<u8>, Problem> {
        let library = &self.catalogue.library;
        match file.folder.and_then(|folder| library.included.get(folder)) {
            Some(included) => {
                let leaves =
                    |_| Problem::new("lies outside the folder of its profile").hint("name a file in that folder");
                included.read(&inside_tree(file.path).map_err(leaves)?)
            }
            None => library.tree.read(&inside_tree(file.path)?),
        }
    }

    fn read(&self, file: &NamedFile) -> Result<String, Problem> {
        self.catalogue.budget.check()?;
        let text = self.bytes_of(file).and_then(stand_in::named_text);
        let text = text.map_err(|problem| Problem { message: format!("`{file}` {}", problem.message), ..problem })?;
        self.catalogue.budget.spend_bytes(text.len(), file.path)?;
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

    fn generate(&self, name: &GeneratedName) -> Secret {
        let Some(host) = self.keeper_of_secrets() else { return Secret::new(PLACEHOLDER) };
        self.or_placeholder(match self.catalogue.keyring.get_or_init(|| host.read_keyring()) {
            Ok(Some(keyring)) => {
                self.has_generated_under_new_key.set(!keyring.former.is_empty() || !keyring.lost.is_empty());
                Ok(keyring.current.derive(&name.0))
            }
            Ok(None) => Err(no_key_to_generate()),
            Err(problem) => Err(problem.clone()),
        })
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
            Failure::Mistake { line, kind, detail, .. } => {
                let line = line.map(|line| format!(":{line}")).unwrap_or_default();
                let detail = match detail {
                    Some(detail) if !sensitive => format!(": {detail}"),
                    _ => String::new(),
                };
                Problem::new(format!("{path}{line}: {kind}{detail}"))
                    .hint(format!("a template knows {}", context::KNOWN_NAMES))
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
            && context::names(&*used, "host")
            && let Some(why) = context::why_host_is_not_fixed(&self.manifest.spec.to_json(None))
        {
            self.catalogue.failed_templates.borrow_mut().insert(path.to_owned());
            return Err(Problem::new(format!("{path} uses `host`, but the host of {} is not fixed: {why}", self.id()))
                .hint("tie the guest to one `host`, or give the template the value under `vars`"));
        }
        let mut sensitive = false;
        if let Some(Value::Object(vars)) = context.get_mut("vars") {
            // Only what the template names, so that one secret does not make every template a secret.
            vars.retain(|key, _| names_variable(&*used, key));
            vars.values_mut().try_for_each(|value| self.reveal(value, &mut sensitive))?;
        }
        if sensitive && self.unreadable_secret.get().is_some() {
            // The template might fail on the placeholder, which would refuse the whole revision.
            return Ok(Content { text: Secret::new(PLACEHOLDER), sensitive });
        }
        let groups = if context::names(&*used, "groups") { self.groups() } else { None };
        let Rendered { mut text, steps } =
            renderer.render(source, context, groups).map_err(|failure| match failure {
                Failure::Mistake { is_undefined: true, .. }
                    if context::names(&*used, "vmid") && self.desired.ids.given.contains_key(self.id()) =>
                {
                    self.catalogue.failed_templates.borrow_mut().insert(path.to_owned());
                    Problem::new(format!(
                        "{path} uses `vmid`, but the id of {} is chosen only when it is created",
                        self.id()
                    ))
                    .hint("use `name` or `index`, or give the guest a `vmid`")
                }
                failure => self.template_fault(path, failure, sensitive),
            })?;
        self.catalogue.budget.spend_template_steps(steps as usize, path)?;
        self.catalogue.budget.spend_bytes(text.len(), path)?;
        if source.ends_with('\n') && !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Content { text: Secret::new(text), sensitive })
    }

    fn reveal(&self, value: &mut Value, sensitive: &mut bool) -> Result<(), Problem> {
        let secret = match SecretForm::of_json(value) {
            Some(SecretForm::Named(name)) => self.secret(name)?,
            Some(SecretForm::Encrypted(text)) => self.decrypt(&Ciphertext::parse(text)?),
            Some(SecretForm::Generated(name)) => self.generate(&GeneratedName::parse(name)?),
            None => {
                return match value {
                    Value::Object(map) => map.values_mut().try_for_each(|value| self.reveal(value, sensitive)),
                    Value::Array(items) => items.iter_mut().try_for_each(|value| self.reveal(value, sensitive)),
                    _ => Ok(()),
                };
            }
        };
        *value = secret.expose().into();
        *sensitive = true;
        Ok(())
    }

    pub(super) fn template_context(&self) -> Context {
        let node = &self.manifest.node;
        context::of_manifest(self.project(), node, self.manifest.spec.to_json(node.get("spec")))
    }

    pub(super) fn groups(&self) -> Option<&Groups> {
        self.catalogue.library.groups.get(self.manifest.metadata.labels.get(CLUSTER_LABEL)?)
    }
}
