//! One writer for each project on a machine.
//!
//! Two configurations can reach one server by different roads, and two unrelated projects can have one name. So a file
//! is locked for the project together with each name that a server goes by: those that the configuration gives, and
//! those that the server gives for itself.

use super::lock_file::LockedFile;
use crate::base::document::Problem;
use crate::base::mark::Fingerprint;
use crate::config::HostConfig;
use crate::net::traffic;
use crate::provider::config::NamedProvider;
use futures_util::future::join_all;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use tokio::time::Instant;

/// Both, because a service may have a `/tmp` of its own, and on some systems only root can write to `/run/lock`.
const SHARED_FOLDERS: [&str; 2] = ["/run/lock", "/tmp"];
/// A server that takes longer does not hold up the start. It is asked again before it is surveyed.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// A server's names change when a certificate is renewed or a host joins.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(300);

type Files = Vec<Arc<LockedFile>>;

/// Held until dropped, or until the process ends in any way.
///
/// Writers that hold an election share the files: etcd decides among them, and together they keep others out.
pub struct WriterLock {
    locker: Locker,
    /// For the cache folder, and for the names that the configuration gives.
    _configured: Files,
    /// By provider.
    identified: Mutex<HashMap<Arc<str>, Identified>>,
}

/// The files for the names that one server has given.
struct Identified {
    files: Files,
    /// `None` if that was under an earlier configuration.
    asked_at: Option<Instant>,
}

#[derive(Clone)]
struct Locker {
    project: String,
    is_shared: bool,
    /// What this process has locked under any of its configurations. Locking one of these again would fail.
    held: Arc<Mutex<Vec<Weak<LockedFile>>>>,
}

/// Why a provider must not be written to.
enum Unclaimed {
    OtherWriter(Problem),
    Unanswered(String),
}

impl WriterLock {
    pub async fn take(config: &HostConfig, project: &str) -> Result<Self, Problem> {
        let locker = Locker { project: project.to_owned(), is_shared: config.election.is_some(), held: Arc::default() };
        Self::take_with(locker, HashMap::new(), config).await
    }

    /// The lock for another configuration. The files that both need are never let go, and those that a server has
    /// named are kept until it answers again.
    pub async fn retake(&self, config: &HostConfig) -> Result<Self, Problem> {
        let mut inherited = HashMap::new();
        for provider in &config.providers {
            if let Some(known) = locked(&self.identified).get(&provider.name) {
                inherited.insert(provider.name.clone(), Identified { files: known.files.clone(), asked_at: None });
            }
        }
        Self::take_with(self.locker.clone(), inherited, config).await
    }

    async fn take_with(
        locker: Locker,
        identified: HashMap<Arc<str>, Identified>,
        config: &HostConfig,
    ) -> Result<Self, Problem> {
        let names = config.providers.iter().flat_map(|provider| provider.client.configured_names());
        let mut paths = locker.paths_for(names);
        // If this fails, so does the lock in it.
        let _ = std::fs::create_dir_all(&config.cache_dir);
        paths.insert(config.cache_dir.join(format!("{}.lock", Fingerprint::of(&locker.project))));
        let (files, unusable) = locker.lock_all(paths)?;
        if files.is_empty()
            && let Some(why) = unusable
        {
            return Err(Problem::new(why).hint("set `cacheDir` to a folder that this user can write"));
        }

        let lock = Self { locker, _configured: files, identified: Mutex::new(identified) };
        let claims = config.providers.iter().map(|provider| tokio::time::timeout(FIRST_PATIENCE, lock.claim(provider)));
        for claim in join_all(claims).await {
            if let Ok(Err(Unclaimed::OtherWriter(problem))) = claim {
                return Err(problem);
            }
        }
        Ok(lock)
    }

    /// To be called before each survey that may lead to a write. Gives the providers to leave out of it, each with
    /// the reason: those that are `resting`, those that cannot say who they are, and those that have another writer.
    pub async fn providers_to_skip(
        &self,
        config: &HostConfig,
        resting: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let checks: Vec<_> = config.providers.iter().map(|provider| self.check(provider, resting)).collect();
        let mut skipped = BTreeMap::new();
        for (provider, checked) in config.providers.iter().zip(join_all(checks).await) {
            if let Err(why) = checked {
                skipped.insert(provider.name.to_string(), why);
            }
        }
        skipped
    }

    /// The same for one provider.
    pub async fn check(&self, provider: &NamedProvider, resting: &BTreeMap<String, String>) -> Result<(), String> {
        if let Some(why) = resting.get(&*provider.name) {
            return Err(why.clone());
        }
        self.claim(provider).await.map_err(|unclaimed| match unclaimed {
            Unclaimed::OtherWriter(problem) => problem.to_string(),
            Unclaimed::Unanswered(why) => why,
        })
    }

    async fn claim(&self, provider: &NamedProvider) -> Result<(), Unclaimed> {
        let asked_at = locked(&self.identified).get(&provider.name).and_then(|known| known.asked_at);
        if asked_at.is_some_and(|asked_at| asked_at.elapsed() < ASK_AGAIN_AFTER) {
            return Ok(());
        }
        let names = traffic::observing(&provider.name, provider.client.identify()).await;
        let names = names.map_err(|error| Unclaimed::Unanswered(error.to_string()))?;
        let (files, _) = self.locker.lock_all(self.locker.paths_for(names)).map_err(Unclaimed::OtherWriter)?;
        locked(&self.identified).insert(provider.name.clone(), Identified { files, asked_at: Some(Instant::now()) });
        Ok(())
    }
}

impl Locker {
    fn paths_for(&self, server_names: impl IntoIterator<Item = String>) -> BTreeSet<PathBuf> {
        let project = Fingerprint::of(&self.project);
        let paths = server_names.into_iter().flat_map(|server| {
            let name = format!("trueup-{project}-{}.lock", Fingerprint::of(server));
            SHARED_FOLDERS.map(|folder| Path::new(folder).join(&name))
        });
        paths.collect()
    }

    /// Fails if another writer has one of them. The second value says why one of them could not be used.
    fn lock_all(&self, paths: BTreeSet<PathBuf>) -> Result<(Files, Option<String>), Problem> {
        let mut held = locked(&self.held);
        held.retain(|file| file.strong_count() > 0);
        let mut files = Vec::new();
        let mut unusable = None;
        for path in paths {
            if let Some(file) = held.iter().filter_map(Weak::upgrade).find(|file| file.is_at(&path)) {
                files.push(file);
                continue;
            }
            match LockedFile::lock(&path, self.is_shared) {
                Ok(Some(file)) => {
                    let file = Arc::new(file);
                    held.push(Arc::downgrade(&file));
                    files.push(file);
                }
                Ok(None) => {
                    return Err(Problem::new(format!(
                        "another trueup on this machine is writing for project `{}`: it holds the lock {}",
                        self.project,
                        path.display()
                    ))
                    .hint(
                        "if that is the daemon, commit the change for it to apply; otherwise wait for it, or stop it",
                    ));
                }
                Err(error) => unusable = Some(format!("cannot lock {}: {error}", path.display())),
            }
        }
        Ok((files, unusable))
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
