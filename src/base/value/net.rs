//! Network addresses.

use crate::base::document::{Problem, Scalar, scalar};
use ipnet::IpNet;
use sha2::{Digest, Sha256};
use std::fmt;
use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ip(pub IpAddr);

impl Scalar for Ip {
    const FORMAT: &'static str = "ip-address";

    fn parse(text: &str) -> Result<Self, Problem> {
        text.trim().parse().map(Self).map_err(|_| {
            Problem::new(format!("`{text}` is not an IP address"))
                .hint("write it as in `192.0.2.1` or `2001:db8::1`, with no prefix length and no leading zeros")
        })
    }
}

impl fmt::Display for Ip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How a network interface gets an address of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NicAddress {
    Static(IpNet),
    Dhcp,
    Dhcp6,
    /// IPv6 stateless autoconfiguration.
    Auto,
}

impl NicAddress {
    pub fn is_ipv4(self) -> bool {
        matches!(self, Self::Dhcp | Self::Static(IpNet::V4(_)))
    }

    pub fn fixed(self) -> Option<IpNet> {
        match self {
            Self::Static(net) => Some(net),
            _ => None,
        }
    }

    /// The address `steps` further on, unless that leaves the usable part of the subnet.
    pub fn advanced(self, steps: u32) -> Option<Self> {
        let Self::Static(net) = self else { return Some(self) };
        let address = match net.addr() {
            IpAddr::V4(start) => IpAddr::V4(u32::from(start).checked_add(steps)?.into()),
            IpAddr::V6(start) => IpAddr::V6(u128::from(start).checked_add(steps.into())?.into()),
        };
        let next = IpNet::new(address, net.prefix_len()).ok()?;
        (net.contains(&address) && is_host(next)).then_some(Self::Static(next))
    }
}

fn is_host(net: IpNet) -> bool {
    matches!(net, IpNet::V6(_))
        || net.prefix_len() >= 31
        || (net.addr() != net.network() && net.addr() != net.broadcast())
}

impl Scalar for NicAddress {
    const FORMAT: &'static str = "interface-address";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        match text.to_ascii_lowercase().as_str() {
            "dhcp" => return Ok(Self::Dhcp),
            "dhcp6" => return Ok(Self::Dhcp6),
            "auto" => return Ok(Self::Auto),
            _ => {}
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            let usual = if address.is_ipv4() { 24 } else { 64 };
            return Err(
                Problem::new(format!("`{text}` has no prefix length")).hint(format!("write it as in `{text}/{usual}`"))
            );
        }
        let net = text
            .split_once('/')
            .and_then(|(address, length)| IpNet::new(address.parse().ok()?, length.parse().ok()?).ok());
        match net {
            Some(net) if is_host(net) => Ok(Self::Static(net)),
            Some(_) => Err(Problem::new(format!("`{text}` is the network or broadcast address of its subnet"))
                .hint("use an address between the two")),
            None => Err(Problem::new(format!("`{text}` is not an interface address"))
                .hint("write it as in `192.0.2.11/24` or `2001:db8::11/64`, or use `dhcp`, `dhcp6` or `auto`")),
        }
    }
}

impl fmt::Display for NicAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Static(net) => net.fmt(f),
            Self::Dhcp => f.write_str("dhcp"),
            Self::Dhcp6 => f.write_str("dhcp6"),
            Self::Auto => f.write_str("auto"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// A locally administered address that is the same wherever and whenever this NIC is created.
    pub fn derived(project: &str, guest: &str, slot: &str) -> Self {
        let hash = Sha256::digest(format!("{project}\0{guest}\0{slot}"));
        Self([0x02, hash[0], hash[1], hash[2], hash[3], hash[4]])
    }

    pub fn advanced(self, steps: u32) -> Option<Self> {
        let number = self.0.iter().fold(0u64, |number, byte| number << 8 | u64::from(*byte)) + u64::from(steps);
        let [_, _, bytes @ ..] = number.to_be_bytes();
        (bytes[0] == self.0[0]).then_some(Self(bytes))
    }
}

impl Scalar for Mac {
    const FORMAT: &'static str = "mac-address";

    fn parse(text: &str) -> Result<Self, Problem> {
        let mut bytes = [0; 6];
        hex::decode_to_slice(text.trim().replace([':', '-', '.'], ""), &mut bytes).map_err(|_| {
            Problem::new(format!("`{text}` is not a MAC address"))
                .hint("write six pairs of hex digits, as in \"02:00:5E:10:00:01\"")
        })?;
        if bytes[0] & 1 == 1 {
            return Err(
                Problem::new(format!("`{text}` is a multicast address")).hint("the first pair must be an even number")
            );
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

scalar!(Ip, NicAddress, Mac);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counting_stops_at_the_end_of_the_subnet() {
        let first = NicAddress::parse("192.0.2.253/24").unwrap();
        assert_eq!(first.advanced(1).unwrap().to_string(), "192.0.2.254/24");
        assert_eq!(first.advanced(2), None);
        assert_eq!(first.advanced(5), None);
    }

    #[test]
    fn macs_have_one_spelling_and_count_across_bytes() {
        assert_eq!(Mac::parse("bc-24-11-00-03-ff").unwrap().advanced(1).unwrap().to_string(), "BC:24:11:00:04:00");
        assert!(Mac::parse("01:00:5E:00:00:01").is_err());
    }
}
