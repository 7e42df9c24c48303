//! Which resource a domain belongs to when its name in libvirt is not the declared one.
//!
//! That comes about in two ways. After `lifecycle.renamedFrom` the domain keeps its old name, since libvirt cannot
//! rename one that runs. After `virsh domrename` it has a name that no manifest knows.

use super::Domain;
use super::definition::Definitions;
use super::storage::{self, Stem};
use crate::base::mark::{Mark, Stamp};
use crate::plan::{INSTANCE_NOTE, Resource};
use crate::provider::Scope;
use crate::providers::libvirt::marks;
use crate::providers::libvirt::names::short;
use crate::providers::libvirt::xml::Element;

/// In the metadata: the key that the domain goes by, if that is not its name.
const KEY_ENTRY: &str = "key";
/// In the metadata: the name in its volumes' names, if that is not its name.
const STEM_ENTRY: &str = "stem";

pub struct Naming {
    pub key: String,
    /// Its mark names the key, as the planner expects.
    pub stamp: Stamp,
    pub stem: Stem,
    /// Whether it has been renamed by hand since its mark was written.
    pub is_mark_outdated: bool,
}

impl Naming {
    pub fn of(definitions: &Definitions, scope: &Scope) -> Self {
        let name = &definitions.reference.name;
        let xml = &definitions.stored.xml;
        let mut stamp = marks::embedded_stamp(xml, name);
        let mut former_name = None;
        let mut is_mark_outdated = false;
        if stamp == Stamp::Unmarked
            && let Some(mark) = marks::embedded_for_any_name(xml)
        {
            former_name = name_marked(definitions, &mark, scope);
            is_mark_outdated = was_written_on(definitions, &mark, former_name.as_deref());
            if is_mark_outdated {
                stamp = Stamp::Marked(mark);
            }
        }

        let mut key = name.clone();
        let mut stem = Stem { name: name.clone(), uuid: definitions.reference.uuid };
        if let Some(mark) = scope.desired.own_mark(&stamp) {
            let remembered = |entry| marks::entries(xml, entry).next().map(Element::text).or(former_name.clone());
            stem.name = remembered(STEM_ENTRY).unwrap_or(stem.name);
            key = declared_key(name, mark, scope).or_else(|| remembered(KEY_ENTRY)).unwrap_or(key);
        }
        if let Stamp::Marked(mark) = &mut stamp {
            mark.object = Mark::object_id(&key);
        }
        Self { key, stamp, stem, is_mark_outdated }
    }
}

/// A clone has a copy of the mark too, but another UUID.
fn was_written_on(definitions: &Definitions, mark: &Mark, former_name: Option<&str>) -> bool {
    let uuid = definitions.reference.uuid;
    match mark.note(INSTANCE_NOTE) {
        Some(instance) => instance == short(uuid),
        // The mark that a domain is defined with has no such note yet.
        None => former_name.is_some_and(|name| Stem::derived(&mark.project, name).uuid == uuid),
    }
}

/// The name that the mark was written for. The mark has only the fingerprint of a long one.
fn name_marked(definitions: &Definitions, mark: &Mark, scope: &Scope) -> Option<String> {
    let declared = owner(mark, scope).map(|owner| &*owner.address.key);
    let in_files = definitions.stored.files().filter_map(storage::name_in);
    let may_be_fingerprint = mark.object.len() == 8 && mark.object.chars().all(|c| c.is_ascii_hexdigit());
    let itself = (!may_be_fingerprint).then_some(mark.object.as_str());
    let mut candidates = declared.into_iter().chain(in_files).chain(itself);
    candidates.find(|name| Mark::object_id(name) == mark.object).map(String::from)
}

fn owner<'a>(mark: &Mark, scope: &Scope<'a>) -> Option<&'a Resource> {
    let mut here = scope.desired.resources().iter().filter(|resource| resource.address.provider == *scope.provider);
    here.find(|resource| {
        resource.id.to_string() == mark.resource || resource.rules.renamed_from.contains(&mark.resource)
    })
}

/// The key of the resource that has the domain's name, or that takes it over with `renamedFrom`.
fn declared_key(name: &str, mark: &Mark, scope: &Scope) -> Option<String> {
    let owner = owner(mark, scope)?;
    let is_heir = owner.rules.renamed_from.contains(&mark.resource);
    let name_follows = owner.spec::<Domain>().is_some_and(|spec| !spec.is_name_fixed);
    (*owner.address.key == *name || is_heir && name_follows).then(|| owner.address.key.to_string())
}

/// Puts a mark into the definition of the domain `name`. On the host a mark names the domain itself, so that a clone
/// does not inherit it.
pub fn embed(definition: &mut Element, name: &str, key: &str, stem: &Stem, mark: Option<&Mark>) {
    for (entry, text) in [(KEY_ENTRY, key), (STEM_ENTRY, stem.name.as_str())] {
        marks::set_entries(definition, entry, (text != name).then(|| Element::new(entry).with_text(text)));
    }
    marks::embed(definition, mark.map(|mark| Mark { object: Mark::object_id(name), ..mark.clone() }).as_ref());
}
