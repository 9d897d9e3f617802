use crate::common::Sandbox;
use crate::{health, initialised, listing};

#[test]
fn a_new_workspace_is_healthy_and_a_second_init_changes_nothing() {
    let sandbox = initialised();
    assert_eq!(health(&sandbox), (0, vec![]));
    assert_eq!(
        sandbox
            .sh("find agent-workspace -mindepth 1 -type d | wc -l")
            .ok(),
        "27\n"
    );
    let before = listing(&sandbox);
    assert_eq!(
        sandbox.workfs(&["init"]).ok(),
        "nothing to create in agent-workspace\n"
    );
    assert_eq!(listing(&sandbox), before);
}

#[test]
fn what_is_in_the_way_is_reported_and_left() {
    let sandbox = Sandbox::new();
    sandbox.write("agent-workspace/memory", "a file");
    sandbox.write("agent-workspace/manifest.json", "{");
    sandbox.write("agent-workspace/system/constraints.md", "mine");
    let ran = sandbox.workfs(&["init"]);
    assert_eq!(ran.code, 1);
    assert!(
        ran.stdout
            .contains("created agent-workspace/plans/active\n"),
        "{ran:?}"
    );
    assert!(
        ran.stdout
            .contains("error: memory: is not a directory; move it away"),
        "{ran:?}"
    );
    let kept = sandbox.sh("cd agent-workspace; cat memory manifest.json system/constraints.md");
    assert_eq!(kept.ok(), "a file{mine");
}

#[test]
fn nothing_is_written_through_a_dangling_symlink() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("mkdir agent-workspace; ln -s ../elsewhere agent-workspace/manifest.json")
        .ok();
    assert_eq!(sandbox.workfs(&["init"]).code, 1);
    assert!(!sandbox.path("elsewhere").exists());
}

#[test]
fn no_workspace_is_made_inside_another() {
    let sandbox = initialised();
    let before = listing(&sandbox);
    sandbox.sh("cd agent-workspace/memory; workfs init").ok();
    assert_eq!(
        sandbox.workfs(&["init", "."]).stderr,
        "workfs: using ./agent-workspace\n"
    );
    assert_eq!(listing(&sandbox), before);
}

#[test]
fn a_file_is_no_place_for_a_workspace() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    assert!(
        sandbox
            .workfs(&["init", "file"])
            .fails(2)
            .contains("file is not a directory")
    );
}
