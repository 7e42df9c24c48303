//! Names and paths in manifests. None of them can hold what would end a part of a property string.

use crate::base::document::{Problem, Scalar, checked_text, scalar};
use crate::base::value::{Size, is_word};
use std::fmt;

pub fn is_identifier(text: &str) -> bool {
    is_word(text) && !text.starts_with('.')
}

/// A file that was copied onto a storage by hand may have any name, but a drive cannot hold one with these characters.
fn is_file_name(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(['.', '-'])
        && !text.contains(|c: char| c.is_control() || "/\\,=;".contains(c))
}

checked_text! {
    FileName, "file-name", "a file's name that Proxmox takes", "use no slash, comma, `=` or `;`, and start with neither a dot nor a hyphen",
    |text| is_file_name(text).then(|| text.to_owned());

    /// In lower case. `ApiEndpoints` knows how the cluster spells it.
    HostName, "host-name", "a name that Proxmox takes", "use letters, digits, `-`, `_` and dots",
    |text| is_identifier(text).then(|| text.to_ascii_lowercase());

    /// The name of a storage, bridge or the like.
    Identifier, "identifier", "a name that Proxmox takes", "use letters, digits, `-`, `_` and dots",
    |text| is_identifier(text).then(|| text.to_owned());

    PoolName, "pool", "a pool's name", "use letters, digits, `-`, `_` and dots, with `/` between nested pools",
    |text| text.split('/').all(is_identifier).then(|| text.to_owned());

    /// A file on a storage. It cannot name a guest's disk or a path on the host.
    FileId, "file-id", "a file on a storage", "write it as in `local:iso/debian.iso`",
    |text| {
        let (storage, (content, name)) = text.split_once(':').and_then(|(storage, path)| Some((storage, path.split_once('/')?)))?;
        let is_file = ["iso", "vztmpl", "import", "snippets"].contains(&content) && is_file_name(name);
        (is_file && is_identifier(storage)).then(|| text.to_owned())
    };

    MountPath, "mount-path", "an absolute path that Proxmox takes", "start it with `/`, and use no `..`, commas or `=`",
    |text| {
        let parts: Vec<&str> = text.strip_prefix('/')?.split('/').filter(|part| !part.is_empty()).collect();
        let is_plain = |part: &&str| ![".", ".."].contains(part) && !part.contains(|c: char| c.is_control() || ",=".contains(c));
        (!parts.is_empty() && parts.iter().all(is_plain)).then(|| format!("/{}", parts.join("/")))
    };
}

impl FileId {
    /// The storage, the kind of content and the file's name.
    pub fn parts(&self) -> (&str, &str, &str) {
        let (storage, path) = self.0.split_once(':').unwrap_or_default();
        let (content, name) = path.split_once('/').unwrap_or_default();
        (storage, content, name)
    }
}

/// Tags are compared and shown in lower case, and sent to Proxmox as they are written.
#[derive(Clone, Debug)]
pub struct Tag(String);

impl Tag {
    pub fn as_written(&self) -> &str {
        &self.0
    }
}

impl Scalar for Tag {
    const FORMAT: &'static str = "tag";

    fn parse(text: &str) -> Result<Self, Problem> {
        let tag = text.trim();
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if tag.starts_with(is_word) && tag.chars().all(|c| is_word(c) || "+.-".contains(c)) {
            return Ok(Self(tag.to_owned()));
        }
        let problem = Problem::new(format!("`{text}` is not one tag"));
        Err(problem.hint("list each on its own, in letters, digits, `_`, `+`, `.` and `-`"))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_ascii_lowercase())
    }
}

scalar!(Tag);

/// That of a container's volume. 0 is a folder with no limit, on a storage that has those.
#[derive(Clone, Copy)]
pub struct VolumeSize(pub Size);

impl Scalar for VolumeSize {
    const FORMAT: &'static str = "volume-size";
    const NUMERIC: bool = true;

    fn parse(text: &str) -> Result<Self, Problem> {
        if is_zero(text) { Ok(Self(Size(0))) } else { Size::parse(text).map(Self) }
    }
}

impl fmt::Display for VolumeSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(VolumeSize);

/// With any unit or none.
pub fn is_zero(amount: &str) -> bool {
    amount.trim().trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == ' ') == "0"
}
