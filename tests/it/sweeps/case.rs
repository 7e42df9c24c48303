//! One story, one fault and one write, judged against the story's undisturbed run.

use super::faults::{Fault, Scene, Traces};
use super::snapshot::Snapshot;
use super::stage::{Hypervisor, Stage};
use super::stories::Story;
use super::tap::{Trap, Write};
use regex::Regex;
use std::sync::mpsc::channel;
use std::time::Duration;

pub struct Undisturbed {
    pub story: &'static Story,
    /// Sorted, so that a case has the same number in every run.
    pub writes: Vec<Write>,
    end: Snapshot,
}

impl Undisturbed {
    pub fn run(story: &'static Story, hypervisor: &Hypervisor) -> Self {
        let stage = Stage::set(story, hypervisor);
        let before = Snapshot::take(&stage);
        let run = stage.lab.apply().exits(story.exit_code);
        let end = Snapshot::take(&stage);
        end.theirs().must_equal(&before.theirs(), "other people's things changed").unwrap();
        let end = end.relative_to(&before);
        let lines = end.lines();
        for claim in story.outcome {
            let pattern = Regex::new(claim.trim_start_matches('!')).unwrap();
            let holds = lines.iter().any(|line| pattern.is_match(line)) != claim.starts_with('!');
            assert!(holds, "{}: `{claim}` does not hold:\n{}\n{}", story.name, lines.join("\n"), run.all());
        }
        let mut writes = stage.tap.state().writes.clone();
        writes.sort();
        Self { story, writes, end }
    }
}

pub struct Case<'a> {
    pub undisturbed: &'a Undisturbed,
    pub fault: &'static Fault,
    pub position: usize,
}

pub enum Verdict {
    Survived,
    /// This run did without the write, as when it sent two changes to a zone together.
    NotReached,
    Failed(String),
}

impl Case<'_> {
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.undisturbed.story.name, self.fault.name, self.position + 1)
    }

    pub fn write(&self) -> &Write {
        &self.undisturbed.writes[self.position]
    }

    pub fn run(&self, hypervisor: &Hypervisor) -> Verdict {
        let stage = Stage::set(self.undisturbed.story, hypervisor);
        let before = Snapshot::take(&stage);
        let (sprung, trap) = channel();
        stage.tap.state().trap = Some(Trap { write: self.write().clone(), is_early: self.fault.is_early, sprung });
        stage.limit_requests(self.fault.request_limit);
        let mut run = stage.start_apply();
        let caught = loop {
            match trap.recv_timeout(Duration::from_millis(10)) {
                Ok(caught) => break caught,
                Err(_) if run.has_ended() => return Verdict::NotReached,
                Err(_) => {}
            }
        };
        let mut scene =
            Scene { stage: &stage, write: self.write(), run: Some(run), log: String::new(), traces: Traces::default() };
        match (self.fault.play)(&mut scene, caught).and_then(|()| self.recover(&mut scene, &before)) {
            Ok(()) => Verdict::Survived,
            Err(why) => Verdict::Failed(format!("{why}\n{}", scene.log)),
        }
    }

    /// One run must finish the job, and the one after it must find nothing to do.
    fn recover(&self, scene: &mut Scene, before: &Snapshot) -> Result<(), String> {
        let (stage, exit_code) = (scene.stage, scene.traces.exit_code.unwrap_or(self.undisturbed.story.exit_code));
        stage.limit_requests(None);
        stage.await_tasks();
        scene.run = Some(stage.start_apply());
        let code = scene.end_run(None)?;
        if code != Some(exit_code) {
            return Err(format!("the run after the fault ended with {code:?}"));
        }
        scene.expect_rest(exit_code)?;

        let mut end = Snapshot::take(stage);
        end.theirs().must_equal(&before.theirs(), "other people's things changed")?;
        let Traces { edits, upset, upset_facts, record, optional_text, .. } = &scene.traces;
        let is_lost = |(zone, name): &&(String, String)| stage.lab.dns.api.values(zone, name, "TXT").is_empty();
        let lost_edit = edits.iter().find(|edit| !end.take_out(edit) && !self.undisturbed.story.destroys_guests);
        if let Some(lost) = lost_edit.or(record.as_ref().filter(is_lost).map(|(_, name)| name)) {
            return Err(format!("a hand edit was lost: {lost}"));
        }
        let is_comparable = |subject: &str| !upset.iter().any(|upset| subject.contains(upset));
        let mut expected = self.undisturbed.end.about(is_comparable).without(upset_facts);
        if let Some(text) = optional_text {
            end.take_out(text);
            expected.take_out(text);
        }
        end.relative_to(before)
            .about(is_comparable)
            .without(upset_facts)
            .must_equal(&expected, "it ended otherwise than the undisturbed run")
    }
}
