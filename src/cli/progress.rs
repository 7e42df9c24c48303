//! Steps as they run: a spinner for each on a terminal, and a line for each when it ends.

use super::output::remark;
use crate::engine::Progress;
use crate::net::Error;
use crate::plan::rollout::Rollout;
use crate::report::text::{Line, Tone, styled};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub struct Bars {
    all: MultiProgress,
    running: Mutex<HashMap<usize, ProgressBar>>,
}

impl Bars {
    pub fn new() -> Self {
        Self { all: MultiProgress::new(), running: Mutex::default() }
    }
}

impl Progress for Bars {
    fn started(&self, job: usize, what: &str) {
        if self.all.is_hidden() {
            return;
        }
        let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar =
            self.all.add(ProgressBar::new_spinner().with_style(style).with_message(Line::new(Tone::Plain, what).text));
        bar.enable_steady_tick(Duration::from_millis(100));
        self.running.lock().unwrap_or_else(PoisonError::into_inner).insert(job, bar);
    }

    fn advanced(&self, job: usize, what: &str, how_far: &str) {
        let line = |prefix| Line::new(Tone::Quiet, format!("{prefix}{what} ({how_far})"));
        match self.running.lock().unwrap_or_else(PoisonError::into_inner).get(&job) {
            Some(bar) => bar.set_message(line("").text),
            None => remark(&styled(&[line("  ...     ")])),
        }
    }

    fn rolled(&self, rollout: &Rollout) {
        let tone = if rollout.state.has_failed() { Tone::Trouble } else { Tone::Changed };
        let line = Line::new(tone, format!("  rollout {}: {}", rollout.subject(), rollout.message));
        self.all.suspend(|| remark(&styled(&[line])));
    }

    fn finished(&self, job: usize, what: &str, error: Option<&Error>) {
        if let Some(bar) = self.running.lock().unwrap_or_else(PoisonError::into_inner).remove(&job) {
            bar.finish_and_clear();
            self.all.remove(&bar);
        }
        let line = match error {
            None => Line::new(Tone::Quiet, format!("  done    {what}")),
            Some(error) => Line::new(Tone::Trouble, format!("  failed  {what}: {error}")),
        };
        self.all.suspend(|| remark(&styled(&[line])));
    }
}
