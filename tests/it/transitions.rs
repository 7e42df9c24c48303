//! The table of transitions: apply, read back through a witness, plan again and find nothing.

use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::pdns::{Release, Storage};
use crate::support::table::{self, Row, row};
use crate::support::{manifest, vm, zone};
use serde_json::json;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD";
const DIGEST: &str = "0C72AC70B745AC19998811B131D662C9AC69DBDBE7CB23E5B514B56664C5D3D6";

#[track_caller]
fn serves(lab: &Lab, name: &str, rtype: &str, answers: &[&str]) {
    assert_eq!(lab.dns.dig(name, rtype), answers, "{name} {rtype}");
}

fn record_rows() -> Vec<Row<'static>> {
    let records = |list: &str| zone("lab.test", &format!("ttl: 300, records: [{list}]"));
    let every_type = format!(
        "{{name: v6, type: AAAA, values: ['2001:DB8:0::1', '::ffff:192.0.2.1']}}, {{name: '@', type: MX, values: [10 mail, 20 MX.Example.test.]}},
         {{name: _sip._tcp, type: SRV, value: 0 5 5060 sip}}, {{name: '@', type: CAA, value: 0 issue ca.test}},
         {{name: host, type: SSHFP, value: 4 2 {DIGEST}}}, {{name: _443._tcp, type: TLSA, value: 3 1 1 {DIGEST}}},
         {{name: sub, type: NS, value: ns.sub.lab.test}}, {{name: ns.sub, type: A, value: 192.0.2.54}}, {{name: sub, type: DS, value: 1 13 2 {DIGEST}}},
         {{name: '*.apps', type: CNAME, value: www.example.test.}}, {{name: bücher, type: PTR, value: '@'}},
         {{name: web, type: HTTPS, value: '1 . port=8443 alpn=h2,h3'}}, {{name: _dns, type: SVCB, value: 0 web}}, {{name: old, type: DNAME, value: example.test.}},
         {{name: tel, type: NAPTR, value: '100 10 s SIP+D2U \"\" _sip._udp.lab.test'}}, {{name: _ftp._tcp, type: URI, value: '10 1 ftp://lab.test/'}},
         {{name: flat, type: ALIAS, value: www.example.test.}}"
    );
    vec![
        row("a zone with a record", records("{name: www, type: A, value: 192.0.2.1}"), |lab| {
            serves(lab, "www.lab.test", "A", &["300 A 192.0.2.1"]);
            serves(lab, "lab.test", "NS", &["3600 NS ns1.lab.test."]);
        }),
        row("other values", records("{name: www, type: A, values: [192.0.2.10, 192.0.2.5]}"), |lab| {
            serves(lab, "www.lab.test", "A", &["300 A 192.0.2.10", "300 A 192.0.2.5"]);
        }),
        row(
            "only the time to live",
            records("{name: www, type: A, ttl: 1h, values: [192.0.2.5, 192.0.2.10]}"),
            |lab| {
                serves(lab, "www.lab.test", "A", &["3600 A 192.0.2.10", "3600 A 192.0.2.5"]);
            },
        ),
        row("a CNAME takes an address's place", records("{name: www, type: CNAME, value: '@'}"), |lab| {
            serves(lab, "www.lab.test", "CNAME", &["300 CNAME lab.test."]);
        }),
        row("and text takes the CNAME's", records(r#"{name: www, type: TXT, values: ['say "hi"; \ é', '']}"#), |lab| {
            serves(lab, "www.lab.test", "TXT", &[r#"300 TXT """#, r#"300 TXT "say \"hi\"; \\ \195\169""#]);
        }),
        row("long text", records(&format!("{{name: www, type: TXT, value: {}}}", "x".repeat(300))), |lab| {
            serves(lab, "www.lab.test", "TXT", &[&format!("300 TXT \"{}\" \"{}\"", "x".repeat(255), "x".repeat(45))]);
        }),
        row("every type", records(&every_type), |lab| {
            serves(lab, "www.lab.test", "TXT", &[]);
            serves(lab, "v6.lab.test", "AAAA", &["300 AAAA 2001:db8::1", "300 AAAA ::ffff:192.0.2.1"]);
            serves(lab, "lab.test", "MX", &["300 MX 10 mail.lab.test.", "300 MX 20 mx.example.test."]);
            serves(lab, "_sip._tcp.lab.test", "SRV", &["300 SRV 0 5 5060 sip.lab.test."]);
            serves(lab, "lab.test", "CAA", &["300 CAA 0 issue \"ca.test\""]);
            serves(lab, "host.lab.test", "SSHFP", &[&format!("300 SSHFP 4 2 {DIGEST}")]);
            serves(lab, "_443._tcp.lab.test", "TLSA", &[&format!("300 TLSA 3 1 1 {DIGEST}")]);
            serves(lab, "sub.lab.test", "DS", &[&format!("300 DS 1 13 2 {DIGEST}")]);
            serves(lab, "any.apps.lab.test", "CNAME", &["300 CNAME www.example.test."]);
            serves(lab, "xn--bcher-kva.lab.test", "PTR", &["300 PTR lab.test."]);
            let stored = |name: &str, rtype| lab.dns.api.values("lab.test", &format!("{name}.lab.test"), rtype);
            assert_eq!(stored("web", "HTTPS"), ["1 . alpn=h2,h3 port=8443"]);
            assert_eq!(stored("_dns", "SVCB"), ["0 web.lab.test."]);
            assert_eq!(stored("old", "DNAME"), ["example.test."]);
            assert_eq!(stored("tel", "NAPTR"), ["100 10 \"s\" \"SIP+D2U\" \"\" _sip._udp.lab.test."]);
            assert_eq!(stored("_ftp._tcp", "URI"), ["10 1 \"ftp://lab.test/\""]);
            assert_eq!(stored("flat", "ALIAS"), ["www.example.test."]);
        }),
        row("no records", records(""), |lab| {
            assert_eq!(lab.dns.api.zone("lab.test")["rrsets"].as_array().unwrap().len(), 2)
        }),
    ]
}

fn zone_rows() -> Vec<Row<'static>> {
    let soa = |lab: &Lab| {
        let answer = lab.dns.dig("lab.test", "SOA").remove(0);
        let mut words: Vec<&str> = answer.split(' ').collect();
        words.remove(4);
        words.join(" ")
    };
    let plain = || zone("lab.test", "");
    vec![
        row(
            "SOA fields",
            zone(
                "lab.test",
                "soa: {primary: ns0, contact: dns.admin@lab.test, refresh: 2h, retry: 10m, expire: 30d, minimum: 900, ttl: 900}",
            ),
            move |lab| {
                assert_eq!(soa(lab), "900 SOA ns0.lab.test. dns\\.admin.lab.test. 7200 600 2592000 900");
            },
        ),
        row("and back to the defaults", plain(), move |lab| {
            assert_eq!(soa(lab), "3600 SOA ns1.lab.test. hostmaster.lab.test. 10800 3600 604800 3600");
        }),
        row(
            "primary, with other name servers",
            manifest("DnsZone", "lab.test", "kind: primary, nameservers: [ns2, ns3]"),
            |lab| {
                assert_eq!(lab.dns.api.zone("lab.test")["kind"], "Master");
                serves(lab, "lab.test", "NS", &["3600 NS ns2.lab.test.", "3600 NS ns3.lab.test."]);
            },
        ),
        row("native again, and signed", zone("lab.test", "dnssec: true"), |lab| {
            assert_eq!(lab.dns.api.zone("lab.test")["kind"], "Native");
            assert_eq!(lab.dns.api.call("GET", "/zones/lab.test./cryptokeys", &json!(null))[0]["active"], true);
        }),
        row("unsigned", plain(), |lab| assert_eq!(lab.dns.api.zone("lab.test")["dnssec"], false))
            .with_policy("destroy: [DnsZone/lab.test/dnssec]"),
    ]
}

/// A real secondary needs a real primary, which `dns/transfers.rs` has.
fn secondary_rows() -> Vec<Row<'static>> {
    let plain = || zone("lab.test", "");
    let secondary = |primaries: &str| {
        plain() + &manifest("DnsZone", "copy.test", &format!("kind: secondary, primaries: [{primaries}]"))
    };
    vec![
        row("a secondary", secondary("'127.0.0.1:53'"), |lab| {
            let copy = lab.dns.api.zone("copy.test");
            assert_eq!((&copy["kind"], &copy["masters"]), (&json!("Slave"), &json!(["127.0.0.1"])));
        }),
        row("other primaries", secondary("'[::1]:5300'"), |lab| {
            assert_eq!(lab.dns.api.zone("copy.test")["masters"], json!(["[::1]:5300"]))
        }),
        row("the secondary goes", plain(), |lab| assert_eq!(lab.dns.api.zones(), ["lab.test."]))
            .with_policy("destroy: [DnsZone/copy.test]"),
    ]
}

fn guest_record_rows() -> Vec<Row<'static>> {
    let zones = || {
        zone("lab.test", "")
            + &zone("2.0.192.in-addr.arpa", "")
            + &zone("64/26.2.0.192.in-addr.arpa", "")
            + &zone("8.b.d.0.1.0.0.2.ip6.arpa", "")
    };
    let guest = move |address: &str| {
        zones()
            + &vm(
                "db",
                204,
                &format!(
                    "nics: {{net0: {{address: {address}}}}}, dns: {{zone: lab.test, ttl: 60, ptr: true}}, \
                     lifecycle: {{restart: auto}}"
                ),
            )
    };
    let nibbles = || format!("5.{}8.b.d.0.1.0.0.2.ip6.arpa", "0.".repeat(23));
    let everything = "destroy: [DnsZone/lab.test, DnsZone/2.0.192.in-addr.arpa, DnsZone/64/26.2.0.192.in-addr.arpa, DnsZone/8.b.d.0.1.0.0.2.ip6.arpa]";
    vec![
        row("a guest with both families", guest("[192.0.2.5/24, '2001:db8::5/64']"), move |lab| {
            serves(lab, "db.lab.test", "A", &["60 A 192.0.2.5"]);
            serves(lab, "db.lab.test", "AAAA", &["60 AAAA 2001:db8::5"]);
            serves(lab, "5.2.0.192.in-addr.arpa", "PTR", &["60 PTR db.lab.test."]);
            serves(lab, &nibbles(), "PTR", &["60 PTR db.lab.test."]);
        }),
        row("it moves into a classless zone", guest("192.0.2.70/24"), move |lab| {
            serves(lab, "70.64/26.2.0.192.in-addr.arpa", "PTR", &["60 PTR db.lab.test."]);
            serves(lab, "5.2.0.192.in-addr.arpa", "PTR", &[]);
            serves(lab, &nibbles(), "PTR", &[]);
            serves(lab, "db.lab.test", "AAAA", &[]);
        }),
        row("it is destroyed", zones(), |lab| serves(lab, "db.lab.test", "A", &[]))
            .with_policy("destroy: [ProxmoxVM/db]"),
        row("and so are the zones", String::new(), |lab| assert!(lab.dns.api.zones().is_empty()))
            .with_policy(everything),
    ]
}

fn dns_table(backend: Backend) {
    let secondary_rows = if backend == Backend::Simulated { secondary_rows() } else { Vec::new() };
    table::run(
        &Lab::start(backend, &[]),
        [record_rows(), zone_rows(), secondary_rows, guest_record_rows()].into_iter().flatten().collect(),
    );
}

#[test]
#[ignore = "needs dig"]
fn dns_on_the_simulator() {
    dns_table(Backend::Simulated);
}

#[test]
#[ignore = "needs pdns_server and dig"]
fn dns_on_powerdns_with_sqlite() {
    dns_table(Backend::SQLITE);
}

#[test]
#[ignore = "needs pdns_server and dig"]
fn dns_on_powerdns_with_lmdb() {
    dns_table(Backend::LMDB);
}

#[test]
#[ignore = "needs PowerDNS 4.9 and PostgreSQL"]
fn dns_on_powerdns_4_9_with_postgres() {
    dns_table(Backend::Real(Release::V49, Storage::Postgres));
}

#[test]
#[ignore = "needs PowerDNS 5.1"]
fn dns_on_powerdns_5_1_with_sqlite_and_lmdb() {
    dns_table(Backend::Real(Release::V51, Storage::Sqlite));
    dns_table(Backend::Real(Release::V51, Storage::Lmdb));
}

#[track_caller]
fn holds(lab: &Lab, settings: &[(&str, &str)]) {
    for (key, part) in settings {
        let value = lab.setting(204, key);
        assert!(
            if part.is_empty() { value.is_empty() } else { value.contains(part) },
            "{key} is `{value}`, not `{part}`"
        );
    }
}

fn vm_table(version: &str) {
    let lab = Lab::start(Backend::Simulated, &["--pve", version]);
    let first = std::cell::OnceCell::new();
    let keeps_identity = |lab: &Lab| {
        let mac = lab.setting(204, "net0").split(['=', ',']).nth(1).unwrap().to_owned();
        let now = (lab.guest(204)["disks"]["scsi0"]["serial"].clone(), mac);
        assert!(!now.0.is_null());
        assert_eq!(first.get_or_init(|| now.clone()), &now, "the disk or the MAC address was replaced");
    };
    let db = |more: &str| vm("db", 204, more);
    let live = format!(
        "power: running, description: 'a=b; c&d + <e>', tags: [B, a], onBoot: true, protection: true, name: postgres,
         disks: {{scsi0: {{size: 8GiB, backup: false}}}}, agent: {{trim: true}},
         nics: {{net0: {{vlan: 5, mtu: 1400, firewall: true}}, net1: {{bridge: vmbr0, model: e1000, mac: 02-00-5e-10-00-01}}}},
         cloudInit: {{user: ops, sshKeys: ['{KEY} a:b+c', '{KEY} other'], nameservers: [192.0.2.53, '2001:db8::53'], searchDomains: [a.test, b.test], upgrade: false}}"
    );
    let cold = "power: stopped, memory: 3GiB, cpu: {cores: 2, sockets: 2, type: host}, osType: win11, scsiController: virtio-scsi-pci, agent: {enabled: false},
                bootOrder: [net0, scsi0], nics: {net0: {address: [192.0.2.5/24, auto], gateway: 192.0.2.1}}, disks: {scsi0: {discard: true, ssd: true, ioThread: true, cache: writeback}}";
    let elsewhere = |more: &str| db(more).replace("pve1", "pve3");
    let rows = vec![
        row("a clone", db("disks: {scsi0: {size: 4GiB}}, nics: {net0: {bridge: vmbr0}}"), |lab| {
            keeps_identity(lab);
            assert_eq!((&lab.guest(204)["host"], &lab.guest(204)["running"]), (&json!("pve1"), &json!(true)));
            holds(lab, &[("name", "db"), ("scsi0", "size=4G")]);
        }),
        row("all that a running guest takes", db(&live), |lab| {
            keeps_identity(lab);
            holds(
                lab,
                &[
                    ("description", "a=b; c&d + <e>\n"),
                    ("tags", "a;b"),
                    ("onboot", "1"),
                    ("protection", "1"),
                    ("name", "postgres"),
                    ("agent", "fstrim_cloned_disks=1"),
                ],
            );
            holds(
                lab,
                &[
                    ("scsi0", "backup=0,"),
                    ("scsi0", "size=8G"),
                    ("net0", "firewall=1,mtu=1400,tag=5"),
                    ("net1", "e1000=02:00:5E:10:00:01"),
                ],
            );
            holds(lab, &[("ciuser", "ops"), ("sshkeys", "a%3Ab%2Bc")]);
            holds(
                lab,
                &[("nameserver", "192.0.2.53 2001:db8::53"), ("searchdomain", "a.test b.test"), ("ciupgrade", "0")],
            );
            assert_eq!(lab.guest(204)["boots"], 1);
        }),
        row("and all of it undone", db("disks: {scsi0: {}}, nics: {net0: {}}"), |lab| {
            keeps_identity(lab);
            let gone = [
                "tags",
                "onboot",
                "protection",
                "net1",
                "ciuser",
                "sshkeys",
                "nameserver",
                "searchdomain",
                "ciupgrade",
            ];
            holds(lab, &gone.map(|key| (key, "")));
            assert!(
                lab.setting(204, "description").starts_with("<!--")
                    && lab.setting(204, "net0").ends_with(",bridge=vmbr0")
            );
        }),
        row("all that needs a stopped guest", db(cold), |lab| {
            keeps_identity(lab);
            assert_eq!(lab.guest(204)["running"], false);
            holds(lab, &[("ipconfig0", "ip=192.0.2.5/24"), ("ipconfig0", "ip6=auto"), ("ipconfig0", "gw=192.0.2.1")]);
            holds(
                lab,
                &[
                    ("memory", "3072"),
                    ("cores", "2"),
                    ("sockets", "2"),
                    ("cpu", "host"),
                    ("ostype", "win11"),
                    ("scsihw", "virtio-scsi-pci"),
                ],
            );
            holds(
                lab,
                &[
                    ("agent", "0"),
                    ("boot", "order=net0;scsi0"),
                    ("scsi0", "cache=writeback,discard=on,iothread=1,size=8G,ssd=1"),
                ],
            );
        }),
        row("undone, and started", db("power: running, nics: {net0: {}}, disks: {scsi0: {}}"), |lab| {
            keeps_identity(lab);
            holds(lab, &["memory", "cores", "sockets", "cpu", "ostype", "scsihw", "boot"].map(|key| (key, "")));
            assert!(lab.setting(204, "scsi0").ends_with("qcow2,size=8G") && lab.guest(204)["running"] == true);
        }),
        row("a password", db("nics: {net0: {}}, disks: {scsi0: {}}, cloudInit: {password: 'p&ss=w+rd;'}"), |lab| {
            assert_eq!(lab.guest(204)["password"], "p&ss=w+rd;")
        }),
        row("another password", db("nics: {net0: {}}, disks: {scsi0: {}}, cloudInit: {password: second}"), |lab| {
            assert_eq!(lab.guest(204)["password"], "second")
        }),
        row(
            "a new disk, and the first moves",
            db(
                "nics: {net0: {}}, disks: {scsi0: {storage: local-lvm}, virtio1: {storage: shared, size: 1536MiB, format: qcow2}}",
            ),
            |lab| {
                keeps_identity(lab);
                holds(
                    lab,
                    &[("scsi0", "local-lvm:"), ("virtio1", "qcow2,size=1536M"), ("cipassword", ""), ("unused0", "")],
                );
            },
        ),
        row("another host", elsewhere("nics: {net0: {}}, disks: {scsi0: {}, virtio1: {}}"), |lab| {
            keeps_identity(lab);
            assert_eq!((&lab.guest(204)["host"], &lab.guest(204)["running"]), (&json!("pve3"), &json!(true)));
        }),
        row("the new disk goes", elsewhere("nics: {net0: {}}, disks: {scsi0: {}}"), |lab| {
            keeps_identity(lab);
            holds(lab, &[("virtio1", ""), ("unused0", "")]);
        })
        .with_policy("destroy: [ProxmoxVM/db/disks/virtio1]"),
        row("the guest goes", String::new(), |lab| {
            assert!(
                lab.guest(204).is_null()
                    && lab.state()["volumes"].as_array().unwrap().iter().all(|volume| volume["vmid"] != 204)
            );
        })
        .with_policy("destroy: [ProxmoxVM/db]"),
        row(
            "a guest from nothing",
            manifest(
                "ProxmoxVM",
                "db",
                "vmid: 204, disks: {scsi0: {storage: local-lvm, size: 1GiB}}, nics: {net0: {bridge: vmbr0, address: 192.0.2.5/24}}",
            ),
            |lab| {
                holds(
                    lab,
                    &[("scsi0", "size=1G"), ("ide2", "cloudinit"), ("boot", "scsi0"), ("ipconfig0", "192.0.2.5")],
                );
            },
        ),
    ];
    table::run(&lab, rows);
}

#[test]
fn vms_on_the_simulator_as_pve_8() {
    vm_table("8");
}

#[test]
fn vms_on_the_simulator_as_pve_9() {
    vm_table("9");
}
