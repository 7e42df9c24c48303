//! Plain HTTP where the environment names a proxy.

use super::{Witness, seemingly_remote, with_header};
use crate::daemon::{set_source, with_origin, www};
use crate::support::etcd::Etcd;
use crate::support::forge::{Forge, Product};
use crate::support::git::PASSWORD;
use crate::support::http::respond;
use crate::support::lab::{Lab, Project, Run};
use serde_json::json;

fn refusing_proxy() -> Witness {
    Witness::start(false, |_| respond(403, "<h1>Access denied</h1>"))
}

#[test]
#[ignore = "needs etcd and git"]
fn whatever_has_a_credential_goes_around_the_proxy() {
    let lab = Lab::new();
    lab.declare(www("192.0.2.1"));
    let forge = Forge::of(&lab, Product::GitLab);
    let git = forge.origin.serve(false);
    let receiver = Witness::start(false, |_| respond(200, ""));
    let etcd = Etcd::start();
    etcd.ctl(&["user", "add", "root:etcd-word"]);
    etcd.ctl(&["auth", "enable"]);
    set_source(&lab, json!({"url": git.url, "username": "bot", "password": PASSWORD}));
    lab.configure(|config| {
        config["notifications"] = json!([{"type": "slack", "url": format!("{}/hook-word", receiver.url())}]);
        config["election"] = json!({"etcd": {"endpoints": etcd.urls, "username": "root", "password": "etcd-word"}});
        let urls = ["/providers/dns/url", "/forge/url", "/source/url", "/notifications/0/url"];
        for pointer in urls.into_iter().chain(["/election/etcd/endpoints/0"]) {
            let url = config.pointer_mut(pointer).unwrap();
            *url = seemingly_remote(url.as_str().unwrap()).into();
        }
    });
    let proxy = refusing_proxy();
    for (variable, address) in [("HTTP_PROXY", "192.0.2.2"), ("all_proxy", "192.0.2.3")] {
        lab.declare(www(address));
        let revision = forge.origin.commit();
        let run = Run::of(lab.command(&["run", "--once"]).env(variable, proxy.url()));
        assert_eq!(proxy.take_heard(), [""; 0]);
        run.exits(0);
        assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), [address]);
        assert_eq!(forge.origin.status()["revision"], revision);
        assert_eq!(forge.states(&revision).last().unwrap(), "success");
    }
    assert!(receiver.take_heard()[0].contains("/hook-word"));

    git.set_down(true);
    Run::of(lab.command(&["run", "--once"]).env("HTTP_PROXY", proxy.url())).exits(2).says("only for `https://` URLs");
}

#[test]
fn a_kubernetes_token_goes_around_the_proxy() {
    let lab = Lab::new();
    let proxy = refusing_proxy();
    let api = Witness::start(false, |_| respond(401, ""));
    let kubeconfig = json!({
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "bot"}}],
        "clusters": [{"name": "lab", "cluster": {"server": seemingly_remote(api.url())}}],
        "users": [{"name": "bot", "user": {"token": "kube-word"}}],
    });
    lab.write("../kubeconfig", kubeconfig.to_string());
    lab.configure(|config| config["providers"]["k8s"] = json!({"type": "kubernetes", "kubeconfig": "kubeconfig"}));
    Run::of(lab.command(&["doctor"]).env("HTTPS_PROXY", proxy.url()));
    assert_eq!(proxy.take_heard(), [""; 0]);
    assert!(!api.take_heard().is_empty());
}

#[test]
fn status_takes_the_proxy_only_without_a_token() {
    let lab = Project::new();
    let proxy = refusing_proxy();
    let server = Witness::start(false, |_| respond(401, ""));
    let url = seemingly_remote(server.url());
    let run = |arguments: &[&str], token: &str| {
        Run::of(lab.command(arguments).env("HTTP_PROXY", proxy.url()).env("TRUEUP_TOKEN", token)).exits(2)
    };
    run(&["status", "--url", &url], "status-word").says("refused the token");
    assert_eq!(proxy.take_heard(), [""; 0]);
    assert!(server.take_heard()[0].contains("Bearer status-word"));

    run(&["status", "--url", &url], "").says("a proxy or firewall answered 403").omits("listenToken");
    assert_eq!(proxy.take_heard().len(), 1);
    assert_eq!(server.take_heard(), [""; 0]);
}

#[test]
fn a_git_server_that_asks_for_the_password_of_the_proxy_does_not_get_it() {
    let (lab, _origin) = with_origin();
    let proxy = refusing_proxy();
    let server = Witness::start(false, |_| with_header(respond(407, ""), "proxy-authenticate", "Basic realm=\"lab\""));
    set_source(&lab, json!({"url": seemingly_remote(server.url()) + "/origin.git"}));
    let with_login = proxy.url().replace("://", "://bot:proxy-word@");
    Run::of(lab.command(&["run", "--once"]).env("HTTP_PROXY", with_login)).exits(2);
    let heard = server.take_heard().join("\n");
    assert!(heard.contains("/info/refs") && !heard.contains("authorization"), "{heard}");
}
