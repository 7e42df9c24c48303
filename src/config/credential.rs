//! A credential, given in place or by where to find it.

use crate::document::Problem;
use crate::secret::Secret;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use std::borrow::Cow;
use std::path::{Path, PathBuf};

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum Credential {
    Literal(String),
    Env { env: String },
    File { file: PathBuf },
}

impl Credential {
    pub fn read_as(&self, key: &str, folder: &Path) -> Result<Secret, Problem> {
        self.read(folder).map_err(|problem| problem.under(key))
    }

    pub fn read(&self, folder: &Path) -> Result<Secret, Problem> {
        let (text, origin) = match self {
            Self::Literal(text) => (text.clone(), "the value".to_owned()),
            Self::Env { env } => {
                let origin = format!("the environment variable {env}");
                let unset = || Problem::new(format!("{origin} is not set")).hint("set it for the trueup process");
                (std::env::var(env).map_err(|_| unset())?, origin)
            }
            Self::File { file } => {
                let path = folder.join(file);
                let text = crate::source::read_file(&path).and_then(crate::document::decode_text);
                let origin = path.display().to_string();
                (
                    text.map_err(|problem| Problem { message: format!("{origin} {}", problem.message), ..problem })?,
                    origin,
                )
            }
        };
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(Problem::new(format!("{origin} is empty")).hint("put the credential there")),
            text => Ok(Secret::new(text)),
        }
    }
}

impl JsonSchema for Credential {
    fn schema_name() -> Cow<'static, str> {
        "Credential".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "object"],
            "properties": {
                "env": {"type": "string", "description": "The environment variable that holds the value."},
                "file": {"type": "string", "description": "The file that holds the value. A final newline is dropped."}
            },
            "additionalProperties": false,
            "minProperties": 1,
            "maxProperties": 1
        })
    }
}
