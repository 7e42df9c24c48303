//! The files of an octoDNS zone: what they include, their comments, and the configuration that gives their defaults.

use super::file::Reading;
use crate::base::document::{self, Data, Diagnostic, Node, Problem, Scalar};
use crate::base::value::Ttl;
use regex::Regex;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const MAX_INCLUDES: usize = 1000;
const MAX_DEPTH: usize = 20;
/// The tag becomes a map with this key, so that YAML's own `<<` merges it as octoDNS does.
const INCLUDE: &str = "!include";

/// The YAML files directly in a folder.
pub fn listed(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let listed = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> =
        listed.map_err(|error| Problem::new(format!("cannot list {}: {error}", folder.display())))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    Ok(files)
}

fn decode(bytes: Vec<u8>) -> Result<String, Problem> {
    static TAG: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?m)(^ *(?:- +)*(?:(?:[^\s#'"][^\s]*|'[^'\n]*'|"[^"\n]*"): +)?)!include +(\[[^\]\n]*\]|\S+)"#)
            .expect("a fixed pattern")
    });
    Ok(TAG.replace_all(&document::decode_text(bytes)?, format!("$1{{\"{INCLUDE}\": $2}}")).into_owned())
}

/// Each with the offset of its line.
fn comments(text: &str) -> impl Iterator<Item = (usize, &str)> {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r##"(?m)^(?:(?:'[^'\n]*'|"(?:[^"\\\n]|\\.)*"|[^'"#\n]|[^ \n'"]#)*[ \t])?#+[ \t]*(.*\S)"##)
            .expect("a fixed pattern")
    });
    COMMENT.captures_iter(text).filter_map(|found| Some((found.get(0)?.start(), found.get(1)?.as_str())))
}

#[derive(Default)]
pub struct Files {
    pub reading: Reading,
    includes: usize,
}

impl Files {
    /// A file's documents, with what they include in place.
    pub fn read(&mut self, path: &Path, depth: usize) -> Result<Vec<Node>, Problem> {
        let (text, start) = self.reading.open(path, decode)?;
        self.reading.comments.extend(comments(&text).map(|(offset, text)| (start.at(offset), text.to_owned())));
        let (documents, syntax_error) = document::parse(&text, start);
        let mut roots = Vec::new();
        for mut document in documents {
            for fault in document.diagnostics {
                self.reading.fault(fault);
            }
            self.include(&mut document.root, &path.with_file_name(""), depth);
            roots.push(document.root);
        }
        if let Some(fault) = syntax_error {
            self.reading.fault(fault);
        }
        Ok(roots)
    }

    fn include(&mut self, node: &mut Node, folder: &Path, depth: usize) {
        match &mut node.data {
            Data::List(items) => items.iter_mut().for_each(|item| self.include(item, folder, depth)),
            Data::Map(entries) => entries.iter_mut().for_each(|entry| self.include(&mut entry.node, folder, depth)),
            _ => {}
        }
        let Some(named) = node.get(INCLUDE).cloned() else { return };
        node.take(&[INCLUDE.to_owned()]);
        for name in super::octodns::one_or_many(&named) {
            self.includes += 1;
            let roots = match name.as_str() {
                Some(name) if self.includes <= MAX_INCLUDES && depth < MAX_DEPTH => {
                    self.read(&folder.join(name), depth + 1)
                }
                Some(_) => Err(Problem::new("too many files are included").hint("look for one that includes itself")),
                None => Err(Problem::new("`!include` takes the name of a file")),
            };
            match roots {
                Ok(roots) => roots.into_iter().for_each(|root| merge(node, root)),
                Err(problem) => self.reading.fault(Diagnostic::error(name.span, problem)),
            }
        }
    }
}

fn merge(node: &mut Node, included: Node) {
    match (&mut node.data, included.data) {
        (Data::Map(own), Data::Map(more)) if !own.is_empty() => {
            let lacking: Vec<_> =
                more.into_iter().filter(|entry| own.iter().all(|known| known.key != entry.key)).collect();
            own.extend(lacking);
        }
        (Data::List(own), Data::List(more)) => own.extend(more),
        (_, data) => *node = Node { span: included.span, data },
    }
}

/// The `default_ttl` of the provider whose `directory` holds the zone, from a configuration beside or just above it.
/// The inner `None` is for a provider that sets none.
pub fn configured_ttl(zone: &Path) -> Option<Option<Ttl>> {
    let folder = zone.canonicalize().ok()?.parent()?.to_owned();
    let above = folder.parent().unwrap_or(&folder);
    let places = [folder.clone(), above.to_owned(), above.join("config")];
    places.iter().flat_map(|place| listed(place).unwrap_or_default()).find_map(|file| {
        let text = std::fs::read_to_string(&file).ok().filter(|text| text.contains("YamlProvider"))?;
        let config: serde_yaml::Value = serde_yaml::from_str(&text).ok()?;
        let has_zone = |provider: &&serde_yaml::Value| {
            // octoDNS takes the path from where it is run, which is usually the top of its repository.
            let Some(directory) = provider["directory"].as_str() else { return false };
            file.ancestors().skip(1).take(3).any(|top| top.join(directory).canonicalize().is_ok_and(|it| it == folder))
        };
        let provider = config["providers"].as_mapping()?.values().find(has_zone)?;
        Some(provider["default_ttl"].as_u64().and_then(|seconds| Ttl::parse(&seconds.to_string()).ok()))
    })
}
