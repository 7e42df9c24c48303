//! A rollout over guests that really boot. trueup runs inside the lab's network namespace, where it can reach them.

use super::{bootable, has, lab, network, pool, sha256, stopped};
use crate::support::lab::{Lab, Run};
use crate::support::process::succeed;
use crate::support::{manifest, until};
use std::process::Command;

fn inside(lab: &Lab, arguments: &[&str]) -> Run {
    let usual = lab.command(arguments);
    let entrance = lab.kvm().entrance();
    let mut command = Command::new(&entrance[0]);
    command.args(["--net", "--target", &entrance[entrance.len() - 1]]).arg(usual.get_program()).args(arguments);
    command.envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(lab.dir());
    Run::of(&mut command)
}

/// When each of a domain's runs began and ended, from QEMU's log. The times sort as text.
fn runs(lab: &Lab, domain: &str) -> Vec<String> {
    let log = std::fs::read_to_string(lab.kvm().folder.join(format!("log/qemu/{domain}.log"))).unwrap();
    let events = log.lines().filter(|line| line.contains(": starting up") || line.contains(": shutting down"));
    events.map(|line| line[..23].to_owned()).collect()
}

#[test]
#[ignore = "needs libvirt"]
fn real_guests_restart_in_turn_halt_on_a_check_and_are_rebuilt_around_their_data() {
    let lab = lab();
    let kvm = lab.kvm();
    // The simulators are outside the namespace.
    lab.configure(|config| config["providers"].as_object_mut().unwrap().retain(|name, _| name == "kvm"));
    let disks = "disks: {vda: {pool: store, base: base}, vdb: {pool: store, size: 4MiB, format: raw}}";
    let spec = format!(
        "type: qemu, memory: 192MiB, {disks}, nics: {{net0: {{network: lan}}}}, cloudInit: {{userData: serve}}"
    );
    let keys = format!(
        "template: {{kind: LibvirtDomain, spec: {{{spec}}}}}, groups: [{{name: cp, count: 2}}], \
         rollout: {{soak: 1s, timeout: 3m, health: [{{tcp: 7000}}]}}, lifecycle: {{generation: 1}}"
    );
    lab.declare(bootable(&lab, "tiny-guest") + &network("") + &manifest("Cluster", "lab", &keys));
    let converge = || inside(&lab, &["apply", "--yes"]).exits(0);
    converge();
    lab.edit("main.yaml", "memory: 192MiB", "memory: 224MiB");
    until("both to serve", || {
        let report = inside(&lab, &["plan", "-o", "json"]).json();
        report["resources"].as_array().unwrap().iter().filter(|found| found["node"]["healthy"] == true).count() == 2
    });

    converge().says("lab-cp-1 is not healthy yet: it fails the check `tcp 7000`");
    let (first, second) = (runs(&lab, "lab-cp-1"), runs(&lab, "lab-cp-2"));
    assert!(first.len() == 3 && second.len() == 3 && first[2] < second[1], "{first:?} {second:?}");
    for name in ["lab-cp-1", "lab-cp-2"] {
        assert_eq!(
            (kvm.info(&format!("dominfo {name}"), "Max memory"), kvm.ending(name)),
            ("229376 KiB".into(), "shutdown".into())
        );
    }

    // The rebuilt node does not serve, so the other keeps its disk.
    let stamp =
        |name: &str, slot: &str| succeed(Command::new("stat").args(["-c", "%i %.9W"]).arg(kvm.disk(name, slot)));
    let identity =
        || (kvm.virsh("domuuid lab-cp-1"), kvm.virsh("domiflist --inactive lab-cp-1"), stamp("lab-cp-1", "vdb"));
    let (before, boot_disks) = (identity(), ["lab-cp-1", "lab-cp-2"].map(|name| stamp(name, "vda")));
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.edit("main.yaml", "userData: serve", "userData: idle");
    lab.edit("main.yaml", "timeout: 3m", "timeout: 3s");
    inside(&lab, &["apply", "--yes"]).exits(2).says("this destroys its").says("halted at lab-cp-1");
    assert_eq!(
        (identity(), stamp("lab-cp-2", "vda"), runs(&lab, "lab-cp-2").len()),
        (before, boot_disks[1].clone(), 3)
    );
    assert_ne!(stamp("lab-cp-1", "vda"), boot_disks[0]);
    has(&kvm.virsh("dumpxml --inactive lab-cp-1"), &[" gen=2 ", "turn=check."]);
    has(&succeed(Command::new("qemu-img").args(["info", "-U"]).arg(kvm.disk("lab-cp-1", "vda"))), &["backing file: "]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_rebuild_that_is_cut_off_keeps_the_new_disk_that_it_has_made() {
    let lab = lab();
    let kvm = lab.kvm();
    let guest = stopped("vm", "disks: {vda: {pool: store, base: base}}, lifecycle: {generation: 1}");
    lab.declare(pool() + &manifest("LibvirtVolume", "base", "pool: store, size: 1MiB") + &guest);
    lab.converge();
    let disk = kvm.disk("vm", "vda");
    let born = || disk.metadata().ok().map(|file| file.created().unwrap());
    let old = born();

    lab.edit("main.yaml", "generation: 1", "generation: 2");
    let volumes_made = || kvm.writes().iter().filter(|write| write.ends_with(" 93")).count();
    let before = volumes_made();
    while volumes_made() == before {
        kvm.cut_after(Some(1));
        let _applying = lab.spawn(&["apply", "--yes"]);
        until("one more write", || kvm.is_cut());
    }
    kvm.cut_after(None);
    until("the new disk", || born().is_some());
    // A later release knows the new disk by this note: of the generation, the path, the size and the base.
    let (recipe, path) = (lab.dir().join("recipe.txt"), disk.file_name().unwrap().display());
    let store = kvm.virsh("vol-path base store").replace("/base", "");
    std::fs::write(&recipe, format!("2 {0}/{path} 0 {0}/base", store.trim())).unwrap();
    has(&kvm.virsh("dumpxml vm"), &[&format!(" old={} ", &sha256(&recipe)[..8])]);
    lab.converge();
    assert!(born() != old && volumes_made() == before + 1);
}

#[test]
#[ignore = "needs libvirt and curl"]
fn a_created_hook_reaches_each_real_guest_at_the_address_of_the_inventory() {
    let lab = lab();
    let fetch = r#"until curl -fsS --noproxy '*' -m 5 -o "$TRUEUP_NODE_NAME@$TRUEUP_NODE_ADDRESS" "http://$TRUEUP_NODE_ADDRESS:7000/meta-data"
                   do sleep 1; done"#;
    lab.configure(|config| {
        config["providers"].as_object_mut().unwrap().retain(|name, _| name == "kvm");
        config["commands"]["greet"] = serde_json::json!({"run": ["sh", "-c", fetch], "timeout": "3m"});
    });
    let spec = "type: qemu, memory: 192MiB, disks: {vda: {pool: store, base: base}}, nics: {net0: {network: lan}}, \
                cloudInit: {userData: serve}, lifecycle: {hooks: {created: [greet]}}";
    let keys = format!("template: {{kind: LibvirtDomain, spec: {{{spec}}}}}, groups: [{{name: cp, count: 2}}]");
    lab.declare(bootable(&lab, "tiny-guest") + &network("") + &manifest("Cluster", "lab", &keys));
    inside(&lab, &["apply", "--yes"]).exits(0);
    let inventory = inside(&lab, &["inventory"]).exits(0).json();
    for name in ["lab-cp-1", "lab-cp-2"] {
        let address = inventory["_meta"]["hostvars"][name]["ansible_host"].as_str().unwrap();
        has(&std::fs::read_to_string(lab.root.path().join(format!("{name}@{address}"))).unwrap(), &[name]);
    }
}

/// The tiny guest, with a kernel that does not load the driver of its NIC.
fn image_without_network(lab: &Lab) -> std::path::PathBuf {
    let (image, menu) = (super::image_path(lab, "bad.raw"), super::image_path(lab, "syslinux.cfg"));
    let good = crate::support::libvirt::guest_image("tiny-guest");
    succeed(Command::new("qemu-img").args(["convert", "-O", "raw"]).arg(good).arg(&image));
    let options = "initrd=initrd console=ttyS0 quiet module_blacklist=virtio_net";
    std::fs::write(&menu, format!("DEFAULT linux\nLABEL linux\nKERNEL vmlinuz\nAPPEND {options}\n")).unwrap();
    succeed(Command::new("mcopy").args(["-o", "-i"]).arg(&image).arg(&menu).arg("::"));
    image
}

#[test]
#[ignore = "needs libvirt"]
fn real_guests_that_are_rolled_onto_a_bad_image_come_back_on_the_old_one() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.configure(|config| config["providers"].as_object_mut().unwrap().retain(|name, _| name == "kvm"));
    let spec = "type: qemu, memory: 192MiB, disks: {vda: {pool: store, base: base}}, nics: {net0: {network: lan}}, \
                cloudInit: {userData: serve}";
    let keys = format!(
        "template: {{kind: LibvirtDomain, spec: {{{spec}}}}}, groups: [{{name: cp, count: 2}}], \
         rollout: {{soak: 0s, timeout: 40s, health: [{{tcp: 7000}}], onFailure: rollback}}, lifecycle: {{generation: 1}}"
    );
    let bad = super::image("bad", &image_without_network(&lab), "");
    lab.declare(bootable(&lab, "tiny-guest") + &bad + &network("") + &manifest("Cluster", "lab", &keys));
    inside(&lab, &["apply", "--yes"]).exits(0);
    let born = || ["lab-cp-1", "lab-cp-2"].map(|name| kvm.disk(name, "vda").metadata().unwrap().created().unwrap());
    let (disks, volumes) = (born(), kvm.list("vol-list store"));

    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.edit("main.yaml", "count: 2", "count: 2, nodes: {lab-cp-2: {spec: {disks: {vda: {base: bad}}}}}");
    let healthy = |report: &serde_json::Value| {
        report["resources"].as_array().unwrap().iter().filter(|found| found["node"]["healthy"] == true).count()
    };
    until("both to serve", || healthy(&inside(&lab, &["plan", "-o", "json"]).json()) == 2);
    inside(&lab, &["apply", "--yes"]).exits(2).says("was rolled back").says("fails the check `tcp 7000`");
    assert_eq!(inside(&lab, &["plan", "-o", "json"]).json()["rollouts"][0]["state"], "rolledBack");
    assert_eq!((born(), kvm.list("vol-list store")), (disks, volumes));
    assert_eq!(["lab-cp-1", "lab-cp-2"].map(|name| runs(&lab, name).len()), [5, 5]);
}

#[test]
#[ignore = "needs libvirt"]
fn a_domains_disks_are_copied_whole_before_a_rebuild_and_before_its_destruction() {
    let lab = lab();
    let kvm = lab.kvm();
    let disks = "disks: {vda: {pool: store, base: base}, vdb: {pool: store, size: 1MiB, format: raw}}";
    let estate = pool()
        + &manifest("LibvirtPool", "safe", "path: /var/lib/libvirt/safe")
        + &manifest("LibvirtVolume", "base", "pool: store, size: 1MiB");
    lab.declare(
        estate.clone() + &stopped("vm", &format!("{disks}, lifecycle: {{generation: 1, backup: {{storage: typo}}}}")),
    );
    lab.converge();
    lab.plan().says("no pool named typo, so whatever needs a backup first will be held");
    let boot_disk = format!("/var/lib/libvirt/store/{}", kvm.disk("vm", "vda").file_name().unwrap().display());
    succeed(&mut kvm.inside(&["qemu-io", "-c", "write -P 7 0 4k", &boot_disk]));
    lab.edit("main.yaml", "generation: 1", "generation: 2");
    lab.apply().exits(1).says("it cannot be backed up");
    succeed(&mut kvm.inside(&["qemu-io", "-c", "read -P 7 0 4k", &boot_disk]));

    lab.edit("main.yaml", "typo", "safe");
    lab.converge().says("/var/lib/libvirt/safe/vm-vda-backup-");
    let copies = kvm.list("vol-list safe");
    let copy = kvm.file("safe").join(&copies[0]);
    succeed(Command::new("qemu-io").args(["-c", "read -P 7 0 4k"]).arg(&copy));
    assert!(!succeed(Command::new("qemu-img").arg("info").arg(&copy)).contains("backing file"));

    lab.declare(estate);
    lab.policy("destroy: [LibvirtDomain/vm]");
    lab.converge();
    assert_eq!((copies.len(), kvm.list("vol-list safe").len(), kvm.list("list --all --name").len()), (2, 4, 0));
}
