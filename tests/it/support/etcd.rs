//! A real etcd on loopback, read back with `etcdctl`.

use super::process::{Background, free_port, succeed};
use super::{authority::Authority, eventually};
use std::process::Command;
use tempfile::TempDir;

pub struct Etcd {
    /// The client URL of each member.
    pub urls: Vec<String>,
    peer_urls: Vec<String>,
    members: Vec<Option<Background>>,
    /// For the server and for `etcdctl` alike.
    tls: Option<[String; 3]>,
    folder: TempDir,
}

impl Etcd {
    /// One member, over plain HTTP.
    pub fn start() -> Self {
        Self::cluster(1, None)
    }

    /// With an authority, it speaks TLS and demands client certificates.
    pub fn cluster(size: usize, authority: Option<&Authority>) -> Self {
        let urls = |scheme| (0..size).map(|_| format!("{scheme}://127.0.0.1:{}", free_port())).collect();
        eventually("etcd to get its ports", || {
            let mut etcd = Self {
                urls: urls(if authority.is_some() { "https" } else { "http" }),
                peer_urls: urls("http"),
                members: (0..size).map(|_| None).collect(),
                tls: authority.map(|authority| {
                    let issued = authority.issue("127.0.0.1");
                    [&authority.file, &issued.certificate, &issued.key].map(|path| path.display().to_string())
                }),
                folder: tempfile::tempdir().unwrap(),
            };
            (0..size).for_each(|member| etcd.start_member(member));
            etcd.comes_up().then_some(etcd)
        })
    }

    fn comes_up(&mut self) -> bool {
        eventually("etcd to answer", || {
            let has_failed = self.members.iter_mut().flatten().any(Background::has_ended);
            let is_up = || self.client(&["endpoint", "health"]).output().expect("etcdctl").status.success();
            if has_failed { Some(false) } else { is_up().then_some(true) }
        })
    }

    /// A member that was stopped comes back with its data.
    pub fn start_member(&mut self, member: usize) {
        let (url, peer_url, name) = (&self.urls[member], &self.peer_urls[member], format!("m{member}"));
        let all: Vec<_> = self.peer_urls.iter().enumerate().map(|(index, url)| format!("m{index}={url}")).collect();
        let mut command = Command::new("etcd");
        command.current_dir(&self.folder).args(["--name", &name, "--initial-cluster", &all.join(",")]);
        command.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
        command.args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url]);
        if let Some([authority, certificate, key]) = &self.tls {
            command.args(["--client-cert-auth", "--trusted-ca-file", authority]);
            command.args(["--cert-file", certificate, "--key-file", key]);
        }
        self.members[member] = Some(Background::start(&mut command, &self.folder.path().join(name + ".log")));
    }

    pub fn stop_member(&mut self, member: usize) {
        self.members[member] = None;
    }

    fn client(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("etcdctl");
        command.env("ETCDCTL_API", "3").args(["--endpoints", &self.urls.join(",")]);
        if let Some([authority, certificate, key]) = &self.tls {
            command.args(["--cacert", authority, "--cert", certificate, "--key", key]);
        }
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn ctl(&self, arguments: &[&str]) -> String {
        succeed(&mut self.client(arguments)).trim().to_owned()
    }
}
