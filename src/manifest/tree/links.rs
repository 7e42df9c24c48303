//! Symbolic links are never followed. This looks behind one only to tell whether that leaves manifests out.

use crate::base::document::Problem;
use crate::manifest::Registry;
use crate::manifest::recognise::{is_manifest_path, may_hold_manifest};
use std::path::{Path, PathBuf};

/// For all the links of a tree together. A name in a folder counts as one, and so does each KiB that is read.
const MAX_EFFORT: usize = 200_000;

/// A link of such a name stands for one file that is not YAML, or for a build's output, wherever it leads.
const OTHER_EXTENSIONS: [&str; 24] = [
    "cfg", "conf", "crt", "env", "hcl", "img", "ini", "iso", "j2", "json", "key", "lock", "log", "md", "nix", "pem",
    "png", "py", "qcow2", "sh", "tf", "tfvars", "toml", "txt",
];
const OTHER_NAMES: [&str; 7] = ["COPYING", "Dockerfile", "LICENSE", "Makefile", "README", "kubeconfig", "result"];

/// What a path leads to, through any links.
pub enum Target {
    File,
    /// With the names in it.
    Folder(Vec<PathBuf>),
    /// Nothing is there, or it is out of sight.
    Unknown,
}

/// Paths start at the project's root.
pub trait Surroundings {
    fn target(&self, path: &Path) -> Target;
    fn content(&self, path: &Path) -> Option<Vec<u8>>;
}

pub struct LinkCheck<'a> {
    surroundings: &'a dyn Surroundings,
    registry: &'a Registry,
    effort: usize,
}

impl<'a> LinkCheck<'a> {
    pub fn new(surroundings: &'a dyn Surroundings, registry: &'a Registry) -> Self {
        Self { surroundings, registry, effort: 0 }
    }

    /// Fails unless the link can be skipped.
    pub fn check(&mut self, link: &str) -> Result<(), Problem> {
        if !self.may_hide_manifests(Path::new(link)) {
            return Ok(());
        }
        Err(Problem::new(format!("{link} is a symbolic link, which is not followed, and may lead to manifests"))
            .hint("if it leads to none, list it under `exclude` in trueup.yaml; otherwise move them here"))
    }

    fn may_hide_manifests(&mut self, link: &Path) -> bool {
        let mut paths = vec![link.to_owned()];
        while let Some(path) = paths.pop() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_yaml = is_manifest_path(&name);
            if name.starts_with('.') && !is_yaml {
                continue;
            }
            match self.surroundings.target(&path) {
                Target::File if is_yaml => {
                    let Some(bytes) = self.surroundings.content(&path) else { return true };
                    self.effort += bytes.len() >> 10;
                    if may_hold_manifest(self.registry, bytes) {
                        return true;
                    }
                }
                Target::File => {}
                Target::Folder(names) => {
                    self.effort += names.len();
                    paths.extend(names.iter().map(|name| path.join(name)));
                }
                Target::Unknown if is_named_as_other_file(&name) => {}
                Target::Unknown => return true,
            }
            if self.effort > MAX_EFFORT {
                return true;
            }
        }
        false
    }
}

fn is_named_as_other_file(name: &str) -> bool {
    let extension = name.rsplit_once('.').map(|(_, extension)| extension);
    OTHER_NAMES.contains(&name) || extension.is_some_and(|extension| OTHER_EXTENSIONS.contains(&extension))
}
