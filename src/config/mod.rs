//! The host configuration: endpoints, credentials and permissions. It never comes from a fetched repository.

mod commands;
mod delivery;
mod election;
mod file;
mod home;
mod outreach;
mod process_group;

use crate::manifest::Courier;
pub use commands::Commands;
use delivery::Delivery;
pub use election::{ElectionConfig, EtcdConfig};
pub use file::{GitConfig, SignersConfig, StatusConfig};
pub use outreach::{
    AppConfig, DigestConfig, ForgeConfig, Forks, ListenAddress, NotificationConfig, Product, Style, Topic,
};

use crate::base::document::{self, Checker, Diagnostic, Faults, Problem, Sources, did_you_mean};
use crate::base::encryption::Keys;
use crate::base::mark::KeyId;
use crate::base::secret::Secret;
use crate::base::secret_key::{Keyring, SecretKey};
use crate::base::value::Name;
use crate::manifest::tree::Tree;
use crate::manifest::{Host, Loaded, Loader};
use crate::net::Credential;
use crate::plan::Trust;
use crate::provider::Builtins;
use crate::provider::config::{self as providers, NamedProvider};
use file::ConfigFile;
use std::any::Any;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct HostConfig {
    pub builtins: &'static Builtins,
    /// Relative paths in the file start here.
    pub folder: PathBuf,
    pub project: Option<Name>,
    pub source: Option<GitConfig>,
    pub status: StatusConfig,
    pub forge: Option<ForgeConfig>,
    pub listen: Option<ListenAddress>,
    pub listen_token: Option<Credential>,
    pub notifications: Vec<NotificationConfig>,
    pub digest: Option<DigestConfig>,
    pub election: Option<ElectionConfig>,
    pub providers: Vec<NamedProvider>,
    pub commands: Commands,
    pub cache_dir: PathBuf,
    pub secrets: BTreeMap<String, Credential>,
    pub age_keys: Vec<Credential>,
    secret_key: Option<Credential>,
    former_secret_keys: Vec<Credential>,
    lost_secret_keys: Vec<KeyId>,
}

fn user_folder(variable: &str, below_home: &str) -> Option<PathBuf> {
    let set = std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    set.or_else(|| Some(std::env::home_dir()?.join(below_home)))
}

/// The file that was named, or else the first of the usual places that has one.
fn locate(named: Option<&Path>) -> Result<PathBuf, Problem> {
    let usual = user_folder("XDG_CONFIG_HOME", ".config").into_iter().chain([PathBuf::from("/etc")]);
    let usual: Vec<PathBuf> = usual.map(|folder| folder.join("trueup/config.yaml")).collect();
    named.map(Path::to_owned).or_else(|| usual.iter().find(|path| path.exists()).cloned()).ok_or_else(|| {
        let places: Vec<_> = usual.iter().map(|path| path.display().to_string()).collect();
        Problem::new("there is no host configuration")
            .hint(format!("run `trueup init`, pass --config FILE, set TRUEUP_CONFIG, or write {}", places.join(" or ")))
    })
}

/// Where the host configuration is, or else where a new one goes.
pub fn place_for(named: Option<&Path>) -> Result<PathBuf, Problem> {
    locate(named)
        .or_else(|absent| Ok(user_folder("XDG_CONFIG_HOME", ".config").ok_or(absent)?.join("trueup/config.yaml")))
}

impl HostConfig {
    pub fn load(builtins: &'static Builtins, named: Option<&Path>) -> Result<Self, Faults> {
        Self::read(builtins, named, true)
    }

    /// For a verb that talks to none of them, and whose user may not be allowed their credentials.
    pub fn load_without_providers(builtins: &'static Builtins, named: Option<&Path>) -> Result<Self, Faults> {
        Self::read(builtins, named, false)
    }

    fn read(builtins: &'static Builtins, named: Option<&Path>, with_providers: bool) -> Result<Self, Faults> {
        let path = locate(named)?;
        let shown = path.display().to_string();
        let text = crate::net::read_file(&path).and_then(document::decode_text).map_err(|problem| Problem {
            message: format!("the host configuration {shown} {}", problem.message),
            ..problem
        })?;
        let mut sources = Sources::default();
        let start = sources.add(&shown, text);
        let (documents, syntax_error) = document::parse(sources.rest(start), start);
        let mut diagnostics: Vec<_> = syntax_error.into_iter().collect();
        if let Some(second) = documents.get(1) {
            let problem =
                Problem::new("the host configuration holds a second document").hint("remove the `---` before it");
            diagnostics.push(Diagnostic::error(second.root.span, problem));
        }
        let folder =
            std::path::absolute(&path).ok().and_then(|path| Some(path.parent()?.to_owned())).unwrap_or_default();
        let config = documents.into_iter().next().and_then(|mut document| {
            diagnostics.append(&mut document.diagnostics);
            home::expand(&mut document.root);
            // The check cuts faulty values, which the providers would then find missing.
            let as_written = document.root.clone();
            let file = Checker::<ConfigFile>::new().check(&mut document.root, &sources, &mut diagnostics)?.value;
            diagnostics.extend(file.cross_check(&document.root));
            let providers = if with_providers {
                providers::connect_all(builtins.provider_types, &as_written, &folder, &sources, &mut diagnostics)
            } else {
                Vec::new()
            };
            let commands = Commands { folder: folder.clone(), named: file.commands.clone() };
            diagnostics.extend(commands.check(&document.root));
            let default_cache =
                || user_folder("XDG_CACHE_HOME", ".cache").unwrap_or("/var/cache".into()).join("trueup");
            let cache_dir = file.cache_dir.map_or_else(default_cache, |path| folder.join(path));
            let ConfigFile { project, mut source, status, forge, listen, notifications, digest, secrets, .. } = file;
            if let Some((source, forge)) = source.as_mut().zip(forge.as_ref()) {
                source.borrow_token(forge, &folder);
            }
            Some(Self {
                builtins,
                folder,
                project,
                source,
                status,
                forge,
                listen,
                listen_token: file.listen_token,
                notifications,
                digest,
                election: file.election,
                providers,
                commands,
                cache_dir,
                secrets,
                age_keys: file.age_keys.0,
                secret_key: file.secret_key,
                former_secret_keys: file.former_secret_keys.0,
                lost_secret_keys: file.lost_secret_keys.0,
            })
        });
        match config {
            Some(config) if diagnostics.is_empty() => Ok(config),
            _ if diagnostics.is_empty() => {
                Err(Problem::new(format!("the host configuration {shown} is empty")).hint("add `providers`").into())
            }
            _ => Err(Faults::collect(diagnostics, &sources).without_source_lines()),
        }
    }

    pub fn schema(builtins: &Builtins) -> serde_json::Value {
        let mut schema = document::schema_for::<ConfigFile>();
        schema["title"] = "trueup host configuration".into();
        schema["properties"]["providers"]["additionalProperties"] = providers::schema(builtins.provider_types);
        schema
    }

    /// Loads a project with this host's providers and secrets.
    pub fn load_project(&self, trust: Trust, tree: &dyn Tree) -> Result<Loaded, Faults> {
        self.loader(trust).load(tree)
    }

    pub fn loader(&self, trust: Trust) -> Loader<'_> {
        Loader { trust, host: Some(self), ..Loader::offline(&self.builtins.registry) }
    }

    fn secret_source(&self, name: &str) -> Result<&Credential, Problem> {
        self.secrets.get(name).ok_or_else(|| {
            let guess = did_you_mean(name, self.secrets.keys().map(String::as_str));
            Problem::new(format!("the host configuration has no secret named `{name}`"))
                .hint(guess.unwrap_or_else(|| "add it under `secrets`".into()))
        })
    }
}

impl Host for HostConfig {
    fn allowed_project(&self) -> Option<&str> {
        self.project.as_ref().map(Name::as_str)
    }

    fn provider_name(&self, provider_type: &str, named: Option<&str>) -> Result<Arc<str>, Problem> {
        Ok(providers::find(&self.providers, provider_type, named)?.name.clone())
    }

    fn client(&self, provider: &str) -> Option<&dyn Any> {
        let entry = self.providers.iter().find(|entry| *entry.name == *provider)?;
        Some(&*entry.client)
    }

    fn check_command(&self, name: &str) -> Result<(), Problem> {
        self.commands.find(name).map(drop)
    }

    fn courier(&self, command: &str) -> Arc<dyn Courier> {
        Arc::new(Delivery { commands: self.commands.clone(), name: command.to_owned() })
    }

    fn check_secret(&self, name: &str) -> Result<(), Problem> {
        self.secret_source(name).map(drop)
    }

    fn read_keyring(&self) -> Result<Option<Keyring>, Problem> {
        let read = |name: &str, key: &Credential| {
            key.read(&self.folder).and_then(|text| SecretKey::parse(&text)).map_err(|problem| problem.under(name))
        };
        let Some(current) = &self.secret_key else { return Ok(None) };
        Ok(Some(Keyring {
            current: read("secretKey", current)?,
            former: self
                .former_secret_keys
                .iter()
                .map(|key| read("formerSecretKeys", key))
                .collect::<Result<_, _>>()?,
            lost: self.lost_secret_keys.clone(),
        }))
    }

    fn read_age_keys(&self) -> Result<Keys, Problem> {
        if self.age_keys.is_empty() {
            return Err(Problem::new("the host configuration has no key to decrypt this with")
                .hint("add `ageKeys: {file: PATH}` to it"));
        }
        let files: Result<Vec<_>, _> = self.age_keys.iter().map(|key| key.read(&self.folder)).collect();
        files.and_then(|files| Keys::parse(&files)).map_err(|problem| problem.under("ageKeys"))
    }

    fn secret(&self, name: &str) -> Result<Secret, Problem> {
        self.secret_source(name)?
            .read(&self.folder)
            .map_err(|problem| Problem { message: format!("secret `{name}`: {}", problem.message), ..problem })
    }
}
