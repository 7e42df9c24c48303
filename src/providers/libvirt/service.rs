//! What pools and networks share: they are kept running, and start with the host unless told otherwise.

use crate::base::document::Problem;
use crate::manifest::Resolver;
use crate::plan::{Field, Update, Value};

const AUTOSTART: &str = "autostart";
pub const STATE: &str = "state";

#[derive(Clone, Copy)]
pub struct Service {
    pub is_active: bool,
    pub autostarts: bool,
}

pub fn fields(autostart: Option<bool>) -> impl Iterator<Item = Field> {
    let autostart = autostart.map(|on| Field::new(AUTOSTART, Value::text(on)));
    autostart.into_iter().chain([Field::new(STATE, Value::text("active"))])
}

/// Reports each field of a manifest that says `existing: true`.
pub fn refuse_changes(resolver: &mut Resolver, fields: &[Field]) {
    for key in fields.iter().filter_map(|field| field.key.split('.').next()).filter(|key| *key != STATE) {
        let problem = Problem::new(format!("with `existing` it is never changed, so it takes no `{key}`"));
        resolver.error(&format!("/{key}"), problem.hint("to take it over, set `lifecycle.adopt` instead"));
    }
}

pub fn default(key: &str) -> Option<Value> {
    (key == AUTOSTART).then(|| Value::text(true))
}

#[derive(Clone, Copy)]
pub enum Switch {
    Start,
    Autostart(bool),
}

impl Switch {
    pub fn summary(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Autostart(_) => "set autostart",
        }
    }
}

impl Service {
    /// Whether adopting it would leave it as it is.
    pub fn check_adoptable(self, is_held: bool) -> Result<(), Problem> {
        match (self.is_active, is_held) {
            (false, _) => Err(Problem::new("it is not running, and trueup would start it")),
            (_, true) => Err(Problem::new("it is on hold")),
            _ => Ok(()),
        }
    }

    pub fn read(self, key: &str) -> Option<Value> {
        match key {
            AUTOSTART => Some(Value::text(self.autostarts)),
            STATE => Some(Value::text(if self.is_active { "active" } else { "stopped" })),
            _ => None,
        }
    }

    /// For an update that has nothing but these two keys left. Starting comes last, since it ends a creation.
    pub fn next(self, declared_autostart: Option<bool>, update: &Update) -> Switch {
        let wanted = declared_autostart.unwrap_or(true);
        let is_due = update.mark.creating || update.changes.iter().any(|change| change.key == AUTOSTART);
        if is_due && self.autostarts != wanted { Switch::Autostart(wanted) } else { Switch::Start }
    }
}
