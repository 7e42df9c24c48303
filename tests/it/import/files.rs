//! Zones from BIND's and octoDNS's files.

use super::{list, specs, text};
use crate::support::dns::Backend;
use crate::support::lab::{Lab, Project};
use serde_json::{Value, json};

const ZONE: &str = r#"; A zone as people keep it.
$ORIGIN Shop.test.
$TTL 1h
@   IN  SOA ns1 first\.last ( 2024010101 ; serial
            2h 30M 2w
            300 )
    172800 NS  ns1
    IN 2d NS ns2.example.test.
    60 IN MX 10 mail.eu
ns1     A     192.0.2.53
www IN 5m a   192.0.2.10
        300 A 192.0.2.11
        AAAA  2001:DB8:0::10
*.apps  CNAME @
txt     TXT   "semi; colon (and) \"quotes\" \195\169"
        TXT   bare
_sip._udp SRV 0 5 5060 www
@       CAA   0 issue "ca.test; a=b"
old     DNAME example.test.
svc     HTTPS 1 . alpn="h2,h3" port=8443
office  LOC   52 22 23.000 N 4 53 32.000 E -2.00m
@       DNSKEY 257 3 13 ( AAAA
            BBBB )
other.test. A 192.0.2.1
$GENERATE 1-5/2 dhcp-${10,3} A 192.0.2.$
$INCLUDE parts/eu.inc eu
kept    A     192.0.2.30
$GENERATE 1-2 note$ TXT "\"number $\""
        AAAA  2001:db8::30
last    CNAME www
printer TXT   "a=1" "b=2"
@       SPF   "v=spf1 " "-all"
@       RP    first\.last info
box     HINFO x86 Debian
"#;

fn with_zone_file(project: &Project) {
    project.write("../bind/db.shop", [ZONE.replace('\n', "\r\n").as_bytes(), b"; caf\xe9\r\n"].concat());
    project.write("../bind/parts/eu.inc", "mail A 192.0.2.25\n");
}

/// Each set on one line, sorted.
fn served(lab: &Lab, zone: &str) -> Vec<String> {
    let line = |set: &Value| {
        let mut values: Vec<_> = list(&set["records"]).map(|record| text(&record["content"]).to_lowercase()).collect();
        values.sort();
        format!("{} {} {} {}", text(&set["name"]), set["ttl"], text(&set["type"]), values.join(" | "))
    };
    let mut lines: Vec<_> =
        list(&lab.dns.api.zone(zone)["rrsets"]).filter(|set| set["type"] != "SOA").map(line).collect();
    lines.sort();
    lines
}

#[test]
#[ignore = "needs PowerDNS and BIND's tools"]
fn a_zone_file_is_served_as_bind_reads_it() {
    let lab = Lab::start(Backend::SQLITE, &["--standalone"]);
    with_zone_file(&lab);
    lab.run(&["import", "--zone-file", "../bind/db.shop", "--without-dnssec"])
        .exits(0)
        .says("it lies outside the zone shop.test (../bind/db.shop:24)")
        .says("keys and signatures do not carry over");
    lab.converge();

    let mut bind = std::process::Command::new("named-checkzone");
    bind.current_dir(lab.root.path().join("bind")).args(["-q", "-i", "none", "-D", "-o", "-", "shop.test", "db.shop"]);
    let dump = crate::support::process::succeed(&mut bind).to_lowercase();
    let records: Vec<Vec<&str>> = dump.lines().map(|line| line.split_whitespace().collect()).collect();
    let records: Vec<_> = records.iter().filter(|words| !["dnskey", "soa"].contains(&words[3])).collect();
    let ours = served(&lab, "shop.test");
    assert_eq!(ours.iter().map(|line| line.split(" | ").count()).sum::<usize>(), records.len());
    for words in records {
        let head = format!("{} {} {} ", words[0], words[1], words[3].to_uppercase());
        let value =
            words[4..].join(" ").replace("\"h2,h3\"", "h2,h3").replace("1m 10000m 10m", "1.00m 10000.00m 10.00m");
        let has_it =
            |line: &String| line.strip_prefix(&head).is_some_and(|values| values.split(" | ").any(|own| own == value));
        assert!(ours.iter().any(has_it), "no {head}{value} in {ours:#?}");
    }
    let soa = lab.dns.dig("shop.test", "SOA").concat();
    assert!(
        soa.starts_with("3600 SOA ns1.shop.test. first\\.last.shop.test. ") && soa.ends_with(" 7200 1800 1209600 300"),
        "{soa}"
    );
}

#[test]
fn a_file_needs_no_configuration_and_a_second_import_adds_only_what_is_new() {
    let project = Project::new();
    with_zone_file(&project);
    let arguments = ["import", "../fresh", "--zone-file", "../bind/db.shop", "--provider", "inner", "--without-dnssec"];
    let import = || project.run(&arguments).exits(0);
    import();
    import().says("Found nothing to import");
    project.write("../bind/parts/eu.inc", "new 60 A 192.0.2.26\n");
    import().says("DnsRecords/shop.test");
    let specs = specs(&project, "../fresh");
    assert_eq!(specs["DnsZone/shop.test"]["provider"], "inner");
    assert_eq!(
        specs["DnsRecords/shop.test"]["records"],
        json!([{"name": "new.eu", "type": "A", "value": "192.0.2.26"}])
    );
}

#[test]
fn a_signed_zone_file_is_refused_since_its_keys_would_be_left_behind() {
    let project = Project::new();
    with_zone_file(&project);
    let refused = project.run(&["import", "../fresh", "--zone-file", "../bind/db.shop"]).exits(2);
    refused.says("the zone shop.test is signed").says("pdnsutil import-zone-key").says("--without-dnssec");
    assert!(!project.root.path().join("fresh").exists());
}

#[test]
fn a_zone_file_reads_the_same_with_any_line_ends() {
    let lines =
        ["$ORIGIN a.test.", "$TTL 60 ; a minute", "@ NS ns.b.test.", "www A 192.0.2.1", " TXT \"a\u{a0}b\"", ""];
    let [unix, windows, old_mac] = ["\n", "\r\n", "\r"].map(|line_end| {
        let project = Project::new();
        project.write("../a.zone", lines.join(line_end));
        project.run(&["import", "../fresh", "--zone-file", "../a.zone"]).exits(0);
        specs(&project, "../fresh")
    });
    assert!(json!(unix).to_string().contains("a\u{a0}b"), "{unix:?}");
    assert_eq!([&windows, &old_mac], [&unix, &unix]);
}

#[test]
fn faults_name_their_file_and_line_and_nothing_is_written() {
    let project = Project::new();
    let long = format!("$ORIGIN {}.\n$GENERATE 1-999999 h$ 1 A 192.0.2.1\n", "x".repeat(100_000));
    let cases = [
        ("--zone-file", "$TTL 1\nwww A 192.0.2.1\n", "a.test.yaml:2:1", "pass `--zone NAME`"),
        ("--zone-file", "$ORIGIN a.test.\nwww A 192.0.2.1\n", "a.test.yaml:2:1", "no time to live"),
        ("--zone-file", "a.test. 1 NS b.test.\n www 1 A 192.0.2.1\n", "a.test.yaml:2:2", "`WWW` is not a record type"),
        ("--zone-file", "a.test. 1 SOA a. b. (1 2\n3 4 5\n", "a.test.yaml:1:21", "never closed"),
        ("--zone-file", "a.test. 1 TXT \"open\n", "a.test.yaml:1:15", "not closed"),
        ("--zone-file", "$ORIGIN a.test.\n$INCLUDE a.test.yaml\n", "a.test.yaml:2:1", "includes itself"),
        ("--zone-file", "$ORIGIN a.test.\n$INCLUDE none\n", "a.test.yaml:2:1", "does not exist"),
        ("--zone-file", "$ORIGIN a.test.\n$GENERATE 0-4294967295 h$ 1 TXT x\n", "a.test.yaml:2:1", "narrow the range"),
        ("--zone-file", "a.test. 1 TXT \"a\\300\"\n", "a.test.yaml:1:1", "an escape that cannot be read"),
        ("--zone-file", long.as_str(), "a.test.yaml:2:1", "128 MiB"),
        ("--zone-file", "a.test. 1\u{a0}A 192.0.2.1\n", "a.test.yaml:1:9", "no-break space"),
        ("--zone-file", "; nothing\n", "a.test.yaml", "holds no zone"),
        ("--octodns", "providers:\n  config: {class: x}\n", "a.test.yaml:1:1", "has no `type`"),
        ("--octodns", "a: !include a.test.yaml\n", "a.test.yaml:1:", "includes itself"),
        ("--octodns", "- a\n", "a.test.yaml:1:3", "not an octoDNS zone"),
    ];
    for (flag, content, place, cause) in cases {
        project.write("../a.test.yaml", content);
        project.run(&["import", "../fresh", flag, "../a.test.yaml"]).exits(2).says(place).says(cause);
    }
    assert!(!project.root.path().join("fresh").exists());
}

#[test]
fn an_octodns_zone_gives_the_records_that_it_stands_for() {
    let lab = Lab::new();
    lab.write(
        "../zones/shop.test.yaml",
        r#"---
? ''
: - {type: NS, values: [ns1.lab.test.]}
  - {type: MX, ttl: 300, values: [{exchange: mx.shop.test., preference: 10}, {priority: 20, value: mx2.shop.test.}]}
  - {type: CAA, value: {tag: issue, value: ca.test; a=b}}
  - {type: TXT, value: 'v=DMARC1\; p="none" x'}
10: {type: PTR, value: a.test.}
_sip._udp: {type: SRV, value: {port: 5060, priority: 1, target: sip.shop.test., weight: 2}}
geo: {type: A, value: 192.0.2.1, dynamic: {pools: {}}}
n: {type: NAPTR, value: {flags: U, order: 1, preference: 2, regexp: '!^.*$!sip:a@b.test!', replacement: ., service: SIP+D2U}}
skipped: {type: A, value: 192.0.2.9, octodns: {ignored: true}}
svc: {type: HTTPS, value: {svcpriority: 1, targetname: ., svcparams: {alpn: [h2, h3], port: 8443}}}
to: {type: URLFWD, value: {path: /}}
"#,
    );
    lab.write("../zones/split.test./$split.test.yaml", "'': {type: NS, value: ns1.lab.test.}\n");
    lab.write("../zones/split.test./www.yaml", "www: {type: AAAA, value: '2001:db8::1'}\n");
    lab.run(&["import", "--octodns", "../zones/shop.test.yaml", "--octodns", "../zones/split.test./"])
        .exits(0)
        .says("geo/A dynamic")
        .says("skipped/A: octoDNS ignores it too (../zones/shop.test.yaml:11)")
        .says("to/URLFWD");
    lab.converge();
    let wanted = [
        "10.shop.test. 3600 PTR a.test.",
        "_sip._udp.shop.test. 3600 SRV 1 2 5060 sip.shop.test.",
        "geo.shop.test. 3600 A 192.0.2.1",
        r#"n.shop.test. 3600 NAPTR 1 2 "u" "sip+d2u" "!^.*$!sip:a@b.test!" ."#,
        "shop.test. 300 MX 10 mx.shop.test. | 20 mx2.shop.test.",
        r#"shop.test. 3600 CAA 0 issue "ca.test; a=b""#,
        "shop.test. 3600 NS ns1.lab.test.",
        r#"shop.test. 3600 TXT "v=dmarc1; p=\"none\" x""#,
        "svc.shop.test. 3600 HTTPS 1 . alpn=h2,h3 port=8443",
    ];
    assert_eq!(served(&lab, "shop.test"), wanted);
    assert_eq!(lab.dns.api.values("split.test", "www.split.test", "AAAA"), ["2001:db8::1"]);
}

#[test]
fn separate_strings_stay_separate_and_a_set_that_a_manifest_would_alter_is_left_out_whole() {
    let lab = Lab::new();
    let texts = [("printer", r#""a=1" "b=2""#), ("mail", r#""v=spf1 " "-all""#)];
    let file = "$ORIGIN a.test.\n$TTL 60\n@ NS b.test.\nraw A 192.0.2.1\nRAW A \\# 4 c0000202\nlatin TXT plain\nlatin TXT \"\\233\"\n";
    lab.write("../db", file.to_owned() + &texts.map(|(name, text)| format!("{name} TXT {text}\n")).concat());
    lab.dns.api.create_zone("a.test");
    texts.iter().for_each(|(name, text)| lab.dns.api.replace("a.test", &format!("{name}.a.test"), "TXT", text));
    for line in [&["import", "../file", "--zone-file", "../db"][..], &["import", "../server", "--zone", "a.test"]] {
        lab.run(line).exits(0);
        let values: Vec<_> =
            list(&specs(&lab, line[1])["DnsZone/a.test"]["records"]).map(|it| it["value"].clone()).collect();
        assert_eq!(values, [json!({"strings": ["v=spf1 ", "-all"]}), json!({"strings": ["a=1", "b=2"]})]);
    }
}

#[test]
fn a_record_that_cannot_be_taken_is_listed_with_its_line_and_the_rest_is_imported() {
    let project = Project::new();
    let cases = [
        ("--zone-file", "www 1 A 192.0.2.300", "www/A", "not a valid A value"),
        ("--zone-file", "w 1 CNAME @\nw 1 TXT x", "w/CNAME", "a CNAME beside"),
        ("--zone-file", "@ 1 DS 1 13 2 aabb", "@/DS", "belong in its parent"),
        ("--zone-file", "a$b 1 A 192.0.2.1", "a$b.a.test./A", "not a domain name"),
        ("--zone-file", "i 1 CH TXT x", "i.a.test/TXT", "the class CH"),
        ("--zone-file", "x 4294967295 CLASS1 A 192.0.2.1", "x.a.test/A", "4294967295"),
        ("--zone-file", "h 1 HIP 2 2001 AwEA", "h/HIP", "only by its number"),
        ("--octodns", "m: {type: MX, value: {preference: 1}}", "m.a.test/MX", "`preference`, `exchange`"),
        ("--octodns", "x: {type: A, values: [192.0.2.1, x]}", "x/A", "not a valid A value"),
        (
            "--octodns",
            "a b: {type: A, value: 192.0.2.1, octodns: {lenient: true}}",
            "a b.a.test./A",
            "not a domain name",
        ),
        ("--octodns", "p: {type: A, value: 192.0.2.1, octodns: {cloudflare: {proxied: true}}}", "p/A", "`proxied`"),
    ];
    for (flag, record, name, cause) in cases {
        let good = match flag {
            "--zone-file" => "$ORIGIN a.test.\n@ 1 NS b.test.\nok 1 A 192.0.2.1",
            _ => "---\n'': {type: NS, value: b.test.}\nok: {type: A, value: 192.0.2.1}",
        };
        project.write("../a.test.yaml", format!("{good}\n{record}\n"));
        project
            .run(&["import", "../fresh", flag, "../a.test.yaml"])
            .exits(0)
            .says(name)
            .says(cause)
            .says("a.test.yaml:4");
        assert!(specs(&project, "../fresh")["DnsZone/a.test"]["records"].to_string().contains("\"ok\""));
        std::fs::remove_dir_all(project.root.path().join("fresh")).unwrap();
    }
}

/// Prints each record as octoDNS reads it from the configuration in the present folder.
const OCTODNS_READER: &str = "
from octodns.manager import Manager
from octodns.zone import Zone
zone = Zone('shop.test.', [])
Manager('config.yaml').providers['files'].populate(zone)
for record in zone.records:
    name, ttl, rtype, values = record.rrs
    for value in values:
        print(name, ttl, rtype, value.replace('\\\\;', ';').lower())
";

#[test]
#[ignore = "needs PowerDNS and octoDNS"]
fn an_octodns_repository_is_served_as_octodns_reads_it_and_keeps_its_comments() {
    let lab = Lab::start(Backend::SQLITE, &["--standalone"]);
    let provider =
        "{class: octodns.provider.yaml.YamlProvider, directory: ./zones, default_ttl: 600, enforce_order: false}";
    lab.write(
        "../repo/config.yaml",
        format!("providers: {{files: {provider}}}\nzones: {{shop.test.: {{sources: [files], targets: []}}}}\n"),
    );
    lab.write("../repo/zones/common/mail.yaml", "- {exchange: mx.shop.test., preference: 10}\n");
    lab.write(
        "../repo/zones/shop.test.yaml",
        r#"---
'':
  - {type: NS, ttl: 172800, values: [ns1.lab.test., ns2.lab.test.]}
  - type: MX
    values: !include common/mail.yaml
  - {type: TXT, value: 'v=spf1 a\; # no comment'}
# The shop's front door.
www:
  ttl: 60 # short, for failover
  type: A
  values: [192.0.2.1, 192.0.2.2]
_sip._udp: {type: SRV, value: {port: 5060, priority: 1, target: www.shop.test., weight: 2}}
escapes: {type: TXT, values: ['back\\slash', 'caf\195\169']}
enum: {type: NAPTR, value: {flags: U, order: 1, preference: 2, regexp: '!^(.*)$!sip:\\1@a.test!', replacement: ., service: sip}}
"#,
    );
    lab.run(&["import", "--octodns", "../repo/zones/shop.test.yaml"]).exits(0).omits("default_ttl");
    lab.converge();
    let mut python = std::process::Command::new(std::env::var("TRUEUP_PYTHON").unwrap());
    let theirs =
        crate::support::process::succeed(python.args(["-c", OCTODNS_READER]).current_dir(lab.root.path().join("repo")));
    let mut theirs: Vec<String> = theirs.lines().map(|line| line.replace('"', "")).collect();
    let mut ours = Vec::new();
    for set in served(&lab, "shop.test") {
        let [name, ttl, rtype, values] = set.splitn(4, ' ').collect::<Vec<_>>()[..] else { panic!("{set}") };
        ours.extend(values.split(" | ").map(|value| format!("{name} {ttl} {rtype} {}", value.replace('"', ""))));
    }
    theirs.sort();
    assert_eq!(ours, theirs);

    let folder =
        crate::support::action::files(lab.dir()).into_iter().find(|path| path.is_dir() && !path.ends_with(".trueup"));
    let written = std::fs::read_to_string(crate::support::action::files(folder.unwrap()).remove(0)).unwrap();
    assert!(written.contains("# The shop's front door.\n    # short, for failover\n    - {name: www"), "{written}");
    assert_eq!(written.matches("# no comment").count(), 1);

    std::fs::remove_file(lab.root.path().join("repo/config.yaml")).unwrap();
    let again = ["import", "../fresh", "--octodns", "../repo/zones/shop.test.yaml", "--default-ttl", "5m"];
    lab.run(&[&again[..4], &["--dry-run"]].concat()).exits(0).says("pass `--default-ttl`");
    lab.run(&again).exits(0);
    assert_eq!(specs(&lab, "../fresh")["DnsZone/shop.test"]["ttl"], 300);
}
