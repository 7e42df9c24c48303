//! Every story, times every fault, times every write. `docs/dev/testing.md` says what each case must show.

mod case;
mod faults;
mod snapshot;
mod stage;
mod stories;
mod tap;

use case::{Case, Undisturbed, Verdict};
use faults::FAULTS;
use regex::Regex;
use stage::Hypervisor;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use stories::{STORIES, Story};

/// For a sweep that runs beside the other tests.
const WORKERS: usize = 3;
/// For the whole sweep, which has the machine to itself. A case spends most of its time waiting.
const WORKERS_PER_CORE: usize = 4;

/// Gives the results in the order of the items.
fn in_parallel<T: Sync, R: Send>(items: &[T], workers: usize, work: impl Fn(&T, &Hypervisor) -> R + Sync) -> Vec<R> {
    let (queue, results) = (Mutex::new(items.iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                let hypervisor = Hypervisor::default();
                while let Some((place, item)) = next() {
                    let result = work(item, &hypervisor);
                    results.lock().unwrap().push((place, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

fn cases_of(undisturbed: &Undisturbed) -> Vec<Case<'_>> {
    let at_each_write =
        |fault| (0..undisturbed.writes.len()).map(move |position| Case { undisturbed, fault, position });
    FAULTS.iter().flat_map(at_each_write).filter(|case| (case.fault.applies_to)(case.write())).collect()
}

/// `pick` gets the cases of each story in turn.
fn sweep(stories: &[&'static Story], workers: usize, pick: impl FnMut(Vec<Case>) -> Vec<Case>) {
    let undisturbed = in_parallel(stories, WORKERS, |story, hypervisor| Undisturbed::run(story, hypervisor));
    let cases: Vec<Case> = undisturbed.iter().map(cases_of).flat_map(pick).collect();
    println!("{} cases", cases.len());
    let verdicts = in_parallel(&cases, workers, |case, hypervisor| {
        let attempt = || {
            catch_unwind(AssertUnwindSafe(|| case.run(hypervisor)))
                .unwrap_or(Verdict::Failed("the harness panicked".into()))
        };
        let verdict = (0..3).map(|_| attempt()).find(|verdict| !matches!(verdict, Verdict::NotReached));
        let (name, label) = (case.name(), &case.write().call.label);
        match &verdict {
            Some(Verdict::Failed(why)) => println!("FAILED {name} ({label}): {why}"),
            Some(_) => println!("ok {name} ({label})"),
            None => println!("not reached {name} ({label})"),
        }
        verdict
    });
    let has_failed = |(_, verdict): &(&Case, &Option<Verdict>)| matches!(verdict, Some(Verdict::Failed(_)));
    let failed: Vec<_> = cases.iter().zip(&verdicts).filter(has_failed).map(|(case, _)| case.name()).collect();
    let reached = verdicts.iter().flatten().count();
    println!("{} survived, {} failed, {} not reached", reached - failed.len(), failed.len(), cases.len() - reached);
    assert!(failed.is_empty(), "TRUEUP_SWEEP='^({})$' tests/everything faults", failed.join("|"));
    assert!(reached * 2 > cases.len(), "most faults never struck");
}

/// One fault in one story, at the writes whose label holds this word.
fn sweep_some(story: &str, fault: &str, word: &str) {
    let stories: Vec<_> = STORIES.iter().filter(|known| known.name == story).collect();
    let is_wanted = |case: &Case| case.fault.name == fault && case.write().call.label.contains(word);
    sweep(&stories, WORKERS, |cases| cases.into_iter().filter(is_wanted).collect());
}

/// Two cases of each story. The one whose guest boots would take as long as all the others, and is left out.
#[test]
#[ignore = "needs PowerDNS and libvirt"]
fn a_sample_of_faults_is_survived() {
    let seed = std::env::var("TRUEUP_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let stories: Vec<_> = STORIES.iter().filter(|story| story.name != "libvirt").collect();
    sweep(&stories, WORKERS, |cases| random.choose_multiple(cases, 2));
}

#[test]
#[ignore = "needs PowerDNS and libvirt"]
fn a_domain_that_is_edited_in_the_middle_of_a_step_keeps_the_edit() {
    sweep_some("libvirt-rebuild", "hand-edit", "volume");
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_rebuild_that_is_done_with_its_scratch_guest_does_not_mind_who_takes_the_id() {
    sweep_some("rebuild-vm-elsewhere", "reused-vmid", "DELETE");
}

#[test]
#[ignore = "needs PowerDNS"]
fn a_rebuild_is_made_once_however_a_write_to_the_register_ends() {
    sweep_some("rebuild-container", "kill", "/mapping/usb");
    sweep_some("rebuild-vm", "error-after-acting", "/mapping/usb");
}

#[test]
#[ignore = "needs PowerDNS and libvirt, and takes hours"]
fn every_fault_at_every_write_on_request() {
    let wanted = Regex::new(&std::env::var("TRUEUP_SWEEP").unwrap_or_default()).unwrap();
    // A story has to run before its writes are known, so any likely number will do here.
    let may_match = |story: &&Story| {
        FAULTS
            .iter()
            .any(|fault| (1..100).any(|number| wanted.is_match(&format!("{}/{}/{number}", story.name, fault.name))))
    };
    let stories: Vec<_> = STORIES.iter().filter(may_match).collect();
    let workers = WORKERS_PER_CORE * std::thread::available_parallelism().unwrap().get();
    sweep(&stories, workers, |cases| cases.into_iter().filter(|case| wanted.is_match(&case.name())).collect());
}
