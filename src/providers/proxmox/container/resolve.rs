//! From a container's manifest to its fields.

use super::super::client::Proxmox;
use super::super::file::Content;
use super::super::guest::resolve::Draft;
use super::super::guest::{FIRST_BOOT, ROOT_KEYS, Technology, raw_lines};
use super::super::permission::{Permission, require_root};
use super::Lxc;
use super::manifest::{ContainerManifest, Features};
use crate::base::clear_secrets;
use crate::base::document::Problem;
use crate::manifest::{Manifest, Resolver};
use crate::plan::Value;
use crate::provider::{guest, ssh_keys};

const MIN_PASSWORD: usize = 5;
const MIN_MTU: u32 = 64;
/// A command is one argument of a program on the host, and Linux limits those to 128 KiB once they are quoted.
const MAX_COMMAND: usize = 32 << 10;

impl Manifest for ContainerManifest {
    const KIND: &'static str = Lxc::KIND;
    const GUEST: bool = true;
    const HAS_ID: bool = true;

    fn resolve(&self, resolver: &mut Resolver) {
        let mut draft = Draft::new::<Lxc, Self>(resolver, &self.common);
        let hostname = self.hostname.as_ref().unwrap_or(resolver.name());
        guest::check_host_name(resolver, "/hostname", &hostname.0);
        draft.fields.text("hostname", Some(hostname));
        draft.common_fields(resolver);
        match &self.os_template {
            Some(template) => draft.file(resolver, "osTemplate", template, Content::Template),
            None if self.common.lifecycle.common.adopts() => {}
            None => resolver.missing(
                "",
                Problem::new("the container has no `osTemplate`")
                    .hint("name the archive to create it from; an imported container keeps `lifecycle.adopt` instead"),
            ),
        }
        draft.fields.text("osType", self.os_type);
        draft.fields.text("cpu.cores", self.cpu.cores);
        draft.number("cpu.limit", self.cpu.limit.as_ref());
        draft.fields.text("swap", self.swap);
        self.isolation_fields(resolver, &mut draft);
        self.volume_fields(resolver, &mut draft);
        self.device_fields(resolver, &mut draft);
        self.raw_lines_field(resolver, &mut draft);
        for (slot, nic) in &self.nics {
            draft.nic(resolver, slot, &nic.link, true);
            draft.with_default(format!("nics.{slot}.name"), nic.name.as_ref(), slot.replace("net", "eth"));
            if nic.link.mtu.is_some_and(|mtu| mtu < MIN_MTU) {
                let problem = Problem::new(format!("a container's MTU is at least {MIN_MTU}"));
                resolver.error(&format!("/nics/{slot}/mtu"), problem.hint("leave it out for the bridge's"));
            }
        }
        draft.fields.list("nameservers", &self.nameservers);
        draft.fields.list("searchDomains", &self.search_domains);
        self.login_fields(resolver, &mut draft);
        self.first_boot_field(resolver, &mut draft);
        draft.declare::<Lxc>(resolver, hostname, true);
    }
}

impl ContainerManifest {
    fn isolation_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        let is_privileged = self.unprivileged == Some(false);
        // Always sent, since Proxmox 8 and 9 differ in their default.
        draft.fields.text("unprivileged", Some(!is_privileged));
        if is_privileged {
            Permission::PrivilegedContainers.require(resolver, &draft.provider, "/unprivileged");
        }
        let Features { nesting, keyctl, fuse, mknod, mount } = &self.features;
        for (name, flag) in [("nesting", nesting), ("keyctl", keyctl), ("fuse", fuse), ("mknod", mknod)] {
            draft.fields.text(format!("features.{name}"), *flag);
            match name {
                _ if *flag != Some(true) => {}
                "nesting" if is_privileged => require_root(resolver, &draft.provider, "/features/nesting"),
                "nesting" => {}
                _ => Permission::ContainerFeatures.require(resolver, &draft.provider, &format!("/features/{name}")),
            }
        }
        draft.fields.list("features.mount", &mount.0);
        if !mount.is_empty() {
            Permission::ContainerFeatures.require(resolver, &draft.provider, "/features/mount");
        }
    }

    fn volume_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        draft.volume("rootfs", Some(&self.rootfs.storage), Some(self.rootfs.size.0));
        for (slot, mount) in &self.mounts {
            draft.volume(&format!("mounts.{slot}"), Some(&mount.storage), Some(mount.size.0));
            draft.fields.text(format!("mounts.{slot}.path"), Some(&mount.path));
            draft.fields.text(format!("mounts.{slot}.backup"), mount.backup);
            draft.fields.text(format!("mounts.{slot}.readOnly"), mount.read_only);
        }
        for (slot, mount) in &self.bind_mounts {
            let pointer = format!("/bindMounts/{slot}");
            Permission::BindMounts.require(resolver, &draft.provider, &pointer);
            if mount.host_path.0.starts_with("/dev/") {
                Permission::RawDevices.require(resolver, &draft.provider, &format!("{pointer}/hostPath"));
            }
            if self.mounts.contains_key(slot) {
                resolver.error(
                    &pointer,
                    Problem::new(format!("{slot} is a slot under `mounts` too")).hint("give each its own"),
                );
            }
            draft.fields.add(format!("bindMounts.{slot}"), Some(Value::Present));
            draft.fields.text(format!("bindMounts.{slot}.hostPath"), Some(&mount.host_path));
            draft.fields.text(format!("bindMounts.{slot}.path"), Some(&mount.path));
            draft.fields.text(format!("bindMounts.{slot}.readOnly"), mount.read_only);
        }
    }

    fn device_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        for (slot, device) in &self.devices {
            let key = |setting: &str| format!("devices.{slot}.{setting}");
            Permission::RawDevices.require(resolver, &draft.provider, &format!("/devices/{slot}"));
            if !device.path.0.starts_with("/dev/") {
                let problem = Problem::new(format!("{} is not a device", device.path));
                resolver
                    .error(&format!("/devices/{slot}/path"), problem.hint("name one below /dev, or use `bindMounts`"));
            }
            draft.fields.add(format!("devices.{slot}"), Some(Value::Present));
            draft.fields.text(key("path"), Some(&device.path));
            draft.fields.text(key("mode"), device.mode.as_ref().map(|mode| format!("{mode:0>4}")));
            draft.fields.text(key("uid"), device.uid);
            draft.fields.text(key("gid"), device.gid);
            draft.fields.text(key("readOnly"), device.read_only);
        }
    }

    fn raw_lines_field(&self, resolver: &mut Resolver, draft: &mut Draft) {
        let Some(text) = self.lxc.as_ref().and_then(|text| resolver.plain_text("/lxc", text)) else { return };
        Permission::RawLxc.require(resolver, &draft.provider, "/lxc");
        check_shell(resolver, draft, raw_lines::FIELD);
        draft.fields.text(raw_lines::FIELD, resolver.check("/lxc", raw_lines::normal_form(&text)));
    }

    fn login_fields(&self, resolver: &mut Resolver, draft: &mut Draft) {
        let (password, hidden) =
            self.password.as_ref().and_then(|password| resolver.password("/password", password)).unzip();
        if password.as_ref().is_some_and(|password| (1..MIN_PASSWORD).contains(&password.expose().chars().count())) {
            let problem = Problem::new("the password is too short for Proxmox");
            resolver.error("/password", problem.hint(format!("use at least {MIN_PASSWORD} characters")));
        }
        draft.spec.password = password;
        let keys = ssh_keys::resolve(resolver, "/sshKeys", &self.ssh_keys);
        draft.spec.spell_keys(&keys);
        if let Some(proxmox) = resolver.client::<Proxmox>(&draft.provider) {
            draft.spec.hosts_with_ssh =
                proxmox.hosts.keys().filter(|host| proxmox.shell(host).is_ok()).cloned().collect();
        }
        draft.fields.add("password", hidden);
        draft.fields.add(ROOT_KEYS, (!keys.is_empty()).then(|| Value::set(&keys)));
    }

    fn first_boot_field(&self, resolver: &mut Resolver, draft: &mut Draft) {
        if self.first_boot.is_empty() {
            return;
        }
        for (index, text) in self.first_boot.iter().enumerate() {
            let pointer = format!("/firstBoot/{index}");
            let Some(command) = resolver.plain_text(&pointer, text) else { continue };
            if command.len() > MAX_COMMAND || command.contains('\0') {
                resolver.error(
                    &pointer,
                    Problem::new("a command must be text of at most 32 KiB").hint("split it into several"),
                );
            }
            draft.spec.first_boot.push(command);
        }
        // The mark has this value's fingerprint, with which anyone who reads it could test guesses at a password.
        let script = draft.spec.first_boot.join("\n");
        draft.fields.text(FIRST_BOOT, Some(clear_secrets::masked(&script, &clear_secrets::in_text(&script))));
        check_shell(resolver, draft, FIRST_BOOT);
    }
}

/// For a key whose work is done on the container's host.
fn check_shell(resolver: &mut Resolver, draft: &Draft, key: &str) {
    let pointer = format!("/{key}");
    match &draft.spec.host {
        Some(host) => {
            let access = resolver.client::<Proxmox>(&draft.provider).map(|proxmox| proxmox.shell(host).map(drop));
            resolver.check(&pointer, access.unwrap_or(Ok(())));
        }
        None => {
            let problem = Problem::new(format!("`{key}` is applied through SSH, so the container needs a `host`"));
            resolver.missing(&pointer, problem.hint("set `host`"));
        }
    }
}
