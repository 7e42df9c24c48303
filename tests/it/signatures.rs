//! Signed commits, made and checked with `git`, `ssh-keygen` and `gpg`.

use crate::support::git::{Origin, git};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::zone;
use serde_json::json;
use std::path::PathBuf;
use std::process::Command;

fn ssh_key(lab: &Lab, name: &str) -> String {
    let path = lab.root.path().join(name).to_str().unwrap().to_owned();
    succeed(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &path]));
    let public = std::fs::read_to_string(format!("{path}.pub")).unwrap();
    std::fs::write(format!("{path}.allowed"), format!("{name}@lab.test {public}")).unwrap();
    path
}

/// A key ring, whose agent ends with it.
struct Keyring(PathBuf);

impl Keyring {
    fn gpg(&self, arguments: &str) -> String {
        succeed(
            Command::new("gpg")
                .env("GNUPGHOME", &self.0)
                .args(["--batch", "--passphrase", ""])
                .args(arguments.split(' ')),
        )
    }
}

impl Drop for Keyring {
    fn drop(&mut self) {
        let _ = Command::new("gpgconf").env("GNUPGHOME", &self.0).args(["--kill", "gpg-agent"]).status();
    }
}

#[test]
#[ignore = "needs ssh-keygen"]
fn only_a_head_signed_with_an_allowed_ssh_key_is_applied_and_status_is_signed() {
    let lab = Lab::new();
    lab.declare(zone("lab.test", ""));
    let origin = Origin::of(&lab);
    let [alice, mallory, bot] = ["alice", "mallory", "bot"].map(|name| ssh_key(&lab, name));
    lab.configure(|config| {
        (config["source"]["signers"], config["status"]) =
            (json!({"ssh": "alice.allowed"}), json!({"signingKey": "bot"}));
    });
    let sign = |key: &str| {
        origin.in_work_tree(&["-c", "gpg.format=ssh", "commit", "-q", "--amend", "--no-edit", &format!("-S{key}")]);
        origin.force_push();
    };
    lab.run(&["run", "--once"]).exits(2).says("the commit is not signed");
    sign(&mallory);
    lab.run(&["run", "--once"]).exits(2).says("a key that is not allowed");
    assert!(origin.status_file("README.md").contains("a key that is not allowed"));

    sign(&alice);
    let altered = origin.in_work_tree(&["cat-file", "commit", "HEAD"]).replace("\n\nChange", "\n\nAltered") + "\n";
    std::fs::write(lab.root.path().join("altered"), altered).unwrap();
    let altered = origin.in_work_tree(&["hash-object", "-w", "-t", "commit", "../altered"]);
    origin.in_work_tree(&["reset", "-q", &altered]);
    origin.force_push();
    lab.run(&["run", "--once"]).exits(2).says("does not match its signature");
    assert!(lab.dns.api.zones().is_empty());

    sign(&alice);
    lab.run(&["run", "--once"]).exits(0);
    assert_eq!(lab.dns.api.zones(), ["lab.test."]);
    let allowed = format!("gpg.ssh.allowedSignersFile={bot}.allowed");
    succeed(git(&origin.path).args(["-c", &allowed, "verify-commit", "trueup/status"]));
}

#[test]
#[ignore = "needs gpg"]
fn an_openpgp_key_counts_until_it_is_revoked() {
    let lab = Lab::new();
    let origin = Origin::of(&lab);
    let ring = Keyring(lab.root.path().join("ring"));
    std::fs::create_dir(&ring.0).unwrap();
    ring.gpg("--quick-generate-key forge@lab.test ed25519 sign never");
    let revocation = std::fs::read_dir(ring.0.join("openpgp-revocs.d")).unwrap().next().unwrap().unwrap().path();
    ring.gpg("--quick-generate-key other@lab.test ed25519 sign never");
    let export =
        || std::fs::write(lab.root.path().join("keys.asc"), ring.gpg("--armor --export forge@lab.test")).unwrap();
    export();
    lab.configure(|config| config["source"]["signers"] = json!({"openpgp": "keys.asc"}));
    let sign = |key: &str| {
        succeed(git(&lab.dir()).env("GNUPGHOME", &ring.0).args([
            "commit",
            "-q",
            "--allow-empty",
            "-m",
            "Signed",
            &format!("-S{key}"),
        ]));
        origin.force_push();
    };
    sign("other@lab.test");
    lab.run(&["run", "--once"]).exits(2).says("a key that is not allowed");
    sign("forge@lab.test");
    lab.run(&["run", "--once"]).exits(0);

    std::fs::write(&revocation, std::fs::read_to_string(&revocation).unwrap().replace(":-----BEGIN", "-----BEGIN"))
        .unwrap();
    ring.gpg(&format!("--import {}", revocation.display()));
    export();
    lab.run(&["run", "--once"]).exits(2).says("a revoked key");
}
