//! `~/` in the paths of the host configuration, which no shell has seen.

use crate::base::document::{Data, Node};

/// How the keys that take a path end. One path may stand for the list under `allowFiles`.
const PATH_KEYS: [&str; 8] = ["file", "dir", "url", "signingkey", "ssh", "openpgp", "kubeconfig", "allowfiles"];

pub fn expand(node: &mut Node) {
    match &mut node.data {
        Data::List(items) => items.iter_mut().for_each(expand),
        Data::Map(entries) => {
            for entry in entries {
                let key = entry.key.to_ascii_lowercase();
                match &mut entry.node.data {
                    // Only the program. An argument may be meant for another machine, as with `ssh`.
                    Data::List(words) if key == "run" => words.iter_mut().take(1).for_each(expand_path),
                    Data::List(paths) if key == "allowfiles" => paths.iter_mut().for_each(expand_path),
                    Data::Map(folders) if key == "snippetfolders" => {
                        folders.iter_mut().for_each(|folder| expand_path(&mut folder.node));
                    }
                    Data::Text(_) if key == "run" || PATH_KEYS.iter().any(|end| key.ends_with(end)) => {
                        expand_path(&mut entry.node);
                    }
                    _ => expand(&mut entry.node),
                }
            }
        }
        _ => {}
    }
}

fn expand_path(node: &mut Node) {
    if let Some(below) = node.as_str().and_then(|path| path.strip_prefix("~/"))
        && let Some(home) = std::env::home_dir()
    {
        node.data = Data::Text(home.join(below).display().to_string());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::document::{Sources, parse};
    use serde_json::json;

    #[test]
    fn every_path_is_expanded_and_nothing_else() {
        let text = "{a: [{caFile: ~/a, allowFiles: [~/b], snippetFolders: {local: ~/c}}], run: [~/d, ~/e], user: ~/f}";
        let (mut documents, _) = parse(text, Sources::default().add("config.yaml", text.into()));
        expand(&mut documents[0].root);
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| std::env::home_dir().unwrap().join(name));
        assert_eq!(
            documents[0].root.to_json(),
            json!({"a": [{"caFile": a, "allowFiles": [b], "snippetFolders": {"local": c}}], "run": [d, "~/e"], "user": "~/f"})
        );
    }
}
