//! Images: checked, immutable, never half there, and never taken from under an overlay.

use super::{blank_image, image, image_path, lab, pool, sha256, stopped};
use crate::support::http::{Server, respond};
use crate::support::lab::Lab;
use crate::support::process::succeed;
use crate::support::{manifest, until};
use std::process::Command;

fn download(url: &str, checksum: &str) -> String {
    pool() + &manifest("LibvirtVolume", "base", &format!("pool: store, source: {{url: '{url}', {checksum}}}"))
}

fn volumes(lab: &Lab) -> Vec<String> {
    lab.kvm().list("vol-list store")
}

#[test]
#[ignore = "needs libvirt"]
fn a_bad_source_is_named_and_leaves_no_volume() {
    let lab = lab();
    let good = blank_image(&lab, "good.qcow2", &["8M"]);
    let bytes = std::fs::read(&good).unwrap();
    let mirror = Server::start(false, move |request| match request.uri().path() {
        "/good" => Some(respond(200, bytes.clone())),
        "/moved" => hyper::Response::builder().status(302).header("Location", "/good").body(Vec::new()).ok(),
        "/page" => Some(respond(200, "<html>")),
        "/packed" => Some(respond(200, *b"\xfd7zXZ\0")),
        "/dropped" => None,
        _ => Some(respond(404, "")),
    });
    let wrong = format!("sha256: {}", "ab".repeat(32));
    let remote = |path: &str| download(&format!("{}/{path}?token=hunter2", mirror.url), &wrong);
    let outside = lab.root.path().join("outside.qcow2");
    std::fs::copy(&good, &outside).unwrap();
    let with_data_file = format!("data_file={}", image_path(&lab, "data").display());
    for (manifests, message) in [
        (remote("good"), format!("its checksum is {}", sha256(&good))),
        (remote("gone"), "404".into()),
        (remote("page"), "it is not a qcow2 image".into()),
        (remote("packed"), "set `source.compression: xz`".into()),
        (remote("dropped"), "/dropped: ".into()),
        (pool() + &image("base", &outside, ""), "`allowFiles`".into()),
        (pool() + &image("base", &good, "format: raw"), "set `format: qcow2`".into()),
        (
            pool() + &image("base", &blank_image(&lab, "overlay", &["-b", "good.qcow2", "-F", "qcow2"]), ""),
            "refers to another file".into(),
        ),
        (
            pool() + &image("base", &blank_image(&lab, "split", &["-o", &with_data_file, "1M"]), ""),
            "refers to another file".into(),
        ),
    ] {
        lab.declare(manifests);
        lab.apply().exits(2).says(&message).omits("hunter2");
        assert_eq!(volumes(&lab), [""; 0], "{message}");
    }

    let sha512 = &succeed(Command::new("sha512sum").arg(&good))[..128];
    lab.declare(download(&format!("{}/moved", mirror.url), &format!("sha512: '{sha512}'")));
    lab.converge();
    assert_eq!(sha256(&lab.kvm().file("store").join(&volumes(&lab)[0])), sha256(&good));
}

#[test]
#[ignore = "needs libvirt"]
fn an_upload_that_was_cut_off_never_passes_for_whole() {
    let lab = lab();
    let file = image_path(&lab, "disk.raw");
    std::fs::write(&file, (0..4 << 20).map(|index: u32| (index % 251) as u8).collect::<Vec<_>>()).unwrap();
    lab.declare(pool());
    lab.converge();
    // Ignoring the source must not hide that it never arrived.
    lab.declare(
        pool()
            + &image("base", &file, "name: base, lifecycle: {ignore: [source]}")
            + &stopped("vm", "disks: {vda: {pool: store, base: base}}"),
    );
    // libvirt may throw away what it has not yet written when a connection ends, so this one only stalls.
    lab.kvm().pause_after(Some(8));
    let applying = lab.spawn(&["apply", "--yes"]);
    let uploaded = lab.kvm().file("store/base");
    until("part of the upload", || lab.kvm().is_cut() && uploaded.metadata().is_ok_and(|file| file.len() > 0));
    drop(applying);
    lab.kvm().pause_after(None);

    assert_ne!(sha256(&uploaded), sha256(&file));
    assert_eq!(lab.kvm().virsh("list --all"), "");
    lab.plan().exits(1).says("+ LibvirtVolume/base");
    let born = || uploaded.metadata().unwrap().created().unwrap();
    let begun = born();
    lab.converge();
    assert_eq!((sha256(&uploaded), born()), (sha256(&file), begun));
}

#[test]
#[ignore = "needs libvirt"]
fn a_new_image_stands_beside_the_old_one_which_goes_only_when_nothing_uses_it() {
    let lab = lab();
    let (old, new) = (blank_image(&lab, "old", &["8M"]), blank_image(&lab, "new", &["9M"]));
    let vm = |size: &str| stopped("vm", &format!("disks: {{vda: {{pool: store, base: base, size: {size}}}}}"));
    lab.declare(pool() + &image("base", &old, "") + &vm("4MiB"));
    lab.apply().exits(2).says("less than its base's 8 MiB");
    assert_eq!(lab.kvm().virsh("list --all"), "");
    let old_name = volumes(&lab).remove(0);
    lab.declare(pool() + &image("base", &old, "") + &vm("16MiB"));
    lab.converge();

    let listed = format!("LibvirtVolume/base@store/{old_name}");
    lab.declare(pool() + &image("base", &new, "") + &vm("16MiB"));
    lab.apply().exits(1).says(&listed).omits("~ LibvirtDomain/vm");
    assert_eq!(volumes(&lab).len(), 3);
    lab.policy(&format!("destroy: [{listed}]"));
    lab.apply_without_writes().exits(1).says("the domain vm still uses it");

    lab.kvm().virsh(&format!(
        "vol-create-as store theirs 16M --format qcow2 --backing-vol {old_name} --backing-vol-format qcow2"
    ));
    lab.declare(pool() + &image("base", &new, ""));
    lab.policy(&format!("destroy: [{listed}, LibvirtDomain/vm]"));
    lab.apply().exits(2).says("the overlay /var/lib/libvirt/store/theirs still uses");
    lab.kvm().virsh("vol-delete --pool store theirs");
    lab.converge();
    assert!(matches!(&volumes(&lab)[..], [only] if *only != old_name));

    lab.policy("");
    lab.declare(pool() + &image("base", &new, "") + &image("fixed", &old, "name: fixed"));
    lab.converge();
    lab.declare(pool() + &image("base", &new, "") + &image("fixed", &new, "name: fixed"));
    lab.apply_without_writes().exits(2).says("content is never replaced");
}

#[test]
#[ignore = "needs libvirt"]
fn a_volume_whose_mark_is_removed_during_its_upload_is_not_claimed_again() {
    let lab = lab();
    let file = image_path(&lab, "disk.raw");
    std::fs::write(&file, vec![7; 4 << 20]).unwrap();
    lab.declare(pool());
    lab.converge();
    let of_pool = lab.kvm().records();
    lab.declare(pool() + &image("base", &file, "name: base"));
    lab.kvm().pause_after(Some(8));
    let applying = lab.spawn(&["apply", "--yes"]);
    until("part of the upload", || lab.kvm().is_cut());
    let of_volume = lab.kvm().records().into_iter().find(|uuid| !of_pool.contains(uuid));
    lab.kvm().virsh(&format!("secret-undefine {}", of_volume.unwrap()));
    lab.kvm().pause_after(None);
    applying.wait_for("trueup did not create it");
    assert_eq!((lab.kvm().records(), volumes(&lab)), (of_pool, vec!["base".to_owned()]));
}

#[test]
#[ignore = "needs libvirt"]
fn a_renamed_image_keeps_its_file_and_is_not_fetched_again() {
    for (name, lifecycle, project, policy) in
        [("next", "lifecycle: {renamedFrom: base}", "lab", ""), ("base", "", "next", "lifecycle: {renamedFrom: lab}")]
    {
        let lab = lab();
        let file = blank_image(&lab, "image", &["8M"]);
        let vm = |volume: &str| stopped("vm", &format!("disks: {{vda: {{ref: {volume}}}}}"));
        lab.declare(pool() + &image("base", &file, "") + &vm("base"));
        lab.converge();
        let before = (volumes(&lab), lab.kvm().disk("vm", "vda"));
        let keeping = format!("name: {}", before.0[0]);

        lab.write("trueup.yaml", manifest("Project", project, policy));
        lab.declare(pool() + &image(name, &file, lifecycle) + &vm(name));
        lab.apply().exits(2).says(&keeping);
        lab.declare(pool() + &image(name, &file, &format!("{keeping}, {lifecycle}")) + &vm(name));
        lab.converge();
        assert_eq!((volumes(&lab), lab.kvm().disk("vm", "vda")), before);
    }
}
