//! One connection to the daemon: framing, login, and one call or upload at a time.

use super::transport::Transport;
use super::xdr::{Decode, Encode};
use super::{RpcError, Uri};
use crate::net::traffic::{self, Answer};
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

const PROGRAM: u32 = 0x2000_8086;
const VERSION: u32 = 1;
/// The length word and the six words of the header.
const HEADER_BYTES: usize = 28;
/// The daemon's own limit.
const MAX_FRAME_BYTES: usize = 32 << 20;
/// The largest piece of a stream that every version of the daemon takes.
const STREAM_CHUNK_BYTES: usize = 262_120;

const NO_FRAME: RpcError =
    RpcError::Malformed("a message has an impossible length; check that no login script prints anything");

mod frame_type {
    pub const CALL: u32 = 0;
    pub const REPLY: u32 = 1;
    pub const EVENT: u32 = 2;
    pub const STREAM: u32 = 3;
}

mod status {
    pub const OK: u32 = 0;
    pub const ERROR: u32 = 1;
    pub const CONTINUE: u32 = 2;
}

const CONNECT_OPEN: u32 = 1;
const AUTH_LIST: u32 = 66;
const AUTH_POLKIT: u32 = 70;
const AUTH_TYPE_NONE: u32 = 0;
const AUTH_TYPE_POLKIT: u32 = 2;

pub struct Connection {
    transport: Transport,
    /// Where it leads, so that it can be opened again.
    uri: Option<Uri>,
    timeout: Duration,
    serial: u32,
    procedure: u32,
    /// False from the first byte of an exchange to its last, so one that fails or is cancelled leaves it false.
    in_step: bool,
}

impl Connection {
    pub async fn open(uri: &Uri, limit: Duration) -> Result<Self, RpcError> {
        let opening = async {
            let mut connection = Self::over(Transport::open(uri).await?, limit);
            connection.uri = Some(uri.clone());
            connection.log_in(uri).await.map(|()| connection)
        };
        let opened = timeout(limit, opening).await.unwrap_or_else(|_| Err(silence(limit)));
        opened.map_err(|reason| RpcError::Unreachable { uri: uri.to_string(), reason })
    }

    fn over(transport: Transport, timeout: Duration) -> Self {
        Self { transport, uri: None, timeout, serial: 0, procedure: 0, in_step: true }
    }

    /// Replaces a connection on which a call was cut off.
    pub async fn recover(&mut self) -> Result<(), RpcError> {
        if !self.in_step
            && let Some(uri) = self.uri.clone()
        {
            *self = Self::open(&uri, self.timeout).await?;
        }
        Ok(())
    }

    async fn log_in(&mut self, uri: &Uri) -> Result<(), String> {
        let reason = |error| if let RpcError::Lost(reason) = error { reason } else { error.to_string() };
        let offered: Vec<u32> = self.call(AUTH_LIST, ()).await.map_err(reason)?;
        if offered.contains(&AUTH_TYPE_POLKIT) {
            self.call::<bool>(AUTH_POLKIT, ()).await.map_err(|error| {
                format!(
                    "{}; add the user to the libvirt group, or allow org.libvirt.unix.manage in polkit",
                    reason(error)
                )
            })?;
        } else if !offered.is_empty() && !offered.contains(&AUTH_TYPE_NONE) {
            return Err("the daemon asks for SASL, which is not supported; set auth_unix_rw to polkit or none".into());
        }
        self.call(CONNECT_OPEN, (Some(uri.scope.local_uri()), 0u32)).await.map_err(reason)
    }

    /// Whether the next frame to arrive will answer the next call.
    pub fn is_reusable(&self) -> bool {
        self.in_step
    }

    pub(super) async fn call<R: Decode>(&mut self, procedure: u32, arguments: impl Encode) -> Result<R, RpcError> {
        if !self.in_step {
            return Err(RpcError::Lost("an earlier call on this connection was cut off".into()));
        }
        let mut body = Vec::new();
        arguments.encode(&mut body);
        self.serial = self.serial.wrapping_add(1);
        self.procedure = procedure;
        self.in_step = false;
        self.send(frame_type::CALL, status::OK, &body).await.inspect_err(|_| traffic::request(Answer::Missing))?;
        let reply = self.receive().await;
        traffic::request(match reply {
            Ok(_) => Answer::Accepted,
            Err(RpcError::Refused { .. }) => Answer::Refused,
            Err(_) => Answer::Missing,
        });
        self.in_step = matches!(reply, Ok(_) | Err(RpcError::Refused { .. }));
        R::decode(&mut reply?.as_slice())
    }

    /// A call that is cancelled leaves the longer timeout behind, on a connection that is not used again.
    pub(super) async fn call_patiently<R: Decode>(
        &mut self,
        procedure: u32,
        arguments: impl Encode,
        patience: Duration,
    ) -> Result<R, RpcError> {
        let usual = self.timeout;
        self.timeout = usual + patience;
        let reply = self.call(procedure, arguments).await;
        self.timeout = usual;
        reply
    }

    /// Makes a call that is followed by a stream of data to the daemon.
    pub(super) async fn call_with_upload(
        &mut self,
        procedure: u32,
        arguments: impl Encode,
    ) -> Result<Upload<'_>, RpcError> {
        self.call::<()>(procedure, arguments).await?;
        self.in_step = false;
        Ok(Upload(self))
    }

    async fn send(&mut self, frame_type: u32, status: u32, body: &[u8]) -> Result<(), RpcError> {
        let mut frame = Vec::with_capacity(HEADER_BYTES + body.len());
        ((HEADER_BYTES + body.len()) as u32).encode(&mut frame);
        (PROGRAM, VERSION, self.procedure, frame_type, self.serial, status).encode(&mut frame);
        frame.extend(body);
        crate::net::fence::check().map_err(|closed| RpcError::Lost(closed.to_string()))?;
        let stream = &mut self.transport.stream;
        let sent = timeout(self.timeout, async { stream.write_all(&frame).await.and(stream.flush().await) }).await;
        self.outcome(sent.ok()).await
    }

    /// The body of the answer to the current call. Events and keep-alives may come first, and are skipped.
    async fn receive(&mut self) -> Result<Vec<u8>, RpcError> {
        let (stream, current) = (&mut self.transport.stream, self.serial);
        let reading = async {
            loop {
                let first_byte = stream.read_u8().await?;
                let Some((header, body)) = read_frame(stream, first_byte).await? else { return Ok(Err(NO_FRAME)) };
                if let [PROGRAM, _, _, frame_type::REPLY | frame_type::STREAM, serial, status] = header
                    && serial == current
                {
                    return Ok(if status == status::ERROR { Err(RpcError::from_reply(&body)) } else { Ok(body) });
                }
            }
        };
        let read = timeout(self.timeout, reading).await;
        self.outcome(read.ok()).await?
    }

    /// The body of the next event. `None` if none begins to arrive in that time.
    pub(super) async fn event(&mut self, patience: Duration) -> Result<Option<Vec<u8>>, RpcError> {
        // Waiting for a single byte can be given up without losing the place in the stream.
        let Ok(first_byte) = timeout(patience, self.transport.stream.read_u8()).await else { return Ok(None) };
        let first_byte = self.outcome(Some(first_byte)).await?;
        let frame = timeout(self.timeout, read_frame(&mut self.transport.stream, first_byte)).await;
        let (header, body) = self.outcome(frame.ok()).await?.ok_or(NO_FRAME)?;
        Ok(matches!(header, [PROGRAM, _, _, frame_type::EVENT, ..]).then_some(body))
    }

    /// `None` stands for a timeout.
    async fn outcome<T>(&mut self, result: Option<io::Result<T>>) -> Result<T, RpcError> {
        match result {
            Some(Ok(value)) => Ok(value),
            Some(Err(error)) => Err(RpcError::Lost(self.transport.explain(&error).await)),
            None => Err(RpcError::Lost(silence(self.timeout))),
        }
    }
}

/// The header and the body. `None` if the length is impossible.
async fn read_frame(stream: &mut (impl AsyncRead + Unpin), first_byte: u8) -> io::Result<Option<([u32; 6], Vec<u8>)>> {
    let mut length = [first_byte, 0, 0, 0];
    stream.read_exact(&mut length[1..]).await?;
    let length = u32::from_be_bytes(length) as usize;
    if !(HEADER_BYTES..=MAX_FRAME_BYTES).contains(&length) {
        return Ok(None);
    }
    let mut header = [0; 6];
    for word in &mut header {
        *word = stream.read_u32().await?;
    }
    let mut body = vec![0; length - HEADER_BYTES];
    stream.read_exact(&mut body).await?;
    Ok(Some((header, body)))
}

fn silence(limit: Duration) -> String {
    format!("timed out after {}", humantime::format_duration(limit))
}

/// Data on its way to the daemon. Dropping it unfinished abandons the connection, which aborts the stream.
pub struct Upload<'a>(&'a mut Connection);

impl Upload<'_> {
    pub async fn write(&mut self, data: &[u8]) -> Result<(), RpcError> {
        for chunk in data.chunks(STREAM_CHUNK_BYTES) {
            self.0.send(frame_type::STREAM, status::CONTINUE, chunk).await?;
        }
        Ok(())
    }

    /// Only this says that the data was written: a failure on the way, such as a full disk, is reported here.
    pub async fn finish(self) -> Result<(), RpcError> {
        self.0.send(frame_type::STREAM, status::OK, &[]).await?;
        self.0.receive().await?;
        self.0.in_step = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Code;
    use super::*;
    use tokio::io::DuplexStream;

    fn frame(frame_type: u32, serial: u32, status: u32, body: impl Encode) -> Vec<u8> {
        let mut rest = Vec::new();
        ((PROGRAM, VERSION, 7u32, frame_type, serial, status), body).encode(&mut rest);
        [&(rest.len() as u32 + 4).to_be_bytes(), &rest[..]].concat()
    }

    async fn daemon_that_says(bytes: &[u8]) -> (Connection, DuplexStream) {
        let (ours, mut theirs) = tokio::io::duplex(4096);
        theirs.write_all(bytes).await.unwrap();
        (Connection::over(Transport::direct(ours), Duration::from_millis(50)), theirs)
    }

    #[tokio::test]
    async fn an_event_ahead_of_the_reply_is_skipped() {
        let frames =
            [frame(frame_type::EVENT, 1, status::OK, "event"), frame(frame_type::REPLY, 1, status::OK, "reply")];
        let (mut connection, _daemon) = daemon_that_says(&frames.concat()).await;
        assert_eq!(connection.call::<String>(7, ()).await.unwrap(), "reply");
    }

    #[tokio::test]
    async fn a_refusal_is_typed_and_leaves_the_connection_usable() {
        let refusal = frame(frame_type::REPLY, 1, status::ERROR, (42, 10, Some("no such domain")));
        let (mut connection, _daemon) = daemon_that_says(&refusal).await;
        let error = connection.call::<()>(7, ()).await.unwrap_err();
        assert_eq!((error.code(), error.to_string().as_str()), (Some(Code::NotFound), "no such domain"));
        assert!(connection.is_reusable());
    }

    #[tokio::test]
    async fn silence_ends_in_a_timeout_and_retires_the_connection() {
        let (mut connection, _daemon) = daemon_that_says(&[]).await;
        let error = connection.call::<()>(7, ()).await.unwrap_err();
        assert_eq!(error.to_string(), "no answer from libvirt: timed out after 50ms");
        assert!(!connection.is_reusable());
    }

    #[tokio::test]
    async fn text_in_place_of_a_frame_is_not_taken_for_a_length() {
        let (mut connection, _daemon) = daemon_that_says(b"Welcome to kvm1\n").await;
        assert!(matches!(connection.call::<()>(7, ()).await, Err(RpcError::Malformed(_))));
    }

    #[tokio::test]
    async fn a_failure_in_the_middle_of_an_upload_fails_its_finish() {
        let full = frame(frame_type::STREAM, 1, status::ERROR, (38, 18, Some("No space left on device")));
        let (mut connection, _daemon) =
            daemon_that_says(&[frame(frame_type::REPLY, 1, status::OK, ()), full].concat()).await;
        let mut upload = connection.call_with_upload(7, ()).await.unwrap();
        upload.write(b"data").await.unwrap();
        assert_eq!(upload.finish().await.unwrap_err().to_string(), "No space left on device");
        assert!(!connection.is_reusable());
    }
}
