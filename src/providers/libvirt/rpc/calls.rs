//! The procedures that trueup calls, with their numbers and argument layouts.

use super::xdr::{Decode, Encode, structure};
use super::{Code, Connection, RpcError, Tolerate, Upload};
use std::time::Duration;
use uuid::Uuid;

structure!(DomainRef { pub name: String, pub uuid: Uuid, id: i32 });
structure!(NetworkRef { pub name: String, pub uuid: Uuid });
structure!(PoolRef { pub name: String, pub uuid: Uuid });
structure!(VolumeRef { pub pool: String, pub name: String, pub key: String });
structure!(SecretRef { pub uuid: Uuid, usage_type: i32, usage_id: String });
structure!(PortRef { network: NetworkRef, pub uuid: Uuid });
structure!(InterfaceRef { pub name: String, mac: String });
structure!(Lease {
    bridge: String,
    pub expires: i64,
    family: i32,
    pub mac: Option<String>,
    iaid: Option<String>,
    pub address: String,
    prefix: u32,
    hostname: Option<String>,
    client_id: Option<String>,
});

/// A network card as the guest agent reports it: its name, its MAC, and each address's family, text and prefix.
pub type GuestInterface = (String, Option<String>, Vec<(i32, String, u32)>);

impl DomainRef {
    /// As of the moment the reference was fetched. A paused domain counts as running.
    pub fn is_running(&self) -> bool {
        self.id >= 0
    }
}

/// Which of an object's two definitions is meant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// The one it runs with.
    Live,
    /// The one it will next start with.
    Stored,
}

/// The parts of a network that can change while it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    DhcpHost = 4,
    DhcpRange = 5,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    Delete = 2,
    Add = 3,
}

impl View {
    fn flag(self, stored: u32) -> u32 {
        if self == Self::Stored { stored } else { 0 }
    }
}

const NO_FLAGS: u32 = 0;
const WITH_RESULTS: bool = true;
const COUNT_ONLY: bool = false;
const AFFECT_LIVE: u32 = 1;
const DEVICE_FORCE: u32 = 4;
/// Without it a VNC password is left out, and defining that XML again would remove the password.
const DOMAIN_XML_SECURE: u32 = 1;
const DOMAIN_XML_INACTIVE: u32 = 2;
const XML_INACTIVE: u32 = 1;
/// Managed save, snapshot records, UEFI variables and checkpoint records: any of them would block undefining.
const UNDEFINE_EVERYTHING: u32 = 1 | 2 | 4 | 16;
const RESIZE_IN_BYTES: u32 = 1;
const METADATA_DESCRIPTION: u32 = 0;
const ADDRESSES_FROM_AGENT: u32 = 1;
const POOL_BUILD_FIRST: u32 = 1;
const FEATURE_NETWORK_UPDATE_IN_ORDER: u32 = 16;
const LIST_POOLS: u32 = 281;
const LIST_NETWORKS: u32 = 283;
const LIST_SECRETS: u32 = 287;

/// Each line is `fn name(parameters) -> reply = procedure number (arguments on the wire)`. A reply that goes on
/// after the part named here, such as a list followed by its length, is read no further.
macro_rules! procedures {
    ($($(#[$meta:meta])* fn $name:ident($($parameter:ident: $type:ty),*) -> $reply:ty = $number:literal $wire:expr;)*) => {
        impl Connection {$(
            $(#[$meta])*
            pub async fn $name(&mut self, $($parameter: $type),*) -> Result<$reply, RpcError> {
                self.call($number, $wire).await
            }
        )*}
    };
}

procedures! {
    fn version() -> u64 = 157 ();
    fn supports(feature: u32) -> bool = 60 feature;
    /// The host's own network interfaces, bridges among them.
    fn interfaces() -> Vec<InterfaceRef> = 284 (WITH_RESULTS, NO_FLAGS);

    fn domains() -> Vec<DomainRef> = 273 (WITH_RESULTS, NO_FLAGS);
    fn domain(name: &str) -> DomainRef = 23 name;
    fn domain_xml(domain: &DomainRef, view: View) -> String = 14 (domain, DOMAIN_XML_SECURE | view.flag(DOMAIN_XML_INACTIVE));
    fn domain_autostarts(domain: &DomainRef) -> bool = 15 domain;
    fn domain_is_persistent(domain: &DomainRef) -> bool = 151 domain;
    fn has_managed_save(domain: &DomainRef) -> bool = 183 (domain, NO_FLAGS);
    fn managed_save_xml(domain: &DomainRef) -> String = 388 (domain, NO_FLAGS);
    fn define_domain(xml: &str) -> DomainRef = 350 (xml, NO_FLAGS);
    fn undefine_domain(domain: &DomainRef) -> () = 231 (domain, UNDEFINE_EVERYTHING);
    fn set_domain_autostart(domain: &DomainRef, on: bool) -> () = 29 (domain, on);
    fn start_domain(domain: &DomainRef) -> () = 9 domain;
    /// Presses the power button and returns at once.
    fn shut_down_domain(domain: &DomainRef) -> () = 33 domain;
    fn power_off_domain(domain: &DomainRef) -> () = 12 domain;
    fn attach_live(domain: &DomainRef, xml: &str) -> () = 160 (domain, xml, AFFECT_LIVE);
    /// Asks the guest to give the device up. Success does not say that it did.
    fn detach_live(domain: &DomainRef, xml: &str) -> () = 161 (domain, xml, AFFECT_LIVE);
    /// Forced, or changing a CD that the guest has mounted would time out.
    fn update_live(domain: &DomainRef, xml: &str) -> () = 174 (domain, xml, AFFECT_LIVE | DEVICE_FORCE);
    fn describe_live(domain: &DomainRef, text: Option<&str>) -> () =
        264 (domain, METADATA_DESCRIPTION, text, None::<&str>, None::<&str>, AFFECT_LIVE);
    fn resize_live_disk(domain: &DomainRef, slot: &str, bytes: u64) -> () = 251 (domain, slot, bytes, RESIZE_IN_BYTES);
    /// The allocated bytes and the capacity.
    fn disk_size(domain: &DomainRef, slot: &str) -> (u64, u64) = 194 (domain, slot, NO_FLAGS);
    fn agent_interfaces(domain: &DomainRef) -> Vec<GuestInterface> = 353 (domain, ADDRESSES_FROM_AGENT, NO_FLAGS);

    fn networks() -> Vec<NetworkRef> = 283 (WITH_RESULTS, NO_FLAGS);
    fn network(name: &str) -> NetworkRef = 46 name;
    fn network_xml(network: &NetworkRef, view: View) -> String = 43 (network, view.flag(XML_INACTIVE));
    fn network_is_active(network: &NetworkRef) -> bool = 152 network;
    fn network_is_persistent(network: &NetworkRef) -> bool = 153 network;
    fn network_autostarts(network: &NetworkRef) -> bool = 44 network;
    fn define_network(xml: &str) -> NetworkRef = 41 xml;
    fn undefine_network(network: &NetworkRef) -> () = 49 network;
    fn set_network_autostart(network: &NetworkRef, on: bool) -> () = 48 (network, on);
    fn start_network(network: &NetworkRef) -> () = 39 network;
    fn stop_network(network: &NetworkRef) -> () = 42 network;
    fn leases(network: &NetworkRef) -> Vec<Lease> = 341 (network, None::<&str>, WITH_RESULTS, NO_FLAGS);
    /// One for each NIC that is plugged in. Stopping the network discards them.
    fn ports(network: &NetworkRef) -> Vec<PortRef> = 404 (network, WITH_RESULTS, NO_FLAGS);

    fn pools() -> Vec<PoolRef> = 281 (WITH_RESULTS, NO_FLAGS);
    fn pool(name: &str) -> PoolRef = 84 name;
    fn pool_xml(pool: &PoolRef) -> String = 88 (pool, NO_FLAGS);
    fn pool_is_active(pool: &PoolRef) -> bool = 154 pool;
    fn pool_autostarts(pool: &PoolRef) -> bool = 89 pool;
    fn define_pool(xml: &str) -> PoolRef = 77 (xml, NO_FLAGS);
    fn undefine_pool(pool: &PoolRef) -> () = 82 pool;
    fn set_pool_autostart(pool: &PoolRef, on: bool) -> () = 90 (pool, on);
    /// Makes the folder too, if it is missing.
    fn start_pool(pool: &PoolRef) -> () = 78 (pool, POOL_BUILD_FIRST);
    fn stop_pool(pool: &PoolRef) -> () = 80 pool;
    /// Removes the folder, and fails unless it is empty.
    fn delete_pool(pool: &PoolRef) -> () = 81 (pool, NO_FLAGS);
    fn refresh_pool(pool: &PoolRef) -> () = 83 (pool, NO_FLAGS);

    fn volumes(pool: &PoolRef) -> Vec<VolumeRef> = 282 (pool, WITH_RESULTS, NO_FLAGS);
    fn volume(pool: &PoolRef, name: &str) -> VolumeRef = 95 (pool, name);
    fn volume_at(path: &str) -> VolumeRef = 97 path;
    fn volume_xml(volume: &VolumeRef) -> String = 99 (volume, NO_FLAGS);
    fn create_volume(pool: &PoolRef, xml: &str) -> VolumeRef = 93 (pool, xml, NO_FLAGS);
    fn delete_volume(volume: &VolumeRef) -> () = 94 (volume, NO_FLAGS);
    /// Refuses to shrink.
    fn resize_volume(volume: &VolumeRef, bytes: u64) -> () = 260 (volume, bytes, NO_FLAGS);

    fn secrets() -> Vec<SecretRef> = 287 (WITH_RESULTS, NO_FLAGS);
    fn secret(uuid: Uuid) -> SecretRef = 141 uuid;
    fn secret_xml(secret: &SecretRef) -> String = 143 (secret, NO_FLAGS);
    fn define_secret(xml: &str) -> SecretRef = 142 (xml, NO_FLAGS);
    fn undefine_secret(secret: &SecretRef) -> () = 146 secret;
}

impl Connection {
    /// Makes a cheap call to each of libvirt's drivers. Where they are separate daemons, `virtqemud` passes calls on
    /// over links that it opens once for each client, and that stay broken after the other daemon has restarted.
    pub(super) async fn probe(&mut self) -> Result<(), RpcError> {
        for list in [LIST_NETWORKS, LIST_POOLS, LIST_SECRETS] {
            self.call::<()>(list, (COUNT_ONLY, NO_FLAGS)).await?;
        }
        Ok(())
    }

    pub async fn find_secret_xml(&mut self, uuid: Uuid) -> Result<Option<String>, RpcError> {
        match self.secret(uuid).await.tolerate(Code::NotFound)? {
            // Another step may remove it between the two calls.
            Some(secret) => self.secret_xml(&secret).await.tolerate(Code::NotFound),
            None => Ok(None),
        }
    }

    /// `patience` is added to the time that a call may take.
    pub async fn copy_volume(
        &mut self,
        pool: &PoolRef,
        xml: &str,
        original: &VolumeRef,
        patience: Duration,
    ) -> Result<VolumeRef, RpcError> {
        self.call_patiently(125, (pool, xml, original, NO_FLAGS), patience).await
    }

    /// Writes from the start of the volume, and neither truncates it nor stops at its capacity.
    pub async fn upload(&mut self, volume: &VolumeRef) -> Result<Upload<'_>, RpcError> {
        let (offset, unlimited) = (0u64, 0u64);
        self.call_with_upload(208, (volume, offset, unlimited, NO_FLAGS)).await
    }

    /// Changes the running network only.
    pub async fn edit_live_network(
        &mut self,
        network: &NetworkRef,
        edit: Edit,
        section: Section,
        xml: &str,
    ) -> Result<(), RpcError> {
        let (edit, section) = (edit as u32, section as u32);
        // Older daemons take these two the wrong way round, and newer ones say that they do not.
        let in_order = self.supports(FEATURE_NETWORK_UPDATE_IN_ORDER).await?;
        let (first, second) = if in_order { (edit, section) } else { (section, edit) };
        let whichever_subnet_fits = -1;
        self.call(291, (network, first, second, whichever_subnet_fits, xml, AFFECT_LIVE)).await
    }
}
