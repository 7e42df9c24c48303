//! Authoritative answers over UDP, so that `dig` can witness what the API did.

use super::Zones;
use super::content::{record_type, wire, wire_name};
use super::zone::{RecordSet, Zone, is_within};

const HEADER: usize = 12;
const NAME_ERROR: u8 = 3;
const REFUSED: u8 = 5;
const DS: u16 = 43;
const DNSKEY: u16 = 48;
const ANY: u16 = 255;
const LONGEST_CHAIN: usize = 10;
/// There is no TCP to fall back on, so an answer may fill a whole datagram.
const LARGEST_DATAGRAM: usize = 65_000;

#[derive(Default)]
struct Reply {
    code: u8,
    authoritative: bool,
    answers: Vec<Vec<u8>>,
    authority: Vec<Vec<u8>>,
}

/// Nothing, for what is not a query.
pub fn answer(zones: &Zones, query: &[u8]) -> Option<Vec<u8>> {
    let (header, question) = query.split_at_checked(HEADER).filter(|(header, _)| header[2] & 0x80 == 0)?;
    let (name, kind, length) = read_question(question)?;
    let mut reply = resolve(zones, name, kind);
    let truncated = reply.answers.iter().chain(&reply.authority).map(Vec::len).sum::<usize>() > LARGEST_DATAGRAM;
    if truncated {
        reply.answers = Vec::new();
        reply.authority = Vec::new();
    }
    let flags = 0x80 | u8::from(reply.authoritative) << 2 | u8::from(truncated) << 1 | header[2] & 1;
    let mut message = vec![header[0], header[1], flags, reply.code];
    message.extend(
        [1, reply.answers.len(), reply.authority.len(), 0].iter().flat_map(|count| (*count as u16).to_be_bytes()),
    );
    message.extend(&question[..length]);
    message.extend(reply.answers.into_iter().chain(reply.authority).flatten());
    Some(message)
}

/// The name, the type, and how many bytes the question takes.
fn read_question(question: &[u8]) -> Option<(String, u16, usize)> {
    let (mut labels, mut rest) = (Vec::new(), question);
    while let [length @ 1..=63, tail @ ..] = rest {
        let (label, tail) = tail.split_at_checked(usize::from(*length))?;
        labels.push(String::from_utf8_lossy(label).to_ascii_lowercase());
        rest = tail;
    }
    let [0, high, low, _, _, tail @ ..] = rest else { return None };
    Some((labels.join(".") + ".", u16::from_be_bytes([*high, *low]), question.len() - tail.len()))
}

/// The name and every name above it, the root aside.
fn lineage(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| {
        name.split_once('.').map(|(_, parent)| parent).filter(|parent| !parent.is_empty())
    })
}

fn served<'a>(zone: &'a Zone, name: &str, kind: &'static str) -> Option<&'a RecordSet> {
    zone.sets.get(&(name.to_owned(), kind)).filter(|set| set.served().next().is_some())
}

fn resolve(zones: &Zones, mut name: String, kind: u16) -> Reply {
    let mut reply = Reply { authoritative: true, ..Reply::default() };
    for _ in 0..LONGEST_CHAIN {
        // A DS record belongs to the parent.
        let enclosing = lineage(&name).skip(usize::from(kind == DS)).chain([name.as_str()]);
        let Some(zone) =
            enclosing.filter_map(|name| zones.get(name)).find(|zone| served(zone, &zone.name, "SOA").is_some())
        else {
            return if reply.answers.is_empty() { Reply { code: REFUSED, ..Reply::default() } } else { reply };
        };
        match look_up(zone, &name, kind, &mut reply) {
            Some(target) => name = target,
            None => break,
        }
    }
    reply
}

/// Adds what the zone has to say, and returns the target if that was a CNAME to follow.
fn look_up(zone: &Zone, name: &str, kind: u16, reply: &mut Reply) -> Option<String> {
    let mut below_apex = lineage(name).skip(usize::from(kind == DS)).take_while(|cut| cut.len() > zone.name.len());
    if let Some((cut, nameservers)) = below_apex.find_map(|cut| Some((cut, served(zone, cut, "NS")?))) {
        reply.authoritative = !reply.answers.is_empty();
        reply.authority = records(cut, "NS", nameservers);
        return None;
    }
    if kind == DNSKEY
        && name == zone.name
        && let Some(dnskey) = zone.dnskey()
    {
        reply.answers.push(record(name, DNSKEY, 3600, &dnskey));
        return None;
    }
    let source = source_of(zone, name);
    let owner = source.as_deref().unwrap_or_default();
    let wanted =
        zone.sets_at(owner).filter(|(held, _)| kind == ANY || record_type(held).is_some_and(|held| held.code == kind));
    let found: Vec<_> = wanted.flat_map(|(held, set)| records(name, held, set)).collect();
    if !found.is_empty() {
        reply.answers.extend(found);
    } else if let Some(alias) = served(zone, owner, "CNAME") {
        reply.answers.extend(records(name, "CNAME", alias));
        return alias.served().next().map(|record| record.content.to_ascii_lowercase());
    } else {
        reply.code = if source.is_some() { 0 } else { NAME_ERROR };
        reply.authority = records(&zone.name, "SOA", served(zone, &zone.name, "SOA")?);
    }
    None
}

/// The owner whose records answer for `name`: itself, or the wildcard below its closest existing ancestor.
fn source_of(zone: &Zone, name: &str) -> Option<String> {
    let has_records = |name: &str| zone.sets_at(name).any(|(_, set)| set.served().next().is_some());
    let has_descendants = |name: &str| {
        zone.sets.iter().any(|((owner, _), set)| is_within(owner, name) && !set.records.is_empty() && owner != name)
    };
    let closest = lineage(name).find(|name| has_records(name) || has_descendants(name))?;
    if closest == name {
        Some(name.to_owned())
    } else {
        Some(format!("*.{closest}")).filter(|wildcard| has_records(wildcard))
    }
}

fn records(name: &str, kind: &str, set: &RecordSet) -> Vec<Vec<u8>> {
    set.served()
        .filter_map(|held| Some(record(name, record_type(kind)?.code, set.ttl, &wire(kind, &held.content)?)))
        .collect()
}

fn record(name: &str, code: u16, ttl: u32, data: &[u8]) -> Vec<u8> {
    const INTERNET: [u8; 2] = [0, 1];
    [&wire_name(name)[..], &code.to_be_bytes(), &INTERNET, &ttl.to_be_bytes(), &(data.len() as u16).to_be_bytes(), data]
        .concat()
}
