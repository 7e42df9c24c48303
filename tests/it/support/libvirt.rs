//! A real libvirtd from `tests/lab`, behind a tap that records trueup's writes and can cut it off at any of them.

use super::lab::Lab;
use super::process::succeed;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

/// The procedures that change nothing. Any other counts as a write.
pub const READS: &[u32] = &[
    1, 14, 15, 23, 43, 44, 46, 60, 66, 83, 84, 88, 89, 95, 97, 99, 141, 143, 151, 152, 153, 154, 157, 183, 194, 273,
    281, 282, 283, 284, 287, 316, 341, 353, 388, 404,
];

const DOMAIN_XML: u32 = 14;
const DEFINE_SECRET: u32 = 142;
/// The reads that `virtqemud` passes on to `virtstoraged`.
const STORAGE_READS: &[u32] = &[83, 84, 88, 89, 95, 97, 99, 154, 281, 282];

/// How reading a domain's XML fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ailment {
    Refuses,
    Hangs,
}

#[derive(Default)]
struct Tap {
    ailing: Option<(String, Ailment)>,
    /// A connection that was opened before the last restart has lost its link to the storage daemon.
    storage_restarts: usize,
    only_waits: bool,
    writes: Vec<String>,
    /// Once there are this many writes, nothing more gets through.
    limit: Option<usize>,
}

impl Tap {
    fn is_cut(&self) -> bool {
        self.limit.is_some_and(|limit| self.writes.len() >= limit)
    }
}

pub struct Libvirtd {
    pub folder: PathBuf,
    namespaces: Mutex<Child>,
    tap: Arc<Mutex<Tap>>,
}

fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab").join(name))
}

/// Builds a guest image with one of the scripts, or finds it in the cache.
pub fn guest_image(name: &str) -> PathBuf {
    succeed(script(name).arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("guests"))).trim().into()
}

fn await_ready(child: &mut Child) {
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n", "the libvirt lab does not run; it needs root, and tests/run installs its packages");
}

impl Libvirtd {
    /// `flags` are those of `tests/lab/libvirtd`.
    pub fn start(folder: PathBuf, flags: &[&str]) -> Self {
        let mut child =
            script("libvirtd").arg(&folder).args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        await_ready(&mut child);
        let tap = Arc::new(Mutex::new(Tap::default()));
        let listener = UnixListener::bind(folder.join("tap")).unwrap();
        let (socket, shared) = (folder.join("run/libvirt-sock"), tap.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (daemon, tap) = (UnixStream::connect(&socket), shared.clone());
                std::thread::spawn(move || relay(client, daemon.ok()?, &tap));
            }
        });
        Self { folder, namespaces: Mutex::new(child), tap }
    }

    /// Its entry under `providers`.
    pub fn provider(&self) -> Value {
        json!({"type": "libvirt", "uri": format!("qemu:///system?socket={}/tap", self.folder.display()), "allowFiles": ["images"], "leaseTimeout": "2m"})
    }

    /// `stop` or `start`.
    pub fn daemon(&self, command: &str) {
        let mut child = self.namespaces.lock().unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "{command}").unwrap();
        await_ready(&mut child);
    }

    /// The start of a command line that runs inside the lab.
    pub fn entrance(&self) -> Vec<String> {
        let outer = self.namespaces.lock().unwrap().id();
        let inner = std::fs::read_to_string(format!("/proc/{outer}/task/{outer}/children")).unwrap();
        ["nsenter", "--mount", "--net", "--pid", "--target", inner.trim()].map(String::from).into()
    }

    pub fn inside(&self, arguments: &[&str]) -> Command {
        let entrance = self.entrance();
        let mut command = Command::new(&entrance[0]);
        command.args(&entrance[1..]).args(arguments);
        command
    }

    /// Those to the register are left out: it follows what was seen, even in a pass that changes nothing.
    pub fn writes(&self) -> Vec<String> {
        self.tap.lock().unwrap().writes.clone()
    }

    /// Lets this many more writes through, and then nothing until it is called with `None`.
    pub fn cut_after(&self, writes: Option<usize>) {
        let mut tap = self.tap.lock().unwrap();
        tap.limit = writes.map(|writes| tap.writes.len() + writes);
    }

    /// As [`Self::cut_after`], but what follows only waits.
    pub fn pause_after(&self, writes: Option<usize>) {
        self.cut_after(writes);
        self.tap.lock().unwrap().only_waits = writes.is_some();
    }

    pub fn spoil_domain(&self, ailing: Option<(&str, Ailment)>) {
        self.tap.lock().unwrap().ailing = ailing.map(|(name, ailment)| (name.to_owned(), ailment));
    }

    /// The lab's libvirt has no modular daemons, so the tap answers as `virtqemud` does after `virtstoraged` restarts.
    pub fn break_storage_links(&self) {
        self.tap.lock().unwrap().storage_restarts += 1;
    }

    pub fn is_cut(&self) -> bool {
        self.tap.lock().unwrap().is_cut()
    }

    /// Goes past the tap. `line` may hold several commands, joined by `;`.
    #[track_caller]
    pub fn virsh(&self, line: &str) -> String {
        let uri = format!("qemu:///system?socket={}/run/libvirt-sock", self.folder.display());
        succeed(Command::new("virsh").env("LC_ALL", "C.UTF-8").args(["--quiet", "--connect", &uri, line]))
            .trim()
            .to_owned()
    }

    /// Runs a command that takes an XML file, such as `define`.
    #[track_caller]
    pub fn virsh_with(&self, command: &str, xml: &str) {
        let file = self.folder.join("input.xml");
        std::fs::write(&file, xml).unwrap();
        self.virsh(&format!("{command} {}", file.display()));
    }

    /// The first word of each line, sorted.
    #[track_caller]
    pub fn list(&self, command: &str) -> Vec<String> {
        let mut names: Vec<String> =
            self.virsh(command).lines().filter_map(|line| line.split_whitespace().next()).map(String::from).collect();
        names.sort();
        names
    }

    /// The UUIDs of the secrets whose description has this text, sorted.
    #[track_caller]
    pub fn secrets_with(&self, text: &str) -> Vec<String> {
        let mut secrets = self.list("secret-list");
        secrets.retain(|uuid| self.virsh(&format!("secret-dumpxml {uuid}")).contains(text));
        secrets
    }

    /// The secrets that hold the marks of pools and volumes.
    #[track_caller]
    pub fn records(&self) -> Vec<String> {
        self.secrets_with("ownership mark for")
    }

    /// One value of what a command such as `dominfo` prints.
    #[track_caller]
    pub fn info(&self, command: &str, label: &str) -> String {
        let text = self.virsh(command);
        let value = text.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(':'));
        value.unwrap_or_else(|| panic!("no {label} in:\n{text}")).trim().to_owned()
    }

    /// A path of the daemon's, as seen from outside.
    pub fn file(&self, path: &str) -> PathBuf {
        self.folder.join("lib").join(path.trim_start_matches("/var/lib/libvirt/"))
    }

    /// The file in a slot of a domain's stored definition.
    #[track_caller]
    pub fn disk(&self, domain: &str, slot: &str) -> PathBuf {
        let disks = self.virsh(&format!("domblklist --inactive {domain}"));
        self.file(
            disks
                .lines()
                .find_map(|line| line.trim().strip_prefix(slot))
                .unwrap_or_else(|| panic!("no {slot} in:\n{disks}"))
                .trim(),
        )
    }

    /// A file in a domain's cloud-init seed, read by mtools.
    #[track_caller]
    pub fn seed(&self, domain: &str, name: &str) -> String {
        succeed(Command::new("mtype").arg("-i").arg(self.disk(domain, "vdz")).arg(format!("::{name}")))
    }

    /// The address that was leased to the guest that gave this host name.
    pub fn lease(&self, network: &str, hostname: &str) -> Option<String> {
        let leases = self.virsh(&format!("net-dhcp-leases {network}"));
        let words = leases
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .find(|words| words.get(5) == Some(&hostname))?;
        Some(words[4].split('/').next()?.to_owned())
    }

    /// How a domain's last run ended: `shutdown` if the guest did it, `destroyed` if its power was cut.
    pub fn ending(&self, domain: &str) -> String {
        let log = std::fs::read_to_string(self.folder.join(format!("log/qemu/{domain}.log"))).unwrap();
        log.rsplit_once("shutting down, reason=")
            .map_or("", |(_, rest)| rest.lines().next().unwrap_or_default())
            .to_owned()
    }
}

/// Passes the client's frames on one by one. Each starts with its length, and its fourth word is the procedure.
fn relay(mut client: UnixStream, mut daemon: UnixStream, tap: &Mutex<Tap>) -> Option<()> {
    let (mut replies, mut back) = (daemon.try_clone().ok()?, client.try_clone().ok()?);
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut replies, &mut back);
        let _ = back.shutdown(Shutdown::Both);
    });
    let storage_restarts = tap.lock().unwrap().storage_restarts;
    let mut frame = vec![0; 4];
    while client.read_exact(&mut frame[..4]).is_ok() {
        let word = |frame: &[u8], index: usize| u32::from_be_bytes(frame[index * 4..][..4].try_into().unwrap());
        frame.resize(word(&frame, 0) as usize, 0);
        if client.read_exact(&mut frame[4..]).is_err() {
            break;
        }
        while tap.lock().is_ok_and(|tap| tap.only_waits && tap.is_cut()) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let mut tap = tap.lock().unwrap();
        let procedure = word(&frame, 3);
        if tap.storage_restarts != storage_restarts && STORAGE_READS.contains(&procedure) {
            client.write_all(&refusal(&frame, "internal error: client socket is closed")).ok()?;
            continue;
        }
        if let Some((name, ailment)) = &tap.ailing
            && procedure == DOMAIN_XML
            && frame[32..][..word(&frame, 7) as usize] == *name.as_bytes()
        {
            if *ailment == Ailment::Refuses {
                client.write_all(&refusal(&frame, "internal error: out of order")).ok()?;
            }
            continue;
        }
        if tap.is_cut() || daemon.write_all(&frame).is_err() {
            break;
        }
        let is_register = procedure == DEFINE_SECRET && String::from_utf8_lossy(&frame).contains("trueup-register:");
        if !READS.contains(&procedure) && !is_register {
            tap.writes.push(format!("libvirt procedure {}", word(&frame, 3)));
        }
    }
    daemon.shutdown(Shutdown::Both).ok()
}

/// The reply to a call: an internal error, with a message and none of the optional parts.
fn refusal(call: &[u8], message: &str) -> Vec<u8> {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let mut text = message.as_bytes().to_vec();
    text.resize(message.len().next_multiple_of(4), 0);
    let body = [words(&[1, 0, 1, message.len() as u32]), text, words(&[2, 0, 0, 0, 0, 0, 0, 0])].concat();
    let (program_to_procedure, serial) = (&call[4..16], &call[20..24]);
    [&words(&[28 + body.len() as u32]), program_to_procedure, &words(&[1]), serial, &words(&[1]), &body].concat()
}

impl Drop for Libvirtd {
    /// Closing its input ends the lab and everything in it.
    fn drop(&mut self) {
        let child = self.namespaces.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        drop(child.stdin.take());
        let _ = child.wait();
    }
}

impl Lab {
    /// Adds the provider `kvm`.
    pub fn with_libvirt(mut self, flags: &[&str]) -> Self {
        let libvirtd = Libvirtd::start(self.root.path().join("kvm"), flags);
        self.configure(|config| config["providers"]["kvm"] = libvirtd.provider());
        self.libvirtd = Some(libvirtd);
        self
    }

    pub fn kvm(&self) -> &Libvirtd {
        self.libvirtd.as_ref().expect("this lab has no libvirt")
    }
}
