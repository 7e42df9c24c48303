//! Every type, and the bytes that are served for what is declared.

use super::{SERVERS, lab_on};
use crate::support::lab::{Lab, Project};
use crate::support::pdns::{Release, Storage};
use crate::support::process::succeed;
use crate::support::{manifest, zone};
use serde_json::{Value, json};
use std::process::Command;

/// As BIND reads them too. Each has a name of its own.
const EVERY_TYPE: &str = r#"AFSDB 1 afs.lab.test.
APL 1:192.0.2.0/24 !2:2001:db8::/32
CAA 0 issue "ca.test; a=\"b\""
CDNSKEY 257 3 13 AQIDBA==
CDS 1 13 1 0c72ac70b745ac19998811b131d662c9ac69dbdb
CERT PKIX 2 RSASHA256 AQID BA==
CSYNC 7 3 AAAA A NS
DHCID AAIBY2/AuCccgoJbsaxcQc9TUapptP69lOjxfNuVAA2kjEA=
DLV 1 13 1 0c72ac70b745ac19998811b131d662c9ac69dbdb
EUI48 00-00-5E-00-53-2A
EUI64 00-00-5e-ef-10-00-00-2a
HINFO x86 "Debian 12"
IPSECKEY 10 1 2 192.0.2.1 AQIDBA==
IPSECKEY 10 0 2 . AQIDBA==
IPSECKEY 10 3 2 gateway.lab.test. AQIDBA==
KEY 256 3 13 AQIDBA==
KX 10 kx.lab.test.
L32 10 192.0.2.0
L64 10 2001:db8:0:1
LOC 52 22 23.5 N 4 53 32 W -2.25m 15m 100m 3m
LOC 0 0 0 N 0 0 0 E 0m
LP 10 l64.lab.test.
MB mail.lab.test.
MG ops.lab.test.
MINFO first\.last.lab.test. errors.lab.test.
MR ops.lab.test.
NAPTR 1 2 "u" "E2U+sip" "!^(.*)$!sip:\\1@lab.test!" .
NID 10 14:4fff:ff20:ee64
OPENPGPKEY AQIDBA==
RP first\.last.lab.test. .
SMIMEA 3 1 0 0c72ac70
SVCB 1 . alpn=h2 key7="/q{?dns}" key8 key9="\000\029" key998="a b" mandatory=key7
TYPE65280 \# 3 0a 1b2c
URI 10 1 "https://lab.test/"
ZONEMD 1 1 240 0c72ac70b745ac19998811b1"#;

/// How BIND prints a value that it has read from a zone file. `dig` prints alike what has the same bytes.
fn by_bind(rtype: &str, value: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let zone = format!("@ 1 SOA a.test. a.test. 1 1 1 1 1\n@ 1 NS a.test.\nr 1 {rtype} {value}\n");
    std::fs::write(file.path(), zone).unwrap();
    let arguments = ["-D", "-q", "-i", "none", "-k", "ignore", "lab.test"];
    let printed = succeed(Command::new("named-checkzone").args(arguments).arg(file.path()));
    let line = printed.lines().find(|line| line.starts_with("r.lab.test.")).unwrap();
    line.split_whitespace().skip(4).collect()
}

fn declare(lab: &Lab, ttl: u32, records: &[Value]) {
    let list = json!(records).to_string().replace('\u{7f}', "\\u007f");
    lab.declare(zone("lab.test", &format!("ttl: {ttl}, records: {list}")));
}

#[test]
#[ignore = "needs PowerDNS, PostgreSQL and BIND's tools"]
fn every_type_is_served_as_bind_reads_it_survives_a_new_ttl_and_is_imported() {
    let cases: Vec<_> = EVERY_TYPE.lines().map(|line| line.split_once(' ').unwrap()).enumerate().collect();
    let record =
        |(n, (rtype, value)): &(usize, (&str, &str))| json!({"name": format!("r{n}"), "type": rtype, "value": value});
    let records: Vec<Value> = cases.iter().map(record).collect();
    for server in SERVERS {
        let lab = lab_on(server);
        for ttl in [60, 120] {
            declare(&lab, ttl, &records);
            lab.converge();
        }
        for (number, (rtype, value)) in &cases {
            let answers = lab.dns.dig(&format!("r{number}.lab.test"), rtype);
            let served: Vec<String> = answers.iter().map(|line| line.split_whitespace().skip(2).collect()).collect();
            assert_eq!(served, [by_bind(rtype, value)], "{rtype} {value}");
        }

        lab.declare("");
        lab.policy("release: [DnsZone/lab.test]");
        lab.apply().exits(0);
        lab.policy("");
        lab.run(&["import", "--zone", "lab.test"]).exits(0).omits("Not managed").omits("left out");
        let plan = lab.run(&["plan", "-o", "json"]).json();
        let is_adopted_as_it_is =
            |found: &&Value| found["action"] == "adopt" && found["changes"].as_array().is_none_or(Vec::is_empty);
        assert_eq!(plan["resources"].as_array().unwrap().iter().filter(is_adopted_as_it_is).count(), cases.len() + 1);
    }
}

fn any_text(random: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(1..=most)).map(|_| *random.choice(pieces).unwrap()).collect()
}

fn counted(text: &[u8]) -> Vec<u8> {
    [&[u8::try_from(text.len()).unwrap()], text].concat()
}

#[test]
#[ignore = "needs PowerDNS and PostgreSQL"]
fn random_texts_are_served_byte_for_byte_by_every_release() {
    const PIECES: [&str; 16] =
        ["a", "Z", "1", "092", " ", "\\", "\"", "'", "é", "\t", "=", ",", "\u{1}", ";", "(", ")"];
    let seed = std::env::var("TRUEUP_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let escaped = |text: &str| text.bytes().map(|byte| format!("\\{byte:03}")).collect::<String>();
    for server in SERVERS {
        let (lab, mut records, mut wanted) = (lab_on(server), Vec::new(), Vec::new());
        let mut add = |rtype: &'static str, value: Value, bytes: Vec<u8>| {
            let name = format!("r{}.lab.test", records.len());
            records.push(json!({"name": name, "type": rtype, "value": value}));
            wanted.push((name, rtype, value, bytes));
        };
        add("TXT", json!(r"C:\temp\share"), counted(br"C:\temp\share"));
        for _ in 0..8 {
            let text = any_text(&mut random, &PIECES, 300);
            add("TXT", json!(text), text.as_bytes().chunks(255).flat_map(counted).collect());
            let strings = [(); 2].map(|()| any_text(&mut random, &PIECES, 8));
            add("TXT", json!({"strings": strings}), strings.iter().flat_map(|text| counted(text.as_bytes())).collect());
            // dig refuses a NAPTR record whose expression is malformed, but takes any service.
            let text = any_text(&mut random, &PIECES, 12);
            let bytes = [&[0, 1, 0, 2, 0][..], &counted(text.as_bytes()), &[0, 0]].concat();
            add("NAPTR", json!(format!("1 2 \"\" \"{}\" \"\" .", escaped(&text))), bytes);
            // The last three pieces have no spelling here.
            let text = any_text(&mut random, &PIECES[..13], 12);
            let bytes = [&[0, 1, 0, 3, 0, 0][..], &counted(text.as_bytes())].concat();
            add("SVCB", json!(format!("1 . key768=\"{}\"", escaped(&text))), bytes);
        }
        for ttl in [60, 120] {
            declare(&lab, ttl, &records);
            lab.converge();
        }
        for (name, rtype, value, bytes) in wanted {
            assert_eq!(lab.dns.served_bytes(&name, rtype), [bytes], "{rtype} {value}");
        }
    }
}

#[test]
fn what_no_server_would_take_is_refused_with_the_fix() {
    let project = Project::new();
    let cases = [
        ("10.in-addr.arpa", "name: 10.0.0.6, type: PTR, value: a.test.", "for 10.0.0.6, write `6.0.0`"),
        ("lab.test", "name: '@', type: DS, value: 1 13 2 aabb", "belong in its parent zone"),
        ("lab.test", "name: a, type: NS, value: .", "not a valid NS value"),
        ("lab.test", "name: a, type: SVCB, value: '1 . key700=\"a;b\"'", "PowerDNS cannot store `;`"),
        ("lab.test", "name: a, type: RP, value: 'first\\.last. info'", "is not an email address"),
        ("lab.test", "name: a, type: RP, value: 'first\\.last.. info'", "is not an email address"),
        ("lab.test", "name: a, type: RRSIG, value: x", "the server makes the RRSIG records itself"),
        ("lab.test", "name: a, type: TYPE1, value: x", "write `type: A`"),
        ("lab.test", "name: a, type: HIP, value: x", "write `type: TYPE55`"),
        ("lab.test", "name: a, type: CNMAE, value: x", "did you mean `CNAME`?"),
        ("lab.test", "name: a, type: MX, value: {strings: [a]}", "MX records take no `strings`"),
        ("lab.test", "name: a, type: TXT, value: a, ptr: true", "`ptr` is only for A and AAAA"),
    ];
    for (name, record, said) in cases {
        project.declare(zone(name, &format!("records: [{{{record}}}]")));
        project.run(&["validate"]).exits(2).says(said).says("main.yaml:5");
    }
}

#[test]
#[ignore = "needs PowerDNS"]
fn an_automatic_hint_is_refused_where_it_would_make_the_zone_unreadable() {
    for (server, code) in [((Release::V49, Storage::Lmdb), 2), ((Release::V47, Storage::Sqlite), 0)] {
        let lab = lab_on(server);
        lab.declare(zone("lab.test", "records: [{name: www, type: HTTPS, value: 1 . ipv4hint=auto}]"));
        let run = lab.apply().exits(code);
        assert_eq!(run.all().contains("list the addresses in the hint"), code == 2);
        assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "HTTPS").is_empty(), code == 2);
    }
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_lua_record_needs_permission() {
    let lab = lab_on((Release::V47, Storage::Sqlite));
    lab.declare(zone("lab.test", r#"records: [{name: www, type: LUA, value: 'A "\"192.0.2.1\""'}]"#));
    lab.apply_without_writes().exits(2).says("allow: [luaRecords]");
    lab.configure(|config| config["providers"]["dns"]["allow"] = json!(["luaRecords"]));
    lab.converge();
    assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "LUA"), [r#"A "\"192.0.2.1\"""#]);
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_type_that_the_server_is_too_old_for_is_given_by_its_number() {
    let lab = lab_on((Release::V47, Storage::Sqlite));
    lab.declare(zone("lab.test", r#"records: [{name: pay, type: WALLET, value: '"a" "b"'}]"#));
    lab.apply().exits(2).says("write `type: TYPE262`");
    lab.declare(zone("lab.test", r"records: [{name: pay, type: TYPE262, value: '\# 4 01610162'}]"));
    lab.converge();
    assert_eq!(lab.dns.dig("pay.lab.test", "TYPE262").len(), 1);
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_set_that_the_server_refuses_fails_alone() {
    let lab = lab_on((Release::V51, Storage::Sqlite));
    lab.declare(zone("lab.test", "exclusive: true"));
    lab.converge();
    lab.dns.pdnsutil("rrset add lab.test lua.lab.test LUA 60 A\t\"1\"");
    let many =
        (0..20).map(|number| format!("{{name: h{number}, type: A, value: 192.0.2.1}}")).collect::<Vec<_>>().join(", ");
    let beside = "{name: lua, type: TXT, value: a}, {name: h1, type: SVCB, value: '1 . key700=\"\"'}";
    lab.declare(zone("lab.test", &format!("exclusive: true, records: [{many}, {beside}]")));
    lab.apply().exits(2).says("21 created").says("2 failed").says("Lua records is not allowed");
    assert_eq!([lab.dns.dig("h1.lab.test", "A").len(), lab.dns.dig("lua.lab.test", "TXT").len()], [1, 1]);
}

#[test]
fn ptr_records_follow_plain_addresses() {
    let lab = Lab::new();
    lab.dns.api.create_zone("8.b.d.0.1.0.0.2.ip6.arpa");
    let records = "{name: nas, type: A, values: [192.0.2.6, 192.0.2.7], ptr: true}, {name: nas, type: AAAA, value: '2001:db8::6', ptr: true}";
    lab.declare(zone("lab.test", &format!("records: [{records}]")) + &zone("2.0.192.in-addr.arpa", ""));
    lab.converge();
    let pointers = || [6, 7, 8].map(|host| lab.dns.dig(&format!("{host}.2.0.192.in-addr.arpa"), "PTR").concat());
    assert_eq!(pointers(), ["3600 PTR nas.lab.test.", "3600 PTR nas.lab.test.", ""]);
    assert_eq!(lab.dns.dig(&format!("6.{}8.b.d.0.1.0.0.2.ip6.arpa", "0.".repeat(23)), "PTR").len(), 1);
    lab.edit("main.yaml", "192.0.2.7", "192.0.2.8");
    lab.converge();
    assert_eq!(pointers(), ["3600 PTR nas.lab.test.", "", "3600 PTR nas.lab.test."]);

    lab.write(
        "more.yaml",
        manifest("DnsRecords", "more", "zone: lab.test, records: [{name: b, type: A, value: 192.0.2.6, ptr: true}]"),
    );
    lab.plan().exits(2).says("the PTR record of 6.2.0.192.in-addr.arpa is declared twice");
    lab.edit("more.yaml", "192.0.2.6", "198.51.100.6");
    lab.plan().exits(2).says("no reverse zone covers 198.51.100.6");
}
