//! Gives an id to each guest whose manifest has none.

use super::Registry;
use super::envelope::Parsed;
use crate::base::document::{Diagnostic, Problem};
use crate::plan::{Desired, Ids};
use std::collections::HashSet;

/// A guest keeps the id that `found` has for it. Any other gets the first of its probes that no manifest has, which
/// stands until the servers have been asked.
pub fn assign(
    registry: &Registry,
    manifests: &[Parsed],
    desired: &Desired,
    found: &Ids,
    faults: &mut Vec<Diagnostic>,
) -> Ids {
    let key = registry.guest_layout.id;
    let kinds: Vec<_> = registry.guests().filter(|kind| kind.has_id()).map(|kind| kind.name()).collect();
    let mut taken = HashSet::new();
    let mut lacking = Vec::new();
    for manifest in manifests.iter().filter(|manifest| kinds.contains(&manifest.id.kind)) {
        match manifest.node.get("spec").and_then(|spec| spec.get(key)) {
            Some(id) => taken.extend(id.to_json().as_u64().and_then(|id| u32::try_from(id).ok())),
            None => lacking.push(manifest),
        }
    }
    lacking.sort_by_key(|manifest| &manifest.id);

    let mut ids = Ids::default();
    for manifest in &lacking {
        if let Some(id) = found.given.get(&manifest.id).filter(|_| desired.policy.ids.is_some()) {
            ids.given.insert(manifest.id.clone(), *id);
            taken.insert(*id);
        }
    }
    let mut is_full = false;
    for manifest in lacking {
        let mut refuse = |message: String, hint: String| {
            // Its id may have been cut out for a fault of its own.
            if manifest.whole {
                let place = manifest.node.locate("/metadata/name");
                faults.push(Diagnostic::error(place, Problem::new(message).hint(hint)));
            }
        };
        match desired.policy.ids {
            _ if manifest.lifecycle.adopts() => {
                refuse(format!("`adopt` needs the guest's `{key}`"), "add the id that it has on the server".into());
            }
            None => refuse(
                format!("the guest has no `{key}`"),
                format!("add one, or let trueup choose it with `{key}s: 1000-1999` in trueup.yaml"),
            ),
            Some(_) if ids.given.contains_key(&manifest.id) || is_full => {}
            Some(range) => match range.probes(&desired.project, &manifest.id.name).find(|id| !taken.contains(id)) {
                Some(id) => {
                    ids.given.insert(manifest.id.clone(), id);
                    taken.insert(id);
                    if found.crowded_out.contains(&manifest.id) {
                        ids.crowded_out.insert(manifest.id.clone());
                    }
                }
                None => {
                    is_full = true;
                    refuse(
                        format!("the project has more guests than there are ids in {range}"),
                        format!("widen `{key}s` in trueup.yaml"),
                    );
                }
            },
        }
    }
    ids
}
