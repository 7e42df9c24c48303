//! What a new user meets first: `init`, `doctor`, `explain`, selectors, secrets, and files as people write them.

mod doctor;
mod forms;
mod limits;
mod secrets;
mod selectors;

use crate::support::http::{self, Response, Server};
use crate::support::lab::{Lab, Project, Run};
use serde_json::json;
use std::os::unix::fs::PermissionsExt;

fn empty_folder(project: &Project) {
    std::fs::remove_file(project.dir().join("trueup.yaml")).unwrap();
}

fn read(project: &Project, file: &str) -> String {
    std::fs::read_to_string(project.dir().join(file)).unwrap()
}

/// Puts a server before Proxmox. Its handler gets a request's path and body, and a way to send those on.
fn intercept(
    lab: &Lab,
    handler: impl Fn(&str, &str, &dyn Fn(&str, &str) -> Response) -> Response + Send + Sync + 'static,
) -> Server {
    let real = lab.sim["hosts"]["pve1"]["url"].as_str().unwrap().to_owned();
    let proxy = Server::start(false, move |request| {
        let (head, body) = request.into_parts();
        let send_on = |path: &str, body: &str| {
            let mut request = http::Request::from_parts(head.clone(), body.into());
            *request.uri_mut() = format!("{real}{path}").parse().unwrap();
            http::send(request)
        };
        Some(handler(&head.uri.to_string(), &String::from_utf8_lossy(&body), &send_on))
    });
    lab.configure(|config| {
        let token = config["providers"]["pve"]["token"].take();
        config["providers"]["pve"] = json!({"type": "proxmox", "url": proxy.url, "token": token});
    });
    proxy
}

/// Removes the `#` that has no space after it, or that stands before indented text.
fn uncommented(text: &str) -> String {
    let pattern = regex::Regex::new(r"(?m)^( *)#([^ ]|  )").unwrap();
    pattern.replace_all(text, "$1$2").into_owned()
}

#[test]
fn init_writes_a_valid_project_with_a_name_of_its_own_and_overwrites_nothing() {
    let init = || {
        let project = Project::new();
        empty_folder(&project);
        let name = project.run(&["init", "-o", "json"]).exits(0).json()["project"].as_str().unwrap().to_owned();
        (project, name)
    };
    let (project, name) = init();
    assert_ne!(name, init().1);
    project.run(&["plan"]).exits(0).says("Nothing to do");
    assert!(read(&project, "../config.yaml").contains(&format!("project: \"{name}\"")));
    let mode = std::fs::metadata(project.dir().join("../config.yaml")).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);
    for file in ["trueup.yaml", "examples.yaml", "../config.yaml"] {
        let text = read(&project, file);
        let (_, schema) = text.lines().next().unwrap().split_once("$schema=").unwrap();
        assert!(project.dir().join(file).with_file_name(schema).is_file(), "{file}");
    }

    project.write("../config.yaml", "project: other\n");
    let before = read(&project, "trueup.yaml");
    project.run(&["init"]).exits(0).omits("Wrote").says("is for the project other");
    project.run(&["init", "--name", "new"]).exits(2).says("holds the project");
    project.run(&["init", "below"]).exits(2).says("do not nest");
    assert_eq!((read(&project, "trueup.yaml"), read(&project, "../config.yaml")), (before, "project: other\n".into()));
}

#[test]
fn what_init_comments_out_works_once_it_is_commented_in() {
    let lab = Lab::new();
    empty_folder(&lab);
    lab.run(&["init", "--config", "../starter.yaml"]).exits(0);
    lab.write("examples.yaml", uncommented(&read(&lab, "examples.yaml")));
    lab.converge();
    assert_eq!(lab.dns.api.values("example.test", "web.example.test", "A"), ["192.0.2.80"]);

    let config: serde_json::Value = serde_yaml::from_str(&uncommented(&read(&lab, "../starter.yaml"))).unwrap();
    assert_eq!(config["providers"].as_object().unwrap().len(), 3);
    jsonschema::validate(&lab.run(&["schema", "config"]).json(), &config).unwrap();
}

#[test]
fn explain_finds_a_key_however_deep_it_lies() {
    let project = Project::new();
    let explain = |path: &str| -> Run { project.run(&["explain", path]) };
    for path in ["ProxmoxVM.disks.size", "proxmoxvm.spec.disks.scsi0.size", "Cluster.template.spec.disks.size"] {
        explain(path).exits(0).says("never shrinks");
    }
    explain("DnsZone.records[0].type").exits(0).says("record type").says("`CNAME`").says("required");
    explain("config.providers.pve.token").exits(0).says("user@realm!id=secret");
    explain("ProxmoxVM.disks.sise").exits(2).says("did you mean `size`");
    explain("ProxmoxVM.memory.x").exits(2).says("no keys of its own");
    explain("ProxmoxMV").exits(2).says("did you mean `ProxmoxVM`");
    let vmid = &project.run(&["explain", "ProxmoxVM.vmid", "-o", "json"]).json();
    assert_eq!((&vmid["takes"], &vmid["required"]), (&json!("whole number, 100 to 999999999"), &json!(false)));
}

#[test]
fn the_rest_of_an_unquoted_password_is_not_named_as_a_key() {
    let project = crate::support::lab::Project::new();
    project.declare(crate::support::vm("db", 204, "cloudInit: {password: ab,Secr3t}"));
    project.run(&["validate"]).exits(2).says("quote a value that holds a comma").omits("Secr3t");
}
