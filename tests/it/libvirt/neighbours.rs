//! Editing one key keeps every neighbour, and where one must change, the plan names it.
//!
//! A domain and a network that are dense with settings for which trueup has no key are adopted. Then each managed key
//! is changed in turn, in a random order, and the rest of the XML is compared. `TRUEUP_SEED` picks another order.

use super::{has, lab, lacks, on_host};
use crate::support::lab::Lab;
use crate::support::manifest;
use quick_xml::Reader;
use quick_xml::events::Event;
use regex::Regex;
use serde_json::{Value, json};

/// Every element, attribute and text, as in `domain/vcpu@current=2`. trueup's own metadata is left out.
fn facts(xml: &str) -> Vec<String> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut path: Vec<String> = Vec::new();
    let mut facts = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => {
                path.push(tag.name().into_inner().to_owned());
                facts.push(path.join("/"));
                for attribute in tag.attributes().flatten() {
                    facts.push(format!("{}@{}={}", path.join("/"), attribute.key.into_inner(), attribute.value));
                }
            }
            Event::Text(text) if !text.trim().is_empty() => facts.push(format!("{}={}", path.join("/"), text.trim())),
            Event::End(_) => _ = path.pop(),
            Event::Eof => break,
            _ => {}
        }
    }
    facts.retain(|fact| !fact.contains("trueup:managed"));
    facts
}

/// What the first has more often than the second.
fn surplus(these: &[String], those: &[String]) -> Vec<String> {
    let mut rest = these.to_vec();
    for fact in those {
        if let Some(index) = rest.iter().position(|other| other == fact) {
            rest.remove(index);
        }
    }
    rest
}

/// Whether the plan names the attribute, or an element that the fact lies in.
fn is_named(fact: &str, plan: &str) -> bool {
    let place = fact.split('=').next().unwrap();
    let (path, attribute) = place.split_once('@').unwrap_or((place, ""));
    let elements: Vec<&str> = path.split('/').collect();
    let last = elements.last().unwrap();
    let as_a_whole =
        |element: &&str| plan.replace(&format!("from `<{element}>`"), "").contains(&format!("`<{element}>`"));
    plan.contains(&format!("`{attribute}` from `<{last}>`")) || elements.iter().any(as_a_whole)
}

/// A key, its next value, and a pattern for the facts that it stands for.
type Edit = (&'static str, Value, &'static str);

struct Subject<'a> {
    lab: &'a Lab,
    /// The other manifests.
    host: String,
    kind: &'a str,
    spec: Value,
    dump: &'a str,
}

impl Subject<'_> {
    fn declare(&self) {
        let own =
            json!({"apiVersion": "trueup/v1", "kind": self.kind, "metadata": {"name": "dense"}, "spec": self.spec});
        self.lab.declare(format!("{}---\n{own}\n", self.host));
    }

    fn xml(&self) -> String {
        self.lab.kvm().virsh(self.dump)
    }

    fn adopt(&self) {
        let before = facts(&self.xml());
        self.declare();
        self.lab.converge();
        assert_eq!(facts(&self.xml()), before);
    }

    fn change(&mut self, (key, value, own): Edit) {
        eprintln!("{key}: {value}");
        let before = facts(&self.xml());
        *key.split('.').fold(&mut self.spec, |place, step| &mut place[step]) = value;
        self.declare();
        let plan = self.lab.plan().exits(1).omits("sesame").stdout;
        self.lab.converge();
        let after = facts(&self.xml());
        let own = Regex::new(own).unwrap();
        let mut changed = [surplus(&before, &after), surplus(&after, &before)].concat();
        assert!(changed.iter().any(|fact| own.is_match(fact)), "{key} changed only {changed:#?}");
        changed.retain(|fact| !own.is_match(fact) && !is_named(fact, &plan));
        assert!(changed.is_empty(), "{key} also changed {changed:#?}\nwhich is not in the plan:\n{plan}");
    }

    fn change_each(&mut self, mut edits: Vec<Edit>) {
        let seed = std::env::var("TRUEUP_SEED").map_or(1, |seed| seed.parse().unwrap());
        fastrand::Rng::with_seed(seed).shuffle(&mut edits);
        for edit in edits {
            self.change(edit);
        }
    }
}

const DOMAIN: &str = "<domain type='qemu' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>dense</name><title>Theirs</title><description>old</description>
  <metadata><app:note xmlns:app='urn:app' owner='ops'>keep</app:note></metadata>
  <memory unit='MiB' dumpCore='off'>512</memory><currentMemory unit='MiB'>256</currentMemory>
  <memtune><soft_limit unit='MiB'>2048</soft_limit></memtune><memoryBacking><nosharepages/></memoryBacking>
  <vcpu cpuset='0' current='2'>4</vcpu>
  <vcpus>
    <vcpu id='0' enabled='yes' hotpluggable='no' order='1'/><vcpu id='1' enabled='yes' hotpluggable='no' order='2'/>
    <vcpu id='2' enabled='no' hotpluggable='yes'/><vcpu id='3' enabled='no' hotpluggable='yes'/>
  </vcpus>
  <cputune><vcpupin vcpu='1' cpuset='0'/></cputune>
  <sysinfo type='smbios'><system><entry name='serial'>x1</entry></system></sysinfo>
  <os><type machine='pc'>hvm</type><bootmenu enable='yes' timeout='3000'/><smbios mode='sysinfo'/></os>
  <features><acpi/><apic eoi='on'/><vmport state='off'/></features>
  <cpu mode='custom' match='minimum' check='full'>
    <model fallback='allow'>Nehalem</model><vendor>Intel</vendor><topology sockets='1' cores='2' threads='2'/>
    <feature policy='disable' name='sse4.2'/><cache level='3' mode='emulate'/>
    <numa><cell id='0' cpus='0-3' memory='512' unit='MiB' discard='no'/></numa>
  </cpu>
  <clock offset='localtime'><timer name='hpet' present='no'/></clock><on_crash>preserve</on_crash>
  <devices>
    <disk type='file'>
      <driver name='qemu' type='qcow2' cache='unsafe' detect_zeroes='on'/><source file='/var/lib/libvirt/store/root'/>
      <target dev='vda'/><serial>theirs</serial><iotune><total_iops_sec>500</total_iops_sec></iotune><boot order='1'/>
    </disk>
    <disk type='file' device='cdrom'>
      <driver name='qemu' type='raw' cache='writeback'/><target dev='sda' bus='scsi'/>
      <source file='/var/lib/libvirt/store/one' startupPolicy='optional'><seclabel model='dac' relabel='no'/></source>
    </disk>
    <controller type='scsi' model='virtio-scsi'><driver queues='2'/></controller>
    <controller type='sata'/><controller type='usb' model='qemu-xhci' ports='8'/>
    <interface type='network'>
      <mac address='02:00:5e:10:00:01'/><source network='one' portgroup='slow'/><model type='virtio'/><driver queues='2'/>
      <bandwidth><inbound average='1000'/></bandwidth><mtu size='1400'/><rom bar='off'/><alias name='ua-front'/>
    </interface>
    <interface type='network'>
      <mac address='02:00:5e:10:00:02'/><source network='one'/><model type='virtio'/><link state='down'/><alias name='ua-back'/>
    </interface>
    <serial type='pty'><log file='/var/log/libvirt/dense.log'/></serial>
    <channel type='spicevmc'><target type='virtio' name='com.redhat.spice.0'/></channel>
    <channel type='pty'><target type='virtio' name='test.theirs'/></channel>
    <graphics type='spice' port='5999' autoport='no' passwd='sesame' keymap='de' defaultMode='insecure'>
      <listen type='address' address='127.0.0.1'/><image compression='off'/>
    </graphics>
    <sound model='ich6'/><video><model type='qxl'/></video><watchdog model='i6300esb' action='pause'/>
    <redirdev bus='usb' type='spicevmc'/>
    <redirdev bus='usb' type='pty'><boot order='2'/></redirdev>
    <memballoon model='virtio' autodeflate='on'><stats period='5'/></memballoon>
  </devices>
  <qemu:commandline><qemu:env name='A' value='b'/></qemu:commandline>
</domain>";

#[test]
#[ignore = "needs libvirt"]
fn each_key_of_a_domain_changes_only_itself_and_what_the_plan_names() {
    let lab = lab();
    let kvm = lab.kvm();
    kvm.virsh("pool-define-as store dir --target /var/lib/libvirt/store; pool-start store --build");
    kvm.virsh("vol-create-as store root 8M --format qcow2; vol-create-as store one 1M; vol-create-as store two 1M");
    kvm.virsh_with("define", DOMAIN);
    let mut host = manifest("LibvirtPool", "store", "existing: true");
    for name in ["one", "two"] {
        host += &manifest("LibvirtNetwork", name, "existing: true");
        host += &manifest("LibvirtVolume", name, "pool: store, format: raw, lifecycle: {adopt: true}");
    }
    let spec = json!({
        "type": "qemu", "lifecycle": {"adopt": true}, "disks": {"vda": {"pool": "store"}},
        "cdroms": {"sda": {"ref": "one"}}, "nics": {"net0": {"network": "one"}, "net1": {"network": "one"}},
    });
    let mut domain = Subject { lab: &lab, host, kind: "LibvirtDomain", spec, dump: "dumpxml --security-info dense" };
    domain.adopt();
    domain.change_each(vec![
        ("description", json!("new"), "/description="),
        ("cpu.cores", json!(3), "domain/vcpu@current"),
        ("cpu.type", json!("EPYC"), "cpu/model="),
        ("memory", json!("384MiB"), "/currentMemory="),
        ("machine", json!("pc-i440fx-6.2"), "@machine"),
        ("bios", json!("ovmf"), "os@firmware|os/(firmware|loader|nvram)"),
        ("consoles", json!(["serial", "virtio"]), "devices/console"),
        ("graphics", json!("vnc"), "graphics@type"),
        ("agent.enabled", json!(true), "channel$|channel@type=unix|channel/(address|target$|target@type)|guest_agent"),
        ("bootOrder", json!(["sda", "vda"]), "disk/boot"),
        ("disks.vda.discard", json!(true), "driver@discard"),
        ("cdroms.sda.ref", json!("two"), "source@file"),
        ("cdroms.sda.bus", json!("sata"), "disk/target@bus|disk/address"),
        ("nics.net0.model", json!("e1000"), "interface/model@type"),
        ("nics.net0.mac", json!("02:00:5e:10:00:09"), "mac@address"),
        ("nics.net0.network", json!("two"), "source@network"),
    ]);
    // These go beyond the room that the domain has, or undo what the others did.
    domain.change_each(vec![
        ("cpu.cores", json!(6), "domain/vcpu(@current|=)"),
        ("memory", json!("1GiB"), "domain/(memory|currentMemory)="),
        ("graphics", json!("spice"), "graphics@type"),
        ("bios", json!("seabios"), "os@firmware|os/firmware"),
        ("consoles", json!(["serial"]), "devices/console"),
        ("machine", json!("q35"), "@machine"),
        ("nics", json!({"net1": {"network": "one"}}), "devices/interface"),
    ]);
    // A neighbour that the plan names is excused above, so those that must outlast every edit are looked for.
    let xml = domain.xml();
    has(&xml, &["passwd='sesame'", "port='5999'", "keymap='de'", "threads='2'", "qemu-xhci", "<driver queues='2'/>"]);
    has(&xml, &["check='full'", "discard='no'", "startupPolicy", "dense.log", "test.theirs", "<boot order='3'/>"]);
    has(&xml, &["ua-back", "<link state='down'/>"]);
    lacks(&xml, &["ua-front"]);
    assert_eq!(xml.matches("<interface").count(), 1);
}

#[test]
#[ignore = "needs libvirt"]
fn an_edit_that_the_rest_of_a_domain_forbids_is_held_with_the_cause() {
    let lab = lab();
    let devices =
        "<disk device='cdrom'><target dev='hda' bus='ide'/></disk><graphics type='spice' passwd='open sesame'/>";
    lab.kvm().virsh_with(
        "define",
        &format!(
            "<domain type='qemu'><name>vm</name><memory unit='MiB'>64</memory><os><type machine='pc'>hvm</type></os>
             <memtune><hard_limit unit='MiB'>256</hard_limit></memtune><devices>{devices}</devices></domain>"
        ),
    );
    lab.declare(super::domain(
        "vm",
        "graphics: vnc, machine: q35, memory: 1GiB, description: new, lifecycle: {adopt: true}",
    ));
    lab.apply()
        .exits(1)
        .says("longer than the 8 characters")
        .says("hda is on IDE")
        .says("allows only 256 MiB")
        .omits("sesame");
    has(&lab.kvm().virsh("dumpxml --security-info vm"), &["open sesame", "i440fx", ">65536</memory>", ">new<"]);
}

const NETWORK: &str = "<network xmlns:dnsmasq='http://libvirt.org/schemas/network/dnsmasq/1.0' trustGuestRxFilters='yes'>
  <name>dense</name><metadata><app:note xmlns:app='urn:app'>keep</app:note></metadata>
  <forward mode='nat' dev='lo'><nat><port start='2000' end='3000'/></nat></forward>
  <bridge name='dense0' stp='off' delay='2'/><mtu size='1400'/><domain name='old.test' localOnly='no'/>
  <dns><txt name='note' value='keep'/><host ip='198.51.100.5'><hostname>printer</hostname></host></dns>
  <ip address='198.51.100.1' prefix='24' localPtr='yes'>
    <tftp root='/var/lib/libvirt/images'/>
    <dhcp>
      <range start='198.51.100.10' end='198.51.100.19'><lease expiry='2' unit='hours'/></range>
      <range start='198.51.100.50' end='198.51.100.59'><lease expiry='3' unit='hours'/></range>
      <host mac='02:00:5e:10:00:01' name='db' ip='198.51.100.4'><lease expiry='4' unit='hours'/></host>
      <host mac='02:00:5e:10:00:02' name='printer' ip='198.51.100.5'/>
      <bootp file='pxelinux.0'/>
    </dhcp>
  </ip>
  <ip address='192.0.2.1' prefix='24'/>
  <ip family='ipv6' address='2001:db8:1::1' prefix='64'><dhcp><range start='2001:db8:1::10' end='2001:db8:1::20'/><host name='db' ip='2001:db8:1::4'/></dhcp></ip>
  <route address='198.18.0.0' prefix='24' gateway='192.0.2.2'/>
  <portgroup name='slow'><bandwidth><inbound average='1000'/></bandwidth></portgroup>
  <dnsmasq:options><dnsmasq:option value='no-ping'/></dnsmasq:options>
</network>";

fn range(start: u8, end: u8) -> Value {
    json!({"start": format!("198.51.100.{start}"), "end": format!("198.51.100.{end}")})
}

#[test]
#[ignore = "needs libvirt"]
fn each_key_of_a_network_changes_only_itself_and_what_the_plan_names() {
    let lab = lab();
    let kvm = lab.kvm();
    kvm.virsh_with("net-define", NETWORK);
    kvm.virsh("net-start dense");
    // The declared range is not the first.
    let spec = json!({"cidr": "198.51.100.0/24", "dhcpRange": range(50, 59), "lifecycle": {"adopt": true}});
    let dump = "net-dumpxml --inactive dense";
    let mut network = Subject { lab: &lab, host: String::new(), kind: "LibvirtNetwork", spec, dump };
    network.adopt();
    network.change_each(vec![
        ("mode", json!("route"), "forward@mode"),
        ("bridge", json!("dense1"), "bridge@name"),
        ("cidr", json!("198.51.100.254/24"), "ip@address=198"),
        ("cidr6", json!("2001:db8:2::/64"), "ip@address=2001"),
        ("dhcpRange", range(60, 69), r"range@(start|end)=198.51.100.[567]\d$"),
        ("dhcpRange", range(70, 79), r"range@(start|end)=198.51.100.[567]\d$"),
        (
            "reservations.db",
            json!({"mac": "02:00:5e:10:00:03", "address": "198.51.100.6"}),
            "host@mac=.*0[13]$|host@ip=.*[46]$",
        ),
        ("domain", json!("new.test"), "domain@name"),
    ]);
    for xml in [network.xml(), kvm.virsh("net-dumpxml dense")] {
        has(
            &xml,
            &["start='198.51.100.10' end='198.51.100.19'", "expiry='2'", "expiry='3'", "expiry='4'", "name='printer'"],
        );
        assert_eq!(xml.matches("<range").count(), 2, "{xml}");
    }

    let cidr = std::mem::replace(&mut network.spec["cidr"], json!("198.51.100.0/25"));
    network.declare();
    lab.apply_without_writes().exits(1).says("`localPtr` needs");
    network.spec["cidr"] = cidr;
    network.declare();

    // Deleting the declared range by hand does not make the other one trueup's.
    let entry =
        format!("<range start={} end={}/>", network.spec["dhcpRange"]["start"], network.spec["dhcpRange"]["end"]);
    kvm.virsh(&format!("net-update dense delete ip-dhcp-range '{entry}' --live --config"));
    lab.converge();
    assert_eq!(kvm.virsh("net-dumpxml dense").matches("<range").count(), 2);

    network.change(("mode", json!("isolated"), "network/forward($|@mode)"));
    network.spec = json!({"cidr": "203.0.113.0/24", "dhcp": true, "mode": "isolated", "bridge": "dense1"});
    network.declare();
    lab.converge().says("removes the DHCP `<range>` 198.51.100.10 to 198.51.100.19");
    on_host(&lab, "ip link add br0 type bridge");
    network.spec = json!({"mode": "bridge", "bridge": "br0"});
    network.declare();
    lab.converge().says("`<dns>`").says("`<route>`");
}
