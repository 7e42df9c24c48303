//! A secret that cannot be read holds only what uses it, and one that changes is taken up whatever Git does.

use crate::support::git::Origin;
use crate::support::lab::Lab;
use crate::support::{until, vm};
use serde_json::json;

const WITH_PASSWORD: &str = "cloudInit: {password: {secret: db}}";

/// The secret `db` lies in the file `password`, beside the project.
fn lab_with_secret_file() -> Lab {
    let lab = Lab::new();
    lab.write("../password", "first secret\n");
    lab.configure(|config| config["secrets"]["db"] = json!({"file": "password"}));
    lab
}

#[test]
fn only_the_guests_that_use_it_are_held() {
    let lab = lab_with_secret_file();
    // It fails on anything but the real secret.
    lab.write("user.j2", "#cloud-config\nruncmd: [{{ {'first secret': 1}[vars.key] + 1 }}]\n");
    let templated = "vars: {key: {secret: db}}, cloudInit: {userData: {template: user.j2}}";
    let declare = |tag: &str| {
        let guests = [("db", 204, WITH_PASSWORD), ("app", 205, templated), ("web", 206, "")];
        lab.declare(guests.map(|(name, vmid, more)| vm(name, vmid, &format!("tags: [{tag}], {more}"))).concat());
    };
    declare("old");
    lab.converge();
    for (tag, source, cause) in [
        ("a", json!({"file": "absent"}), "absent does not exist"),
        ("b", json!({"env": "DB_PASSWORD"}), "DB_PASSWORD is not set"),
        ("c", json!({"file": "blank"}), "blank holds only blanks"),
    ] {
        lab.write("../blank", " \t\n");
        lab.configure(|config| config["secrets"]["db"] = source);
        declare(tag);
        lab.apply().exits(2).says(cause).says("ProxmoxVM/db").says("ProxmoxVM/app");
        assert_eq!([204, 205, 206].map(|vmid| lab.setting(vmid, "tags")), ["old", "old", tag]);
        assert_eq!(lab.guest(204)["password"], "first secret");
    }
    lab.write("new.yaml", vm("new", 207, WITH_PASSWORD));
    lab.apply_without_writes().exits(2).says("ProxmoxVM/new");
    lab.configure(|config| config["secrets"]["db"] = json!({"file": "password"}));
    lab.converge();
    assert_eq!(lab.guest(207)["password"], "first secret");
}

#[test]
fn a_rotated_secret_is_applied_while_the_head_is_invalid_or_git_is_down() {
    let lab = lab_with_secret_file();
    lab.declare(vm("db", 204, WITH_PASSWORD));
    let origin = Origin::of(&lab);
    let daemon = lab.spawn(&["run"]);
    origin.await_in_sync(&origin.force_push());
    lab.declare("kind: [");
    origin.commit();
    daemon.wait_for("refused");
    lab.write("../password", "second secret\n");
    until("the second password", || lab.guest(204)["password"] == "second secret");

    std::fs::rename(&origin.path, lab.root.path().join("moved.git")).unwrap();
    lab.write("../password", "third secret\n");
    until("the third password", || lab.guest(204)["password"] == "third secret");
}
