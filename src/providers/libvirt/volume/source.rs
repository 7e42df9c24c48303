//! Streams an image from a URL or a file to the host, a piece at a time, and checks it on the way.

use super::Format;
use crate::base::value::Compression;
use crate::net::Error;
use crate::net::http::Download;
use crate::net::unpack::{Pieces, Spool, digest_for, wrong_checksum};
use crate::provider::progress::Meter;
use crate::providers::libvirt::config::Settings;
use crate::providers::libvirt::rpc::Upload;
use std::fmt;
use tokio::io::AsyncReadExt;
use url::Url;

const PIECE_BYTES: usize = 1 << 20;
const QCOW2_MAGIC: &[u8] = b"QFI\xfb";
const QCOW2_HEADER_BYTES: usize = 80;
const ARCHIVES: [(&str, &[u8]); 4] =
    [("xz", b"\xfd7zXZ"), ("gz", b"\x1f\x8b\x08"), ("zst", b"\x28\xb5\x2f\xfd"), ("bz2", b"BZh")];
/// Disk formats that a guest would find no partition table in.
const OTHER_FORMATS: [(&str, &[u8]); 4] =
    [("VHD", b"conectix"), ("VHDX", b"vhdxfile"), ("VMDK", b"KDMV"), ("VDI", b"<<< ")];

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
    /// Of the file as it is published, before it is unpacked.
    pub checksum: Vec<u8>,
    pub compression: Option<Compression>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha{}:{}", self.checksum.len() * 8, hex::encode(&self.checksum))
    }
}

enum Reader {
    Download(Box<Download>),
    File(tokio::fs::File),
    Unpacked(Pieces),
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
        match Compression::split_off(&self.origin.to_string()).0.rsplit('.').next() {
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
        if let Some(compression) = self.compression {
            image.unpack(compression).await?;
        }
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
            Reader::Unpacked(pieces) => {
                pieces.recv().await.transpose().map(|piece| piece.map(|piece| self.piece.extend(piece)).is_some())
            }
        };
        more.map_err(|why| self.source.unusable(why))
    }

    /// Takes in the whole of it and checks that. What is read from then on is what it holds.
    async fn unpack(&mut self, compression: Compression) -> Result<(), Error> {
        let source = self.source;
        let mut spool = Spool::new(Some(source.checksum.clone())).map_err(|why| source.unusable(why))?;
        let mut meter = Meter::new("fetched", self.length);
        while self.read_more().await? {
            spool.write(&self.piece).await.map_err(|why| source.unusable(why))?;
            meter.add(self.piece.len());
            self.piece.clear();
        }
        let packed = spool.finish(compression).await.map_err(|why| source.unusable(why))?;
        self.reader = Reader::Unpacked(packed.pieces());
        self.length = None;
        Ok(())
    }

    pub async fn send(mut self, mut upload: Upload<'_>) -> Result<(), Error> {
        // That of a compressed image has been checked already.
        let mut digest = self.source.compression.is_none().then(|| digest_for(&self.source.checksum));
        let mut meter = Meter::new("sent", self.length);
        loop {
            if let Some(digest) = &mut digest {
                digest.update(&self.piece);
            }
            upload.write(&self.piece).await?;
            meter.add(self.piece.len());
            self.piece.clear();
            if !self.read_more().await? {
                break;
            }
        }
        if let Some(found) = digest.map(|digest| digest.finish())
            && found.as_ref() != self.source.checksum
        {
            return Err(self.source.unusable(wrong_checksum(found.as_ref())));
        }
        Ok(upload.finish().await?)
    }
}

fn check_header(start: &[u8], format: Format) -> Result<(), String> {
    if let Some((archive, _)) = ARCHIVES.iter().find(|(_, magic)| start.starts_with(magic)) {
        return Err(format!(
            "the file is compressed, but its name does not say so; set `source.compression: {archive}`"
        ));
    }
    if let Some((other, _)) = OTHER_FORMATS.iter().find(|(_, magic)| start.starts_with(magic)) {
        return Err(format!("it is a {other} image; name a qcow2 or raw one, or make that with `qemu-img convert`"));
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
