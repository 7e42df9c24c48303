//! Each value has one normal form: it reads back as itself, and every spelling leads to it.

use super::{Checksum, Domain, DownloadUrl, Interval, Ip, Mac, Memory, Name, NicAddress, Pause, Size, Ttl};
use crate::base::document::Scalar;
use crate::base::fuzz::{self, any_case, pick};
use std::fmt::Debug;
use std::net::Ipv6Addr;
use std::time::Duration;

fn reads_back<T: Scalar + PartialEq + Debug>(corpus: &[&str]) {
    fuzz::text(3000, corpus, |text| match T::parse(text) {
        Ok(value) => {
            assert_eq!(T::parse(&value.to_string()).ok(), Some(value));
            true
        }
        Err(problem) => {
            assert!(problem.hint.is_some(), "{}", problem.message);
            false
        }
    });
}

#[track_caller]
fn means<T: Scalar + PartialEq + Debug>(text: &str, value: T) {
    assert_eq!(T::parse(text).ok(), Some(value), "{text}");
}

#[test]
fn sizes_read_back() {
    reads_back::<Size>(&["4G", "1.5 TiB", "512B", "1000001b", "1024PiB"]);
    reads_back::<Memory>(&["2048", "500MB", "0.25Gi"]);
}

#[test]
fn addresses_read_back() {
    reads_back::<Ip>(&["192.0.2.1", "2001:DB8:0::1", "::ffff:192.0.2.1"]);
    reads_back::<NicAddress>(&["192.0.2.11/24", "192.0.2.0/31", "2001:db8::11/64", "DHCP", "dhcp6", "auto"]);
    reads_back::<Mac>(&["02:00:5e:10:00:01", "02-00-5E-10-00-01", "0200.5e10.0001"]);
}

#[test]
fn names_read_back() {
    reads_back::<Domain>(&["*.Bücher.Test.", "_sip._tcp.lab.test", "64/26.2.0.192.in-addr.arpa", "xn--bcher-kva"]);
    reads_back::<Name>(&["db", "K3s-CP-1", "bücher.test."]);
}

#[test]
fn times_read_back() {
    reads_back::<Interval>(&["500ms", "1h 30m", "1.5h", "45days", "11months"]);
    reads_back::<Pause>(&["0", "0s", "30s"]);
    reads_back::<Ttl>(&["0", "3600", "1W2D", "5m", "2147483647"]);
}

#[test]
fn a_time_that_overflows_is_refused() {
    for text in ["18446744073709551615s 1000ms", "18446744073 709551615s 1000ms", "584542046090y 19755615s 1000ms"] {
        assert!(Interval::parse(text).is_err() && Pause::parse(text).is_err() && Ttl::parse(text).is_err());
    }
}

#[test]
fn downloads_read_back() {
    reads_back::<DownloadUrl>(&["https://images.example.com/a b.iso?x=1#y", "HTTP://[2001:db8::1]:80/../a"]);
    reads_back::<Checksum<32>>(&[&"aB".repeat(32)]);
}

#[test]
fn spellings_of_a_size_agree() {
    fuzz::property(3000, |rng| {
        let (letter, shift) = pick(rng, &[("K", 10), ("M", 20), ("G", 30), ("T", 40), ("P", 50)]);
        let count = rng.u64(1..=1 << (60 - shift));
        let unit = format!("{}{letter}{}", pick(rng, &["", " "]), pick(rng, &["", "B", "i", "iB"]));
        means(&any_case(rng, &format!("{count}{unit}")), Size(count << shift));
        means(&format!("{}.5{unit}", count - 1), Size((count << shift) - (1 << (shift - 1))));
        let bytes = rng.u64(1..=1 << 60);
        means(&format!("{bytes}B"), Size(bytes));
        let mib = rng.u64(16..1 << 30);
        for text in
            [mib.to_string(), format!("{mib}M"), format!("{}K", mib * 1024 - rng.u64(..1024) * u64::from(mib > 16))]
        {
            means(&text, Memory(Size(mib << 20)));
        }
    });
}

#[test]
fn spellings_of_an_address_agree() {
    fuzz::property(3000, |rng| {
        let segments = [(); 8].map(|()| if rng.bool() { 0 } else { rng.u16(..) });
        let long = any_case(rng, &segments.map(|segment| format!("{segment:04x}")).join(":"));
        means(&long, Ip(Ipv6Addr::from(segments).into()));
        means(&format!("{long}/64"), NicAddress::parse(&format!("{}/64", Ipv6Addr::from(segments))).unwrap());

        let mut bytes = [(); 6].map(|()| rng.u8(..));
        bytes[0] &= !1;
        let (width, separator) = pick(rng, &[(1, ":"), (1, "-"), (2, "."), (6, "")]);
        means(&any_case(rng, &bytes.chunks(width).map(hex::encode).collect::<Vec<_>>().join(separator)), Mac(bytes));
    });
}

#[test]
fn spellings_of_a_name_agree() {
    fuzz::property(3000, |rng| {
        let labels = [("db", "db"), ("k3s-1", "k3s-1"), ("bücher", "xn--bcher-kva"), ("BÜCHER", "xn--bcher-kva")];
        let (written, normal): (Vec<_>, Vec<_>) = (0..rng.usize(1..5)).map(|_| pick(rng, &labels)).unzip();
        let text = any_case(rng, &written.join(".")) + pick(rng, &["", "."]);
        means(&text, Domain::from_server(&normal.join(".")));
        means(&text, Name(Domain::from_server(&normal.join("."))));
    });
}

#[test]
fn spellings_of_a_time_agree() {
    fuzz::property(3000, |rng| {
        let (seconds, space) = (rng.u32(1..365 * 86400), pick(rng, &["", " "]));
        let parts = [(seconds / 86400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
        let text = any_case(rng, &parts.map(|(count, unit)| format!("{count}{unit}")).join(space));
        means(&text, Interval(Duration::from_secs(seconds.into())));
        means(&text, Pause(Duration::from_secs(seconds.into())));
        means(&text, Ttl(seconds));
        means(&seconds.to_string(), Ttl(seconds));
    });
}
