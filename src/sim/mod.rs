//! Simulated Proxmox VE and PowerDNS servers, for the demo and the tests.
//!
//! Nothing here shares code with the providers: a mistake made on both sides would pass every test.

mod net;
mod powerdns;
mod proxmox;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use serde_json::json;
use tokio::sync::watch;

pub struct Options {
    pub dir: PathBuf,
    pub standalone: bool,
    pub latency: Duration,
    /// The major version of Proxmox VE: 8 or 9.
    pub pve: u8,
}

impl Options {
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), standalone: false, latency: Duration::ZERO, pve: 9 }
    }
}

/// The simulators serve until this is dropped.
pub struct Running {
    /// A host configuration that points at the simulators.
    pub config: PathBuf,
    _alive: watch::Sender<()>,
}

pub async fn start(options: Options) -> io::Result<Running> {
    fs::create_dir_all(&options.dir)?;
    let options = Options { dir: options.dir.canonicalize()?, ..options };
    let config = options.dir.join("config.yaml");
    if config.exists() {
        fs::remove_file(&config)?;
    }

    let (alive, spawner) = net::Spawner::new();
    let pve = proxmox::start(&options, &spawner).await?;
    let dns = powerdns::start(options.latency, &spawner).await?;

    let mut description = json!(pve);
    description["dns"] = json!(dns);
    publish(&options.dir.join("sim.json"), &format!("{description:#}\n"))?;
    publish(&config, &host_configuration(&pve, &options.dir, &dns))?;
    Ok(Running { config, _alive: alive })
}

/// It allows all that the examples need. Snippets go straight into the storages' folders, so no sshd is needed.
fn host_configuration(all: &proxmox::Endpoints, dir: &Path, dns: &powerdns::Endpoint) -> String {
    let pve = &all.hosts[proxmox::HOSTS[0]];
    let access = |(name, host): (&&str, &proxmox::HostEndpoint)| {
        let (local, shared) =
            (json!(host.snippets.to_string_lossy()), json!(dir.join("shared/snippets").to_string_lossy()));
        format!(
            r#"      {name}:
        url: "{}"
        fingerprint: "{}"
        snippetFolders: {{local: {local}, shared: {shared}}}
"#,
            host.url, host.fingerprint
        )
    };
    format!(
        r#"providers:
  pve:
    type: proxmox
    url: "{}"
    token: "{}"
    fingerprint: "{}"
    rootPassword: "{}"
    allow: [snippets, hookScripts, access, firewall, storage, mappings, sdn]
    hosts:
{}  dns:
    type: powerdns
    url: "{}"
    apiKey: "{}"
commands:
  store-token:
    run: [sh, -c, 'umask 077; cat >"$0/token-$TRUEUP_TOKEN_NAME"', {folder}]
  configure:
    run: [sh, -c, 'echo "configure $1 at $2" >>"$0/commands.log"', {folder}, "{{name}}", "{{address}}"]
  fetch-kubeconfig:
    run: [sh, -c, 'echo "fetch-kubeconfig from $1 at $2" >>"$0/commands.log"', {folder}, "{{name}}", "{{address}}"]
secrets:
  node-password: "{}"
secretKey: "{}"
"#,
        pve.url,
        pve.token,
        pve.fingerprint,
        all.root_password,
        all.hosts.iter().map(access).collect::<String>(),
        dns.url,
        dns.api_key,
        random_hex(10),
        random_hex(32),
        folder = json!(dir.to_string_lossy()),
    )
}

/// Writes a file that others poll for, so that they never see half of it.
fn publish(path: &Path, text: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    io::Write::write_all(&mut draft, text.as_bytes())?;
    draft.persist(path)?;
    Ok(())
}

fn random_hex(bytes: usize) -> String {
    hex::encode(std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect::<Vec<_>>())
}

fn unix_time() -> i64 {
    chrono::Utc::now().timestamp()
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn dropping_the_handle_closes_the_ports() {
        let dir = tempfile::tempdir().unwrap();
        let running = start(Options::new(dir.path())).await.unwrap();
        let config = fs::read_to_string(&running.config).unwrap();
        let address = config.split("https://").nth(1).unwrap().split('"').next().unwrap();
        let mut connection = TcpStream::connect(address).await.unwrap();
        drop(running);
        assert!(matches!(connection.read(&mut [0]).await, Ok(0) | Err(_)));
        assert!(TcpStream::connect(address).await.is_err());
    }
}
