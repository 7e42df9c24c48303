//! `validate`, `render` and the schemas, all offline.

use crate::support::lab::Project;
use crate::support::{manifest, vm, zone};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

fn package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn rendered(project: &Project) -> Vec<Value> {
    project.run(&["render", "--output", "json"]).exits(0).json()["resources"].as_array().unwrap().clone()
}

fn cluster(more: &str) -> String {
    manifest("Cluster", "k", &format!("template: {{kind: ProxmoxVM, spec: {{clone: {{from: t}}}}}}, {more}"))
}

#[test]
fn one_run_reports_every_fault_once_with_its_line() {
    let project = Project::new();
    project.copy("tests/it/faulty");
    insta::assert_snapshot!(project.run(&["validate"]).exits(2).stderr);
    let faults = project.run(&["validate", "--output", "json"]).exits(2).json();
    assert_eq!(
        faults["faults"][0]["at"],
        json!({"file": "cluster.yaml", "line": 10, "column": 7, "source": "      memroy: 4GiB"})
    );
}

#[test]
fn bad_input_names_its_place_and_cause() {
    let record = |entry: &str| zone("lab.test", &format!("records: [{entry}]"));
    let after = |other: &str| format!("lifecycle: {{dependsOn: [{other}]}}");
    let cases = [
        (vm("a", 204, "") + &vm("a", 205, ""), "ProxmoxVM/a is declared twice"),
        (
            vm("a", 204, "nics: {net0: {mac: '02:00:00:00:00:01'}}")
                + &vm("b", 205, "nics: {net0: {mac: 02-00-00-00-00-01}}"),
            "02:00:00:00:00:01 is declared twice",
        ),
        (vm("a", 204, &after("ProxmoxVM/b")), "ProxmoxVM/b is not declared"),
        (vm("a", 204, &after("b")), "write the kind too"),
        (
            vm("a", 204, &after("ProxmoxVM/b")) + &vm("b", 205, &after("ProxmoxVM/a")),
            "in a cycle: ProxmoxVM/a, ProxmoxVM/b",
        ),
        (vm("a", 204, "lifecycle: {ignore: [memroy]}"), "did you mean `memory`"),
        (vm("a", 204, "lifecycle: {renamedFrom: b}") + &vm("b", 205, ""), "which is still declared"),
        (vm("a", 99, ""), "must be at least 100"),
        (vm("a_b", 204, ""), "cannot be a guest's name"),
        (vm("a", 204, "memory: 4"), "a number without a unit means MiB"),
        (vm("a", 204, "disks: {scsi0: {size: 20}}"), "has no unit"),
        (vm("a", 204, "disks: {sda: {}}"), "the slots are"),
        (vm("a", 204, "nics: {net0: {address: 192.0.2.5}}"), "has no prefix length"),
        (vm("a", 204, "nics: {net0: {address: [192.0.2.5/24, dhcp]}}"), "one address for IPv4 and one for IPv6"),
        (vm("a", 204, "dns: {zone: lab.test}"), "nothing to publish"),
        (vm("a", 204, "bootOrder: [scsi0, scsi0]"), "is listed twice"),
        (record("{name: a, type: A, value: 192.0.2.1, ttl: 18446744073709551615s 1000ms}"), "not a time to live"),
        (vm("a", 204, "power: runing"), "did you mean `running`"),
        (vm("a", 204, "cloudInit: {sshKeys: [~/.ssh/id.pub]}"), "not one SSH public key"),
        (vm("a", 204, "description: {file: none.txt}"), "`none.txt` does not exist"),
        (vm("a", 204, "description: {file: a, template: b}"), "takes only one of"),
        (vm("a", 204, "description: '<!-- trueup:v1 x -->'"), "holds an ownership mark"),
        (vm("a", 204, "vars: {version: 1.10}"), "put it in quotes"),
        (vm("a", 204, &format!("vars: {{serial: {}}}", "1".repeat(200))), "put it in quotes"),
        (manifest("ProxmoxVM", "a", ""), "the guest has no `vmid`"),
        (manifest("ProxmoxVm", "a", "vmid: 204"), "did you mean `ProxmoxVM`"),
        (vm("a", 204, "").replace("apiVersion: trueup/v1\n", ""), "`apiVersion` is missing"),
        (vm("a", 204, "").replace("trueup/v1", "truup/v1"), "write `apiVersion: trueup/v1`"),
        (manifest("Project", "second", ""), "another Project"),
        ("kind: DnsZone\nspec:\u{a0}x\nttl: 5\n".into(), "no-break space"),
        ("```yaml\nkind: DnsZone\n```\n".into(), "Markdown fence"),
        ("kind: DnsZone\nspec:\n\tttl: 5\n".into(), "indented with a tab"),
        (record("{name: *.apps, type: A, value: 192.0.2.1}"), "needs quotes"),
        (record("{name: @, type: A, value: 192.0.2.1}"), "needs quotes"),
        (record("{name: a, type: A}"), "has no value"),
        (record("{name: a, type: A, value: 192.0.2.256}"), "not a valid A value"),
        (record("{name: a.example.test., type: A, value: 192.0.2.1}"), "outside the zone"),
        (
            record("{name: a, type: CNAME, value: www.example.test}"),
            "`www.example.test.` or `www.example.test.lab.test.`",
        ),
        (record("{name: '@', type: CNAME, value: a}"), "cannot stand at the apex"),
        (record("{name: a.sub, type: A, value: 192.0.2.1}") + &zone("sub.lab.test", ""), "would never be served"),
        (
            record("{name: a, type: A, value: 192.0.2.1}")
                + &vm("a", 204, "nics: {net0: {address: dhcp}}, dns: {zone: lab.test}"),
            "the A record of a.lab.test is declared twice",
        ),
        (manifest("DnsZone", "lab.test", "kind: secondary"), "needs `primaries`"),
        (
            cluster("groups: [{name: w, count: 9, first: {vmid: 201, address: 192.0.2.250/24}}]"),
            "runs out of the subnet",
        ),
        (
            cluster("groups: [{name: w, count: 2, first: {vmid: 201}, nodes: {k-w-3: {}}}]"),
            "its nodes are k-w-1 to k-w-2",
        ),
        (cluster("groups: [{name: w}]"), "has no nodes"),
    ];
    let project = Project::new();
    for (manifests, cause) in cases {
        project.declare(manifests);
        project.run(&["validate"]).exits(2).says(cause).says("--> main.yaml:");
    }
}

#[test]
fn a_cluster_merges_its_layers_and_counts_its_nodes() {
    let project = Project::new();
    project.write("notes.j2", "{{ cluster }} {{ group }} {{ index }} {{ nics.net0.address }} {{ vars.a }}\n");
    project.declare(manifest(
        "Cluster",
        "k",
        "vars: {a: 1, b: 1}, template: {kind: ProxmoxVM, spec: {clone: {from: t}, tags: [t], onBoot: true, cpu: {cores: 2}, description: {file: notes.j2}}},
         groups: [{name: w, count: 3, skip: [1], hosts: [h0, h1], vars: {a: 2},
                   first: {index: 0, vmid: 210, address: [192.0.2.10/24, '2001:db8::f/64'], nics: {net1: {address: 198.51.100.1/24}}},
                   spec: {tags: [g], onBoot: null, cpu: {sockets: 2}, description: {template: notes.j2}},
                   nodes: {k-w-2: {host: h9, vars: {b: 3}, spec: {cpu: {cores: 8}}}}}]",
    ));
    let nodes = rendered(&project);
    assert_eq!(
        nodes.iter().map(|node| node["metadata"]["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ["k-w-0", "k-w-2"]
    );
    assert_eq!((&nodes[0]["spec"]["host"], &nodes[0]["spec"]["hosts"]), (&json!("h0"), &json!(["h0", "h1"])));
    let expected = json!({
        "vmid": 212, "host": "h9", "clone": {"from": "t"}, "tags": ["g"], "cpu": {"cores": 8, "sockets": 2},
        "description": {"template": "notes.j2"}, "vars": {"a": 2, "b": 3},
        "nics": {"net0": {"address": ["192.0.2.12/24", "2001:db8::11/64"]}, "net1": {"address": "198.51.100.3/24"}}
    });
    assert_eq!(nodes[1]["spec"], expected);
}

#[test]
fn what_render_prints_could_have_been_written_by_hand() {
    let (project, by_hand) = (Project::new(), Project::new());
    project.copy("example-repo/k3s");
    by_hand.declare(project.run(&["render"]).exits(0).stdout);
    assert_eq!(rendered(&by_hand), rendered(&project));
}

#[test]
fn files_as_people_save_and_type_them_read_as_the_clean_form() {
    let project = Project::new();
    let clean = vm("db", 204, "onBoot: true, tags: [a], cpu: {cores: 2}")
        + &zone("lab.test", "records: [{name: a, type: TXT, ttl: 3600, values: ['5']}]");
    project.declare(&clean);
    let expected = rendered(&project);
    let typed = vm("DB", 204, "onBoot: Yes, tags: A, cpu: {<<: {cores: '2'}}, memory: ")
        + &zone("Lab.Test.", "records: {name: a, type: txt, ttl: 1h, values: 5}");
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [typed.into(), format!("\u{feff}{}---\r\n", clean.replace('\n', "\r\n")).into(), utf16] {
        let bytes: Vec<u8> = bytes;
        project.declare(bytes);
        assert_eq!(rendered(&project), expected);
    }
}

#[test]
fn other_tools_documents_dot_folders_and_excluded_files_are_skipped() {
    let project = Project::new();
    project.write("kind.yaml", "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n");
    project.write("play.yml", "- hosts: all\n  vars: {a: !vault x, a: 2}\n");
    project.write("chart/deployment.yaml", "{{- if .Values.enabled }}\nkind: Deployment\n{{- end }}\n");
    project.write(".github/ci.yaml", "kind: [");
    project.write("old/deep/broken.yaml", "kind: [");
    project.run(&["validate"]).exits(2).says("old/deep/broken.yaml").says("`exclude`");
    project.policy("exclude: [old/]");
    project.run(&["validate"]).exits(0).says("0 resources");
}

#[test]
fn the_committed_schemas_are_current() {
    let project = Project::new();
    project.run(&["schema", "--write", "fresh"]).exits(0);
    let read = |folder: PathBuf| {
        let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
        files
            .map(|file| (file.file_name(), std::fs::read(file.path()).unwrap()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    assert!(read(project.dir().join("fresh")) == read(package("schemas")), "run `cargo run -- schema --write schemas`");
}

fn schema(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(package(&format!("schemas/{name}.json"))).unwrap()).unwrap()
}

#[test]
fn every_key_in_every_schema_has_a_description() {
    fn undescribed(schema: &Value, path: &str) -> Vec<String> {
        // Conditions and references only point at keys that are described where they are defined.
        let keys = schema["properties"].as_object().into_iter().flatten().filter(|_| schema.get("type").is_some());
        let own = keys
            .filter(|(_, key)| key["description"].as_str().is_none_or(str::is_empty))
            .map(|(key, _)| format!("{path}/{key}"));
        let below = schema
            .as_object()
            .into_iter()
            .flatten()
            .flat_map(|(step, inner)| undescribed(inner, &format!("{path}/{step}")));
        own.chain(below)
            .chain(schema.as_array().into_iter().flatten().flat_map(|inner| undescribed(inner, path)))
            .collect()
    }
    let names = Project::new().run(&["schema"]).exits(0).stdout;
    assert!(names.lines().count() > 5);
    assert_eq!(names.lines().flat_map(|name| undescribed(&schema(name), name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_example_validates_in_trueup_and_in_an_editor() {
    let editor_accepts = |manifest: &Value| {
        jsonschema::validate(&schema(manifest["kind"].as_str().unwrap()), manifest).map_err(|error| error.to_string())
    };
    let list = |folder: &Path| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut documents = 0;
    for example in list(&package("example-repo")).filter(|path| path.join("trueup.yaml").exists()) {
        Project::new().run(&["validate", example.to_str().unwrap()]).exits(0);
        for file in list(&example).filter(|path| path.extension().is_some_and(|extension| extension == "yaml")) {
            for document in serde_yaml::Deserializer::from_slice(&std::fs::read(&file).unwrap()) {
                assert_eq!(editor_accepts(&Value::deserialize(document).unwrap()), Ok(()), "{}", file.display());
                documents += 1;
            }
        }
    }
    assert!(documents >= 5);
    let misspelt = cluster("groups: [{name: w, nodes: {a: {spec: {memroy: 1G}}}}]");
    assert!(editor_accepts(&serde_yaml::from_str(&misspelt).unwrap()).unwrap_err().contains("memroy"));
}

#[test]
fn a_choice_of_the_wrong_type_is_one_fault() {
    let project = Project::new();
    project.declare(vm("a", 204, "lifecycle: {restart: true}"));
    let run = project.run(&["validate"]).exits(2).says("use one of `auto`, `manual`");
    assert_eq!(run.all().matches("error:").count(), 1);
}

#[test]
fn a_project_has_limits_in_all() {
    let project = Project::new();
    let refuses = |manifests: String, fault: &str| {
        project.declare(manifests);
        project.run(&["validate"]).exits(2).says(fault);
    };
    let group = |name: &str, count: u32, spec: &str| {
        format!("{{name: {name}, count: {count}, first: {{vmid: 100}}, hosts: [pve1], spec: {{{spec}}}}}")
    };
    refuses(
        cluster(&format!("groups: [{}, {}]", group("a", 1, ""), group("b", 100_000, ""))),
        "the group `b` of Cluster/k takes the project past its limit of 100000 cluster nodes",
    );
    let many = |spec: &str| cluster(&format!("groups: [{}]", group("a", 300, spec)));
    let mebibyte = "x".repeat(1 << 20);
    let too_much = |what: &str| format!("{what} takes the project past its limit of 256 MiB of text");
    refuses(many(&format!("vars: {{a: {mebibyte}}}")), &too_much("Cluster/k"));
    project.write("big.txt", &mebibyte);
    refuses(many("description: {file: big.txt}"), &too_much("big.txt"));
    project.write("big.j2", "{% for _ in range(1024) %}{{ 'x' * 1024 }}{% endfor %}");
    refuses(many("description: {template: big.j2}"), &too_much("big.j2"));
    project.write("big.j2", "{% for _ in range(90000) %}{{ 'x' * 1048576 }}{% endfor %}");
    refuses(vm("a", 204, "description: {template: big.j2}"), "renders to more than 16 MiB");
}
