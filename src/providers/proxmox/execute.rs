//! The steps that a Proxmox provider takes, and who carries out each.

use super::api::{Api, Params};
use super::client::Proxmox;
use super::guest::GuestType;
use super::section::{self, Work};
use super::{cluster, file, guest};
use crate::net::Error;
use reqwest::Method;

pub enum Operation {
    Create { host: String, guest_type: GuestType, params: Params },
    Clone { host: String, template: String, params: Params },
    Guest(guest::execute::Target, guest::execute::Action),
    File(file::Operation),
    Cluster(cluster::Operation),
    Section(Box<section::Operation>),
}

impl Operation {
    /// For a step that takes effect only when the SDN configuration is applied.
    pub fn as_staged(&self) -> Option<&section::Operation> {
        match self {
            Self::Section(operation) if operation.table.is_staged && operation.work != Work::Mark => Some(operation),
            _ => None,
        }
    }
}

impl Proxmox {
    pub(in super::super) async fn carry_out(&self, operation: &Operation) -> Result<(), Error> {
        let copy = ("copy", self.timeouts.copy);
        match operation {
            Operation::Create { host, guest_type, params } => {
                let limit = if copies_data(params) { copy } else { ("task", self.timeouts.task) };
                let created = self.api.run(Method::POST, &["nodes", host, guest_type.path()], params, limit).await;
                created.map_err(|error| without_password(error, params))
            }
            Operation::Clone { host, template, params } => {
                self.api.run(Method::POST, &["nodes", host, "qemu", template, "clone"], params, copy).await
            }
            Operation::Guest(target, action) => self.act_on_guest(target, action).await,
            Operation::File(operation) => self.act_on_file(operation).await,
            Operation::Cluster(operation) => self.form_cluster(operation).await,
            Operation::Section(operation) => self.act_on_section(operation).await,
        }
    }

    /// Without a root login the ordinary one is tried, and Proxmox says what it lacks.
    pub(super) fn as_root(&self) -> &Api {
        self.root.as_ref().unwrap_or(&self.api)
    }
}

pub fn copies_data(request: &Params) -> bool {
    request.contains_key("ostemplate") || request.values().any(|value| value.contains("import-from="))
}

pub fn without_password(error: Error, request: &Params) -> Error {
    match request.get("cipassword").or(request.get("password")) {
        Some(password) => without_secret(error, password),
        None => error,
    }
}

/// A refusal may quote what it was sent.
pub fn without_secret(error: Error, secret: &str) -> Error {
    let as_sent: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    // Replies have their spaces tidied.
    let tidied = secret.split_whitespace().collect::<Vec<_>>().join(" ");
    if [secret, &as_sent, &tidied].iter().any(|spelling| error.to_string().contains(*spelling)) {
        return Error::Rejected("Proxmox refused a change that included the password".into());
    }
    error
}
