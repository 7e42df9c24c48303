//! `ProxmoxIpSet`: a named set of addresses and networks.

use super::super::super::guest::addressing;
use super::super::super::section::{
    Behaviour, Call, Declaration, Declared, Edit, FirewallComment, Form, Found, Key, Names, Object, Reader, Row,
    Section, Stored, Subject, Surroundings, Table, Written, description,
};
use super::super::guest_list::may_be_orphan;
use super::alias::stored_network;
use super::peer::{Peer, Resolved, WrittenMember, WrittenPeer};
use super::security_group::comment_calls;
use super::{KINDS, MANAGED_WITH, guard, kinds, usage};
use crate::base::document::{OneOrMany, Problem, flow};
use crate::manifest::Resolver;
use crate::net::Error;
use crate::plan::{Field, Obstacle, Value};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::Value as Json;
use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

/// In [`Stored::lists`].
const LIST: &str = "entries";
/// Each is a request, for which Proxmox rewrites its whole firewall file.
const MAX_ENTRIES: usize = 10_000;

pub struct IpSet;

const MEMBERS: Entries = Entries {
    name: "members",
    about: "Its addresses and networks, aliases, and guests by selector. A guest stays until it is destroyed or released.",
    is_exception: false,
};
const EXCEPT: Entries = Entries {
    name: "except",
    about: "What is not in the set, although a wider network under `members` covers it.",
    is_exception: true,
};

impl Section for IpSet {
    const TABLE: &'static Table = &Table {
        kind: kinds::IP_SET,
        noun: "IP set",
        about: "A set of addresses, which firewall rules use as `{ipSet: NAME}`.",
        file: "firewall",
        path: &["cluster", "firewall", "ipset"],
        id_parameter: "name",
        names: Some(Names {
            pattern: "[a-z][a-z0-9_-]{1,59}",
            hint: "2 to 60 lower-case letters, digits, `-` and `_`, beginning with a letter",
        }),
        keys: &[&description::<FirewallComment>("comment"), &MEMBERS, &EXCEPT],
        managed_with: MANAGED_WITH,
        also_reads: &KINDS,
        has_details: true,
        behaviour: &IpSet,
        ..Table::USUAL
    };
}

#[derive(Clone)]
pub struct Entry {
    pub peer: Peer,
    pub is_exception: bool,
    /// The guest whose address it is. That is kept in the entry's comment, for when the guest cannot be read.
    vmid: Option<u32>,
}

impl Entry {
    fn of(row: &Row) -> Option<Self> {
        let vmid = row.text("comment").strip_prefix("guest ").and_then(|vmid| vmid.parse().ok());
        Some(Self { peer: Peer::parse(&row.text("cidr"))?, is_exception: row.flag("nomatch"), vmid })
    }

    fn address(&self) -> Option<IpAddr> {
        match self.peer {
            Peer::Network(network) if network.prefix_len() == network.max_prefix_len() => Some(network.addr()),
            _ => None,
        }
    }

    fn prefix_length(&self, around: &Surroundings) -> u8 {
        let network = match &self.peer {
            Peer::Network(network) => Some(*network),
            Peer::Alias(name) => name
                .in_cluster()
                .and_then(|name| around.datacenter().object(kinds::ALIAS, name))
                .and_then(|alias| stored_network(alias.stored())),
            Peer::Range(..) | Peer::IpSet(_) => None,
        };
        network.map_or(0, |network| network.prefix_len())
    }
}

pub fn stored_entries(stored: &Stored) -> Vec<Entry> {
    stored.list(LIST).iter().filter_map(Entry::of).collect()
}

/// Those of both keys, by Proxmox's spelling.
#[derive(Clone, Default)]
struct DeclaredEntries {
    entries: BTreeMap<String, Entry>,
    has_selector: bool,
}

struct Entries {
    name: &'static str,
    about: &'static str,
    is_exception: bool,
}

fn value<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Value {
    let shown = |entry: &Entry| match entry.peer.written() {
        Json::String(text) => text,
        named => flow(&named),
    };
    Value::set(entries.into_iter().map(shown))
}

/// The addresses that guests keep in the set although no selector gives them: an orphan's, and the one that a selected
/// guest still runs on.
fn lingering(declared: &DeclaredEntries, stored: &[Entry], around: &Surroundings) -> Vec<Entry> {
    let extra = stored
        .iter()
        .filter(|entry| entry.address().is_some() && !declared.entries.contains_key(&entry.peer.to_string()));
    let extra: Vec<&Entry> = extra.collect();
    if extra.is_empty() {
        return Vec::new();
    }
    let selected: HashSet<String> =
        declared.entries.values().filter_map(|entry| Some(entry.vmid?.to_string())).collect();
    let staying = around
        .inventory
        .live_guests()
        .filter(|guest| selected.contains(&guest.vmid) || declared.has_selector && may_be_orphan(around, &guest.vmid));
    let in_use: HashSet<IpAddr> = staying.flat_map(addressing::all_of).collect();
    let stays = |entry: &&Entry| {
        entry.address().is_some_and(|address| in_use.contains(&address))
            || entry.vmid.is_some_and(|vmid| may_be_orphan(around, &vmid.to_string()))
    };
    extra.into_iter().filter(stays).cloned().collect()
}

impl Entries {
    fn among<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Entry> {
        entries.into_iter().filter(|entry| entry.is_exception == self.is_exception).cloned().collect()
    }

    fn wanted_entries(&self, subject: &Subject) -> Vec<Entry> {
        let declared = subject.declared.extras.get::<DeclaredEntries>().filter(|_| subject.declared.has(self.name));
        let Some(declared) = declared else { return Vec::new() };
        let mut wanted = self.among(declared.entries.values());
        if let Some(around) = &subject.surroundings {
            wanted.extend(lingering(declared, &self.among(&stored_entries(subject.stored)), around));
        }
        wanted
    }

    fn entry(&self, Resolved { peer, vmid }: Resolved) -> Result<Entry, Problem> {
        let peer = match peer {
            Peer::Network(network) if network.prefix_len() == 0 => {
                return Err(Problem::new("an IP set cannot hold every address")
                    .hint("leave the address out of the rule instead"));
            }
            Peer::Network(network) if network != network.trunc() => {
                let hint =
                    format!("write `{}` for the address, or `{}` for its network", network.addr(), network.trunc());
                return Err(
                    Problem::new(format!("`{network}` is an address with its network's prefix length")).hint(hint)
                );
            }
            Peer::Range(..) | Peer::IpSet(_) => {
                return Err(
                    Problem::new("an IP set holds no range and no other set").hint("list addresses and networks")
                );
            }
            other => other,
        };
        Ok(Entry { peer, is_exception: self.is_exception, vmid })
    }
}

impl Key for Entries {
    fn form(&self) -> Form {
        Form::of::<OneOrMany<WrittenMember>>(self.name, self.about)
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(items) = declaration.parse::<Vec<WrittenPeer>>(self.name, written, resolver) else { return };
        let mut all = declaration.declared.extras.get::<DeclaredEntries>().cloned().unwrap_or_default();
        for (index, item) in items.iter().enumerate() {
            let pointer = format!("/{}/{index}", self.name);
            for resolved in item.resolve(resolver, &declaration.provider, &pointer).unwrap_or_default() {
                let Some(entry) = resolver.check(&pointer, self.entry(resolved)) else { continue };
                declaration.needs.extend(entry.peer.needs(resolver, &declaration.provider, &pointer));
                // An exception is declared after the members, and takes the place of one that is the same.
                all.entries.insert(entry.peer.to_string(), entry);
            }
        }
        if all.entries.len() > MAX_ENTRIES {
            let problem = Problem::new(format!("an IP set takes at most {MAX_ENTRIES} entries"));
            resolver.error(&format!("/{}", self.name), problem.hint("list networks instead of single addresses"));
        }
        let is_derived = items.iter().any(WrittenPeer::is_selector);
        all.has_selector |= is_derived;
        declaration.add_field(Field { is_derived, ..Field::new(self.name, value(&self.among(all.entries.values()))) });
        declaration.declared.extras.put(all);
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(value(&self.among(&stored_entries(subject.stored))))
    }

    fn default(&self, _: &str) -> Option<Value> {
        Some(Value::Set(Vec::new()))
    }

    fn wanted(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(value(&self.wanted_entries(subject)))
    }

    /// The two keys share one order of calls, so [`IpSet::review`] makes them.
    fn write(&self, _: &[&str], _: &Subject, _: &mut Edit) -> Result<(), Obstacle> {
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        let entries = self.among(&stored_entries(stored));
        (!entries.is_empty()).then(|| entries.iter().map(|entry| entry.peer.written()).collect())
    }
}

/// The entries once these fields are as declared.
pub fn entries_after(subject: &Subject, fields: &[&str]) -> Vec<Entry> {
    let of_key = |key: &Entries| {
        if fields.contains(&key.name) {
            key.wanted_entries(subject)
        } else {
            key.among(&stored_entries(subject.stored))
        }
    };
    [of_key(&MEMBERS), of_key(&EXCEPT)].concat()
}

/// The narrowest entry that covers an address decides. So new entries are added from the narrowest to the widest, and
/// old ones then go from the widest to the narrowest: each address is always in or out as at one of the two ends.
fn entry_calls(around: &Surroundings, path: &[String], stored: &Stored, mut wanted: Vec<Entry>) -> Vec<Call> {
    let rows = stored.list(LIST).iter().filter_map(|row| Some((Entry::of(row)?, row)));
    let mut present: BTreeMap<String, (Entry, &Row)> =
        rows.map(|(entry, row)| (entry.peer.to_string(), (entry, row))).collect();
    let mut calls = Vec::new();
    let mut turned = Vec::new();
    wanted.sort_by_key(|entry| std::cmp::Reverse(entry.prefix_length(around)));
    for entry in wanted {
        let nomatch = u8::from(entry.is_exception);
        match present.remove(&entry.peer.to_string()) {
            Some((old, _)) if old.is_exception == entry.is_exception => {}
            Some((_, row)) => {
                let call = Call::new(Method::PUT, path).below(row.text("cidr"));
                turned.push(call.with("nomatch", nomatch).with("comment", row.text("comment")));
            }
            None => {
                let call = Call::new(Method::POST, path).with("cidr", &entry.peer).with("nomatch", nomatch);
                calls.push(
                    entry.vmid.into_iter().fold(call, |call, vmid| call.with("comment", format!("guest {vmid}"))),
                );
            }
        }
    }
    calls.append(&mut turned);
    let mut gone: Vec<_> = present.into_values().collect();
    gone.sort_by_key(|(entry, _)| entry.prefix_length(around));
    calls.extend(gone.iter().map(|(_, row)| Call::new(Method::DELETE, path).below(row.text("cidr"))));
    calls
}

#[async_trait]
impl Behaviour for IpSet {
    fn check(&self, _: &str, _: &Written, _: &mut Resolver, declaration: &mut Declaration) {
        // An exception may have taken the place of a member.
        let Declaration { declared, fields, .. } = declaration;
        let Some(members) = members_of(declared) else { return };
        for field in fields.iter_mut().filter(|field| field.key == MEMBERS.name) {
            field.value = members.clone();
            declared.values.insert(MEMBERS.name.to_owned(), members.clone());
        }
    }

    async fn list(&self, table: &Table, reader: &Reader<'_>) -> Result<Found, Error> {
        Ok(Found::of(&reader.rows(table.path).await?, table.id_parameter).in_lower_case())
    }

    async fn add_details(&self, reader: &Reader<'_>, id: &str, set: &mut Object) -> Result<(), Error> {
        set.stored.lists.insert(LIST, reader.rows(&[Self::TABLE.path, &[id]].concat()).await?);
        Ok(())
    }

    fn review(
        &self,
        subject: &Subject,
        around: &Surroundings,
        fields: &[&str],
        edit: &mut Edit,
    ) -> Result<(), Obstacle> {
        let wanted = entries_after(subject, fields);
        wanted.iter().try_for_each(|entry| usage::check_peer(around, &entry.peer))?;
        for call in entry_calls(around, &edit.path.clone(), subject.stored, wanted) {
            edit.then(call);
        }
        guard::review(Self::TABLE, subject, around, Some(fields), edit)
    }

    fn calls(&self, table: &Table, subject: &Subject, edit: &Edit) -> Vec<Call> {
        comment_calls(table, subject, edit)
    }

    fn users(&self, subject: &Subject, around: &Surroundings) -> Result<Vec<String>, Obstacle> {
        usage::users(around, kinds::IP_SET, subject.id)
    }

    fn remove(&self, table: &Table, subject: &Subject, around: &Surroundings, edit: &mut Edit) -> Result<(), Obstacle> {
        edit.then(Call::new(Method::DELETE, &edit.path).with("force", 1));
        guard::review(table, subject, around, None, edit)
    }
}

fn members_of(declared: &Declared) -> Option<Value> {
    Some(value(&MEMBERS.among(declared.extras.get::<DeclaredEntries>()?.entries.values())))
}
