//! The three ways to read an SDN object: as staged, as running, and as the difference between the two.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Networks, Sdn};
use crate::sim::proxmox::call::Call;
use crate::sim::proxmox::properties::{Properties, among};
use crate::sim::proxmox::sections::{Sections, digest, typed};

const NUMERIC: &str = "bridge-disable-mac-learning isolate-ports mtu snat tag vlanaware vxlan-port";
/// A new object shows these keys outside `pending`.
const NEVER_PENDING: &str = "type vnet";

impl Sdn {
    /// The objects of one kind by id, in the view that the call asks for. Only the staged view has a digest.
    pub(super) fn view(&self, call: &Call, kind: fn(&Networks) -> &Sections) -> BTreeMap<String, Value> {
        let (staged, running) = (kind(&self.staged), kind(&self.running));
        let rows = |objects: &Sections, digest: Value| {
            let row = |(id, object): (&String, &Properties)| {
                let mut row = typed(object, NUMERIC);
                row["digest"] = digest.clone();
                (id.clone(), row)
            };
            objects.iter().map(row).collect::<BTreeMap<_, _>>()
        };
        if call.params.flag("pending") {
            let ids = staged.keys().chain(running.keys());
            ids.map(|id| (id.clone(), difference(staged.get(id), running.get(id)))).collect()
        } else if call.params.flag("running") {
            rows(running, Value::Null)
        } else {
            rows(staged, digest(staged).into())
        }
    }
}

/// The running values, with those that an apply would change under `pending`.
fn difference(staged: Option<&Properties>, running: Option<&Properties>) -> Value {
    let mut shown = running.cloned().unwrap_or_default();
    let mut pending = Properties::default();
    if let Some(staged) = staged {
        pending = staged.filtered(|key| !among(key, NEVER_PENDING) && staged.get(key) != shown.get(key));
        for key in shown.keys().filter(|key| !staged.has(key)) {
            pending.set(key, "deleted");
        }
        shown.0.extend(staged.filtered(|key| among(key, NEVER_PENDING)).0);
    }
    let mut row = typed(&shown, NUMERIC);
    row["digest"] = Value::Null;
    if staged != running {
        row["pending"] = typed(&pending, NUMERIC);
        row["state"] = json!(match (staged, running) {
            (None, _) => "deleted",
            (_, None) => "new",
            _ => "changed",
        });
    }
    row
}
