//! Real cloud-init reading our seeds. Building its image takes minutes, so this runs only on request:
//! `cargo test --test it -- --ignored on_request_real_cloud_init`.

use super::{KEY, bootable, domain, has, lab, network};
use crate::support::libvirt::Libvirtd;
use crate::support::process::succeed;
use std::process::Command;
use std::time::{Duration, Instant};

/// Where `tests/lab/cloud-init-guest` puts the root file system.
const ROOT_OFFSET: u64 = 65 << 20;
/// Only there to end a test that has failed.
const BOOT_LIMIT: Duration = Duration::from_secs(900);

fn await_cloud_init(kvm: &Libvirtd, name: &str) {
    let begun = Instant::now();
    loop {
        let console = std::fs::read(kvm.file(&format!("{name}.log"))).unwrap_or_default();
        let console = String::from_utf8_lossy(&console);
        if console.lines().any(|line| line.contains("finished at") && line.contains("DataSourceNoCloud")) {
            return;
        }
        assert!(begun.elapsed() < BOOT_LIMIT, "{console}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// Runs debugfs on the stopped guest's root file system.
fn examine(kvm: &Libvirtd, name: &str, request: &str) -> String {
    let raw = kvm.folder.join(format!("{name}.raw"));
    if !raw.exists() {
        // Inside the lab, where the overlay finds its base.
        succeed(kvm.inside(&["qemu-img", "convert", "-O", "raw"]).arg(kvm.disk(name, "vda")).arg(&raw));
    }
    succeed(Command::new("debugfs").args(["-R", request, &format!("{}?offset={ROOT_OFFSET}", raw.display())]))
}

#[test]
#[ignore = "needs libvirt, and some minutes"]
fn on_request_real_cloud_init_applies_the_shorthand_and_whole_files() {
    let lab = lab();
    let kvm = lab.kvm();
    let common = "power: stopped, memory: 768MiB, disks: {vda: {pool: store, base: base, size: 4GiB}}";
    let shorthand = format!(
        "{common}, nics: {{net0: {{network: lan, address: 198.51.100.7/24, gateway: 198.51.100.1}}}},
         cloudInit: {{user: kube, password: {{secret: node-password}}, sshKeys: [{KEY}], nameservers: [198.51.100.1]}}"
    );
    let files = format!(
        "{common}, vars: {{word: rendered}}, nics: {{net0: {{network: lan}}}}, cloudInit: {{userData: {{template: user-data.j2}}}}"
    );
    lab.write("user-data.j2", "#cloud-config\nruncmd:\n  - echo {{ vars.word }} for {{ name }} > /etc/proof\n");
    let manifests =
        bootable(&lab, "cloud-init-guest") + &network("") + &domain("short", &shorthand) + &domain("whole", &files);
    lab.declare(&manifests);
    lab.converge();
    for name in ["short", "whole"] {
        let logged = format!("<serial type='pty'><log file='/var/lib/libvirt/{name}.log'/>");
        kvm.virsh_with("define", &kvm.virsh(&format!("dumpxml {name}")).replace("<serial type='pty'>", &logged));
    }
    lab.declare(manifests.replace("power: stopped", "power: running"));
    lab.converge();
    ["short", "whole"].into_iter().for_each(|name| await_cloud_init(kvm, name));
    succeed(&mut kvm.inside(&["busybox", "ping", "-c", "1", "198.51.100.7"]));
    assert!(kvm.lease("lan", "whole").is_some());
    lab.declare(&manifests);
    lab.converge();

    let read = |name, path: &str| examine(kvm, name, &format!("cat {path}"));
    assert_eq!([read("short", "/etc/hostname"), read("whole", "/etc/hostname")], ["short\n", "whole\n"]);
    has(&read("short", "/home/kube/.ssh/authorized_keys"), &[KEY]);
    has(&read("short", "/etc/shadow"), &["kube:$"]);
    has(
        &read("short", "/etc/network/interfaces.d/50-cloud-init"),
        &["198.51.100.7/24", "dns-nameservers 198.51.100.1"],
    );
    assert_eq!(read("whole", "/etc/proof"), "rendered for whole\n");
}
