//! The key `subnets` of a vnet.

use super::super::super::properties::Properties;
use super::super::super::section::{Call, Declaration, Edit, Form, Key, Row, Stored, Subject};
use crate::base::document::{OneOrMany, Problem, Scalar, checked_text, flow};
use crate::base::value::Ip;
use crate::manifest::Resolver;
use crate::plan::{Obstacle, Value};
use ipnet::IpNet;
use reqwest::Method;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use std::net::IpAddr;

/// In [`Stored::lists`].
pub const LIST: &str = "subnets";

checked_text! {
    DhcpRange, "sdn-dhcp-range", "a range of addresses", "write it as in `192.0.2.100-192.0.2.199`",
    |text| {
        let (first, last) = text.split_once('-')?;
        let (first, last): (IpAddr, IpAddr) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        (first <= last && first.is_ipv4() == last.is_ipv4()).then(|| format!("{first}-{last}"))
    };
}

#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Subnet {
    /// Its gateway. In a `simple` or `evpn` zone each host takes this address.
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway: Option<Ip>,
    /// Have the hosts translate its addresses on the way out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    snat: bool,
    /// What the zone's DHCP server hands out, as in `192.0.2.100-192.0.2.199`.
    #[serde(default, skip_serializing_if = "OneOrMany::is_empty")]
    dhcp_ranges: OneOrMany<DhcpRange>,
    /// The DNS server that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    dhcp_dns_server: Option<Ip>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(extend("x-bare-keys" = true))]
struct ByNetwork(BTreeMap<String, Subnet>);

impl Subnet {
    fn of(row: &Row) -> Self {
        let address = |key: &str| Ip::parse(&row.get(key)?).ok();
        let range = |item: &String| {
            let range = Properties::parse("dhcp-range", item);
            DhcpRange::parse(&format!("{}-{}", range.get("start-address")?, range.get("end-address")?)).ok()
        };
        let mut ranges: Vec<DhcpRange> = row.items("dhcp-range").iter().filter_map(range).collect();
        ranges.sort();
        Self {
            gateway: address("gateway"),
            snat: row.flag("snat"),
            dhcp_ranges: OneOrMany(ranges),
            dhcp_dns_server: address("dhcp-dns-server"),
        }
    }

    /// Adds its settings to an edit, and unsets those that only the stored row has.
    fn write(&self, stored: &Row, edit: &mut Edit) {
        let ranges =
            self.dhcp_ranges.0.iter().map(|range| format!("start-address={}", range.0.replace('-', ",end-address=")));
        let parameters: [(&str, Vec<String>); 4] = [
            ("gateway", self.gateway.iter().map(Ip::to_string).collect()),
            ("snat", Vec::from_iter(self.snat.then(|| "1".to_owned()))),
            ("dhcp-range", ranges.collect()),
            ("dhcp-dns-server", self.dhcp_dns_server.iter().map(Ip::to_string).collect()),
        ];
        for (parameter, values) in parameters {
            if values.is_empty() && stored.get(parameter).is_some() {
                edit.unset(parameter, "");
            }
            values.iter().for_each(|value| edit.set(parameter, value));
        }
    }

    /// The first of its addresses that is not in the network.
    fn address_outside(&self, network: &IpNet) -> Option<IpAddr> {
        let ends = self.dhcp_ranges.0.iter().flat_map(|range| range.0.split('-')).filter_map(|end| end.parse().ok());
        self.gateway.iter().map(|gateway| gateway.0).chain(ends).find(|address| !network.contains(address))
    }
}

fn network_of(text: &str) -> Result<IpNet, Problem> {
    match text.trim().parse::<IpNet>() {
        Ok(network) if network == network.trunc() => Ok(network),
        Ok(network) => Err(Problem::new(format!("`{text}` is an address in a network, not the network"))
            .hint(format!("write `{}`, and any gateway under `gateway`", network.trunc()))),
        Err(_) => Err(Problem::new(format!("`{text}` is not a network")).hint("write it as in `192.0.2.0/24`")),
    }
}

fn rows_by_network(stored: &Stored) -> BTreeMap<String, &Row> {
    let network = |row: &Row| network_of(&row.text("cidr")).map_or(row.text("cidr"), |network| network.to_string());
    stored.list(LIST).iter().map(|row| (network(row), row)).collect()
}

fn stored_subnets(stored: &Stored) -> BTreeMap<String, Subnet> {
    rows_by_network(stored).into_iter().map(|(network, row)| (network, Subnet::of(row))).collect()
}

fn value(subnets: &BTreeMap<String, Subnet>) -> Value {
    Value::set(subnets.iter().map(|(network, subnet)| format!("{}: {}", flow(&json!(network)), flow(&json!(subnet)))))
}

pub struct Subnets;

impl Key for Subnets {
    fn form(&self) -> Form {
        Form::of::<ByNetwork>("subnets", "All its subnets, each under its network, as in `192.0.2.0/24`.")
    }

    fn declare(&self, written: &Json, resolver: &mut Resolver, declaration: &mut Declaration) {
        let Some(ByNetwork(written)) = declaration.parse("subnets", written, resolver) else { return };
        let mut subnets = BTreeMap::new();
        for (text, mut subnet) in written {
            let pointer = declaration.pointer(&format!("subnets/{}", text.replace('/', "~1")));
            let Some(network) = resolver.check(&pointer, network_of(&text)) else { continue };
            if let Some(address) = subnet.address_outside(&network) {
                resolver.error(
                    &pointer,
                    Problem::new(format!("{address} is not in {network}")).hint("correct one of them"),
                );
            }
            subnet.dhcp_ranges.0.sort();
            subnets.insert(network.to_string(), subnet);
        }
        declaration.add("subnets", value(&subnets));
        declaration.declared.extras.put(ByNetwork(subnets));
    }

    fn read(&self, _: &str, subject: &Subject) -> Option<Value> {
        Some(value(&stored_subnets(subject.stored)))
    }

    fn default(&self, _: &str) -> Option<Value> {
        Some(Value::Set(Vec::new()))
    }

    /// Those that go are deleted first, since a new one may overlap them.
    fn write(&self, _: &[&str], subject: &Subject, edit: &mut Edit) -> Result<(), Obstacle> {
        let none = BTreeMap::new();
        let wanted = subject.declared.extras.get::<ByNetwork>().map_or(&none, |wanted| &wanted.0);
        let present = rows_by_network(subject.stored);
        let list = |method: Method| Call::new(method, ["cluster", "sdn", "vnets", subject.id, "subnets"]);
        for (_, row) in present.iter().filter(|(network, _)| !wanted.contains_key(*network)) {
            edit.then(list(Method::DELETE).below(row.text("subnet")));
        }
        for (network, subnet) in wanted {
            let mut own = Edit::default();
            match present.get(network) {
                Some(row) if json!(Subnet::of(row)) == json!(subnet) => {}
                Some(row) => {
                    subnet.write(row, &mut own);
                    edit.after.extend(own.put(list(Method::PUT).below(row.text("subnet")).path, true).map(Into::into));
                }
                None => {
                    subnet.write(&Row::default(), &mut own);
                    edit.then(
                        Call { form: own.set, ..list(Method::POST) }.with("subnet", network).with("type", "subnet"),
                    );
                }
            }
        }
        Ok(())
    }

    fn describe(&self, stored: &Stored) -> Option<Json> {
        let subnets = stored_subnets(stored);
        (!subnets.is_empty()).then(|| json!(subnets))
    }
}
