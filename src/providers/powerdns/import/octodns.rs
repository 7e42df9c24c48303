//! Reads a zone as octoDNS's YAML provider keeps it.

use super::super::rdata::RecordType;
use super::file::{Reading, Record, ZoneFile};
use super::octodns_files::{self, Files};
use crate::base::document::{Data, Diagnostic, Entry, Faults, Node, Problem, Scalar};
use crate::base::value::{Domain, Ttl};
use std::path::Path;

/// octoDNS's own.
const DEFAULT_TTL: u32 = 3600;

/// The keys of a value in the order of a zone file. `|` parts a key from its older name.
fn keys(rtype: RecordType) -> &'static [&'static str] {
    use RecordType::*;
    match rtype {
        Mx => &["preference|priority", "exchange|value"],
        Srv => &["priority", "weight", "port", "target"],
        Caa => &["flags", "tag", "value"],
        Ds => &["key_tag", "algorithm", "digest_type", "digest"],
        Sshfp => &["algorithm", "fingerprint_type", "fingerprint"],
        Tlsa => &["certificate_usage", "selector", "matching_type", "certificate_association_data"],
        Naptr => &["order", "preference", "flags", "service", "regexp", "replacement"],
        Uri => &["priority", "weight", "target"],
        Loc => &[
            "lat_degrees",
            "lat_minutes",
            "lat_seconds",
            "lat_direction",
            "long_degrees",
            "long_minutes",
            "long_seconds",
            "long_direction",
            "altitude",
            "size",
            "precision_horz",
            "precision_vert",
        ],
        Https | Svcb => &["svcpriority", "targetname"],
        _ => &[],
    }
}

pub(super) fn one_or_many(node: &Node) -> &[Node] {
    if let Data::List(items) = &node.data { items } else { std::slice::from_ref(node) }
}

fn fault(node: &Node, message: String, hint: &str) -> Diagnostic {
    Diagnostic::error(node.span, Problem::new(message).hint(hint))
}

fn text(node: &Node) -> Result<String, Diagnostic> {
    match &node.data {
        Data::Text(text) => Ok(text.clone()),
        Data::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(fault(node, "this must be a text or a whole number".into(), "if it is a text, put it in quotes")),
    }
}

/// octoDNS passes backslashes on as they are, so the server reads them as escapes.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace("\\\"", "\"").replace('"', "\\\""))
}

fn value(rtype: RecordType, node: &Node, zone: &Domain) -> Result<String, Diagnostic> {
    if rtype.is_text() {
        let text = text(node)?;
        let bare = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(&text);
        let bytes = crate::providers::powerdns::rdata::words(&quoted(&bare.replace("\" \"", "")));
        let Some(text) = bytes.and_then(|words| String::from_utf8(words.concat()).ok()) else {
            return Err(fault(node, "its escapes give no UTF-8 text".into(), "write a backslash as `\\\\`"));
        };
        return rtype.normalise(&text, zone).map_err(|problem| Diagnostic::error(node.span, problem));
    }
    if keys(rtype).is_empty() {
        return text(node);
    }
    let word = |key: &&str| match key.split('|').find_map(|key| node.get(key)) {
        Some(Node { data: Data::Number(number), .. }) if rtype == RecordType::Loc => Ok(number.to_string()),
        Some(part) => {
            text(part).map(|text| if text.is_empty() || text.contains([' ', '"', '\\']) { quoted(&text) } else { text })
        }
        None if (rtype, *key) == (RecordType::Caa, "flags") => Ok("0".to_owned()),
        None => {
            let names: Vec<_> = keys(rtype).iter().filter_map(|key| key.split('|').next()).collect();
            Err(fault(
                node,
                format!("this {rtype} value is not complete"),
                &format!("give it `{}`", names.join("`, `")),
            ))
        }
    };
    let mut words = keys(rtype).iter().map(word).collect::<Result<Vec<_>, _>>()?;
    for Entry { key, node, .. } in node.get("svcparams").map_or(&[][..], Node::entries) {
        let items = one_or_many(node).iter().filter(|item| !matches!(item.data, Data::Null)).map(text);
        let list = items.collect::<Result<Vec<_>, _>>()?.join(",");
        words.push(if list.is_empty() { key.clone() } else { format!("{key}={}", quoted(&list)) });
    }
    Ok(words.join(" "))
}

/// `default_ttl` is `None` if it is not known, which is then listed once.
fn record(
    reading: &mut Reading,
    zone: &Domain,
    name: &str,
    node: &Node,
    default_ttl: &mut Option<Ttl>,
) -> Result<(), Diagnostic> {
    let lacks = |key: &str| {
        fault(
            node,
            format!("this record has no `{key}`"),
            "name a zone's own file, in which each name has a `type` and a `value` or `values`",
        )
    };
    let rtype = text(node.get("type").ok_or_else(|| lacks("type"))?)?.to_ascii_uppercase();
    let label = format!("{}/{rtype}", if name.is_empty() { "@" } else { name });
    if node.find("/octodns/ignored").is_some_and(|flag| matches!(flag.data, Data::Bool(true))) {
        reading.omit(node.span, label, "octoDNS ignores it too");
        return Ok(());
    }
    let known = match RecordType::parse(&rtype) {
        Ok(known) => known,
        Err(_) => {
            reading.omit(node.span, label, &format!("PowerDNS takes no {rtype} records"));
            return Ok(());
        }
    };
    // `lenient` only turns octoDNS's own checks off.
    let of_providers = node.get("octodns").map_or(&[][..], Node::entries).iter();
    let settings = of_providers.filter(|entry| !["lenient", "ignored"].contains(&entry.key.as_str()));
    for Entry { key, node, .. } in
        node.entries().iter().filter(|entry| ["dynamic", "geo"].contains(&entry.key.as_str()))
    {
        reading.omit(node.span, format!("{label} {key}"), "the record is imported with its plain values");
    }
    for Entry { key, node, .. } in settings {
        let inner: Vec<&str> = node.entries().iter().map(|entry| entry.key.as_str()).collect();
        let what = if inner.is_empty() { String::new() } else { format!(" without `{}`,", inner.join("`, `")) };
        reading.omit(
            node.span,
            format!("{label} octodns/{key}"),
            &format!("the record is imported{what} with its plain values"),
        );
    }
    let ttl = match (node.get("ttl"), *default_ttl) {
        (Some(ttl), _) => Ttl::parse(&text(ttl)?).map_err(|problem| Diagnostic::error(ttl.span, problem))?.0,
        (None, Some(ttl)) => ttl.0,
        (None, None) => {
            let reason = format!(
                "no octoDNS configuration was found, so records without a `ttl` get {DEFAULT_TTL}; for another, pass `--default-ttl`"
            );
            reading.omit(node.span, "default_ttl".into(), &reason);
            default_ttl.insert(Ttl(DEFAULT_TTL)).0
        }
    };
    let name = if name.is_empty() { zone.absolute() } else { format!("{name}.{zone}.") };
    for item in one_or_many(node.get("values").or(node.get("value")).ok_or_else(|| lacks("value"))?) {
        match value(known, item, zone) {
            Ok(value) => {
                reading.records.push(Record { span: item.span, name: name.clone(), rtype: rtype.clone(), ttl, value })
            }
            Err(fault) => reading.omit_set(item.span, &name, &rtype, &fault.problem.to_string()),
        }
    }
    Ok(())
}

impl ZoneFile {
    /// `path` is a file, or for a split zone a folder with a file for each name.
    pub fn octodns(path: &Path, zone: Option<&Domain>, default_ttl: Option<Ttl>) -> Result<Self, Faults> {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = file_name.trim_end_matches(".yaml").trim_end_matches(".yml").trim_end_matches('$');
        let by_name = || Domain::parse(stem).ok().filter(|zone| zone.as_str().contains('.'));
        let unnamed =
            || Problem::new(format!("{} is not named after a zone", path.display())).hint("pass `--zone NAME`");
        let zone = zone.cloned().or_else(by_name).ok_or_else(unnamed)?;

        let configured = || octodns_files::configured_ttl(path).map(|ttl| ttl.unwrap_or(Ttl(DEFAULT_TTL)));
        let mut default_ttl = default_ttl.or_else(configured);
        let mut files = Files::default();
        for file in if path.is_dir() { octodns_files::listed(path)? } else { vec![path.to_owned()] } {
            for root in files.read(&file, 0)? {
                let reading = &mut files.reading;
                if !matches!(root.data, Data::Map(_)) {
                    reading.fault(fault(
                        &root,
                        "this is not an octoDNS zone file".into(),
                        "it must map names to records",
                    ));
                }
                for Entry { key, node, .. } in root.entries() {
                    for node in one_or_many(node) {
                        record(reading, &zone, key, node, &mut default_ttl)
                            .unwrap_or_else(|fault| reading.fault(fault));
                    }
                }
            }
        }
        files.reading.finish(zone)
    }
}
