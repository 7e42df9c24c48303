//! SIGHUP, and what the daemon tells systemd.

use crate::daemon::{await_correction, set_source, with_origin, www};
use crate::support::authority::Authority;
use crate::support::git::{PASSWORD, backend};
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::process::Background;
use crate::support::{until, vm};
use serde_json::{Value, json};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

const ACCEPTED: &str = "reloaded the configuration";
const REFUSED: &str = "the old one stays in force";

fn reload(daemon: &Background, outcome: &str) {
    let before = daemon.log().matches(outcome).count();
    daemon.signal("HUP");
    daemon.wait_for_times(outcome, before + 1);
}

#[test]
#[ignore = "needs git and openssl"]
fn rotated_credentials_and_authorities_are_taken_up() {
    let (lab, origin) = with_origin();
    let server = origin.serve(true);
    let write = |name: &str, text: &str| std::fs::write(lab.root.path().join(name), text).unwrap();
    write("git-token", "expired");
    write("dns-key", "expired");
    std::fs::copy(&Authority::new().file, lab.root.path().join("ca.pem")).unwrap();
    set_source(
        &lab,
        json!({"url": server.url, "username": "bot", "password": {"file": "git-token"}, "caFile": "ca.pem"}),
    );
    lab.configure(|config| config["providers"]["dns"]["apiKey"] = json!({"file": "dns-key"}));
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("set `source.caFile`");
    write("ca.pem", server.server.certificate.as_ref().unwrap());
    reload(&daemon, ACCEPTED);
    daemon.wait_for("accepted no credentials");
    write("git-token", PASSWORD);
    reload(&daemon, ACCEPTED);
    origin.await_status(|status| status["outages"][0]["provider"] == "dns");
    write("dns-key", &lab.dns.api.key);
    reload(&daemon, ACCEPTED);
    origin.await_in_sync(&origin.force_push());
    lab.apply().exits(2).says("another trueup");
    assert_eq!(daemon.log().matches("listening").count(), 1);
}

#[test]
fn a_bad_file_leaves_the_old_one_in_force() {
    let (lab, origin) = with_origin();
    let daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    let path = lab.root.path().join("config.yaml");
    let good = std::fs::read(&path).unwrap();
    for (section, key, value, complaint) in [
        ("/source", "intreval", json!("1s"), "intreval"),
        ("/source", "password", json!({"file": "absent"}), "source.password"),
        ("/source", "caFile", json!("absent"), "cannot read certificates"),
        ("", "project", json!("other"), "`project` cannot change"),
        ("", "listen", json!("off"), "`listen` cannot change"),
        ("", "election", json!({"etcd": {"endpoints": "http://127.0.0.1:1"}}), "whether there is an `election`"),
        ("", "providers", json!({}), "neither the accepted revision nor the head"),
    ] {
        std::fs::write(&path, &good).unwrap();
        lab.configure(|config| config.pointer_mut(section).unwrap()[key] = value);
        reload(&daemon, REFUSED);
        assert!(daemon.log().contains(complaint), "no {complaint}");
    }
    std::fs::write(&path, "providers: [").unwrap();
    reload(&daemon, REFUSED);
    await_correction(&lab, "192.0.2.1");
    lab.declare(www("192.0.2.2"));
    origin.await_in_sync(&origin.commit());
}

#[test]
fn a_reload_lets_a_step_finish_and_keeps_the_news_that_waits() {
    let (lab, origin) = with_origin();
    let received = Arc::new(Mutex::new(String::new()));
    let kept = received.clone();
    let receiver = Server::start(false, move |request| {
        let is_mended = request.uri().path() == "/new";
        is_mended.then(|| kept.lock().unwrap().push_str(str::from_utf8(request.body()).unwrap()))?;
        Some(respond(200, ""))
    });
    let notify = |path| {
        let url = format!("{}/{path}", receiver.url);
        lab.configure(|config| config["notifications"] = json!([{"type": "json", "url": url}]));
    };
    notify("old");
    let daemon = lab.spawn(&["run"]);
    daemon.wait_for("a notification could not be sent");
    lab.cause("hold", json!({"type": "qmclone"}));
    lab.declare(www("192.0.2.1") + &vm("db", 204, ""));
    let revision = origin.commit();
    until("the clone", || !lab.guest(204).is_null());
    notify("new");
    reload(&daemon, ACCEPTED);
    // Longer than a stop would give the step.
    let polls = || lab.proxmox_requests().iter().filter(|sent| sent["path"].to_string().contains("/tasks/")).count();
    std::thread::sleep(Duration::from_secs(4));
    let before = polls();
    until("the clone to be followed further", || polls() > before);
    lab.cause("release", json!({"type": "qmclone"}));
    origin.await_in_sync(&revision);
    assert!(daemon.log().lines().any(|line| line.contains(" done ") && line.contains("clone")), "{}", daemon.log());
    assert_eq!(lab.state()["history"]["204"]["creates"], 1);
    until("the earlier news", || received.lock().unwrap().contains("2 created"));
}

/// What arrives on the socket on which systemd would listen.
struct Manager(mpsc::Receiver<String>);

impl Manager {
    fn start(lab: &Lab) -> (Self, Background) {
        let path = lab.root.path().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        let (sender, messages) = mpsc::channel();
        // All the time, since a socket that is full would block the daemon.
        std::thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok(length) = socket.recv(&mut buffer)
                && sender.send(String::from_utf8_lossy(&buffer[..length]).into_owned()).is_ok()
            {}
        });
        let trueup = lab.command(&[]);
        let mut command = std::process::Command::new("sh");
        command.env_clear().envs(trueup.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" run"]).arg(trueup.get_program());
        command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "1000000");
        command.env("CREDENTIALS_DIRECTORY", lab.root.path());
        (Self(messages), Background::start(&mut command, &lab.root.path().join("daemon.log")))
    }

    fn next(&self, seconds: u64) -> Option<String> {
        self.0.recv_timeout(Duration::from_secs(seconds)).ok()
    }

    /// Drops what has been said so far.
    fn forget(&self) {
        self.0.try_iter().for_each(drop);
    }

    #[track_caller]
    fn hears(&self, text: &str) {
        until(text, || self.next(1).is_some_and(|message| message.contains(text)));
    }
}

#[test]
fn systemd_hears_of_each_state_and_its_watchdog_only_from_a_loop_that_turns() {
    let (lab, origin) = with_origin();
    let (is_stuck, root) = (Arc::new(AtomicBool::new(false)), lab.root.path().to_owned());
    let stuck = is_stuck.clone();
    let server = Server::start(false, move |request| {
        until("the Git server to go on", || !stuck.load(SeqCst));
        Some(backend(&root, &request))
    });
    std::fs::write(lab.root.path().join("trueup_git-token"), PASSWORD).unwrap();
    let url = format!("{}/origin.git", server.url);
    let source = json!({"url": url, "username": "bot", "password": {"systemd": "git-token"}});
    set_source(&lab, source);
    set_source(&lab, json!({"timeout": "1h", "interval": "1h"}));
    let (manager, mut daemon) = Manager::start(&lab);
    assert_eq!(manager.next(120).as_deref(), Some("READY=1\n"));
    manager.hears("STATUS=Reconciling lab");
    origin.await_in_sync(&origin.force_push());
    (0..15).for_each(|_| manager.hears("WATCHDOG=1"));

    lab.cause("hold", json!({"type": "qmclone"}));
    lab.declare(www("192.0.2.1") + &vm("db", 204, ""));
    let revision = origin.commit();
    daemon.signal("HUP");
    until("the clone", || !lab.guest(204).is_null());
    manager.forget();
    (0..3).for_each(|_| manager.hears("WATCHDOG=1"));
    lab.cause("release", json!({"type": "qmclone"}));
    origin.await_in_sync(&revision);

    lab.configure(|config| config["typo"] = Value::Null);
    daemon.signal("HUP");
    for message in ["RELOADING=1\nMONOTONIC_USEC=", "The last reload was refused", "READY=1"] {
        manager.hears(message);
    }

    lab.configure(|config| drop(config.as_object_mut().unwrap().remove("typo")));
    is_stuck.store(true, SeqCst);
    daemon.signal("HUP");
    manager.hears("READY=1");
    until("the watchdog to starve", || manager.next(2).is_none());
    is_stuck.store(false, SeqCst);
    manager.hears("WATCHDOG=1");

    daemon.signal("TERM");
    manager.hears("STOPPING=1");
    assert_eq!(daemon.exit_code(), Some(0));
}

#[test]
fn outside_a_service_a_systemd_credential_is_the_file_that_the_unit_would_load() {
    let lab = Lab::new();
    lab.configure(|config| config["providers"]["dns"]["apiKey"] = json!({"systemd": "dns-key"}));
    lab.plan().exits(2).says("credentials/dns-key");
    std::fs::create_dir(lab.root.path().join("credentials")).unwrap();
    std::fs::write(lab.root.path().join("credentials/dns-key"), &lab.dns.api.key).unwrap();
    lab.plan().exits(0);
}
