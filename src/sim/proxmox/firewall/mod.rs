//! The firewall of a guest. It is a file of its own, outside the configuration and its digest, and needs no guest.

pub mod addresses;
pub mod rules;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use sha1::{Digest, Sha1};

use super::call::{Call, Reply, reply};
use super::error::{Outcome, ensure};
use super::guest::MODIFIED;
use super::properties::{Properties, among, split_list};
use super::site::Site;

const OPTIONS: &str = "dhcp enable ipfilter log_level_in log_level_out macfilter ndp policy_in policy_out radv";
const NUMERIC: &str = "dhcp enable ipfilter ipversion macfilter ndp nomatch radv";

#[derive(Clone, Default, Serialize)]
pub struct Firewall {
    options: Properties,
    rules: Vec<Properties>,
    /// By their names in lower case.
    aliases: BTreeMap<String, Properties>,
    ipsets: BTreeMap<String, IpSet>,
}

#[derive(Clone, Default, Serialize)]
struct IpSet {
    comment: String,
    /// By address.
    entries: BTreeMap<String, Properties>,
}

pub fn options(site: &mut Site, call: &Call) -> Outcome<Reply> {
    let firewall = read(site, call);
    reply(row(&firewall.options, &digest(&firewall.options)))
}

pub fn set_options(site: &mut Site, call: &Call) -> Outcome<Reply> {
    edit(site, call, |firewall| {
        check_digest(call, &firewall.options)?;
        for key in split_list(call.params.text("delete")) {
            ensure!(among(key, OPTIONS), "no such option '{key}'");
            firewall.options.remove(key);
        }
        firewall.options.0.extend(call.params.filtered(|key| among(key, OPTIONS)).0);
        Ok(())
    })
}

fn read<'a>(site: &'a Site, call: &Call) -> Cow<'a, Firewall> {
    site.firewalls.get(&call.vmid()).map_or_else(Cow::default, Cow::Borrowed)
}

fn edit(site: &mut Site, call: &Call, change: impl FnOnce(&mut Firewall) -> Outcome) -> Outcome<Reply> {
    site.require_quorum()?;
    let mut firewall = read(site, call).into_owned();
    change(&mut firewall)?;
    site.firewalls.insert(call.vmid(), firewall);
    Ok(Reply::nothing())
}

/// Each list has a digest of its own.
fn digest(part: &impl Serialize) -> String {
    hex::encode(Sha1::digest(serde_json::to_vec(part).unwrap_or_default()))
}

fn check_digest(call: &Call, part: &impl Serialize) -> Outcome {
    let sent = call.params.text("digest");
    ensure!(sent.is_empty() || sent == digest(part), "{MODIFIED}");
    Ok(())
}

fn row(values: &Properties, digest: &str) -> Value {
    let typed = |key: &str, value: &str| match value.parse::<u64>() {
        Ok(number) if among(key, NUMERIC) => Value::from(number),
        _ => Value::from(value),
    };
    values.iter().map(|(key, value)| (key, typed(key, value))).chain([("digest", digest.into())]).collect()
}

/// The comment of the call as the file keeps it: the rest of one line.
fn comment(call: &Call) -> &str {
    call.params.text("comment").lines().next().unwrap_or_default().trim()
}
