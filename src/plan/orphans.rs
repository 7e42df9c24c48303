//! What becomes of an object or a part that holds data and is no longer declared.

use super::cluster_consent::ClusterConsent;
use super::consent::{Consent, Naming};
use super::planner::Planner;
use super::register::{Clearance, Purpose, Tracker};
use super::{Action, Entry, Kind, Next, Obstacle, Scene, State};
use crate::base::document::Problem;

/// What the lists in `trueup.yaml` say of one orphan.
#[derive(Clone)]
pub struct Ruling {
    /// As `destroy` and `release` take it.
    pub name: String,
    pub decision: Decision,
}

#[derive(Clone)]
pub enum Decision {
    /// Nothing that counts is listed. If its short name would not count, this says why.
    Keep(Option<&'static str>),
    Release,
    Destroy(Result<Clearance, Obstacle>),
}

const WAS_USED: &str =
    "its plain name has been used under `destroy` before, so you must list it exactly as it is shown here";
const WAS_RESTORED: &str = "it was restored from a backup or snapshot, so you must list it exactly as it is shown here";

impl Planner<'_> {
    /// Releasing wins where both are listed, since it loses nothing.
    pub(super) fn rule_on<K: Kind>(
        &self,
        scene: &Scene<K>,
        tracker: &mut Tracker<K>,
        naming: &Naming,
        cluster: Option<&ClusterConsent>,
    ) -> Ruling {
        let (short, purpose) = (naming.short(), Purpose::Destroy(naming.part));
        self.note_candidate(Consent::Destroy, &short);
        let uses = Consent::Destroy.uses(self.memory, &short);
        // A consent that is bound to this very object still counts, although its name has been used.
        let numbers: Vec<u32> = tracker.bound(purpose).into_iter().chain([uses]).collect();
        let given = numbers.iter().copied().find(|number| self.consents.has(Consent::Destroy, &naming.names(*number)));
        let through_cluster = cluster.and_then(|cluster| Some((&cluster.short, cluster.given?)));
        let given = given.or(through_cluster.map(|_| numbers[0]));
        let any_name: Vec<String> = numbers.iter().chain(&[0]).flat_map(|number| naming.names(*number)).collect();

        let decision = match given {
            _ if self.consents.has(Consent::Release, &any_name) => Decision::Release,
            Some(number) => {
                let clearance = tracker.use_consent(scene, purpose, number);
                if let Some(place) = tracker.place
                    && tracker.bound(purpose) == Some(number)
                {
                    Consent::Destroy.spend(self.memory, place, &short, number);
                    if let Some((cluster, uses)) = through_cluster {
                        Consent::Destroy.spend(self.memory, place, cluster, uses);
                        tracker.bind_through_cluster(uses);
                    }
                }
                Decision::Destroy(clearance)
            }
            None if naming.restored.is_some() => Decision::Keep(Some(WAS_RESTORED)),
            None if numbers[0] > 0 => Decision::Keep(Some(WAS_USED)),
            None => Decision::Keep(None),
        };
        Ruling { name: naming.printed(given.unwrap_or(numbers[0])), decision }
    }
}

impl Entry {
    /// `loss` is as in `the guest and its 20 GiB disk`.
    pub(super) fn destroy<K: Kind>(&mut self, loss: &str, next: Next<K>, clearance: &Result<Clearance, Obstacle>) {
        self.action = Action::Destroy;
        self.notes.push(format!("this destroys {loss}"));
        match (next, clearance) {
            (Ok(_), Err(obstacle)) => self.obstruct(obstacle.clone()),
            (next, clearance) => {
                self.clearance = clearance.clone().unwrap_or_default();
                self.proceed(next);
            }
        }
    }

    pub(super) fn orphan(&mut self, meanwhile: &str, loss: &str, why_exact: Option<&str>) {
        let hint = format!(
            "to destroy {loss}, list it under `destroy` in trueup.yaml; to keep it and stop managing it, list \
                 it under `release`"
        );
        self.stop(State::Orphaned, Problem::new(format!("is no longer declared; {meanwhile}")).hint(hint));
        if let Some(why) = why_exact {
            self.notes.push(why.into());
        }
    }
}
