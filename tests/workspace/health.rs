use std::fs;

use crate::common::Sandbox;
use crate::{health, initialised, listing};

const MANIFEST: &str = "agent-workspace/manifest.json";

#[test]
fn absent_directories_and_strays_are_notes_and_nothing_is_created() {
    let sandbox = initialised();
    sandbox
        .sh("cd agent-workspace; rm -r pi; mkdir policies .pi memory/summaries")
        .ok();
    let before = listing(&sandbox);
    let (status, found) = health(&sandbox);
    assert_eq!(status, 0);
    assert_eq!(found.len(), 2);
    assert!(found[0].starts_with("note workspace-directory-missing pi:"));
    assert!(found[1].starts_with("note workspace-stray policies:"));
    assert_eq!(listing(&sandbox), before);
}

#[test]
fn a_closed_pipe_does_not_hide_that_it_is_degraded() {
    let sandbox = initialised();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    sandbox.sh("rm agent-workspace/manifest.json").ok();
    let status = sandbox
        .command("workfs")
        .arg("health")
        .stdout(writer)
        .status();
    assert_eq!(status.unwrap().code(), Some(1));
}

#[test]
fn a_missing_policy_degrades_and_init_mends_it() {
    let sandbox = initialised();
    sandbox.sh("rm agent-workspace/system/tool-policy.md").ok();
    let ran = sandbox.workfs(&["health"]);
    assert_eq!(ran.code, 1);
    assert!(
        ran.stdout
            .starts_with("warning: system/tool-policy.md: is a missing file; run `workfs init`\n")
    );
    sandbox.workfs(&["init"]).ok();
    assert_eq!(health(&sandbox), (0, vec![]));
}

#[test]
fn a_manifests_fault_is_named() {
    let sandbox = initialised();
    let good = fs::read_to_string(sandbox.path(MANIFEST)).unwrap();
    for (text, named) in [
        (
            format!("\u{feff}{good}"),
            "starts with a UTF-8 byte order mark",
        ),
        (String::new(), "is not JSON"),
        ("7".into(), "it must be an object"),
        (
            good.replace("\"version\": 1", "\"version\": \"1\""),
            "version is \"1\" but must be 1",
        ),
        (
            good.replace("\"fleet-pi\"", "\"workfs\""),
            "generatedBy is \"workfs\" but must be \"fleet-pi\"",
        ),
        (
            good.replace("\"name\": \"system\"", "\"name\": \"policies\""),
            "sections.1.name is \"policies\"",
        ),
        (
            good.replace("\"canonical\": false", "\"x\": 1"),
            "projection.canonical is missing",
        ),
        (
            good.replace("\"name\": \"system\"", "\"name\": \"pi\""),
            "\"pi\" is in sections twice",
        ),
    ] {
        sandbox.write(MANIFEST, text);
        let (status, found) = health(&sandbox);
        assert!(
            status == 1 && found.len() == 1 && found[0].contains(named),
            "{named}: {found:?}"
        );
    }
    let reformatted = good
        .replace('\n', "\r\n")
        .replace("\"version\": 1", "\"extra\": [], \"version\": 1.0");
    sandbox.write(MANIFEST, reformatted);
    assert_eq!(health(&sandbox), (0, vec![]));
}

#[test]
fn symlinks_are_followed_as_fleet_pi_follows_them() {
    let sandbox = initialised();
    sandbox
        .sh("cd agent-workspace; mkdir ../x; mv system manifest.json ../x; ln -s ../x/* .")
        .ok();
    assert_eq!(health(&sandbox), (0, vec![]));
}

#[test]
fn a_plain_directory_gets_one_finding_and_a_missing_one_an_error() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .workfs(&["health"])
            .fails(2)
            .contains("make one with `workfs init`")
    );
    sandbox.write("agent-workspace/notes.md", "");
    let (status, found) = health(&sandbox);
    assert!(
        status == 1 && found.len() == 1 && found[0].contains("workspace-absent"),
        "{found:?}"
    );
}

#[test]
fn a_name_cannot_command_the_terminal() {
    let sandbox = initialised();
    sandbox.write("agent-workspace/a\n\x1b[2J", "");
    assert!(
        sandbox
            .workfs(&["health"])
            .ok()
            .starts_with("note: a\\n\\x1b[2J: is outside")
    );
}

#[test]
fn a_named_workspace_needs_no_current_directory() {
    let script = r#"top=$PWD; mkdir gone; cd gone; rmdir ../gone
        workfs init "$top/w" && workfs health "$top/w" && workfs health"#;
    let ran = Sandbox::new().sh(script);
    assert!(ran.stdout.contains("ok: "), "{ran:?}");
    assert!(ran.fails(2).contains("cannot find the current directory"));
}
