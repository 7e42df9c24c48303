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
    forge: Box<ForgeConfig>,
    folder: PathBuf,
    token: Mutex<Option<InstallationToken>>,
}

impl Password {
    pub fn of_app(forge: Box<ForgeConfig>, folder: PathBuf) -> Self {
        Self::OfApp(AppPassword { forge, folder, token: Mutex::default() })
    }

    pub fn read(&self) -> Result<Secret, Problem> {
        match self {
            Self::Fixed(secret) => Ok(secret.clone()),
            Self::Configured(credential, folder) => credential.read_as("source.password", folder),
            Self::OfApp(app) => app.token(),
        }
    }
}

impl AppPassword {
    fn token(&self) -> Result<Secret, Problem> {
        let mut known = self.token.lock().unwrap_or_else(PoisonError::into_inner);
        let token = match known.take().filter(InstallationToken::is_fresh) {
            Some(token) => token,
            // Git's work is not async, yet its caller may be on a runtime, where no other can be started.
            None => std::thread::scope(|scope| scope.spawn(|| self.ask()).join())
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
        };
        Ok(known.insert(token).secret.clone())
    }

    fn ask(&self) -> Result<InstallationToken, Problem> {
        let failed = |why: String| Problem::new(format!("the GitHub App got no token: {why}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| failed(error.to_string()))?.block_on(async {
            Forge::new(&self.forge, &self.folder)?.installation_token().await.map_err(|error| failed(error.to_string()))
        })
    }
}
