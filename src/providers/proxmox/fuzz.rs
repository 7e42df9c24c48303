//! Property strings and descriptions, which anyone with a login can edit.

use super::description;
use super::properties::Properties;
use crate::base::fuzz::{self, pick};
use crate::base::mark::{Mark, Stamp};

const SAMPLES: [(&str, &str); 7] = [
    ("mp1", "volume=/srv/year=2026,mp=/data"),
    ("scsi0", "local-lvm:vm-100-disk-0,discard=on,size=32G"),
    ("mp0", "volume=shared:400/vm-400-disk-1.raw,mp=/srv/my data,backup=1"),
    ("net0", "virtio=BC:24:11:AA:BB:CC,bridge=vmbr0,tag=5"),
    ("agent", "1,fstrim_cloned_disks=0"),
    ("startup", "order=2,up=60"),
    ("features", "nesting=1,mount=nfs;cifs"),
];

#[test]
fn writing_one_property_loses_no_other() {
    for (key, sample) in SAMPLES {
        fuzz::text(1000, &[sample], |text| {
            let read = Properties::parse(key, text);
            let mut changed = read.clone();
            changed.set("another", Some("1".into()));
            let mut again = Properties::parse(key, &changed.to_string());
            assert_eq!((again.get("another"), again.to_string()), (Some("1"), changed.to_string()));
            again.set("another", None);
            assert!(again.agrees_with(&read) && read.agrees_with(&again), "{read:?} became {again:?}");
            true
        });
    }
}

#[test]
fn spellings_of_a_property_string_agree() {
    fuzz::property(1000, |rng| {
        let (yes, no) = (pick(rng, &["1", "on", "yes", "true", "ON"]), pick(rng, &["0", "off", "no", "false", "OFF"]));
        let volume = format!("{}shared:vm-1-disk-0", pick(rng, &["", "file=", "volume="]));
        let mut parts = [volume, format!("ssd={yes}"), format!("backup={no}"), "size=1G".into()];
        rng.shuffle(&mut parts);
        let spelt = Properties::parse("scsi0", &parts.join(","));
        assert!(spelt.agrees_with(&Properties::parse("scsi0", "shared:vm-1-disk-0,backup=0,size=1G,ssd=1")), "{spelt}");
        assert!(!spelt.agrees_with(&Properties::parse("scsi0", "shared:vm-1-disk-0,backup=1,size=1G,ssd=1")));
    });
}

#[test]
fn an_edited_description_keeps_its_mark_or_none_and_can_be_marked_again() {
    let mark = Mark::new("lab", "ProxmoxVM/db".into(), "204");
    let corpus = [description::join("Notes\n\n<!-- theirs -->", Some(&mark)), "a\r\r\nb".into()];
    fuzz::text(3000, &corpus, |edited| {
        let (text, stamp) = description::split(edited, "204");
        assert!(stamp.mark().is_none_or(|found| *found == mark));
        // An object with an unreadable mark is never written to.
        if matches!(stamp, Stamp::Unreadable(_)) {
            return false;
        }
        let again = description::split(&description::join(&text, Some(&mark)), "204");
        assert_eq!(again, (text, Stamp::Marked(mark.clone())));
        true
    });
}
