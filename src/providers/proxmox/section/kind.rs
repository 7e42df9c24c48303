//! Sections, as the planner sees them.

use super::super::execute::Operation as AnyOperation;
use super::super::inventory::Inventory;
use super::inventory::Absence;
use super::steps::{self, Next};
use super::{Keys, Leaving, LiveObject, Section, SectionSpec, Staging, Stored, Subject, Surroundings, Table};
use crate::base::document::{Problem, flow};
use crate::base::mark::{Mark, Stamp};
use crate::plan::{Change, Contained, Data, Effect, HOLD, Hold, Kind, Observation, Scene, Update, Value, View};
use serde_json::Value as Json;
use std::marker::PhantomData;

pub struct SectionKind<S>(PhantomData<S>);

fn around<'a, S: Section>(scene: &Scene<'a, SectionKind<S>>) -> Surroundings<'a> {
    Surroundings { desired: scene.desired, provider: scene.provider, inventory: scene.inventory }
}

impl SectionSpec {
    /// For an object that has left the manifests.
    pub(super) fn undeclared(table: &'static Table, live: &LiveObject) -> Self {
        Self { table, id: live.id.clone(), manifest_name: String::new(), declared: Default::default() }
    }

    pub(super) fn subject<'a>(&'a self, live: &'a LiveObject, surroundings: Option<Surroundings<'a>>) -> Subject<'a> {
        let (declared, mark) = (&self.declared, live.stamp.mark());
        Subject { id: &self.id, declared, stored: live.stored(), is_new: false, mark, surroundings }
    }

    fn read(&self, live: &LiveObject, field: &str, view: View) -> Option<Value> {
        let stored: &Stored = match (&live.object.pending, view) {
            (Some(pending), View::Configured) if pending.staging == Staging::Deleted => return None,
            (Some(pending), View::InForce) if pending.staging == Staging::New => return None,
            (Some(pending), View::InForce) => &pending.in_force,
            _ => live.stored(),
        };
        Keys(self.table.keys).of_field(field)?.read(field, &Subject { stored, ..self.subject(live, None) })
    }
}

impl<S: Section> Kind for SectionKind<S> {
    const NAME: &'static str = S::TABLE.kind;
    const PROVIDER: &'static str = super::super::PROVIDER;
    const HOLDS_DATA: bool = matches!(S::TABLE.leaving, Leaving::Orphaned { .. });
    const MARKS_WITHIN_STEP: bool = true;
    const FORESEES_NEEDS: bool = true;
    const DATA: &'static dyn Data<Self> = &SectionKind(PhantomData);
    const CONTAINED: &'static dyn Contained<Self> = &SectionKind(PhantomData);
    type Spec = SectionSpec;
    type Live = LiveObject;
    type Inventory = Inventory;
    type Operation = AnyOperation;

    fn find<'a>(inventory: &'a Inventory, id: &str) -> Observation<&'a LiveObject> {
        inventory.datacenter.find(Self::NAME, id)
    }

    fn all(inventory: &Inventory) -> impl Iterator<Item = (&str, &LiveObject)> {
        inventory.datacenter.objects(Self::NAME).filter(|live| live.is_whole).map(|live| (live.id.as_str(), live))
    }

    fn stamp(live: &LiveObject) -> &Stamp {
        &live.stamp
    }

    fn hold(inventory: &Inventory, id: &str) -> Option<Hold> {
        let row = &inventory.datacenter.object(Self::NAME, id)?.stored().row;
        let is_held = ["comment", "description", "alias"].iter().any(|key| Hold::is_in(&row.text(key)));
        is_held.then(|| Hold::by(format!("`{HOLD}` from its comment in Proxmox")))
    }

    fn read(spec: &SectionSpec, live: &LiveObject, field: &str, view: View) -> Option<Value> {
        spec.read(live, field, view)
    }

    fn default(_: &SectionSpec, field: &str) -> Option<Value> {
        Keys(S::TABLE.keys).of_field(field)?.default(field)
    }

    fn wanted(scene: &Scene<Self>, spec: &SectionSpec, live: &LiveObject, field: &str) -> Option<Value> {
        Keys(S::TABLE.keys).of_field(field)?.wanted(field, &spec.subject(live, Some(around(scene))))
    }

    fn needs_restart(_: &SectionSpec, _: &LiveObject, _: &str) -> bool {
        false
    }

    fn effect(spec: &SectionSpec, live: &LiveObject, change: &Change) -> Effect {
        if live.object.staging() == Some(Staging::Deleted) {
            return Effect::default();
        }
        let key = Keys(S::TABLE.keys).of_field(&change.key);
        Effect { refusal: key.and_then(|key| key.refusal(&change.key, &spec.subject(live, None))), ..Effect::default() }
    }

    fn trouble(live: &LiveObject) -> Option<Problem> {
        live.object.trouble.clone()
    }

    fn create(scene: &Scene<Self>, spec: &SectionSpec, mark: &Mark) -> Next {
        steps::create(around(scene), spec, mark)
    }

    fn update(scene: &Scene<Self>, spec: &SectionSpec, live: &LiveObject, update: &Update) -> Next {
        steps::update(around(scene), spec, live, update.changes)
    }

    fn write_mark(scene: &Scene<Self>, live: &LiveObject, mark: Option<&Mark>) -> Next {
        steps::write_mark(around(scene), S::TABLE, &live.id, live.stored_mark.as_ref(), mark)
    }

    fn stale_marks(scene: &Scene<Self>) -> Vec<(String, Next)> {
        let absent = scene.inventory.datacenter.listing(Self::NAME).into_iter().flat_map(|listing| &listing.absent);
        let mut stale = Vec::new();
        for (id, absence) in absent {
            if let Absence::Certain { mark: Some(mark) } = absence {
                stale.push((id.clone(), steps::write_mark(around(scene), S::TABLE, id, Some(mark), None)));
            }
        }
        stale
    }

    fn destroy(scene: &Scene<Self>, live: &LiveObject, part: Option<&str>) -> Next {
        match part {
            Some(part) => steps::remove_part(around(scene), S::TABLE, live, part),
            None => steps::remove(around(scene), S::TABLE, live),
        }
    }

    fn whereabouts(spec: Option<&SectionSpec>, live: Option<&LiveObject>) -> Option<String> {
        S::TABLE.names.as_ref()?;
        let id = live.map(|live| &live.id).or(spec.map(|spec| &spec.id))?;
        let marked_name = live.and_then(|live| live.stamp.mark()?.resource.split_once('/')).map(|(_, name)| name);
        (spec.map(|spec| spec.manifest_name.as_str()).or(marked_name) != Some(id)).then(|| id.clone())
    }

    fn warnings(scene: &Scene<Self>) -> Vec<(String, Problem)> {
        if !scene.inventory.datacenter.is_read(Self::NAME) {
            return Vec::new();
        }
        S::TABLE.behaviour.warnings(&around(scene))
    }
}

impl<S: Section> Data<Self> for SectionKind<S> {
    fn loss(&self, _: &LiveObject, part: Option<&str>) -> String {
        let of_part = part.and_then(|part| Keys(S::TABLE.keys).of_field(part)?.loss_of_part(part));
        match S::TABLE.leaving {
            Leaving::Orphaned { loss } => of_part.unwrap_or_else(|| loss.to_owned()),
            Leaving::Deleted => "it".to_owned(),
        }
    }

    fn is_part(&self, field: &str) -> bool {
        Keys(S::TABLE.keys).of_field(field).is_some_and(|key| key.loss_of_part(field).is_some())
    }
}

impl<S: Section> Contained<Self> for SectionKind<S> {
    fn is_claimed(&self, scene: &Scene<Self>, live: &LiveObject) -> bool {
        let spec = around(scene).declared(S::TABLE.kind, &live.id);
        spec.is_some_and(|spec| S::TABLE.behaviour.is_free_to_take(&spec.subject(live, None)))
    }

    fn contents(&self, live: &LiveObject) -> Vec<(&'static str, Value)> {
        let mut contents = Vec::new();
        for key in S::TABLE.keys {
            let name = key.form().name;
            // What a cluster always has stays, and loses only what the project has set.
            let stays = S::TABLE.names.is_none() && live.stamp.mark().is_none_or(|mark| !mark.keys.contains_key(name));
            match key.describe(live.stored()) {
                Some(_) if stays => {}
                Some(Json::String(text)) => contents.push((name, Value::Text(text))),
                Some(Json::Array(items)) => {
                    contents.push((name, Value::Text(items.iter().map(|item| flow(item) + "\n").collect())));
                }
                Some(other) => contents.push((name, Value::Text(flow(&other)))),
                None => {}
            }
        }
        contents
    }
}
