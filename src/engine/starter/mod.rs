//! The first files of a project and of a host, for `init` and `import`.

use crate::base::document::{Problem, Scalar};
use crate::base::secret_key::SecretKey;
use crate::base::value::Name;
use crate::manifest::tree::PROJECT_FILE;
use crate::manifest::{Registry, schemas};
use crate::provider::Builtins;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// In a dot folder, so that it is never read as manifests.
pub const SCHEMA_FOLDER: &str = ".trueup/schemas";
const CONFIG_SCHEMA: &str = "config.schema.json";

/// Paths below some folder, with their contents.
pub type Files = Vec<(String, String)>;

/// The folder's name with a random ending. Two projects of one name would take each other's objects for orphans.
pub fn unique_name(folder: &Path) -> String {
    let folder = folder.canonicalize().or_else(|_| std::path::absolute(folder)).unwrap_or_default();
    let written = folder.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let words = written.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem: String = words.collect::<Vec<_>>().join("-").chars().take(24).collect();
    let stem = Name::parse(stem.trim_end_matches('-')).map_or("project".into(), |name| name.to_string());
    // Without vowels, so that it spells no word.
    let letters = std::iter::repeat_with(|| fastrand::choice(b"bcdfghjkmnpqrstvwxz23456789")).flatten();
    let ending: String = letters.take(6).map(|letter| char::from(*letter)).collect();
    format!("{stem}-{ending}")
}

/// The line that has editors complete and check a manifest at this path below the project's root.
pub fn schema_hint(path: &str) -> String {
    let up = "../".repeat(path.matches('/').count());
    format!("# yaml-language-server: $schema={}{SCHEMA_FOLDER}/manifest.json\n", if up.is_empty() { "./" } else { &up })
}

/// `trueup.yaml`, and the schemas that [`schema_hint`] points at.
pub fn project(registry: &Registry, name: &str) -> Files {
    let root = schema_hint(PROJECT_FILE) + &named(include_str!("project.yaml"), name);
    let schemas = schemas(registry).into_iter().map(|(kind, schema)| (kind, crate::manifest::for_editors(schema)));
    let schemas = schemas.map(|(kind, schema)| (format!("{SCHEMA_FOLDER}/{kind}.json"), format!("{schema:#}\n")));
    [(PROJECT_FILE.to_owned(), root)].into_iter().chain(schemas).collect()
}

/// Manifests to start from. They are commented out, so a new project changes nothing.
pub fn examples() -> (String, String) {
    const PATH: &str = "examples.yaml";
    (PATH.to_owned(), schema_hint(PATH) + include_str!("examples.yaml"))
}

/// Each has a new `secretKey`.
pub fn host_config(project: &str) -> Result<String, Problem> {
    let keyed = include_str!("config.yaml").replace("SECRET_KEY", SecretKey::generate()?.expose());
    Ok(format!("# yaml-language-server: $schema=./{CONFIG_SCHEMA}\n{}", named(&keyed, project)))
}

/// The schema that lies beside the [`host_config`].
pub fn host_config_schema(builtins: &Builtins) -> (String, String) {
    (CONFIG_SCHEMA.to_owned(), format!("{:#}\n", crate::config::HostConfig::schema(builtins)))
}

fn named(text: &str, name: &str) -> String {
    text.replace("PROJECT_NAME", &serde_json::Value::from(name).to_string())
}

/// As [`write_new`], for a project's file. A link on the way could lead anywhere.
pub fn write_below(root: &Path, path: &str, text: &str) -> Result<bool, Problem> {
    match path.match_indices('/').map(|(at, _)| root.join(&path[..at])).find(|folder| folder.is_symlink()) {
        Some(link) => Err(Problem::new(format!("cannot write {path}: {} is a symbolic link", link.display()))
            .hint("remove it, or put a folder in its place")),
        None => write_new(&root.join(path), text, 0o666),
    }
}

/// Writes a file unless there is one, and says whether it did.
pub fn write_new(path: &Path, text: &str, mode: u32) -> Result<bool, Problem> {
    let unwritable = |error: io::Error| {
        Problem::new(format!("cannot write {}: {error}", path.display())).hint("check the path and its permissions")
    };
    path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(unwritable)?;
    match std::fs::File::options().write(true).create_new(true).mode(mode).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        opened => opened.and_then(|mut file| file.write_all(text.as_bytes())).map(|()| true).map_err(unwritable),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_folder_gives_a_valid_name_of_its_own() {
        for (folder, stem) in [("/none/My Lab (2)", "my-lab-2-"), ("/none/家", "project-"), ("/", "project-")] {
            let name = unique_name(Path::new(folder));
            assert!(name.starts_with(stem) && Name::parse(&name).is_ok(), "{name}");
            assert_ne!(name, unique_name(Path::new(folder)));
        }
    }

    #[test]
    fn a_hint_finds_the_schemas_from_any_depth() {
        assert!(schema_hint("pve/vms/db.yaml").ends_with("=../../.trueup/schemas/manifest.json\n"));
    }
}
