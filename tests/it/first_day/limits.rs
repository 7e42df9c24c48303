//! Past a limit, a refusal in bounded memory; and no way out of the tree.

use crate::support::lab::{Project, Run};
use crate::support::{manifest, vm, zone};
use std::process::Command;

/// The process is ended if it asks for more memory than this.
fn validate_within(mebibytes: u32, project: &Project) -> Run {
    let script = format!("ulimit -d {} && exec \"$0\" validate \"$1\"", mebibytes << 10);
    Run::of(Command::new("sh").args(["-c", &script, env!("CARGO_BIN_EXE_trueup")]).arg(project.dir()))
}

#[test]
fn a_file_past_a_limit_is_refused_in_bounded_memory() {
    let project = Project::new();
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let aliases = "aliases expand to more than";
    for (text, limit) in [
        ("#".repeat((64 << 20) + 1), "larger than 64 MiB"),
        (format!("[{}]", "1,".repeat(8 << 20)), "3000000 keys and values"),
        ("---\n".repeat(200_001), "200000 documents"),
        ("[".repeat(8 << 20), "64 levels of nesting"),
        ("- ".repeat(4 << 20), "64 levels of nesting"),
        ("- ".repeat(999_999), "64 levels of nesting"),
        (format!("[!{} a,{}]", "x".repeat(300), "a,".repeat(1_400_000)), "256 bytes for a tag"),
        (format!("x: a{}{}", " ".repeat(4001), "a ".repeat(1000)), "4000 blanks and line breaks in a row"),
        (format!("x: 'a{}{}'", "\n".repeat(4001), "a\n".repeat(1000)), "4000 blanks and line breaks in a row"),
        (format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>()), aliases),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(10_000)), aliases),
        (format!("a: &a [{}]\n#{}\nb: [{}]", "~,".repeat(1000), "x".repeat(4 << 20), "*a,".repeat(10_000)), aliases),
        (format!("%TAG !a! tag:{}\n---\n[{}]", "x".repeat(1 << 20), "!a!b 1,".repeat(10_000)), "256 bytes for a tag"),
    ] {
        project.declare(text);
        validate_within(256, &project).exits(2).says(limit).says("main.yaml");
    }
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let project = Project::new();
    let keys: String = (0..50_000).map(|n| format!("k{n}: 1, ")).collect();
    for text in [
        vm("a", 204, &keys),
        vm("a", 204, &format!("tags: [{}]", "'?',".repeat(50_000))),
        vm("a", 204, &format!("vars: {{{}}}", "a: 1,".repeat(50_000))) + &vm("b", 99, ""),
        zone("lab.test", &format!("records: [{}]", "{ttl: 1},".repeat(50_000))),
    ] {
        project.declare(text);
        let run = validate_within(256, &project).exits(2).says("there are more than these 200");
        assert!(run.stderr.len() < 100_000);
    }
    project.declare(zone("lab.test", &format!("records: [{}]", "{},".repeat(400_000))));
    validate_within(256, &project).exits(2).says("lacks the key `name`");
}

#[test]
fn counts_and_templates_have_limits() {
    let project = Project::new();
    let cluster = |count: u32| {
        let template = "{kind: ProxmoxVM, spec: {description: {template: t.j2}}}";
        manifest(
            "Cluster",
            "k",
            &format!("template: {template}, groups: {{name: a, count: {count}, first: {{vmid: 100}}}}"),
        )
    };
    let steps = "1000000 template steps";
    for (count, template, limit) in [
        (100_001, "", "must be at most 100000"),
        (1000, "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", steps),
        (1, "{% set n = namespace(a='x') %}{% for _ in range(99) %}{% set n.a = n.a ~ n.a %}{% endfor %}", steps),
        (1, "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion limit"),
        (
            2,
            "{% set n = namespace(a=1) %}{% for _ in range(50000) %}{% set n.a = [[[[n.a]]]] %}{% endfor %}{{ n.a }}",
            "too deep",
        ),
        (
            2,
            "{% set n = namespace(a=1, b=1) %}{% for _ in range(60) %}{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}{{ n.a == n.b }}",
            "limit of 5 seconds",
        ),
        (1000, "{% set a = 'x' * (32000000 + index) %}", "limit of 100000000 template steps"),
    ] {
        project.write("t.j2", template);
        project.declare(cluster(count));
        validate_within(256, &project).exits(2).says(limit);
    }
}

#[test]
fn neither_links_nor_dots_lead_out_of_the_tree() {
    let project = Project::new();
    project.write("../outside/note.txt", "canary");
    project.policy("exclude: [link, folder]");
    let outside = project.root.path().join("outside");
    std::os::unix::fs::symlink(outside.join("note.txt"), project.dir().join("link")).unwrap();
    std::os::unix::fs::symlink(&outside, project.dir().join("folder")).unwrap();
    let absolute = outside.join("note.txt").display().to_string();
    for (path, cause) in [
        ("link", "symbolic link"),
        ("folder/note.txt", "symbolic link"),
        ("a/../folder/./note.txt", "symbolic link"),
        ("../outside/note.txt", "outside the project"),
        ("a/../../outside/note.txt", "outside the project"),
        (&absolute, "outside the project"),
    ] {
        for form in ["file", "template"] {
            project.declare(vm("a", 204, &format!("description: {{{form}: '{path}'}}")));
            project.run(&["validate"]).exits(2).says(cause);
        }
    }
    project.write("t.j2", "{% include '../outside/note.txt' %}");
    project.declare(vm("a", 204, "description: {template: t.j2}"));
    project.run(&["validate"]).exits(2).says("t.j2:1").omits("canary");
}
