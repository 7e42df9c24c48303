//! The configuration of containers.

pub mod create;
mod permissions;
pub mod update;
pub mod volumes;

use super::call::Call;
use super::error::{Outcome, failure};
use super::guest::{Kind, capped_cpu_units, is_volume};
use super::properties::{Properties, family, normalise_tags, random_mac, split_list};
use super::schema::container::OPTIONS;
use super::site::Site;

/// The configuration keys of a create or update call, as Proxmox respells them before storing.
fn requested_options(call: &Call) -> Properties {
    let mut options = call.params.filtered(|key| OPTIONS.rule(key, call.version()).is_some());
    for (key, value) in &mut options.0 {
        match family(key) {
            "net" => {
                let mut nic = OPTIONS.properties_of(key, value);
                nic.set_default("hwaddr", random_mac());
                nic.set_default("type", "veth");
                *value = nic.print("", &["name"]);
            }
            "nameserver" | "searchdomain" => *value = split_list(value).collect::<Vec<_>>().join(" "),
            "cpuunits" => *value = capped_cpu_units(value),
            "tags" => *value = normalise_tags(value),
            _ if is_volume(key) => *value = Kind::Container.print_volume(&OPTIONS.properties_of(key, value)),
            _ => {}
        }
    }
    options
}

fn check_mtu(site: &Site, call: &Call, options: &Properties) -> Outcome {
    match options.slots("net").find_map(|(slot, nic)| Some((slot, site.excessive_mtu(call.host, nic)?))) {
        Some((slot, (mtu, most))) => Err(failure!("{slot}: MTU size '{mtu}' is bigger than bridge MTU '{most}'")),
        None => Ok(()),
    }
}

fn check_hook_script(site: &Site, call: &Call) -> Outcome {
    call.params.get("hookscript").map_or(Ok(()), |script| site.check_hook_script(call.host, script))
}
