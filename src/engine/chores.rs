//! The work around a node's turn that lies outside its own server.

use super::Engine;
use crate::net::Error;
use crate::plan::rollout::{Chore, Health, Member};
use crate::provider::orchestrator::{Drain, DrainError, Service};

/// After a crash or a failure they are all done again, so each must bear repeating.
pub async fn carry_out(engine: &Engine, member: &Member) -> Result<(), Error> {
    let node = &member.facts.hostname;
    for chore in &member.chores {
        match chore {
            Chore::Hook(name) => {
                let healthy = [("healthy", (!member.is_out_of_service).to_string())];
                let extra = if member.is_draining() { &healthy[..] } else { &[] };
                if let Health::Unhealthy(why) | Health::Unknown(why) =
                    engine.commands.run(name, &member.facts, extra).await
                {
                    return Err(Error::Rejected(format!("the hook `{name}` failed: {why}")));
                }
            }
            Chore::Command(name) => {
                if let Health::Unhealthy(why) | Health::Unknown(why) =
                    engine.commands.run(name, &member.facts, &[]).await
                {
                    return Err(Error::Rejected(why));
                }
            }
            Chore::Drain { provider, limit } => {
                let service = match (member.is_running(), member.is_out_of_service) {
                    (false, _) => Service::Stopped,
                    (true, true) => Service::Ailing,
                    (true, false) => Service::Serving,
                };
                let drain = Drain { node, limit: *limit, service, is_forced: member.rules.forces_drain };
                match engine.orchestrator(provider)?.drain(&drain).await {
                    Ok(()) => {}
                    // The change may be what mends Kubernetes.
                    Err(DrainError::Api(error)) if service != Service::Serving => {
                        tracing::warn!(
                            node,
                            error = error.to_string(),
                            "the node is not drained, since it is already unhealthy"
                        );
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            Chore::Uncordon(provider) => engine.orchestrator(provider)?.uncordon(node).await?,
            Chore::Forget(provider) => engine.orchestrator(provider)?.forget(node).await?,
        }
    }
    Ok(())
}
