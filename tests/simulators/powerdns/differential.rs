//! The same requests and queries, sent to the simulator and to PowerDNS 4.7.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{SPELLINGS, Server, ZONE, commented, delete, new_zone, replace, with};
use crate::harness::{Process, Sim, client, eventually};

const SQL_SCHEMA: &str = "/usr/share/pdns-backend-sqlite3/schema/schema.sqlite3.sql";

async fn real_server(dir: &Path) -> (Process, Server) {
    let database = dir.join("pdns.db");
    assert!(
        Command::new("sqlite3").arg(&database).stdin(fs::File::open(SQL_SCHEMA).unwrap()).status().unwrap().success()
    );
    // Someone else may take one of its ports before it has bound them.
    for _ in 0..5 {
        let (mut process, server) = start(dir, &database);
        let has_started = async || match process.0.try_wait().unwrap() {
            Some(_) => Some(false),
            None => server.anonymous("GET", "").send().await.is_ok().then_some(true),
        };
        if eventually("pdns_server", has_started).await {
            return (process, server);
        }
    }
    panic!("pdns_server keeps exiting at its start");
}

fn start(dir: &Path, database: &Path) -> (Process, Server) {
    let api_port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let port = UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // An empty security-poll-suffix keeps the server from asking the internet about its version.
    let settings = format!(
        "launch=gsqlite3 gsqlite3-database={} gsqlite3-dnssec=yes socket-dir={} local-address=127.0.0.1 local-port={port} \
         query-local-address=127.0.0.1 security-poll-suffix= api=yes api-key=key webserver-address=127.0.0.1 \
         webserver-port={api_port} disable-syslog=yes cache-ttl=0 query-cache-ttl=0 negquery-cache-ttl=0",
        database.display(),
        dir.display()
    );
    fs::write(dir.join("pdns.conf"), settings.replace(' ', "\n")).unwrap();
    let mut command = Command::new("pdns_server");
    command.arg(format!("--config-dir={}", dir.display())).stdout(Stdio::null()).stderr(Stdio::null());
    let process = Process(command.spawn().unwrap());
    let server =
        Server { client: client(&[]), url: format!("http://127.0.0.1:{api_port}"), key: "key".to_owned(), port };
    (process, server)
}

/// Drops what is random or dated, and orders lists of objects, whose order nobody promises.
fn normalise(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|key, _| !["modified_at", "dnskey", "ds", "version"].contains(&key.as_str()));
            object.sort_keys();
            object.values_mut().for_each(normalise);
        }
        Value::Array(list) => {
            list.iter_mut().for_each(normalise);
            list.sort_by_key(Value::to_string);
        }
        _ => {}
    }
}

struct Pair {
    servers: [Server; 2],
    differences: Vec<String>,
}

impl Pair {
    fn compare(&mut self, what: &str, [simulated, real]: [String; 2]) {
        if simulated != real {
            self.differences.push(format!("{what}\n  simulated: {simulated}\n  real:      {real}"));
        }
    }

    async fn call(&mut self, method: &str, path: &str, body: Value) {
        let outcome = async |server: &Server| {
            let mut answer = server.call(method, path, &body).await;
            normalise(&mut answer.body);
            // The wording of a refusal is free.
            if answer.status == 422 { "422".to_owned() } else { format!("{} {}", answer.status, answer.body) }
        };
        let outcomes = [outcome(&self.servers[0]).await, outcome(&self.servers[1]).await];
        self.compare(&format!("{method} {path} {body}"), outcomes);
    }

    async fn get(&mut self, path: &str) {
        self.call("GET", path, Value::Null).await;
    }

    async fn patch(&mut self, rrsets: &[Value]) {
        self.call("PATCH", ZONE, json!({"rrsets": rrsets})).await;
    }

    fn dig(&mut self, name: &str, kind: &str) {
        let answers = self.servers.each_ref().map(|server| {
            let options =
                ["@127.0.0.1", "-p", &server.port.to_string(), "+noall", "+comments", "+answer", "+noedns", name, kind];
            let output = String::from_utf8(Command::new("dig").args(options).output().unwrap().stdout).unwrap();
            let status = output.split("status: ").nth(1).unwrap_or_else(|| panic!("{output}")).split(',').take(1);
            let mut lines: Vec<_> =
                output.lines().filter(|line| !line.is_empty() && !line.starts_with(';')).chain(status).collect();
            lines.sort_unstable();
            lines.join(" | ").to_lowercase()
        });
        self.compare(&format!("dig {name} {kind}"), answers);
    }
}

async fn zones(pair: &mut Pair) {
    let initial = json!([commented(replace("www", "A", &["192.0.2.1"]), "owner: lab")]);
    let soa = json!([{"name": "e.test.", "type": "SOA", "ttl": 60, "records": [{"content": "ns1.lab.test. ops.lab.test. 5 1 2 3 4"}]}]);
    for zone in [
        with(new_zone("A.test."), "rrsets", initial),
        new_zone("a.test."),
        new_zone("b.test"),
        with(new_zone("b.test."), "rrsets", json!([replace("outside", "A", &["192.0.2.1"])])),
        with(new_zone("b.test."), "nameservers", json!(["ns1"])),
        json!({"name": "b.test."}),
        json!({"name": "b.test.", "kind": "Master", "account": "lab", "soa_edit_api": ""}),
        json!({"name": "c.test.", "kind": "Slave", "masters": ["127.0.0.1:1"]}),
        with(new_zone("d.test."), "dnssec", json!(true)),
        with(new_zone("e.test."), "rrsets", soa),
        new_zone("0/26.2.0.192.in-addr.arpa."),
    ] {
        pair.call("POST", "/zones", zone).await;
    }
    for change in [
        json!({"kind": "Native", "account": "", "soa_edit_api": "INCREASE"}),
        json!({"dnssec": true}),
        json!({"dnssec": false}),
    ] {
        pair.call("PUT", "/zones/b.test.", change).await;
        pair.get("/zones/b.test.").await;
    }
    pair.call("DELETE", "/zones/b.test.", Value::Null).await;
    let reverse = "26.2.0.192.in-addr.arpa";
    for path in [
        "",
        "/zones",
        "/zones?dnssec=false",
        "/zones?zone=a.test.&dnssec=false",
        "/zones?zone=b.test.",
        "/zones/b.test.",
    ] {
        pair.get(path).await;
    }
    for id in [
        "d.test./cryptokeys",
        "A.TEST?rrsets=false",
        "a.test.?rrsets=0",
        &format!("0=2F{reverse}."),
        &format!("0=2f{reverse}."),
        &format!("0/{reverse}"),
    ] {
        pair.get(&format!("/zones/{id}")).await;
    }
}

async fn metadata(pair: &mut Pair) {
    for (method, path, body) in [
        ("POST", "", json!({"kind": "X-Owner", "metadata": ["a"]})),
        ("POST", "", json!({"kind": "X-Owner", "metadata": ["a", "b"]})),
        ("POST", "", json!({"kind": "Owner", "metadata": ["a"]})),
        ("PUT", "/X-Other", json!({"metadata": ["c"]})),
        ("PUT", "/ALLOW-AXFR-FROM", json!({"metadata": ["192.0.2.0/24"]})),
        ("PUT", "/SOA-EDIT-API", json!({"metadata": ["OFF"]})),
        ("GET", "/X-Absent", Value::Null),
        ("DELETE", "/X-Other", Value::Null),
        ("GET", "", Value::Null),
    ] {
        pair.call(method, &format!("{ZONE}/metadata{path}"), body).await;
    }
}

async fn record_sets(pair: &mut Pair) {
    let address = |name| replace(name, "A", &["192.0.2.1"]);
    let alias = |name| replace(name, "CNAME", &["www.a.test."]);
    let comment_only = |name| commented(with(address(name), "records", Value::Null), "owner: adopted");
    let disabled = with(address("off"), "records", json!([{"content": "192.0.2.1", "disabled": true}]));
    let soa = with(replace("", "SOA", &["ns1.lab.test. ops.lab.test. 2099010100 1 2 3 4"]), "name", json!("a.test."));
    let patches = [
        vec![
            address("UPPER"),
            address("_x"),
            address("-y"),
            address("*.wild"),
            address("deep.er"),
            alias("alias"),
            disabled,
        ],
        vec![
            replace("many", "A", &["192.0.2.5", "192.0.2.10"]),
            replace("long", "TXT", &[&format!("\"{}\"", "x".repeat(300))]),
        ],
        vec![address("x.*")],
        vec![address("a b")],
        vec![with(address(""), "name", json!("x.other.test."))],
        vec![with(delete("", "A"), "name", json!("x.other.test."))],
        vec![address("twice"), address("TWICE")],
        vec![address("brief"), delete("brief", "A")],
        vec![replace("equal", "AAAA", &["2001:db8::1", "2001:db8:0::1"])],
        vec![alias("www")],
        vec![alias("off")],
        vec![address("alias")],
        vec![replace("two", "CNAME", &["a.test.", "b.test."])],
        vec![with(address("ttl"), "ttl", Value::Null)],
        vec![
            with(address("t1"), "ttl", json!(-1)),
            with(address("t2"), "ttl", json!(1.5)),
            with(address("t3"), "ttl", json!("300")),
        ],
        vec![with(address("x"), "changetype", json!("EXTEND"))],
        vec![comment_only("upper"), comment_only("ghost"), replace("www", "A", &["192.0.2.2"])],
        vec![with(address("x"), "comments", json!([{"content": "no account"}]))],
        vec![
            commented(address("gone"), "a"),
            commented(address("emptied"), "b"),
            commented(replace("all", "TXT", &["\"a\""]), "c"),
        ],
        vec![delete("gone", "A"), replace("emptied", "A", &[]), delete("all", "ANY")],
        vec![commented(replace("bare", "A", &[]), "no records")],
        vec![],
        vec![soa],
    ];
    for patch in patches {
        pair.patch(&patch).await;
    }
    for query in ["", "?rrset_name=OFF.a.test.", "?rrset_name=many.a.test.&rrset_type=A"] {
        pair.get(&format!("{ZONE}{query}")).await;
    }
    for query in [
        "q=owner*&object_type=comment",
        "q=*ADOPTED&object_type=comment&max=5",
        "q=many.a.test",
        "q=a.test&object_type=zone",
        "max=1",
    ] {
        pair.get(&format!("/search-data?{query}")).await;
    }
    for name in ["www", "many", "alias", "x.y.wild", "er", "absent", "ghost", "off"] {
        pair.dig(&format!("{name}.a.test"), "A");
    }
    for (name, kind) in
        [("a.test", "SOA"), ("a.test", "NS"), ("long.a.test", "TXT"), ("www.a.test", "AAAA"), ("other.test", "A")]
    {
        pair.dig(name, kind);
    }
}

#[tokio::test]
#[ignore = "needs pdns_server"]
async fn the_simulator_answers_as_the_real_server_does() {
    let (sim, dir) = (Sim::start().await, TempDir::new().unwrap());
    let (_process, real) = real_server(dir.path()).await;
    let mut pair = Pair { servers: [Server::of(&sim), real], differences: Vec::new() };
    zones(&mut pair).await;
    metadata(&mut pair).await;
    for (index, (kind, content, _)) in SPELLINGS.iter().enumerate() {
        pair.patch(&[replace(&format!("r{index}"), kind, &[content])]).await;
        pair.get(&format!("{ZONE}?rrset_name=r{index}.a.test.")).await;
        pair.dig(&format!("r{index}.a.test"), kind);
        pair.patch(&[delete(&format!("r{index}"), kind)]).await;
    }
    record_sets(&mut pair).await;

    pair.patch(&[with(delete("", "SOA"), "name", json!("a.test."))]).await;
    pair.dig("www.a.test", "A");
    assert!(pair.differences.is_empty(), "{}", pair.differences.join("\n"));
}
