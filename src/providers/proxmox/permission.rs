//! What turns a commit into root on a host, and so must be allowed in the host configuration.

use super::client::Proxmox;
use super::guest::GuestType;
use super::properties::{Properties, family, is_drive};
use crate::base::document::{Problem, choices};
use crate::manifest::Resolver;

choices! {
    Permission {
        Snippets = "snippets", HookScripts = "hookScripts", RawDevices = "rawDevices", BindMounts = "bindMounts",
        PrivilegedContainers = "privilegedContainers", ContainerFeatures = "containerFeatures", RootOptions = "rootOptions",
        RawLxc = "rawLxc",
        Access = "access", Firewall = "firewall", Storage = "storage", Mappings = "mappings", Sdn = "sdn"
    }
}

/// The keys that Proxmox lets anyone but root set. One that it gains later counts as root's until it is listed.
const OPEN_VM_KEYS: &str = "acpi agent allow-ksm audio autostart balloon bios boot bootdisk cicustom cipassword citype \
    ciupgrade ciuser cores cpu cpulimit cpuunits description efidisk hotplug ide ipconfig keyboard kvm localtime machine \
    memory migrate_downtime migrate_speed name nameserver net numa onboot ostype protection reboot rng sata scsi scsihw \
    searchdomain shares smbios smp sockets sshkeys startdate startup tablet tags tdf tpmstate unused vcpus vga virtio \
    virtiofs vmstatestorage watchdog";
const OPEN_CONTAINER_KEYS: &str = "arch cmode console cores cpulimit cpuunits debug description entrypoint env hostname \
    memory nameserver net onboot ostype protection rootfs searchdomain startup swap tags timezone tty unprivileged unused";

impl Permission {
    /// What setting or removing this value of a configuration key takes. Proxmox keeps all of it for `root@pam`.
    pub fn for_key(guest_type: GuestType, key: &str, value: &str) -> Option<Self> {
        let is_open = || guest_type.pick(OPEN_VM_KEYS, OPEN_CONTAINER_KEYS).split(' ').any(|open| open == family(key));
        let is_emulated = ["socket", "spice", "host=spice"].contains(&value);
        let parts = || value.split(',').map(str::trim);
        match family(key) {
            "hookscript" => Some(Self::HookScripts),
            "hostpci" | "usb" | "serial" | "parallel" | "dev" => {
                // A ROM file is a path on the host.
                let names_host =
                    |part: &str| !part.contains('=') || part.starts_with("host=") || part.starts_with("romfile=");
                let is_mapped = parts().any(|part| part.starts_with("mapping=")) && !parts().any(names_host);
                (!is_mapped && !is_emulated).then_some(Self::RawDevices)
            }
            "mp" => Properties::parse(key, value).get("file")?.starts_with('/').then_some(Self::BindMounts),
            _ if is_drive(key)
                && Properties::parse(key, value).get("file").is_some_and(|file| file.starts_with('/')) =>
            {
                Some(Self::RawDevices)
            }
            "features" => {
                parts().any(|flag| !flag.is_empty() && !flag.starts_with("nesting=")).then_some(Self::ContainerFeatures)
            }
            _ => (!is_open()).then_some(Self::RootOptions),
        }
    }

    fn danger(self) -> &'static str {
        match self {
            Self::Snippets => "a snippet is written to the host, where it can be run as root",
            Self::HookScripts => "a hook script runs as root on the host",
            Self::RawDevices => "this hands one of the host's own devices to the guest",
            Self::BindMounts => "a bind mount hands a folder of the host to the container",
            Self::PrivilegedContainers => "root in a privileged container is root on the host",
            Self::ContainerFeatures => "this feature weakens the container's isolation from the host",
            Self::RootOptions => "Proxmox keeps this key for root, since it can reach into the host",
            Self::RawLxc => "a raw `lxc.*` line can run anything as root on the host",
            Self::Access => "users, groups and roles can hand out every right in Proxmox",
            Self::Firewall => "the cluster's firewall decides who can reach its hosts",
            Self::Storage => "a storage can mount or expose any folder of a host",
            Self::Mappings => "a mapping lets guests take one of a host's own devices",
            Self::Sdn => "SDN rewrites and reloads the network of every host",
        }
    }

    /// Refuses the manifest unless the provider allows this. Offline there is no provider to ask.
    pub fn require(self, resolver: &mut Resolver, provider: &str, pointer: &str) {
        let Some(proxmox) = resolver.client::<Proxmox>(provider) else { return };
        if !proxmox.allowed.contains(&self) {
            let hint = format!("add `{self}` to `allow` of provider `{provider}` in the host configuration");
            resolver.error(pointer, Problem::new(self.danger()).hint(hint));
        } else if self.takes_root() {
            require_root(resolver, provider, pointer);
        }
    }

    fn takes_root(self) -> bool {
        matches!(
            self,
            Self::HookScripts | Self::RawDevices | Self::BindMounts | Self::ContainerFeatures | Self::RootOptions
        )
    }
}

pub fn require_root(resolver: &mut Resolver, provider: &str, pointer: &str) {
    if resolver.client::<Proxmox>(provider).is_some_and(|proxmox| proxmox.root.is_none()) {
        let problem = Problem::new("Proxmox takes this only from root@pam, logged in with a password");
        resolver.error(pointer, problem.hint(format!("set `rootPassword` on provider `{provider}`")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_does_not_cover_a_device_that_is_named_beside_it() {
        let needed = |value| Permission::for_key(GuestType::Vm, "hostpci0", value);
        assert!(needed("mapping=gpu,pcie=1").is_none());
        for value in ["01:00", "01:00,mapping=gpu", "mapping=gpu, host=01:00", "mapping=gpu,romfile=x"] {
            assert!(needed(value) == Some(Permission::RawDevices), "{value}");
        }
    }
}
