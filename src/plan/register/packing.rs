//! The text in which a register is stored: one word of ASCII, which every server keeps as it is.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Within a tenth of the best for this kind of text, and several times as fast.
const COMPRESSION_LEVEL: u8 = 6;
/// Many times what the largest register unpacks to, so that a hostile one cannot fill the memory.
const MAX_UNPACKED_BYTES: usize = 64 << 20;

/// A stored format. Its text is `NAME:vVERSION:` and then JSON, compressed with zlib, in URL-safe base64.
pub struct Packing {
    pub name: &'static str,
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnpackError {
    #[error("has format {0}, from a newer version of trueup")]
    Newer(u32),
    /// zlib's checksum covers the whole, so a text that was cut short or edited ends up here.
    #[error("is damaged")]
    Damaged,
}

impl Packing {
    pub fn pack(&self, contents: &impl Serialize) -> String {
        // Only a map with keys that are not text could fail, and no stored format has one.
        let json = serde_json::to_vec(contents).unwrap_or_default();
        let compressed = compress_to_vec_zlib(&json, COMPRESSION_LEVEL);
        format!("{}:v{}:{}", self.name, self.version, URL_SAFE_NO_PAD.encode(compressed))
    }

    pub fn unpack<T: DeserializeOwned>(&self, text: &str) -> Result<T, UnpackError> {
        let versioned = text.trim().strip_prefix(self.name).and_then(|rest| rest.strip_prefix(":v"));
        let (version, encoded) = versioned.and_then(|rest| rest.split_once(':')).ok_or(UnpackError::Damaged)?;
        let version: u32 = version.parse().map_err(|_| UnpackError::Damaged)?;
        if version > self.version {
            return Err(UnpackError::Newer(version));
        }
        let compressed = URL_SAFE_NO_PAD.decode(encoded).map_err(|_| UnpackError::Damaged)?;
        let json =
            decompress_to_vec_zlib_with_limit(&compressed, MAX_UNPACKED_BYTES).map_err(|_| UnpackError::Damaged)?;
        serde_json::from_slice(&json).map_err(|_| UnpackError::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Packing = Packing { name: "sample", version: 1 };

    #[test]
    fn any_text_reads_back_from_one_plain_word() {
        let text = FORMAT.pack(&["a, b=c\n☕ <&>"]);
        assert!(text.chars().all(|c| c.is_ascii_alphanumeric() || ":-_".contains(c)), "{text}");
        assert_eq!(FORMAT.unpack(&text), Ok(["a, b=c\n☕ <&>".to_owned()]));
    }

    #[test]
    fn a_newer_format_is_not_taken_for_damage() {
        assert_eq!(FORMAT.unpack::<u32>("sample:v2:whatever"), Err(UnpackError::Newer(2)));
    }

    #[test]
    fn fuzzed_damage_never_reads_as_other_contents() {
        let contents = vec!["ProxmoxVM/db".to_owned(), "ProxmoxVM/cache".to_owned()];
        crate::fuzz::text(5000, &[FORMAT.pack(&contents)], |text| {
            FORMAT.unpack::<Vec<String>>(text).inspect(|read| assert_eq!(*read, contents)).is_ok()
        });
    }
}
