//! Authentication by token or by ticket.

use super::api::{API_ROOT, Api, ApiEndpoint};
use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::net::Error;
use crate::net::http::secret_header;
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

/// Tickets last two hours.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

pub enum Login {
    Token { id: String, header: HeaderValue },
    Password { user: String, password: Secret, ticket: Mutex<Option<(Instant, HeaderMap)>> },
}

impl Login {
    pub fn token(token: &Secret) -> Result<Self, Problem> {
        let token = token.expose().trim().trim_start_matches("PVEAPIToken=");
        let is_whole = |(id, secret): &(&str, &str)| id.contains('@') && id.contains('!') && !secret.is_empty();
        let (id, _) = token.split_once('=').filter(is_whole).ok_or_else(|| {
            Problem::new("this is not a Proxmox API token").hint("write it as `user@realm!id=secret`")
        })?;
        Ok(Self::Token { id: id.to_owned(), header: secret_header(&format!("PVEAPIToken={token}"))? })
    }

    /// `user@realm`, or `user@realm!id` for a token.
    pub fn id(&self) -> &str {
        let (Self::Token { id, .. } | Self::Password { user: id, .. }) = self;
        id
    }

    pub fn password(user: String, password: Secret) -> Self {
        Self::Password { user, password, ticket: Mutex::default() }
    }
}

impl Api {
    /// The headers that authenticate a request. `refused` are those that the server has just turned down.
    pub(super) async fn credentials(
        &self,
        endpoint: &ApiEndpoint,
        refused: Option<&HeaderMap>,
    ) -> Result<HeaderMap, Error> {
        match &self.login {
            Login::Token { .. } if refused.is_some() => {
                Err(Error::Rejected("Proxmox refused the API token; check `token`, and that it has not expired".into()))
            }
            Login::Token { header, .. } => Ok(HeaderMap::from_iter([(AUTHORIZATION, header.clone())])),
            Login::Password { user, password, ticket } => {
                let mut ticket = ticket.lock().await;
                if let Some((_, headers)) = ticket
                    .as_ref()
                    .filter(|(issued, headers)| issued.elapsed() < RENEW_AFTER && Some(headers) != refused)
                {
                    return Ok(headers.clone());
                }
                let headers = endpoint.log_in(user, password).await?;
                *ticket = Some((Instant::now(), headers.clone()));
                Ok(headers)
            }
        }
    }
}

impl ApiEndpoint {
    async fn log_in(&self, user: &str, password: &Secret) -> Result<HeaderMap, Error> {
        let request = self.http.request(Method::POST, self.http.endpoint().url(API_ROOT, ["access", "ticket"]));
        let reply = self.http.send(request.form(&[("username", user), ("password", password.expose())])).await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            return Err(Error::Rejected(format!(
                "{} refused the password of {user}; check it in the host configuration",
                self.http.endpoint()
            )));
        }
        let data: Value = self.decode(&reply, true).map_err(|failure| failure.error)?;
        if data.get("NeedTFA").is_some_and(|needed| needed != 0) {
            return Err(Error::Rejected(format!("{user} needs a second factor; use an API token instead")));
        }
        let header = |key: &str, prefix: &str| {
            let value = data[key].as_str().and_then(|value| secret_header(&format!("{prefix}{value}")).ok());
            value.ok_or_else(|| Error::Rejected(format!("{} gave no ticket; check `url`", self.http.endpoint())))
        };
        let mut headers = HeaderMap::from_iter([(COOKIE, header("ticket", "PVEAuthCookie=")?)]);
        headers.insert("csrfpreventiontoken", header("CSRFPreventionToken", "")?);
        Ok(headers)
    }
}
