//! Holds the simulators to the behaviour of the real servers, through `trueup sim` and a plain HTTP client.

mod access;
mod accounts;
mod backups;
mod clients;
mod clones;
mod cluster;
mod containers;
mod control;
mod corrections;
mod disks;
mod files;
mod firewall;
mod harness;
mod inventory;
mod jobs;
mod mappings;
mod pending;
mod power;
mod powerdns;
mod replay;
mod requests;
mod rewrites;
mod schemas;
mod sdn;
mod snapshots;
mod storages;
