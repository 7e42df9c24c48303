//! With `signers`, a force-push cannot bring an older signed commit back.

use crate::daemon::{await_correction, await_www, once, set_source, with_origin, www};
use crate::support::git::{Origin, git};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::sshd::generate_key;
use serde_json::{Value, json};

const TOO_OLD: &str = "is signed, but is older than";
const NOTE: &str = "lab.signed.json";

struct Site {
    lab: Lab,
    origin: Origin,
}

impl Site {
    fn new() -> Self {
        let (lab, origin) = with_origin();
        let public = generate_key(&lab.root.path().join("key"));
        lab.write("../allowed", format!("ops@lab.test {public}\n"));
        set_source(&lab, json!({"signers": {"ssh": "allowed"}}));
        Self { lab, origin }
    }

    /// Pushes a signed commit that is dated `second` seconds into a day in the past.
    fn sign(&self, address: &str, second: u32) -> String {
        self.lab.declare(www(address));
        let key = format!("-S{}", self.lab.root.path().join("key").display());
        let mut commit = git(&self.lab.dir());
        commit.env("GIT_COMMITTER_DATE", format!("{} +0000", 1_700_000_000 + second));
        succeed(commit.args(["-c", "gpg.format=ssh", "commit", "-q", "-a", "--allow-empty", "-m", address, &key]));
        self.origin.force_push()
    }

    fn rewind(&self, revision: &str) {
        self.origin.in_work_tree(&["reset", "-q", "--hard", revision]);
        self.origin.force_push();
    }

    fn wipe_cache(&self) {
        std::fs::remove_dir_all(self.lab.root.path().join("cache")).unwrap();
    }

    #[track_caller]
    fn assert_serves(&self, address: &str) {
        assert_eq!(self.lab.dns.api.values("lab.test", "www.lab.test", "A"), [address]);
    }

    fn publish_note(&self, note: &Value) {
        let folder = tempfile::tempdir().unwrap();
        let run = |arguments: &[&str]| succeed(git(folder.path()).args(arguments));
        run(&["clone", "-q", "-b", "trueup/status", self.origin.path.to_str().unwrap(), "."]);
        std::fs::write(folder.path().join(NOTE), note.to_string()).unwrap();
        run(&["add", NOTE]);
        run(&["commit", "-q", "-m", "Edit"]);
        run(&["push", "-q"]);
    }
}

#[test]
#[ignore = "needs git and ssh-keygen"]
fn an_older_commit_is_refused_until_a_newer_one_comes_whatever_is_lost_meanwhile() {
    // Also when all of them were made within one second, as in a rebase.
    for step in [60, 0] {
        let site = Site::new();
        let old = site.sign("192.0.2.2", 0);
        let new = site.sign("192.0.2.3", step);
        once(&site.lab).exits(0);
        site.rewind(&old);
        once(&site.lab).exits(2).says(TOO_OLD).says(&new[..8]);
        let status = site.origin.status();
        assert_eq!([&status["revision"], &status["refused"]["revision"]], [&json!(new), &json!(old)]);

        succeed(git(&site.origin.path).args(["branch", "-q", "-D", "trueup/status"]));
        once(&site.lab).exits(2).says(TOO_OLD);
        for _ in 0..2 {
            site.wipe_cache();
            once(&site.lab).exits(2).says(TOO_OLD);
        }
        site.lab.run(&["doctor"]).says(TOO_OLD);
        site.assert_serves("192.0.2.3");

        site.sign("192.0.2.4", 2 * step);
        once(&site.lab).exits(0);
        site.assert_serves("192.0.2.4");
        // It is no ancestor of the head, and yet it has been replaced.
        site.rewind(&new);
        once(&site.lab).exits(2).says(TOO_OLD);
        site.assert_serves("192.0.2.4");
    }
}

#[test]
#[ignore = "needs git and ssh-keygen"]
fn a_running_daemon_goes_on_enforcing_the_newer_commit() {
    let site = Site::new();
    let old = site.sign("192.0.2.2", 0);
    let new = site.sign("192.0.2.3", 60);
    let _daemon = site.lab.spawn(&["run"]);
    site.origin.await_in_sync(&new);
    site.rewind(&old);
    site.origin.await_status(|status| status["refused"]["revision"] == old);
    await_correction(&site.lab, "192.0.2.3");

    site.rewind(&new);
    site.origin.await_in_sync(&new);
    // A commit on top is newer, whatever its author's clock said.
    site.sign("192.0.2.4", 30);
    await_www(&site.lab, "192.0.2.4");
}

#[test]
#[ignore = "needs git and ssh-keygen"]
fn the_status_branch_cannot_let_an_old_commit_in_or_keep_a_new_one_out() {
    let site = Site::new();
    let note = || serde_json::from_str::<Value>(&site.origin.status_file(NOTE)).unwrap();
    let old = site.sign("192.0.2.2", 0);
    once(&site.lab).exits(0);
    let mut old_note = note();
    site.sign("192.0.2.3", 60);
    once(&site.lab).exits(0);

    old_note["time"] = json!(i64::MAX);
    site.publish_note(&old_note);
    site.rewind(&old);
    once(&site.lab).exits(2).says(TOO_OLD);
    site.assert_serves("192.0.2.3");

    let mut unsigned = old_note.clone();
    // `committer a 9999999999 +0000`
    unsigned["payload"] = json!("Y29tbWl0dGVyIGEgOTk5OTk5OTk5OSArMDAwMA==");
    for (second, planted) in [(120, old_note), (180, unsigned)] {
        site.publish_note(&planted);
        site.wipe_cache();
        site.rewind(&old);
        site.sign("192.0.2.4", second);
        once(&site.lab).exits(0);
    }
}

#[test]
#[ignore = "needs git and ssh-keygen"]
fn a_cache_without_a_note_goes_by_the_accepted_commit() {
    let site = Site::new();
    site.lab.configure(|config| config["source"]["signers"] = Value::Null);
    let old = site.sign("192.0.2.2", 0);
    site.sign("192.0.2.3", 60);
    once(&site.lab).exits(0);
    set_source(&site.lab, json!({"signers": {"ssh": "allowed"}}));
    site.rewind(&old);
    once(&site.lab).exits(2).says(TOO_OLD);
    site.assert_serves("192.0.2.3");
}

#[test]
#[ignore = "needs git and ssh-keygen"]
fn a_note_in_its_first_format_still_holds() {
    let site = Site::new();
    let signers = site.lab.root.path().join("allowed");
    let own = std::fs::read_to_string(&signers).unwrap();
    std::fs::write(signers, own + include_str!("../formats/signed/allowed_signers")).unwrap();
    // The unsigned head is refused, which starts the status branch.
    once(&site.lab).exits(2);
    site.publish_note(&serde_json::from_str(include_str!("../formats/signed/v1.json")).unwrap());
    site.sign("192.0.2.2", 59);
    once(&site.lab).exits(2).says(TOO_OLD);
    site.sign("192.0.2.2", 61);
    once(&site.lab).exits(0);
}
