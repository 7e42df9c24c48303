//! Who may read. Whatever needs a fixed port or an address beyond loopback has a network namespace of its own.

use super::{Daemon, TOKEN, with_origin};
use crate::support::git::Origin;
use crate::support::lab::{Lab, Run};
use crate::support::process::Background;
use crate::support::until;
use serde_json::json;
use std::process::Command;

const GUARDED: [&str; 5] = ["/", "/page/findings", "/page/activity", "/metrics", "/api/v1/status"];

/// It has loopback and 192.0.2.5, and no way out.
struct Namespace(Background);

impl Namespace {
    fn new(lab: &Lab) -> Self {
        let script = "ip link set lo up && ip address add 192.0.2.5/32 dev lo && echo \"holder $$\" && exec sleep 600";
        let mut command = Command::new("unshare");
        let holder = Background::start(command.args(["--net", "sh", "-c", script]), &lab.root.path().join("net.log"));
        holder.wait_for("holder");
        Self(holder)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--target", self.0.log().trim().trim_start_matches("holder "), program]);
        command
    }

    fn trueup(&self, lab: &Lab, arguments: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_trueup"));
        command.env("HOME", lab.root.path()).arg("--config").arg(lab.root.path().join("config.yaml")).args(arguments);
        command
    }

    fn run(&self, lab: &Lab) -> Background {
        Background::start(&mut self.trueup(lab, &["run"]), &lab.root.path().join("daemon.log"))
    }

    fn curl(&self, url: &str, flags: &[&str]) -> String {
        Run::of(self.command("curl").args(["-so/dev/null", "--noproxy", "*", "-w%{http_code}", url]).args(flags)).stdout
    }
}

/// The simulators are outside the namespace, so this project has no provider.
fn empty_project(name: &str) -> (Lab, Origin) {
    let lab = Lab::new();
    lab.write("trueup.yaml", crate::support::manifest("Project", name, ""));
    lab.configure(|config| config["providers"] = json!({}));
    let origin = Origin::of(&lab);
    (lab, origin)
}

#[test]
fn on_loopback_another_name_or_a_proxy_reads_nothing() {
    let (lab, _origin) = with_origin();
    let daemon = Daemon::start(&lab);
    for path in GUARDED {
        assert_eq!(daemon.get(path).0, 200, "{path}");
        assert_eq!(daemon.get_with(path, &[("Host", "other.test:9470")]).0, 403, "{path}");
        assert_eq!(daemon.get_with(path, &[("X-Forwarded-For", "192.0.2.7")]).0, 403, "{path}");
    }
    assert_eq!(daemon.get_with("/healthz", &[("Host", "other.test")]).0, 200);
}

#[test]
fn a_short_token_is_refused_unseen() {
    let (lab, _origin) = with_origin();
    lab.configure(|config| config["listenToken"] = json!("hunter2"));
    lab.run(&["run"]).exits(2).says("`listenToken` must be 16 or more").omits("hunter2");
}

#[test]
fn a_reload_replaces_the_token_unless_the_new_one_is_bad() {
    let (lab, _origin) = with_origin();
    let store = |token: &str| std::fs::write(lab.root.path().join("token"), format!("{token}\n")).unwrap();
    lab.configure(|config| config["listenToken"] = json!({"file": "token"}));
    store("the-token-that-came-first");
    let daemon = Daemon::start(&lab);
    let answer = |token: &str| daemon.get_with("/metrics", &[("Authorization", &format!("Bearer {token}"))]).0;
    daemon.process.wait_for("pass finished");
    assert_eq!((answer("the-token-that-came-first"), answer(TOKEN)), (200, 401));
    store(TOKEN);
    daemon.process.signal("HUP");
    until("the new token", || answer(TOKEN) == 200);
    assert_eq!(answer("the-token-that-came-first"), 401);
    store("short");
    daemon.process.signal("HUP");
    daemon.await_status(|status| status["daemon"]["reloadRefused"] == true);
    assert_eq!((answer(TOKEN), answer("short")), (200, 401));
}

#[test]
#[ignore = "needs root, git and curl"]
fn beyond_loopback_all_but_health_needs_the_token() {
    let (lab, _origin) = empty_project("lab");
    lab.configure(|config| config["listen"] = json!("192.0.2.5:9470"));
    let network = Namespace::new(&lab);
    let curl = |path: &str, flags: &[&str]| network.curl(&format!("http://192.0.2.5:9470{path}"), flags);
    let mut daemon = network.run(&lab);
    daemon.wait_for("pass finished");
    assert!(daemon.log().contains("until `listenToken` is set"));
    assert_eq!([curl("/healthz", &[]), curl("/readyz", &[])], ["200", "200"]);
    GUARDED.iter().for_each(|path| assert_eq!(curl(path, &["-HHost: localhost"]), "403", "{path}"));
    Run::of(&mut network.trueup(&lab, &["status"])).exits(2).says("set `listenToken`").says("--branch");
    daemon.terminate();

    lab.configure(|config| (config["listen"], config["listenToken"]) = (json!("0.0.0.0:9470"), json!(TOKEN)));
    let daemon = network.run(&lab);
    daemon.wait_for("pass finished");
    assert_eq!([curl("/healthz", &[]), curl("/readyz", &[])], ["200", "200"]);
    for path in GUARDED {
        assert_eq!([curl(path, &[]), curl(path, &["--oauth2-bearer", "another-token-entirely"])], ["401", "401"]);
        let password = format!("anyone:{TOKEN}");
        assert_eq!([curl(path, &["--oauth2-bearer", TOKEN]), curl(path, &["-u", &password])], ["200", "200"]);
    }
    Run::of(&mut network.trueup(&lab, &["status"])).exits(0).says("the daemon at http://127.0.0.1:9470");
    assert!(!daemon.log().contains(TOKEN));
}

#[test]
#[ignore = "needs root, git and curl"]
fn the_default_is_loopback_and_a_second_project_does_without() {
    let [(first, _), (second, _)] = ["first", "second"].map(empty_project);
    let network = Namespace::new(&first);
    let daemons = [&first, &second].map(|lab| {
        lab.configure(|config| drop(config.as_object_mut().unwrap().remove("listen")));
        let daemon = network.run(lab);
        daemon.wait_for("pass finished");
        daemon
    });
    let health = ["127.0.0.1", "192.0.2.5"].map(|host| network.curl(&format!("http://{host}:9470/healthz"), &[]));
    assert_eq!(health, ["200", "000"]);
    assert!(daemons[1].log().contains("there is no status page"));
    Run::of(&mut network.trueup(&first, &["status"])).exits(0).says("first: in sync").says("the daemon at");
    Run::of(&mut network.trueup(&second, &["status"])).exits(0).says("second: in sync").says("another project's");
}
