//! Record data, as people write it and as a server returns it.

use super::rdata::RecordType::{self, *};
use super::rdata::owner;
use crate::base::fuzz::{self, any_case, pick};
use crate::base::value::Domain;

const SAMPLES: &[(RecordType, &str)] = &[
    (Apl, "1:192.0.2.7/24 !2:2001:db8::/32"),
    (Cert, "PKIX 1 RSASHA256 AQID BA=="),
    (Csync, "1 3 NS a TYPE700"),
    (Eui48, "00:00:5E:00:53:2A"),
    (Generic(65280), "\\# 2 0a 1B"),
    (Hinfo, "x86 \"Debian 12\""),
    (Ipseckey, "10 3 2 gateway AQID"),
    (Loc, "52 22 23.5 N 4 53 W -2.25m 15m 100"),
    (Lua, "A \"pickrandom({'192.0.2.1'})\""),
    (Nid, "10 14:4FFF:ff20:ee64"),
    (Rp, "first\\.last.lab.test. info"),
    (A, "192.0.2.1"),
    (Aaaa, "::ffff:192.0.2.1"),
    (Alias, "www.example.test."),
    (Caa, "0 issue \"ca.test; a=\\\"b\\\"\""),
    (Cname, "bücher"),
    (Dname, "example.test."),
    (Ds, "1 13 2 AA BB"),
    (Https, "1 . port=443 alpn=\"h2,h3\" ech=aGk= ipv4hint=192.0.2.1 mandatory=port,alpn key9=xy key7=/q"),
    (Mx, "10 mail"),
    (Naptr, "100 10 s SIP+D2U \"\" _sip._udp.lab.test"),
    (Ns, "ns1.lab.test"),
    (Ptr, "@"),
    (Srv, "0 5 5060 sip"),
    (Sshfp, "4 2 a87f1b68"),
    (Svcb, "1 web no-default-alpn ipv6hint=2001:DB8::1"),
    (Tlsa, "3 1 1 0c72ac70"),
    (Txt, "say \"hi\"; \\ é"),
    (Uri, "10 1 ftp://lab.test/"),
];

fn zone() -> Domain {
    Domain::from_server("lab.test.")
}

/// Otherwise a record would be written again in every pass.
#[test]
fn a_value_is_normal_at_once_and_comes_back_from_the_server_as_it_went() {
    for &(rtype, sample) in SAMPLES {
        fuzz::text(1000, &[sample], |text| {
            rtype.read(text);
            let Ok(normal) = rtype.normalise(text, &zone()) else { return false };
            assert_eq!(rtype.normalise(&normal, &zone()).ok().as_ref(), Some(&normal), "{rtype}");
            assert_eq!(rtype.read(&rtype.spell(&normal)), normal, "{rtype}");
            true
        });
    }
}

#[test]
fn a_name_stays_in_its_zone() {
    fuzz::text(3000, &["@", "*.Apps", "www.lab.test", "bücher.lab.test."], |text| {
        let Ok(name) = owner(text, &zone()) else { return false };
        assert!(name.is_in(&zone()));
        assert_eq!(owner(&name.absolute(), &zone()).ok(), Some(name));
        true
    });
}

#[test]
fn spellings_of_a_value_agree() {
    fuzz::property(2000, |rng| {
        let (number, gap, zeros) = (rng.u16(..), pick(rng, &[" ", "\t", "  "]), pick(rng, &["", "00"]));
        let host = pick(rng, &["mail", "mail.lab.test", "mail.lab.test."]);
        let (host, digest) = (any_case(rng, host), any_case(rng, &format!("aa{gap}bbcc")));
        let mut parameters = [format!("port={zeros}{number}"), pick(rng, &["alpn=h2", "ALPN=\"h2\""]).into()];
        rng.shuffle(&mut parameters);
        let cases = [
            (Mx, format!("{zeros}{number}{gap}{host}"), format!("{number} mail.lab.test.")),
            (Ds, format!("{number}{gap}13 2 {digest}"), format!("{number} 13 2 aabbcc")),
            (Https, format!("1 {host} {}", parameters.join(gap)), format!("1 mail.lab.test. alpn=h2 port={number}")),
        ];
        for (rtype, written, normal) in cases {
            assert_eq!(rtype.normalise(&written, &zone()).ok(), Some(normal), "{written}");
        }
    });
}
