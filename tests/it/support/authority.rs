//! A certificate authority that lasts for one test.

use super::process::succeed;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

pub struct Authority {
    /// Its own certificate.
    pub file: PathBuf,
    folder: TempDir,
}

pub struct Issued {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

fn make(folder: &Path, name: &str, arguments: &[&str]) -> Issued {
    let issued = Issued { certificate: folder.join(format!("{name}.pem")), key: folder.join(format!("{name}.key")) };
    let mut command = Command::new("openssl");
    command.current_dir(folder).args("req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(' '));
    succeed(command.args(arguments).arg("-out").arg(&issued.certificate).arg("-keyout").arg(&issued.key));
    issued
}

impl Authority {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let subject = format!("/CN=Authority {}", fastrand::u32(..));
        Self { file: make(folder.path(), "authority", &["-subj", &subject]).certificate, folder }
    }

    /// Good for a server and for a client. It has no common name, which etcd's gateway may refuse.
    pub fn issue(&self, host: &str) -> Issued {
        let kind = if host.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
        let arguments = format!(
            "-CA authority.pem -CAkey authority.key -subj /O=lab -addext subjectAltName={kind}:{host} \
             -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth"
        );
        make(self.folder.path(), host, &arguments.split(' ').collect::<Vec<_>>())
    }
}
