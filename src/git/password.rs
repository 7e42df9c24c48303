//! The password for Git over HTTPS, which may change while the daemon runs.

use super::forge::{Forge, InstallationToken};
use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::config::ForgeConfig;
use crate::net::Credential;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

pub enum Password {
    /// From the URL.
    Fixed(Secret),
    /// With the folder that its path starts from.
    Configured(Credential, PathBuf),
    OfApp(AppPassword),
}

pub struct AppPassword {
    config: Box<ForgeConfig>,
    folder: PathBuf,
    issued: Mutex<Issued>,
}

#[derive(Default)]
struct Issued {
    token: Option<InstallationToken>,
    /// The client that last asked for a token. It knows whether GitHub has asked for a pause.
    client: Option<Box<Forge>>,
}

impl Password {
    pub fn of_app(config: Box<ForgeConfig>, folder: PathBuf) -> Self {
        Self::OfApp(AppPassword { config, folder, issued: Mutex::default() })
    }

    pub fn read(&self) -> Result<Secret, Problem> {
        match self {
            Self::Fixed(secret) => Ok(secret.clone()),
            Self::Configured(credential, folder) => credential.read_as("source.password", folder),
            Self::OfApp(app) => app.token(),
        }
    }

    /// An App's token can be revoked before it expires, so the next attempt asks for a new one.
    pub fn was_refused(&self) {
        if let Self::OfApp(app) = self {
            app.issued.lock().unwrap_or_else(PoisonError::into_inner).token = None;
        }
    }
}

impl AppPassword {
    fn token(&self) -> Result<Secret, Problem> {
        let mut issued = self.issued.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(token) = issued.token.as_ref().filter(|token| token.is_fresh()) {
            return Ok(token.secret.clone());
        }
        // Each request has a runtime of its own, and a client's connections do not outlive theirs.
        let mut client = Forge::new(&self.config, &self.folder)?;
        if let Some(earlier) = &issued.client {
            client = client.sharing_rate_limit_with(earlier);
        }
        let client = issued.client.insert(Box::new(client));
        // Git's work is not async, yet its caller may be on a runtime, where no other can be started.
        let token = std::thread::scope(|scope| scope.spawn(|| ask_for_token(client)).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(issued.token.insert(token).secret.clone())
    }
}

fn ask_for_token(client: &mut Forge) -> Result<InstallationToken, Problem> {
    let failed = |why: String| Problem::new(format!("the GitHub App got no token: {why}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| failed(error.to_string()))?;
    runtime.block_on(client.installation_token()).map_err(|error| failed(error.to_string()))
}
