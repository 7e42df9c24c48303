//! The keys that an update sets, deletes and reverts.

use super::call::Call;
use super::error::{Outcome, ensure, ensure_parameter};
use super::properties::{Properties, split_list};

pub struct Change {
    pub set: Properties,
    pub delete: Vec<String>,
    pub revert: Vec<String>,
}

impl Change {
    pub fn new(call: &Call, set: Properties) -> Outcome<Self> {
        let list = |parameter: &str| -> Outcome<Vec<String>> {
            let keys = split_list(call.params.text(parameter)).map(|key| if key == "cdrom" { "ide2" } else { key });
            keys.map(|key| {
                ensure_parameter!(
                    call.kind.options().rule(key, call.version()).is_some(),
                    parameter,
                    "unknown option '{key}'"
                );
                ensure_parameter!(
                    !set.has(key),
                    "delete",
                    "you can't use '-{key}' and -{parameter} {key}' at the same time"
                );
                Ok(key.to_owned())
            })
            .collect()
        };
        let (delete, revert) = (list("delete")?, list("revert")?);
        ensure!(!(set.0.is_empty() && delete.is_empty() && revert.is_empty()), "no options specified");
        Ok(Self { set, delete, revert })
    }

    pub fn names(&self, key: &str) -> bool {
        self.set.has(key) || self.delete.iter().any(|deleted| deleted == key)
    }
}
