//! Reads a zone as octoDNS's YAML provider keeps it.

use super::super::rdata::RecordType;
use super::file::{Reading, Record, ZoneFile};
use crate::base::document::{self, Data, Diagnostic, Entry, Faults, Node, Problem, Scalar};
use crate::base::value::{Domain, Ttl};
use std::path::{Path, PathBuf};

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
        Https | Svcb => &["svcpriority", "targetname"],
        _ => &[],
    }
}

fn one_or_many(node: &Node) -> &[Node] {
    if let Data::List(items) = &node.data { items } else { std::slice::from_ref(node) }
}

fn fault(node: &Node, message: String, hint: &str) -> Diagnostic {
    Diagnostic::error(node.span, Problem::new(message).hint(hint))
}

fn text(node: &Node) -> Result<String, Diagnostic> {
    match &node.data {
        Data::Text(text) => Ok(text.clone()),
        Data::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(fault(node, "a text or a whole number must stand here".into(), "if it is a text, put it in quotes")),
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn value(rtype: RecordType, node: &Node) -> Result<String, Diagnostic> {
    if rtype == RecordType::Txt {
        let text = text(node)?.replace("\\;", ";");
        let bare = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(&text);
        return Ok(bare.replace("\" \"", ""));
    }
    if keys(rtype).is_empty() {
        return text(node);
    }
    let word = |key: &&str| match key.split('|').find_map(|key| node.get(key)) {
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

fn record(reading: &mut Reading, zone: &Domain, name: &str, node: &Node) -> Result<(), Diagnostic> {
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
    let Some(known) = RecordType::from_server(&rtype) else {
        reading.omit(node.span, label, &format!("trueup does not manage {rtype} records"));
        return Ok(());
    };
    for key in ["dynamic", "geo", "octodns/included", "octodns/excluded"] {
        if let Some(rules) = node.find(&format!("/{key}")) {
            reading.omit(rules.span, format!("{label} {key}"), "the record is imported with its plain values");
        }
    }
    let ttl = match node.get("ttl") {
        Some(ttl) => Ttl::parse(&text(ttl)?).map_err(|problem| Diagnostic::error(ttl.span, problem))?.0,
        None => DEFAULT_TTL,
    };
    let name = if name.is_empty() { zone.absolute() } else { format!("{name}.{zone}.") };
    for item in one_or_many(node.get("values").or(node.get("value")).ok_or_else(|| lacks("value"))?) {
        let value = value(known, item)?;
        reading.records.push(Record { span: item.span, name: name.clone(), rtype: rtype.clone(), ttl, value });
    }
    Ok(())
}

/// A split zone is a folder with a file for each name.
fn files(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let listed = std::fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listed.map_err(|error| Problem::new(format!("cannot list {}: {error}", path.display())))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    Ok(files)
}

impl ZoneFile {
    pub fn octodns(path: &Path, zone: Option<&Domain>) -> Result<Self, Faults> {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = file_name.trim_end_matches(".yaml").trim_end_matches(".yml").trim_end_matches('$');
        let by_name = || Domain::parse(stem).ok().filter(|zone| zone.as_str().contains('.'));
        let unnamed =
            || Problem::new(format!("{} is not named after a zone", path.display())).hint("pass `--zone NAME`");
        let zone = zone.cloned().or_else(by_name).ok_or_else(unnamed)?;

        let mut reading = Reading::default();
        for file in files(path)? {
            let (text, start) = reading.open(&file)?;
            let (documents, syntax_error) = document::parse(&text, start);
            if let Some(fault) = syntax_error {
                reading.fault(fault);
            }
            for document in documents {
                for fault in document.diagnostics {
                    reading.fault(fault);
                }
                if !matches!(document.root.data, Data::Map(_)) {
                    reading.fault(fault(
                        &document.root,
                        "this is no octoDNS zone".into(),
                        "it must map names to records",
                    ));
                }
                for Entry { key, node, .. } in document.root.entries() {
                    for node in one_or_many(node) {
                        record(&mut reading, &zone, key, node).unwrap_or_else(|fault| reading.fault(fault));
                    }
                }
            }
        }
        reading.finish(zone)
    }
}
