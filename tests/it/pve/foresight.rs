//! What can be known beforehand is in the plan.

use super::{api, await_tasks, bare_vm, container, file, set};
use crate::support::dns::Backend;
use crate::support::lab::Lab;
use crate::support::{manifest, vm};
use serde_json::{Value, json};

#[test]
fn what_is_not_there_is_found_by_the_plan_of_a_new_guest_and_of_an_old_one() {
    let cases = [
        ("pool: prod", "there is no pool prod"),
        ("nics: {net0: {bridge: vmbr7}}", "there is no bridge vmbr7 on pve1"),
        ("pci: {hostpci0: {mapping: tpu}}", "there is no PCI mapping tpu"),
        ("usb: {usb0: {mapping: elsewhere}}", "the USB mapping elsewhere has no device on pve1"),
        ("options: {hostpci1: 'mapping=tpu'}", "there is no PCI mapping tpu"),
        ("cdroms: {ide2: {volume: 'local:iso/typo.iso'}}", "there is no file local:iso/typo.iso on pve1"),
        ("disks: {scsi0: {storage: fast, size: 1GiB}}", "the storage fast is not on pve1"),
        ("disks: {scsi0: {storage: local, size: 1GiB}}", "the storage local does not take the content `images`"),
        ("cloudInit: {user: ops, storage: fast}", "the storage fast is not on pve1"),
        ("cloudInit: {user: ops, storage: local}", "the storage local does not take the content `images`"),
        ("cloudInit: {userData: x, storage: local-lvm}", "the storage local-lvm does not take the content `iso`"),
        (
            "nics: {net0: {bridge: vmbr0, mtu: 9000}}",
            "net0 has an MTU of 9000, and the bridge vmbr0 on pve1 carries 1500",
        ),
        (
            "disks: {scsi0: {storage: shared, image: {volume: 'shared:import/typo.qcow2'}}}",
            "there is no file shared:import/typo.qcow2",
        ),
    ];
    let lab = Lab::new();
    lab.cause("mappings/usb/elsewhere", json!({"map": ["node=pve2,id=1d6b:0002"]}));
    for exists in [false, true] {
        if exists {
            lab.declare(bare_vm(""));
            lab.converge();
        }
        for (keys, cause) in cases {
            lab.declare(bare_vm(keys));
            lab.plan().exits(2).says(cause);
        }
    }
    lab.declare(bare_vm("lifecycle: {adopt: true}, bootOrder: [virtio3]"));
    lab.plan().exits(2).says("`bootOrder` names virtio3");
    lab.declare(bare_vm("") + &container("nics: {net0: {bridge: vmbr7}}"));
    lab.plan().exits(2).says("there is no bridge vmbr7 on pve1");
}

#[test]
fn a_storage_without_the_content_is_named_for_containers_files_and_a_seed_that_moves() {
    let lab = Lab::new();
    lab.declare(container("").replace("local-lvm", "local"));
    lab.plan().exits(2).says("the storage local does not take the content `rootdir`");
    lab.declare(file("boot", "content: iso, storage: local-lvm, hosts: [pve1], url: 'https://images.test/a.iso'"));
    lab.plan().exits(2).says("the storage local-lvm does not take the content `iso`");
    lab.declare(vm("db", 204, "cloudInit: {userData: x}"));
    lab.converge();
    lab.declare(vm("db", 204, "cloudInit: {userData: x, storage: local-lvm}"));
    lab.apply_without_writes().says("the storage local-lvm does not take the content `iso`");
}

#[test]
fn an_mtu_is_compared_with_the_bridge_that_the_nic_will_be_on() {
    let lab = Lab::new();
    lab.cause("hosts/pve1", json!({"bridges": ["vmbr0", "vmbr1"], "mtus": {"vmbr0": 1500, "vmbr1": 9000}}));
    lab.declare(bare_vm("nics: {net0: {bridge: vmbr1, mtu: 9000}}"));
    lab.converge();
    lab.edit("main.yaml", "vmbr1", "vmbr0");
    lab.apply_without_writes().exits(2).says("vmbr0 on pve1 carries 1500");
    lab.declare(bare_vm("nics: {net0: {bridge: vmbr0}}"));
    lab.converge();
}

#[test]
fn a_disk_in_a_snapshot_is_not_moved_and_one_beside_it_is() {
    let lab = Lab::new();
    let disks = |first: &str, second: &str| {
        bare_vm(&format!(
            "disks: {{scsi0: {{storage: {first}, size: 1GiB}}, scsi1: {{storage: {second}, size: 1GiB}}}}"
        ))
    };
    lab.declare(bare_vm("disks: {scsi0: {storage: local-lvm, size: 1GiB}}"));
    lab.converge();
    api(&lab, "POST", "/nodes/pve1/qemu/204/snapshot", json!({"snapname": "before"}));
    await_tasks(&lab);
    lab.declare(disks("local-lvm", "local-lvm"));
    lab.converge();
    lab.declare(disks("shared", "local-lvm"));
    lab.apply_without_writes().exits(2).says("scsi0 cannot be moved or converted, since a snapshot holds it");
    lab.declare(disks("local-lvm", "local-lvm").replace("pve1", "pve2"));
    lab.apply_without_writes().exits(2).says("a snapshot holds its local disk scsi0");
    lab.declare(disks("local-lvm", "shared"));
    lab.converge();
}

#[test]
fn a_tpm_is_moved_only_while_its_vm_is_stopped() {
    let lab = Lab::new();
    lab.declare(bare_vm("tpm: {storage: local-lvm}"));
    lab.converge();
    lab.declare(bare_vm("tpm: {storage: shared}"));
    lab.apply().exits(1).says("moves only while the VM is stopped");
    lab.declare(bare_vm("tpm: {storage: shared}, power: stopped"));
    lab.converge();
}

#[test]
fn a_custom_cpu_model_is_asked_for_where_it_has_a_path_of_its_own() {
    for (version, is_asked) in [("8", false), ("9", true)] {
        let lab = Lab::start(Backend::Simulated, &["--pve", version]);
        let acl = json!({"/": ["Sys.Audit", "VM.*", "Datastore.*", "Pool.*", "Mapping.Audit", "Mapping.Modify"]});
        set(&lab, "token", lab.cause("tokens", json!({"id": "ops@pve!few", "acl": acl}))["token"].take());
        lab.declare(bare_vm("cpu: {type: custom-fast}"));
        assert_eq!(lab.plan().all().contains("Mapping.Use on /mapping/cpu/fast"), is_asked);
        assert_eq!(lab.run(&["doctor"]).all().contains("/mapping/cpu/fast: Mapping.Use"), is_asked);
    }
}

#[test]
fn a_node_is_not_given_a_turn_for_a_bridge_that_is_not_there() {
    let lab = Lab::new();
    let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, nics: {net0: {bridge: vmbr0}}}}";
    let groups = "[{name: cp, count: 2, first: {vmid: 201}}]";
    lab.declare(manifest("Cluster", "lab", &format!("template: {template}, rollout: {{soak: 0s}}, groups: {groups}")));
    lab.converge();
    lab.edit("main.yaml", "vmbr0", "vmbr7");
    lab.apply_without_writes().exits(2).says("there is no bridge vmbr7");
}

#[test]
fn a_device_that_cannot_migrate_is_named_before_anything_is_done() {
    let lab = Lab::new();
    let gpu = "pci: {hostpci0: {mapping: gpu}}";
    lab.declare(bare_vm(gpu));
    lab.converge();
    lab.edit("main.yaml", "pve1", "pve2");
    lab.apply_without_writes().exits(2).says("cannot migrate while it runs").says("hostpci0");
    lab.edit_guest(204, json!({"usb3": "host=1d6b:0002"}));
    lab.declare(bare_vm(&format!("{gpu}, power: stopped")).replace("pve1", "pve2"));
    lab.apply_without_writes().exits(2).says("usb3 is a device of that host");
    lab.edit_guest(204, json!({"usb3": "spice"}));
    lab.converge();
    assert_eq!(lab.guest(204)["host"], "pve2");
}

#[test]
fn an_image_is_not_ejected_for_a_host_that_lacks_it() {
    let lab = Lab::new();
    lab.cause("volumes", json!({"volid": "local:iso/tools.iso", "size": 1024}));
    lab.declare(bare_vm("cdroms: {ide2: {volume: 'local:iso/tools.iso'}}"));
    lab.converge();
    lab.edit("main.yaml", "pve1", "pve2");
    lab.apply().exits(2).says("there is no file local:iso/tools.iso on pve2");
    assert!(lab.setting(204, "ide2").contains("tools.iso"));
}

#[test]
fn a_lacking_privilege_is_named_and_what_cannot_be_seen_is_not_called_absent() {
    let lab = Lab::new();
    api(&lab, "POST", "/pools", json!({"poolid": "prod"}));
    lab.declare(bare_vm("memory: 1GiB"));
    lab.converge().omits("lacks");
    let acl = json!({"/": ["Sys.Audit", "VM.Audit", "VM.Config.Options", "Datastore.Audit", "Mapping.*"]});
    set(&lab, "token", lab.cause("tokens", json!({"id": "ops@pve!few", "acl": acl}))["token"].take());
    lab.plan().exits(0).omits("lacks");
    lab.declare(bare_vm("memory: 1GiB, cpu: {cores: 2}"));
    lab.plan().exits(1).says("ops@pve!few lacks VM.Config.CPU on /vms;");
    lab.declare(bare_vm("memory: 1GiB, pool: prod, nics: {net0: {bridge: vmbr0}}"));
    lab.plan().exits(1).omits("there is no").says("Pool.Allocate on /pool/prod").says("SDN.Use on");
}

#[test]
fn a_survey_of_guests_that_are_in_sync_asks_about_none_of_this() {
    let lab = Lab::new();
    api(&lab, "POST", "/pools", json!({"poolid": "prod"}));
    lab.declare(vm("db", 204, "pool: prod, nics: {net0: {bridge: vmbr0}}"));
    lab.converge();
    let before = lab.proxmox_requests().len();
    lab.plan().exits(0);
    let requests = lab.proxmox_requests().split_off(before);
    let paths = requests.iter().map(|request| request["path"].as_str().unwrap());
    let mut general: Vec<&str> = paths.filter(|path| !path.contains("/qemu")).collect();
    general.sort_unstable();
    assert_eq!(
        general,
        ["/access/permissions", "/cluster/mapping/usb", "/cluster/resources", "/cluster/status", "/pools"]
    );
}

#[test]
fn notes_that_leave_the_mark_no_room_are_refused_before_the_turn() {
    let lab = Lab::new();
    let template = "{kind: ProxmoxVM, spec: {clone: {from: debian-12-cloud}, memory: 1GiB}}";
    let groups = "[{name: cp, count: 1, first: {vmid: 201}}]";
    lab.declare(manifest("Cluster", "lab", &format!("template: {template}, rollout: {{soak: 0s}}, groups: {groups}")));
    lab.converge();
    let mark = lab.setting(201, "description");
    let notes = |length: usize| json!({"description": format!("{}\n\n{mark}", "n".repeat(length))});
    lab.edit_guest(201, notes(8192 - mark.len() - 32));
    lab.edit("main.yaml", "1GiB", "2GiB");
    lab.apply_without_writes().exits(2).says("too little room");
    assert_eq!((&lab.guest(201)["running"], &lab.guest(201)["boots"]), (&Value::Bool(true), &json!(1)));
    lab.edit_guest(201, notes(6000));
    lab.converge();
    assert_eq!(lab.setting(201, "memory"), "2048");
}
