//! What the tests stand on. Nothing here uses trueup's own clients, so it can serve as a witness.

pub mod action;
pub mod authority;
pub mod datacenter;
pub mod dns;
pub mod etcd;
pub mod forge;
pub mod git;
pub mod gitea;
pub mod http;
pub mod kubernetes;
pub mod lab;
pub mod libvirt;
pub mod pdns;
pub mod process;
pub mod proxy;
pub mod register;
pub mod schema;
pub mod sshd;
pub mod table;

use std::time::{Duration, Instant};

/// Waits for something that must happen. The limit is only there to end a test that has failed.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// A manifest, given its spec in flow style without the braces.
pub fn manifest(kind: &str, name: &str, spec: &str) -> String {
    format!("---\napiVersion: trueup/v1\nkind: {kind}\nmetadata: {{name: \"{name}\"}}\nspec: {{{spec}}}\n")
}

/// A clone of the simulator's template on `pve1`.
pub fn vm(name: &str, vmid: u32, more: &str) -> String {
    manifest("ProxmoxVM", name, &format!("vmid: {vmid}, host: pve1, clone: {{from: debian-12-cloud}}, {more}"))
}

pub fn zone(name: &str, more: &str) -> String {
    manifest("DnsZone", name, &format!("nameservers: [ns1.lab.test.], {more}"))
}

/// Compressed by the usual program for a file with this ending.
pub fn packed(bytes: &[u8], ending: &str) -> Vec<u8> {
    let program = match ending {
        "gz" => "gzip",
        "bz2" => "bzip2",
        "zst" => "zstd",
        other => other,
    };
    let mut input = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut input, bytes).unwrap();
    std::io::Seek::rewind(&mut input).unwrap();
    // Without `-n`, gzip writes the time into its output.
    std::process::Command::new(program)
        .arg(if ending == "gz" { "-cn" } else { "-c" })
        .stdin(input)
        .output()
        .unwrap()
        .stdout
}
