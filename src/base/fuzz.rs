//! Seeded fuzzing for the tests. A target is a corpus, and a check that must hold for each mutation of it.
//!
//! `TRUEUP_FUZZ` multiplies the number of rounds, and `TRUEUP_SEED` picks other inputs.

use fastrand::Rng;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Pieces that parsers tend to trip over.
const TOKENS: &str = "0|1|-1|00|255|256|65536|4294967295|4294967296|18446744073709551616|1e9|0.0|.|..|,|=|:|;|/|\\|\"|'|(|)|[|]|{|}|*|&|@|$|#|%|?|-|_|<|>| |\t|\n|\r\n|\0|é|ß|\u{a0}|\u{3002}|\u{1f600}|\\000|\\255|%00|null|~";

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Checks a property of values that it draws from the generator.
pub fn property(rounds: u64, mut check: impl FnMut(&mut Rng)) {
    let mut rng = Rng::with_seed(setting("TRUEUP_SEED"));
    for _ in 0..rounds * setting("TRUEUP_FUZZ") {
        check(&mut rng);
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Up to `most` of the pieces, which `|` separates.
pub fn string_of(rng: &mut Rng, pieces: &str, most: usize) -> String {
    let pieces: Vec<&str> = pieces.split('|').collect();
    (0..rng.usize(..=most)).map(|_| pick(rng, &pieces)).collect()
}

/// Up to `most` characters of any kind.
pub fn any_text(rng: &mut Rng, most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| if rng.u8(..4) == 0 { rng.char(..) } else { rng.char(..'\u{100}') }).collect()
}

/// Each letter in either case.
pub fn any_case(rng: &mut Rng, text: &str) -> String {
    text.chars().map(|c| if rng.bool() { c.to_ascii_uppercase() } else { c.to_ascii_lowercase() }).collect()
}

fn stretch(rng: &mut Rng, bytes: &[u8]) -> std::ops::Range<usize> {
    let (start, longest) = (rng.usize(..=bytes.len()), pick(rng, &[1, 4, 24]));
    start..bytes.len().min(start + rng.usize(1..=longest))
}

fn mutate(rng: &mut Rng, input: &mut Vec<u8>, donor: &[u8]) {
    let place = stretch(rng, input);
    let insertion = match rng.u8(..7) {
        0 => Vec::new(),
        1 => vec![rng.u8(..)],
        2 => vec![rng.alphanumeric() as u8],
        3 => donor[stretch(rng, donor)].to_vec(),
        4 => input[place.clone()].repeat(pick(rng, &[2, 3, 70])),
        _ => pick(rng, &TOKENS.split('|').collect::<Vec<_>>()).into(),
    };
    let end = if rng.bool() && !insertion.is_empty() { place.start } else { place.end };
    input.splice(place.start..end, insertion);
}

/// `check` says whether the parser took the input. Such inputs are mutated further, so that the search goes deep.
pub fn bytes(rounds: u64, corpus: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) -> bool) {
    let holds = |input: &[u8]| {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(input)));
        outcome.unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
    };
    let mut pool: Vec<Vec<u8>> = corpus.iter().map(|sample| sample.as_ref().to_vec()).collect();
    for sample in &pool {
        assert!(holds(sample), "the corpus has a bad sample: {}", sample.escape_ascii());
    }
    let longest = 300 + 2 * pool.iter().map(Vec::len).max().unwrap_or_default();
    let try_one = |rng: &mut Rng, pool: &mut Vec<Vec<u8>>| {
        let among = if rng.bool() { corpus.len() } else { pool.len() };
        let mut input = pool[rng.usize(..among)].clone();
        for _ in 0..pick(rng, &[1, 1, 2, 4]) {
            let donor = &pool[rng.usize(..pool.len())];
            mutate(rng, &mut input, donor);
        }
        if holds(&input) && input.len() < longest {
            pool.push(input);
            if pool.len() > corpus.len() + 200 {
                pool.swap_remove(rng.usize(corpus.len()..pool.len()));
            }
        }
    };
    property(rounds, |rng| try_one(rng, &mut pool));
    // A strict parser may refuse all of a short run by chance.
    property(10 * rounds, |rng| {
        if pool.len() == corpus.len() {
            try_one(rng, &mut pool);
        }
    });
    assert!(pool.len() > corpus.len(), "no mutation was accepted, so no invariant was checked");
}

pub fn text(rounds: u64, corpus: &[impl AsRef<[u8]>], check: impl Fn(&str) -> bool) {
    bytes(rounds, corpus, |input| check(&String::from_utf8_lossy(input)));
}
