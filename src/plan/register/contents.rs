//! What a register holds. This is a stored format: `docs/dev/formats.md` describes it.

use crate::plan::Address;
use crate::plan::rollout::Halt;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Register {
    /// Given when it is made. It shows when two providers lead to one register.
    pub id: String,
    /// Raised by every write.
    pub serial: u64,
    /// The objects with data that the project has made or adopted, by kind and key.
    #[serde(skip_serializing_if = "is_default")]
    pub objects: BTreeMap<String, BTreeMap<String, Known>>,
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Spent,
    /// The objects without data that the project has made: by kind, the sorted fingerprints of their keys.
    #[serde(skip_serializing_if = "is_default")]
    pub records: BTreeMap<String, Vec<u32>>,
    /// For each register of a former name of the project, by its id: the serial at which it was taken into this one.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: BTreeMap<String, u64>,
    /// The names that the project has had. If a rename is reverted, the project finds this register by them.
    #[serde(skip_serializing_if = "is_default")]
    pub former_names: BTreeSet<String>,
    /// By cluster: a change that has failed on one of its nodes, and that the manifests still ask for.
    #[serde(skip_serializing_if = "is_default")]
    pub halts: BTreeMap<String, Halt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Counter {
    /// How often a name has been used under `destroy`.
    Destroy,
    /// The same for entries that matched nothing when they were seen. They are used up, so that they cannot lie in wait
    /// for a later object, but are still warned of, since they may be mistyped.
    DestroyUnmatched,
    /// One more than the highest number that an entry has had while a lower one was right. The count jumps there
    /// once the right one has been used.
    DestroyAhead,
    Recreate,
    RecreateUnmatched,
    RecreateAhead,
    /// How often an object of this name has been released.
    Release,
    /// The highest value of `adopt` that a resource has had.
    Adopt,
    /// The highest generation of a group, or of a guest that is no longer among the objects.
    Generation,
    /// The highest generation of a group that a restore has taken one of its nodes back from.
    UndoneGeneration,
    /// For a part of an object that holds its own register, such as a zone's keys: one more than the times that either
    /// had been destroyed when the part was last seen.
    PartSeen,
    /// The last round of a cluster's `bootstrap` that has succeeded.
    Bootstrap,
}

/// Numbers by name. They only ever rise, so copies of them can be merged in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spent(BTreeMap<Counter, BTreeMap<String, u32>>);

impl Spent {
    pub fn get(&self, counter: Counter, name: &str) -> u32 {
        self.0.get(&counter).and_then(|numbers| numbers.get(name)).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, counter: Counter, name: &str, number: u32) {
        if number > self.get(counter, name) {
            self.0.entry(counter).or_default().insert(name.to_owned(), number);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (Counter, &str, u32)> {
        self.0
            .iter()
            .flat_map(|(counter, numbers)| numbers.iter().map(|(name, number)| (*counter, name.as_str(), *number)))
    }

    pub fn merge(&mut self, other: &Self) {
        for (counter, name, number) in other.all() {
            self.raise(counter, name, number);
        }
    }

    /// The numbers for objects of these kinds.
    pub fn of_kinds(&self, kinds: &[&str]) -> Self {
        let mut chosen = Self::default();
        for (counter, name, number) in self.all() {
            if name.split_once('/').is_some_and(|(kind, _)| kinds.contains(&kind)) {
                chosen.raise(counter, name, number);
            }
        }
        chosen
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.all().all(|(counter, name, number)| self.get(counter, name) >= number)
    }
}

/// One object, as it was last seen with the project's mark.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Known {
    /// `Kind/name`.
    pub name: String,
    /// See [`crate::plan::Data::instance`].
    #[serde(skip_serializing_if = "is_default")]
    pub instance: Option<String>,
    #[serde(flatten)]
    pub traces: Traces,
    /// That of its mark.
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u32,
    /// Set where a higher generation than its mark's can no longer rebuild it.
    #[serde(skip_serializing_if = "is_default")]
    pub spent_generation: u32,
    /// The keys of a guest's disks, until trueup destroys or releases them.
    #[serde(skip_serializing_if = "is_default")]
    pub parts: BTreeSet<String>,
    /// It was seen to be missing, so if it is there again, someone has restored it.
    #[serde(skip_serializing_if = "is_default")]
    pub vanished: bool,
    /// It is missing, and the resource with this `Kind/name` has been recreated elsewhere all the same.
    #[serde(skip_serializing_if = "is_default")]
    pub passed_over_for: Option<String>,
    /// It is no longer the project's, and is kept only so that `adopt` can know it again.
    #[serde(skip_serializing_if = "is_default")]
    pub released: bool,
    /// When trueup last noticed that it had been restored, in seconds since 1970.
    #[serde(skip_serializing_if = "is_default")]
    pub restore_noticed: Option<i64>,
    /// The consents that are bound to it, by the name of their ticket. See [`super::Purpose`].
    #[serde(skip_serializing_if = "is_default")]
    pub consents: BTreeMap<String, Bound>,
    /// The value of `adopt` that is bound to it, until it has its mark.
    #[serde(skip_serializing_if = "is_default")]
    pub adopting: Option<u32>,
}

impl Known {
    /// The highest generation that must never rebuild another guest under this name.
    pub fn highest_generation(&self) -> u32 {
        let raised = self.consents.get(&super::Purpose::Rebuild.ticket()).map_or(0, |bound| bound.number);
        self.generation.max(self.spent_generation).max(raised)
    }
}

/// A consent that holds for one object and no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bound {
    /// How often the name had been used before, or the generation that was asked for.
    pub number: u32,
    /// The guest's mark has its ticket, and the work may have been done.
    #[serde(skip_serializing_if = "is_default")]
    pub begun: bool,
}

/// What tells an object from others that have had its id, and from earlier copies of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Traces {
    /// What no other object has, and what a backup of this one keeps, such as a UUID. Keep it short: a fingerprint
    /// will do. Without one, an object that has lost its mark cannot be proved to be the same.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: Option<String>,
    /// When the server last restored it or rolled it back, in seconds by the server's clock, if the server tells.
    #[serde(skip_serializing_if = "is_default")]
    pub restored_at: Option<i64>,
    /// What its kind needs to know once it has vanished, such as where its disks lay.
    #[serde(skip_serializing_if = "is_default")]
    pub facts: BTreeMap<String, String>,
}

/// One change that a plan asks of a register.
#[derive(Clone, Debug)]
pub enum Amendment {
    /// The register is to exist, even if it is empty.
    Make,
    Enter(Address, Box<Known>),
    Forget(Address),
    Count(Counter, String, u32),
    /// Those of one kind.
    Records(&'static str, Vec<u32>),
    /// That of one cluster, or its end.
    Halt(String, Option<Halt>),
}

impl Register {
    pub fn known(&self, address: &Address) -> Option<&Known> {
        self.objects.get(address.kind)?.get(&*address.key)
    }

    pub fn records_of(&self, kind: &str) -> &[u32] {
        self.records.get(kind).map_or(&[], Vec::as_slice)
    }

    pub(super) fn amend(&mut self, amendment: Amendment) {
        match amendment {
            Amendment::Make => {}
            Amendment::Halt(cluster, Some(halt)) => _ = self.halts.insert(cluster, halt),
            Amendment::Halt(cluster, None) => _ = self.halts.remove(&cluster),
            Amendment::Enter(address, known) => {
                let name = known.name.clone();
                let objects = self.objects.entry(address.kind.to_owned()).or_default();
                if let Some(earlier) = objects.insert(address.key.to_string(), *known)
                    && earlier.name != name
                {
                    self.retire(&earlier);
                }
            }
            Amendment::Forget(address) => {
                let forgotten = self.objects.get_mut(address.kind).and_then(|objects| objects.remove(&*address.key));
                if let Some(known) = forgotten {
                    self.retire(&known);
                }
                self.objects.retain(|_, objects| !objects.is_empty());
            }
            Amendment::Count(counter, name, number) => self.spent.raise(counter, &name, number),
            Amendment::Records(kind, records) => {
                self.records.insert(kind.to_owned(), records);
                self.records.retain(|_, records| !records.is_empty());
            }
        }
    }

    /// A revert can bring back a generation long after the guest that it rebuilt has gone or changed its name.
    fn retire(&mut self, known: &Known) {
        self.spent.raise(Counter::Generation, &known.name, known.highest_generation());
    }

    /// Takes in the register that the project had under a former name. What this one says of an object is newer.
    pub(super) fn inherit(&mut self, former: &Self) {
        for (kind, objects) in &former.objects {
            for (key, known) in objects {
                match self.objects.entry(kind.clone()).or_default().get_mut(key) {
                    Some(own) => own.spent_generation = own.spent_generation.max(known.highest_generation()),
                    None => {
                        self.objects.entry(kind.clone()).or_default().insert(key.clone(), known.clone());
                    }
                }
            }
        }
        self.spent.merge(&former.spent);
        for (cluster, halt) in &former.halts {
            self.halts.entry(cluster.clone()).or_insert_with(|| halt.clone());
        }
        self.former_names.extend(former.former_names.iter().cloned());
        for (kind, records) in &former.records {
            let own = self.records.entry(kind.clone()).or_default();
            own.extend(records);
            own.sort_unstable();
            own.dedup();
        }
        self.inherited.insert(former.id.clone(), former.serial);
    }
}
