//! Reads the documents of a project, and the profiles in the folders that it includes.

use super::budget::Budget;
use super::envelope::Envelope;
use super::profiles::{self, Profiles};
use super::project::{self, Pattern, Reach};
use super::recognise::is_manifest_path;
use super::{Registry, braces, read};
use crate::base::document::{Checker, Diagnostic, Faults, Node, Problem, Sources};
use crate::manifest::tree::{PROJECT_FILE, Tree};
use globset::GlobSet;
use std::collections::BTreeMap;

/// Each with its kind.
pub type Documents = Vec<(&'static str, Node)>;

/// What `trueup.yaml` holds.
pub struct Root {
    pub name: String,
    pub reach: Reach,
    /// The `Project`, of which only [`Self::reach`] has been checked.
    pub node: Node,
    others: Documents,
}

pub struct Gathered<'t> {
    pub root: Root,
    /// Without the project and the profiles.
    pub documents: Documents,
    pub profiles: Profiles,
    /// By their path from the project's folder.
    pub included: BTreeMap<String, Box<dyn Tree + 't>>,
}

pub struct Reader<'a> {
    pub registry: &'a Registry,
    pub budget: &'a Budget,
    pub sources: &'a mut Sources,
    pub faults: &'a mut Vec<Diagnostic>,
}

impl Reader<'_> {
    pub fn root(&mut self, tree: &dyn Tree) -> Result<Root, Faults> {
        let mut others = self.file(tree, "", PROJECT_FILE)?;
        let Some(position) = others.iter().position(|(kind, _)| *kind == project::KIND) else {
            if self.faults.is_empty() {
                let problem = Problem::new(format!("{PROJECT_FILE} holds no Project"))
                    .hint("it needs `apiVersion: trueup/v1`, `kind: Project` and `metadata: {name: ...}`");
                self.faults.push(Diagnostic::error(None, problem));
            }
            return Err(Faults::collect(std::mem::take(self.faults), self.sources));
        };
        let (_, node) = others.remove(position);
        let mut head = project::with_only_reach(&node);
        let checked = Checker::<Envelope<Reach>>::new().check(&mut head, self.sources, self.faults);
        let (name, reach) =
            checked.map(|checked| (checked.value.metadata.name.to_string(), checked.value.spec)).unwrap_or_default();
        Ok(Root { name, reach, node, others })
    }

    pub fn project<'t>(&mut self, tree: &'t dyn Tree) -> Result<Gathered<'t>, Faults> {
        let mut root = self.root(tree)?;
        let excluded = exclusions(&root.reach.exclude)?;
        let mut documents = std::mem::take(&mut root.others);
        for path in self.manifest_paths(tree, &excluded)?.iter().filter(|path| *path != PROJECT_FILE) {
            documents.extend(self.file(tree, "", path)?);
        }
        for (_, second) in documents.extract_if(.., |(kind, _)| *kind == project::KIND) {
            let problem = Problem::new("a project cannot hold another Project")
                .hint("list that project's folder under `exclude`, or remove this");
            self.faults.push(Diagnostic::error(second.locate("/kind"), problem).first_at(root.node.locate("/kind")));
        }
        for node in documents.iter().map(|(_, node)| node).chain([&root.node]) {
            braces::warn_of_unexpanded(node, false, self.faults);
        }
        let mut profiles = Profiles::default();
        profiles.add(take_profiles(&mut documents), None, self.sources, self.faults);

        let mut included = BTreeMap::new();
        for (index, folder) in root.reach.include.0.iter().enumerate() {
            if included.contains_key(&folder.0) {
                continue;
            }
            match self.include(tree, &folder.0, &excluded, &mut profiles) {
                Ok(beside) => _ = included.insert(folder.0.clone(), beside),
                Err(problem) => {
                    self.faults.push(Diagnostic::error(root.node.locate(&format!("/spec/include/{index}")), problem));
                }
            }
            self.budget.check()?;
        }
        Ok(Gathered { root, documents, profiles, included })
    }

    fn include<'t>(
        &mut self,
        tree: &'t dyn Tree,
        folder: &str,
        excluded: &GlobSet,
        profiles: &mut Profiles,
    ) -> Result<Box<dyn Tree + 't>, Problem> {
        let mut above = folder.match_indices('/').map(|(at, _)| &folder[..at]).chain([folder]);
        if !folder.starts_with('.') && !above.any(|path| excluded.is_match(path)) {
            let problem = Problem::new(format!("`{folder}` is part of the project, so its profiles are read anyway"));
            return Err(problem.hint("remove it from `include`"));
        }
        let about = |problem: Problem| Problem { message: format!("`{folder}` {}", problem.message), ..problem };
        let beside = tree.beside(folder).map_err(about)?;
        let mut documents = Documents::new();
        for path in self.manifest_paths(&*beside, excluded)? {
            documents.extend(self.file(&*beside, folder, &path)?);
        }
        let found = take_profiles(&mut documents);
        for node in &found {
            braces::warn_of_unexpanded(node, false, self.faults);
        }
        profiles.add(found, Some(folder), self.sources, self.faults);
        // A folder that is a project of its own is meant to hold other manifests.
        if documents.iter().all(|(kind, _)| *kind != project::KIND) {
            for (kind, node) in documents {
                let problem =
                    Problem::new(format!("only profiles are read from an included folder, so this {kind} is left out"))
                        .hint("move it into the project, or make a profile of it");
                self.faults.push(Diagnostic::warning(node.locate("/kind"), problem));
            }
        }
        Ok(beside)
    }

    fn manifest_paths(&self, tree: &dyn Tree, excluded: &GlobSet) -> Result<Vec<String>, Problem> {
        let mut paths = tree.list(self.registry, &|path| excluded.is_match(path))?;
        self.budget.spend_values(paths.len(), "the list of files")?;
        paths.retain(|path| is_manifest_path(path));
        paths.sort();
        Ok(paths)
    }

    fn file(&mut self, tree: &dyn Tree, folder: &str, path: &str) -> Result<Documents, Problem> {
        let shown = if folder.is_empty() { path.to_owned() } else { format!("{folder}/{path}") };
        let documents = read::read(self.registry, tree.read(path), &shown, self.budget, self.sources, self.faults);
        self.budget.check()?;
        Ok(documents)
    }
}

fn exclusions(patterns: &[Pattern]) -> Result<GlobSet, Problem> {
    GlobSet::new(patterns.iter().map(|pattern| &pattern.0)).map_err(|error| {
        Problem::new(format!("`exclude` cannot be used: {error}")).hint("use fewer or simpler patterns")
    })
}

fn take_profiles(documents: &mut Documents) -> Vec<Node> {
    documents.extract_if(.., |(kind, _)| *kind == profiles::KIND).map(|(_, node)| node).collect()
}
