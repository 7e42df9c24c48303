use super::output::{Format, print, print_json, remark};
use super::progress::Bars;
use super::selector::Selector;
use super::{Global, Outcome, block_on, watch};
use crate::base::document::Problem;
use crate::config::HostConfig;
use crate::engine::{Engine, Options, Setbacks, WriteRight, WriterLock};
use crate::manifest::Loaded;
use crate::manifest::tree::Folder;
use crate::net::Stop;
use crate::plan::{Entry, History, State};
use crate::report::{Report, ResourceReport, Verdict, applied_entries_summary, maintenance_lines, markdown, text};
use crate::text_cache::TextCache;
use std::io::IsTerminal;
use std::path::PathBuf;

/// Show how the servers differ from the manifests, and make them agree
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Go ahead without asking
    #[arg(long, short)]
    yes: bool,
    /// Keep running, and apply again whenever a file changes
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    selector: Selector,
}

pub struct Session {
    pub config: HostConfig,
    pub format: Format,
    pub stop: Stop,
    pub setbacks: Setbacks,
    selector: Selector,
    is_confirmed: bool,
    is_watching: bool,
    /// While watching, a report is not printed twice in a row.
    pub last_shown: Option<Report>,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let folder = Folder::around(&args.dir)?;
    let config = global.load_config()?;
    block_on(async {
        let (format, stop, setbacks) = (global.output, Stop::on_signal()?, Setbacks::default());
        let mut session = Session {
            config,
            format,
            stop,
            setbacks,
            selector: args.selector.clone(),
            is_confirmed: args.yes,
            is_watching: args.watch,
            last_shown: None,
        };
        if args.watch {
            return watch::follow(&folder, &mut session).await;
        }
        let loaded = Engine::new(&session.config).load_project(&session.config, &folder).await?;
        let right = WriteRight::take(&session.config, &loaded.desired.project, "apply", &session.stop).await?;
        let outcome = session.apply(&loaded, &right.lock).await;
        right.end().await?;
        outcome
    })
}

impl Session {
    pub async fn apply(&mut self, loaded: &Loaded, lock: &WriterLock) -> Outcome {
        let engine = Engine::new(&self.config);
        let desired = &loaded.desired;
        let stop = &self.stop.clone();
        let interrupted = || Problem::new("interrupted before anything was changed");
        let resting = self.setbacks.resting_providers();
        let mut history = History { failures: self.setbacks.resting_steps(), ..History::default() };
        history.selection = self.selector.select(loaded)?;
        let skipped = stop.unless_set(lock.providers_to_skip(&self.config, &resting)).await.ok_or_else(interrupted)?;
        let mut world = stop.unless_set(engine.survey(desired, &skipped)).await.ok_or_else(interrupted)?;
        let plan = engine.plan_with_health(desired, &mut world, &history).await;
        if !self.is_watching {
            self.selector.check(loaded, &plan)?;
        }
        let mut before = Report::new(loaded, &plan);
        let texts = TextCache::new(&self.config, loaded);
        texts.show(&plan.entries, &mut before.resources);

        let is_retried = |entry: &Entry| entry.state == State::Failed && entry.member.is_some();
        let has_step = |entry: &Entry| entry.state == State::Pending || entry.poll.is_some() || entry.finishes_turn;
        let has_changes = plan.entries.iter().any(|entry| has_step(entry) || is_retried(entry));
        // A script that has always passed without `--yes` while all was in sync must go on passing.
        let has_work = has_changes || !plan.register_writes.is_empty() && std::io::stdin().is_terminal();
        if self.format == Format::Text && self.last_shown.as_ref() != Some(&before) {
            self.format.plan(&before);
        }
        if !self.is_confirmed {
            if has_work && !has_changes {
                remark(
                    "\nNo resource has to change, but trueup must update its register, by which it tells a deleted \
                     guest from a new one.\n",
                );
            }
            if !has_work || !self.ask(&before).await? {
                return Ok(self.conclude(before, &[], &texts, loaded, false));
            }
            // Time has passed, but the answer covers only the deletions that were shown.
            history.approved_deletions =
                Some(plan.entries.iter().filter(|entry| entry.action.removes()).map(Entry::key).collect());
            world = stop.unless_set(engine.survey(desired, &skipped)).await.ok_or_else(interrupted)?;
        }
        let has_bookkeeping = !plan.register_writes.is_empty() || plan.entries.iter().any(|entry| entry.step.is_some());
        if self.is_confirmed && before.state == Verdict::InSync && !has_changes && has_bookkeeping {
            remark("\nNo resource has to change. trueup only brings its own marks and register up to date.\n");
        }
        let progress = std::sync::Arc::new(Bars::new());
        let plan = self.is_confirmed.then_some(plan);
        let outcome = engine
            .converge(desired, world, Options { history, patient: !self.is_watching, stop, progress, plan })
            .await;
        self.setbacks.record(&outcome, &resting);
        let mut after = Report::new(loaded, &outcome.plan);
        texts.show(&outcome.plan.entries, &mut after.resources);
        let is_news = after != before;
        let verdict = self.conclude(after, &outcome.applied, &texts, loaded, is_news);
        texts.update(&outcome.plan);
        Ok(verdict)
    }

    async fn ask(&self, report: &Report) -> Result<bool, Problem> {
        if !std::io::stdin().is_terminal() {
            return Err(Problem::new("nothing was changed, since there is no terminal to ask on")
                .hint("pass --yes to apply without asking"));
        }
        if self.format != Format::Text {
            remark(&text::plan(report));
        }
        remark("\nApply this? [y/N] ");
        let answer = self.stop.unless_set(tokio::task::spawn_blocking(|| std::io::stdin().lines().next())).await;
        let is_yes =
            matches!(answer, Some(Ok(Some(Ok(line)))) if ["y", "yes"].contains(&line.trim().to_lowercase().as_str()));
        if !is_yes {
            remark("Nothing was changed.\n");
        }
        Ok(is_yes)
    }

    /// `is_news` says whether the report differs from the plan that text output has shown already.
    fn conclude(
        &mut self,
        report: Report,
        applied: &[Entry],
        texts: &TextCache,
        loaded: &Loaded,
        is_news: bool,
    ) -> Verdict {
        let sources = &loaded.sources;
        let done = (!applied.is_empty()).then(|| applied_entries_summary(applied, sources));
        let backups: Vec<_> = applied.iter().filter_map(|entry| Some((&entry.id, entry.backup.as_ref()?))).collect();
        let applied = || {
            let mut reports: Vec<_> = applied.iter().map(|entry| ResourceReport::applied(entry, sources)).collect();
            texts.show(applied, &mut reports);
            reports
        };
        match self.format {
            _ if done.is_none() && self.last_shown.as_ref() == Some(&report) => {}
            Format::Text if !is_news => {}
            Format::Text => {
                print(&done.map_or("\n".into(), |done| format!("\nApplied: {done}.\n")));
                for (id, backup) in &backups {
                    print(&format!("\n{id} was backed up first, as {}\n    {}\n", backup.name, backup.restore));
                }
                if report.state == Verdict::InSync {
                    print(&text::styled(&maintenance_lines(&report)));
                    let what = if self.selector.is_set() { "The selected resources" } else { "The servers" };
                    print(&format!("{what} match the manifests.\n"));
                } else {
                    for rollout in report.rollouts.iter().filter(|rollout| rollout.state.has_failed()) {
                        print(&format!("The rollout of {} has failed.\n", rollout.subject()));
                    }
                    print(&format!("What remains:\n\n{}", text::plan(&report)));
                }
            }
            Format::Json => {
                let mut json = serde_json::json!(report);
                json["applied"] = serde_json::json!(applied());
                print_json(&json);
            }
            Format::Markdown => print(&format!(
                "{}{}",
                done.map(|_| markdown::applied(&applied()) + "\n").unwrap_or_default(),
                markdown::plan(&report)
            )),
        }
        self.last_shown.insert(report).state
    }
}
