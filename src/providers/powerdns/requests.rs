//! Sends the changes to a zone: in one transaction where they fit, and so that a refused set fails alone.

use super::api::Failure;
use super::client::PowerDns;
use super::inventory::ZoneRef;
use crate::net::Error;
use reqwest::{Method, StatusCode};
use std::sync::atomic::Ordering::Relaxed;

const ENVELOPE: [&str; 2] = ["{\"rrsets\":[", "]}"];
/// Beyond this many, the fault is not in single record sets.
const MAX_REFUSALS: usize = 100;
/// What nginx lets through unless it is told otherwise.
const USUAL_LIMIT: usize = 1 << 20;
/// A request of this size that is refused has some other fault than its size.
const LEAST_LIMIT: usize = 16 << 10;

/// The items for one record set and its mark, as JSON.
pub struct SetChange {
    /// In the batch.
    pub position: usize,
    pub deletions: Vec<String>,
    pub replacements: Vec<String>,
    pub adds: bool,
    pub is_cname: bool,
}

/// All the changes to one name.
pub struct NameChange {
    name: String,
    pub sets: Vec<SetChange>,
}

type Request = Vec<NameChange>;

impl NameChange {
    pub fn new(name: String) -> Self {
        Self { name, sets: Vec::new() }
    }

    /// Deletions first, or a CNAME could not take an address's place.
    fn items(&self) -> impl Iterator<Item = &str> {
        let deletions = self.sets.iter().flat_map(|set| &set.deletions);
        deletions.chain(self.sets.iter().flat_map(|set| &set.replacements)).map(String::as_str)
    }

    fn bytes(&self) -> usize {
        self.items().map(|item| item.len() + 1).sum()
    }

    /// A CNAME and what it replaces go together or not at all.
    fn is_divisible(&self) -> bool {
        self.sets.len() > 1 && !self.sets.iter().any(|set| set.is_cname)
    }

    fn is_named_in(&self, refusal: &str) -> bool {
        refusal.split([' ', '/', '\'']).any(|word| word.eq_ignore_ascii_case(&self.name))
    }
}

/// Names that gain records go before those that only lose some, so that an interruption leaves too much, not too little.
fn split(mut names: Vec<NameChange>, max_body: usize) -> Vec<Request> {
    names.sort_by_key(|name| !name.sets.iter().any(|set| set.adds));
    let room = max_body.saturating_sub(ENVELOPE.concat().len());
    let sizes: Vec<usize> = names.iter().map(NameChange::bytes).collect();
    let (total, largest) = (sizes.iter().sum::<usize>(), sizes.iter().copied().max().unwrap_or(0));
    // Of even size, since PowerDNS takes four times as long to receive an unchunked request that is twice as large.
    let room = room.min(total.div_ceil(total.div_ceil(room.max(1)).max(1)) + largest);
    let (mut requests, mut used) = (Vec::<Request>::new(), 0);
    for (name, size) in names.into_iter().zip(sizes) {
        used += size;
        match requests.last_mut() {
            Some(request) if used <= room => request.push(name),
            _ => {
                used = size;
                requests.push(vec![name]);
            }
        }
    }
    requests
}

/// The requests to send in place of one that was refused, and the change that is to blame if that is known by now.
fn narrow_down(mut request: Request, refusal: &str) -> (Vec<Request>, Option<NameChange>) {
    let named = request.iter().position(|name| name.is_named_in(refusal));
    let Some(position) = named.or((request.len() == 1).then_some(0)) else {
        let second_half = request.split_off(request.len() / 2);
        return (vec![request, second_half], None);
    };
    let suspect = request.remove(position);
    if !suspect.is_divisible() {
        return (vec![request], Some(suspect));
    }
    let NameChange { name, sets } = suspect;
    let alone = sets.into_iter().map(|set| vec![NameChange { name: name.clone(), sets: vec![set] }]);
    ([request].into_iter().chain(alone).collect(), None)
}

impl PowerDns {
    /// An error that is about neither a record nor the size fails all that is left.
    pub(super) async fn send(&self, zone: &ZoneRef, names: Vec<NameChange>, results: &mut [Result<(), Error>]) {
        let mut requests = std::collections::VecDeque::from(split(names, self.max_body.load(Relaxed)));
        let mut refusals = 0;
        while let Some(request) = requests.pop_front() {
            let items = request.iter().flat_map(NameChange::items).flat_map(|item| [",", item]).skip(1);
            let body = [ENVELOPE[0]].into_iter().chain(items).chain([ENVELOPE[1]]).collect::<Vec<_>>().concat();
            let size = body.len();
            let sent = self.api.attempt(Method::PATCH, &["zones", &zone.id], Some(body)).await;
            let Err(Failure { error, status }) = sent else { continue };
            refusals += 1;
            match status {
                Some(StatusCode::UNPROCESSABLE_ENTITY) if refusals <= MAX_REFUSALS => {
                    let (instead, culprit) = narrow_down(request, &error.to_string());
                    fail(&culprit, &error, results);
                    for request in instead.into_iter().rev().filter(|request| !request.is_empty()) {
                        requests.push_front(request);
                    }
                }
                Some(StatusCode::PAYLOAD_TOO_LARGE | StatusCode::BAD_REQUEST)
                    if size > LEAST_LIMIT && request.len() > 1 =>
                {
                    let limit = if size > USUAL_LIMIT { USUAL_LIMIT } else { size / 2 };
                    self.max_body.fetch_min(limit, Relaxed);
                    requests = split(request.into_iter().chain(requests.into_iter().flatten()).collect(), limit).into();
                }
                _ => {
                    // A proxy may hang up on a request that is too large for it, before its answer has been read.
                    if status.is_none() && size > USUAL_LIMIT {
                        self.max_body.fetch_min(USUAL_LIMIT, Relaxed);
                    }
                    return fail(request.iter().chain(requests.iter().flatten()), &error, results);
                }
            }
        }
    }
}

pub fn fail<'n>(names: impl IntoIterator<Item = &'n NameChange>, error: &Error, results: &mut [Result<(), Error>]) {
    for set in names.into_iter().flat_map(|name| &name.sets) {
        results[set.position] = Err(error.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_change_is_split_between_names_with_deletions_last() {
        let name = |name: &str, adds| {
            let replacements = vec!["x".repeat(19); 2];
            let set = SetChange { position: 0, deletions: Vec::new(), replacements, adds, is_cname: false };
            NameChange { name: name.into(), sets: vec![set] }
        };
        let requests = split(vec![name("a", false), name("b", true), name("c", true)], 100);
        let names: Vec<Vec<&str>> =
            requests.iter().map(|request| request.iter().map(|name| name.name.as_str()).collect()).collect();
        assert_eq!(names, [vec!["b", "c"], vec!["a"]]);

        let sizes =
            |max_body| split((0..100).map(|_| name("a", true)).collect(), max_body).into_iter().map(|part| part.len());
        assert!(sizes(4013).eq([100]) && sizes(4012).eq([51, 49]));
    }
}
