//! What a step on a section consists of.

use super::super::api::Loose;
use super::super::client::Proxmox;
use super::super::execute::without_secret;
use crate::base::mark::Fingerprint;
use crate::net::Error;
use async_trait::async_trait;
use reqwest::Method;

/// A request's parameters. One that takes a list is repeated.
pub type Form = Vec<(String, String)>;

pub enum Action {
    Call(Call),
    Procedure(Box<dyn Procedure>),
    /// Notes in the mark what a field that cannot be read back has just been set to. `None` if it was removed.
    Record {
        field: String,
        applied: Option<Fingerprint>,
    },
}

/// Work that depends on what the server answers along the way.
#[async_trait]
pub trait Procedure: Send + Sync {
    async fn perform(&self, proxmox: &Proxmox) -> Result<(), Error>;
}

impl From<Call> for Action {
    fn from(call: Call) -> Self {
        Self::Call(call)
    }
}

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub path: Vec<String>,
    pub form: Form,
    /// The values in the form that no message may repeat.
    pub secrets: Vec<String>,
    /// Whether it is sent with the digest of the object as it was last read.
    pub takes_digest: bool,
}

impl Call {
    pub fn new(method: Method, path: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let path = path.into_iter().map(Into::into).collect();
        Self { method, path, form: Form::new(), secrets: Vec::new(), takes_digest: false }
    }

    /// The same call to something below its path.
    pub fn below(mut self, step: impl ToString) -> Self {
        self.path.push(step.to_string());
        self
    }

    pub fn with(mut self, parameter: &str, value: impl ToString) -> Self {
        self.form.push((parameter.to_owned(), value.to_string()));
        self
    }

    /// Gives the reply's data.
    pub async fn send_for<T: serde::de::DeserializeOwned>(&self, proxmox: &Proxmox) -> Result<T, Error> {
        let endpoints = &proxmox.api.endpoints;
        let form: Form = self.form.iter().map(|(key, value)| (key.clone(), endpoints.spell_in(key, value))).collect();
        let path: Vec<&str> = self.path.iter().map(String::as_str).collect();
        let is_in_query = self.method == Method::DELETE;
        let fill =
            |request: reqwest::RequestBuilder| if is_in_query { request.query(&form) } else { request.form(&form) };
        let reply = proxmox.api.send(self.method.clone(), &path, fill).await.map_err(Error::from);
        reply.map_err(|error| self.secrets.iter().fold(error, |error, secret| without_secret(error, secret)))
    }

    pub async fn send(&self, proxmox: &Proxmox) -> Result<(), Error> {
        self.send_for::<Loose>(proxmox).await.map(drop)
    }
}

/// A change to one object, as its keys put it together.
#[derive(Default)]
pub struct Edit {
    /// Where the API has the object.
    pub path: Vec<String>,
    /// The plain keys, which go out in one request.
    pub set: Form,
    /// Each with the value that it has when it is unset.
    pub unset: Form,
    pub secrets: Vec<String>,
    /// These only read. If one fails, nothing is written.
    pub checks: Vec<Box<dyn Procedure>>,
    /// What goes before and after that request.
    pub before: Vec<Action>,
    pub after: Vec<Action>,
}

impl Edit {
    pub fn at(path: Vec<String>) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn set(&mut self, parameter: &str, value: impl ToString) {
        self.set.push((parameter.to_owned(), value.to_string()));
    }

    pub fn set_secret(&mut self, parameter: &str, secret: &str) {
        self.set(parameter, secret);
        self.secrets.push(secret.to_owned());
    }

    pub fn unset(&mut self, parameter: &str, default: &str) {
        self.unset.push((parameter.to_owned(), default.to_owned()));
    }

    /// What a parameter becomes, if this edit changes it.
    pub fn new_value(&self, parameter: &str) -> Option<&str> {
        self.set.iter().chain(&self.unset).find(|(name, _)| name == parameter).map(|(_, value)| value.as_str())
    }

    /// For a parameter that Proxmox cannot unset: its default is sent instead.
    pub fn write_default_of(&mut self, parameter: &str) {
        let defaults: Form = self.unset.extract_if(.., |(name, _)| name == parameter).collect();
        self.set.extend(defaults);
    }

    pub fn delete_object(&mut self) {
        self.then(Call::new(Method::DELETE, &self.path));
    }

    pub fn then(&mut self, action: impl Into<Action>) {
        self.after.push(action.into());
    }

    /// The request that changes the plain keys, if any of them change.
    pub fn put(&self, path: Vec<String>, has_delete: bool) -> Option<Call> {
        let mut form = self.set.clone();
        if !has_delete {
            form.extend(self.unset.iter().cloned());
        } else if !self.unset.is_empty() {
            let names: Vec<&str> = self.unset.iter().map(|(name, _)| name.as_str()).collect();
            form.push(("delete".into(), names.join(",")));
        }
        (!form.is_empty()).then(|| Call { form, ..Call::new(Method::PUT, path) })
    }

    /// All that it does, in order, with these requests for the plain keys.
    pub fn into_actions(self, calls: Vec<Call>) -> Vec<Action> {
        let calls = calls.into_iter().map(|call| Action::Call(Call { secrets: self.secrets.clone(), ..call }));
        self.before.into_iter().chain(calls).chain(self.after).collect()
    }
}
