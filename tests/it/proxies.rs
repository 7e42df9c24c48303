//! A site where every server has a private authority, and is reached through a proxy.

use crate::daemon::{set_source, www};
use crate::support::authority::Authority;
use crate::support::forge::{Forge, Product};
use crate::support::git::PASSWORD;
use crate::support::http::{Server, respond};
use crate::support::lab::{Lab, Run};
use crate::support::proxy::{PROXY_PASSWORD, Proxy};
use serde_json::{Value, json};

const SERVERS: [&str; 5] = ["dns.lab.test", "forge.lab.test", "git.lab.test", "news.lab.test", "pve.lab.test"];

#[test]
#[ignore = "needs git and openssl"]
fn providers_git_the_forge_and_notifications_all_take_the_proxy_and_the_authority() {
    let (lab, proxy, authority) = (Lab::new(), Proxy::start(), Authority::new());
    lab.declare(www("192.0.2.1"));
    let forge = Forge::of(&lab, Product::GitLab);
    let (git, receiver) = (forge.origin.serve(false), Server::start(false, |_| Some(respond(200, ""))));
    set_source(&lab, json!({"url": git.url, "username": "bot", "password": PASSWORD}));
    let sections = ["/providers/dns", "/forge", "/source", "/notifications/0", "/providers/pve"];
    lab.configure(|config| {
        config["notifications"] = json!([{"type": "json", "url": receiver.url}]);
        for (section, name) in sections.into_iter().zip(SERVERS) {
            let url = &mut config.pointer_mut(section).unwrap()["url"];
            *url = proxy.publish(name, url.as_str().unwrap(), &authority).into();
        }
    });
    let once = |variables: &[(&str, &str)]| {
        Run::of(lab.command(&["run", "--once"]).envs(variables.iter().copied()))
            .omits(PROXY_PASSWORD)
            .omits("proxy/pass")
    };
    let applies = |address: &str, variables: &[(&str, &str)]| {
        lab.declare(www(address));
        let revision = forge.origin.commit();
        once(variables).exits(0);
        assert_eq!(proxy.take_reached(), SERVERS);
        assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), [address]);
        assert_eq!(forge.origin.status()["revision"], revision);
        assert_eq!(forge.states(&revision).last().unwrap(), "success");
    };
    // Proxmox is trusted by its fingerprint throughout.
    let trust = |file: Value| {
        for section in &sections[..4] {
            lab.configure(|config| config.pointer_mut(section).unwrap()["caFile"] = file.clone());
        }
    };

    trust(json!(authority.file));
    applies("192.0.2.2", &[("https_proxy", &proxy.url)]);
    trust(Value::Null);
    applies("192.0.2.3", &[("ALL_PROXY", &proxy.url), ("SSL_CERT_FILE", authority.file.to_str().unwrap())]);

    let stranger = Authority::new();
    trust(json!(stranger.file));
    once(&[("HTTPS_PROXY", &proxy.url)]).exits(2).says("set `source.caFile`").says("is not trusted");
    assert_eq!(proxy.take_reached(), ["pve.lab.test"]);
    let wrong = proxy.url.replace(PROXY_PASSWORD, "wrong");
    let refused = once(&[("HTTPS_PROXY", &wrong)]).exits(2);
    refused.says("origin.git through the proxy http://127.0.0.1:").says("https://dns.lab.test through the proxy");
}
