//! A problem's hint: a line of advice, and below it any commands to paste.

use super::text::{Line, Tone};
use crate::base::document::Problem;
use std::collections::HashMap;

#[derive(Clone, Copy)]
pub struct Hint<'a> {
    pub advice: &'a str,
    /// One on each line. Empty if there are none.
    pub commands: &'a str,
}

impl<'a> Hint<'a> {
    pub fn of(problem: &'a Problem) -> Option<Self> {
        let hint = problem.hint.as_deref()?;
        let (advice, commands) = hint.split_once('\n').unwrap_or((hint, ""));
        Some(Self { advice, commands })
    }

    /// For where there is room for one line only.
    pub fn in_brief(self) -> String {
        if self.commands.is_empty() {
            return self.advice.to_owned();
        }
        format!("{} (`trueup plan` prints the commands)", self.advice.trim_end_matches(':'))
    }
}

/// The commands that one report has printed, each with the resource that they stand under.
#[derive(Default)]
pub struct Hints<'a>(HashMap<&'a str, &'a str>);

impl<'a> Hints<'a> {
    pub fn lines(&mut self, hint: Hint<'a>, resource: &'a str) -> Vec<Line> {
        let mut lines = vec![Line::new(Tone::Plain, format!("    {}", hint.advice))];
        if let Some(first) = self.0.get(hint.commands) {
            lines.push(Line::new(Tone::Quiet, format!("      (the commands are under {first})")));
        } else if !hint.commands.is_empty() {
            self.0.insert(hint.commands, resource);
            lines.extend(hint.commands.lines().map(|command| Line::new(Tone::Command, format!("      {command}"))));
        }
        lines
    }
}
