//! Shares pure work on a long list among a few cores. The results keep the list's order.

use std::num::NonZero;
use std::thread;

/// A shorter part is done before a thread has started.
const MIN_PART: usize = 2000;
/// Each thread takes memory of its own, and the rest of a pass is not shared anyway.
const MAX_PARTS: usize = 4;

pub fn map<'i, T: Sync, U: Send>(items: &'i [T], work: impl Fn(&'i T) -> U + Sync) -> Vec<U> {
    let mut results = Vec::new();
    extend(&mut results, items, |item, results| results.push(work(item)));
    results
}

/// `work` adds the results of one item, which are expected to be about one.
pub fn extend<'i, T: Sync, U: Send>(results: &mut Vec<U>, items: &'i [T], work: impl Fn(&'i T, &mut Vec<U>) + Sync) {
    let parts = match (items.len() / MIN_PART).min(MAX_PARTS) {
        0 | 1 => 1,
        wanted => wanted.min(thread::available_parallelism().map_or(1, NonZero::get)),
    };
    extend_in(parts, results, items, &work);
}

fn extend_in<'i, T: Sync, U: Send>(
    parts: usize,
    results: &mut Vec<U>,
    items: &'i [T],
    work: &(impl Fn(&'i T, &mut Vec<U>) + Sync),
) {
    results.reserve(items.len());
    let apart = |part: &'i [T]| {
        let mut results = Vec::with_capacity(part.len());
        part.iter().for_each(|item| work(item, &mut results));
        results
    };
    let mut parts = items.chunks(items.len().div_ceil(parts).max(1));
    let own = parts.next().unwrap_or_default();
    thread::scope(|scope| {
        let start = |part| thread::Builder::new().spawn_scoped(scope, move || apart(part)).map_err(|_| part);
        let others: Vec<_> = parts.map(start).collect();
        own.iter().for_each(|item| work(item, results));
        for other in others {
            results.append(&mut match other {
                Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                // The system has no thread to spare.
                Err(part) => apart(part),
            });
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_parts_gives_the_same_results_in_order() {
        for (length, parts) in (0..10).flat_map(|length| (1..=MAX_PARTS).map(move |parts| (length, parts))) {
            let items: Vec<usize> = (0..length).collect();
            let mut results = vec![99];
            extend_in(parts, &mut results, &items, &|item, results| results.extend(vec![*item; item % 3]));
            let expected = items.iter().flat_map(|item| vec![*item; item % 3]);
            assert!(results.into_iter().eq([99].into_iter().chain(expected)), "{length} items in {parts} parts");
        }
    }
}
