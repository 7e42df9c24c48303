//! What loading a project asks of the host configuration.

use crate::base::document::Problem;
use crate::base::encryption::Keys;
use crate::base::secret::Secret;
use crate::base::secret_key::Keyring;
use async_trait::async_trait;
use std::any::Any;
use std::sync::Arc;

pub trait Host {
    /// The one project that may be applied on this host, if it names one.
    fn allowed_project(&self) -> Option<&str>;

    /// The provider that a manifest names, or else the only one of its type, or else the default one.
    fn provider_name(&self, provider_type: &str, named: Option<&str>) -> Result<Arc<str>, Problem>;

    /// The client of the provider with this name. Only that provider's own kinds know its type.
    fn client(&self, provider: &str) -> Option<&dyn Any>;

    fn check_command(&self, name: &str) -> Result<(), Problem>;

    fn courier(&self, command: &str) -> Arc<dyn Courier>;

    /// Checks that there is such a secret, without reading it.
    fn check_secret(&self, name: &str) -> Result<(), Problem>;

    fn secret(&self, name: &str) -> Result<Secret, Problem>;

    fn read_age_keys(&self) -> Result<Keys, Problem>;

    /// `None` if there is no `secretKey`.
    fn read_keyring(&self) -> Result<Option<Keyring>, Problem>;
}

/// A command of the host configuration that takes a new credential.
#[async_trait]
pub trait Courier: Send + Sync {
    /// `name` and `id` say which credential it is. The error never holds any of it.
    async fn deliver(&self, name: &str, id: &str, credential: &Secret) -> Result<(), String>;
}
