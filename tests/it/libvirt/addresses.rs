//! cloud-init configures the network only for a new instance, so a new static address must make one.

use super::{domain, lab, network, pool};

#[test]
#[ignore = "needs libvirt"]
fn a_new_static_address_makes_a_new_instance_and_waits_for_a_restart() {
    let lab = lab();
    let kvm = lab.kvm();
    let declare = |last: u8, cloud_init: &str| {
        let nics = format!("nics: {{net0: {{network: lan, address: 198.51.100.{last}/24}}}}");
        let spec =
            format!("memory: 32MiB, disks: {{vda: {{pool: store, size: 1MiB}}}}, {nics}, cloudInit: {{{cloud_init}}}");
        lab.declare(pool() + &network("") + &domain("vm", &spec));
    };
    let instance = || kvm.seed("vm", "meta-data").lines().next().unwrap().to_owned();
    declare(7, "user: a");
    lab.converge();
    kvm.virsh("suspend vm");
    let first = instance();

    declare(8, "user: a");
    lab.apply().exits(1).says("new instance id");
    lab.plan().exits(1).says("198.51.100.7/24 -> 198.51.100.8/24").says("next restart");
    let second = instance();
    assert_ne!(second, first);
    declare(7, "user: a");
    lab.converge();
    assert_eq!(instance(), first);

    declare(8, "user: a");
    lab.apply().exits(1);
    kvm.virsh("destroy vm; start vm --paused");
    lab.converge();
    // Neither another change nor being defined again makes a third instance.
    declare(8, "user: b");
    lab.converge();
    assert_eq!(instance(), second);
    kvm.virsh("destroy vm; undefine vm");
    lab.converge();
    assert_eq!(instance(), second);

    kvm.virsh("destroy vm");
    declare(9, "instanceId: chosen");
    lab.converge();
    assert_eq!(instance(), "instance-id: \"chosen\"");
    declare(9, "metaData: 'instance-id: one'");
    lab.converge();
    declare(10, "metaData: 'instance-id: one'");
    lab.apply().exits(1).says("change `instance-id` in `cloudInit.metaData`");
    declare(10, "metaData: 'instance-id: two'");
    lab.converge();
}
