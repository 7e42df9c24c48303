//! The request log.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;

use serde_json::json;

use super::error::ApiError;
use super::faults::Effect;
use super::guest::PASSWORD_MASK;
use super::request::ApiRequest;
use crate::sim::locked;

fn is_secret(key: &str) -> bool {
    key.ends_with("password") || matches!(key, "encryption-key" | "keyring")
}

pub struct Journal(Mutex<File>);

impl Journal {
    pub fn create(path: &Path) -> io::Result<Self> {
        File::create(path)?;
        // Appending lets a reader truncate the file between two measurements.
        Ok(Self(Mutex::new(File::options().append(true).open(path)?)))
    }

    pub fn record(&self, request: &ApiRequest, error: Option<&ApiError>, fault: Option<Effect>) {
        let mut params = request.params.clone();
        for (_, value) in params.0.iter_mut().filter(|(key, _)| is_secret(key)) {
            PASSWORD_MASK.clone_into(value);
        }
        let status = error.map_or(200, ApiError::status);
        let mut line = json!({"method": request.method, "path": request.path, "params": params, "status": status});
        for (key, items) in request.lists.iter().filter(|(key, _)| !is_secret(key)) {
            line["params"][key] = json!(items);
        }
        if let Some(error) = error {
            line["message"] = error.to_string().into();
        }
        if let Some(errors) = error.and_then(ApiError::errors) {
            line["errors"] = json!(errors);
        }
        if let Some(fault) = fault {
            line["fault"] = json!(fault);
        }
        if let Err(error) = locked(&self.0).write_all(format!("{line}\n").as_bytes()) {
            tracing::warn!(%error, "cannot write the simulator's request log");
        }
    }
}
