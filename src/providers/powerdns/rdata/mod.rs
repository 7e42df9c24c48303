//! Record data: one normal form for what people write and what the server returns, and the spelling that it accepts.

mod location;
mod names;
mod service;
mod text;
mod types;

pub use location::with_negative_zero;
pub use names::{mailbox, owner, target};
pub use service::{has_automatic_hint, with_numbered_keys};
pub use text::{normalise_strings, separate_strings, words};
pub use types::RecordType;

use crate::base::document::Problem;
use crate::base::value::Domain;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ipnet::IpNet;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use text::{MAX_STRING_BYTES, quote};
use types::Part;

const CERTIFICATE_TYPES: &str = "PKIX=1 SPKI=2 PGP=3 IPKIX=4 ISPKI=5 IPGP=6 ACPKIX=7 IACPKIX=8 URI=253 OID=254";
const ALGORITHMS: &str = "RSAMD5=1 DH=2 DSA=3 RSASHA1=5 NSEC3DSA=6 NSEC3RSASHA1=7 RSASHA256=8 RSASHA512=10 ECCGOST=12 \
    ECDSAP256SHA256=13 ECDSAP384SHA384=14 ED25519=15 ED448=16";

type Words = std::vec::IntoIter<Vec<u8>>;

impl RecordType {
    /// The normal form of a value from a manifest.
    pub fn normalise(self, value: &str, zone: &Domain) -> Result<String, Problem> {
        if self.is_text() {
            return text::normalise_plain(value);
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
        let mut normal: Vec<String> = Vec::new();
        for (position, part) in parts.iter().enumerate() {
            let mut name = || next(&mut words).ok_or_else(invalid);
            normal.push(match part {
                Part::Name | Part::Host => target(&name()?, zone, *part == Part::Host)?,
                // Its escapes matter, and have been decoded in `words`.
                Part::Mailbox => {
                    name().and_then(|_| mailbox(value.split_whitespace().nth(position).unwrap_or(""), zone))?
                }
                Part::Gateway if normal[1] == "3" => target(&name()?, zone, false)?,
                Part::Gateway => gateway(&normal[1], &mut words).ok_or_else(invalid)?,
                _ => self.part(*part, &mut words).ok_or_else(invalid)?,
            });
        }
        normal.retain(|part| !part.is_empty());
        let normal = normal.join(" ");
        if words.next().is_some() || self == Self::Ns && normal == "." {
            return Err(invalid());
        }
        if parts.contains(&Part::ServiceParameters) && normal.contains(service::UNSPELLABLE) {
            return Err(Problem::new(format!("PowerDNS cannot store `;`, `(` or `)` in a parameter of {self}"))
                .hint("leave it out; in a path, write `%3B`, `%28` or `%29`"));
        }
        Ok(normal)
    }

    /// A part that is no name.
    fn part(self, part: Part, words: &mut Words) -> Option<String> {
        match part {
            Part::Ipv4 => reprinted::<Ipv4Addr>(&next(words)?),
            Part::Ipv6 => reprinted::<Ipv6Addr>(&next(words)?),
            Part::Byte => reprinted::<u8>(&next(words)?),
            Part::Short => reprinted::<u16>(&next(words)?),
            Part::Long => reprinted::<u32>(&next(words)?),
            Part::CertificateType => numbered::<u16>(&next(words)?, CERTIFICATE_TYPES),
            Part::Algorithm => numbered::<u8>(&next(words)?, ALGORITHMS),
            Part::Word => Some(next(words)?.to_ascii_lowercase())
                .filter(|word| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric())),
            Part::Quoted => {
                let string = words.next()?;
                // An empty last string can crash PowerDNS's LMDB backend, and means nothing in these types.
                let is_open_ended = matches!(self, Self::Caa | Self::Uri);
                let fits = if is_open_ended { !string.is_empty() } else { string.len() <= MAX_STRING_BYTES };
                fits.then(|| quote(&string))
            }
            Part::Eui(bytes) => hex_groups(&next(words)?.replace(':', "-"), "-", bytes, 2),
            Part::NodeId => hex_groups(&next(words)?, ":", 4, 4),
            Part::Type => Some(Self::from_server(&next(words)?.to_ascii_uppercase())?.to_string()),
            Part::Hex => Some(hex::encode(hex::decode(words.flatten().collect::<Vec<u8>>()).ok()?))
                .filter(|digest| !digest.is_empty()),
            Part::Base64 => base64(&words.flatten().collect::<Vec<u8>>()),
            Part::Strings => {
                let strings: Vec<String> = words.map(|string| quote(&string)).collect();
                (!strings.is_empty()).then(|| strings.join(" "))
            }
            Part::Types => {
                let known = |name: String| Self::from_server(&name.to_ascii_uppercase());
                let types = rest(words).into_iter().map(|name| known(name).map(|it| (it.number(), it.to_string())));
                Some(types.collect::<Option<BTreeMap<_, _>>>()?.into_values().collect::<Vec<_>>().join(" "))
            }
            Part::Prefixes => {
                let prefixes: Option<Vec<String>> = rest(words).iter().map(|word| prefix(word)).collect();
                prefixes.filter(|prefixes| !prefixes.is_empty()).map(|prefixes| prefixes.join(" "))
            }
            Part::Location => location::normalise(&rest(words)),
            Part::ServiceParameters => service::parameters(words, service::RecentKeys::Named),
            Part::Bytes => {
                let (sign, length) = (next(words)?, next(words)?.parse::<u16>().ok()?);
                let digits = self.part(Part::Hex, words)?;
                (sign == "#" && digits.len() == usize::from(length) * 2).then(|| format!("\\# {length} {digits}"))
            }
            Part::Name | Part::Host | Part::Mailbox | Part::Gateway => None,
        }
    }

    /// The normal form of what the server holds. What cannot be parsed is compared as it stands.
    pub fn read(self, content: &str) -> String {
        let normal =
            if self.is_text() { text::read(content) } else { self.normalise(content, &Domain::from_server(".")).ok() };
        normal.unwrap_or_else(|| content.to_owned())
    }

    /// A normal form as PowerDNS wants it. [`super::dialect`] has what differs between its versions.
    pub fn spell(self, normal: &str) -> String {
        match (self, normal.parse::<Ipv6Addr>()) {
            _ if self.is_text() => text::spell(normal),
            // PowerDNS 4 refuses the dotted form, though it prints it.
            (Self::Aaaa, Ok(address)) => address.segments().map(|segment| format!("{segment:x}")).join(":"),
            _ => normal.to_owned(),
        }
    }
}

fn next(words: &mut Words) -> Option<String> {
    words.next().map(|word| String::from_utf8_lossy(&word).into_owned())
}

fn rest(words: &mut Words) -> Vec<String> {
    std::iter::from_fn(|| next(words)).collect()
}

fn reprinted<T: FromStr + ToString>(word: &str) -> Option<String> {
    Some(word.parse::<T>().ok()?.to_string())
}

/// A number, or one of the names that zone files have for some.
fn numbered<T: FromStr + ToString>(word: &str, names: &str) -> Option<String> {
    let named =
        names.split(' ').filter_map(|pair| pair.split_once('=')).find(|(name, _)| name.eq_ignore_ascii_case(word));
    reprinted::<T>(named.map_or(word, |(_, number)| number))
}

fn hex_groups(word: &str, separator: &str, count: usize, width: usize) -> Option<String> {
    let padded = |group: &str| {
        let number = u16::from_str_radix(group, 16).ok().filter(|_| group.len() <= width)?;
        Some(format!("{number:0width$x}"))
    };
    let groups: Vec<String> = word.split(separator).map(padded).collect::<Option<_>>()?;
    (groups.len() == count).then(|| groups.join(separator))
}

fn base64(text: &[u8]) -> Option<String> {
    STANDARD.decode(text).ok().filter(|bytes| !bytes.is_empty()).map(|bytes| STANDARD.encode(bytes))
}

/// One of an APL record, as in `!1:192.0.2.0/24`.
fn prefix(word: &str) -> Option<String> {
    let (family, network) = word.split_once(':')?;
    let network = network.parse::<IpNet>().ok()?.trunc();
    let expected = if network.addr().is_ipv4() { "1" } else { "2" };
    (family.strip_prefix('!').unwrap_or(family) == expected).then(|| format!("{family}:{network}"))
}

fn gateway(form: &str, words: &mut Words) -> Option<String> {
    match form {
        "0" => {
            // Zone files have a dot for no gateway, and PowerDNS has nothing.
            if words.as_slice().first().is_some_and(|word| word == b".") {
                words.next();
            }
            Some(String::new())
        }
        "1" => reprinted::<Ipv4Addr>(&next(words)?),
        "2" => reprinted::<Ipv6Addr>(&next(words)?),
        _ => None,
    }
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
            (Svcb, "1 . key0998=a key7=/q{?dns} key8", "1 . dohpath=\"/q{?dns}\" ohttp key998=\"a\""),
            (Loc, "52 22 n 0 w -0.5 15m", "52 22 0.000 N 0 0 0.000 E -0.50m 10.00m 10000.00m 10.00m"),
            (Rp, "First.Last@lab.test @", "first\\.last.lab.test. lab.test."),
            (Cert, "PKIX 0 RSASHA256 AQID BA==", "1 0 8 AQIDBA=="),
            (Csync, "1 3 aaaa NS A", "1 3 A NS AAAA"),
            (Ipseckey, "10 0 2 . AQID", "10 0 2 AQID"),
            (Generic(65280), "\\# 2 0A 1B", "\\# 2 0a1b"),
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
            (Ns, "."),
            (Svcb, "1 . key667=\"a;b\""),
            (Svcb, "1 . mandatory=port alpn=h2"),
            (Loc, "91 N 0 E 0m"),
            (Generic(65280), "\\# 3 0a1b"),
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
            let strings = normalise_strings(&[fuzz::any_text(rng, 20), fuzz::any_text(rng, 20)]).unwrap();
            let lookalike = Txt.normalise(&strings, &zone()).unwrap();
            assert_eq!(Txt.read(&Txt.spell(&strings)), strings);
            assert_eq!(words(&Txt.spell(&lookalike)).unwrap().concat(), strings.as_bytes());
        });
    }
}
