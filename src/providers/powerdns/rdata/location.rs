//! The value of a LOC record (RFC 1876), in the one spelling that PowerDNS takes.

/// In centimetres, as are the other lengths here. PowerDNS cannot count higher.
const LARGEST_SIZE: i64 = 4_000_000_000;
const ALTITUDES: std::ops::RangeInclusive<i64> = -10_000_000..=2_000_000_000;
/// Of the size, and of the precision across and in height.
const DEFAULT_SIZES: [i64; 3] = [100, 1_000_000, 1000];

/// A number with at most this many decimals, multiplied so that it is whole.
fn scaled(text: &str, decimals: usize) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let has_digits = whole.ends_with(|c: char| c.is_ascii_digit()) && fraction.len() <= decimals;
    format!("{whole}{fraction:0<decimals$}").parse().ok().filter(|_| has_digits)
}

fn length(word: &str) -> Option<i64> {
    scaled(word.strip_suffix(['m', 'M']).unwrap_or(word), 2)
}

fn metres(centimetres: i64) -> String {
    let sign = if centimetres < 0 { "-" } else { "" };
    format!("{sign}{}.{:02}m", centimetres.abs() / 100, centimetres.abs() % 100)
}

/// `sides` are the letters for the positive and the negative side.
fn angle<'w>(words: &mut impl Iterator<Item = &'w str>, sides: [&str; 2], most: i64) -> Option<String> {
    let mut numbers = Vec::new();
    let side = loop {
        let word = words.next()?;
        match sides.iter().find(|side| side.eq_ignore_ascii_case(word)) {
            Some(side) => break *side,
            None => numbers.push(scaled(word, if numbers.len() == 2 { 3 } else { 0 })?),
        }
    };
    let part = |position: usize| numbers.get(position).copied().unwrap_or(0);
    let (degrees, minutes, thousandths) = (*numbers.first()?, part(1), part(2));
    let is_in_range = (0..most).contains(&degrees) && (0..60).contains(&minutes) && (0..60_000).contains(&thousandths);
    if numbers.len() > 3 || !(is_in_range || (degrees, minutes, thousandths) == (most, 0, 0)) {
        return None;
    }
    let side = if (degrees, minutes, thousandths) == (0, 0, 0) { sides[0] } else { side };
    Some(format!("{degrees} {minutes} {}.{:03} {side}", thousandths / 1000, thousandths % 1000))
}

pub(super) fn normalise(words: &[String]) -> Option<String> {
    let mut words = words.iter().map(String::as_str);
    let mut parts = vec![angle(&mut words, ["N", "S"], 90)?, angle(&mut words, ["E", "W"], 180)?];
    parts.push(metres(length(words.next()?).filter(|altitude| ALTITUDES.contains(altitude))?));
    for default in DEFAULT_SIZES {
        let size = words.next().map_or(Some(default), length).filter(|size| (0..=LARGEST_SIZE).contains(size))?;
        // The record has room for one digit and a power of ten.
        let unit = 10_i64.pow(size.max(1).ilog10());
        parts.push(metres(size / unit * unit));
    }
    words.next().is_none().then(|| parts.join(" "))
}

/// A normal form as a server wants it that counts zero to the south and the west. `None` if it has no zero.
pub fn with_negative_zero(normal: &str) -> Option<String> {
    let padded = format!(" {normal}");
    let turned = padded.replace(" 0 0 0.000 N", " 0 0 0.000 S").replace(" 0 0 0.000 E", " 0 0 0.000 W");
    (turned != padded).then(|| turned.trim_start().to_owned())
}
