//! Every simulated call: its path, declared permission, parameters and handler.

mod access;
mod backups;
mod firewall;
mod ha;
mod jobs;
mod mappings;
mod options;
mod sdn;
mod storages;

use super::api::{
    addresses, destroy, disks, downloads, files, guests, inventory, login, membership, migrate, pools, power, tasks,
};
use super::call::{Call, Reply};
use super::error::Outcome;
use super::properties::Properties;
use super::schema::{
    self, Rule, Table, boolean, choice, format, integer, number, pattern, properties, slot_names, table, text, vmid,
};
use super::site::Site;
use super::{container, network, vm};

const VM: &str = "/nodes/{node}/qemu/{vmid}";
const CONTAINER: &str = "/nodes/{node}/lxc/{vmid}";
const STORAGE: &str = "/nodes/{node}/storage/{storage}";
const ACCOUNT: &str = r"[^\s:/]+@[A-Za-z][A-Za-z0-9.\-_]+(![A-Za-z][A-Za-z0-9.\-_]+)?";
const NEW_SIZE: &str = r"\+?[0-9]+(\.[0-9]+)?[KMGT]?";

type Handler = fn(&mut Site, &Call) -> Outcome<Reply>;

#[derive(Clone, Copy)]
pub enum Permission {
    Anyone,
    /// The handler does its own checks.
    User,
    Root,
    /// A path, which may end in a `{parameter}`, and privileges of which one is enough.
    On(&'static str, &'static str),
}
use Permission::{Anyone, On, Root, User};

pub struct Route {
    pub method: String,
    pub path: String,
    segments: Vec<String>,
    pub permission: Permission,
    pub parameters: Table,
    pub handler: Handler,
    /// Whether the handler itself, and not a task, needs the guest's file lock.
    pub takes_guest_lock: bool,
}

impl Route {
    /// The path parameters, if this is the route of the request.
    pub fn capture(&self, method: &str, segments: &[&str]) -> Option<Properties> {
        // A volume id and a network may hold slashes.
        let last = self.segments.last().and_then(|segment| placeholder(segment)).unwrap_or_default();
        let open_ended = segments.len() > self.segments.len() && matches!(last, "volume" | "cidr");
        if method != self.method || (segments.len() != self.segments.len() && !open_ended) {
            return None;
        }
        let pairs = || self.segments.iter().zip(segments);
        if !pairs().all(|(expected, actual)| expected == actual || expected.starts_with('{')) {
            return None;
        }
        let mut captured: Properties = pairs().filter_map(|(name, value)| Some((placeholder(name)?, *value))).collect();
        if open_ended {
            captured.set(last, segments[self.segments.len() - 1..].join("/"));
        }
        Some(captured)
    }

    fn locking(self) -> Self {
        Self { takes_guest_lock: true, ..self }
    }
}

fn placeholder(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn route(call: &str, permission: Permission, handler: Handler, mut parameters: Table) -> Route {
    let (method, path) = call.split_once(' ').unwrap_or_default();
    let segments: Vec<_> = path.split('/').skip(1).map(String::from).collect();
    for name in segments.iter().filter_map(|segment| placeholder(segment)) {
        parameters = match name {
            _ if parameters.rule(name, schema::NEWEST).is_some() => parameters,
            "node" => parameters.with("node", format("pve-node").required()),
            "vmid" => parameters.with("vmid", vmid().required()),
            "storage" if path.ends_with("{volume}") => parameters.with("storage", format("pve-storage-id")),
            "storage" => parameters.with("storage", format("pve-storage-id").required()),
            "poolid" => parameters.with("poolid", format("pve-poolid").required()),
            "sid" => parameters.with("sid", format("pve-ha-resource-or-vm-id").required()),
            "id" => parameters.with("id", format("pve-configid").required()),
            "upid" => parameters.with("upid", text().required()),
            _ => parameters.with("volume", text().required()),
        };
    }
    Route {
        method: method.into(),
        path: path.into(),
        segments,
        permission,
        parameters,
        handler,
        takes_guest_lock: false,
    }
}

fn on_guest(privileges: &'static str) -> Permission {
    On("/vms/{vmid}", privileges)
}

fn editing_section() -> Table {
    table! { "delete" => format("pve-configid-list").max_length(4096), "digest" => text().max_length(64) }
}

fn bandwidth_limits() -> Rule {
    properties(table! { "clone default migration move restore" => number().min(0) })
}

pub fn all(version: u8) -> Vec<Route> {
    let groups = [
        general(version),
        task_routes(),
        any_guest(VM),
        vm_configuration(),
        vm_operations(version),
        any_guest(CONTAINER),
        containers(),
        storage_contents(),
        storages::all(version),
        pool_routes(),
        ha::all(version),
        cluster_forming(),
        access::all(),
        backups::of_snapshots(VM),
        backups::of_snapshots(CONTAINER),
        backups::of_archives(),
        jobs::of_backups(),
        jobs::of_replication(),
        firewall::of_cluster(),
        firewall::of_guest(VM),
        firewall::of_guest(CONTAINER),
        mappings::pci(),
        mappings::usb(),
        mappings::directories(),
        sdn::all(version),
        options::all(),
    ];
    groups.into_iter().flatten().collect()
}

fn general(version: u8) -> Vec<Route> {
    let ticket = table! {
        "username" => text().max_length(64).required(),
        "password" => text().required(),
        "realm" => format("pve-realm").max_length(32),
        "new-format" => boolean(),
        "otp tfa-challenge" => text(),
    };
    let interfaces = "bridge bond eth alias vlan OVSBridge OVSBond OVSPort OVSIntPort vnet any_bridge any_local_bridge";
    let interfaces = format!("{interfaces} {}", if version == 8 { "" } else { "fabric include_sdn" });
    let on_node = || On("/nodes/{node}", "Sys.Audit");
    vec![
        route("POST /access/ticket", Anyone, login::ticket, ticket),
        route(
            "GET /access/permissions",
            User,
            login::permissions,
            table! { "path" => text(), "userid" => pattern(ACCOUNT) },
        ),
        route("GET /version", User, inventory::version, table! {}),
        route("GET /nodes", User, inventory::nodes, table! {}),
        route("GET /nodes/{node}/version", User, inventory::version, table! {}),
        route("GET /nodes/{node}/status", on_node(), inventory::node_status, table! {}),
        route("GET /nodes/{node}/network", User, network::interfaces, table! { "type" => choice(&interfaces) }),
        route("GET /nodes/{node}/dns", on_node(), network::resolver, table! {}),
        route("GET /nodes/{node}/certificates/info", User, inventory::certificates, table! {}),
        route("GET /nodes/{node}/qemu", User, guests::list, table! { "full" => boolean() }),
        route("GET /nodes/{node}/lxc", User, guests::list, table! {}),
        route("GET /cluster/status", On("/", "Sys.Audit"), membership::status, table! {}),
        route("GET /cluster/resources", User, inventory::resources, table! { "type" => choice("vm storage node sdn") }),
        route("GET /cluster/nextid", User, inventory::next_id, table! { "vmid" => vmid() }),
    ]
}

fn task_routes() -> Vec<Route> {
    let page = table! { "start limit" => integer().min(0) };
    let filters = table! {
        "errors" => boolean(),
        "since until" => integer(),
        "source" => choice("archive active all"),
        "typefilter userfilter" => text(),
        "vmid" => vmid(),
    };
    vec![
        route("GET /nodes/{node}/tasks/{upid}/status", User, tasks::status, table! {}),
        route("GET /nodes/{node}/tasks", User, tasks::list, filters.and(&page)),
        route("GET /nodes/{node}/tasks/{upid}/log", User, tasks::log, page),
        route("DELETE /nodes/{node}/tasks/{upid}", User, tasks::stop, table! {}),
        route("GET /cluster/log", User, super::cluster_log::list, table! { "max" => integer().min(1) }),
        route("GET /cluster/tasks", User, tasks::cluster_list, table! {}),
    ]
}

fn any_guest(guest: &str) -> Vec<Route> {
    let is_vm = guest == VM;
    let audit = || on_guest("VM.Audit");
    let power = |verb: &str, handler, table| {
        route(&format!("POST {guest}/status/{verb}"), on_guest("VM.PowerMgmt"), handler, table)
    };
    let timeout = table! { "timeout" => integer().min(0) };
    let vm_halt = if is_vm {
        timeout.clone().with("keepActive skiplock", boolean())
    } else {
        table! {}
    };
    let start = if is_vm {
        timeout.clone()
    } else {
        table! { "debug" => boolean() }
    };
    let view = table! { "current" => boolean(), "snapshot" => format("pve-configid").max_length(40) };
    let removal = table! { "purge destroy-unreferenced-disks" => boolean(), if is_vm { "skiplock" } else { "force" } => boolean() };
    vec![
        route(&format!("GET {guest}/config"), audit(), guests::config, view),
        route(&format!("GET {guest}/pending"), audit(), guests::pending, table! {}),
        route(&format!("GET {guest}/status/current"), audit(), guests::status, table! {}),
        route(&format!("DELETE {guest}"), on_guest("VM.Allocate"), destroy::destroy, removal),
        power("start", power::start, start.with("skiplock", boolean())),
        power("stop", power::stop, vm_halt.clone().with("skiplock overrule-shutdown", boolean())),
        power("shutdown", power::shutdown, vm_halt.and(&timeout).with("forceStop", boolean())),
        power("reboot", power::reboot, timeout),
    ]
}

fn editing() -> Table {
    table! { "delete revert" => format("pve-configid-list"), "digest" => text().max_length(40) }
}

fn creating() -> Table {
    table! {
        "vmid" => vmid().required(),
        "pool" => format("pve-poolid"),
        "storage" => format("pve-storage-id"),
        "start" => boolean(),
        "ha-managed" => boolean().only_in(9),
    }
}

fn vm_configuration() -> Vec<Route> {
    let options = &schema::vm::OPTIONS;
    let importing = table! { "import-working-storage" => format("pve-storage-id") };
    let create = creating().and(options).and(&importing).and(&table! {
        "bwlimit" => integer().min(0),
        "archive" => text().max_length(255),
        "force unique" => boolean().requires("archive"),
    });
    let put = editing().and(options).with("force", boolean().requires("delete")).with("skiplock", boolean());
    let post = put.clone().and(&importing).with("background_delay", integer().range(1, 30));
    let configure = || {
        on_guest(
            "VM.Config.Disk|VM.Config.CDROM|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|VM.Config.HWType|\
             VM.Config.Options|VM.Config.Cloudinit",
        )
    };
    vec![
        route("POST /nodes/{node}/qemu", User, vm::create::create, create),
        route(&format!("PUT {VM}/config"), configure(), vm::update::now, put).locking(),
        route(&format!("POST {VM}/config"), configure(), vm::update::in_task, post),
        route(&format!("GET {VM}/cloudinit"), on_guest("VM.Audit"), vm::cloud_init::outstanding, table! {}),
        route(&format!("PUT {VM}/cloudinit"), on_guest("VM.Config.Cloudinit"), vm::cloud_init::rebuild, table! {})
            .locking(),
    ]
}

fn vm_operations(version: u8) -> Vec<Route> {
    let drives = schema::vm::drive_names();
    let movable = choice(&(slot_names("unused", 256) + &drives));
    let copying = table! {
        "bwlimit" => integer().min(0),
        "format" => choice("raw qcow2 vmdk"),
        "storage" => format("pve-storage-id"),
    };
    let clone = copying.clone().and(&table! {
        "newid" => vmid().required(),
        "name" => format("dns-name"),
        "description" => text(),
        "pool" => format("pve-poolid"),
        "full" => boolean(),
        "snapname" => format("pve-configid").max_length(40),
        "target" => format("pve-node"),
    });
    let resize = table! {
        "disk" => choice(&drives).required(),
        "size" => pattern(NEW_SIZE).required(),
        "digest" => text().max_length(40),
        "skiplock" => boolean(),
    };
    let move_disk = copying.and(&table! {
        "disk" => movable.clone().required(),
        "delete" => boolean(),
        "digest target-digest" => text().max_length(40),
        "target-disk" => movable,
        "target-vmid" => vmid(),
    });
    let migration = table! {
        "target" => format("pve-node").required(),
        "targetstorage" => format("storage-pair-list"),
        "online force with-local-disks" => boolean(),
        "with-conntrack-state" => boolean().only_in(9),
        "bwlimit" => integer().min(0),
        "migration_network" => format("CIDR"),
        "migration_type" => choice("secure insecure"),
    };
    let agent = || on_guest(if version == 8 { "VM.Monitor" } else { "VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted" });
    vec![
        route(&format!("POST {VM}/clone"), on_guest("VM.Clone"), vm::clone::clone, clone),
        route(&format!("PUT {VM}/resize"), on_guest("VM.Config.Disk"), disks::resize, resize),
        route(&format!("POST {VM}/move_disk"), on_guest("VM.Config.Disk"), disks::move_disk, move_disk),
        route(&format!("POST {VM}/migrate"), on_guest("VM.Migrate"), migrate::migrate, migration),
        route(&format!("POST {VM}/template"), on_guest("VM.Allocate"), vm::template::template, table! {}),
        route(
            &format!("POST {VM}/status/reset"),
            on_guest("VM.PowerMgmt"),
            power::reset,
            table! { "skiplock" => boolean() },
        ),
        route(&format!("GET {VM}/agent/network-get-interfaces"), agent(), addresses::from_agent, table! {}),
        route(&format!("POST {VM}/agent/ping"), agent(), addresses::ping, table! {}),
    ]
}

fn containers() -> Vec<Route> {
    let options = &schema::container::OPTIONS;
    let create = creating().and(options).and(&table! {
        "ostemplate" => text().max_length(255).required(),
        "password" => text().min_length(5),
        "ssh-public-keys" => text(),
        "force ignore-unpack-errors restore" => boolean(),
        "unique" => boolean().requires("restore"),
        "bwlimit" => number().min(0),
    });
    let volumes = schema::container::volume_names();
    let resize = table! {
        "disk" => choice(&volumes).required(),
        "size" => pattern(NEW_SIZE).required(),
        "digest" => text().max_length(40),
    };
    let movable = choice(&(slot_names("unused", 256) + &volumes));
    let move_volume = table! {
        "volume" => movable.clone().required(),
        "storage" => format("pve-storage-id"),
        "delete" => boolean(),
        "digest target-digest" => text().max_length(40),
        "target-volume" => movable,
        "target-vmid" => vmid(),
        "bwlimit" => number().min(0),
    };
    let migration = table! {
        "target" => format("pve-node").required(),
        "target-storage" => format("storage-pair-list"),
        "online restart" => boolean(),
        "timeout" => integer(),
        "bwlimit" => number().min(0),
    };
    let configure = on_guest("VM.Config.Disk|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|VM.Config.Options");
    vec![
        route("POST /nodes/{node}/lxc", User, container::create::create, create),
        route(&format!("PUT {CONTAINER}/config"), configure, container::update::update, editing().and(options))
            .locking(),
        route(&format!("PUT {CONTAINER}/resize"), on_guest("VM.Config.Disk"), container::volumes::resize, resize),
        route(&format!("POST {CONTAINER}/move_volume"), on_guest("VM.Config.Disk"), disks::move_disk, move_volume),
        route(&format!("POST {CONTAINER}/migrate"), on_guest("VM.Migrate"), migrate::migrate, migration),
        route(&format!("GET {CONTAINER}/interfaces"), on_guest("VM.Audit"), addresses::of_container, table! {}),
    ]
}

fn storage_contents() -> Vec<Route> {
    let on_storage = |privileges| On("/storage/{storage}", privileges);
    let audit = || on_storage("Datastore.Audit|Datastore.AllocateSpace");
    let filters = table! {
        "content" => format("pve-storage-content-list"),
        "enabled format" => boolean(),
        "storage" => format("pve-storage-id"),
        "target" => format("pve-node"),
    };
    let file = table! {
        "content" => choice("iso vztmpl import").format("pve-storage-content").required(),
        "filename" => text().max_length(255).required(),
        "checksum" => text().requires("checksum-algorithm"),
        "checksum-algorithm" => choice("md5 sha1 sha224 sha256 sha384 sha512").requires("checksum"),
    };
    let download = file.clone().and(&table! {
        "url" => pattern("https?://.*").required(),
        "compression" => text(),
        "verify-certificates" => boolean(),
    });
    let allocate = table! {
        "filename" => text().required(),
        "format" => choice("raw qcow2 subvol vmdk").requires("size"),
        "size" => pattern("[0-9]+[MG]?").required(),
        "vmid" => vmid().required(),
    };
    let content = table! { "content" => format("pve-storage-content"), "vmid" => vmid() };
    let add_file = || on_storage("Datastore.AllocateTemplate");
    vec![
        route("GET /nodes/{node}/storage", User, files::storages, filters),
        route(&format!("GET {STORAGE}/status"), audit(), files::storage_status, table! {}),
        route(&format!("GET {STORAGE}/content"), audit(), files::content, content),
        route(&format!("POST {STORAGE}/content"), on_storage("Datastore.AllocateSpace"), files::allocate, allocate),
        route(&format!("GET {STORAGE}/content/{{volume}}"), User, files::attributes, table! {}),
        route(
            &format!("DELETE {STORAGE}/content/{{volume}}"),
            User,
            files::delete,
            table! { "delay" => integer().range(1, 30) },
        ),
        route(&format!("POST {STORAGE}/download-url"), add_file(), downloads::download, download),
        route(&format!("POST {STORAGE}/upload"), add_file(), files::upload, file),
    ]
}

fn pool_routes() -> Vec<Route> {
    let manage = || On("/pool/{poolid}", "Pool.Allocate");
    let named = table! { "poolid" => format("pve-poolid").required() };
    let update = table! { "comment" => text(), "vms" => format("pve-vmid-list"), "storage" => format("pve-storage-id-list"), "delete allow-move" => boolean() };
    let member_type = || choice("qemu lxc storage");
    let filters = table! { "poolid" => format("pve-poolid"), "type" => member_type().requires("poolid") };
    vec![
        route("GET /pools", User, pools::list, filters),
        route("POST /pools", manage(), pools::create, named.clone().with("comment", text())),
        route("PUT /pools", manage(), pools::update, named.clone().and(&update)),
        route("DELETE /pools", manage(), pools::delete, named),
        route(
            "GET /pools/{poolid}",
            On("/pool/{poolid}", "Pool.Audit"),
            pools::read,
            table! { "type" => member_type() },
        ),
        route("PUT /pools/{poolid}", manage(), pools::update, update),
        route("DELETE /pools/{poolid}", manage(), pools::delete, table! {}),
    ]
}

fn cluster_forming() -> Vec<Route> {
    let link =
        table! { "address" => format("address").required().default_key(), "priority" => integer().range(0, 255) };
    let member =
        table! { "link[n]" => properties(link).slots(8), "nodeid" => integer().min(1), "votes" => integer().min(0) };
    let create = member.clone().and(&table! {
        "clustername" => format("pve-node").max_length(15).required(),
        "votes" => integer().min(1),
        "token-coefficient" => integer().min(0).only_in(9),
    });
    let join = member.clone().and(&table! {
        "hostname" => text().required(),
        "password" => text().max_length(128).required(),
        "fingerprint" => pattern("[[:xdigit:]]{2}(:[[:xdigit:]]{2}){31}").required(),
        "force" => boolean(),
    });
    let add = member.and(&table! { "apiversion" => integer(), "force" => boolean(), "new_node_ip" => format("ip") });
    let audit = || On("/", "Sys.Audit");
    vec![
        route("POST /cluster/config", Root, membership::create, create),
        route(
            "GET /cluster/config/join",
            audit(),
            membership::join_information,
            table! { "node" => format("pve-node") },
        ),
        route("POST /cluster/config/join", Root, membership::join, join),
        route("GET /cluster/config/nodes", audit(), membership::members, table! {}),
        route("POST /cluster/config/nodes/{node}", Root, membership::add_member, add),
    ]
}
