//! A private key that was pasted into a manifest is never printed.

use crate::support::lab::Lab;
use crate::support::sshd::generate_key;

#[test]
#[ignore = "needs ssh-keygen"]
fn wherever_and_however_it_is_pasted() {
    let lab = Lab::new();
    let path = lab.root.path().join("id");
    generate_key(&path);
    let key = std::fs::read_to_string(&path).unwrap();
    let public = std::fs::read_to_string(path.with_extension("pub")).unwrap();
    let lines: Vec<&str> = key.lines().collect();
    let body = &lines[1..lines.len() - 1];
    let each =
        |lines: &[&str], lead: &str| lines.iter().map(|line| format!("\n      {lead}{line}")).collect::<String>();
    lab.write("id", &key);
    for (spec, code) in [
        (format!("cloudInit:\n    sshKeys: |{}", each(&lines, "")), 2),
        (format!("cloudInit: {{sshKeys: [{key:?}]}}"), 2),
        (format!("cloudInit: {{sshKeys: ['{} {}']}}", public.trim(), lines.join(" ")), 2),
        (format!("cloudInit:\n    sshKeys:{}", each(&lines, "- ")), 2),
        (format!("cloudInit:\n    sshKeys: {}", body.concat()), 2),
        (format!("cloudInit:\n    sshKeys:\n{key}"), 2),
        (format!("memory: {key:?}"), 2),
        (format!("tags:{}", each(&lines, "- ")), 2),
        (format!("cloudInit:\n    user: |{}", each(&lines, "")), 2),
        (format!("description: |\n      The deploy key:{}", each(&lines, "")), 0),
        ("description: {file: id}".to_owned(), 0),
        (format!("vars: {{key: {key:?}}}"), 0),
        (format!("cloudInit:\n    userData: |\n      #cloud-config{}", each(&lines, "")), 0),
    ] {
        let head = "apiVersion: trueup/v1\nkind: ProxmoxVM\nmetadata: {name: db}\nspec:\n  vmid: 204\n  host: pve1";
        lab.declare(format!("{head}\n  {spec}\n"));
        lab.run(&["validate"]).exits(code);
        for verb in ["validate", "render", "plan", "plan -o json", "plan -o markdown"] {
            let said = lab.run(&verb.split(' ').collect::<Vec<_>>()).all().to_lowercase();
            for line in body.iter().filter(|line| line.len() >= 16) {
                let ends = [&line[..16], &line[line.len() - 16..]];
                // A private key has its public key inside it.
                let shows = |end: &&str| said.contains(&end.to_lowercase()) && !public.contains(end);
                assert!(!ends.iter().any(shows), "{verb} of:\n{spec}\n\n{said}");
            }
        }
    }
}
