//! `encrypt` and `{age: ...}`, against the `age` program, and the search for a planted secret.

use crate::support::forge::{Forge, Product};
use crate::support::git::git;
use crate::support::http::{self, Server, respond};
use crate::support::lab::{Lab, Project, Run};
use crate::support::process::succeed;
use crate::support::{manifest, until, vm};
use serde_json::{Value, json};
use std::process::Command;
use std::sync::{Arc, Mutex};

/// Makes `NAME.key` beside the host configuration, and gives its public key.
fn new_key(project: &Project, name: &str) -> String {
    let path = project.root.path().join(format!("{name}.key"));
    succeed(Command::new("age-keygen").arg("-o").arg(&path));
    succeed(Command::new("age-keygen").arg("-y").arg(&path)).trim().to_owned()
}

fn fed(project: &Project, command: &mut Command, input: &str) -> Run {
    project.write("../input", input);
    Run::of(command.stdin(std::fs::File::open(project.root.path().join("input")).unwrap()))
}

fn encrypt(project: &Project, secret: &str) -> String {
    fed(project, &mut project.command(&["encrypt"]), secret).exits(0).stdout.trim().to_owned()
}

/// A lab whose host has a key, and its public key.
fn keyed_lab() -> (Lab, String) {
    let lab = Lab::new();
    let host = new_key(&lab, "host");
    lab.policy(&format!("recipients: {host}"));
    lab.configure(|config| config["ageKeys"] = json!({"file": "host.key"}));
    (lab, host)
}

fn with_password(value: &str) -> String {
    vm("db", 204, &format!("cloudInit: {{password: {value}}}"))
}

#[test]
#[ignore = "needs age"]
fn each_recipient_can_read_with_age_what_trueup_encrypts() {
    let project = Project::new();
    let keys = ["host", "person", "stranger"].map(|name| new_key(&project, name));
    project.policy(&format!("recipients: [{}, {}]", keys[0], keys[1]));
    project.declare("kind: [");
    let value: Value = serde_yaml::from_str(&encrypt(&project, "pässword\nand more\n")).unwrap();
    let bare = fed(&project, &mut project.command(&["encrypt", "--armor", "-r", &keys[2]]), "other").exits(0).stdout;
    let decrypt = |name: &str, armoured: &str| {
        let key = project.root.path().join(format!("{name}.key"));
        fed(&project, Command::new("age").arg("-d").arg("-i").arg(key), armoured).stdout
    };
    let read = ["host", "person", "stranger"].map(|name| decrypt(name, value["age"].as_str().unwrap()));
    assert_eq!(read, ["pässword\nand more", "pässword\nand more", ""]);
    assert_eq!([decrypt("host", &bare), decrypt("stranger", &bare)], ["", "other"]);
}

#[test]
#[ignore = "needs age"]
fn what_age_encrypts_reaches_the_guest_and_only_another_secret_is_a_change() {
    let (lab, host) = keyed_lab();
    let person = new_key(&lab, "person");
    let armoured = fed(&lab, Command::new("age").args(["-a", "-r", &person, "-r", &host]), "first secret\n").stdout;
    let in_block = |style: &str| {
        let head = "apiVersion: trueup/v1\nkind: ProxmoxVM\nmetadata: {name: db}\nspec:\n  vmid: 204\n  host: pve1\n";
        let lines = armoured.replace('\n', "\n        ");
        format!(
            "{head}  clone: {{from: debian-12-cloud}}\n  cloudInit:\n    password:\n      age: {style}\n        {lines}"
        )
    };
    lab.declare(in_block("|"));
    lab.converge().omits("in the clear");
    assert_eq!(lab.guest(204)["password"], "first secret");

    for same in [in_block(">-"), in_block("|").replace('\n', "\r\n"), with_password(&encrypt(&lab, "first secret"))] {
        lab.declare(same);
        lab.apply_without_writes().exits(0);
    }
    lab.declare(with_password(&encrypt(&lab, "second secret")));
    lab.converge().says("changed (secret)").omits("second").omits("first secret");
    assert_eq!(lab.guest(204)["password"], "second secret");
}

#[test]
#[ignore = "needs age"]
fn a_guest_whose_secret_cannot_be_decrypted_is_an_error() {
    let (lab, host) = keyed_lab();
    let good = encrypt(&lab, "a secret");
    let stranger = new_key(&lab, "stranger");
    let foreign = fed(&lab, &mut lab.command(&["encrypt", "-r", &stranger]), "a secret").stdout;
    let mut lines: Vec<_> = good.split("\\n").collect();
    lines.remove(lines.len() - 3);
    for (manifests, cause) in [
        (with_password(foreign.trim()), format!("list {host} under `recipients`")),
        (with_password(&lines.join("\\n")), "damaged or cut short".into()),
        (with_password("{age: plain}"), "not an armoured age file".into()),
        (vm("db", 204, &format!("description: {good}")), "a secret cannot be used here".into()),
    ] {
        lab.declare(manifests);
        lab.apply_without_writes().exits(2).says(&cause).says("main.yaml:");
    }
    lab.declare(with_password(&good));
    lab.configure(|config| config["ageKeys"] = Value::Null);
    lab.run(&["validate"]).exits(0);
    lab.apply_without_writes().exits(2).says("add `ageKeys");
    fed(&lab, &mut lab.command(&["encrypt"]), "\n").exits(2).says("is empty");
    lab.policy("");
    fed(&lab, &mut lab.command(&["encrypt"]), "x").exits(2).says("nobody to encrypt to");
}

#[test]
#[ignore = "needs age and git"]
fn a_pull_request_is_planned_without_decrypting() {
    let (lab, _) = keyed_lab();
    lab.declare(with_password(&encrypt(&lab, "the secret")));
    let forge = Forge::of(&lab, Product::GitHub);
    lab.run(&["run", "--once"]).exits(0);
    // Had any of them been decrypted, they would differ: the same, a change, and a fault.
    let stranger = new_key(&lab, "stranger");
    let foreign = fed(&lab, &mut lab.command(&["encrypt", "-r", &stranger]), "unreadable").stdout;
    for value in [encrypt(&lab, "the secret"), encrypt(&lab, "a wrong guess"), foreign] {
        lab.declare(with_password(value.trim()));
        forge.open(false);
    }
    lab.run(&["run", "--once"]).exits(0);
    let verdict = |number| (forge.head_states(number), forge.comments(number)[0].lines().next().unwrap().to_owned());
    assert_eq!(verdict(1).0, ["success"]);
    assert_eq!([verdict(2), verdict(3)], [verdict(1), verdict(1)]);
}

#[test]
fn a_password_in_the_clear_draws_a_warning_wherever_it_stands() {
    let project = Project::new();
    let head = "apiVersion: trueup/v1\nkind: ProxmoxVM\nmetadata: {name: db}\nspec:\n  vmid: 204\n";
    project.write("plain.j2", "#cloud-config\nusers:\n  - name: a\n    plain_text_passwd: canary\n");
    project.write("fine.j2", "#cloud-config\npassword: {{ vars.password }}\nusers:\n  - password: $6$hash\n");
    for spec in [
        "cloudInit:\n    password:\n      canary",
        "vars: {db: {rootPassword: canary}}",
        "cloudInit:\n    userData: |\n      #cloud-config\n      password: canary",
        "cloudInit: {userData: {template: plain.j2}}",
    ] {
        project.declare(format!("{head}  {spec}\n"));
        project.run(&["validate"]).exits(0).says("in the clear").omits("canary");
    }
    project.declare(format!(
        "{head}  vars: {{password: {{secret: a}}}}\n  cloudInit: {{userData: {{template: fine.j2}}}}"
    ));
    project.run(&["validate"]).exits(0).omits("warning");
}

/// Every secret in this test holds it.
const CANARY: &str = "yellow-canary";
/// What is shown in place of a reply that quotes a password.
const REFUSAL: &str = "included the password";

#[test]
#[ignore = "needs age and git"]
fn a_planted_secret_shows_nowhere() {
    let (lab, _) = keyed_lab();
    let seen = Arc::new(Mutex::new(Vec::<(String, String)>::new()));
    let keep = |place: &str, text: String| seen.lock().unwrap().push((place.to_owned(), text));
    let inbox = seen.clone();
    let receiver = Server::start(false, move |request| {
        inbox.lock().unwrap().push(("a notification".into(), String::from_utf8_lossy(request.body()).into()));
        Some(respond(200, ""))
    });
    lab.configure(|config| {
        config["secrets"]["join"] = json!(format!("{CANARY}-on-the-host"));
        config["notifications"] = json!([{"type": "json", "url": receiver.url}]);
    });
    let declare = |round: &str| {
        let secret = |what: &str| encrypt(&lab, &format!("{CANARY}-{what}  &{round}"));
        let vars = format!("vars: {{a: {}, b: {{secret: join}}}}", secret("variable"));
        let container = "vmid: 400, host: pve1, osTemplate: {volume: 'local:vztmpl/a.tar.xz'}, \
            rootfs: {storage: local-lvm, size: 1G}";
        lab.declare(
            with_password(&secret("password"))
                + &vm(
                    "app",
                    205,
                    &format!("{vars}, cloudInit: {{userData: {{template: user.j2}}, vendorData: {}}}", secret("data")),
                )
                + &manifest("ProxmoxContainer", "ct", &format!("{container}, password: {}", encrypt(&lab, CANARY))),
        );
    };
    let template = |body: &str| lab.write("user.j2", format!("#cloud-config\nruncmd: [{body}]\n"));
    let run = |verb: &str, formats: &[&str]| {
        for (format, logs) in formats.iter().zip(["text", "json"].into_iter().cycle()) {
            let line = format!("{verb} --output {format} --log-level trace --log-format {logs}");
            keep(&line, lab.run(&line.split(' ').collect::<Vec<_>>()).all());
        }
    };
    let everywhere = |verbs: &[&str]| verbs.iter().for_each(|verb| run(verb, &["text", "json", "markdown"]));
    lab.cause("volumes", json!({"volid": "local:vztmpl/a.tar.xz", "size": 1024}));
    template("{{ vars.a }}, {{ vars.b }}");
    declare("one");
    let forge = Forge::of(&lab, Product::GitHub);
    everywhere(&["validate", "render", "doctor", "plan", "apply --yes"]);
    assert_eq!(lab.guest(204)["password"], format!("{CANARY}-password  &one"));
    assert_eq!(lab.guest(400)["password"], CANARY);

    // Drift, a change, and a server that repeats in its refusal what it was sent.
    lab.edit_guest(204, json!({"cipassword": null}));
    everywhere(&["drift", "capture"]);
    run("import --dry-run", &["text", "json"]);
    declare("two");
    let _proxy = super::intercept(&lab, |path, body, send_on| match body {
        _ if body.contains(CANARY) && path.ends_with("/config") => {
            respond(400, json!({"message": format!("invalid value in {body}")}).to_string())
        }
        _ if body.contains(CANARY) => respond(400, json!({"message": "no uploads"}).to_string()),
        _ => send_on(path, body),
    });
    everywhere(&["plan", "apply --yes"]);
    let change = forge.open(false);
    run("run --once", &["text"]);
    forge.merge(change);
    everywhere(&["run --once", "status"]);

    // Templates that fail on the secret itself.
    for body in ["{{ vars.a | int }}", "{{ vars[vars.a] }}", "{% include vars.a %}", "{{ vars.b.nothing.more }}"] {
        template(body);
        run("plan", &["text", "json"]);
    }
    forge.origin.commit();
    run("run --once", &["markdown"]);

    lab.configure(|config| config["listen"] = json!("127.0.0.1:0"));
    let mut daemon = lab.spawn(&["run", "--log-level", "trace"]);
    daemon.wait_for("listening");
    let port =
        regex::Regex::new(r"listening.*(127\.0\.0\.1:\d+)").unwrap().captures(&daemon.log()).unwrap()[1].to_owned();
    let get = |path: &str| {
        let reply = http::send(hyper::Request::get(format!("http://{port}{path}")).body(Vec::new()).unwrap());
        String::from_utf8_lossy(reply.body()).into_owned()
    };
    until("a failed step in the status", || get("/api/v1/status").contains(REFUSAL));
    ["/", "/healthz", "/readyz", "/metrics", "/api/v1/status"].into_iter().for_each(|path| keep(path, get(path)));
    assert_eq!(daemon.terminate(), Some(0));
    keep("the daemon's log", daemon.log());
    keep("the status branch", succeed(git(&forge.origin.path).args(["log", "--patch", "trueup/status"])));
    keep("comments", forge.comments(change).concat());
    keep("commit statuses", json!(forge.data().statuses).to_string());
    keep("marks", [204, 205, 400].map(|vmid| lab.setting(vmid, "description")).concat());
    let private_key = std::fs::read_to_string(lab.root.path().join("host.key")).unwrap();
    let pve = &lab.sim["hosts"]["pve1"]["token"].as_str().unwrap().split('=').next_back().unwrap();
    let secrets = [CANARY, private_key.lines().last().unwrap(), pve, lab.sim["rootPassword"].as_str().unwrap()];

    let seen = seen.lock().unwrap();
    for (place, text) in seen.iter() {
        assert!(!text.is_empty() && !text.contains("panicked"), "{place}:\n{text}");
        assert!(!secrets.iter().any(|secret| text.contains(secret)), "a secret shows in {place}:\n{text}");
    }
    // That the search went past the places where a secret could have been.
    let shows = |place: &str, what: &str| seen.iter().any(|seen| seen.0.starts_with(place) && seen.1.contains(what));
    for (place, what) in [
        ("plan", "changed (secret)"),
        ("plan", "user.j2:2"),
        ("apply", REFUSAL),
        ("the status branch", REFUSAL),
        ("the status branch", "user.j2:2"),
        ("a notification", "user.j2:2"),
        ("/metrics", "trueup_"),
    ] {
        assert!(shows(place, what), "no `{what}` in {place}");
    }
}

#[test]
#[ignore = "needs age and libvirt"]
fn a_secret_in_a_libvirt_seed_shows_nowhere_else() {
    let lab = keyed_lab().0.with_libvirt(&[]);
    let declare = |round: &str| {
        let secret = encrypt(&lab, &format!("{CANARY}-{round}"));
        let domain = |name: &str, more: String| {
            let disks = "disks: {vda: {pool: store, size: 1MiB}}";
            manifest("LibvirtDomain", name, &format!("type: qemu, power: stopped, {disks}, {more}"))
        };
        lab.declare(
            manifest("LibvirtPool", "store", "path: /var/lib/libvirt/store")
                + &domain("short", format!("cloudInit: {{password: {secret}}}"))
                + &domain("whole", format!("vars: {{a: {secret}}}, cloudInit: {{userData: {{template: user.j2}}}}")),
        );
    };
    lab.write("user.j2", "#cloud-config\nruncmd: [{{ vars.a }}]\n");
    for (round, news) in [("one", "LibvirtDomain/whole"), ("two", "changed (secret)")] {
        declare(round);
        let mut seen = String::new();
        for verb in ["render", "plan", "plan -o json", "plan -o markdown", "apply --yes", "drift", "import --dry-run"] {
            seen += &lab.run(&format!("{verb} --log-level trace").split(' ').collect::<Vec<_>>()).all();
        }
        for name in ["short", "whole"] {
            assert!(lab.kvm().seed(name, "user-data").contains(&format!("{CANARY}-{round}")), "{seen}");
            seen += &lab.kvm().virsh(&format!("dumpxml --security-info {name}"));
        }
        assert!(seen.contains(news) && !seen.contains(CANARY), "{seen}");
    }
}
