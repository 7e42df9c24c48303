//! The step that brings a guest into being. Updates do whatever it leaves out.

use super::super::api::params;
use super::super::description;
use super::super::execute::Operation;
use super::super::inventory::Inventory;
use super::super::vm::{CloneSource, clone};
use super::write::Writer;
use super::{GuestSpec, Next, PASSWORD, ROOT_KEYS, UNSEEN};
use crate::base::document::Problem;
use crate::base::mark::Mark;
use crate::plan::{Obstacle, Step};

#[derive(Clone)]
pub enum Source {
    Nothing,
    Clone(CloneSource),
}

pub fn create(inventory: &Inventory, spec: &GuestSpec, mark: &Mark) -> Next {
    if let Some((vmid, _)) = inventory.unreadable().find(|(_, listed)| *listed == spec.name()) {
        return Err(Obstacle::Unknown(Problem::new(format!(
            "guest {vmid} has the same name and cannot be read, so it may be this one"
        ))));
    }
    create_on(inventory, spec, spec.host.as_deref().or(inventory.first_online_host()).unwrap_or_default(), mark)
}

/// A clone finds its own host.
pub fn create_on(inventory: &Inventory, spec: &GuestSpec, host: &str, mark: &Mark) -> Next {
    if spec.guest_type == super::GuestType::Container && spec.text("osTemplate").is_none() {
        let problem = Problem::new("there is no such container to adopt");
        return Err(Obstacle::Conflict(problem.hint("restore it, or give it an `osTemplate` to have it created")));
    }
    if let Some(problem) = inventory.preflight.unmet.get(&spec.vmid.to_string()).and_then(|unmet| unmet.values().next())
    {
        return Err(Obstacle::Conflict(problem.clone()));
    }
    // These go out with the mark and can never be read back.
    let mut mark = mark.clone();
    mark.keys
        .extend(UNSEEN.iter().filter_map(|key| Some(((*key).to_owned(), Some(spec.values.get(*key)?.fingerprint())))));
    let whole_description = description::join(spec.text("description").unwrap_or_default(), Some(&mark));
    let mut request =
        params([(spec.guest_type.pick("name", "hostname"), spec.name()), ("description", &whole_description)]);
    if let Some(pool) = spec.text("pool") {
        request.insert("pool".into(), pool.into());
    }
    if let Source::Clone(source) = &spec.source {
        return clone(inventory, spec, source, request);
    }

    let host = host.to_owned();
    inventory.check_host(&host)?;
    spec.files.values().try_for_each(|file| file.check(inventory, &host))?;
    let mut writer = Writer::new(spec, None);
    for (key, value) in spec.values.iter().filter(|(key, _)| !is_set_afterwards(key)) {
        writer.set(key, Some(value)).map_err(Obstacle::Conflict)?;
    }
    writer.take_roots();
    writer.storages.iter().try_for_each(|storage| inventory.check_storage(&host, storage))?;
    let lanes: Vec<_> = writer.storages.iter().map(|storage| inventory.lane(&host, storage)).collect();
    request.extend(writer.into_params());
    request.insert("vmid".into(), spec.vmid.to_string());
    if let Some(template) = spec.text("osTemplate") {
        request.insert("ostemplate".into(), template.into());
        if let Some(password) = &spec.password {
            request.insert("password".into(), password.expose().into());
        }
        if spec.values.contains_key(ROOT_KEYS) {
            request.insert("ssh-public-keys".into(), spec.root_keys().join("\n"));
        }
    }
    let summary = format!("create on {host}");
    Ok(Step::new(summary, Operation::Create { host, guest_type: spec.guest_type, params: request }).in_lanes(lanes))
}

/// A VM's password would be stored in the clear, tags need rights that a pool grants only afterwards, a template's
/// disks cannot grow, protection bars later volumes, creating takes parameters that `options` must not reach, and a
/// VM that is created with `smbios1` gets no UUID.
fn is_set_afterwards(key: &str) -> bool {
    [PASSWORD, "tags", "template", "protection"].contains(&key)
        || key.starts_with("options.")
        || key.starts_with("smbios.")
}
