//! Changes the protocol of a domain's screen. Its password, addresses and port stay.

use crate::base::document::Problem;
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::xml::Element;

/// The attributes that VNC and SPICE both have.
const SHARED: [&str; 8] = ["type", "port", "autoport", "listen", "socket", "keymap", "passwd", "passwdValidTo"];
/// The protocol's own limit, which libvirt enforces.
const MAX_VNC_PASSWORD_BYTES: usize = 8;

fn is_screen(device: &Element, protocol: &str) -> bool {
    device.name == "graphics" && device.attribute("type") == Some(protocol)
}

/// The key stands for the first screen. `protocol` is `vnc`, `spice` or `none`.
pub fn write(devices: &mut Element, protocol: &str, effects: &mut SideEffects) -> Result<(), Problem> {
    let first = devices.find("graphics").cloned();
    let is_there = devices.elements().any(|device| is_screen(device, protocol));
    match first {
        Some(_) if protocol == "none" => effects.remove_named(devices, &["graphics"]),
        None if protocol == "none" => {}
        None => devices.push(Element::new("graphics").with("type", protocol).with("autoport", "yes")),
        // A domain can have only one screen of each protocol, so that one moves up.
        Some(_) if is_there => {
            while let Some(other) = devices.find("graphics").filter(|screen| !is_screen(screen, protocol)).cloned() {
                effects.remove(devices, |device| *device == other);
            }
        }
        Some(_) => convert(devices.ensure("graphics"), protocol, effects)?,
    }
    if !devices.elements().any(|device| is_screen(device, "spice")) {
        remove_spice_devices(devices, effects);
    }
    Ok(())
}

fn convert(screen: &mut Element, protocol: &str, effects: &mut SideEffects) -> Result<(), Problem> {
    if protocol == "vnc" && screen.attribute("passwd").is_some_and(|password| password.len() > MAX_VNC_PASSWORD_BYTES) {
        let problem = Problem::new(format!(
            "the screen's password is longer than the {MAX_VNC_PASSWORD_BYTES} characters that VNC takes"
        ));
        return Err(problem.hint("shorten it with `virsh edit`"));
    }
    effects.unset(screen, |name| !SHARED.contains(&name));
    effects.remove(screen, |child| child.name != "listen");
    screen.set("type", protocol);
    if screen.attribute("port").is_none() && screen.find("listen").is_none() {
        screen.set("autoport", "yes");
    }
    Ok(())
}

/// libvirt refuses them without a SPICE screen.
fn remove_spice_devices(devices: &mut Element, effects: &mut SideEffects) {
    effects.remove(devices, |device| matches!(device.attribute("type"), Some("spicevmc" | "spiceport")));
    // A sound card may name it by its id, so it stays.
    for audio in devices.elements_mut().filter(|device| device.name == "audio") {
        if audio.attribute("type") == Some("spice") {
            audio.set("type", "none");
            effects.add("silences `<audio>`");
        }
    }
}
