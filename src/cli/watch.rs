//! `apply --watch`.

use super::Outcome;
use super::apply::Session;
use super::output::remark;
use crate::base::document::Problem;
use crate::engine::{Engine, WriteRight};
use crate::manifest::tree::Folder;
use crate::report::Verdict;
use notify::{Event, RecursiveMode, Watcher};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// An editor's save or a Git checkout is many events. The folder is read once it has been quiet for this long.
const QUIET: Duration = Duration::from_millis(300);
/// Catches drift, and whatever the file system does not report.
const POLL: Duration = Duration::from_secs(60);

pub async fn follow(folder: &Folder, session: &mut Session) -> Outcome {
    let changed = Arc::new(Notify::new());
    let (root, signal) = (folder.root().to_owned(), changed.clone());
    let on_event = move |event: notify::Result<Event>| {
        let is_hidden = |path: &std::path::PathBuf| {
            path.strip_prefix(&root)
                .is_ok_and(|below| below.iter().any(|part| part.as_encoded_bytes().starts_with(b".")))
        };
        if !event
            .is_ok_and(|event| event.kind.is_access() || !event.paths.is_empty() && event.paths.iter().all(is_hidden))
        {
            signal.notify_one();
        }
    };
    let unwatchable = |error: notify::Error| Problem::new(format!("cannot watch {}: {error}", folder.root().display()));
    let mut watcher = notify::recommended_watcher(on_event).map_err(unwatchable)?;
    watcher.watch(folder.root(), RecursiveMode::Recursive).map_err(unwatchable)?;
    remark(&format!("Watching {}. Ctrl-C stops.\n", folder.root().display()));

    let mut right = None;
    let outcome = apply_on_change(folder, session, &changed, &mut right).await;
    end(&mut right).await?;
    outcome
}

/// With the name of its project.
type HeldRight = Option<(String, WriteRight)>;

async fn end(right: &mut HeldRight) -> Result<(), Problem> {
    let Some((_, right)) = right.take() else { return Ok(()) };
    right.end().await
}

async fn apply_on_change(folder: &Folder, session: &mut Session, changed: &Notify, right: &mut HeldRight) -> Outcome {
    let (stop, mut last_faults) = (session.stop.clone(), None);
    while !stop.is_set() {
        match Engine::new(&session.config).load_project(&session.config, folder).await {
            Ok(loaded) => {
                let project = loaded.desired.project.to_string();
                let lock = match &*right {
                    Some((held_for, held)) if *held_for == project => held.lock.clone(),
                    _ => {
                        end(right).await?;
                        let taken = WriteRight::take(&session.config, &project, "apply --watch", &stop).await?;
                        let lock = taken.lock.clone();
                        *right = Some((project, taken));
                        lock
                    }
                };
                last_faults = None;
                if let Err(faults) = session.apply(&loaded, &lock).await
                    && !stop.is_set()
                {
                    return Err(faults);
                }
            }
            Err(faults) if last_faults.as_ref() == Some(&faults) => {}
            Err(faults) => {
                session.format.refuse(&faults);
                last_faults = Some(faults);
                session.last_shown = None;
            }
        }
        let retry = if last_faults.is_none() { session.setbacks.retry_at() } else { None };
        let next_poll = retry.into_iter().fold(Instant::now() + POLL, Instant::min);
        if let Some(Ok(())) = stop.unless_set(tokio::time::timeout_at(next_poll, changed.notified())).await {
            while let Some(Ok(())) = stop.unless_set(timeout(QUIET, changed.notified())).await {}
            session.setbacks.forget_steps();
        }
    }
    Ok(Verdict::InSync)
}
