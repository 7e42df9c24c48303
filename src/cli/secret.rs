use super::output::{Format, print_json, print_verbatim};
use super::{Global, Outcome};
use crate::base::secret_key::SecretKey;
use crate::report::{FORMAT_VERSION, Verdict, markdown};

/// Print a new `secretKey` for the host configuration
#[derive(clap::Args)]
pub struct Args {
    /// Print a new key: 32 random bytes in hex. Every writer of a project needs the same one
    #[arg(long, required = true)]
    new_key: bool,
}

pub fn run(global: &Global) -> Outcome {
    let key = SecretKey::generate()?;
    let line = format!("{}\n", key.expose());
    match global.output {
        Format::Text => print_verbatim(&line),
        Format::Markdown => print_verbatim(&markdown::fenced("text", &line)),
        Format::Json => print_json(&serde_json::json!({"version": FORMAT_VERSION, "secretKey": key.expose()})),
    }
    Ok(Verdict::InSync)
}
