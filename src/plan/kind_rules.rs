//! The rules that only some kinds have. Everything here is pure.

use super::register::Traces;
use super::{Address, Kind, Next, Scene, Value};
use crate::base::mark::Mark;
use crate::base::value::Mac;
use ipnet::IpNet;
use std::fmt;
use std::net::IpAddr;

/// For a kind that has no rules of its own.
pub struct Usual;

impl<K: Kind> Data<K> for Usual {}
impl<K: Kind> Contained<K> for Usual {}
impl<K: Kind> Identities<K> for Usual {}

/// For objects that hold data, and so become orphans, go missing and are restored.
pub trait Data<K: Kind> {
    /// What destroying the object or a part loses, as in `it and its 20 GiB disk`.
    fn loss(&self, _live: &K::Live, _part: Option<&str>) -> String {
        "it".to_owned()
    }

    /// Whether a field stands for data, such as a disk, which is orphaned rather than reset.
    fn is_part(&self, _key: &str) -> bool {
        false
    }

    /// Whether the steps of a declared object will clear this undeclared one away, so that it is no orphan.
    fn is_by_product(&self, _scene: &Scene<K>, _live: &K::Live) -> bool {
        false
    }

    /// Whether it is only a mark whose object has gone, and so keeps no resource from being created elsewhere.
    fn is_remnant(&self, _live: &K::Live) -> bool {
        false
    }

    /// What becomes of an orphan meanwhile.
    fn as_orphan(&self, _live: &K::Live) -> &'static str {
        "it stays as it is"
    }

    /// Changes when the object is restored from a backup.
    fn instance(&self, _live: &K::Live) -> Option<String> {
        None
    }

    /// What the register keeps of the object. Every change to it costs a write, so it holds nothing that comes and goes.
    fn traces(&self, _inventory: &K::Inventory, _live: &K::Live) -> Traces {
        Traces::default()
    }

    /// For an object that the register knows and the server no longer has. `mark` is that of a new one.
    fn aftermath(&self, _scene: &Scene<K>, _spec: &K::Spec, _traces: &Traces, _mark: &Mark) -> Aftermath<K> {
        if K::MACHINE.is_some() { Aftermath::Lost(Vec::new()) } else { Aftermath::Replaceable }
    }

    /// Whether the key follows from the content, so that the resource's object at another key is an earlier version.
    /// That one becomes an orphan, where it would otherwise be a conflict.
    fn supersedes(&self, _spec: &K::Spec) -> bool {
        false
    }
}

/// What it means that a declared object has vanished behind trueup's back.
pub enum Aftermath<K: Kind> {
    /// The manifests hold all of it, so it is created like a new one.
    Replaceable,
    /// Its data is still there, and this step builds it around that again.
    Recoverable(Next<K>),
    /// Its data went with it, or is out of trueup's reach, so it is missing. The notes say what is left of it.
    Lost(Vec<String>),
}

/// For objects without data that lie in another object, as records do in a zone.
pub trait Contained<K: Kind> {
    /// The keys of objects that must be gone before this one can be created.
    fn displaces(&self, _scene: &Scene<K>, _spec: &K::Spec) -> Vec<String> {
        Vec::new()
    }

    /// The name that plans show.
    fn name(&self, key: &str) -> String {
        key.to_owned()
    }

    /// The object that this one lies in and shares the fate of.
    fn container(&self, _scene: &Scene<K>, _key: &str) -> Option<Address> {
        None
    }

    /// Whether the manifests lay claim to this unmarked object's place.
    fn is_claimed(&self, _scene: &Scene<K>, _live: &K::Live) -> bool {
        false
    }

    /// How `capture` declares an unmarked object whose place the manifests claim.
    fn listing(&self, _scene: &Scene<K>, _live: &K::Live) -> Option<Listing> {
        None
    }

    /// What a plan shows as going away.
    fn contents(&self, _live: &K::Live) -> Vec<(&'static str, Value)> {
        Vec::new()
    }
}

/// How a manifest would declare an object: as a map in a list in its container's spec.
#[derive(Clone, Debug)]
pub struct Listing {
    pub container: Address,
    pub list: &'static str,
    pub keys: Vec<(&'static str, Value)>,
}

/// For objects that have something besides their key which no two of them may share.
pub trait Identities<K: Kind> {
    /// Those that its manifest asks for.
    fn declared(&self, _spec: &K::Spec) -> Vec<Identity> {
        Vec::new()
    }

    /// Those of an object that exists.
    fn in_use(&self, _live: &K::Live) -> Vec<Identity> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Address(IpAddr),
    Subnet(IpNet),
    /// Unlike an IP address, this is the same on no two networks.
    Mac(Mac),
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(f, "the address {address}"),
            Self::Subnet(subnet) => write!(f, "the subnet {subnet}"),
            Self::Mac(mac) => write!(f, "the MAC address {mac}"),
        }
    }
}
