//! What a commit changed that need not wait until every server has been surveyed.
//!
//! Only objects without data qualify, and only their creation and change. A deletion is counted against `maxDeletes`
//! with all the others, and so needs the whole plan.

use super::{Action, Address, AnyKind, Desired, Entry, Resource, State, Until};
use std::collections::HashSet;

pub struct HeadStart {
    objects: HashSet<Address>,
    /// Every provider of these types has to be seen, since an object may have come from another one.
    pub provider_types: HashSet<&'static str>,
}

fn is_alike(one: &Resource, other: &Resource) -> bool {
    let (one, other) = (one.fields.iter(), other.fields.iter());
    one.map(|field| (&field.key, &field.value)).eq(other.map(|field| (&field.key, &field.value)))
}

impl HeadStart {
    pub fn between(kinds: &[&dyn AnyKind], before: &Desired, after: &Desired) -> Self {
        let mut found = Self { objects: HashSet::new(), provider_types: HashSet::new() };
        for kind in kinds.iter().filter(|kind| !kind.holds_data()) {
            for resource in after.resources().iter().filter(|resource| resource.address.kind == kind.name()) {
                if !before.at(&resource.address).is_some_and(|earlier| is_alike(earlier, resource)) {
                    found.objects.insert(resource.address.clone());
                    found.provider_types.insert(kind.provider_type());
                }
            }
        }
        found
    }

    /// `entry` is of a plan in which the other providers are unknown, so what depends on them has no step.
    pub fn covers(&self, entry: &Entry) -> bool {
        entry.state == State::Pending
            && entry.step.is_some()
            && matches!(entry.action, Action::Create | Action::Update)
            && entry.needs.iter().all(|need| matches!(need.until, Until::Exists | Until::Settled))
            && self.objects.contains(&entry.address)
    }
}
