//! The tap in front of libvirtd. A frame is its length, five words of header, a status and a body.

use super::{Call, Nature, Server, Tap};
use crate::support::libvirt::READS;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

const PROCEDURE: usize = 3;
const TYPE: usize = 4;
const STATUS: usize = 6;
const BODY: usize = 28;
const REPLY: u32 = 1;
const STREAM: u32 = 3;
const ERROR: u32 = 1;
const MORE_DATA: u32 = 2;

pub const DEFINE_SECRET: &str = "procedure 142";
pub const END_OF_UPLOAD: &str = "end of an upload";

/// Defining is left out, since it also changes what exists. A second definition shows as a new UUID or a twin.
const COUNTED: [(u32, &str); 9] = [
    (9, "start domain"),
    (12, "power off domain"),
    (231, "undefine domain"),
    (39, "start network"),
    (42, "stop network"),
    (49, "undefine network"),
    (82, "undefine pool"),
    (93, "create volume"),
    (94, "delete volume"),
];

pub struct Front {
    pub socket: PathBuf,
    _alive: Arc<()>,
}

impl Front {
    pub fn start(tap: &Arc<Tap>, socket: PathBuf, behind: &Path) -> Self {
        let (listener, alive) = (UnixListener::bind(&socket).unwrap(), Arc::new(()));
        let (tap, behind, front) = (tap.clone(), behind.to_owned(), Arc::downgrade(&alive));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| Weak::strong_count(&front) > 0) {
                let (daemon, tap) = (UnixStream::connect(&behind).unwrap(), tap.clone());
                std::thread::spawn(move || {
                    while exchange(&client, &daemon, &tap).is_some() {}
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        Self { socket, _alive: alive }
    }
}

impl Drop for Front {
    /// Wakes the listener, so that it ends.
    fn drop(&mut self) {
        self._alive = Arc::new(());
        let _ = UnixStream::connect(&self.socket);
    }
}

fn word(frame: &[u8], index: usize) -> u32 {
    u32::from_be_bytes(frame[index * 4..][..4].try_into().unwrap())
}

fn read_frame(mut stream: &UnixStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; 4];
    stream.read_exact(&mut frame).ok()?;
    frame.resize(word(&frame, 0) as usize, 0);
    stream.read_exact(&mut frame[4..]).ok().map(|()| frame)
}

/// trueup makes one call at a time on a connection. The data of an upload gets no reply; its end counts as a write.
fn exchange(mut client: &UnixStream, mut daemon: &UnixStream, tap: &Tap) -> Option<()> {
    let frame = read_frame(client)?;
    let (procedure, is_stream) = (word(&frame, PROCEDURE), word(&frame, TYPE) == STREAM);
    if is_stream && word(&frame, STATUS) == MORE_DATA {
        return daemon.write_all(&frame).ok();
    }
    let counted = COUNTED.iter().find(|(number, _)| *number == procedure).map(|(_, verb)| *verb);
    let verb = counted.map_or_else(|| format!("procedure {procedure}"), String::from);
    let (nature, label) = match READS.contains(&procedure) {
        true => (Nature::Read, verb),
        false if is_stream => (Nature::Write, END_OF_UPLOAD.into()),
        false => (Nature::Write, format!("{verb} {}", subject(procedure, &frame[BODY..]))),
    };
    let deliver = |_| {
        daemon.write_all(&frame).ok()?;
        let reply = read_frame(daemon)?;
        if counted.is_some() && word(&reply, STATUS) != ERROR {
            tap.count(label.clone());
        }
        Some(reply)
    };
    let call = Call { server: Server::Libvirt, label: label.clone(), object: None, nature };
    client.write_all(&tap.relay(call, deliver, |_| refusal(&frame))?).ok()
}

/// The name in the XML that is sent, or else in the reference that the call starts with.
fn subject(procedure: u32, body: &[u8]) -> String {
    let text = String::from_utf8_lossy(body);
    let between = |open: &str, close: &str| Some(text.split_once(open)?.1.split_once(close)?.0.to_owned());
    let string = |at: usize| body.get(at + 4..)?.get(..word(&body[at..], 0) as usize);
    let is_volume = [94, 208, 260].contains(&procedure);
    let reference =
        string(0).and_then(|pool| if is_volume { string(4 + pool.len().next_multiple_of(4)) } else { Some(pool) });
    let name = reference.and_then(|name| String::from_utf8(name.into()).ok()).filter(|name| !name.contains('<'));
    between("<name>", "</name>").or_else(|| between("<uuid>", "</uuid>")).or(name).unwrap_or_default()
}

/// An internal error, with a message and none of the optional parts.
fn refusal(call: &[u8]) -> Vec<u8> {
    let message = b"internal error: out of order";
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let body = [&words(&[1, 0, 1, message.len() as u32])[..], message, &words(&[2, 0, 0, 0, 0, 0, 0, 0])].concat();
    let kind = if word(call, TYPE) == STREAM { STREAM } else { REPLY };
    let head =
        [(BODY + body.len()) as u32, word(call, 1), word(call, 2), word(call, PROCEDURE), kind, word(call, 5), ERROR];
    [words(&head), body].concat()
}
