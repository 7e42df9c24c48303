//! `kind: DnsTsigKey`.

use super::{KeySpec, TsigKey};
use crate::base::document::{OneOrMany, Problem, choices};
use crate::base::secret::Secret;
use crate::base::value::{Domain, Name};
use crate::manifest::{Claim, Lifecycle, Manifest, Password, Resolver, is_placeholder};
use crate::plan::{Address, Field, Kind, Value};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

choices! {
    Algorithm {
        Md5 = "hmac-md5", Sha1 = "hmac-sha1", Sha224 = "hmac-sha224", Sha256 = "hmac-sha256", Sha384 = "hmac-sha384",
        Sha512 = "hmac-sha512"
    }
}

/// A shared secret that signs zone transfers.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeyManifest {
    /// The PowerDNS providers that get the key. Default: the only one, or the default one.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    providers: OneOrMany<String>,
    /// The key's name on the servers, if it is not `metadata.name`. Both ends of a transfer must have the same.
    name: Option<Name>,
    /// The hash function. Default: `hmac-sha256`.
    algorithm: Option<Algorithm>,
    /// The secret in base64. A generated secret has that form.
    secret: Password,
    /// Adoption, ignored keys and dependencies.
    #[serde(default)]
    lifecycle: Lifecycle,
}

impl KeyManifest {
    pub fn key_name<'a>(&'a self, metadata_name: &'a Name) -> &'a Domain {
        &self.name.as_ref().unwrap_or(metadata_name).0
    }

    /// `None` stands for the default one.
    fn named_providers(&self) -> Vec<Option<&str>> {
        if self.providers.is_empty() { vec![None] } else { self.providers.0.iter().map(|name| Some(&**name)).collect() }
    }

    /// Offline, a manifest that names no provider may be on any.
    pub fn is_on(&self, resolver: &Resolver, provider: &str) -> bool {
        let mut own = self
            .named_providers()
            .into_iter()
            .map(|named| resolver.find_provider::<TsigKey>(named).unwrap_or_default());
        provider.is_empty() || own.any(|own| own.is_empty() || *own == *provider)
    }
}

impl Manifest for KeyManifest {
    const KIND: &'static str = TsigKey::NAME;

    fn resolve(&self, resolver: &mut Resolver) {
        let name = self.key_name(resolver.name());
        if super::store::marked_name(name.as_str()).is_some() || name.as_str().contains(['*', '/']) {
            resolver.error("/name", Problem::new(format!("a key cannot be named {name}")).hint("use another name"));
        }
        let Some((secret, fingerprint)) = resolver.password("/secret", &self.secret) else { return };
        let secret = Some(Secret::new(secret.expose().trim())).filter(|secret| !is_placeholder(secret));
        if secret.as_ref().is_some_and(|secret| STANDARD.decode(secret.expose()).is_err()) {
            let problem = Problem::new("the key's secret is not base64");
            resolver
                .error("/secret", problem.hint("use `{generated: NAME}`, or what `openssl rand -base64 32` prints"));
        }
        let algorithm = self.algorithm.unwrap_or(Algorithm::Sha256).to_string();
        let providers = self.named_providers();
        for (index, named) in providers.iter().enumerate() {
            let pointer = format!("/providers/{index}");
            let provider = resolver.provider::<TsigKey>(&pointer, *named);
            if !resolver.claim(&pointer, Claim::new(&*provider, format!("the TSIG key {name}")), "keep one") {
                continue;
            }
            let spec = KeySpec { name: name.to_string(), algorithm: algorithm.clone(), secret: secret.clone() };
            let fields =
                vec![Field::new("algorithm", Value::text(&algorithm)), Field::new("secret", fingerprint.clone())];
            let mut resource =
                resolver.resource::<TsigKey>(Address::of::<TsigKey>(&provider, name.as_str()), spec, fields);
            if providers.len() > 1 {
                resource.id.name = format!("{}/{provider}", resource.id.name);
            }
            resolver.declare(resource);
        }
    }
}
