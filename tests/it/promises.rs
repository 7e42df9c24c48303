//! The first eight promises in `docs/safety.md`, in their order. `register` has the next two.

use crate::support::lab::Lab;
use crate::support::{manifest, until, vm, zone};
use serde_json::json;

const PUBLISHED: &str = "nics: {net0: {address: 192.0.2.5/24}}, dns: {zone: lab.test}";

fn with_published_guest() -> Lab {
    let lab = Lab::new();
    lab.declare(zone("lab.test", "") + &vm("db", 204, PUBLISHED).replace("pve1", "pve3"));
    lab.converge();
    lab
}

fn address_of_db(lab: &Lab) -> Vec<String> {
    lab.dns.api.values("lab.test", "db.lab.test", "A")
}

mod unseen_is_not_absent {
    use super::*;

    fn use_token(lab: &Lab, acl: serde_json::Value) {
        let made = lab.cause("tokens", json!({"id": "ops@pve!limited", "acl": acl}));
        lab.configure(|config| config["providers"]["pve"]["token"] = made["token"].clone());
    }

    #[test]
    fn a_guest_on_a_dead_host_is_neither_created_nor_destroyed_and_keeps_its_records() {
        let lab = with_published_guest();
        lab.cause("hosts/pve3", json!({"up": false}));
        lab.apply_without_writes().exits(2).says("its host pve3 is offline");
        lab.declare(zone("lab.test", ""));
        lab.policy("destroy: [ProxmoxVM/db]");
        lab.apply_without_writes().exits(2).says("could not be read: 204").omits("matches no orphan");
    }

    #[test]
    fn a_guest_that_the_token_cannot_see_is_not_created_again_and_keeps_its_records() {
        let lab = with_published_guest();
        use_token(&lab, json!({"/": ["*"], "/vms/204": []}));
        lab.apply_without_writes().exits(2).says("cannot see").says("VM.Audit");
        lab.declare(zone("lab.test", ""));
        lab.apply_without_writes();
        assert_eq!(address_of_db(&lab), ["192.0.2.5"]);
    }

    #[test]
    fn a_token_without_rights_a_lost_quorum_and_a_failed_read_change_nothing() {
        let lab = with_published_guest();
        lab.cause("quorum", json!({"quorate": false}));
        lab.apply_without_writes().exits(2).says("no quorum");
        lab.cause("quorum", json!({"quorate": true}));
        lab.cause(
            "faults",
            json!({"path": "/204/pending", "action": "status", "status": 500, "message": "disk on fire"}),
        );
        lab.apply_without_writes().exits(2).says("disk on fire");
        use_token(&lab, json!({}));
        lab.declare(zone("lab.test", ""));
        lab.apply_without_writes().exits(2).says("Sys.Audit");
    }

    #[test]
    fn a_zone_that_cannot_be_read_is_not_an_empty_one() {
        let lab = with_published_guest();
        for body in ["{}", "<html>"] {
            lab.dns.meddle(move |request, pass_on| {
                Some(if request.uri().path().ends_with("lab.test.") {
                    crate::support::http::respond(200, body)
                } else {
                    pass_on(request)
                })
            });
            lab.apply_without_writes().exits(2).says("could not be read");
        }
    }

    #[test]
    fn records_stay_when_their_guests_provider_is_taken_out_of_the_configuration() {
        let lab = with_published_guest();
        lab.declare(zone("lab.test", ""));
        lab.configure(|config| drop(config["providers"].as_object_mut().unwrap().remove("pve")));
        lab.apply_without_writes().exits(0);
    }
}

mod an_invalid_revision_changes_nothing {
    use super::*;

    #[test]
    fn one_fault_holds_back_the_valid_changes_beside_it() {
        let lab = with_published_guest();
        lab.write("new.yaml", zone("new.test", ""));
        for (fault, cause) in [
            (vm("web", 205, "memroy: 1GiB"), "did you mean `memory`"),
            (vm("web", 205, "cloudInit: {password: {secret: node-pasword}}"), "did you mean `node-password`"),
            (vm("web", 205, "provider: pev"), "no proxmox provider named `pev`"),
            ("kind: [".to_owned(), "not valid YAML"),
        ] {
            lab.write("bad.yaml", fault);
            lab.apply_without_writes().exits(2).says(cause).says("bad.yaml:");
        }
    }

    #[test]
    fn a_subfolder_means_the_whole_project_and_an_empty_checkout_is_an_error() {
        let lab = with_published_guest();
        lab.write("docs/notes.txt", "");
        lab.run(&["plan", "docs"]).exits(0).says("3 unchanged");
        std::fs::remove_file(lab.dir().join("trueup.yaml")).unwrap();
        lab.apply_without_writes().exits(2).says("there is no trueup.yaml");
    }

    #[test]
    fn no_verb_writes_for_a_project_of_another_name() {
        let lab = Lab::new();
        lab.declare(zone("lab.test", ""));
        lab.configure(|config| config["project"] = json!("production"));
        lab.apply_without_writes().exits(2).says("the host configuration is for `production`");
    }
}

mod only_what_is_marked_is_touched {
    use super::*;

    #[test]
    fn what_someone_else_made_is_a_conflict_that_names_the_way_forward() {
        let lab = Lab::new();
        lab.cause("guests", json!([{"vmid": 204, "host": "pve1", "config": {"name": "db"}}, {"vmid": 205, "host": "pve1", "type": "lxc", "config": {}}]));
        lab.dns.api.create_zone("lab.test");
        lab.dns.api.replace("lab.test", "www.lab.test", "A", "192.0.2.9");
        let records = |list: &str| manifest("DnsRecords", "web", &format!("zone: lab.test, records: [{list}]"));
        for (manifests, way_forward) in [
            (vm("db", 204, ""), "lifecycle.adopt"),
            (vm("db", 205, ""), "use another vmid"),
            (zone("lab.test", "records: [{name: new, type: A, value: 192.0.2.1}]"), "lifecycle.adopt"),
            (records("{name: www, type: A, value: 192.0.2.1}"), "`lifecycle.adopt: true` on DnsRecords/web"),
            (records("{name: www, type: CNAME, value: '@'}"), "cannot exist together with DnsRecord/www.lab.test/A"),
        ] {
            lab.declare(manifests);
            lab.apply_without_writes().exits(2).says(way_forward);
        }
    }

    #[test]
    fn a_hand_made_clone_carries_the_text_but_is_not_ours() {
        let lab = with_published_guest();
        lab.cause("guests", json!([{"vmid": 300, "host": "pve1", "config": {"name": "db", "description": lab.setting(204, "description")}}]));
        lab.plan().exits(0);
        lab.declare(zone("lab.test", ""));
        lab.policy("destroy: [ProxmoxVM/db, ProxmoxVM/db@300]");
        lab.converge();
        assert!(lab.guest(204).is_null() && !lab.guest(300).is_null());
    }

    #[test]
    fn a_damaged_mark_or_a_newer_one_is_unknown_even_to_adopt() {
        let lab = Lab::new();
        lab.declare(vm("db", 204, "onBoot: true, lifecycle: {adopt: true}"));
        lab.converge();
        let mark = lab.setting(204, "description");
        for (changed, cause) in
            [(mark.replace("onBoot", "onBot"), "damaged"), (mark.replace("trueup:v1", "trueup:v2"), "newer version")]
        {
            lab.edit_guest(204, json!({"description": changed, "onboot": "0"}));
            lab.apply_without_writes().exits(2).says(cause);
        }
    }

    #[test]
    fn a_guest_that_loses_its_mark_while_it_shuts_down_is_not_destroyed() {
        let lab = with_published_guest();
        lab.declare(zone("lab.test", ""));
        lab.policy("destroy: [ProxmoxVM/db]");
        lab.cause("hold", json!({"type": "qmshutdown", "phase": "end"}));
        let mut apply = lab.spawn(&["apply", "--yes"]);
        until("the shutdown", || lab.guest(204)["running"] == false);
        lab.edit_guest(204, json!({"description": "mine now"}));
        lab.cause("release", json!({"type": "qmshutdown"}));
        apply.exit_code();
        assert_eq!(lab.setting(204, "description"), "mine now");
    }

    #[test]
    fn a_guest_whose_mark_goes_between_the_plan_and_the_step_is_not_touched() {
        let lab = with_published_guest();
        lab.declare(zone("lab.test", ""));
        lab.policy("destroy: [ProxmoxVM/db]");
        // The plan cannot be made until PowerDNS has answered, by when Proxmox has been read.
        let (gate, reads) = (std::sync::Arc::new(std::sync::Mutex::new(())), lab.proxmox_requests().len());
        let (closed, for_tap) = (gate.lock().unwrap(), gate.clone());
        lab.dns.meddle(move |request, pass_on| for_tap.lock().ok().map(|_| pass_on(request)));
        let mut apply = lab.spawn(&["apply", "--yes"]);
        until("the guest to be read", || {
            lab.proxmox_requests()[reads..].iter().any(|request| request["path"] == "/nodes/pve3/qemu/204/pending")
        });
        lab.edit_guest(204, json!({"description": "mine now"}));
        drop(closed);
        apply.exit_code();
        assert!(apply.log().contains("1 to destroy"), "{}", apply.log());
        assert_eq!(lab.guest(204)["running"], true);
    }

    #[test]
    fn a_record_that_is_taken_over_between_the_plan_and_the_step_is_not_deleted() {
        let lab = Lab::new();
        lab.declare(zone("lab.test", "records: [{name: www, type: A, value: 192.0.2.1}]"));
        lab.converge();
        lab.declare(zone("lab.test", ""));
        let api = lab.dns.api.clone();
        lab.dns.meddle(move |request, pass_on| {
            let is_zone_read = request.uri().path().ends_with("lab.test.");
            let reply = pass_on(request);
            if is_zone_read {
                api.patch(
                    "lab.test",
                    json!({"name": "www.lab.test.", "type": "A", "changetype": "REPLACE", "comments": []}),
                );
            }
            Some(reply)
        });
        lab.apply_without_writes().says("1 to delete");
        assert_eq!(lab.dns.api.values("lab.test", "www.lab.test", "A"), ["192.0.2.1"]);
    }
}

mod data_is_destroyed_only_by_name {
    use super::*;

    #[test]
    fn a_guest_that_leaves_keeps_running_with_its_records_until_it_is_listed() {
        let lab = with_published_guest();
        lab.declare(zone("lab.test", ""));
        lab.apply_without_writes().exits(1).says("! ProxmoxVM/db  is no longer declared; it keeps running");
        lab.policy("destroy: [ProxmoxVM/db]");
        lab.converge().says("1 deleted, 1 destroyed");
        assert!(lab.guest(204).is_null() && address_of_db(&lab).is_empty());
        lab.plan().exits(0).omits("warning");
    }

    #[test]
    fn releasing_unmarks_a_guest_a_zone_and_their_records_and_leaves_them() {
        let lab = with_published_guest();
        lab.declare("");
        lab.policy("release: [ProxmoxVM/db, DnsZone/lab.test]");
        lab.converge();
        assert_eq!((lab.setting(204, "description").as_str(), &lab.guest(204)["running"]), ("", &json!(true)));
        assert_eq!(address_of_db(&lab), ["192.0.2.5"]);
        let traces = [lab.dns.api.zone("lab.test"), lab.dns.api.call("GET", "/zones/lab.test./metadata", &json!(null))];
        assert!(!json!(traces).to_string().to_lowercase().contains("trueup"), "{traces:?}");
    }

    #[test]
    fn naming_what_is_still_declared_or_a_pattern_is_an_error() {
        let lab = with_published_guest();
        for (entry, cause) in
            [("ProxmoxVM/db", "still declared"), ("ProxmoxVM/db@204", "still declared"), ("ProxmoxVM/*", "patterns")]
        {
            lab.policy(&format!("destroy: ['{entry}']"));
            lab.apply_without_writes().exits(2).says(cause);
        }
    }

    #[test]
    fn one_deletion_more_than_the_limit_holds_them_all_but_nothing_else() {
        let lab = Lab::new();
        let records = |names: &[&str]| {
            zone(
                "lab.test",
                &format!(
                    "records: [{}]",
                    names
                        .iter()
                        .map(|name| format!("{{name: {name}, type: A, value: 192.0.2.1}},"))
                        .collect::<String>()
                ),
            )
        };
        lab.declare(records(&["a", "b", "c"]));
        lab.converge();
        lab.declare(records(&["new"]));
        lab.policy("maxDeletes: 2");
        lab.apply().exits(1).says("3 deletions are more than `maxDeletes` (2)").says("set `maxDeletes: 3`");
        assert_eq!(lab.dns.api.zone("lab.test")["rrsets"].as_array().unwrap().len(), 6);
        lab.policy("maxDeletes: 3");
        lab.converge().says("3 deleted");
    }

    #[test]
    fn a_disk_never_shrinks_and_a_detached_one_is_not_replaced_by_an_empty_one() {
        let lab = Lab::new();
        let db = |size: &str| vm("db", 204, &format!("disks: {{scsi1: {{storage: shared, size: {size}}}}}"));
        lab.declare(db("8GiB"));
        lab.converge();
        lab.declare(db("4GiB"));
        lab.apply_without_writes().exits(2).says("cannot shrink");
        lab.declare(db("8GiB"));
        let volume = lab.guest(204)["disks"]["scsi1"]["volid"].clone();
        lab.edit_guest(204, json!({"scsi1": null, "unused0": volume}));
        lab.apply_without_writes().exits(1).says("attach it again");
        lab.declare(db("10GiB"));
        lab.apply_without_writes().exits(1).says("attach it again");
    }

    #[test]
    fn protection_is_never_lifted_and_a_guest_that_will_not_shut_down_is_not_forced() {
        let lab = with_published_guest();
        lab.declare(zone("lab.test", ""));
        lab.policy("destroy: [ProxmoxVM/db]");
        lab.edit_guest(204, json!({"protection": "1"}));
        lab.apply_without_writes().exits(2).says("protected");
        lab.cause("guests/204", json!({"config": {"protection": null}, "ignoresShutdown": true}));
        lab.configure(|config| config["providers"]["pve"]["timeouts"] = json!({"shutdown": "2s"}));
        lab.apply().exits(2).says("did not shut down");
        assert!(lab.guest(204)["running"] == true && !address_of_db(&lab).is_empty());
    }
}

mod applied_means_an_empty_plan {
    use super::*;

    #[test]
    fn what_was_never_declared_and_other_spellings_are_no_drift() {
        let lab = Lab::new();
        lab.declare(vm("db", 204, "memory: 4G, tags: [b, a], onBoot: false"));
        lab.converge();
        lab.edit_guest(
            204,
            json!({"memory": "current=4096", "tags": "B,a", "onboot": "0", "cores": "7", "balloon": "0"}),
        );
        lab.cause("guests/204", json!({"running": false}));
        lab.declare(vm("db", 204, "memory: 4096, tags: [a, b], onBoot: no"));
        lab.apply_without_writes().exits(0);
    }

    #[test]
    fn declaring_what_is_already_so_is_no_difference_but_removing_it_later_undoes_it() {
        let lab = Lab::new();
        lab.declare(vm("db", 204, ""));
        lab.converge();
        lab.edit_guest(204, json!({"onboot": "1"}));
        lab.declare(vm("db", 204, "onBoot: true"));
        lab.plan().exits(0);
        lab.converge();
        lab.declare(vm("db", 204, ""));
        lab.converge().says("true -> false (default)");
        assert_eq!(lab.setting(204, "onboot"), "");
    }

    #[test]
    fn a_field_that_will_not_settle_is_written_once_and_reported() {
        let lab = Lab::new();
        lab.declare(vm("db", 204, ""));
        lab.converge();
        lab.cause("guests/204/force", json!({"onboot": null}));
        lab.declare(vm("db", 204, "onBoot: true"));
        lab.apply().exits(2).says("`onBoot` still differs after it was written");
        assert_eq!(lab.proxmox_writes().iter().filter(|write| write["params"]["onboot"] == "1").count(), 1);
    }
}

mod disposable {
    use super::*;

    fn check_finished(lab: &Lab) {
        lab.converge();
        let guest = lab.guest(204);
        assert_eq!(lab.state()["history"]["204"], json!({"creates": 1, "destroys": 0}));
        assert_eq!(
            (&guest["boots"], &guest["password"], &guest["host"]),
            (&json!(1), &json!("first-one"), &json!("pve1"))
        );
        assert!(lab.setting(204, "scsi0").contains("size=8G") && lab.setting(204, "unused0").is_empty());
        assert_eq!(address_of_db(lab), ["192.0.2.5"]);
    }

    fn declare(lab: &Lab) {
        let more =
            "disks: {scsi0: {size: 8GiB}, scsi1: {size: 1GiB, storage: shared}}, cloudInit: {password: first-one}";
        lab.declare(zone("lab.test", "") + &vm("db", 204, &format!("{PUBLISHED}, {more}")));
    }

    #[test]
    fn killed_after_each_write_to_proxmox_it_finishes_the_job() {
        let undisturbed = Lab::new();
        declare(&undisturbed);
        check_finished(&undisturbed);
        let writes = undisturbed.proxmox_writes();
        for (index, write) in writes.iter().enumerate() {
            let lab = Lab::new();
            declare(&lab);
            let skip = writes[..index]
                .iter()
                .filter(|earlier| (&earlier["method"], &earlier["path"]) == (&write["method"], &write["path"]))
                .count();
            lab.cause("faults", json!({"method": write["method"], "path": write["path"], "skip": skip, "times": 1, "action": "hang-after"}));
            let apply = lab.spawn(&["apply", "--yes"]);
            until("the write", || lab.control("GET", "faults", json!(null))[0]["applied"] == 1);
            drop(apply);
            until("its task", || {
                lab.state()["tasks"].as_array().unwrap().iter().all(|task| !task["exitstatus"].is_null())
            });
            std::fs::remove_dir_all(lab.root.path().join("cache")).unwrap();
            check_finished(&lab);
        }
    }

    #[test]
    fn a_guest_whose_creation_was_cut_off_is_not_counted_as_one_to_create() {
        let lab = Lab::new();
        lab.declare(vm("db", 204, ""));
        lab.plan().says("1 to create");
        lab.cause("faults", json!({"method": "POST", "path": "/status/start$", "times": 1, "action": "fail-task"}));
        lab.apply().exits(2);
        lab.plan().exits(1).says("1 to finish setting up").omits("to create");
        lab.converge();
    }

    #[test]
    fn killed_in_the_middle_of_a_clone_it_waits_for_that_clone() {
        for phase in ["work", "copied"] {
            let lab = Lab::new();
            declare(&lab);
            lab.cause("hold", json!({"type": "qmclone", "phase": phase}));
            let first = lab.spawn(&["apply", "--yes"]);
            until("the clone", || lab.state()["tasks"].as_array().unwrap().iter().any(|task| task["held"] == true));
            drop(first);
            let mut second = lab.spawn(&["apply", "--yes"]);
            second.wait_for("locked (clone)");
            lab.cause("release", json!({"type": "qmclone"}));
            assert_eq!(second.exit_code(), Some(0));
            check_finished(&lab);
        }
    }

    #[test]
    fn killed_between_creating_a_zone_and_marking_it_the_zone_is_still_ours() {
        let lab = Lab::new();
        declare(&lab);
        lab.dns.meddle(|request, pass_on| (request.method() != "PUT").then(|| pass_on(request)));
        let apply = lab.spawn(&["apply", "--yes"]);
        until("the mark", || lab.dns.requests().iter().any(|request| request.starts_with("PUT")));
        drop(apply);
        lab.dns.stop_meddling();
        check_finished(&lab);
    }

    #[test]
    fn a_lost_reply_is_looked_into_and_not_sent_again() {
        let lab = Lab::new();
        declare(&lab);
        lab.cause("faults", json!({"path": "/clone$", "action": "drop"}));
        lab.dns.meddle(|request, pass_on| {
            let is_creation = request.method() == "POST";
            Some(pass_on(request)).filter(|_| !is_creation)
        });
        check_finished(&lab);
        assert_eq!(
            lab.writes().iter().filter(|write| write.contains("/clone") || write.starts_with("POST /zones")).count(),
            2
        );
    }

    #[test]
    fn half_a_change_does_not_pass_for_drift() {
        let lab = Lab::new();
        lab.policy("drift: report");
        lab.declare(vm("db", 204, "tags: [old]"));
        lab.converge();
        lab.declare(vm("db", 204, "tags: [new]"));
        lab.cause(
            "faults",
            json!({"method": "PUT", "path": "/config$", "skip": 1, "times": 1, "action": "hang-after"}),
        );
        let apply = lab.spawn(&["apply", "--yes"]);
        until("the change", || lab.setting(204, "tags") == "new");
        drop(apply);
        lab.declare(vm("db", 204, "tags: [old]"));
        lab.converge().omits("drift");
    }
}

mod a_commit_is_not_root {
    use super::*;

    #[test]
    fn manifests_read_no_file_outside_their_tree() {
        let lab = Lab::new();
        std::os::unix::fs::symlink(lab.root.path(), lab.dir().join("up")).unwrap();
        lab.apply_without_writes().exits(2).says("up is a symbolic link");
        lab.policy("exclude: [up]");
        let outside = lab.root.path().join("config.yaml");
        for path in ["../config.yaml", outside.to_str().unwrap(), "up/config.yaml"] {
            lab.declare(vm("db", 204, &format!("description: {{file: '{path}'}}")));
            lab.apply_without_writes().exits(2).says(path).omits("apiKey");
        }
        lab.write("include.j2", "{% include '../config.yaml' %}");
        lab.declare(vm("db", 204, "description: {template: include.j2}"));
        lab.apply_without_writes().exits(2).omits("apiKey");
    }

    #[test]
    fn a_secret_cannot_be_put_where_it_would_show() {
        let lab = Lab::new();
        lab.write("leak.j2", "{{ vars['key'] }}");
        for more in [
            "description: {secret: node-password}",
            "description: {template: leak.j2}, vars: {key: {secret: node-password}}",
        ] {
            lab.declare(vm("db", 204, more));
            lab.apply_without_writes().exits(2).says("a secret cannot be used here");
        }
    }

    #[test]
    fn a_changed_secret_is_noticed_and_appears_in_no_output() {
        let lab = Lab::new();
        lab.declare(vm("db", 204, "cloudInit: {password: {secret: node-password}}"));
        for (secret, shown) in [("canary-one", "set (secret)"), ("canary-two", "changed (secret)")] {
            lab.configure(|config| config["secrets"]["node-password"] = json!(secret));
            lab.plan().exits(1).says(shown);
            for verb in [&["plan"][..], &["render"], &["apply", "--yes"]] {
                for format in ["text", "json", "markdown"] {
                    lab.run(&[verb, &["--output", format, "--log-level", "trace"]].concat()).omits("canary");
                }
            }
            assert_eq!(lab.guest(204)["password"], secret);
            assert!(!lab.setting(204, "description").contains("canary"));
        }
    }

    #[test]
    fn a_password_in_the_clear_draws_a_warning_that_does_not_show_it() {
        let lab = Lab::new();
        lab.declare(vm("db", 204, "cloudInit: {password: canary}"));
        for verb in ["validate", "render", "plan"] {
            lab.run(&[verb]).says("in the clear").omits("canary");
        }
    }

    #[test]
    fn text_cannot_add_to_a_property_string() {
        let lab = Lab::new();
        for more in [
            "nics: {net0: {bridge: 'vmbr0,link_down=1'}}",
            "disks: {scsi1: {size: 1G, storage: 'shared:0,import-from=/dev/sda'}}",
        ] {
            lab.declare(vm("db", 204, more));
            lab.apply_without_writes().exits(2).says("is not a name that Proxmox takes");
        }
    }
}

mod one_failure_holds_back_only_what_depends_on_it {
    use super::*;

    #[test]
    fn a_guest_that_fails_holds_back_its_records_and_its_dependants() {
        let lab = Lab::new();
        lab.cause("faults", json!({"path": "/204/status/start", "action": "fail-task", "message": "out of memory"}));
        let zone = zone("lab.test", "records: [{name: www, type: A, value: 192.0.2.1}]");
        lab.declare(
            zone + &vm("app", 205, "lifecycle: {dependsOn: [ProxmoxVM/db]}")
                + &vm("db", 204, PUBLISHED)
                + &vm("other", 206, ""),
        );
        lab.apply().exits(2).says("out of memory").says("it waits for ProxmoxVM/db");
        assert!(lab.guest(205).is_null() && address_of_db(&lab).is_empty());
        assert!(lab.guest(206)["running"] == true && !lab.dns.api.rrset("lab.test", "www.lab.test", "A").is_null());
        lab.control("DELETE", "faults", json!(null));
        lab.converge();
    }

    #[test]
    fn drift_in_dns_is_corrected_while_proxmox_is_down_and_the_other_way_round() {
        let lab = with_published_guest();
        lab.cause("hosts/pve1", json!({"up": false}));
        lab.dns.api.replace("lab.test", "db.lab.test", "A", "192.0.2.99");
        lab.apply().exits(2).says("1 corrected");
        assert_eq!(address_of_db(&lab), ["192.0.2.5"]);
        lab.cause("hosts/pve1", json!({"up": true}));
        lab.dns.meddle(|_, _| None);
        lab.edit_guest(204, json!({"name": "renamed"}));
        lab.apply().exits(2).says("1 corrected");
        assert_eq!(lab.setting(204, "name"), "db");
    }
}
