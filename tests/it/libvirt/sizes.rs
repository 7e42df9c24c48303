//! vCPUs and memory, where a domain has a maximum, a topology or NUMA cells.

use super::{domain, has, lab};
use crate::support::lab::Lab;

fn define(lab: &Lab, sizes: &str) {
    let xml = format!(
        "<domain type='qemu'><name>vm</name><os><type machine='pc'>hvm</type></os><features><acpi/></features>{sizes}</domain>"
    );
    lab.kvm().virsh_with("define", &xml);
}

fn declare(lab: &Lab, cores: u32, mebibytes: u32) {
    lab.declare(domain("vm", &format!("cpu: {{cores: {cores}}}, memory: {mebibytes}MiB, lifecycle: {{adopt: true}}")));
}

const WITH_HEADROOM: &str = "<memory unit='MiB'>512</memory><currentMemory unit='MiB'>256</currentMemory>
    <vcpu current='1'>4</vcpu><cpu><topology sockets='1' cores='2' threads='2'/></cpu>";

#[test]
#[ignore = "needs libvirt"]
fn the_declared_sizes_are_those_that_a_guest_starts_with_and_its_maximum_stays() {
    let lab = lab();
    let kvm = lab.kvm();
    define(&lab, WITH_HEADROOM);
    lab.run(&["import", "--name", "vm"]).exits(0);
    let imported = std::fs::read_to_string(lab.dir().join("kvm/vm.yaml")).unwrap();
    has(&imported, &["memory: 256MiB", "maxMemory: 512MiB", "cores: 1", "threads: 2"]);
    std::fs::remove_file(lab.dir().join("kvm/vm.yaml")).unwrap();
    declare(&lab, 1, 256);
    lab.converge();
    declare(&lab, 2, 384);
    lab.converge().says("1 -> 2").says("256 MiB -> 384 MiB");
    let topology = "cores='2' threads='2'";
    has(&kvm.virsh("dumpxml vm"), &["current='2'>4<", ">524288</memory>", ">393216</currentMemory>", topology]);

    // The guest has no system, so nothing in it drives the balloon.
    kvm.virsh("start vm --paused");
    lab.plan().exits(0);
    for mebibytes in [320, 300] {
        declare(&lab, 2, mebibytes);
        lab.apply().exits(1);
        lab.plan().exits(1).says(&format!("384 MiB -> {mebibytes} MiB")).says("next restart");
    }
    kvm.virsh("destroy vm; start vm --paused");
    lab.converge();
    kvm.virsh("destroy vm");

    declare(&lab, 5, 600);
    lab.converge().says("from 4 to 6 vCPUs").says("from 512 MiB to 600 MiB");
    has(&kvm.virsh("dumpxml vm"), &["current='5'>6<", "cores='3' threads='2'", ">614400</memory>"]);
    kvm.virsh("start vm --paused; destroy vm");

    // An earlier `import` wrote down the maximum, and the guest must not be raised to it unasked.
    kvm.virsh("setmem vm 256M --config");
    lab.apply_without_writes().exits(1).says("declare what it starts with");
}

#[test]
#[ignore = "needs libvirt"]
fn one_numa_cell_follows_its_guest_and_several_hold_the_change() {
    let lab = lab();
    let kvm = lab.kvm();
    define(&lab, "<vcpu>2</vcpu><cpu><numa><cell id='0' cpus='0-1' memory='128' unit='MiB'/></numa></cpu>");
    for (cores, mebibytes) in [(2, 128), (4, 256), (3, 64)] {
        declare(&lab, cores, mebibytes);
        lab.converge();
        kvm.virsh("start vm --paused");
        assert_eq!(kvm.info("dominfo vm", "CPU(s)"), cores.to_string());
        assert_eq!(kvm.info("dominfo vm", "Max memory"), format!("{} KiB", mebibytes * 1024));
        kvm.virsh("destroy vm");
    }

    let two = "<cell id='0' cpus='0-1' memory='32' unit='MiB'/><cell id='1' cpus='2-3' memory='32' unit='MiB'/><!--";
    kvm.virsh_with("define", &kvm.virsh("dumpxml vm").replace("<cell", two).replace("</numa>", "--></numa>"));
    declare(&lab, 6, 128);
    lab.apply().exits(1).says("2 NUMA cells each have a fixed share of its memory").says("share of its vCPUs");
    lab.apply_without_writes().exits(1);
}

#[test]
#[ignore = "needs libvirt"]
fn a_domain_that_trueup_made_has_no_headroom() {
    let lab = lab();
    let kvm = lab.kvm();
    lab.declare(super::stopped("vm", "cpu: {cores: 2}, memory: 64MiB"));
    lab.converge();
    let before = kvm.virsh("dumpxml vm");
    for edit in ["setmem vm 32M --config", "setmaxmem vm 128M --config", "setvcpus vm 1 --config"] {
        kvm.virsh(edit);
        lab.converge().says("drift");
        assert_eq!(kvm.virsh("dumpxml vm"), before);
    }
}
