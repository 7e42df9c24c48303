//! Where versions of PowerDNS want the same data spelt differently.
//!
//! A version number does not tell, since a distribution may have mended a fault. So the server is sent a record that no
//! version accepts, and its refusal shows how it has read that. It is asked only when a value depends on the answer.

use super::client::PowerDns;
use super::inventory::ZoneRef;
use super::rdata::{self, RecordType};
use crate::net::Error;
use reqwest::{Method, StatusCode};
use serde_json::json;

/// In the order in which they are applied.
#[derive(Clone, Copy)]
enum Quirk {
    /// Before 5.1, the recent keys of SVCB have only numbers.
    NumbersServiceKeys,
    /// Before 5.1, the equator and the prime meridian lie south and west.
    HasNegativeZero,
    /// 5.1 takes one level of escapes off what it is sent, and stores the rest.
    StripsEscapes,
}

const QUIRKS: [Quirk; 3] = [Quirk::NumbersServiceKeys, Quirk::HasNegativeZero, Quirk::StripsEscapes];

/// A record that is refused, and what the refusal holds on a server with the quirk and on one without.
struct Probe {
    rtype: &'static str,
    content: &'static str,
    with: &'static str,
    without: &'static str,
}

impl Quirk {
    fn probe(self) -> Probe {
        match self {
            Self::NumbersServiceKeys => {
                Probe { rtype: "SVCB", content: r#"1 . key99="a" key7="b""#, with: "'1 . key7=", without: "dohpath=" }
            }
            Self::HasNegativeZero => {
                Probe { rtype: "LOC", content: "0 0 0 N 0 0 0 E 0m", with: "0.000 S", without: "0.000 N" }
            }
            Self::StripsEscapes => Probe { rtype: "A", content: r"a\\b", with: r"'a\b'", without: r"'a\\b'" },
        }
    }

    /// The content for a server with this quirk. `None` if that is the same.
    fn respell(self, rtype: &str, content: &str) -> Option<String> {
        match self {
            Self::NumbersServiceKeys if ["SVCB", "HTTPS"].contains(&rtype) => rdata::with_numbered_keys(content),
            Self::HasNegativeZero if rtype == "LOC" => rdata::with_negative_zero(content),
            Self::StripsEscapes if content.contains('\\') => {
                let is_spared =
                    matches!(RecordType::from_server(rtype), Some(RecordType::Lua | RecordType::Generic(_)));
                (!is_spared).then(|| escaped_twice(content))
            }
            _ => None,
        }
    }
}

fn escaped_twice(content: &str) -> String {
    let mut twice = String::new();
    let mut characters = content.chars();
    while let Some(character) = characters.next() {
        twice.push(character);
        if character == '\\' {
            twice.push('\\');
            match characters.next() {
                Some(escaped @ ('\\' | '"')) => twice.extend(['\\', escaped]),
                other => twice.extend(other),
            }
        }
    }
    twice
}

/// For one write. The server may be upgraded before the next.
pub struct Dialect<'a> {
    server: &'a PowerDns,
    zone: &'a ZoneRef,
    /// For each of [`QUIRKS`] that the server has been asked about.
    answers: [Option<Result<bool, Error>>; QUIRKS.len()],
}

impl<'a> Dialect<'a> {
    pub fn new(server: &'a PowerDns, zone: &'a ZoneRef) -> Self {
        Self { server, zone, answers: Default::default() }
    }

    pub async fn respell(&mut self, rtype: &str, content: &mut String) -> Result<(), Error> {
        for quirk in QUIRKS {
            let Some(respelt) = quirk.respell(rtype, content) else { continue };
            let answer = match &self.answers[quirk as usize] {
                Some(answer) => answer.clone(),
                None => self.ask(quirk.probe()).await,
            };
            self.answers[quirk as usize] = Some(answer.clone());
            if answer? {
                *content = respelt;
            }
        }
        Ok(())
    }

    async fn ask(&self, Probe { rtype, content, with, without }: Probe) -> Result<bool, Error> {
        let name = self.zone.name.absolute();
        let set =
            json!({"name": name, "type": rtype, "ttl": 0, "changetype": "REPLACE", "records": [{"content": content}]});
        let body = json!({"rrsets": [set]}).to_string();
        let refusal = match self.server.api.attempt(Method::PATCH, &["zones", &self.zone.id], Some(body)).await {
            Err(failure) if failure.status == Some(StatusCode::UNPROCESSABLE_ENTITY) => failure.error.to_string(),
            Err(failure) => return Err(failure.error),
            Ok(()) => String::new(),
        };
        if refusal.contains(with) || refusal.contains(without) {
            return Ok(refusal.contains(with));
        }
        Err(Error::Rejected(
            "versions of PowerDNS read this value differently, and trueup could not find out how this server \
             reads it; if a proxy is in front of it, let that pass PowerDNS's error messages on"
                .into(),
        ))
    }
}
