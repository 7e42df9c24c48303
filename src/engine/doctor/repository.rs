//! Whether the daemon could follow its repository. The copy is a temporary one, since a daemon may be using its own.

use crate::base::document::{Faults, Problem};
use crate::base::faults;
use crate::base::words::short;
use crate::config::{GitConfig, HostConfig};
use crate::git::{self, Mirror, Remote, RollbackGuard, Signers};
use crate::manifest::Loaded;
use crate::plan::Trust;
use crate::provider::checkup::Finding;
use std::sync::Arc;

type Head = Option<Result<Loaded, Faults>>;

/// Also gives the manifests at the head of the branch.
pub fn examine(config: &HostConfig) -> (Vec<Finding>, Head) {
    let Some(source) = &config.source else {
        return (vec![Finding::ok("source", "no `source` is configured; only `trueup run` needs one")], None);
    };
    let mut findings = Vec::new();
    if config.project.is_none() {
        let problem = Problem::new("`trueup run` needs `project`").hint("add it to the host configuration");
        findings.push(Finding::failed("project", problem));
    }
    match follow(config, source, &mut findings) {
        Ok(head) => (findings, head),
        Err(problem) => {
            findings.push(Finding::failed("fetch", problem));
            (findings, None)
        }
    }
}

fn follow(config: &HostConfig, source: &GitConfig, findings: &mut Vec<Finding>) -> Result<Head, Problem> {
    let plain = |error: git::Error| Problem::new(error.to_string());
    let scratch = tempfile::tempdir().map_err(|error| Problem::new(format!("cannot make a folder: {error}")))?;
    let mirror = Mirror { path: scratch.path().join("copy.git"), remote: Remote::new(source, &config.folder)? };
    let (url, branch) = (mirror.remote.url(), source.branch());
    // With signers, the status branch tells whether the head is older than one that was accepted.
    let branches = if source.signers.is_some() { vec![branch, &config.status.branch] } else { vec![branch] };
    mirror.fetch(&branches).map_err(plain)?;
    let head = mirror.head(branch).ok_or_else(|| {
        Problem::new(format!("{url} has no branch `{branch}`")).hint("push to it, or check `source.branch`")
    })?;
    findings.push(Finding::ok("fetch", format!("{branch} of {url} is at {}", short(&head.to_string()))));
    if config.status.enabled {
        findings.push(match mirror.remote.knock() {
            Ok(()) => Finding::ok("push", "the server lets these credentials push"),
            Err(error) => Finding::failed("push", plain(error).hint("allow it, or set `status.enabled: false`")),
        });
    }
    if let Some(signers) = &source.signers {
        let signature = mirror.signature(head).map_err(plain)?;
        let verdict = Signers::new(signers, &config.folder).and_then(|signers| {
            signers.verify(signature)?;
            RollbackGuard::new(config, source, Arc::new(signers)).admit(&mirror, head).map_err(plain)?
        });
        if let Err(problem) = verdict {
            findings.push(Finding::failed("signature", problem));
            return Ok(None);
        }
        findings.push(Finding::ok("signature", "an allowed key signed the head"));
    }
    let loaded =
        mirror.read(head, &source.folder(), |tree| config.load_project(Trust::Trusted, tree)).map_err(plain)?;
    let verdict = loaded.as_ref().map(|_| "the daemon would accept it".to_owned());
    findings.push(Finding::of("head", verdict.map_err(|found| format!("would be refused: {}", faults::first(found)))));
    Ok(Some(loaded))
}
