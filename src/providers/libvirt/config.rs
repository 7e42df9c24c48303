//! A libvirt provider in the host configuration, and what it permits.

use super::client::Libvirt;
use super::rpc::{Client, Uri};
use crate::base::document::{Problem, choices};
use crate::base::value::Interval;
use crate::provider::config::ProviderConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const LIBVIRT_HOME: &str = "/var/lib/libvirt";
/// Folders below it whose files libvirt and its helpers read as configuration or trust as state.
const LIBVIRT_STATE: [&str; 9] = ["ch", "dnsmasq", "libxl", "lockd", "lxc", "network", "qemu", "secrets", "swtpm"];

/// One libvirt host.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    /// As for `virsh --connect`: `qemu:///system`, `qemu:///session` or `qemu+ssh://user@host/system`, with the
    /// parameters `socket`, `keyfile` and `known_hosts`.
    uri: String,
    /// What manifests may do that reaches into the host. `rawDevices` lets a guest take the host's PCI devices.
    #[serde(default)]
    allow: Vec<Permission>,
    /// Folders on the libvirt host, besides `/var/lib/libvirt`, in which pools may lie.
    #[serde(default)]
    allow_paths: Vec<PathBuf>,
    /// Folders on this machine from which a LibvirtVolume may take its `source.file`.
    #[serde(default)]
    allow_files: Vec<PathBuf>,
    /// How long one call may take, and how long a download may stall. Default: `60s`.
    timeout: Option<Interval>,
    /// How long a pass waits for a running guest's DHCP lease. Default: `5m`.
    lease_timeout: Option<Interval>,
    /// How long a guest may take to shut down. Default: `3m`.
    shutdown_timeout: Option<Interval>,
}

choices! {
    Permission { RawDevices = "rawDevices" }
}

pub struct Settings {
    allowed: Vec<Permission>,
    allow_paths: Vec<PathBuf>,
    allow_files: Vec<PathBuf>,
    pub timeout: Duration,
    pub lease_timeout: Duration,
    pub shutdown_timeout: Duration,
}

impl ProviderConfig for Config {
    type Provider = Libvirt;

    fn connect(self, folder: &Path) -> Result<Libvirt, (&'static str, Problem)> {
        let mut uri = self.uri.trim().parse::<Uri>().map_err(|error| ("uri", Problem::new(error.to_string())))?;
        if let Some(ssh) = &mut uri.ssh {
            let files = ssh.key_file.iter_mut().chain(&mut ssh.known_hosts);
            for file in files.filter(|file| !file.starts_with("~")) {
                *file = folder.join(&file);
            }
        }
        if let Some(path) = self.allow_paths.iter().find(|path| path.is_relative()) {
            let problem = Problem::new(format!("`{}` is not an absolute path", path.display()));
            return Err(("allowPaths", problem.hint("name the folder as the libvirt host knows it")));
        }
        let or_seconds = |interval: Option<Interval>, seconds| interval.unwrap_or(Interval::seconds(seconds)).0;
        let settings = Settings {
            allowed: self.allow,
            allow_paths: self.allow_paths,
            allow_files: self.allow_files.iter().map(|path| folder.join(path)).collect(),
            timeout: or_seconds(self.timeout, 60),
            lease_timeout: or_seconds(self.lease_timeout, 300),
            shutdown_timeout: or_seconds(self.shutdown_timeout, 180),
        };
        Ok(Libvirt { client: Client::new(uri, settings.timeout), settings: Arc::new(settings) })
    }
}

impl Settings {
    pub fn allows(&self, permission: Permission) -> bool {
        self.allowed.contains(&permission)
    }

    pub fn permit_pool(&self, path: &str) -> Result<(), Problem> {
        let below_home = Path::new(path).strip_prefix(LIBVIRT_HOME).ok().and_then(|rest| rest.iter().next());
        let is_free = below_home.is_some_and(|name| LIBVIRT_STATE.iter().all(|state| name != *state));
        if is_free || self.allow_paths.iter().any(|allowed| Path::new(path).starts_with(allowed)) {
            return Ok(());
        }
        Err(Problem::new(format!("the host configuration does not permit a pool at {path}")).hint(format!(
            "use a folder of its own below {LIBVIRT_HOME}, or list it under the provider's `allowPaths`"
        )))
    }

    /// The file with its links resolved, since a link in a permitted folder may lead anywhere.
    pub fn permit_file(&self, path: &str) -> Result<PathBuf, Problem> {
        let allowed =
            || self.allow_files.iter().flat_map(|folder| [std::path::absolute(folder), folder.canonicalize()]);
        let is_allowed = |path: &Path| allowed().flatten().any(|folder| path.starts_with(folder));
        match Path::new(path).canonicalize() {
            Ok(real) if is_allowed(&real) => Ok(real),
            // Of any other file, a manifest may not even learn whether it exists.
            Err(error) if is_allowed(Path::new(path)) => Err(Problem::new(format!("cannot read {path}: {error}"))),
            _ => Err(Problem::new(format!("the host configuration does not permit reading {path}"))
                .hint("list its folder under the provider's `allowFiles`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowing(folder: &Path) -> Settings {
        let (folders, never) = (vec![folder.to_owned()], Duration::ZERO);
        Settings {
            allowed: Vec::new(),
            allow_paths: folders.clone(),
            allow_files: folders,
            timeout: never,
            lease_timeout: never,
            shutdown_timeout: never,
        }
    }

    #[test]
    fn pools_stay_out_of_the_host_and_of_libvirts_own_state() {
        let settings = allowing(Path::new("/srv/vm"));
        for path in ["/var/lib/libvirt/images", "/var/lib/libvirt/a/b", "/srv/vm", "/srv/vm/a"] {
            assert_eq!(settings.permit_pool(path), Ok(()), "{path}");
        }
        for path in ["/etc", "/var/lib/libvirt", "/var/lib/libvirt-x/a", "/var/lib/libvirt/qemu/nvram", "/srv/vms"] {
            assert!(settings.permit_pool(path).is_err(), "{path}");
        }
    }

    #[test]
    fn a_link_out_of_a_permitted_folder_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let images = root.path().join("images");
        std::fs::create_dir(&images).unwrap();
        std::fs::write(images.join("own"), "").unwrap();
        std::fs::write(root.path().join("other"), "").unwrap();
        std::os::unix::fs::symlink("../other", images.join("link")).unwrap();
        let permit = |name| allowing(&images).permit_file(images.join(name).to_str().unwrap());

        assert!(permit("own").is_ok());
        assert!(permit("link").unwrap_err().message.contains("does not permit"));
        assert!(permit("missing").unwrap_err().message.contains("cannot read"));
    }
}
