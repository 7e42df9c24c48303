//! The made-up guests as the planner sees them. `WHOLE` ones are rebuilt as containers are, by being created again.

use super::server::{Deed, Machine as Live, Operation, ROOT, Seen, Server};
use crate::base::mark::{Mark, Stamp};
use crate::plan::register::Traces;
use crate::plan::rollout::{Machine, Marks, REPLACED_NOTE, Replacement, Vitals};
use crate::plan::{Data, Hold, Kind, Next, Observation, Obstacle, Scene, Step, Update, Value, View};
use crate::provider::Provider;

pub const KIND: &str = "Guest";
/// The field of a guest's second disk.
pub const DATA: &str = "disks.data";

pub struct Guest<const WHOLE: bool>;

fn step<const WHOLE: bool>(live: &Live, summary: &str, deed: Deed) -> Next<Guest<WHOLE>> {
    Ok(Step::new(summary, Operation { id: live.id.clone(), version: Some(live.version), deed }))
}

impl<const WHOLE: bool> Kind for Guest<WHOLE> {
    const NAME: &'static str = KIND;
    const PROVIDER: &'static str = Server::TYPE;
    const MACHINE: Option<&'static dyn Machine<Self>> = Some(&Self);
    const DATA: &'static dyn Data<Self> = &Self;
    type Spec = ();
    type Live = Live;
    type Inventory = Seen;
    type Operation = Operation;

    fn find<'a>(seen: &'a Seen, id: &str) -> Observation<&'a Live> {
        match seen.guests.get(id) {
            None => Observation::NotLooked,
            Some(None) => Observation::Absent,
            Some(Some(live)) => Observation::Present(live),
        }
    }

    fn all(seen: &Seen) -> impl Iterator<Item = (&str, &Live)> {
        seen.guests.values().flatten().map(|live| (live.id.as_str(), live))
    }

    fn stamp(live: &Live) -> &Stamp {
        &live.stamp
    }

    fn hold(_: &Seen, _: &str) -> Option<Hold> {
        None
    }

    fn read((): &(), live: &Live, key: &str, _: View) -> Option<Value> {
        live.disks.contains(key).then_some(Value::Present)
    }

    fn create(_: &Scene<Self>, (): &(), mark: &Mark) -> Next<Self> {
        Ok(Step::new("create", Operation { id: mark.object.clone(), version: None, deed: Deed::Create(mark.clone()) }))
    }

    fn update(_: &Scene<Self>, (): &(), live: &Live, _: &Update) -> Next<Self> {
        step::<WHOLE>(live, "add a disk", Deed::AddDisk)
    }

    fn write_mark(_: &Scene<Self>, live: &Live, mark: Option<&Mark>) -> Next<Self> {
        step::<WHOLE>(live, "mark", Deed::Mark(mark.cloned()))
    }

    fn destroy(_: &Scene<Self>, live: &Live, part: Option<&str>) -> Next<Self> {
        match part {
            Some(_) => step::<WHOLE>(live, "destroy the disk", Deed::DestroyDisk),
            None if live.is_running => step::<WHOLE>(live, "stop", Deed::Power(false)),
            None => step::<WHOLE>(live, "destroy", Deed::Destroy),
        }
    }
}

impl<const WHOLE: bool> Data<Self> for Guest<WHOLE> {
    fn loss(&self, _: &Live, _: Option<&str>) -> String {
        "its data".into()
    }

    fn is_part(&self, key: &str) -> bool {
        key == DATA
    }

    fn instance(&self, live: &Live) -> Option<String> {
        live.instance.map(|instance| format!("{instance:08x}"))
    }

    fn traces(&self, _: &Seen, live: &Live) -> Traces {
        let identity = live.identity.map(|identity| identity.to_string());
        Traces { identity, restored_at: live.restored_at, ..Traces::default() }
    }
}

impl<const WHOLE: bool> Machine<Self> for Guest<WHOLE> {
    fn vitals(&self, live: &Live) -> Vitals {
        Vitals { is_running: live.is_running, ..Vitals::default() }
    }

    fn rebuilds_by_creating(&self) -> bool {
        WHOLE
    }

    fn shut_down(&self, _: &Scene<Self>, live: &Live) -> Next<Self> {
        step::<WHOLE>(live, "stop", Deed::Power(false))
    }

    fn start(&self, _: &Scene<Self>, live: &Live) -> Next<Self> {
        step::<WHOLE>(live, "start", Deed::Power(true))
    }

    fn replacement(&self, _: &Scene<Self>, (): &(), _: &Live) -> Result<Replacement, Obstacle> {
        Ok(Replacement { fields: vec![ROOT.into()], loss: "its boot disk".into() })
    }

    fn rebuild(&self, _: &Scene<Self>, (): &(), live: &Live, marks: &Marks) -> Next<Self> {
        if WHOLE {
            return step::<WHOLE>(live, "create it anew", Deed::Recreate(marks.anew.clone()));
        } else if marks.present.note(REPLACED_NOTE).is_some() {
            return step::<WHOLE>(live, "record the generation", Deed::Mark(Some(marks.done.clone())));
        }
        let mut noted = marks.present.clone();
        noted.notes.insert(REPLACED_NOTE.into(), "1".into());
        step::<WHOLE>(live, "replace the boot disk", Deed::ReplaceRoot(noted))
    }
}
