//! Streams an image from a URL or a file to the host, a piece at a time, and checks it on the way.

use super::Format;
use crate::net::Error;
use crate::net::http::Download;
use crate::provider::progress;
use crate::providers::libvirt::config::Settings;
use crate::providers::libvirt::rpc::Upload;
use indicatif::HumanBytes;
use ring::digest::{Context, SHA256, SHA512};
use std::fmt;
use std::time::{Duration, Instant};
use tokio::io::AsyncReadExt;
use url::Url;

const PIECE_BYTES: usize = 1 << 20;
const PROGRESS_EVERY: Duration = Duration::from_secs(3);
const QCOW2_MAGIC: &[u8] = b"QFI\xfb";
const QCOW2_HEADER_BYTES: usize = 80;
const ARCHIVES: [(&str, &[u8]); 4] =
    [("xz", b"\xfd7zXZ"), ("gzip", b"\x1f\x8b\x08"), ("zstd", b"\x28\xb5\x2f\xfd"), ("bzip2", b"BZh")];

#[derive(Clone)]
pub enum Origin {
    Url(Url),
    File(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // The query of a signed link is a credential.
            Self::Url(url) => f.write_str(&url[..url::Position::AfterPath]),
            Self::File(path) => f.write_str(path),
        }
    }
}

/// It prints as its checksum, which is all that identifies the content.
#[derive(Clone)]
pub struct Source {
    pub origin: Origin,
    pub checksum: Vec<u8>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha{}:{}", self.checksum.len() * 8, hex::encode(&self.checksum))
    }
}

enum Reader {
    Download(Box<Download>),
    File(tokio::fs::File),
}

/// An image whose start has been read and found in order.
pub struct Image<'a> {
    source: &'a Source,
    reader: Reader,
    pub length: Option<u64>,
    piece: Vec<u8>,
}

impl Source {
    pub fn apparent_format(&self) -> Format {
        match self.origin.to_string().rsplit('.').next() {
            Some("iso") => Format::Iso,
            Some("raw") => Format::Raw,
            _ => Format::Qcow2,
        }
    }

    fn unusable(&self, why: impl fmt::Display) -> Error {
        Error::Rejected(format!("{}: {why}", self.origin))
    }

    pub async fn open(&self, format: Format, settings: &Settings) -> Result<Image<'_>, Error> {
        let (length, reader) = match &self.origin {
            Origin::Url(url) => {
                let download = Download::start(url, settings.timeout).await.map_err(|why| self.unusable(why))?;
                (download.length(), Reader::Download(Box::new(download)))
            }
            Origin::File(path) => {
                let path = settings.permit_file(path).map_err(|problem| Error::Rejected(problem.to_string()))?;
                // Before opening, which for a pipe would never return.
                let metadata = tokio::fs::metadata(&path).await.ok().filter(|metadata| metadata.is_file());
                let length = metadata.ok_or_else(|| self.unusable("it is not a file"))?.len();
                (Some(length), Reader::File(tokio::fs::File::open(path).await.map_err(|error| self.unusable(error))?))
            }
        };
        let mut image = Image { source: self, reader, length, piece: Vec::with_capacity(PIECE_BYTES) };
        while image.piece.len() < QCOW2_HEADER_BYTES && image.read_more().await? {}
        check_header(&image.piece, format).map_err(|why| self.unusable(why))?;
        Ok(image)
    }
}

impl Image<'_> {
    /// Adds to the current piece. False at the end.
    async fn read_more(&mut self) -> Result<bool, Error> {
        let more = match &mut self.reader {
            Reader::Download(download) => download.read(&mut self.piece).await,
            Reader::File(file) => {
                file.read_buf(&mut self.piece).await.map(|read| read > 0).map_err(|error| error.to_string())
            }
        };
        more.map_err(|why| self.source.unusable(why))
    }

    pub async fn send(mut self, mut upload: Upload<'_>) -> Result<(), Error> {
        let mut digest = Context::new(if self.source.checksum.len() == 32 { &SHA256 } else { &SHA512 });
        let (mut sent, mut reported) = (0, Instant::now());
        loop {
            digest.update(&self.piece);
            upload.write(&self.piece).await?;
            sent += self.piece.len() as u64;
            self.piece.clear();
            if reported.elapsed() >= PROGRESS_EVERY {
                let total = self.length.map(|length| format!(" of {}", HumanBytes(length))).unwrap_or_default();
                progress::report(format!("{}{total}", HumanBytes(sent)));
                reported = Instant::now();
            }
            if !self.read_more().await? {
                break;
            }
        }
        let found = digest.finish();
        if found.as_ref() != self.source.checksum {
            let why = format!(
                "its checksum is {}, not the declared one; check the source before changing that",
                hex::encode(found)
            );
            return Err(self.source.unusable(why));
        }
        Ok(upload.finish().await?)
    }
}

fn check_header(start: &[u8], format: Format) -> Result<(), String> {
    if let Some((archive, _)) = ARCHIVES.iter().find(|(_, magic)| start.starts_with(magic)) {
        return Err(format!("it is compressed with {archive}; use an unpacked image"));
    }
    match (format, start.get(..QCOW2_HEADER_BYTES).filter(|header| header.starts_with(QCOW2_MAGIC))) {
        (Format::Qcow2, None) => {
            Err("it is not a qcow2 image; if it is a plain disk or a CD, set `format` to `raw` or `iso`".into())
        }
        (Format::Qcow2, Some(header)) => {
            // libvirt would hand the guest whichever file of the host such an image names.
            let has_backing_file = header[8..16] != [0; 8];
            let has_data_file = header[7] >= 3 && header[79] & 0b100 != 0;
            if has_backing_file || has_data_file {
                return Err("the image refers to another file; flatten it with `qemu-img convert`".into());
            }
            Ok(())
        }
        (_, Some(_)) => Err("it is a qcow2 image; set `format: qcow2`".into()),
        (_, None) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_header_passes_as_one_format_and_never_with_a_backing_file() {
        let header = [QCOW2_MAGIC, &[0, 0, 0, 3], &[0; 96]].concat();
        crate::base::fuzz::bytes(3000, &[header], |start| {
            let [qcow2, raw] = [Format::Qcow2, Format::Raw].map(|format| check_header(start, format).is_ok());
            assert!(!qcow2 || !raw && start[8..16] == [0; 8]);
            qcow2
        });
    }
}
