//! Git over SSH, to a real sshd that has a host key of each type.

use crate::daemon::{once, set_source, with_origin};
use crate::support::git::Origin;
use crate::support::lab::{Lab, Run};
use crate::support::process::succeed;
use crate::support::sshd::{Sshd, generate_key};
use serde_json::{Value, json};
use std::process::Command;

struct Site {
    lab: Lab,
    origin: Origin,
    sshd: Sshd,
    /// Beside the Ed25519 key: the public key and the fingerprint of each.
    further_keys: Vec<(String, String)>,
}

impl Site {
    fn new(key_types: &[[&str; 2]]) -> Self {
        let (lab, origin) = with_origin();
        let mut settings = String::new();
        let mut further_keys = Vec::new();
        for [key_type, bits] in key_types {
            let path = lab.root.path().join(format!("{key_type}{bits}"));
            succeed(Command::new("ssh-keygen").args(["-q", "-t", key_type, "-b", bits, "-N", "", "-f"]).arg(&path));
            let listing = succeed(Command::new("ssh-keygen").arg("-lf").arg(&path));
            let public = std::fs::read_to_string(path.with_extension("pub")).unwrap();
            further_keys.push((public.trim().to_owned(), listing.split(' ').nth(1).unwrap().to_owned()));
            settings += &format!("HostKey {}\n", path.display());
        }
        let sshd = Sshd::start(&lab.root.path().join("sshd"), &settings);
        let url = format!("ssh://{}@127.0.0.1:{}{}", sshd.user, sshd.port, origin.path.display());
        set_source(&lab, json!({"url": url}));
        Self { lab, origin, sshd, further_keys }
    }

    fn line(&self, key: &str) -> String {
        format!("[127.0.0.1]:{} {key}\n", self.sshd.port)
    }

    /// Fetches a new commit, and pushes its status.
    fn run(&self, pins: Value, known_hosts: impl AsRef<[u8]>) -> Run {
        self.lab.write("../.ssh/known_hosts", known_hosts);
        set_source(&self.lab, json!({"ssh": {"keyFile": self.sshd.client_key, "hostKeys": pins}}));
        let revision = self.origin.commit();
        let run = once(&self.lab);
        assert_eq!(self.origin.status()["revision"] == revision, run.code == 0, "{}", run.all());
        run
    }
}

#[test]
#[ignore = "needs git and sshd"]
fn a_key_of_any_type_can_be_pinned_or_listed() {
    let site = Site::new(&[["rsa", "2048"], ["ecdsa", "256"], ["ecdsa", "521"]]);
    let former = generate_key(&site.lab.root.path().join("former"));
    for (public, fingerprint) in &site.further_keys {
        site.run(json!(public), "").exits(0);
        site.run(json!(fingerprint), "").exits(0);
        site.run(json!([former, public]), site.sshd.known_host()).exits(0);
        site.run(json!([]), site.line(public)).exits(0);
    }
    site.lab.run(&["doctor"]).says("the server lets these credentials push");
    site.run(json!("SHA256:other"), site.sshd.known_host()).exits(2).says("is not among `source.ssh.hostKeys`");
}

#[test]
#[ignore = "needs git and sshd"]
fn a_revoked_key_is_refused_and_a_bad_line_is_skipped() {
    let site = Site::new(&[]);
    let key = &site.sshd.host_key;
    let listed = site.sshd.known_host();
    site.run(json!([]), format!("{listed}@revoked * {key}\n")).exits(2).says("is marked `@revoked`");
    site.run(json!([]), format!("@revoked {listed}{listed}")).exits(2).says("is marked `@revoked`");
    site.run(json!(key), format!("@revoked {listed}")).exits(2).says("is marked `@revoked`");
    site.run(json!([]), format!("@cert-authority * {key}\n")).exits(2).says("is not in ~/.ssh/known_hosts");

    let junk = [b"torn\nhost ssh-rsa\n|1|x ssh-rsa AAAA\ncaf\xe9\0\n".as_slice(), &[b'x'; 9000], b"\n"].concat();
    site.run(json!([]), [&junk, listed.as_bytes(), &junk].concat()).exits(0);
    site.run(json!(key), &junk).exits(0);

    let file = site.lab.root.path().join("hashed");
    std::fs::write(&file, &listed).unwrap();
    succeed(Command::new("ssh-keygen").arg("-Hf").arg(&file));
    let hashed = std::fs::read_to_string(file).unwrap();
    assert!(hashed.starts_with("|1|"));
    site.run(json!([]), hashed).exits(0);
}

#[test]
#[ignore = "needs git and sshd"]
fn a_server_without_the_pinned_type_has_its_own_key_named() {
    let site = Site::new(&[]);
    let path = site.lab.root.path().join("other");
    succeed(Command::new("ssh-keygen").args(["-q", "-t", "ecdsa", "-N", "", "-f"]).arg(&path));
    let pin = std::fs::read_to_string(path.with_extension("pub")).unwrap();
    site.run(json!(pin), "").exits(2).says("its host key (ssh-ed25519 SHA256:");
}
