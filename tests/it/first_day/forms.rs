//! Manifests and the host configuration as people save and type them.

use crate::support::http::respond;
use crate::support::lab::{Lab, Project};
use crate::support::{manifest, vm, zone};

/// The ways in which editors save one text.
fn saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
    let ended = format!("---\n{text}\n...\n---\n# nothing more\n");
    vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.clone().into(), ended.into(), text.trim_end().into()]
}

#[test]
fn manifests_in_any_form_are_true_to_what_the_clean_form_built() {
    let lab = Lab::new();
    // Each in its clean form, and as it may be typed.
    let of_guest = [
        ("hostname: xn--bcher-kva", "hostname: Bücher"),
        ("onBoot: true", "onBoot: 1"),
        ("protection: false", "protection: No"),
        ("cpu: {cores: 2, sockets: 1, numa: false}", "cpu: {<<: &base {cores: '2', sockets: 1.0}, numa: n}"),
        ("memory: 2GiB", "memory: '2048'"),
        ("tags: [web]", "tags: WEB"),
        ("hosts: [pve1]", "hosts: PVE1"),
        ("options: {tablet: false, keyboard: 'no'}", "options: {tablet: no, keyboard: no}"),
        (
            "nics: {net0: {mac: '02:00:00:00:00:0A', vlan: 7, address: [192.0.2.5/24]}}",
            "nics: {net0: {mac: 02-00-00-00-00-0a, vlan: '7', address: 192.0.2.5/24}}",
        ),
        ("dns: {zone: lab.test, ttl: 3600}", "dns: {zone: LAB.Test., ttl: 1h}"),
    ];
    let of_zone = [
        (
            "{name: www, type: CNAME, ttl: 5400, value: xn--bcher-kva}",
            "{name: WWW, type: cname, ttl: 1H30m, value: Bücher}",
        ),
        ("{name: v6, type: AAAA, values: ['2001:db8::1']}", "{name: v6.Lab.Test, type: aaaa, values: 2001:DB8:0::1}"),
        ("{name: '10', type: TXT, value: 'no'}", "{name: 10, type: txt, value: no}"),
    ];
    let join = |pairs: &[(&str, &str)], is_clean: bool| {
        pairs.iter().map(|(clean, typed)| if is_clean { *clean } else { *typed }).collect::<Vec<_>>().join(", ")
    };
    let write = |is_clean| {
        vm("db", 204, &join(&of_guest, is_clean))
            + &zone("lab.test", &format!("records: [{}]", join(&of_zone, is_clean)))
    };
    lab.declare(write(true));
    lab.converge();
    for bytes in saved(&write(false).replace("host: pve1", "host: Pve1")) {
        lab.declare(bytes);
        lab.apply_without_writes().exits(0).says("6 unchanged");
    }
}

#[test]
fn a_cluster_that_spells_its_hosts_in_upper_case_is_spoken_to_in_its_own_spelling() {
    let lab = Lab::new();
    let _proxy = super::intercept(&lab, |path, body, send_on| {
        if path.contains("/pve") || body.contains("=pve") {
            return respond(400, "no such node");
        }
        let reply = send_on(&path.replace("PVE", "pve"), &body.replace("=PVE", "=pve"));
        let text = String::from_utf8_lossy(reply.body()).replace("\"pve", "\"PVE").replace(":pve", ":PVE");
        respond(reply.status().as_u16(), text)
    });
    for (written, host) in [("pve1", "pve1"), ("PVE3", "pve3")] {
        lab.declare(vm("db", 204, "power: stopped").replace("pve1", written));
        lab.converge();
        assert_eq!(lab.guest(204)["host"], host);
    }
}

#[test]
fn the_host_configuration_in_any_form_reaches_the_same_servers() {
    let lab = Lab::new();
    let (pve, dns) = (&lab.sim["hosts"]["pve1"], lab.dns.provider());
    let openssl = format!("sha256 Fingerprint={}", pve["fingerprint"].as_str().unwrap().to_lowercase());
    lab.write("../key", format!("\u{feff}{}\r\n", dns["apiKey"].as_str().unwrap()));
    lab.declare(vm("db", 204, "") + &zone("lab.test", ""));
    let typed = format!(
        "project: LAB\nstatus: {{enabled: no}}\nproviders:\n  pve:\n    type: Proxmox\n    url: {}\n    token: {}\n    \
         fingerprint: {openssl}\n    concurrency: '2'\n    allow: Snippets\n    timeouts: {{task: 1H}}\n  \
         dns: &dns {{type: powerdns, url: {}, apiKey: {{file: ~/key}}}}\n  second: {{<<: *dns, default: yes}}\n",
        pve["url"].as_str().unwrap().to_uppercase(),
        pve["token"],
        dns["url"],
    );
    for bytes in saved(&typed) {
        lab.write("../config.yaml", bytes);
        lab.plan().exits(1).says("2 to create");
    }
}

#[test]
fn what_is_ambiguous_in_a_manifest_is_refused_with_its_cause_and_fix() {
    let project = Project::new();
    let block = |spec: &str| {
        format!("apiVersion: trueup/v1\nkind: ProxmoxVM\nmetadata: {{name: a}}\nspec:\n  vmid: 204\n{spec}\n")
    };
    let quotes = "put it in quotes";
    for (text, words) in [
        (block("  vmid: 205"), "`vmid` is given twice"),
        (block("\tmemory: 1G"), "indented with a tab"),
        (block("  vars: {version: &v 1.10}"), quotes),
        (block("  vars: {version: -1.10}"), quotes),
        (block("  vars: {list: [&a {b: 1}, *a, 1.10]}"), quotes),
        (block("  options: {startdate: 2026.10}"), quotes),
        (block("  cpu: {cores: 010}"), "leading zero"),
        (block("  disks: {scsi0: {size: 20}}"), "write `20GiB` or `20MiB`"),
        (block("  cloudInit:\n    password: &canary"), "starts with `&`"),
        (block("  cloudInit:\n    password: {canary}"), "starts with `{`"),
        (block("  cloudInit:\n    password:\n      age: canary"), "not an armoured age file"),
        (block("  cpu: &cpu {cores: 1}\n---") + &block("  cpu: *cpu"), "only up to the next `---`"),
        (block("  vars: &v {a: *v}"), "inside its own anchor"),
        (block("") + "\u{feff}---\n", "byte order mark"),
        (block("  description: a\u{1a}"), "invisible character"),
    ] {
        project.declare(text);
        project.run(&["validate"]).exits(2).says(words).says("main.yaml:").omits("main.yaml:1:").omits("canary");
    }
    project.declare(block("  vars: {on: no, word: 'no', list: [&a {b: 1.5}, 2.5, *a, 3.5]}"));
    assert_eq!(project.run(&["validate"]).exits(0).stderr.matches("a template's `if` takes for true").count(), 1);
    project.declare(manifest(
        "Cluster",
        "k",
        "template: {kind: ProxmoxVM}, groups: {name: w, nodes: {1.10: {vmid: 201}}}",
    ));
    project.run(&["render"]).exits(0).says("1.10");
}

#[test]
fn what_is_ambiguous_in_the_host_configuration_is_refused_once_and_not_shown() {
    let project = Project::new();
    for (line, words) in [
        ("apiKey: canary\n    apiKey: canary", "given twice"),
        ("\tapiKey: canary", "indented with a tab"),
        ("apiKey: *canary", "needs quotes"),
        ("apiKey: @canary", "needs quotes"),
        ("apiKey: {canary}", "starts with `{`"),
        ("apiKey: 1.10", "put it in quotes"),
        ("apiKey: ${KEY}", "write `{env: NAME}`"),
        ("apiKey: {env: canary-value}", "not the name of an environment variable"),
        ("apiKey: canary\n    maxBodySize: 2", "has no unit"),
        ("apiKey: canary\n    timeout: 30", "a number and a unit"),
    ] {
        project.write(
            "../config.yaml",
            format!("providers:\n  dns:\n    type: powerdns\n    url: http://127.0.0.1:1\n    {line}\n"),
        );
        let run = project.run(&["plan"]).exits(2).says(words).says("config.yaml:").omits("canary");
        assert_eq!(run.stderr.matches("error:").count(), 1, "{}", run.stderr);
    }
}
