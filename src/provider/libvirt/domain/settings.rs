//! The keys of a domain that are no device in a slot: their value in its XML, their default, and the edit that sets them.

use super::definition::Definition;
use super::manifest::CpuMode;
use super::spec::DomainSpec;
use crate::document::Scalar;
use crate::plan::Value;
use crate::provider::libvirt::xml::Element;
use crate::value::Size;
use uuid::Uuid;

/// What a new definition starts with, in an order that works.
pub const KEYS: [&str; 10] = [
    "type",
    "description",
    "cpu.cores",
    "cpu.mode",
    "memory",
    "machine",
    "bios",
    "consoles",
    "graphics",
    "agent.enabled",
];
pub const BOOT_ORDER: &str = "bootOrder";
const AGENT_CHANNEL: &str = "org.qemu.guest_agent.0";
const EMULATED_CPU: &str = "qemu64";
/// On q35 each hot-plugged device needs a free port, and libvirt leaves only one.
const PCIE_PORTS: usize = 16;

pub fn new_definition(spec: &DomainSpec, uuid: Uuid) -> Definition {
    let mut xml = Element::new("domain");
    xml.ensure("name").set_text(&spec.name);
    xml.ensure("uuid").set_text(uuid);
    xml.ensure("os/type").set_text("hvm");
    xml.ensure("features/acpi");
    xml.ensure("features/apic");
    xml.ensure("cpu/topology");
    // Some cloud images' boot loaders hang without a display adapter, even with nobody to look at it.
    xml.ensure("devices/video/model").set("type", "vga");
    xml.ensure("devices/rng").set("model", "virtio").ensure("backend").set("model", "random").set_text("/dev/urandom");
    let mut definition = Definition::new(xml);
    KEYS.into_iter().chain([BOOT_ORDER]).for_each(|key| write(&mut definition, spec, key));
    definition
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
        "cpu.cores" => Value::text(xml.text_at("vcpu")?),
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
        // libvirt writes KiB, and a running guest has whole MiB.
        "memory" => Value::text(Size::from_mib(xml.text_at("memory")?.parse::<u64>().ok()?.div_ceil(1024))),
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

/// Gives the key its declared value, or else its default.
pub fn write(definition: &mut Definition, spec: &DomainSpec, key: &str) {
    let value = spec.values.get(key).cloned().or_else(|| default(spec, key));
    let text = if let Some(Value::Text(text)) = &value { text.as_str() } else { "" };
    let xml = &mut definition.xml;
    match key {
        "type" => {
            xml.set("type", text);
            // Emulation has no host processor to pass through.
            if text == "qemu" && xml.get("cpu", "mode") == Some("host-passthrough") {
                write_processor(xml, processor(spec));
            }
        }
        "description" if text.is_empty() => _ = xml.remove("description"),
        "description" => _ = xml.ensure("description").set_text(text),
        "cpu.cores" => {
            xml.remove("vcpus").ensure("vcpu").unset("current").set_text(text);
            if xml.find("cpu/topology").is_some() {
                *xml.ensure("cpu/topology") =
                    Element::new("topology").with("sockets", 1).with("cores", text).with("threads", 1);
            }
        }
        "cpu.mode" | "cpu.type" => write_processor(xml, text),
        "memory" => {
            let Ok(size) = Size::parse(text) else { return };
            for name in ["memory", "currentMemory"] {
                xml.ensure(name).set("unit", "MiB").set_text(size.mib());
            }
        }
        "machine" => write_machine(xml, text),
        "bios" => {
            let os = xml.ensure("os").unset("firmware").remove("firmware").remove("loader").remove("nvram");
            if text == "ovmf" {
                os.set("firmware", "efi").ensure("firmware/feature").set("enabled", "no").set("name", "secure-boot");
            }
        }
        "consoles" => {
            write_consoles(xml.ensure("devices"), if let Some(Value::Set(wanted)) = &value { wanted } else { &[] })
        }
        "graphics" => {
            // libvirt refuses SPICE's own devices without it, and picks the audio backend anew.
            let goes = |device: &Element| {
                ["graphics", "audio"].contains(&device.name.as_str()) || device.attribute("type") == Some("spicevmc")
            };
            let devices = xml.ensure("devices").remove_where(goes);
            if text != "none" {
                devices.push(Element::new("graphics").with("type", text).with("autoport", "yes"));
            }
        }
        "agent.enabled" => {
            let devices = xml.ensure("devices").remove_where(is_agent);
            if text == "true" {
                let target = Element::new("target").with("type", "virtio").with("name", AGENT_CHANNEL);
                devices.push(Element::new("channel").with("type", "unix").with_child(target));
            }
        }
        BOOT_ORDER => write_boot_order(definition, text),
        _ => {}
    }
}

fn write_processor(xml: &mut Element, choice: &str) {
    let cpu = xml.ensure("cpu").unset("match").unset("check").unset("migratable").remove("model").remove("vendor");
    if [CpuMode::Passthrough, CpuMode::HostModel, CpuMode::Maximum].iter().any(|mode| mode.to_string() == choice) {
        cpu.set("mode", choice);
    } else {
        cpu.set("mode", "custom").set("check", "none").ensure("model").set("fallback", "forbid").set_text(choice);
    }
}

fn write_machine(xml: &mut Element, machine: &str) {
    let keeps_buses = xml.get("os/type", "machine").map(family) == Some(family(machine));
    xml.ensure("os/type").set("machine", machine);
    if keeps_buses {
        return;
    }
    // The other family has other built-in controllers, and libvirt must place every PCI device anew.
    let is_built_in = |device: &Element| {
        device.name == "controller" && matches!(device.attribute("type"), Some("pci" | "ide" | "sata" | "usb"))
    };
    let devices =
        xml.ensure("devices").remove_where(|device| is_built_in(device) || device.attribute("model") == Some("itco"));
    for device in devices.elements_mut() {
        device.remove_where(|child| child.name == "address" && child.attribute("type") == Some("pci"));
    }
    if family(machine) == "q35" {
        let models = std::iter::once("pcie-root").chain(["pcie-root-port"; PCIE_PORTS]);
        models.for_each(|model| devices.push(Element::new("controller").with("type", "pci").with("model", model)));
    }
}

/// Consoles that stay keep their logs and other settings. libvirt wants the serial one first.
fn write_consoles(devices: &mut Element, wanted: &[String]) {
    let old: Vec<Element> = devices.elements().filter(|device| console_type(device).is_some()).cloned().collect();
    devices.remove_where(|device| console_type(device).is_some());
    for kind in wanted {
        let mut kept = old.iter().filter(|device| console_type(device) == Some(kind)).peekable();
        if kept.peek().is_none() {
            devices.push(
                Element::new("console").with("type", "pty").with_child(Element::new("target").with("type", kind)),
            );
        }
        kept.for_each(|device| devices.push(device.clone()));
    }
}

/// libvirt takes an order by device or by type of device, never both.
fn write_boot_order(definition: &mut Definition, list: &str) {
    let slots = definition.slots();
    let positions: Vec<usize> =
        list.split(", ").filter_map(|wanted| Some(slots.iter().find(|(_, slot, _)| slot == wanted)?.2)).collect();
    let os = definition.xml.ensure("os").remove("boot");
    if positions.is_empty() {
        ["hd", "cdrom"].into_iter().for_each(|device| os.push(Element::new("boot").with("dev", device)));
    }
    for (position, device) in definition.xml.ensure("devices").elements_mut().enumerate() {
        device.remove("boot");
        if let Some(index) = positions.iter().position(|wanted| *wanted == position) {
            device.ensure("boot").set("order", index + 1);
        }
    }
}
