//! Gets a file's content onto a storage: the host downloads it, or trueup uploads it.

use super::super::api::{Loose, params};
use super::super::client::Proxmox;
use super::super::names::FileId;
use super::Download;
use crate::base::value::Compression;
use crate::net::unpack::{Packed, Spool};
use crate::net::{Error, http};
use crate::provider::progress::Meter;
use futures_util::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method};
use sha2::{Digest, Sha256};
use std::time::Duration;

const MAX_STALL: Duration = Duration::from_secs(60);

const NOT_RAW: [(&str, &[u8]); 4] =
    [("qcow2", b"QFI\xfb"), ("vmdk", b"KDMV"), ("VHD", b"conectix"), ("VHDX", b"vhdxfile")];

/// What is known of an upload before it is sent.
struct Upload<'a> {
    host: &'a str,
    file: &'a FileId,
    length: u64,
    sha256: String,
    /// Whether it may take as long as a copy does, rather than as a request and a task.
    is_large: bool,
}

impl Download {
    async fn fetch(&self, compression: Compression) -> Result<Packed, String> {
        let mut download = http::Download::start(&self.url, MAX_STALL).await?;
        let mut spool = Spool::new(self.checksum.as_ref().and_then(|(_, sum)| hex::decode(sum).ok()))?;
        let (mut meter, mut piece) = (Meter::new("fetched", download.length()), Vec::new());
        while download.read(&mut piece).await? {
            spool.write(&piece).await?;
            meter.add(piece.len());
            piece.clear();
        }
        spool.finish(compression).await
    }
}

impl Proxmox {
    pub(super) async fn download(&self, host: &str, file: &FileId, download: &Download) -> Result<(), Error> {
        match download.compression {
            Some(compression) if !download.is_fetched_by_host => {
                self.unpack_onto(host, file, download, compression).await
            }
            _ => self.have_downloaded(host, file, download).await,
        }
    }

    async fn have_downloaded(&self, host: &str, file: &FileId, download: &Download) -> Result<(), Error> {
        let ((storage, content, name), limit) = (file.parts(), ("copy", self.timeouts.copy));
        // One that an earlier run began shows no file until it ends.
        if let Some(upid) = self.api.active_task(host, "download", name).await? {
            self.api.finish(&upid, limit).await?;
            if self.inspect(host, file).await?.is_some() {
                return Ok(());
            }
        }
        let mut request = params([("content", content), ("filename", name), ("url", download.url.as_str())]);
        if let Some((algorithm, sum)) = &download.checksum {
            request.extend(params([("checksum-algorithm", algorithm), ("checksum", sum)]));
        }
        if let Some(compression) = download.compression {
            request.insert("compression".into(), compression.to_string());
        }
        self.api.run(Method::POST, &["nodes", host, "storage", storage, "download-url"], &request, limit).await
    }

    async fn unpack_onto(
        &self,
        host: &str,
        file: &FileId,
        download: &Download,
        compression: Compression,
    ) -> Result<(), Error> {
        // The query of a signed link is a credential.
        let unusable = |why: String| Error::Rejected(format!("{}: {why}", &download.url[..url::Position::AfterPath]));
        let limit = self.timeouts.copy;
        let prepare = async {
            let packed = download.fetch(compression).await?;
            // Proxmox checks every other format itself, and takes anything for a raw disk.
            let start = packed.pieces().recv().await.transpose()?.unwrap_or_default();
            if file.0.ends_with(".raw")
                && let Some((format, _)) = NOT_RAW.iter().find(|(_, magic)| start.starts_with(magic))
            {
                return Err(format!("it is a {format} image, not a raw disk; correct its `format`"));
            }
            Ok((packed.measure().await?, packed))
        };
        let prepared = tokio::time::timeout(limit.0, prepare).await;
        let too_slow = |_| format!("it was not fetched and unpacked within {limit}; raise `timeouts.copy`");
        let ((length, sha256), packed) = prepared.map_err(too_slow).flatten().map_err(unusable)?;
        let content = || stream::unfold(packed.pieces(), async |mut pieces| Some((pieces.recv().await?, pieces)));
        self.send_upload(Upload { host, file, length, sha256, is_large: true }, content).await
    }

    /// Replaces any file of that name.
    pub(in super::super) async fn upload(&self, host: &str, file: &FileId, bytes: &[u8]) -> Result<(), Error> {
        let (length, sha256) = (bytes.len() as u64, hex::encode(Sha256::digest(bytes)));
        let upload = Upload { host, file, length, sha256, is_large: false };
        self.send_upload(upload, || stream::iter([Ok(bytes.to_vec())])).await
    }

    /// Proxmox reads the parts of the form in this order only, and takes no body of unknown length.
    async fn send_upload<S>(&self, upload: Upload<'_>, content: impl Fn() -> S) -> Result<(), Error>
    where
        S: Stream<Item = Result<Vec<u8>, String>> + Send + Sync + 'static,
    {
        let (storage, kind, name) = upload.file.parts();
        // No file holds its own hash.
        let boundary = &upload.sha256[..60];
        let part = |field: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{field}\"");
        let mut head = String::new();
        for (field, value) in [("content", kind), ("checksum-algorithm", "sha256"), ("checksum", &upload.sha256)] {
            head += &format!("{}\r\n\r\n{value}\r\n", part(field));
        }
        head += &format!("{}; filename=\"{name}\"\r\nContent-Type: application/octet-stream\r\n\r\n", part("filename"));
        let tail = format!("\r\n--{boundary}--\r\n");
        let fill = |request: reqwest::RequestBuilder| {
            let only = |text: &str| stream::iter([Ok(text.as_bytes().to_vec())]);
            let pieces = only(&head).chain(content()).chain(only(&tail));
            let frames = pieces.map(|piece| piece.map(|bytes| Frame::data(Bytes::from(bytes))));
            request
                .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
                .header(CONTENT_LENGTH, upload.length + (head.len() + tail.len()) as u64)
                .body(Body::wrap(StreamBody::new(frames)))
        };
        let path = ["nodes", upload.host, "storage", storage, "upload"];
        let limit = if upload.is_large { ("copy", self.timeouts.copy) } else { ("task", self.timeouts.task) };
        let sent = self.api.send(Method::POST, &path, |request| {
            if upload.is_large { fill(request).timeout(self.timeouts.copy.0) } else { fill(request) }
        });
        let Loose(upid) = sent.await?;
        self.api.finish(&upid, limit).await
    }
}
