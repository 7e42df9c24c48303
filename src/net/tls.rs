//! Trust by certificate fingerprint.

use crate::base::document::{Problem, Scalar, scalar};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use sha2::{Digest, Sha256};
use std::fmt;
use std::sync::{Arc, OnceLock};

/// The SHA-256 of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin([u8; 32]);

impl Scalar for Pin {
    const FORMAT: &'static str = "sha256-fingerprint";

    fn parse(text: &str) -> Result<Self, Problem> {
        let mut bytes = [0; 32];
        // OpenSSL prints `sha256 Fingerprint=` before it.
        let digits = text.rsplit('=').next().unwrap_or(text).trim();
        hex::decode_to_slice(digits.replace([':', ' ', '-'], ""), &mut bytes).map(|()| Self(bytes)).map_err(|_| {
            Problem::new("this is not a SHA-256 fingerprint")
                .hint("write all 32 pairs of hex digits, as in \"AB:CD:...\"")
        })
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

scalar!(Pin);

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler to build")]
pub fn cryptography() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Accepts these certificates and no others, whatever their names, dates and issuers.
pub fn pinned(pins: Vec<Pin>) -> Result<ClientConfig, rustls::Error> {
    witnessed(pins, Arc::default())
}

/// As [`pinned`], and keeps the fingerprint of the first certificate that is shown.
pub fn witnessed(pins: Vec<Pin>, seen: Arc<OnceLock<Pin>>) -> Result<ClientConfig, rustls::Error> {
    let crypto = Arc::new(cryptography());
    let verifier = Arc::new(PinVerifier { pins, seen, crypto: crypto.clone() });
    let builder = ClientConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct PinVerifier {
    pins: Vec<Pin>,
    seen: Arc<OnceLock<Pin>>,
    crypto: Arc<CryptoProvider>,
}

impl ServerCertVerifier for PinVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let shown = Pin(Sha256::digest(leaf).into());
        self.seen.get_or_init(|| shown);
        if self.pins.contains(&shown) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(rustls::Error::General(format!(
                "the server's certificate has the fingerprint {shown}, not the pinned one"
            )))
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.crypto.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.crypto.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.crypto.signature_verification_algorithms.supported_schemes()
    }
}
