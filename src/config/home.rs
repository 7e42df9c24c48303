//! `~/` in the paths of the host configuration, which no shell has seen.

use crate::base::document::{Data, Node};

/// How the keys that take a path end.
const PATH_KEYS: [&str; 7] = ["file", "dir", "url", "signingkey", "ssh", "openpgp", "kubeconfig"];

pub fn expand(node: &mut Node) {
    match &mut node.data {
        Data::List(items) => items.iter_mut().for_each(expand),
        Data::Map(entries) => {
            for entry in entries {
                let takes_path = PATH_KEYS.iter().any(|end| entry.key.to_ascii_lowercase().ends_with(end));
                let below = entry.node.as_str().and_then(|path| path.strip_prefix("~/")).filter(|_| takes_path);
                match below.and_then(|below| Some(std::env::home_dir()?.join(below))) {
                    Some(path) => entry.node.data = Data::Text(path.display().to_string()),
                    None => expand(&mut entry.node),
                }
            }
        }
        _ => {}
    }
}
