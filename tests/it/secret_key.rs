//! `secretKey`: what a mark gives away, and what happens under another key or none.

use crate::support::lab::{Lab, Project};
use crate::support::{manifest, vm};
use argon2::Argon2;
use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const PASSWORD: &str = "cloudInit: {password: {secret: shared}}";
const SEED: &str = "vars: {token: {secret: shared}}, cloudInit: {userData: {template: user.j2}, vendorData: one}";

fn container(name: &str) -> String {
    let spec = "vmid: 400, host: pve1, osTemplate: {volume: 'local:vztmpl/a.tar.xz'}, \
        rootfs: {storage: local-lvm, size: 1G}, password: {secret: shared}";
    manifest("ProxmoxContainer", name, spec)
}

fn set_secret(lab: &Lab, text: &str) {
    lab.configure(|config| config["secrets"]["shared"] = json!(text));
}

/// Two VMs and a container with one password, and a VM that has it in its seed.
fn estate() -> Lab {
    let lab = Lab::new();
    set_secret(&lab, "first secret");
    lab.cause("volumes", json!({"volid": "local:vztmpl/a.tar.xz", "size": 1024}));
    lab.write("user.j2", "#cloud-config\nruncmd: [{{ vars.token }}]\n");
    lab.declare([vm("a", 204, PASSWORD), vm("b", 205, PASSWORD), vm("c", 206, SEED), container("ct")].concat());
    lab.converge();
    lab
}

fn new_key(project: &Project) -> String {
    project.run(&["secret", "--new-key"]).exits(0).stdout.trim().to_owned()
}

/// Puts another key or none in the host configuration, and gives the one that was there.
fn swap_key(lab: &Lab, mut key: Value) -> Value {
    lab.configure(|config| std::mem::swap(&mut config["secretKey"], &mut key));
    key
}

/// The hash and the key's id of the one keyed fingerprint in each guest's mark.
fn fingerprints(lab: &Lab) -> [(String, String); 4] {
    let keyed = Regex::new(r"(?:password|userData):([0-9a-f]{8})\.(k[0-9a-f]{8})").unwrap();
    [204, 205, 206, 400].map(|vmid| {
        let mark = lab.setting(vmid, "description");
        let found = keyed.captures(&mark).unwrap_or_else(|| panic!("{mark}"));
        (found[1].to_owned(), found[2].to_owned())
    })
}

/// How many requests have carried a password or a seed.
fn secrets_sent(lab: &Lab) -> usize {
    let carries_one = |write: &String| write.contains("password\":") || write.contains("/upload");
    lab.writes().into_iter().filter(carries_one).count()
}

#[test]
fn init_and_the_verb_each_make_a_key_of_their_own() {
    let project = Project::new();
    project.run(&["init"]).exits(0);
    let config: Value =
        serde_yaml::from_slice(&std::fs::read(project.root.path().join("config.yaml")).unwrap()).unwrap();
    let keys = [config["secretKey"].as_str().unwrap().to_owned(), new_key(&project), new_key(&project)];
    assert!(keys.iter().all(|key| hex::decode(key).unwrap().len() == 32));
    assert!(keys[0] != keys[1] && keys[1] != keys[2]);
    project.run(&["doctor"]).says("`secretKey` has the id k").omits(&keys[0]);
}

#[test]
fn equal_secrets_have_unrelated_fingerprints_that_outlast_renames() {
    let lab = estate();
    let (before, sent) = (fingerprints(&lab), secrets_sent(&lab));
    assert_eq!(sent, 4);
    let mut hashes: Vec<_> = before.iter().map(|(hash, _)| hash).collect();
    hashes.sort();
    hashes.dedup();
    assert!(hashes.len() == 4 && before.iter().all(|(_, id)| *id == before[0].1), "{before:?}");

    lab.edit("main.yaml", "{name: \"a\"}\nspec: {", "{name: renamed}\nspec: {lifecycle: {renamedFrom: a}, ");
    lab.write("trueup.yaml", manifest("Project", "other", "lifecycle: {renamedFrom: lab}"));
    lab.converge();
    lab.edit("main.yaml", "lifecycle: {renamedFrom: a}, ", "");
    lab.write("trueup.yaml", manifest("Project", "other", ""));
    lab.converge();
    // The seed's file is named after the project, so that one is uploaded again.
    assert_eq!(secrets_sent(&lab), sent + 1);
}

#[test]
fn under_another_key_or_none_a_secret_is_neither_compared_nor_written() {
    for has_another in [true, false] {
        let lab = estate();
        let (before, sent) = (fingerprints(&lab), secrets_sent(&lab));
        let right = swap_key(&lab, if has_another { json!(new_key(&lab)) } else { Value::Null });
        let cause = if has_another { before[0].1.as_str() } else { "has no `secretKey`" };
        let unchanged = lab.apply_without_writes().exits(1).says("neither compared nor written").says(cause);
        set_secret(&lab, "second secret");
        assert_eq!(lab.apply_without_writes().all(), unchanged.all());

        // Other keys are still looked after, but not by a step that would send the secret along.
        lab.edit("main.yaml", "vmid: 204,", "vmid: 204, tags: [new],");
        lab.edit("main.yaml", "vendorData: one", "vendorData: two");
        lab.edit("main.yaml", "vmid: 400,", "vmid: 400, lifecycle: {generation: 1},");
        lab.apply().exits(1).says("would also write `cloudInit.userData`").says("cannot be rebuilt");
        assert_eq!((lab.setting(204, "tags"), fingerprints(&lab), secrets_sent(&lab)), ("new".into(), before, sent));

        swap_key(&lab, right);
        lab.converge();
        assert_eq!([204, 400].map(|vmid| lab.guest(vmid)["password"].take()), ["second secret"; 2]);
    }
}

#[test]
fn with_no_usable_key_only_guests_without_secrets_are_created() {
    let lab = Lab::new();
    set_secret(&lab, "first secret");
    swap_key(&lab, Value::Null);
    lab.declare(vm("a", 204, PASSWORD) + &vm("b", 205, "cloudInit: {userData: public}"));
    lab.apply().exits(1).says("has no `secretKey`").says("trueup secret --new-key");
    lab.run(&["doctor"]).exits(2).says("there is no `secretKey`");
    for (key, cause) in [(json!("too-short"), "64 hex digits"), (json!({"file": "absent"}), "absent does not exist")] {
        swap_key(&lab, key);
        lab.apply_without_writes().exits(2).says(cause).omits("too-short");
    }
    assert!(lab.guest(204).is_null());
    assert!(lab.setting(205, "description").contains(&format!("userData:{},", short_hash("public"))));
}

#[test]
fn a_key_is_rotated_without_setting_any_secret_again() {
    let lab = estate();
    let (first, sent) = (fingerprints(&lab), secrets_sent(&lab));
    let former = swap_key(&lab, json!(new_key(&lab)));
    lab.configure(|config| config["formerSecretKeys"] = former);
    set_secret(&lab, "second secret");
    lab.plan().says("changed (secret)");
    set_secret(&lab, "first secret");
    lab.converge();
    lab.configure(|config| config["formerSecretKeys"] = Value::Null);
    lab.apply_without_writes().exits(0);
    let second = fingerprints(&lab);
    assert_ne!(second[0].1, first[0].1);

    swap_key(&lab, json!(new_key(&lab)));
    lab.configure(|config| config["lostSecretKeys"] = json!(second[0].1));
    lab.converge();
    lab.configure(|config| config["lostSecretKeys"] = Value::Null);
    lab.apply_without_writes().exits(0);
    assert_eq!(secrets_sent(&lab), sent);
}

#[test]
#[ignore = "needs libvirt"]
fn a_domains_seed_is_not_written_under_another_key() {
    let lab = Lab::new().with_libvirt(&[]);
    set_secret(&lab, "first secret");
    let spec =
        format!("type: qemu, power: stopped, disks: {{vda: {{pool: store, size: 1MiB}}}}, hostname: one, {PASSWORD}");
    lab.declare(
        manifest("LibvirtPool", "store", "path: /var/lib/libvirt/store") + &manifest("LibvirtDomain", "vm", &spec),
    );
    lab.converge();
    let right = swap_key(&lab, json!(new_key(&lab)));
    set_secret(&lab, "second secret");
    lab.edit("main.yaml", "hostname: one", "hostname: two");
    lab.apply_without_writes().exits(1).says("neither compared nor written");
    swap_key(&lab, right);
    lab.converge();
    assert!(lab.kvm().seed("vm", "user-data").contains("second secret"));
}

fn short_hash(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..4])
}

/// As the first release fingerprinted passwords, and on Proxmox all cloud-init data.
fn slow_fingerprint(text: &str) -> String {
    let mut hash = [0; 32];
    let argon2 = Argon2::from(argon2::Params::new(19 * 1024, 2, 1, None).unwrap());
    argon2.hash_password_into(text.as_bytes(), &Sha256::digest("trueup secret lab"), &mut hash).unwrap();
    short_hash(hash)
}

fn give_slow_fingerprint(lab: &Lab, vmid: u32, key: &str, text: &str) {
    let description = lab.setting(vmid, "description");
    let mark = Regex::new(r"(trueup:v1 .*) sum=[0-9a-f]{8}").unwrap().captures(&description).unwrap();
    let entry = Regex::new(&format!("{key}:[0-9a-f.k]+")).unwrap();
    let body = entry.replace(&mark[1], format!("{key}:{}", slow_fingerprint(text)));
    assert_ne!(body, &mark[1]);
    let older = description.replace(&mark[0], &format!("{body} sum={}", short_hash(&*body)));
    lab.edit_guest(vmid, json!({"description": older}));
}

#[test]
fn the_first_releases_fingerprints_are_replaced_and_only_what_has_changed_is_set() {
    // This one is in the frozen marks.
    assert_eq!(slow_fingerprint("a frozen word"), "6ce1548a");
    let lab = estate();
    let (before, sent) = (fingerprints(&lab), secrets_sent(&lab));
    give_slow_fingerprint(&lab, 204, "password", "first secret");
    give_slow_fingerprint(&lab, 206, "userData", "#cloud-config\nruncmd: [first secret]\n");
    give_slow_fingerprint(&lab, 206, "vendorData", "one");
    give_slow_fingerprint(&lab, 400, "password", "first secret");
    lab.plan().exits(0).says("Nothing to do");
    lab.converge();
    assert_eq!((&fingerprints(&lab), secrets_sent(&lab)), (&before, sent));
    assert!(lab.setting(206, "description").contains(&format!("vendorData:{}", short_hash("one"))));

    give_slow_fingerprint(&lab, 205, "password", "an older secret");
    lab.converge().says("changed (secret)");
    assert_eq!((fingerprints(&lab), secrets_sent(&lab)), (before, sent + 1));
}

#[test]
fn a_secret_in_the_clear_is_keyed_too_and_its_older_fingerprint_is_replaced_in_the_mark_alone() {
    let lab = Lab::new();
    let text = "#!/bin/sh\necho root:hunter2 | chpasswd\n";
    lab.write("user.sh", text);
    lab.declare(vm("a", 204, "cloudInit: {userData: {file: user.sh}}"));
    lab.converge();
    let keyed = Regex::new(r"userData:[0-9a-f]{8}\.k[0-9a-f]{8}").unwrap();
    assert!(keyed.is_match(&lab.setting(204, "description")));

    give_slow_fingerprint(&lab, 204, "userData", text);
    let earlier_writes = lab.proxmox_writes().len();
    lab.plan().exits(0);
    lab.converge();
    assert!(keyed.is_match(&lab.setting(204, "description")));
    let writes = lab.proxmox_writes().split_off(earlier_writes);
    assert!(matches!(&writes[..], [mark] if mark["path"] == "/nodes/pve1/qemu/204/config"), "{writes:?}");
}
