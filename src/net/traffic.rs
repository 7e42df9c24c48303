//! Counts requests and errors by provider, without every call on the way knowing the provider's name.

use super::Error;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

tokio::task_local! {
    static PROVIDER: Arc<str>;
}

/// For the whole process, so that the counts outlive a reload of the configuration.
static COUNTS: Mutex<BTreeMap<Arc<str>, Counts>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub enum Answer {
    Accepted,
    /// Not always a fault: this is also how servers say that an object is absent.
    Refused,
    Missing,
}

#[derive(Clone, Default)]
pub struct Counts {
    requests: [u64; 3],
    errors: [u64; 5],
}

impl Counts {
    pub fn requests(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["ok", "refused", "unanswered"].into_iter().zip(self.requests)
    }

    pub fn errors(&self) -> impl Iterator<Item = (&'static str, u64)> {
        ["transient", "conflict", "rejected", "outcome_unknown", "overdue"].into_iter().zip(self.errors)
    }
}

pub fn counts() -> BTreeMap<Arc<str>, Counts> {
    COUNTS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Outside [`observing`] and [`executing`] nothing is counted: that traffic is the forge's or a receiver's.
fn count(add: impl FnOnce(&mut Counts)) {
    let _ = PROVIDER
        .try_with(|name| add(COUNTS.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_default()));
}

pub fn request(answer: Answer) {
    count(|counts| counts.requests[answer as usize] += 1);
}

fn error(error: &Error) {
    let class = match error {
        Error::Transient(_) => 0,
        Error::Conflict(_) => 1,
        Error::Rejected(_) | Error::Untrusted(_) => 2,
        Error::OutcomeUnknown(_) => 3,
        Error::Overdue(_) => 4,
    };
    count(|counts| counts.errors[class] += 1);
}

pub async fn observing<T>(provider: &Arc<str>, look: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    PROVIDER.scope(provider.clone(), async { look.await.inspect_err(error) }).await
}

pub async fn executing(
    provider: &Arc<str>,
    steps: impl Future<Output = Vec<Result<(), Error>>>,
) -> Vec<Result<(), Error>> {
    let counted = async {
        let results = steps.await;
        for failure in results.iter().filter_map(|result| result.as_ref().err()) {
            error(failure);
        }
        results
    };
    PROVIDER.scope(provider.clone(), counted).await
}
