//! What a provider implements, and what providers share. The providers themselves are in `providers`.

pub mod checkup;
pub mod cloud_init;
pub mod config;
pub mod events;
pub mod guest;
pub mod import;
pub mod orchestrator;
pub mod poll;
pub mod progress;
pub mod server_names;
pub mod ssh_keys;

use crate::manifest::Registry;
use crate::net::{Error, traffic};
use crate::plan::register::{RegisterWrite, RegisterWriteError};
use crate::plan::{Address, Desired, Inventory, PartialLook, Step, Survey};
use crate::provider::checkup::Finding;
use async_trait::async_trait;
use config::ProviderType;
use events::EventSource;
use import::Importer;
use orchestrator::Orchestrator;
use std::any::Any;
use std::sync::Arc;

/// Everything that this build of trueup knows. The command line has the list, and hands it to the layers below.
pub struct Builtins {
    pub registry: Registry,
    pub provider_types: &'static [&'static dyn ProviderType],
    pub importers: &'static [&'static dyn Importer],
}

impl From<RegisterWriteError> for Error {
    fn from(error: RegisterWriteError) -> Self {
        match error {
            RegisterWriteError::Changed => Self::Conflict(error.to_string()),
            RegisterWriteError::Full => Self::Rejected(error.to_string()),
        }
    }
}

/// What to observe.
pub struct Scope<'a> {
    pub desired: &'a Desired,
    pub provider: &'a Arc<str>,
    /// Objects that must come out as present, absent or unknown.
    pub objects: &'a [Address],
    /// Whether this is a survey, which looks for the project's undeclared objects too.
    pub everything: bool,
    /// What was seen before, where the provider may spare itself from reading it all again. A survey may keep other
    /// people's objects from it. A look may leave out a guest that is still running as it was, and is not in its turn.
    pub earlier: Option<&'a dyn Inventory>,
}

impl<'a> Scope<'a> {
    pub fn earlier<I: Inventory>(&self) -> Option<&'a I> {
        (self.earlier? as &dyn Any).downcast_ref()
    }
}

/// The objects of a partial look.
pub struct Targets<'a> {
    pub desired: &'a Desired,
    pub provider: &'a Arc<str>,
    pub objects: &'a [Address],
    /// See [`Scope::earlier`].
    pub earlier: Option<&'a dyn Inventory>,
}

impl<'a> Targets<'a> {
    fn scope(&self) -> Scope<'a> {
        let Self { desired, provider, objects, earlier } = *self;
        Scope { desired, provider, objects, everything: false, earlier }
    }
}

#[async_trait]
pub trait Provider: Send + Sync + 'static {
    const TYPE: &'static str;
    type Inventory: Inventory + Clone;
    type Operation: Any + Send + Sync;

    /// Where the server is, without credentials.
    fn endpoint(&self) -> String;

    /// For the writer lock: names that only this server has, as far as the configuration alone tells.
    fn configured_names(&self) -> Vec<String> {
        vec![Provider::endpoint(self)]
    }

    /// For the writer lock: names that only this server has, and that any other way to it gives too.
    async fn identify(&self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    async fn observe(&self, scope: &Scope<'_>) -> Result<Self::Inventory, Error>;

    /// For a provider that runs workloads on guests, and that rollouts therefore ask.
    fn as_orchestrator(&self) -> Option<&dyn Orchestrator> {
        None
    }

    /// For a server that tells of changes to guests. `name` is the provider's.
    fn events(&self, _name: &Arc<str>) -> Option<Box<dyn EventSource + '_>> {
        None
    }

    /// What `doctor` says of the server. It writes nothing.
    async fn examine(&self, scope: &Scope<'_>) -> Vec<Finding>;

    /// Observes the objects of operations that have just succeeded.
    async fn read_back(&self, scope: &Scope<'_>, _done: &[&Self::Operation]) -> Result<Self::Inventory, Error> {
        self.observe(scope).await
    }

    /// Adds to a survey what it takes to plan other manifests from it. The scope has the objects that those declare
    /// differently. The planner itself asks for any object that nobody has looked at.
    async fn extend_survey(&self, scope: &Scope<'_>, survey: &mut Self::Inventory) -> Result<(), Error> {
        if !scope.objects.is_empty() {
            survey.absorb(self.observe(scope).await?);
        }
        Ok(())
    }

    /// Executes one step, or one batch, and gives a result for each operation.
    async fn execute(&self, operations: &[&Self::Operation]) -> Vec<Result<(), Error>>;

    /// Reads the register's place again, and stores [`RegisterWrite::text`] there in one atomic write.
    async fn store_register(&self, _write: &RegisterWrite) -> Result<(), Error> {
        Err(Error::Rejected(format!("a {} provider keeps no register", Self::TYPE)))
    }
}

/// A [`Provider`] as the engine holds it.
#[async_trait]
pub trait AnyProvider: Any + Send + Sync {
    fn provider_type(&self) -> &'static str;
    fn as_orchestrator(&self) -> Option<&dyn Orchestrator>;
    fn events(&self, name: &Arc<str>) -> Option<Box<dyn EventSource + '_>>;
    fn configured_names(&self) -> Vec<String>;
    async fn identify(&self) -> Result<Vec<String>, Error>;
    async fn survey(
        &self,
        desired: &Desired,
        name: &Arc<str>,
        earlier: Option<&dyn Inventory>,
    ) -> Result<Survey, Error>;
    /// Gives a copy of `targets.earlier`, extended.
    async fn extend_survey(&self, targets: &Targets<'_>) -> Result<Survey, Error>;
    async fn look(&self, targets: &Targets<'_>) -> Result<PartialLook, Error>;
    async fn examine(&self, scope: &Scope<'_>) -> Vec<Finding>;
    async fn look_after(&self, targets: &Targets<'_>, done: &[Arc<Step>]) -> Result<PartialLook, Error>;
    async fn run(&self, steps: &[Arc<Step>]) -> Vec<Result<(), Error>>;
}

#[async_trait]
impl<P: Provider> AnyProvider for P {
    fn provider_type(&self) -> &'static str {
        P::TYPE
    }

    fn as_orchestrator(&self) -> Option<&dyn Orchestrator> {
        Provider::as_orchestrator(self)
    }

    fn events(&self, name: &Arc<str>) -> Option<Box<dyn EventSource + '_>> {
        Provider::events(self, name)
    }

    fn configured_names(&self) -> Vec<String> {
        Provider::configured_names(self)
    }

    async fn identify(&self) -> Result<Vec<String>, Error> {
        Provider::identify(self).await
    }

    async fn survey(
        &self,
        desired: &Desired,
        name: &Arc<str>,
        earlier: Option<&dyn Inventory>,
    ) -> Result<Survey, Error> {
        let objects = desired.on_provider(name);
        let scope = Scope { desired, provider: name, objects: &objects, everything: true, earlier };
        traffic::observing(name, self.observe(&scope)).await.map(Survey::new)
    }

    async fn extend_survey(&self, targets: &Targets<'_>) -> Result<Survey, Error> {
        let earlier = targets.scope().earlier::<P::Inventory>();
        let mut survey = earlier.ok_or_else(|| Error::Transient("it has not been surveyed yet".into()))?.clone();
        let scope = Scope { earlier: None, ..targets.scope() };
        traffic::observing(targets.provider, Provider::extend_survey(self, &scope, &mut survey)).await?;
        Ok(Survey::new(survey))
    }

    async fn look(&self, targets: &Targets<'_>) -> Result<PartialLook, Error> {
        traffic::observing(targets.provider, self.observe(&targets.scope())).await.map(PartialLook::new)
    }

    async fn look_after(&self, targets: &Targets<'_>, done: &[Arc<Step>]) -> Result<PartialLook, Error> {
        let operations: Vec<_> = done.iter().filter_map(|step| step.operation.downcast_ref()).collect();
        traffic::observing(targets.provider, self.read_back(&targets.scope(), &operations)).await.map(PartialLook::new)
    }

    async fn examine(&self, scope: &Scope<'_>) -> Vec<Finding> {
        Provider::examine(self, scope).await
    }

    async fn run(&self, steps: &[Arc<Step>]) -> Vec<Result<(), Error>> {
        if let [step] = steps
            && let Some(write) = step.operation.downcast_ref::<RegisterWrite>()
        {
            let stored = crate::net::fence::guard(self.store_register(write)).await;
            return vec![stored.unwrap_or_else(|closed| Err(closed.into()))];
        }
        match steps.iter().map(|step| step.operation.downcast_ref()).collect::<Option<Vec<_>>>() {
            Some(operations) => {
                let results = crate::net::fence::guard(self.execute(&operations)).await;
                results.unwrap_or_else(|closed| vec![Err(closed.into()); steps.len()])
            }
            None => vec![Err(Error::Rejected(format!("a {} provider cannot execute this step", P::TYPE))); steps.len()],
        }
    }
}
