//! A container's raw `lxc.*` lines. Proxmox's API shows them and cannot set them, so they are written on the host.

use super::super::api::{Loose, Params};
use super::super::client::Proxmox;
use super::execute::Guest;
use crate::base::document::Problem;
use crate::net::Error;
use serde::Deserialize;

pub const FIELD: &str = "lxc";

/// Goes through Proxmox's own module, which takes the container's lock and knows which keys it keeps. The arguments
/// are the vmid, the digest, and then each line's key and value.
const WRITE: &str = r#"use strict; use PVE::Cluster; use PVE::LXC; use PVE::LXC::Config;
my ($vmid, $digest, @words) = @ARGV;
my @lines;
# Perl's own code for a failure, 255, is also that of ssh.
eval {
while (my ($key, $value) = splice @words, 0, 2) {
    my $verdict = PVE::LXC::Config::is_valid_lxc_conf_key($vmid, $key) // 0;
    die "Proxmox does not take the key $key" . ($verdict ? ": $verdict" : "") . "\n" if $verdict ne '1';
    push @lines, [$key, $value];
}
PVE::Cluster::cfs_update();
PVE::LXC::Config->lock_config($vmid, sub {
    my $config = PVE::LXC::Config->load_config($vmid);
    PVE::LXC::Config->check_lock($config);
    die "the configuration changed meanwhile\n" if $config->{digest} ne $digest;
    $config->{lxc} = \@lines;
    PVE::LXC::Config->write_config($vmid, $config);
});
1 } or do { print STDERR $@; exit 1 };"#;

fn line(key: &str, value: &str) -> String {
    format!("{key}: {value}").trim_end().to_owned()
}

/// The lines as Proxmox keeps them, from text that may have `=` after a key, empty lines and comments.
pub fn normal_form(text: &str) -> Result<String, Problem> {
    let mut lines = Vec::new();
    for (number, written) in (1..).zip(text.lines().map(str::trim)) {
        if written.is_empty() || written.starts_with('#') {
            continue;
        }
        let is_key = |key: &str| {
            key.starts_with("lxc.")
                && key.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-.".contains(c))
        };
        match written.split_once([':', '=']) {
            Some((key, value)) if is_key(key.trim_end()) && !value.contains('\0') => {
                lines.push(line(key.trim_end(), value.trim()))
            }
            _ => {
                let problem = Problem::new(format!("line {number} of this text is not a raw LXC setting"));
                return Err(problem.hint("write one on each line, as in `lxc.cgroup2.devices.allow: c 10:200 rwm`"));
            }
        }
    }
    Ok(lines.join("\n"))
}

/// The API takes each byte of these lines for a character of Latin-1.
fn as_written(shown: &str) -> String {
    let bytes: Option<Vec<u8>> = shown.chars().map(|character| u8::try_from(character).ok()).collect();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_else(|| shown.to_owned())
}

impl Proxmox {
    /// The list of pending changes, from which all else is read, leaves them out. `guest` is the path in the API.
    pub(super) async fn read_raw_lines(&self, guest: [&str; 4]) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Configuration {
            #[serde(default)]
            lxc: Vec<(Loose, Loose)>,
        }
        let config: Configuration = self.api.get(&[&guest[..], &["config"]].concat(), &Params::new()).await?;
        Ok(config.lxc.iter().map(|(key, value)| line(&key.0, &as_written(&value.0))).collect::<Vec<_>>().join("\n"))
    }
}

impl Guest<'_> {
    /// `lines` are in their normal form.
    pub(super) async fn write_raw_lines(&self, lines: &str) -> Result<(), Error> {
        let mut words = vec!["perl", "-e", WRITE, "--", &self.target.vmid, &self.target.digest];
        for (key, value) in lines.lines().filter_map(|line| line.split_once(':')) {
            words.extend([key, value.trim_start()]);
        }
        self.run_on_host(&words).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_that_the_api_garbles_is_read_as_it_was_written() {
        assert_eq!(super::as_written("/srv/BÃ¼cher"), "/srv/Bücher");
    }
}
