//! Unpacks a compressed image, a piece at a time.
//!
//! The compressed file is kept on disk first. So nothing is unpacked before its checksum has been found right, and it can
//! be read twice where a server wants the length beforehand.

use crate::base::value::Compression;
use ring::digest::{Context, SHA256, SHA512};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

const PIECE_BYTES: usize = 1 << 20;
const MAX_UNPACKED_BYTES: u64 = 1 << 40;
/// `xz -9` needs 65 MiB. zstd has a limit of 128 MiB by itself, and the other two need far less.
const MAX_XZ_MEMORY: u64 = 256 << 20;

/// A compressed file that is being received. Failures are reasons that are fit to show.
pub struct Spool {
    file: tokio::fs::File,
    digest: Context,
    checksum: Option<Vec<u8>>,
}

pub struct Packed {
    file: Arc<File>,
    compression: Compression,
}

/// `/tmp` is often in memory.
fn folder() -> PathBuf {
    std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from)
}

fn cannot_keep(error: io::Error) -> String {
    format!(
        "it cannot be kept in {} until it is unpacked: {error}; set TMPDIR to a folder with room",
        folder().display()
    )
}

pub fn wrong_checksum(found: &[u8]) -> String {
    format!(
        "its checksum is {}, not the declared one; make sure that the file is genuine before you change the \
         declared checksum",
        hex::encode(found)
    )
}

/// `checksum` is a SHA-256 or a SHA-512.
pub fn digest_for(checksum: &[u8]) -> Context {
    Context::new(if checksum.len() == SHA512.output_len() { &SHA512 } else { &SHA256 })
}

impl Spool {
    /// The file has no name, so nothing is left of it however this process ends.
    pub fn new(checksum: Option<Vec<u8>>) -> Result<Self, String> {
        let file = tempfile::tempfile_in(folder()).map_err(cannot_keep)?;
        Ok(Self { file: file.into(), digest: digest_for(checksum.as_deref().unwrap_or_default()), checksum })
    }

    pub async fn write(&mut self, piece: &[u8]) -> Result<(), String> {
        self.digest.update(piece);
        self.file.write_all(piece).await.map_err(cannot_keep)
    }

    pub async fn finish(mut self, compression: Compression) -> Result<Packed, String> {
        self.file.flush().await.map_err(cannot_keep)?;
        let found = self.digest.finish();
        if self.checksum.is_some_and(|declared| declared != found.as_ref()) {
            return Err(wrong_checksum(found.as_ref()));
        }
        Ok(Packed { file: Arc::new(self.file.into_std().await), compression })
    }
}

/// Reads a file from its start, whoever else is reading it.
struct Cursor {
    file: Arc<File>,
    position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

/// Parallel compressors write several streams one after another, and each of these reads them all.
fn decoder(compression: Compression, file: Cursor) -> io::Result<Box<dyn Read>> {
    let file = BufReader::new(file);
    Ok(match compression {
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
        Compression::Xz => {
            let stream = liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY, liblzma::stream::CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(file, stream))
        }
    })
}

pub type Pieces = mpsc::Receiver<Result<Vec<u8>, String>>;

impl Packed {
    /// Unpacking runs on a thread of its own, at most two pieces ahead, and ends when nobody takes them any more.
    pub fn pieces(&self) -> Pieces {
        let (sender, receiver) = mpsc::channel(2);
        let (compression, file) = (self.compression, Cursor { file: self.file.clone(), position: 0 });
        tokio::task::spawn_blocking(move || {
            let unpack = || -> io::Result<()> {
                let (mut decoder, mut total) = (decoder(compression, file)?, 0);
                loop {
                    let mut piece = Vec::with_capacity(PIECE_BYTES);
                    total += decoder.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)? as u64;
                    if total > MAX_UNPACKED_BYTES {
                        return Err(io::Error::other("it holds more than 1 TiB"));
                    } else if piece.is_empty() || sender.blocking_send(Ok(piece)).is_err() {
                        return Ok(());
                    }
                }
            };
            if let Err(error) = unpack() {
                let _ = sender.blocking_send(Err(format!("it cannot be unpacked as {compression}: {error}")));
            }
        });
        receiver
    }

    /// The length and the SHA-256 of what it holds.
    pub async fn measure(&self) -> Result<(u64, String), String> {
        let (mut pieces, mut length, mut digest) = (self.pieces(), 0, Context::new(&SHA256));
        while let Some(piece) = pieces.recv().await.transpose()? {
            length += piece.len() as u64;
            digest.update(&piece);
        }
        Ok((length, hex::encode(digest.finish())))
    }
}
