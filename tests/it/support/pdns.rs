//! Real PowerDNS servers: Debian 12's own, and those that `tests/lab/powerdns` unpacks from later releases.

use super::process::{Background, free_port, succeed};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    V47,
    V49,
    V51,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Sqlite,
    Lmdb,
    /// Only with the later releases.
    Postgres,
}

impl Release {
    /// The folder that it is unpacked in, if it is not installed.
    fn tree(self) -> Option<PathBuf> {
        let suite = match self {
            Self::V47 => return None,
            Self::V49 => "trixie",
            Self::V51 => "forky",
        };
        let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/powerdns"));
        Some(succeed(script.arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("servers")).arg(suite)).trim().into())
    }
}

pub struct Pdns {
    pub port: u16,
    pub web_port: u16,
    home: PathBuf,
    tree: Option<PathBuf>,
    _process: Background,
    _database: Option<(Background, TempDir)>,
}

/// It listens only on a socket in its folder, and refuses to run as root.
fn start_postgres(schema: &str, log: &Path) -> (Background, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    succeed(Command::new("chown").arg("postgres").arg(folder.path()));
    let programs =
        super::action::files("/usr/lib/postgresql").pop().expect("tests/run installs PostgreSQL").join("bin");
    let program = |name: &str| {
        let mut command = Command::new("setpriv");
        command.args(["--reuid=postgres", "--regid=postgres", "--init-groups"]).arg(programs.join(name));
        command.current_dir(folder.path());
        command
    };
    succeed(program("initdb").args(["--no-sync", "--auth=trust", "data"]));
    let mut server = program("postgres");
    let server = Background::start(server.args(["-F", "-D", "data", "-h", "", "-k"]).arg(folder.path()), log);
    server.wait_for("ready to accept connections");
    succeed(program("psql").arg("-h").arg(folder.path()).args(["-c", schema]));
    (server, folder)
}

impl Pdns {
    pub const KEY: &str = "test-key";

    pub fn start(release: Release, storage: Storage, parent: &Path, settings: &str) -> Self {
        (0..5).find_map(|_| Self::try_to_start(release, storage, parent, settings)).expect("pdns_server does not start")
    }

    fn try_to_start(release: Release, storage: Storage, parent: &Path, more: &str) -> Option<Self> {
        let (port, web_port, tree) = (free_port(), free_port(), release.tree());
        let home = parent.join(format!("pdns-{port}"));
        std::fs::create_dir_all(&home).unwrap();
        let (at, root) = (home.display(), tree.clone().unwrap_or_default());
        let root = root.display();
        let schema = |backend: &str| format!("{root}/usr/share/pdns-backend-{backend}/schema/schema.{backend}.sql");
        let mut database = None;
        let storage = match storage {
            Storage::Lmdb => format!("launch=lmdb\nlmdb-filename={at}/db\nlmdb-sync-mode=nosync"),
            Storage::Sqlite => {
                let read = format!(".read {}", schema("sqlite3"));
                succeed(Command::new("sqlite3").arg(home.join("db")).args(["PRAGMA synchronous=off", &read]));
                format!(
                    "launch=gsqlite3\ngsqlite3-database={at}/db\ngsqlite3-dnssec=yes\ngsqlite3-pragma-synchronous=0"
                )
            }
            Storage::Postgres => {
                let schema = std::fs::read_to_string(schema("pgsql")).unwrap();
                let socket = database.insert(start_postgres(&schema, &home.join("postgres.log"))).1.path().display();
                format!(
                    "launch=gpgsql\ngpgsql-host={socket}\ngpgsql-user=postgres\ngpgsql-dbname=postgres\ngpgsql-dnssec=yes"
                )
            }
        };
        // By default the server would query a public domain for advisories, and look up the name servers to notify.
        let settings = format!(
            "{storage}\nmodule-dir={root}/usr/lib/x86_64-linux-gnu/pdns\nsocket-dir={at}\nlocal-address=127.0.0.1\nlocal-port={port}\n\
             query-local-address=127.0.0.1\nsecurity-poll-suffix=\nonly-notify=\napi=yes\napi-key={}\nwebserver-address=127.0.0.1\n\
             webserver-port={web_port}\ndisable-syslog=yes\nloglevel=6\n{more}\n",
            Self::KEY
        );
        std::fs::write(home.join("pdns.conf"), settings).unwrap();
        let program = tree.clone().unwrap_or("/usr/sbin".into()).join("pdns_server");
        let mut process = Background::start(Command::new(program).arg(format!("--config-dir={at}")), &home.join("log"));
        super::until("pdns_server to start or fail", || {
            process.has_ended() || process.log().contains("ready to distribute")
        });
        let is_up = !process.has_ended() && process.log().contains("Listening for HTTP requests");
        is_up.then_some(Self { port, web_port, home, tree, _process: process, _database: database })
    }

    pub fn pdnsutil(&self, arguments: &str) -> String {
        let mut command = Command::new(self.tree.clone().unwrap_or("/usr/bin".into()).join("pdnsutil"));
        succeed(command.arg(format!("--config-dir={}", self.home.display())).args(arguments.split(' ')))
    }
}
