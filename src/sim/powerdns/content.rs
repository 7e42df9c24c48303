//! Record content: the one spelling that the server accepts, and the bytes on the wire.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

#[derive(Clone, Copy)]
enum Field {
    /// An unsigned number of so many bytes.
    Number(usize),
    Ipv4,
    Ipv6,
    Name,
    /// A counted string that needs no quotes.
    Word,
    Quoted,
    /// The fields from here on take the rest of the content.
    QuotedRest,
    Strings,
    Hex,
    Base64,
    ServiceParameters,
    Location,
}
use Field::{Base64, Hex, Ipv4, Ipv6, Location, Name, Number, Quoted, QuotedRest, ServiceParameters, Strings, Word};

pub struct RecordType {
    pub name: &'static str,
    pub code: u16,
    fields: &'static [Field],
}

const fn of(name: &'static str, code: u16, fields: &'static [Field]) -> RecordType {
    RecordType { name, code, fields }
}

const DIGEST: &[Field] = &[Number(2), Number(1), Number(1), Hex];
const KEY: &[Field] = &[Number(2), Number(1), Number(1), Base64];
const ASSOCIATION: &[Field] = &[Number(1), Number(1), Number(1), Hex];
const SERVICE: &[Field] = &[Number(2), Name, ServiceParameters];
const TYPES: &[RecordType] = &[
    of("A", 1, &[Ipv4]),
    of("NS", 2, &[Name]),
    of("CNAME", 5, &[Name]),
    of("SOA", 6, &[Name, Name, Number(4), Number(4), Number(4), Number(4), Number(4)]),
    of("PTR", 12, &[Name]),
    of("HINFO", 13, &[Quoted, Quoted]),
    of("MX", 15, &[Number(2), Name]),
    of("TXT", 16, &[Strings]),
    of("RP", 17, &[Name, Name]),
    of("AAAA", 28, &[Ipv6]),
    of("LOC", 29, &[Location]),
    of("SRV", 33, &[Number(2), Number(2), Number(2), Name]),
    of("NAPTR", 35, &[Number(2), Number(2), Quoted, Quoted, Quoted, Name]),
    of("DNAME", 39, &[Name]),
    of("DS", 43, DIGEST),
    of("SSHFP", 44, &[Number(1), Number(1), Hex]),
    of("DNSKEY", 48, KEY),
    of("TLSA", 52, ASSOCIATION),
    of("SMIMEA", 53, ASSOCIATION),
    of("CDS", 59, DIGEST),
    of("CDNSKEY", 60, KEY),
    of("OPENPGPKEY", 61, &[Base64]),
    of("SVCB", 64, SERVICE),
    of("HTTPS", 65, SERVICE),
    of("SPF", 99, &[Strings]),
    of("URI", 256, &[Number(2), Number(2), QuotedRest]),
    of("CAA", 257, &[Number(1), Word, QuotedRest]),
    of("ALIAS", 65401, &[Name]),
];
const SERVICE_KEYS: [&str; 7] = ["mandatory", "alpn", "no-default-alpn", "port", "ipv4hint", "ech", "ipv6hint"];

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("Parsing record content (try 'pdnsutil check-zone'): malformed content")]
    Malformed,
    #[error("Not in expected format (parsed as '{0}')")]
    Misspelt(String),
}

pub fn record_type(name: &str) -> Option<&'static RecordType> {
    TYPES.iter().find(|kind| kind.name.eq_ignore_ascii_case(name))
}

/// What is stored for `sent`.
pub fn accept(kind: &str, sent: &str) -> Result<String, Problem> {
    let (spelling, _) = parse(kind, sent).ok_or(Problem::Malformed)?;
    let acceptable = if kind == "AAAA" { !sent.contains(['.', ' ']) } else { spelling.eq_ignore_ascii_case(sent) };
    if acceptable { Ok(spelling) } else { Err(Problem::Misspelt(spelling)) }
}

pub fn wire(kind: &str, stored: &str) -> Option<Vec<u8>> {
    Some(parse(kind, stored)?.1)
}

pub fn is_name(name: &str) -> bool {
    name == "."
        || name.len() < 255
            && name.strip_suffix('.').unwrap_or(name).split('.').all(|label| (1..=63).contains(&label.len()))
}

pub fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    name.trim_end_matches('.').split('.').all(is_label)
}

pub fn wire_name(name: &str) -> Vec<u8> {
    // An escaped dot, as in an SOA's mailbox, stays inside its label.
    let name = name.replace("\\.", "\0");
    let labels = name.split('.').filter(|label| !label.is_empty()).map(|label| label.replace('\0', "."));
    labels.flat_map(|label| counted(label.as_bytes())).chain([0]).collect()
}

/// Bytes behind their length, cut at 255 as often as it takes.
fn counted(bytes: &[u8]) -> Vec<u8> {
    if bytes.is_empty() {
        return vec![0];
    }
    bytes.chunks(255).flat_map(|chunk| [&[chunk.len() as u8], chunk].concat()).collect()
}

type Parsed = (String, Vec<u8>);

fn parse(kind: &str, content: &str) -> Option<Parsed> {
    let mut words = split_words(content)?.into_iter();
    let fields =
        record_type(kind)?.fields.iter().map(|field| parse_field(*field, &mut words)).collect::<Option<_>>()?;
    Some(joined(fields))
}

fn joined(parts: Vec<Parsed>) -> Parsed {
    let (spellings, bytes): (Vec<_>, Vec<_>) = parts.into_iter().filter(|(spelling, _)| !spelling.is_empty()).unzip();
    (spellings.join(" "), bytes.concat())
}

/// Splits at white space outside quotes, and after each closing quote.
fn split_words(content: &str) -> Option<Vec<&str>> {
    let (mut words, mut start, mut quoted, mut escaped) = (Vec::new(), 0, false, false);
    for (index, byte) in content.bytes().enumerate() {
        let ends_word = !escaped && if quoted { byte == b'"' } else { byte.is_ascii_whitespace() };
        quoted ^= !escaped && byte == b'"';
        escaped = !escaped && byte == b'\\';
        if ends_word {
            words.push(content[start..=index].trim_ascii());
            start = index + 1;
        }
    }
    words.push(&content[start..]);
    words.retain(|word| !word.is_empty());
    (!quoted).then_some(words)
}

fn parse_field<'a>(field: Field, words: &mut impl Iterator<Item = &'a str>) -> Option<Parsed> {
    Some(match field {
        Number(width) => {
            let number = words.next()?.parse::<u64>().ok().filter(|number| number >> (8 * width) == 0)?;
            (number.to_string(), number.to_be_bytes()[8 - width..].to_vec())
        }
        Ipv4 => {
            let octets: Vec<u8> = words.next()?.split('.').map(|octet| octet.parse().ok()).collect::<Option<_>>()?;
            (Ipv4Addr::from(<[u8; 4]>::try_from(octets.as_slice()).ok()?).to_string(), octets)
        }
        Ipv6 => {
            let address: Ipv6Addr = words.next()?.parse().ok()?;
            let spelling = match (address.segments(), address.to_ipv4()) {
                ([0, 0, 0, 0, 0, 0, 1..=u16::MAX, _], Some(inner)) => format!("::{inner}"),
                _ => address.to_string(),
            };
            (spelling, address.octets().to_vec())
        }
        Name => {
            let name = words.next().filter(|name| is_name(name) && name.bytes().all(|byte| byte.is_ascii_graphic()))?;
            (format!("{}.", name.trim_end_matches('.')), wire_name(name))
        }
        Word => words.next().map(|word| (word.to_owned(), counted(word.trim_matches('"').as_bytes())))?,
        Quoted => unquote(words.next()?).map(|(spelling, bytes)| (spelling, counted(&bytes)))?,
        QuotedRest => unquote(words.next()?)?,
        Strings => {
            let strings = words.map(|word| parse_field(Quoted, &mut std::iter::once(word))).collect::<Option<Vec<_>>>();
            joined(strings.filter(|strings| !strings.is_empty())?)
        }
        Hex => hex::decode(words.collect::<String>()).ok().map(|bytes| (hex::encode(&bytes), bytes))?,
        Base64 => BASE64_STANDARD
            .decode(words.collect::<String>())
            .ok()
            .map(|bytes| (BASE64_STANDARD.encode(&bytes), bytes))?,
        ServiceParameters => {
            let mut parameters = words.map(service_parameter).collect::<Option<Vec<_>>>()?;
            parameters.sort_by(|a, b| a.1.cmp(&b.1));
            joined(parameters)
        }
        Location => location(&words.collect::<Vec<_>>())?,
    })
}

/// The text between the quotes stays as it was written.
fn unquote(word: &str) -> Option<Parsed> {
    let inner = word.strip_prefix('"').map_or(Some(word), |rest| rest.strip_suffix('"'))?;
    let (mut bytes, mut rest) = (Vec::new(), inner.as_bytes());
    loop {
        let (byte, tail) = match rest {
            [] => return Some((format!("\"{inner}\""), bytes)),
            [b'\\', a @ b'0'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', tail @ ..] => {
                ([a, b, c].iter().fold(0u8, |sum, digit| sum.wrapping_mul(10).wrapping_add(*digit - b'0')), tail)
            }
            [b'\\', byte, tail @ ..] | [byte, tail @ ..] => (*byte, tail),
        };
        bytes.push(byte);
        rest = tail;
    }
}

fn service_key(name: &str) -> Option<u16> {
    let known = SERVICE_KEYS.iter().zip(0..).find_map(|(key, code)| (*key == name).then_some(code));
    known.or_else(|| name.strip_prefix("key")?.parse().ok())
}

fn service_parameter(word: &str) -> Option<Parsed> {
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    let value = value.trim_matches('"');
    let each =
        |field| value.split(',').map(|item| parse_field(field, &mut std::iter::once(item))).collect::<Option<Vec<_>>>();
    let items = match name {
        "mandatory" => {
            let key = |name: &str| Some((name.to_owned(), service_key(name)?.to_be_bytes().to_vec()));
            let mut keys = value.split(',').map(key).collect::<Option<Vec<_>>>()?;
            keys.sort_by(|a, b| a.1.cmp(&b.1));
            keys
        }
        "alpn" => each(Word)?,
        "no-default-alpn" => Vec::new(),
        "port" => each(Number(2))?,
        "ipv4hint" => each(Ipv4)?,
        "ipv6hint" => each(Ipv6)?,
        "ech" => vec![(format!("\"{value}\""), BASE64_STANDARD.decode(value).ok()?)],
        _ => vec![unquote(value)?],
    };
    let (spellings, bytes): (Vec<_>, Vec<_>) = items.into_iter().unzip();
    let bytes = bytes.concat();
    let spelling = if spellings.is_empty() { name.to_owned() } else { format!("{name}={}", spellings.join(",")) };
    Some((
        spelling,
        [&service_key(name)?.to_be_bytes(), &u16::try_from(bytes.len()).ok()?.to_be_bytes(), bytes.as_slice()].concat(),
    ))
}

/// Only the long form, with all twelve fields, can be in the server's spelling.
fn location(words: &[&str]) -> Option<Parsed> {
    let angle = |words: &[&str], sides: [&str; 2]| {
        let [degrees, minutes, seconds, side] = words else { return None };
        let (degrees, minutes, seconds): (u8, u8, f64) =
            (degrees.parse().ok()?, minutes.parse().ok()?, seconds.parse().ok()?);
        let sign = [1.0, -1.0][sides.iter().position(|known| known == side)?];
        let thousandths = ((f64::from(degrees) * 60.0 + f64::from(minutes)) * 60.0 + seconds) * 1000.0;
        let encoded = (2f64.powi(31) + sign * thousandths.round()) as u32;
        Some((format!("{degrees} {minutes} {seconds:.3} {side}"), encoded.to_be_bytes()))
    };
    let (latitude, longitude) = (angle(words.get(..4)?, ["N", "S"])?, angle(words.get(4..8)?, ["E", "W"])?);
    let lengths: Vec<f64> =
        words[8..].iter().map(|word| word.trim_end_matches('m').parse().ok()).collect::<Option<_>>()?;
    let [altitude, size, horizontal, vertical] = lengths[..] else { return None };
    let precision = |metres: f64| {
        let centimetres = ((metres * 100.0).round() as u64).min(9_000_000_000);
        let exponent = centimetres.checked_ilog10().unwrap_or(0);
        ((centimetres / 10u64.pow(exponent)) << 4) as u8 | exponent as u8
    };
    let height = ((altitude * 100.0).round() + 10_000_000.0) as u32;
    let header = [0, precision(size), precision(horizontal), precision(vertical)];
    let spelling = format!("{} {} {altitude:.2}m {size:.2}m {horizontal:.2}m {vertical:.2}m", latitude.0, longitude.0);
    Some((spelling, [header, latitude.1, longitude.1, height.to_be_bytes()].concat()))
}
