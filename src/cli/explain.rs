use super::output::{Format, print, print_json};
use super::{Global, Outcome, schema};
use crate::base::document::{Outline, outline};
use crate::report::{FORMAT_VERSION, Verdict};
use anstyle::Style;

/// Describe a key of a manifest or of the host configuration
#[derive(clap::Args)]
pub struct Args {
    /// A kind or `config`, and the keys below it, as in ProxmoxVM.disks.size or config.source.interval
    #[arg(value_name = "KIND.KEY")]
    path: String,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let mut steps = args.path.split(['.', '/', '[', ']']).filter(|step| !step.is_empty());
    let (title, root) = schema::find(steps.next().unwrap_or_default())?;
    let found = outline(&root, title, &steps.collect::<Vec<_>>())?;
    match global.output {
        Format::Text => print(&text(&found)),
        Format::Markdown => print(&markdown(&found)),
        Format::Json => {
            let mut json = serde_json::json!(found);
            json["version"] = FORMAT_VERSION.into();
            print_json(&json);
        }
    }
    Ok(Verdict::InSync)
}

fn takes(key: &Outline) -> String {
    format!("{}{}", key.takes, if key.required { "; required" } else { "" })
}

fn text(found: &Outline) -> String {
    let (bold, quiet) = (Style::new().bold(), Style::new().dimmed());
    let entry = |key: &Outline, indent: &str| {
        format!(
            "{indent}{bold}{}{bold:#}  {quiet}({}){quiet:#}\n{indent}    {}\n",
            key.key,
            takes(key),
            key.description
        )
    };
    let below: String = found.keys.iter().map(|key| entry(key, "  ")).collect();
    format!("{}{}{below}", entry(found, ""), if below.is_empty() { "" } else { "\n" })
}

fn markdown(found: &Outline) -> String {
    let below = found.keys.iter().map(|key| format!("- `{}` ({}): {}\n", key.key, takes(key), key.description));
    format!("`{}` ({})\n\n{}\n\n{}", found.key, takes(found), found.description, below.collect::<String>())
}
