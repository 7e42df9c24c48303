//! DNS on each release of PowerDNS, with BIND's tools as the witnesses.

mod delegation;
mod neighbours;
mod records;
mod transfers;

use crate::support::dns::{Backend, Dns};
use crate::support::lab::Lab;
use crate::support::pdns::{Release, Storage};

/// Each release and each storage at least once.
const SERVERS: [(Release, Storage); 4] = [
    (Release::V47, Storage::Sqlite),
    (Release::V49, Storage::Lmdb),
    (Release::V51, Storage::Postgres),
    (Release::V51, Storage::Lmdb),
];

/// With no caches, so that an answer shows what is stored. Only what a zone allows may be transferred.
const SETTINGS: &str = "primary=yes\nsecondary=yes\nallow-axfr-ips=\nxfr-cycle-interval=1\ncache-ttl=0\nquery-cache-ttl=0\n\
    negquery-cache-ttl=0\ndnssec-key-cache-ttl=0\nzone-metadata-cache-ttl=0\nzone-cache-refresh-interval=0";

/// Starts a server, and makes it the provider of this name.
fn add_server(lab: &Lab, name: &str, (release, storage): (Release, Storage)) -> Dns {
    eprintln!("{name} is {release:?} on {storage:?}");
    let server = Dns::real(release, storage, lab.root.path(), SETTINGS);
    lab.configure(|config| config["providers"][name] = server.provider());
    server
}

fn lab_on(server: (Release, Storage)) -> Lab {
    let mut lab = Lab::start(Backend::Simulated, &["--standalone"]);
    lab.dns = add_server(&lab, "dns", server);
    lab
}
