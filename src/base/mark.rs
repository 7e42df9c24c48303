//! The ownership mark: one line of text that lives on the object it describes. `docs/dev/formats.md` has the format.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fmt::{self, Write};

/// What every mark of every version starts with.
pub const PREFIX: &str = "trueup:v";
const VERSION: u32 = 1;

/// Leaves nothing that could end an HTML comment, an XML element, a quoted string or a part of the mark.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    hash: u32,
    /// For a secret: the key that it was made with.
    key: Option<KeyId>,
}

/// Tells one `secretKey` from another, and says nothing about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(u32);

fn short_hash(bytes: impl AsRef<[u8]>) -> u32 {
    let hash = Sha256::digest(bytes);
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

impl Fingerprint {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self { hash: short_hash(bytes), key: None }
    }

    pub fn keyed(self, key: KeyId) -> Self {
        Self { key: Some(key), ..self }
    }

    pub fn key(self) -> Option<KeyId> {
        self.key
    }

    fn parse(text: &str) -> Option<Self> {
        let (hash, key) = match text.split_once('.') {
            Some((hash, key)) => (hash, Some(KeyId::read(key)?)),
            None => (text, None),
        };
        Some(Self { hash: u32::from_str_radix(hash, 16).ok()?, key })
    }
}

impl From<Fingerprint> for u32 {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.hash
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.hash)?;
        self.key.iter().try_for_each(|key| write!(f, ".{key}"))
    }
}

impl KeyId {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(short_hash(bytes))
    }

    pub fn read(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('k').filter(|digits| digits.len() == 8)?;
        u32::from_str_radix(digits, 16).ok().map(Self)
    }
}

/// It starts with a letter, so that YAML never takes it for a number.
impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "k{:08x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub project: String,
    /// `Kind/name` of the manifest that declares the object.
    pub resource: String,
    /// The object's own id, which a hand-made copy does not share. See [`Mark::object_id`].
    pub object: String,
    pub generation: u32,
    pub creating: bool,
    /// Facts that are needed after the manifest has gone.
    pub notes: BTreeMap<String, String>,
    pub keys: Keys,
}

/// What was last applied to each managed key. `None` is a change that was begun but not yet read back.
pub type Keys = BTreeMap<String, Option<Fingerprint>>;

/// What a step that only stores this mark is called.
pub fn storing(mark: Option<&Mark>) -> &'static str {
    if mark.is_some() { "write the ownership mark" } else { "remove the ownership mark" }
}

/// What an object says about its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stamp {
    Unmarked,
    Marked(Mark),
    /// Why the mark cannot be trusted.
    Unreadable(String),
}

impl Stamp {
    /// Reads the marks found on the object with this key. A mark copied from another object is none.
    pub fn read<'a>(texts: impl IntoIterator<Item = &'a str>, key: &str) -> Self {
        let mut found = Self::Unmarked;
        for text in texts {
            match Mark::parse(text) {
                Err(why) => return Self::Unreadable(why),
                Ok(mark) if mark.object != Mark::object_id(key) => {}
                Ok(_) if found != Self::Unmarked => return Self::Unreadable("it carries two ownership marks".into()),
                Ok(mark) => found = Self::Marked(mark),
            }
        }
        found
    }

    pub fn mark(&self) -> Option<&Mark> {
        match self {
            Self::Marked(mark) => Some(mark),
            _ => None,
        }
    }
}

impl Mark {
    pub fn new(project: &str, resource: String, key: &str) -> Self {
        Self {
            project: project.to_owned(),
            resource,
            object: Self::object_id(key),
            generation: 0,
            creating: false,
            notes: BTreeMap::new(),
            keys: Keys::new(),
        }
    }

    /// A short key stands as it is; a long one as its fingerprint.
    pub fn object_id(key: &str) -> String {
        if key.len() <= 9 { key.to_owned() } else { hex::encode(short_hash(key).to_be_bytes()) }
    }

    pub fn note(&self, name: &str) -> Option<&str> {
        self.notes.get(name).map(String::as_str)
    }

    /// Whether a key has yet to be applied: its change was begun, or the object's creation has not got to it.
    pub fn awaits(&self, key: &str) -> bool {
        self.keys.get(key).map_or(self.creating, Option::is_none)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let version = text.strip_prefix(PREFIX).and_then(|rest| rest.split(' ').next()?.parse::<u32>().ok());
        match version {
            Some(version) if version > VERSION => {
                Err(format!("its ownership mark has format {version}, from a newer version of trueup"))
            }
            _ => Self::parse_current(text).ok_or_else(|| "its ownership mark is damaged".to_owned()),
        }
    }

    fn parse_current(text: &str) -> Option<Self> {
        let (body, sum) = text.rsplit_once(' ').and_then(|(body, last)| Some((body, last.strip_prefix("sum=")?)))?;
        if sum.len() != 8 || Fingerprint::parse(sum)? != Fingerprint::of(body) {
            return None;
        }
        let plain = |word: &str| match word.contains('%') {
            true => percent_decode_str(word).decode_utf8().ok().map(String::from),
            false => Some(word.to_owned()),
        };
        let mut words = body.split(' ').skip(1);
        let mut mark = Self::new(&plain(words.next()?)?, plain(words.next()?)?, "");
        for word in words {
            match word.split_once('=') {
                None if word == "creating" => mark.creating = true,
                None => return None,
                Some(("id", id)) => mark.object = plain(id)?,
                Some(("gen", generation)) => mark.generation = generation.parse().ok()?,
                Some(("keys", keys)) => {
                    for pair in keys.split(',') {
                        let (key, applied) = pair.split_once(':')?;
                        let applied = if applied == "?" { None } else { Some(Fingerprint::parse(applied)?) };
                        mark.keys.insert(plain(key)?, applied);
                    }
                }
                Some((name, value)) => {
                    mark.notes.insert(plain(name)?, plain(value)?);
                }
            }
        }
        Some(mark)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let safe = |text| utf8_percent_encode(text, ESCAPED);
        let mut body = String::with_capacity(128);
        write!(body, "{PREFIX}{VERSION} {} {} id={}", safe(&self.project), safe(&self.resource), safe(&self.object))?;
        if self.generation != 0 {
            write!(body, " gen={}", self.generation)?;
        }
        if self.creating {
            body.push_str(" creating");
        }
        for (name, value) in &self.notes {
            write!(body, " {}={}", safe(name), safe(value))?;
        }
        for (index, (key, applied)) in self.keys.iter().enumerate() {
            write!(body, "{}{}:", if index == 0 { " keys=" } else { "," }, safe(key))?;
            match applied {
                Some(fingerprint) => write!(body, "{fingerprint}")?,
                None => body.push('?'),
            }
        }
        write!(f, "{body} sum={}", Fingerprint::of(&body))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Mark {
        let mut mark = Mark::new("lab", "ProxmoxVM/db".into(), "204");
        mark.generation = 2;
        mark.creating = true;
        mark.notes.insert("instance".into(), "a b-->".into());
        mark.keys.extend([("memory".into(), Some(Fingerprint::of("4 GiB"))), ("power".into(), None)]);
        mark.keys.insert("password".into(), Some(Fingerprint::of("a").keyed(KeyId::of("b"))));
        mark
    }

    #[test]
    fn a_mark_reads_back_whole_and_cannot_end_a_comment() {
        let text = sample().to_string();
        assert_eq!(Stamp::read([text.as_str()], "204"), Stamp::Marked(sample()));
        assert!(!text.contains('>'));
    }

    #[test]
    fn a_copy_on_another_object_is_no_mark() {
        assert_eq!(Stamp::read([sample().to_string().as_str()], "205"), Stamp::Unmarked);
    }

    #[test]
    fn losing_any_one_character_makes_it_unreadable() {
        let text = sample().to_string();
        for index in 0..text.len() {
            let damaged = format!("{}{}", &text[..index], &text[index + 1..]);
            assert!(matches!(Stamp::read([damaged.as_str()], "204"), Stamp::Unreadable(_)), "{damaged}");
        }
    }

    #[test]
    fn a_newer_format_says_so() {
        let stamp = Stamp::read(["trueup:v2 whatever comes"], "204");
        assert!(matches!(stamp, Stamp::Unreadable(why) if why.contains("newer version")));
    }

    #[test]
    fn fuzzed_damage_never_reads_as_another_mark() {
        crate::base::fuzz::text(5000, &[sample().to_string()], |text| {
            Mark::parse(text).inspect(|mark| assert_eq!(*mark, sample())).is_ok()
        });
    }

    /// With the right sum, so that the input gets past that check.
    #[test]
    fn a_fuzzed_mark_that_is_read_is_written_back_whole() {
        let text = sample().to_string();
        crate::base::fuzz::text(5000, &[text.rsplit_once(" sum=").unwrap().0], |body| {
            let Ok(mark) = Mark::parse(&format!("{body} sum={}", Fingerprint::of(body))) else { return false };
            let written = mark.to_string();
            assert!(written.chars().all(|c| c == ' ' || c.is_ascii_graphic() && !"<>&\"'\\".contains(c)));
            assert_eq!(Mark::parse(&written), Ok(mark));
            true
        });
    }
}
