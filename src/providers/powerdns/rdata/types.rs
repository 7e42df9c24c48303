//! The record types, and the parts that the values of each are made of.

use crate::base::document::{Problem, Scalar, did_you_mean, scalar};
use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Ipv4,
    Ipv6,
    Byte,
    Short,
    Long,
    Name,
    /// A name that PowerDNS holds to the rules for hosts.
    Host,
    /// An email address in the form of a name, in which the user's own dots are escaped.
    Mailbox,
    Word,
    Quoted,
    /// A hardware address of this many bytes.
    Eui(usize),
    /// Four groups of hexadecimal digits.
    NodeId,
    CertificateType,
    Algorithm,
    Type,
    /// That of an IPSECKEY record, whose form depends on the number two places before it.
    Gateway,
    // Each of the following takes the rest of the value.
    Hex,
    Base64,
    Strings,
    Types,
    Prefixes,
    Location,
    ServiceParameters,
    /// `\# LENGTH HEX`, as in RFC 3597.
    Bytes,
}

macro_rules! record_types {
    ($($variant:ident $name:literal $number:literal [$($part:expr),*] $example:literal)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum RecordType {
            $($variant,)+
            /// Any other, by its number.
            Generic(u16),
        }

        const NAMED: &[(RecordType, &str, u16)] = &[$((RecordType::$variant, $name, $number)),+];

        impl RecordType {
            /// The parts of a value, and an example.
            pub(super) fn form(self) -> (&'static [Part], &'static str) {
                use Part::*;
                match self {
                    $(Self::$variant => (&[$($part),*], $example),)+
                    Self::Generic(_) => (&[Bytes], "\\# 2 0a1b"),
                }
            }
        }
    };
}

record_types! {
    A "A" 1 [Ipv4] "192.0.2.1"
    Aaaa "AAAA" 28 [Ipv6] "2001:db8::1"
    Afsdb "AFSDB" 18 [Short, Name] "1 afs.example.com."
    Alias "ALIAS" 65401 [Name] "www.example.com."
    Apl "APL" 42 [Prefixes] "1:192.0.2.0/24 !2:2001:db8::/32"
    Brid "BRID" 68 [Base64] "AQIDBA=="
    Caa "CAA" 257 [Byte, Word, Quoted] "0 issue \"ca.example.com\""
    Cdnskey "CDNSKEY" 60 [Short, Byte, Algorithm, Base64] "257 3 13 AQIDBA=="
    Cds "CDS" 59 [Short, Algorithm, Byte, Hex] "2371 13 2 c988ec42..."
    Cert "CERT" 37 [CertificateType, Short, Algorithm, Base64] "1 0 8 AQIDBA=="
    Cname "CNAME" 5 [Name] "www.example.com."
    Csync "CSYNC" 62 [Long, Short, Types] "1 3 A NS AAAA"
    Dhcid "DHCID" 49 [Base64] "AQIDBA=="
    Dlv "DLV" 32769 [Short, Algorithm, Byte, Hex] "2371 13 2 c988ec42..."
    Dname "DNAME" 39 [Name] "example.com."
    Dnskey "DNSKEY" 48 [Short, Byte, Algorithm, Base64] "257 3 13 AQIDBA=="
    Ds "DS" 43 [Short, Algorithm, Byte, Hex] "2371 13 2 c988ec42..."
    Eui48 "EUI48" 108 [Eui(6)] "00-00-5e-00-53-2a"
    Eui64 "EUI64" 109 [Eui(8)] "00-00-5e-ef-10-00-00-2a"
    Hhit "HHIT" 67 [Base64] "AQIDBA=="
    Hinfo "HINFO" 13 [Quoted, Quoted] "\"x86-64\" \"Debian 12\""
    Https "HTTPS" 65 [Short, Name, ServiceParameters] "1 . alpn=h2,h3"
    Ipseckey "IPSECKEY" 45 [Byte, Byte, Byte, Gateway, Base64] "10 1 2 192.0.2.1 AQIDBA=="
    Key "KEY" 25 [Short, Byte, Algorithm, Base64] "256 3 13 AQIDBA=="
    Kx "KX" 36 [Short, Name] "10 kx.example.com."
    L32 "L32" 105 [Short, Ipv4] "10 192.0.2.0"
    L64 "L64" 106 [Short, NodeId] "10 2001:0db8:0000:0001"
    Loc "LOC" 29 [Location] "52 22 23 N 4 53 32 E -2m"
    Lp "LP" 107 [Short, Name] "10 l64.example.com."
    Lua "LUA" 65402 [Type, Strings] "A \"pickrandom({'192.0.2.1', '192.0.2.2'})\""
    Mb "MB" 7 [Name] "mail.example.com."
    Mg "MG" 8 [Mailbox] "ops.example.com."
    Minfo "MINFO" 14 [Mailbox, Mailbox] "ops.example.com. errors.example.com."
    Mr "MR" 9 [Mailbox] "ops.example.com."
    Mx "MX" 15 [Short, Host] "10 mail.example.com."
    Naptr "NAPTR" 35 [Short, Short, Quoted, Quoted, Quoted, Name] "100 10 \"s\" \"SIP+D2U\" \"\" _sip._udp.example.com."
    Nid "NID" 104 [Short, NodeId] "10 0014:4fff:ff20:ee64"
    Ns "NS" 2 [Host] "ns1.example.com."
    Openpgpkey "OPENPGPKEY" 61 [Base64] "AQIDBA=="
    Ptr "PTR" 12 [Name] "www.example.com."
    Resinfo "RESINFO" 261 [Strings] "\"qnamemin\" \"exterr=15-17\""
    Rkey "RKEY" 57 [Short, Byte, Algorithm, Base64] "0 3 13 AQIDBA=="
    Rp "RP" 17 [Mailbox, Name] "ops.example.com. ."
    Smimea "SMIMEA" 53 [Byte, Byte, Byte, Hex] "3 1 1 0c72ac70..."
    Spf "SPF" 99 [] "v=spf1 -all"
    Srv "SRV" 33 [Short, Short, Short, Host] "0 5 443 api.example.com."
    Sshfp "SSHFP" 44 [Byte, Byte, Hex] "4 2 a87f1b68..."
    Svcb "SVCB" 64 [Short, Name, ServiceParameters] "1 . alpn=h2,h3"
    Tlsa "TLSA" 52 [Byte, Byte, Byte, Hex] "3 1 1 0c72ac70..."
    Txt "TXT" 16 [] "v=spf1 -all"
    Uri "URI" 256 [Short, Short, Quoted] "10 1 \"https://www.example.com/\""
    Wallet "WALLET" 262 [Strings] "\"NAME\" \"ADDRESS\""
    Zonemd "ZONEMD" 63 [Long, Byte, Byte, Hex] "2026010101 1 1 c988ec42..."
}

/// Only PowerDNS 5.1 has names for these. Earlier versions take them by their numbers.
const RECENT: [RecordType; 4] = [RecordType::Brid, RecordType::Hhit, RecordType::Resinfo, RecordType::Wallet];
const MADE_BY_SERVER: [(&str, u16); 5] = [("SOA", 6), ("RRSIG", 46), ("NSEC", 47), ("NSEC3", 50), ("NSEC3PARAM", 51)];
/// Registered types for which PowerDNS has no name.
const UNNAMED: [(&str, u16); 14] = [
    ("AMTRELAY", 260),
    ("AVC", 258),
    ("DOA", 259),
    ("DSYNC", 66),
    ("GPOS", 27),
    ("HIP", 55),
    ("ISDN", 20),
    ("NINFO", 56),
    ("NSAP", 22),
    ("NULL", 10),
    ("PX", 26),
    ("RT", 21),
    ("WKS", 11),
    ("X25", 19),
];

fn number_in(table: &[(&str, u16)], name: &str) -> Option<u16> {
    table.iter().find(|(known, _)| *known == name).map(|(_, number)| *number)
}

impl RecordType {
    pub fn from_server(name: &str) -> Option<Self> {
        let named = NAMED.iter().find(|(_, known, _)| *known == name).map(|(rtype, ..)| *rtype);
        named.or_else(|| name.strip_prefix("TYPE")?.parse().ok().map(Self::Generic))
    }

    /// The type that PowerDNS knows only by its number, if this is the name of one.
    pub fn unnamed(name: &str) -> Option<Self> {
        number_in(&UNNAMED, name).map(Self::Generic)
    }

    /// How to write this type for a server that is too old to know its name, if there are such servers.
    pub fn for_older_servers(self) -> Option<Self> {
        RECENT.contains(&self).then(|| Self::Generic(self.number()))
    }

    pub(super) fn number(self) -> u16 {
        match self {
            Self::Generic(number) => number,
            _ => NAMED.iter().find(|(rtype, ..)| *rtype == self).map_or(0, |(.., number)| *number),
        }
    }

    /// Whether a manifest has its value as plain text.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Txt | Self::Spf)
    }

    pub fn takes_one_value(self) -> bool {
        matches!(self, Self::Cname | Self::Dname | Self::Alias)
    }

    /// The positions of the words in a value that are names.
    pub fn name_positions(self) -> impl Iterator<Item = usize> {
        let parts = self.form().0.iter().enumerate();
        parts.filter(|(_, part)| matches!(part, Part::Name | Part::Host | Part::Mailbox)).map(|(position, _)| position)
    }
}

impl Scalar for RecordType {
    const FORMAT: &'static str = "record-type";

    fn parse(text: &str) -> Result<Self, Problem> {
        let name = text.trim().to_ascii_uppercase();
        let found = Self::from_server(&name);
        let number = match found {
            Some(Self::Generic(number)) => Some(number),
            Some(named) => return Ok(named),
            None => number_in(&MADE_BY_SERVER, &name),
        };
        let Some(number) = number else {
            return Err(match Self::unnamed(&name) {
                Some(generic) => Problem::new(format!("PowerDNS knows the type {name} only by its number"))
                    .hint(format!("write `type: {generic}`, and the value as bytes, as in `\\# 2 0a1b`")),
                None => Problem::new("this is not a record type").hint(
                    did_you_mean(&name, NAMED.iter().map(|(_, known, _)| *known))
                        .unwrap_or_else(|| "write one such as A, CNAME or TXT, or a number as in TYPE65280".into()),
                ),
            });
        };
        if let Some((made, _)) = MADE_BY_SERVER.iter().find(|(_, known)| *known == number) {
            return Err(Problem::new(format!("the server makes the {made} records itself"))
                .hint("remove the record, and use the keys `soa` and `dnssec` of the DnsZone"));
        }
        if matches!(number, 0 | 41 | 128..=255) {
            return Err(Problem::new(format!("{name} is a type for queries, and cannot be stored in a zone"))
                .hint("remove the record"));
        }
        match NAMED.iter().find(|(rtype, _, known)| *known == number && !RECENT.contains(rtype)) {
            Some((_, known, _)) => Err(Problem::new(format!("PowerDNS takes {name} only under its name"))
                .hint(format!("write `type: {known}`, and the value as text"))),
            None => Ok(Self::Generic(number)),
        }
    }
}

impl fmt::Display for RecordType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMED.iter().find(|(rtype, ..)| rtype == self) {
            Some((_, name, _)) => f.write_str(name),
            None => write!(f, "TYPE{}", self.number()),
        }
    }
}

scalar!(RecordType);
