//! Where an address's PTR record belongs.

use crate::base::document::Problem;
use crate::base::value::Domain;
use std::net::{IpAddr, Ipv4Addr};

pub fn reverse_name(address: IpAddr) -> Domain {
    let (labels, suffix): (Vec<String>, _) = match address {
        IpAddr::V4(address) => (address.octets().iter().rev().map(u8::to_string).collect(), "in-addr.arpa"),
        IpAddr::V6(address) => (hex::encode(address.octets()).chars().rev().map(String::from).collect(), "ip6.arpa"),
    };
    Domain::from_server(&format!("{}.{suffix}", labels.join(".")))
}

/// The name of the address's PTR record in this zone, if the zone covers the address.
pub fn name_in(zone: &Domain, address: IpAddr) -> Option<Domain> {
    let plain = reverse_name(address);
    if plain.is_in(zone) && zone.as_str().ends_with(".arpa") {
        return Some(plain);
    }
    let IpAddr::V4(address) = address else { return None };
    let (label, parent) = zone.as_str().split_once('.')?;
    let last = address.octets()[3];
    let covers = plain.as_str().split_once('.')?.1 == parent && classless_range(label)?.contains(&last.into());
    covers.then(|| Domain::from_server(&format!("{last}.{zone}")))
}

/// For a PTR record that is named after its address as that is written, which no resolver would ask for.
pub fn misnamed(zone: &Domain, name: &Domain) -> Option<Problem> {
    let written: Ipv4Addr =
        name.relative_to(zone).filter(|_| zone.as_str().ends_with(".in-addr.arpa"))?.parse().ok()?;
    let turned = Ipv4Addr::from(written.to_bits().swap_bytes());
    let meant = [written, turned].into_iter().find_map(|address| Some((address, name_in(zone, address.into())?)));
    let hint = match meant {
        Some((address, right)) => format!("for {address}, write `{}`", right.relative_to(zone).unwrap_or_default()),
        None => format!("this zone does not cover {written}, whose record is {}", reverse_name(written.into())),
    };
    Some(Problem::new(format!("`{written}` means {name} here, which is not the reverse name of an address")).hint(hint))
}

/// RFC 2317 zones are named `64/26`, `64-26` or `64-127`.
fn classless_range(label: &str) -> Option<std::ops::RangeInclusive<u32>> {
    let (first, second) = label.split_once(['/', '-'])?;
    let (first, second) = (u32::from(first.parse::<u8>().ok()?), u32::from(second.parse::<u8>().ok()?));
    let is_block = |size: u32| size.is_power_of_two() && first % size == 0;
    let as_range = if label.contains('-') { second.checked_sub(first).map(|span| span + 1) } else { None };
    let as_prefix = (25..=32).contains(&second).then(|| 1 << (32 - second));
    let size = as_range.filter(|size| is_block(*size)).or(as_prefix.filter(|size| is_block(*size))).or(as_range)?;
    Some(first..=first + size - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(zone: &str, address: &str) -> Option<String> {
        name_in(&Domain::from_server(zone), address.parse().unwrap()).map(|name| name.to_string())
    }

    #[test]
    fn plain_zones_cover_their_addresses() {
        assert_eq!(name("2.0.192.in-addr.arpa", "192.0.2.11").unwrap(), "11.2.0.192.in-addr.arpa");
        assert_eq!(name("3.0.192.in-addr.arpa", "192.0.2.11"), None);
        let nibbles = name("8.b.d.0.1.0.0.2.ip6.arpa", "2001:db8::1f").unwrap();
        assert_eq!(nibbles, format!("f.1.{}8.b.d.0.1.0.0.2.ip6.arpa", "0.".repeat(22)));
    }

    #[test]
    fn classless_zones_cover_their_block_in_each_spelling() {
        for label in ["64/26", "64-26", "64-127"] {
            let zone = format!("{label}.2.0.192.in-addr.arpa");
            assert_eq!(name(&zone, "192.0.2.127").unwrap(), format!("127.{zone}"));
            assert_eq!((name(&zone, "192.0.2.63"), name(&zone, "192.0.2.128")), (None, None));
        }
        assert!(name("0-31.2.0.192.in-addr.arpa", "192.0.2.30").is_some());
    }

    #[test]
    fn a_fuzzed_classless_label_covers_only_last_octets() {
        crate::base::fuzz::text(3000, &["64/26", "64-26", "128-255", "255/32"], |label| {
            classless_range(label).inspect(|range| assert!(!range.is_empty() && *range.end() <= 255)).is_some()
        });
    }
}
