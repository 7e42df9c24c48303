//! Tests of the binary, as a user runs it. Those that need a real server are ignored unless asked for; `tests/run` runs them.

mod support;

mod cli;
mod daemon;
mod deploy;
mod dns_edits;
mod drift;
mod election;
mod filling;
mod first_day;
mod formats;
mod git_cache;
mod hard_cases;
mod head_start;
mod import;
mod keys;
mod large_zones;
mod libvirt;
mod manifest_files;
mod manifests;
mod one_writer;
mod powerdns;
mod promises;
mod proxies;
mod proxmox;
mod pulls;
mod pve;
mod register;
mod reload;
mod reviews;
mod rollouts;
mod signatures;
mod sweeps;
mod transitions;
mod unreadable_secrets;
mod web;
