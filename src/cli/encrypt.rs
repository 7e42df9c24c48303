use super::output::{Format, print_json, print_verbatim, remark};
use super::{Global, Outcome};
use crate::base::document::{Problem, Scalar, decode_text};
use crate::base::encryption::{Ciphertext, Recipient};
use crate::base::secret::Secret;
use crate::manifest;
use crate::manifest::tree::Folder;
use crate::report::{FORMAT_VERSION, Verdict, markdown};
use std::io::{IsTerminal, Read};
use std::path::PathBuf;

const MAX_SECRET_BYTES: u64 = 1 << 20;

/// Encrypt a secret from standard input, and print it as a value for a manifest
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project, whose `recipients` can then read the secret
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Encrypt to this age public key instead. Repeat it to add more
    #[arg(long, short, value_name = "KEY")]
    recipient: Vec<String>,
    /// Print only the armoured file, as the age program does
    #[arg(long, short)]
    armor: bool,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let recipients = match &args.recipient[..] {
        [] => manifest::recipients(&super::registry::BUILTINS.registry, &Folder::around(&args.dir)?)?,
        given => given.iter().map(|key| Recipient::parse(key)).collect::<Result<_, _>>()?,
    };
    if recipients.is_empty() {
        let problem = Problem::new("there is nobody to encrypt to");
        return Err(problem.hint("list age public keys under `recipients` in trueup.yaml, or pass --recipient").into());
    }
    let ciphertext = Ciphertext::new(&read_secret()?, &recipients)?;
    // One line, so that it can be pasted at any indentation.
    let value = format!("{{age: {}}}\n", serde_json::Value::from(ciphertext.as_str()));
    let text = if args.armor { ciphertext.as_str() } else { &value };
    match global.output {
        Format::Text => print_verbatim(text),
        Format::Markdown => print_verbatim(&markdown::fenced("yaml", text)),
        Format::Json => print_json(&serde_json::json!({"version": FORMAT_VERSION, "age": ciphertext})),
    }
    Ok(Verdict::InSync)
}

fn read_secret() -> Result<Secret, Problem> {
    let unreadable = |error: std::io::Error| Problem::new(format!("cannot read the secret: {error}"));
    let text = if std::io::stdin().is_terminal() {
        remark("Secret (not shown): ");
        console::Term::stderr().read_secure_line().map_err(unreadable)?
    } else {
        let mut bytes = Vec::new();
        if std::io::stdin().take(MAX_SECRET_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64
            > MAX_SECRET_BYTES
        {
            return Err(Problem::new("the secret is larger than 1 MiB").hint("keep it on the host, under `secrets`"));
        }
        decode_text(bytes).map_err(|_| Problem::new("the secret is not text").hint("encode it with base64 first"))?
    };
    match text.trim_end_matches(['\r', '\n']) {
        text if text.trim().is_empty() => Err(Problem::new("the secret is empty").hint("type it, or pipe it in")),
        text => Ok(Secret::new(text)),
    }
}
