//! Record data: one normal form for what people write and what the server returns, and the spelling that it accepts.

use crate::base::document::{Problem, Scalar};
use crate::base::value::Domain;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr};

const MAX_TEXT_BYTES: usize = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum RecordType {
    A,
    Aaaa,
    Alias,
    Caa,
    Cname,
    Dname,
    Ds,
    Https,
    Mx,
    Naptr,
    Ns,
    Ptr,
    Srv,
    Sshfp,
    Svcb,
    Tlsa,
    Txt,
    Uri,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Ipv4,
    Ipv6,
    Byte,
    Short,
    Name,
    /// A name that PowerDNS holds to the rules for hosts.
    Host,
    Word,
    Quoted,
    /// The rest of the value.
    Hex,
    /// The rest of the value.
    ServiceParameters,
}

impl RecordType {
    pub fn from_server(name: &str) -> Option<Self> {
        Self::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }

    /// The parts of a value, and an example.
    fn form(self) -> (&'static [Part], &'static str) {
        use Part::*;
        match self {
            Self::A => (&[Ipv4], "192.0.2.1"),
            Self::Aaaa => (&[Ipv6], "2001:db8::1"),
            Self::Alias | Self::Cname | Self::Dname | Self::Ptr => (&[Name], "www.example.com."),
            Self::Ns => (&[Host], "ns1.example.com."),
            Self::Mx => (&[Short, Host], "10 mail.example.com."),
            Self::Srv => (&[Short, Short, Short, Host], "0 5 443 api.example.com."),
            Self::Caa => (&[Byte, Word, Quoted], "0 issue \"ca.example.com\""),
            Self::Ds => (&[Short, Byte, Byte, Hex], "2371 13 2 c988ec42..."),
            Self::Sshfp => (&[Byte, Byte, Hex], "4 2 a87f1b68..."),
            Self::Tlsa => (&[Byte, Byte, Byte, Hex], "3 1 1 0c72ac70..."),
            Self::Https | Self::Svcb => (&[Short, Name, ServiceParameters], "1 . alpn=h2,h3"),
            Self::Naptr => {
                (&[Short, Short, Quoted, Quoted, Quoted, Name], "100 10 \"s\" \"SIP+D2U\" \"\" _sip._udp.example.com.")
            }
            Self::Uri => (&[Short, Short, Quoted], "10 1 \"https://www.example.com/\""),
            Self::Txt => (&[], "v=spf1 -all"),
        }
    }

    pub fn takes_one_value(self) -> bool {
        matches!(self, Self::Cname | Self::Dname | Self::Alias)
    }

    /// The normal form of a value from a manifest.
    pub fn normalise(self, value: &str, zone: &Domain) -> Result<String, Problem> {
        if self == Self::Txt {
            let too_long = Problem::new("this text is too long for one DNS answer")
                .hint(format!("keep it under {MAX_TEXT_BYTES} bytes"));
            return if value.len() > MAX_TEXT_BYTES { Err(too_long) } else { Ok(value.to_owned()) };
        }
        // The parser takes only one spelling of an address, and most records are these.
        if self == Self::A && value.parse::<Ipv4Addr>().is_ok() {
            return Ok(value.to_owned());
        }
        let (parts, example) = self.form();
        let invalid = || {
            Problem::new(format!("`{value}` is not a valid {self} value")).hint(format!("write it as in `{example}`"))
        };
        let mut words = words(value).ok_or_else(invalid)?.into_iter();
        let mut normal = Vec::new();
        for part in parts {
            let mut next = || words.next().map(|word| String::from_utf8_lossy(&word).into_owned()).ok_or_else(invalid);
            normal.push(match part {
                Part::Ipv4 => next()?.parse::<Ipv4Addr>().map_err(|_| invalid())?.to_string(),
                Part::Ipv6 => next()?.parse::<Ipv6Addr>().map_err(|_| invalid())?.to_string(),
                Part::Byte => next()?.parse::<u8>().map_err(|_| invalid())?.to_string(),
                Part::Short => next()?.parse::<u16>().map_err(|_| invalid())?.to_string(),
                Part::Name | Part::Host => target(&next()?, zone, *part == Part::Host)?,
                Part::Word => Some(next()?.to_ascii_lowercase())
                    .filter(|word| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric()))
                    .ok_or_else(invalid)?,
                // An empty last string can crash PowerDNS's LMDB backend, and means nothing in these types.
                Part::Quoted => {
                    quote(&words.next().filter(|word| !word.is_empty() || self == Self::Naptr).ok_or_else(invalid)?)
                }
                Part::Hex => {
                    let digest = hex::decode(words.by_ref().flatten().collect::<Vec<u8>>())
                        .ok()
                        .filter(|bytes| !bytes.is_empty());
                    hex::encode(digest.ok_or_else(invalid)?)
                }
                Part::ServiceParameters => service_parameters(words.by_ref()).ok_or_else(invalid)?,
            });
        }
        if words.next().is_some() { Err(invalid()) } else { Ok(normal.join(" ").trim_end().to_owned()) }
    }

    /// The normal form of what the server holds. What cannot be parsed is compared as it stands.
    pub fn read(self, content: &str) -> String {
        let normal = match self {
            Self::Txt => words(content).map(|strings| String::from_utf8_lossy(&strings.concat()).into_owned()),
            _ => self.normalise(content, &Domain::from_server(".")).ok(),
        };
        normal.unwrap_or_else(|| content.to_owned())
    }

    /// A normal form as the server wants it.
    pub fn spell(self, normal: &str) -> String {
        match (self, normal.parse::<Ipv6Addr>()) {
            (Self::Txt, _) if normal.is_empty() => quote(b""),
            (Self::Txt, _) => normal.as_bytes().chunks(255).map(quote).collect::<Vec<_>>().join(" "),
            // PowerDNS 4 refuses the dotted form, though it prints it.
            (Self::Aaaa, Ok(address)) => address.segments().map(|segment| format!("{segment:x}")).join(":"),
            _ => normal.to_owned(),
        }
    }
}

impl fmt::Display for RecordType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Whether a TXT value has several strings, and would mean something else as the one text that a manifest holds.
pub fn has_separate_strings(name: &str, content: &str) -> bool {
    /// Their readers join the strings.
    const JOINED: [&str; 6] = ["v=spf1", "v=dkim1", "v=dmarc1", "v=stsv1", "v=tlsrptv1", "v=bimi1"];
    let Some(strings) = words(content).filter(|strings| strings.len() > 1) else { return false };
    let text = strings.concat();
    let is_joined = |tag: &&str| text.get(..tag.len()).is_some_and(|start| start.eq_ignore_ascii_case(tag.as_bytes()));
    !(text.chunks(255).eq(strings.iter().map(Vec::as_slice))
        || JOINED.iter().any(is_joined)
        || name.to_ascii_lowercase().contains("._domainkey."))
}

/// A record's own name: relative, unless it ends in a dot or in the zone's name.
pub fn owner(name: &str, zone: &Domain) -> Result<Domain, Problem> {
    let name = name.trim();
    if name == "@" || name.is_empty() {
        return Ok(zone.clone());
    }
    match Domain::parse(name)? {
        full if full.is_in(zone) => Ok(full),
        full if name.ends_with('.') => Err(Problem::new(format!("`{name}` lies outside the zone {zone}"))
            .hint(format!("without the final dot it means `{full}.{zone}`"))),
        relative => Domain::parse(&format!("{relative}.{zone}")),
    }
}

/// A name that a record points to, with its final dot.
pub fn target(name: &str, zone: &Domain, is_host: bool) -> Result<String, Problem> {
    let name = name.trim();
    if name == "." {
        return Ok(name.to_owned());
    }
    if name.trim_end_matches('.').parse::<std::net::IpAddr>().is_ok() {
        return Err(Problem::new(format!("`{name}` is an address, but a name must stand here"))
            .hint("give the address an A or AAAA record, and name that"));
    }
    let full = if name.ends_with('.') { Domain::parse(name)? } else { owner(name, zone)? };
    if !name.ends_with('.') && name.contains('.') && !Domain::parse(name)?.is_in(zone) {
        return Err(Problem::new(format!("`{name}` could mean `{name}.` or `{full}.`"))
            .hint("write the one you mean, with its final dot"));
    }
    if is_host && !full.is_host_name() {
        return Err(
            Problem::new(format!("`{full}` is not a host name")).hint("use letters, digits, dots and inner hyphens")
        );
    }
    Ok(full.absolute())
}

/// Splits at spaces outside quotes, and decodes `\X` and `\DDD`.
pub(super) fn words(text: &str) -> Option<Vec<Vec<u8>>> {
    let (mut words, mut word, mut quoted) = (Vec::new(), None::<Vec<u8>>, false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                quoted = !quoted;
                word.get_or_insert_default();
            }
            b'\\' => {
                let escaped = match bytes.next()? {
                    digit @ b'0'..=b'9' => str::from_utf8(&[digit, bytes.next()?, bytes.next()?]).ok()?.parse().ok()?,
                    other => other,
                };
                word.get_or_insert_default().push(escaped);
            }
            space if space.is_ascii_whitespace() && !quoted => words.extend(word.take()),
            other => word.get_or_insert_default().push(other),
        }
    }
    words.extend(word);
    (!quoted).then_some(words)
}

fn quote(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for byte in bytes {
        match byte {
            b'"' | b'\\' => text.extend(['\\', char::from(*byte)]),
            b' '..=b'~' => text.push(char::from(*byte)),
            _ => {
                let _ = write!(text, "\\{byte:03}");
            }
        }
    }
    text + "\""
}

/// The parameters of HTTPS and SVCB, in the order and with the quotes that PowerDNS prints.
fn service_parameters(words: impl Iterator<Item = Vec<u8>>) -> Option<String> {
    const KEYS: [&str; 7] = ["mandatory", "alpn", "no-default-alpn", "port", "ipv4hint", "ech", "ipv6hint"];
    let number = |key: &str| {
        KEYS.iter()
            .position(|known| *known == key)
            .or_else(|| key.strip_prefix("key")?.parse::<u16>().ok().map(usize::from))
    };
    let each = |list: &str, item: fn(&str) -> Option<String>| match list {
        "auto" => Some(list.to_owned()),
        _ => Some(list.split(',').map(item).collect::<Option<Vec<_>>>()?.join(",")),
    };
    let mut parameters = std::collections::BTreeMap::new();
    for word in words {
        let word = String::from_utf8(word).ok()?;
        let (key, value) = word.split_once('=').unwrap_or((&word, ""));
        let key = key.to_ascii_lowercase();
        let value = match key.as_str() {
            "no-default-alpn" => value.is_empty().then(String::new)?,
            _ if value.is_empty() => return None,
            "mandatory" => {
                let keys = value
                    .split(',')
                    .map(|key| Some((number(key)?, key)))
                    .collect::<Option<std::collections::BTreeMap<_, _>>>()?;
                keys.into_values().collect::<Vec<_>>().join(",")
            }
            "alpn" => Some(value.to_owned())
                .filter(|list| list.chars().all(|c| c.is_ascii_graphic() && !"\"\\".contains(c)))?,
            "port" => value.parse::<u16>().ok()?.to_string(),
            "ipv4hint" => each(value, |item| Some(item.parse::<Ipv4Addr>().ok()?.to_string()))?,
            "ipv6hint" => each(value, |item| Some(item.parse::<Ipv6Addr>().ok()?.to_string()))?,
            _ => quote(value.as_bytes()),
        };
        let text = if value.is_empty() { key.clone() } else { format!("{key}={value}") };
        if parameters.insert(number(&key)?, text).is_some() {
            return None;
        }
    }
    Some(parameters.into_values().collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::RecordType::*;
    use super::*;
    use crate::base::fuzz;

    fn zone() -> Domain {
        Domain::from_server("lab.test.")
    }

    #[test]
    fn spellings_of_one_value_have_one_normal_form() {
        let cases = [
            (Aaaa, "2001:DB8:0:0::1", "2001:db8::1"),
            (Cname, "API", "api.lab.test."),
            (Cname, "api.lab.test", "api.lab.test."),
            (Cname, "@", "lab.test."),
            (Mx, "010\tmail", "10 mail.lab.test."),
            (Mx, "0 .", "0 ."),
            (Caa, "0 ISSUE ca.test", "0 issue \"ca.test\""),
            (Ds, "1 13 2 AA BB", "1 13 2 aabb"),
            (Https, "1 . port=443 alpn=\"h2,h3\" ech=aGk=", "1 . alpn=h2,h3 port=443 ech=\"aGk=\""),
            (Https, "0 www", "0 www.lab.test."),
        ];
        for (rtype, written, normal) in cases {
            assert_eq!(rtype.normalise(written, &zone()).unwrap(), normal);
            assert_eq!(rtype.read(&rtype.spell(normal)), normal);
        }
    }

    #[test]
    fn a_dotted_target_outside_the_zone_shows_both_readings() {
        let message = Cname.normalise("www.example.com", &zone()).unwrap_err().message;
        assert!(message.contains("`www.example.com.`") && message.contains("`www.example.com.lab.test.`"), "{message}");
    }

    #[test]
    fn broken_values_are_refused() {
        let cases = [
            (A, "010.0.0.1"),
            (A, "192.0.2.1 x"),
            (Mx, "mail"),
            (Mx, "1 _a"),
            (Caa, "0 issue \"\""),
            (Caa, "0 \"\" ca.test"),
            (Sshfp, "4 2 abc"),
            (Cname, "192.0.2.1"),
        ];
        for (rtype, written) in cases {
            assert!(rtype.normalise(written, &zone()).is_err(), "{written}");
        }
    }

    #[test]
    fn fuzzed_text_survives_quoting_and_splitting() {
        fuzz::property(500, |rng| {
            let text = fuzz::any_text(rng, 400);
            assert_eq!(Txt.read(&Txt.spell(&text)), text);
        });
    }
}
