//! How many backups are kept, by a job or on a storage.

use super::super::properties::Properties;
use super::super::section::Parameter;
use crate::base::document::Problem;
use crate::manifest::Resolver;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    /// Keep every backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    all: Option<bool>,
    /// The newest ones.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<u32>,
    /// The newest of each of this many hours.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    hourly: Option<u32>,
    /// The newest of each of this many days.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    daily: Option<u32>,
    /// The newest of each of this many weeks.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    weekly: Option<u32>,
    /// The newest of each of this many months.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    monthly: Option<u32>,
    /// The newest of each of this many years.
    #[schemars(range(min = 1))]
    #[serde(skip_serializing_if = "Option::is_none")]
    yearly: Option<u32>,
}

impl Retention {
    fn counts(&self) -> Vec<String> {
        let Self { last, hourly, daily, weekly, monthly, yearly, .. } = *self;
        let names = ["last", "hourly", "daily", "weekly", "monthly", "yearly"];
        let counts = names.into_iter().zip([last, hourly, daily, weekly, monthly, yearly]);
        counts.filter_map(|(name, count)| Some(format!("keep-{name}={}", count?))).collect()
    }
}

impl Parameter for Retention {
    fn send(&self) -> String {
        match self.all {
            Some(all) => format!("keep-all={}", u8::from(all)),
            None => self.counts().join(","),
        }
    }

    fn receive(stored: &str) -> Option<Self> {
        let properties = Properties::parse("prune-backups", stored);
        let count = |name: &str| properties.get(&format!("keep-{name}"))?.parse().ok().filter(|count| *count > 0);
        let mut retention = Self {
            all: None,
            last: count("last"),
            hourly: count("hourly"),
            daily: count("daily"),
            weekly: count("weekly"),
            monthly: count("monthly"),
            yearly: count("yearly"),
        };
        retention.all = retention.counts().is_empty().then_some(true);
        Some(retention)
    }

    fn check(&self, resolver: &mut Resolver, pointer: &str) {
        if self.all == Some(false) || self.all.is_some() && !self.counts().is_empty() {
            let problem = Problem::new("`all` can only be `true`, and cannot be combined with counts");
            resolver.error(&format!("{pointer}/all"), problem.hint("keep either `all: true` or the counts"));
        }
    }
}
