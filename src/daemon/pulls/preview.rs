//! Plans a pull request as it would be once merged, from the daemon's last survey. It is never applied.

use crate::base::document::{Faults, Problem};
use crate::config::{Forks, HostConfig};
use crate::daemon::blocking;
use crate::daemon::revisions::Revisions;
use crate::engine::Engine;
use crate::git::forge::{Error, PullRequest};
use crate::git::{self, MAX_ENTRIES, Merge, Mirror};
use crate::manifest::{Host, Loaded, Loader, Share};
use crate::plan::{Desired, History, Ids, Trust, World};
use crate::report::Report;
use crate::report::impact::Impact;
use crate::report::redacted::Rewritten;
use crate::report::review::{self, Comment};
use git2::Oid;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::runtime::Handle;

/// What one pull request may add to the cache.
const MAX_FETCHED_BYTES: usize = 128 << 20;
/// A project with fewer resources needs far less than a tenth of a load's limits, so a stranger gets no more than that.
const SMALL_PROJECT: usize = 2000;

/// What a pass has left for reviews to go on.
pub struct Basis {
    /// The head of the branch.
    pub base: Oid,
    /// The revision that is in force. It is not the head if that was refused.
    pub enforced: Option<Oid>,
    pub ids: Ids,
    pub report: Report,
    pub world: World,
}

pub struct Previewer {
    engine: Engine,
    config: Arc<HostConfig>,
    mirror: Arc<Mirror>,
    /// A second copy of the repository, for what strangers push.
    heads: Mirror,
    branch_ref: String,
    folder: String,
    forks: Forks,
}

impl Previewer {
    pub fn new(revisions: &Revisions, heads: Mirror, engine: &Engine, forks: Forks) -> Self {
        Self {
            engine: engine.clone(),
            config: revisions.config.clone(),
            mirror: revisions.mirror.clone(),
            heads,
            branch_ref: format!("refs/heads/{}", revisions.branch),
            folder: revisions.folder.clone(),
            forks,
        }
    }

    /// Fetches the refs in `due`, and forgets those that are not `open`. Gives those that are too large to fetch.
    pub async fn fetch(self: &Arc<Self>, due: Vec<String>, mut open: Vec<String>) -> Result<Vec<String>, Error> {
        let this = self.clone();
        open.push(self.branch_ref.clone());
        let fetch = move || -> Result<Vec<String>, git::Error> {
            this.heads.keep_refs(&open)?;
            this.heads.fetch_refs(std::slice::from_ref(&this.branch_ref), None)?;
            match this.heads.fetch_refs(&due, Some(MAX_FETCHED_BYTES)) {
                Err(git::Error::TooLarge(_)) => this.fetch_one_by_one(due),
                fetched => fetched.map(|()| Vec::new()),
            }
        };
        Ok(blocking(fetch).await?)
    }

    fn fetch_one_by_one(&self, refs: Vec<String>) -> Result<Vec<String>, git::Error> {
        let mut too_large = Vec::new();
        for name in refs {
            match self.heads.fetch_refs(std::slice::from_ref(&name), Some(MAX_FETCHED_BYTES)) {
                Err(git::Error::TooLarge(_)) => too_large.push(name),
                fetched => fetched?,
            }
        }
        Ok(too_large)
    }

    pub fn too_large(pull: &PullRequest) -> Comment {
        let problem =
            Problem::new(format!("its commits add more than {} MiB to the repository", MAX_FETCHED_BYTES >> 20));
        review::invalid(&pull.head.to_string(), &problem.hint("keep large files out of it, or split it up").into())
    }

    /// The enforced revision, with the same placeholders for secrets as a pull request gets.
    pub async fn load_baseline(self: &Arc<Self>, basis: &Basis) -> Result<Option<Arc<Loaded>>, Error> {
        let Some(commit) = basis.enforced else { return Ok(None) };
        let (this, is_head, ids) = (self.clone(), commit == basis.base, basis.ids.clone());
        let load = move || {
            // The loop may be compacting its own copy meanwhile, so that one is read only where it has to be.
            let copy = if is_head { &this.heads } else { &*this.mirror };
            copy.read(commit, &this.folder, |tree| {
                Loader { ids: Some(&ids), ..this.config.loader(Trust::Untrusted) }.load(tree)
            })
        };
        Ok(blocking(load).await?.ok().map(Arc::new))
    }

    /// All of it runs on a thread of its own, since a large pull request takes seconds to load and to plan.
    pub async fn preview(
        self: &Arc<Self>,
        pull: &PullRequest,
        head_ref: String,
        basis: &Arc<Basis>,
        baseline: Option<Arc<Loaded>>,
    ) -> Result<Comment, Error> {
        let (this, pull, basis, runtime) = (self.clone(), pull.clone(), basis.clone(), Handle::current());
        blocking(move || {
            if this.heads.head(&head_ref) != Some(pull.head) {
                let why = "it is not in Git as the forge lists it; if this lasts, check that `source.url` leads to \
                           `forge.repository`";
                return Err(Error::Failed(why.into()));
            }
            let revision = pull.head.to_string();
            let may_plan = !pull.is_fork || this.forks == Forks::Plan;
            let loaded = match this.heads.merge(basis.base, pull.head)? {
                Merge::Conflicts(paths) => return Ok(review::conflicting(&revision, &paths)),
                Merge::TooLarge => {
                    let problem = Problem::new(format!("it has more than {MAX_ENTRIES} files and folders"));
                    Err(problem
                        .hint(
                            "trueup plans the merged result of a pull request, and does not merge a repository of that \
                         size",
                        )
                        .into())
                }
                Merge::Clean(commit) => {
                    let is_small =
                        baseline.as_ref().is_none_or(|loaded| loaded.desired.resources().len() < SMALL_PROJECT);
                    let share = if pull.is_fork && is_small { Share::Tenth } else { Share::Whole };
                    this.load(commit, may_plan, share, &basis)?
                }
            };
            Ok(match loaded {
                Err(faults) => review::invalid(&revision, &faults),
                Ok(proposed) if !may_plan => review::only_validated(&revision, &proposed.warnings),
                Ok(proposed) => runtime.block_on(this.plan(&revision, proposed, &basis, baseline.as_deref())),
            })
        })
        .await
    }

    fn load(
        &self,
        commit: Oid,
        may_plan: bool,
        share: Share,
        basis: &Basis,
    ) -> Result<Result<Loaded, Faults>, git::Error> {
        // Without the configuration, not even the names of providers and secrets can be tried out.
        let host = may_plan.then_some(&*self.config as &dyn Host);
        let loader = Loader { host, share, ids: Some(&basis.ids), ..self.config.loader(Trust::Untrusted) };
        self.heads.read(commit, &self.folder, |tree| {
            let loaded = loader.load(tree)?;
            match self.engine.other_ids_in(&loaded.desired, &basis.world).filter(|_| may_plan) {
                Some(ids) => Loader { ids: Some(&ids), ..loader }.load(tree),
                None => Ok(loaded),
            }
        })
    }

    async fn plan(&self, revision: &str, mut proposed: Loaded, basis: &Basis, baseline: Option<&Loaded>) -> Comment {
        let rewritten = Rewritten::between(baseline, &proposed);
        rewritten.mark_as_changed(&mut proposed);
        let enforced = baseline.map_or_else(Arc::default, |baseline| baseline.desired.clone());
        // Both are planned against one observation, so that what differs is the pull request's doing.
        let mut world = self.observe(basis, &enforced, &proposed.desired).await;
        let plan = self.engine.plan(&proposed.desired, &mut world, &History::default()).await;
        let mut after = Report::new(&proposed, &plan);
        rewritten.show_in(&proposed, &mut after);
        let before = match baseline {
            Some(loaded) => Report::new(loaded, &self.engine.plan(&enforced, &mut world, &History::default()).await),
            None => Report::of_nothing(&after.project),
        };
        let impact = Impact::new((&enforced, &before), (&proposed.desired, &after), &rewritten, &basis.report);
        review::planned(revision, &impact)
    }

    async fn observe(&self, basis: &Basis, enforced: &Desired, proposed: &Arc<Desired>) -> World {
        // The survey has looked only for the marks and registers of the names that the project has now.
        if enforced.former_projects != proposed.former_projects {
            let outages = basis.world.outages().map(|(name, why)| (name.to_owned(), why.to_owned()));
            return self.engine.survey(proposed, &outages.collect::<BTreeMap<_, _>>()).await;
        }
        let mut world = basis.world.clone();
        self.engine.extend_survey(&mut world, enforced, proposed).await;
        world
    }
}
