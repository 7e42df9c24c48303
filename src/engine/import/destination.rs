//! The folder that is imported into: names for the new files, the project as it would be with them, and writing them.

use super::yaml;
use crate::base::document::Problem;
use crate::base::value::Name;
use crate::base::words::printable;
use crate::engine::starter;
use crate::manifest::Registry;
use crate::manifest::tree::{Folder, PROJECT_FILE, Tree};
use crate::provider::import::Draft;
use indexmap::IndexMap;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const MAX_COMMENTS: usize = 20;

pub struct Destination {
    pub(super) registry: &'static Registry,
    root: PathBuf,
    /// From the root to the folder that was named, with a final slash.
    prefix: String,
    project: Start,
}

enum Start {
    Existing(Folder),
    /// Its first files, and the folder if there is one.
    New(starter::Files, Option<Folder>),
}

pub struct NewFile {
    /// From the project's root.
    pub path: String,
    pub text: String,
    /// As `Kind/name`.
    pub resources: Vec<String>,
    /// The position among the drafts of each of its documents.
    pub(super) drafts: Vec<usize>,
}

/// The project with some files added.
pub struct Extended<'a> {
    destination: &'a Destination,
    files: &'a [NewFile],
}

fn document(draft: &Draft) -> String {
    let notes = draft.unmanaged.iter().take(MAX_COMMENTS);
    let comments: String =
        notes.map(|(key, why)| yaml::comment(&printable(&format!("Not managed: {key}: {why}")))).collect();
    let own: String = draft.comments.iter().map(|text| yaml::comment(text)).collect();
    comments + &own + &yaml::document(&draft.manifest())
}

impl Destination {
    /// A folder that is in no project becomes one, under `name` if that is given.
    pub fn open(registry: &'static Registry, dir: &Path, name: Option<&Name>) -> Result<Self, Problem> {
        let unusable = |why: String| Problem::new(format!("cannot use {}: {why}", dir.display())).hint("name a folder");
        let absolute = std::path::absolute(dir).map_err(|error| unusable(error.to_string()))?;
        let there = absolute.ancestors().find(|folder| folder.exists()).unwrap_or(&absolute);
        let rest = absolute.strip_prefix(there).unwrap_or(Path::new(""));
        if !there.is_dir() || rest.iter().any(|step| step == "..") {
            return Err(unusable(format!(
                "a folder cannot be made there, since {} is a file or the path goes on with `..`",
                there.display()
            )));
        }
        let mut dir = there.canonicalize().map_err(|error| unusable(error.to_string()))?;
        dir.extend(rest);
        let Ok(folder) = Folder::around(there) else {
            let name = name.map_or_else(|| starter::unique_name(&dir), Name::to_string);
            let project = Start::New(starter::project(registry, &name), dir.exists().then(|| Folder::at(&dir)));
            return Ok(Self { registry, root: dir, prefix: String::new(), project });
        };
        let steps = dir.strip_prefix(folder.root()).into_iter().flatten();
        let prefix = steps.map(|step| format!("{}/", step.to_string_lossy())).collect();
        Ok(Self { registry, root: folder.root().to_owned(), prefix, project: Start::Existing(folder) })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn is_new(&self) -> bool {
        !self.starter().is_empty()
    }

    fn starter(&self) -> &[(String, String)] {
        if let Start::New(files, _) = &self.project { files } else { &[] }
    }

    fn folder(&self) -> Option<&Folder> {
        match &self.project {
            Start::Existing(folder) => Some(folder),
            Start::New(_, folder) => folder.as_ref(),
        }
    }

    pub(super) fn with<'a>(&'a self, files: &'a [NewFile]) -> Extended<'a> {
        Extended { destination: self, files }
    }

    /// Puts the drafts into files, under names that are free.
    pub(super) fn lay_out(&self, drafts: &[Draft]) -> Vec<NewFile> {
        let mut by_file: IndexMap<_, Vec<usize>> = IndexMap::new();
        for (index, draft) in drafts.iter().enumerate() {
            by_file.entry(&draft.file).or_default().push(index);
        }
        let has_schemas = self.is_new() || self.root.join(starter::SCHEMA_FOLDER).is_dir();
        let mut taken = HashSet::new();
        let file = |((folder, stem), indices): (&(String, String), Vec<usize>)| {
            let names = std::iter::once(format!("{stem}.yaml")).chain((2..).map(|n| format!("{stem}-{n}.yaml")));
            // A second trueup.yaml would pass for the root of another project.
            let mut paths =
                names.filter(|name| name != PROJECT_FILE).map(|name| format!("{}{folder}/{name}", self.prefix));
            let path =
                paths.find(|path| self.root.join(path).symlink_metadata().is_err() && taken.insert(path.clone()));
            let own = || indices.iter().map(|index| &drafts[*index]);
            let path = path.unwrap_or_default();
            let hint = if has_schemas { starter::schema_hint(&path) } else { String::new() };
            let text = hint + &own().map(document).collect::<Vec<_>>().join("---\n");
            NewFile { path, text, resources: own().map(Draft::id).collect(), drafts: indices }
        };
        by_file.into_iter().map(file).collect()
    }

    /// All of the files or none, and never over one that is there.
    pub fn write(&self, files: &[NewFile]) -> Result<(), Problem> {
        let first = self.starter().iter().filter(|(path, _)| path == PROJECT_FILE || !self.root.join(path).exists());
        let mut written = Vec::new();
        for (path, text) in
            first.map(|(path, text)| (path, text)).chain(files.iter().map(|file| (&file.path, &file.text)))
        {
            let (outcome, path) = (starter::write_below(&self.root, path, text), self.root.join(path));
            let problem = match outcome {
                Ok(true) => {
                    written.push(path);
                    continue;
                }
                Ok(false) => Problem::new(format!("{} was created by someone else during the import", path.display()))
                    .hint("import again"),
                Err(problem) => problem,
            };
            for path in written {
                let _ = std::fs::remove_file(path);
            }
            return Err(problem);
        }
        Ok(())
    }
}

impl Tree for Extended<'_> {
    fn list(&self, registry: &Registry, is_excluded: &dyn Fn(&str) -> bool) -> Result<Vec<String>, Problem> {
        let mut paths =
            self.destination.folder().map_or(Ok(Vec::new()), |folder| folder.list(registry, is_excluded))?;
        for NewFile { path, .. } in self.files {
            let mut above = path.match_indices('/').map(|(at, _)| &path[..at]).chain([path.as_str()]);
            if above.any(is_excluded) || path.split('/').any(|step| step.starts_with('.')) {
                return Err(Problem::new(format!("the project would not read {path}"))
                    .hint("import into a folder that is neither hidden nor under `exclude`"));
            }
            paths.push(path.clone());
        }
        Ok(paths)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        let added = self.files.iter().find(|file| file.path == path).map(|file| &*file.text);
        let first = self.destination.starter().iter().find(|(own, _)| own == path).map(|(_, text)| &**text);
        match (added.or(first), self.destination.folder()) {
            (Some(text), _) => Ok(text.into()),
            (None, Some(folder)) => folder.read(path),
            (None, None) => Err(Problem::new("does not exist")),
        }
    }

    fn beside(&self, folder: &str) -> Result<Box<dyn Tree + '_>, Problem> {
        self.destination.folder().ok_or_else(crate::manifest::tree::no_such_folder)?.beside(folder)
    }
}
