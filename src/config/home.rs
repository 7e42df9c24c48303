//! `~/` in the paths of the host configuration, which no shell has seen.

use crate::base::document::{Data, Node};

/// How the keys that take a path end.
const PATH_KEYS: [&str; 7] = ["file", "dir", "url", "signingkey", "ssh", "openpgp", "kubeconfig"];

pub fn expand(node: &mut Node) {
    match &mut node.data {
        Data::List(items) => {
            for item in items {
                expand(item);
            }
        }
        Data::Map(entries) => {
            for entry in entries {
                let takes_path = PATH_KEYS.iter().any(|end| entry.key.to_ascii_lowercase().ends_with(end));
                if takes_path
                    && let Some(below) = entry.node.as_str().and_then(|path| path.strip_prefix("~/"))
                    && let Some(home) = std::env::home_dir()
                {
                    entry.node.data = Data::Text(home.join(below).display().to_string());
                } else {
                    expand(&mut entry.node);
                }
            }
        }
        _ => {}
    }
}
