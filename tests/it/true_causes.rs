//! Setups that trueup cannot work with are named for what they are.

use crate::daemon::{once, set_source, with_origin, www};
use crate::support::forge::{Forge, Product};
use crate::support::git::{PASSWORD, git};
use crate::support::http::{Server, respond};
use crate::support::lab::{Lab, Run};
use crate::support::process::{Background, free_port, succeed};
use crate::support::{eventually, until};
use serde_json::json;
use std::process::Command;

/// Replaces the lab's origin with an empty one that `git init` makes with `option`, and pushes the project there.
fn remake_origin(lab: &Lab, option: &str) {
    std::fs::remove_dir_all(lab.root.path().join("origin.git")).unwrap();
    std::fs::remove_dir_all(lab.dir().join(".git")).unwrap();
    succeed(git(lab.root.path()).args(["init", "-q", "--bare", "-b", "main", option, "origin.git"]));
    succeed(git(&lab.dir()).args(["init", "-q", "-b", "main", option]));
}

#[test]
fn a_sha256_repository_is_named() {
    let (lab, origin) = with_origin();
    remake_origin(&lab, "--object-format=sha256");
    origin.commit();
    let server = origin.serve(false);
    for url in [json!(origin.path), json!(lab.dir()), json!(server.url)] {
        set_source(&lab, json!({"url": url, "username": "bot", "password": PASSWORD}));
        once(&lab).exits(2).says("names its objects by SHA-256").omits("anew");
    }
}

#[test]
fn a_reftable_folder_is_named() {
    let (lab, origin) = with_origin();
    // This is what tells a reader the format. Git before 2.45 cannot make such a repository.
    let config = "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nrefStorage = reftable\n";
    std::fs::write(origin.path.join("config"), config).unwrap();
    once(&lab).exits(2).says("reftable format").says("git refs migrate").omits("anew");
}

#[test]
#[ignore = "needs etcd and git"]
fn etcd_with_its_gateway_off_is_named() {
    let (lab, _origin) = with_origin();
    let (_etcd, url) = eventually("etcd to get its ports", || {
        let [url, peer_url] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = Command::new("etcd");
        command.current_dir(&lab.root).args(["--enable-grpc-gateway=false", "--listen-peer-urls", &peer_url]);
        command.args(["--initial-advertise-peer-urls", &peer_url, "--initial-cluster", &format!("default={peer_url}")]);
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        let mut etcd = Background::start(&mut command, &lab.root.path().join("etcd.log"));
        let mut health = Command::new("etcdctl");
        health.env("ETCDCTL_API", "3").args(["--endpoints", &url, "endpoint", "health"]);
        until("etcd to answer or fail", || etcd.has_ended() || health.output().unwrap().status.success());
        if etcd.has_ended() { None } else { Some((etcd, url)) }
    });
    let stranger = Server::start(false, |_| Some(respond(404, "")));
    for (endpoint, cause) in [(&url, "--enable-grpc-gateway=true"), (&stranger.url, "did not answer as etcd")] {
        lab.configure(|config| config["election"] = json!({"etcd": {"endpoints": [endpoint], "ttl": "3s"}}));
        once(&lab).exits(2).says(cause);
    }
}

#[test]
fn a_proxy_that_refuses_a_tunnel_is_named_with_its_status() {
    let (lab, _origin) = with_origin();
    lab.configure(|config| config["providers"]["dns"]["url"] = json!("https://dns.lab.test"));
    set_source(&lab, json!({"url": "https://git.lab.test/origin.git"}));
    for (status, advice) in [(403, "have it allow this server"), (407, "user and password"), (503, "can reach")] {
        let proxy = Server::start(false, move |_| Some(respond(status, "<h1>No</h1>")));
        for verb in [&["plan"][..], &["run", "--once"]] {
            let run = Run::of(lab.command(verb).env("HTTPS_PROXY", &proxy.url)).exits(2);
            run.says(&format!("the proxy itself answered {status}")).says(advice);
        }
    }
}

#[test]
fn a_reverse_proxy_that_refuses_is_not_taken_for_a_bad_credential() {
    const BLOCKED: &str = "a proxy or firewall answered 403";
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let _forge = Forge::of(&lab, Product::GitLab);
    let front = Server::start(false, |_| Some(respond(403, "<html><h1>403 Forbidden</h1></html>")));
    let file = lab.root.path().join("config.yaml");
    let original = std::fs::read(&file).unwrap();
    let sections = [
        ("/forge/url", json!(front.url)),
        ("/providers/dns/url", json!(front.url)),
        ("/providers/pve", json!({"type": "proxmox", "url": front.url, "token": "bot@pve!t=0"})),
    ];
    for (pointer, value) in sections {
        std::fs::write(&file, &original).unwrap();
        lab.configure(|config| *config.pointer_mut(pointer).unwrap() = value);
        once(&lab).says(BLOCKED).omits("apiKey").omits("grant that").omits("scopes");
    }
    lab.configure(|config| config["election"] = json!({"etcd": {"endpoints": [front.url], "ttl": "3s"}}));
    once(&lab).exits(2).says(BLOCKED);
}
