//! What `doctor` found.

use super::text::{Line, Tone, with_summary};
use super::{FORMAT_VERSION, Verdict, markdown};
use crate::base::words::count;
use crate::engine::doctor::Section;
use crate::provider::checkup::{Finding, Grade};
use serde::Serialize;

impl Finding {
    fn lines(&self) -> impl Iterator<Item = Line> {
        let (tone, word) = match self.grade {
            Grade::Ok => (Tone::Plain, "ok"),
            Grade::Warning => (Tone::Changed, "warning"),
            Grade::Failed => (Tone::Removed, "FAILED"),
        };
        let head = Line::new(tone, format!("  {word:8} {:12} {}", self.check, self.problem.message));
        let remarks =
            self.details.iter().map(String::as_str).chain(self.problem.hint.iter().flat_map(|hint| hint.lines()));
        let remarks = remarks.map(|remark| Line::new(Tone::Plain, format!("{:24}{remark}", "")));
        let gap = (!self.commands.is_empty()).then(|| Line::new(Tone::Plain, ""));
        let commands = self.commands.iter().map(|command| Line::new(Tone::Added, format!("    {command}")));
        [head].into_iter().chain(remarks).chain(gap.clone()).chain(commands).chain(gap)
    }
}

#[derive(Serialize)]
pub struct Checkup {
    version: u32,
    pub state: Verdict,
    summary: String,
    sections: Vec<Section>,
}

impl Checkup {
    pub fn new(mut sections: Vec<Section>) -> Self {
        sections.retain(|section| !section.findings.is_empty());
        let all = || sections.iter().flat_map(|section| &section.findings);
        let graded = |grade| all().filter(|finding| finding.grade == grade).count();
        let (failed, warnings) = (graded(Grade::Failed), graded(Grade::Warning));
        let summary = format!("{}: {failed} failed, {}.", count(all().count(), "check"), count(warnings, "warning"));
        let state = if failed > 0 { Verdict::Error } else { Verdict::InSync };
        Self { version: FORMAT_VERSION, state, summary, sections }
    }

    fn lines(&self) -> Vec<Line> {
        let mut lines = Vec::new();
        for section in &self.sections {
            lines.push(Line::new(Tone::Plain, &section.subject));
            lines.extend(section.findings.iter().flat_map(Finding::lines));
        }
        lines.pop_if(|last| last.text.is_empty());
        lines
    }

    pub fn text(&self) -> String {
        with_summary(&self.lines(), &self.summary)
    }

    pub fn markdown(&self) -> String {
        let body: String = self.lines().into_iter().map(|line| line.text + "\n").collect();
        format!("**{}**\n\n{}", self.summary, markdown::fenced("text", &body))
    }
}
