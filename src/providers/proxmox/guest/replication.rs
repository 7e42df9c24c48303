//! The key `replication`: the hosts to which Proxmox copies a guest's ZFS volumes.
//!
//! When a guest moves to a target, Proxmox turns that job round, so that it copies to the host that the guest has left.
//! That job then stands for the declared one. It looks just like a job whose target has been taken out of the manifest,
//! so each target also has a field of its own, by which the mark remembers it.

use super::super::datacenter::Schedule;
use super::super::inventory::{Inventory, LiveGuest};
use super::super::names::HostName;
use super::super::section::{Action, Call, Edit, Line, Row};
use super::GuestSpec;
use super::work::Work;
use crate::base::document::{Problem, Scalar, flow};
use crate::manifest::Resolver;
use crate::plan::{Fields, Obstacle, Value, View, is_within};
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value as Json, json};

pub const FIELD: &str = "replication";
pub const JOBS: [&str; 2] = ["cluster", "replication"];
const USUAL_SCHEDULE: &str = "*/15";

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// The host that gets the copies. While the guest is on that host itself, there is no such job.
    target: HostName,
    /// When it runs. Default: `*/15`, which is every 15 minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<Schedule>,
    /// The most that it sends, in MB a second.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<Number>,
    /// Whether it runs. Default: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    enabled: Option<bool>,
    /// The comment that Proxmox shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<Line>,
}

impl Job {
    fn of(row: &Row) -> Self {
        let job = Self {
            target: HostName(row.text("target").to_ascii_lowercase()),
            schedule: row.get("schedule").map(|text| Schedule::parse(&text).unwrap_or(Schedule(text))),
            rate: row.text("rate").parse().ok(),
            enabled: Some(!row.flag("disable")),
            description: row.get("comment").map(Line::from),
        };
        job.without_defaults()
    }

    fn without_defaults(self) -> Self {
        Self {
            schedule: self.schedule.filter(|schedule| schedule.0 != USUAL_SCHEDULE),
            // `10.0` is `10`.
            rate: self.rate.and_then(|rate| rate.as_f64()?.to_string().parse().ok()),
            enabled: self.enabled.filter(|is_enabled| !is_enabled),
            description: self.description.filter(|line| !line.0.is_empty()),
            ..self
        }
    }

    fn line(&self) -> String {
        flow(&json!(self))
    }

    fn edit_of(&self, stored: &Row) -> Edit {
        let mut edit = Edit::default();
        let parameters = [
            ("schedule", self.schedule.as_ref().map(ToString::to_string)),
            ("rate", self.rate.as_ref().map(Number::to_string)),
            ("disable", self.enabled.map(|_| "1".to_owned())),
            ("comment", self.description.as_ref().map(|line| line.0.clone())),
        ];
        for (parameter, value) in parameters {
            match value {
                Some(value) => edit.set(parameter, value),
                None if stored.get(parameter).is_some() => edit.unset(parameter, ""),
                None => {}
            }
        }
        edit
    }
}

pub fn declare(written: &[Job], resolver: &mut Resolver, fields: &mut Fields) -> Vec<Job> {
    for (index, job) in written.iter().enumerate() {
        if written[..index].iter().any(|other| other.target == job.target) {
            let problem = Problem::new(format!("Proxmox takes only one job of a guest for {}", job.target));
            resolver.error(&format!("/{FIELD}/{index}/target"), problem.hint("keep one"));
        }
    }
    let jobs: Vec<Job> = written.iter().cloned().map(Job::without_defaults).collect();
    fields.add(FIELD, Some(Value::set(jobs.iter().map(Job::line))));
    for job in &jobs {
        fields.add(field_of(&job.target), Some(Value::Present));
    }
    jobs
}

fn field_of(target: &HostName) -> String {
    format!("{FIELD}.{target}")
}

pub fn holds(field: &str) -> bool {
    is_within(field, FIELD)
}

/// Its jobs that are not being removed, each with the target that it stands for.
fn jobs_by_target<'a>(declared: &[Job], live: &'a LiveGuest) -> Vec<(Job, &'a Row)> {
    let rows = live.replication.iter().flatten().filter(|row| row.get("remove_job").is_none());
    let mut jobs: Vec<(Job, &Row)> = rows.map(|row| (Job::of(row), row)).collect();
    let is_declared = |host: &str| declared.iter().any(|job| job.target.0 == host);
    let was_declared = |host: &HostName| live.stamp.mark().is_some_and(|mark| mark.keys.contains_key(&field_of(host)));
    if is_declared(&live.host)
        && let Some((turned, _)) =
            jobs.iter_mut().find(|(job, _)| !is_declared(&job.target.0) && !was_declared(&job.target))
    {
        turned.target = HostName(live.host.clone());
    }
    jobs
}

pub fn read(spec: &GuestSpec, live: &LiveGuest, field: &str) -> Option<Value> {
    live.replication.as_ref()?;
    let mut jobs: Vec<Job> = jobs_by_target(&spec.replication, live).into_iter().map(|(job, _)| job).collect();
    if jobs.iter().all(|job| job.target.0 != live.host) {
        jobs.extend(spec.replication.iter().filter(|job| job.target.0 == live.host).cloned());
    }
    if field == FIELD {
        return Some(Value::set(jobs.iter().map(Job::line)));
    }
    jobs.iter().any(|job| field_of(&job.target) == field).then_some(Value::Present)
}

pub fn describe(live: &LiveGuest) -> Option<Json> {
    let jobs = jobs_by_target(&[], live);
    (!jobs.is_empty()).then(|| jobs.iter().map(|(job, _)| json!(job)).collect())
}

pub fn actions(inventory: &Inventory, spec: &GuestSpec, live: &LiveGuest) -> Result<Vec<Action>, Obstacle> {
    let rows = live.replication.as_deref().unwrap_or_default();
    let mut present = jobs_by_target(&spec.replication, live);
    let mut free_ids =
        (0..).map(|number| format!("{}-{number}", live.vmid)).filter(|id| rows.iter().all(|row| row.text("id") != *id));
    let mut calls = Vec::new();
    for job in &spec.replication {
        let same = present.extract_if(.., |(other, _)| other.target == job.target).next();
        match same {
            Some((other, _)) if other.line() == job.line() => {}
            Some((_, row)) => {
                calls.extend(job.edit_of(row).put(Call::new(Method::PUT, JOBS).below(row.text("id")).path, true))
            }
            None if job.target.0 == live.host => {}
            None if rows.iter().any(|row| Job::of(row).target == job.target) => {
                let why = format!("Proxmox is still removing its earlier copies from {}", job.target);
                return Err(Obstacle::busy(why, inventory.timeouts.lock.0));
            }
            None => {
                let call = Call { form: job.edit_of(&Row::default()).set, ..Call::new(Method::POST, JOBS) };
                calls.push(
                    call.with("id", free_ids.next().unwrap_or_default())
                        .with("type", "local")
                        .with("target", &job.target),
                );
            }
        }
    }
    calls.extend(present.iter().map(|(_, row)| Call::new(Method::DELETE, JOBS).below(row.text("id"))));
    Ok(calls.into_iter().map(Action::Call).collect())
}

/// Why Proxmox would refuse the declared jobs. `present` is the guest, or the template whose volumes it will have.
pub fn objection(work: &Work, present: Option<&LiveGuest>, host: &str, inventory: &Inventory) -> Option<Problem> {
    let spec = work.spec;
    let first = spec.replication.first()?;
    if let Some(job) = spec.replication.iter().find(|job| !inventory.hosts.contains_key(&job.target.0)) {
        return Some(Problem::new(format!("there is no host {} to replicate to", job.target)).hint("correct `target`"));
    }
    let mut storages: Vec<String> =
        spec.volumes().filter_map(|volume| spec.storage_of(&volume)).map(String::from).collect();
    for volume in present.iter().flat_map(|guest| guest.volumes(View::Configured)).filter(|volume| !volume.is_cdrom) {
        let is_skipped = present.is_some_and(|guest| guest.properties(&volume.slot).get("replicate") == Some("0"));
        let copied_to = spec.clone_storage().filter(|_| work.live.is_none());
        if !is_skipped && !spec.declares_slot(&volume.slot) {
            storages.extend(copied_to.or(volume.storage()).map(String::from));
        }
    }
    let known = |name: &String| inventory.storages.get(&(host.to_owned(), name.clone()));
    let can_replicate = |name: &String| known(name).is_none_or(|storage| storage.plugin == "zfspool");
    let message = match storages.iter().find(|name| !can_replicate(name) && !inventory.is_shared(name)) {
        Some(name) => format!("Proxmox cannot replicate a volume on {name} to {}", first.target),
        None if storages.iter().any(can_replicate) => return None,
        None => "the guest has no volume that Proxmox can replicate".to_owned(),
    };
    Some(Problem::new(message).hint("put its volumes on a ZFS storage, or remove `replication`"))
}
