use super::output::{Format, print_json, print_verbatim};
use super::{Global, Outcome};
use crate::base::document::Scalar;
use crate::base::secret_key::SecretKey;
use crate::manifest::{GeneratedName, Host, no_key_to_generate};
use crate::report::{FORMAT_VERSION, Verdict, markdown};

/// Print a generated secret, or a new `secretKey` for the host configuration
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// Print the secret that `{generated: NAME}` stands for
    name: Option<String>,
    /// Print a new key: 32 random bytes in hex. Every writer of a project needs the same one
    #[arg(long)]
    new_key: bool,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let (key, secret) = match &args.name {
        Some(name) => {
            let name = GeneratedName::parse(name)?;
            let keyring = global.load_config()?.read_keyring()?.ok_or_else(no_key_to_generate)?;
            ("secret", keyring.current.derive(&name.0))
        }
        None => ("secretKey", SecretKey::generate()?),
    };
    let line = format!("{}\n", secret.expose());
    match global.output {
        Format::Text => print_verbatim(&line),
        Format::Markdown => print_verbatim(&markdown::fenced("text", &line)),
        Format::Json => print_json(&serde_json::json!({"version": FORMAT_VERSION, key: secret.expose()})),
    }
    Ok(Verdict::InSync)
}
