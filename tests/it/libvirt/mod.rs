//! The libvirt provider against a real daemon, with `virsh` as the witness.

mod addresses;
mod capture;
mod cloud_init;
mod connections;
mod foresight;
mod guests;
mod hardware;
mod images;
mod invalid;
mod neighbours;
mod ownership;
mod renames;
mod rollouts;
mod safeguards;
mod sizes;
mod transitions;
mod unreadable;
mod vanished;

use crate::support::lab::Lab;
use crate::support::libvirt::guest_image;
use crate::support::manifest;
use crate::support::process::succeed;
use std::path::{Path, PathBuf};
use std::process::Command;

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIDomeksoLbEe3cfTCZy1OVUuo7n2aylaJElvXvuwz7AD";

fn lab() -> Lab {
    Lab::new().with_libvirt(&[])
}

fn pool() -> String {
    manifest("LibvirtPool", "store", "path: /var/lib/libvirt/store")
}

fn network(more: &str) -> String {
    manifest("LibvirtNetwork", "lan", &format!("cidr: 198.51.100.0/24, dhcp: true, {more}"))
}

fn domain(name: &str, more: &str) -> String {
    manifest("LibvirtDomain", name, &format!("type: qemu, {more}"))
}

/// A domain that is never started.
fn stopped(name: &str, more: &str) -> String {
    domain(name, &format!("power: stopped, {more}"))
}

/// Runs a command on the libvirt host.
#[track_caller]
fn on_host(lab: &Lab, line: &str) -> String {
    succeed(&mut lab.kvm().inside(&line.split(' ').collect::<Vec<_>>()))
}

fn sha256(file: &Path) -> String {
    succeed(Command::new("sha256sum").arg(file))[..64].to_owned()
}

/// A place in the folder that the provider may read images from.
fn image_path(lab: &Lab, name: &str) -> PathBuf {
    std::fs::create_dir_all(lab.root.path().join("images")).unwrap();
    lab.root.path().join("images").join(name)
}

/// An image that boots nothing. `arguments` are the last of `qemu-img create`.
fn blank_image(lab: &Lab, name: &str, arguments: &[&str]) -> PathBuf {
    let path = image_path(lab, name);
    succeed(Command::new("qemu-img").args(["create", "-f", "qcow2"]).arg(&path).args(arguments));
    path
}

fn image(name: &str, file: &Path, more: &str) -> String {
    manifest(
        "LibvirtVolume",
        name,
        &format!("pool: store, source: {{file: {}, sha256: '{}'}}, {more}", file.display(), sha256(file)),
    )
}

/// The pool, and in it the volume `base` with the image that one of the scripts in `tests/lab` builds.
fn bootable(lab: &Lab, script: &str) -> String {
    let file = guest_image(script);
    lab.configure(|config| {
        config["providers"]["kvm"]["allowFiles"].as_array_mut().unwrap().push(file.parent().unwrap().to_str().into())
    });
    pool() + &image("base", &file, "")
}

#[track_caller]
fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

#[track_caller]
fn lacks(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(!text.contains(part), "`{part}` in:\n{text}");
    }
}
