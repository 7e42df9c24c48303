//! What trueup shows a forge: a token that is read again for each request, or those of a GitHub App.

use crate::base::document::Problem;
use crate::base::secret::Secret;
use crate::config::{AppConfig, ForgeConfig, Product};
use crate::net::Credential;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, TimeDelta, Utc};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use std::path::Path;

/// GitHub advises dating a JWT a minute back, and takes none that lasts over ten.
const JWT_SECONDS: (i64, i64) = (-60, 480);
/// A token is renewed this long before it expires.
const MARGIN: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone)]
pub enum Login {
    Token(Credential),
    App(AppConfig),
}

impl Login {
    /// Fails at once on a credential that cannot be read.
    pub fn of(config: &ForgeConfig, folder: &Path) -> Result<Self, Problem> {
        match (&config.token, &config.app) {
            (Some(token), None) => token.read_as("forge.token", folder).map(|_| Self::Token(token.clone())),
            (None, Some(_)) if config.product != Product::GitHub => {
                Err(Problem::new("only GitHub has Apps").hint("give `forge.token` in place of `forge.app`"))
            }
            (None, Some(app)) => jwt(app, folder).map(|_| Self::App(app.clone())),
            (None, None) => {
                Err(Problem::new("`forge` has no credentials").hint("give it `token` or, on GitHub, `app`"))
            }
            (Some(_), Some(_)) => Err(Problem::new("`forge` has both `token` and `app`").hint("remove one")),
        }
    }
}

/// What the App itself is known by, as opposed to its installation on a repository.
pub fn jwt(app: &AppConfig, folder: &Path) -> Result<Secret, Problem> {
    let pem = app.private_key.read_as("forge.app.privateKey", folder)?;
    let unusable = || {
        Problem::new("`forge.app.privateKey` is not an RSA private key in PEM format")
            .hint("use the file that GitHub gave for the App, as in `{file: app.pem}`")
    };
    let key = match PrivateKeyDer::from_pem_slice(pem.expose().as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    let (key, now) = (key.ok_or_else(unusable)?, Utc::now().timestamp());
    let claims = json!({"iss": app.id.to_string(), "iat": now + JWT_SECONDS.0, "exp": now + JWT_SECONDS.1});
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    let (signed, mut signature) = (parts.join("."), vec![0; key.public().modulus_len()]);
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).map_err(|_| unusable())?;
    Ok(Secret::new(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))))
}

#[derive(Clone)]
pub struct InstallationToken {
    pub secret: Secret,
    expires_at: DateTime<Utc>,
}

impl InstallationToken {
    pub fn read(json: &Value) -> Option<Self> {
        Some(Self {
            secret: Secret::new(json["token"].as_str()?),
            expires_at: json["expires_at"].as_str()?.parse().ok()?,
        })
    }

    pub fn is_fresh(&self) -> bool {
        Utc::now() + MARGIN < self.expires_at
    }
}
