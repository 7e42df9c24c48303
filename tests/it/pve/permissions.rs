//! A manifest can reach into a host only if the host configuration allows that.

use super::{bare_vm, container, file, set};
use crate::support::lab::Lab;
use serde_json::{Value, json};

#[test]
fn each_way_into_a_host_is_refused_whole_until_it_is_allowed() {
    let cases = [
        ("snippets", file("a", "content: snippets, storage: local, hosts: [pve1], data: x")),
        ("rootOptions", bare_vm("options: {args: '-no-hpet'}")),
        ("rawDevices", bare_vm("power: stopped, options: {hostpci0: '01:00', serial1: /dev/ttyS0}")),
        ("rawDevices", container("options: {dev0: /dev/net/tun}")),
        ("bindMounts", container("bindMounts: {mp0: {hostPath: /srv, path: /mnt, readOnly: true}}")),
        ("privilegedContainers", container("unprivileged: false, features: {nesting: true}")),
        ("containerFeatures", container("features: {keyctl: true, mount: [nfs, cifs]}")),
    ];
    for (permission, manifests) in cases {
        let lab = Lab::new();
        lab.declare(manifests + &crate::support::vm("harmless", 250, ""));
        set(&lab, "allow", json!([]));
        lab.apply_without_writes().exits(2).says(&format!("add `{permission}` to `allow`"));
        set(&lab, "allow", json!([permission]));
        lab.converge();
    }
}

#[test]
fn a_hook_script_needs_its_own_permission_and_roots_password() {
    let lab = Lab::new();
    lab.declare(bare_vm("hookScript: {volume: 'local:snippets/a.sh'}"));
    set(&lab, "allow", json!(["snippets"]));
    lab.apply_without_writes().exits(2).says("add `hookScripts`");
    set(&lab, "allow", json!(["hookScripts"]));
    set(&lab, "rootPassword", Value::Null);
    lab.apply_without_writes().exits(2).says("set `rootPassword`");
}

#[test]
fn options_and_paths_cannot_say_what_the_spec_guards() {
    let lab = Lab::new();
    for key in ["scsi0", "unused0", "net0", "description", "delete", "force", "revert", "hookscript", "memory"] {
        lab.declare(bare_vm(&format!("memory: 1GiB, options: {{{key}: x}}")));
        lab.run(&["validate"]).exits(2).says(&format!("`{key}` cannot be set through `options`"));
    }
    lab.declare(bare_vm("disks: {scsi0: {storage: local-lvm, image: {volume: 'local-lvm:vm-100-disk-0'}}}"));
    lab.run(&["validate"]).exits(2).says("not a file on a storage");
    lab.declare(container("mounts: {mp0: {path: '/a,volume=/etc', storage: local-lvm, size: 1GiB}}"));
    lab.run(&["validate"]).exits(2).says("not an absolute path");
    lab.declare(container("nics: {net0: {bridge: vmbr0, model: virtio}}, memroy: 1GiB"));
    lab.run(&["validate"]).exits(2).says("model").says("memroy");
}
