//! Describes sections as manifests.

use super::super::datacenter::{TABLES, name_guests};
use super::{Import, Keys, LiveObject, Surroundings, Table};
use crate::net::Error;
use crate::plan::Address;
use crate::provider::import::{Findings, Traits, slug};

/// To be called once the guests have been described, so that sections can name them.
pub fn describe_sections(around: Surroundings, findings: &mut Findings) {
    for table in TABLES {
        let subject = format!("each {} on provider `{}`", table.noun, around.provider);
        match around.datacenter().listings.get(table.kind) {
            Some(Err(_)) if !findings.may_select_anything_but_guests() => {}
            // Credentials that are meant for guests alone are no fault.
            Some(Err(error @ Error::Rejected(_))) => findings.leave_out(&subject, error),
            Some(Err(error)) => findings.could_not_read(subject, error),
            _ => {
                for live in around.datacenter().objects(table.kind) {
                    describe(around, table, live, findings);
                }
            }
        }
    }
}

fn describe(around: Surroundings, table: &'static Table, live: &LiveObject, findings: &mut Findings) {
    let import = table.behaviour.import(live, &around);
    let (name, id_keys) = table.behaviour.name_and_keys(&live.id);
    if matches!(import, Import::BuiltIn) || !findings.selects(Traits::named(&name)) {
        return;
    }
    let address = Address { provider: around.provider.clone(), kind: table.kind, key: live.id.as_str().into() };
    let subject = format!("{} {} on provider `{}`", table.noun, live.id, around.provider);
    if !findings.is_free(&address, &subject, &live.stamp) {
        return;
    }
    match import {
        Import::LeftOut(reason) => return findings.leave_out(&subject, reason),
        _ if live.object.pending.is_some() => {
            return findings.leave_out(&subject, "it has changes that have not been applied");
        }
        _ => {}
    }

    let mut draft = findings.draft(table.kind, around.provider, &slug(&name), &live.id);
    draft.file.1 = table.file.to_owned();
    draft.essential = &["name", "realm", "type", "guests"];
    if table.names.is_some() && draft.name != name {
        draft.set("name", name);
    }
    for (key, mut value) in id_keys.into_iter().chain(Keys(table.keys).describe(live.stored())) {
        if ["guests", "except"].contains(&key.as_str()) {
            name_guests(&mut value, &around, findings);
        }
        draft.set(&key, value);
    }
    table.behaviour.complete_draft(live, &around, &mut draft);
    findings.add(address, draft);
}
