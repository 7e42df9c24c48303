//! A real sshd on loopback that lets the present user in with a key made for the test.

use super::process::{Background, free_port, succeed};
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Sshd {
    pub port: u16,
    pub user: String,
    pub client_key: PathBuf,
    /// As in `ssh-ed25519 AAAA...`.
    pub host_key: String,
    _process: Background,
}

/// Makes a key pair, and gives its public half.
pub fn generate_key(path: &Path) -> String {
    succeed(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"]).arg(path));
    std::fs::read_to_string(path.with_extension("pub")).unwrap().trim().to_owned()
}

impl Sshd {
    /// `settings` are further lines of `sshd_config`.
    pub fn start(folder: &Path, settings: &str) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        // Needed only as root, and then it can be made.
        let _ = std::fs::create_dir_all("/run/sshd");
        let host_key = generate_key(&folder.join("host"));
        generate_key(&folder.join("client"));
        let at = folder.display();
        let start = |_| {
            let port = free_port();
            let config = format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/client.pub\nPidFile none\nStrictModes no\n\
                 UsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n{settings}\n"
            );
            std::fs::write(folder.join("sshd_config"), config).unwrap();
            let mut process = Background::start(
                Command::new("/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(folder.join("sshd_config")),
                &folder.join("log"),
            );
            super::until("sshd to start or fail", || process.has_ended() || process.log().contains("Server listening"));
            (!process.has_ended()).then_some((port, process))
        };
        let (port, process) = (0..5).find_map(start).expect("sshd does not start");
        let user = succeed(Command::new("id").arg("-un")).trim().to_owned();
        Self { port, user, client_key: folder.join("client"), host_key, _process: process }
    }

    /// Its line in `known_hosts`.
    pub fn known_host(&self) -> String {
        format!("[127.0.0.1]:{} {}\n", self.port, self.host_key)
    }
}
