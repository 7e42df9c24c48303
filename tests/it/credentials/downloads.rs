//! A signed link to an image.

use super::{Witness, seemingly_remote, with_header};
use crate::support::http::respond;
use crate::support::lab::{Lab, Run};
use crate::support::manifest;
use sha2::{Digest, Sha256};

const IMAGE: [u8; 4096] = [7; 4096];

#[test]
#[ignore = "needs libvirt"]
fn its_query_reaches_neither_the_proxy_nor_the_server_that_it_redirects_to() {
    let lab = Lab::new().with_libvirt(&[]);
    // The proxy stands in for the mirror behind it.
    let proxy = Witness::start(false, |_| respond(200, IMAGE));
    let portal = Witness::start(false, |_| with_header(respond(302, ""), "location", "http://mirror.lab.test/a.raw"));
    let url = format!("{}/a.raw?token=hunter2", seemingly_remote(portal.url()));
    let source = format!("url: '{url}', sha256: '{}'", hex::encode(Sha256::digest(IMAGE)));
    lab.declare(
        manifest("LibvirtPool", "store", "path: /var/lib/libvirt/store")
            + &manifest("LibvirtVolume", "base", &format!("pool: store, source: {{{source}}}")),
    );
    Run::of(lab.command(&["apply", "--yes"]).env("HTTP_PROXY", proxy.url())).exits(0);
    assert_eq!(lab.kvm().list("vol-list store").len(), 1);
    assert!(portal.take_heard()[0].contains("?token=hunter2"));
    let heard = proxy.take_heard().join("\n");
    assert!(heard.contains("GET http://mirror.lab.test/a.raw") && !heard.contains("hunter2"), "{heard}");
}
