//! The keys of a domain that are no device in a slot: their value in its XML, their default, and the edit that sets them.

use super::definition::Definition;
use super::manifest::CpuMode;
use super::spec::DomainSpec;
use super::{graphics, hardware, sizes};
use crate::base::document::Problem;
use crate::plan::Value;
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::xml::Element;
use uuid::Uuid;

/// What a new definition starts with, in an order that works.
pub const KEYS: [&str; 18] = [
    "type",
    "description",
    sizes::CORES,
    sizes::MAX_CORES,
    sizes::SOCKETS,
    sizes::SOCKET_CORES,
    sizes::THREADS,
    "cpu.mode",
    sizes::MEMORY,
    sizes::MAX_MEMORY,
    "machine",
    "bios",
    "consoles",
    "graphics",
    hardware::VIDEO,
    hardware::TPM,
    hardware::PCI_DEVICES,
    "agent.enabled",
];
pub const BOOT_ORDER: &str = "bootOrder";
const AGENT_CHANNEL: &str = "org.qemu.guest_agent.0";
const EMULATED_CPU: &str = "qemu64";
/// On q35 each hot-plugged device needs a free port, and libvirt leaves only one.
const PCIE_PORTS: usize = 16;

pub fn new_definition(spec: &DomainSpec, name: &str, uuid: Uuid) -> Result<Definition, Problem> {
    let mut xml = Element::new("domain");
    xml.ensure("name").set_text(name);
    xml.ensure("uuid").set_text(uuid);
    xml.ensure("os/type").set_text("hvm");
    xml.ensure("features/acpi");
    xml.ensure("features/apic");
    xml.ensure("cpu/topology");
    xml.ensure("devices/rng").set("model", "virtio").ensure("backend").set("model", "random").set_text("/dev/urandom");
    let mut definition = Definition::new(xml);
    for key in KEYS.into_iter().chain([BOOT_ORDER]) {
        write(&mut definition, spec, key, &mut SideEffects::default())?;
    }
    Ok(definition)
}

/// `cpu.mode` and `cpu.type` are two ways to say one thing: a mode, or the name of a model.
fn processor(spec: &DomainSpec) -> &str {
    let usual = if spec.text("type") == Some("qemu") { EMULATED_CPU } else { "host-passthrough" };
    spec.text("cpu.mode").or(spec.text("cpu.type")).unwrap_or(usual)
}

pub fn default(spec: &DomainSpec, key: &str) -> Option<Value> {
    Some(Value::text(match key {
        "type" => "kvm",
        "description" => "",
        "cpu.cores" => "1",
        "cpu.mode" | "cpu.type" => processor(spec),
        "memory" => "1 GiB",
        "machine" => "q35",
        "bios" => "seabios",
        "consoles" => return Some(Value::set(["serial"])),
        "graphics" => "none",
        // Some cloud images' boot loaders hang without a display adapter, even with nobody to look at it.
        hardware::VIDEO => "vga",
        hardware::PCI_DEVICES => return Some(Value::Set(Vec::new())),
        "agent.enabled" => "false",
        _ => return None,
    }))
}

/// libvirt expands `q35` and `pc` to the newest version of each.
fn family(machine: &str) -> &str {
    match machine {
        _ if machine.starts_with("pc-q35-") => "q35",
        _ if machine.starts_with("pc-i440fx-") => "pc",
        _ => machine,
    }
}

fn is_agent(device: &Element) -> bool {
    device.name == "channel" && device.get("target", "name") == Some(AGENT_CHANNEL)
}

fn console_type(device: &Element) -> Option<&str> {
    match device.name.as_str() {
        "serial" => Some("serial"),
        "console" => device.get("target", "type"),
        _ => None,
    }
}

impl Definition {
    pub fn is_agent_connected(&self) -> bool {
        self.devices().any(|device| is_agent(device) && device.get("target", "state") == Some("connected"))
    }

    pub fn has_agent(&self) -> bool {
        self.devices().any(is_agent)
    }
}

pub fn read(definition: &Definition, spec: &DomainSpec, key: &str) -> Option<Value> {
    let xml = &definition.xml;
    Some(match key {
        "type" => Value::text(xml.attribute("type")?),
        "description" => Value::text(xml.text_at("description").unwrap_or_default().trim()),
        sizes::CORES => sizes::read_cores(definition, spec)?,
        "cpu.mode" | "cpu.type" => Value::text(match xml.get("cpu", "mode") {
            // A running guest shows the model and vendor that `host-model` was expanded to.
            Some("custom")
                if xml.attribute("id").is_some()
                    && xml.find("cpu/vendor").is_some()
                    && processor(spec) == "host-model" =>
            {
                CpuMode::HostModel.to_string()
            }
            Some("custom") | None => xml.text_at("cpu/model").unwrap_or_else(|| EMULATED_CPU.into()),
            Some(mode) => mode.to_owned(),
        }),
        sizes::MEMORY => sizes::read_memory(definition, spec)?,
        sizes::MAX_CORES | sizes::MAX_MEMORY => sizes::read_maximum(xml, spec, key)?,
        sizes::SOCKETS | sizes::SOCKET_CORES | sizes::THREADS => sizes::read_topology(xml, spec, key)?,
        hardware::VIDEO | hardware::TPM | hardware::PCI_DEVICES => hardware::read(definition, key)?,
        "machine" => {
            let machine = xml.get("os/type", "machine")?;
            Value::text(if spec.text(key).is_some_and(|wanted| family(wanted) != wanted) {
                machine
            } else {
                family(machine)
            })
        }
        "bios" => {
            let is_uefi = xml.get("os", "firmware") == Some("efi") || xml.get("os/loader", "type") == Some("pflash");
            Value::text(if is_uefi { "ovmf" } else { "seabios" })
        }
        "consoles" => Value::set(definition.devices().filter_map(console_type)),
        "graphics" => Value::text(xml.get("devices/graphics", "type").unwrap_or("none")),
        "agent.enabled" => Value::text(definition.has_agent()),
        BOOT_ORDER => {
            let order = |position| definition.devices().nth(position)?.get("boot", "order")?.parse::<u32>().ok();
            let mut slots: Vec<_> = definition
                .slots()
                .into_iter()
                .filter_map(|(_, slot, position)| Some((order(position)?, slot)))
                .collect();
            slots.sort();
            Value::text(slots.into_iter().map(|(_, slot)| slot).reduce(|list, slot| format!("{list}, {slot}"))?)
        }
        _ => return None,
    })
}

/// Gives the key its declared value, or else its default. The error says why the rest of the definition forbids that.
pub fn write(
    definition: &mut Definition,
    spec: &DomainSpec,
    key: &str,
    effects: &mut SideEffects,
) -> Result<(), Problem> {
    let value = spec.values.get(key).cloned().or_else(|| default(spec, key));
    let text = if let Some(Value::Text(text)) = &value { text.as_str() } else { "" };
    let items = if let Some(Value::Set(items)) = &value { items.as_slice() } else { &[] };
    let xml = &mut definition.xml;
    match key {
        "type" => {
            xml.set("type", text);
            // Emulation has no host processor to pass through.
            if text == "qemu" && xml.get("cpu", "mode") == Some("host-passthrough") {
                effects.add(format!("sets `<cpu>` to {}", processor(spec)));
                write_processor(xml, processor(spec), effects);
            }
        }
        "description" if text.is_empty() => _ = xml.remove("description"),
        "description" => _ = xml.ensure("description").set_text(text),
        sizes::CORES => sizes::write_cores(xml, spec, text.parse().unwrap_or(1), effects)?,
        sizes::MAX_CORES | sizes::SOCKETS | sizes::SOCKET_CORES | sizes::THREADS => {
            sizes::write_layout(xml, spec, key, effects)?
        }
        "cpu.mode" | "cpu.type" => write_processor(xml, text, effects),
        sizes::MEMORY => sizes::write_memory(xml, spec, text, effects)?,
        sizes::MAX_MEMORY => sizes::write_memory_limit(xml, spec, effects)?,
        "machine" => write_machine(xml, text, effects)?,
        "bios" => {
            let os = xml.ensure("os").unset("firmware").remove("firmware");
            effects.remove_named(os, &["loader", "nvram"]);
            if text == "ovmf" {
                os.set("firmware", "efi").ensure("firmware/feature").set("enabled", "no").set("name", "secure-boot");
            }
        }
        "consoles" => write_consoles(xml.ensure("devices"), items, effects),
        hardware::VIDEO => hardware::write_video(xml.ensure("devices"), text, effects)?,
        hardware::TPM => hardware::write_tpm(xml.ensure("devices"), text, effects)?,
        hardware::PCI_DEVICES => hardware::write_pci_devices(xml.ensure("devices"), items),
        "graphics" => graphics::write(xml.ensure("devices"), text, effects)?,
        "agent.enabled" => {
            let devices = xml.ensure("devices").remove_where(is_agent);
            if text == "true" {
                let target = Element::new("target").with("type", "virtio").with("name", AGENT_CHANNEL);
                devices.push(Element::new("channel").with("type", "unix").with_child(target));
            }
        }
        BOOT_ORDER => write_boot_order(definition, text, effects),
        _ => {}
    }
    Ok(())
}

fn write_processor(xml: &mut Element, choice: &str, effects: &mut SideEffects) {
    let is_mode = |modes: &[CpuMode]| modes.iter().any(|mode| mode.to_string() == choice);
    let is_model = !is_mode(&[CpuMode::Passthrough, CpuMode::HostModel, CpuMode::Maximum]);
    let cpu = xml.ensure("cpu");
    // Another model may be another vendor's.
    effects.remove_named(cpu, &["vendor"]);
    if is_model && cpu.find("model").is_some() && cpu.attribute("mode") == Some("custom") {
        cpu.ensure("model").set_text(choice);
        return;
    }
    if !is_mode(&[CpuMode::Passthrough, CpuMode::Maximum]) {
        // `on` is what libvirt fills in by itself.
        if cpu.attribute("migratable") == Some("on") {
            cpu.unset("migratable");
        }
        effects.unset(cpu, |name| name == "migratable");
        effects.remove(cpu, |child| child.attribute("mode") == Some("passthrough"));
    }
    // The other two values are libvirt's defaults, which differ from mode to mode.
    if cpu.attribute("check") != Some("full") {
        cpu.unset("check");
        if is_model {
            cpu.set("check", "none");
        }
    }
    cpu.unset("match").remove("model");
    if is_model {
        cpu.set("mode", "custom").ensure("model").set("fallback", "forbid").set_text(choice);
    } else {
        cpu.set("mode", choice);
    }
}

fn write_machine(xml: &mut Element, machine: &str, effects: &mut SideEffects) -> Result<(), Problem> {
    let keeps_buses = xml.get("os/type", "machine").map(family) == Some(family(machine));
    xml.ensure("os/type").set("machine", machine);
    if keeps_buses {
        return Ok(());
    }
    let is_q35 = family(machine) == "q35";
    if is_q35 && let Some(drive) = xml.all("devices/disk").find(|disk| disk.get("target", "bus") == Some("ide")) {
        let slot = drive.get("target", "dev").unwrap_or_default();
        let problem = Problem::new(format!("its drive {slot} is on IDE, which q35 does not have"));
        return Err(problem.hint("move that drive to SATA or remove it, with `virsh edit`"));
    }
    // The other family has other built-in controllers, and libvirt must place every PCI device anew.
    let is_built_in = |device: &Element| {
        let is_piix = device.attribute("model") == Some("piix3-uhci");
        device.name == "controller" && (is_piix || matches!(device.attribute("type"), Some("pci" | "ide" | "sata")))
    };
    effects.add("replaces each built-in `<controller>`");
    effects.add("gives every PCI device a new `<address>`");
    let devices = xml.ensure("devices").remove_where(is_built_in);
    effects.remove(devices, |device| device.attribute("model") == Some("itco"));
    for device in devices.elements_mut() {
        device.remove_where(|child| child.name == "address" && child.attribute("type") == Some("pci"));
    }
    if is_q35 {
        effects.add("gives it the `<watchdog>` of q35, from libvirt 9.1 on");
        let models = std::iter::once("pcie-root").chain(["pcie-root-port"; PCIE_PORTS]);
        for model in models {
            devices.push(Element::new("controller").with("type", "pci").with("model", model));
        }
    }
    Ok(())
}

/// Consoles that stay keep their logs and other settings. libvirt wants the serial one first.
fn write_consoles(devices: &mut Element, wanted: &[String], effects: &mut SideEffects) {
    let old: Vec<Element> = devices.elements().filter(|device| console_type(device).is_some()).cloned().collect();
    let serial_ports = devices.all("serial").count();
    if serial_ports > 1 && !wanted.iter().any(|kind| kind == "serial") {
        effects.add(format!("removes all {serial_ports} `<serial>` ports"));
    }
    devices.remove_where(|device| console_type(device).is_some());
    for kind in wanted {
        let mut kept = old.iter().filter(|device| console_type(device) == Some(kind)).peekable();
        if kept.peek().is_none() {
            devices.push(
                Element::new("console").with("type", "pty").with_child(Element::new("target").with("type", kind)),
            );
        }
        for device in kept {
            devices.push(device.clone());
        }
    }
}

/// libvirt takes an order by device or by type of device, never both. A device that has no slot, such as one of the
/// host's, stays bootable after those that are listed.
fn write_boot_order(definition: &mut Definition, list: &str, effects: &mut SideEffects) {
    let slots = definition.slots();
    let mut positions: Vec<usize> =
        list.split(", ").filter_map(|wanted| Some(slots.iter().find(|(_, slot, _)| slot == wanted)?.2)).collect();
    let mut others: Vec<(u32, usize)> = Vec::new();
    for (position, device) in definition.devices().enumerate() {
        if let Some(order) = device.get("boot", "order").and_then(|order| order.parse().ok())
            && slots.iter().all(|(.., slotted)| *slotted != position)
        {
            others.push((order, position));
        }
    }
    others.sort_unstable();
    if !others.is_empty() {
        effects.add("changes the `<boot>` order of devices that have no slot");
        if !list.is_empty() {
            positions.extend(others.into_iter().map(|(_, position)| position));
        }
    }
    let os = definition.xml.ensure("os");
    if os.all("boot").any(|boot| !matches!(boot.attribute("dev"), Some("hd" | "cdrom"))) {
        effects.remove_named(os, &["boot"]);
    }
    os.remove("boot");
    if positions.is_empty() {
        for device in ["hd", "cdrom"] {
            os.push(Element::new("boot").with("dev", device));
        }
    }
    for (position, device) in definition.xml.ensure("devices").elements_mut().enumerate() {
        match positions.iter().position(|wanted| *wanted == position) {
            Some(index) => device.ensure("boot").set("order", index + 1),
            None => device.remove("boot"),
        };
    }
}
