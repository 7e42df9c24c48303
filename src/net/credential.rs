//! A credential, given in place or by where to find it.

use crate::base::document::Problem;
use crate::base::secret::Secret;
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
    Systemd { systemd: String },
}

impl Credential {
    pub fn read_as(&self, key: &str, folder: &Path) -> Result<Secret, Problem> {
        self.read(folder).map_err(|problem| problem.under(key))
    }

    pub fn read(&self, folder: &Path) -> Result<Secret, Problem> {
        let (text, origin) = match self {
            Self::Literal(text)
                if text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).is_some_and(is_variable) =>
            {
                return Err(Problem::new("variables are not expanded").hint("write `{env: NAME}`"));
            }
            // Not quoted, since it may be the credential itself.
            Self::Env { env } if !is_variable(env) => {
                let problem = Problem::new("`env` is not the name of an environment variable");
                return Err(problem.hint("write it with no `$`, as in `{env: PVE_TOKEN}`"));
            }
            Self::Literal(text) => (text.clone(), "the value".to_owned()),
            Self::Env { env } => {
                let origin = format!("the environment variable {env}");
                let unset = || Problem::new(format!("{origin} is not set")).hint("set it for the trueup process");
                (std::env::var(env).map_err(|_| unset())?, origin)
            }
            Self::Systemd { systemd } => return Self::File { file: handed_over(systemd) }.read(folder),
            Self::File { file } => {
                let path = folder.join(file);
                let text = crate::net::read_file(&path).and_then(crate::base::document::decode_text);
                let origin = path.display().to_string();
                (
                    text.map_err(|problem| Problem { message: format!("{origin} {}", problem.message), ..problem })?,
                    origin,
                )
            }
        };
        match text.trim_end_matches(['\r', '\n']) {
            "" => Err(Problem::new(format!("{origin} is empty")).hint("put the credential there")),
            text if text.trim().is_empty() => {
                Err(Problem::new(format!("{origin} holds only blanks")).hint("put the credential there"))
            }
            text => Ok(Secret::new(text)),
        }
    }
}

/// Outside a service it is the file that the packaged unit hands over, so one configuration serves `plan` too.
fn handed_over(name: &str) -> PathBuf {
    let Some(folder) = std::env::var_os("CREDENTIALS_DIRECTORY").map(PathBuf::from) else {
        return Path::new("credentials").join(name);
    };
    // systemd puts the name of a folder of credentials before that of each file in it.
    Some(folder.join(name)).filter(|path| path.exists()).unwrap_or_else(|| folder.join(format!("trueup_{name}")))
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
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
                "file": {"type": "string", "description": "The file that holds the value. A final newline is dropped."},
                "systemd": {"type": "string", "description": "The name of a systemd credential. Outside a service, a file in `credentials/` beside this one."}
            },
            "additionalProperties": false,
            "minProperties": 1,
            "maxProperties": 1
        })
    }
}
