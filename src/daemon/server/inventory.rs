//! `/api/v1/inventory`: what `trueup inventory` prints, from the daemon's last pass.

use crate::daemon::shared_status::Posted;
use crate::report::inventory::{Inventory, InventoryFormat, USUAL_PORT};
use clap::ValueEnum;

pub struct Query {
    format: InventoryFormat,
    port: u16,
}

impl Query {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let mut query = Self { format: InventoryFormat::default(), port: USUAL_PORT };
        for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
            match &*name {
                "format" => {
                    let format = InventoryFormat::from_str(&value, true);
                    query.format = format.map_err(|_| "`format` takes `ansible`, `ssh` or `prometheus`")?;
                }
                "port" => query.port = value.parse().map_err(|_| "`port` takes a number up to 65535")?,
                _ => return Err("this path takes only `format` and `port`"),
            }
        }
        Ok(query)
    }

    pub fn is_json(&self) -> bool {
        !matches!(self.format, InventoryFormat::Ssh)
    }
}

/// Half an inventory is an error. Prometheus then keeps its targets, and does not take them for gone.
pub fn answer(posted: &Posted, query: &Query) -> Result<String, String> {
    let found = posted.found().filter(|status| status.revision.is_some());
    let report = &found.ok_or("this daemon has not observed the guests; ask the leader, or try again")?.report;
    if let Some(outage) = report.outages.iter().find(|outage| posted.guest_providers.contains(&outage.provider)) {
        return Err(format!("the guests on provider `{}` cannot be listed: {}", outage.provider, outage.message));
    }
    Ok(Inventory::of(report).text(query.format, query.port))
}
