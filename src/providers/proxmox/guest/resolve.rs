//! From the keys that all guests share to their fields, and from the fields to a resource.

use super::super::cluster::await_cluster;
use super::super::datacenter::needs_of_guest;
use super::super::description;
use super::super::file::{Content, FileRef};
use super::super::permission::Permission;
use super::super::section::Declaration;
use super::manifest::{Common, Link};
use super::{GuestKind, GuestSpec, GuestType, Source, Technology, options, replication};
use crate::base::document::{Problem, flag};
use crate::base::value::{Interval, Mac, Name, NicAddress, Size};
use crate::manifest::{Claim, Manifest, Resolver};
use crate::plan::{Address, Field, Fields, HOLD, Hold, Need, Value};
use crate::provider::guest::{Addressing, Power, Traits, first_slot, publish};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Proxmox takes 8192 characters, and the mark needs its share.
const MAX_DESCRIPTION: usize = 4096;
/// For a guest that has none, which has been reported. It lets its other faults be found.
const NO_ID: u32 = 0;

/// A guest while its manifest is being read.
pub struct Draft<'m> {
    common: &'m Common,
    pub provider: Arc<str>,
    pub fields: Fields,
    pub spec: GuestSpec,
    pub needs: Vec<Need>,
    /// Those of the NIC that `dns` names.
    published: &'m [NicAddress],
}

pub fn pointer(field: &str) -> String {
    format!("/{}", field.replace('.', "/"))
}

impl<'m> Draft<'m> {
    pub fn new<T: Technology, M: Manifest>(resolver: &mut Resolver, common: &'m Common) -> Self {
        let provider = resolver.provider::<GuestKind<T>>("/provider", common.provider.as_deref());
        let vmid = common.id::<M>(resolver, resolver.name());
        if vmid != NO_ID {
            resolver.claim("/vmid", Claim::new(&*provider, format!("the vmid {vmid}")), "give each guest its own");
        }
        let (host, hosts) = common.placement(resolver, vmid);
        let spec = GuestSpec {
            guest_type: T::TYPE,
            vmid,
            host,
            hosts,
            source: Source::Nothing,
            values: BTreeMap::new(),
            spellings: BTreeMap::new(),
            password: None,
            macs: BTreeMap::new(),
            files: BTreeMap::new(),
            cloud_init_storage: None,
            seed: None,
            first_boot: Vec::new(),
            hosts_with_ssh: Vec::new(),
            publishes_lease: false,
            firewall: None,
            replication: Vec::new(),
            is_taken_back: false,
            is_placed: false,
            cannot_move: None,
        };
        let needs = await_cluster(resolver, &provider);
        Self { common, provider, fields: Fields::default(), spec, needs, published: &[] }
    }

    pub fn common_fields(&mut self, resolver: &mut Resolver) {
        let (common, hosts) = (self.common, &self.spec.hosts);
        let seconds = |time: Interval| format!("{}s", time.0.as_secs());
        self.fields.text("host", (!hosts.is_empty()).then(|| hosts.join(" or ")));
        self.fields.text("description", common.notes(resolver));
        if common.tags.iter().flatten().any(|tag| Hold::is_in(&tag.to_string())) {
            let problem = Problem::new(format!("`{HOLD}` is for emergencies, and is set by hand on the guest"));
            resolver.error("/tags", problem.hint("remove it; `lifecycle.ignore` leaves keys alone for good"));
        }
        self.fields.add("tags", common.tags.as_ref().map(Value::set));
        for tag in common.tags.iter().flatten() {
            self.spec.spell(tag.to_string(), tag.as_written());
        }
        self.fields.text("pool", common.pool.as_ref());
        self.fields.text("onBoot", common.on_boot);
        self.fields.text("startup.order", common.startup.order);
        self.fields.text("startup.up", common.startup.up.map(seconds));
        self.fields.text("startup.down", common.startup.down.map(seconds));
        self.fields.text("protection", common.protection);
        self.fields.text("ha", common.ha);
        self.fields.text("memory", common.memory);
        if let Some(script) = &common.hook_script {
            Permission::HookScripts.require(resolver, &self.provider, "/hookScript");
            self.file(resolver, "hookScript", script, Content::Snippets);
        }
    }

    /// A field that names a file on a storage.
    pub fn file(&mut self, resolver: &mut Resolver, field: &str, file: &FileRef, content: Content) {
        let Some((id, used)) = file.resolve(resolver, &pointer(field), &self.provider, content) else { return };
        self.fields.text(field, Some(id));
        if let Some(used) = used {
            self.spec.files.insert(field.to_owned(), used);
        }
    }

    pub fn volume(&mut self, field: &str, storage: Option<impl ToString>, size: Option<Size>) {
        self.fields.add(field, Some(Value::Present));
        self.fields.text(format!("{field}.storage"), storage);
        self.fields.text(format!("{field}.size"), size.map(|size| Size::from_mib(size.0.div_ceil(1 << 20))));
    }

    /// `is_new` unless it may come from a template or exist already.
    pub fn nic(&mut self, resolver: &mut Resolver, slot: &str, link: &'m Link, is_new: bool) {
        let key = |setting: &str| format!("nics.{slot}.{setting}");
        let pointer = format!("/nics/{slot}");
        if is_new && link.bridge.is_none() {
            let problem = Problem::new(format!("the new NIC {slot} needs a `bridge`"));
            resolver.missing(&pointer, problem.hint("write it as in `bridge: vmbr0`"));
        }
        let network = link.vlan.map(|vlan| format!("VLAN {vlan}")).unwrap_or_default();
        Addressing {
            addresses: &link.address.0,
            gateways: &link.gateway.0,
            mac: link.mac,
            network,
            bridge: link.bridge.as_ref().map(ToString::to_string),
        }
        .check(resolver, &pointer);
        let mac = link.mac.unwrap_or_else(|| Mac::derived(resolver.project(), resolver.name().as_str(), slot));
        self.spec.macs.insert(slot.to_owned(), mac);
        self.fields.add(format!("nics.{slot}"), Some(Value::Present));
        self.fields.text(key("bridge"), link.bridge.as_ref());
        self.with_default(key("mac"), link.mac, mac);
        self.fields.text(key("vlan"), link.vlan);
        self.fields.text(key("mtu"), link.mtu);
        self.number(key("rate"), link.rate.as_ref());
        self.fields.text(key("firewall"), link.firewall);
        let (mut addresses, mut gateways) = (link.address.0.clone(), link.gateway.0.clone());
        addresses.sort_by_key(|address| !address.is_ipv4());
        gateways.sort();
        self.fields.list(key("address"), &addresses);
        self.fields.list(key("gateway"), &gateways);
        if self.common.dns.as_ref().is_some_and(|dns| dns.nic() == slot) {
            self.published = &link.address.0;
        }
    }

    /// One that may have a fraction. `2` and `2.0` give the same field.
    pub fn number(&mut self, key: impl Into<String>, number: Option<&serde_json::Number>) {
        self.fields.text(key.into(), number.and_then(serde_json::Number::as_f64));
    }

    /// A default is set at creation and left alone afterwards.
    pub fn with_default(&mut self, key: String, declared: Option<impl ToString>, default: impl ToString) {
        self.fields.0.push(match declared {
            Some(value) => Field::new(key, Value::text(value)),
            None => Field::new(key, Value::text(default)).initial(),
        });
    }

    fn options(&mut self, resolver: &mut Resolver, guest_type: GuestType) {
        let declared = self.fields.0.len();
        for (key, value) in &self.common.options {
            let text = match value {
                // The Norwegian keyboard is `no`.
                serde_json::Value::String(text)
                    if key != "keyboard"
                        && text.len() > 1
                        && let Some(flag) = flag(text) =>
                {
                    u8::from(flag).to_string()
                }
                serde_json::Value::String(text) => text.trim().to_owned(),
                serde_json::Value::Bool(flag) => u8::from(*flag).to_string(),
                other => other.to_string(),
            };
            let pointer = format!("/options/{key}");
            let rivals = self.fields.0[..declared].iter().map(|field| &*field.key);
            if resolver.check(&pointer, options::check(guest_type, key, &text, rivals)).is_none() {
                continue;
            }
            if let Some(permission) = Permission::for_key(guest_type, key, &text) {
                permission.require(resolver, &self.provider, &pointer);
            }
            self.fields.text(format!("options.{key}"), Some(text));
        }
    }

    fn outside_settings(&mut self, resolver: &mut Resolver) {
        if let Some(firewall) = &self.common.firewall {
            let Declaration { declared, fields, needs, .. } = firewall.declare(resolver, &self.provider);
            self.spec.firewall = (!fields.is_empty()).then(|| Arc::new(declared));
            self.fields.0.extend(fields);
            self.needs.extend(needs);
        }
        if let Some(jobs) = &self.common.replication {
            self.spec.replication = replication::declare(&jobs.0, resolver, &mut self.fields);
        }
    }

    /// `starts` is false for what cannot run.
    pub fn declare<T: Technology>(mut self, resolver: &mut Resolver, hostname: &Name, starts: bool) {
        self.options(resolver, T::TYPE);
        self.outside_settings(resolver);
        if starts {
            self.with_default("power".into(), self.common.power, Power::Running);
        }
        let Self { common, provider, fields, mut spec, mut needs, published } = self;
        spec.values = fields.0.iter().map(|field| (field.key.to_string(), field.value.clone())).collect();
        needs.extend(needs_of_guest(resolver, &provider, &spec));
        spec.publishes_lease = published.iter().any(|address| address.fixed().is_none());
        let address = Address::of::<GuestKind<T>>(&provider, &spec.vmid.to_string());
        let addresses =
            first_slot(spec.macs.keys()).and_then(|slot| spec.values.get(&format!("nics.{slot}.address"))).cloned();
        let should_run = starts && common.power != Some(Power::Stopped);
        let source = spec.origin();
        let mut resource = resolver.resource::<GuestKind<T>>(address.clone(), spec, fields.0);
        resource.needs = needs;
        let traits = Traits {
            hostname: hostname.to_string(),
            addresses: addresses.as_ref(),
            should_run,
            source,
            rollout: common.rollout.as_ref(),
        };
        common.lifecycle.apply_to(resolver, &mut resource, traits);
        resolver.declare(resource);
        if let Some(dns) = &common.dns {
            publish::<GuestKind<T>>(resolver, dns, &address, &hostname.0, published);
        }
    }
}

impl Common {
    /// Of the guest with this name, which the spec is of.
    pub fn id<M: Manifest>(&self, resolver: &Resolver, name: &Name) -> u32 {
        self.vmid.or_else(|| resolver.automatic_id::<M>(name)).unwrap_or(NO_ID)
    }

    /// Where it is created, and where it may be.
    fn placement(&self, resolver: &mut Resolver, vmid: u32) -> (Option<String>, Vec<String>) {
        if let Some(host) = self.host.as_ref().filter(|host| !self.hosts.is_empty() && !self.hosts.contains(host)) {
            let problem = Problem::new(format!("`{host}` is not among `hosts`"));
            resolver.error("/host", problem.hint("add it there, or remove one of the two keys"));
        }
        let mut hosts: Vec<String> = self.hosts.iter().chain(&self.host).map(ToString::to_string).collect();
        hosts.sort();
        hosts.dedup();
        let spread = || hosts.get((vmid as usize).checked_rem(hosts.len())?).cloned();
        (self.host.as_ref().map(ToString::to_string).or_else(spread), hosts)
    }

    fn notes(&self, resolver: &mut Resolver) -> Option<String> {
        let text = description::tidy(&resolver.plain_text("/description", self.description.as_ref()?)?);
        if description::mark_start(&text).is_some() {
            let problem = Problem::new("the description holds an ownership mark");
            resolver.error("/description", problem.hint("remove it; trueup adds its own"));
        } else if text.chars().count() > MAX_DESCRIPTION {
            let problem = Problem::new("the description is too long");
            resolver.error("/description", problem.hint(format!("keep it to {MAX_DESCRIPTION} characters")));
        }
        Some(text)
    }
}
