use super::output::{print_verbatim, remark};
use super::{Global, Outcome, block_on};
use crate::base::document::Problem;
use crate::engine::Engine;
use crate::manifest::tree::Folder;
use crate::plan::{History, State};
use crate::report::inventory::{Inventory, InventoryFormat, USUAL_PORT};
use crate::report::{Report, Verdict};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// List the guests with the addresses that they were seen to have, for Ansible, ssh or Prometheus
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The program that is to read it
    #[arg(long, value_enum, default_value_t)]
    format: InventoryFormat,
    /// The port of Prometheus's targets
    #[arg(long, default_value_t = USUAL_PORT)]
    port: u16,
    /// Ansible passes this to the script of a dynamic inventory
    #[arg(long = "list", hide = true)]
    _list: bool,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let folder = Folder::around(&args.dir)?;
    let config = global.load_config()?;
    block_on(async {
        let engine = Engine::new(&config);
        let loaded = engine.load_project(&config, &folder).await?;
        let asked = loaded.desired.guest_providers();
        let others = config.providers.iter().filter(|provider| !asked.contains(&*provider.name));
        let skipped: BTreeMap<_, _> =
            others.map(|provider| (provider.name.to_string(), "it has no guests".into())).collect();
        let mut world = engine.survey(&loaded.desired, &skipped).await;
        // A playbook would take half an inventory for the whole.
        if let Some((name, why)) = world.outages().find(|(name, _)| asked.contains(*name)) {
            return Err(Problem::new(format!("the guests on provider `{name}` cannot be listed: {why}")).into());
        }
        let report = Report::new(&loaded, &engine.plan(&loaded.desired, &mut world, &History::default()).await);
        let inventory = Inventory::of(&report);
        for resource in &report.resources {
            let is_guest = loaded.desired.named(&resource.id).is_some_and(|declared| declared.guest.is_some());
            let why = match &resource.guest {
                Some(guest) if guest.running && resource.addresses.is_empty() => "trueup sees no address of it",
                None if is_guest && resource.state == State::Unknown => "it could not be read",
                _ => continue,
            };
            remark(&format!("{} is left out, since {why}.\n", resource.id));
        }
        print_verbatim(&inventory.text(args.format, args.port));
        Ok(Verdict::InSync)
    })
}
