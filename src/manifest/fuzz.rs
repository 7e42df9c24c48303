//! The loader, on damaged manifests of every kind.

use super::{Loaded, Registry};
use crate::base::document::Faults;
use crate::base::document::Problem;
use crate::base::fuzz;
use crate::cli::registry::BUILTINS;
use crate::manifest::tree::{PROJECT_FILE, Tree};
use crate::plan;

use serde_json::Value;
use std::collections::BTreeMap;

const PROJECT: &str = "{apiVersion: trueup/v1, kind: Project, metadata: {name: lab}, spec: {}}";
const MAIN: &str = "main.yaml";

struct Files<'a> {
    project: &'a [u8],
    main: &'a [u8],
}

impl Tree for Files<'_> {
    fn list(&self, _: &Registry, is_excluded: &dyn Fn(&str) -> bool) -> Result<Vec<String>, Problem> {
        Ok([MAIN, PROJECT_FILE].into_iter().filter(|path| !is_excluded(path)).map(String::from).collect())
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        Ok(match path {
            PROJECT_FILE => self.project.into(),
            MAIN => self.main.into(),
            _ => "some text".into(),
        })
    }

    fn beside(&self, _: &str) -> Result<Box<dyn Tree + '_>, Problem> {
        Err(super::tree::no_such_folder())
    }
}

fn load(files: &Files) -> Result<Loaded, Faults> {
    super::Loader::offline(&BUILTINS.registry).load(files)
}

/// What the planner is given, by resource and key.
fn fields(loaded: &Loaded) -> BTreeMap<(String, &str), &plan::Value> {
    let mut fields = BTreeMap::new();
    for resource in loaded.desired.resources() {
        fields.extend(resource.fields.iter().map(|field| ((resource.id.text(), &*field.key), &field.value)));
    }
    fields
}

/// What is refused gets an error that can be printed. What is accepted renders to a normal form that loads as itself,
/// and that declares the same as the original.
fn check(files: &Files) -> bool {
    let loaded = match load(files) {
        Ok(loaded) => loaded,
        Err(faults) => {
            assert!(faults.errors() > 0 && crate::base::faults::plain(&faults).contains("error"));
            return false;
        }
    };
    let rendered: Vec<Value> = loaded.rendered().collect();
    let text: String = rendered.iter().map(|item| format!("---\n{}", serde_yaml::to_string(item).unwrap())).collect();
    let again = load(&Files { project: files.project, main: text.as_bytes() })
        .unwrap_or_else(|faults| panic!("{text}\n{}", crate::base::faults::plain(&faults)));
    assert_eq!(again.rendered().collect::<Vec<_>>(), rendered);
    assert_eq!(fields(&again), fields(&loaded), "{text}");
    true
}

#[test]
fn manifests() {
    let corpus = [
        include_str!("../../tests/formats/manifests/v1/cluster.yaml"),
        include_str!("../../tests/formats/manifests/v1/dns.yaml"),
        include_str!("../../tests/formats/manifests/v1/libvirt.yaml"),
        include_str!("../../tests/formats/manifests/v1/proxmox.yaml"),
        include_str!("../../tests/formats/manifests/v1-datacenter/datacenter.yaml"),
    ];
    // Templates are rendered by another process of the real program, which a unit test is not.
    let corpus = corpus.map(|text| text.replace("{template: ", "{file: "));
    fuzz::bytes(100, &corpus, |main| check(&Files { project: PROJECT.as_bytes(), main }));
}

#[test]
fn projects() {
    let corpus = [include_str!("../../tests/formats/manifests/v1/trueup.yaml"), PROJECT];
    fuzz::bytes(200, &corpus, |project| check(&Files { project, main: b"" }));
}
