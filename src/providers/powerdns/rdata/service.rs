//! The parameters of HTTPS and SVCB, in the order and with the quotes that PowerDNS prints.

use super::text::{quote, words};
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

/// By their numbers.
const KEYS: [&str; 10] = [
    "mandatory",
    "alpn",
    "no-default-alpn",
    "port",
    "ipv4hint",
    "ech",
    "ipv6hint",
    "dohpath",
    "ohttp",
    "tls-supported-groups",
];
/// From this one on, only PowerDNS 5.1 has the names.
const FIRST_RECENT: u16 = 7;
/// PowerDNS ends a value at one of these, whether it is escaped or not.
pub(super) const UNSPELLABLE: [char; 3] = [';', '(', ')'];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RecentKeys {
    Named,
    Numbered,
}

fn number(key: &str) -> Option<u16> {
    let named = KEYS.iter().position(|known| *known == key).and_then(|number| u16::try_from(number).ok());
    named.or_else(|| key.strip_prefix("key")?.parse().ok().filter(|number| *number != u16::MAX))
}

fn name(number: u16, recent: RecentKeys) -> String {
    match KEYS.get(usize::from(number)) {
        Some(name) if number < FIRST_RECENT || recent == RecentKeys::Named => (*name).to_owned(),
        _ => format!("key{number}"),
    }
}

fn each<T: std::str::FromStr + ToString>(list: &str) -> Option<String> {
    if list == "auto" {
        return Some(list.to_owned());
    }
    let items: Option<Vec<String>> = list.split(',').map(|item| Some(item.parse::<T>().ok()?.to_string())).collect();
    Some(items?.join(","))
}

/// By number they are bytes, two for each group.
fn groups(value: &[u8], is_given_as_bytes: bool, recent: RecentKeys) -> Option<String> {
    let groups: Vec<u16> = match value.as_chunks::<2>() {
        (pairs, []) if is_given_as_bytes => pairs.iter().copied().map(u16::from_be_bytes).collect(),
        _ if is_given_as_bytes => return None,
        _ => str::from_utf8(value).ok()?.split(',').map(|group| group.parse().ok()).collect::<Option<_>>()?,
    };
    Some(match recent {
        RecentKeys::Named => groups.iter().map(u16::to_string).collect::<Vec<_>>().join(","),
        RecentKeys::Numbered => quote(&groups.iter().flat_map(|group| group.to_be_bytes()).collect::<Vec<_>>()),
    })
}

pub(super) fn parameters(words: impl Iterator<Item = Vec<u8>>, recent: RecentKeys) -> Option<String> {
    let mut parameters = BTreeMap::new();
    let mut mandatory = Vec::new();
    for word in words {
        let mut halves = word.splitn(2, |byte| *byte == b'=');
        let key = str::from_utf8(halves.next()?).ok()?.to_ascii_lowercase();
        let bytes = halves.next().unwrap_or_default();
        let (key_number, is_numbered) = (number(&key)?, key.starts_with("key"));
        let text = || str::from_utf8(bytes).ok().filter(|_| !is_numbered);
        let value = match KEYS.get(usize::from(key_number)).copied() {
            Some("ohttp") if recent == RecentKeys::Numbered => bytes.is_empty().then(|| quote(b""))?,
            Some("no-default-alpn" | "ohttp") => bytes.is_empty().then(String::new)?,
            None => quote(bytes),
            Some(_) if bytes.is_empty() => return None,
            Some("mandatory") => {
                mandatory = text()?.split(',').map(number).collect::<Option<_>>()?;
                mandatory.sort_unstable();
                mandatory.dedup();
                mandatory.iter().map(|number| name(*number, recent)).collect::<Vec<_>>().join(",")
            }
            Some("alpn") => {
                let is_plain =
                    |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_graphic() && !"\"\\".contains(c));
                text().filter(|list| list.split(',').all(is_plain))?.to_owned()
            }
            Some("port") => text()?.parse::<u16>().ok()?.to_string(),
            Some("ipv4hint") => each::<Ipv4Addr>(text()?)?,
            Some("ipv6hint") => each::<Ipv6Addr>(text()?)?,
            Some("ech") => quote(super::base64(text()?.as_bytes())?.as_bytes()),
            Some("tls-supported-groups") => groups(bytes, is_numbered, recent)?,
            Some(_) => quote(bytes),
        };
        let key = name(key_number, recent);
        let spelt = if value.is_empty() { key } else { format!("{key}={value}") };
        if parameters.insert(key_number, spelt).is_some() {
            return None;
        }
    }
    let is_whole = mandatory.iter().all(|number| *number != 0 && parameters.contains_key(number));
    is_whole.then(|| parameters.into_values().collect::<Vec<_>>().join(" "))
}

/// A normal form as a server wants it that has no names for the recent keys. `None` if it has none of those.
pub fn with_numbered_keys(normal: &str) -> Option<String> {
    let [priority, target, rest] = normal.splitn(3, ' ').collect::<Vec<_>>()[..] else { return None };
    let spelt = |recent| parameters(words(rest)?.into_iter(), recent);
    let numbered = spelt(RecentKeys::Numbered)?;
    (numbered != spelt(RecentKeys::Named)? && numbered != rest).then(|| format!("{priority} {target} {numbered}"))
}

/// Whether the server is to fill in the addresses.
pub fn has_automatic_hint(normal: &str) -> bool {
    normal.split(' ').any(|word| word == "ipv4hint=auto" || word == "ipv6hint=auto")
}
