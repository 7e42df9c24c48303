//! Zone files, as BIND and octoDNS keep them.

use super::super::rdata::{RecordType, owner};
use super::ZoneFile;
use crate::base::document::Faults;
use crate::base::fuzz;
use crate::base::value::Domain;
use std::path::Path;

const BIND: &str = r#"$ORIGIN lab.test.
$TTL 1h
@ IN SOA ns1 ops ( 1 3h 1h ; why
  1w 5m )
  NS ns1
  60 MX 10 mail.example.test.
ns1 A 192.0.2.53
*.apps CNAME @
txt TXT "a \"b\"; c" "\195\169"
_sip._tcp IN 5m SRV 0 5 5060 ns1
@ CAA 0 issue "ca.test"
$ORIGIN sub
$GENERATE 1-3 h${0,2,x} AAAA 2001:db8::$
"#;

const OCTODNS: &str = r#"'':
  - {type: NS, values: [ns1.lab.test.]}
  - {type: MX, ttl: 60, value: {preference: 10, exchange: mail.example.test.}}
  - {type: CAA, value: {flags: 0, tag: issue, value: ca.test}}
ns1: {type: A, values: [192.0.2.53, 192.0.2.54]}
txt: {type: TXT, value: 'a\; b'}
_sip._tcp: {type: SRV, value: {priority: 0, weight: 5, port: 5060, target: ns1.lab.test.}}
"#;

type Reader = fn(&Path, Option<&Domain>) -> Result<ZoneFile, Faults>;

/// Whatever is read lies in the zone, and is in the normal form that a manifest takes.
fn fuzz_reader(sample: &str, read: Reader) {
    let (folder, zone) = (tempfile::tempdir().unwrap(), Domain::from_server("lab.test"));
    let path = folder.path().join("lab.test.yaml");
    fuzz::bytes(600, &[sample], |bytes| {
        std::fs::write(&path, bytes).unwrap();
        let contents = match read(&path, Some(&zone)) {
            Ok(file) => file.0,
            Err(faults) => {
                assert!(crate::base::faults::plain(&faults).contains("error"));
                return false;
            }
        };
        for set in &contents.sets {
            assert_eq!(owner(&set.name.absolute(), &zone).ok().as_ref(), Some(&set.name));
            assert!(!set.values.is_empty() && set.ttl <= i32::MAX as u32);
            let Some(rtype) = RecordType::from_server(&set.rtype).filter(|rtype| !rtype.is_text()) else { continue };
            for value in &set.values {
                assert_eq!(rtype.normalise(value, &zone).ok().as_ref(), Some(value));
            }
        }
        true
    });
}

#[test]
fn bind() {
    fuzz_reader(BIND, ZoneFile::bind);
}

#[test]
fn octodns() {
    fuzz_reader(OCTODNS, |path, zone| ZoneFile::octodns(path, zone, None));
}
