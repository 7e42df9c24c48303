//! Proxmox's names for well-known services.

use crate::base::document::{Problem, Scalar, did_you_mean, scalar};
use std::fmt;
use std::ops::RangeInclusive;

const NAMES: &str = "Amanda Auth BGP BitTorrent BitTorrent32 Ceph Citrix CVS DAAP DCC DHCPfwd DHCPv6 Distcc DNS Finger \
    FTP Git GNUnet GRE HKP HTTP HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP LDAPS Mail \
    MDNS MSNP MSSQL Munin MySQL NeighborDiscovery NNTP NNTPS NTP OpenVPN OSPF PCA Ping PMG POP3 POP3S PostgreSQL PPtP \
    Printer Razor Rdate RDP RIP RNDC Rsync SANE SixXS SMB SMBswat SMTP SMTPS SNMP SPAMD SPICEproxy Squid SSH Submission SVN \
    Syslog Telnet Telnets TFTP Time Trcrt VNC VNCL Web Webcache Webmin Whois";

/// As Proxmox spells it.
#[derive(Clone)]
pub struct Macro(&'static str);

impl Scalar for Macro {
    const FORMAT: &'static str = "firewall-macro";

    fn parse(text: &str) -> Result<Self, Problem> {
        NAMES.split(' ').find(|name| name.eq_ignore_ascii_case(text.trim())).map(Self).ok_or_else(|| {
            let hint = did_you_mean(text, NAMES.split(' ')).unwrap_or_else(|| "use `protocol` and `port`".into());
            Problem::new(format!("Proxmox has no macro `{text}`")).hint(hint)
        })
    }
}

impl fmt::Display for Macro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

scalar!(Macro);

/// The TCP ports of a macro, as far as they are ones that the cluster itself uses.
pub fn cluster_ports(name: &str) -> &'static [RangeInclusive<u16>] {
    match name {
        "SSH" => &[22..=22],
        "PMG" => &[22..=22, 8006..=8006],
        "Ceph" => &[3300..=3300, 6789..=6789, 6800..=7300],
        _ => &[],
    }
}
