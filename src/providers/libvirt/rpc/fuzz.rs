//! Replies that are damaged.

use super::calls::{DomainRef, Lease, VolumeRef};
use super::xdr::{Decode, Encode};
use crate::base::fuzz;
use std::fmt::Debug;
use uuid::Uuid;

/// What is decoded survives another trip, and takes whole words.
fn fuzz_list<T: Encode + Decode + PartialEq + Debug>(item: impl Encode) {
    let mut sample = Vec::new();
    (2u32, &item, &item).encode(&mut sample);
    fuzz::bytes(3000, &[sample], |reply| {
        let mut rest = reply;
        let Ok(items) = Vec::<T>::decode(&mut rest) else { return false };
        assert_eq!((reply.len() - rest.len()) % 4, 0);
        let mut bytes = Vec::new();
        (items.len() as u32).encode(&mut bytes);
        for item in items.iter() {
            item.encode(&mut bytes);
        }
        let mut again = &bytes[..];
        assert_eq!((Vec::<T>::decode(&mut again).ok(), again.len()), (Some(items), 0));
        true
    });
}

#[test]
fn lists_of_structures() {
    fuzz_list::<DomainRef>(("db", Uuid::max(), -1i32));
    fuzz_list::<VolumeRef>(("store", "é", "/var/lib/libvirt/store/é"));
    let card = ("virbr0", 1i64 << 31, 0i32, Some("02:00:5e:10:00:01"), None::<&str>, "198.51.100.7");
    fuzz_list::<Lease>((card, 24u32, Some("db"), None::<&str>));
}
