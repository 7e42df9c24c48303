//! A manifest never stops counting without a word, and other tools' files never get in the way.

use crate::support::git::Origin;
use crate::support::lab::{Lab, Project};
use crate::support::{vm, zone};
use std::os::unix::fs::symlink;

const RECORDS: &str = "\
apiVersion: trueup/v1
kind: DnsZone
metadata:
  name: lab.test
spec:
  nameservers: [ns1.lab.test.]
  records:
    - {name: a, type: A, value: 192.0.2.1}
    - {name: b, type: A, value: 192.0.2.2}
";
const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 120\n";
const GIT_CRYPT: &[u8] = b"\0GITCRYPT\0\x4e\x21\x4f\x22\x50\x23";
const SOPS_SECTION: &str = "sops:\n  mac: ENC[AES256_GCM,data:YQ==,type:str]\n";

fn indented(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

#[test]
fn a_manifest_that_would_not_be_read_refuses_the_revision() {
    let project = Project::new();
    project.declare(RECORDS);
    project.run(&["validate"]).exits(0).omits("0 resources");
    let headless = RECORDS.replace("apiVersion: trueup/v1\n", "");
    let encrypted = "apiVersion: ENC[a]\nkind: ENC[b]\nmetadata:\n  name: ENC[c]\nspec:\n  ttl: ENC[d]\n";
    let cluster = "kind: Cluster\nmetadata: {name: a}\nspec: {template: {kind: ProxmoxVM}, groups: []}\n";
    for (text, cause) in [
        (format!("dns:\n{}", indented(RECORDS)), "cannot stand under a key"),
        (format!("all:\n  dns:\n{}", indented(&headless)), "cannot stand under a key"),
        (format!("dns: |\n{}", indented(RECORDS)), "cannot stand under a key"),
        (format!("-\n{}", indented(RECORDS)), "cannot stand in a list"),
        (format!("apiVersion: v1\nkind: List\nitems:\n  -\n{}", indented(RECORDS)), "cannot stand in a list"),
        (format!("--- |\n{}", indented(RECORDS)), "one piece of text"),
        (RECORDS.replace("    - {name: b", "---\n    - {name: b"), "remove the `---`"),
        (RECORDS.replace("  records:", "---\n  records:"), "remove the `---`"),
        (RECORDS.replace("spec:", "---\nspec:"), "remove the `---`"),
        (headless.replace("kind: DnsZone\n", ""), "`apiVersion` and `kind` are missing"),
        (headless.replace("DnsZone", "DnsZon"), "did you mean `DnsZone`"),
        (headless.replace("kind", "Kind"), "`apiVersion` is missing"),
        (RECORDS.replace("trueup/v1", "truep.io/v1"), "`apiVersion` is not one"),
        (cluster.to_owned(), "`apiVersion` is missing"),
        (format!("%{{ if dns }}\r\n{}%{{ endif }}\r\n", headless.replace('\n', "\r\n")), "not valid YAML"),
        (format!("<<<<<<< HEAD\n=======\n{RECORDS}>>>>>>> topic\n"), "conflict markers"),
        ("<<<<<<< HEAD\n=======\n>>>>>>> topic\n".to_owned(), "conflict markers"),
        (LFS_POINTER.to_owned(), "main.yaml is a Git LFS pointer"),
        (format!("\u{feff}{}", LFS_POINTER.replace('\n', "\r\n")), "Git LFS pointer"),
        (format!("---\n{LFS_POINTER}"), "Git LFS pointer"),
        ("/annex/objects/SHA256E-s120--4d7a.yaml\n".to_owned(), "git-annex pointer"),
        ("../shared/dns.yaml".to_owned(), "holds only a path"),
        ("-----BEGIN AGE ENCRYPTED FILE-----\nYWdl\n".to_owned(), "encrypted with age"),
        (format!("{encrypted}{SOPS_SECTION}"), "encrypted with SOPS"),
        (format!("{RECORDS}{SOPS_SECTION}"), "encrypted with SOPS"),
        (format!("data: ENC[a]\n{SOPS_SECTION}"), "encrypted with SOPS"),
    ] {
        project.declare(&text);
        let run = project.run(&["validate"]);
        assert!(run.code == 2 && run.all().contains(cause), "no `{cause}` for:\n{text}\n{}", run.all());
    }
    project.declare(GIT_CRYPT);
    project.run(&["validate"]).exits(2).says("main.yaml is encrypted with git-crypt");
    project.policy("exclude: [main.yaml]");
    project.run(&["validate"]).exits(0);
}

#[test]
fn a_file_that_a_manifest_names_must_be_its_own_text() {
    let project = Project::new();
    let sops = format!("#cloud-config\npassword: ENC[AES256_GCM,data:YQ==]\n{SOPS_SECTION}");
    for form in ["file", "template"] {
        project.declare(vm("db", 204, &format!("cloudInit: {{userData: {{{form}: user-data}}}}")));
        for (content, cause) in [
            (LFS_POINTER.as_bytes(), "is a Git LFS pointer"),
            (GIT_CRYPT, "is encrypted with git-crypt"),
            (sops.as_bytes(), "is encrypted with SOPS"),
            (b"$ANSIBLE_VAULT;1.1;AES256\n3132\n", "is encrypted with Ansible Vault"),
            (
                b"#cloud-config\r\n<<<<<<< HEAD\r\na: 1\r\n=======\r\na: 2\r\n>>>>>>> b\r\n",
                "holds Git conflict markers",
            ),
        ] {
            project.write("user-data", content);
            project.run(&["validate"]).exits(2).says(&format!("`user-data` {cause}"));
        }
        let carries_one = format!("#cloud-config\nwrite_files:\n- content: |\n{}", indented(SOPS_SECTION));
        for harmless in ["Notes\n=======\n", &carries_one] {
            project.write("user-data", harmless);
            project.run(&["validate"]).exits(0);
        }
    }
}

#[test]
fn other_tools_files_are_skipped() {
    let project = Project::new();
    for (name, text) in [
        ("omni.yaml", "kind: Cluster\nname: lab\ntalos: {version: v1.9.0}\n---\nkind: ControlPlane\nmachines: [a]\n"),
        ("omni-template.yaml", "kind: Cluster\nname: {{ name }}\n{% if big %}\nfeatures: {}\n{% endif %}\n"),
        ("kops.yaml", "apiVersion: kops/v1alpha2\nkind: Cluster\nmetadata: {name: a}\nspec: {channel: stable}\n"),
        ("openshift.yaml", "apiVersion: v1\nkind: Project\nmetadata: {name: a}\n"),
        ("terraform.yaml", "packages: [trueup]\n%{ for key in keys ~}\n- ${key}\n%{ endfor ~}\n"),
        ("interpolated.yaml", "hosts: [${join(\", \", hosts)}]\n${extra}\n"),
        ("vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n3132\n"),
        ("secret.sops.yaml", &format!("apiVersion: ENC[a]\nkind: ENC[b]\ndata:\n  a: ENC[c]\n{SOPS_SECTION}")),
        ("config-map.yaml", &format!("apiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n{}", indented(RECORDS))),
        ("reference.yaml", "targets:\n  - {kind: DnsZone, name: lab.test}\n"),
        ("empty.yaml", "# Nothing yet.\n"),
    ] {
        project.write(name, text);
        let run = project.run(&["validate"]);
        assert!(run.code == 0 && run.all().contains("0 resources"), "{name}:\n{}", run.all());
    }
}

#[test]
fn a_link_is_skipped_unless_it_may_lead_to_manifests() {
    let lab = Lab::new();
    let origin = Origin::of(&lab);
    // The project lies in a folder of its repository, so that links can leave it.
    lab.configure(|config| config["source"]["path"] = "infra".into());
    lab.write("infra/trueup.yaml", std::fs::read(lab.dir().join("trueup.yaml")).unwrap());
    lab.write("infra/chart/values.yaml", "replicas: 2\n");
    lab.write("roles/web/tasks.yml", "- name: Install\n");
    lab.write("shared/deep/dns.yaml", zone("lab.test", ""));
    symlink("../shared", lab.dir().join("roles/.hidden")).unwrap();
    let link = |name: &str, target: &str| symlink(target, lab.dir().join("infra").join(name)).unwrap();
    let both = || {
        origin.commit();
        [lab.run(&["validate", "infra"]), lab.run(&["run", "--once"])]
    };
    link("values.yaml", "chart/values.yaml");
    link("tasks.yml", "../roles/web/tasks.yml");
    link("helm", "chart");
    link("roles", "../roles");
    link("README.md", "../../missing/README.md");
    for run in both() {
        run.exits(0);
    }
    for (name, target) in [
        ("dns.yaml", "../shared/deep/dns.yaml"),
        ("shared", "../shared"),
        ("chain", "roles/.hidden/deep"),
        ("gone.yaml", "missing.yaml"),
        ("zones", "../../missing"),
        ("loop", "loop"),
    ] {
        link(name, target);
        for run in both() {
            run.exits(2).says(&format!("{name} is a symbolic link"));
        }
        std::fs::remove_file(lab.dir().join("infra").join(name)).unwrap();
    }
}
