use super::selector::Selector;
use super::{Global, Outcome, block_on};
use crate::engine::Engine;
use crate::manifest::tree::Folder;
use crate::plan::History;
use crate::report::Report;
use crate::text_cache::TextCache;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Show how the servers differ from the manifests, and change nothing
#[derive(clap::Args)]
pub struct Args {
    /// A folder of the project
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    selector: Selector,
}

pub fn run(args: &Args, global: &Global) -> Outcome {
    let folder = Folder::around(&args.dir)?;
    let config = global.load_config()?;
    block_on(async {
        let engine = Engine::new(&config);
        let loaded = engine.load_project(&config, &folder).await?;
        let history = History { selection: args.selector.select(&loaded)?, ..History::default() };
        let mut world = engine.survey(&loaded.desired, &BTreeMap::new()).await;
        let plan = engine.plan_with_health(&loaded.desired, &mut world, &history).await;
        args.selector.check(&loaded, &plan)?;
        let mut report = Report::new(&loaded, &plan);
        TextCache::new(&config, &loaded).show(&plan.entries, &mut report.resources);
        global.output.plan(&report);
        Ok(report.state)
    })
}
