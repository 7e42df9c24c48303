//! Which objects to import.

use crate::base::document::Scalar;
use crate::base::value::Domain;
use globset::{GlobBuilder, GlobMatcher};
use std::ops::RangeInclusive;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Filters, each of which may be repeated")]
pub struct Filter {
    /// Only from this provider. With a zone file: the provider that the manifest names
    #[arg(long = "provider", value_name = "NAME", value_delimiter = ',')]
    pub providers: Vec<String>,
    /// This DNS zone. With a zone file: the zone's name
    #[arg(long = "zone", value_name = "ZONE", value_delimiter = ',', value_parser = zone)]
    pub zones: Vec<Domain>,
    /// The Proxmox guest with this id, or those in a range such as 200-299
    #[arg(long = "vmid", value_name = "ID", value_delimiter = ',', value_parser = vmids)]
    vmids: Vec<RangeInclusive<u32>>,
    /// Proxmox guests with this tag
    #[arg(long = "tag", value_name = "TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// What is in this Proxmox resource pool or libvirt storage pool
    #[arg(long = "pool", value_name = "POOL", value_delimiter = ',')]
    pools: Vec<String>,
    /// Only what has this name on its server; `*` matches anything
    #[arg(long = "name", value_name = "PATTERN", value_parser = pattern)]
    names: Vec<GlobMatcher>,
}

fn zone(text: &str) -> Result<Domain, String> {
    Domain::parse(text).map_err(|problem| problem.to_string())
}

fn vmids(text: &str) -> Result<RangeInclusive<u32>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("write an id, or a rising range as in 200-299")
}

fn pattern(text: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(GlobBuilder::new(text).case_insensitive(true).build()?.compile_matcher())
}

/// What a filter can ask of an object.
#[derive(Default)]
pub struct Traits {
    pub name: String,
    pub is_zone: bool,
    pub vmid: Option<u32>,
    pub tags: Vec<String>,
    pub pools: Vec<String>,
}

impl Traits {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn is_zone(&self, zone: &Domain) -> bool {
        self.is_zone && self.name == zone.as_str()
    }

    fn is_in(&self, vmids: &RangeInclusive<u32>) -> bool {
        self.vmid.is_some_and(|vmid| vmids.contains(&vmid))
    }

    fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own.eq_ignore_ascii_case(tag))
    }
}

fn passes<T>(wishes: &[T], is_met: impl Fn(&T) -> bool) -> bool {
    wishes.is_empty() || wishes.iter().any(is_met)
}

impl Filter {
    pub(super) fn picks_machines(&self) -> bool {
        !(self.vmids.is_empty() && self.tags.is_empty() && self.pools.is_empty())
    }

    pub fn wants_provider(&self, name: &str) -> bool {
        passes(&self.providers, |wanted| wanted == name)
    }

    pub fn wants_zones(&self) -> bool {
        !self.zones.is_empty() || !self.picks_machines()
    }

    /// Guests, and what they stand on.
    pub fn wants_machines(&self) -> bool {
        self.picks_machines() || self.zones.is_empty()
    }

    pub fn admits(&self, traits: &Traits) -> bool {
        let is_picked = if traits.is_zone {
            self.wants_zones() && passes(&self.zones, |zone| traits.is_zone(zone))
        } else {
            self.wants_machines()
                && passes(&self.vmids, |vmids| traits.is_in(vmids))
                && passes(&self.tags, |tag| traits.has_tag(tag))
                && passes(&self.pools, |pool| traits.pools.contains(pool))
        };
        is_picked && passes(&self.names, |name| name.is_match(&traits.name))
    }

    /// The object, supposing that it has a wanted tag and, unless its pool is known, lies in a wanted one.
    pub fn at_best(&self, traits: Traits) -> Traits {
        let tags = if traits.vmid.is_some() { self.tags.clone() } else { Vec::new() };
        let pools = if traits.pools.is_empty() { self.pools.clone() } else { traits.pools.clone() };
        Traits { tags, pools, ..traits }
    }

    /// The wishes that none of these objects meets, as they were typed.
    pub fn unmet(&self, admitted: &[Traits]) -> Vec<String> {
        let none = |is_met: &dyn Fn(&Traits) -> bool| !admitted.iter().any(is_met);
        let range = |vmids: &RangeInclusive<u32>| match (vmids.start(), vmids.end()) {
            (first, last) if first == last => format!("--vmid {first}"),
            (first, last) => format!("--vmid {first}-{last}"),
        };
        let zones = self.zones.iter().filter(|zone| none(&|traits| traits.is_zone(zone)));
        let vmids = self.vmids.iter().filter(|vmids| none(&|traits| traits.is_in(vmids)));
        let tags = self.tags.iter().filter(|tag| none(&|traits| traits.has_tag(tag)));
        let pools = self.pools.iter().filter(|pool| none(&|traits| traits.pools.contains(pool)));
        let names = self.names.iter().filter(|name| none(&|traits| name.is_match(&traits.name)));
        (zones.map(|zone| format!("--zone {zone}")))
            .chain(vmids.map(range))
            .chain(tags.map(|tag| format!("--tag {tag}")))
            .chain(pools.map(|pool| format!("--pool {pool}")))
            .chain(names.map(|name| format!("--name {}", name.glob())))
            .collect()
    }
}
