//! What may be shown of passwords and cloud-init data. It follows from the manifests alone, and no secret is read.

mod masks;

use super::Resolver;
use super::budget::Budget;
use super::context::{self, Context, Groups};
use super::renderer::{MAX_STEPS, Renderer};
use super::text::{Content, NamedFile, Text};
use crate::base::document::decode_text;
use masks::Masks;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The write-only fields whose text is shown. Any other is a secret as a whole.
const SHOWN_FIELDS: [&str; 4] =
    ["cloudInit.userData", "cloudInit.metaData", "cloudInit.networkConfig", "cloudInit.vendorData"];

pub fn is_shown(key: &str) -> bool {
    SHOWN_FIELDS.contains(&key)
}

#[derive(Clone, PartialEq)]
pub struct Redacted {
    /// With a mask in the place of each secret. `None` if nothing of it may be shown.
    pub text: Option<Arc<str>>,
    /// A digest of how the manifests write its secrets, if it has any. It is compared, and never shown or stored.
    pub secrets: Option<[u8; 32]>,
}

/// By the resource's `Kind/name`, and then the field's key.
pub type Redactions = BTreeMap<String, BTreeMap<String, Redacted>>;

/// Renders templates again, with masks for secrets. A mask can send a template down another path, so this has a
/// process and a budget of its own, and never makes a revision invalid.
#[derive(Default)]
pub struct Redactor {
    renderer: Renderer,
    budget: Budget,
    pub(super) redactions: Redactions,
}

impl Redactor {
    fn render(&mut self, path: &str, source: &str, context: Context, groups: Option<&Groups>) -> Option<String> {
        self.budget.check().ok()?;
        let rendered = self.renderer.render(source, context, groups).ok();
        let steps = rendered.as_ref().map_or(MAX_STEPS, |rendered| rendered.steps);
        self.budget.spend_template_steps(steps as usize, path).ok()?;
        let text = rendered?.text;
        self.budget.spend_bytes(text.len(), path).ok()?;
        Some(text)
    }
}

impl Resolver<'_, '_> {
    /// `content` is what `text` has resolved to.
    pub(super) fn keep_redacted(&self, pointer: &str, text: &Text, content: &Content) {
        let key = pointer.trim_start_matches('/').replace('/', ".");
        let mut masks = Masks::default();
        let plain = match text {
            Text::Literal(_) | Text::File { .. } => Some(content.text.expose().to_owned()),
            Text::Template { template } => {
                self.render_masked(&self.named_file(pointer, "template", template), content, &mut masks)
            }
            Text::Secret { .. } | Text::Age { .. } | Text::Generated { .. } => {
                masks.hide(&serde_json::to_string(text).unwrap_or_default());
                None
            }
        };
        let text = match plain {
            Some(plain) if is_shown(&key) => Some(masks.in_text(&plain).into()),
            Some(plain) => {
                masks.hide(plain.trim_end_matches(['\r', '\n']));
                None
            }
            None => None,
        };
        let redacted = Redacted { text, secrets: masks.digest() };
        self.catalogue.redactor.borrow_mut().redactions.entry(self.id().text()).or_default().insert(key, redacted);
    }

    fn render_masked(&self, file: &NamedFile, content: &Content, masks: &mut Masks) -> Option<String> {
        let (path, mut context) = (file.to_string(), self.template_context());
        let known = self.catalogue.template_variables.borrow();
        let used = known.get(&path)?;
        if let Some(Value::Object(vars)) = context.get_mut("vars") {
            vars.retain(|key, _| context::names_variable(used, key));
            for (key, value) in vars {
                masks.in_variable(key, value);
            }
        }
        if masks.is_empty() {
            return (!content.sensitive).then(|| content.text.expose().to_owned());
        }
        let source = self.bytes_of(file).and_then(decode_text).ok()?;
        let groups = if context::names(used, "groups") { self.groups() } else { None };
        let rendered = self.catalogue.redactor.borrow_mut().render(&path, &source, context.clone(), groups);
        if rendered.is_none() {
            // Nothing can be shown, but a change must still be noticed.
            masks.hide(&source);
            masks.hide(&Value::Object(context).to_string());
        }
        rendered
    }
}
