//! `trueup demo`. It plays the people; all that it shows of trueup is read back from the status branch.

mod origin;

use super::output::print;
use super::{Outcome, block_on};
use crate::base::document::{Faults, Problem};
use crate::base::faults;
use crate::base::words::short;
use crate::config::HostConfig;
use crate::daemon::Daemon;
use crate::net::Stop;
use crate::plan::rollout::RolloutState;
use crate::report::status::Status;
use crate::report::{Report, ResourceReport, Verdict, applied_summary, text};
use crate::{git, sim};
use origin::Origin;
use serde_json::{Value, json};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

const PROJECT: &str = "k3s";
const PATIENCE: Duration = Duration::from_secs(60);

/// Watch the real daemon run the example repository against the simulators
#[derive(clap::Args)]
pub struct Args {
    /// Keep everything running afterwards, with the status page, to try it yourself
    #[arg(long)]
    keep: bool,
}

pub fn run(args: &Args) -> Outcome {
    let folder = tempfile::Builder::new().prefix("trueup-demo-").tempdir()?;
    // SAFETY: the first threads start in `block_on`.
    unsafe { git::configure_process(None, folder.path())? };
    block_on(async {
        let stop = Stop::on_signal()?;
        let simulators = sim::start(sim::Options::new(folder.path())).await?;
        let origin = Origin::create(&folder.path().join("infra.git"))?;
        let daemon_keys = format!(
            "project: k3s-lab\nsource: {{url: infra.git, path: {PROJECT}, interval: 500ms}}\ncacheDir: cache\n"
        );
        let keys = std::fs::read_to_string(&simulators.config)? + &daemon_keys;
        let configure = |listen: &str| std::fs::write(&simulators.config, format!("{keys}listen: {listen}\n"));
        configure(if args.keep { "127.0.0.1:0" } else { "off" })?;
        let mut daemon = Daemon::new(HostConfig::load(&super::registry::BUILTINS, Some(&simulators.config))?)?;
        let address = daemon.listen()?;
        if let Some(address) = address {
            // So that `trueup status` finds the port that was free.
            configure(&address.to_string())?;
            print(&format!("Follow along on the status page: http://{address}/\n"));
        }
        let people = async {
            let told = stop.unless_set(story(&origin, folder.path())).await;
            if let (Some(address), Some(Ok(()))) = (address, &told) {
                invite(folder.path(), &simulators.config, address);
                stop.wait().await;
            }
            stop.set();
            told.unwrap_or(Ok(()))
        };
        let ((), told) = tokio::join!(daemon.run(&stop), people);
        told.map(|()| Verdict::InSync)
    })
}

fn chapter(title: &str) {
    let bold = anstyle::Style::new().bold();
    print(&format!("\n{bold}== {title}{bold:#}\n\n"));
}

async fn story(origin: &Origin, folder: &Path) -> Result<(), Faults> {
    print(
        "The real daemon follows a Git repository made from example-repo/.\nProxmox VE (three hosts) and PowerDNS are simulated on loopback.\n",
    );
    chapter("1. The first commit becomes a k3s cluster");
    let first = next_applied(origin, None).await?;
    show(&first, true);

    chapter("2. A merged change adds a worker and a name");
    let edits = [
        ("cluster.yaml", "count: 3", "count: 4"),
        ("dns.yaml", "value: api}\n", "value: api}\n    - {name: grafana, type: CNAME, value: api}\n"),
    ];
    print(&origin.merge("add-worker", "Add a worker and a name for Grafana", PROJECT, &edits)?);
    print("\n");
    let second = next_applied(origin, Some(&first)).await?;
    show(&second, false);

    chapter("3. Someone points api.lab.test elsewhere by hand; trueup puts it back");
    edit_by_hand(folder).await?;
    let third = next_applied(origin, Some(&second)).await?;
    show(&third, false);

    chapter("4. More memory restarts the control plane, one node at a time");
    let edits = [("cluster.yaml", "memory: 8GiB", "memory: 10GiB"), ("cluster.yaml", "soak: 30s", "soak: 1s")];
    print(&origin.merge("roll", "Give the control plane more memory", PROJECT, &edits)?);
    follow_rollout(origin, third).await?;

    chapter("5. A node fails its check on too little memory, and the change is rolled back");
    let edits = [
        ("cluster.yaml", "memory: 10GiB", "memory: 64MiB"),
        ("cluster.yaml", "soak: 1s", "soak: 1s, timeout: 2s, onFailure: rollback, health: [{agent: true}]"),
    ];
    print(&origin.merge("shrink", "Shrink the control plane", PROJECT, &edits)?);
    let is_rolled_back = |status: &Status| status.report.rollouts.iter().any(|it| it.state == RolloutState::RolledBack);
    print(&format!("\n{}", text::plan(&next_status(origin, is_rolled_back).await?.report)));
    print("With a forge configured, the daemon now opens a pull request that reverts the commit.\n");
    origin.merge("undo", "Revert the shrinking", PROJECT, &[("cluster.yaml", "memory: 64MiB", "memory: 10GiB")])?;
    next_status(origin, |status| status.report.state == Verdict::InSync).await?;

    chapter("6. A commit with a typo is refused whole");
    origin.merge(
        "more-memory",
        "Give the control plane still more",
        PROJECT,
        &[("cluster.yaml", "memory: 10GiB", "memroy: 12GiB")],
    )?;
    let refusal = next_status(origin, |status| status.refused.is_some()).await?;
    print(&refusal.refused.iter().map(|refused| faults::styled(&refused.faults)).collect::<String>());
    print(&format!(
        "The daemon keeps enforcing {}. A revert clears the report.\n",
        refusal.revision.as_deref().map_or("nothing", short)
    ));
    origin.merge("revert", "Revert the typo", PROJECT, &[("cluster.yaml", "memroy: 12GiB", "memory: 10GiB")])?;
    next_status(origin, |status| status.refused.is_none()).await?;

    chapter("7. The status branch tells the story: git log trueup/status");
    print(&origin.status_log()?);
    Ok(())
}

/// Shows the waves, and then each node as the status branch reports it done.
async fn follow_rollout(origin: &Origin, mut last: Status) -> Result<(), Problem> {
    let begun = next_status(origin, |status| status.revision != last.revision).await?;
    let waves = Report { resources: Vec::new(), ..begun.report };
    print(&format!("\n{}", text::styled(&text::plan_lines(&waves))));
    loop {
        last = next_applied(origin, Some(&last)).await?;
        print("\n");
        show(&last, false);
        if last.report.rollouts.is_empty() {
            return Ok(());
        }
    }
}

async fn next_status(origin: &Origin, is_awaited: impl Fn(&Status) -> bool) -> Result<Status, Problem> {
    let arrival = async {
        loop {
            match origin.status().filter(&is_awaited) {
                Some(status) => return status,
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, arrival)
        .await
        .map_err(|_| Problem::new("the daemon did not get there in time").hint("run with --log-level debug to see why"))
}

async fn next_applied(origin: &Origin, before: Option<&Status>) -> Result<Status, Problem> {
    next_status(origin, |status| status.last_applied.as_ref() != before.and_then(|before| before.last_applied.as_ref()))
        .await
}

/// `briefly` leaves out the fields.
fn show(status: &Status, briefly: bool) {
    let Some(applied) = &status.last_applied else { return };
    let brief = |resource: &ResourceReport| ResourceReport {
        changes: if briefly { Vec::new() } else { resource.changes.clone() },
        ..resource.clone()
    };
    print(&text::styled(&text::resource_lines(applied.resources.iter().map(brief).collect::<Vec<_>>().iter())));
    print(&format!(
        "\nApplied {}: {}. Now: {}\n",
        short(&applied.revision),
        applied_summary(&applied.resources),
        status.report.summary
    ));
}

async fn edit_by_hand(folder: &Path) -> Result<(), Faults> {
    let servers: Value =
        serde_json::from_slice(&std::fs::read(folder.join("sim.json"))?).map_err(std::io::Error::from)?;
    let [url, key] = ["url", "apiKey"].map(|key| servers["dns"][key].as_str().unwrap_or_default());
    let rrset = json!({"name": "api.lab.test.", "type": "A", "ttl": 60, "changetype": "REPLACE", "records": [{"content": "192.0.2.99"}]});
    let send = async {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build()?;
        let request = client.patch(format!("{url}/api/v1/servers/localhost/zones/lab.test.")).header("X-API-Key", key);
        request.json(&json!({"rrsets": [rrset]})).send().await?.error_for_status()
    };
    send.await.map(drop).map_err(|error| Problem::new(format!("the hand edit failed: {error}")).into())
}

fn invite(folder: &Path, config: &Path, address: SocketAddr) {
    chapter("It keeps running. Ctrl-C stops it and removes its files");
    let (folder, config) = (folder.display(), config.display());
    print(&format!(
        "The status page is at http://{address}/\n\n\
         git clone {folder}/infra.git && cd infra\n\
         $EDITOR {PROJECT}/cluster.yaml\n\
         trueup --config {config} plan {PROJECT}\n\
         git commit -am 'Try something' && git push\n\
         trueup --config {config} status\n\
         git fetch && git show origin/trueup/status:README.md\n"
    ));
}
