//! The figures in `/cluster/resources`, which trail the truth because hosts send them only now and then.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use serde::Serialize;

use super::guest::Guest;
use super::site::Site;

const DEFAULT_PERIOD: Duration = Duration::from_millis(250);
/// Proxmox sends every 10 seconds and keeps what it got for 5 minutes.
const PERIODS_KEPT: u32 = 30;

#[derive(Serialize)]
pub struct Sample {
    name: String,
    status: &'static str,
    template: u8,
    maxcpu: u64,
    maxmem: u64,
    maxdisk: u64,
}

pub struct Statistics {
    pub period: Duration,
    collected: Instant,
    samples: HashMap<u32, Sample>,
    outdated: BTreeSet<u32>,
}

impl Default for Statistics {
    fn default() -> Self {
        Self { period: DEFAULT_PERIOD, collected: Instant::now(), samples: HashMap::new(), outdated: BTreeSet::new() }
    }
}

impl Statistics {
    pub fn outdate(&mut self, vmid: u32) {
        self.outdated.insert(vmid);
    }
}

impl Site {
    /// Called before every look at the site, which spares a timer.
    pub fn collect_statistics(&mut self) {
        if self.statistics.collected.elapsed() >= self.statistics.period {
            self.collect_statistics_now();
        }
    }

    pub fn collect_statistics_now(&mut self) {
        for definition in self.storages.values_mut() {
            definition.is_sampled = true;
        }
        let Statistics { collected, samples, outdated, .. } = &mut self.statistics;
        *collected = Instant::now();
        outdated.retain(|vmid| {
            match self.guests.get(vmid) {
                Some(guest) if !self.hosts[guest.host].is_up() => return true,
                Some(guest) => samples.insert(*vmid, sample(guest)),
                None => samples.remove(vmid),
            };
            false
        });
    }

    pub fn sample_of(&self, guest: &Guest) -> Option<&Sample> {
        let kept = self.statistics.period.saturating_mul(PERIODS_KEPT);
        let expired = self.hosts[guest.host].down_since.is_some_and(|since| since.elapsed() >= kept);
        if expired { None } else { self.statistics.samples.get(&guest.vmid) }
    }
}

fn sample(guest: &Guest) -> Sample {
    Sample {
        name: guest.name(),
        status: guest.status(),
        template: guest.is_template().into(),
        maxcpu: guest.cpus(),
        maxmem: guest.memory(),
        maxdisk: guest.boot_disk_size(),
    }
}
