//! `apply --watch`.

use super::Outcome;
use super::apply::Session;
use super::output::remark;
use crate::apply::WriterLock;
use crate::document::Problem;
use crate::manifest;
use crate::report::Verdict;
use crate::source::Folder;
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

    let stop = session.stop.clone();
    let (mut lock, mut last_faults) = (None, None);
    while !stop.is_set() {
        match manifest::load(folder, Some(&session.config)) {
            Ok(loaded) => {
                if lock.as_ref().is_none_or(|(project, _)| *project != loaded.desired.project) {
                    lock = Some((
                        loaded.desired.project.clone(),
                        WriterLock::take(&session.config, &loaded.desired.project)?,
                    ));
                }
                last_faults = None;
                if let Err(faults) = session.apply(&loaded).await
                    && !stop.is_set()
                {
                    return Err(faults);
                }
            }
            Err(faults) if last_faults.as_ref() == Some(&faults) => {}
            Err(faults) => {
                session.format.refuse(&faults);
                (last_faults, session.last_shown) = (Some(faults), None);
            }
        }
        let retry = session.setbacks.retry_at().filter(|_| last_faults.is_none());
        let next_poll = retry.into_iter().fold(Instant::now() + POLL, Instant::min);
        if let Some(Ok(())) = stop.unless_set(tokio::time::timeout_at(next_poll, changed.notified())).await {
            while let Some(Ok(())) = stop.unless_set(timeout(QUIET, changed.notified())).await {}
            session.setbacks.forget_steps();
        }
    }
    Ok(Verdict::InSync)
}
