//! Where a file is fetched from, and what it must add up to.

use crate::base::document::{Problem, Scalar, choices, scalar};
use std::fmt;
use url::Url;

#[derive(Debug, PartialEq)]
pub struct DownloadUrl(pub Url);

impl Scalar for DownloadUrl {
    const FORMAT: &'static str = "download-url";

    fn parse(text: &str) -> Result<Self, Problem> {
        match Url::parse(text.trim()) {
            Ok(url) if url.password().is_some() || !url.username().is_empty() => {
                Err(Problem::new("this URL holds credentials, which plans and logs would show").hint("use one without"))
            }
            Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(Self(url)),
            _ => {
                Err(Problem::new("this is not an HTTP or HTTPS URL").hint("write it as in `https://example.com/a.iso`"))
            }
        }
    }
}

impl fmt::Display for DownloadUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, PartialEq)]
pub struct Checksum<const BYTES: usize>(pub [u8; BYTES]);

impl<const BYTES: usize> Scalar for Checksum<BYTES> {
    const FORMAT: &'static str = if BYTES == 32 { "sha256" } else { "sha512" };

    fn parse(text: &str) -> Result<Self, Problem> {
        let mut bytes = [0; BYTES];
        hex::decode_to_slice(text.trim(), &mut bytes).map(|()| Self(bytes)).map_err(|_| {
            Problem::new(format!("this is not a {} checksum", Self::FORMAT)).hint(format!(
                "write the {} hex digits that `{}sum` prints",
                BYTES * 2,
                Self::FORMAT
            ))
        })
    }
}

impl<const BYTES: usize> fmt::Display for Checksum<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

scalar!(DownloadUrl, Checksum<32>, Checksum<64>);

choices! {
    Compression { Gzip = "gz", Bzip2 = "bz2", Xz = "xz", Zstd = "zst" }
}

impl Compression {
    /// A file's name or path without the ending that says how it is compressed, and what that says.
    pub fn split_off(name: &str) -> (&str, Option<Self>) {
        let Some((stem, ending)) = name.rsplit_once('.') else { return (name, None) };
        let all = [Self::Gzip, Self::Bzip2, Self::Xz, Self::Zstd];
        match all.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(ending)) {
            Some(compression) => (stem, Some(compression)),
            None => (name, None),
        }
    }
}
