//! A domain's vCPUs and memory.
//!
//! libvirt has two figures for each: what the guest starts with, and a maximum up to which it can be given more while
//! it runs. A manifest declares the first, and may declare the second. If it does not, the maximum is the same in a
//! domain that trueup made. An adopted domain keeps a higher one, and so does any whose topology or NUMA cells depend
//! on it.

use super::definition::{Definition, Definitions};
use super::spec::DomainSpec;
use crate::base::document::{Problem, Scalar};
use crate::base::value::Size;
use crate::plan::Value;
use crate::providers::libvirt::marks;
use crate::providers::libvirt::names::is_derived;
use crate::providers::libvirt::side_effects::SideEffects;
use crate::providers::libvirt::xml::Element;
use uuid::Uuid;

pub const CORES: &str = "cpu.cores";
pub const MAX_CORES: &str = "cpu.maxCores";
pub const SOCKETS: &str = "cpu.topology.sockets";
pub const SOCKET_CORES: &str = "cpu.topology.cores";
pub const THREADS: &str = "cpu.topology.threads";
pub const TOPOLOGY: [&str; 3] = [SOCKETS, SOCKET_CORES, THREADS];
pub const MEMORY: &str = "memory";
pub const MAX_MEMORY: &str = "maxMemory";
/// In the metadata: a change of memory that was stored while the guest ran. See [`memory_in_force`].
const RESIZED_ENTRY: &str = "resized";

#[derive(Clone, Copy)]
struct Amount {
    current: u64,
    maximum: u64,
    /// Whether the key stands for the maximum too.
    is_tied: bool,
}

impl Amount {
    fn cores(xml: &Element) -> Option<Self> {
        let maximum = xml.text_at("vcpu")?.parse().ok()?;
        let current = number(xml.get("vcpu", "current")).unwrap_or(maximum);
        Some(Self { current, maximum, is_tied: was_made(xml) && !depends_on_maximum(xml) })
    }

    /// In MiB. libvirt writes KiB, and a running guest has whole MiB.
    fn memory(xml: &Element) -> Option<Self> {
        let maximum = mebibytes(xml.find("memory")?)?;
        let current = xml.find("currentMemory").and_then(mebibytes).unwrap_or(maximum);
        Some(Self { current, maximum, is_tied: was_made(xml) })
    }

    fn has_headroom(self) -> bool {
        self.current < self.maximum
    }

    /// Of two tied figures, the one that is not as declared.
    fn read(self, declared: Option<&Value>, show: impl Fn(u64) -> Value) -> Value {
        let current = show(self.current);
        if self.is_tied && declared == Some(&current) { show(self.maximum) } else { current }
    }
}

fn number(text: Option<&str>) -> Option<u64> {
    text?.parse().ok()
}

fn mebibytes(element: &Element) -> Option<u64> {
    let figure = element.text().parse::<u64>().ok()?;
    // libvirt answers in KiB. MiB is what an earlier edit of the same definition has written.
    Some(if element.attribute("unit") == Some("MiB") { figure } else { figure.div_ceil(1024) })
}

fn show_memory(mebibytes: u64) -> Value {
    Value::text(Size::from_mib(mebibytes))
}

fn was_made(xml: &Element) -> bool {
    xml.text_at("uuid").and_then(|text| Uuid::parse_str(&text).ok()).is_some_and(is_derived)
}

/// Whether something in the definition counts or names the vCPUs up to the maximum.
fn depends_on_maximum(xml: &Element) -> bool {
    let topology = xml.find("cpu/topology").map(Topology::of);
    topology.is_some_and(|topology| topology.sockets > 1 || topology.per_core > 1)
        || ["cpu/numa", "vcpus", "cputune"].into_iter().any(|path| xml.find(path).is_some())
}

fn declared_topology(spec: &DomainSpec) -> Option<Topology> {
    let [sockets, cores, threads] = TOPOLOGY.map(|key| number(spec.text(key)));
    Some(Topology { sockets: sockets?, cores: cores?, per_core: threads? })
}

fn declared_max_cores(spec: &DomainSpec) -> Option<u64> {
    number(spec.text(MAX_CORES)).or(declared_topology(spec).map(Topology::total))
}

fn declared_mebibytes(spec: &DomainSpec, key: &str) -> Option<u64> {
    Some(Size::parse(spec.text(key)?).ok()?.mib())
}

pub fn read_cores(definition: &Definition, spec: &DomainSpec) -> Option<Value> {
    let mut amount = Amount::cores(&definition.xml)?;
    amount.is_tied &= declared_max_cores(spec).is_none();
    Some(amount.read(spec.values.get(CORES), Value::text))
}

pub fn read_memory(definition: &Definition, spec: &DomainSpec) -> Option<Value> {
    let mut amount = Amount::memory(&definition.xml)?;
    amount.is_tied &= !spec.values.contains_key(MAX_MEMORY);
    Some(amount.read(spec.values.get(MEMORY), show_memory))
}

/// Unless it is declared, a maximum is there only if nothing else implies it.
pub fn read_maximum(xml: &Element, spec: &DomainSpec, key: &str) -> Option<Value> {
    let is_declared = spec.values.contains_key(key);
    if key == MAX_MEMORY {
        let amount = Amount::memory(xml)?;
        return (is_declared || amount.has_headroom()).then(|| show_memory(amount.maximum));
    }
    let amount = Amount::cores(xml)?;
    (is_declared || amount.has_headroom() && declared_topology(spec).is_none()).then(|| Value::text(amount.maximum))
}

/// Unless it is declared, a topology is there only if it is not the plain one.
pub fn read_topology(xml: &Element, spec: &DomainSpec, key: &str) -> Option<Value> {
    let topology = Topology::of(xml.find("cpu/topology")?);
    let level = match key {
        SOCKETS => topology.sockets,
        SOCKET_CORES => topology.cores,
        _ => topology.per_core,
    };
    (spec.values.contains_key(key) || topology.sockets > 1 || topology.per_core > 1).then(|| Value::text(level))
}

/// What a running guest was started with. Its live XML does not tell: `currentMemory` there follows the guest's
/// balloon driver, and is the maximum if it has none. But its live metadata is as it was at the start, so an entry
/// that only the stored definition has stands for a change that is not in force.
pub fn memory_in_force(definitions: &Definitions, spec: &DomainSpec) -> Option<Value> {
    let stored = &definitions.stored;
    let Some(running) = &definitions.running else { return read_memory(stored, spec) };
    let live = Amount::memory(&running.xml)?;
    let is_same_maximum = live.maximum == Amount::memory(&stored.xml)?.maximum;
    if is_same_maximum && spec.values.get(MEMORY) == Some(&show_memory(live.current)) {
        return Some(show_memory(live.current));
    }
    if let Some(resized) = marks::entries(&stored.xml, RESIZED_ENTRY).next()
        && marks::entries(&running.xml, RESIZED_ENTRY).next() != Some(resized)
    {
        return resized.attribute("from").map(Value::text);
    }
    if is_same_maximum { read_memory(stored, spec) } else { Some(show_memory(live.maximum)) }
}

/// Leaves in an edited definition what [`memory_in_force`] will need.
pub fn note_memory_in_force(edited: &mut Element, before: &Definitions, spec: &DomainSpec) {
    let had_entry = marks::entries(&before.stored.xml, RESIZED_ENTRY).next().is_some();
    let had_headroom = Amount::memory(&before.stored.xml).is_some_and(Amount::has_headroom);
    let mut entry = None;
    if before.running.is_some()
        && (had_entry || had_headroom)
        && let Some(Value::Text(from)) = memory_in_force(before, spec)
    {
        entry = Some(Element::new(RESIZED_ENTRY).with("from", from).with("to", spec.text(MEMORY).unwrap_or_default()));
    }
    marks::set_entries(edited, RESIZED_ENTRY, entry);
}

/// Why a guest that starts with less than the declared amount is not given it unasked: the manifest has its maximum,
/// and whoever made the domain chose the difference.
pub fn declares_maximum(definition: &Definition, spec: &DomainSpec, key: &str) -> Option<Problem> {
    let (amount, show): (Amount, fn(u64) -> Value) = match key {
        CORES => (Amount::cores(&definition.xml)?, Value::text),
        MEMORY => (Amount::memory(&definition.xml)?, show_memory),
        _ => return None,
    };
    let says_both =
        if key == CORES { declared_max_cores(spec).is_some() } else { spec.values.contains_key(MAX_MEMORY) };
    if says_both
        || was_made(&definition.xml)
        || !amount.has_headroom()
        || spec.values.get(key) != Some(&show(amount.maximum))
    {
        return None;
    }
    let problem = Problem::new(format!(
        "the declared `{key}` equals the domain's maximum, but the domain is set to start with less"
    ));
    Some(problem.hint("declare what it starts with, or raise that with `virsh edit`"))
}

#[derive(Clone, Copy)]
struct Topology {
    sockets: u64,
    cores: u64,
    /// The product of the other levels: threads, dies and clusters.
    per_core: u64,
}

impl Topology {
    fn of(element: &Element) -> Self {
        let level = |name| number(element.attribute(name)).unwrap_or(1).max(1);
        let per_core = level("threads").saturating_mul(level("dies")).saturating_mul(level("clusters"));
        Self { sockets: level("sockets"), cores: level("cores"), per_core }
    }

    fn total(self) -> u64 {
        self.sockets.saturating_mul(self.cores).saturating_mul(self.per_core)
    }

    /// Changes one level, to the smallest topology that has room for so many vCPUs.
    fn fitting(self, count: u64) -> Self {
        let by_cores = Self { cores: count.div_ceil(Self { cores: 1, ..self }.total()), ..self };
        let by_sockets = Self { sockets: count.div_ceil(Self { sockets: 1, ..self }.total()), ..self };
        if self.sockets > 1 && by_sockets.total() < by_cores.total() { by_sockets } else { by_cores }
    }
}

/// The domain's only NUMA cell, if it has any. Nothing says how to share a change among several.
fn only_cell<'a>(xml: &'a mut Element, what: &str) -> Result<Option<&'a mut Element>, Problem> {
    let cells = xml.all("cpu/numa/cell").count();
    if cells > 1 {
        let problem = Problem::new(format!("its {cells} NUMA cells each have a fixed share of its {what}"));
        return Err(problem.hint("change the cells with `virsh edit`, to add up to what is declared"));
    }
    Ok(xml.find_mut("cpu/numa/cell"))
}

pub fn write_cores(xml: &mut Element, spec: &DomainSpec, count: u64, effects: &mut SideEffects) -> Result<(), Problem> {
    if let Some(maximum) = declared_max_cores(spec) {
        lay_out(xml, declared_topology(spec), maximum, effects)?;
        set_vcpus(xml, count, maximum, effects);
        return Ok(());
    }
    let old = Amount::cores(xml);
    let is_structured = depends_on_maximum(xml);
    let kept = old.filter(|old| count <= old.maximum && !old.is_tied && (old.has_headroom() || is_structured));
    let mut maximum = kept.map_or(count, |old| old.maximum);
    if kept.is_none() {
        if let Some(element) = xml.find_mut("cpu/topology") {
            let topology = Topology::of(element).fitting(count);
            maximum = topology.total();
            element.set("sockets", topology.sockets).set("cores", topology.cores);
            if element.attribute("threads").is_none() {
                element.set("threads", 1);
            }
            if is_structured {
                effects.add(format!("gives `<topology>` {} sockets of {} cores", topology.sockets, topology.cores));
            }
        }
        if let Some(cell) = only_cell(xml, "vCPUs")? {
            cell.set("cpus", format!("0-{}", maximum.saturating_sub(1)));
            effects.add("puts the new vCPUs into its NUMA `<cell>`");
        }
    }
    if let Some(old) = old.filter(|old| old.maximum != maximum && (old.has_headroom() || count < maximum)) {
        effects.add(format!("changes the maximum from {} to {maximum} vCPUs", old.maximum));
    }
    set_vcpus(xml, count, maximum, effects);
    Ok(())
}

/// Sets `cpu.maxCores` or a level of the topology, or undoes it if it is not declared.
pub fn write_layout(xml: &mut Element, spec: &DomainSpec, key: &str, effects: &mut SideEffects) -> Result<(), Problem> {
    let old = Amount::cores(xml);
    let count = number(spec.text(CORES)).or(old.map(|old| old.current)).unwrap_or(1);
    let kept = old.filter(|_| key != MAX_CORES && !was_made(xml)).map(|old| old.maximum.max(count));
    let maximum = declared_max_cores(spec).or(kept).unwrap_or(count);
    let plain = Topology { sockets: 1, cores: maximum, per_core: 1 };
    lay_out(xml, declared_topology(spec).or((key != MAX_CORES).then_some(plain)), maximum, effects)?;
    set_vcpus(xml, count.min(maximum), maximum, effects);
    Ok(())
}

/// Makes the topology and the NUMA cell hold exactly `maximum` vCPUs.
fn lay_out(
    xml: &mut Element,
    wanted: Option<Topology>,
    maximum: u64,
    effects: &mut SideEffects,
) -> Result<(), Problem> {
    if let Some(topology) = wanted {
        let element = xml.ensure("cpu/topology");
        for level in ["dies", "clusters"] {
            if number(element.attribute(level)).is_some_and(|count| count > 1) {
                effects.add(format!("sets the {level} of `<topology>` to 1"));
                element.set(level, 1);
            }
        }
        element.set("sockets", topology.sockets).set("cores", topology.cores).set("threads", topology.per_core);
    } else if let Some(element) = xml.find_mut("cpu/topology") {
        let topology = Topology::of(element).fitting(maximum);
        if topology.total() != maximum {
            let problem = Problem::new(format!("its `<topology>` cannot be made to hold exactly {maximum} vCPUs"));
            return Err(problem.hint("declare `cpu.topology`"));
        }
        let threads = element.attribute("threads").unwrap_or("1").to_owned();
        element.set("sockets", topology.sockets).set("cores", topology.cores).set("threads", threads);
    }
    if Amount::cores(xml).is_some_and(|old| old.maximum != maximum)
        && let Some(cell) = only_cell(xml, "vCPUs")?
    {
        cell.set("cpus", format!("0-{}", maximum.saturating_sub(1)));
        effects.add("puts the new vCPUs into its NUMA `<cell>`");
    }
    Ok(())
}

fn set_vcpus(xml: &mut Element, count: u64, maximum: u64, effects: &mut SideEffects) {
    let vcpu = xml.ensure("vcpu").set_text(maximum);
    if count < maximum {
        vcpu.set("current", count);
    } else {
        vcpu.unset("current");
    }
    if let Some(list) = xml.find_mut("vcpus") {
        list.remove_where(|vcpu| number(vcpu.attribute("id")).is_some_and(|id| id >= maximum));
        enable_vcpus(list, count, maximum);
        effects.add("changes which of `<vcpus>` are enabled");
    }
}

/// Enables the lowest or disables the highest, until `count` are enabled.
fn enable_vcpus(list: &mut Element, count: u64, maximum: u64) {
    for id in list.elements().count() as u64..maximum {
        list.push(Element::new("vcpu").with("id", id).with("enabled", "no").with("hotpluggable", "yes"));
    }
    // Either every enabled vCPU has an order, or none has.
    let mut last_order = list.elements().filter_map(|vcpu| number(vcpu.attribute("order"))).max();
    let is_enabled = |vcpu: &Element| vcpu.attribute("enabled") == Some("yes");
    let (enabled, disabled): (Vec<_>, Vec<_>) = list.elements_mut().partition(|vcpu| is_enabled(vcpu));
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    for vcpu in disabled.into_iter().take(count.saturating_sub(enabled.len())) {
        vcpu.set("enabled", "yes");
        if let Some(order) = &mut last_order {
            *order = order.saturating_add(1);
            vcpu.set("order", *order);
        }
    }
    for vcpu in enabled.into_iter().skip(count) {
        vcpu.set("enabled", "no").set("hotpluggable", "yes").unset("order");
    }
}

/// Sets `maxMemory`, or takes away the headroom if it is not declared.
pub fn write_memory_limit(xml: &mut Element, spec: &DomainSpec, effects: &mut SideEffects) -> Result<(), Problem> {
    let Some(current) = declared_mebibytes(spec, MEMORY).or(Amount::memory(xml).map(|old| old.current)) else {
        return Ok(());
    };
    let maximum = declared_mebibytes(spec, MAX_MEMORY).unwrap_or(current);
    if Amount::memory(xml).is_none_or(|old| old.maximum != maximum) {
        write_maximum_memory(xml, maximum, effects)?;
    }
    xml.ensure("currentMemory").set("unit", "MiB").set_text(current.min(maximum));
    Ok(())
}

pub fn write_memory(
    xml: &mut Element,
    spec: &DomainSpec,
    text: &str,
    effects: &mut SideEffects,
) -> Result<(), Problem> {
    let size = Size::parse(text)?;
    let mut wanted = size.mib();
    let old = Amount::memory(xml);
    if let Some(maximum) = declared_mebibytes(spec, MAX_MEMORY) {
        wanted = wanted.min(maximum);
        if old.is_none_or(|old| old.maximum != maximum) {
            write_maximum_memory(xml, maximum, effects)?;
        }
    } else if !old.is_some_and(|old| old.has_headroom() && !old.is_tied && wanted <= old.maximum) {
        write_maximum_memory(xml, wanted, effects)?;
        if let Some(old) = old.filter(|old| old.has_headroom() && old.maximum != wanted) {
            effects.add(format!("changes the maximum from {} to {size}", Size::from_mib(old.maximum)));
        }
    }
    xml.ensure("currentMemory").set("unit", "MiB").set_text(wanted);
    Ok(())
}

fn write_maximum_memory(xml: &mut Element, wanted: u64, effects: &mut SideEffects) -> Result<(), Problem> {
    for (path, name) in [("maxMemory", "`<maxMemory>`"), ("memtune/hard_limit", "`<hard_limit>`")] {
        if let Some(limit) = xml.find(path).and_then(mebibytes).filter(|limit| *limit < wanted) {
            let problem = Problem::new(format!("its {name} allows only {}", Size::from_mib(limit)));
            return Err(problem.hint("raise that with `virsh edit`"));
        }
    }
    let modules = xml.all("devices/memory").filter_map(|module| mebibytes(module.find("target/size")?));
    let in_modules = modules.fold(0, u64::saturating_add);
    if wanted <= in_modules {
        let problem = Problem::new(format!("its memory modules alone have {}", Size::from_mib(in_modules)));
        return Err(problem.hint("declare more than that, or detach a module"));
    }
    // libvirt takes the total from the cells.
    if let Some(cell) = only_cell(xml, "memory")? {
        cell.set("memory", wanted - in_modules).set("unit", "MiB");
        effects.add("resizes its NUMA `<cell>`");
    }
    xml.ensure("memory").set("unit", "MiB").set_text(wanted);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topology_keeps_its_threads_and_changes_one_level() {
        for (old, count, new) in [
            ([1, 1, 1], 5, [1, 5, 1]),
            ([1, 2, 2], 6, [1, 3, 2]),
            ([1, 2, 2], 5, [1, 3, 2]),
            ([2, 2, 2], 12, [2, 3, 2]),
            ([4, 1, 1], 5, [5, 1, 1]),
        ] {
            let topology = Topology { sockets: old[0], cores: old[1], per_core: old[2] }.fitting(count);
            assert_eq!([topology.sockets, topology.cores, topology.per_core], new, "{old:?} for {count}");
        }
    }
}
