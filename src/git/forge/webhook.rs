//! Whether a delivery comes from the forge, and whether it is worth a pass. Nothing else in it is believed.

use crate::base::secret::Secret;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use ring::hmac::{self, HMAC_SHA256, Key};
use serde_json::Value;

pub struct Delivery<'a> {
    pub headers: &'a HeaderMap,
    pub body: &'a [u8],
}

impl Delivery<'_> {
    fn header(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.headers.get(*name)?.to_str().ok())
    }

    /// No comparison gives the secret away by the time that it takes.
    pub fn is_authentic(&self, secret: &Secret) -> bool {
        let key = Key::new(HMAC_SHA256, secret.expose().as_bytes());
        let signs_body = |signature: &str| {
            hex::decode(signature.trim_start_matches("sha256="))
                .is_ok_and(|signature| hmac::verify(&key, self.body, &signature).is_ok())
        };
        self.header(&["x-hub-signature-256", "x-forgejo-signature", "x-gitea-signature"]).is_some_and(signs_body)
            || self.header(&["x-gitlab-token"]).is_some_and(|token| secret.is(token))
            || self.is_signed_by_gitlab(secret).unwrap_or(false)
    }

    fn is_signed_by_gitlab(&self, secret: &Secret) -> Option<bool> {
        let key = STANDARD.decode(secret.expose().strip_prefix("whsec_")?).ok()?;
        let prefix = format!("{}.{}.", self.header(&["webhook-id"])?, self.header(&["webhook-timestamp"])?);
        let (key, signed) = (Key::new(HMAC_SHA256, &key), [prefix.as_bytes(), self.body].concat());
        let listed = self.header(&["webhook-signature"])?.split(' ').take(8);
        let mut signatures = listed.filter_map(|signature| STANDARD.decode(signature.strip_prefix("v1,")?).ok());
        Some(signatures.any(|signature| hmac::verify(&key, &signed, &signature).is_ok()))
    }

    /// Comments and pushes to other branches are not, so the daemon's own doings never wake it.
    pub fn is_news(&self, branch: &str) -> bool {
        match self.header(&["x-github-event", "x-forgejo-event", "x-gitea-event", "x-gitlab-event"]) {
            Some("pull_request" | "merge_group" | "Merge Request Hook") => true,
            Some("push" | "Push Hook") => {
                let payload = self.payload().unwrap_or_default();
                let pushed = payload["ref"].as_str().unwrap_or_default();
                // Only an App is sent `merge_group`. Other webhooks learn of a merge queue by the pushes to its branches.
                pushed == format!("refs/heads/{branch}")
                    || pushed.starts_with(&format!("refs/heads/gh-readonly-queue/{branch}/"))
            }
            _ => false,
        }
    }

    /// As JSON, or as JSON in a form.
    fn payload(&self) -> Option<Value> {
        serde_json::from_slice(self.body).ok().or_else(|| {
            let (_, json) = url::form_urlencoded::parse(self.body).find(|(name, _)| name == "payload")?;
            serde_json::from_str(&json).ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn each_forge_s_proof_is_checked() {
        let secret = "whsec_a2V5";
        let sign = |key: &str, text: &str| hmac::sign(&Key::new(HMAC_SHA256, key.as_bytes()), text.as_bytes());
        let (plain, standard) = (hex::encode(sign(secret, "{}")), STANDARD.encode(sign("key", "7.99.{}")));
        let proofs = [
            headers(&[("x-hub-signature-256", &format!("sha256={plain}"))]),
            headers(&[("x-gitea-signature", &plain)]),
            headers(&[("x-gitlab-token", secret)]),
            headers(&[
                ("webhook-id", "7"),
                ("webhook-timestamp", "99"),
                ("webhook-signature", &format!("v1,AA== v1,{standard}")),
            ]),
        ];
        for headers in &proofs {
            let delivery = Delivery { headers, body: b"{}" };
            assert!(delivery.is_authentic(&Secret::new(secret)), "{headers:?}");
            assert!(!delivery.is_authentic(&Secret::new("whsec_b3RoZXI=")), "{headers:?}");
        }
        assert!(!Delivery { headers: &proofs[0], body: b"{ }" }.is_authentic(&Secret::new(secret)));
        assert!(!Delivery { headers: &HeaderMap::new(), body: b"{}" }.is_authentic(&Secret::new(secret)));
    }

    #[test]
    fn the_daemon_s_own_comments_and_pushes_are_no_news() {
        let is_news = |event, body: &str| {
            Delivery { headers: &headers(&[("x-github-event", event)]), body: body.as_bytes() }.is_news("main")
        };
        assert!(is_news("push", r#"{"ref": "refs/heads/main"}"#) && is_news("pull_request", "{}"));
        assert!(is_news("merge_group", "{}"));
        assert!(is_news("push", r#"{"ref": "refs/heads/gh-readonly-queue/main/pr-7-1a2b"}"#));
        assert!(!is_news("push", r#"{"ref": "refs/heads/gh-readonly-queue/other/pr-7-1a2b"}"#));
        assert!(is_news("push", "payload=%7B%22ref%22%3A%22refs%2Fheads%2Fmain%22%7D"));
        assert!(!is_news("push", r#"{"ref": "refs/heads/trueup/status"}"#) && !is_news("issue_comment", "{}"));
    }
}
