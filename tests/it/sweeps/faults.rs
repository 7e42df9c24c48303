//! What goes wrong at a write. Each fault plays out in full, and leaves the servers in order again.

use super::snapshot::Snapshot;
use super::stage::Stage;
use super::tap::libvirt::{DEFINE_SECRET, END_OF_UPLOAD};
use super::tap::{Caught, Server, Write};
use crate::support::action::{put, read};
use crate::support::http;
use crate::support::process::Background;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

/// A run that is waiting out a lasting fault is killed after this, which is one more thing that it must survive.
const PATIENCE: Duration = Duration::from_millis(1500);
/// Goes before a guest's id in that of its scratch guest.
const SCRATCH: &str = "900000";
const THEIR_NOTE: &str = "edited by hand";

pub struct Fault {
    pub name: &'static str,
    pub applies_to: fn(&Write) -> bool,
    /// It strikes at the last look before the write, if there is one. Calls that take no digest can do no better.
    pub is_early: bool,
    pub request_limit: Option<&'static str>,
    pub play: fn(&mut Scene, Caught) -> Result<(), String>,
}

pub struct Scene<'a> {
    pub stage: &'a Stage<'a>,
    pub write: &'a Write,
    pub run: Option<Background>,
    /// What the runs so far have printed.
    pub log: String,
    pub traces: Traces,
}

/// What the fault itself did to the end state.
#[derive(Default)]
pub struct Traces {
    /// Texts that must still be there.
    pub edits: Vec<String>,
    /// Subjects that hold one of these cannot be compared with the undisturbed run's.
    pub upset: Vec<String>,
    /// Nor can facts that start with one of these.
    pub upset_facts: Vec<&'static str>,
    /// A record that must still be there, as its zone and name.
    pub record: Option<(String, String)>,
    /// A text that facts may have or lack.
    pub optional_text: Option<&'static str>,
    /// In place of the story's.
    pub exit_code: Option<i32>,
}

const ANY: Fault = Fault { name: "", applies_to: |_| true, is_early: false, request_limit: None, play: |_, _| Ok(()) };

pub const FAULTS: &[Fault] = &[
    Fault { name: "kill", play: kill, ..ANY },
    Fault { name: "kill-during-task", applies_to: starts_task, play: kill_during_task, ..ANY },
    Fault { name: "lost-reply", play: lose_reply, ..ANY },
    Fault { name: "error", play: refuse, ..ANY },
    Fault { name: "error-after-acting", applies_to: is_http, play: fail_after_acting, ..ANY },
    Fault { name: "timeout", request_limit: Some("2s"), play: never_answer, ..ANY },
    Fault { name: "failed-task", applies_to: starts_task, play: fail_task, ..ANY },
    Fault { name: "stale-lists", applies_to: is_http, play: freeze_lists, ..ANY },
    Fault { name: "no-rights", applies_to: is_http, play: revoke_rights, ..ANY },
    Fault { name: "dead-host", play: kill_host, ..ANY },
    Fault { name: "lost-quorum", applies_to: |write| write.call.server == Server::Proxmox, play: lose_quorum, ..ANY },
    Fault { name: "reused-vmid", applies_to: is_to_guest, is_early: true, play: reuse_vmid, ..ANY },
    Fault { name: "hand-edit", applies_to: can_be_edited, play: edit_by_hand, ..ANY },
];

fn starts_task(write: &Write) -> bool {
    write.task.is_some()
}

fn is_http(write: &Write) -> bool {
    write.call.server != Server::Libvirt
}

fn is_to_guest(write: &Write) -> bool {
    write.call.server == Server::Proxmox && write.call.object.is_some()
}

/// On libvirt, the register and the marks of pools are written beside a domain's steps. While one of those writes is
/// caught, the tap may be holding a definition between its call and its arrival, where no client can see an edit.
fn can_be_edited(write: &Write) -> bool {
    match write.call.server {
        Server::Libvirt => !write.call.label.starts_with(DEFINE_SECRET),
        _ => write.call.object.is_some() && !write.call.label.contains(" of "),
    }
}

impl Scene<'_> {
    /// Lets the run end by itself, or kills it when `patience` has run out.
    pub fn end_run(&mut self, patience: Option<Duration>) -> Result<Option<i32>, String> {
        self.stage.tap.resume();
        let Some(mut run) = self.run.take() else { return Ok(None) };
        let deadline = Instant::now() + patience.unwrap_or(Duration::from_secs(150));
        while !run.has_ended() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        let code = run.has_ended().then(|| run.exit_code());
        self.log += &format!("--- a run that ended with {:?}\n{}", code.flatten(), run.log());
        drop(run);
        self.stage.tap.drain();
        match code {
            Some(Some(0..=2)) => Ok(code.flatten()),
            None if patience.is_some() => Ok(None),
            None => Err("a run did not end".into()),
            Some(_) => Err("a run crashed".into()),
        }
    }

    /// The fault lasts through this run and the whole of another.
    fn endure(&mut self) -> Result<(), String> {
        self.end_run(Some(PATIENCE))?;
        self.run = Some(self.stage.start_apply());
        self.end_run(Some(PATIENCE)).map(drop)
    }

    /// After a fault that struck once, a run may fail, but it may not claim a success that it did not have.
    fn see_out(&mut self) -> Result<(), String> {
        if self.end_run(None)? == Some(0) {
            self.stage.limit_requests(None);
            self.expect_rest(0).map_err(|why| format!("the disturbed run reported success, but {why}"))?;
        }
        Ok(())
    }

    /// Another run finds nothing to write.
    pub fn expect_rest(&mut self, exit_code: i32) -> Result<(), String> {
        let before = self.stage.tap.state().writes.len();
        self.run = Some(self.stage.start_apply());
        let code = self.end_run(None)?;
        match self.stage.tap.state().writes.get(before) {
            Some(write) => Err(format!("a further run wrote again: {}", write.call.label)),
            None if code != Some(exit_code) => Err(format!("a further run ended with {code:?}")),
            None => Ok(()),
        }
    }

    fn cause(&self, path: &str, body: Value) {
        self.stage.lab.cause(path, body);
    }

    /// The Proxmox host that the write is for.
    fn host(&self) -> &str {
        let mut words = self.write.call.label.split(['/', ' ']);
        words.find(|word| word.starts_with("pve")).unwrap_or("pve1")
    }

    fn object(&self) -> &str {
        self.write.call.object.as_deref().unwrap()
    }
}

fn kill(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let caught = caught.deliver();
    scene.stage.tap.state().cut_off = vec![Server::Proxmox, Server::Dns, Server::Libvirt];
    scene.end_run(Some(Duration::ZERO))?;
    drop(caught);
    // What the dead process had already sent must not arrive in the middle of the next run.
    std::thread::sleep(Duration::from_millis(50));
    scene.stage.tap.state().cut_off.clear();
    Ok(())
}

/// The next run meets the task still at work.
fn kill_during_task(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let task = json!({"type": scene.write.task});
    scene.cause("hold", task.clone());
    // A file that is still there is deleted once more, which does no harm.
    scene.traces.upset.push("for imgdel".into());
    kill(scene, caught)?;
    let mut run = scene.stage.start_apply();
    let deadline = Instant::now() + PATIENCE;
    while !run.has_ended() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    scene.run = Some(run);
    scene.cause("release", task);
    scene.end_run(None).map(drop)
}

fn lose_reply(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    drop(caught.deliver());
    scene.see_out()
}

fn refuse(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    // An image whose upload is refused is cleared away, as a Proxmox task that fails clears up after itself.
    if scene.write.call.label == END_OF_UPLOAD && scene.write.repeats == 0 {
        scene.traces.upset = ["create volume base-image", "delete volume base-image"].map(String::from).into();
    }
    // If this was to make the register, a guest that is created meanwhile does not say in its mark that there is one.
    if scene.write.call.label.starts_with(DEFINE_SECRET) && scene.write.repeats == 0 {
        scene.traces.optional_text = Some(" registered=1");
    }
    caught.fail();
    scene.see_out()
}

/// As when a proxy, or a host that forwards, gives up waiting.
fn fail_after_acting(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    caught.deliver().fail();
    scene.see_out()
}

fn never_answer(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let _unanswered = caught.deliver();
    scene.see_out()
}

fn fail_task(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let mut words = scene.write.call.label.split(' ');
    let (method, path) =
        (words.next(), percent_encoding::percent_decode_str(words.next().unwrap()).decode_utf8_lossy());
    let path = format!("^{}$", regex::escape(&path));
    scene.cause("faults", json!({"method": method, "path": path, "action": "fail-task", "times": 1}));
    // A guest whose rebuild has failed is started again meanwhile, and the next try begins anew.
    if scene.stage.story.rebuilds_guests {
        scene.traces.upset_facts = vec!["boots ", "qmshutdown ", "qmstart ", "vzshutdown ", "vzstart "];
        scene.traces.upset.push(format!("guest {SCRATCH}"));
    }
    // A node that does not start sets off the rollback early, and the marks give that as its cause. All else must still
    // be as it was before the change.
    if let Some(failing) = scene.stage.story.failing_node
        && scene.write.task.as_deref() == Some("qmstart")
    {
        scene.traces.upset_facts = vec!["boots ", "qmshutdown ", "qmstart ", "description "];
        let never_gets_its_turn = scene.object() != failing && scene.write.repeats == 0;
        if never_gets_its_turn && scene.stage.story.rebuilds_guests {
            scene.traces.upset.push(format!("guest {failing}"));
        }
    }
    caught.deliver().answer();
    scene.see_out()
}

/// Lists stay as trueup last got them before the write.
fn freeze_lists(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    scene.stage.tap.state().lists_are_stale = true;
    caught.deliver().answer();
    scene.endure()?;
    scene.stage.tap.state().lists_are_stale = false;
    Ok(())
}

/// Proxmox then answers with empty lists, and PowerDNS with 401.
fn revoke_rights(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let (stage, server) = (scene.stage, scene.write.call.server);
    let grant = |acl: Value| match server {
        Server::Dns => stage.tap.state().dns_key_is_revoked = acl == json!({}),
        _ => drop(stage.lab.cause("tokens", json!({"id": "trueup@pve!sim", "acl": acl}))),
    };
    let caught = caught.deliver();
    grant(json!({}));
    caught.answer();
    scene.endure()?;
    grant(json!({"/": ["*"]}));
    Ok(())
}

/// The host dies between tasks, since one that is cut short leaves a lock that only a person may lift.
fn kill_host(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let (stage, server, host) = (scene.stage, scene.write.call.server, format!("hosts/{}", scene.host()));
    let set_up = |up: bool| match server {
        Server::Proxmox => drop(stage.lab.cause(&host, json!({"up": up}))),
        other => stage.tap.state().cut_off = if up { Vec::new() } else { vec![other] },
    };
    // If the template's host dies while the guest is down, the guest is started again until that host is back.
    if scene.write.call.object.as_ref().is_some_and(|vmid| vmid.starts_with(SCRATCH)) {
        scene.traces.upset_facts = vec!["boots ", "qmshutdown ", "qmstart "];
    }
    let caught = caught.deliver();
    stage.await_tasks();
    set_up(false);
    drop(caught);
    scene.endure()?;
    set_up(true);
    Ok(())
}

fn lose_quorum(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    scene.stage.await_tasks();
    scene.cause("quorum", json!({"quorate": false}));
    caught.deliver().answer();
    scene.endure()?;
    scene.cause("quorum", json!({"quorate": true}));
    Ok(())
}

/// Someone destroys the guest, if it exists yet, and makes one of their own with its id. Later they remove that.
fn reuse_vmid(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let (stage, vmid) = (scene.stage, scene.object().to_owned());
    stage.await_tasks();
    let (path, subject, ours) =
        (format!("guests/{vmid}"), format!("guest {vmid}"), stage.lab.guest(vmid.parse().unwrap()));
    let (kind, slot) = if scene.write.call.label.contains("/lxc") { ("lxc", "rootfs") } else { ("qemu", "scsi0") };
    let host = ours["host"].as_str().unwrap_or(scene.host()).to_owned();
    let config = json!({slot: format!("local-lvm:vm-{vmid}-disk-7,size=1G"), "description": "theirs"});
    scene.cause(&format!("{path}/restore"), json!({"host": host, "config": config}));
    scene.cause(&path, json!({"running": ours["running"] == true}));
    let stranger = || Snapshot::take(stage).about(|about| about == subject);
    let before = stranger();
    caught.deliver().answer();
    scene.endure()?;
    stage.await_tasks();
    stranger().must_equal(&before, "the guest that took over the id was touched")?;

    scene.cause(&path, json!({"running": false}));
    let door = &stage.lab.sim["hosts"]["pve1"];
    let url = format!("{}/api2/json/nodes/{host}/{kind}/{vmid}?purge=1", door["url"].as_str().unwrap());
    let token = format!("PVEAPIToken={}", door["token"].as_str().unwrap());
    http::call("DELETE", &url, &[("Authorization", &token)], &Value::Null);
    stage.await_tasks();
    // Ours is lost with its disks, and its successor has another history, lease and records.
    let scratch = format!("guest {SCRATCH}{vmid}");
    scene.traces.upset = [subject.as_str(), scratch.as_str(), "qmclone", "most VMs down", "kube-worker-0", "_trueup"]
        .map(String::from)
        .into();
    scene.traces.upset.push("counters".into());
    // Its successor is created with the change, and so takes no turn that could fail. The other node gets the change too.
    if stage.story.failing_node == Some(&vmid) {
        scene.traces.exit_code = Some(0);
        scene.traces.upset.push("guest 201".into());
    }
    recreate_what_is_missing(stage);
    // Leases go out in the order of starting. A guest that was stopped for a rebuild is started again if that is held.
    scene.traces.upset_facts = vec!["interfaces "];
    if vmid.starts_with(SCRATCH) {
        scene.traces.upset_facts.extend(["vzstart ", "vzshutdown "]);
    }
    Ok(())
}

/// As a user would who has no backup.
fn recreate_what_is_missing(stage: &Stage) {
    let plan = stage.lab.run(&["plan", "-o", "json"]).json();
    let missing = plan["resources"].as_array().unwrap().iter().filter(|resource| resource["state"] == "missing");
    let mut project: Value = read(stage.lab.dir().join("trueup.yaml"));
    put(&mut project, "spec.recreate", missing.map(|resource| resource["id"].clone()).collect());
    stage.lab.write("trueup.yaml", serde_yaml::to_string(&project).unwrap());
}

/// Someone changes what trueup does not manage, in the object that it has read and is about to write.
fn edit_by_hand(scene: &mut Scene, caught: Caught) -> Result<(), String> {
    let (stage, call) = (scene.stage, &scene.write.call);
    let is_deletion = call.label.starts_with("DELETE") && !call.label.contains("metadata");
    match (call.server, stage.kvm) {
        (Server::Proxmox, _) => {
            stage.await_tasks();
            let (key, value) = if call.label.contains("/lxc") { ("tty", "5") } else { ("keyboard", "de") };
            stage.lab.edit_guest(scene.object().parse().unwrap(), json!({key: value}));
            if !scene.object().starts_with(SCRATCH) {
                scene.traces.edits.push(format!("{key} \"{value}\""));
            }
            caught.deliver().answer();
            if key == "tty" && stage.story.name == "rebuild-container" {
                return undo_edit_that_holds(scene);
            }
        }
        (Server::Libvirt, Some(kvm)) => {
            // libvirt has no conditional write, so the edit comes between two calls, not between a call and its arrival.
            let caught = caught.deliver();
            for domain in
                kvm.list("list --all --name").iter().filter(|name| ["vm", "k8s-cp-1"].contains(&name.as_str()))
            {
                kvm.virsh(&format!("desc {domain} --config --title '{THEIR_NOTE}'"));
                scene.traces.edits.push(format!("<title>{THEIR_NOTE}</title>"));
            }
            caught.answer();
        }
        _ => {
            let (zone, name) = (scene.object().to_owned(), format!("by-hand.{}", scene.object()));
            stage.lab.dns.api.replace(&zone, &name, "TXT", &format!("\"{THEIR_NOTE}\""));
            scene.traces.upset.push(name.clone());
            // The zone may be about to go, whatever this write is.
            let is_doomed = is_deletion || stage.story.destroys_guests && zone.trim_end_matches('.') == "old.test";
            scene.traces.record = (!is_doomed).then_some((zone, name));
            caught.deliver().answer();
        }
    }
    scene.see_out()
}

/// A container is not rebuilt while that would lose a setting. Its owner reads so, and removes it.
fn undo_edit_that_holds(scene: &mut Scene) -> Result<(), String> {
    scene.see_out()?;
    let plan = scene.stage.lab.plan().all();
    if plan.contains("which would lose `tty`") {
        scene.stage.lab.edit_guest(scene.object().parse().unwrap(), json!({"tty": null}));
        scene.traces.edits.clear();
        scene.traces.upset_facts = vec!["vzshutdown ", "vzstart "];
        scene.traces.upset.push(format!("guest {SCRATCH}"));
    }
    Ok(())
}
