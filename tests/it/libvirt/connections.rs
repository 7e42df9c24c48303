//! The ways to reach a daemon, and what happens when they fail.

use super::{has, lab, pool, stopped};
use crate::support::lab::{Lab, Project, Run};
use crate::support::libvirt::Libvirtd;
use crate::support::sshd::{Sshd, generate_key};
use crate::support::{manifest, until};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

fn connect_to(lab: &Lab, uri: &str) {
    lab.configure(|config| config["providers"]["kvm"]["uri"] = json!(uri));
}

/// Runs `trueup apply` in the lab's namespaces, where the usual sockets are the lab's.
fn apply_inside(lab: &Lab, user: &str, uri: &str) -> Run {
    let home = lab.root.path().join(user);
    std::fs::create_dir_all(&home).unwrap();
    for folder in [lab.root.path(), &home] {
        std::fs::set_permissions(folder, PermissionsExt::from_mode(0o777)).unwrap();
    }
    let (binary, config) = (lab.root.path().join("trueup"), home.join("config.yaml"));
    if !binary.exists() {
        std::fs::copy(env!("CARGO_BIN_EXE_trueup"), &binary).unwrap();
    }
    std::fs::write(
        &config,
        json!({"providers": {"kvm": {"type": "libvirt", "uri": uri, "allowPaths": [home]}}}).to_string(),
    )
    .unwrap();
    let mut command = lab.kvm().inside(&["setpriv", "--reuid", user, "--regid", "nogroup", "--clear-groups"]);
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin").env("HOME", &home).env("TRUEUP_CONFIG", config);
    Run::of(command.arg(binary).args(["apply", "--yes"]).arg(lab.dir()))
}

#[test]
#[ignore = "needs libvirt and sshd"]
fn ssh_reaches_only_a_host_whose_key_is_known() {
    let lab = lab();
    let into_lab = format!("ForceCommand {} sh -c \"$SSH_ORIGINAL_COMMAND\"", lab.kvm().entrance().join(" "));
    let sshd = Sshd::start(&lab.root.path().join("ssh"), &into_lab);
    let known_hosts = lab.root.path().join("known hosts");
    let uri = |key: &str| {
        format!("qemu+ssh://{}@127.0.0.1:{}/system?keyfile={key}&known_hosts=known%20hosts", sshd.user, sshd.port)
    };
    lab.declare(pool() + &stopped("vm", "disks: {vda: {pool: store, size: 1MiB}}, cloudInit: {user: remote}"));
    connect_to(&lab, &uri("ssh/client"));

    std::fs::write(&known_hosts, "").unwrap();
    lab.apply().exits(2).says("the host's SSH key is unknown");
    assert_eq!(std::fs::read_to_string(&known_hosts).unwrap(), "");
    let other_key = generate_key(&lab.root.path().join("other"));
    std::fs::write(&known_hosts, sshd.known_host().replace(&sshd.host_key, &other_key)).unwrap();
    lab.apply().exits(2).says("not the one in known_hosts");
    std::fs::write(&known_hosts, sshd.known_host()).unwrap();
    connect_to(&lab, &uri("other"));
    lab.apply().exits(2).says("Permission denied").says("?keyfile=");
    assert_eq!(lab.kvm().virsh("pool-list --all"), "");

    connect_to(&lab, &uri("ssh/client"));
    lab.converge();
    has(&lab.kvm().seed("vm", "user-data"), &["remote"]);
    connect_to(&lab, &(uri("ssh/client") + "&socket=/run/libvirt/libvirt-sock"));
    lab.plan().exits(0).says("2 unchanged");
}

#[test]
#[ignore = "needs libvirt and polkit"]
fn the_usual_sockets_are_found_and_polkit_decides_who_may_use_them() {
    let lab = Lab::new().with_libvirt(&["--polkit"]);
    lab.declare(pool());
    apply_inside(&lab, "nobody", "qemu:///system").exits(2).says("org.libvirt.unix.manage");
    apply_inside(&lab, "daemon", "qemu:///system").exits(0);
    assert_eq!(lab.kvm().list("pool-list"), ["store"]);

    let sockets = lab.kvm().folder.join("run");
    std::fs::rename(sockets.join("libvirt-sock"), sockets.join("virtqemud-sock")).unwrap();
    apply_inside(&lab, "daemon", "qemu:///system").exits(0).says("1 unchanged");
    std::fs::remove_file(sockets.join("virtqemud-sock")).unwrap();
    apply_inside(&lab, "daemon", "qemu:///system").exits(2).says("is libvirt running?");
}

#[test]
#[ignore = "needs libvirt"]
fn a_session_daemon_is_started_when_it_is_needed() {
    let lab = lab();
    let folder = lab.root.path().join("daemon/store");
    lab.declare(
        manifest("LibvirtPool", "store", &format!("path: {}", folder.display()))
            + &manifest("LibvirtVolume", "data", "pool: store, size: 1MiB"),
    );
    apply_inside(&lab, "daemon", "qemu:///session").exits(0);
    assert!(folder.join("data").exists());
    assert_eq!(lab.kvm().virsh("pool-list --all"), "");
}

#[test]
#[ignore = "needs libvirt"]
fn a_host_that_is_down_holds_back_only_its_own_and_is_picked_up_again() {
    let lab = lab();
    let second = Libvirtd::start(lab.root.path().join("second"), &[]);
    lab.configure(|config| config["providers"]["second"] = second.provider());
    let on = |provider: &str, memory: &str| {
        stopped(&format!("on-{provider}"), &format!("provider: {provider}, name: vm, memory: {memory}"))
    };
    let memory = |host: &Libvirtd| host.info("dominfo vm", "Max memory");
    lab.declare(on("kvm", "64MiB") + &on("second", "64MiB"));
    let watching = lab.spawn(&["apply", "--yes", "--watch"]);
    watching.wait_for("2 created");

    second.daemon("stop");
    lab.declare(on("kvm", "128MiB") + &on("second", "128MiB"));
    watching.wait_for("cannot connect to");
    until("the first host's change", || memory(lab.kvm()) == "131072 KiB");

    // The first host's connections have been idle since before its daemon restarted.
    ["stop", "start"].into_iter().for_each(|command| lab.kvm().daemon(command));
    second.daemon("start");
    lab.declare(on("kvm", "256MiB") + &on("second", "256MiB"));
    until("both changes", || [memory(lab.kvm()), memory(&second)] == ["262144 KiB"; 2]);
}

#[test]
fn a_daemon_that_never_answers_is_a_timeout_and_nothing_is_planned() {
    let project = Project::new();
    let socket = project.root.path().join("silent");
    let _listener = UnixListener::bind(&socket).unwrap();
    let provider =
        json!({"type": "libvirt", "uri": format!("qemu:///system?socket={}", socket.display()), "timeout": "100ms"});
    std::fs::write(project.root.path().join("config.yaml"), json!({"providers": {"kvm": provider}}).to_string())
        .unwrap();
    project.declare(pool());
    project.run(&["plan"]).exits(2).says("timed out after 100ms").omits("to create");
}
