//! The daemon's copy of the repository: it mends itself, and does not grow for ever.

use crate::daemon::{await_correction, once, set_source, with_origin, www};
use crate::support::forge::{Forge, Product};
use crate::support::git::{PASSWORD, git};
use crate::support::lab::{Lab, Run};
use crate::support::manifest;
use crate::support::process::succeed;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
}

fn copy(lab: &Lab) -> PathBuf {
    entries(&lab.root.path().join("cache")).find(|path| path.extension().is_some_and(|end| end == "git")).unwrap()
}

fn object_files(copy: &Path) -> Vec<PathBuf> {
    entries(&copy.join("objects")).flat_map(|folder| entries(&folder).collect::<Vec<_>>()).collect()
}

/// Rewrites the object files whose paths hold `part`.
fn spoil(copy: &Path, part: &str, change: fn(&mut Vec<u8>)) {
    let chosen: Vec<_> = object_files(copy).into_iter().filter(|path| path.to_string_lossy().contains(part)).collect();
    assert!(!chosen.is_empty());
    for path in chosen {
        let mut bytes = fs::read(&path).unwrap();
        change(&mut bytes);
        fs::remove_file(&path).and_then(|()| fs::write(&path, bytes)).unwrap();
    }
}

#[test]
fn every_kind_of_damage_is_mended_within_the_pass() {
    type Damage = fn(&Path);
    let damages: [(&str, Damage); 9] = [
        ("empty objects", |copy| spoil(copy, "/", Vec::clear)),
        ("a short pack", |copy| spoil(copy, ".pack", |bytes| bytes.truncate(40))),
        ("a garbled pack", |copy| {
            spoil(copy, ".pack", |bytes| bytes.iter_mut().skip(30).rev().skip(20).for_each(|byte| *byte ^= 1))
        }),
        ("a garbled index", |copy| spoil(copy, ".idx", |bytes| bytes.fill(7))),
        ("no packs", |copy| fs::remove_dir_all(copy.join("objects/pack")).unwrap()),
        ("a garbled ref", |copy| fs::write(copy.join("refs/remotes/origin/main"), "\0\0").unwrap()),
        ("a garbled accepted ref", |copy| fs::write(copy.join("refs/trueup/accepted"), "").unwrap()),
        ("a garbled configuration", |copy| fs::write(copy.join("config"), "[[[").unwrap()),
        ("a file in its place", |copy| fs::remove_dir_all(copy).and_then(|()| fs::write(copy, "")).unwrap()),
    ];
    let (lab, origin) = with_origin();
    let server = origin.serve(false);
    let source = serde_json::json!({"url": server.url, "username": "bot", "password": PASSWORD});
    set_source(&lab, source);
    once(&lab).exits(0);
    for (name, damage) in damages {
        for has_new_commit in [false, true] {
            damage(&copy(&lab));
            let revision = if has_new_commit { origin.commit() } else { origin.force_push() };
            let run = once(&lab);
            assert_eq!(
                (run.code, &origin.status()["revision"]),
                (0, &revision.clone().into()),
                "{name}: {}",
                run.all()
            );
            assert_eq!(
                succeed(git(&copy(&lab)).args(["rev-parse", "refs/trueup/accepted"])).trim(),
                revision,
                "{name}"
            );
        }
    }
}

#[test]
fn a_lost_folder_is_damage_and_no_fault_of_the_revision() {
    let (lab, origin) = with_origin();
    lab.write("sites/all/lab/trueup.yaml", manifest("Project", "lab", ""));
    lab.write("sites/all/lab/names/public/www.yaml", www("192.0.2.1"));
    origin.commit();
    set_source(&lab, serde_json::json!({"path": "sites/all/lab"}));
    once(&lab).exits(0);
    for folder in ["sites", "sites/all/lab", "sites/all/lab/names"] {
        let copy = copy(&lab);
        for pack in object_files(&copy).into_iter().filter(|path| path.extension().is_some_and(|end| end == "pack")) {
            let contents = fs::File::open(&pack).unwrap();
            fs::remove_file(pack.with_extension("idx")).and_then(|()| fs::remove_file(&pack)).unwrap();
            succeed(git(&copy).arg("unpack-objects").stdin(contents));
        }
        let id = origin.in_work_tree(&["rev-parse", &format!("HEAD:{folder}")]);
        fs::remove_file(copy.join("objects").join(&id[..2]).join(&id[2..])).unwrap();
        once(&lab).exits(0).says("anew");
    }
}

#[test]
#[ignore = "needs root and git"]
fn a_source_that_belongs_to_another_user_is_no_damage() {
    let (lab, origin) = with_origin();
    once(&lab).exits(0);
    let kept = object_files(&copy(&lab));
    succeed(Command::new("chown").args(["-R", "65534"]).arg(&origin.path));
    once(&lab).exits(2).says("safe.directory");
    assert_eq!(object_files(&copy(&lab)), kept);
}

#[test]
#[ignore = "needs root, setpriv and git"]
fn a_copy_that_another_user_has_written_to_is_set_aside() {
    let (lab, origin) = with_origin();
    once(&lab).exits(0);
    succeed(Command::new("chown").args(["-R", "65534"]).arg(copy(&lab)));
    lab.declare(www("192.0.2.2"));
    let revision = origin.commit();
    let trueup = lab.command(&[]);
    let mut command = Command::new("setpriv");
    command.env_clear().envs(trueup.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(["--bounding-set=-all", "--inh-caps=-all"]).arg(trueup.get_program()).args(["run", "--once"]);
    Run::of(&mut command).exits(0).says(".discarded");
    assert_eq!(origin.status()["revision"], revision);
}

#[test]
fn what_no_ref_needs_is_dropped_and_the_accepted_revision_is_kept() {
    let (lab, origin) = with_origin();
    let good = origin.force_push();
    once(&lab).exits(0);
    lab.declare(www("not-an-address"));
    let bytes = || object_files(&copy(&lab)).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>();
    for _ in 0..8 {
        lab.write("blob.bin", std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect::<Vec<_>>());
        origin.in_work_tree(&["add", "-A"]);
        origin.in_work_tree(&["commit", "-q", "--amend", "-m", "Rewritten"]);
        origin.force_push();
        once(&lab).exits(2).omits("anew");
        assert!(bytes() < 15 << 20, "{}", bytes());
    }
    for number in 0..300 {
        fs::write(copy(&lab).join(format!("objects/pack/pack_git2_{number}")), "an interrupted fetch").unwrap();
    }
    once(&lab).exits(2).omits("anew");
    assert!(object_files(&copy(&lab)).len() < 10);
    succeed(git(&copy(&lab)).args(["fsck", "--full"]));
    let _daemon = lab.spawn(&["run"]);
    await_correction(&lab, "192.0.2.1");
    assert_eq!(origin.status()["revision"], good);
}

#[test]
fn a_closed_pull_request_does_not_keep_its_objects() {
    let lab = Lab::new();
    let forge = Forge::of(&lab, Product::GitHub);
    for address in ["192.0.2.1", "192.0.2.2"] {
        lab.declare(www(address));
        let number = forge.open(false);
        once(&lab).exits(0);
        let pulls = entries(&lab.root.path().join("cache")).find(|path| path.to_string_lossy().ends_with("-pulls.git"));
        let refs = succeed(git(&pulls.unwrap()).args(["for-each-ref", "--format=%(refname:lstrip=4)"]));
        assert_eq!(refs, format!("heads/main\npull/{number}/head\n"));
        forge.data().pulls[number - 1].is_closed = true;
    }
}
