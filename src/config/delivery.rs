//! Hands a new credential to a command, on its standard input.

use super::Commands;
use super::process_group::ProcessGroup;
use crate::base::secret::Secret;
use crate::manifest::Courier;
use async_trait::async_trait;
use std::process::Stdio;
use tokio::io::AsyncWriteExt;

pub struct Delivery {
    pub commands: Commands,
    pub name: String,
}

#[async_trait]
impl Courier for Delivery {
    async fn deliver(&self, name: &str, id: &str, credential: &Secret) -> Result<(), String> {
        let failed = |why: String| format!("the command `{}` {why}", self.name);
        let facts = [("name", name.to_owned()), ("id", id.to_owned())].into();
        let prepared = self.commands.prepare(&self.name, "token", &facts, &[]);
        let (mut command, _, limit) = prepared.map_err(|problem| failed(format!("cannot be run: {problem}")))?;
        // Its output could hold the credential in any encoding, so none of it is kept.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let cannot_run = |error: std::io::Error| failed(format!("cannot be run: {}", error.kind()));
        let group = ProcessGroup::start().map_err(cannot_run)?;
        let mut child = group.spawn(&mut command).map_err(cannot_run)?;
        let hand_over = async {
            if let Some(mut input) = child.stdin.take() {
                input.write_all(format!("{}\n", credential.expose()).as_bytes()).await?;
            }
            child.wait().await
        };
        match tokio::time::timeout(limit.0, hand_over).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => {
                Err(failed(status.code().map_or("was killed".into(), |code| format!("exited with {code}"))))
            }
            Ok(Err(_)) => Err(failed("ended without reading its input".into())),
            Err(_) => Err(failed(format!("did not finish within {limit}"))),
        }
    }
}
