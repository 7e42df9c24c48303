//! From a VM's `cloudInit` to its fields: Proxmox's own drive, or a seed of custom files.

use super::super::guest::CLOUD_INIT_DRIVE;
use super::super::guest::resolve::{Draft, pointer};
use super::manifest::{CloudInit, VmManifest};
use super::seed::{FILES, Instance, Seed};
use crate::base::document::Problem;
use crate::base::value::Name;
use crate::manifest::{Content, Resolver, Text};
use crate::plan::Value;
use crate::provider::cloud_init::{Link, Network};

/// The keys that go into a network configuration which is made from the NICs.
const OF_NETWORK: [&str; 2] = ["cloudInit.nameservers", "cloudInit.searchDomains"];

impl VmManifest {
    pub(super) fn cloud_init_fields(&self, resolver: &mut Resolver, hostname: &Name, draft: &mut Draft) {
        let CloudInit { shorthand, storage, .. } = &self.cloud_init;
        let before = draft.fields.0.len();
        let (password, keys) = shorthand.add_fields(resolver, &mut draft.fields);
        draft.spec.password = password;
        draft.spec.spell_keys(&keys);
        draft.spec.cloud_init_storage = storage.as_ref().map(ToString::to_string);
        // A guest without cloud-init gets its address from DHCP anyway, and says so only for the sake of DNS.
        let has_static_address =
            self.nics.values().flat_map(|nic| &nic.link.address.0).any(|address| address.fixed().is_some());
        if self.cloud_init.files().iter().all(Option::is_none) {
            if draft.fields.0.len() > before || has_static_address {
                draft.fields.add(CLOUD_INIT_DRIVE, Some(Value::Present));
            }
            return;
        }
        let makes_network = has_static_address && self.cloud_init.network_config.is_none();
        for field in draft.fields.0.drain(before..) {
            if !(makes_network && OF_NETWORK.contains(&&*field.key)) {
                let problem = Problem::new(format!(
                    "`{}` has no effect, since custom cloud-init data replaces all that Proxmox would generate",
                    field.key
                ));
                resolver.error(
                    &pointer(&field.key),
                    problem.hint("put the setting into `userData` or `networkConfig` instead"),
                );
            }
        }
        self.seed_fields(resolver, hostname, makes_network.then(|| self.network()), draft);
    }

    /// As with Proxmox's own data, a NIC that has no `address` is left as it is.
    fn network(&self) -> Network {
        let addressed = self.nics.iter().filter(|(_, nic)| !nic.link.address.is_empty());
        let link = |(slot, nic): (&String, &super::manifest::Nic)| {
            let mut link = Link { addresses: nic.link.address.0.clone(), gateways: nic.link.gateway.0.clone() };
            link.addresses.sort_by_key(|address| !address.is_ipv4());
            link.gateways.sort();
            (slot.clone(), link)
        };
        let shorthand = &self.cloud_init.shorthand;
        Network {
            links: addressed.map(link).collect(),
            nameservers: shorthand.nameservers.clone(),
            search_domains: shorthand.search_domains.clone(),
        }
    }

    fn seed_fields(&self, resolver: &mut Resolver, hostname: &Name, network: Option<Network>, draft: &mut Draft) {
        let vmid = draft.spec.vmid;
        let instance = Instance { id: format!("trueup-{vmid}"), hostname: hostname.to_string() };
        let made =
            network.as_ref().map(|network| Text::Literal(network.config(&|slot| draft.spec.macs.get(slot).copied())));
        let mut files = Vec::new();
        for ((key, file), text) in FILES.into_iter().zip(self.cloud_init.files()) {
            let text = if key == "networkConfig" { text.or(made.as_ref()) } else { text };
            // cloud-init ignores a seed that lacks either of these.
            let content = match (text, key) {
                (Some(text), _) => resolver.content(&format!("/cloudInit/{key}"), text),
                (None, "metaData") => Some(Content::public(instance.meta_data())),
                (None, "userData") => Some(Content::public("#cloud-config\n{}\n".to_owned())),
                (None, _) => None,
            };
            let Some(content) = content else { continue };
            let field = format!("cloudInit.{key}");
            draft.fields.add(&field, Some(resolver.write_only(&field, &content)));
            files.push((file, content.text));
        }
        let storage = draft.spec.cloud_init_storage.as_deref().unwrap_or("local");
        let instance = self.cloud_init.meta_data.is_none().then_some(instance);
        draft.spec.seed = Some(Seed::new(storage, resolver.project(), vmid, files, instance, network));
    }
}
