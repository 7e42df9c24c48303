//! The PowerDNS simulator: by itself, and beside the real server.

mod differential;

use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tokio::net::UdpSocket;

use crate::harness::{Answer, Sim, client, row, rows, text};

const ZONE: &str = "/zones/a.test.";

/// A type, content as sent, and how it reads back unless it is refused.
const SPELLINGS: &[(&str, &str, Option<&str>)] = &[
    ("A", "192.0.2.1", Some("192.0.2.1")),
    ("A", "192.0.2.01", None),
    ("A", "192.0.2.1 ", None),
    ("AAAA", "2001:0DB8:0:0:0:0:0:1", Some("2001:db8::1")),
    ("AAAA", "2001:db8:0:1:1:1:1:1", Some("2001:db8:0:1:1:1:1:1")),
    ("AAAA", "::ffff:c000:201", Some("::ffff:192.0.2.1")),
    ("AAAA", "::c000:201", Some("::192.0.2.1")),
    ("AAAA", "::ffff:192.0.2.1", None),
    ("CNAME", "Web.Lab.test.", Some("Web.Lab.test.")),
    ("CNAME", "web.lab.test", None),
    ("CNAME", "b\u{fc}ro.test.", None),
    ("PTR", "web.lab.test.", Some("web.lab.test.")),
    ("NS", "ns1.lab.test.", Some("ns1.lab.test.")),
    ("MX", "10 Mail.lab.test.", Some("10 Mail.lab.test.")),
    ("MX", "0 .", Some("0 .")),
    ("MX", "010 mail.lab.test.", None),
    ("MX", "10  mail.lab.test.", None),
    ("MX", "10 my_mail.lab.test.", None),
    ("SRV", "0 5 6443 api.lab.test.", Some("0 5 6443 api.lab.test.")),
    ("SRV", "0 5 65536 api.lab.test.", None),
    ("CAA", "0 ISSUE \"ca.test\"", Some("0 ISSUE \"ca.test\"")),
    ("CAA", "0 issue ca.test", None),
    ("TXT", r#""a\;b \065 \"c\"" "d""#, Some(r#""a\;b \065 \"c\"" "d""#)),
    ("TXT", "\"\u{e9}\"", Some("\"\u{e9}\"")),
    ("TXT", "\"\"", Some("\"\"")),
    ("TXT", "bare", None),
    ("TXT", r#""a""b""#, None),
    ("TXT", r#""a"  "b""#, None),
    ("SSHFP", "4 200 ABCD", Some("4 200 abcd")),
    ("TLSA", "3 1 1 ABCD", Some("3 1 1 abcd")),
    ("DS", "1 13 200 abcd", Some("1 13 200 abcd")),
    ("DS", "1 13 200 ab cd", None),
    (
        "HTTPS",
        "1 . alpn=h2,h3 port=8443 ipv4hint=192.0.2.2,192.0.2.1",
        Some("1 . alpn=h2,h3 port=8443 ipv4hint=192.0.2.2,192.0.2.1"),
    ),
    ("HTTPS", "1 . port=8443 alpn=h2", None),
    ("HTTPS", "1 . alpn=\"h2\"", None),
    ("SVCB", "0 svc.lab.test.", Some("0 svc.lab.test.")),
    ("NAPTR", r#"1 2 "u" "sip" "" sip.lab.test."#, Some(r#"1 2 "u" "sip" "" sip.lab.test."#)),
    ("URI", r#"1 2 "https://lab.test/""#, Some(r#"1 2 "https://lab.test/""#)),
    (
        "LOC",
        "52 22 23.000 N 4 53 32.000 E 2.00m 1.00m 10000.00m 10.00m",
        Some("52 22 23.000 N 4 53 32.000 E 2.00m 1.00m 10000.00m 10.00m"),
    ),
    ("LOC", "52 N 4 E 2m", None),
];

struct Server {
    client: Client,
    url: String,
    key: String,
    port: u16,
}

impl Server {
    fn of(sim: &Sim) -> Self {
        let dns = &sim.description["dns"];
        let port = dns["port"].as_u64().unwrap().try_into().unwrap();
        Self { client: client(&[]), url: text(&dns["url"]).to_owned(), key: text(&dns["apiKey"]).to_owned(), port }
    }

    fn anonymous(&self, method: &str, path: &str) -> RequestBuilder {
        self.client.request(method.parse().unwrap(), format!("{}/api/v1/servers/localhost{path}", self.url))
    }

    async fn call(&self, method: &str, path: &str, body: &Value) -> Answer {
        let request = self.anonymous(method, path).header("x-api-key", &self.key).header("accept", "application/json");
        Answer::to(if body.is_null() { request } else { request.json(body) }).await
    }

    async fn patch(&self, rrsets: &[Value]) -> u16 {
        self.call("PATCH", ZONE, &json!({"rrsets": rrsets})).await.status
    }

    async fn zone(&self) -> Value {
        self.call("GET", ZONE, &Value::Null).await.body
    }

    async fn rrset(&self, name: &str) -> Value {
        row(&self.zone().await["rrsets"], "name", format!("{name}.a.test."))
    }
}

fn new_zone(name: &str) -> Value {
    json!({"name": name, "kind": "Native", "nameservers": ["ns1.lab.test."]})
}

fn replace(name: &str, kind: &str, contents: &[&str]) -> Value {
    let records: Value = contents.iter().map(|content| json!({"content": content})).collect();
    json!({"changetype": "REPLACE", "name": format!("{name}.a.test."), "type": kind, "ttl": 300, "records": records})
}

fn delete(name: &str, kind: &str) -> Value {
    json!({"changetype": "DELETE", "name": format!("{name}.a.test."), "type": kind})
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

fn commented(rrset: Value, content: &str) -> Value {
    with(rrset, "comments", json!([{"content": content, "account": "ops"}]))
}

async fn with_zone() -> (Sim, Server) {
    let sim = Sim::start().await;
    let server = Server::of(&sim);
    assert_eq!(server.call("POST", "/zones", &new_zone("a.test.")).await.status, 201);
    (sim, server)
}

#[tokio::test]
async fn content_must_be_in_the_servers_spelling() {
    let (_sim, server) = with_zone().await;
    for (index, (kind, sent, read)) in SPELLINGS.iter().enumerate() {
        let name = format!("r{index}");
        assert_eq!(
            server.patch(&[replace(&name, kind, &[sent])]).await,
            if read.is_some() { 204 } else { 422 },
            "{sent}"
        );
        assert_eq!(server.rrset(&name).await["records"][0]["content"].as_str(), *read);
    }
}

#[tokio::test]
async fn a_patch_is_atomic_and_runs_in_order() {
    let (_sim, server) = with_zone().await;
    server.patch(&[replace("www", "A", &["192.0.2.1"])]).await;
    let before = server.zone().await;
    let (remove, alias) = (delete("www", "A"), replace("www", "CNAME", &["web.lab.test."]));
    assert_eq!(server.patch(&[remove.clone(), alias.clone(), replace("bad", "A", &["x"])]).await, 422);
    assert_eq!(server.patch(&[alias.clone(), remove.clone()]).await, 422);
    assert_eq!(server.zone().await, before);
    assert_eq!(server.patch(&[remove, alias]).await, 204);
    assert_eq!(server.patch(&[]).await, 204);
    assert!(server.zone().await["serial"].as_u64() >= before["serial"].as_u64().map(|serial| serial + 2));
}

#[tokio::test]
async fn comments_survive_a_replacement_and_can_be_searched() {
    let (_sim, server) = with_zone().await;
    server.patch(&[commented(replace("www", "A", &["192.0.2.1"]), "owner: lab")]).await;
    server.patch(&[replace("www", "A", &["192.0.2.2"])]).await;
    let found = server.call("GET", "/search-data?q=owner*&object_type=comment", &Value::Null).await.body;
    assert_eq!((rows(&found).len(), &found[0]["name"]), (1, &json!("www.a.test.")));
    server.patch(&[replace("www", "A", &[])]).await;
    assert_eq!(server.rrset("www").await, Value::Null);
}

#[tokio::test]
async fn a_body_over_two_mebibytes_gets_a_bare_400() {
    let (_sim, server) = with_zone().await;
    for (length, status) in [(2 << 20, 204), ((2 << 20) + 1, 400)] {
        let body = r#"{"rrsets":[]}"#.to_owned() + &" ".repeat(length - 13);
        assert_eq!(
            Answer::to(server.anonymous("PATCH", ZONE).header("x-api-key", &server.key).body(body)).await.status,
            status
        );
    }
    let stranger = Answer::to(server.anonymous("GET", ZONE)).await;
    assert_eq!((stranger.status, stranger.body), (401, json!("Unauthorized")));
}

#[tokio::test]
async fn switching_dnssec_off_destroys_the_key() {
    let (_sim, server) = with_zone().await;
    let mut keys = Vec::new();
    for dnssec in [true, true, false, true] {
        server.call("PUT", ZONE, &json!({"dnssec": dnssec})).await;
        keys.push(server.call("GET", &format!("{ZONE}/cryptokeys"), &Value::Null).await.body[0]["ds"].clone());
    }
    assert!(keys[0].is_array() && keys[0] == keys[1] && keys[2].is_null() && keys[3] != keys[0]);
}

#[tokio::test]
async fn records_are_served_over_udp_and_junk_is_ignored() {
    let (_sim, server) = with_zone().await;
    server.patch(&[replace("www", "A", &["192.0.2.1"])]).await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect(("127.0.0.1", server.port)).await.unwrap();
    let query = b"\x12\x34\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x03www\x01a\x04test\x00\x00\x01\x00\x01";
    for length in [0, 5, 14, query.len()] {
        socket.send(&query[..length]).await.unwrap();
    }
    let mut answer = [0; 512];
    let length = socket.recv(&mut answer).await.unwrap();
    assert_eq!(answer[..8], [0x12, 0x34, 0x84, 0, 0, 1, 0, 1]);
    assert!(answer[..length].ends_with(&[0, 4, 192, 0, 2, 1]));
}
