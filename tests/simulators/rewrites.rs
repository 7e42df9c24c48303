//! What reads back differently from how it was sent.

use serde_json::{Value, json};

use crate::harness::{SSH_KEY, Sim, VM, text};

#[tokio::test]
async fn values_are_respelt_as_proxmox_does() {
    let sim = Sim::with_vm("").await;
    sim.add_volume("local:iso/t.iso", 100 << 20).await;
    let cases = [
        (
            "net0",
            "model=virtio,macaddr=bc:24:11:aa:bb:cc,firewall=true,tag=5,bridge=vmbr0",
            "virtio=bc:24:11:aa:bb:cc,bridge=vmbr0,firewall=1,tag=5",
        ),
        (
            "net1",
            "virtio=BC:24:11:00:00:01,firewall=0,bridge=nonexistent",
            "virtio=BC:24:11:00:00:01,bridge=nonexistent,firewall=0",
        ),
        ("virtio0", "local-lvm:32,format=raw,discard=on", "local-lvm:vm-100-disk-0,discard=on,size=32G"),
        ("virtio1", "local-lvm:1024", "local-lvm:vm-100-disk-1,size=1T"),
        ("virtio2", "local-lvm:0.5", "local-lvm:vm-100-disk-2,size=512M"),
        ("virtio3", "shared:1,format=qcow2", "shared:100/vm-100-disk-0.qcow2,size=1G"),
        ("virtio0", "local-lvm:vm-100-disk-0,size=64G,iothread=on", "local-lvm:vm-100-disk-0,iothread=1,size=32G"),
        ("ide2", "local:iso/t.iso,media=cdrom", "local:iso/t.iso,media=cdrom,size=100M"),
        ("ide3", "none", "none,media=cdrom"),
        ("ide0", "local-lvm:cloudinit", "local-lvm:vm-100-cloudinit,media=cdrom"),
        ("ide0", "local-lvm:vm-100-cloudinit,media=cdrom", "local-lvm:vm-100-cloudinit,media=cdrom,size=4M"),
        (
            "efidisk0",
            "local-lvm:1,pre-enrolled-keys=0,efitype=4m",
            "local-lvm:vm-100-disk-3,efitype=4m,pre-enrolled-keys=0,size=4M",
        ),
        ("efidisk0", "shared:1,efitype=4m", "shared:100/vm-100-disk-1.raw,efitype=4m,size=528K"),
        ("tpmstate0", "local-lvm:1,version=v2.0", "local-lvm:vm-100-disk-4,size=4M,version=v2.0"),
        ("tags", "B~a;a,c", "a;b;c"),
        ("tags", "", " "),
        ("description", "a:~b\nc\n\n", "a: b\nc"),
        ("cipassword", "secret", "**********"),
    ];
    for (key, sent, read) in cases {
        assert_eq!(sim.api.set(VM, &format!("{key}={sent}")).await[key], read);
    }
    assert_eq!(sim.api.set(VM, "description=").await.get("description"), None);
}

#[tokio::test]
async fn other_values_keep_their_spelling() {
    let sim = Sim::with_vm("").await;
    let keys = SSH_KEY.replace(' ', "%20").replace('@', "%40") + "%0A";
    let cases = [
        ("agent", "enabled=1,type=virtio"),
        ("agent", "1"),
        ("cpu", "cputype=host"),
        ("memory", "current=2048"),
        ("startup", "up=3,order=1"),
        ("ipconfig0", "gw=192.0.2.1,ip=192.0.2.11/24"),
        ("nameserver", "192.0.2.53,192.0.2.54"),
        ("sshkeys", &keys),
    ];
    for (key, value) in cases {
        assert_eq!(sim.api.set(VM, &format!("{key}={value}")).await[key], value);
    }
    sim.api.update(VM, "sshkeys=ssh-ed25519%20AAAA").await.is(500, "SSH public key validation error");
}

#[tokio::test]
async fn json_types_are_not_those_sent() {
    let sim = Sim::with_vm("memory=4096 cores=4 cpulimit=1.5 agent=1").await;
    let config = sim.api.config(VM).await;
    assert_eq!(json!(["memory", "cores", "cpulimit", "agent"].map(|key| &config[key])), json!(["4096", 4, "1.5", "1"]));
}

#[tokio::test]
async fn a_nic_resent_without_its_mac_gets_a_new_one() {
    let sim = Sim::with_vm("net0=virtio,bridge=vmbr0").await;
    let first = sim.api.config(VM).await["net0"].take();
    assert!(text(&first).starts_with("virtio=BC:24:11:") && text(&first).ends_with(",bridge=vmbr0"));
    assert_ne!(sim.api.set(VM, "net0=virtio,bridge=vmbr0").await["net0"], first);
}

#[tokio::test]
async fn bad_drives_are_refused() {
    let sim = Sim::with_vm("ide0=local-lvm:cloudinit").await;
    sim.add_volume("local:iso/t.iso", 100 << 20).await;
    sim.api.update(VM, "scsi0=local-lvm:32G").await.is(500, "unable to parse lvm volume name '32G'");
    sim.api.update(VM, "scsi0=nowhere:32").await.is(500, "storage 'nowhere' does not exist");
    sim.api.update(VM, "scsi0=local-lvm:vm-100-disk-7").await.is(500, "volume local-lvm:vm-100-disk-7 does not exist");
    sim.api
        .update(VM, "ide2=local:iso/t.iso")
        .await
        .rejects("ide2", "explicit 'media=cdrom' is required for iso images");
    sim.api.update(VM, "ide1=shared:cloudinit").await.is(500, "ide1 - cloud-init drive is already attached at 'ide0'");
    sim.api
        .update(VM, "ide0=local-lvm:cloudinit")
        .await
        .is(500, "disk image '/dev/pve/vm-100-cloudinit' already exists");
}

#[tokio::test]
async fn creation_adds_keys_and_the_boot_order_follows_the_devices() {
    let sim = Sim::with_vm("virtio0=local-lvm:1 virtio1=local-lvm:1 ide2=none,media=cdrom net0=virtio").await;
    let config = sim.api.config(VM).await;
    assert_eq!(config["boot"], "order=virtio0;ide2;net0");
    assert!(text(&config["smbios1"]).starts_with("uuid=") && text(&config["meta"]).starts_with("creation-qemu="));
    assert_eq!(text(&config["vmgenid"]).len(), 36);
    assert_eq!((config.get("memory"), config.get("cores")), (None, None));

    assert_eq!(sim.api.set(VM, "ide3=none,media=cdrom").await["boot"], "order=virtio0;ide2;net0;ide3");
    assert_eq!(sim.api.set(VM, "delete=net0").await["boot"], "order=virtio0;ide2;ide3");
    sim.api.update(VM, "boot=order=scsi9").await.is(500, "invalid bootorder: device 'scsi9' does not exist'");
    let together = sim.api.set(VM, "boot=order=virtio1 sata0=none,media=cdrom").await;
    assert_eq!(together["boot"], "order=virtio0;ide2;ide3;sata0");
}

#[tokio::test]
async fn a_password_is_clear_on_create_hashed_on_update_and_the_mask_replaces_it() {
    let sim = Sim::with_vm("cipassword=secret").await;
    assert_eq!(sim.guest(100).await["config"]["cipassword"], "secret");
    let mut hashes = Vec::<Value>::new();
    for _ in 0..2 {
        sim.api.set(VM, "cipassword=secret").await;
        hashes.push(sim.guest(100).await["config"]["cipassword"].take());
    }
    assert!(text(&hashes[0]).starts_with("$5$") && hashes[0] != hashes[1]);
    sim.api.set(VM, "cipassword=**********").await;
    assert_eq!(sim.guest(100).await["password"], "**********");
}

#[tokio::test]
async fn only_version_9_normalises_tags_on_create() {
    for (version, tags) in [("8", "B,a"), ("9", "a;b")] {
        let sim = Sim::with(&["--pve", version]).await;
        sim.api.run("POST", "/nodes/pve1/qemu", "vmid=100 tags=B,a").await;
        assert_eq!(sim.api.config(VM).await["tags"], tags);
    }
}
